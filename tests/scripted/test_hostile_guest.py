"""A hostile guest ends only its own sandbox. All the while a real VM streams on the same broker and loop."""

from signal import SIGTERM

import hostile
import pytest
from broker import Sandbox
from cli_support import wait_until
from link import KIB, MIB

# Room for the largest frame, its queue's spare half and its decoded values.
PEAK_GROWTH_BYTES = 32 * MIB
LASTING_GROWTH_BYTES = MIB
TIMEOUT_MS = 500
LATENESS_MS = 5000

COUNT_UNTIL_TERM = """
trap 'stop=1' TERM
mkfifo never; exec 3<>never
for ((i = 0; !stop; i++)); do printf '%01000d\\n' $i; read -t 0.05 -u 3; done
echo $i >&2
"""


@pytest.fixture(scope="module")
def bystander(broker):
    sandbox = Sandbox(broker, "base")
    job = sandbox.shell(COUNT_UNTIL_TERM)
    job.await_output(b"\n")
    yield job
    job.order("signal", number=SIGTERM)
    assert job.output() == b"".join(b"%01000d\n" % i for i in range(int(job.stderr.read_bytes())))
    assert sandbox.stop("shutdown") == "exited"


def await_progress(job, count_bytes: int = 1) -> None:
    goal = job.stdout.stat().st_size + count_bytes
    wait_until(lambda: job.stdout.stat().st_size >= goal, "the real VM has streamed on")


@pytest.fixture(autouse=True)
def harms_nobody_else(broker, bystander):
    before = broker.heap()
    yield
    await_progress(bystander)
    after = broker.heap()
    assert after.peak_bytes - before.now_bytes < PEAK_GROWTH_BYTES
    assert after.now_bytes - before.now_bytes < LASTING_GROWTH_BYTES


def assert_is_lost(sandbox: Sandbox, job, reason: str, words: str) -> None:
    assert words in sandbox.end().error
    assert sandbox.end().reason == reason
    assert (job.end().reason, job.end().exit_code, job.end().error) == ("vm_lost", 125, sandbox.end().error)


@pytest.mark.parametrize("script", hostile.BAD_GREETINGS)
def test_a_bad_greeting_ends_the_sandbox(broker, script):
    sandbox = Sandbox(broker, script)
    job = sandbox.run("true")
    assert hostile.BAD_GREETINGS[script][1] in sandbox.end().error
    assert (job.end().exit_code, job.end().error) == (125, sandbox.end().error)


@pytest.mark.parametrize("script", hostile.VIOLATIONS)
def test_a_violation_ends_the_sandbox(broker, script):
    sandbox = Sandbox(broker, script)
    job = sandbox.run("true")
    assert_is_lost(sandbox, job, "vm_lost", hostile.VIOLATIONS[script][1])
    assert sandbox.end().error.startswith("the guest broke the protocol: ")
    assert not job.stdout.read_bytes().strip(b"\0")


def test_a_guest_that_forgets_a_job_does_not_get_it_again(broker):
    sandbox = Sandbox(broker, "forgets_the_job")
    assert_is_lost(sandbox, sandbox.run("true"), "vm_lost", "forgotten a running job")


@pytest.mark.parametrize("script", ["never_accepts", "never_greets", "reconnects_without_greeting"])
def test_silence_before_the_greeting_is_a_failed_boot(broker, script):
    sandbox = Sandbox(broker, script, silence_ms=600)
    assert_is_lost(sandbox, sandbox.run("true"), "failed", "did not boot within 0.6 s")


@pytest.mark.parametrize("script", ["falls_silent", "stops_in_a_frame"])
def test_silence_after_the_greeting_is_a_loss(broker, script):
    # The same limit covers the boot, which here is the start of a Python on a machine that may be busy.
    sandbox = Sandbox(broker, script, silence_ms=6000)
    assert_is_lost(sandbox, sandbox.run("true"), "vm_lost", "did not answer within 6 s")


def assert_times_out(job) -> None:
    assert (job.end().reason, job.end().exit_code) == ("timeout", 124)
    assert TIMEOUT_MS <= job.end().wall_ms < TIMEOUT_MS + LATENESS_MS


@pytest.mark.parametrize(
    "script", [*hostile.FLOODS, "falls_silent", "reconnects_endlessly", "ignores_a_kill"]
)
def test_the_hard_timeout_needs_no_help_from_the_guest(broker, script):
    sandbox = Sandbox(broker, script, grace_ms=500)
    assert_times_out(sandbox.run("true", timeout_ms=TIMEOUT_MS))
    assert sandbox.end().reason == "timeout"
    assert "did not confirm" in sandbox.end().error


@pytest.mark.parametrize("script", ["flood_of_pongs", "flood_of_packed_repeats"])
def test_a_flood_does_not_starve_a_neighbour_of_bandwidth(broker, sample, script):
    flooder, neighbour = Sandbox(broker, script), Sandbox(broker, "honest")
    flooder.run("true")
    neighbour.run("cat").end()
    # This takes a second or two, and minutes if each turn of the loop belongs to the flood.
    end = neighbour.run("cat", stdin=sample / "large", timeout_ms=20_000).end()
    assert flooder.stop() == neighbour.stop() == "cancelled"
    assert end.reason == "exited"


def test_a_job_that_was_said_to_be_killed_is_heard_no_more(broker, bystander):
    sandbox = Sandbox(broker, "lies_about_a_kill")
    job = sandbox.run("true", timeout_ms=TIMEOUT_MS)
    assert_times_out(job)
    await_progress(bystander, 5 * KIB)
    assert job.stdout.read_bytes() == b""
    assert sandbox.stop() == "cancelled"


def test_a_guest_that_talks_and_never_reads_is_given_no_endless_queue(broker):
    sandbox = Sandbox(broker, "flood_of_pongs")
    for job in [sandbox.run("cat", stdin="/dev/zero", timeout_ms=TIMEOUT_MS) for _ in range(4)]:
        assert_times_out(job)
    assert sandbox.stop() == "cancelled"


def test_a_guest_cannot_keep_a_finished_job_by_not_reading(broker):
    sandbox = Sandbox(broker, "exits_and_never_reads", silence_ms=3000)
    first, *_ = [sandbox.run("cat", stdin="/dev/zero") for _ in range(4)]
    assert first.end().reason == "exited"
    assert "stopped reading" in sandbox.end().error


def test_the_words_of_a_guest_are_escaped_and_cut(broker):
    sandbox = Sandbox(broker, "fails_with_controls")
    end = sandbox.run("true").end()
    assert (end.reason, end.exit_code) == ("failed", 125)
    assert end.error.startswith(hostile.NASTY_ESCAPED) and end.error.isprintable()
    assert sandbox.stop() == "cancelled"


@pytest.mark.parametrize("script", hostile.BAD_RECORDS)
def test_a_bad_record_fails_only_its_job(broker, script):
    sandbox = Sandbox(broker, script)
    job = sandbox.start("list", path="/")
    assert hostile.BAD_RECORDS[script][1] in job.end().error
    assert (job.end().reason, job.stdout.read_bytes()) == ("failed", b"")
    assert sandbox.run("true").output() == b""
    assert sandbox.stop() == "cancelled"
