"""Keys' budgets: what is measured, what happens at a limit, and what a restart keeps."""

import contextlib
import json
import os
import select
import signal
import socket
import sqlite3
import threading
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from cli_support import IS_NESTED, PATIENCE_SECONDS, wait_until
from hooks import receiving
from internet import Resolver
from served import NO_POOL, Server, serving

GVISOR = ("--backend", "gvisor", *NO_POOL)
SANDBOXES = "/kiln/v1/sandboxes"
MIB, GIB = 1 << 20, 1 << 30
SPIN = "while :; do :; done"
needs_gvisor = pytest.mark.skipif(IS_NESTED, reason="the outer VM has no gVisor")


@pytest.fixture(autouse=True)
def one_day():
    """No test may straddle the reset."""
    left = 86400 - time.time() % 86400
    if left < 120:
        time.sleep(left + 1)


def standing(server, name="default"):
    return next(k for k in server.request("GET", "/kiln/v1/usage").json()["keys"] if k["name"] == name)


def used(server, measure):
    return standing(server)["used"][measure]


def state(server, box):
    return server.request("GET", f"{SANDBOXES}/{box}").expect(200).json()["state"]


def start(server, box, script):
    body = {"argv": ["sh", "-c", script]}
    return server.request("POST", f"{SANDBOXES}/{box}/jobs", body).expect(201).json()["id"]


def run(server, box, script):
    job = start(server, box, script)
    return server.request("GET", f"{SANDBOXES}/{box}/jobs/{job}/output?follow=true").expect(200).printed()


def limit(server, *options, key="default"):
    return server.command("key", "budget", key, *options)


def host_cpu_seconds(server):
    """Of all that is below this home's one keeper."""
    (keeper,) = server.keepers()
    ticks = 0
    for process in [keeper, *keeper.descendants()]:
        with contextlib.suppress(OSError):
            fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
            ticks += sum(map(int, fields[13 if process is keeper else 11 : 15]))
    return ticks / 100


def test_limits_are_set_changed_and_lifted_without_a_server(bare_kiln):
    def budget(*options):
        return json.loads(bare_kiln.start("key", "budget", "ci", *options, "--json").expect(0).out)

    bare_kiln.start("key", "create", "ci").expect(0)
    assert budget() == {"name": "ci"}
    budget("--sandboxes", "3", "--cpu-time", "1h30m", "--memory-hours", "0.25", "--egress", "2M")
    record = {
        "name": "ci",
        "cpu_seconds": 5400,
        "memory_gib_hours": 0.25,
        "egress_bytes": 2 * MIB,
        "cost": 1.05,
    }
    assert budget("--sandboxes", "none", "--cost", "1.05") == record
    assert json.loads((bare_kiln.home / "budgets.json").read_text()) == {"format": 1, "budgets": [record]}
    budget("--cpu-time=none", "--memory-hours=none", "--egress=none", "--cost=none")
    assert json.loads((bare_kiln.home / "budgets.json").read_text())["budgets"] == []


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("key budget nobody --cost 1", "no key named 'nobody'"),
        ("key budget ci --cost $5", "is not an amount"),
        ("key budget ci --memory-hours 0.0000001", "six decimals"),
        ("key budget ci --cpu-time soon", "--cpu-time"),
        ("serve --check --price-cpu=-1", "is not an amount"),
        ("serve --check --on-stop paus", "leave|pause|finish"),
    ],
)
def test_a_bad_limit_or_setting_is_refused(bare_kiln, line, words):
    assert words in bare_kiln.start(*line.split()).expect(125).err


@needs_gvisor
def test_a_key_runs_no_more_sandboxes_than_it_may_even_when_it_asks_all_at_once(tmp_path):
    with serving(tmp_path, *GVISOR) as server:
        ci = {"X-API-Key": server.add_key("ci", "team")}
        limit(server, "--sandboxes", "2", key="ci")
        calls = [server.send("POST", SANDBOXES, {}, ci) for _ in range(5)]
        assert sorted(call.getresponse().status for call in calls) == [201, 201, 429, 429, 429]
        for call in calls:
            call.close()
        server.create()
        assert [k["name"] for k in server.request("GET", "/kiln/v1/usage", headers=ci).json()["keys"]] == [
            "ci"
        ]

        server.restart()
        (server.home / "budgets.json").write_text('{"format": 1, "budgets": [{"name": "ci", "sandbox": 9}]}')
        server.request("POST", SANDBOXES, {}, ci).expect(429, "allows 2 sandboxes at once, and it has 2")
        assert "the budgets stay as they were: " in server.log() and '"sandbox" of ci' in server.log()
        assert b"2/2" in server.kiln.start("usage").expect(0).out
        first = server.request("GET", SANDBOXES, headers=ci).json()[0]["id"]
        server.request("DELETE", f"/sandboxes/{first}", headers=ci).expect(204)
        server.request("POST", SANDBOXES, {}, ci).expect(201)


