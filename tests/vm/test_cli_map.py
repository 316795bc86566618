"""`kiln map`, in real VMs. Items share a sandbox wherever the test is not about that."""

import json
import os
import signal
import sqlite3
import subprocess
from decimal import Decimal

import pytest
from cli_support import Kiln, Process, Running, subset, wait_until
from marks import needs_interpreter_image

SHARED = ("-j", "1", "--per-sandbox", "1000")
SHELL = ("--", "bash", "-c", "{}")  # each item is a script
ODD_NUMBERS = "[123456789012345678901234567890, 0.1234567890123456789012345, 1e999, 2.50]"


def write_input(kiln: Kiln, *items) -> str:
    (kiln.folder / "in.jsonl").write_text("".join(json.dumps(item) + "\n" for item in items))
    return "in.jsonl"


def parse(text: bytes) -> list[dict]:
    return [json.loads(line, parse_float=Decimal) for line in text.splitlines()]


def results(running: Running, status: int) -> list[dict]:
    return parse(running.expect(status).out)


def column(found: list[dict], name: str) -> list:
    return [result[name] for result in found]


def message(result: dict) -> str:
    return result["report"]["error"]["message"]


def groups(found: list[dict]) -> list[int]:
    """Numbers the sandboxes in the order of their first items."""
    sandboxes = list(dict.fromkeys(column(found, "sandbox")))
    return [sandboxes.index(result["sandbox"]) for result in found]


def events(kiln: Kiln, *options: str) -> list[dict]:
    return parse(kiln.start("audit", "--json", "--output", *options).expect(0).out)


def await_output(kiln: Kiln, word: str, count: int = 1) -> None:
    def is_printed() -> bool:
        listed = parse(kiln.start("audit", "--json", "--output").finish().out)
        return sum(word in (event.get("stdout") or "") for event in listed) >= count

    wait_until(is_printed, f"an item has printed {word}")


# ---- Items and results ----


def test_each_item_has_a_fresh_sandbox_a_report_and_its_events(kiln):
    scripts = "ls -A mark; touch mark; echo one", "ls -A mark; touch mark; echo two; exit 3", "ls -A mark"
    done = kiln.start("map", write_input(kiln, *scripts), "--ordered", *SHELL)
    found = results(done, 1)
    assert [subset(each, "line", "ok", "stdout", "attempts") for each in found] == [
        (1, True, "one\n", 1),
        (2, False, "two\n", 1),
        (3, False, "", 1),
    ]
    assert (column(found, "item"), groups(found)) == (list(scripts), [0, 1, 2])
    assert "kiln: line 2: exited with status 3\n" in done.err
    assert done.err.splitlines()[-1].startswith("kiln: 1 succeeded, 2 failed (lines 2, 3), in ")

    sandbox, command = events(kiln, "--sandbox", found[1]["sandbox"])
    assert subset(command, "kind", "job", "stdout") == ("command", found[1]["job"], "two\n")
    assert command["detail"]["result"]["exit_code"] == sandbox["detail"]["result"]["exit_code"] == 3
    kiln.start_script("exit 3", "--report", "report.json").expect(3)
    assert list(found[1]["report"]) == list(kiln.report())


def test_any_value_reaches_the_command_unchanged_and_bad_lines_stop_nothing(kiln):
    script = "$(touch bad); '\"`touch bad`\n--x é"
    lines = [ODD_NUMBERS, "", '{"image": "cat.png", "timeout": "never"}', "{'a': 1}", json.dumps(script)]
    lines += ["[NaN]", '"\\u0000"', "null"]
    text = ("\ufeff" + "\r\n".join(lines)).encode()
    command = "sh", "-c", 'cat; printf %s "$1" >&2; echo {} >&2; test ! -e bad', "sh", "{}"
    done = kiln.start("map", "-", *SHARED, "--ordered", "--", *command, stdin=subprocess.PIPE).finish(text)
    found = {result["line"]: result for result in results(done, 1)}
    assert list(found) == [1, 3, 4, 5, 6, 7, 8]
    for line in 1, 3, 5, 8:
        assert subset(found[line], "ok", "stdout") == (True, lines[line - 1] + "\n")
    assert f'"item": {ODD_NUMBERS},'.encode() in done.out
    assert (found[1]["stderr"], found[5]["stderr"]) == (ODD_NUMBERS + "{}\n", script + "{}\n")
    assert subset(found[4], "ok", "attempts", "sandbox") == (False, 0, None)
    assert "line 4: it is not JSON from byte 2 on" in done.err
    assert "line 6: it is not JSON" in done.err
    assert "NUL" in message(found[7])


