"""`kiln run` restores a template from its second run on, and treats templates as the cache that they are."""

import json
import os
import signal
import subprocess
import time
from pathlib import Path

import pytest
from cli_support import Kiln, wait_until


@pytest.fixture
def kiln(kiln: Kiln, tmp_path: Path, images: Path) -> Kiln:
    """It has templates of its own, and an image "own" that may be changed."""
    (kiln.home / "templates").unlink(missing_ok=True)
    own = tmp_path / "images/own"
    own.mkdir(parents=True)
    (own.parent / ".kernels").symlink_to(images / ".kernels")
    (own / "root.img").symlink_to(images / "base/root.img")
    (own / "image.json").write_text('{"format": 1}')
    kiln.env["KILN_IMAGES"] = str(own.parent)
    return kiln


def start(kiln, *options, script="true"):
    return kiln.start("run", "--image", "own", "--report", "/dev/stderr", *options, "--", "sh", "-c", script)


def origin(running):
    return json.loads(running.expect(0).err)["origin"]


def templates(kiln):
    return sorted(kiln.home.glob("templates/[!.]*"))


def set_warm(kiln, *lines):
    Path(kiln.env["KILN_IMAGES"], "own/image.json").write_text(json.dumps({"format": 1, "warm": lines}))


def test_later_runs_are_restored_and_see_the_warm_up_and_nothing_of_the_first(kiln):
    set_warm(kiln, "echo warm >/tmp/a", "exit 1", "sleep 605 >/dev/null 2>&1 &")
    script = "cat /tmp/*; echo run >/tmp/b; pgrep -cxf 'sleep 605'"
    runs = [start(kiln, script=script).expect(0) for _ in range(3)]
    assert [origin(run) for run in runs] == ["boot", "template", "template"]
    assert [run.out for run in runs] == [b"warm\n1\n"] * 3
    assert origin(start(kiln, "--cold", script="! ls /tmp/a 2>/dev/null")) == "boot"


def test_a_stale_or_damaged_template_is_made_again(kiln):
    assert origin(start(kiln)) == "boot"
    (template,) = templates(kiln)
    for spoil in (
        lambda: set_warm(kiln, "true"),
        lambda: (template / "memory").write_bytes((template / "memory").read_bytes()[:-9999]),
        lambda: (template / "snapshot.json").write_text("{"),
    ):
        spoil()
        assert [origin(start(kiln)) for _ in range(2)] == ["boot", "template"]
        assert templates(kiln) == [template]


def test_of_runs_that_start_together_one_boots(kiln):
    origins = [origin(running) for running in [start(kiln) for _ in range(3)]]
    assert len(templates(kiln)) == 1
    assert sorted(origins) == ["boot", "template", "template"]


def test_a_maker_that_is_killed_holds_nobody_up(kiln):
    set_warm(kiln, "sleep 600")
    maker = start(kiln)
    maker.find("qemu")
    set_warm(kiln)
    waiting = start(kiln)
    waiting.find("kiln-keeper")
    maker.find("kiln-keeper").send(signal.SIGKILL)
    maker.expect(125)
    assert origin(waiting) == "boot"
    start(kiln).expect(0)
    assert origin(start(kiln)) == "template"
    wait_until(lambda: not kiln.sandboxes(), "the stray is swept")


def test_the_least_used_go_when_the_quota_is_reached(kiln):
    def make(disk):
        before = set(templates(kiln))
        assert origin(start(kiln, "--disk", disk)) == "boot"
        (made,) = set(templates(kiln)) - before
        return made

    popular = make("100M")
    assert [origin(start(kiln, "--disk", "100M")) for _ in range(2)] == ["template"] * 2
    kiln.env["KILN_TEMPLATE_MIB"] = str(sum(part.stat().st_size for part in popular.iterdir()) * 5 // 2 >> 20)
    make("101M")
    newest = make("102M")
    assert set(templates(kiln)) == {popular, newest}


@pytest.mark.parametrize("quota", ["0", "1"])
def test_runs_work_with_no_room_for_a_template(kiln, quota):
    kiln.env["KILN_TEMPLATE_MIB"] = quota
    assert origin(start(kiln)) == "boot"
    assert list(kiln.home.glob("templates/**/memory")) == []


def test_runs_work_when_templates_cannot_be_written(kiln):
    kiln.home.mkdir(exist_ok=True)
    (kiln.home / "templates").write_text("in the way")
    assert origin(start(kiln)) == "boot"


@pytest.mark.parametrize(
    ("name", "value"), [("KILN_TEMPLATE_MIB", "4G"), ("KILN_TEMPLATE_MIB", "-1"), ("KILN_KERNEL", "fast")]
)
def test_bad_settings_are_named(kiln, name, value):
    kiln.env[name] = value
    err = start(kiln).expect(125).err
    assert name in err
    assert value in err


def test_a_missing_snapshot_is_named(kiln):
    assert 'no snapshot "absent"' in kiln.start("run", "--snapshot", "absent", "true").expect(125).err


@pytest.mark.skipif("KILN_TEST_NESTED" in os.environ, reason="an emulator inside an emulator is too slow")
def test_an_emulated_guest_is_told_the_rate_of_its_clock_and_does_not_guess_it(kiln):
    script = "grep -o 'tsc_early_khz=[1-9]' /proc/cmdline | wc -l; while read _; do date +%s.%N; done"
    running = kiln.start_script(script, "--image", "own", "--backend", "qemu-tcg", stdin=subprocess.PIPE)
    running.expect_line(b"1")

    def read_clocks():
        before = time.monotonic()
        running.stdin.write(b"\n")
        return before, float(running.stdout.readline()), time.monotonic()

    first = read_clocks()
    time.sleep(2)
    last = read_clocks()
    assert 0.99 * (last[0] - first[2]) <= last[1] - first[1] <= 1.01 * (last[2] - first[0])
    running.expect(0)
