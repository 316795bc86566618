"""The C examples, built as a user would build them."""

import os
import shlex
import subprocess
from pathlib import Path

import pytest
from cli_support import IS_NESTED, PROGRAM

EXAMPLES = Path(__file__).parents[2] / "docs/examples"


@pytest.mark.parametrize("library", ["libkiln.so", "libkiln.a"])
def test_library_exports_only_kiln_names(library):
    flags = ["--dynamic"] if library.endswith(".so") else []
    listing = subprocess.check_output(
        ["nm", "-g", "--defined-only", "-j", *flags, PROGRAM.parent / library], text=True
    )
    names = listing.split()
    assert "kiln_sandbox_create" in names
    assert [name for name in names if not name.startswith("kiln_")] == []


def build_and_run(name, tmp_path, images):
    env = {
        **os.environ,
        "PKG_CONFIG_PATH": str(PROGRAM.parent),
        "KILN_HOME": str(tmp_path),
        "KILN_IMAGES": str(images),
    }
    env.pop("KILN_HELPERS", None)
    flags = subprocess.check_output(["pkg-config", "--cflags", "--libs", "kiln"], env=env, text=True)
    subprocess.run(["cc", EXAMPLES / name, *shlex.split(flags), "-o", tmp_path / "example"], check=True)
    return subprocess.check_output([tmp_path / "example"], env=env, text=True, timeout=900).splitlines()


def test_copies_of_a_live_python_each_answer(tmp_path, images):
    lines = build_and_run("fork.c", tmp_path, images)
    assert sorted(lines) == [f"square of {n}: {n * n}" for n in (100, 200, 300)]
    assert list((tmp_path / "sandboxes").iterdir()) == []


def test_eight_vms_run_on_one_loop(tmp_path, images):
    lines = build_and_run("eight_vms.c", tmp_path, images)
    assert lines[-1] == f"total: {sum(range(8_000_000))}"
    assert len({line.split()[2] for line in lines[:-1]}) == 8
    assert list((tmp_path / "sandboxes").iterdir()) == []


def imports_of(*arguments):
    listing = subprocess.check_output(["nm", "--undefined-only", "-j", *arguments], text=True)
    return {name.partition("@")[0] for name in listing.split()}


@pytest.mark.skipif(IS_NESTED, reason="the outer VM has no object files")
def test_kilns_own_code_never_aborts():
    """The library cannot tell: llhttp may be compiled into it, and marks unreachable code with abort."""
    objects = [path for top in ("host", "protocol") for path in (PROGRAM.parent / "obj" / top).rglob("*.o")]
    assert imports_of(*objects) & {"posix_spawn", "abort"} == {"posix_spawn"}


def test_library_can_neither_exit_nor_print_nor_take_a_signal():
    imported = imports_of("--dynamic", PROGRAM.parent / "libkiln.so")
    assert "posix_spawn" in imported
    banned = {
        "exit",
        "_exit",
        "__assert_fail",
        "stdout",
        "stderr",
        "puts",
        "perror",
        "printf",
        "__printf_chk",
    }
    assert (
        imported & (banned | {"signal", "sigaction", "uv_spawn", "uv_signal_start", "chdir", "umask"})
        == set()
    )
