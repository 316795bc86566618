"""`kiln map --server`, against a real server on gVisor, and through a relay that makes trouble."""

import contextlib
import json
import os
import re
import signal
import socket
import socketserver
import subprocess
import threading
from collections.abc import Callable, Iterator
from datetime import UTC, datetime

import pytest
from cli_support import IS_NESTED, Running, subset, wait_until
from internet import Resolver
from served import NO_POOL, SANITIZED, SANITIZER_REPORT, Server, serving
from test_cli_map import FUNCTIONS, ODD_NUMBERS, SHARED, SHELL, column, groups, message, parse, write_input

pytestmark = pytest.mark.skipif(IS_NESTED, reason="the outer VM has no gVisor")

GVISOR = ("--backend", "gvisor", *NO_POOL)
HANG = "echo hanging; sleep 1000"


class Greeter(socketserver.StreamRequestHandler):
    def handle(self) -> None:
        self.wfile.write(b"hello\n")


@contextlib.contextmanager
def listening(handler: type) -> Iterator[int]:
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), handler) as listener:
        listener.daemon_threads = True
        threading.Thread(target=listener.serve_forever, args=(0.02,), daemon=True).start()
        yield listener.server_address[1]
        listener.shutdown()


@pytest.fixture(scope="module")
def greeter() -> Iterator[int]:
    with listening(Greeter) as port:
        yield port


@pytest.fixture(scope="module")
def shared_server(tmp_path_factory, greeter) -> Iterator[Server]:
    options = "--allow", f"greeter.test:{greeter},127.0.0.1:{greeter}", "--cpu-overcommit", "8"
    with (
        Resolver() as resolver,
        serving(tmp_path_factory.mktemp("map"), *GVISOR, *options, "--resolver", resolver.address) as server,
    ):
        yield server


@pytest.fixture
def server(shared_server, tmp_path) -> Iterator[Server]:
    shared_server.kiln.folder = tmp_path
    yield shared_server
    left = sandboxes(shared_server)
    shared_server.kill_sandboxes()
    assert left == []


def sandboxes(server: Server) -> list[dict]:
    return server.request("GET", "/kiln/v1/sandboxes").expect(200).json()


def start_map(server: Server, items: list | None, *options: str, port: int = 0) -> Running:
    """With the sanitized program. For no items, the input is the one that is there."""
    path = "in.jsonl" if items is None else write_input(server.kiln, *items)
    elsewhere = (f"KILN_URL=http://127.0.0.1:{port}", f"KILN_API_KEY={server.key}") if port else ()
    through = "env", *elsewhere, "sh", "-c", 'shift; exec "$0" "$@"', str(SANITIZED)
    return server.kiln.start("map", path, "--server", "--ordered", *options, through=through)


def results(running: Running, status: int) -> list[dict]:
    assert not SANITIZER_REPORT.search(running.expect(status).err), running.err
    return parse(running.out)


def await_jobs(server: Server, count: int) -> list[str]:
    """Returns the sandboxes in which a command hangs."""

    def find() -> list[str]:
        return [
            each["id"]
            for each in sandboxes(server)
            for job in server.request("GET", f"/kiln/v1/sandboxes/{each['id']}/jobs").json()
            if isinstance(job, dict) and job["state"] == "running" and HANG in job["argv"][-1]
        ]

    wait_until(lambda: len(find()) >= count, f"{count} items hang")
    return find()


