"""The commands that go through the server, against a real one. Most tests share one sandbox."""

import contextlib
import itertools
import json
import os
import random
import re
import signal
import socket
import stat
import subprocess
from base64 import b64decode
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

import pytest
from cli_support import PATIENCE_SECONDS, Kiln, Running, Terminal, subset, wait_until
from served import Server, serving

OPTIONS = "--pool-max=0", "--max-sandboxes=4", "--queue-wait=100ms", "--audit-output=64K"
DETACH = "\x1dd"
HOSTILE = "a\x1b[2J\nb\x9b\u202e"
HOSTILE_AS_TEXT = r"a\x1b[2J\x0ab\xc2\x9b\xe2\x80\xae"
numbers = itertools.count(600)


@pytest.fixture(scope="module")
def server(tmp_path_factory, images) -> Iterator[Server]:
    with serving(tmp_path_factory.mktemp("served"), *OPTIONS) as started:
        yield started


@pytest.fixture
def kiln(server, tmp_path, images) -> Iterator[Kiln]:
    """In the server's home, and in a folder of the test's own."""
    with contextlib.closing(Kiln(tmp_path, images)) as client:
        client.env = dict(server.kiln.env)
        yield client


@pytest.fixture(scope="module")
def box(server) -> str:
    return printed(server.kiln, "create", "--lifetime=20m", "--env=HUE=red", f"--metadata=note={HOSTILE}")


def printed(kiln: Kiln, *args: str) -> str:
    return kiln.start(*args).expect(0).out.decode().removesuffix("\n")


def refusal(kiln: Kiln, *args: str) -> str:
    done = kiln.start(*args).expect(125)
    assert done.out == b""
    return done.err


def script(kiln: Kiln, box: str, text: str, *options: str, **popen) -> Running:
    return kiln.start("exec", box, *options, "--", "bash", "-c", text, **popen)


def output(kiln: Kiln, box: str, text: str, *options: str) -> str:
    return script(kiln, box, text, *options).expect(0).out.decode().removesuffix("\n")


def table(kiln: Kiln, *args: str) -> dict[str, dict[str, str]]:
    """The rows of `kiln ls` by their first cell, cut where the headings start."""
    headings, *lines = printed(kiln, "ls", *args).split("\n")
    starts = [word.start() for word in re.finditer(r"\S+", headings)]
    rows = ([line[a:b].strip() for a, b in itertools.pairwise([*starts, None])] for line in lines)
    return {row[0]: dict(zip(headings.split(), row, strict=True)) for row in rows}


def last_job(server: Server, box: str) -> dict:
    return server.command("ls", box)[-1]


def seconds_left(sandbox: dict) -> float:
    return (datetime.fromisoformat(sandbox["ends"]) - datetime.now(UTC)).total_seconds()


# ---- exec ----


def test_exec_passes_words_outputs_and_status_unchanged(kiln, box):
    words = ["a b", "", "$HOME", "--json", "é'\"\\"]
    text = 'printf "%s|" "$@"; printf "\\0\\377" >&2; exit 3'
    done = kiln.start("exec", box, "bash", "-c", text, "bash", *words).expect(3)
    assert (done.out.decode(), done.err) == ("|".join([*words, ""]), "\0\ufffd")
    assert "not UTF-8" in refusal(kiln, "exec", box, "echo", b"\xff")


def test_exec_takes_a_user_a_folder_and_variables(kiln, box):
    options = "--user=root", "--workdir=/etc", "--env=SHADE=a=b"
    assert output(kiln, box, "echo $(whoami) $PWD $HUE $SHADE", *options) == "root /etc red a=b"


def test_exec_carries_more_than_its_buffers_hold_both_ways(kiln, box):
    data = random.Random(1).randbytes(12 << 20)
    assert kiln.start("exec", box, "cat", stdin=subprocess.PIPE).finish(data).expect(0).out == data


def test_exec_passes_input_on_as_it_comes(kiln, box):
    running = script(kiln, box, "while read -r line; do sleep 0.3; echo $line; done", stdin=subprocess.PIPE)
    for line in (b"one", b"two", b"three"):
        running.stdin.write(line + b"\n")
        running.expect_line(line)
    running.expect(0)


