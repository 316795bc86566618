"""Shows a value in each format that it has."""

from __future__ import annotations

import sys
from types import SimpleNamespace

from . import wire

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

MAX_TABLE_CELLS = 200_000  # of a table that is sent as data too
MAX_JSON_CHARACTERS = 1 << 20  # of a list or dict that is sent as JSON too

TYPES = {
    "text/plain": "text",
    "text/html": "html",
    "text/markdown": "markdown",
    "image/svg+xml": "svg",
    "image/png": "png",
    "image/jpeg": "jpeg",
    "application/pdf": "pdf",
    "text/latex": "latex",
    "application/json": "json",
    "application/javascript": "javascript",
}
IN_BASE64 = ("png", "jpeg", "pdf")


def text_of(value: Any, convert: Callable[[Any], str] = repr) -> str:
    try:
        return convert(value)
    except Exception as error:
        return f"<{type(value).__name__} whose {convert.__name__}() raises {type(error).__name__}>"


def base64_of(data: Any) -> str:
    from binascii import b2a_base64

    return "".join(data.split()) if isinstance(data, str) else b2a_base64(data, newline=False).decode()


def plain(value: Any) -> Any:
    """The nearest that JSON has."""
    if value is None or isinstance(value, (str, int)):
        return value
    if isinstance(value, float):
        return value if value - value == 0 else None
    if isinstance(value, dict):
        return {str(plain(key)): plain(item) for key, item in value.items()}
    if isinstance(value, (list, tuple, set)):
        return [plain(item) for item in value]
    if isinstance(value, bytes):
        return base64_of(value)
    if type(value).__name__ in ("NaTType", "NAType"):
        return None
    if hasattr(value, "isoformat"):
        return value.isoformat()
    if type(value).__module__.startswith("numpy") and hasattr(value, "dtype"):
        is_exotic = value.dtype.kind in "mMc" or value.dtype.char == "g"
        return plain((value.astype(str) if is_exotic else value).tolist())
    return str(value)


def json_of(value: Any) -> str:
    import json

    return json.dumps(plain(value), separators=(",", ":"))


def from_bundle(bundle: dict[str, Any]) -> dict[str, str]:
    formats = {}
    for mime_type, data in bundle.items():
        name = TYPES.get(mime_type)
        if name in IN_BASE64:
            formats[name] = base64_of(data)
        elif name == "json":
            formats[name] = json_of(data)
        elif name:
            formats[name] = data.decode(errors="replace") if isinstance(data, bytes) else str(data)
    extra = {mime_type: data for mime_type, data in bundle.items() if mime_type not in TYPES}
    return {**formats, "extra": json_of(extra)} if extra else formats


def ask(value: Any, method: str, **arguments: Any) -> Any:
    """What one of its _repr_*_ methods gives. It is looked up on the class, as a proxy has any attribute."""
    if not callable(getattr(type(value), method, None)):
        return None
    try:
        data = getattr(value, method)(**arguments)
    except NotImplementedError:
        return None
    except Exception as error:
        print(f"{type(value).__name__}.{method} failed: {error!r}", file=sys.stderr)
        return None
    return data[0] if isinstance(data, tuple) and len(data) == 2 else data  # with its metadata


def is_a(value: Any, module: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def as_json(value: Any, text: str) -> dict[str, str]:
    import json

    try:
        return {"json": json.dumps(value, allow_nan=False)} if len(text) <= MAX_JSON_CHARACTERS else {}
    except (TypeError, ValueError, RecursionError):
        return {}


def formats_of(value: Any) -> dict[str, str]:
    if type(value) in (str, int, float, bool):
        return {"text": text_of(value, str)}
    if is_a(value, "matplotlib.figure", "Figure"):
        from . import backend

        return backend.formats_of(value)

    bundle = dict(ask(value, "_repr_mimebundle_", include=None, exclude=None) or {})
    for mime_type, name in TYPES.items():
        is_wanted = mime_type not in bundle and not (name == "jpeg" and "image/png" in bundle)
        data = ask(value, f"_repr_{name}_") if is_wanted and name != "text" else None
        if data is not None:
            bundle[mime_type] = data
    formats = from_bundle(bundle)
    if "text" not in formats:
        formats["text"] = text_of(value)
    if type(value) in (list, dict):
        formats.update(as_json(value, formats["text"]))
    if is_a(value, "pandas", "DataFrame") and value.size <= MAX_TABLE_CELLS:
        formats["data"] = json_of({name: column.tolist() for name, column in value.items()})
    return formats


def send(formats: dict[str, str], kind: str = "display") -> None:
    wire.flush()
    wire.send({"shows": kind, **formats})


def show(value: Any, kind: str = "display") -> None:
    send(formats_of(value), kind)


def display(*values: Any, raw: bool = False, display_id: Any = None, **ignored: Any) -> Any:
    """Shows each value. With raw=True each is a dict of data by MIME type."""
    for value in values:
        send(from_bundle(value) if raw else formats_of(value))
    return SimpleNamespace(display=display, update=display) if display_id else None
