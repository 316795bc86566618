"""What `kiln audit` shows of one-shot runs and of served sandboxes, also when the log cannot be kept."""

import contextlib
import json
import os
import pwd
import shutil
import signal
import sqlite3
import subprocess

import pytest
from cli_support import ROOT, Kiln, subset, wait_until
from served import serving

PRIVATE_MOUNTS = ("unshare", "--map-root-user", "--mount")
DAY_MS = 86_400_000


def events(kiln, *args) -> list[dict]:
    return [json.loads(line) for line in kiln.start("audit", "--json", *args).expect(0).out.splitlines()]


def texts(kiln, *args) -> list[str]:
    return [event["text"] for event in events(kiln, *args)]


def configure(kiln, text: str) -> None:
    kiln.home.mkdir(exist_ok=True)
    (kiln.home / "kiln.conf").write_text(text)


def database(kiln):
    return contextlib.closing(sqlite3.connect(kiln.home / "kiln.db", timeout=60, isolation_level=None))


def age(kiln, days: int) -> None:
    with database(kiln) as log:
        log.execute("UPDATE events SET time_ms = time_ms - ?1, ended_ms = ended_ms - ?1", [days * DAY_MS])


# ---- Searching ----


@pytest.fixture
def sample(bare_kiln):
    """Has the log that the first release would have left."""
    bare_kiln.home.mkdir(exist_ok=True)
    shutil.copy(ROOT / "tests/unit/home-1/kiln.db", bare_kiln.home)
    configure(bare_kiln, "audit-retention = none")
    return bare_kiln


def test_an_event_is_a_line_with_its_output_below(sample):
    assert sample.start("audit", "COUNT", "--output").expect(0).out.decode().splitlines() == [
        "     2  2026-01-02T03:04:05Z  box               ci        command   sh count  "
        "(exited, status 3, 2s)",
        "    | one",
        "    | three",
        "    | two",
    ]
    assert (
        sample.start("audit", "--output-of", "2", stderr=subprocess.STDOUT).expect(0).out
        == b"one\ntwo\nthree\n"
    )


def test_filters_choose_events(sample):
    with database(sample) as log:
        log.execute("UPDATE events SET time_ms = time_ms - 3650 * ? WHERE id = 1", [DAY_MS])
    sample.start("key", "create", "new").expect(0)
    assert texts(sample) == ["base", "sh count", "new"]
    assert texts(sample, "--sandbox", "box", "--limit", "1") == texts(sample, "--job", "1") == ["sh count"]
    assert texts(sample, "--kind", "key,sandbox", "--owner", "default") == ["base"]
    assert texts(sample, "--since", "2026-01-02", "--until", "2026-01-02T04:05+01:00") == ["sh count"]
    assert texts(sample, "--since", "1h", "--kind", "key,sandbox") == ["new"]
    assert texts(sample, "two", "three") == ["sh count"]
    assert texts(sample, "%") == texts(sample, "--", "' OR 1 --") == []


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["--since", "7"], "'7' is not a moment"),
        (["--until", "2026-02-30"], "'2026-02-30' is not a moment"),
        (["--output-of", "1"], "no command or terminal as event 1"),
        (["--output-of", "-2"], "'-2' is not a number from the log"),
        (["--output-of", "2", "--json"], "takes no other option"),
        (["a " * 65], "at most 64 words"),
    ],
)
def test_a_wrong_search_is_refused(sample, args, words):
    assert words in sample.start("audit", *args).expect(125).err


def test_a_later_version_is_refused(sample):
    with database(sample) as log:
        log.execute("PRAGMA user_version = 99")
    assert "kiln.db has version 99" in sample.start("audit").expect(125).err


def test_a_home_with_no_log_has_no_events_and_gets_no_log(bare_kiln):
    assert "no event" in bare_kiln.start("audit").expect(0).err
    assert not (bare_kiln.home / "kiln.db").exists()


# ---- One-shot runs ----


