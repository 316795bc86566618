"""Starts guest_site.py in sandboxes, and visits it through the server, which all names are taken to mean."""

import contextlib
import hashlib
import json
import select
import signal
import socket
import ssl
import subprocess
from collections.abc import Iterator
from pathlib import Path
from unittest import mock
from urllib import request
from urllib.parse import urlsplit

from cli_support import BUILD, PATIENCE_SECONDS, Running
from served import Reply, Server

SITE, SITE_ON_IPV6, DIGEST, CLOSED = 8000, 8001, 8002, 8003
WEBSOCKET_CLIENT = """
import json, os, socket, ssl, sys
from websockets.sync.client import connect
url, port, certificate, headers = json.loads(sys.argv[1])
tls = ssl.create_default_context(cafile=certificate) if certificate else None
link = socket.create_connection(("127.0.0.1", port))
with connect(url, sock=link, ssl=tls, additional_headers=headers, open_timeout=None, max_size=None) as peer:
    print(peer.recv())
    for message in ("h\\xe9llo", os.urandom(2 << 20)):
        peer.send(message)
        assert peer.recv() == message
assert peer.close_code == 1000
"""


def start_site(server: Server, sandbox_id: str) -> None:
    source = Path(__file__).with_name("guest_site.py").read_text()
    job = {"argv": ["python3", "-c", source], "follow": True}
    with server.stream("POST", f"/kiln/v1/sandboxes/{sandbox_id}/jobs", job) as events:
        event = next(event for event in map(json.loads, events) if "data" in event)
        assert event["type"] == "stdout", event


def visit(server: Server, host: str, path: str = "/", body=None, headers: dict | None = None) -> Reply:
    """With no key, unless `headers` have one."""
    given = {"Host": host, "X-API-Key": None} | (headers or {})
    return server.request("GET" if body is None else "POST", path, body, given)


def browse(server: Server, url: str) -> dict:
    """Follows redirects, keeps cookies and checks certificates."""
    tls = request.HTTPSHandler(context=ssl.create_default_context(cafile=server.certificate))
    browser = request.build_opener(request.ProxyHandler({}), request.HTTPCookieProcessor(), tls)
    look_up = socket.getaddrinfo
    with (
        mock.patch("socket.getaddrinfo", lambda _, *rest: look_up("127.0.0.1", *rest)),
        browser.open(url, timeout=PATIENCE_SECONDS) as reply,
    ):
        return json.load(reply)


def headers_of(seen: dict) -> dict[str, str]:
    """Those that the guest got, of which none may have come twice."""
    headers = {name.lower(): value for name, value in seen["headers"]}
    assert len(headers) == len(seen["headers"]), seen
    return headers


def follow(server: Server, link: str) -> Reply:
    parts = urlsplit(link)
    return visit(server, parts.netloc, f"{parts.path}?{parts.query}")


def echo_over_websocket(server: Server, url: str, headers: dict | None = None) -> dict[str, str]:
    """Returns the headers that the guest got."""
    terms = json.dumps([url, server.port, server.certificate, headers or {}])
    command = [BUILD / "clients/agent/bin/python", "-c", WEBSOCKET_CLIENT, terms]
    return headers_of(json.loads(subprocess.check_output(command, timeout=PATIENCE_SECONDS)))


def next_line(pipe) -> bytes:
    assert select.select([pipe], [], [], PATIENCE_SECONDS)[0], "no line came"
    return pipe.readline()


@contextlib.contextmanager
def forwarding(server: Server, sandbox_id: str, ports: str) -> Iterator[tuple[Running, int]]:
    """Runs `kiln port`, and gives its port on the host."""
    running = server.kiln.start("port", sandbox_id, ports, "--json")
    said = json.loads(next_line(running.stdout) or running.finish().err)
    port, guest_port = said["host_port"], int(ports.partition(":")[0])
    assert said == {
        "sandbox": sandbox_id,
        "guest_port": guest_port,
        "address": f"127.0.0.1:{port}",
        "host_port": port,
    }
    yield running, port
    if running.returncode is None:
        running.send_signal(signal.SIGINT)
        running.expect(128 + signal.SIGINT)


def dial(port: int) -> socket.socket:
    return socket.create_connection(("127.0.0.1", port), PATIENCE_SECONDS)


def check_digest(port: int, data: bytes = b"data") -> None:
    """The guest speaks first, and answers after a half-close."""
    with dial(port) as link, link.makefile("rb") as heard:
        assert heard.readline() == b"hello\n"
        link.sendall(data)
        link.shutdown(socket.SHUT_WR)
        assert heard.read().decode() == hashlib.sha256(data).hexdigest()
