"""Fixtures that put the stand-in keeper in front of the real broker."""

import contextlib
import os
import random
import shlex
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest

HERE = Path(__file__).resolve().parent
sys.path += [str(HERE.parent), str(HERE.parent / "vm")]
pytest.register_assert_rewrite("broker")

# ruff: noqa: E402 - these need the lines above
from vm.conftest import images  # noqa: F401 - a fixture; first, so that it can prepare its own helper

# isort: split
import honest
import hostile
from broker import Broker
from cli_support import BUILD, Kiln
from link import MIB
from relay import RELAYS


@pytest.fixture(scope="session")
def stage(tmp_path_factory: pytest.TempPathFactory, images: Path) -> dict[str, str]:  # noqa: F811
    """The variables that select the stand-in keeper, and an alias of the base image for each script."""
    helpers, aliases = tmp_path_factory.mktemp("helpers"), tmp_path_factory.mktemp("images")
    real = BUILD / "libexec/kiln"
    for name in "kiln-init", "kiln-vsock":
        (helpers / name).symlink_to(real / name)
    command = [sys.executable, str(HERE / "keeper.py"), str(real / "kiln-keeper")]
    (helpers / "kiln-keeper").write_text(f"#!/bin/sh\nexec {shlex.join(command)}\n")
    (helpers / "kiln-keeper").chmod(0o755)

    (aliases / ".kernels").symlink_to(images / ".kernels")
    for name in "base", *honest.SCRIPTS, *hostile.SCRIPTS, *RELAYS:
        (aliases / name).mkdir()
        for part in "image.json", "root.img":
            (aliases / name / part).symlink_to(images / "base" / part)
    return {"KILN_HELPERS": str(helpers), "KILN_IMAGES": str(aliases)}


@pytest.fixture(scope="module")
def broker(tmp_path_factory: pytest.TempPathFactory, stage: dict[str, str]) -> Iterator[Broker]:
    folder = tmp_path_factory.mktemp("broker")
    opened = Broker(folder, {**os.environ, **stage, "KILN_HOME": str(folder / "home")})
    yield opened
    assert opened.close() == 0
    assert list(folder.glob("home/sandboxes/*")) == []


@pytest.fixture
def kiln(tmp_path: Path, stage: dict[str, str]) -> Iterator[Kiln]:
    with contextlib.closing(Kiln(tmp_path, Path(stage["KILN_IMAGES"]))) as program:
        program.env |= stage
        yield program


@pytest.fixture
def sample(tmp_path: Path) -> Path:
    """A folder of a few MiB. Its file `large` is many windows long, and partly compressible."""
    folder, chance = tmp_path / "sample", random.Random(0)
    (folder / "inner").mkdir(parents=True)
    (folder / "large").write_bytes(
        chance.randbytes(2 * MIB).hex().encode() + bytes(MIB) + chance.randbytes(MIB)
    )
    for number in range(20):
        (folder / f"inner/{number}").write_bytes(chance.randbytes(number**3))
    (folder / "link").symlink_to("inner/3")
    return folder


@pytest.fixture
def contents() -> Callable[[Path], dict]:
    def describe(path: Path) -> tuple:
        held = path.readlink() if path.is_symlink() else path.is_dir() or path.read_bytes()
        return path.lstat().st_mode, path.lstat().st_mtime_ns, hash(held)

    return lambda folder: {path.relative_to(folder): describe(path) for path in [folder, *folder.rglob("*")]}
