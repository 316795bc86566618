"""Tests that servers in a guest are reached from the host: by name, by E2B's headers, and by `kiln port`."""

import contextlib
import gzip
import hashlib
import http.client
import json
import os
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote, urlsplit

import e2b
import pytest
from cli_support import hold_port, wait_until
from envd import Envd
from visiting import (
    CLOSED,
    DIGEST,
    SITE,
    SITE_ON_IPV6,
    browse,
    check_digest,
    dial,
    echo_over_websocket,
    follow,
    forwarding,
    headers_of,
    next_line,
    start_site,
    visit,
)

TRAFFIC = "E2B-Traffic-Access-Token"


@pytest.fixture(scope="module")
def public(server) -> e2b.Sandbox:
    sandbox = e2b.Sandbox.create(timeout=1200)
    start_site(server, sandbox.sandbox_id)
    return sandbox


@pytest.fixture(scope="module")
def host(public) -> str:
    return public.get_host(SITE)


@pytest.fixture(scope="module")
def private(server) -> e2b.Sandbox:
    sandbox = e2b.Sandbox.create(
        timeout=1200,
        network={"allow_public_traffic": False, "mask_request_host": "localhost:${PORT}"},
        lifecycle={"on_timeout": "pause", "auto_resume": True},
    )
    start_site(server, sandbox.sandbox_id)
    return sandbox


def link_to(server, sandbox: e2b.Sandbox, port: int = SITE, **wishes) -> str:
    path = f"/kiln/v1/sandboxes/{sandbox.sandbox_id}/ports/{port}/link"
    return server.request("POST", path, wishes).expect(200).json()["url"]


def cookie_for(server, sandbox: e2b.Sandbox, port: int = SITE) -> str:
    return follow(server, link_to(server, sandbox, port)).expect(303).headers["Set-Cookie"].partition(";")[0]


# ---- Names


def test_a_site_is_reached_by_the_sdks_host_on_either_loopback(server, public):
    assert urlsplit(f"http://{public.get_host(SITE)}").port == server.port
    assert browse(server, f"http://{public.get_host(SITE)}")["address"] == "127.0.0.1"
    assert browse(server, f"http://{public.get_host(SITE_ON_IPV6)}")["address"] == "::1"


@pytest.mark.parametrize("form", ["{}.localhost", "{}.localhost:1", "{}.LocalHost.", "{}.localhost.:80"])
def test_a_name_works_however_it_is_spelt(server, public, form):
    for name in (
        form.format(f"{SITE}-{public.sandbox_id}"),
        form.format(f"{SITE}-{public.sandbox_id}").upper(),
    ):
        assert headers_of(visit(server, name).expect(200).json())["host"] == name


def test_e2bs_headers_lead_to_a_port_but_never_away_from_a_name(server, public, host):
    routing = {"E2b-Sandbox-Id": public.sandbox_id, "E2b-Sandbox-Port": str(SITE_ON_IPV6)}
    seen = server.request("GET", "/health", headers=routing).expect(200).json()
    assert seen["address"] == "::1"
    assert not any(name.startswith(("e2b", "x-api")) for name in headers_of(seen))
    assert visit(server, host, headers=routing).json()["address"] == "127.0.0.1"

    offer = {"Connection": "Upgrade", "Upgrade": "h2c"}
    assert "upgrade" not in headers_of(server.request("GET", "/", headers=routing | offer).json())
    assert headers_of(visit(server, host, headers=offer).json())["upgrade"] == "h2c"


def test_no_name_of_a_sandbox_reaches_the_control_routes(server, public, host):
    key = {"X-API-Key": server.key}
    for path in ("/sandboxes", "/kiln/v1/status", "/kiln/v1/openapi.json", "/mcp"):
        assert visit(server, host, path, headers=key).json()["target"] == path
        for port in (49983, 49999):
            visit(server, public.get_host(port), path, headers=key).expect(404, "not under a sandbox's name")
        visit(server, "8000-typo.localhost", path, headers=key).expect(502, "typo was not found")
        visit(server, f"8000-{public.sandbox_id}.elsewhere.test", path, headers=key).expect(404, "--domain")
    token = {"X-Access-Token": Envd(server, public.sandbox_id).headers["X-Access-Token"]}
    visit(server, public.get_host(49983), "/files?path=/etc/passwd", headers=token).expect(200, "root:")
    visit(server, public.get_host(49983), "/files?path=/etc/passwd").expect(401)