@contextlib.contextmanager
def relaying(server: Server, answer: Callable[[str], tuple[int, object] | None]) -> Iterator[int]:
    """Passes on each request for whose first line `answer` has no status and body."""

    def pump(source: socket.socket, sink: socket.socket) -> None:
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                sink.sendall(data)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_WR)

    class Relay(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            first = self.request.recv(65536)
            if own := answer(first.partition(b" HTTP/")[0].decode()):
                body = json.dumps(own[1])
                self.request.sendall(
                    f"HTTP/1.1 {own[0]} X\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
                )
                with contextlib.suppress(OSError):
                    while self.request.recv(65536):
                        pass
                return
            with server.dial() as upstream:
                upstream.sendall(first)
                threading.Thread(target=pump, args=(self.request, upstream), daemon=True).start()
                pump(upstream, self.request)

    with listening(Relay) as port:
        yield port


# ---- Items ----


def test_each_item_has_a_fresh_sandbox_of_the_servers_and_its_input_limits_and_variables(server):
    lines = [
        {"item": "ls mark; touch mark; cat; echo $A $B $PWD $(id -u)", "env": {"B": 2}, "user": "root"},
        {"item": "ls mark; echo oh >&2; exit 3"},
        {"item": HANG, "timeout": "4s", "soft-timeout": "100ms"},
        {"item": HANG, "lifetime": "1s"},
        {"item": "true", "backend": "qemu"},
        {"item": "true", "image": "no-such-image"},
        {"item": "true", "user": "nobody-at-all"},
    ]
    done = start_map(server, lines, "--with-settings", "--env", "A=1", "--workdir", "/tmp", *SHELL)
    found = results(done, 1)
    assert found[0]["stdout"] == json.dumps(lines[0]["item"]) + "\n1 2 /tmp 0\n"
    assert (found[1]["stdout"], found[1]["stderr"][-3:], groups(found[:4])) == ("", "oh\n", [0, 1, 2, 3])
    assert [subset(each["report"], "reason", "exit_code") for each in found[:4]] == [
        ("exited", 0),
        ("exited", 3),
        ("timeout", 124),
        ("lifetime", 124),
    ]
    assert column(found, "attempts") == [1, 1, 1, 1, 0, 1, 1]
    assert "line 3: warning: the command has passed its soft timeout" in done.err
    assert message(found[4]) == "a map with --server takes no --backend"
    assert "no-such-image" in message(found[5])
    assert "nobody-at-all" in message(found[6])
    job = server.request("GET", f"/kiln/v1/sandboxes/{found[1]['sandbox']}/jobs/{found[1]['job']}").json()
    assert job["result"]["exit_code"] == 3


def test_a_long_item_arrives_whole_and_need_not_be_read(server):
    items = ["x" * 5_000_000, "y" * 5_000_000, "z"]
    script = "if [ ! -e first ]; then touch first; cat; else exec <&-; echo deaf; fi"
    found = results(start_map(server, items, *SHARED, "--keep-output", "10", "--", "sh", "-c", script), 0)
    assert column(found, "stdout") == ['"xxxxxxxxx', "deaf\n", "deaf\n"]
    assert (found[0]["stdout_omitted_bytes"], groups(found)) == (4_999_993, [0, 0, 0])


def test_files_go_in_and_each_item_gets_only_its_own_artifacts(server):
    folder, big = server.kiln.folder, os.urandom(12_000_000)
    (folder / "kit").mkdir()
    (folder / "kit/big").write_bytes(big)
    lines = [
        {"item": "cp -r kit out; cat a/b a/empty", "get": "out", "files": {"a/b": "é", "a/empty": ""}},
        {"item": "mkdir out; echo 2 >out/b; exit 1", "get": "out"},
        {"item": "true", "get": "out"},
        {"item": "true", "get": "a/b"},
    ]
    options = "--with-settings", "--put", "kit", "--artifacts", "got"
    found = results(start_map(server, lines, *SHARED, *options, *SHELL), 1)
    got = {str(path.relative_to(folder)): path.read_bytes() for path in folder.glob("got/*/out/*")}
    assert got == {"got/1/out/big": big, "got/2/out/b": b"2\n"}
    assert (found[0]["stdout"], groups(found), column(found, "attempts")) == ("é", [0, 0, 0, 1], [1] * 4)
    assert [message(each).partition(":")[0] for each in found[2:]] == ["--get out", "--get a/b"]


def test_a_function_is_loaded_once_and_its_values_exceptions_and_limits_hold(server):
    (server.kiln.folder / "task.py").write_text(FUNCTIONS)
    (server.kiln.folder / "helper.py").write_text("GREETING = 'hé'")
    long = "x" * 3_000_000
    lines = [
        f'{{"item": {ODD_NUMBERS}}}',
        *(json.dumps({"item": each}) for each in ("raise", "mixed", long, "die")),
    ]
    lines += [
        '{"item": "sleep", "timeout": "3s", "soft-timeout": "1s"}',
        '{"item": "too long", "max-output": 5}',
    ]
    (server.kiln.folder / "in.jsonl").write_text("\n".join(lines))
    options = "--image", "base", "--put", "helper.py:/tmp/", "--workdir", "/tmp", "--env", "A=1"
    done = start_map(server, None, *SHARED, *options, "--with-settings", "--function", "task.py:main")
    found = results(done, 1)
    mixed = {"1": [{"x": None}, ["hé"]], "env": "1", "calls": 3}
    assert column(found, "value") == [parse(ODD_NUMBERS)[0], None, mixed, long, None, None, None]
    assert groups(found) == [0] * 5 + [1, 2]
    assert column(found, "stdout") == ["loaded\n"] + [""] * 4 + ["loaded\n"] * 2
    names = [(each["exception"] or {}).get("name") for each in found]
    assert names == [None, "KeyError", None, None, "InterpreterDied", "TimeoutError", "OutputLimitError"]
    assert "in main\n    raise KeyError" in found[1]["exception"]["traceback"]
    assert subset(found[5]["report"], "reason", "exit_code", "soft_timeout") == ("timeout", 124, True)


def test_a_sandbox_reaches_only_what_the_map_allows_and_has_the_servers_secrets(server, greeter):
    dial = f"cat </dev/tcp/greeter.test/{greeter}"
    done = start_map(server, [dial, dial], *SHELL)
    found = results(done, 1)
    assert column(found, "stdout") == ["", ""]
    assert "greeter.test" in found[1]["report"]["refused"][0]["error"]
    assert done.err.count(found[1]["report"]["refused"][0]["error"]) == 1

    for name, *binding in ("TOKEN", "--host", "api.example.com"), ("KEY",):
        setting = server.kiln.start(
            "secret", "set", name, "--owner", "default", *binding, stdin=subprocess.PIPE
        )
        setting.finish(b"a-value-to-lend").expect(0)
    options = "--allow", f"greeter.test:{greeter}", "--secret", "TOKEN", "--lease", "KEY"
    (found,) = results(start_map(server, [dial + '; echo $TOKEN; wc -c <"$KEY_FILE"'], *options, *SHELL), 0)
    assert found["stdout"] == "hello\n${e2b.secrets.TOKEN}\n15\n"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (("--rootfs", ".", *SHELL), "takes no --rootfs"),
        (("--max-traffic", "1M", *SHELL), "takes no --max-traffic"),
        (("--no-audit", *SHELL), "takes no --no-audit"),
        (("--user", "root", "--function", "in.jsonl:f"), "takes no --user for a --function"),
        (("--lease", "KEY:0", *SHELL), "--lease: its time cannot be zero"),
        (("--image", "no-such-image", *SHELL), "no-such-image"),
        (("--secret", "MISSING", *SHELL), "MISSING"),
    ],
)
def test_what_no_item_could_have_stops_the_map_with_no_result(server, options, words):
    done = start_map(server, ["true"] * 3, *options)
    assert results(done, 125) == []
    assert words in done.err


