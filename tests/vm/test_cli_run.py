"""`kiln run`: the command's surroundings, its limits and its exit status."""

import pytest
from cli_support import SURE_BACKEND, subset

REPORT = "--report=report.json"


def test_a_command_keeps_its_arguments_its_two_outputs_and_its_status(kiln):
    script = 'printf "[%s]" "$@"; whoami >&2; pwd >&2; exit 7'
    done = kiln.start("run", REPORT, "sh", "-c", script, "sh", "a b", "", "--help", "*").expect(7)
    assert done.out == b"[a b][][--help][*]"
    assert done.err == "user\n/home/user\n"

    report = kiln.report()
    assert subset(report, "exit_code", "signal", "reason", "soft_timeout") == (7, None, "exited", False)
    assert report["backend"] in ("qemu-kvm", "qemu-tcg")
    assert min(subset(report, "wall_ms", "peak_memory_bytes")) > 0
    assert min(subset(report, "cpu_ms", "read_bytes", "written_bytes", "oom_kills")) >= 0
    assert not {"error", "console"} & set(report)


def test_options_shape_the_machine_and_the_commands_surroundings(kiln):
    kiln.env |= {"PASSED": "from the host", "SECRET": "not for guests"}
    machine = [
        "--image=base",
        f"--backend={SURE_BACKEND}",
        "--cold",
        "--cpus=2",
        "--memory=256MiB",
        "--disk=0.25g",
    ]
    command = ["--user=root", "--workdir=/etc", "--env", "SET=a=b c", "--env=PASSED"]
    script = """echo "$(nproc) $(whoami) $PWD|$SET|$PASSED|${SECRET-unseen}"
                awk '/MemTotal/ { print int($2 / 1024) }' /proc/meminfo
                df -m --output=size / | tail -1"""
    facts, memory_mib, disk_mib = (
        kiln.start_script(script, REPORT, *machine, *command).expect(0).out.splitlines()
    )
    assert facts == b"2 root /etc|a=b c|from the host|unseen"
    assert 128 < int(memory_mib) <= 256
    assert 128 < int(disk_mib) <= 256
    assert kiln.report()["backend"] == SURE_BACKEND


@pytest.mark.parametrize(("name", "number"), [("TERM", 15), ("KILL", 9)])
def test_death_by_a_signal_is_never_a_success(kiln, name, number):
    kiln.start_script(f"kill -{name} $$", REPORT).expect(128 + number)
    assert subset(kiln.report(), "exit_code", "signal", "reason") == (128 + number, number, "signaled")


@pytest.mark.parametrize(("program", "status"), [("no-such-program", 127), ("/etc/passwd", 126)])
def test_a_command_that_cannot_be_run_is_named(kiln, program, status):
    assert program in kiln.start("run", REPORT, "--quiet", program).expect(status).err
    assert program in kiln.report()["error"]["message"]


def test_a_soft_timeout_only_warns_on_a_line_of_its_own(kiln):
    script = "printf unfinished >&2; sleep 3; echo done"
    done = kiln.start_script(script, REPORT, "--soft-timeout=1500ms").expect(0)
    assert done.out == b"done\n"
    assert any(line.startswith("kiln: warning") and "1.5 s" in line for line in done.err.splitlines())
    assert subset(kiln.report(), "reason", "soft_timeout") == ("exited", True)


def test_a_soft_signal_lets_the_command_wind_up_and_quiet_hides_the_warning(kiln):
    script = "trap 'echo saved; exit 3' USR1; sleep 600 & wait"
    done = kiln.start_script(script, "--soft-timeout=3", "--soft-signal=USR1", "--quiet").expect(3)
    assert (done.out, done.err) == (b"saved\n", "")


def test_a_hard_timeout_kills_the_pipeline_and_still_gets_partial_results(kiln):
    script = "mkdir out; echo so far >out/early; sleep 600 | cat; touch out/late"
    assert "time" in kiln.start_script(script, REPORT, "--timeout=3", "--get=out").expect(124).err
    assert {path.name: path.read_text() for path in kiln.folder.glob("out/*")} == {"early": "so far\n"}
    assert subset(kiln.report(), "exit_code", "reason") == (124, "timeout")
    assert 2900 <= kiln.report()["wall_ms"] < 10_000


def test_the_lifetime_ends_the_vm(kiln):
    assert "lifetime" in kiln.start("run", REPORT, "--lifetime=6", "sleep", "600").expect(124).err
    assert kiln.report()["reason"] == "lifetime"


def test_cpu_time_stops_a_busy_loop(kiln):
    done = kiln.start_script("while :; do :; done", REPORT, "--cpu-time=1").finish()
    assert subset(kiln.report(), "exit_code", "reason") == (done.returncode, "cpu_time")
    assert done.returncode != 0
    assert kiln.report()["cpu_ms"] >= 1000


def test_output_stops_at_its_cap(kiln):
    done = kiln.start("run", REPORT, "--max-output=100k", "yes").finish()
    assert done.out == b"y\n" * (50 * 1024)
    assert subset(kiln.report(), "exit_code", "reason") == (done.returncode, "output_limit")
    assert done.returncode != 0


def test_a_memory_hog_is_reported_as_such(kiln):
    done = kiln.start("run", REPORT, "--memory=256M", "python3", "-c", "b = b'x' * (600 << 20)").expect(137)
    assert "memory" in done.err
    assert subset(kiln.report(), "reason", "signal") == ("out_of_memory", 9)


def test_a_fork_bomb_a_full_disk_and_a_memory_hog_harm_only_themselves(kiln):
    (kiln.folder / "bomb.py").write_text(
        "import os, signal\n"
        "children = []\n"
        "try:\n"
        "    while True:\n"
        "        children.append(os.fork() or signal.pause())\n"
        "except BlockingIOError:\n"
        "    print(len(children))\n"
        "for child in children:\n"
        "    os.kill(child, 9), os.wait()\n"
    )
    script = """python3 bomb.py
                head -c 100M /dev/zero >filler; rm filler
                python3 -c "b = b'x' * (600 << 20)"
                echo alive >proof"""
    limits = ["--memory=256M", "--disk=64M", "--max-processes=20"]
    done = kiln.start_script(script, REPORT, *limits, "--put=bomb.py", "--get=proof").expect(0)
    assert 10 < int(done.out) < 20
    assert "No space left" in done.err
    assert "kiln: warning: the VM ran out of memory" in done.err
    assert subset(kiln.report(), "reason", "oom_kills") == ("exited", 1)
    assert (kiln.folder / "proof").read_text() == "alive\n"


def test_disk_limits_slow_a_writer_down(kiln):
    script = """TIMEFORMAT=%R
                time dd if=/dev/zero of=large oflag=direct status=none bs=1M count=12
                time dd if=/dev/zero of=small oflag=direct status=none bs=4k count=300"""
    done = kiln.start_script(script, "--disk-rate=4M/s", "--disk-iops=100").expect(0)
    large_seconds, small_seconds = map(float, done.err.split())
    assert large_seconds > 2
    assert small_seconds > 2
