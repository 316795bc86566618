"""Tests ports under an operator's domain, with a wildcard certificate and few connections."""

import contextlib
import subprocess
from urllib.parse import urlsplit

import pytest
from cli_support import wait_until
from served import NO_POOL
from visiting import (
    DIGEST,
    SITE,
    browse,
    check_digest,
    echo_over_websocket,
    follow,
    forwarding,
    headers_of,
    start_site,
    visit,
)

DOMAIN = "boxes.test"
MAX_CONNECTIONS = 8


@pytest.fixture(scope="module")
def server(launch, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tls")
    certificate, key = folder / "certificate.pem", folder / "key.pem"
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -subj /CN=kiln -days 2"
    names = ["-addext", f"subjectAltName=DNS:*.{DOMAIN},IP:127.0.0.1"]
    subprocess.run(
        [*request.split(), *names, "-out", certificate, "-keyout", key], capture_output=True, check=True
    )
    tls = ("--tls-certificate", certificate, "--tls-key", key)
    with launch(
        *NO_POOL, *tls, "--domain", DOMAIN.title(), f"--max-connections={MAX_CONNECTIONS}"
    ) as launched:
        yield launched


@pytest.fixture(scope="module")
def sandbox(server) -> dict:
    wishes = {"templateID": "base", "timeout": 1200, "network": {"allowPublicTraffic": False}}
    made = server.request("POST", "/sandboxes", wishes).expect(201).json()
    start_site(server, made["sandboxID"])
    return made


@pytest.fixture
def link(server, sandbox) -> str:
    return server.command("port", sandbox["sandboxID"], str(SITE), "--url")["url"]


def test_a_link_is_followed_under_the_wildcard_certificate(server, sandbox, link):
    host = f"{SITE}-{sandbox['sandboxID']}.{DOMAIN}:{server.port}"
    assert link.startswith(f"https://{host}/")
    seen = browse(server, link)
    assert seen["target"] == "/"
    assert (headers_of(seen)["host"], headers_of(seen)["x-forwarded-proto"]) == (host, "https")


def test_the_cookie_is_one_that_no_neighbour_can_set_and_opens_a_websocket(server, link):
    host = urlsplit(link).netloc
    cookie, *attributes = follow(server, link).expect(303).headers["Set-Cookie"].split("; ")
    assert cookie.startswith("__Host-") and "Secure" in attributes
    visit(server, host, headers={"Cookie": cookie.removeprefix("__Host-")}).expect(403)
    seen = echo_over_websocket(
        server, f"wss://{host}/socket", {"Cookie": cookie, "Origin": f"https://{host}"}
    )
    assert seen["origin"] == f"https://{host}"


def test_no_session_ticket_follows_the_handshake(server):
    with contextlib.closing(server.connect()) as connection:
        connection.request("GET", "/health")
        connection.getresponse().read()
        assert (connection.sock.version(), connection.sock.session.has_ticket) == ("TLSv1.3", False)


def test_kiln_port_half_closes_through_tls(server, sandbox):
    with forwarding(server, sandbox["sandboxID"], f"{DIGEST}:0") as (_, port):
        check_digest(port, bytes(4 << 20))


def test_visitors_leave_half_of_the_connections_to_the_owners(server, sandbox):
    host = f"{SITE}-{sandbox['sandboxID']}.localhost"
    token = {"E2B-Traffic-Access-Token": sandbox["trafficAccessToken"]}
    with contextlib.ExitStack() as held:
        for _ in range(MAX_CONNECTIONS // 2):
            assert (
                held.enter_context(server.stream("GET", "/events", headers={"Host": host} | token)).status
                == 200
            )
        assert (
            "Retry-After"
            in visit(server, host, headers=token).expect(429, "limit of 4.*--max-connections").headers
        )
        assert server.status()["running"] == 1
    wait_until(lambda: visit(server, host, headers=token).status == 200, "there is room again")
