"""Tests each way by which the server sends a guest's bytes: none may run script in the console's origin."""

import base64
import hashlib
from urllib.parse import urlencode

import pytest
from cli_support import wait_until
from visitor import run, write

DOMAIN = "boxes.test"
SERVE_OPTIONS = ("--backend", "gvisor", "--domain", DOMAIN)
PAGE = "<!doctype html><script>document.title = 'guest at ' + origin</script>"
# Answers all that it is asked, at any path, and lets any origin read it.
SITE = f"""
import http.server
class Site(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.send_header("Cache-Control", "public, max-age=3600")
        for allowed in ("Origin", "Headers"):
            self.send_header("Access-Control-Allow-" + allowed, "*")
        self.end_headers()
        self.wfile.write({PAGE.encode()!r})
    do_OPTIONS = do_GET
http.server.ThreadingHTTPServer(("127.0.0.1", 8000), Site).serve_forever()
"""


@pytest.fixture(scope="module")
def site(server, box) -> str:
    """The sandbox, once its port 8000 answers."""
    write(server, box, "guest.py", SITE)
    run(server, box, "python3 guest.py", follow=False)
    headers = {"E2b-Sandbox-Id": box, "E2b-Sandbox-Port": "8000"}
    wait_until(lambda: server.request("GET", "/", headers=headers).status == 200, "the guest serves")
    return box


def signed(server, box: str, path: str) -> str:
    token = server.request("GET", f"/sandboxes/{box}").json()["envdAccessToken"]
    digest = base64.b64encode(hashlib.sha256(f"{path}:read::{token}".encode()).digest()).decode()
    return "/files?" + urlencode({"path": path, "signature": f"v1_{digest.rstrip('=')}"})


def test_every_file_has_the_guarding_headers_and_no_other_is_served(server):
    for name in ("", "/", "/main.js", "/xterm.js", "/xterm.css", "/icon.svg"):
        headers = server.request("GET", f"/console{name}", headers={"X-API-Key": None}).expect(200).headers
        assert headers["X-Content-Type-Options"] == "nosniff"
        assert "default-src 'none'" in headers["Content-Security-Policy"]
        assert "frame-ancestors 'none'" in headers["Content-Security-Policy"]
    for name in ("../kiln.db", "%2e%2e/api-key", "xterm.d.ts", "main.js/", "%3Cscript%3E"):
        server.request("GET", f"/console/{name}").expect(404, "no such file")


@pytest.mark.parametrize("domain", ["localhost", DOMAIN, "LOCALHOST.", "elsewhere.test"])
def test_console_is_not_served_under_a_sandboxs_name(server, site, domain):
    for port in (8000, 8001, 49983, 49999, 0):
        for path in ("/", "/console", "/console/", "/console/main.js"):
            reply = server.request("GET", path, headers={"Host": f"{port}-{site}.{domain}:{server.port}"})
            is_guests = port == 8000 and domain != "elsewhere.test"
            assert reply.body == PAGE.encode() if is_guests else reply.status in (400, 404, 502)


@pytest.mark.parametrize("domain", ["localhost", DOMAIN])
def test_guests_page_gets_no_hold_on_the_console(visitor, server, site, domain):
    """The console's host is the parent of the guest's here, which is the nearest that they come."""
    console, guest = f"http://{domain}:{server.port}", f"http://8000-{site}.{domain}:{server.port}"
    page = visitor.context.new_page()
    page.goto(f"{console}/console")
    page.get_by_label("API key").fill(server.key)
    page.keyboard.press("Enter")
    page.get_by_role("link", name=site).wait_for()
    page.goto(f"{guest}/console")
    assert page.title() == f"guest at {guest}"
    assert page.evaluate("[sessionStorage.length, localStorage.length, document.cookie]") == [0, 0, ""]

    # With these headers the guest would answer in the console's origin, and could be cached there.
    routed = """([url, id, mode]) =>
        fetch(url, { mode, headers: { "E2b-Sandbox-Id": id, "E2b-Sandbox-Port": "8000" } })
            .then(() => true, () => false)"""
    for mode in ("cors", "no-cors"):
        assert not page.evaluate(routed, [f"{console}/console", site, mode])

    frame = """async (src) => void await new Promise((onload) =>
        document.body.append(Object.assign(document.createElement("iframe"), { src, onload })))"""
    page.evaluate(frame, f"{console}/console")
    assert page.frames[1].url.startswith("chrome-error:")

    with page.expect_popup() as awaited:
        page.evaluate("url => { window.opened = open(url) }", f"{console}/console")
    awaited.value.locator("main").wait_for()
    reach = """(domain) => {
        try { document.domain = domain; } catch {}
        try { return opened.sessionStorage.getItem("key"); } catch (error) { return error.name; }
    }"""
    assert page.evaluate(reach, domain) == "SecurityError"
    if domain == "localhost":  # elsewhere, browsers cut the handle only over TLS
        page.wait_for_function("opened.closed")


