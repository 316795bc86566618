"""What images/bake and images/to-disk do to files, run as a user who is not root. No VM starts."""

import os
import re
import shutil
import signal
import subprocess
import tarfile
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pytest
from bake_support import (
    HELPERS,
    MIB,
    SECOND_PARTITION_BYTES,
    add_member,
    disk_of,
    fingerprint,
    partitioned_disk_of,
    squashfs_of,
    tarball_of,
    tool,
)
from cli_support import PATIENCE_SECONDS, Process, Running, wait_until

USER = {"user": 54321, "group": 54321, "extra_groups": []} if os.getuid() == 0 else {}
SUPERVISOR = b"the supervisor\n" * 5000
WANTED_UNIT = "etc/systemd/system/multi-user.target.wants/kiln-init.service"
AWKWARD = "-a \"b\" 'c' $(d) e?offset=1 f:g"
CAPABILITY = "\x01\0\0\x02\0\x20" + "\0" * 14


class Bench:
    """The user's folder, and beside it the scripts, which the checkout may hide from that user."""

    def __init__(self, top: Path) -> None:
        top.chmod(0o755)
        self.top = top
        self.scripts = Path(shutil.copytree(HELPERS / "images", top / "images"))
        self.supervisor = top / "supervisor"
        self.supervisor.write_bytes(SUPERVISOR)
        tool("chmod", "-R", "a+rX", top)
        self.folder = top / "work"
        self.folder.mkdir()

    def hand_over(self) -> None:
        if USER:
            tool("chown", "-hR", "--from=0", "{user}:{group}".format(**USER), self.folder)

    def start(self, script: str, *args: str | Path) -> Running:
        self.hand_over()
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        command = [self.scripts / script, *args]
        return Running(command, cwd=self.folder, env={}, start_new_session=True, **pipes, **USER)

    def bake(self, source: str | Path, mode: str = "init", output: str = "", secret: str = "") -> Running:
        return self.start("bake", self.supervisor, mode, source, output, secret)

    def state(self) -> dict:
        self.hand_over()
        return fingerprint(self.folder)

    def root(self, *, systemd: bool = False) -> Path:
        root = self.folder / "root"
        (root / "usr/sbin").mkdir(parents=True)
        (root / "sbin").symlink_to("usr/sbin")
        if systemd:
            (root / "usr/lib/systemd").mkdir(parents=True)
            (root / "usr/lib/systemd/systemd").write_text("systemd")
            (root / "usr/sbin/init").symlink_to("/usr/lib/systemd/systemd")
        else:
            (root / "usr/sbin/init").write_text("former")
        return root

    def opened(self, image: Path) -> Path:
        """An image's files, in a folder. A disk must be clean."""
        if image.is_dir():
            return image
        root = Path(tempfile.mkdtemp(dir=self.top))
        if ".tar" in image.name:
            tool("tar", "-xpf", image, "-C", root)
        elif image.suffix == ".squashfs":
            tool("rdsquashfs", "--quiet", "--chmod", "--unpack-path", "/", "--unpack-root", root, image)
        else:
            volume = root.with_suffix(".ext")
            volume.write_bytes(image.read_bytes()[SECOND_PARTITION_BYTES * (image.suffix == ".parts") :])
            tool("e2fsck", "-fn", volume)
            tool("debugfs", "-R", f"rdump / {root}", volume)
        return root


@pytest.fixture
def bench() -> Iterator[Bench]:
    with tempfile.TemporaryDirectory() as top:
        yield Bench(Path(top))


FORMS = {
    "folder": lambda root: root,
    "tar": lambda root: tarball_of(root, root.with_suffix(".tar")),
    "ext4": lambda root: disk_of(root, root.with_suffix(".img")),
    "ext2": lambda root: disk_of(root, root.with_suffix(".img"), "ext2"),
    "ext3": lambda root: disk_of(root, root.with_suffix(".img"), "ext3"),
    "gpt": lambda root: partitioned_disk_of(root, root.with_suffix(".parts")),
    "dos": lambda root: partitioned_disk_of(root, root.with_suffix(".parts"), "dos"),
    "squashfs": lambda root: squashfs_of(root, root.with_suffix(".squashfs")),
}
main_forms = pytest.mark.parametrize("form", ["folder", "tar", "ext4"])


def inode(disk: Path, path: str) -> str:
    return " ".join(tool("debugfs", "-R", f"stat {path}", disk).decode().split())


