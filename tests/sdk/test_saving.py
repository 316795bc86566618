"""Tests pause, resume, snapshots and fork through the Python SDK."""

import time
from concurrent.futures import ThreadPoolExecutor

import e2b
import pytest
from cli_support import wait_until
from e2b import SandboxState
from flavours import ids, listed, output

pytestmark = pytest.mark.usefixtures("tidy")


def with_state(sdk, **options):
    """A sandbox with a file, and the pid of a command that remembers a word."""
    sandbox = sdk.Sandbox.create(envs={"HUE": "red"}, **options)
    sandbox.files.write("note", "on disk")
    command = "read word; echo heard; while read _; do echo $word; done"
    job = sdk.follow(sandbox.commands.run, command, background=True, stdin=True, timeout=0)
    job.send_stdin("in memory\n")
    job.expect("heard")
    job.disconnect()
    return sandbox, job.pid


def assert_has_disk(sandbox) -> None:
    assert output(sandbox, "echo $(cat note) $HUE $E2B_SANDBOX_ID") == f"on disk red {sandbox.sandbox_id}"


def assert_has_memory(sdk, sandbox, pid: int) -> None:
    assert_has_disk(sandbox)
    job = sdk.follow(sandbox.commands.connect, pid)
    job.send_stdin("\n")
    job.expect("in memory")
    job.disconnect()


def wait_for_pause(sandbox) -> None:
    sandbox.set_timeout(1)
    wait_until(lambda: sandbox.get_info().state == SandboxState.PAUSED, "it has paused itself")


def test_paused_sandbox_takes_no_room_and_resumes_as_it_was(sdk, server):
    sandbox, pid = with_state(sdk)
    listener = sandbox.commands.connect(pid, timeout=0)
    assert sandbox.pause()
    assert not sandbox.pause()
    assert (sandbox.get_info().state, sandbox.is_running()) == (SandboxState.PAUSED, False)
    assert server.status()["used"]["sandboxes"] == 0
    for call in (listener.wait, lambda: sandbox.commands.run("true"), lambda: sandbox.files.read("note")):
        with pytest.raises(e2b.TimeoutException, match="paused"):
            call()
    sandbox.connect()
    assert sandbox.get_info().state == SandboxState.RUNNING
    assert_has_memory(sdk, sandbox, pid)


def test_clock_is_right_from_the_first_command_after_a_resume():
    sandbox = e2b.Sandbox.create()
    sandbox.pause(strict=True)
    time.sleep(3)
    sandbox.connect()
    before, guest, after = time.time(), float(output(sandbox, "date +%s.%N")), time.time()
    assert before - 1 < guest < after + 1


def test_pause_without_memory_keeps_only_the_files(sdk):
    sandbox, _ = with_state(sdk)
    assert sandbox.pause(mode="filesystem")
    resumed = sdk.Sandbox.connect(sandbox.sandbox_id)
    assert_has_disk(resumed)
    assert resumed.commands.list() == []


def test_resume_may_reboot_in_another_size():
    sandbox = e2b.Sandbox.create(envs={"HUE": "red"})
    sandbox.files.write("note", "on disk")
    sandbox.commands.run("sleep 600", background=True, timeout=0).disconnect()
    sandbox.pause()
    sandbox.connect(on_resume={"action": "reboot", "memory_mb": 256})
    assert sandbox.get_info().memory_mb == 256
    assert int(output(sandbox, "awk '/MemTotal/ {print $2}' /proc/meminfo")) <= 256 * 1024
    assert_has_disk(sandbox)
    assert sandbox.commands.list() == []


def test_killing_a_paused_sandbox_removes_what_was_saved(server):
    sandbox = e2b.Sandbox.create()
    sandbox.pause()
    assert list(server.home.glob("snapshots/**/snapshot.json"))
    assert sandbox.kill()
    assert listed(e2b.Sandbox.list()) == []
    wait_until(lambda: not list(server.home.glob("snapshots/**/snapshot.json")), "its files are gone")


def test_pause_is_kept_only_for_its_retention(server):
    sandbox = e2b.Sandbox.create(lifecycle={"on_timeout": "pause", "paused_retention": 3600})
    sandbox.pause(mode="filesystem")
    assert 3000 < sandbox.get_info().paused_expires_at.timestamp() - time.time() <= 3600
    sandbox.set_paused_retention(1)
    wait_until(lambda: not listed(e2b.Sandbox.list()), "it is removed")
    with pytest.raises(e2b.SandboxNotRunningException, match="retention"):
        sandbox.commands.run("true")


def test_auto_pause_waits_for_a_connect(sdk):
    sandbox, pid = with_state(sdk, lifecycle={"on_timeout": "pause"})
    assert sandbox.get_info().lifecycle["on_timeout"] == "pause"
    wait_for_pause(sandbox)
    with pytest.raises(e2b.TimeoutException, match="paused"):
        sandbox.commands.run("true")
    assert_has_memory(sdk, sandbox.connect(), pid)


