"""`kiln run` when it is signalled, or when its VM freezes or dies."""

import os
import signal
import time

import pytest
from cli_support import IS_NESTED, Process, subset, wait_until

REPORT = "--report=report.json"
IDLE = "echo ready; sleep 600"


def start_ready(kiln, script, *options, **popen):
    """Starts a script that prints "ready", and waits for that."""
    running = kiln.start_script(script, REPORT, *options, **popen)
    running.expect_line(b"ready")
    return running


def survivors(processes) -> list[int]:
    return [process.pid for process in processes if process.is_alive()]


@pytest.mark.parametrize("name", ["INT", "TERM", "HUP", "QUIT"])
def test_a_signal_reaches_the_commands_group_and_leaves_no_vm(kiln, name):
    number = signal.Signals[f"SIG{name}"]
    child = f"trap 'echo {name} >seen; exit' {name}; echo ready; while :; do sleep 0.1; done"
    script = f'trap : {name}; bash -c "{child}"; exit 0'
    running = start_ready(kiln, script, "--get=seen", "--grace=60", start_new_session=True)
    vm = running.vm_processes()

    os.killpg(running.pid, number)  # the whole group, as a terminal does
    running.expect(128 + number)
    assert (kiln.folder / "seen").read_text() == f"{name}\n"
    assert subset(kiln.report(), "exit_code", "signal", "reason") == (128 + number, number, "signaled")
    assert survivors(vm) == []


def test_a_command_that_ignores_the_signal_does_not_hold_kiln_and_nohup_is_obeyed(kiln):
    running = start_ready(kiln, f"trap '' TERM; {IDLE}", through=("nohup",))
    vm = running.vm_processes()
    running.send_signal(signal.SIGHUP)
    running.send_signal(signal.SIGTERM)
    running.expect(143)
    assert survivors(vm) == []


def test_a_second_signal_cuts_the_grace_short(kiln):
    running = start_ready(kiln, "trap 'echo no' INT; echo ready; while :; do sleep 0.1; done", "--grace=1h")
    running.send_signal(signal.SIGINT)
    running.expect_line(b"no")
    time.sleep(0.5)
    assert running.poll() is None
    running.send_signal(signal.SIGINT)
    running.expect(130)


def test_a_signal_during_the_boot_ends_kiln_at_once(kiln):
    running = kiln.start("run", REPORT, "--grace=1h", "sleep", "600")
    running.find("qemu").send(signal.SIGSTOP)
    vm = running.vm_processes()
    running.send_signal(signal.SIGTERM)
    assert running.expect(143).err == ""
    assert subset(kiln.report(), "signal", "reason") == (15, "signaled")
    assert survivors(vm) == []


def test_a_killed_kiln_leaves_no_vm_and_no_files(kiln):
    running = start_ready(kiln, IDLE)
    vm = running.vm_processes()
    assert len(kiln.sandboxes()) == 1
    running.kill()
    wait_until(lambda: not survivors(vm) and not kiln.sandboxes(), "the VM and its files are gone")


def test_a_killed_keeper_takes_the_vm_along_and_its_files_go_on_the_next_run(kiln):
    running = start_ready(kiln, IDLE)
    vm = running.vm_processes()
    running.find("kiln-keeper").send(signal.SIGKILL)
    running.expect(125)
    assert kiln.report()["reason"] == "vm_lost"
    wait_until(lambda: not survivors(vm), "the VM is gone")

    kiln.start("run", "true").expect(0)
    assert kiln.sandboxes() == []


def test_a_guest_panic_shows_the_consoles_last_lines_escaped(kiln):
    script = r"printf '<0>last \033[2J words\n' | sudo tee /dev/kmsg; echo c | sudo tee /proc/sysrq-trigger"
    done = kiln.start_script(script, REPORT).expect(125)
    assert subset(kiln.report(), "exit_code", "reason") == (125, "vm_lost")
    for text in (done.err, kiln.report()["console"]):
        assert "Kernel panic" in text
        assert r"last \x1b[2J words" in text
        assert "\x1b" not in text


@pytest.mark.parametrize("victim", ["qemu", "kiln-vsock"])
def test_a_killed_part_of_the_vm_loses_it_without_a_hang(kiln, victim):
    running = start_ready(kiln, IDLE, "--get=out")
    vm = running.vm_processes()
    running.find(victim).send(signal.SIGKILL)
    assert "--get out" in running.expect(125).err
    assert kiln.report()["reason"] == "vm_lost"
    wait_until(lambda: not survivors(vm), "the VM is gone")


@pytest.mark.parametrize(
    "options", [["--grace=1h"], ["--grace=2", "--get=a", "--get=b"]], ids=["bare", "gets"]
)
def test_a_frozen_guest_does_not_outlast_the_hard_timeout(kiln, options):
    running = start_ready(kiln, IDLE, f"--timeout={15 if IS_NESTED else 6}", *options)
    vm = running.vm_processes()
    running.find("qemu").send(signal.SIGSTOP)
    frozen_at = time.monotonic()
    running.expect(124)
    assert time.monotonic() - frozen_at < 30  # the library would call it lost after 60 s
    assert kiln.report()["reason"] == "timeout"
    assert survivors(vm) == []


def test_a_guest_that_freezes_during_a_get_does_not_hold_kiln(kiln):
    running = kiln.start(
        "run", REPORT, "--timeout=6", "--grace=1", "--get=big", "truncate", "-s", "3G", "big"
    )
    vmm = running.find("qemu")
    wait_until(lambda: Process(running.pid).written_bytes() > 1 << 20, "the get has begun")
    vmm.send(signal.SIGSTOP)
    assert "--get big" in running.expect(125).err
    assert kiln.report()["reason"] == "timeout"
    assert os.listdir(kiln.folder) == ["report.json"]