@needs_gvisor
def test_at_its_limit_a_sandbox_that_cannot_pause_stands_still_and_keeps_its_work(tmp_path):
    with receiving() as hook, serving(tmp_path, *GVISOR, "--webhook", hook.url) as server:
        box = server.create()
        run(server, box, "echo kept > note")
        job = start(server, box, SPIN)
        allowed = round(used(server, "cpu_seconds") + 1, 1)
        limit(server, "--cpu-time", str(allowed))
        paused = hook.expect("sandbox.paused", sandbox=box)
        assert (paused["by"], paused["halted"], state(server, box)) == ("budget", True, "paused")
        assert hook.expect("budget.warning", key="default")["used"] >= 0.8 * allowed
        assert hook.expect("budget.reached", measure="cpu_seconds")["used"] >= allowed

        tomorrow = (datetime.now(UTC) + timedelta(days=1)).date()
        refusal = server.request("POST", SANDBOXES, {}).expect(429, f"resets at {tomorrow}T00:00:00Z")
        assert int(refusal.headers["Retry-After"]) == pytest.approx(86400 - time.time() % 86400, abs=30)
        template = server.request("POST", "/v3/templates", {"name": "mine"}).expect(202).json()
        path = f"/v2/templates/{template['templateID']}/builds/{template['buildID']}"
        server.request("POST", path, {"fromTemplate": "base"}).expect(429, "daily budget")

        wait_until(lambda: used(server, "sandboxes") == 0, "the server has let go")
        server.request("POST", f"{SANDBOXES}/{box}/resume", {}).expect(429, "daily budget")
        server.restart(signal.SIGTERM)
        before = host_cpu_seconds(server)
        time.sleep(0.5)
        assert host_cpu_seconds(server) == before
        assert (state(server, box), server.status()["used"]["sandboxes"]) == ("paused", 1)
        assert standing(server)["state"] == "reached"

        limit(server, "--cpu-time", "none")
        server.request("POST", f"{SANDBOXES}/{box}/resume", {}).expect(200)
        assert run(server, box, "cat note") == b"kept\n"
        assert server.request("GET", f"{SANDBOXES}/{box}/jobs/{job}").json()["state"] == "running"
        wait_until(lambda: used(server, "cpu_seconds") > before, "it spins on")
        assert used(server, "cpu_seconds") <= host_cpu_seconds(server) + 0.05

        limit(server, "--cpu-time", "0")
        wait_until(lambda: used(server, "sandboxes") == 0, "it is halted again")
        server.request("DELETE", f"/sandboxes/{box}").expect(204)
        assert (server.keepers(), server.status()["used"]["sandboxes"]) == ([], 0)
        assert len(hook.events("budget.reached", limit=allowed)) == 1


def halt_mute(server):
    """Returns the one sandbox's helper and its guest, which greets nobody until it gets SIGCONT."""
    (keeper,) = server.keepers()
    helper, *others = keeper.descendants()
    guest = [
        each for each in others if each.status("Name") != "kiln-gvisor" and each.status("TracerPid") == "0"
    ]
    for process in guest:
        process.send(signal.SIGSTOP)
    limit(server, "--cpu-time", "0")
    wait_until(lambda: helper.status("State") == "T", "it is halted")
    limit(server, "--cpu-time", "none")
    return helper, guest


@needs_gvisor
def test_a_halted_sandbox_whose_resume_comes_to_nothing_stands_still_again(tmp_path):
    with serving(tmp_path, *GVISOR) as server:
        box = server.create()
        helper, guest = halt_mute(server)
        with contextlib.closing(server.send("POST", f"{SANDBOXES}/{box}/resume", {})):
            wait_until(lambda: helper.status("State") != "T", "it goes on")
            server.stop(signal.SIGKILL)
        wait_until(lambda: helper.status("State") == "T", "it is halted again")
        server.start()
        wait_until(
            lambda: b'"paused"' in server.request("GET", SANDBOXES).body, "the next server gives up too"
        )
        wait_until(lambda: helper.status("State") == "T", "it is halted once more")
        assert (used(server, "sandboxes"), server.status()["used"]["sandboxes"]) == (0, 1)
        for process in guest:
            process.send(signal.SIGCONT)
        server.request("POST", f"{SANDBOXES}/{box}/resume", {}).expect(200)
        server.restart()
        assert run(server, box, "echo adopted") == b"adopted\n"


