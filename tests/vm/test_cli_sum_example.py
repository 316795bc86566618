"""The sum.py example, on the awkward files that people really have. It needs no VM."""

import subprocess
import sys

import pytest
from cli_support import EXAMPLES


def run_sum(folder, table: bytes | None) -> subprocess.CompletedProcess:
    if table is not None:
        (folder / "data.csv").write_bytes(table)
    command = [sys.executable, EXAMPLES / "sum.py", "data.csv", "out"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def test_sums_are_exact_despite_a_bom_crlf_blank_lines_and_gaps(tmp_path):
    done = run_sum(tmp_path, b'\xef\xbb\xbf\r\na,b,c\r\n0.1,1,"x\r\ny"\r\n\r\n  \r\n 0.2 ,n/a,\r\n,NaN,\r\n')
    assert (done.returncode, done.stdout) == (0, "a: 0.3\n")
    assert "left out 'b': line 7 has 'n/a'" in done.stderr
    assert (tmp_path / "out/sums.csv").read_text() == "column,count,sum\na,2,0.3\n"


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        (None, "data.csv: No such file"),
        (b"\n", "it is empty"),
        (b"a,b\n", "no numeric column"),
        (b"a;b\n1;2\n", "divided by commas"),
        (b"a,b\n1,2\n3\n", "line 3 has 1 fields, but the header has 2"),
        (b'a\n"1\n', "line 2: unexpected end of data"),
        ("a\n1\n".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_file_that_cannot_be_summed_has_its_cause_named(tmp_path, table, cause):
    done = run_sum(tmp_path, table)
    assert done.returncode == 1
    assert cause in done.stderr
    assert not (tmp_path / "out").exists()
