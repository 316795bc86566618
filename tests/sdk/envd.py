"""Speaks E2B's protocol for the inside of a sandbox by hand, for what the SDKs cannot send or do not show."""

import base64
import contextlib
import json
import struct
from collections.abc import Iterator
from http.client import HTTPResponse

from served import Reply, Server

PROCESS, FILESYSTEM = "/process.Process/", "/filesystem.Filesystem/"
STREAMING = {"Content-Type": "application/connect+json"}
LAST_FRAME = 2


def frame(message: dict | bytes, flags: int = 0) -> bytes:
    body = message if isinstance(message, bytes) else json.dumps(message).encode()
    return struct.pack(">BI", flags, len(body)) + body


def messages(reply: HTTPResponse) -> Iterator[dict]:
    """Ends with the last frame's, which is empty or holds an error."""
    flags = 0
    while flags != LAST_FRAME:
        header = reply.read(5)
        assert header, "the stream has no last frame"
        flags, length = struct.unpack(">BI", header)
        yield json.loads(reply.read(length))


def printed(message: dict) -> bytes:
    return b"".join(map(base64.b64decode, message.get("event", {}).get("data", {}).values()))


def script(text: str) -> dict:
    return {"process": {"cmd": "/bin/sh", "args": ["-c", text]}, "stdin": False}


class Envd:
    """A sandbox as its token's holder reaches it, with no API key."""

    def __init__(self, server: Server, sandbox_id: str) -> None:
        self.server = server
        found = server.request("POST", f"/sandboxes/{sandbox_id}/connect", {"timeout": 1}).expect(200)
        self.headers = {
            "E2b-Sandbox-Id": sandbox_id,
            "E2b-Sandbox-Port": "49983",
            "X-Access-Token": found.json()["envdAccessToken"],
            "X-API-Key": None,
        }

    def request(self, method: str, path: str, body=None, headers: dict | None = None) -> Reply:
        return self.server.request(method, path, body, self.headers | (headers or {}))

    @contextlib.contextmanager
    def stream(self, path: str, body: dict | bytes, headers: dict | None = None) -> Iterator[Iterator[dict]]:
        """A dict is put in a frame."""
        body = frame(body) if isinstance(body, dict) else body
        with self.server.stream("POST", path, body, self.headers | STREAMING | (headers or {})) as reply:
            assert reply.status == 200, reply.read()
            yield messages(reply)

    def call(self, *args, **options) -> list[dict]:
        """The whole of a stream."""
        with self.stream(*args, **options) as stream:
            return list(stream)
