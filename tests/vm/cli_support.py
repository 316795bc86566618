"""Drives the kiln program from tests, and watches the processes it starts."""

import contextlib
import fcntl
import json
import os
import pty
import select
import signal
import socket
import struct
import subprocess
import termios
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / os.environ.get("KILN_BUILD", "build")
PROGRAM = BUILD / "kiln"
EXAMPLES = ROOT / "docs/examples"

# Inside `make test-nested` there is KVM, and emulation within emulation would be too slow.
IS_NESTED = "KILN_TEST_NESTED" in os.environ
SURE_BACKEND = "qemu-kvm" if IS_NESTED else "qemu-tcg"

# Only a hang takes this long, even under emulation on a busy machine.
PATIENCE_SECONDS = 400 if IS_NESTED else 180


def wait_until(condition: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.02)


def hold_port() -> socket.socket:
    """A free port that no other test is given. A server that sets SO_REUSEADDR may still listen on it."""
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    return holder


class Process:
    """A process on the host, held by a pidfd so that its id cannot come to mean another."""

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self.pidfd = open(os.pidfd_open(pid), "rb", buffering=0)  # noqa: SIM115 - closes with this object

    def status(self, field: str) -> str:
        lines = Path(f"/proc/{self.pid}/status").read_text().splitlines()
        return next(line.split()[1] for line in lines if line.startswith(f"{field}:"))

    def written_bytes(self) -> int:
        return int(Path(f"/proc/{self.pid}/io").read_text().partition("wchar:")[2].split()[0])

    def open_files(self) -> dict[Path, str]:
        """What each descriptor leads to, but for those that close meanwhile."""
        found = {}
        for descriptor in Path(f"/proc/{self.pid}/fd").iterdir():
            with contextlib.suppress(FileNotFoundError):
                found[descriptor] = os.readlink(descriptor)
        return found

    def is_alive(self) -> bool:
        return not select.select([self.pidfd], [], [], 0)[0]

    def send(self, number: int) -> None:
        signal.pidfd_send_signal(self.pidfd.fileno(), number)

    def descendants(self) -> list["Process"]:
        children = defaultdict(list)
        for pid in filter(str.isdigit, os.listdir("/proc")):
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                _state, parent, *_ = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
                children[int(parent)].append(int(pid))
        found, pids = [], children[self.pid]
        while pids:
            pid = pids.pop(0)
            pids.extend(children[pid])
            with contextlib.suppress(ProcessLookupError):
                found.append(Process(pid))
        return found

    def descendant(self, name: str) -> "Process | None":
        for process in self.descendants():
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                if process.status("Name").startswith(name):
                    return process
        return None


class Running(subprocess.Popen):
    """A kiln that a test has started."""

    def expect_line(self, line: bytes) -> None:
        assert select.select([self.stdout], [], [], PATIENCE_SECONDS)[0], f"{line!r} never came"
        assert self.stdout.readline() == line + b"\n"

    def finish(self, stdin: bytes | None = None) -> "Running":
        """Waits for the end, and sets `out` to stdout's bytes and `err` to stderr's text."""
        self.out, err = self.communicate(stdin, timeout=PATIENCE_SECONDS)
        self.err = (err or b"").decode(errors="replace")
        return self

    def expect(self, status: int) -> "Running":
        if not hasattr(self, "err"):
            self.finish()
        assert self.returncode == status, self.err
        return self

    def find(self, name: str) -> Process:
        """Waits for a process below this one."""
        me = Process(self.pid)
        wait_until(lambda: me.descendant(name), f"{name} runs")
        return me.descendant(name)

    def vm_processes(self) -> list[Process]:
        self.find("qemu")
        return Process(self.pid).descendants()


class Kiln:
    """Runs kiln in a folder and a home of one test's own."""

    def __init__(self, scratch: Path, images: Path) -> None:
        self.folder = scratch / "work"
        self.folder.mkdir()
        self.home = scratch / "home"
        self.env = {**os.environ, "KILN_HOME": str(self.home), "KILN_IMAGES": str(images)}
        self.env["KILN_HELPERS"] = str(BUILD / "libexec/kiln")
        self.started: list[Running] = []
        if templates := os.environ.get("KILN_TEST_TEMPLATES"):
            self.home.mkdir()
            (self.home / "templates").symlink_to(templates)

    def start(self, *args: str | Path, through: tuple[str, ...] = (), **popen) -> Running:
        """`through` is a command that gets kiln's command line as its last arguments."""
        stdio = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        command = [*through, PROGRAM, *args]
        self.started.append(Running(command, bufsize=0, cwd=self.folder, env=self.env, **stdio | popen))
        return self.started[-1]

    def start_script(self, script: str, *options: str | Path, **popen) -> Running:
        return self.start("run", *options, "--", "bash", "-c", script, **popen)

    def complete(self, *words: str) -> list[str]:
        """What Tab offers in bash for the last of the words that follow `kiln`."""
        script = 'source <("$1" completion); COMP_WORDS=("$@") COMP_CWORD=$(($# - 1)); _kiln'
        shell = ("bash", "-c", script + '; printf "%s\\n" "${COMPREPLY[@]}"', "bash")
        done = self.start(*words, through=shell).expect(0)
        assert done.err == ""
        return done.out.decode().split()

    def report(self) -> dict:
        return json.loads((self.folder / "report.json").read_text())

    def sandboxes(self) -> list[Path]:
        return list(self.home.glob("sandboxes/*"))

    def close(self) -> None:
        for running in self.started:
            with running:
                running.kill()


def subset(report: dict, *keys: str) -> tuple:
    return tuple(report[key] for key in keys)


class Terminal:
    """A pseudo-terminal that stands in for the user's."""

    def __init__(self) -> None:
        self.master, self.slave = pty.openpty()
        self.unread = b""

    def as_stdio(self) -> dict:
        """Popen arguments that put a process in this terminal's foreground."""
        return dict.fromkeys(("stdin", "stdout", "stderr"), self.slave) | {
            "start_new_session": True,
            "preexec_fn": lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        }

    def modes(self) -> list:
        return termios.tcgetattr(self.slave)

    def is_raw(self) -> bool:
        return not self.modes()[3] & (termios.ICANON | termios.ISIG | termios.ECHO)

    def resize(self, rows: int, columns: int) -> None:
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def type(self, keys: str) -> None:
        os.write(self.master, keys.encode())

    def expect(self, text: str) -> str:
        """Waits for text to show, and returns what showed before it."""
        while text.encode() not in self.unread:
            is_readable = select.select([self.master], [], [], PATIENCE_SECONDS)[0]
            assert is_readable, f"{text!r} never followed {self.unread!r}"
            self.unread += os.read(self.master, 65536)
        before, _, self.unread = self.unread.partition(text.encode())
        return before.decode(errors="replace")

    def close(self) -> None:
        os.close(self.master)
        os.close(self.slave)
