"""Runs one cell after another in the same namespace, as a notebook does."""

from __future__ import annotations

import ast
import builtins
import linecache
import os
import signal
import sys
import time
from contextlib import suppress
from types import FrameType, ModuleType

from . import evaluation, formats, libraries, wire

TYPE_CHECKING = False
if TYPE_CHECKING:
    from traceback import TracebackException
    from typing import Any

    Request = dict[str, list[str]]

MAX_ERROR_CHARACTERS = 32768


def tidy(code: str) -> str:
    """Without the marks of a Windows file, or the indentation of the program that it was written in."""
    code = code.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    if not code[:1].isspace():
        return code
    lines = code.split("\n")
    first = next((line for line in lines if line.strip() and not line.lstrip().startswith("#")), "")
    indent = first[: len(first) - len(first.lstrip())]
    return "\n".join(line[len(indent) :] if line.startswith(indent) else line for line in lines)


def parse(code: str, filename: str) -> ast.Module:
    try:
        return ast.parse(code, filename)
    except SyntaxError:
        from . import magics

        return magics.parse(code, filename)


def get_ipython() -> Any:
    from . import magics

    return magics.Shell()


def shorten(text: str) -> str:
    half = MAX_ERROR_CHARACTERS // 2
    return text if len(text) <= 2 * half else f"{text[:half]}\n[...]\n{text[-half:]}"


def keep_users_frames(report: TracebackException | None) -> None:
    if report is None:
        return
    frames = [frame for frame in report.stack if not frame.filename.startswith("<kiln_cells")]
    first = next((i for i, frame in enumerate(frames) if frame.filename.startswith("<cell")), len(frames))
    report.stack[:] = frames[first:]


def describe(error: BaseException) -> dict[str, str]:
    from traceback import TracebackException

    name, value = type(error).__name__, formats.text_of(error, str)
    try:
        report = TracebackException.from_exception(error)
        keep_users_frames(report)
        traceback = "".join(report.format())
    except Exception:  # it asks the error for attributes, which may run the cell's code
        traceback = f"{name}: {value}\n"
    return {"name": shorten(name), "value": shorten(value), "traceback": shorten(traceback)}


def offer_working_folder() -> None:
    """After the standard library, as in IPython, so that a cell's own token.py breaks nothing."""
    sites = (i for i, folder in enumerate(sys.path) if folder.endswith("-packages"))
    sys.path.insert(next(sites, len(sys.path)), "")


def keep_open(stream: Any) -> None:
    """exit() closes stdin, and a wrapper that a cell has put around stdout closes that when it goes."""
    stream.buffer.close = lambda: None
    stream.detach = lambda: stream.buffer


def set_variable(name: str, value: str | None) -> None:
    if value is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = value
    if name == "TZ":
        time.tzset()


class Runner:
    def __init__(self) -> None:
        self.pid = os.getpid()
        self.workdir = os.getcwd()
        self.sandbox = ""
        self.count = 0
        self.kept: dict[str, str] = {}
        self.is_in_cell = False
        self.streams: Any = sys.stdin, sys.stdout, sys.stderr
        # So that pickle and multiprocessing find what cells define.
        sys.modules["kiln_cells.start"] = sys.modules["__main__"]
        self.main = sys.modules["__main__"] = ModuleType("__main__")
        vars(self.main)["get_ipython"] = get_ipython  # no builtin, or libraries would count on IPython

    def on_interrupt(self, number: int, frame: FrameType | None) -> None:
        if self.is_in_cell:
            raise KeyboardInterrupt

    def greet(self, sandbox: str) -> dict[str, str]:
        if self.sandbox not in ("", sandbox):
            libraries.reseed()
        self.sandbox = sandbox
        return {"workdir": self.workdir}

    def keep_variables(self, settings: list[str]) -> None:
        for setting in settings:
            name, _, value = setting.partition("=")
            if self.kept.get(name) == value:
                continue
            self.kept[name] = value
            set_variable(name, value)
            if name == "PYTHONPATH":
                sys.path[:0] = filter(None, value.split(os.pathsep))

    def execute(self, request: Request, filename: str, namespace: dict[str, Any]) -> None:
        code = tidy(request["code"][0])
        linecache.cache[filename] = (len(code), None, [line + "\n" for line in code.split("\n")], filename)
        tree = parse(code, filename)
        if "module" in request or "call" in request:
            from . import precheck

            precheck.check(tree, filename, request.get("module", []), request.get("call", []))

        value = evaluation.value_of(tree, code, filename, namespace)
        if value is not None:
            namespace["_"] = value
            formats.show(value, "main")

    def attempt(self, step: Any, *arguments: Any) -> dict[str, str]:
        try:
            try:
                self.is_in_cell = True
                step(*arguments)
            finally:
                self.is_in_cell = False
        except BaseException as error:
            if os.getpid() != self.pid:
                raise
            return getattr(type(error), "describe_for_kiln", describe)(error)
        if os.getpid() != self.pid:  # a child that the cell has forked
            wire.flush()
            os._exit(0)
        return {}

    def run(self, request: Request) -> dict[str, str]:
        is_seen = "unseen" not in request
        self.count += is_seen
        self.keep_variables(request.get("keep", []))
        own = dict(setting.split("=", 1) for setting in request.get("env", []))
        before = {name: os.environ.get(name) for name in own}
        for name, value in own.items():
            set_variable(name, value)

        failure = self.attempt(
            self.execute, request, f"<cell {self.count}>", vars(self.main) if is_seen else {}
        )
        late_failure = self.attempt(libraries.finish_cell)
        wire.flush()
        sys.stdin, sys.stdout, sys.stderr = self.streams
        wire.flush()
        for name, earlier in before.items():
            set_variable(name, earlier)
        signal.signal(signal.SIGINT, self.on_interrupt)  # which the cell may have replaced
        return failure or late_failure


def main() -> None:
    runner = Runner()
    signal.signal(signal.SIGINT, runner.on_interrupt)
    for stream in runner.streams:
        keep_open(stream)
        stream.reconfigure(encoding="utf-8", errors="backslashreplace", line_buffering=True)
    sys.argv = [""]
    offer_working_folder()
    os.environ.setdefault("PYTHONUNBUFFERED", "1")
    with suppress(ImportError):
        libraries.watch_c_output()
    libraries.watch_imports()
    vars(builtins)["display"] = formats.display
    for request in wire.read_requests():
        fields = runner.greet(request["hello"][0]) if "hello" in request else runner.run(request)
        wire.answer(request["id"][0], {"count": str(runner.count), **fields})
