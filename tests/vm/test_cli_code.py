"""`kiln code`: files as cells."""

import json
import signal

import pytest
from cli_support import EXAMPLES, subset
from marks import needs_interpreter_image

PICTURE = "display({'image/png': b'PNG'}, {'image/svg+xml': '<svg/>'}, raw=True)"


def code(kiln, files, *options, **popen):
    for name, text in files.items():
        (kiln.folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return kiln.start("code", "--image", "base", "--report", "report.json", *options, *files, **popen)


def notebook(*cells, language="python"):
    listed = [{"cell_type": kind, "source": source} for kind, source in cells]
    return json.dumps({"cells": listed, "metadata": {"kernelspec": {"language": language}}, "nbformat": 4})


def test_files_are_cells_of_their_languages_and_a_failure_ends_the_run(kiln):
    files = {
        "a.py": "\ufeffimport os\r\nn = int(os.environ['N'])\r\nprint('é')\r\n",
        "b.IPYNB": "\ufeff" + notebook(("markdown", "1 / 0"), ("code", ["m = 7\n", "n * m"]), ("code", [])),
        "c.mjs": "await Promise.resolve(process.env.N + 1)",
        "d.sh": "echo $N > out",
        "e.py": "\n{}['key']",
        "f.py": "print('not run')",
    }
    done = code(kiln, files, "--env", "N=6", "--get", "out").expect(1)
    assert done.out.decode() == "é\n42\n61\n"
    assert "line 2, in <module>\n    {}['key']" in done.err
    assert (kiln.folder / "out").read_text() == "6\n"
    assert kiln.report()["error"]["message"] == "KeyError: 'key'"
    events = kiln.start("audit", "--kind", "cell", "--json").expect(0).out.splitlines()
    assert json.loads(events[-1])["detail"]["code"] == files["e.py"]


def test_pictures_are_saved_beside_earlier_ones_and_exit_gives_the_status(kiln):
    (kiln.folder / "figures").mkdir()
    (kiln.folder / "figures/figure-1.png").write_text("mine")
    done = code(kiln, {}, "-", stdin=-1).finish(f"{PICTURE}\nraise SystemExit(3)".encode()).expect(3)
    saved = {path.name: path.read_text() for path in (kiln.folder / "figures").iterdir()}
    assert saved == {"figure-1.png": "mine", "figure-2.png": "PNG", "figure-3.svg": "<svg/>"}
    assert (done.out, "saved figures/figure-2.png" in done.err, "Traceback" in done.err) == (b"", True, False)


def test_a_file_whose_unit_tests_pass_succeeds(kiln):
    cell = "import unittest\nclass A(unittest.TestCase):\n    def test(self): pass\nunittest.main()"
    code(kiln, {"a.py": cell}).expect(0)


def test_json_has_a_line_for_each_event_and_the_precheck_refuses(kiln):
    done = code(
        kiln, {"a.py": f"print(1); {PICTURE}; 2", "b.py": "\nimport os"}, "--json", "--precheck"
    ).expect(1)
    lines = [json.loads(line) for line in done.out.splitlines()]
    assert [line.get("png") or line["text"] for line in lines if {"png", "text"} & set(line)] == [
        "1\n",
        "UE5H",
        "2",
    ]
    (error,) = (line for line in lines if line["type"] == "error")
    assert (error["name"], error["value"][:17]) == ("RefusedError", "line 2 imports os")
    assert not (kiln.folder / "figures").exists()


def test_a_timeout_warns_first_and_shows_where_the_cell_was(kiln):
    done = code(kiln, {"a.py": "while True: pass"}, "--soft-timeout", "1", "--timeout", "3").expect(124)
    assert ("soft timeout of 1 s" in done.err, "while True: pass" in done.err) == (True, True)
    assert subset(kiln.report(), "reason", "soft_timeout") == ("timeout", True)


def test_ctrl_c_reaches_the_cell_and_its_files_are_fetched(kiln):
    cell = "import time\ntry:\n    print('on'); time.sleep(600)\nfinally:\n    open('out', 'w').close()"
    running = code(kiln, {"a.py": cell}, "--get", "out", "--grace", "60")
    running.expect_line(b"on")
    running.send_signal(signal.SIGINT)
    running.expect(130)
    assert (kiln.folder / "out").exists()


@pytest.mark.parametrize(
    ("files", "options", "words"),
    [
        ({}, ["absent.py"], "absent.py: read it: No such file"),
        ({"a.py": "1".encode("utf-16")}, [], "save it as UTF-8"),
        ({"a.py": "'é'".encode("cp1252")}, [], "save it as UTF-8"),
        ({"a.ipynb": "{\n,"}, [], "a.ipynb: line 2"),
        ({"a.ipynb": ""}, [], "a.ipynb: line 1"),
        ({"a.ipynb": notebook(language="R")}, [], "a notebook in R"),
        ({"a.py": ""}, ["--lang", "perl"], "use python, javascript"),
        ({"a.py": ""}, ["--refuse-calls", "eval()"], "is not a name in Python"),
    ],
)
def test_a_mistake_is_refused_before_a_vm_starts(bare_kiln, files, options, words):
    assert words in code(bare_kiln, files, *options).expect(125).err


@needs_interpreter_image
def test_the_example_keeps_each_name_with_its_numbers(kiln):
    (kiln.folder / "data.csv").write_text("region,units,returns\nNA,1,4,\n007,2,5,\nNA,3,6,\n")
    done = kiln.start("code", "--put", "data.csv", EXAMPLES / "analyse.py").expect(0)
    rows = [line.split() for line in done.out.decode().splitlines()]
    assert rows[-2:] == [["007", "2", "5"], ["NA", "4", "10"]]


@needs_interpreter_image
def test_the_example_draws_a_spreadsheets_table(kiln):
    table = (EXAMPLES / "sales.csv").read_text().replace(",", "; ").replace("\n", "\r\n\r\n")
    (kiln.folder / "data.csv").write_text(table, "utf-8-sig")
    done = kiln.start("code", "--put", "data.csv", EXAMPLES / "analyse.py").expect(0)
    assert ["north", "215", "5"] in [line.split() for line in done.out.decode().splitlines()]
    assert (kiln.folder / "figures/figure-1.png").read_bytes().startswith(b"\x89PNG")
