"""What the soak's clients were promised, what was done to the server meanwhile, and what went wrong."""

import contextlib
import math
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterator

from cli_support import PATIENCE_SECONDS

# Each promise, and the count that must not be zero for it to have been put to the test.
PROMISES = {
    "volumes": ("no synced volume file was lost", "synced volume files"),
    "audit": ("no audit row of a completed command was lost", "completed commands"),
    "pauses": ("no completed pause was lost", "pauses found whole"),
    "sandboxes": ("no sandbox was lost unless its VM was killed", "kills of the server"),
    "replies": ("no reply was wrong", "requests"),
    "hangs": ("no request hung", "requests"),
    "server": ("the server ended only when told to, and with no sanitizer's report", "requests"),
    "processes": ("no process leaked", "kills of a VMM"),
    "folders": ("no sandbox folder, pause or room leaked", "sandboxes"),
    "descriptors": ("no descriptor leaked", "sandboxes"),
}


class Interrupted(Exception):
    """A request failed, and so promised nothing."""


class Ledger:
    def __init__(self) -> None:
        self.began = time.monotonic()
        self.lock = threading.Lock()
        self.counts: Counter[str] = Counter()
        self.faults: dict[str, list[str]] = defaultdict(list)
        self.commands: dict[str, tuple[str, int]] = {}  # by what each printed: its sandbox and its status
        self.strikes: dict[str, float] = {}  # when each sandbox's VM was last killed
        self.server_back = 0.0  # when its last outage ended
        self.slowest = (0.0, "none")

    def note(self, line: str) -> None:
        print(f"{time.monotonic() - self.began:7.1f}s  {line}", flush=True)

    def count(self, what: str) -> None:
        with self.lock:
            self.counts[what] += 1

    def fault(self, promise: str, line: str) -> None:
        self.faults[promise].append(line)
        self.note(f"FAULT: {line}")

    def was_struck(self, sandbox: str, since: float) -> bool:
        return self.strikes.get(sandbox, -math.inf) >= since

    @contextlib.contextmanager
    def outage(self) -> Iterator[None]:
        self.server_back = math.inf
        yield
        self.server_back = time.monotonic()

    @contextlib.contextmanager
    def request(self, name: str, sandbox: str = "") -> Iterator[None]:
        """Times one call of the SDK, and raises Interrupted if it fails."""
        began = time.monotonic()
        self.count("requests")
        try:
            yield
        except Exception as failure:
            words = f"{name} {sandbox}: {type(failure).__name__}: {failure}"
            last_kill = max(self.server_back, *self.strikes.copy().values(), 0)
            # The SDK has a limit of its own on a silent transfer, which is shorter than the soak's.
            if type(failure).__name__ == "ReadTimeout":
                self.fault("hangs", words)
            elif last_kill >= began or sandbox in self.strikes:
                self.count("requests that a kill cut short")
            else:
                self.count("requests that failed between kills")
                self.note(words)
            raise Interrupted(words) from failure
        finally:
            seconds = time.monotonic() - began
            self.slowest = max(self.slowest, (seconds, name))
            if seconds >= PATIENCE_SECONDS:
                self.fault("hangs", f"{name} {sandbox} took {seconds:.0f} s")

    def report(self) -> bool:
        """Returns whether all promises were kept."""
        print()
        for what, count in sorted(self.counts.items()):
            print(f"{count:8}  {what}")
        print(f"{self.slowest[0]:7.1f}s  the slowest request ({self.slowest[1]})\n")
        failed = 0
        for key, (promise, evidence) in PROMISES.items():
            faults = self.faults[key] or ([] if self.counts[evidence] else [f"there were no {evidence}"])
            failed += bool(faults)
            print(f"{'FAILED' if faults else 'passed'}  {promise}", *faults[:10], sep="\n          ")
        print(f"{len(PROMISES) - failed} passed, {failed} failed", flush=True)
        return not failed