@needs_gvisor
def test_a_sandbox_that_went_on_just_before_a_crash_is_known_to_run(tmp_path):
    with serving(tmp_path, *GVISOR) as server, contextlib.ExitStack() as stack:
        box = server.create()
        helper, guest = halt_mute(server)
        resume = server.send("POST", f"{SANDBOXES}/{box}/resume", {"lifetime_ms": 7_200_000})
        stack.enter_context(contextlib.closing(resume))
        wait_until(lambda: helper.status("State") != "T", "it goes on")
        with server.locked_database():
            for process in guest:
                process.send(signal.SIGCONT)
            wait_until(lambda: state(server, box) == "running", "its guest has greeted")
            server.stop(signal.SIGKILL)
        server.start()
        found = server.request("GET", f"{SANDBOXES}/{box}").json()
        assert (found["state"], used(server, "sandboxes")) == ("running", 1)
        assert datetime.fromisoformat(found["ends"]) - datetime.now(UTC) > timedelta(hours=1.5)
        events = server.request("GET", f"/kiln/v1/audit?sandbox={box}&kind=sandbox").json()
        assert [event["actor"] for event in events if event["text"] == "resume"] == ["server"]


@needs_gvisor
def test_a_halted_sandbox_stays_so_if_its_resume_cannot_be_put_on_file(tmp_path):
    with serving(tmp_path, *GVISOR) as server:
        box = server.create()
        helper, guest = halt_mute(server)
        with server.locked_database():
            server.request("POST", f"{SANDBOXES}/{box}/resume", {}).expect(500, "could not be put on file")
        server.restart(signal.SIGTERM)
        assert (state(server, box), helper.status("State")) == ("paused", "T")
        for process in guest:
            process.send(signal.SIGCONT)
        server.request("POST", f"{SANDBOXES}/{box}/resume", {}).expect(200)
        assert run(server, box, "echo back") == b"back\n"


def test_a_budget_does_not_wait_for_calls_that_are_queued(tmp_path):
    with serving(tmp_path, *NO_POOL) as server, contextlib.ExitStack() as stack:
        box = server.create(memory_bytes=256 * MIB)
        path = f"/sandboxes/{box}/snapshots"
        calls = [stack.enter_context(contextlib.closing(server.send("POST", path, {}))) for _ in range(100)]
        # Calls on different connections are taken in no set order.
        answered, _, _ = select.select([call.sock for call in calls], [], [], PATIENCE_SECONDS)
        assert answered
        limit(server, "--memory-hours", "0")
        assert {call.getresponse().status for call in calls} == {201, 409}
        assert state(server, box) == "paused"


@needs_gvisor
def test_a_sandbox_that_is_halted_amid_its_forks_goes_on(tmp_path):
    with serving(tmp_path, *GVISOR, "--on-stop=pause") as server:
        box = server.create()
        for _ in range(12):
            start(server, box, "for i in $(seq 15); do sleep 600 & done")
            server.restart(signal.SIGTERM)
            server.request("POST", f"{SANDBOXES}/{box}/resume", {}).expect(200)
        assert run(server, box, "echo alive") == b"alive\n"


