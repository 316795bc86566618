"""The notebook's additions to Python: !command, and the common %line and %%cell magics."""

from __future__ import annotations

import ast
import os
import re
import shlex
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import invalidate_caches
from types import FrameType, SimpleNamespace
from typing import Any

from . import evaluation, wire

CALL = "__import__('kiln_cells.magics').magics.run"
CELL_MAGIC = re.compile(r"((?:[ \t]*(?:#.*)?\n)*)[ \t]*(%%.*)\n?([\s\S]*)")
ESCAPE = re.compile(r"(\s*)((?:[\w.]+\s*=\s*)?)([!%].*|pip [a-z-].*|[\w.]+\?+\s*|\?+[\w.]+\s*)", re.DOTALL)
VARIABLE = re.compile(r"(?<![$\\{])\{(([A-Za-z_]\w*)(?:[^\w,{}][^{}]*)?)\}|(?<!\\)\$([A-Za-z_]\w*)")
TIMEIT_OPTION = re.compile(r"-([nr]) *(\d+)\s*")


class UsageError(Exception):
    __module__ = "builtins"  # so that a traceback has its bare name


def parse(code: str, filename: str) -> ast.Module:
    """A line is taken for a magic only when Python refuses it, so one in a string stays as it is."""
    if magic := CELL_MAGIC.fullmatch(code):
        comments, head, body = magic.groups()
        return ast.parse(f"{comments}{CALL}({head!r}, body={body!r})", filename)
    lines = code.split("\n")
    while True:
        try:
            return ast.parse("\n".join(lines), filename)
        except SyntaxError as error:
            first = last = min(error.lineno or 1, len(lines)) - 1
            while first > 0 and lines[first - 1].endswith("\\"):
                first -= 1
            while lines[last].endswith("\\") and last + 1 < len(lines):
                last += 1
            escape = ESCAPE.fullmatch("\n".join(lines[first : last + 1]))
            if not escape:
                if CALL in lines[first]:
                    error.text, error.offset = code.split("\n")[first], None
                raise error from None
            indent, target, line = escape.groups()
            call = f"{indent}{target}{CALL}({line!r}, {bool(target)})"
            lines[first : last + 1] = [call] + [""] * (last - first)


def caller() -> FrameType:
    frame = sys._getframe()
    while frame.f_back and frame.f_globals is globals():
        frame = frame.f_back
    return frame


def callers_variables() -> dict[str, Any]:
    return {**caller().f_globals, **caller().f_locals}


def expand(line: str) -> str:
    """What Python cannot make sense of is the shell's, as the braces of awk are."""
    variables = callers_variables()

    def replace(found: re.Match[str]) -> str:
        try:
            is_known = (found[2] or found[3]) in variables
            return str(eval(found[1] or found[3], variables)) if is_known else found[0]
        except Exception:
            return found[0]

    return VARIABLE.sub(replace, line)


# ---- Magics that take Python ----


def run_python(code: str, is_body: bool) -> Any:
    """As if it stood in the magic's place, so that a traceback has the cell's lines."""
    frame = caller()
    code, filename = "\n" * (frame.f_lineno - 1 + is_body) + code, frame.f_code.co_filename
    return evaluation.value_of(parse(code, filename), code, filename, frame.f_globals, frame.f_locals)


def duration(seconds: float) -> str:
    units = (1, "s"), (1e-3, "ms"), (1e-6, "µs"), (1e-9, "ns")
    size, unit = next((each for each in units if seconds >= each[0]), units[-1])
    return f"{float(f'{seconds / size:.3g}'):g} {unit}"


def time_once(words: str, body: str) -> Any:
    cpu, wall = time.process_time(), time.perf_counter()
    value = run_python(body or words, bool(body))
    cpu, wall = time.process_time() - cpu, time.perf_counter() - wall
    print(f"CPU times: total: {duration(cpu)}\nWall time: {duration(wall)}")
    return value


def time_often(words: str, body: str) -> None:
    from statistics import mean, pstdev
    from timeit import Timer

    options = {}
    while option := TIMEIT_OPTION.match(words):
        options[option[1]], words = int(option[2]), words[option.end() :]
    timer = Timer(body or words, words if body else "", globals=callers_variables())
    runs, loops = options.get("r") or 7, options.get("n") or timer.autorange()[0]
    times = [total / loops for total in timer.repeat(runs, loops)]
    spread = f"{duration(mean(times))} ± {duration(pstdev(times))}"
    print(f"{spread} per loop (mean ± std. dev. of {runs} runs, {loops:,} loops each)")


