"""Runs tour.py with the oldest Python SDK that works, which uses the first generation of E2B's routes."""

import os
import subprocess
from pathlib import Path

from cli_support import BUILD, PATIENCE_SECONDS, ROOT


def test_oldest_python_sdk(tidy):
    command = [BUILD / "clients/oldest/bin/python", Path(__file__).with_name("tour.py")]
    env = os.environ | {"PYTHONPATH": str(ROOT / "tests/vm")}
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=3 * PATIENCE_SECONDS)
    print(done.stdout, done.stderr)
    assert (done.returncode, done.stdout.count("passed")) == (0, 8)
