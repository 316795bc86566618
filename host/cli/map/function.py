"""The guest's side of `kiln map --function`, which is the first cell in each sandbox."""

from __future__ import annotations

import binascii
import json
import math
import os
import sys
from types import CoroutineType, ModuleType

TYPE_CHECKING = False
if TYPE_CHECKING:
    from asyncio import AbstractEventLoop
    from typing import Any

FLOAT_DIGITS = 17

loops: list[AbstractEventLoop] = []  # one for all items, as clients are bound to theirs


def save(name: str, source: bytes) -> str:
    """In the working folder if it can, so that the file finds those that were put beside it."""
    folder = os.getcwd()
    if not os.access(name if os.path.exists(name) else folder, os.W_OK):
        import tempfile

        folder = tempfile.mkdtemp()
    path = os.path.join(folder, name)
    with open(path, "wb") as file:
        file.write(source)
    return path


def load_function() -> Any:
    name, file_name, base64 = os.environ.pop("KILN_MAP_FUNCTION").split("/", 2)
    source = binascii.a2b_base64(base64)
    module = ModuleType(os.path.splitext(file_name)[0])
    module.__file__ = save(file_name, source)
    sys.path.insert(0, os.path.dirname(module.__file__))
    sys.modules.setdefault(module.__name__, module)
    getattr(sys, "set_int_max_str_digits", int)(0)
    exec(compile(source, module.__file__, "exec", dont_inherit=True), vars(module))
    if not callable(found := getattr(module, name, None)):
        raise AttributeError(f"{file_name} has no function {name!r}")
    return found


def read_fraction(text: str) -> Any:
    """A float, unless that would lose some of it."""
    number = float(text)
    digits = text.lower().partition("e")[0].replace(".", "").strip("-0")
    if not digits or (len(digits) <= FLOAT_DIGITS and 0 < abs(number) < math.inf):
        return number
    from decimal import Decimal

    return Decimal(text)


def take_item() -> Any:
    return json.loads(os.environ.pop("KILN_MAP_ITEM"), parse_float=read_fraction)


def is_a(value: Any, module: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def is_news(labels: Any, table: Any) -> bool:
    """Whether a level of the table's index holds more than row numbers, or than one of its columns."""
    if labels.name is None:
        return labels.dtype.kind not in "iu"
    return not labels.to_series(index=table.index).equals(table.get(labels.name))


def with_labels(table: Any) -> Any:
    """Records have no index, and after a groupby that holds the keys."""
    levels = [n for n in range(table.index.nlevels) if is_news(table.index.get_level_values(n), table)]
    return table.reset_index(levels, allow_duplicates=True) if levels else table


def check_unique(labels: Any, what: str) -> None:
    if not labels.is_unique:
        label = labels[labels.duplicated()].tolist()[0]
        raise ValueError(f"the function returned {what} {label!r} twice, and a JSON object has each key once")


def simplify(value: Any) -> Any:
    if type(value).__name__ in ("NaTType", "NAType"):
        return None
    if is_a(value, "pandas", "DataFrame"):
        table = with_labels(value)
        check_unique(table.columns, "a DataFrame that has the column or index")
        return table.to_dict("records")
    if is_a(value, "pandas", "Series"):
        check_unique(value.index, "a Series that has the label")
        return value.to_dict()
    if hasattr(value, "isoformat"):
        return value.isoformat()
    if hasattr(value, "tolist"):
        return value.astype(str).tolist() if is_numpy_time(value) else value.tolist()
    if hasattr(value, "__dataclass_fields__"):
        return {name: getattr(value, name) for name in value.__dataclass_fields__}
    raise TypeError(f"the function returned a {type(value).__name__}, which JSON has no form for")


def is_numpy_time(value: Any) -> bool:
    return getattr(getattr(value, "dtype", None), "kind", "") in ("m", "M")


def write_key(key: Any) -> str:
    text = write(key)
    return text if text.startswith('"') else json.dumps(text)


def write(value: Any) -> str:
    if value is None or isinstance(value, (str, int)):
        return json.dumps(value)
    if isinstance(value, float):
        return json.dumps(value) if math.isfinite(value) else "null"
    if is_a(value, "decimal", "Decimal"):
        return str(value) if value.is_finite() else "null"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{write_key(key)}: {write(each)}" for key, each in value.items()) + "}"
    if isinstance(value, (list, tuple, set, frozenset)):
        return "[" + ", ".join(map(write, value)) + "]"
    return write(simplify(value))


def as_json(value: Any) -> str:
    if isinstance(value, CoroutineType):
        import asyncio

        loops[:] = loops or [asyncio.new_event_loop()]
        value = loops[0].run_until_complete(value)
    try:
        return json.dumps(value, allow_nan=False)
    except (TypeError, ValueError):
        pass
    return write(value)
