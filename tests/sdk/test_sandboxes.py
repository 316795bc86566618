"""Tests through the Python SDK how sandboxes are made, found and ended, and what is refused."""

import signal
from datetime import UTC, datetime, timedelta
from pathlib import Path

import e2b
import pytest
from cli_support import wait_until
from e2b import SandboxQuery, SandboxState
from flavours import ids, listed, output

pytestmark = pytest.mark.usefixtures("tidy")

MIB = 1 << 20
SMALL = {"memory_bytes": 256 * MIB, "disk_bytes": 64 * MIB}


def lifetime(sandbox) -> float:
    """In seconds from its start."""
    info = sandbox.get_info()
    return (info.end_at - info.started_at).total_seconds()


def test_sandbox_is_made_described_and_killed(sdk):
    sandbox = sdk.Sandbox.create(metadata={"task": "ünï"})
    assert sandbox.sandbox_id.isalnum()
    assert output(sandbox, "echo ready") == "ready"
    assert sandbox.is_running()
    info = sdk.Sandbox.get_info(sandbox.sandbox_id)
    assert (info.template_id, info.state, info.metadata) == ("base", SandboxState.RUNNING, {"task": "ünï"})
    assert (info.cpu_count, info.memory_mb, info.lifecycle["on_timeout"]) == (1, 512, "kill")
    assert abs(info.started_at - datetime.now(UTC)) < timedelta(minutes=5)
    assert 299 <= lifetime(sandbox) < 400

    assert sandbox.kill()
    assert not sandbox.is_running()
    assert not sdk.Sandbox.kill(sandbox.sandbox_id)
    assert listed(sdk.Sandbox.list()) == []
    for call in (sandbox.get_info, sandbox.connect, sandbox.pause, sandbox.get_metrics, sandbox.fork):
        with pytest.raises(e2b.SandboxNotFoundException):
            call()
    for call in (sandbox.commands.run, sandbox.files.read, sandbox.files.list):
        with pytest.raises(e2b.SandboxNotRunningException, match=r"not found.*killed.*: The sandbox was"):
            call("x")


def test_first_generation_of_routes_is_served(server):
    body = {"templateID": "base", "timeout": 600, "secure": True, "allow_internet_access": True, "mcp": None}
    made = server.request("POST", "/sandboxes", body | {"metadata": {"a": "b"}}).expect(201).json()
    path = f"/sandboxes/{made['sandboxID']}"
    assert server.request("POST", f"{path}/connect", {"timeout": 60}).expect(200).json() == made
    [item] = server.request("GET", "/sandboxes?metadata=a%3Db").expect(200).json()
    assert item["sandboxID"] == made["sandboxID"]
    server.request("POST", f"{path}/pause").expect(204)
    assert server.request("GET", "/sandboxes").json() == []
    assert server.request("POST", f"{path}/resume", {"timeout": 600}).expect(201).json() == made
    server.request("POST", f"{path}/resume", {}).expect(409)


def test_size_that_is_asked_for_is_given(server):
    sandbox = e2b.Sandbox.create(cpu_count=2, memory_mb=256)
    assert (sandbox.get_info().cpu_count, sandbox.get_info().memory_mb) == (2, 256)
    cpus, kib = map(int, output(sandbox, "nproc; awk '/MemTotal/ {print $2}' /proc/meminfo").split())
    assert cpus == 2
    assert 180 * 1024 < kib <= 256 * 1024


def test_list_filters_orders_and_pages(sdk):
    odd = {"a b&c=d": "50% + /é?"}
    first, second, third = (sdk.Sandbox.create(metadata=m) for m in (odd, {"n": "1"}, odd | {"n": "1"}))
    second.pause()

    def found(**query):
        return ids(listed(sdk.Sandbox.list(SandboxQuery(**query))))

    assert found() == found(template="base") == ids([third, second, first])
    assert found(metadata=odd) == ids([third, first])
    assert found(metadata=odd | {"n": "1"}) == ids([third])
    assert found(metadata={"n": "2"}) == found(template="other") == []
    assert found(state=[SandboxState.PAUSED]) == ids([second])
    assert found(state=[SandboxState.RUNNING], metadata={"n": "1"}) == ids([third])
    assert found(state=[SandboxState.RUNNING, SandboxState.PAUSED]) == found()
    assert found(started_after=second.get_info().started_at) == ids([third, second])

    pages = sdk.Sandbox.list(limit=2, order="asc")
    assert ids(pages.next_items()) == ids([first, second])
    second.kill()
    rest = sdk.Sandbox.list(limit=2, order="asc", next_token=pages.next_token)
    assert (ids(rest.next_items()), rest.has_next) == (ids([third]), False)


def test_timeout_is_set_freely_and_connect_only_extends_it(sdk):
    sandbox = sdk.Sandbox.create(timeout=1000)
    sandbox.connect(timeout=10)
    assert 999 <= lifetime(sandbox) < 1200
    sdk.Sandbox.connect(sandbox.sandbox_id, timeout=2000)
    assert 2000 <= lifetime(sandbox) < 2200
    sandbox.set_timeout(500)
    assert 500 <= lifetime(sandbox) < 700
    with pytest.raises(e2b.SandboxException, match="max-lifetime"):
        sandbox.set_timeout(25 * 3600)


