"""A small internet on loopback: a resolver, a certificate authority, and servers that record what they get.

Each server is a context manager, and listens on a free port.
"""

import contextlib
import http.server
import ipaddress
import socket
import socketserver
import ssl
import struct
import subprocess
import threading
from collections.abc import Callable
from dataclasses import dataclass
from email.message import Message
from pathlib import Path


class Serving:
    """Runs a socketserver on a thread of its own."""

    daemon_threads = True
    request_queue_size = 1024

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    @property
    def port(self) -> int:
        return self.server_address[1]

    @property
    def address(self) -> str:
        return f"{self.server_address[0]}:{self.port}"


class Resolver(Serving, socketserver.UDPServer):
    """Knows `names`, each with an address or a list of them, and 127.0.0.1 for any other name in .test."""

    def __init__(self, names: dict | None = None, host: str = "127.0.0.1"):
        super().__init__((host, 0), None)
        self.names = names or {}
        self.asked: list[str] = []

    def finish_request(self, request, client_address):
        query, sock = request
        at, labels = 12, []
        while query[at]:
            labels.append(query[at + 1 : at + 1 + query[at]].decode().lower())
            at += 1 + query[at]
        name, (kind,) = ".".join(labels), struct.unpack_from("!H", query, at + 1)
        self.asked.append(name)
        known = self.names.get(name, "127.0.0.1" if name.endswith(".test") else [])
        known = [ipaddress.ip_address(each).packed for each in ([known] if isinstance(known, str) else known)]
        found = [each for each in known if len(each) == {1: 4, 28: 16}.get(kind)]
        head = query[:2] + struct.pack("!5H", 0x8180 if known else 0x8183, 1, len(found), 0, 0)
        records = [struct.pack("!HHHIH", 0xC00C, kind, 1, 0, len(each)) + each for each in found]
        sock.sendto(head + query[12 : at + 5] + b"".join(records), client_address)


class Authority:
    """Keeps its files in `folder`. Clients trust `certificate`."""

    def __init__(self, folder: Path):
        self.folder, self.certificate = folder, folder / "authority.pem"
        self._make("authority", "keyUsage=critical,keyCertSign")

    def _make(self, name: str, *extensions: str, signer: tuple = ()) -> tuple[Path, Path]:
        certificate, key = self.folder / f"{name}.pem", self.folder / f"{name}.key"
        command = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
        command += ["-nodes", "-days", "2", "-subj", f"/CN={name}", *signer]
        command += ["-out", certificate, "-keyout", key]
        command += [word for extension in extensions for word in ("-addext", extension)]
        subprocess.run(command, check=True, capture_output=True)
        return certificate, key

    def context_for(self, *names: str) -> ssl.SSLContext:
        others = "subjectAltName=" + ",".join(f"DNS:{name}" for name in names)
        signer = ("-CA", self.certificate, "-CAkey", self.folder / "authority.key")
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(*self._make(names[0], others, "basicConstraints=CA:FALSE", signer=signer))
        return context


class TcpServer(Serving, socketserver.ThreadingTCPServer):
    """Calls `talk` with each connection's socket."""

    def __init__(self, talk: Callable[[socket.socket], None] | None, host: str = "127.0.0.1"):
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        super().__init__((host, 0), None)
        self.talk, self.connections = talk, 0

    def verify_request(self, request, client_address):
        self.connections += 1
        return True

    def finish_request(self, request, client_address):
        with contextlib.suppress(OSError):
            self.talk(request)


def echo(sock: socket.socket) -> None:
    while piece := sock.recv(1 << 18):
        sock.sendall(piece)


@dataclass
class Request:
    method: str
    path: str
    headers: Message
    body: bytes


class WebServer(TcpServer):
    """Serves the files in `folder`, or else `reply` for any path; with `tls`, over HTTPS."""

    def __init__(self, reply=b"hello", *, folder=None, tls=None, host="127.0.0.1"):
        super().__init__(None, host)
        self.reply, self.folder, self.tls = reply, folder, tls
        self.requests: list[Request] = []

    def finish_request(self, request, client_address):
        with contextlib.suppress(OSError):
            sock = self.tls.wrap_socket(request, server_side=True) if self.tls else request
            with sock:
                Recorder(sock, client_address, self, directory=self.folder)


class Recorder(http.server.SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def read_body(self) -> bytes:
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.rfile.read(int(self.headers["Content-Length"] or 0))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def do_GET(self):
        self.server.requests.append(Request(self.command, self.path, self.headers, self.read_body()))
        if self.server.folder:
            super().do_GET()
            return
        self.send_response(200)
        self.send_header("Content-Length", str(len(self.server.reply)))
        self.end_headers()
        self.wfile.write(self.server.reply)

    do_POST = do_PUT = do_GET

    def log_message(self, *_):
        pass
