"""`kiln cron` against a real server. The calendar's arithmetic is in tests/unit/test_cron.c."""

import contextlib
import json
import signal
import sqlite3
import subprocess
import time
from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest
from cli_support import IS_NESTED, PATIENCE_SECONDS, subset, wait_until
from served import NO_POOL, Server, serving

pytestmark = pytest.mark.skipif(IS_NESTED, reason="the outer VM has no gVisor")

SCHEDULES = "/kiln/v1/schedules"
UNDER_WAY = ("waiting", "starting", "running")
AWAIT_GO = "echo before; until [ -e /tmp/go ]; do sleep 0.1; done; echo after; exit 7"


@pytest.fixture(scope="module")
def shared(tmp_path_factory) -> Iterator[Server]:
    options = ["--backend", "gvisor", "--allow", "api.test"]
    with serving(tmp_path_factory.mktemp("cron"), *NO_POOL, *options) as server:
        yield server


@pytest.fixture
def server(shared) -> Iterator[Server]:
    yield shared
    for schedule in shared.request("GET", SCHEDULES).json():
        shared.request("DELETE", f"{SCHEDULES}/{schedule['name']}").expect(204)
    wait_until(lambda: not shared.status()["used"]["sandboxes"], "no run has left its sandbox")


def kiln(server, *words: str, status: int = 0):
    return server.kiln.start(*words).expect(status)


def add(server, script: str, *options: str, when: str = "@every 1d") -> None:
    kiln(server, "cron", "add", "job", when, *options, "--", "sh", "-c", script)


def history(server) -> list[dict]:
    return server.request("GET", f"{SCHEDULES}/job/runs").expect(200).json()


def await_entries(server, count: int, *states: str) -> list[dict]:
    def found() -> list[dict]:
        return [entry for entry in history(server) if entry["state"] in states]

    wait_until(lambda: len(found()) >= count, f"{count} entries are {states}")
    return found()


def await_rest(server) -> list[dict]:
    wait_until(lambda: all(entry["state"] not in UNDER_WAY for entry in history(server)), "the run is over")
    return history(server)


def start(server) -> str:
    """Starts a run, and returns its sandbox once the command runs."""
    kiln(server, "cron", "run", "job")
    wait_until(lambda: history(server)[-1]["job"], "its command has started")
    return history(server)[-1]["sandbox"]


def output(server, entry: dict) -> str:
    return kiln(server, "logs", entry["sandbox"]).out.decode()


def seconds(text: str) -> float:
    return datetime.fromisoformat(text).timestamp()


def sql(server, statement: str, *values) -> list[tuple]:
    with contextlib.closing(sqlite3.connect(server.home / "kiln.db", timeout=60)) as database, database:
        return database.execute(statement, values).fetchall()


@contextlib.contextmanager
def stored(server) -> Iterator[dict]:
    """The schedule's document, to change while no server runs."""
    server.stop()
    document = json.loads(sql(server, "SELECT body FROM documents WHERE kind = 'schedule'")[0][0])
    yield document
    sql(server, "UPDATE documents SET body = ? WHERE kind = 'schedule'", json.dumps(document))
    server.start()


def test_each_run_has_a_fresh_sandbox_and_leaves_its_output(server):
    secret = ["secret", "set", "TOKEN", "--owner", "default", "--host", "api.test"]
    server.kiln.start(*secret, stdin=subprocess.PIPE).finish(b"hidden value").expect(0)
    script = "ls /tmp/left; touch /tmp/left; echo $KILN_SCHEDULE $KILN_RUN $KILN_DUE $HUE $PWD $TOKEN"
    add(server, script, "--env", "HUE=red", "--workdir", "/usr", "--secret", "TOKEN", when="@every 1s")
    runs = await_entries(server, 2, "succeeded")
    for number, run in enumerate(runs, 1):
        assert output(server, run) == f"job {number} {run['due']} red /usr ${{e2b.secrets.TOKEN}}\n"
        assert seconds(run["due"]) <= seconds(run["started"])
    assert runs[0]["sandbox"] in kiln(server, "cron", "history", "job").out.decode()
    events = server.request("GET", f"/kiln/v1/audit?sandbox={runs[0]['sandbox']}").json()
    assert {event["actor"] for event in events if event["kind"] in ("sandbox", "command")} == {"default"}