@needs_gvisor
def test_what_is_used_while_no_server_runs_is_charged_once(tmp_path):
    with serving(tmp_path, *GVISOR, "--price-cpu", "36", "--price-memory", "2") as server:
        earliest = time.time()
        box = server.create(memory_bytes=GIB // 2)
        latest = time.time()
        start(server, box, SPIN)
        wait_until(lambda: used(server, "cpu_seconds") > 0.5, "some is charged")
        server.restart(signal.SIGTERM)
        server.stop(signal.SIGKILL)
        at_crash = host_cpu_seconds(server)
        wait_until(lambda: host_cpu_seconds(server) > at_crash + 0.7, "it spins on")
        server.start()
        alive_until, least = time.time(), host_cpu_seconds(server)
        server.request("DELETE", f"/sandboxes/{box}").expect(204)
        gone = time.time()

        server.restart()
        found = standing(server)["used"]
        assert least - 0.05 <= found["cpu_seconds"] <= least + (gone - alive_until) + 0.3
        assert alive_until - latest <= found["memory_gib_hours"] * 2 * 3600 <= gone - earliest
        assert found["cost"] == pytest.approx(found["cpu_seconds"] / 100 + 2 * found["memory_gib_hours"])


@needs_gvisor
def test_bytes_are_charged_while_their_connection_is_open(tmp_path):
    def swallow():
        with sink.accept()[0] as connection, contextlib.suppress(OSError):
            connection.sendall(bytes(1000))
            while connection.recv(MIB):
                pass

    with socket.create_server(("127.0.0.1", 0)) as sink, Resolver() as resolver:
        port = sink.getsockname()[1]
        threading.Thread(target=swallow, daemon=True).start()
        allowed = (f"--allow=ok.test:{port},127.0.0.1:{port}", f"--resolver={resolver.address}")
        with serving(tmp_path, *GVISOR, *allowed, "--price-egress", "1024") as server:
            limit(server, "--cost", "2")
            box = server.create()
            start(server, box, f"bash -c '(head -c {3 * MIB} /dev/zero; sleep 600) >/dev/tcp/ok.test/{port}'")
            wait_until(lambda: state(server, box) == "paused", "its money is spent")
            found = standing(server)["used"]
            assert 2 * MIB <= found["egress_bytes"] <= 3 * MIB
            assert found["cost"] == pytest.approx(found["egress_bytes"] / MIB)


@needs_gvisor
def test_a_new_day_starts_afresh_and_the_last_stays_on_file(tmp_path):
    today = datetime.now(UTC).date()
    yesterday = str(today - timedelta(days=1))
    with contextlib.closing(Server(tmp_path, *GVISOR)) as server:
        server.start()
        box = server.create(memory_bytes=GIB)
        server.stop()
        # As if the last server had stopped an hour before midnight, with its budget spent.
        with contextlib.closing(sqlite3.connect(server.home / "kiln.db")) as database, database:
            (body,) = database.execute("SELECT body FROM documents WHERE kind = 'ledger'").fetchone()
            ledger = json.loads(body) | {"days": {yesterday: {"default": {"egress_bytes": 5000}}}}
            ledger["meters"][box][2] = int(time.time() // 86400 * 86400 - 3600) * 1000
            database.execute("UPDATE documents SET body = ? WHERE kind = 'ledger'", [json.dumps(ledger)])
        limit(server, "--egress", "1K")
        server.start()
        server.request("DELETE", f"/sandboxes/{box}").expect(204)
        assert used(server, "memory_gib_hours") == pytest.approx(time.time() % 86400 / 3600, abs=0.01)
        server.create()
        server.restart()
        (past,) = server.command("usage", "--day", yesterday)["keys"]
        assert (past["used"]["egress_bytes"], past["used"]["memory_gib_hours"]) == (5000, pytest.approx(1))
        for day in "yesterday", "1999-01-01", f"{today}T00:00":
            server.request("GET", f"/kiln/v1/usage?day={day}").expect(400)
        server.finish()


def test_at_its_limit_a_vm_is_paused_or_else_halted_and_is_neither_forked_nor_woken(tmp_path):
    with serving(tmp_path, *NO_POOL) as server:
        box = server.create(memory_bytes=256 * MIB, auto_resume=True)
        limit(server, "--sandboxes", "2")
        server.request("POST", f"/sandboxes/{box}/fork", {"count": 2}).expect(429, "2 sandboxes at once")
        run(server, box, "echo kept > /dev/shm/note")

        (server.home / "snapshots").mkdir(exist_ok=True)
        (server.home / "snapshots").chmod(0o700 if os.geteuid() == 0 else 0o500)
        limit(server, "--memory-hours", "0")
        wait_until(lambda: used(server, "sandboxes") == 0, "it is halted")
        (server.home / "snapshots").chmod(0o700)
        assert os.geteuid() == 0 or "is halted, as it could not be paused" in server.log()
        limit(server, "--memory-hours", "none")
        assert run(server, box, "cat /dev/shm/note") == b"kept\n"

        least = host_cpu_seconds(server)
        limit(server, "--memory-hours", "0.000001")
        wait_until(lambda: used(server, "sandboxes") == 0, "it is paused")
        assert (state(server, box), server.keepers()) == ("paused", [])
        assert used(server, "cpu_seconds") >= least > 0
        server.request("POST", f"{SANDBOXES}/{box}/jobs", {"argv": ["true"]}).expect(429, "GiB-hours")
        limit(server, "--memory-hours", "none")
        assert run(server, box, "cat /dev/shm/note") == b"kept\n"
