"""`kiln run` as a part of a pipeline, whatever its stdin, stdout and stderr are."""

import fcntl
import json
import os
import random
import signal
import socket
import struct
import subprocess
import termios
import time

from cli_support import PATIENCE_SECONDS, Process, subset, wait_until

REPORT = "--report=report.json"
NOISE = random.Random(1).randbytes(6 << 20)


def wait_until_stalled(pipe) -> None:
    def unread_bytes() -> int:
        return struct.unpack("i", fcntl.ioctl(pipe, termios.FIONREAD, bytes(4)))[0]

    wait_until(lambda: unread_bytes() > fcntl.fcntl(pipe, fcntl.F_GETPIPE_SZ) // 2, "the pipe fills")


def test_binary_data_passes_unchanged_through_pipes(kiln):
    done = kiln.start("run", "cat", stdin=subprocess.PIPE).finish(NOISE).expect(0)
    assert done.out == NOISE


def test_files_serve_as_stdio_from_their_current_offsets(kiln):
    source, out, err = (kiln.folder / name for name in ("in", "out", "err"))
    source.write_bytes(b"skipped" + NOISE)
    out.write_bytes(b"kept")
    with source.open("rb") as stdin, out.open("ab") as stdout, err.open("wb") as stderr:
        stdin.seek(len("skipped"))
        kiln.start_script("tee >(cat >&2); wait $!", stdin=stdin, stdout=stdout, stderr=stderr).expect(0)
    assert out.read_bytes() == b"kept" + NOISE
    assert err.read_bytes() == NOISE


def test_a_non_blocking_socket_serves_as_stdio_and_takes_the_report(kiln):
    ours, theirs = socket.socketpair()
    with ours:
        with theirs:
            theirs.setblocking(False)
            script = "read count; head -c $count /dev/zero"
            running = kiln.start_script(script, "--report=/dev/stdout", stdin=theirs, stdout=theirs)
        ours.settimeout(PATIENCE_SECONDS)
        ours.sendall(b"3000000\n")
        output, report = ours.makefile("rb").read().splitlines()
    running.expect(0)
    assert output == bytes(3000000)
    assert json.loads(report)["exit_code"] == 0


def test_no_stdin_means_end_of_file_and_split_characters_arrive_whole(kiln):
    script = r"sort; echo finished; printf '\360\237'; sleep 0.3; printf '\214\215'; seq 40000"
    numbers = "".join(f"{n}\n" for n in range(1, 40001))
    assert kiln.start_script(script).expect(0).out.decode() == "finished\n\U0001f30d" + numbers


def test_closed_stdio_acts_as_dev_null(kiln):
    closing = ("sh", "-c", 'exec "$@" <&- >&- 2>&-', "sh")
    kiln.start_script("cat && echo out && echo err >&2 && exit 5", REPORT, through=closing).expect(5)
    assert kiln.report()["exit_code"] == 5


def test_kiln_waits_neither_for_its_stdin_nor_for_background_children(kiln):
    os.mkfifo(kiln.folder / "p")
    never_ending = ("sh", "-c", 'exec "$@" 0<>p', "sh")
    assert kiln.start_script("sleep 600 & uname", through=never_ending).expect(0).out == b"Linux\n"


def test_stdin_that_cannot_be_read_does_not_pass_for_empty(kiln):
    folder = ("sh", "-c", 'exec "$@" <.', "sh")
    assert "read stdin: Is a directory" in kiln.start("run", "wc", through=folder).expect(125).err


def test_a_reader_that_leaves_ends_the_command_as_in_a_shell(kiln):
    running = kiln.start("run", REPORT, "--get=absent", "yes")
    running.expect_line(b"y")
    running.stdout.close()
    assert running.wait(PATIENCE_SECONDS) == 141
    (complaint,) = running.stderr.read().splitlines()
    assert b"--get absent" in complaint
    assert subset(kiln.report(), "exit_code", "signal", "reason") == (141, 13, "signaled")


def test_output_that_cannot_be_written_is_a_failure(kiln):
    with open("/dev/full", "wb") as full:
        assert "write to stdout: No space left" in kiln.start("run", "uname", stdout=full).expect(125).err


def test_a_slow_reader_and_an_ignored_stdin_keep_memory_flat_and_signals_working(kiln):
    with open("/dev/zero", "rb") as endless:
        running = kiln.start("run", "yes", stdin=endless)
    wait_until_stalled(running.stdout)
    process = Process(running.pid)
    before_kib = int(process.status("VmRSS"))
    for _ in range(200):
        assert running.stdout.read(32768)
        time.sleep(0.02)
    assert int(process.status("VmHWM")) - before_kib < 8192

    running.send_signal(signal.SIGTERM)
    assert running.wait(PATIENCE_SECONDS) == 143


def test_a_stalled_reader_does_not_hold_up_the_hard_timeout(kiln):
    running = kiln.start_script("yes >&2 & yes", REPORT, "--timeout=2")
    assert running.wait(PATIENCE_SECONDS) == 124
    assert kiln.report()["wall_ms"] < 10_000


def test_output_left_unread_at_the_timeout_is_not_a_success(kiln):
    running = kiln.start("run", "--timeout=3", "head", "-c", "150000", "/dev/zero")
    assert running.wait(PATIENCE_SECONDS) == 124
    assert b"not read within its timeout" in running.stderr.read()


def test_output_waits_for_a_late_reader_after_the_vm_has_gone(kiln):
    running = kiln.start("run", "head", "-c", "150000", "/dev/zero")
    vmm = running.find("qemu")
    wait_until(lambda: not vmm.is_alive(), "the VM has ended")
    time.sleep(2)
    assert running.expect(0).out == bytes(150000)


def test_shared_descriptors_are_never_made_non_blocking(kiln):
    (stdin, feed), (drain, stdout) = os.pipe(), os.pipe()
    running = kiln.start("run", "cat", stdin=stdin, stdout=stdout)
    os.write(feed, b"ping")
    assert os.read(drain, 4) == b"ping"
    assert os.get_blocking(stdin)
    assert os.get_blocking(stdout)
    for fd in (stdin, feed, drain, stdout):
        os.close(fd)
    running.expect(0)
