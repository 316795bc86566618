"""Fixtures for tests of the kiln program."""

import contextlib
import os
import subprocess
from collections.abc import Iterator
from pathlib import Path

import pytest

pytest.register_assert_rewrite("cli_support", "build_support")

from build_support import builder  # noqa: E402, F401 - a fixture
from cli_support import PROGRAM, Kiln, Terminal  # noqa: E402 - must follow the rewrite


@pytest.fixture(scope="session")
def images() -> Path:
    """The user's own folder, so that the image is built once while each test has a home of its own."""
    data = os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share"
    home = os.environ.get("KILN_HOME") or Path(data, "kiln")
    folder = Path(os.environ.get("KILN_IMAGES") or Path(home, "images")).absolute()
    subprocess.run([PROGRAM, "image", "prepare"], env={**os.environ, "KILN_IMAGES": str(folder)}, check=True)
    return folder


@pytest.fixture
def kiln(tmp_path: Path, images: Path) -> Iterator[Kiln]:
    """Every test that uses this also checks that no sandbox's files are left."""
    with contextlib.closing(Kiln(tmp_path, images)) as driver:
        yield driver
        assert driver.sandboxes() == []


@pytest.fixture
def bare_kiln(tmp_path: Path) -> Iterator[Kiln]:
    """A kiln that has no images, and so can start no VM."""
    with contextlib.closing(Kiln(tmp_path, tmp_path / "images")) as driver:
        yield driver


@pytest.fixture
def terminal() -> Iterator[Terminal]:
    with contextlib.closing(Terminal()) as opened:
        yield opened