def test_what_cannot_be_reached_is_explained(server, public):
    visit(server, public.get_host(CLOSED)).expect(502, f"port {CLOSED} is not open")
    visit(server, public.get_host(DIGEST)).expect(502, "not valid HTTP.*kiln port")
    for port in (0, 65536, 2**32 + SITE):
        visit(server, public.get_host(port)).expect(400, "from 1 to 65535")
    server.request("GET", "/health", headers={"E2b-Sandbox-Port": "8000"}).expect(400, "no sandbox")
    routing = {"E2b-Sandbox-Id": public.sandbox_id, "E2b-Sandbox-Port": "web"}
    server.request("GET", "/health", headers=routing).expect(400, "from 1 to 65535")


# ---- Messages


def test_a_request_arrives_as_it_was_sent(server, host):
    target, body = "/a%2Fb/../c?x=%zz&y=a+b&&", gzip.compress(b"text" * 1000)
    headers = {"Host": host, "Content-Encoding": "gzip", "Cookie": "a=1;b=2", "Expect": "100-continue"}
    seen = server.request("PUT", target, body, headers).expect(200).json()
    assert (seen["method"], seen["target"], seen["sha256"]) == (
        "PUT",
        target,
        hashlib.sha256(body).hexdigest(),
    )
    assert (headers_of(seen)["content-encoding"], headers_of(seen)["cookie"]) == ("gzip", "a=1;b=2")
    assert server.request("OPTIONS", "*", headers={"Host": host}).json()["target"] == "*"
    head = server.request("HEAD", "/", headers={"Host": host}).expect(200)
    assert int(head.headers["Content-Length"]) > 0


def test_hop_by_hop_headers_stop_and_forwarding_ones_are_the_servers(server, host):
    sent = {
        "Connection": "X-Hop, Content-Length",
        "X-Hop": "1",
        "Keep-Alive": "5",
        "Proxy-Authorization": "x",
    }
    sent |= {
        "X-Forwarded-For": "192.0.2.1",
        "X-Forwarded-Host": "elsewhere.test",
        "Forwarded": "for=192.0.2.1",
    }
    assert headers_of(visit(server, host, body=b"abc", headers=sent).json()) == {
        "host": host,
        "accept-encoding": "identity",
        "content-length": "3",
        "x-forwarded-for": "127.0.0.1",
        "x-forwarded-host": host,
        "x-forwarded-proto": "http",
        "connection": "close",
    }


def test_kilns_credentials_stay_outside_and_the_sites_own_pass(server, public, private, host):
    tokens = [Envd(server, each.sandbox_id).headers["X-Access-Token"] for each in (public, private)]
    for token in tokens:
        ours = {"X-API-Key": server.key, "Authorization": f"Bearer {server.key}", "X-Access-Token": token}
        seen = visit(server, host, headers=ours | {TRAFFIC: public.traffic_access_token}).expect(200)
        assert not any(
            secret.encode() in seen.body for secret in (server.key, token, public.traffic_access_token)
        )
    theirs = {"x-api-key": "e2b_" + "0" * 40, "authorization": "Bearer mine", "x-access-token": "0" * 48}
    assert headers_of(visit(server, host, headers=theirs).json()).items() >= theirs.items()


def test_large_bodies_pass_both_ways(server, host):
    data = os.urandom(24 << 20)
    assert visit(server, host, "/mirror", data).expect(200).body == data
    chunks = (data[at : at + 99_999] for at in range(0, len(data), 99_999))
    assert visit(server, host, "/", chunks).json()["sha256"] == hashlib.sha256(data).hexdigest()


def test_a_client_that_does_not_read_holds_the_guest_back(server, host):
    counts = [-1]

    def has_stalled() -> bool:
        time.sleep(0.3)
        counts.append(visit(server, host).json()["flooded"])
        assert counts[-1] < 64 << 20
        return counts[-1] == counts[-2] > 0

    with server.stream("GET", "/flood", headers={"Host": host}) as flood:
        wait_until(has_stalled, "the guest has to wait")
        assert len(flood.read(2 * counts[-1])) == 2 * counts[-1]


def test_an_event_arrives_before_the_next_is_sent(server, host):
    with server.stream("GET", "/events", headers={"Host": host}) as events:
        assert events.readline() == b"data: first\n"
        visit(server, host, "/release").expect(204)
        assert events.read() == b"\ndata: second\n\n"