def test_a_run_is_logged_with_its_files_its_output_and_its_end(kiln, terminal):
    (kiln.folder / "in").write_text("12345")
    script = r"cp in out; printf 'a\tb\033[2J\377'; echo oops >&2; exit 3"
    options = ("--put", "in:in", "--get", "out", "--get", "absent", "--env", "TOKEN=hunter2")
    printed = kiln.start_script(script, *options, "--report", "report.json").expect(3).out

    sandbox, put, command, get, failed = logged = events(kiln, "--output")
    user = pwd.getpwuid(os.getuid()).pw_name
    assert {subset(event, "sandbox", "actor", "owner") for event in logged} == {
        (sandbox["sandbox"], user, None)
    }
    assert (sandbox["text"], sandbox["detail"]["memory_bytes"]) == ("base", 512 << 20)
    assert subset(put["detail"], "action", "host_path", "bytes") == ("put", str(kiln.folder / "in"), 5)
    assert (get["text"], get["detail"]["result"]["exit_code"]) == ("out", 0)
    assert "No such file" in failed["detail"]["result"]["error"]
    assert subset(command["detail"], "argv", "variables") == (["bash", "-c", script], ["TOKEN"])
    assert subset(command, "stdout", "stderr", "omitted_bytes") == ("a\tb\x1b[2J\ufffd", "oops\n", 0)
    usage = ("reason", "exit_code", "wall_ms", "cpu_ms", "peak_memory_bytes")
    assert subset(command["detail"]["result"], *usage) == subset(kiln.report(), *usage)
    assert not any(b"hunter2" in file.read_bytes() for file in kiln.home.glob("kiln.db*"))

    replay = ("audit", "--output-of", str(command["id"]))
    assert kiln.start(*replay).expect(0).out == printed
    kiln.start(*replay, **terminal.as_stdio()).expect(0)
    assert "\x1b" not in terminal.expect("a\tb\\x1b[2J\\xff")
    assert b"\x1b" not in kiln.start("audit", "--output").expect(0).out


def test_long_output_keeps_its_start_and_end_and_the_limit_that_ended_it_is_named(kiln):
    configure(kiln, "audit-output = 8K")
    printed = kiln.start_script("seq 100000; sleep 999", "--max-output", "500K").finish().out
    [command] = events(kiln, "--kind", "command", "--output")
    assert command["detail"]["result"]["reason"] == "output_limit"
    assert command["omitted_bytes"] == len(printed) - 8192
    replay = kiln.start("audit", "--output-of", str(command["id"])).expect(0)
    assert replay.out == printed[:1024] + printed[-7168:]
    assert f"{len(printed) - 8192} bytes of output were not kept" in replay.err


def test_a_shell_is_logged_without_what_it_did_not_show(kiln, terminal):
    running = kiln.start("shell", **terminal.as_stdio())
    terminal.expect("$ ")
    terminal.type("stty -echo; echo $((6 * 7)); read word; exit 4\n")
    terminal.expect("42")
    terminal.type("hunter2\n")
    running.expect(4)
    [session] = events(kiln, "--kind", "terminal", "42")
    assert session["detail"]["result"]["exit_code"] == 4
    assert events(kiln, "hunter2") == []


def test_a_trace_has_the_first_process_and_the_last_change(kiln):
    kiln.start_script("sleep 0.1; : > last", "--trace").expect(0)
    traced = events(kiln, "--kind", "process,change,gap")
    assert {event["guests_word"] for event in traced} == {True}
    assert [event["detail"]["path"] for event in traced] == [
        "/usr/bin/bash",
        "/usr/bin/sleep",
        "/home/user/last",
    ]


def test_a_run_shows_while_it_runs_and_stays_when_kiln_is_killed(tmp_path, images):
    with contextlib.closing(Kiln(tmp_path, images)) as kiln:
        running = kiln.start_script("echo $((6 * 7))x; sleep 999")
        wait_until(lambda: events(kiln, "42x"), "the output is logged")
        running.send_signal(signal.SIGKILL)
        running.wait()
        assert b"(not ended)" in kiln.start("audit", "42x").expect(0).out


def test_a_run_can_stay_out_of_the_log(kiln):
    kiln.start_script("true", "--no-audit").expect(0)
    assert not (kiln.home / "kiln.db").exists()
    assert "leave one of them out" in kiln.start_script("true", "--no-audit", "--trace").expect(125).err


def test_a_locked_log_costs_a_run_only_a_warning(kiln):
    kiln.start("key", "create", "first").expect(0)
    with database(kiln) as log:
        log.execute("BEGIN IMMEDIATE")
        done = kiln.start_script("echo ran; exit 3").expect(3)
    assert done.out == b"ran\n"
    assert done.err.count("warning: this is not fully in the audit log") == 1


def test_a_damaged_log_costs_a_run_only_a_warning_and_is_left_alone(kiln):
    configure(kiln, "")
    (kiln.home / "kiln.db").write_text("not a database\n" * 100)
    assert "kiln.db: file is not a database\n      with no kiln" in kiln.start_script("true").expect(0).err
    assert (kiln.home / "kiln.db").read_text() == "not a database\n" * 100


