"""Whatever tree a guest sends, `kiln run --get` writes nothing outside its target, and no half file."""

import hostile
import pytest


@pytest.fixture
def get(kiln, contents):
    outside, target = kiln.folder / "outside", kiln.folder / "target"
    outside.mkdir()
    target.mkdir()
    (outside / "precious").write_text("precious")
    (target / "whole").write_text("whole")
    (target / "planted").symlink_to(outside)
    before = contents(outside)

    def run(script: str, *options: str):
        running = kiln.start("run", "--image", script, "--get", "out:target", *options, "--", "true").finish()
        assert contents(outside) == before
        assert sorted(kiln.folder.iterdir()) == [outside, target]
        assert (target / "whole").read_text() == "whole"
        assert list(target.glob(".*")) == []
        assert running.err.replace("\n", "").isprintable() and "\ufffd" not in running.err
        return running

    return run


@pytest.mark.parametrize("script", hostile.BAD_TREES)
def test_a_bad_tree_is_refused(get, script):
    assert hostile.BAD_TREES[script][1] in get(script).expect(125).err


def test_symlinks_are_replaced_and_not_followed(get, kiln):
    get("tree_through_symlinks").expect(0)
    for name in "door", "planted":
        file = kiln.folder / "target" / name / "precious"
        assert (file.read_text(), file.stat().st_mode & 0o7777) == ("evil", 0o755)


def test_a_copy_that_fails_in_a_file_reports_the_cause_escaped(get):
    assert hostile.NASTY_ESCAPED in get("tree_that_fails").expect(125).err


@pytest.mark.parametrize(
    ("script", "limit"),
    [("tree_without_end", "67108864 bytes"), ("tree_of_endless_folders", "17408 entries")],
)
def test_an_endless_tree_is_stopped_at_a_limit_that_follows_the_disk(get, script, limit):
    assert limit in get(script, "--disk", "16M").expect(125).err


@pytest.mark.parametrize("script", ["tree_that_stalls", "tree_of_nothing"])
def test_a_copy_that_gets_nowhere_is_stopped_by_the_timeout(get, script):
    running = get(script, "--timeout", "2s", "--grace", "200ms").expect(125)
    assert "--get out:target: the job was killed at its timeout" in running.err