def write_rich_tarball(path: Path, prefix: str) -> Path:
    """With an empty prefix it is as `docker export` writes one."""
    with tarfile.open(path, "w", format=tarfile.PAX_FORMAT) as archive:
        for name in ["."] * bool(prefix) + [prefix + name for name in ("sbin", "dev", "home")]:
            add_member(archive, name, type=tarfile.DIRTYPE, mode=0o555, mtime=1000)
        add_member(archive, prefix + "sbin/init", b"many names", mode=0o755)
        add_member(archive, prefix + "sbin/sh", type=tarfile.LNKTYPE, linkname=prefix + "sbin/init")
        add_member(archive, prefix + "dev/null", type=tarfile.CHRTYPE, devmajor=1, devminor=3, mode=0o666)
        add_member(archive, prefix + "home/locked", b"locked", mode=0, uid=1000, gid=70000, mtime=2000)
        add_member(archive, prefix + "home/new\nline", type=tarfile.SYMTYPE, linkname="/nowhere", uid=7)
        for name in ("cafe\u0301", "caf\xe9", os.fsdecode(b"caf\xe9")):
            add_member(archive, f"{prefix}home/{name}")
        xattrs = {"SCHILY.xattr.security.capability": CAPABILITY, "SCHILY.xattr.user.note": "kept"}
        add_member(archive, prefix + "home/ping", b"ping", mode=0o4755, uid=5, pax_headers=xattrs)
    return path


@pytest.mark.parametrize("form", FORMS)
def test_supervisor_becomes_init_and_the_former_one_is_kept(bench, form):
    image = FORMS[form](bench.root())
    (bench.folder / "key").write_text("a secret of enough letters")
    names = set(bench.folder.iterdir())
    said = bench.bake(image.name, secret="key").expect(0).out.decode()

    root = bench.opened(image)
    assert (root / "sbin").is_symlink()
    assert (root / "sbin/init").read_bytes() == (root / "usr/sbin/kiln-init").read_bytes() == SUPERVISOR
    assert (root / "sbin/init.before-kiln").read_text() == "former"
    assert (root / "etc/kiln/secret").read_text() == "a secret of enough letters"
    modes = {"sbin/kiln-init": 0o755, "etc/kiln/secret": 0o600, "tmp": 0o777}
    modes |= dict.fromkeys(("dev", "proc", "sys", "run"), 0o755)
    assert {name: (root / name).stat().st_mode & 0o777 for name in modes} == modes
    assert f"kiln run --rootfs {image}" in said
    assert ("root=/dev/vda2" in said) == (form in ("gpt", "dos"))
    assert set(bench.folder.iterdir()) == names


@main_forms
def test_baking_again_switches_the_mode_and_updates_the_supervisor(bench, form):
    image = FORMS[form](bench.root(systemd=True))
    (bench.folder / "key").write_text("a secret of enough letters")
    assert b"--service" in bench.bake(image, secret="key").expect(0).out
    bench.bake(image).expect(0)

    bench.supervisor.write_bytes(b"newer")
    bench.bake(image, "service").expect(0)
    assert b"secret" in bench.bake(image, "service").expect(0).out
    root = bench.opened(image)
    assert sorted(os.listdir(root / "sbin")) == ["init", "kiln-init"]
    assert os.readlink(root / "sbin/init") == "/usr/lib/systemd/systemd"
    assert (root / "sbin/kiln-init").read_bytes() == b"newer"
    assert (root / "etc/kiln/secret").exists()
    unit = root / os.readlink(root / WANTED_UNIT).lstrip("/")
    assert "ExecStart=/sbin/kiln-init --service" in unit.read_text()

    bench.bake(image).expect(0)
    root = bench.opened(image)
    assert (root / "sbin/init").read_bytes() == b"newer"
    assert os.readlink(root / "sbin/init.before-kiln") == "/usr/lib/systemd/systemd"
    assert list(root.rglob("kiln-init.service")) == []


@main_forms
@pytest.mark.parametrize("climb", ["", "../" * 30])
def test_symlinks_lead_into_the_image_and_never_to_the_host(bench, form, climb):
    outside = bench.folder / f"outside {AWKWARD}"
    outside.mkdir()
    root = bench.folder / "root"
    root.mkdir()
    (root / "sbin").symlink_to(f"{climb}{outside}")
    image = FORMS[form](root)
    bench.bake(image).expect(0)
    assert list(outside.iterdir()) == []
    assert (bench.opened(image) / outside.relative_to("/") / "kiln-init").read_bytes() == SUPERVISOR