def test_many_requests_pass_at_once_and_share_connections(server, host):
    def ask(number: int) -> None:
        with contextlib.closing(server.connect()) as connection:
            for path in (f"/{number}/{turn}" for turn in range(3)):
                connection.request("GET", path, headers={"Host": host})
                reply = connection.getresponse()
                assert (json.load(reply)["target"], reply.will_close) == (path, False)

    with ThreadPoolExecutor(24) as pool:
        list(pool.map(ask, range(24)))


def test_a_sandbox_has_a_limit_of_connections_and_those_who_leave_make_room(server, public):
    host = public.get_host(SITE_ON_IPV6)
    with contextlib.ExitStack() as held:
        for _ in range(257):
            reply = held.enter_context(server.stream("GET", "/wait", headers={"Host": host}))
            if reply.status != 200:
                break
        assert (reply.status, b"limit of connections" in reply.read()) == (429, True)
    wait_until(lambda: visit(server, host).status == 200, "there is room again")


def test_a_websocket_echoes(server, public):
    seen = echo_over_websocket(server, f"ws://{public.get_host(SITE_ON_IPV6)}/socket")
    assert (seen["connection"], seen["upgrade"]) == ("Upgrade", "websocket")


OK = b"HTTP/1.1 200 OK\r\n"
BAD_REPLIES = {
    "nothing": b"",
    "endless head": OK + b"A: b\r\n" * 50_000,
    "two lengths": OK + b"Content-Length: 1\r\nContent-Length: 2\r\n\r\nab",
    "length and chunks": OK + b"Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
    "another coding": OK + b"Transfer-Encoding: gzip\r\n\r\n",
    "bare line feed": OK + b"A: b\nSet-Cookie: c=d\r\n\r\n",
    "unasked switch": b"HTTP/1.1 101 Switching\r\nConnection: Upgrade\r\nUpgrade: x\r\n\r\n",
    "endless interim": b"HTTP/1.1 100 Continue\r\n\r\n" * 100,
}


@pytest.mark.parametrize("name", BAD_REPLIES)
def test_a_bad_reply_becomes_502(server, host, name):
    assert visit(server, host, "/say", BAD_REPLIES[name]).expect(502, "port 8000").json()["code"] == 502


def test_a_reply_is_neither_more_nor_less_than_it_claims(server, host):
    for cut in (b"Content-Length: 9\r\n\r\nabc", b"Transfer-Encoding: chunked\r\n\r\n3\r\nabc\r\n"):
        with pytest.raises(http.client.IncompleteRead):
            visit(server, host, "/say", OK + cut)
    with contextlib.closing(
        server.send("POST", "/say", OK + b"Content-Length: 1\r\n\r\na" + OK + b"\r\n", {"Host": host})
    ) as connection:
        assert connection.getresponse().read() == b"a"
        connection.request("GET", "/health")
        assert json.load(connection.getresponse()) == {"status": "ok"}


def test_a_reply_keeps_its_own_headers_but_cannot_set_kilns_cookie(server, host):
    cookies = [
        "a=1",
        "kiln_pass=x; Domain=localhost",
        "__Host-kiln_pass =x",
        "=kiln_pass=x",
        "kiln_passport=2",
    ]
    lines = [
        "HTTP/1.0 418 Teapot",
        "Connection: X-Hop",
        "X-Hop: 1",
        'Alt-Svc: h2=":1"',
        "Content-Encoding: br",
    ]
    lines += [f"Set-Cookie: {cookie}" for cookie in cookies]
    reply = visit(server, host, "/say", "\r\n".join([*lines, "", "tea"]).encode()).expect(418, "^tea$")
    assert reply.headers.get_all("Set-Cookie") == ["a=1", "kiln_passport=2"]
    assert set(reply.headers) == {"Date", "Content-Encoding", "Set-Cookie", "Transfer-Encoding"}


# ---- Private ports


def test_a_private_port_needs_its_own_traffic_token(server, public, private):
    host = private.get_host(SITE)
    visit(server, host).expect(403, "private.*kiln port")
    visit(server, private.get_host(CLOSED)).expect(403, "private")
    visit(server, host, headers={TRAFFIC: public.traffic_access_token}).expect(403, "not this sandbox's")
    routing = {"E2b-Sandbox-Id": private.sandbox_id, "E2b-Sandbox-Port": str(SITE), "X-API-Key": None}
    server.request("GET", "/", headers=routing).expect(403)
    for reply in (
        visit(server, host, headers={TRAFFIC: private.traffic_access_token}),
        server.request("GET", "/", headers=routing | {TRAFFIC: private.traffic_access_token}),
    ):
        assert TRAFFIC.lower() not in headers_of(reply.expect(200).json())


