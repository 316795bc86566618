"""Tests that a new server takes over all that the last one had, however that ended."""

import json
import signal
import time
from collections.abc import Iterator

import e2b
import pytest
from cli_support import wait_until
from e2b import SandboxState
from flavours import Sync, ids, listed, output, processes

pytestmark = pytest.mark.usefixtures("tidy")

sdk = Sync()


@pytest.fixture(autouse=True)
def is_up(server, tidy) -> Iterator[None]:
    """Brings back a server that a failed test has left down."""
    yield
    if not server.process:
        server.start()


def job_of(server, sandbox, pid: int) -> str:
    """Its path among kiln's own routes."""
    path = f"/kiln/v1/sandboxes/{sandbox.sandbox_id}/jobs"
    return next(f"{path}/{job['id']}" for job in server.request("GET", path).json() if job["pid"] == pid)


def wait_for_end(server, job: str) -> tuple[dict, bytes]:
    reply = server.request("GET", f"{job}/output?follow=true").expect(200)
    return reply.lines()[-1]["result"], reply.printed()


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM], ids=["crash", "stop"])
def test_running_sandbox_is_adopted_with_its_commands_and_terminals(server, number):
    sandbox = e2b.Sandbox.create(timeout=1200, envs={"HUE": "red"}, metadata={"a": "b"})
    sandbox.files.write("note", "kept")
    job = sdk.follow(sandbox.commands.run, "cat", background=True, stdin=True, cwd="/tmp", timeout=0)
    job.send_stdin("before\n")
    job.expect("before\n")
    shell = sdk.follow(sandbox.pty.create, e2b.PtySize(rows=24, cols=80), timeout=0)
    sandbox.pty.send_stdin(shell.pid, b"KEPT=$((6 * 7)); echo set$?\n")
    shell.expect("set0")
    info, jobs, url = sandbox.get_info(), sandbox.commands.list(), sandbox.download_url("note")

    server.restart(number)
    with pytest.raises(Exception, match=None if number == signal.SIGKILL else "stopping") as cut:
        job.wait()
    assert not isinstance(cut.value, e2b.CommandExitException | e2b.SandboxNotRunningException)
    assert (sandbox.get_info(), sandbox.commands.list()) == (info, jobs)
    assert server.status()["used"]["sandboxes"] == 1
    assert output(sandbox, "echo $HUE") == "red"
    assert server.request("GET", url.removeprefix(server.url), headers={"X-API-Key": None}).body == b"kept"
    shell = sdk.follow(sandbox.pty.connect, shell.pid)
    sandbox.pty.send_stdin(shell.pid, b"echo kept $KEPT\n")
    shell.expect("kept 42")
    job = sandbox.commands.connect(job.pid)
    job.send_stdin("after\n")
    job.close_stdin()
    assert job.wait().stdout.endswith("after\n")


def test_output_and_status_from_the_time_without_a_server_are_kept(server):
    sandbox = e2b.Sandbox.create(timeout=1200)
    count = "for n in {1..30}; do echo $n; sleep 0.05; done; exit 7"
    counter = sandbox.commands.run(count, background=True, timeout=0)
    sleeper = sandbox.commands.run("sleep 615", background=True, timeout=4)
    paths = [job_of(server, sandbox, job.pid) for job in (counter, sleeper)]
    server.restart()
    server.stop(signal.SIGKILL)
    time.sleep(4)
    server.start()
    result, printed = wait_for_end(server, paths[0])
    assert (result["exit_code"], printed.split()) == (7, [b"%d" % n for n in range(1, 31)])
    assert wait_for_end(server, paths[1])[0]["reason"] == "timeout"
    assert not processes(sandbox, "sleep 615")


def numbers(count: int) -> bytes:
    return b"".join(b"%d\n" % n for n in range(1, count + 1))


def logged(server, sandbox) -> list[dict]:
    """Its commands' events, once all have ended."""

    def search() -> list[dict]:
        words = ["audit", "--json", "--output", "--sandbox", sandbox.sandbox_id, "--kind", "command"]
        return [json.loads(line) for line in server.kiln.start(*words).expect(0).out.splitlines()]

    wait_until(lambda: all(event["ended"] for event in search()), "all have ended")
    return search()


def test_output_and_status_that_a_crash_finds_uncommitted_are_kept(server):
    sandbox = e2b.Sandbox.create(timeout=1200)
    with server.locked_database():
        with pytest.raises(e2b.CommandExitException):
            sandbox.commands.run("seq 60000; exit 7")
        server.stop(signal.SIGKILL)
    server.start()
    [event] = logged(server, sandbox)
    assert (event["detail"]["result"]["exit_code"], event["stdout"].encode()) == (7, numbers(60000))


