"""Scripts for guests that break the rules, each with what the host must say about it.

Unless a script says otherwise, it greets and waits for the host's first job, which is stream 1.
"""

import contextlib
import itertools
import socket
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial

import zstandard
from link import (
    DATA_MAX_BYTES,
    FILE,
    FOLDER,
    KIB,
    MIB,
    OTHER,
    SYMLINK,
    Link,
    Record,
    Type,
    content,
    data,
    entry,
    frame,
    hello,
    with_length,
)

from guest import Guest, Job

NASTY = b"\x1b[2J\xff\n"
NASTY_ESCAPED = r"\x1b[2J\xff\x0a"
ZEROS = bytes(DATA_MAX_BYTES)
PONG_WITH_FIELD = b"\x93\x03\x00\x81\xa1x"
HUGE_COUNT = with_length(PONG_WITH_FIELD + b"\xdd\xff\xff\xff\xff")
DEEP_NESTING = with_length(PONG_WITH_FIELD + b"\x91" * 100_000 + b"\x00")


def zstd_bomb() -> bytes:
    """A frame of 8192 run-length blocks, which is 1 GiB of zeros."""
    block = (DATA_MAX_BYTES << 3 | 2).to_bytes(3, "little") + b"\0"
    return zstandard.FRAME_HEADER + b"\x00\xa0" + block * 8191 + bytes([block[0] | 1]) + block[1:]


# What a guest sends in place of its greeting.
BAD_GREETINGS = {
    "later_version": (hello(version=9, oldest=8), "speaks versions 8 to 9"),
    "no_version": (frame(Type.hello), "speaks versions 0 to 0"),
    "no_greeting": (frame(Type.pong), "a greeting must come first"),
    "terminal_noise": (NASTY, "over the limit"),
    "invented_job": (hello(jobs=[99]), "never opened"),
    "too_many_jobs": (hello(jobs=[1] * 1025), "more than 1024 jobs"),
}

# What a guest sends once it has a job.
VIOLATIONS = {
    "huge_length": (b"\xff\xff\xff\xff", "over the limit"),
    "empty_frame": (with_length(b""), "in the middle of a value"),
    "huge_count": (HUGE_COUNT, "values"),
    "huge_string": (with_length(PONG_WITH_FIELD + b"\xdb\xff\xff\xff\xff"), "in the middle of a value"),
    "deep_nesting": (DEEP_NESTING, "nested"),
    "wrong_kind": (frame(Type.exit, 1, code=-1), '"code" has the wrong type'),
    "second_greeting": (hello(), "only once"),
    "stated_bomb": (data(1, 0, ZEROS, bytes=zstd_bomb(), unpacked_len=1 << 30), "over the limit"),
    "hidden_bomb": (data(1, 0, ZEROS, bytes=zstd_bomb(), unpacked_len=len(ZEROS)), "does not unpack"),
    "bad_checksum": (data(1, 0, b"good", bytes=b"evil"), "checksum"),
    "credit_overrun": (b"".join(data(1, i * len(ZEROS), ZEROS, compress=True) for i in range(65)), "credit"),
    "false_credit": (frame(Type.credit, 1, lane=0, offset=1), "never sent"),
    "credit_for_output": (frame(Type.credit, 1, lane=1), "no input lane"),
    "data_on_no_lane": (data(1, 0, b"x", lane=3), "no output lane"),
    "skipped_bytes": (data(1, 2**64 - 1, b"xx"), "skips"),
    "gap_with_a_reader": (frame(Type.gap, 1, lane=1, offset=5), "were dropped"),
    "false_end": (frame(Type.end, 1, lane=1, offset=5), "wrong offset"),
    "data_after_end": (frame(Type.end, 1, lane=1) + data(1, 0, b"x"), "after the end"),
    "unknown_stream": (data(3, 0, b"x"), "never opened"),
    "own_stream": (frame(Type.start, 2), "never opened"),
    "message_of_the_host": (frame(Type.kill, 1), "only the host"),
    "unasked_killed": (frame(Type.killed, 1), "nobody asked"),
    "lookup_on_a_jobs_stream": (frame(Type.lookup, 1, name=b"a.test"), "impossible destination"),
    "lookup_of_a_long_name": (frame(Type.lookup, 2, name=b"a" * 254), "impossible destination"),
    "connect_to_half_an_address": (frame(Type.connect, 2, address=b"12", port=1), "impossible destination"),
    "connect_to_no_port": (frame(Type.connect, 2, name=b"a.test", port=65536), "impossible destination"),
    "impossible_pid": (frame(Type.started, 1, pid=1 << 31), "impossible process id"),
    "impossible_code": (frame(Type.exit, 1, code=256), "impossible exit"),
    "impossible_signal": (frame(Type.exit, 1, signal=65), "impossible exit"),
    "impossible_errno": (frame(Type.exit, 1, error=1 << 32), "impossible exit"),
}