@main_forms
def test_output_gets_the_result_and_awkward_names_stay_text(bench, form):
    image = FORMS[form](bench.root())
    source = image.rename(image.with_stem(AWKWARD))
    (bench.folder / f"{AWKWARD} key").write_text("a secret of enough letters")
    bench.hand_over()
    before = fingerprint(source)
    output = source.with_stem(f"{AWKWARD} baked")
    bench.bake(source.name, output=output.name, secret=f"{AWKWARD} key").expect(0)
    bench.start("to-disk", output.name, f"{AWKWARD} disk", "baked").expect(0)
    assert fingerprint(source) == before
    assert (bench.opened(output) / "sbin/init").read_bytes() == SUPERVISOR


@pytest.mark.parametrize("suffix", ["gz", "xz", "zst", "bz2"])
def test_compressed_tarball_stays_so(bench, suffix):
    tarball = tarball_of(bench.root(), bench.folder / f"root.tar.{suffix}")
    magic = tarball.read_bytes()[:2]
    bench.bake(tarball).expect(0)
    assert tarball.read_bytes()[:2] == magic
    assert (bench.opened(tarball) / "sbin/init").read_bytes() == SUPERVISOR


@pytest.mark.parametrize("prefix", ["./", ""])
def test_tarball_keeps_what_only_root_could_unpack(bench, prefix):
    tarball = write_rich_tarball(bench.folder / "root.tar", prefix)

    def describe() -> dict:
        fields = ("type", "mode", "uid", "gid", "mtime", "size", "linkname", "devmajor", "devminor")
        with tarfile.open(tarball) as archive:
            return {
                member.name: {field: getattr(member, field) for field in fields}
                | {key: value for key, value in member.pax_headers.items() if "xattr" in key}
                for member in archive
            }

    before = describe()
    bench.bake(tarball).expect(0)
    after = describe()
    for name in before:
        assert "sbin" in name or name == "." or after[name] == before[name]
    assert after[prefix + "sbin/init.before-kiln"] == before[prefix + "sbin/init"]
    assert after[prefix + "sbin/sh"]["linkname"] == prefix + "sbin/init.before-kiln"
    assert after[prefix + "sbin"]["mode"] == 0o555
    assert [after[prefix + "tmp"][field] for field in ("mode", "uid", "gid")] == [0o1777, 0, 0]
    assert after[prefix + "sbin/kiln-init"]["uid"] == 0


def test_full_folder_on_a_disk_is_enlarged(bench):
    root = bench.root()
    for number in range(80):  # with the other names, exactly one block of 1 KiB
        (root / f"usr/sbin/{number:04}").touch()
    disk = disk_of(root, bench.folder / "root.img", "ext2")
    bench.bake(disk).expect(0)
    assert (bench.opened(disk) / "sbin/init.before-kiln").read_text() == "former"


@main_forms
@pytest.mark.parametrize(
    ("mode", "obstacle", "complaint"),
    [
        ("service", lambda root: None, "has no systemd"),
        ("init", lambda root: (root / "tmp").symlink_to("tmp"), "loop of symlinks"),
        ("init", lambda root: (root / "etc/kiln/secret").mkdir(parents=True), "is a folder"),
    ],
)
def test_failed_bake_leaves_everything_as_it_was(bench, form, mode, obstacle, complaint):
    root = bench.root()
    obstacle(root)
    image = FORMS[form](root)
    (bench.folder / "key").write_text("a secret of enough letters")
    before = bench.state()
    assert complaint in bench.bake(image, mode, secret="key").expect(1).err
    assert bench.state() == before


def test_full_disk_is_named_and_left_as_it_was(bench):
    disk = disk_of(bench.root(), bench.folder / "root.img", "ext2", "1M")
    bench.supervisor.write_bytes(b"x" * 2 * MIB)
    before = bench.state()
    assert "resize2fs" in bench.bake(disk).expect(1).err
    assert bench.state() == before


def test_output_that_would_lose_files_is_refused(bench):
    root = bench.root()
    (bench.folder / "taken").mkdir()
    (bench.folder / "taken/file").touch()
    before = bench.state()
    assert "exists" in bench.bake(root, output="taken").expect(1).err
    assert "is inside" in bench.bake(root, output="root/baked").expect(1).err
    assert bench.state() == before


def write_tarball_of_files(path: Path, *names: str) -> None:
    with tarfile.open(path, "w") as archive:
        for name in names:
            add_member(archive, name, b"x" * 2000)


def write_cut_tarball(path: Path) -> None:
    write_tarball_of_files(path, "file")
    os.truncate(path, 1024)


