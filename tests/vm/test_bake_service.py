"""In an image that keeps systemd, the supervisor works as one of its services."""

import contextlib
import subprocess

import pytest
from bake_support import (
    HELPERS,
    bake,
    busybox_initrd,
    check_terminal,
    debian_kernel,
    output_of,
    start_sh,
    systemd_tarball,
    tool,
)
from cli_support import BUILD, PATIENCE_SECONDS, ROOT, Kiln, subset


@pytest.fixture(scope="module")
def rootfs(tmp_path_factory, images):
    """Made a disk once, which each run would otherwise do anew."""
    folder = tmp_path_factory.mktemp("systemd")
    with contextlib.closing(Kiln(folder, images)) as kiln:
        bake(kiln, systemd_tarball(), "--service", "--output", folder / "root.tar")
    tool(HELPERS / "images/to-disk", folder / "root.tar", folder / "root.img")
    return ("--rootfs", folder / "root.img")


def test_systemd_is_pid_1_and_jobs_are_limited_below_the_service(kiln, rootfs):
    script = """
        cat /proc/1/comm /proc/self/oom_score_adj
        uname -n | grep -cx '[a-z0-9]\\{16\\}'
        systemctl is-active kiln-init
        cat /proc/$PPID/oom_score_adj
        cut -d/ -f2-4 /proc/self/cgroup
        cat /sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup)/pids.max
        sh -c 'for i in $(seq 30); do sleep 60 >&- 2>&- & done' 2>&1 | grep -o 'Cannot fork'
    """
    expected = [
        "systemd",
        "0",
        "1",
        "active",
        "-1000",
        "system.slice/kiln-init.service/jobs",
        "20",
        "Cannot fork",
    ]
    assert output_of(kiln, script, *rootfs, "--max-processes", "20") == expected


def test_terminal_works_after_an_initrd_of_the_images_own(kiln, terminal, rootfs, tmp_path, images):
    kernel = ("--kernel", debian_kernel(images), "--initrd", busybox_initrd(tmp_path, images))
    check_terminal(kiln, terminal, *rootfs, *kernel)


def test_service_outlives_a_job_that_runs_out_of_memory(kiln, rootfs):
    options = ("--memory", "192M", "--report", "report.json", "--get", "/tmp/left")
    start_sh(kiln, "echo behind >/tmp/left; exec tail /dev/zero", *rootfs, *options).expect(137)
    assert subset(kiln.report(), "reason", "signal") == ("out_of_memory", 9)
    assert (kiln.folder / "left").read_text() == "behind\n"


def test_shutdown_lets_systemd_stop_its_units(kiln, rootfs, tmp_path):
    program = tmp_path / "shutdown"
    library = (f"-I{ROOT}/host/include", f"-L{BUILD}", f"-Wl,-rpath,{BUILD}", "-lkiln", "-luv")
    tool("cc", ROOT / "tests/vm/bake_shutdown.c", *library, "-o", program)
    line = """
        cd /run/systemd/system
        printf '%s\\n' [Service] RemainAfterExit=1 'ExecStop=echo stopped it' StandardOutput=tty >own.service
        systemctl start own
    """
    said = subprocess.check_output([program, rootfs[1], line], env=kiln.env, timeout=2 * PATIENCE_SECONDS)
    assert said.startswith(b"job: 0\nsandbox: exited\n")
    assert b"stopped it" in said
    assert b"Power down" in said