def test_exec_does_not_wait_for_the_end_of_its_stdin(kiln, box):
    os.mkfifo(kiln.folder / "pipe")
    with (kiln.folder / "pipe").open("r+b", buffering=0) as pipe:
        assert kiln.start("exec", box, "--", "uname", stdin=pipe).expect(0).out == b"Linux\n"
        kiln.start("exec", box, "--timeout=300ms", "cat", stdin=pipe).expect(124)


@pytest.mark.parametrize("text", ["head -c 2", "head -c 2; exec <&-; sleep 1"], ids=["exits", "closes it"])
def test_exec_is_content_with_a_command_that_leaves_input_unread(kiln, box, text):
    with open("/dev/zero", "rb") as endless:
        done = script(kiln, box, text, stdin=endless).expect(0)
    assert (done.out, done.err) == (b"\0\0", "")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL], ids=lambda number: number.name)
def test_death_by_a_signal_is_no_success(server, kiln, box, number):
    script(kiln, box, f"kill -{number:d} $$", "--report=report.json").expect(128 + number)
    for result in (kiln.report(), last_job(server, box)["result"]):
        assert subset(result, "reason", "signal", "exit_code") == ("signaled", number, 128 + number)
    script(kiln, box, f"exit {128 + number}").expect(128 + number)
    assert subset(last_job(server, box)["result"], "reason", "signal") == ("exited", None)


@pytest.mark.parametrize(
    ("trap", "fatal"), [("", signal.SIGTERM), ("trap '' TERM;", signal.SIGKILL)], ids=["obeyed", "ignored"]
)
def test_ending_exec_ends_its_command(server, kiln, box, trap, fatal):
    sleep = f"sleep {next(numbers)}"
    running = script(kiln, box, f"{trap} echo ready; exec {sleep}", "--grace=1s" if trap else "--grace=3m")
    running.expect_line(b"ready")
    running.send_signal(signal.SIGTERM)
    running.expect(143)
    wait_until(lambda: last_job(server, box)["result"], "the job has ended")
    assert last_job(server, box)["result"]["signal"] == fatal
    kiln.start("exec", box, "pgrep", "-fx", sleep).expect(1)


def test_exec_that_is_ended_before_the_start_is_reported_says_so(tmp_path, images):
    with socket.create_server(("127.0.0.1", 0)) as mute, contextlib.closing(Kiln(tmp_path, images)) as kiln:
        mute.settimeout(PATIENCE_SECONDS)
        kiln.env |= {"KILN_URL": f"http://127.0.0.1:{mute.getsockname()[1]}", "KILN_API_KEY": "e2b_0"}
        running = kiln.start("exec", "box", "--grace=1ms", "true")
        with mute.accept()[0] as connection:
            assert connection.recv(4096).startswith(b"POST /kiln/v1/sandboxes/box/jobs")
            running.terminate()
            assert "the command may still be running" in running.expect(143).err
        assert "kiln ls box" in running.err


def test_a_reader_that_leaves_ends_the_command(server, kiln, box):
    running = kiln.start("exec", box, "yes")
    running.expect_line(b"y")
    running.stdout.close()
    assert running.wait() == 141
    wait_until(lambda: last_job(server, box)["result"], "the job has ended")


def test_exec_warns_and_then_times_out(kiln, box):
    options = "--soft-timeout=200ms", "--timeout=1s", "--report=report.json"
    assert "warning" in script(kiln, box, "sleep 600", *options).expect(124).err
    assert subset(kiln.report(), "reason", "soft_timeout") == ("timeout", True)


@pytest.mark.parametrize("options", [[], ["--detach"]], ids=["attached", "detached"])
def test_a_command_that_cannot_start_is_named(kiln, box, options):
    assert kiln.start("exec", box, *options, "absent").expect(127).err == "kiln: absent: command not found\n"
    assert "bash -c" in kiln.start("exec", box, *options, "ls -l").expect(127).err


