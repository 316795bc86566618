"""Tests the kernel recipes, and with them the use of Debian's archive, against a small mirror on loopback."""

import functools
import hashlib
import http.server
import io
import json
import os
import shutil
import struct
import subprocess
import tarfile
import tempfile
import threading
from email.utils import formatdate
from pathlib import Path

import pytest

BUILD = Path(__file__).resolve().parent.parent / "images/build"
ELF = b"\x7fELF" + bytes(range(256)) * 40
MODULES = {
    "vsock": "",
    "virtio": "",
    "virtio_ring": "virtio",
    "virtio_pci": "virtio_ring,virtio",
    "virtio_blk": "virtio_ring",
    "virtio_net": "virtio_ring",
    "squashfs": "some-codec",
    "some_codec": "",
    "overlay": "",
    "vmw_vsock_virtio_transport": "vsock,virtio",
    "not_needed": "virtio",
}
BUILT_IN = "kernel/fs/ext4/ext4.ko\nkernel/drivers/virtio/virtio-balloon.ko\n"
# Stands for Linux's build. It knows no option named UNKNOWN, and cannot compile one named BROKEN.
LINUX_MAKEFILE = b"""
kernelversion:
\t@echo 6.1.7
allnoconfig:
\tgrep -v UNKNOWN $(KCONFIG_ALLCONFIG) >.config
vmlinux:
\t! grep BROKEN .config
\tmkdir -p include/config && echo 6.1.7-kiln$(LOCALVERSION) >include/config/kernel.release
\techo 'a_symbol: .incbin ".config"' | as -o $@ && chmod +x $@
"""

pytestmark = pytest.mark.skipif(
    os.geteuid() != 0 and subprocess.run(["mmdebstrap", "--unshare-helper", "true"]).returncode != 0,
    reason="this user has no subordinate ids or user namespaces, and so cannot build images",
)


def run(*command, stdin=b""):
    return subprocess.run(command, input=stdin, stdout=subprocess.PIPE, check=True, umask=0o022).stdout


def bz_image():
    payload = run("lz4", "-l", "-c", stdin=ELF) + struct.pack("<I", len(ELF))
    setup = bytearray(3 * 512)
    setup[0x1F1] = 2
    struct.pack_into("<II", setup, 0x248, 100, len(payload))
    return setup + bytes(100) + payload + b"the decompressor"


def write_kernel_files(root, release):
    modules = root / "lib/modules" / release
    (modules / "kernel").mkdir(parents=True)
    (modules / "modules.builtin").write_text(BUILT_IN)
    for name, depends in MODULES.items():
        source = f'.section .modinfo,"a"\n.asciz "license=GPL", "depends={depends}"\n'
        run("as", "-o", modules / f"kernel/{name}.ko", stdin=source.encode())
    (root / "boot").mkdir()
    (root / f"boot/vmlinuz-{release}").write_bytes(bz_image())


def write_source(root):
    (root / "usr/src").mkdir(parents=True)
    member = tarfile.TarInfo("linux-source-6.1/Makefile")
    member.size = len(LINUX_MAKEFILE)
    with tarfile.open(root / "usr/src/linux-source-6.1.tar.xz", "w:xz", preset=0) as archive:
        archive.addfile(member, io.BytesIO(LINUX_MAKEFILE))


def add_package(archive, name, version, release=None, depends=None, keyring=None):
    """Returns the package's entry for the archive's index."""
    control = f"Package: {name}\nVersion: {version}\nArchitecture: amd64\nMaintainer: n\nDescription: n\n"
    control += f"Depends: {depends}\n" if depends else ""
    deb = archive / f"{name}_{version}.deb"
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        (root / "DEBIAN").mkdir()
        (root / "DEBIAN/control").write_text(control)
        if release:
            write_kernel_files(root, release)
        if name == "linux-source-6.1":
            write_source(root)
        if keyring:
            (root / "usr/share/keyrings").mkdir(parents=True)
            (root / "usr/share/keyrings/debian-archive-keyring.gpg").write_bytes(keyring)
        run("dpkg-deb", "--nocheck", "--root-owner-group", "--build", root, deb)
    data = deb.read_bytes()
    return f"{control}Filename: {deb.name}\nSize: {len(data)}\nSHA256: {hashlib.sha256(data).hexdigest()}\n\n"