# ---- The server's room ----


def test_as_many_run_at_once_as_the_ready_nodes_have_cpus_and_ctrl_c_kills_them(server):
    nodes = [{"state": state, "cpus": cpus} for state, cpus in (("ready", 2), ("draining", 8), ("ready", 1))]
    with relaying(server, lambda line: (200, nodes) if line.endswith("/nodes") else None) as port:
        running = start_map(server, [HANG] * 9, *SHELL, port=port)
        await_jobs(server, 3)
        assert server.status()["used"]["sandboxes"] == 3
        running.send_signal(signal.SIGINT)
        assert results(running, 130) == []


def test_a_busy_server_is_waited_out_at_every_step(server):
    asked: dict[str, int] = {}

    def answer(line: str) -> tuple[int, object] | None:
        if line.endswith("/lifetime"):  # only a slow run renews it
            return None
        asked[line] = asked.get(line, 0) + 1
        if asked[line] <= 2:
            return (429, 503)[asked[line] - 1], {"message": "not now"}
        return (404, {"message": "there is no route"}) if line.endswith("/nodes") else None

    (server.kiln.folder / "big").write_bytes(b"x" * 3_000_000)
    options = "--put", "big", "--get", "out", "--artifacts", "got", "--retries", "0"
    with relaying(server, answer) as port:
        done = start_map(server, [7], *options, "--", "sh", "-c", "cat - big >out", port=port)
        assert column(results(done, 0), "attempts") == [1]
    assert (server.kiln.folder / "got/1/out").read_bytes() == b"7\n" + b"x" * 3_000_000
    assert (done.err.count("waiting for the server: not now"), list(asked.values())) == (1, [3] * 7)