# Legal, but without end.
FLOODS = {
    "flood_of_pongs": frame(Type.pong) * 10_000,
    "flood_of_usage": frame(Type.usage, 1, cpu_ms=1) * 10_000,
    "flood_of_lookups": frame(Type.lookup, 2, name=NASTY) * 10_000,
    "flood_of_repeats": data(1, 0, ZEROS),
    "flood_of_packed_repeats": data(1, 0, ZEROS, compress=True) * 3000,
    "flood_of_largest_frames": frame(99, x=[0] * 260_000, y=bytes(3 * MIB)),
}

# What a guest sends as the records of `list`.
BAD_RECORDS = {
    "record_too_long": (b"\xff\xff\xff\xff", "over the limit"),
    "record_with_huge_count": (HUGE_COUNT, "values"),
    "record_nested_deeply": (DEEP_NESTING, "nested"),
    "record_with_nul": (entry(1, FILE, b"a\0b"), '"path" has the wrong type'),
    "record_cut_short": (entry(1, FILE, b"name")[:-1], "cut short"),
}

# What a guest sends as the tree of `pack`. The host has `outside/precious` beside the target, and in the
# target the file `whole` and a symlink `planted` to `outside`.
ROOT, FINISH, EVIL = entry(0, FOLDER), frame(Record.finish), content(b"evil")
HALF_A_FILE = ROOT + entry(1, FILE, b"whole") + EVIL
DOOR = entry(1, SYMLINK, b"door", target=b"../outside")
BAD_TREES = {
    "tree_with_a_path": (ROOT + entry(1, FILE, b"../outside/precious") + EVIL + FINISH, "not a file name"),
    "tree_that_climbs": (ROOT + entry(1, FOLDER, b"..") + entry(2, FILE, b"x") + FINISH, "not a file name"),
    "tree_with_controls": (ROOT + entry(1, FILE, NASTY + b"/") + FINISH, NASTY_ESCAPED),
    "tree_below_a_symlink": (ROOT + DOOR + entry(2, FILE, b"precious") + EVIL + FINISH, "no folder"),
    "tree_that_is_a_symlink": (entry(0, SYMLINK, target=b"outside") + FINISH, "does not begin"),
    "tree_with_a_device": (ROOT + entry(1, OTHER, b"device") + FINISH, "not a file, a folder or a symlink"),
    "tree_too_deep": (b"".join(entry(depth, FOLDER, b"d") for depth in range(300)), "256 levels"),
    "tree_cut_short": (HALF_A_FILE, "cut the copy short"),
    "tree_with_a_bad_record": (HALF_A_FILE + HUGE_COUNT, "values"),
}
THROUGH_SYMLINKS = b"".join(
    entry(1, FOLDER, name) + entry(2, FILE, b"precious", mode=0o6755) + EVIL for name in (b"door", b"planted")
)


def wait_forever() -> None:
    threading.Event().wait()


def await_message(link: Link, kind: int) -> None:
    while (message := link.receive()).type != kind:
        if message.type == Type.ping:
            link.send(frame(Type.pong))


def await_job(listener: socket.socket) -> Link:
    link = Guest(listener, {}).greet()
    await_message(link, Type.start)
    return link


