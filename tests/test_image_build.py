"""Tests how images/build locks, publishes and cleans up, with recipes that need no network."""

import os
import pty
import shutil
import signal
import stat
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

IMAGES_SOURCE = Path(__file__).resolve().parent.parent / "images"
FINISH = "echo disk >root.img; echo {} >image.json"
# Like mmdebstrap, it shrugs off the signals that can be caught.
STUBBORN = """
trap '' HUP INT TERM
echo litter >"$SCRATCH/litter"; echo half >root.img
sleep 60 & echo $! >"$NOTES/pid.new"; mv "$NOTES/pid.new" "$NOTES/pid"; wait
"""


def wait_until(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.02)


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


class Builder:
    """A copy of images/ with one more recipe, `toy`, under paths with spaces."""

    def __init__(self, folder, scratch):
        self.notes, self.scratch = folder, scratch
        self.source, self.images = folder / "my recipes", folder / "my images"
        self.toy = self.images / "toy"
        self.processes = []
        shutil.copytree(IMAGES_SOURCE, self.source)
        (self.source / "recipes/toy").mkdir()

    def recipe(self, text):
        (self.source / "recipes/toy/make").write_text(text)

    def start(self, name="toy", stdout=subprocess.PIPE):
        process = subprocess.Popen(
            [self.source / "build", self.images, "image", name],
            env={**os.environ, "TMPDIR": str(self.scratch), "NOTES": str(self.notes)},
            stdout=stdout,
            stderr=subprocess.STDOUT,
            text=True,
            umask=0o077,
        )
        self.processes.append(process)
        return process

    def build(self, name="toy"):
        process = self.start(name)
        output = process.communicate(timeout=30)[0]
        return process.returncode, output

    def start_stubborn(self):
        self.recipe(STUBBORN)
        process = self.start()
        wait_until((self.notes / "pid").exists)
        return process, int((self.notes / "pid").read_text())

    def leftovers(self):
        return sorted(p.name for p in [*self.images.iterdir(), *self.scratch.iterdir()] if p.name != ".lock")


@pytest.fixture
def builder(tmp_path):
    with tempfile.TemporaryDirectory(dir="/tmp") as scratch:
        os.chmod(scratch, 0o755)
        builder = Builder(tmp_path, Path(scratch))
        yield builder
        for process in builder.processes:
            process.kill()
            process.wait()


def test_result_is_readable_by_all_whatever_the_umask(builder):
    builder.recipe(f"umask 077; {FINISH}")
    assert builder.build()[0] == 0
    modes = {p.name: stat.S_IMODE(p.stat().st_mode) for p in [builder.toy, *builder.toy.iterdir()]}
    assert modes == {"toy": 0o755, "root.img": 0o644, "image.json": 0o644}
    assert builder.leftovers() == ["toy"]


def test_existing_result_is_left_alone_in_silence(builder):
    builder.recipe(FINISH)
    builder.build()
    builder.recipe("exit 1")
    assert builder.build() == (0, "")


def test_incomplete_result_is_replaced(builder):
    builder.toy.mkdir(parents=True)
    (builder.toy / "image.json").write_text("old")
    builder.recipe(FINISH)
    assert builder.build()[0] == 0
    assert (builder.toy / "image.json").read_text() == "{}\n"


def test_second_caller_waits_and_finds_the_work_done(builder):
    builder.recipe(f'echo run >>"$NOTES/runs"; until [ -e "$NOTES/go" ]; do sleep 0.05; done; {FINISH}')
    first = builder.start()
    wait_until((builder.notes / "runs").exists)
    second = builder.start()
    assert "waiting for another build" in second.stdout.readline()
    assert not builder.toy.exists()
    (builder.notes / "go").touch()
    assert (first.wait(20), second.wait(20)) == (0, 0)
    assert (builder.notes / "runs").read_text() == "run\n"


def test_failure_shows_the_logs_tail_with_cause_and_remedy(builder):
    builder.recipe(f"{FINISH}; seq 1000; echo 'E: write: No space left on device'; exit 1")
    status, output = builder.build()
    assert status == 1
    assert "| 1000\n" in output
    assert "| 500\n" not in output
    assert "cannot build the image toy: write: No space left on device" in output
    assert "to fix it: free " in output
    assert builder.leftovers() == [".failed.log"]


def test_recipe_that_leaves_out_a_file_has_failed(builder):
    builder.recipe("echo {} >image.json")
    assert builder.build()[0] == 1
    assert not builder.toy.exists()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_interruption_leaves_no_process_and_no_file(builder, number):
    process, pid = builder.start_stubborn()
    process.send_signal(number)
    assert process.wait(20) == -number
    assert not is_running(pid)
    assert builder.leftovers() == []


def test_killed_build_takes_its_recipe_along_and_the_next_clears_its_files(builder):
    process, pid = builder.start_stubborn()
    process.kill()
    wait_until(lambda: not is_running(pid))
    assert list(builder.scratch.glob("*/litter"))
    builder.recipe(FINISH)
    assert builder.build()[0] == 0
    assert builder.leftovers() == ["toy"]


def test_private_tmpdir_is_not_used_for_scratch(builder):
    builder.scratch.chmod(0o700)
    builder.recipe(f'echo "$SCRATCH" >"$NOTES/scratch"; {FINISH}')
    assert builder.build()[0] == 0
    assert (builder.notes / "scratch").read_text().startswith("/var/tmp/")


def test_progress_is_a_few_plain_lines_without_a_terminal(builder):
    builder.recipe(f"echo 'step: baking'; seq -f 'Unpacking p%g' 3000; sleep 2; {FINISH}")
    output = builder.build()[1]
    assert "baking\n" in output
    assert len(output.splitlines()) <= 5
    assert "\033" not in output


def test_progress_counts_packages_on_a_terminal(builder):
    builder.recipe(f"echo '0 upgraded, 9 newly installed'; seq -f 'Unpacking p%g' 4; sleep 2; {FINISH}")
    screen, terminal = pty.openpty()
    with open(screen, "rb", buffering=0) as reader, open(terminal, "wb") as writer:
        assert builder.start(stdout=writer).wait(20) == 0
        assert b"unpacking 4 of 9" in reader.read(4096)


def test_progress_counts_the_files_of_a_compile():
    log = "step: tools\n  CC      a.o\nstep: compiling\n  CC      b.o\n  AR      c.a\n  CC      d.o\n"
    shown = subprocess.check_output(["awk", "-f", IMAGES_SOURCE / "progress.awk"], input=log, text=True)
    assert shown == "compiling\tfile 2\n"


@pytest.mark.parametrize("name", ["absent", "../kernel", ""])
def test_name_without_a_recipe_is_refused(builder, name):
    status, output = builder.build(name)
    assert status == 1
    assert "no recipe" in output
    assert "choose one of: base" in output
    assert not builder.images.exists()