def test_a_trace_has_what_each_item_changed(kiln):
    found = results(kiln.start("map", write_input(kiln, "a", "b"), *SHARED, "--trace", "touch", "{}"), 0)
    changes = events(kiln, "--kind", "change", "--sandbox", found[0]["sandbox"])
    assert {"/home/user/a", "/home/user/b"} <= set(column(changes, "text"))


def test_a_long_line_arrives_whole_and_long_output_is_cut_with_a_count(kiln):
    size = 5 * 2**20
    script = "wc -c; seq 100000; seq 100000 >&2"
    options = *SHARED, "--keep-output", "16", "--no-audit"
    done = kiln.start("map", write_input(kiln, "x" * size), *options, "sh", "-c", script)
    (found,) = results(done, 0)
    numbers = "".join(f"{number}\n" for number in range(1, 100001))
    printed = f"{size + 3}\n{numbers}"
    assert subset(found, "stdout", "stdout_omitted_bytes") == (printed[:16], len(printed) - 16)
    assert subset(found, "stderr", "stderr_omitted_bytes") == (numbers[-16:], len(numbers) - 16)
    assert "1 printed more than --keep-output" in done.err
    assert not (kiln.home / "kiln.db").exists()


def test_results_come_as_they_finish_from_a_pipe_that_is_still_open(kiln):
    running = kiln.start("map", "-", "-j", "2", "--per-sandbox", "9", *SHELL, stdin=subprocess.PIPE)
    running.stdin.write(b'"sleep 1000"\n"echo 2"\n"echo 3"\n')
    found = parse(running.stdout.readline() + running.stdout.readline())
    assert (column(found, "line"), groups(found)) == ([2, 3], [0, 0])
    assert len(kiln.sandboxes()) == 2
    running.send_signal(signal.SIGTERM)
    assert running.wait() == 143


def test_in_order_results_wait_on_disk_behind_a_slow_item_and_an_interruption_prints_them(kiln):
    count, junk = 1000, "x" * 20000
    (kiln.folder / "tmp").mkdir()
    kiln.env["TMPDIR"] = str(kiln.folder / "tmp")
    slow, bad = {"item": "sleep 1000"}, {"item": junk, "no such setting": 1}
    write_input(kiln, slow, *[bad] * count, {"item": "true"}, {"item": "echo after; sleep 1000"})
    with (kiln.folder / "out").open("wb") as out:
        options = "--with-settings", "--ordered", "-j2", "--per-sandbox", "9"
        running = kiln.start("map", "in.jsonl", *options, *SHELL, stdout=out, stderr=subprocess.DEVNULL)
    await_output(kiln, "after")
    assert (kiln.folder / "out").stat().st_size == 0
    opened = Process(running.pid).open_files()
    (spool,) = (each for each, path in opened.items() if path.startswith(f"{kiln.folder}/tmp/"))
    assert spool.stat().st_size > count * len(junk) * 0.9
    assert os.listdir(kiln.folder / "tmp") == []
    running.send_signal(signal.SIGINT)
    running.expect(130)
    assert column(parse((kiln.folder / "out").read_bytes()), "line") == list(range(2, count + 3))


def test_a_reader_that_stalls_holds_the_map_back_and_one_that_leaves_ends_it(kiln):
    items = ["printf %0500000d 0; echo printed"] * 1000
    running = kiln.start("map", write_input(kiln, *items), *SHARED, *SHELL)
    await_output(kiln, "printed", 2)
    counts = []

    def has_stalled() -> bool:
        counts.append(len(events(kiln, "--kind", "command")))
        return counts[-20:] == [counts[-1]] * 20

    wait_until(has_stalled, "no more items start")
    assert counts[-1] < 10
    running.stdout.close()
    assert running.wait() == 141


