"""Runs in a guest: a web site on 127.0.0.1:8000 and [::1]:8001, and a plain TCP service on 127.0.0.1:8002."""

import base64
import hashlib
import json
import socket
import socketserver
import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

WEBSOCKET_GUID = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
released = threading.Semaphore(0)
flooded = [0]


class Site(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def pieces(self) -> Iterator[bytes]:
        if self.headers["Transfer-Encoding"]:
            while size := int(self.rfile.readline(), 16):
                yield self.rfile.read(size + 2)[:-2]
            self.rfile.readline()
        left = int(self.headers["Content-Length"] or 0)
        while left and (piece := self.rfile.read1(min(left, 1 << 20))):
            left -= len(piece)
            yield piece

    def begin(self, status: int, headers: dict) -> None:
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def seen(self) -> bytes:
        digest = hashlib.sha256()
        for piece in self.pieces():
            digest.update(piece)
        request = {"method": self.command, "target": self.path, "headers": self.headers.items()}
        ours = {"address": self.server.server_address[0], "flooded": flooded[0]}
        return json.dumps(request | ours | {"sha256": digest.hexdigest()}).encode()

    def describe(self) -> None:
        body = self.seen()
        self.begin(200, {"Content-Length": len(body)})
        self.wfile.write(b"" if self.command == "HEAD" else body)

    def on_mirror(self) -> None:
        body = b"".join(self.pieces())
        self.begin(200, {"Content-Length": len(body)})
        self.wfile.write(body)

    def on_say(self) -> None:
        """The request's body is the whole reply, head and all."""
        self.wfile.write(b"".join(self.pieces()))

    def on_flood(self) -> None:
        self.begin(200, {})
        while True:
            self.wfile.write(bytes(1 << 16))
            flooded[0] += 1 << 16

    def on_events(self) -> None:
        self.begin(200, {"Content-Type": "text/event-stream"})
        self.wfile.write(b"data: first\n\n")
        released.acquire()
        self.wfile.write(b"data: second\n\n")

    def on_wait(self) -> None:
        """Never notices that its caller has left."""
        self.begin(200, {})
        threading.Event().wait()

    def on_release(self) -> None:
        released.release()
        self.begin(204, {})

    def on_socket(self) -> None:
        """Says what it has seen of the request, and then echoes."""
        proof = hashlib.sha1((self.headers["Sec-WebSocket-Key"] + WEBSOCKET_GUID).encode()).digest()
        accepted = {"Sec-WebSocket-Accept": base64.b64encode(proof).decode()}
        self.begin(101, {"Upgrade": "websocket", "Connection": "Upgrade"} | accepted)
        self.send_frame(0x81, self.seen())
        while head := self.rfile.read(2):
            size = head[1] & 0x7F
            if size > 125:
                size = int.from_bytes(self.rfile.read(2 if size == 126 else 8))
            mask = (self.rfile.read(4) * (size // 4 + 1))[:size]
            self.send_frame(
                head[0], (int.from_bytes(self.rfile.read(size)) ^ int.from_bytes(mask)).to_bytes(size)
            )
            if head[0] == 0x88:
                return

    def send_frame(self, kind: int, data: bytes) -> None:
        size = len(data)
        length = (
            [size] if size < 126 else [126, *size.to_bytes(2)] if size < 1 << 16 else [127, *size.to_bytes(8)]
        )
        self.wfile.write(bytes([kind, *length]) + data)

    def answer(self) -> None:
        self.close_connection = True
        getattr(self, "on_" + self.path[1:], self.describe)()

    do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = do_OPTIONS = answer


class Digest(socketserver.StreamRequestHandler):
    """Greets, and answers only once its caller has finished."""

    def handle(self) -> None:
        self.wfile.write(b"hello\n")
        self.wfile.write(hashlib.sha256(self.rfile.read()).hexdigest().encode())


class Server(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, host: str, port: int, handler: type) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        super().__init__((host, port), handler)
        threading.Thread(target=self.serve_forever).start()

    def server_bind(self) -> None:
        socketserver.TCPServer.server_bind(self)  # without a lookup of its own name

    def handle_error(self, *_) -> None:
        pass


if __name__ == "__main__":
    Server("127.0.0.1", 8000, Site)
    Server("::1", 8001, Site)
    Server("127.0.0.1", 8002, Digest)
    print("serving", flush=True)
    threading.Event().wait()