@pytest.mark.skipif(
    subprocess.run([*PRIVATE_MOUNTS, "true"]).returncode != 0, reason="user namespaces are restricted here"
)
def test_on_a_full_disk_the_log_says_so_and_later_works_again(bare_kiln):
    script = """
        mount -t tmpfs -o size=1m none "$PWD" || exit
        export KILN_HOME=$PWD/home
        "$0" key create first
        head -c 2M /dev/zero > "$KILN_HOME/filler" 2> /dev/null
        "$0" key create refused
        truncate -s -4K "$KILN_HOME/filler" && "$0" key create unlogged
        rm "$KILN_HOME/filler" && "$0" key create last && "$0" audit"""
    done = bare_kiln.start(through=("env", *PRIVATE_MOUNTS, "sh", "-c", script)).expect(0)
    assert "keys.json: No space left on device\n      make room" in done.err
    assert "kiln.db: database or disk is full\n      make room" in done.err
    lines = done.out.decode().splitlines()
    assert [line[:4] for line in lines[:3]] == ["e2b_"] * 3
    assert [line.split()[-1] for line in lines[3:]] == ["first", "last"]


# ---- Retention ----


def test_commands_prune_by_the_file_but_not_by_one_that_they_cannot_read(bare_kiln):
    bare_kiln.start("key", "create", "old").expect(0)
    age(bare_kiln, 40)
    configure(bare_kiln, "audit-retention = 60 dys")
    assert "kiln.conf, line 1" in bare_kiln.start("key", "create", "a").expect(0).err
    configure(bare_kiln, "audit-retention = 60d")
    bare_kiln.start("key", "create", "b").expect(0)
    assert texts(bare_kiln) == ["old", "a", "b"]
    configure(bare_kiln, "")
    bare_kiln.start("key", "create", "c").expect(0)
    assert texts(bare_kiln) == ["a", "b", "c"]


def test_what_a_servers_command_line_keeps_no_other_command_removes(tmp_path, images):
    with serving(tmp_path, "--pool-max", "0", "--audit-retention", "60d") as server:
        kiln = server.kiln
        kiln.start("key", "create", "old").expect(0)
        server.stop()
        age(kiln, 40)
        kiln.start("key", "create", "new").expect(0)
        assert texts(kiln) == ["old", "new"]
        server.options = ("--pool-max", "0")
        server.start()
        wait_until(lambda: texts(kiln) == ["new"], "the old event is gone")
        assert not (kiln.home / "audit-limits.json").exists()


# ---- Served sandboxes ----


def test_a_served_sandboxs_whole_life_is_logged_across_a_crash(tmp_path, images, terminal):
    with serving(tmp_path, "--pool-max", "0", "--trace") as server:
        kiln, sandbox = server.kiln, server.create()
        (kiln.folder / "in").write_text("12345")
        kiln.start("cp", "in", f"{sandbox}:in").expect(0)
        kiln.start("exec", sandbox, "--", "sh", "-c", "cp in out; echo oops >&2; exit 3").expect(3)
        kiln.start("cp", f"{sandbox}:out", "out").expect(0)
        shell = kiln.start("shell", sandbox, **terminal.as_stdio())
        terminal.expect("$ ")
        terminal.type("echo $((6 * 7))x; exit 4\n")
        shell.expect(4)

        waiting = kiln.start(
            "exec", sandbox, "--", "sh", "-c", "echo 1; until [ -e go ]; do sleep 0.5; done; echo 2"
        )
        waiting.expect_line(b"1")
        wait_until(lambda: events(kiln, "--kind", "command", "until"), "the command is logged")
        server.restart()
        kiln.start("exec", sandbox, "--", "sh", "-c", "while touch go; do sleep 0.5; done")
        wait_until(lambda: events(kiln, "--kind", "command", "until")[0]["ended"], "the command has ended")
        wait_until(lambda: events(kiln, "--kind", "change", "/home/user/go"), "the trace goes on")
        kiln.start("kill", sandbox).expect(0)
        stranger = {"X-API-Key": server.command("key", "create", "stranger")["key"]}
        assert server.request("GET", f"/kiln/v1/audit?sandbox={sandbox}", headers=stranger).json() == []
        wait_until(lambda: events(kiln, "--sandbox", sandbox)[0]["ended"], "the sandbox has ended")
        served = server.request("GET", f"/kiln/v1/audit?sandbox={sandbox}&kind=command&output=true").json()

    def of_kind(kind, *args):
        return events(kiln, "--sandbox", sandbox, "--output", "--kind", kind, *args)

    failed, survivor, _ = commands = of_kind("command")
    assert commands == served
    assert {subset(event, "owner", "actor") for event in commands} == {("default", "default")}
    assert (failed["stderr"], failed["detail"]["result"]["exit_code"]) == ("oops\n", 3)
    assert (survivor["stdout"], survivor["detail"]["result"]["exit_code"]) == ("1\n2\n", 0)
    assert [event["detail"]["result"]["exit_code"] for event in of_kind("terminal", "42x")] == [4]
    assert [event["detail"]["action"] for event in of_kind("file")] == ["put", "get"]
    assert "/usr/bin/cp" in {event["detail"]["path"] for event in of_kind("process")}
    assert [event["text"] for event in of_kind("sandbox")] == ["base", "kill"]
