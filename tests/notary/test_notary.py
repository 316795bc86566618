"""The real kiln-notary, with this test as its broker and its guest, and servers on loopback."""

import base64
import contextlib
import http.client
import os
import socket
import ssl
import subprocess
import threading
from pathlib import Path

import msgpack
import pytest
from cli_support import BUILD, PATIENCE_SECONDS
from internet import Authority, TcpServer, WebServer, echo

TERMS, ANSWER, CONNECTION = 1, 2, 3
VALUE, OTHER_VALUE = "sk-only-the-host-has-this", "sk-for-another-host"
TOKEN, OTHER = "${e2b.secrets.TOKEN}", "${e2b.secrets.OTHER}"
PLAIN_PORT, ODD_PORT = 8080, 2222  # as the notary is told; it never dials
GET = b"GET / HTTP/1.1\r\nHost: ok.test\r\n"
EMPTY_ANSWER = b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n"
UPGRADE = b"Connection: Upgrade\r\nUpgrade: websocket\r\n\r\n"


def frame(kind: int, **fields) -> bytes:
    value = msgpack.packb([kind, 0, fields])
    return len(value).to_bytes(4, "big") + value


def basic(credentials: str) -> str:
    return "Basic " + base64.b64encode(credentials.encode()).decode()


class Notary:
    def __init__(self, trusted: bytes, seed: str = "a seed"):
        self.socket, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self.socket.settimeout(PATIENCE_SECONDS)
        terms, their_terms = socket.socketpair()
        with theirs, their_terms:
            command = ["sh", "-c", 'exec "$0" 3<&0 4<&1 <&2 >&2', BUILD / "libexec/kiln/kiln-notary"]
            self.process = subprocess.Popen(command, stdin=theirs, stdout=their_terms)
        secrets = [
            ("TOKEN", VALUE, f"ok.test *.ok.test ok.test:{PLAIN_PORT} "),
            ("OTHER", OTHER_VALUE, "b.test "),
        ]
        headers = [
            ("*.ok.test", "X-Key", "wide"),
            ("*.ok.test", "X-Wide", "wide"),
            ("api.ok.test", "X-Key", f"narrow {OTHER}"),
            ("sly.ok.test", "Authorization", basic(f"{TOKEN}:{OTHER}")),
            ("sly.ok.test", "X-Request-Id", TOKEN),
        ]
        columns = [
            "secret_names",
            "secret_values",
            "secret_hosts",
            "header_hosts",
            "header_names",
            "header_values",
        ]
        tables = dict(zip(columns, [*zip(*secrets, strict=True), *zip(*headers, strict=True)], strict=True))
        with terms:
            terms.sendall(frame(TERMS, seed=seed, trusted=trusted, **tables))
        kind, _, self.answer = msgpack.unpackb(self.socket.recv(1 << 16)[4:])
        assert kind == ANSWER

    def close(self) -> int:
        self.socket.close()
        return self.process.wait(PATIENCE_SECONDS)

    def context(self) -> ssl.SSLContext:
        context = ssl.create_default_context(cadata=self.answer["certificate"].decode())
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        context.set_alpn_protocols(["h2", "http/1.1"])
        return context

    def plain(self, server: TcpServer, port: int = PLAIN_PORT, name: str = "ok.test") -> socket.socket:
        ours, theirs = socket.socketpair()
        with theirs, socket.create_connection(server.server_address) as dialled:
            for each in theirs, dialled:
                each.setblocking(False)
            note = frame(CONNECTION, name=name, port=port)
            socket.send_fds(self.socket, [note], [theirs.fileno(), dialled.fileno()])
        ours.settimeout(PATIENCE_SECONDS)
        return ours

    def secure(self, server: TcpServer, name: str = "ok.test", says: str | None = None) -> ssl.SSLSocket:
        return self.context().wrap_socket(self.plain(server, 443, name), server_hostname=says or name)


@pytest.fixture(scope="module")
def authority(tmp_path_factory) -> Authority:
    return Authority(tmp_path_factory.mktemp("authority"))


@pytest.fixture(scope="module")
def tls(authority) -> ssl.SSLContext:
    return authority.context_for("ok.test", "*.ok.test")