def test_exec_on_a_terminal_types_its_input_and_then_its_end(kiln, box):
    running = script(kiln, box, "cat >/dev/null; cat; tty", "-t", stdin=subprocess.PIPE)
    assert re.fullmatch(rb"typed\r\n/dev/pts/\d+\r\n", running.finish(b"typed\n").expect(0).out)


# ---- logs, ls and kill --job ----


def test_a_detached_job_is_read_while_it_runs_and_after_its_end(kiln, box):
    job = output(kiln, box, "echo one; until [ -e go ]; do sleep 0.1; done; echo two >&2; exit 4", "-d")
    following = kiln.start("logs", "-f", box, job)
    following.expect_line(b"one")
    early = kiln.start("logs", box).expect(0)
    assert early.out == b"one\n"
    assert f"job {job} has not ended" in early.err
    assert table(kiln, box)[job]["STATE"] == "running"

    output(kiln, box, "touch go")
    assert following.expect(0).err.startswith(f"two\nkiln: job {job} ended with status 4")
    late = kiln.start("logs", box, job, "--quiet").expect(0)
    assert (late.out, late.err) == (b"one\n", "two\n")
    assert subset(table(kiln, box)[job], "STATE", "STATUS") == ("exited", "4")

    start, *middle, end = map(json.loads, printed(kiln, "logs", box, job, "--json").split("\n"))
    assert (start["job"]["id"], end["result"]["exit_code"]) == (int(job), 4)
    assert [(event["type"], b64decode(event["data"])) for event in middle] == [
        ("stdout", b"one\n"),
        ("stderr", b"two\n"),
    ]


def test_one_job_can_be_killed(kiln, box):
    job = json.loads(output(kiln, box, "sleep 600", "--detach", "--json"))["id"]
    printed(kiln, "kill", box, f"--job={job}")
    assert "status 137" in kiln.start("logs", "--follow", box, str(job)).expect(0).err
    assert "99999" in refusal(kiln, "kill", box, "--job=99999")
    assert "99999" in refusal(kiln, "logs", box, "99999")


def test_others_text_stays_text_in_tables_and_in_json(kiln, box):
    row = table(kiln)[box]
    assert subset(row, "STATE", "TEMPLATE", "CPUS", "MEMORY") == ("running", "base", "1", "512M")
    assert row["METADATA"] == f"note={HOSTILE_AS_TEXT}"
    job = printed(kiln, "exec", box, "-d", "true", HOSTILE)
    assert HOSTILE_AS_TEXT in table(kiln, box)[job]["COMMAND"]

    listed = printed(kiln, "ls", "--json")
    assert re.fullmatch("[ -~]+", listed)
    assert json.loads(listed)[0]["metadata"] == {"note": HOSTILE}


@pytest.mark.parametrize(
    "line",
    [
        *(
            "ls {}",
            "exec {} true",
            "shell {}",
            "logs {}",
            "stats {}",
            "extend {} 1m",
            "pause {}",
            "resume {}",
        ),
        *("snapshot {}", "fork {}", "kill {}", "cp {}:a .", "cp -r . {}:a", "create --snapshot {}"),
    ],
)
def test_an_unknown_id_is_named(kiln, line):
    assert "absent" in refusal(kiln, *line.format("absent").split())


def test_an_id_cannot_name_another_route(server, kiln, box):
    for crooked in (f"{box}?", f"{box}#", f"x/../{box}", f"{box} HTTP/1.1\r\n\r\n", ""):
        refusal(kiln, "kill", crooked)
    assert [sandbox["id"] for sandbox in server.command("ls")] == [box]


def test_variables_name_the_server_and_the_key(server, kiln, box):
    kiln.env |= {"KILN_HOME": str(kiln.folder), "KILN_URL": server.url + "/", "KILN_API_KEY": server.key}
    assert printed(kiln, "ls", "-q") == box
    kiln.env["KILN_API_KEY"] = server.key[:-4] + "gone"
    assert "key" in refusal(kiln, "ls")


