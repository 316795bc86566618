"""A second, well-behaved guest, written from docs/protocol.md. It asserts that the host keeps the rules.

It runs nothing: its programs are generators, which yield whenever they have to wait.
"""

import contextlib
import socket
from collections.abc import Callable, Iterator

from link import CONNECT, DATA_MAX_BYTES, KIB, MIB, Fields, Frame, Link, Type, data, frame, hello, payload_of

ENOSYS = 38


class Output:
    def __init__(self) -> None:
        self.kept = bytearray()
        self.start = self.sent = self.credited = 0

    def total(self) -> int:
        return self.start + len(self.kept)

    def forget_before(self, offset: int) -> None:
        del self.kept[: max(offset - self.start, 0)]
        self.start = max(self.start, offset)


class Job:
    def __init__(self, stream: int, start: Fields, program: "Program | None") -> None:
        assert stream % 2 == 1 and 4 * KIB <= start["window"] <= 8 * MIB
        self.stream, self.start, self.window = stream, start, start["window"]
        self.outputs = {1: Output(), 2: Output()}
        self.input = bytearray()
        self.received = self.credited = self.sequence = 0
        self.input_ended = not start["input"]
        self.signals: list[int] = []
        self.exit: dict | None = None if program else {"error": ENOSYS, "message": b"no such program"}
        self.steps = program(self) if program else iter(())
        self.has_started = bool(program)
        self.attach()

    def attach(self) -> None:
        self.is_attached = self.has_reader = self.owes_credit = True
        self.told_started = self.told_exit = False

    def read(self) -> bytes:
        taken, self.input = bytes(self.input), bytearray()
        return taken

    def write(self, payload: bytes, lane: int = 1) -> Iterator[None]:
        output = self.outputs[lane]
        output.kept += payload
        while self.has_reader and len(output.kept) > self.window:
            yield
        output.forget_before(output.total() - self.window)

    def receive(self, kind: int, fields: Fields) -> None:
        offset = fields["offset"]
        if kind == Type.attach:
            self.attach()
            self.outputs[1].sent, self.outputs[2].sent = fields["stdout_offset"], fields["stderr_offset"]
        elif kind == Type.detach:
            self.has_reader = False
        elif kind == Type.data:
            assert fields["lane"] == 0 and offset <= self.received
            fresh = payload_of(fields)[self.received - offset :]
            self.input += fresh
            self.received += len(fresh)
            assert self.received <= self.credited + self.window
        elif kind == Type.end:
            assert fields["lane"] == 0 and offset == self.received
            self.input_ended = True
        elif kind == Type.credit:
            output = self.outputs[fields["lane"]]
            assert offset <= output.total()
            output.credited = max(output.credited, offset)
            output.forget_before(offset)
        elif kind == Type.signal and fields["sequence"] > self.sequence:
            self.sequence = fields["sequence"]
            self.signals.append(fields["number"])

    def advance(self) -> None:
        try:
            next(self.steps)
        except StopIteration as stop:
            self.exit = self.exit or {"code": stop.value or 0}

    def output_frames(self, lane: int, compress: bool) -> Iterator[bytes]:
        output = self.outputs[lane]
        if output.sent < output.start:
            output.sent = output.start
            yield frame(Type.gap, self.stream, lane=lane, offset=output.start)
        while (count := min(output.total(), output.credited + self.window) - output.sent) > 0:
            payload = bytes(output.kept[output.sent - output.start :][: min(count, DATA_MAX_BYTES)])
            yield data(self.stream, output.sent, payload, lane=lane, compress=compress)
            output.sent += len(payload)

    def frames(self, compress: bool) -> Iterator[bytes]:
        if self.has_started and not self.told_started:
            self.told_started = True
            yield frame(Type.started, self.stream, pid=100 + self.stream)
        if self.owes_credit or self.received - len(self.input) > self.credited:
            self.owes_credit, self.credited = False, self.received - len(self.input)
            yield frame(Type.credit, self.stream, lane=0, offset=self.credited)
        if self.has_reader or self.exit:
            for lane in self.outputs:
                yield from self.output_frames(lane, compress)
        if self.exit and not self.told_exit and all(o.sent == o.total() for o in self.outputs.values()):
            self.told_exit = True
            for lane, output in self.outputs.items():
                yield frame(Type.end, self.stream, lane=lane, offset=output.sent)
            yield frame(Type.exit, self.stream, **self.exit)


Program = Callable[[Job], Iterator[None]]


class Guest:
    """`programs` are found by their operation's name, or for `run` by the command's."""

    def __init__(self, listener: socket.socket, programs: dict[str, Program]) -> None:
        self.listener, self.programs = listener, programs
        self.jobs: dict[int, Job] = {}
        self.latest_stream = 0
        self.secret = None
        self.compress = False

    def accept(self) -> Link:
        """Returns a new link on which the host has greeted."""
        link = Link(self.listener.accept()[0])
        assert link.read_line() == CONNECT
        link.send(b"OK 1\n")
        kind, stream, fields = link.receive()
        self.secret = self.secret or fields["secret"]
        assert (kind, stream, fields["oldest"], len(self.secret)) == (Type.hello, 0, 1, 32)
        assert fields["secret"] == self.secret
        self.compress = fields["compress"]
        return link

    def greet(self) -> Link:
        link = self.accept()
        link.send(hello(capabilities=list(self.programs), jobs=list(self.jobs)))
        for job in self.jobs.values():
            job.is_attached = False
        return link

    def receive(self, link: Link, message: Frame) -> None:
        kind, stream, fields = message
        if kind == Type.ping:
            link.send(frame(Type.pong))
        elif kind == Type.start:
            assert stream > self.latest_stream, "a job was started twice"
            self.latest_stream = stream
            name = fields["argv"][0] if fields["operation"] == b"run" else fields["operation"]
            self.jobs[stream] = Job(stream, fields, self.programs.get(name.decode()))
        elif kind == Type.kill:
            self.jobs.pop(stream, None)
            link.send(frame(Type.killed, stream))
        elif kind == Type.release and stream in self.jobs:
            assert self.jobs.pop(stream).exit, "a running job was released"
        elif stream in self.jobs:
            self.jobs[stream].receive(kind, fields)

    def serve_link(self, link: Link) -> None:
        while (message := link.receive()).type != Type.shutdown:
            self.receive(link, message)
            for job in self.jobs.values():
                job.advance()
                for due in job.frames(self.compress) if job.is_attached else ():
                    link.send(due)

    def serve(self) -> None:
        """Returns when the host asks it to power off."""
        while True:
            with contextlib.suppress(ConnectionError), contextlib.closing(self.greet()) as link:
                return self.serve_link(link)
