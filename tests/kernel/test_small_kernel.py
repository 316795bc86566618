"""A baked image works with no initramfs on a kernel that has only the options in docs/baking.md."""

import contextlib
import random
import re
import subprocess
import sys
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "vm"))

from bake_support import (
    HELPERS,
    bake,
    busybox_root,
    check_terminal,
    disk_of,
    output_of,
    squashfs_of,
    start_sh,
    tool,
)
from cli_support import BUILD, ROOT, Kiln, Terminal, wait_until

KERNEL = BUILD / "test-kernel"


def is_built() -> bool:
    listed = re.search(r"kconfig\n(.*?)\n\n", (ROOT / "docs/baking.md").read_text(), re.DOTALL)[1]
    built = KERNEL / "options"
    return built.exists() and set(built.read_text().split()) == set(re.findall(r"CONFIG_\w+=y", listed))


pytestmark = pytest.mark.skipif(not is_built(), reason="'make test-kernel' builds the kernel that this needs")


@pytest.fixture
def kiln(tmp_path):
    """It has no images, so nothing of kiln's own kernel can take part."""
    with contextlib.closing(Kiln(tmp_path, tmp_path / "images")) as driver:
        yield driver
        assert driver.sandboxes() == []


@pytest.fixture
def root(tmp_path):
    return busybox_root(tmp_path / "root")


@pytest.fixture
def vm(kiln, root):
    return ("--kernel", KERNEL / "bzImage", "--rootfs", bake(kiln, disk_of(root, root.with_suffix(".img"))))


def test_commands_and_scripts_run_as_any_user(kiln, vm):
    script = """
        id -u; ls /sys/block
        printf '#!/bin/sh\\necho script' >/tmp/script; chmod +x /tmp/script; /tmp/script | cat
    """
    assert output_of(kiln, script, *vm, "--user", "1000") == ["1000", "vda", "vdb", "script"]


def test_terminal_works(kiln, vm):
    with contextlib.closing(Terminal()) as terminal:
        check_terminal(kiln, terminal, *vm)


def test_files_go_in_and_out(kiln, vm):
    data = random.randbytes(3 << 20)
    (kiln.folder / "in").write_bytes(data)
    start_sh(kiln, "mkdir /out; cat /in /in >/out/twice", *vm, "--put", "in:/in", "--get", "/out").expect(0)
    assert (kiln.folder / "out/twice").read_bytes() == data * 2


@pytest.mark.parametrize(
    ("script", "limit", "status", "reason"),
    [
        ("exec tail /dev/zero", ("--memory", "128M"), 137, "out_of_memory"),
        ("while :; do :; done", ("--cpu-time", "500ms"), 137, "cpu_time"),
        ("sleep 600", ("--timeout", "1"), 124, "timeout"),
        ("for i in $(seq 30); do sleep 60 & done", ("--max-processes", "10"), 2, "exited"),
    ],
)
def test_limits_hold(kiln, vm, script, limit, status, reason):
    start_sh(kiln, script, *vm, *limit, "--report", "report.json").expect(status)
    assert kiln.report()["reason"] == reason


@pytest.mark.parametrize(("readonly", "kept"), [("off", b"written\n"), ("on", b"")])
def test_vm_started_by_hand_writes_to_its_image_if_it_can(kiln, vm, readonly, kept):
    disk = vm[-1].rename(kiln.folder / "root.img")
    machine = f"""qemu-system-x86_64 -m 128M -nodefaults -display none -serial file:console
        -machine pc,accel=tcg,memory-backend=ram -object memory-backend-memfd,id=ram,size=128M,share=on
        -chardev socket,id=vsock,path=qemu.sock -device vhost-user-vsock-pci,chardev=vsock
        -drive file=root.img,format=raw,if=virtio,readonly={readonly}""".split()
    with contextlib.ExitStack() as stack:

        def start(*command):
            stack.callback(stack.enter_context(subprocess.Popen(command, cwd=kiln.folder)).kill)

        start(HELPERS / "kiln-vsock", "qemu.sock", "kiln.sock")
        wait_until((kiln.folder / "qemu.sock").exists, "the device listens")
        start(*machine, "-kernel", KERNEL / "bzImage", "-append", "console=ttyS0 root=/dev/vda")
        assert output_of(kiln, "echo written >/new; sync; cat /new", "--attach", "kiln.sock") == ["written"]
    tool("sh", "-c", "e2fsck -p root.img; test $? -le 1", cwd=kiln.folder)  # replays the journal
    assert tool("debugfs", "-R", "cat /new", disk) == kept


def test_elf_kernel_without_pvh_is_named(kiln, root):
    options = ("--kernel", KERNEL / "vmlinux", "--rootfs", bake(kiln, root))
    assert "CONFIG_PVH" in start_sh(kiln, "true", *options).expect(125).err


def test_root_that_the_kernel_cannot_read_is_named(kiln, root):
    options = (
        "--kernel",
        KERNEL / "bzImage",
        "--rootfs",
        squashfs_of(bake(kiln, root), kiln.folder / "root"),
    )
    assert "the root's file system" in start_sh(kiln, "true", *options).expect(125).err