def test_completion_offers_sandboxes_and_jobs(kiln, box):
    job = output(kiln, box, "true", "-d")
    assert kiln.complete("exec", "--user", "root", box[:2]) == [box]
    assert kiln.complete("cp", "file", box[:2]) == [f"{box}:"]
    assert job in kiln.complete("logs", box, "")


# ---- shell ----


def open_shell(kiln: Kiln, box: str, terminal: Terminal, *options: str) -> Running:
    running = kiln.start("shell", box, *options, **terminal.as_stdio())
    terminal.expect("leaves it running")
    wait_until(terminal.is_raw, "kiln has taken the terminal")
    return running


def test_a_shell_is_left_and_found_again_with_its_recent_output(kiln, box, terminal):
    modes = terminal.modes()
    terminal.resize(37, 113)
    running = open_shell(kiln, box, terminal)
    terminal.expect("$ ")
    terminal.type("kept=$((6 * 7)); echo old-$kept; seq 20000; stty size\r")
    terminal.expect("37 113\r\n")
    terminal.type("until [ -e away ]; do sleep 0.1; done; echo unseen-$kept; touch done\r" + DETACH)
    terminal.expect(f"`kiln shell {box}` leads back")
    running.expect(0)
    assert terminal.modes() == modes

    output(kiln, box, "touch away; until [ -e done ]; do sleep 0.1; done")
    assert "--new" in kiln.start("shell", box, "--workdir=/", stdin=terminal.slave).expect(125).err
    terminal.resize(51, 91)
    running = open_shell(kiln, box, terminal)
    replayed = terminal.expect("unseen-42\r\n")
    assert "19999\r\n20000\r\n" in replayed
    assert "old-42" not in replayed
    assert "warning" not in replayed
    terminal.type("""until [ "$(stty size)" = '51 91' ]; do sleep 0.1; done; echo still-$kept; exit 9\r""")
    terminal.expect("still-42")
    running.expect(9)
    assert terminal.modes() == modes


def test_a_program_is_made_to_redraw_when_its_shell_is_found_again(kiln, box, terminal):
    terminal.resize(24, 80)
    running = open_shell(kiln, box, terminal)
    terminal.type("""exec sh -c 'trap "exit 7" WINCH; echo $((6 * 7))!; while :; do sleep 0.1; done'\r""")
    terminal.expect("42!")
    terminal.type(DETACH)
    running.expect(0)
    kiln.start("shell", box, **terminal.as_stdio()).expect(7)


def test_a_shell_outlives_a_hang_up_and_a_new_one_is_apart_from_it(kiln, box, terminal):
    running = open_shell(kiln, box, terminal)
    terminal.type("name=first; echo is-$name\r")
    terminal.expect("is-first")
    running.send_signal(signal.SIGHUP)
    running.expect(129)

    for options, name in [(["--new"], ""), ([], "first")]:
        running = open_shell(kiln, box, terminal, *options)
        terminal.type("echo '<'$name'>'; exit\r")
        terminal.expect(f"<{name}>")
        running.expect(0)


def test_the_first_detach_key_can_be_typed(kiln, box, terminal):
    running = open_shell(kiln, box, terminal)
    terminal.type("echo go-$((6 * 7)); head -c 4 | od -An -tx1; exit\r")
    terminal.expect("go-42")
    terminal.type("\x1d\x1dd\x1dx\r")
    terminal.expect("1d 64 1d 78")
    running.expect(0)


def test_a_shell_reads_a_script_from_a_pipe_and_ends_with_it(kiln, box):
    done = kiln.start("shell", box, stdin=subprocess.PIPE).finish(b"echo is-$HUE\n(exit 6)").expect(6)
    assert b"is-red\r\n" in done.out


# ---- cp ----


def described(folder: Path) -> dict:
    def describe(path: Path) -> tuple:
        found = path.lstat()
        content = os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes()
        return stat.filemode(found.st_mode), path.is_symlink() or int(found.st_mtime), content

    return {str(path.relative_to(folder)): describe(path) for path in folder.rglob("*")}