def test_a_terminal_shows_a_bar_that_gives_way_to_results_and_the_summary(kiln, terminal):
    kiln.env["TERM"] = "xterm"
    running = kiln.start(
        "map", write_input(kiln, "true", "sleep 1; false"), *SHARED, *SHELL, **terminal.as_stdio()
    )
    assert terminal.expect('{"line": 1').endswith("\033[K\033[A\r\n")
    terminal.expect("[############            ] 1/2")
    terminal.expect("\r\nkiln: 1 succeeded, 1 failed (line 2)")
    running.expect(1)


# ---- A line's own settings ----


def test_a_line_sets_its_sandbox_limits_and_files(kiln):
    (kiln.folder / "common").write_text("a")
    (kiln.folder / "own").write_text("b")
    lines = [
        {"item": "cat common own d/new; echo $A$B", "put": "own", "files": {"d/new": "c\0"}, "env": {"B": 2}},
        {"item": "id -un; echo $A$B", "image": None, "env": ["A=3"]},
        {"item": "sleep 1000", "timeout": 0.5, "soft-timeout": "100ms"},
        {"item": "cat common; id -un; pwd; yes", "user": "root", "workdir": "/root", "max_output": 14},
        {"item": "true", "image": "missing"},
        {"item": "true", "timout": 5},
        {"item": "true", "memory": "lots"},
        {"item": "true", "put": "missing"},
        {"item": "true", "get": "out"},
        ["true"],
    ]
    options = "--with-settings", "--ordered", "--put", "common", "--env", "A=1"
    done = kiln.start("map", write_input(kiln, *lines), *SHARED, *options, *SHELL)
    found = results(done, 1)
    assert column(found[:4], "stdout") == ["abc\x0012\n", "user\n3\n", "", "aroot\n/root\ny\n"]
    assert [each["report"]["reason"] for each in found[:4]] == ["exited", "exited", "timeout", "output_limit"]
    assert (groups(found[:4]), column(found, "attempts")) == ([0, 0, 0, 1], [1] * 4 + [0] * 6)
    causes = "missing", '"timout"', '"memory"', "--put missing", "--get", "not an object"
    for result, cause in zip(found[4:], causes, strict=True):
        assert cause in message(result)
    assert "line 3: warning: the command has passed its soft timeout" in done.err
    assert 'line 6: "timout": a line has no such setting; did you mean "timeout"?' in done.err


def test_each_item_gets_only_its_own_artifacts_in_a_shared_sandbox(kiln):
    lines = [
        {"item": "mkdir out; echo 1 >out/a; ln -s / out/link; echo 1 >left", "get": "out"},
        {"item": "mkdir out; echo 2 >out/b; exit 1", "get": ["out:sub/"]},
        {"item": "true", "get": "out"},
        {"item": "true", "get": "left"},
        {"item": "true", "get": "/etc/hostname:../1/out/a"},
    ]
    arguments = (
        "map",
        write_input(kiln, *lines),
        *SHARED,
        "--with-settings",
        "--ordered",
        "--artifacts",
        "got",
    )
    found = results(kiln.start(*arguments, *SHELL), 1)
    got = kiln.folder / "got"
    files = {
        str(path.relative_to(got)): path.read_text()
        for path in got.glob("*/**/[ab]")
        if "link" not in path.parts
    }
    assert files == {"1/out/a": "1\n", "2/sub/out/b": "2\n"}
    assert column(found[:2], "artifacts") == [str(got / "1"), str(got / "2")]
    assert (column(found, "ok"), groups(found[:4])) == ([True] + [False] * 4, [0, 0, 0, 1])
    assert [message(each).partition(":")[0] for each in found[2:4]] == ["--get out", "--get left"]
    assert "not inside the item's folder" in message(found[4])
    assert "is where a line's artifacts would go" in kiln.start(*arguments, *SHELL).expect(125).err


# ---- Functions ----

