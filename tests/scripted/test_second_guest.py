"""The broker works with a guest that was written from docs/protocol.md alone."""

import random
from signal import SIGUSR1

import honest
import pytest
from broker import COMPRESS_ALWAYS, Sandbox
from link import MIB

AFTER_SIGNAL = random.Random(0).randbytes(4 * MIB)


@pytest.fixture(params=[*((name, 0) for name in honest.SCRIPTS), ("honest", COMPRESS_ALWAYS)], ids=str)
def sandbox(request, broker):
    image, compression = request.param
    made = Sandbox(broker, image, compression=compression)
    yield made
    assert made.stop() == "cancelled", made.end().error


def test_jobs_stream_both_ways_side_by_side(sandbox, sample):
    for job in [sandbox.run("cat", stdin=sample / "large") for _ in range(3)]:
        assert job.output(exit_code=3) == (sample / "large").read_bytes()
        assert job.stderr.read_bytes() == b"copied"


def test_a_tree_comes_back_as_it_went(sandbox, sample, tmp_path, contents):
    sandbox.copy_there_and_back(sample, tmp_path / "back")
    assert contents(tmp_path / "back") == contents(sample)


def test_a_signal_reaches_its_own_job(sandbox):
    doomed, signalled = sandbox.run("await_signal"), sandbox.run("await_signal")
    assert sandbox.start("list", path="/").output() == b"2 755 /a\n1 600 /b\n"
    signalled.order("signal", number=SIGUSR1)
    assert signalled.output(exit_code=SIGUSR1) == AFTER_SIGNAL
    doomed.order("cancel")
    assert doomed.end().reason == "cancelled"


def test_what_a_guest_would_skip_unsaid_is_refused_by_name(broker):
    sandbox = Sandbox(broker, "honest")
    end = sandbox.start("list", path="/", attribute_prefix="user.").end()
    assert end.reason == "failed"
    assert 'lacks the capability "describe"' in str(end.error)
    assert sandbox.start("list", path="/").output() == b"2 755 /a\n1 600 /b\n"
    assert sandbox.stop("shutdown") == "exited"


def test_a_detached_job_gives_its_latest_output_and_counts_the_rest(broker):
    sandbox = Sandbox(broker, "honest")
    job = sandbox.run("await_signal")
    job.order("detach")
    job.order("signal", number=SIGUSR1)
    assert job.output(exit_code=SIGUSR1) == AFTER_SIGNAL[job.end().dropped_bytes :]
    assert job.end().dropped_bytes > 0
    assert sandbox.stop("shutdown") == "exited"


def test_the_command_line_gets_output_and_status(kiln):
    running = kiln.start("run", "--image", "honest", "--", "cat").expect(3)
    assert running.err.endswith("copied")
