"""`kiln mcp`: its sandbox's life, and its messages as lines."""

import json
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from cli_support import BUILD, PATIENCE_SECONDS, Kiln, wait_until
from clients import LATEST, PATIENT, Pipe, over_stdio, request, terms

SUM = "sum(map(int, open('data.txt')))"


def piped(kiln: Kiln, *options: str) -> Pipe:
    return Pipe(kiln.start("mcp", *options, stdin=subprocess.PIPE))


def audited(kiln: Kiln) -> list[dict]:
    return [json.loads(line) for line in kiln.start("audit", "--json", "--output").expect(0).out.splitlines()]


@pytest.fixture
def gate(kiln, tmp_path) -> Path:
    """Leaves kiln no images, and gives it a build that fails once this file is there."""
    helpers = shutil.copytree(BUILD / "libexec/kiln", tmp_path / "helpers")
    script = f"echo building; until [ -e {tmp_path}/gate ]; do sleep 0.05; done; exit 1"
    (helpers / "images/build").write_text(f"#!/bin/sh\n{script}\n")
    kiln.env |= {"KILN_HELPERS": str(helpers), "KILN_IMAGES": str(tmp_path / "images")}
    return tmp_path / "gate"


def test_the_users_files_and_variables_are_there_and_calls_are_audited(kiln):
    (kiln.folder / "data.txt").write_text("40\n2\n")
    with over_stdio(kiln, "--put", "data.txt", "--env", "HUE=red", mode="legacy") as client:
        assert client.sdk.protocol_version == "2025-11-25"
        assert "data.txt" in client.sdk.instructions
        wait_until(kiln.sandboxes, "the VM starts with no call")
        code = f"import os\nprint({SUM}, os.environ['HUE'])"
        assert client.code(code, timeout=PATIENCE_SECONDS).text == "42 red\n"
        assert client.shell("echo $HUE").text == "red\n"
        client.call("write_file", path="note", content="a\0b").expect_success()
    events = audited(kiln)
    assert [event["kind"] for event in events] == ["sandbox", "file", "cell", "command", "file"]
    assert [event["stdout"] for event in events[2:4]] == ["42 red\n", "red\n"]
    assert (events[4]["text"], events[4]["detail"]) == ("/home/user/note", {"action": "write", "bytes": 3})
    assert events[0]["ended"]


def test_a_lost_vm_is_reported_and_replaced_and_a_signal_ends_the_next(kiln):
    (kiln.folder / "data.txt").write_text("7\n")
    pipe = piped(kiln, "--image", "base", "--put", "data.txt", "--no-audit", *PATIENT)
    pipe.call("write_file", path="own", content="").expect_success()
    pipe.send(request("tools/call", "lost", name="run_command", arguments={"command": "sleep 600"}))
    pipe.call("list_files").expect_success()
    pipe.running.find("qemu").send(signal.SIGKILL)
    lost = pipe.ask(b"")
    assert lost["id"] == "lost" and lost["result"]["isError"]
    assert "The sandbox is gone" in lost["result"]["content"][0]["text"]

    fresh = pipe.call("run_command", command="ls").expect_success().text
    assert fresh.startswith("data.txt\n[kiln]") and "files and variables are gone" in fresh
    assert pipe.call("run_command", command="ls").text == "data.txt\n"

    processes = pipe.running.vm_processes()
    pipe.running.send_signal(signal.SIGTERM)
    assert pipe.running.wait(PATIENCE_SECONDS) == 128 + signal.SIGTERM
    assert not any(process.is_alive() for process in processes)
    assert not (kiln.home / "kiln.db").exists()


def test_closing_stdin_ends_the_vm_in_the_middle_of_a_call(kiln):
    pipe = piped(kiln, "--image", "base", *PATIENT)
    pipe.send(
        request("tools/call", 2, name="run_command", arguments={"command": "sleep 600", "timeout": 600})
    )
    pipe.call("list_files").expect_success()
    processes = pipe.running.vm_processes()
    assert pipe.running.expect(0).out == b""
    assert not any(process.is_alive() for process in processes)


def test_it_answers_while_the_image_is_built_and_reports_a_failed_build(kiln, gate):
    with over_stdio(kiln, "--start-wait", "200ms") as client:
        assert client.sdk.protocol_version == LATEST
        assert "execute_code" in client.tools()
        client.code("1").expect_error("not ready yet", "being built", "same call again")
        gate.touch()
        wait_until(lambda: "No sandbox could be started" in client.code("1").text, "the failure is told")
    assert "building" in (kiln.folder / "mcp.log").read_text()


def test_a_build_ends_with_the_server(kiln, gate):
    pipe = piped(kiln)
    build = pipe.running.find("build")
    assert pipe.running.expect(0).out == b""
    wait_until(lambda: not build.is_alive(), "the build ends")


def test_each_revision_is_agreed_to_and_an_unknown_one_is_not(kiln, gate):
    pipe = piped(kiln)
    for wanted in ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25", LATEST, "1999-01-01"]:
        agreed = pipe.ask(request("initialize", protocolVersion=wanted))["result"]["protocolVersion"]
        assert agreed == (wanted if wanted.startswith(("2024", "2025")) else "2025-11-25")
    error = pipe.ask(request("tools/list", _meta=terms("2099-01-01")))["error"]
    assert (error["code"], error["data"]["requested"]) == (-32022, "2099-01-01")
    assert LATEST in error["data"]["supported"]


def test_bad_lines_are_refused_and_the_server_goes_on(kiln, gate):
    pipe = piped(kiln)
    for line, code in [
        (b"{\n", -32700),
        (b'"\xff"\n', -32700),
        (b"[" * 100_000 + b"\n", -32700),
        (b"[]\n", -32600),
        (b"7\n", -32600),
        (b'{"id": 1, "method": "ping"}\n', -32600),
        (b'{"jsonrpc": "2.0", "id": null, "method": "ping"}\n', -32600),
        (b"x" * (33 << 20) + b"\n", -32600),
        (request("resources/list"), -32601),
        (request("tools/call"), -32602),
        (request("server/discover"), -32602),
    ]:
        assert pipe.ask(line)["error"]["code"] == code
    pipe.send(request("notifications/cancelled", None, requestId=99))
    pipe.send(b'\r\n{"jsonrpc": "2.0", "id": 5, "result": {}}\n')
    ping = b"\xef\xbb\xbf" + json.dumps(request("ping", "é")).encode() + b"\r\n"
    assert pipe.ask(ping) == {"jsonrpc": "2.0", "id": "é", "result": {}}
    assert (
        pipe.ask(request("ping", "\ud83d \U0001f600 \\ud83d \ude00"))["id"]
        == "\ufffd \U0001f600 \\ud83d \ufffd"
    )


def test_calls_past_the_limit_are_refused_and_cancelled_ones_make_room(kiln, gate):
    pipe = piped(kiln, *PATIENT)
    for number in range(100, 164):
        pipe.send(request("tools/call", number, name="list_files"))
    pipe.call("list_files").expect_error("Too many calls")
    for number in range(100, 164):
        pipe.send(request("notifications/cancelled", None, requestId=number))
    assert pipe.ask(request("ping", "next"))["id"] == "next"
    gate.touch()
    pipe.call("list_files").expect_error("No sandbox could be started")


def test_a_missing_file_is_refused_before_any_client_speaks(kiln):
    done = kiln.start("mcp", "--put", "missing.csv").expect(125)
    assert done.out == b"" and "missing.csv" in done.err
