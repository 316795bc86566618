"""Stands in for kiln-keeper, whose path is its argument, and chooses what to be by the image's name:
the real keeper for `base`, a relay in front of it, or a scripted guest with no VM at all."""

import contextlib
import fcntl
import os
import socket
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path

import honest
import hostile
from link import Fields, Link, frame, parse
from relay import RELAYS

# From host/keeper/control.h.
CONTROL_FD, LINK_SOCKET = 3, "link.sock"
PLAN, RUNNING, ENDED = 1, 3, 4
STOPPED, POWERED_OFF, FAULT = 0, 2, 3

Script = Callable[[socket.socket], None]


def peek_plan(control: socket.socket) -> Fields:
    """The broker sends it in one piece, and the real keeper may yet have to read it."""
    return parse(control.recv(1 << 16, socket.MSG_PEEK)).fields


@contextlib.contextmanager
def locked(folder: Path, how: int) -> Iterator[None]:
    fd = os.open(folder, os.O_RDONLY)
    fcntl.flock(fd, how)
    yield
    os.close(fd)


@contextlib.contextmanager
def listening(folder: Path) -> Iterator[socket.socket]:
    """Holds the locks that keep a real keeper's sweep away, and works in the folder, so that socket paths
    are short."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        with locked(folder.parent, fcntl.LOCK_SH):
            folder.mkdir()
            stack.enter_context(locked(folder, fcntl.LOCK_EX))
        os.chdir(folder)
        listener = socket.socket(socket.AF_UNIX)
        listener.bind(LINK_SOCKET)
        listener.listen()
        yield listener
        os.unlink(LINK_SOCKET)
        folder.rmdir()


def play(script: Script, listener: socket.socket, control: Link) -> bytes:
    """Runs a script until it returns or the broker stops it, and returns the report of how it ended."""
    endings = []

    def run() -> None:
        try:
            script(listener)
            endings.append(frame(ENDED, ending=POWERED_OFF))
        except Exception:
            endings.append(frame(ENDED, ending=FAULT, error=1, message=traceback.format_exc()[-600:]))
        control.socket.shutdown(socket.SHUT_RD)

    threading.Thread(target=run, daemon=True).start()
    control.send(frame(RUNNING))
    with contextlib.suppress(ConnectionError):
        while True:
            control.receive()
    return endings[0] if endings else frame(ENDED, ending=STOPPED)


@contextlib.contextmanager
def relayed(plan: Fields, image: Path, real_keeper: str) -> Iterator[Script]:
    inner_id = plan["id"].decode() + "real"
    ours, theirs = socket.socketpair()
    with theirs:
        command = ["/bin/sh", "-c", f'exec "$0" {CONTROL_FD}<&0 </dev/null', real_keeper]
        keeper = subprocess.Popen(command, stdin=theirs)

    def dial() -> Link:
        connection = socket.socket(socket.AF_UNIX)
        connection.connect(f"../{inner_id}/{LINK_SOCKET}")
        return Link(connection)

    def script(listener: socket.socket) -> None:
        report = Link(ours).receive()
        assert report.type == RUNNING, report
        RELAYS[image.name](dial, lambda line: log.write(line + "\n")).serve(listener)

    with keeper, ours, (image / "log").open("w", buffering=1) as log:
        ours.sendall(frame(PLAN, **plan | {"id": inner_id, "template": b""}))
        yield script


def main(real_keeper: str) -> None:
    control = Link(socket.socket(fileno=CONTROL_FD))
    plan = peek_plan(control.socket)
    image = Path(os.fsdecode(plan["image"])).parent
    if image.name == "base":
        os.execv(real_keeper, [real_keeper])

    with contextlib.ExitStack() as stack:
        listener = stack.enter_context(listening(Path(os.fsdecode(plan["sandboxes"]), plan["id"].decode())))
        script = (honest.SCRIPTS | hostile.SCRIPTS).get(image.name)
        ending = play(script or stack.enter_context(relayed(plan, image, real_keeper)), listener, control)
    control.send(ending)


if __name__ == "__main__":
    main(sys.argv[1])
