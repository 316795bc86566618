"""kiln drives a QEMU that the test starts by hand, from a baked BusyBox disk."""

import contextlib
import shlex
import shutil
import signal
import socket
import subprocess
from collections.abc import Iterator
from pathlib import Path

import pytest
from bake_support import (
    HELPERS,
    bake,
    busybox_initrd,
    busybox_root,
    check_terminal,
    debian_kernel,
    disk_of,
    output_of,
    start_sh,
)
from cli_support import IS_NESTED, PATIENCE_SECONDS, Kiln, subset, wait_until
from internet import Resolver, WebServer

SECRET = "correct horse battery staple"


def has_greeted(monitor: Path) -> bool:
    """QEMU does so once it has made its devices."""
    with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as sock:
        sock.connect(str(monitor))
        return bool(sock.recv(1))
    return False


class HandMade:
    """A VM of which kiln knows only the address."""

    def __init__(self, folder: Path, images: Path, disk: Path, cid: int | None = None) -> None:
        self.processes = []
        self.address = f"cid:{cid}" if cid else folder / "kiln.sock"
        device = f"-device vhost-vsock-pci,guest-cid={cid} -qmp unix:qmp,server=on,wait=off"
        if not cid:
            self.processes.append(
                subprocess.Popen([HELPERS / "kiln-vsock", "qemu.sock", "kiln.sock"], cwd=folder)
            )
            wait_until((folder / "qemu.sock").exists, "the device listens")
            device = "-chardev socket,id=vsock,path=qemu.sock -device vhost-user-vsock-pci,chardev=vsock"
        machine = f"""qemu-system-x86_64 -m 256M -nodefaults -display none -no-reboot -serial file:console
            -machine pc,accel={"kvm" if IS_NESTED else "tcg"},memory-backend=ram
            -object memory-backend-memfd,id=ram,size=256M,share=on {device}
            -append 'console=ttyS0 quiet norandmaps root=/dev/vda init=/sbin/init'"""
        files = ["-kernel", debian_kernel(images), "-initrd", busybox_initrd(folder, images)]
        self.qemu = subprocess.Popen(
            [*shlex.split(machine), *files, "-drive", f"file={disk},format=raw,if=virtio"],
            cwd=folder,
            stdin=subprocess.DEVNULL,
        )
        self.processes.append(self.qemu)
        if cid:
            wait_until(lambda: has_greeted(folder / "qmp"), "QEMU has claimed the CID")

    def close(self) -> None:
        for process in self.processes:
            process.kill()
            process.wait()


@pytest.fixture(scope="module")
def baked(tmp_path_factory, images) -> Path:
    """A folder with `root.img`, and the `secret` that is baked into it."""
    folder = tmp_path_factory.mktemp("baked")
    (folder / "secret").write_text(SECRET + "\n")
    with contextlib.closing(Kiln(folder, images)) as kiln:
        bake(
            kiln,
            disk_of(busybox_root(folder / "root"), folder / "root.img"),
            "--secret-file",
            folder / "secret",
        )
    return folder


@contextlib.contextmanager
def started(folder: Path, images: Path, baked: Path, cid: int | None = None) -> Iterator[HandMade]:
    with contextlib.closing(HandMade(folder, images, shutil.copy(baked / "root.img", folder), cid)) as vm:
        vm.options = ("--attach", vm.address, "--secret-file", baked / "secret")
        yield vm


@pytest.fixture(scope="module")
def vm(tmp_path_factory, images, baked) -> Iterator[HandMade]:
    with started(tmp_path_factory.mktemp("vm"), images, baked) as shared:
        yield shared


@pytest.fixture
def doomed(tmp_path, images, baked) -> Iterator[HandMade]:
    with started(tmp_path, images, baked) as own:
        yield own


def test_files_and_background_children_stay_between_runs(bare_kiln, vm):
    (bare_kiln.folder / "in").write_text("carried\n")
    script = "sleep 901 >/dev/null 2>&1 & id -u"
    assert output_of(bare_kiln, script, *vm.options, "--put", "in:/kept", "--report", "report.json") == ["0"]
    assert bare_kiln.report()["backend"] == "attached"

    assert output_of(bare_kiln, "ps | grep -c 'sleep [9]01'", *vm.options, "--get", "/kept:out") == ["1"]
    assert (bare_kiln.folder / "out").read_text() == "carried\n"


