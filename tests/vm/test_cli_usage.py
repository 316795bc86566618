"""`kiln doctor`, and all that kiln refuses before it starts a VM."""

import fcntl
import json
import os
import re
import signal
import socket
from pathlib import Path

import pytest
from cli_support import subset, wait_until

# Without these two capabilities, mode bits bind root too.
UNPRIVILEGED = ("setpriv", "--bounding-set=-dac_override,-dac_read_search") if os.geteuid() == 0 else ()


def refusal(kiln, *args, **popen) -> str:
    """Checks that kiln refuses without starting a VM or a build, and returns its words."""
    done = kiln.start(*args, **popen).expect(125)
    assert done.out == b""
    assert done.err.startswith("kiln: ")
    assert kiln.sandboxes() == []
    assert list(Path(kiln.env["KILN_IMAGES"]).glob("*")) == []
    return done.err


def test_version_is_printed(bare_kiln):
    assert re.fullmatch(rb"kiln \d+\.\d+\.\d+\n", bare_kiln.start("--version").expect(0).out)


def test_no_command_is_a_failure_that_lists_the_commands(bare_kiln):
    done = bare_kiln.start().expect(125)
    assert done.out == b""
    assert "doctor" in done.err


def test_help_that_cannot_be_written_is_a_failure(bare_kiln):
    with open("/dev/full", "wb") as full:
        assert "No space left" in bare_kiln.start("--help", stdout=full).expect(125).err


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("rnu true", "did you mean `kiln run`?"),
        ("help docter", "did you mean `kiln doctor`?"),
        ("image prepar", "did you mean `kiln image prepare`?"),
        ("image prepare absent", "absent"),
        ("run", "kiln run [options] [--] CMD"),
        ("shell ls -l", "unknown option '-l'"),
        ("shell abc ls", "unexpected argument 'ls'"),
        ("run --timout 3 true", "did you mean --timeout?"),
        ("run --banana true", "see `kiln run --help`"),
        ("run --memory 512 true", "--memory 512M"),
        ("run --memory lots true", "'lots' is not a size"),
        ("run --timeout -1 true", "'-1' is not a time"),
        ("run --timeout 9999d true", "too large"),
        ("run --max-processes 99999999 true", "too large"),
        ("run --image absent true", "absent"),
        ("run --put absent.csv:data.csv true", "absent.csv: No such file"),
        ("run --put /dev/null:data true", "not a regular file or a folder"),
        ("run --get a:b:c true", "which colon"),
        ("run --get a:/proc/a true", "write in /proc"),
        ("run --get a:file/a true", "Not a directory"),
        ("run --get a:fifo true", "not a regular file or a folder"),
        ("run --get a:alias true", "not a regular file or a folder"),
        ("run --get a:link --get b:folder/b true", "overlaps"),
        ("run --get a:/dev/fd/1 true", "have the command print it"),
        ("run --get a:out --get b:out/b true", "overlaps"),
        ("run --get a:folder/a --get b:link/../folder true", "overlaps"),
        ("run --get a:folder/ --get b/a:link/ true", "overlaps"),
        ("run --report absent/report.json true", "No such file"),
        ("run --report /proc/report.json true", "--report /proc/report.json"),
        ("run --report folder true", "Is a directory"),
        ("run --report /dev/fd/9 true", "Bad file descriptor"),
        ("shell abc --memory 1G", "--memory is for a shell without an ID"),
        ("shell --new", "--new is for a shell with an ID"),
        ("create --metadata red", "write --metadata KEY=VALUE"),
        ("create --image base --snapshot old", "a snapshot has its own image"),
        ("exec abc", "kiln exec [options] ID [--] CMD"),
        ("exec abc --json true", "add --detach"),
        ("exec abc --detach --report file true", "--detach does not wait"),
        ("logs abc last", "the job's number"),
        ("extend abc soon", "'soon' is not a time"),
        ("cp file folder", "write one as ID:PATH"),
        ("cp abc:a def:b", "each of the two paths"),
        ("cp absent abc:", "absent: No such file"),
        ("cp folder abc:", "add -r"),
        ("cp abc:file -", "`kiln exec ID cat PATH`"),
        ("exec -it abc bash", "-t alone gives a terminal"),
        ("ps", "did you mean `kiln ls`?"),
        ("attach abc", "did you mean `kiln shell`?"),
        ("fork abc -n 0", "cannot be zero"),
        ("kill", "kiln kill --all"),
        ("kill abc --all", "cannot tell what to kill"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_built_or_started(bare_kiln, line, words):
    (bare_kiln.folder / "file").touch()
    (bare_kiln.folder / "folder").mkdir()
    (bare_kiln.folder / "link").symlink_to("folder")
    (bare_kiln.folder / "alias").symlink_to("file")
    os.mkfifo(bare_kiln.folder / "fifo")
    assert words in refusal(bare_kiln, *line.split())
    assert sorted(os.listdir(bare_kiln.folder)) == ["alias", "fifo", "file", "folder", "link"]


@pytest.mark.parametrize(
    "line",
    [
        *("create", "ls", "ls --snapshots", "exec abc true", "exec abc -d true", "shell abc", "logs abc"),
        *("cp abc:a .", "cp -r . abc:", "stats abc", "extend abc 1h", "pause abc", "resume abc"),
        *("snapshot abc", "snapshot --remove a b", "fork abc", "kill abc def", "kill --all"),
    ],
)
def test_with_no_server_a_command_says_how_to_start_one(bare_kiln, line):
    assert refusal(bare_kiln, *line.split()).count("start one with `kiln serve &`") == 1


def test_a_url_where_nobody_listens_is_named(bare_kiln):
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{held.getsockname()[1]}"
        bare_kiln.env["KILN_URL"] = url
        assert "KILN_API_KEY is not" in refusal(bare_kiln, "ls")
        bare_kiln.env["KILN_API_KEY"] = "key"
        assert f"no server is running at {url}\n" in refusal(bare_kiln, "ls")


def test_missing_permissions_are_found_before_the_run(bare_kiln):
    (bare_kiln.folder / "kit").mkdir()
    (bare_kiln.folder / "kit/secret").touch(mode=0)
    (bare_kiln.folder / "sealed").mkdir(mode=0o555)
    for option, culprit in [
        ("--put=kit", "secret"),
        ("--get=a:sealed/b/c", "sealed"),
        ("--report=sealed/r", "r"),
    ]:
        words = refusal(bare_kiln, "run", option, "true", through=UNPRIVILEGED)
        assert f"/{culprit}: Permission denied" in words


@pytest.mark.parametrize("option", ["--backend=bochs", "--memory=2M", "--cpus=100000"])
def test_a_machine_that_cannot_be_made_is_refused(kiln, option):
    assert kiln.start("run", option, "--report=report.json", "true").expect(125).err.startswith("kiln: ")
    assert subset(kiln.report(), "reason", "backend") == ("failed", None)


def test_a_refusal_is_reported_with_the_users_text_escaped(bare_kiln):
    words = refusal(bare_kiln, "run", "--report", "report.json", "--put", b"a\x1b[2J\n\xff:b", "true")
    report = bare_kiln.report()
    assert subset(report, "exit_code", "signal", "reason", "soft_timeout") == (125, None, "failed", False)
    assert r"a\x1b[2J\x0a\xff" in words
    assert r"a\x1b[2J" in report["error"]["message"]


def test_a_report_replaces_a_symlink_rather_than_follow_it(bare_kiln):
    (bare_kiln.folder / "precious").write_text("kept")
    (bare_kiln.folder / "report.json").symlink_to("precious")
    refusal(bare_kiln, "run", "--report", "report.json", "--put", "absent", "true")
    assert bare_kiln.report()["exit_code"] == 125
    assert (bare_kiln.folder / "precious").read_text() == "kept"


def test_a_report_can_go_to_a_fifo(bare_kiln):
    os.mkfifo(bare_kiln.folder / "report.json")
    running = bare_kiln.start("run", "--report", "report.json", "--put", "absent", "true")
    assert bare_kiln.report()["exit_code"] == 125
    running.expect(125)


def test_a_report_to_stderr_follows_what_is_there_already(bare_kiln):
    log = bare_kiln.folder / "log"
    with log.open("wb") as file:
        bare_kiln.start("run", "--report", "/dev/stderr", "--put", "absent", "true", stderr=file).expect(125)
    message, report = log.read_text().splitlines()
    assert message == "kiln: " + json.loads(report)["error"]["message"]


def test_a_signal_during_an_image_build_still_gives_a_report(bare_kiln):
    images = Path(bare_kiln.env["KILN_IMAGES"])
    images.mkdir()
    with (images / ".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # as another build would, which keeps this one waiting
        running = bare_kiln.start("run", "--report=report.json", "true")
        assert b"waiting for another build" in running.stderr.readline()
        builder = running.find("build")
        running.send_signal(signal.SIGTERM)
        running.expect(143)
        wait_until(lambda: not builder.is_alive(), "the build has ended")
    assert subset(bare_kiln.report(), "exit_code", "signal", "reason") == (143, 15, "signaled")


def test_doctor_gives_the_same_findings_in_words_and_in_json(kiln):
    words = kiln.start("doctor").expect(0).out.decode()
    result = json.loads(kiln.start("doctor", "--json").expect(0).out)
    assert result["health"] in ("healthy", "degraded")
    assert {"qemu", "kvm", "jail"} <= {finding["subject"] for finding in result["findings"]}
    for finding in result["findings"]:
        assert re.search(rf"^{finding['health']} +{finding['subject']} ", words, re.MULTILINE)
        assert finding["remedy"] in words


def test_doctor_fails_with_a_remedy_when_sandboxes_cannot_run(bare_kiln):
    bare_kiln.env["KILN_HELPERS"] = str(bare_kiln.folder)
    result = json.loads(bare_kiln.start("doctor", "--json").expect(1).out)
    assert result["health"] == "broken"
    assert any(finding["health"] == "broken" and finding["remedy"] for finding in result["findings"])


def test_preparing_an_image_that_is_there_says_nothing(kiln):
    done = kiln.start("image", "prepare", "base").expect(0)
    assert (done.out, done.err) == (b"", "")
