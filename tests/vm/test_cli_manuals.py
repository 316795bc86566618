"""What is made from the table of commands: help, the man page and bash's completion."""

import re
import subprocess

import pytest
from cli_support import PROGRAM, ROOT


def printed(*args: str) -> str:
    return subprocess.run([PROGRAM, *args], check=True, capture_output=True, text=True).stdout


def commands_below(*words: str) -> list[tuple[str, ...]]:
    listed = printed(*words, "--help").partition("\nCommands:\n")[2].partition("\n\n")[0]
    names = [line.split()[0] for line in listed.splitlines()]
    return [words, *(command for name in names for command in commands_below(*words, name))]


def options_of(command: tuple[str, ...]) -> list[str]:
    return re.findall(r"^  (?:-\w, )?(--[a-z-]+)", printed(*command, "--help"), re.MULTILINE)


@pytest.fixture(scope="module")
def commands() -> list[tuple[str, ...]]:
    found = commands_below()
    assert {(), ("exec",), ("image", "bake")} <= set(found)
    return found


def test_every_way_of_asking_for_help_gives_the_same_page(commands):
    for command in commands:
        (page,) = {printed("help", *command), printed(*command, "--help"), printed(*command, "-h")}
        assert f"Usage: {' '.join(('kiln', *command))} [options]" in page


def test_the_manual_names_every_command_and_option(commands):
    manual = (ROOT / "docs/cli.md").read_text()
    names = {" ".join(("kiln", *command)) for command in commands}
    names.update(*map(options_of, commands))
    assert sorted(name for name in names if not re.search(rf"{name}(?![a-z-])", manual)) == []


def test_the_man_page_is_clean_and_has_each_commands_options(commands):
    groff = ["groff", "-man", "-ww", "-Tascii", "-P-cbou", "-rLL=200n"]
    page = subprocess.run(groff, input=printed("help", "--man"), check=True, capture_output=True, text=True)
    assert page.stderr == ""
    assert "kiln run -- python3 -c 'print(6 * 7)'" in page.stdout
    sections = re.split(r"^   (?=kiln)", page.stdout, flags=re.MULTILINE)[1:]
    for command, section in zip(commands, sections, strict=True):
        assert section.startswith(" ".join(("kiln", *command)))
        assert [option for option in options_of(command) if option not in f"--help {section}"] == []


def test_completion_offers_each_commands_options(bare_kiln, commands):
    for command in commands:
        assert sorted(bare_kiln.complete(*command, "--")) == sorted(options_of(command))


@pytest.mark.parametrize(
    ("words", "offered"),
    [
        (["sn"], ["snapshot"]),
        (["image", ""], ["build", "import", "commit", "ls", "rm", "prune", "export", "prepare", "bake"]),
        (["help", "pa"], ["pause"]),
        (["run", "--memory", "1G", "--soft-t"], ["--soft-timeout"]),
        (["run", "--memory", "=", "1G", "--soft-t"], ["--soft-timeout"]),
        (["run", "--report", "--"], []),
        (["run", "ls", "--"], []),
        (["exec", "abc", "--det"], ["--detach"]),
        (["exec", "abc", "ls", "--det"], []),
        (["exec", "abc", "--", "--det"], []),
        (["kill", ""], []),  # with no server, and with no complaint
    ],
    ids=str,
)
def test_completion_knows_where_it_is(bare_kiln, words, offered):
    assert bare_kiln.complete(*words) == offered


def test_completion_for_another_shell_is_refused(bare_kiln):
    assert "only for bash" in bare_kiln.start("completion", "fish").expect(125).err