@pytest.fixture(scope="module")
def notary(authority):
    """Also checks that nothing has made it break its filter, and that it leaves with its broker."""
    started = Notary(authority.certificate.read_bytes())
    yield started
    assert started.close() == 0


@pytest.fixture
def web(tls):
    with WebServer(tls=tls) as server:
        yield server


def answer_on(sock: socket.socket, method: str = "GET") -> tuple[int, bytes]:
    with http.client.HTTPResponse(sock, method=method) as answer:
        answer.begin()
        return answer.status, answer.read()


def ask(sock: socket.socket, request: bytes, **headers: str) -> tuple[int, bytes]:
    lines = "".join(f"{name.replace('_', '-')}: {value}\r\n" for name, value in headers.items())
    sock.sendall(request + lines.encode() + b"\r\n")
    return answer_on(sock, request.split()[0].decode())


def read_head(sock: socket.socket) -> bytes:
    head = b""
    while not head.endswith(b"\r\n\r\n") and (byte := sock.recv(1)):
        head += byte
    return head


def read_all(sock: socket.socket) -> bytes:
    return b"".join(iter(lambda: sock.recv(1 << 16), b""))


@contextlib.contextmanager
def scripted(*answers: bytes):
    """Gives one answer to each head, and then echoes."""

    def talk(sock: socket.socket) -> None:
        for answer in answers:
            heads.append(read_head(sock))
            sock.sendall(answer)
        echo(sock)

    heads: list[bytes] = []
    with TcpServer(talk) as server:
        server.heads = heads
        yield server


def test_each_request_of_a_connection_gets_only_the_secrets_of_its_host(notary, web):
    with notary.secure(web) as sock:
        assert sock.selected_alpn_protocol() == "http/1.1"
        for _ in range(3):
            assert ask(sock, GET, X_Both=f"{OTHER} {TOKEN}{TOKEN} ${{e2b.secrets.", X_Empty="") == (
                200,
                b"hello",
            )
    assert [each.headers["X-Both"] for each in web.requests] == [
        f"{OTHER} {VALUE}{VALUE} ${{e2b.secrets."
    ] * 3
    assert web.requests[0].headers["X-Empty"] == ""
    assert web.connections == 1


@pytest.mark.parametrize("user", ["x", "xy", "xyz"])
def test_basic_credentials_are_filled_in(notary, web, user):
    with notary.secure(web) as sock:
        for password in TOKEN, "plain", OTHER:
            ask(sock, GET, authorization=basic(f"{user}:{password}"))
    assert [each.headers["Authorization"] for each in web.requests] == [
        basic(f"{user}:{password}") for password in (VALUE, "plain", OTHER)
    ]


def test_a_set_header_neither_hides_another_hosts_secret_nor_has_one_echoed(notary, web):
    with notary.secure(web, "sly.ok.test") as sock:
        ask(sock, b"GET / HTTP/1.1\r\n", Host="sly.ok.test")
    seen = web.requests[-1].headers
    assert (seen["Authorization"], seen["X-Request-Id"]) == (basic(f"{VALUE}:{OTHER}"), TOKEN)


def test_the_narrowest_hosts_headers_replace_the_guests(notary, web):
    for name in "api.ok.test", "www.ok.test", "ok.test":
        with notary.secure(web, name) as sock:
            ask(sock, b"GET / HTTP/1.1\r\n", Host=f"{name.upper()}.:443", x_key="the guest's")
    seen = [(each.headers.get_all("X-Key"), each.headers["X-Wide"]) for each in web.requests]
    assert seen == [([f"narrow {OTHER_VALUE}"], None), (["wide"], "wide"), (["the guest's"], None)]


def test_a_target_a_body_and_headers_that_servers_echo_keep_the_placeholder(notary, web):
    head = f"POST /{TOKEN} HTTP/1.1\r\nHost: ok.test\r\nOrigin: {TOKEN}\r\nTransfer-Encoding: chunked\r\n\r\n"
    with notary.secure(web) as sock:
        for byte in f"{head}{len(TOKEN):x};a=b\r\n{TOKEN}\r\n0\r\nLate: {TOKEN}\r\n\r\n".encode():
            sock.send(bytes([byte]))
        assert answer_on(sock) == ask(sock, GET) == (200, b"hello")
    first = web.requests[0]
    assert (first.path, first.headers["Origin"], first.body) == (f"/{TOKEN}", TOKEN, TOKEN.encode())