def test_a_folder_keeps_its_modes_there_and_back(kiln, box):
    kit = kiln.folder / "kit"
    (kit / "empty").mkdir(parents=True, mode=0o700)
    for name, mode in [("go", 0o750), ("data", 0o600), ("odd name?&%\n", 0o644)]:
        (kit / name).write_text(name)
        (kit / name).chmod(mode)
    (kit / "link").symlink_to("/nowhere")
    os.utime(kit / "data", (0, 1_000_000_000))

    done = kiln.start("cp", "-r", "kit", f"{box}:kit").expect(0)
    assert (done.out, done.err) == (b"", "")
    assert output(kiln, box, "stat -c '%a %U' kit/go kit/data") == "750 user\n600 user"
    printed(kiln, "cp", "-r", f"{box}:kit", "back")
    assert described(kiln.folder / "back") == described(kit)


def test_copies_land_where_cp_would_put_them(kiln, box):
    (kiln.folder / "tools").mkdir()
    (kiln.folder / "tools/saw").touch()
    (kiln.folder / "12:30 a&b+é").write_text("noon")
    output(kiln, box, "mkdir -p places/there && ln -s there places/link")
    for source, destination in [
        ("tools", "places/new"),
        ("tools", "places/link"),
        ("tools/.", "places/there"),
        ("tools/saw", "places/made/"),
        ("./12:30 a&b+é", "places"),
        ("tools/saw", ""),
    ]:
        printed(kiln, "cp", "-r", source, f"{box}:{destination}")
    assert output(kiln, box, "find saw places -type f | LC_ALL=C sort").split("\n") == [
        *("places/12:30 a&b+é", "places/made/saw", "places/new/saw", "places/there/saw"),
        *("places/there/tools/saw", "saw"),
    ]
    printed(kiln, "cp", f"{box}:places/12:30 a&b+é", "tools")
    assert (kiln.folder / "tools/12:30 a&b+é").read_text() == "noon"


def test_several_sources_go_into_one_folder_or_none_goes(kiln, box):
    for name in ("a", "b"):
        (kiln.folder / name).write_text(name)
    assert "end it with /" in refusal(kiln, "cp", "a", "b", f"{box}:pair")
    assert "absent" in refusal(kiln, "cp", "a", "absent", f"{box}:pair/")
    script(kiln, box, "test -e pair").expect(1)
    printed(kiln, "cp", "a", "b", f"{box}:pair/")
    printed(kiln, "cp", f"{box}:pair/a", f"{box}:pair/b", "back/")
    assert [(kiln.folder / "back" / name).read_text() for name in ("a", "b")] == ["a", "b"]


def test_a_copy_that_cannot_be_made_says_why(kiln, box):
    (kiln.folder / "big").write_bytes(bytes(8 << 20))
    assert "add -r" in refusal(kiln, "cp", f"{box}:/etc", ".")
    assert "absent" in refusal(kiln, "cp", f"{box}:absent", ".")
    assert "denied" in refusal(kiln, "cp", "big", f"{box}:/etc/big")
    assert "denied" in refusal(kiln, "cp", f"{box}:/etc/shadow", ".")
    assert os.listdir(kiln.folder) == ["big"]
    printed(kiln, "cp", "--user=root", f"{box}:/etc/shadow", ".")
    assert (kiln.folder / "shadow").read_text().startswith("root:")

    output(kiln, box, "mkdir half && touch half/shut && chmod 0 half/shut")
    assert "half/shut: Permission denied" in refusal(kiln, "cp", "-r", f"{box}:half", ".")
    output(kiln, box, "head -c 1M /dev/urandom >half/open")  # so that the reply has begun by then
    assert "half/shut: Permission denied" in refusal(kiln, "cp", "-r", f"{box}:half", ".")
    assert os.listdir(kiln.folder / "half") == ["open"]
    assert "get half  failed: " in printed(kiln, "audit", "--kind=file", "--limit=1")


