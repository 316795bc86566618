"""Refuses a cell that names a module or a function of the operator's lists. Code can get around this."""

from __future__ import annotations

import ast
import linecache
from collections.abc import Iterator

IMPORTERS = ("__import__", "importlib.import_module", "importlib.__import__")
MAGICS = "kiln_cells.magics"


class RefusedError(Exception):
    def __init__(self, filename: str, line: int, deed: str) -> None:
        super().__init__(f"line {line} {deed}, which is not allowed here; none of the cell was run")
        self.place = f'  File "{filename}", line {line}\n    {linecache.getline(filename, line).strip()}\n'

    def describe_for_kiln(self) -> dict[str, str]:
        traceback = f"{self.place[:1000]}RefusedError: {self}\n"
        return {"name": "RefusedError", "value": str(self), "traceback": traceback, "refused": "1"}


def imports_of(node: ast.AST) -> Iterator[tuple[str, str, str]]:
    """Each as what is imported, the name that the cell gets, and what that name stands for."""
    if isinstance(node, ast.Import):
        for alias in node.names:
            top = alias.name.partition(".")[0]
            yield alias.name, alias.asname or top, alias.name if alias.asname else top
    elif isinstance(node, ast.ImportFrom) and node.module:
        for alias in node.names:
            whole = f"{node.module}.{alias.name}"
            yield whole, alias.asname or alias.name, whole


def name_of(node: ast.AST, aliases: dict[str, str]) -> str:
    """Such as "os.system"; empty for what is not a plain or dotted name."""
    parts = []
    while isinstance(node, ast.Attribute):
        parts.append(node.attr)
        node = node.value
    if not isinstance(node, ast.Name):
        return ""
    first, *rest = ".".join([aliases.get(node.id, node.id), *reversed(parts)]).split(".")
    return ".".join(rest if first in ("builtins", "__builtins__") else [first, *rest])


def faults_of(tree: ast.Module, modules: list[str], calls: list[str]) -> Iterator[tuple[int, int, str]]:
    nodes = [node for node in ast.walk(tree) if isinstance(node, (ast.stmt, ast.expr))]
    aliases = {name: meaning for node in nodes for _, name, meaning in imports_of(node)}
    for node in nodes:
        imported = [whole for whole, _, _ in imports_of(node)]
        if isinstance(node, ast.Call):
            called = name_of(node.func, aliases)
            if called in IMPORTERS and node.args and isinstance(node.args[0], ast.Constant):
                imported.append(str(node.args[0].value))
            if called in calls:
                yield node.lineno, 1, f"calls {called}"
        if MAGICS in imported or (isinstance(node, ast.Name) and node.id == "get_ipython"):
            yield node.lineno, 0, "uses a shell command or a magic"
        for module in modules:
            if any(f"{whole}.".startswith(f"{module}.") for whole in imported):
                yield node.lineno, 0, f"imports {module}"


def check(tree: ast.Module, filename: str, modules: list[str], calls: list[str]) -> None:
    first = min(faults_of(tree, modules, calls), default=None)
    if first:
        raise RefusedError(filename, first[0], first[2])
