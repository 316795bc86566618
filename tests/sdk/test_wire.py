"""Tests what E2B's protocol for the inside of a sandbox allows, and the SDKs cannot send or do not show."""

import base64
import itertools
import struct

import pytest
from cli_support import wait_until
from envd import FILESYSTEM, PROCESS, STREAMING, Envd, frame, printed, script
from flavours import output, processes

SERVE_OPTIONS = ("--idle-timeout", "2s")
START, CONNECT = f"{PROCESS}Start", f"{PROCESS}Connect"
MIB = 1 << 20


@pytest.fixture(scope="module")
def envd(server, shared) -> Envd:
    return Envd(server, shared.sandbox_id)


def kinds(messages: list[dict]) -> list[str]:
    """Of the events, with repeats left out."""
    return [kind for kind, _ in itertools.groupby(next(iter(message["event"])) for message in messages)]


def test_bytes_that_are_no_text_arrive_unchanged_between_start_and_end(envd):
    *events, last = envd.call(START, script(r"printf '\360\237'; sleep 0.3; printf '\214\215\377\0'"))
    assert b"".join(map(printed, events)) == "\U0001f30d".encode() + b"\xff\0"
    assert (kinds(events), events[-1]["event"]["end"]["exited"], last) == (["start", "data", "end"], True, {})


def test_silent_command_outlasts_the_idle_limit_and_is_kept_alive(envd):
    *events, last = envd.call(START, script("sleep 3; echo woke"), {"Keepalive-Ping-Interval": "1"})
    assert kinds(events)[:3] == ["start", "keepalive", "data"]
    assert (b"".join(map(printed, events)), last) == (b"woke\n", {})


def test_stream_that_times_out_says_so_itself(envd):
    last = envd.call(START, script("sleep 600"), {"Connect-Timeout-Ms": "500"})[-1]
    assert last["error"]["code"] == "deadline_exceeded"
    assert "timeout" in last["error"]["message"]


def test_process_is_found_by_its_tag_and_asked_to_end(envd):
    with envd.stream(
        START, script("trap 'exit 9' TERM; echo set; sleep 600 & wait") | {"tag": "mine"}
    ) as first:
        pid = next(first)["event"]["start"]["pid"]
        assert printed(next(first)) == b"set\n"
    [listed] = envd.request("POST", f"{PROCESS}List", {}).expect(200).json()["processes"]
    assert (listed["pid"], listed["tag"]) == (pid, "mine")
    with envd.stream(CONNECT, {"process": {"tag": "mine"}}) as second:
        assert next(second)["event"]["start"]["pid"] == pid
        envd.request(
            "POST", f"{PROCESS}SendSignal", {"process": {"tag": "mine"}, "signal": "SIGNAL_SIGTERM"}
        ).expect(200)
        assert list(second)[-2]["event"]["end"]["exitCode"] == 9


def test_stdin_is_open_unless_said_otherwise(envd):
    with envd.stream(START, {"process": {"cmd": "cat"}}) as stream:
        process = {"process": next(stream)["event"]["start"]}
        words = {"input": {"stdin": base64.urlsafe_b64encode(b"\xfb\xff").decode().rstrip("=")}}
        envd.request("POST", f"{PROCESS}SendInput", process | words).expect(200)
        envd.request("POST", f"{PROCESS}CloseStdin", process).expect(200)
        assert b"".join(map(printed, stream)) == b"\xfb\xff"


def test_listener_that_never_reads_is_dropped_and_holds_up_nobody(server, envd):
    with envd.stream(
        START, {"process": {"cmd": "sh", "args": ["-c", "read _; head -c 24M /dev/zero"]}}
    ) as reader:
        process = {"process": next(reader)["event"]["start"]}
        with envd.stream(CONNECT, process) as stalled:
            next(stalled)
            envd.request("POST", f"{PROCESS}CloseStdin", process).expect(200)
            received = 0
            while received < 16 * MIB:
                received += len(printed(next(reader)))
            *events, last = stalled
            assert "behind" in last["error"]["message"]
            assert sum(len(printed(event)) for event in events) < 16 * MIB
        assert received + sum(len(printed(message)) for message in reader) == 24 * MIB


