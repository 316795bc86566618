"""A real VM's jobs outlive a link that is cut or tampered with."""

from pathlib import Path
from signal import SIGRTMIN

import pytest
from broker import COMPRESS_ALWAYS, Sandbox

# Real-time signals queue, so one that was sent twice is counted twice.
COUNT_SIGNALS = """
import signal
wanted = {signal.SIGRTMIN, signal.SIGRTMIN + 1}
signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
print("ready", flush=True)
while signal.sigwait(wanted) == signal.SIGRTMIN:
    print("got one", flush=True)
"""


class Relayed(Sandbox):
    def __init__(self, broker, stage: dict[str, str], relay: str, **options) -> None:
        super().__init__(broker, relay, **options)
        self.log = Path(stage["KILN_IMAGES"], relay, "log")
        self.run("true").output()
        self.known_lines = 0

    def news(self) -> list[str]:
        """What the relay has noted since the last call."""
        lines = self.log.read_text().splitlines()[self.known_lines :]
        self.known_lines += len(lines)
        return lines


@pytest.fixture(scope="module")
def cut_vm(broker, stage):
    sandbox = Relayed(broker, stage, "cutter", compression=COMPRESS_ALWAYS, grace_ms=60_000)
    yield sandbox
    assert sandbox.stop() == "cancelled", sandbox.end().error


@pytest.fixture
def cut(cut_vm):
    cut_vm.news()
    return cut_vm


def assert_cut_often_both_ways(news: list[str]) -> None:
    assert min(news.count("cut to_guest data"), news.count("cut to_host data")) >= 5


def test_input_and_output_lose_and_repeat_no_byte(cut, sample):
    job = cut.shell("tee /dev/stderr", stdin=sample / "large")
    assert job.output() == job.stderr.read_bytes() == (sample / "large").read_bytes()
    assert_cut_often_both_ways(cut.news())


def test_a_put_and_a_get_arrive_whole(cut, sample, tmp_path, contents):
    cut.copy_there_and_back(sample, tmp_path / "back")
    assert contents(tmp_path / "back") == contents(sample)
    assert_cut_often_both_ways(cut.news())


def test_each_job_starts_once_and_reports_its_own_end(cut):
    jobs = [cut.shell(f"echo {n} | tee -a starts; exit {n}") for n in range(8)]
    assert [job.output(exit_code=n) for n, job in enumerate(jobs)] == [b"%d\n" % n for n in range(8)]
    assert cut.run("sort", "starts").output() == b"".join(b"%d\n" % n for n in range(8))
    assert {"cut to_guest start", "cut to_host exit", "cut to_guest release"} <= set(cut.news())


def test_each_signal_arrives_once(cut):
    job = cut.run("python3", "-c", COUNT_SIGNALS)
    job.await_output(b"ready")
    for _ in range(5):
        job.order("signal", number=SIGRTMIN)
    job.order("signal", number=SIGRTMIN + 1)
    assert job.output() == b"ready\n" + b"got one\n" * 5
    assert cut.news().count("cut to_guest signal") >= 6


def test_a_kill_gets_through(cut):
    job = cut.shell("exec 3>held; flock 3; sleep 1000 & yes")
    job.await_output(b"y")
    job.order("cancel")
    assert job.end().reason == "cancelled"
    assert cut.run("flock", "held", "echo", "all gone").output() == b"all gone\n"
    assert "cut to_guest kill" in cut.news()


@pytest.fixture(scope="module")
def tampered(broker, stage):
    sandbox = Relayed(broker, stage, "tamperer")
    assert sandbox.news() == ["link"]
    return sandbox


def test_a_connection_without_the_secret_is_closed_and_disturbs_nothing(tampered):
    assert tampered.shell("echo intrude; sleep 1; echo alive").output() == b"intrude\nalive\n"
    assert tampered.news() == ["intruder got ['refuse 13']"] * 3 + ["intruder got []"]


def test_flipped_input_drops_the_link_and_is_sent_again(tampered, tmp_path):
    (tmp_path / "input").write_bytes(b"flip input 0")
    assert tampered.run("cat", stdin=tmp_path / "input").output() == b"flip input 0"
    assert tampered.news() == ["link"]


def test_flipped_output_ends_the_sandbox_and_is_never_delivered(tampered):
    job = tampered.run("echo", "flip output 0")
    assert (job.end().reason, job.end().exit_code, job.stdout.read_bytes()) == ("vm_lost", 125, b"")
    assert "does not match its checksum" in tampered.end().error
