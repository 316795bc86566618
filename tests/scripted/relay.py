"""Relays that stand between the host and a real guest, and meddle with the link."""

import contextlib
import random
import socket
import threading
from collections import Counter
from collections.abc import Callable

from link import CONNECT, Link, Type, frame, hello, parse

TO_GUEST, TO_HOST = "to_guest", "to_host"


class Relay:
    """Passes all on unchanged. `note` adds a line to a log that the test reads."""

    def __init__(self, dial: Callable[[], Link], note: Callable[[str], None]) -> None:
        self.dial, self.note = dial, note

    def begin_link(self) -> None:
        self.note("link")

    def meddle(self, _direction: str, whole: bytes) -> tuple[bytes, bool]:
        """Returns what to pass on for one frame, and whether the link lives after it."""
        return whole, True

    def pump(self, direction: str, source: Link, sink: Link) -> None:
        with contextlib.suppress(ConnectionError):
            lives = True
            while lives:
                passed, lives = self.meddle(direction, source.read_frame())
                sink.send(passed)
        for link in source, sink:
            link.socket.shutdown(socket.SHUT_RDWR)

    def join(self, host: Link, guest: Link) -> None:
        guest.send(host.read_line())
        host.send(guest.read_line())
        self.begin_link()
        inward = threading.Thread(target=self.pump, args=(TO_GUEST, host, guest), daemon=True)
        inward.start()
        self.pump(TO_HOST, guest, host)
        inward.join()

    def serve(self, listener: socket.socket) -> None:
        while True:
            host = Link(listener.accept()[0])
            with contextlib.suppress(OSError), host.socket, contextlib.closing(self.dial()) as guest:
                self.join(host, guest)


class Cutter(Relay):
    """Cuts each link after a random number of bytes either way. Chance would seldom hit the small messages
    that steer a job, so each of those is also cut once within and once right after."""

    STEERING = frozenset(
        Type[name] for name in ["start", "started", "end", "signal", "exit", "release", "kill", "killed"]
    )

    def __init__(self, *args) -> None:
        super().__init__(*args)
        self.chances = {TO_GUEST: random.Random(1), TO_HOST: random.Random(2)}
        self.seen = Counter()

    def begin_link(self) -> None:
        self.left_bytes = {
            direction: chance.randint(1, chance.choice([300, 300_000, 600_000]))
            for direction, chance in self.chances.items()
        }

    def meddle(self, direction: str, whole: bytes) -> tuple[bytes, bool]:
        kind, stream, fields = parse(whole)
        if kind in self.STEERING:
            key = kind, stream, fields["lane"], fields["sequence"]
            self.seen[key] += 1
            if self.seen[key] <= 2:
                within = self.chances[direction].randrange(len(whole))
                self.left_bytes[direction] = within if self.seen[key] == 1 else len(whole)
        passed = whole[: self.left_bytes[direction]]
        self.left_bytes[direction] -= len(passed)
        if self.left_bytes[direction] == 0:
            self.note(f"cut {direction} {Type(kind).name}")
        return passed, self.left_bytes[direction] > 0


class Tamperer(Relay):
    """Acts on words in a job's data: it flips a bit after them, or knocks at the guest with wrong secrets."""

    WRONG_OPENINGS = (hello(secret=bytes(32)), hello(secret=b"short"), hello(), frame(Type.ping))
    has_flipped_input = False

    def intrude(self, opening: bytes, stream: int) -> None:
        with contextlib.closing(self.dial()) as link:
            link.send(CONNECT)
            assert link.read_line().startswith(b"OK ")
            link.send(opening + frame(Type.kill, stream) + frame(Type.shutdown))
            answers = []
            with contextlib.suppress(ConnectionError):
                while True:
                    kind, _, fields = parse(link.read_frame())
                    answers.append(f"{Type(kind).name} {fields.get('error')}")
            self.note(f"intruder got {answers}")

    def meddle(self, direction: str, whole: bytes) -> tuple[bytes, bool]:
        kind, stream, _ = parse(whole)
        if kind == Type.data and direction == TO_HOST:
            for opening in self.WRONG_OPENINGS if b"intrude" in whole else ():
                self.intrude(opening, stream)
            return whole.replace(b"flip output 0", b"flip output 1"), True
        if kind == Type.data and b"flip input 0" in whole and not self.has_flipped_input:
            self.has_flipped_input = True
            return whole.replace(b"flip input 0", b"flip input 1"), True
        return whole, True


RELAYS = {"cutter": Cutter, "tamperer": Tamperer}