def test_a_link_sets_a_cookie_that_the_guest_never_sees(server, private):
    done = server.kiln.start("port", private.sandbox_id, str(SITE), "--url").expect(0)
    assert "private" in done.err
    link = done.out.decode().strip()
    assert link.startswith(f"http://{SITE}-{private.sandbox_id}.localhost:{server.port}/.kiln/open?")
    reply = follow(server, link).expect(303)
    cookie, *attributes = reply.headers["Set-Cookie"].split("; ")
    assert (reply.headers["Location"], attributes) == (
        "/",
        ["Path=/", "Max-Age=43200", "HttpOnly", "SameSite=Lax"],
    )

    cookies = {"Cookie": f"a=1; kiln_pass=planted; {cookie}; b=2"}
    assert (
        headers_of(visit(server, urlsplit(link).netloc, headers=cookies).expect(200).json())["cookie"]
        == "a=1; b=2"
    )
    assert follow(server, link_to(server, private, path="/a?b=c&d#e")).headers["Location"] == "/a?b=c&d#e"


def test_a_pass_is_good_for_one_port_one_use_and_a_while(server, public, private):
    link, cookie = link_to(server, private), cookie_for(server, private)
    given = link.partition("pass=")[2]
    visit(server, private.get_host(SITE_ON_IPV6), headers={"Cookie": cookie}).expect(403)
    visit(server, private.get_host(SITE), headers={"Cookie": f"kiln_pass={given}"}).expect(403)
    for wrong in (
        link.replace(f"{SITE}-", f"{SITE_ON_IPV6}-"),
        link.replace(private.sandbox_id, public.sandbox_id),
        link.replace(given, cookie.partition("=")[2]),
        link.replace("pass=", "pass=9"),
        link.replace(given, ""),
    ):
        assert "Set-Cookie" not in follow(server, wrong).expect(403, "not for this port").headers
    brief = link_to(server, private, lifetime_ms=1)
    wait_until(lambda: follow(server, brief).status != 303, "the link expires")
    follow(server, brief).expect(403, "has expired")


@pytest.mark.parametrize("path", ["//a.test", "/\\a.test", "/\t/a.test", "https://a.test", "/\r\nA: b", ""])
def test_a_link_leads_nowhere_else(server, private, path):
    follow(server, f"{link_to(server, private)}&path={quote(path)}").expect(400, "one slash")


def test_another_origins_page_cannot_use_the_cookie(server, public, private):
    host, other = private.get_host(SITE), f"http://{public.get_host(SITE)}"
    cookie = {"Cookie": cookie_for(server, private)}
    visiting = {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "document"}
    for theirs in (
        {"Origin": other},
        {"Origin": "null"},
        {"Origin": f"http://{host}.elsewhere.test"},
        {"Referer": f"{other}/"},
        {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "script"},
        {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "iframe"},
    ):
        visit(server, host, headers=cookie | theirs).expect(403, "own pages")
    visit(server, host, body=b"form", headers=cookie | visiting).expect(403, "own pages")
    for ours in (visiting, {"Sec-Fetch-Site": "same-origin"}, {"Referer": f"http://{host}/page"}):
        visit(server, host, headers=cookie | ours).expect(200)


def test_a_masked_host_is_what_the_site_sees_and_not_what_its_visitors_see(server, private):
    host, cookie = private.get_host(SITE), {"Cookie": cookie_for(server, private)}
    seen = echo_over_websocket(server, f"ws://{host}/socket", cookie | {"Origin": f"http://{host}"})
    assert (seen["host"], seen["origin"], seen["x-forwarded-host"]) == (
        "localhost:8000",
        "http://localhost:8000",
        host,
    )
    assert "cookie" not in seen
    moved = b"HTTP/1.1 302 Found\r\nLocation: http://localhost:8000/next?a\r\n\r\n"
    assert visit(server, host, "/say", moved, cookie).headers["Location"] == f"http://{host}/next?a"


def test_only_a_visitor_who_is_let_in_wakes_a_sandbox(server, private):
    cookie = {"Cookie": cookie_for(server, private)}
    private.pause()
    visit(server, private.get_host(SITE)).expect(403)
    assert server.status()["paused"] == 1
    assert visit(server, private.get_host(SITE), "/mirror", b"awake", cookie).expect(200).body == b"awake"


# ---- kiln port