def test_only_listener_sets_the_pace_and_loses_nothing(shared, envd):
    with envd.stream(START, script("head -c 32M /dev/zero; touch finished")) as stream:
        next(stream)
        wait_until(lambda: processes(shared, "head -c 32M /dev/zero"), "it runs")

        def written() -> str:
            return output(shared, "sleep 0.3; grep wchar /proc/$(pgrep -x head)/io")

        wait_until(lambda: written() == written(), "it is held up")
        assert not shared.files.exists("finished")
        assert sum(len(printed(message)) for message in stream) == 32 * MIB


def test_clients_that_leave_transfers_midway_leave_nothing_behind(server, shared, envd):
    output(shared, "head -c 32M /dev/zero > large")

    with server.stream("GET", "/files?path=large", headers=envd.headers) as reply:
        assert reply.read(1000) == bytes(1000)
    promise = {"Content-Type": "application/octet-stream", "Content-Length": str(MIB)}
    connection = server.send("POST", "/files?path=half", b"begun", envd.headers | promise)
    holders = "find /proc/[0-9]*/fd -lname '/home/user/*' 2>/dev/null || :"
    wait_until(lambda: output(shared, holders, user="root"), "the guest has a file open")
    connection.close()
    wait_until(lambda: not output(shared, holders, user="root"), "the guest has closed both")


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (b"", "ended before"),
        (frame(b"{}")[:-1], "ended before"),
        (frame(b"{"), "JSON"),
        (frame(b"{}", flags=1), "compress"),
        (struct.pack(">BI", 0, 0xFFFFFFFF), "max-body"),
        (frame({}), "cmd"),
        (frame({"process": {"cmd": 7}}), "cmd"),
        (frame({"process": {"cmd": "true", "args": [None]}}), "args"),
        (frame({"process": {"cmd": "true", "envs": {"A=": "b"}}}), "A="),
        (frame({"process": {"cmd": "true", "args": ["a\0b"]}}), "NUL"),
        (frame({"process": {"cmd": "true"}, "pty": {"size": {"rows": -1, "cols": 80}}}), "rows"),
    ],
    ids=lambda value: repr(value)[-30:],
)
def test_bad_stream_is_refused_with_its_cause(envd, body, words):
    reply = envd.request("POST", START, body, STREAMING)
    reply.expect(200, f'"code":"invalid_argument".*{words}')


@pytest.mark.parametrize(
    ("path", "body", "status", "words"),
    [
        (f"{PROCESS}SendSignal", {"process": {}, "signal": "SIGNAL_SIGKILL"}, 400, "pid"),
        (f"{PROCESS}Levitate", {}, 501, "that method"),
        (f"{FILESYSTEM}Stat", {"path": 7}, 400, "path"),
        (f"{FILESYSTEM}Stat", {"path": "a" * 5000}, 400, "long"),
        (f"{FILESYSTEM}Remove", {}, 400, "path"),
        (f"{FILESYSTEM}GetWatcherEvents", {"watcherId": "none"}, 404, "none"),
    ],
    ids=lambda value: str(value)[-20:],
)
def test_bad_call_is_refused_with_its_cause(shared, envd, path, body, status, words):
    assert isinstance(envd.request("POST", path, body).expect(status, words).json()["code"], str)
    assert shared.files.exists("/home/user")


def test_binary_protobuf_is_refused_by_name(envd):
    envd.request("POST", f"{PROCESS}List", b"", {"Content-Type": "application/proto"}).expect(501, "JSON")


def test_bad_upload_is_refused_with_its_cause(envd):
    def upload(path: str, body: bytes, **headers: str):
        headers = {"Content_Type": "application/octet-stream"} | headers
        return envd.request("POST", path, body, {k.replace("_", "-"): v for k, v in headers.items()})

    upload("/files", b"x").expect(400, "path")
    upload("/files?path=a", b"not packed", Content_Encoding="gzip").expect(400, "gzip")
    upload("/files?path=a", b"x", Content_Type="multipart/form-data").expect(400, "boundary")
    cut = b'--x\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\nunfinished'
    upload("/files", cut, Content_Type="multipart/form-data; boundary=x").expect(400)