REFUSALS = {
    "another host": (b"GET / HTTP/1.1\r\nHost: b.test\r\n", 421),
    "another port": (b"GET / HTTP/1.1\r\nHost: ok.test:444\r\n", 421),
    "two hosts": (GET + b"Host: b.test\r\n", 400),
    "a whole URL": (b"GET https://b.test/ HTTP/1.1\r\nHost: ok.test\r\n", 400),
    "TRACE": (b"TRACE / HTTP/1.1\r\nHost: ok.test\r\n", 405),
    "CONNECT": (b"CONNECT b.test:443 HTTP/1.1\r\nHost: ok.test\r\n", 405),
    "two lengths": (GET + b"Content-Length: 1\r\nTransfer-Encoding: chunked\r\n", 400),
    "an odd encoding": (GET + b"Transfer-Encoding: gzip, chunked\r\n", 501),
    "a long head": (GET + b"X: " + b"x" * 70_000 + b"\r\n", 431),
    "HTTP/2": (b"PRI * HTTP/2.0\r\n\r\nSM\r\n", 400),
}


@pytest.mark.parametrize(("request_head", "status"), REFUSALS.values(), ids=REFUSALS)
def test_a_bad_request_is_refused_also_after_a_good_one(notary, web, request_head, status):
    with notary.secure(web) as sock:
        assert ask(sock, GET)[0] == 200
        got, words = ask(sock, request_head, X_Token=TOKEN)
        assert (got, words[:6], sock.recv(1)) == (status, b"kiln: ", b"")
    assert len(web.requests) == 1


def test_another_server_name_is_refused(notary, web):
    with pytest.raises(ssl.SSLError, match="UNRECOGNIZED_NAME"):
        notary.secure(web, says="www.ok.test")


def test_a_server_that_is_not_verified_gets_nothing(notary, authority, tmp_path):
    servers = {
        b"hostname mismatch": WebServer(tls=authority.context_for("b.test")),
        b"the certificate of ok.test was refused": WebServer(tls=Authority(tmp_path).context_for("ok.test")),
        b"TLS with ok.test failed": TcpServer(lambda sock: sock.sendall(sock.recv(1) and EMPTY_ANSWER)),
    }
    for cause, server in servers.items():
        with server, notary.secure(server) as sock:
            status, words = ask(sock, GET, X_Token=TOKEN)
            assert status == 502
            assert cause in words
            assert VALUE.encode() not in words
            assert not getattr(server, "requests", None)


def test_plain_http_gets_a_secret_only_on_a_port_that_its_binding_names(notary):
    with WebServer() as server:
        with notary.plain(server) as sock:
            assert ask(sock, GET, X_Token=TOKEN)[0] == 200
        for port in 80, 443:
            with notary.plain(server, port) as sock:
                status, words = ask(sock, GET, X_Token=TOKEN)
                assert status == 403
                assert b"the secret TOKEN is not sent over plain HTTP" in words
        with notary.plain(server, 80, "api.ok.test") as sock:
            assert ask(sock, b"GET / HTTP/1.1\r\nHost: api.ok.test\r\n")[0] == 200
    assert [(each.headers["X-Token"], each.headers["X-Key"]) for each in server.requests] == [
        (VALUE, None),
        (None, None),
    ]


def test_other_protocols_on_other_ports_pass_untouched(notary):
    words = f"SSH-2.0 {TOKEN}\r\n".encode()
    with TcpServer(echo) as server, notary.plain(server, ODD_PORT) as sock:
        sock.sendall(words)
        sock.shutdown(socket.SHUT_WR)
        assert read_all(sock) == words
    with (
        TcpServer(lambda sock: (sock.sendall(b"2"), echo(sock))) as server,
        notary.plain(server, ODD_PORT) as sock,
    ):
        assert sock.recv(1) == b"2"
        sock.sendall(GET)
        sock.shutdown(socket.SHUT_WR)
        assert read_all(sock) == GET


