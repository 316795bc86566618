"""Starts the Python runner, whose modules arrive in the environment and are compiled when first needed."""

from __future__ import annotations

import os
import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType

PACKAGE = "kiln_cells"
PREFIX = "KILN_SOURCE_"


class Sources:
    def __init__(self) -> None:
        names = [name for name in os.environ if name.startswith(PREFIX)]
        self.texts = {f"{PACKAGE}.{name[len(PREFIX) :]}": os.environ.pop(name) for name in names}
        self.texts[PACKAGE] = ""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in self.texts:
            return None
        return ModuleSpec(name, self, is_package=name == PACKAGE)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__
        exec(compile(self.texts[name], f"<{name}>", "exec", dont_inherit=True), vars(module))


sys.meta_path.insert(0, Sources())
import_module(f"{PACKAGE}.runner").main()