def test_the_vm_has_its_own_name_servers_back_after_a_run_with_rules(bare_kiln, vm):
    output_of(bare_kiln, "ln -s nowhere /etc/resolv.conf", *vm.options)
    with Resolver() as resolver, WebServer() as server:
        rules = ("--resolver", resolver.address, "--allow", f"ok.test,{server.address}")
        fetch = f"wget -qO- http://ok.test:{server.port}"
        for _ in range(2):
            assert output_of(bare_kiln, fetch, *vm.options, *rules) == ["hello"]
    script = "readlink /etc/resolv.conf; nc 203.0.113.7 80 2>&1 || :"
    link, refusal = output_of(bare_kiln, script, *vm.options)
    assert link == "nowhere" and "Connection refused" in refusal


def test_terminal_works(bare_kiln, terminal, vm):
    check_terminal(bare_kiln, terminal, *vm.options)


def test_timeout_kills_the_job_and_spares_a_guest_that_confirms(bare_kiln, vm):
    start_sh(
        bare_kiln, "sleep 902 | cat", *vm.options, "--timeout", "2", "--kill-command", "touch killed"
    ).expect(124)
    assert not (bare_kiln.folder / "killed").exists()
    assert output_of(bare_kiln, "ps | grep 'sleep [9]02' | wc -l", *vm.options) == ["0"]


def test_one_driver_at_a_time_and_a_dead_ones_jobs_are_ended(bare_kiln, vm):
    first = start_sh(bare_kiln, "echo up; sleep 903", *vm.options)
    first.expect_line(b"up")
    assert "another program is driving this VM" in start_sh(bare_kiln, "true", *vm.options).expect(125).err
    first.kill()
    assert output_of(
        bare_kiln, "while ps | grep -q 'sleep [9]03'; do sleep 0.1; done; echo gone", *vm.options
    ) == ["gone"]


def test_only_the_baked_secret_is_obeyed_however_its_file_was_saved(bare_kiln, vm):
    (bare_kiln.folder / "wrong").write_text(SECRET[::-1])
    (bare_kiln.folder / "notepad").write_bytes(b"\xef\xbb\xbf" + SECRET.encode() + b"\r\n\r\n")
    address = ("--attach", vm.address, "--kill-command", "touch killed")
    for secret in [(), ("--secret-file", "wrong")]:
        assert "refused the secret" in start_sh(bare_kiln, "true", *address, *secret).expect(125).err
    assert not (bare_kiln.folder / "killed").exists()
    assert output_of(bare_kiln, "echo in", *address, "--secret-file", "notepad") == ["in"]


def test_frozen_guest_times_out_and_is_ended_by_the_kill_command(bare_kiln, doomed):
    limits = (
        "--timeout",
        "5",
        "--grace",
        "1",
        "--kill-command",
        f"kill -KILL {doomed.qemu.pid}",
        "--report",
        "report.json",
    )
    running = start_sh(bare_kiln, "echo up; sleep 904", *doomed.options, *limits)
    running.expect_line(b"up")
    doomed.qemu.send_signal(signal.SIGSTOP)

    assert "ended the VM with --kill-command" in running.expect(124).err
    assert doomed.qemu.wait(PATIENCE_SECONDS) == -signal.SIGKILL
    assert subset(bare_kiln.report(), "reason", "exit_code") == ("timeout", 124)


def test_vm_whose_device_dies_is_lost_and_ended(bare_kiln, doomed):
    running = start_sh(bare_kiln, "echo up; sleep 905", *doomed.options, "--kill-command", "touch killed")
    running.expect_line(b"up")
    doomed.processes[0].kill()
    assert "its vsock device has gone" in running.expect(125).err
    assert (bare_kiln.folder / "killed").exists()


@pytest.mark.skipif(
    not IS_NESTED, reason="uses the kernel's vsock, so it runs only inside `make test-nested`"
)
def test_cid_reaches_a_guest_through_the_kernels_vsock(bare_kiln, tmp_path, images, baked):
    with started(tmp_path, images, baked, cid=42) as vm:
        assert output_of(bare_kiln, "seq 100000", *vm.options) == [str(n) for n in range(1, 100001)]
        assert "connect to CID 43" in start_sh(bare_kiln, "true", "--attach", "cid:43").expect(125).err


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        (["--attach", "absent.sock"], "absent.sock: No such file"),
        (["--attach", "short"], "is not a socket"),
        (["--attach", "cid:x"], "--attach cid:x"),
        (["--attach", "cid:2"], "out of range"),
        (["--attach", "a.sock", "--memory", "1G"], "drives a VM as it is"),
        (["--attach", "a.sock", "--secret-file", "short"], "16 to 512 characters"),
        (["--kill-command", "true"], "add --attach"),
    ],
)
def test_mistakes_are_named(bare_kiln, options, complaint):
    (bare_kiln.folder / "short").write_text("hunter2\n")
    assert complaint in start_sh(bare_kiln, "true", *options).expect(125).err