def test_auto_pause_may_leave_out_the_memory():
    sandbox = e2b.Sandbox.create(lifecycle={"on_timeout": {"action": "pause", "mode": "filesystem"}})
    boot = output(sandbox, "echo on disk > note; cat /proc/sys/kernel/random/boot_id")
    wait_for_pause(sandbox)
    assert sandbox.connect().files.read("note") == "on disk\n"
    assert output(sandbox, "cat /proc/sys/kernel/random/boot_id") != boot


def test_auto_resume_wakes_once_for_many_calls(sdk, server):
    sandbox, pid = with_state(sdk, lifecycle={"on_timeout": "pause", "auto_resume": True})
    wait_for_pause(sandbox)
    with ThreadPoolExecutor() as threads:
        assert list(threads.map(sandbox.files.read, ["note"] * 4)) == ["on disk"] * 4
    assert (sandbox.get_info().state, server.status()["running"]) == (SandboxState.RUNNING, 1)
    assert_has_memory(sdk, sandbox, pid)


def test_snapshot_outlives_its_source_and_starts_separate_copies(sdk):
    source, pid = with_state(sdk)
    snapshot = source.create_snapshot(name="ready")
    assert "ready" in snapshot.names[0]
    assert_has_memory(sdk, source, pid)
    source.files.write("note", "too late")
    source.kill()

    first, second = sdk.Sandbox.create(snapshot.snapshot_id), sdk.Sandbox.create("ready")
    assert_has_memory(sdk, first, pid)
    first.files.write("note", "the first's")
    assert sdk.Sandbox.delete_snapshot(snapshot.snapshot_id)
    assert_has_memory(sdk, second, pid)
    assert not sdk.Sandbox.delete_snapshot(snapshot.snapshot_id)
    with pytest.raises(e2b.SandboxException, match="ready"):
        sdk.Sandbox.create("ready")


def test_snapshots_are_listed_by_source_and_name_and_in_pages(sdk):
    one, other = sdk.Sandbox.create(), sdk.Sandbox.create()
    plain = one.create_snapshot(mode="filesystem")
    named = sdk.Sandbox.create_snapshot(other.sandbox_id, name="named", mode="filesystem")
    assert listed(one.list_snapshots()) == [plain]
    assert listed(sdk.Sandbox.list_snapshots(name="named")) == [named]
    assert listed(sdk.Sandbox.list_snapshots(name="unknown")) == []
    pages = sdk.Sandbox.list_snapshots(limit=1)
    assert [pages.next_items(), pages.next_items(), pages.has_next] == [[named], [plain], False]
    assert sdk.Sandbox.delete_snapshot("named")
    assert sdk.Sandbox.delete_snapshot(plain.snapshot_id)
    assert listed(sdk.Sandbox.list_snapshots()) == []


def test_name_moves_to_the_latest_snapshot_which_may_hold_only_files():
    source = e2b.Sandbox.create()
    source.commands.run("sleep 600", background=True, timeout=0).disconnect()
    for version in ("1", "2"):
        source.files.write("version", version)
        source.create_snapshot(name="latest", mode="filesystem")
    copy = e2b.Sandbox.create("latest")
    assert (copy.files.read("version"), copy.commands.list()) == ("2", [])
    for snapshot in listed(e2b.Sandbox.list_snapshots()):
        assert e2b.Sandbox.delete_snapshot(snapshot.snapshot_id)


def test_fork_gives_separate_copies_with_their_own_tokens(sdk):
    source, pid = with_state(sdk, metadata={"task": "search"})
    copies = source.fork(count=2, timeout=900)
    everyone = [source, *copies]
    assert sorted(ids(listed(sdk.Sandbox.list()))) == sorted(ids(everyone))
    assert len({sandbox.download_url("note") for sandbox in everyone}) == 3
    for sandbox in everyone:
        assert_has_memory(sdk, sandbox, pid)
        sandbox.files.write("note", "changed")
    info = copies[0].get_info()
    assert (info.metadata, round((info.end_at - info.started_at).total_seconds(), -2)) == (
        {"task": "search"},
        900,
    )


def test_streaming_command_loses_nothing_to_snapshots_and_goes_on_in_each_copy():
    source = e2b.Sandbox.create()
    counter = "n=0; until [ -e stop ]; do seq $((n + 1)) $((n += 500)); sleep 0.05; done"
    job = source.commands.run(counter, background=True, timeout=0)
    with ThreadPoolExecutor() as threads:
        result = threads.submit(job.wait)
        try:
            for _ in range(3):
                [copy] = source.fork()
                assert output(copy, "echo up") == output(source, "echo up") == "up"
                assert [process.pid for process in copy.commands.list()] == [job.pid]
                assert next(iter(copy.commands.connect(job.pid)))[0].split()[0].isdigit()
                copy.kill()
        finally:
            source.files.write("stop", "")
    numbers = list(map(int, result.result().stdout.split()))
    assert numbers == list(range(1, max(len(numbers), 500) + 1))