FUNCTIONS = """
import dataclasses, os, time
from helper import GREETING

print("loaded")
calls = []

@dataclasses.dataclass
class Point:
    x: float

def main(item):
    calls.append(item)
    if item == "raise":
        raise KeyError("no such thing")
    if item == "sleep":
        time.sleep(1000)
    if item == "die":
        os._exit(0)
    if item == "object":
        return object()
    if item == "mixed":
        display("not the value")
        return {1: (Point(float("nan")), {GREETING}), "env": os.environ["A"], "calls": len(calls)}
    return item

async def whoami(item):
    import asyncio
    await asyncio.sleep(0)
    return [os.getuid(), os.getcwd()]
"""


def test_a_function_is_loaded_once_and_its_values_and_exceptions_come_back(kiln):
    (kiln.folder / "task.py").write_bytes(("\ufeff" + FUNCTIONS.replace("\n", "\r\n")).encode())
    (kiln.folder / "helper.py").write_text("GREETING = 'hé'")
    code, huge = '"); import os; os._exit(1) # \0 \ud800 é', "9" * 5000
    items = [code, "raise", "object", "mixed", None, "die"]
    lines = [f'{{"item": {ODD_NUMBERS}}}', *(json.dumps({"item": item}) for item in items)]
    lines += ['{"item": "sleep", "timeout": 1, "grace": 120}', f'{{"item": {huge}, "timeout": 120}}']
    (kiln.folder / "in.jsonl").write_text("\n".join(lines))
    options = "--image", "base", "--put", "helper.py", "--env", "A=1", "--with-settings", "--ordered"
    done = kiln.start("map", "in.jsonl", *SHARED, *options, "--function", "task.py:main").expect(1)
    assert f'"value": {huge},'.encode() in done.out
    found = parse(done.out.replace(huge.encode(), b"0"))

    assert column(found, "ok") == [True, True, False, False, True, True, False, False, True]
    assert groups(found) == [0] * 7 + [1, 2]
    assert column(found, "stdout") == ["loaded\n"] + [""] * 6 + ["loaded\n"] * 2
    mixed = {"1": [{"x": None}, ["hé"]], "env": "1", "calls": 5}
    assert column(found[:6], "value") == [parse(ODD_NUMBERS)[0], code, None, None, mixed, None]
    assert subset(found[2]["exception"], "name", "value") == ("KeyError", "'no such thing'")
    assert 'task.py", line 15, in main\n    raise KeyError' in found[2]["exception"]["traceback"]
    assert "line 3: KeyError: 'no such thing'" in done.err
    assert "JSON has no form for" in message(found[3])
    assert subset(found[7]["report"], "reason", "exit_code") == ("timeout", 124)
    (call,) = events(kiln, "--sandbox", found[4]["sandbox"], "--job", str(found[4]["job"]))
    assert (call["text"], '"calls": 5' in call["stdout"]) == ("main(item)  # line 5", True)


def test_a_function_runs_as_the_lines_user_and_a_file_that_fails_to_load_says_why(kiln):
    (kiln.folder / "task.py").write_text(FUNCTIONS)
    lines = {"user": "root", "workdir": "/tmp", "files": {"/tmp/helper.py": "GREETING = 1"}}, {}
    options = "--image", "base", "--with-settings", "--ordered", "--function", "task.py:whoami"
    found = results(kiln.start("map", write_input(kiln, *lines), *options), 1)
    assert found[0]["value"] == [0, "/tmp"]
    assert message(found[1]) == "load task.py:whoami: ModuleNotFoundError: No module named 'helper'"


@needs_interpreter_image
def test_a_function_has_the_warm_interpreter_and_may_return_a_table(kiln):
    (kiln.folder / "table.py").write_text("""
import sys
was_warm = "pandas" in sys.modules
import numpy as np, pandas as pd
def main(n):
    table = pd.DataFrame({"day": pd.to_datetime(["2020-01-02", None]), "n": [n, np.nan]})
    return was_warm, table, table.n.count(), np.arange(2)
""")
    (found,) = results(kiln.start("map", write_input(kiln, 7), "--function", "table.py:main"), 0)
    assert found["value"] == [
        True,
        [{"day": "2020-01-02T00:00:00", "n": 7}, {"day": None, "n": None}],
        1,
        [0, 1],
    ]