def test_time_in_which_the_server_is_not_serving_is_not_an_items(server):
    asked: dict[str, int] = {}

    def answer(line: str) -> tuple[int, object] | None:
        asked[line] = asked.get(line, 0) + 1
        return (
            (503, {"message": "not now"})
            if line.startswith("GET") and "/tree" in line and asked[line] <= 28
            else None
        )

    options = "--timeout", "6s", "--grace", "100ms", "--get", "out", "--artifacts", "got", "--retries", "0"
    with relaying(server, answer) as port:
        results(start_map(server, [7], *options, "--", "sh", "-c", "cat >out", port=port), 0)
    assert (server.kiln.folder / "got/1/out").read_bytes() == b"7\n"


def test_idle_sandboxes_make_way_for_an_item_that_waits_for_room(tmp_path):
    with serving(tmp_path, *GVISOR, "--max-sandboxes", "1", "--queue-wait", "0") as server:
        found = results(start_map(server, ["true"] * 4, "-j", "2", "--per-sandbox", "100", *SHELL), 0)
        assert (column(found, "attempts"), len(set(groups(found)))) == ([1] * 4, 2)


# ---- Losses ----


@pytest.mark.parametrize("status", [404, 502])
def test_a_sandbox_that_is_gone_costs_an_attempt_each_time(server, status):
    def answer(line: str) -> tuple[int, object] | None:
        return (
            (status, {"message": "it is gone"}) if re.match("(GET|POST) /kiln/v1/sandboxes/", line) else None
        )

    with relaying(server, answer) as port:
        (found,) = results(start_map(server, ["true"], "--retries", "1", *SHELL, port=port), 1)
    assert (found["attempts"], found["report"]["reason"], message(found)) == (2, "vm_lost", "it is gone")


def test_an_item_runs_again_after_a_crash_of_the_server_and_after_its_sandbox_is_killed(server):
    running = start_map(server, ["echo 1", HANG, "echo 3"], "-j", "1", *SHELL)

    def await_another(old: str) -> str:
        wait_until(lambda: set(await_jobs(server, 1)) - {old}, "the item runs again")
        (new,) = await_jobs(server, 1)
        return new

    (first,) = await_jobs(server, 1)
    server.restart()
    second = await_another(first)
    server.request("DELETE", f"/sandboxes/{second}").expect(204)
    third = await_another(second)
    jobs = f"/kiln/v1/sandboxes/{third}/jobs"
    (job,) = server.request("GET", jobs).json()
    server.request("POST", f"{jobs}/{job['id']}/signal", {"signal": signal.SIGTERM}).expect(204)
    found = results(running, 1)
    assert (column(found, "attempts"), column(found, "stdout")[::2]) == ([1, 3, 1], ["1\n", "3\n"])
    assert (found[1]["sandbox"], found[1]["report"]["signal"]) == (third, signal.SIGTERM)


def test_a_lifetime_is_short_and_renewed_and_a_killed_map_is_resumed(server):
    script = f'[ "$1" != 2 ] || [ ! -e /tmp/hang ] || {{ {HANG}; }}; echo $1'
    folder = server.kiln.folder
    (folder / "hang").touch()
    lines = [{"item": 1}, {"item": 2, "put": "hang:/tmp/hang"}, {"item": 3}]
    options = "-j", "1", "--with-settings", "--journal", "journal", "--resume"
    options += "--", "sh", "-c", 'eval "$2"', "sh", "{}", script
    running = start_map(server, lines, *options)
    first = json.loads(running.stdout.readline())
    await_jobs(server, 1)
    (before,) = sandboxes(server)
    wait_until(lambda: sandboxes(server)[0]["ends"] > before["ends"], "its lifetime is renewed")
    running.kill()
    running.wait()
    (left,) = sandboxes(server)
    assert (datetime.fromisoformat(left["ends"]) - datetime.now(UTC)).total_seconds() <= 60
    server.kill_sandboxes()

    found = results(start_map(server, [{"item": n} for n in (1, 2, 3)], *options), 0)
    assert (column(found, "stdout"), found[0]["sandbox"]) == (["1\n", "2\n", "3\n"], first["sandbox"])
