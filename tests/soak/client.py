"""One of the soak's clients. It lives through sandbox after sandbox, and notes all that it is promised."""

import contextlib
import hashlib
import itertools
import random
import threading
import time
import traceback
from collections.abc import Callable
from typing import Any

import e2b
from cli_support import PATIENCE_SECONDS
from e2b_code_interpreter import Sandbox
from ledger import Interrupted, Ledger

LIFETIME_SECONDS = 3000
IN_MEMORY, ON_DISK = "/dev/shm/mark", "mark"


class Gone(Exception):
    """The client's sandbox has ended."""


class Client(threading.Thread):
    def __init__(self, name: str, seed: int, ledger: Ledger, done: threading.Event) -> None:
        super().__init__(name=name, daemon=True)
        self.dice, self.ledger, self.done = random.Random(f"{seed} {name}"), ledger, done
        self.serials = itertools.count()
        self.volume = e2b.Volume.create(name)
        self.synced: dict[str, str] = {}  # the digest of each file that the volume must have
        self.sandbox: Any = None
        self.whole_since = 0.0  # only a kill after this excuses the sandbox's loss

    # ---- Requests ----

    def mark(self) -> str:
        return f"{self.name}-{next(self.serials)}-mark"

    def ask(self, name: str, call: Callable, *args, **options) -> Any:
        with self.ledger.request(name, self.sandbox.sandbox_id if self.sandbox else ""):
            return call(*args, **options)

    def insist(self, step: Callable, *args, **options) -> Any:
        """Repeats a step through outages. One that never works again counts as hung."""
        deadline = time.monotonic() + 2 * PATIENCE_SECONDS
        while True:
            try:
                return step(*args, **options)
            except Interrupted as failure:
                if time.monotonic() > deadline:
                    self.ledger.fault("hangs", f"{self.name} got no further than {failure}")
                    raise Gone from failure
                time.sleep(0.5)

    def expect(self, promise: str, what: str, got: Any, wanted: Any) -> bool:
        if got != wanted:
            self.ledger.fault(promise, f"{what} is {got!r:.200}, not {wanted!r:.200}")
        return got == wanted

    def shell(self, sandbox, script: str, status: int = 0) -> str:
        """Returns what it printed. Each command prints a mark first, by which its audit row is found."""
        mark = self.mark()
        with self.ledger.request("command", sandbox.sandbox_id):
            try:
                result = sandbox.commands.run(f"echo {mark}; {script}", timeout=0, shell=["/bin/sh", "-c"])
            except e2b.CommandExitException as failure:
                result = failure
        self.ledger.commands[mark] = (sandbox.sandbox_id, result.exit_code)
        self.ledger.count("completed commands")
        first, _, rest = result.stdout.partition("\n")
        what = f"the outcome of `{script}` in {sandbox.sandbox_id} ({result.stderr})"
        if not self.expect("replies", what, (first, result.exit_code), (mark, status)):
            raise Interrupted(what)
        return rest

    def reconnect(self, promise: str = "sandboxes") -> None:
        """Resumes the sandbox if it is paused, and raises Gone if it has ended."""
        sandbox = self.sandbox.sandbox_id
        with self.ledger.request("connect", sandbox):
            try:
                self.sandbox.connect(timeout=LIFETIME_SECONDS)
                return
            except e2b.NotFoundException as failure:
                why = str(failure)
        if self.ledger.was_struck(sandbox, self.whole_since):
            self.ledger.count("sandboxes lost with their VM")
        else:
            self.ledger.fault(promise, f"{sandbox} is gone, though its VM was not killed: {why}")
        raise Gone

    # ---- What it does in a sandbox ----

    def run_command(self) -> None:
        lines, status = self.dice.choice([1, 100, 20_000]), self.dice.choice([0, 0, 3])
        script = f"seq {lines}; sleep {self.dice.choice([0, 0, 1])}; exit {status}"
        wanted = "".join(f"{number + 1}\n" for number in range(lines))
        self.expect("replies", f"the output of `{script}`", self.shell(self.sandbox, script, status), wanted)

    def copy_file(self) -> None:
        content = self.dice.randbytes(self.dice.choice([0, 1000, 1_000_000]))
        self.ask("write", self.sandbox.files.write, "file", content)
        read = self.ask("read", self.sandbox.files.read, "file", format="bytes")
        self.expect("replies", f"a file of {self.sandbox.sandbox_id}", bytes(read), content)
        self.ledger.count("files read back")

    def run_cell(self) -> None:
        mark = self.mark()
        cell = self.ask("cell", self.sandbox.run_code, f"echo {mark}", language="bash", timeout=0)
        if cell.error:
            raise Interrupted(cell.error.value)
        self.expect("replies", "a cell's output", "".join(cell.logs.stdout), f"{mark}\n")
        self.ledger.count("cells")

    def leave_marks(self) -> str:
        mark = self.mark()
        self.shell(self.sandbox, f"echo {mark} >{IN_MEMORY}; echo {mark} >{ON_DISK}")
        return f"{mark}\n" * 2

    def read_marks(self, sandbox) -> str:
        return self.shell(sandbox, f"cat {IN_MEMORY} {ON_DISK} 2>&1; true")

    def resume(self) -> str:
        self.reconnect("pauses")
        return self.read_marks(self.sandbox)

    def pause_and_resume(self) -> None:
        marks = self.leave_marks()
        self.ask("pause", self.sandbox.pause, strict=True)
        self.whole_since = time.monotonic()
        self.ledger.count("completed pauses")
        self.done.wait(self.dice.uniform(0, 8))
        if self.expect("pauses", f"what {self.sandbox.sandbox_id} kept", self.insist(self.resume), marks):
            self.ledger.count("pauses found whole")

    def fork(self) -> None:
        marks = self.leave_marks()
        with self.ledger.request("fork", self.sandbox.sandbox_id):
            (copy,) = self.sandbox.fork(timeout=LIFETIME_SECONDS)
            if isinstance(copy, Exception):
                raise copy
        self.expect("replies", f"what the copy {copy.sandbox_id} has", self.read_marks(copy), marks)
        self.ledger.count("forks")
        self.ask("kill", copy.kill)

    # ---- Its volume ----

    def write_volume(self, write: Callable[[str, bytes], object]) -> None:
        name, content = self.mark(), self.dice.randbytes(self.dice.choice([1, 5000, 100_000]))
        write(name, content)
        self.synced[name] = hashlib.sha256(content).hexdigest()
        self.ledger.count("synced volume files")

    def sync_from_guest(self) -> None:
        def write(name: str, content: bytes) -> None:
            self.ask("write", self.sandbox.files.write, f"/data/{name}", content)
            self.shell(self.sandbox, f"sync /data/{name} /data")

        self.write_volume(write)

    def upload_to_volume(self) -> None:
        self.write_volume(lambda name, data: self.ask("upload", self.volume.write_file, f"/{name}", data))

    def check_volume(self) -> None:
        self.sweep()
        self.create(has_volume=True)
        listing = self.shell(self.sandbox, "cd /data && find . -name '*-mark' -exec sha256sum {} +")
        found = {name: digest for digest, name in (line.split("  ./") for line in listing.splitlines())}
        for name, digest in self.synced.items():
            self.expect("volumes", f"the digest of {name}", found.get(name), digest)
        self.sweep()

    # ---- Its sandboxes ----

    def create(self, has_volume: bool) -> None:
        options = {"volume_mounts": {"/data": self.volume}} if has_volume else {}
        self.whole_since = time.monotonic()
        self.sandbox = self.ask(
            "create", Sandbox.create, "base", LIFETIME_SECONDS, metadata={"client": self.name}, **options
        )
        self.ledger.count("sandboxes")

    def sweep(self) -> None:
        """Kills its sandboxes, also those whose ids a kill of the server kept from it."""
        self.sandbox = None
        pages = Sandbox.list(e2b.SandboxQuery(metadata={"client": self.name}))
        for each in self.ask("list", pages.next_items):
            self.ask("kill", Sandbox.kill, each.sandbox_id)

    def live_once(self) -> None:
        has_volume = self.dice.random() < 0.6
        steps = [self.run_command, self.copy_file] * 2 + [self.run_cell, self.pause_and_resume]
        steps += [self.sync_from_guest] * 3 + [self.upload_to_volume] if has_volume else [self.fork]
        if self.dice.random() < 0.15:
            self.upload_to_volume()  # which a porter does
        self.create(has_volume)
        for step in self.dice.choices(steps, k=self.dice.randrange(4, 30)):
            if self.done.wait(self.dice.uniform(0, 0.4)):
                return
            try:
                step()
            except Interrupted:
                self.insist(self.reconnect)

    def run(self) -> None:
        try:
            while not self.done.is_set():
                with contextlib.suppress(Interrupted, Gone):
                    self.live_once()
                self.insist(self.sweep)
                time.sleep(0.2)
            self.insist(self.check_volume)
        except Exception:
            self.ledger.fault("volumes", f"{self.name} never checked its volume: {traceback.format_exc()}")