@needs_interpreter_image
def test_a_table_keeps_its_labels_and_loses_no_value_to_a_repeated_one(kiln):
    (kiln.folder / "table.py").write_text("""
import pandas as pd
table = pd.DataFrame({"k": ["a", "a", "b"], "n": [1, 2, 4]})
def main(code):
    return eval(code)
""")
    values = {
        "table.groupby('k').sum()": [{"k": "a", "n": 3}, {"k": "b", "n": 4}],
        "table[['n']].agg(['max'])": [{"index": "max", "n": 4}],
        "table[table.n > 2]": [{"k": "b", "n": 4}],
        "table.set_index('k', drop=False).tail(1)": [{"k": "b", "n": 4}],
        "table.set_index('k').n": None,
        "table.groupby('n').agg({'n': 'count'})": None,
    }
    found = results(kiln.start("map", write_input(kiln, *values), *SHARED, "--function", "table.py:main"), 1)
    assert column(found, "value") == list(values.values())
    assert "the label 'a' twice" in message(found[4]) and "the column or index 'n' twice" in message(found[5])


# ---- Retries ----


def test_only_a_lost_vm_is_retried_and_only_so_often(kiln):
    items = "exit 125", "echo waiting; sleep 1000", "echo next"
    options = "--retries", "1", "--journal", "journal"
    running = kiln.start("map", write_input(kiln, *items), *SHARED, *options, *SHELL)
    for attempt in 1, 2:
        await_output(kiln, "waiting", attempt)
        running.find("qemu").send(signal.SIGKILL)
    found = results(running, 1)
    assert [(each["attempts"], each["report"]["reason"]) for each in found] == [
        (1, "exited"),
        (2, "vm_lost"),
        (1, "exited"),
    ]
    assert running.err.count("trying again") == 1
    assert sqlite3.connect(kiln.folder / "journal").execute("SELECT line FROM results").fetchall() == [
        (1,),
        (3,),
    ]


def test_a_failed_task_is_retried_in_a_fresh_sandbox_if_that_is_asked_for(kiln):
    items = "touch spoiled; mkdir out", "mkdir out; touch out/$(hostname); test ! -e spoiled"
    options = "--retry-failed", "--get", "out", "--artifacts", "got"
    found = results(kiln.start("map", write_input(kiln, *items), *SHARED, *options, *SHELL), 0)
    assert column(found, "attempts") == [1, 2]
    assert os.listdir(kiln.folder / "got/2/out") == [found[1]["sandbox"]]


# ---- The journal ----


def test_after_ctrl_c_and_a_kill_a_resumed_map_gives_each_result_once(kiln):
    count = 30
    items = [f"sleep 0.1; echo {number}" for number in range(count)]
    lines = (kiln.folder / write_input(kiln, *items)).read_bytes().splitlines(keepends=True)
    options = "-j", "2", "--per-sandbox", "99", "--put", ".:work", "--journal", "journal", "--resume"
    arguments = "map", "in.jsonl", *options
    seen = []
    for number, given in (signal.SIGINT, 10), (signal.SIGKILL, 20):
        running = kiln.start("map", "-", *options, *SHELL, stdin=subprocess.PIPE)  # which cannot end early
        running.stdin.write(b"".join(lines[:given]))
        first = [running.stdout.readline() for _ in range(len(seen) + 3)]
        assert "another map is using" in kiln.start(*arguments, *SHELL).expect(125).err
        processes = running.vm_processes()
        running.send_signal(number)
        rest = running.stdout.read()
        assert running.wait() == (130 if number == signal.SIGINT else -number)
        seen = parse(b"".join(first) + rest.rpartition(b"\n")[0])
        wait_until(lambda: not any(each.is_alive() for each in processes), "the VMs are gone")  # noqa: B023

    done = kiln.start(*arguments, "--ordered", *SHELL)
    found = results(done, 0)
    assert column(found, "stdout") == [f"{number}\n" for number in range(count)]
    assert all(result in found for result in seen)  # with the same sandbox and job, so none ran again
    assert "from the journal" in done.err


