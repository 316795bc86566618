"""The jail: what a VMM that had been taken over could do from inside it, and its cgroup."""

import errno
import json
import os
import subprocess
from pathlib import Path

import pytest
from cli_support import BUILD

PROBE = """
import ctypes, json, os, socket
libc = ctypes.CDLL(None, use_errno=True)

def error_of(attempt):
    try:
        return ctypes.get_errno() if attempt() == -1 else 0
    except OSError as error:
        return error.errno

disk = os.memfd_create("disk")
print(json.dumps({
    "pid": os.getpid(),
    "processes": [name for name in os.listdir("/proc") if name.isdigit()],
    "top": sorted(os.listdir("/")),
    "environment": [name for name in os.environ if name not in ("PWD", "LC_CTYPE")],
    "capabilities": next(line.split()[1] for line in open("/proc/self/status") if line.startswith("CapEff")),
    "host_uid": int(open("/proc/self/uid_map").read().split()[0]),
    "write": [error_of(lambda: open(folder + "/x", "w")) for folder in ("", "/usr", "/dev")],
    "network": error_of(lambda: socket.socket(socket.AF_INET)),
    "setsid": error_of(os.setsid),
    "forget_parent": error_of(lambda: libc.prctl(1, 0)),
    "user_namespace": error_of(lambda: libc.unshare(0x10000000)),
    "preallocate": error_of(lambda: libc.fallocate(disk, 1, ctypes.c_long(0), ctypes.c_long(8 << 20))),
    "punch_hole": error_of(lambda: libc.fallocate(disk, 3, ctypes.c_long(0), ctypes.c_long(4096))),
}))
"""


@pytest.fixture(scope="module")
def seen() -> dict:
    keeper = BUILD / "libexec/kiln/kiln-keeper"
    return json.loads(subprocess.check_output([keeper, "try", "/usr/bin/python3", "-c", PROBE], timeout=120))


def test_it_sees_nothing_of_the_host_but_its_programs(seen):
    assert (seen["pid"], seen["processes"], seen["environment"]) == (1, ["1"], [])
    assert seen["top"] == ["dev", "etc", "lib", "lib64", "proc", "usr"]


def test_it_is_never_root_and_has_no_capabilities(seen):
    assert int(seen["capabilities"], 16) == 0
    assert seen["host_uid"] != 0
    assert os.geteuid() in (0, seen["host_uid"])
    assert seen["user_namespace"] == errno.ENOSYS


def test_it_can_write_nowhere_and_open_no_network_socket(seen):
    assert seen["write"] == [errno.EROFS] * 3
    assert seen["network"] == errno.EAFNOSUPPORT


def test_it_cannot_slip_its_keeper(seen):
    assert (seen["setsid"], seen["forget_parent"]) == (errno.ENOSYS, errno.EPERM)


def test_its_disk_can_shrink_but_not_grow(seen):
    assert (seen["preallocate"], seen["punch_hole"]) == (errno.EOPNOTSUPP, 0)


@pytest.mark.skipif(
    "KILN_TEST_CGROUP" not in os.environ, reason="needs a delegated cgroup, as in `make test-nested`"
)
def test_a_delegated_cgroup_holds_and_limits_the_vm_and_goes_with_it(kiln):
    kiln.env["KILN_CGROUP"] = os.environ["KILN_TEST_CGROUP"]
    running = kiln.start_script("echo up; cat", "--memory=256M", stdin=subprocess.PIPE)
    running.expect_line(b"up")

    (cgroup,) = Path(kiln.env["KILN_CGROUP"]).glob("kiln-*")
    members = (cgroup / "cgroup.procs").read_text().split()
    assert {str(running.find(name).pid) for name in ("qemu", "kiln-vsock")} <= set(members)
    limits = [(cgroup / name).read_text().strip() for name in ("memory.max", "pids.max", "cpu.max")]
    assert limits == [str(768 << 20), "129", "200000 100000"]
    running.expect(0)
    assert not cgroup.exists()
