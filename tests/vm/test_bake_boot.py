"""Users' own roots boot, on kiln's kernel and on one that they name."""

import shutil
import time

import pytest
from bake_support import (
    bake,
    busybox_initrd,
    busybox_root,
    check_terminal,
    debian_kernel,
    disk_of,
    fingerprint,
    greeter_root,
    output_of,
    partitioned_disk_of,
    squashfs_of,
    start_sh,
    tarball_of,
    tool,
)

SILENCE_SECONDS = 60  # how long kiln waits for a guest that says nothing
SURVEY = "readlink /proc/1/exe; id -u; echo changed >/bin/new; cat /bin/new; rm /bin/ls; stat -c %a /tmp"
SURVEYED = ["/sbin/kiln-init", "0", "changed", "1777"]

FORMS = {
    "folder": lambda root: root,
    "tarball": lambda root: tarball_of(root, root.with_suffix(".tar.gz")),
    "disk": lambda root: disk_of(root, root.with_suffix(".img")),
    "ext2": lambda root: disk_of(root, root.with_suffix(".img"), "ext2"),
    "partitioned": lambda root: partitioned_disk_of(root, root.with_suffix(".img")),
    "squashfs": lambda root: squashfs_of(root, root.with_suffix(".img")),
}


@pytest.fixture
def busybox(tmp_path):
    return busybox_root(tmp_path / "busybox")


@pytest.fixture
def own_kernel(tmp_path, images):
    """Makes the options for Debian's kernel with an initrd that is not kiln's."""
    return lambda **how: (
        "--kernel",
        debian_kernel(images),
        "--initrd",
        busybox_initrd(tmp_path, images, **how),
    )


def refusal(kiln, *options) -> str:
    started = time.monotonic()
    said = start_sh(kiln, "true", *options).expect(125).err
    assert time.monotonic() - started < SILENCE_SECONDS
    return said


@pytest.mark.parametrize("form", ["folder", "tarball", "disk", "partitioned"])
def test_baked_busybox_boots_on_kilns_kernel_and_is_not_changed(kiln, busybox, form):
    image = bake(kiln, FORMS[form](busybox))
    before = fingerprint(image)
    assert output_of(kiln, SURVEY, "--rootfs", image) == SURVEYED
    assert fingerprint(image) == before


@pytest.mark.parametrize("form", ["folder", "ext2", "partitioned", "squashfs"])
def test_baked_busybox_boots_from_an_initrd_of_its_own_and_is_not_changed(kiln, busybox, own_kernel, form):
    image = bake(kiln, FORMS[form](busybox))
    before = fingerprint(image)
    arguments = ("--kernel-args", "root=/dev/vda2") if form == "partitioned" else ()
    assert output_of(kiln, SURVEY, "--rootfs", image, *own_kernel(), *arguments) == SURVEYED
    assert fingerprint(image) == before


def test_unbaked_root_boots_on_kilns_kernel(kiln, busybox):
    assert output_of(kiln, "test ! -e /sbin/kiln-init; echo fine", "--rootfs", busybox) == ["fine"]


def test_kilns_kernel_can_be_named(kiln, busybox, images):
    options = ("--rootfs", bake(kiln, busybox), "--kernel", debian_kernel(images))
    assert output_of(kiln, "grep -o one=two /proc/cmdline", *options, "--kernel-args", "one=two") == [
        "one=two"
    ]


@pytest.mark.parametrize(("static", "form"), [(False, "tarball"), (True, "folder")], ids=["musl", "static"])
def test_root_with_one_program_and_no_shell_runs_it(kiln, tmp_path, own_kernel, static, form):
    image = bake(kiln, FORMS[form](greeter_root(tmp_path / "greeter", static=static)))
    running = kiln.start("run", "--rootfs", image, *own_kernel(), "--", "/greet", "world")
    assert running.expect(0).out == b"hello, world\n"


def test_terminal_works_in_a_baked_root(kiln, terminal, busybox, own_kernel):
    check_terminal(kiln, terminal, "--rootfs", bake(kiln, busybox), *own_kernel())


def test_writes_go_to_the_disk_and_not_to_memory(kiln, busybox, own_kernel):
    options = ("--rootfs", bake(kiln, busybox), *own_kernel(), "--disk", "32M")
    assert "No space left" in start_sh(kiln, "dd if=/dev/zero of=/big bs=1M count=40", *options).expect(1).err


def test_baked_secret_does_not_lock_kiln_out(kiln, busybox):
    (kiln.folder / "key").write_text("a secret of enough letters\n")
    bake(kiln, busybox, "--secret-file", "key")
    assert output_of(kiln, "stat -c '%a %u' /etc/kiln/secret", "--rootfs", busybox) == ["600 0"]


@pytest.mark.parametrize("form", ["folder", "squashfs"])
def test_unbaked_root_on_an_own_kernel_is_named(kiln, busybox, own_kernel, form):
    said = refusal(kiln, "--rootfs", FORMS[form](busybox), *own_kernel())
    assert "has no supervisor" in said
    assert "kiln image bake" in said


@pytest.mark.parametrize(
    ("module", "option"),
    [("vsock", "CONFIG_VSOCKETS"), ("transport", "CONFIG_VIRTIO_VSOCKETS"), ("overlay", "CONFIG_OVERLAY_FS")],
)
def test_missing_option_is_named(kiln, busybox, own_kernel, module, option):
    said = refusal(kiln, "--rootfs", bake(kiln, busybox), *own_kernel(without=module))
    assert f"kernel lacks an option: {option}" in said


def test_images_modprobe_is_asked_for_the_vsock_transport(kiln, busybox, own_kernel, images):
    tool("cpio", "-id", cwd=busybox, input=debian_kernel(images).with_name("modules.cpio").read_bytes())
    (busybox / "sbin/modprobe").write_text('#!/bin/sh\nfor file in /modules/*"$2"*; do insmod $file; done\n')
    (busybox / "sbin/modprobe").chmod(0o755)
    options = ("--rootfs", bake(kiln, busybox), *own_kernel(without="transport"))
    assert output_of(kiln, "echo reached", *options) == ["reached"]


def test_disabled_controller_is_named(kiln, busybox):
    said = refusal(kiln, "--rootfs", busybox, "--kernel-args", "cgroup_disable=memory")
    assert "kernel lacks an option: CONFIG_MEMCG" in said


def test_kernel_that_needs_its_initrd_is_named(kiln, tmp_path, busybox, images):
    kernel = shutil.copy(debian_kernel(images), tmp_path)
    said = refusal(kiln, "--rootfs", bake(kiln, busybox), "--kernel", kernel)
    assert "cannot mount its root" in said
    assert "CONFIG_VIRTIO_BLK" in said


def test_rootfs_in_another_format_is_named(kiln):
    (kiln.folder / "root.qcow2").write_bytes(b"QFI\xfb\0\0\0\3")
    assert "qemu-img convert" in refusal(kiln, "--rootfs", "root.qcow2")
