"""A receiver on loopback for the server's webhook."""

import contextlib
import json
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, HTTPServer

from cli_support import wait_until


@dataclass
class Receiver:
    url: str = ""
    statuses: list[int] = field(default_factory=list)  # for the next requests; after those, 204
    requests: list[tuple[Message, bytes]] = field(default_factory=list)

    def events(self, kind: str, **wanted) -> list[dict]:
        """The data of those of a type that have these members."""
        events = [json.loads(body) for _, body in self.requests]
        return [e["data"] for e in events if e["type"] == kind and wanted.items() <= e["data"].items()]

    def expect(self, kind: str, **wanted) -> dict:
        wait_until(lambda: self.events(kind, **wanted), f"the webhook gets {kind} with {wanted}")
        return self.events(kind, **wanted)[0]


@contextlib.contextmanager
def receiving() -> Iterator[Receiver]:
    receiver = Receiver()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            receiver.requests.append((self.headers, self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(receiver.statuses.pop(0) if receiver.statuses else 204)
            self.send_header("Content-Length", "0")
            self.end_headers()

        def log_message(self, *_) -> None:
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        receiver.url = f"http://127.0.0.1:{server.server_port}/hook"
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield receiver
        finally:
            server.shutdown()