def test_a_symlink_from_the_guest_leads_no_later_copy_astray(kiln, box):
    (kiln.folder / "precious").mkdir()
    output(kiln, box, "mkdir -p trap bait/door && ln -s ../precious trap/door && touch bait/door/in")
    printed(kiln, "cp", "-r", f"{box}:trap", ".")
    assert "symlink" in refusal(kiln, "cp", "-r", f"{box}:bait/door", "trap")
    assert "symlink" in refusal(kiln, "cp", "-r", f"{box}:trap/.", f"{box}:bait/door", "both/")
    kiln.start("cp", "-r", f"{box}:bait/.", "trap").finish()
    assert os.listdir(kiln.folder / "precious") == []


def test_a_copy_shows_its_progress_on_a_terminal(kiln, box, terminal):
    kiln.env["TERM"] = "xterm"
    (kiln.folder / "bulk").mkdir()
    (kiln.folder / "bulk/data").write_bytes(random.Random(2).randbytes(12 << 20))
    for paths in [("bulk", f"{box}:"), (f"{box}:bulk", "back")]:
        running = kiln.start("cp", "-r", *paths, **terminal.as_stdio())
        drawn = terminal.expect("\n")
        running.expect(0)
        shares = [int(share) for share in re.findall(r"\r\[#* *\] +(\d+)%", drawn)]
        assert shares == sorted(shares)
        assert shares[0] < shares[-1] == 100
        assert "100%  12M" in drawn
    assert described(kiln.folder / "back") == described(kiln.folder / "bulk")


def test_an_interrupted_copy_leaves_the_old_file(kiln, box, terminal):
    kiln.env["TERM"] = "xterm"
    with (kiln.folder / "vast").open("wb") as file:
        file.truncate(3 << 30)
    output(kiln, box, "mkdir cut && echo old >cut/vast && truncate -s 3G vast")
    for paths in [("vast", f"{box}:cut"), (f"{box}:vast", "other")]:
        running = kiln.start("cp", *paths, **terminal.as_stdio())
        terminal.expect("%")
        terminal.type("\x03")
        terminal.expect("\n")
        running.expect(130)
    assert output(kiln, box, "ls cut; cat cut/vast") == "vast\nold"
    assert os.listdir(kiln.folder) == ["vast"]


# ---- stats and extend ----


def test_stats_follow_what_the_sandbox_uses(kiln, box):
    running = kiln.start("stats", box, "--json", "--interval=100ms")
    before = json.loads(running.stdout.readline())
    output(kiln, box, "head -c 8M /dev/zero >ballast && sync")
    later = (json.loads(line) for line in running.stdout)
    wait_until(lambda: next(later)["written_bytes"] >= before["written_bytes"] + (8 << 20), "it shows")
    running.stdout.close()
    assert running.wait() == 141

    headings, row = printed(kiln, "stats", box, "--once").split("\n")
    assert headings.split() == ["UPTIME", "CPU", "MEMORY", "DISK", "READ", "WRITTEN"]
    assert re.fullmatch(r"\w+ +\d+% +\d+M/\d+M +[\d.]+[KMG]/[\d.]+G +\S+ +[\d.]+[MG]", row)


def test_stats_are_drawn_in_place_on_a_terminal(kiln, box, terminal):
    kiln.env["TERM"] = "xterm"
    running = kiln.start("stats", box, "--interval=100ms", **terminal.as_stdio())
    for _ in range(2):
        panel = terminal.expect("\x1b[4A")
        assert re.findall(r"([a-z]+) +\[[# ]+\]", panel) == ["cpu", "memory", "disk"]
        assert panel.count("\n") == 4
    terminal.type("\x03")
    running.expect(-signal.SIGINT)


def test_extend_sets_the_time_left(server, kiln, box):
    assert re.fullmatch(rf"kiln: {box} has (2h|1h5\dm) left\n", kiln.start("extend", box, "2h").expect(0).err)
    assert 3000 < seconds_left(server.command("extend", box, "1h")) <= 3600
    assert "--max-lifetime" in refusal(kiln, "extend", box, "30d")


# ---- A sandbox's life ----


