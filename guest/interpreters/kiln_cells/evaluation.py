"""Runs parsed code that may await at the top, and gives the value of its last expression."""

from __future__ import annotations

import ast

TYPE_CHECKING = False
if TYPE_CHECKING:
    from asyncio import AbstractEventLoop
    from types import CodeType
    from typing import Any

IS_COROUTINE = 0x80

loop: AbstractEventLoop | None = None


def wait_for(coroutine: Any) -> Any:
    global loop  # noqa: PLW0603
    import asyncio

    if loop is None or loop.is_closed():
        loop = asyncio.new_event_loop()
    asyncio.set_event_loop(loop)
    task = loop.create_task(coroutine)
    try:
        return loop.run_until_complete(task)
    finally:
        if task.cancel():
            loop.run_until_complete(asyncio.wait([task]))


def evaluate(code: CodeType, namespaces: Any) -> Any:
    value = eval(code, *namespaces)
    return wait_for(value) if code.co_flags & IS_COROUTINE else value


def is_silenced(last: ast.stmt, code: str) -> bool:
    """Whether a semicolon follows it."""
    line = code.split("\n")[(last.end_lineno or 1) - 1].encode(errors="replace")
    return line[last.end_col_offset :].lstrip().startswith(b";")


def value_of(tree: ast.Module, code: str, filename: str, *namespaces: Any) -> Any:
    last = tree.body[-1] if tree.body else None
    expression = None
    flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    if isinstance(last, ast.Expr) and not is_silenced(last, code):
        expression = compile(ast.Expression(last.value), filename, "eval", flags, dont_inherit=True)
        tree.body.pop()
    if tree.body:
        evaluate(compile(tree, filename, "exec", flags, dont_inherit=True), namespaces)
    return evaluate(expression, namespaces) if expression else None