def test_metrics_are_the_guests_and_are_chosen_by_time(sdk):
    sandbox = sdk.Sandbox.create()
    wait_until(sandbox.get_metrics, "there are metrics")
    sample = sandbox.get_metrics()[-1]
    assert sample.cpu_count == 1
    assert 0 <= sample.cpu_used_pct <= 100
    assert 0 < sample.mem_used < sample.mem_total <= 512 * MIB
    assert 0 < sample.disk_used < sample.disk_total <= 4096 * MIB
    hour = timedelta(hours=1)
    assert sample in sandbox.get_metrics(start=sample.timestamp - hour, end=sample.timestamp + hour)
    assert sandbox.get_metrics(start=sample.timestamp - 2 * hour, end=sample.timestamp - hour) == []
    assert sandbox.get_metrics(start=sample.timestamp + hour) == []


def test_soft_timeout_warns_in_stderr_and_lets_the_command_finish(sdk, server):
    sandbox = sdk.Sandbox.connect(server.create(soft_timeout_ms=1))  # up even before the command has started
    job = sdk.follow(sandbox.commands.run, "cat", background=True, stdin=True)
    job.expect("soft timeout")
    job.send_stdin("still here")
    job.close_stdin()
    result = job.wait()
    assert (result.exit_code, result.stdout) == (0, "still here")
    assert result.stderr.startswith("kiln: ")


def test_running_out_of_memory_is_said_and_ends_only_the_command(sdk, server):
    sandbox = sdk.Sandbox.connect(server.create(**SMALL))
    with pytest.raises(e2b.CommandExitException, match="out of memory") as failure:
        sandbox.commands.run("""python3 -c "b = b'x' * (600 << 20)" """)
    assert "out of memory" in failure.value.error
    assert output(sandbox, "echo alive") == "alive"


def test_full_disk_is_said_and_can_be_emptied(server):
    sandbox = e2b.Sandbox.connect(server.create(**SMALL))
    for folder in ("/home/user", "/tmp", "/var/tmp"):
        with pytest.raises(e2b.CommandExitException, match="No space left"):
            sandbox.commands.run(
                f"rm -f /home/user/filler /tmp/filler; head -c 100M /dev/zero > {folder}/filler"
            )
    with pytest.raises(e2b.NotEnoughSpaceException, match="space"):
        sandbox.files.write("more", bytes(8 * MIB))
    held = [file for keeper in server.keepers() for file in keeper_files(keeper) if file.st_size == 64 * MIB]
    assert held
    assert all(file.st_blocks * 512 <= 65 * MIB for file in held)
    sandbox.commands.run("rm /var/tmp/filler")
    sandbox.files.write("more", bytes(8 * MIB))
    assert sandbox.files.get_info("more").size == 8 * MIB


def keeper_files(keeper) -> list:
    return [file.stat() for file in Path(f"/proc/{keeper.pid}/fd").iterdir()]


def test_end_of_the_lifetime_is_told_to_a_running_command_and_to_later_calls(sdk):
    sandbox = sdk.Sandbox.create()
    job = sandbox.commands.run("sleep 600", background=True, timeout=0)
    sandbox.set_timeout(1)
    for call in (job.wait, lambda: sandbox.commands.run("true"), lambda: sandbox.files.read("x")):
        with pytest.raises(e2b.SandboxNotRunningException, match="lifetime"):
            call()
    assert not sandbox.is_running()


def test_lost_vm_is_told_to_a_running_command_and_to_later_calls(sdk, server):
    sandbox = sdk.Sandbox.create()
    job = sandbox.commands.run("sleep 600", background=True, timeout=0)
    for keeper in server.keepers():
        if vmm := keeper.descendant("qemu"):
            vmm.send(signal.SIGKILL)
    for call in (job.wait, lambda: sandbox.files.list(".")):
        with pytest.raises(e2b.SandboxNotRunningException, match="VM"):
            call()
    assert listed(sdk.Sandbox.list()) == []
    assert output(sdk.Sandbox.create(), "echo next") == "next"


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ({"network": {"egress_proxy": {"address": "proxy.test:1080"}}}, "egressProxy"),
        ({"network": {"dns_servers": ["127.0.0.1"]}}, "dnsServers"),
        ({"volume_mounts": {"/data": "data"}}, 'no volume "data"'),
        ({"mcp": {"fetch": {}}}, "mcp"),
        ({"iam": {"tokens": {"a": {"audience": "ok.test", "token_type": "JWT-SVID"}}}}, "iam"),
        ({"template": "no-such-image"}, "no-such-image"),
        ({"template": "../base"}, r"\.\./base"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_create_refuses_by_name_what_it_cannot_do(sdk, options, name):
    with pytest.raises(e2b.SandboxException, match=name):
        sdk.Sandbox.create(**options)
    assert listed(sdk.Sandbox.list()) == []


def test_services_that_are_not_there_are_refused_by_name(server):
    server.request("GET", "/teams").expect(501, "does not have teams")


def test_with_no_ceiling_a_sandbox_gets_nothing_and_is_told_the_switch(sdk):
    sandbox = sdk.Sandbox.create(allow_internet_access=True, network={"allow_out": ["ok.test"]})
    assert sandbox.get_info().allow_internet_access is False
    with pytest.raises(e2b.CommandExitException, match=r"`kiln serve --allow ok\.test.*--network nat"):
        sandbox.commands.run("curl http://ok.test/")