def test_the_next_time_is_in_the_schedules_zone_and_a_pause_clears_it(server):
    day = (datetime.now() + timedelta(days=3)).strftime("%a")
    add(server, "true", "--zone", "Asia/Kathmandu", when=f"30 2 * * {day.lower()}")
    (schedule,) = server.command("cron", "ls")
    due = datetime.fromisoformat(schedule["next"]).astimezone(ZoneInfo("Asia/Kathmandu"))
    assert due.strftime("%a %T") == f"{day} 02:30:00"
    kiln(server, "cron", "pause", "job")
    server.restart()
    assert b"Asia/Kathmandu  paused" in kiln(server, "cron", "ls").out
    assert server.command("cron", "resume", "job")["next"] == schedule["next"]


def test_a_failed_run_is_retried_until_it_succeeds(server):
    script = "case $KILN_ATTEMPT in 1) exit 3;; 2) sleep 600;; esac"
    add(server, script, "--retries", "5", "--retry-delay", "200ms", "--timeout", "5s")
    assert kiln(server, "cron", "run", "job").out == b"1\n"
    entries = await_rest(server)
    outcomes = [subset(entry, "run", "attempt", "state", "exit_code") for entry in entries]
    assert outcomes == [(1, 1, "failed", 3), (1, 2, "timed_out", 124), (1, 3, "succeeded", 0)]
    assert all(seconds(then["started"]) - seconds(first["ended"]) > 0.19 for first, then in pairwise(entries))


def test_runs_do_not_overlap_and_a_killed_one_is_not_retried(server):
    add(server, "sleep 600", "--retries", "1", when="@every 1s")
    wait_until(lambda: any(entry["count"] > 1 for entry in history(server)), "two times are skipped")
    (run,) = await_entries(server, 1, "running")
    assert "do not overlap" in kiln(server, "cron", "run", "job", status=125).err
    assert [each["metadata"]["kiln.schedule"] for each in server.command("ls")] == ["job"]
    kiln(server, "kill", run["sandbox"])
    await_entries(server, 1, "cancelled")
    assert subset(await_entries(server, 1, "running")[0], "run", "attempt") == (2, 1)


def test_times_that_were_skipped_for_a_run_do_not_hide_how_it_ended(server):
    add(server, "sleep 600", when="@every 1s")
    await_entries(server, 1, "skipped")
    (run,) = await_entries(server, 1, "running")
    kiln(server, "cron", "pause", "job")
    kiln(server, "kill", run["sandbox"])
    await_rest(server)
    assert server.command("cron", "ls")[0]["latest"]["state"] == "cancelled"


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM], ids=["killed", "stopped"])
def test_the_next_server_picks_up_a_run(server, number):
    add(server, AWAIT_GO)
    sandbox = start(server)
    server.restart(number)
    assert history(server)[0]["state"] == "running"
    server.request("POST", f"/kiln/v1/sandboxes/{sandbox}/jobs", {"argv": ["touch", "/tmp/go"]})
    (run,) = await_rest(server)
    assert subset(run, "state", "exit_code", "sandbox") == ("failed", 7, sandbox)
    assert kiln(server, "logs", sandbox, str(run["job"])).out == b"before\nafter\n"


def test_a_run_that_ended_with_no_server_has_its_result(server):
    add(server, "sleep 1; echo done")
    start(server)
    server.stop(signal.SIGKILL)
    time.sleep(1.5)
    server.start()
    (run,) = await_rest(server)
    assert (run["state"], output(server, run)) == ("succeeded", "done\n")


def test_a_run_whose_sandbox_died_with_no_server_is_lost_at_once(server):
    add(server, "sleep 600")
    start(server)
    with stored(server) as document:
        for keeper in server.keepers():
            keeper.send(signal.SIGKILL)
        wait_until(lambda: not server.keepers(), "its sandbox is gone")
        document |= {"when": "@every 1d", "next_ms": int(time.time()) * 1000}
    await_entries(server, 1, "lost")
    assert await_entries(server, 1, "running")[0]["run"] == 2, "the time that came meanwhile is not skipped"


