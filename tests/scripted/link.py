"""The link's frames, written from docs/protocol.md and sharing no code with kiln."""

import enum
import socket
from typing import NamedTuple

import msgpack
import xxhash
import zstandard

KIB, MIB = 1 << 10, 1 << 20
DATA_MAX_BYTES = 128 * KIB
CONNECT = b"CONNECT 1789\n"

Type = enum.IntEnum(
    "Type",
    "hello ping pong shutdown start attach detach started data credit gap end signal resize usage exit "
    "release kill killed refuse freeze frozen lookup connect",
)
Record = enum.IntEnum("Record", "entry content finish change stats")
FILE, FOLDER, SYMLINK, OTHER = 1, 2, 3, 4


class Fields(dict):
    """A sender may leave out what is zero or empty."""

    def __missing__(self, _name: str) -> int:
        return 0


class Frame(NamedTuple):
    type: int
    stream: int
    fields: Fields


def with_length(value: bytes) -> bytes:
    return len(value).to_bytes(4, "big") + value


def frame(kind: int, stream: int = 0, /, **fields) -> bytes:
    return with_length(msgpack.packb([int(kind), stream, fields]))


def hello(**fields) -> bytes:
    return frame(Type.hello, **{"version": 1, "oldest": 1} | fields)


def data(stream: int, offset: int, payload: bytes, *, compress: bool = False, **overrides) -> bytes:
    fields = {
        "lane": 1,
        "offset": offset,
        "checksum": xxhash.xxh64_intdigest(payload, offset),
        "bytes": payload,
    }
    if compress and len(packed := zstandard.compress(payload)) < len(payload):
        fields |= {"bytes": packed, "unpacked_len": len(payload)}
    return frame(Type.data, stream, **fields | overrides)


def payload_of(fields: Fields) -> bytes:
    payload = fields["bytes"]
    if fields["unpacked_len"]:
        payload = zstandard.decompress(payload, fields["unpacked_len"])
        assert len(payload) == fields["unpacked_len"]
    assert 0 < len(payload) <= DATA_MAX_BYTES
    assert xxhash.xxh64_intdigest(payload, fields["offset"]) == fields["checksum"]
    return payload


def entry(depth: int, kind: int, path: bytes = b"", **fields) -> bytes:
    return frame(Record.entry, **{"depth": depth, "type": kind, "path": path, "mode": 0o755} | fields)


def content(payload: bytes) -> bytes:
    return frame(Record.content, bytes=payload)


def parse(whole: bytes) -> Frame:
    kind, stream, fields, *_ = msgpack.unpackb(whole[4:])
    return Frame(kind, stream, Fields(fields))


class Link:
    """One connection. Reading from one that has closed raises ConnectionError."""

    def __init__(self, connection: socket.socket) -> None:
        self.socket = connection
        self.send = connection.sendall

    def read(self, count: int) -> bytes:
        got = b""
        while len(got) < count:
            got += (piece := self.socket.recv(count - len(got)))
            if not piece:
                raise ConnectionError("closed")
        return got

    def read_line(self) -> bytes:
        line = b""
        while not line.endswith(b"\n"):
            line += self.read(1)
        return line

    def read_frame(self) -> bytes:
        return with_length(self.read(int.from_bytes(self.read(4), "big")))

    def receive(self) -> Frame:
        return parse(self.read_frame())

    def close(self) -> None:
        self.socket.close()
