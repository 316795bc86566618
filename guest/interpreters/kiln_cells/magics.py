"""The notebook's additions to Python: !command, and the common %line and %%cell magics."""

from __future__ import annotations

import ast
import os
import re
import shlex
import subprocess
import sys
from collections.abc import Callable
from importlib import invalidate_caches
from typing import Any

CALL = "__import__('kiln_cells.magics').magics.run"
ESCAPE = re.compile(r"(\s*)((?:[\w.]+\s*=\s*)?)([!%].*)", re.DOTALL)
VARIABLE = re.compile(r"(?<![$\\{])\{([A-Za-z_]\w*)\}|(?<!\\)\$([A-Za-z_]\w*)")


class UsageError(Exception):
    __module__ = "builtins"  # so that a traceback has its bare name


def parse(code: str, filename: str) -> ast.Module:
    """A line is taken for a magic only when Python refuses it, so one in a string stays as it is."""
    if code.lstrip().startswith("%%"):
        head, _, body = code.lstrip().partition("\n")
        return ast.parse(f"{CALL}({head!r}, body={body!r})", filename)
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
                raise error from None
            indent, target, line = escape.groups()
            call = f"{indent}{target}{CALL}({line!r}, {bool(target)})"
            lines[first : last + 1] = [call] + [""] * (last - first)


def expand(line: str, variables: dict[str, Any]) -> str:
    return VARIABLE.sub(lambda found: str(variables.get(found[1] or found[2], found[0])), line)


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


def script(program: str, body: str) -> None:
    status = subprocess.run([program, "-c", body]).returncode
    invalidate_caches()
    if status:
        raise subprocess.CalledProcessError(status, program)


LINE_MAGICS: dict[str, Callable[[str], Any]] = {
    "%pip": lambda words: shell(f"{shlex.quote(sys.executable)} -m pip {words}"),
    "%cd": change_folder,
    "%pwd": lambda words: os.getcwd(),
    "%ls": lambda words: shell(f"ls {words}"),
    "%env": variable,
    "%matplotlib": lambda words: None,  # figures are always inline
}
CELL_MAGICS: dict[str, Callable[[str, str], None]] = {
    "%%bash": lambda words, body: script("bash", body),
    "%%sh": lambda words, body: script("sh", body),
    "%%writefile": write_file,
}


def run(line: str, is_assigned: bool = False, body: str = "") -> Any:
    caller = sys._getframe(1)
    line = expand(line, {**caller.f_globals, **caller.f_locals})
    sys.stdout.flush()
    if line.startswith("!"):
        return shell(line[1:], is_assigned)
    name, _, words = line.strip().partition(" ")
    if name in CELL_MAGICS:
        return CELL_MAGICS[name](words.strip(), body)
    if name in LINE_MAGICS:
        return LINE_MAGICS[name](words.strip())
    known = " ".join([*LINE_MAGICS, *CELL_MAGICS])
    raise UsageError(f"there is no magic {name}; use plain Python, !command or one of {known}")
