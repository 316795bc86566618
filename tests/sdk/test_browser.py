"""Tests the Chromium that runs in each `browser` sandbox, with Playwright inside and on the host."""

import subprocess
import sys

import e2b
import pytest
from cli_support import BUILD, EXAMPLES, ROOT
from visiting import forwarding, visit

subprocess.run(["make", "-s", (BUILD / "clients/browser/installed").relative_to(ROOT)], cwd=ROOT, check=True)
sys.path.insert(0, str(next(BUILD.glob("clients/browser/lib/python3.*/site-packages"))))

from playwright.sync_api import Error, sync_playwright  # noqa: E402 - it was installed just above

SERVE_OPTIONS = ("--templates", "browser")
PATIENCE_MS = 600_000  # an emulated Chromium is slow
ORANGE = [255, 165, 0]


@pytest.fixture(scope="module")
def box(server) -> e2b.Sandbox:
    private = {"allow_public_traffic": False}
    return e2b.Sandbox.create("browser", timeout=3600, network=private, request_timeout=PATIENCE_MS / 1000)


@pytest.fixture(scope="module")
def connect():
    with sync_playwright() as playwright:
        yield lambda url, **options: playwright.chromium.connect_over_cdp(url, timeout=PATIENCE_MS, **options)


def ask(browser, method: str) -> dict:
    return browser.new_browser_cdp_session().send(method)


def test_example_clicks_and_brings_back_a_screenshot(box):
    box.files.write("browse.py", (EXAMPLES / "browse.py").read_text())
    printed = box.commands.run("python3 browse.py", timeout=0).stdout
    assert printed == "before: The kiln is cold\nafter: The kiln is hot\n"
    assert box.files.read("page.png", "bytes").startswith(b"\x89PNG")
    look = "from PIL import Image; p = Image.open('page.png'); print(*p.size, *p.getpixel((1200, 700))[:3])"
    seen = box.commands.run(f'python3 -c "{look}"', timeout=0).stdout
    assert list(map(int, seen.split())) == [1280, 720, *ORANGE]


def test_hosts_playwright_drives_it_through_a_forwarded_port(server, box, connect):
    box.files.write("only-here.html", """<button onclick="document.title = 'pressed'">Press</button>""")
    with forwarding(server, box.sandbox_id, "9222:0") as (_, port):
        browser = connect(f"http://127.0.0.1:{port}")
        page = browser.new_page()
        page.set_default_timeout(PATIENCE_MS)
        page.goto("file:///home/user/only-here.html")
        page.click("button")
        assert page.title() == "pressed"
        assert page.screenshot().startswith(b"\x89PNG")
        browser.close()


def test_port_proxy_leads_to_it_only_with_the_token(server, box, connect):
    routing = {"E2b-Sandbox-Id": box.sandbox_id, "E2b-Sandbox-Port": "9222"}
    with pytest.raises(Error, match="403"):
        connect(server.url, headers=routing)
    token = {"E2B-Traffic-Access-Token": box.traffic_access_token}
    browser = connect(server.url, headers=routing | token)
    assert "HeadlessChrome" in ask(browser, "Browser.getVersion")["product"]
    browser.close()
    # Not every resolver knows the sandbox's name, but Chromium accepts it as a Host.
    visit(server, box.get_host(9222), "/json/version", headers=token).expect(200, "webSocketDebuggerUrl")


def test_copies_of_one_template_draw_different_random_numbers(server, connect):
    drawn = set()
    for _ in range(2):
        sandbox_id = server.create(template="browser")
        with forwarding(server, sandbox_id, "9222:0") as (_, port):
            browser = connect(f"http://127.0.0.1:{port}")
            drawn.add(ask(browser, "Target.createBrowserContext")["browserContextId"])
            browser.close()
        e2b.Sandbox.kill(sandbox_id)
    assert len(drawn) == 2