def add_suite(archive, suite, version, gpg):
    folder = archive / "dists" / suite
    (folder / "main/binary-amd64").mkdir(parents=True)
    release = f"6.1.0-{version}-cloud-amd64"
    index = add_package(archive, f"linux-image-{release}", version, release=release)
    index += add_package(archive, "linux-image-cloud-amd64", version, depends=f"linux-image-{release}")
    index += add_package(archive, "linux-source-6.1", version)
    index += add_package(archive, "linux-source", version, depends="linux-source-6.1")
    index += add_package(archive, "debian-archive-keyring", version, keyring=run(*gpg, "--export"))
    (folder / "main/binary-amd64/Packages").write_text(index)
    summary = (
        f"Codename: {suite}\nDate: {formatdate(usegmt=True)}\nArchitectures: amd64\nComponents: main\n"
        f"SHA256:\n {hashlib.sha256(index.encode()).hexdigest()} {len(index)} main/binary-amd64/Packages\n"
    )
    (folder / "InRelease").write_bytes(run(*gpg, "--clearsign", stdin=summary.encode()))


@pytest.fixture
def mirror(tmp_path):
    """The settings that point a build at a signed mirror, whose files are in tmp_path."""
    # A short path, for the sake of the agent's socket.
    with tempfile.TemporaryDirectory(dir="/tmp") as home:
        gpg = ("gpg", "--homedir", home, "--batch", "--quiet", "--passphrase", "")
        try:
            run(*gpg, "--quick-generate-key", "test mirror", "ed25519")
            (tmp_path / "listing").write_bytes(run(*gpg, "--with-colons", "--list-keys"))
            (tmp_path / "keyring").write_bytes(run(*gpg, "--export"))
            add_suite(tmp_path / "debian", "bookworm", 1, gpg)
            add_suite(tmp_path / "debian", "bookworm-updates", 2, gpg)
            add_suite(tmp_path / "debian-security", "bookworm-security", 3, gpg)
        finally:
            run("gpgconf", "--homedir", home, "--kill", "gpg-agent")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield {
            "KILN_DEBIAN_MIRROR": f"http://127.0.0.1:{server.server_port}/debian/",
            "KILN_DEBIAN_KEYRING": str(tmp_path / "keyring"),
        }
        server.shutdown()


def build_kernel(tmp_path, settings, script=BUILD):
    command = [script, tmp_path / "images", "kernel"]
    environment = {"PATH": os.environ["PATH"], **settings}
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
    return result, tmp_path / "images/.kernels/debian"


def test_newest_kernel_comes_with_just_the_modules_it_needs_in_order(tmp_path, mirror):
    result, kernel = build_kernel(tmp_path, mirror)
    assert result.returncode == 0, result.stderr
    assert json.loads((kernel / "kernel.json").read_text()) == {"format": 1, "release": "6.1.0-3-cloud-amd64"}
    assert (kernel / "vmlinux").read_bytes() == ELF
    archive = (kernel / "modules.cpio").read_bytes()
    assert archive.startswith(b"070701")
    assert run("cpio", "--list", "--quiet", stdin=archive).decode().split() == [
        "modules",
        "modules/00-vsock.ko",
        "modules/01-virtio.ko",
        "modules/02-virtio_ring.ko",
        "modules/03-virtio_pci.ko",
        "modules/04-virtio_blk.ko",
        "modules/05-virtio_net.ko",
        "modules/06-some_codec.ko",
        "modules/07-squashfs.ko",
        "modules/08-overlay.ko",
        "modules/09-vmw_vsock_virtio_transport.ko",
    ]


def test_mirror_that_debian_did_not_sign_is_refused(tmp_path, mirror):
    del mirror["KILN_DEBIAN_KEYRING"]
    result, kernel = build_kernel(tmp_path, mirror)
    host_has_keys = b"12/bookworm" in Path("/usr/share/keyrings/debian-archive-keyring.gpg").read_bytes()
    assert ("is not signed" if host_has_keys else "lacks Debian's key") in result.stderr
    assert "KILN_DEBIAN_KEYRING" in result.stderr
    assert (result.returncode, kernel.exists()) == (1, False)


def build_with_pinned_key(tmp_path, mirror, fingerprint):
    """The host's keyring cannot have this key, and so stands for one that is too old."""
    del mirror["KILN_DEBIAN_KEYRING"]
    source = Path(shutil.copytree(BUILD.parent, tmp_path / "source"))
    (source / "debian-keys").write_text(f"{fingerprint} the pinned key\n")
    return build_kernel(tmp_path, mirror, source / "build")


def test_pinned_key_that_the_host_lacks_is_fetched_from_the_archive(tmp_path, mirror):
    lines = (tmp_path / "listing").read_text().splitlines()
    fingerprint = next(line.split(":")[9] for line in lines if line.startswith("fpr:"))
    result, kernel = build_with_pinned_key(tmp_path, mirror, fingerprint)
    assert result.returncode == 0, result.stderr
    assert (kernel / "vmlinux").read_bytes() == ELF


