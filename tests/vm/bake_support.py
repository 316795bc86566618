"""Makes the roots, disks and initrds that the tests of baking start from, out of Debian's packages."""

import hashlib
import io
import os
import shutil
import subprocess
import tarfile
from pathlib import Path

from cli_support import BUILD, ROOT, Kiln, Running, Terminal

HELPERS = BUILD / "libexec/kiln"
MIB = 1 << 20
GREETER = '#include <stdio.h>\nint main(int argc, char **argv) { printf("hello, %s\\n", argv[argc - 1]); }'


def tool(*command: str | Path, **options) -> bytes:
    environment = {**os.environ, "PATH": os.environ["PATH"] + ":/usr/sbin:/sbin"}
    done = subprocess.run(command, capture_output=True, env=environment, **options)
    assert done.returncode == 0, (done.stdout + done.stderr).decode(errors="replace")[-2000:]
    return done.stdout


def debian_tarball(name: str, *options: str) -> Path:
    """Kept under the build folder, as it takes a download."""
    tarball = BUILD / "test-roots" / f"{name}.tar"
    tool(ROOT / "tests/support/debian-root", tarball, *options)
    return tarball


def systemd_tarball() -> Path:
    return debian_tarball("systemd", "--variant=essential", "--include=systemd-sysv")


def busybox_root(root: Path) -> Path:
    """BusyBox alone: no /dev, /proc, /etc or /tmp."""
    (root / "sbin").mkdir(parents=True)
    (root / "bin").mkdir()
    busybox = root / "bin/busybox"
    with tarfile.open(debian_tarball("busybox", "--variant=extract", "--include=busybox-static")) as packages:
        busybox.write_bytes(packages.extractfile("./bin/busybox").read())
    busybox.chmod(0o755)
    for applet in set(tool(busybox, "--list").decode().split()) - {"busybox"}:
        (root / "bin" / applet).symlink_to("busybox")
    (root / "sbin/init").symlink_to("/bin/busybox")
    return root


def greeter_root(root: Path, *, static: bool) -> Path:
    """One program, /greet, and unless that is static, musl to run it."""
    root.mkdir()
    tool("musl-gcc", *["-static"] * static, "-xc", "-", "-o", root / "greet", input=GREETER.encode())
    if not static:
        (root / "lib").mkdir()
        shutil.copy("/lib/ld-musl-x86_64.so.1", root / "lib")
    return root


def tarball_of(root: Path, tarball: Path) -> Path:
    """Compressed as its name says."""
    tool("tar", "--create", "--auto-compress", "--owner=0", "--group=0", "-f", tarball, "-C", root, ".")
    return tarball


def disk_of(root: Path, disk: Path, kind: str = "ext4", size: str = "16M") -> Path:
    tool("mke2fs", "-q", "-t", kind, "-d", root, disk, size)
    return disk


def squashfs_of(root: Path, disk: Path) -> Path:
    tool("gensquashfs", "--quiet", "--all-root", "--compressor", "zstd", "--pack-dir", root, disk)
    return disk


SECOND_PARTITION_BYTES = 5 * MIB


def partitioned_disk_of(root: Path, disk: Path, label: str = "gpt") -> Path:
    """The root is the second partition, after an empty file system."""
    with disk.open("wb") as file:
        file.truncate(24 * MIB)
    tool("sfdisk", "--quiet", disk, input=f"label: {label}\n1MiB,4MiB\n5MiB,16MiB\n".encode())
    tool("mke2fs", "-qF", "-t", "ext2", "-E", f"offset={MIB},nodiscard", disk, "4M")
    tool("mke2fs", "-qF", "-t", "ext4", "-E", f"offset={5 * MIB},nodiscard", "-d", root, disk, "16M")
    return disk


INITRD_SCRIPT = """#!/bin/sh
mount -t devtmpfs devtmpfs /dev
mount -t proc proc /proc
for module in /modules/*; do insmod $module; done
for word in $(cat /proc/cmdline); do
    case $word in root=*) root=${word#*=} ;; init=*) init=${word#*=} ;; esac
done
mount -o ro $root /root
umount /proc /dev
exec switch_root /root $init
"""


def debian_kernel(images: Path) -> Path:
    return images / ".kernels/debian/vmlinux"


def busybox_initrd(folder: Path, images: Path, without: str | None = None) -> Path:
    """Does what a distribution's would for Debian's kernel, with all but the modules named *`without`*."""
    root = busybox_root(folder / "initrd")
    for name in ("dev", "proc", "root"):
        (root / name).mkdir()
    tool("cpio", "-id", cwd=root, input=debian_kernel(images).with_name("modules.cpio").read_bytes())
    for module in root.glob(f"modules/*{without}*") if without else ():
        module.unlink()
    (root / "init").write_text(INITRD_SCRIPT)
    (root / "init").chmod(0o755)
    initrd = folder / "initrd.cpio"
    initrd.write_bytes(tool("cpio", "-o", "-Hnewc", "-R0:0", cwd=root, input=tool("find", ".", cwd=root)))
    initrd.chmod(0o644)
    return initrd


def bake(kiln: Kiln, source: Path, *options: str | Path) -> Path:
    kiln.start("image", "bake", *options, source).expect(0)
    return source


def start_sh(kiln: Kiln, script: str, *options: str | Path, **popen) -> Running:
    return kiln.start("run", *options, "--", "sh", "-ec", script, **popen)


def output_of(kiln: Kiln, script: str, *options: str | Path) -> list[str]:
    return start_sh(kiln, script, *options).expect(0).out.decode().splitlines()


def check_terminal(kiln: Kiln, terminal: Terminal, *options: str | Path) -> None:
    terminal.resize(31, 97)
    script = 'tty; stty size; read line; echo "got $line"; exit 3'
    running = start_sh(kiln, script, "-t", *options, **terminal.as_stdio())
    terminal.expect("/dev/pts/")
    terminal.expect("31 97")
    terminal.type("keys\r")
    terminal.expect("got keys")
    running.expect(3)


def fingerprint(path: Path) -> dict[str, tuple]:
    """Of a file or a tree: all that reading it leaves alone, but for times."""
    found = {}
    for entry in [path, *path.rglob("*")]:
        status = entry.lstat()
        if entry.is_symlink():
            contents = os.readlink(entry)
        else:
            contents = hashlib.sha256(entry.read_bytes()).hexdigest() if entry.is_file() else None
        found[str(entry.relative_to(path))] = (status.st_mode, status.st_uid, status.st_gid, contents)
    return found


def add_member(archive: tarfile.TarFile, name: str, data: bytes = b"", **fields) -> None:
    member = tarfile.TarInfo(name)
    member.size = len(data)
    for field, value in fields.items():
        setattr(member, field, value)
    archive.addfile(member, io.BytesIO(data))