def test_a_run_on_another_host_is_waited_out_and_then_lost(server):
    add(server, "true", "--retries", "1", "--retry-delay", "0")
    with stored(server) as document:
        deadline_ms = int(time.time() + 3) * 1000
        run = {"state": "running", "run": 1, "attempt": 1, "manual": True, "due_ms": 1000, "started_ms": 1000}
        document |= {"runs": 1, "history": [run | {"sandbox": "elsewhere", "deadline_ms": deadline_ms}]}
    lost, retry = await_rest(server)
    assert (lost["state"], retry["state"]) == ("lost", "succeeded")
    assert seconds(retry["started"]) * 1000 >= deadline_ms


def test_missed_times_are_counted_and_the_latest_is_made_up_for(server):
    add(server, "true", when="@every 1d")
    with stored(server) as document:
        for member in ("created_ms", "next_ms"):
            document[member] -= 4 * 86_400_000
    await_entries(server, 1, "succeeded")
    assert [subset(entry, "state", "count") for entry in history(server)] == [("missed", 3), ("succeeded", 1)]


def test_nothing_starts_or_changes_that_cannot_be_stored(server):
    add(server, "true", when="@every 1s")
    refusal = "BEFORE INSERT ON documents WHEN new.kind = 'schedule' BEGIN SELECT RAISE(ABORT, 'no'); END"
    kiln(server, "cron", "pause", "job")
    before = await_rest(server)
    with stored(server) as document:
        document["next_ms"] = 1000
        sql(server, f"CREATE TRIGGER refusal {refusal}")
    wait_until(lambda: "stands still" in server.log(), "the server says so")
    kiln(server, "cron", "run", "job", status=125)
    kiln(server, "cron", "add", "other", "@daily", "true", status=125)
    assert (history(server), server.command("ls"), len(server.command("cron", "ls"))) == (before, [], 1)
    sql(server, "DROP TRIGGER refusal")
    await_entries(server, sum(entry["state"] == "succeeded" for entry in before) + 1, "succeeded")


def test_schedules_are_their_owners_and_stop_with_the_last_key(server):
    theirs = {"X-API-Key": server.command("key", "create", "ci", "--owner", "team")["key"]}
    body = {"name": "job", "when": "@every 1s", "argv": ["true"]}
    assert server.request("POST", SCHEDULES, body, theirs).expect(201).json()["key"] == "ci"
    assert server.command("cron", "ls") == []
    server.request("DELETE", f"{SCHEDULES}/job").expect(404, "no schedule of yours")
    kiln(server, "key", "revoke", "ci")
    query = "SELECT 1 FROM documents WHERE kind = 'schedule' AND body LIKE '%has no key%'"
    wait_until(lambda: sql(server, query), "a time is passed over")
    assert server.status()["used"]["sandboxes"] == 0
    theirs = {"X-API-Key": server.command("key", "create", "ci-2", "--owner", "team")["key"]}
    server.request("DELETE", f"{SCHEDULES}/job", headers=theirs).expect(204)