def test_archive_cannot_vouch_for_itself_with_a_key_that_is_not_pinned(tmp_path, mirror):
    result, kernel = build_with_pinned_key(tmp_path, mirror, "AB" * 20)
    assert f"lacks Debian's key {'AB' * 20}" in result.stderr
    assert (result.returncode, kernel.exists()) == (1, False)


def test_altered_package_is_refused(tmp_path, mirror):
    deb = tmp_path / "debian-security/linux-image-6.1.0-3-cloud-amd64_3.deb"
    deb.write_bytes(deb.read_bytes()[:-1] + b"?")
    result, kernel = build_kernel(tmp_path, mirror)
    assert "Hash Sum mismatch" in result.stderr
    assert (result.returncode, kernel.exists()) == (1, False)


def test_build_does_not_go_on_without_security_updates(tmp_path, mirror):
    mirror["KILN_DEBIAN_SECURITY_MIRROR"] = mirror["KILN_DEBIAN_MIRROR"] + "absent"
    result, kernel = build_kernel(tmp_path, mirror)
    assert "absent bookworm-security" in result.stderr
    assert (result.returncode, kernel.exists()) == (1, False)


@pytest.fixture
def build_tuned(tmp_path, mirror):
    """Builds the tuned kernel from a given config, with dummies for the tools that this source never runs."""
    source = Path(shutil.copytree(BUILD.parent, tmp_path / "my source"))
    tools = tmp_path / "tools"
    tools.mkdir()
    for name in ("gcc", "bc", "bison", "flex"):
        (tools / name).symlink_to(shutil.which("true"))

    def build(config, **settings):
        (source / "tuned-kernel/config").write_text(config)
        command = [source / "build", tmp_path / "images", "tuned-kernel"]
        environment = {"PATH": f"{tools}:{os.environ['PATH']}", **mirror, **settings}
        result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
        return result, tmp_path / "images/.kernels/tuned"

    return build


def test_tuned_kernel_is_stripped_has_no_modules_and_ignores_the_environment(build_tuned):
    result, kernel = build_tuned("# why\nCONFIG_A=y\n", LOCALVERSION="-mine")
    assert result.returncode == 0, result.stderr
    assert json.loads((kernel / "kernel.json").read_text()) == {
        "format": 1,
        "release": "6.1.7-kiln",
        "config_sha256": hashlib.sha256(b"CONFIG_A=y\n").hexdigest(),
    }
    elf = (kernel / "vmlinux").read_bytes()
    assert b"CONFIG_A=y" in elf
    assert b"a_symbol" not in elf
    assert (kernel / "vmlinux").stat().st_mode & 0o777 == 0o644
    assert run("cpio", "--list", "--quiet", stdin=(kernel / "modules.cpio").read_bytes()) == b"modules\n"


def test_tuned_kernel_is_built_again_for_a_new_option_but_not_for_a_comment(build_tuned):
    build_tuned("CONFIG_A=y\n")
    result, kernel = build_tuned("# why\n\nCONFIG_A=y\n")
    assert (result.returncode, result.stdout) == (0, "")
    build_tuned("CONFIG_B=y\n")
    assert b"CONFIG_B=y" in (kernel / "vmlinux").read_bytes()


def test_options_that_did_not_take_effect_are_named(build_tuned):
    result, kernel = build_tuned("CONFIG_UNKNOWN_1=y\nCONFIG_A=y\nCONFIG_UNKNOWN_2=5\n")
    assert "did not take effect in Linux 6.1.7: CONFIG_UNKNOWN_1=y CONFIG_UNKNOWN_2=5\n" in result.stderr
    assert (result.returncode, kernel.exists()) == (1, False)


def test_failed_compile_keeps_the_kernel_that_was_there(build_tuned):
    build_tuned("CONFIG_A=y\n")
    result, kernel = build_tuned("CONFIG_BROKEN=y\n")
    assert result.returncode == 1
    assert "cannot build the tuned kernel: the kernel did not compile" in result.stderr
    assert b"CONFIG_A=y" in (kernel / "vmlinux").read_bytes()


def test_tuned_config_has_all_that_the_supervisor_needs():
    page = (BUILD.parent.parent / "docs/baking.md").read_text()
    needed = set(page.split("```kconfig")[1].split("```")[0].split())
    assert "CONFIG_VSOCKETS=y" in needed
    assert needed - set((BUILD.parent / "tuned-kernel/config").read_text().splitlines()) == set()