@pytest.fixture
def spare(server, kiln, box) -> Iterator[str]:
    """A sandbox with a file and a process."""
    spare = printed(kiln, "create", "--lifetime=20m")
    output(kiln, spare, "echo kept >file; sync; setsid -f sleep 600 >/dev/null 2>&1")
    yield spare
    if others := [sandbox["id"] for sandbox in server.command("ls") if sandbox["id"] != box]:
        printed(kiln, "kill", *others)


def remains(kiln: Kiln, box: str) -> list[str]:
    return output(kiln, box, "cat file; pgrep -c sleep; true").split()


def test_a_pause_keeps_files_and_processes_and_a_cold_resume_only_files(server, kiln, spare):
    watching = kiln.start("stats", spare, "--json")
    watching.stdout.readline()
    printed(kiln, "pause", spare)
    assert "has been paused" in watching.expect(0).err
    assert table(kiln)[spare]["STATE"] == "paused"
    for line in ("exec {} true", "cp {}:file .", "stats {}"):
        assert f"kiln resume {spare}" in refusal(kiln, *line.format(spare).split())

    printed(kiln, "pause", spare)
    assert 900 < seconds_left(server.command("resume", spare)) <= 1200
    assert remains(kiln, spare) == ["kept", "1"]
    printed(kiln, "pause", spare)
    assert 3000 < seconds_left(server.command("resume", spare, "--cold", "--lifetime=1h")) <= 3600
    assert remains(kiln, spare) == ["kept", "0"]


def test_a_snapshot_starts_others_until_it_is_removed(server, kiln, spare):
    snapshot = printed(kiln, "snapshot", spare, "noon")
    assert "noon" in table(kiln, "--snapshots")[snapshot]["NAMES"]
    assert kiln.complete("create", "--snapshot", "") == [snapshot]
    printed(kiln, "kill", spare)
    copy = server.command("create", "--snapshot=noon")
    assert copy["origin"] == "snapshot"
    assert remains(kiln, copy["id"]) == ["kept", "1"]
    printed(kiln, "snapshot", "--remove", snapshot)
    assert server.command("ls", "--snapshots") == []


def test_forks_go_their_own_ways_and_a_full_server_is_waited_for(kiln, spare):
    first, second = printed(kiln, "fork", spare, "-n", "2").split("\n")
    output(kiln, first, "echo changed >file; pkill sleep")
    assert remains(kiln, second) == remains(kiln, spare) == ["kept", "1"]

    assert "--max-sandboxes" in refusal(kiln, "create", "--wait=0")
    waiting = kiln.start("create", "--wait=3m")
    assert b"waiting for room" in waiting.stderr.readline()
    printed(kiln, "kill", first, second)
    printed(kiln, "kill", waiting.expect(0).out.strip())

    (third,) = json.loads(printed(kiln, "fork", spare, "--json", "--lifetime=1h"))
    assert third["origin"] == "fork"
    assert 3000 < seconds_left(third) <= 3600


def test_killing_tells_those_attached_and_leaves_the_logs(kiln, box, spare):
    running = script(kiln, spare, "echo ready; sleep 600")
    running.expect_line(b"ready")
    assert "absent" in refusal(kiln, "kill", "absent", spare)
    assert "killed" in running.finish().err
    assert running.returncode != 0
    assert printed(kiln, "ls", "-q") == box
    assert printed(kiln, "logs", spare) == "ready"
    assert "killed" in refusal(kiln, "exec", spare, "true")


def test_a_job_outlives_the_server_and_exec_says_where_to_find_it(server, kiln, box):
    running = script(kiln, box, "echo before; until [ -e back ]; do sleep 0.1; done; echo after")
    running.expect_line(b"before")
    server.restart()
    advice = re.search(r"`kiln (logs .*)`", running.expect(125).err)[1]
    output(kiln, box, "touch back")
    assert printed(kiln, *advice.split()) == "before\nafter"


def test_all_sandboxes_can_be_killed_at_once(kiln, box):
    """This comes last, as it takes the shared one."""
    printed(kiln, "create")
    printed(kiln, "kill", "--all")
    assert table(kiln) == {}
