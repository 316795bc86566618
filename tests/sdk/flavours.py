"""Lets one test body drive the sync and the async Python SDK alike."""

import asyncio
import inspect
import threading
from collections.abc import AsyncIterator, Callable, Iterable

import e2b
from cli_support import PATIENCE_SECONDS, wait_until

LOOP = asyncio.new_event_loop()
threading.Thread(target=LOOP.run_forever, daemon=True).start()


def on_loop(function: Callable, *args, **options):
    async def call():
        result = function(*args, **options)
        return await result if inspect.isawaitable(result) else result

    return asyncio.run_coroutine_threadsafe(call(), LOOP).result(PATIENCE_SECONDS)


class Awaited:
    """An object of the async SDK whose calls are waited for."""

    def __init__(self, target) -> None:
        self.target = target

    def __getattr__(self, name: str):
        member = getattr(self.target, name)
        if callable(member):
            return lambda *args, **options: self.wrap(on_loop(member, *args, **options))
        return self.wrap(member)

    @classmethod
    def wrap(cls, value):
        if isinstance(value, list):
            return [cls.wrap(item) for item in value]
        return cls(value) if "_async" in type(value).__module__ else value


class Job:
    """A command or terminal in the background: its handle, and what it has printed."""

    def __init__(self) -> None:
        self.unread = b""
        self.events = None  # the sync SDK has no callbacks, and is read on demand

    def __getattr__(self, name: str):
        return getattr(self.handle, name)

    def add(self, output: str | bytes) -> None:
        self.unread += output.encode() if isinstance(output, str) else output

    def has(self, text: str) -> bool:
        while self.events and text.encode() not in self.unread:
            event = next(self.events, None)
            assert event, f"{text!r} never followed {self.unread!r}"
            self.add(next(filter(None, event), b""))
        return text.encode() in self.unread

    def expect(self, text: str) -> str:
        """Waits for text to be printed, and returns what came before it."""
        wait_until(lambda: self.has(text), f"{text!r} is printed")
        before, _, self.unread = self.unread.partition(text.encode())
        return before.decode()


class Watch:
    def __init__(self) -> None:
        self.events: list[e2b.FilesystemEvent] = []
        self.poll = list

    def find(self, kind: str, name: str) -> e2b.FilesystemEvent | None:
        self.events += self.poll()
        return next((event for event in self.events if (event.type.value, event.name) == (kind, name)), None)

    def expect(self, kind: str, name: str) -> e2b.FilesystemEvent:
        wait_until(lambda: self.find(kind, name), f"the watch tells of {kind} {name}")
        return self.find(kind, name)


class Sync:
    def __getattr__(self, name: str):
        """One of the SDK's classes, such as Sandbox."""
        return getattr(e2b, name)

    def follow(self, call: Callable, *args, **options) -> Job:
        """`call` starts a command in the background, or connects to one."""
        job = Job()
        job.handle = call(*args, **{"timeout": PATIENCE_SECONDS} | options)
        job.events = iter(job.handle)
        return job

    follow_terminal = follow

    def stream_input(self, jobs, pid: int, chunks: Iterable[bytes]) -> None:
        jobs.stream_input(pid, chunks)

    def chunks(self, chunks: Iterable[bytes]) -> Iterable[bytes]:
        return iter(chunks)

    def read_stream(self, sandbox, path: str) -> bytes:
        return b"".join(sandbox.files.read(path, format="stream"))

    def watch(self, sandbox, path: str, **options) -> Watch:
        watch = Watch()
        watch.handle = sandbox.files.watch_dir(path, **options)
        watch.poll = watch.handle.get_new_events
        return watch


class Async:
    def __getattr__(self, name: str) -> Awaited:
        return Awaited(getattr(e2b, f"Async{name}"))

    def follow(self, call: Callable, *args, **options) -> Job:
        job = Job()
        defaults = {"timeout": PATIENCE_SECONDS, "on_stdout": job.add, "on_stderr": job.add}
        job.handle = call(*args, **defaults | options)
        return job

    def follow_terminal(self, call: Callable, *args, **options) -> Job:
        job = Job()
        job.handle = call(*args, **{"timeout": PATIENCE_SECONDS, "on_data": job.add} | options)
        return job

    def stream_input(self, jobs, pid: int, chunks: Iterable[bytes]) -> None:
        stream = jobs.stream_input(pid)
        for chunk in chunks:
            stream.send(chunk)
        stream.close()

    async def chunks(self, chunks: Iterable[bytes]) -> AsyncIterator[bytes]:
        for chunk in chunks:
            yield chunk

    def read_stream(self, sandbox, path: str) -> bytes:
        async def gather(stream) -> bytes:
            return b"".join([chunk async for chunk in stream])

        return on_loop(gather, sandbox.files.read(path, format="stream"))

    def watch(self, sandbox, path: str, **options) -> Watch:
        watch = Watch()
        watch.handle = sandbox.files.watch_dir(path, on_event=watch.events.append, timeout=0, **options)
        return watch


def output(sandbox, command: str, **options) -> str:
    """Of a command that must succeed, without its last newline."""
    return sandbox.commands.run(command, **options).stdout.removesuffix("\n")


def processes(sandbox, pattern: str) -> list[str]:
    """The pids of the guest's processes whose whole command line matches."""
    return output(sandbox, f"pgrep -fx '{pattern}' || :").split()


def listed(paginator) -> list:
    items = []
    while paginator.has_next:
        items += paginator.next_items()
    return items


def ids(sandboxes: Iterable) -> list[str]:
    return [sandbox.sandbox_id for sandbox in sandboxes]
