"""Scripts for guests that keep the rules, and the programs that they have."""

import random
import socket
from collections.abc import Iterator

from link import FILE, FOLDER, MIB, Link, entry, frame

from guest import Guest, Job

stored_trees: dict[bytes, bytes] = {}


def cat(job: Job) -> Iterator[None]:
    while job.input or not job.input_ended:
        yield from job.write(job.read())
        if not job.input and not job.input_ended:
            yield
    yield from job.write(b"copied", lane=2)
    return 3


def await_signal(job: Job) -> Iterator[None]:
    """Then writes 4 MiB, and exits with the signal's number."""
    while not job.signals:
        yield
    yield from job.write(random.Random(0).randbytes(4 * MIB))
    return job.signals[0]


def unpack(job: Job) -> Iterator[None]:
    tree = job.read()
    while not job.input_ended:
        yield
        tree += job.read()
    stored_trees[job.start["path"]] = tree


def pack(job: Job) -> Iterator[None]:
    return job.write(stored_trees[job.start["path"]])


def list_folder(job: Job) -> Iterator[None]:
    return job.write(entry(1, FOLDER, b"/a") + frame(99, later=1) + entry(1, FILE, b"/b", mode=0o600))


PROGRAMS = {"cat": cat, "await_signal": await_signal, "unpack": unpack, "pack": pack, "list": list_folder}


class FlakyGuest(Guest):
    """Cuts each link somewhere in what it sends."""

    chance = random.Random(1)

    def greet(self) -> Link:
        link = super().greet()
        left_bytes = self.chance.randint(1, self.chance.choice([300, MIB, MIB]))

        def send(payload: bytes) -> None:
            nonlocal left_bytes
            link.socket.sendall(payload[:left_bytes])
            left_bytes -= len(payload)
            if left_bytes <= 0:
                raise ConnectionError("cut")

        link.send = send
        return link


class FutureGuest(Guest):
    """Speaks a later version too, and says things that version 1 does not know."""

    def greet(self) -> Link:
        link = self.accept()
        link.send(frame(1, version=9, oldest=1, later={"x": [1.5, None]}, jobs=None))
        link.send = lambda payload: link.socket.sendall(frame(1000, 2, lane="any") + payload)
        return link


def serving(kind: type[Guest]):
    def script(listener: socket.socket) -> None:
        kind(listener, PROGRAMS).serve()

    return script


SCRIPTS = {"honest": serving(Guest), "flaky": serving(FlakyGuest), "future": serving(FutureGuest)}
