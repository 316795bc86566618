"""The runner's side of its talk with the host: requests on stdin, and messages among what cells print."""

from __future__ import annotations

import os
import sys
from _thread import RLock
from collections.abc import Iterator

MARK = b"\xff\xfekiln\xfe"
END = b"\xff"
PAYLOAD_BYTES = 4096 - len(MARK) - 2  # a pipe lets no other writer into a write of this much

# Cells get /dev/null as stdin, and may do as they like with the other two.
requests_fd, stdout_fd, stderr_fd = os.dup(0), os.dup(1), os.dup(2)
with open(os.devnull, "rb") as nothing:
    os.dup2(nothing.fileno(), 0)

sending = RLock()


def read_requests() -> Iterator[dict[str, list[str]]]:
    request: dict[str, list[str]] = {}
    unfinished: list[bytes] = []
    while chunk := os.read(requests_fd, 65536):
        *fields, rest = chunk.split(b"\0")
        if fields:
            fields[0] = b"".join([*unfinished, fields[0]])
            unfinished.clear()
        unfinished.append(rest)
        for field in fields:
            name, _, value = field.decode(errors="surrogateescape").partition("=")
            if name == "hello":
                request = {}
            request.setdefault(name, []).append(value)
            if name == "id":
                yield request
                request = {}


def flush() -> None:
    for stream in sys.stdout, sys.stderr:
        try:
            stream.flush()
        except Exception:  # a cell has closed or replaced it
            continue


def write(fd: int, packet: bytes) -> None:
    try:
        os.write(fd, packet)
    except BlockingIOError:  # another process has changed the pipe's mode
        os.set_blocking(fd, True)
        os.write(fd, packet)


def send(fields: dict[str, str], fd: int = stdout_fd) -> None:
    text = "".join([name + "=" + value.replace("\0", "\ufffd") + "\0" for name, value in fields.items()])
    message = text.encode(errors="backslashreplace")
    with sending:
        for at in range(0, len(message), PAYLOAD_BYTES):
            flags = (at == 0) + 2 * (at + PAYLOAD_BYTES >= len(message))
            write(fd, b"%b%d%b%b" % (MARK, flags, message[at : at + PAYLOAD_BYTES], END))


def answer(request_id: str, fields: dict[str, str]) -> None:
    send({"answers": request_id}, stderr_fd)
    send({"answers": request_id, **fields})