def test_head_and_tail_of_a_flood_outlive_a_crash(server):
    sandbox = e2b.Sandbox.create(timeout=1200)
    job = sdk.follow(
        sandbox.commands.run, "seq 600000; echo end >&2; cat", background=True, stdin=True, timeout=0
    )
    job.expect("\n600000\n")
    server.restart()
    sandbox.commands.connect(job.pid).close_stdin()
    [event] = logged(server, sandbox)
    kept, whole = event["stdout"].encode(), numbers(600000)
    assert kept.startswith(whole[: 128 * 1024])
    assert kept.endswith(whole[-895 * 1024 :])
    assert event["stderr"] == "end\n"


def test_database_that_stays_locked_does_not_hold_a_command_for_ever(server):
    sandbox = e2b.Sandbox.create(timeout=1200)
    with server.locked_database():
        assert sandbox.commands.run("seq 300000", timeout=0).stdout.encode() == numbers(300000)


def test_pauses_snapshots_and_owners_are_kept(server):
    other = server.add_key("other", "others")
    sandbox = e2b.Sandbox.create(api_key=other, envs={"HUE": "red"})
    pid = sandbox.commands.run("sleep 600", background=True, timeout=0).pid
    snapshot = sandbox.create_snapshot(name="ready")
    sandbox.pause()
    server.restart()
    assert listed(e2b.Sandbox.list()) == listed(e2b.Sandbox.list_snapshots()) == []
    assert (sandbox.get_info().state, listed(sandbox.list_snapshots())) == (SandboxState.PAUSED, [snapshot])
    sandbox.connect()
    server.restart()
    assert sandbox.get_info().state == SandboxState.RUNNING
    for copy in (sandbox, e2b.Sandbox.create("ready", api_key=other)):
        assert (output(copy, "echo $HUE"), [job.pid for job in copy.commands.list()]) == ("red", [pid])
    assert e2b.Sandbox.delete_snapshot("ready", api_key=other)


def test_lifetimes_are_enforced_while_the_server_is_down(server):
    mortal = e2b.Sandbox.create()
    [keeper] = server.keepers()
    sleeper = e2b.Sandbox.create(lifecycle={"on_timeout": "pause"})
    sleeper.files.write("note", "kept")
    sleeper.set_timeout(2)
    mortal.set_timeout(3)
    server.stop(signal.SIGKILL)
    wait_until(lambda: not keeper.is_alive(), "the VM has ended")
    server.start()
    with pytest.raises(e2b.SandboxNotRunningException, match="lifetime"):
        mortal.commands.run("true")
    wait_until(lambda: sleeper.get_info().state == SandboxState.PAUSED, "the other has paused")
    assert sleeper.connect().files.read("note") == "kept"


def test_vm_that_died_meanwhile_is_told_of_and_cleared_away(server):
    sandbox = e2b.Sandbox.create()
    server.stop(signal.SIGKILL)
    [keeper] = server.keepers()
    keeper.send(signal.SIGKILL)
    wait_until(lambda: not keeper.is_alive(), "it is dead")
    assert server.kiln.sandboxes()
    server.start()
    with pytest.raises(e2b.SandboxNotRunningException, match="VM was lost"):
        sandbox.commands.run("true")
    wait_until(lambda: not server.kiln.sandboxes(), "its files are gone")


def test_vm_that_nobody_was_told_of_is_ended(server):
    kept = e2b.Sandbox.create()
    unanswered = server.send("POST", "/kiln/v1/sandboxes", {"cold": True})
    wait_until(lambda: len(server.keepers()) == 2, "its VM starts")
    server.restart()
    unanswered.close()
    wait_until(lambda: len(server.keepers()) == len(server.kiln.sandboxes()) == 1, "the stray is gone")
    assert ids(listed(e2b.Sandbox.list())) == [kept.sandbox_id]
    assert output(kept, "echo spared") == "spared"


def test_crash_during_a_pause_loses_nothing(server):
    sandbox = e2b.Sandbox.create(timeout=1200)
    sandbox.files.write("note", "kept")
    pid = sandbox.commands.run("sleep 600", background=True, timeout=0).pid
    unanswered = server.send("POST", f"/sandboxes/{sandbox.sandbox_id}/pause")
    wait_until(lambda: list(server.home.glob("snapshots/*/*")), "it is being saved")
    server.restart()
    unanswered.close()
    assert output(sandbox.connect(), f"cat note; kill -0 {pid}") == "kept"