def test_a_journal_is_only_for_the_same_task_and_input(kiln):
    def run(*options, items=("true", "false"), command=SHELL, **popen):
        return kiln.start(
            "map", write_input(kiln, *items), *SHARED, "--put", "tool", *options, *command, **popen
        )

    def refusal(*options, **changes):
        return run("--journal", "journal", *options, **changes).expect(125).err

    (kiln.folder / "tool").write_text("1")
    first = results(run("--journal", "journal"), 1)
    assert (kiln.folder / "journal").stat().st_mode & 0o077 == 0
    assert "add --resume" in refusal()
    assert "the command has changed" in refusal("--resume", command=("cat",))
    assert "--env has changed" in refusal("--resume", "--env", "A=1")
    assert "line 2 has changed" in refusal("--resume", items=("true", "true"))
    assert "lacks 1 of the lines" in refusal("--resume", items=("true",))
    (kiln.folder / "out").write_text("earlier\n")
    with (kiln.folder / "out").open("a") as out:
        assert "in place of >>" in refusal("--resume", stdout=out)
    piped = kiln.start(
        "map", "-", "--put", "tool", "--journal", "journal", "--resume", *SHELL, stdin=subprocess.PIPE
    )
    assert "line 2 has changed" in piped.finish(b'"true"\n"true"\n').expect(125).err
    (kiln.folder / "tool").write_text("2")
    assert "what is --put has changed" in refusal("--resume")
    (kiln.folder / "tool").write_text("1")
    assert "not a map's journal" in run("--journal", "out", "--resume").expect(125).err
    assert (kiln.folder / "out").read_text() == "earlier\n"

    assert results(run("--journal", "journal", "--resume", "--timeout", "1h"), 1) == first
    options = "--journal", "journal", "--resume", "--retry-failed", "--retries", "0"
    again = results(run(*options, items=("true", "false", "true")), 1)
    assert (again[0], groups([*first, *again])) == (first[0], [0, 0, 0, 1, 1])


# ---- Mistakes ----


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["in.jsonl"], "nothing to run"),
        (["python3", "x.py"], "name a JSON Lines file before the command"),
        ([".", "cat"], "Is a directory"),
        (["utf16", "cat"], "is UTF-16"),
        (["in.jsonl", "--resume", "cat"], "add --journal"),
        (["in.jsonl", "--get", "out", "cat"], "add --artifacts"),
        (["in.jsonl", "--get", "out:/tmp/out", "--artifacts", "got", "cat"], "not inside the item's folder"),
        (["in.jsonl", "--put", "missing", "cat"], "--put missing"),
        (["in.jsonl", "--image", "missing", "cat"], "missing"),
        (["in.jsonl", "--function", "in.jsonl"], "task.py:main"),
        (["in.jsonl", "--function", "missing.py:main"], "read missing.py"),
        (["in.jsonl", "--function", "utf16:main"], "as one in UTF-16 does"),
        (["in.jsonl", "--function", "a.py:main", "cat"], "both a command and a --function"),
        (["in.jsonl", "--function", "a.py:main", "--cpu-time", "1"], "not a function"),
        (["in.jsonl", "-j", "0", "cat"], "cannot be zero"),
        (["in.jsonl", "-j0", "cat"], "cannot be zero"),
    ],
    ids=str,
)
def test_a_mistake_is_refused_before_any_vm(bare_kiln, arguments, words):
    write_input(bare_kiln, 1)
    (bare_kiln.folder / "utf16").write_text("1\n", encoding="utf-16")
    done = bare_kiln.start("map", *arguments).expect(125)
    assert (done.out, words in done.err) == (b"", True), done.err


def test_utf16_with_no_mark_is_named_as_the_likely_cause(kiln):
    (kiln.folder / "in.jsonl").write_text("12", encoding="utf-16-le")
    (found,) = results(kiln.start("map", "in.jsonl", "cat"), 1)
    assert message(found) == "it is not JSON: byte 2 is a NUL"
    assert "UTF-16" in found["report"]["error"]["remedy"]


def test_an_empty_input_succeeds(kiln):
    done = kiln.start("map", "-", "cat").expect(0)
    assert (done.out, done.err.startswith("kiln: 0 succeeded, 0 failed")) == (b"", True)