def send_pieces(open_link: Callable[[socket.socket], Link], pieces: Iterable[bytes], listener) -> None:
    """Never reads from here on, and holds the link open."""
    link = open_link(listener)
    with contextlib.suppress(ConnectionError):
        for piece in pieces:
            link.send(piece)
    wait_forever()


def instead_of_greeting(*pieces: bytes):
    return partial(send_pieces, lambda listener: Guest(listener, {}).accept(), pieces)


def during_job(pieces: Iterable[bytes]):
    return partial(send_pieces, await_job, pieces)


def reconnect_without_greeting(listener: socket.socket) -> None:
    while True:
        with contextlib.suppress(ConnectionError):
            Guest(listener, {}).accept().close()


def reconnect_endlessly(listener: socket.socket) -> None:
    await_job(listener).close()
    while True:
        with contextlib.suppress(ConnectionError), contextlib.closing(Guest(listener, {}).accept()) as link:
            link.send(hello(jobs=[1] * 1024) + b"\0\x3f\0\0half a large frame")


def forget_the_job(listener: socket.socket) -> None:
    with contextlib.closing(await_job(listener)) as link:
        link.send(frame(Type.started, 1, pid=2))
    instead_of_greeting(hello())(listener)


def answer_kill_with(answer: bytes, listener: socket.socket) -> None:
    link = await_job(listener)
    with contextlib.suppress(ConnectionError):
        await_message(link, Type.kill)
        link.send(answer + data(1, 0, b"still here") + frame(Type.exit, 1))
        await_message(link, Type.hello)
    wait_forever()


def as_operation(pieces: Iterable[bytes], **exit_fields):
    """A guest whose link is in order, and whose file operations all give these bytes."""

    def give(job: Job) -> Iterator[None]:
        for piece in pieces:
            yield from job.write(piece)
            while not piece:
                yield
        job.exit = exit_fields

    return lambda listener: Guest(listener, {"true": lambda _: iter(()), "list": give, "pack": give}).serve()


STALL = b""


def exit_after_the_link_has_filled() -> Iterator[bytes]:
    for tick in itertools.count():
        yield frame(Type.exit, 1) if tick == 30 else frame(Type.pong)
        time.sleep(0.1)


SCRIPTS = {
    **{name: instead_of_greeting(sent) for name, (sent, _) in BAD_GREETINGS.items()},
    **{name: during_job([sent]) for name, (sent, _) in VIOLATIONS.items()},
    **{name: during_job(itertools.repeat(sent)) for name, sent in FLOODS.items()},
    **{name: as_operation([sent]) for name, (sent, _) in (BAD_RECORDS | BAD_TREES).items()},
    "never_accepts": lambda _listener: wait_forever(),
    "never_greets": instead_of_greeting(),
    "reconnects_without_greeting": reconnect_without_greeting,
    "falls_silent": during_job([]),
    "stops_in_a_frame": during_job([frame(Type.pong, x=bytes(4 * MIB - KIB))[:-1]]),
    "reconnects_endlessly": reconnect_endlessly,
    "exits_and_never_reads": during_job(exit_after_the_link_has_filled()),
    "forgets_the_job": forget_the_job,
    "ignores_a_kill": partial(answer_kill_with, b""),
    "lies_about_a_kill": partial(answer_kill_with, frame(Type.killed, 1)),
    "fails_with_controls": during_job([frame(Type.exit, 1, error=5, message=NASTY * 100_000)]),
    "tree_through_symlinks": as_operation([ROOT + DOOR + THROUGH_SYMLINKS + FINISH]),
    "tree_that_fails": as_operation([HALF_A_FILE], error=5, message=NASTY),
    "tree_that_stalls": as_operation([HALF_A_FILE, STALL]),
    "tree_without_end": as_operation(itertools.chain([HALF_A_FILE], itertools.repeat(content(ZEROS)))),
    "tree_of_endless_folders": as_operation(
        itertools.chain([ROOT], (entry(1, FOLDER, b"%d" % number) for number in itertools.count()))
    ),
    "tree_of_nothing": as_operation(itertools.chain([HALF_A_FILE], itertools.repeat(content(b"") * 9999))),
}