def test_kiln_port_carries_tcp_with_half_closes_even_to_a_private_port(server, private):
    with forwarding(server, private.sandbox_id, f"{DIGEST}:0") as (_, port):
        check_digest(port, os.urandom(8 << 20))
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(check_digest, [port] * 8))
    events = server.request("GET", f"/kiln/v1/audit?kind=port&sandbox={private.sandbox_id}").json()
    assert [event["text"] for event in events].count(f"connected to port {DIGEST}") == 9


def test_kiln_port_takes_the_port_that_is_named_or_says_why_not(server, public, request):
    holder = hold_port()
    request.addfinalizer(holder.close)
    number = holder.getsockname()[1]
    with socket.create_server(("127.0.0.1", number)):
        assert "in use" in server.kiln.start("port", public.sandbox_id, f"80:{number}").expect(125).err
        with forwarding(server, public.sandbox_id, str(number)) as (running, port):
            assert port != number
            with pytest.raises(ConnectionResetError), dial(port) as link:
                link.recv(1)
            assert f"port {number} is not open".encode() in next_line(running.stderr)
    running = server.kiln.start("port", public.sandbox_id, f"{SITE_ON_IPV6}:{number}")
    running.expect_line(f"127.0.0.1:{number}".encode())
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", number)) as connection:
        connection.request("GET", "/")
        assert json.load(connection.getresponse())["address"] == "::1"
    running.terminate()


@pytest.mark.parametrize("ports", ["0", "65536", "80:", ":80", "80:65536", "80:80:80", "web", " 80"])
def test_kiln_port_refuses_what_is_no_port(server, ports):
    assert "is not a port" in server.kiln.start("port", "any", ports).expect(125).err


def test_kiln_port_prints_a_public_ports_url(server, public):
    url = f"http://{SITE}-{public.sandbox_id}.localhost:{server.port}/"
    assert server.command("port", public.sandbox_id, str(SITE), "--url") == {
        "url": url,
        "private": False,
        "expires": None,
    }
    assert "not found" in server.kiln.start("port", "nosuch", "80").expect(125).err


def test_only_the_owner_gets_a_connection_or_a_link(server, public):
    path = f"/kiln/v1/sandboxes/{public.sandbox_id}/ports/{SITE}"
    offer = {"Connection": "Upgrade", "Upgrade": "kiln-tcp"}
    for key, status in ((None, 401), (server.add_key("stranger", "others"), 404)):
        server.request("GET", path, headers=offer | {"X-API-Key": key}).expect(status)
        server.request("POST", f"{path}/link", {}, {"X-API-Key": key}).expect(status)
    server.request("GET", path).expect(400, "Upgrade: kiln-tcp")


# ---- A sandbox's life


def expect_end(link: socket.socket) -> None:
    with link, contextlib.suppress(ConnectionResetError):
        while link.recv(100):
            pass


def test_new_connections_work_after_a_pause_a_fork_and_a_restart(server, public, host):
    with forwarding(server, public.sandbox_id, f"{DIGEST}:0") as (running, port):
        before = dial(port)
        assert before.recv(6) == b"hello\n"
        with server.stream("GET", "/wait", headers={"Host": host}) as unfinished:
            public.pause()
            with pytest.raises(http.client.IncompleteRead):
                unfinished.read()
        with pytest.raises(ConnectionResetError), before:
            before.recv(1)
        visit(server, host).expect(502, "paused.*kiln resume")
        with pytest.raises(ConnectionResetError), dial(port) as link:
            link.recv(1)
        assert b"paused" in next_line(running.stderr)

        public.connect(timeout=1200)
        check_digest(port)
        copy = server.kiln.start("fork", public.sandbox_id).expect(0).out.decode().strip()
        for name in (host, f"{SITE}-{copy}.localhost"):
            visit(server, name).expect(200)

        before = dial(port)
        assert before.recv(6) == b"hello\n"
        server.stop()
        expect_end(before)
        server.start()
        check_digest(port)

        public.kill()
        visit(server, host).expect(502, "was not found")
        with contextlib.suppress(ConnectionResetError):
            expect_end(dial(port))
        assert "was not found" in running.expect(125).err


def test_a_private_sandbox_is_still_so_after_a_restart_and_its_fork_has_passes_of_its_own(server, private):
    cookie = {"Cookie": cookie_for(server, private)}
    server.restart()
    visit(server, private.get_host(SITE)).expect(403)
    visit(server, private.get_host(SITE), headers=cookie).expect(200)
    copy = server.kiln.start("fork", private.sandbox_id).expect(0).out.decode().strip()
    visit(server, f"{SITE}-{copy}.localhost", headers=cookie).expect(403)
