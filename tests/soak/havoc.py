"""Kills the soak's own server and VMs at random, and keeps track of all processes that they leave."""

import contextlib
import ctypes
import os
import random
import signal
import time
from pathlib import Path

from cli_support import Process
from ledger import Ledger
from served import Server

PR_SET_CHILD_SUBREAPER = 36
MEAN_SECONDS_BETWEEN_KILLS = 12


def adopt_orphans() -> None:
    """Keepers outlive their server. This keeps them below the soak, which so can tell its own from others."""
    if ctypes.CDLL(None, use_errno=True).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) != 0:
        raise OSError(ctypes.get_errno(), "become a subreaper")


def name_of(process: Process) -> str:
    with contextlib.suppress(OSError):
        return process.status("Name")
    return ""


class Havoc:
    def __init__(self, server: Server, seed: int, ledger: Ledger) -> None:
        self.server, self.dice, self.ledger = server, random.Random(seed), ledger

    def reap(self) -> None:
        for pid in map(int, Path(f"/proc/self/task/{os.getpid()}/children").read_text().split()):
            if not self.server.process or pid != self.server.process.pid:
                with contextlib.suppress(ChildProcessError):
                    os.waitpid(pid, os.WNOHANG)

    def processes(self) -> list[Process]:
        """All that the soak has led to, but for the server."""
        self.reap()
        server = self.server.process and self.server.process.pid
        return [each for each in Process(os.getpid()).descendants() if each.pid != server]

    def sandbox_of(self, keeper: Process) -> str | None:
        folder = self.server.home / "sandboxes"
        with contextlib.suppress(OSError):
            for target in map(Path, keeper.open_files().values()):
                if folder in target.parents:
                    return target.relative_to(folder).parts[0]
        return None

    def kill_vmm(self) -> None:
        keepers = [each for each in self.processes() if name_of(each) == "kiln-keeper"]
        self.dice.shuffle(keepers)
        for keeper in keepers:
            sandbox, vmm = self.sandbox_of(keeper), keeper.descendant("qemu")
            if sandbox and vmm:
                self.ledger.strikes[sandbox] = time.monotonic()
                with contextlib.suppress(ProcessLookupError):
                    vmm.send(signal.SIGKILL)
                    self.ledger.count("kills of a VMM")
                    self.ledger.note(f"killed the VMM of {sandbox}")
                return

    def kill_server(self) -> None:
        with self.ledger.outage():
            self.server.process.kill()
            self.server.process.wait()
            self.ledger.count("kills of the server")
            self.ledger.note("killed the server")
            time.sleep(self.dice.choice([0, 0.5, 3]))
            self.server.start()

    def watch(self, until: float) -> None:
        while time.monotonic() < until:
            time.sleep(0.1)
            self.reap()
            if (status := self.server.process.poll()) is not None:
                self.ledger.fault("server", f"the server ended by itself, with status {status}")
                with self.ledger.outage():
                    self.server.start()

    def wreak(self, seconds: float) -> None:
        """The last quarter spares the server, so that what it leaks has time to show."""
        end = time.monotonic() + seconds
        turns = []
        while True:
            self.watch(min(end, time.monotonic() + self.dice.uniform(1, 2 * MEAN_SECONDS_BETWEEN_KILLS - 1)))
            if time.monotonic() >= end:
                return
            turns = turns or self.dice.sample([self.kill_vmm, self.kill_server] * 2, 4)
            (turns.pop() if end - time.monotonic() > seconds / 4 else self.kill_vmm)()

    def end_all(self) -> None:
        for process in self.processes():
            with contextlib.suppress(ProcessLookupError):
                process.send(signal.SIGKILL)
