"""Tests calls that meet: on one sandbox, on one Idempotency-Key, or with a crash of the server."""

import contextlib
import json

import pytest
from cli_support import wait_until
from served import NO_POOL, serving

OWN = "/kiln/v1/sandboxes"


@pytest.fixture(scope="module")
def only_server(tmp_path_factory):
    options = ("--max-sandboxes", "1", "--queue-wait", "10m", "--max-lifetime", "none")
    with serving(tmp_path_factory.mktemp("races"), *NO_POOL, *options) as server:
        yield server


@pytest.fixture
def server(only_server):
    yield only_server
    only_server.kill_sandboxes()


def answer(connection):
    with contextlib.closing(connection), connection.getresponse() as reply:
        return reply.status, reply.read()


def state(server, sandbox):
    return server.request("GET", f"{OWN}/{sandbox}").expect(200).json()["state"]


def test_fork_that_waits_for_room_fails_when_its_source_ends(server):
    source = server.create(lifetime_ms=3000)
    status, body = answer(server.send("POST", f"/sandboxes/{source}/fork", {}))
    assert (status, b"lifetime" in body) == (404, True)
    wait_until(lambda: server.status()["used"]["sandboxes"] == 0, "its room is free")


def test_repeats_of_a_job_that_cannot_start_all_hear_of_that_one_job(server):
    path, job = f"{OWN}/{server.create()}/jobs", {"argv": ["/no/such"], "follow": True}
    for connection in [server.send("POST", path, job, {"Idempotency-Key": "once"}) for _ in range(3)]:
        assert json.loads(answer(connection)[1].splitlines()[-1])["result"]["exit_code"] == 127
    assert len(server.request("GET", path).json()) == 1


def test_refresh_never_resumes(server):
    sandbox = server.create()
    calls = [server.send("POST", f"/sandboxes/{sandbox}/{verb}", {}) for verb in ("pause", "refreshes")]
    assert answer(calls[0])[0] == 204
    answer(calls[1])
    server.request("POST", f"/sandboxes/{sandbox}/refreshes", {})  # the other may have come first
    assert state(server, sandbox) == "paused"


def test_callers_who_left_a_sandboxs_own_queue_resume_nothing(server):
    paused = server.create()
    server.request("POST", f"/sandboxes/{paused}/pause").expect(204)
    server.create()
    callers = []
    for _ in range(3):
        callers.append(server.send("POST", f"/sandboxes/{paused}/connect", {}))
        wait_until(lambda: server.status()["queued"] == 1, "the first one waits for room")
    for caller in reversed(callers):
        caller.close()
    wait_until(lambda: server.status()["queued"] == 0, "nobody waits")
    assert state(server, paused) == "paused"


def test_times_beyond_the_librarys_longest_are_refused(server):
    for name in ("lifetime_ms", "soft_timeout_ms"):
        server.request("POST", OWN, {name: 10**12}).expect(400, "315360000")


def test_tar_of_an_upload_does_not_outlive_a_crash(server):
    sandbox = server.create()
    jobs = f"{OWN}/{sandbox}/jobs"

    def has_tar():
        lines = server.request("POST", jobs, {"argv": ["pgrep", "-x", "tar"], "follow": True}).lines()
        return lines[-1]["result"]["exit_code"] == 0

    with contextlib.closing(
        server.send("PUT", f"{OWN}/{sandbox}/archive?path=x", b"", {"Content-Length": "99999"})
    ):
        wait_until(has_tar, "tar runs")
        server.restart()
    wait_until(lambda: not has_tar(), "tar is gone")
    assert {job["argv"][0] for job in server.request("GET", jobs).json()} == {"pgrep"}