def test_a_protocol_is_switched_only_if_the_server_agrees(notary):
    request = GET + f"X-Token: {TOKEN}\r\n".encode() + UPGRADE
    switch = b"HTTP/1.1 101 Switching Protocols\r\n" + UPGRADE
    with scripted(EMPTY_ANSWER, switch) as server, notary.plain(server) as sock:
        sock.sendall(request * 3)
        sock.shutdown(socket.SHUT_WR)
        assert read_all(sock) == EMPTY_ANSWER + switch + request
    assert server.heads == [request.replace(TOKEN.encode(), VALUE.encode())] * 2


def test_answers_without_a_body_are_followed(notary):
    sized = b"Content-Length: 5\r\n\r\n"
    answers = [
        b"HTTP/1.1 200 OK\r\n" + sized,
        b"HTTP/1.1 304 Not Modified\r\n" + sized,
        b"HTTP/1.1 103 Early Hints\r\n\r\n"
        b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\n\r\n",
        EMPTY_ANSWER,
    ]
    with scripted(*answers) as server, notary.plain(server) as sock:
        sock.sendall(GET.replace(b"GET", b"HEAD") + b"\r\n" + (GET + b"\r\n") * 3)
        sock.shutdown(socket.SHUT_WR)
        assert read_all(sock) == b"".join(answers)


def test_nothing_follows_a_body_that_the_server_may_not_have_read(notary):
    with scripted(EMPTY_ANSWER) as server, notary.plain(server) as sock:
        sock.sendall(GET + b"Content-Length: 4\r\n\r\nPOST" + GET + f"X-Token: {TOKEN}\r\n\r\n".encode())
        assert VALUE.encode() not in read_all(sock)
    assert b"Connection: close" in server.heads[0]


def test_large_bodies_arrive_whole(notary, tls):
    body = os.urandom(20 << 20)
    with WebServer(body[::-1], tls=tls) as server, notary.secure(server) as sock:
        sock.sendall(b"PUT / HTTP/1.1\r\nHost: ok.test\r\nExpect: 100-continue\r\n")
        sock.sendall(b"Content-Length: %d\r\n\r\n" % len(body))
        assert read_head(sock).startswith(b"HTTP/1.1 100")
        sock.sendall(body)
        assert answer_on(sock) == (200, body[::-1])
    assert server.requests[0].body == body


def test_a_server_that_does_not_read_stops_only_its_own_guest(notary, web):
    is_over = threading.Event()
    with TcpServer(lambda _: is_over.wait()) as server, notary.plain(server) as sock:
        sock.sendall(b"PUT / HTTP/1.1\r\nHost: ok.test\r\nContent-Length: %d\r\n\r\n" % (1 << 30))
        sock.settimeout(1)
        with pytest.raises(TimeoutError):
            sock.sendall(bytes(128 << 20))
        with notary.secure(web) as other:
            assert ask(other, GET)[0] == 200
        is_over.set()


def test_a_connection_that_the_broker_closes_is_closed_at_the_server(notary):
    has_ended = threading.Event()
    with TcpServer(lambda sock: (read_all(sock), has_ended.set())) as server:
        with notary.plain(server) as sock:
            sock.sendall((GET + b"\r\n") * 2)
        assert has_ended.wait(PATIENCE_SECONDS)


def test_the_same_seed_gives_the_same_authority(notary, authority, web):
    twin, stranger = (Notary(authority.certificate.read_bytes(), seed) for seed in ("a seed", "another"))
    notary.context().wrap_socket(twin.plain(web, 443), server_hostname="ok.test").close()
    with pytest.raises(ssl.SSLCertVerificationError):
        notary.context().wrap_socket(stranger.plain(web, 443), server_hostname="ok.test")
    assert b"PRIVATE" not in twin.answer["certificate"]
    assert (twin.close(), stranger.close()) == (0, 0)


def test_it_is_confined(notary):
    status = Path(f"/proc/{notary.process.pid}/status").read_text()
    assert "Seccomp:\t2" in status
    assert "NoNewPrivs:\t1" in status


@pytest.mark.parametrize("place", [1, 2])
def test_a_damaged_authority_is_named(authority, place):
    sound = authority.certificate.read_bytes() * (place - 1)
    broken = Notary(sound + b"-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n")
    assert broken.answer["failure"] == b"certificate %d in the authority's file is damaged" % place
    assert broken.close() == 1