def test_no_address_stands_in_for_the_routing_headers(visitor, server, site):
    query = urlencode({"E2b-Sandbox-Id": site, "E2b-Sandbox-Port": 8000})
    page = visitor.context.new_page()
    visitor.context.add_cookies([{"name": "E2b-Sandbox-Port", "value": "8000", "url": server.url}])
    for path in (f"/x?{query}", f"//8000-{site}.localhost/", f"/kiln/v1/sandboxes/{site}/ports/8000"):
        reply = page.goto(server.url + path)
        assert (reply.ok, page.evaluate("document.contentType")) == (False, "application/json")


@pytest.mark.parametrize(
    ("name", "content"),
    [("page.html", PAGE), ("image.svg", '<svg xmlns="http://www.w3.org/2000/svg" onload="alert(1)"/>')],
    ids=["html", "svg"],
)
def test_signed_file_is_saved_and_never_rendered(visitor, server, box, name, content):
    write(server, box, name, content)
    visitor.sign_in()
    with visitor.page.expect_download() as awaited:
        visitor.page.evaluate("url => { location.href = url }", signed(server, box, name))
    assert awaited.value.path().read_text() == content


def test_policy_stops_a_signed_script_and_markup_even_from_within_the_page(visitor, server, box):
    write(server, box, "guest.js", "window.hasRun = true")
    url = signed(server, box, "guest.js")
    server.request("GET", url).expect(200, "hasRun")
    page = visitor.context.new_page()

    def plant(route) -> None:
        """As if the page had a flaw that let a guest write its markup."""
        reply = route.fetch()
        planted = f'<script src="{url}"></script><script>window.hasRun = true</script></head>'
        route.fulfill(response=reply, body=reply.text().replace("</head>", planted))

    page.route("**/console", plant)
    page.goto(f"{server.url}/console")
    assert page.evaluate("[document.scripts.length, window.hasRun]") == [3, None]
    tries = """(url) => Promise.all([
        () => { document.body.innerHTML = "<b>" },
        () => navigator.serviceWorker.register(url),
        () => import(url),
    ].map(async (attempt) => attempt()).map((done) => done.then(() => "done", (error) => error.name)))"""
    assert page.evaluate(tries, url) == ["TypeError"] * 3


def test_error_that_repeats_a_guests_words_is_not_a_page(visitor, server, box):
    page = visitor.context.new_page()
    reply = page.goto(server.url + signed(server, box, "/<script>document.title='ran'</script>"))
    assert (reply.status, "<script>" in reply.text()) == (404, True)
    assert page.evaluate("[document.contentType, document.title]") == ["application/json", ""]


def test_other_routes_with_a_guests_bytes_need_a_header_that_no_link_can_send(server, box):
    own = f"/kiln/v1/sandboxes/{box}"
    paths = [f"{own}/{rest}" for rest in ("archive?path=.", "tree?path=.", "jobs/1/output", "stats")]
    for path in [
        *paths,
        "/files?path=page.html",
        "/kiln/v1/audit?output=true",
        "/volumecontent/x/file?path=a",
    ]:
        server.request("GET", path, headers={"X-API-Key": None}).expect(401)
