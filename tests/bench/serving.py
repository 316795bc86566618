"""Takes the samples of one of the server's rows through E2B's Python SDK, and prints them as `measure` does.

usage: serving.py ROW [COUNT]; a smaller count of rounds, MiB, creates or cycles is for trying a row out.
"""

import asyncio
import contextlib
import ctypes
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
import zlib
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from cli_support import BUILD, PATIENCE_SECONDS, PROGRAM, Process, wait_until
from e2b import AsyncSandbox, RateLimitException, Sandbox
from served import Server, serving

MIB = 2**20
POOL_SIZE = 2
REST_SECONDS = 0.1
PR_SET_CHILD_SUBREAPER = 36


def sample(series: str, value: float) -> None:
    print(series, round(value, 4), flush=True)


def ms_since(start: float) -> float:
    return (time.perf_counter() - start) * 1000


def point_sdk_at(url: str, key: str) -> None:
    os.environ.update(E2B_API_URL=url, E2B_SANDBOX_URL=url, E2B_API_KEY=key, E2B_DOMAIN="localhost")


def await_pool(server: Server, running: int = 0) -> None:
    """Waits until the server has nothing left to do."""

    def is_at_rest() -> bool:
        status = server.status()
        pool = next(template["pool"] for template in status["templates"] if template["name"] == "base")
        return status["running"] == running and pool["ready"] == POOL_SIZE

    wait_until(is_at_rest, "the pool is full")


@contextlib.contextmanager
def served(*options: str) -> Iterator[Server]:
    pool = "--pool-min", str(POOL_SIZE), "--pool-max", str(POOL_SIZE)
    with (
        tempfile.TemporaryDirectory(dir=os.environ["KILN_HOME"]) as scratch,
        serving(Path(scratch), *pool, *options, program=PROGRAM) as server,
    ):
        point_sdk_at(server.url, server.key)
        await_pool(server)
        yield server


def memory_mib(server: Server, field: str = "VmRSS") -> float:
    return int(Process(server.process.pid).status(field)) / 1024


def start_beside(program: str, *args: str) -> subprocess.Popen:
    """The program ends when its input does."""
    command = [BUILD / "bench" / program, *args]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def time_first_output(url: str, key: str) -> float:
    point_sdk_at(url, key)
    time.sleep(REST_SECONDS)
    times, start = [], time.perf_counter()
    with Sandbox.create(retries=0) as sandbox:
        result = sandbox.commands.run("echo hi", on_stdout=lambda _: times.append(ms_since(start)))
    assert result.stdout == "hi\n", result
    return times[0]


def time_library(library: subprocess.Popen) -> float:
    print(file=library.stdin, flush=True)
    return float(library.stdout.readline().split()[1])


def measure_sdk(rounds: int = 20) -> None:
    with (
        served() as server,
        start_beside("measure", "first") as library,
        start_beside("empty-server") as empty,
    ):
        empty_url = empty.stdout.readline().strip()
        for is_warm in [False, *[True] * rounds]:
            library_ms = time_library(library)
            empty_ms = time_first_output(empty_url, server.key)
            served_ms = time_first_output(server.url, server.key)
            await_pool(server)
            if is_warm:
                sample("first.kiln", served_ms)
                sample("first.library", library_ms)
                sample("first.empty", empty_ms)
                sample("first.floor", library_ms + empty_ms)


@contextlib.contextmanager
def watching_transfer(server: Server, name: str, mib: int) -> Iterator[None]:
    Path(f"/proc/{server.process.pid}/clear_refs").write_text("5")  # the peak starts again from here
    before_mib, start = memory_mib(server), time.perf_counter()
    yield
    sample(f"{name}.rate", mib * MIB / 1000 / ms_since(start))
    sample(f"{name}.growth", memory_mib(server, "VmHWM") - before_mib)


def measure_gibibyte(mib: int = 1024) -> None:
    noise, sent, received = os.urandom(MIB - 8), 0, 0

    def pieces() -> Iterator[bytes]:
        nonlocal sent
        for number in range(mib):
            piece = number.to_bytes(8) + noise
            sent = zlib.crc32(piece, sent)
            yield piece

    with served() as server, Sandbox.create(timeout=3600) as sandbox:
        await_pool(server, running=1)
        with watching_transfer(server, "served-upload", mib):
            sandbox.files.write("large", pieces(), request_timeout=0)
        with watching_transfer(server, "served-download", mib):
            for piece in sandbox.files.read("large", format="stream", request_timeout=0):
                received = zlib.crc32(piece, received)
    assert received == sent, "the file came back changed"


async def create_in_rush(start: float) -> AsyncSandbox | None:
    try:
        return await AsyncSandbox.create(timeout=3600, retries=0, request_timeout=PATIENCE_SECONDS)
    except RateLimitException:
        return None
    finally:
        sample("rush.answer", ms_since(start))


async def rush(count: int) -> None:
    start = time.perf_counter()
    ends = await asyncio.gather(*(create_in_rush(start) for _ in range(count)), return_exceptions=True)
    sandboxes = [end for end in ends if isinstance(end, AsyncSandbox)]
    ends += await asyncio.gather(*(each.commands.run("true") for each in sandboxes), return_exceptions=True)
    failures = [end for end in ends if isinstance(end, BaseException)]
    for failure in set(map(repr, failures)):
        print(f"bench: {failure}", file=sys.stderr)
    sample("rush.served", len(sandboxes))
    sample("rush.refused", ends.count(None))
    sample("rush.failed", len(failures))


def measure_rush(count: int = 500) -> None:
    with served("--max-sandboxes", str(count // 25), "--queue-wait", "5s"):
        asyncio.run(rush(count))


def cycle(_number: int) -> float:
    start = time.perf_counter()
    with Sandbox.create(retries=0) as sandbox:
        assert sandbox.commands.run("echo hi").stdout == "hi\n"
    return ms_since(start)


def run_cycles(count: int) -> None:
    """The clients are processes, so that their connections are gone afterwards."""
    with ProcessPoolExecutor(POOL_SIZE + 1, multiprocessing.get_context("fork")) as clients:
        for ms in clients.map(cycle, range(count)):
            sample("cycles.time", ms)


def take_census(server: Server) -> dict[str, float]:
    await_pool(server)
    time.sleep(2)  # for the last VMs to be torn down
    me = os.getpid()
    # An orphan that has exited is this process's to reap, and any other zombie is a leak.
    processes = [
        each for each in Process(me).descendants() if each.is_alive() or each.status("PPid") != str(me)
    ]
    return {
        "descriptors": len(os.listdir(f"/proc/{server.process.pid}/fd")),
        "processes": len(processes),
        "files": len(list(server.home.rglob("*"))),
        "memory": memory_mib(server),
    }


def measure_cycles(count: int = 1000) -> None:
    # Whatever loses its parent then stays below this process, and is counted.
    assert ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0
    with served() as server:
        run_cycles(count // 10)
        before = take_census(server)
        run_cycles(count - count // 10)
        for name, value in take_census(server).items():
            sample(f"cycles.{name}", value)
            sample(f"cycles.{name}.growth", value - before[name])


if __name__ == "__main__":
    templates = Path(os.environ["KILN_HOME"], "templates")
    templates.mkdir(exist_ok=True)
    os.environ["KILN_TEST_TEMPLATES"] = str(templates)  # so that no row boots one again
    rows = {"sdk": measure_sdk, "gibibyte": measure_gibibyte, "rush": measure_rush, "cycles": measure_cycles}
    rows[sys.argv[1]](*map(int, sys.argv[2:]))