@contextmanager
def diverted(fd: int, into: SimpleNamespace, name: str) -> Iterator[None]:
    from tempfile import TemporaryFile

    with TemporaryFile("w+", encoding="utf-8", errors="replace") as file:
        original = os.dup(fd)
        os.dup2(file.fileno(), fd)
        try:
            yield
        finally:
            wire.flush()
            os.dup2(original, fd)
            os.close(original)
            file.seek(0)
            setattr(into, name, file.read())


def capture(words: str, body: str) -> None:
    output = SimpleNamespace()
    if words.isidentifier():
        caller().f_globals[words] = output
    with diverted(1, output, "stdout"), diverted(2, output, "stderr"):
        run_python(body, True)


# ---- Magics that take words ----


def shell(line: str, wants_lines: bool = False) -> Any:
    program = "/bin/bash" if os.path.exists("/bin/bash") else "/bin/sh"
    ended = subprocess.run([program, "-c", line], stdout=subprocess.PIPE if wants_lines else None)
    invalidate_caches()  # it may have installed a package
    return ended.stdout.decode(errors="replace").splitlines() if wants_lines else None


def change_folder(words: str) -> None:
    os.chdir(os.path.expanduser(" ".join(shlex.split(words)) or "~"))
    print(os.getcwd())


def variable(words: str) -> Any:
    name, *value = re.split(r"[=\s]", words, maxsplit=1)
    if not value:
        return os.environ.get(name) if name else dict(os.environ)
    os.environ[name] = value[0]
    return None


def write_file(words: str, body: str) -> None:
    *options, path = shlex.split(words) or [""]
    with open(os.path.expanduser(path), "a" if "-a" in options else "w", encoding="utf-8") as file:
        file.write(body if body.endswith("\n") else body + "\n")
    print(f"Writing {path}")


def run_file(words: str) -> None:
    from runpy import run_path

    earlier, sys.argv = sys.argv, shlex.split(words) or [""]
    try:
        defined = run_path(os.path.expanduser(sys.argv[0]), run_name="__main__")
    finally:
        sys.argv = earlier
    caller().f_globals.update({name: value for name, value in defined.items() if not name.startswith("__")})


def script(program: str, body: str) -> None:
    status = subprocess.run([program, "-c", body]).returncode
    invalidate_caches()
    if status:
        raise subprocess.CalledProcessError(status, program)


PYTHON_MAGICS: dict[str, Callable[[str, str], Any]] = {
    "%time": time_once,
    "%%time": time_once,
    "%timeit": time_often,
    "%%timeit": time_often,
    "%%capture": capture,
}
LINE_MAGICS: dict[str, Callable[[str], Any]] = {
    "%pip": lambda words: shell(f"{shlex.quote(sys.executable)} -m pip {words}"),
    "%cd": change_folder,
    "%pwd": lambda words: os.getcwd(),
    "%ls": lambda words: shell(f"ls {words}"),
    "%env": variable,
    "%run": run_file,
    "%matplotlib": lambda words: None,  # figures are always inline
}
CELL_MAGICS: dict[str, Callable[[str, str], None]] = {
    "%%bash": lambda words, body: script("bash", body),
    "%%sh": lambda words, body: script("sh", body),
    "%%writefile": write_file,
}
SETTINGS = ("%load_ext", "%reload_ext", "%autoreload", "%config")  # of IPython, at the top of many notebooks


def run(line: str, is_assigned: bool = False, body: str = "") -> Any:
    wire.flush()
    if line.startswith("!"):
        return shell(expand(line[1:]), is_assigned)
    if not line.startswith(("%", "pip ")):
        return help(run_python(line.strip().strip("?"), False))
    name, _, words = (line if line.startswith("%") else f"%{line}").strip().partition(" ")
    words = words.strip()
    if name in PYTHON_MAGICS:
        return PYTHON_MAGICS[name](words, body)
    if name in CELL_MAGICS:
        return CELL_MAGICS[name](expand(words), body)
    if name in LINE_MAGICS:
        return LINE_MAGICS[name](expand(words))
    if name in SETTINGS:
        return print(f"{name} has no effect, as this is not IPython", file=sys.stderr)
    known = " ".join([*LINE_MAGICS, *CELL_MAGICS, *PYTHON_MAGICS])
    raise UsageError(f"there is no magic {name}; use plain Python, !command or one of {known}")


class Shell:
    """What get_ipython() gives: the calls that a notebook's magics become when it is saved as a script."""

    def system(self, command: str) -> None:
        run(f"!{command}")

    def getoutput(self, command: str) -> Any:
        return run(f"!{command}", True)

    def run_line_magic(self, name: str, line: str) -> Any:
        return run(f"%{name} {line}")

    def run_cell_magic(self, name: str, line: str, body: str) -> Any:
        return run(f"%%{name} {line}", body=body)
