"""Takes the samples of the row `map`, and prints them as `measure` does.

usage: mapping.py [COUNT]; a smaller count of items is for trying the row out.
"""

import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

from cli_support import PROGRAM, Process

PER_SANDBOX = 100


def item_of(line: int) -> dict:
    return {"id": line, "text": "x" * 1000}


def feed(kiln: subprocess.Popen, count: int) -> None:
    """Leaves the input open, so that kiln is still there to be measured after its last result."""
    kiln.stdin.writelines(json.dumps(item_of(line)) + "\n" for line in range(1, count + 1))
    kiln.stdin.flush()


def measure_map(count: int = 5000) -> dict[str, float]:
    with tempfile.TemporaryDirectory(dir=os.environ["KILN_HOME"]) as scratch:
        options = (
            "--quiet",
            "--ordered",
            "--per-sandbox",
            str(PER_SANDBOX),
            "--journal",
            Path(scratch, "journal"),
        )
        command = [PROGRAM, "map", "-", *options, "--", "cat"]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as kiln:
            threading.Thread(target=feed, args=(kiln, count), daemon=True).start()
            marks, right = [], 0
            for line in range(1, count + 1):
                result = json.loads(kiln.stdout.readline())
                right += result["ok"] and json.loads(result["stdout"]) == item_of(line)
                if line in (count // 5, count):
                    marks.append((time.perf_counter(), int(Process(kiln.pid).status("VmRSS")) / 1024))
            kiln.stdin.close()
    (early_s, early_mib), (late_s, late_mib) = marks
    return {
        "time": (late_s - early_s) * 1000 / (count - count // 5),
        "wrong": count - right,
        "memory": late_mib,
        "memory.growth": late_mib - early_mib,
    }


if __name__ == "__main__":
    for name, value in measure_map(*map(int, sys.argv[1:])).items():
        print(f"map.{name}", round(value, 4))
