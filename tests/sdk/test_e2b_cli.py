"""Tests E2B's own command line, which uses the first generation of its routes."""

import json
import subprocess

import e2b
import pytest
from cli_support import PATIENCE_SECONDS, Running, Terminal, wait_until
from node_support import PACKAGES, needs_node

pytestmark = needs_node


@pytest.fixture(scope="module")
def start(server):
    """Starts `e2b sandbox ...`, in a home that has nobody's login."""
    env = server.environment() | {"HOME": str(server.kiln.folder), "NO_COLOR": "1"}

    def started(*args: str, **popen) -> Running:
        command = ["node", PACKAGES / "node_modules/@e2b/cli/dist/index.js", "sandbox", *args]
        stdio = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        server.kiln.started.append(Running(command, env=env, **stdio | popen))
        return server.kiln.started[-1]

    return started


@pytest.fixture(scope="module")
def run(start):
    return lambda *args: start(*args).expect(0).out.decode()


@pytest.fixture(scope="module")
def sandbox_id(run) -> str:
    return run("create", "--detach", "--timeout", "1200").strip()


def test_sandbox_is_listed_described_and_measured(run, sandbox_id):
    assert [item["sandboxId"] for item in json.loads(run("list", "--format", "json"))] == [sandbox_id]
    assert json.loads(run("info", sandbox_id, "--format", "json"))["templateId"] == "base"
    wait_until(lambda: e2b.Sandbox.get_metrics(sandbox_id), "there are metrics")
    assert json.loads(run("metrics", sandbox_id, "--format", "json").split()[0])["memUsed"] > 0


def test_exec_passes_on_input_outputs_and_status(start, sandbox_id):
    script = "tr a-z A-Z; echo $LOGNAME $PWD $A >&2; exit 7"
    job = start("exec", "-u", "root", "-c", "/tmp", "-e", "A=b", sandbox_id, script, stdin=subprocess.PIPE)
    job.finish(b"quiet\n").expect(7)
    assert (job.out, job.err.splitlines()[0]) == (b"QUIET\n", "root /tmp b")


def test_connect_gives_a_terminal(start, sandbox_id):
    terminal = Terminal()
    terminal.resize(37, 113)
    client = start("connect", sandbox_id, **terminal.as_stdio())
    terminal.expect("$ ")
    terminal.type("stty size; exit\r")
    terminal.expect("37 113")
    assert client.wait(PATIENCE_SECONDS) == 0
    terminal.close()


def test_background_command_lives_through_pause_and_resume(start, run, sandbox_id):
    pid = int(start("exec", "--background", sandbox_id, "sleep 600").expect(0).err)
    assert "has been paused" in run("pause", sandbox_id)
    assert e2b.Sandbox.get_info(sandbox_id).state == e2b.SandboxState.PAUSED
    assert "has been resumed" in run("resume", sandbox_id)
    assert e2b.Sandbox.get_info(sandbox_id).state == e2b.SandboxState.RUNNING
    assert e2b.Sandbox.connect(sandbox_id).commands.kill(pid)


def test_snapshot_is_made_listed_and_deleted(run, sandbox_id):
    said = run("snapshot", "create", sandbox_id, "--name", "ready")
    [snapshot] = json.loads(run("snapshot", "list", "--format", "json"))
    assert snapshot["snapshotId"] in said
    assert "has been deleted" in run("snapshot", "delete", snapshot["snapshotId"])


def test_logs_are_refused_by_name(start, sandbox_id):
    assert "kiln logs" in start("logs", sandbox_id).expect(1).err


def test_kill_ends_all(run, server, sandbox_id):
    assert f"{sandbox_id} has been killed" in run("kill", "--all")
    assert server.status()["running"] == 0
