"""Tests that tests/run and .ci/run count what really happened, in a small tree of their own."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
CMOCKA_PROGRAM = """
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>
#include <cmocka.h>
static void first(void **state) {}
static void second(void **state) { %s; }
static int tear_down(void **state) { return %d; }
int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(first), cmocka_unit_test(second)};
    return cmocka_run_group_tests(tests, NULL, tear_down);
}
"""
FUZZER = "int LLVMFuzzerTestOneInput(const char *bytes, unsigned long len) { %s; return 0; }"


class Tree:
    def __init__(self, root):
        self.root = root
        for script in ("tests/run", ".ci/run"):
            (root / script).parent.mkdir()
            shutil.copy(ROOT / script, root / script)

    def write(self, name, text):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_text(text)

    def compile(self, name, text, *compiler):
        self.write(f"{name}.c", text)
        program = self.root / "build" / name
        program.parent.mkdir(parents=True, exist_ok=True)
        subprocess.run([*compiler, self.root / f"{name}.c", "-lcmocka", "-o", program], check=True)

    def cmocka(self, body, tear_down=0):
        self.compile("tests/unit/test_it", CMOCKA_PROGRAM % (body, tear_down), "cc", "-fsanitize=address")

    def run(self, *arguments, script="tests/run"):
        """Returns the last line, having checked that the exit status agrees with it."""
        result = subprocess.run(
            [self.root / script, *arguments],
            env={"PATH": os.environ["PATH"], "KILN_HOME": "/their/home"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=60,
        )
        self.output = result.stdout
        last_line = self.output.splitlines()[-1]
        assert (result.returncode == 0) == (" 0 failed" in last_line), self.output
        return last_line


@pytest.fixture
def tree(tmp_path):
    return Tree(tmp_path)


@pytest.mark.parametrize(
    ("body", "count", "words"),
    [
        ("", "2 passed, 0 failed", "ok    tests/unit/test_it.c"),
        ("fail()", "1 passed, 1 failed", "failed: tests/unit/test_it.c: second"),
        ('print_message("no KVM\\n"); skip()', "1 passed, 0 failed, 1 skipped", "skipped second: no KVM"),
        ("abort()", "1 passed, 2 failed", "died of signal 6"),
        ("exit(0)", "1 passed, 1 failed", "second did not finish"),
        ("for (int i = 0; i < 9; i++) *(char *)malloc(9) = 1", "2 passed, 1 failed", "a sanitizer reported"),
        ("if (!fork()) free(*state = state); wait(NULL)", "2 passed, 1 failed", "a sanitizer reported"),
    ],
    ids=["pass", "failure", "skip", "crash", "early-exit", "leak", "report-in-a-child"],
)
def test_cmocka_program_is_counted(tree, body, count, words):
    tree.cmocka(body)
    assert tree.run() == count
    assert words in tree.output


def test_skipped_file_is_named_and_not_run(tree):
    tree.cmocka("")
    tree.write("tests/test_slow.py", "def test_it():\n    assert False\n")
    assert tree.run("--skip=tests/test_slow.py") == "2 passed, 0 failed, 1 skipped"
    assert "make test-full" in tree.output
    assert tree.run() == "2 passed, 1 failed"


def test_failed_group_teardown_is_a_failure(tree):
    tree.cmocka("", tear_down=-1)
    assert tree.run() == "2 passed, 1 failed"


def test_program_is_killed_at_its_deadline(tree):
    tree.cmocka("sleep(100)")
    tree.run("--deadline", "2")
    assert "failed: tests/unit/test_it.c: killed at its deadline" in tree.output


def test_programs_that_are_missing_or_run_no_test_fail(tree):
    tree.compile("tests/vm/test_idle", "int main(void) { return 0; }", "cc")
    tree.write("tests/vm/test_unbuilt.c", "")
    tree.write("tests/test_empty.py", "")
    assert tree.run() == "0 passed, 3 failed"
    assert tree.output.count("ran no test") == 2


def test_fuzzer_passes_only_if_it_finds_nothing(tree):
    compiler = ("clang", "-fsanitize=fuzzer")
    tree.compile("tests/fuzz/fuzz_sound", FUZZER % "", *compiler)
    tree.compile("tests/fuzz/fuzz_faulty", FUZZER % "if (len && *bytes == 'x') __builtin_trap()", *compiler)
    assert tree.run() == "1 passed, 1 failed"
    assert "FAIL  tests/fuzz/fuzz_faulty.c" in tree.output


def test_pytest_results_and_collection_errors_are_counted(tree):
    tree.write("tests/test_broken.py", "import no_such_module")
    tree.write(
        "tests/vm/test_mixed.py",
        "import pytest\ndef test_a(): pass\ndef test_b(): assert 0\ndef test_c(): pytest.skip('no KVM')\n",
    )
    assert tree.run() == "1 passed, 2 failed, 1 skipped"
    assert "no KVM" in next(line for line in tree.output.splitlines() if "skipped test_c" in line)


def test_tests_get_a_home_of_their_own_and_the_users_images(tree):
    tree.write(
        "tests/test_it.py",
        f"""from os import environ
def test_it():
    assert environ["KILN_HOME"] != "/their/home"
    assert environ["KILN_IMAGES"] == "/their/home/images"
    assert environ["KILN_HELPERS"] == "{tree.root.resolve()}/build/libexec/kiln"
""",
    )
    assert tree.run() == "1 passed, 0 failed"


def test_filters_choose_files_and_must_match(tree):
    tree.write("tests/test_good.py", "def test_it(): pass")
    tree.write("tests/test_bad.py", "def test_it(): assert 0")
    assert tree.run("good") == "1 passed, 0 failed"
    assert tree.run("good", "typo") == "1 passed, 1 failed"


@pytest.mark.parametrize(
    ("lint", "test", "count"),
    [
        ("true", "echo 3 passed, 0 failed", "3 passed, 0 failed"),
        ("false", "echo 3 passed, 0 failed, 2 skipped", "3 passed, 1 failed, 2 skipped"),
        ("true", "echo 3 passed, 2 failed; false", "3 passed, 2 failed"),
        ("true", "false", "0 passed, 1 failed"),
    ],
)
def test_ci_ends_with_the_count_and_fails_if_lint_or_tests_do(tree, lint, test, count):
    tree.write("Makefile", f"lint:\n\t@{lint}\ntest:\n\t@{test}\n")
    assert tree.run(script=".ci/run") == count