@pytest.mark.parametrize(
    ("write", "complaint"),
    [
        (lambda path: path.write_bytes(b"QFI\xfb\0\0\0\3"), "qcow2 .*qemu-img convert"),
        (lambda path: path.write_bytes(b"KDMV\1"), "vmdk .*qemu-img convert"),
        (lambda path: path.write_bytes(tool("gzip", input=bytes(MIB))), "no tarball.*decompress"),
        (lambda path: path.write_text("FROM debian"), "not a root file system.*give a folder"),
        (lambda path: path.touch(), "not a root file system"),
        (lambda path: None, "does not exist"),
        (write_cut_tarball, "cannot unpack.*check that it is whole"),
        (lambda path: write_tarball_of_files(path, "manifest.json", "repositories"), "docker export"),
        (lambda path: write_tarball_of_files(path, "top/etc/a", "top/usr/b"), "inside the folder top"),
    ],
)
def test_what_is_no_root_is_refused_with_a_remedy(bench, write, complaint):
    write(bench.folder / "given")
    before = bench.state()
    assert re.search(complaint, bench.bake("given").expect(1).err, re.DOTALL)
    assert re.fullmatch(f".*{complaint}.*\n", bench.start("to-disk", "given", "disk").expect(1).err)
    assert bench.state() == before


@pytest.mark.parametrize("script", ["bake", "to-disk"])
@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_sigterm_leaves_no_file_or_process(bench, script, send):
    tarball = bench.folder / "root.tar"
    write_tarball_of_files(tarball, *(f"files/{number}" for number in range(10_000)))
    before = bench.state()
    running = bench.bake(tarball) if script == "bake" else bench.start(script, tarball, "disk")
    wait_until(lambda: any(bench.folder.glob(".*/root/files")), "it unpacks")
    started = Process(running.pid).descendants()
    send(running.pid, signal.SIGTERM)
    assert running.wait(PATIENCE_SECONDS) == -signal.SIGTERM
    assert started
    wait_until(lambda: not any(process.is_alive() for process in started), "its processes are gone")
    assert running.finish().err == ""
    assert bench.state() == before


@pytest.mark.parametrize("form", ["ext4", "gpt", "squashfs"])
def test_nothing_is_made_of_a_raw_disk(bench, form):
    disk = FORMS[form](bench.root())
    before = bench.state()
    bench.start("to-disk", disk, "disk").expect(0)
    assert bench.state() == before


@pytest.mark.parametrize("form", ["folder", "tar", "ext4", "gpt"])
def test_root_that_must_be_baked_is_refused_until_it_is(bench, form):
    image = FORMS[form](bench.root())
    assert "kiln image bake" in bench.start("to-disk", image, "disk", "baked").expect(1).err
    assert not (bench.folder / "disk").exists()
    bench.bake(image).expect(0)
    bench.start("to-disk", image, "disk", "baked").expect(0)


def test_disk_of_a_folder_gives_the_users_files_to_root(bench):
    root = bench.root()
    for number in range(3000):
        (root / f"usr/{number}").touch()
    if USER:
        os.chown(root / "usr/0", 33, 44)
    bench.start("to-disk", root, "disk").expect(0)
    disk = bench.folder / "disk"
    assert sorted(os.listdir(bench.folder)) == ["disk", "root"]
    assert disk.stat().st_mode & 0o777 == 0o644
    tool("e2fsck", "-fn", disk)
    listing = tool("debugfs", "-f", "-", disk, input=b"ls -p /\nls -p /usr\nls -p /usr/sbin\n").decode()
    owners = re.findall(r"^/\d+/\d+/(\d+/\d+)/.", listing, re.MULTILINE)
    assert len(owners) > 3000
    assert [owner for owner in owners if owner != "0/0"] == ["33/44"] * bool(USER)


def test_disk_of_a_tarball_keeps_what_only_root_could_unpack(bench):
    bench.start("to-disk", write_rich_tarball(bench.folder / "root.tar", ""), "disk").expect(0)
    disk = bench.folder / "disk"
    assert sorted(os.listdir(bench.folder)) == ["disk", "root.tar"]
    tool("e2fsck", "-fn", disk)
    assert re.search("Mode: 0000 .* User: 1000 Group: 70000", inode(disk, "/home/locked"))
    assert re.search("Mode: 04755 .* User: 5 ", inode(disk, "/home/ping"))
    assert "security.capability (20) = 01 00 00 02 00 20" in inode(disk, "/home/ping")
    assert "Device major/minor number: 01:03" in inode(disk, "/dev/null")
    assert "Links: 2" in inode(disk, "/sbin/sh")


def test_folder_that_holds_the_disks_place_is_refused(bench):
    assert "KILN_HOME" in bench.start("to-disk", bench.root(), "root/usr/disk").expect(1).err
    assert os.listdir(bench.folder / "root/usr") == ["sbin"]