@pytest.mark.parametrize(
    ("change", "status", "words"),
    [
        ({"name": "job"}, 409, "already"),
        ({"name": "a/b"}, 400, "no name"),
        ({"when": "61 * * * *"}, 400, "no minute"),
        ({"zone": "Mars/Olympus"}, 400, "IANA"),
        ({"argv": []}, 400, "argv"),
        ({"argv": ["x" * 50_000]}, 400, "at most 40 KiB"),
        ({"retries": 11}, 400, "0 to 10"),
        ({"timeout_ms": 0}, 400, "at least 1 s"),
        ({"timeout_ms": 300 * 86_400_000}, 400, "too long"),
        ({"sandbox": {"template": "none"}}, 404, "no template"),
        ({"sandbox": {"env": {"A=B": ""}}}, 400, "no variable"),
        ({"sandbox": {"network": {"secrets": ["NONE"]}}}, 400, "no secret"),
        ({"sandbox": {"bridge": "br0"}}, 403, "bridge"),
        ({"sandbox": {"volumes": [{"name": "none", "path": "/data"}]}}, 404, "none"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_could_never_run_is_refused_at_once(server, change, status, words):
    body = {"name": "job", "when": "@yearly", "argv": ["true"]}
    server.request("POST", SCHEDULES, body).expect(201)
    server.request("POST", SCHEDULES, body | {"name": "other"} | change).expect(status, words)


def test_an_owner_has_a_limited_number(server):
    for number in range(101):
        body = {"name": f"job{number}", "when": "@yearly", "argv": ["true"]}
        server.request("POST", SCHEDULES, body).expect(201 if number < 100 else 429)


def test_a_time_that_comes_during_a_drain_is_left_to_the_next_server(tmp_path):
    options = ("--backend", "gvisor", "--on-stop=finish", "--drain-timeout=none")
    with serving(tmp_path, *NO_POOL, *options) as server:
        server.create()
        server.process.send_signal(signal.SIGTERM)
        wait_until(lambda: server.request("GET", "/ready").status == 503, "it drains")
        add(server, "true", when="@every 1s")
        time.sleep(2.5)
        assert history(server) == []
        server.request("POST", f"{SCHEDULES}/job/runs", {}).expect(503, "draining")
        server.restart(signal.SIGINT)
        assert await_entries(server, 1, "succeeded")[0]["run"] == 1
        kiln(server, "cron", "rm", "job")


def test_a_run_that_waits_for_room_outlasts_a_drain(tmp_path):
    options = ("--backend", "gvisor", "--max-sandboxes=1", "--on-stop=finish", "--drain-timeout=none")
    with serving(tmp_path, *NO_POOL, *options) as server:
        box = server.create()
        add(server, "true")
        kiln(server, "cron", "run", "job")
        wait_until(lambda: server.status()["queued"], "it waits for room")
        server.process.send_signal(signal.SIGTERM)
        wait_until(lambda: server.request("GET", "/ready").status == 503, "it drains")
        server.send("DELETE", f"/sandboxes/{box}").close()
        assert server.process.wait(PATIENCE_SECONDS) == 0
        server.start()
        assert [entry["state"] for entry in await_rest(server)] == ["succeeded"]


def state_of(server, sandbox: str) -> str:
    return server.request("GET", f"/kiln/v1/sandboxes/{sandbox}").expect(200).json()["state"]


@pytest.mark.parametrize("backend", ["gvisor", "qemu"], ids=["halted", "saved"])
def test_a_run_that_a_drain_or_a_budget_paused_goes_on_by_itself(tmp_path, backend):
    with serving(tmp_path, *NO_POOL, "--backend", backend, "--on-stop=pause") as server:
        add(server, AWAIT_GO)
        sandbox = start(server)
        server.restart(signal.SIGTERM)
        wait_until(lambda: state_of(server, sandbox) == "running", "the next server resumes it")
        kiln(server, "key", "budget", "default", "--memory-hours", "0")
        wait_until(lambda: state_of(server, sandbox) == "paused", "the budget pauses it")
        kiln(server, "key", "budget", "default", "--memory-hours", "none")
        wait_until(lambda: state_of(server, sandbox) == "running", "it is resumed")
        server.request("POST", f"/kiln/v1/sandboxes/{sandbox}/jobs", {"argv": ["touch", "/tmp/go"]})
        (run,) = await_rest(server)
        assert subset(run, "state", "exit_code") == ("failed", 7)
        assert kiln(server, "logs", sandbox, str(run["job"])).out == b"before\nafter\n"


def test_a_run_goes_on_after_a_pause_and_hands_its_volume_to_the_next(tmp_path):
    with serving(tmp_path, *NO_POOL) as server:
        kiln(server, "volume", "create", "data", "--size", "16M")
        script = "until [ -e /data/go ]; do sleep 0.2; done; echo $KILN_RUN >>/data/runs; cat /data/runs"
        add(server, script, "--volume", "data:/data", "--memory", "256M")
        sandbox = start(server)
        namesake = {"X-API-Key": server.add_key("drain", "default")}
        server.request("POST", f"/sandboxes/{sandbox}/pause", {}, namesake).expect(204)
        time.sleep(2)
        assert state_of(server, sandbox) == "paused", "its owner's pause is for its owner to end"
        kiln(server, "resume", sandbox)
        server.request("POST", f"/kiln/v1/sandboxes/{sandbox}/jobs", {"argv": ["touch", "/data/go"]})
        await_rest(server)
        start(server)
        first, second = await_rest(server)
        assert (first["state"], output(server, second)) == ("succeeded", "1\n2\n")
