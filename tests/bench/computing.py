"""Takes the samples of the row `compute`, and prints them as `measure` does."""

import os
import subprocess
import tempfile
from pathlib import Path

from cli_support import PROGRAM

ROUNDS = 7
LOOP = """
import time
def work(): return sum(i * i % 7 for i in range(3_000_000))
work()
started = time.perf_counter()
work()
print((time.perf_counter() - started) * 1000)
"""
PYTHON = ("/usr/bin/python3", "-c", LOOP)


def bare_runsc(scratch: Path) -> list:
    """On the files of the same image."""
    root = scratch / "root"
    root.mkdir()
    with subprocess.Popen(
        ["sqfs2tar", Path(os.environ["KILN_IMAGES"], "base/root.img")], stdout=subprocess.PIPE
    ) as image:
        subprocess.run(
            ["bsdtar", "-xf-", "--no-same-owner", "--exclude", "^dev/*", "-C", root],
            stdin=image.stdout,
            check=True,
        )
    runsc = os.environ.get("KILN_RUNSC") or "runsc"
    return [
        runsc,
        f"--root={scratch}/state",
        "--rootless",
        "--network=none",
        "do",
        f"--root={root}",
        "--cwd=/",
    ]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(dir=os.environ["KILN_HOME"]) as folder:
        contenders = {"kiln": [PROGRAM, "run", "--quiet", "--"], "host": []}
        if os.environ["KILN_BACKEND"] == "gvisor":
            contenders["runsc"] = bare_runsc(Path(folder))
        for _ in range(ROUNDS):
            for name, command in contenders.items():
                print(
                    f"compute.{name}",
                    float(subprocess.check_output([*command, *PYTHON], stdin=subprocess.DEVNULL)),
                )
