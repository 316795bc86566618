"""Lets a test import packages that `make clients` has installed from tests/sdk/pins."""

import sys

import pytest
from cli_support import BUILD


def use_pinned(name: str) -> None:
    folders = list(BUILD.glob(f"clients/{name}/lib/python3.*/site-packages"))
    if not folders:
        pytest.exit(f"the packages of tests/sdk/pins/{name}.txt are missing; 'make clients' installs them")
    sys.path.insert(0, str(folders[0]))
    # pytest has loaded the system's attrs, which may be too old for them.
    for loaded in [each for each in sys.modules if each.partition(".")[0] in ("attr", "attrs")]:
        del sys.modules[loaded]
