"""Runs the tests in node/ with the latest JavaScript SDK, and with the oldest that works."""

import re
import subprocess
from pathlib import Path

import pytest
from cli_support import PATIENCE_SECONDS
from node_support import PACKAGES, needs_node

pytestmark = [needs_node, pytest.mark.usefixtures("tidy")]


@pytest.mark.parametrize("package", ["e2b", "e2b-oldest"])
@pytest.mark.parametrize("name", ["inside", "life"])
def test_javascript_sdk(name, package):
    script = Path(__file__).parent / f"node/{name}.mjs"
    declared = re.findall(r"^test\w*\(" if package == "e2b" else r"^test\(", script.read_text(), re.MULTILINE)
    # Older SDKs leave a timer of a minute behind each stream.
    command = ["node", "--test-reporter=tap", "--test-force-exit", script, PACKAGES, package]
    done = subprocess.run(command, capture_output=True, text=True, timeout=3 * PATIENCE_SECONDS)
    print(done.stdout, done.stderr)
    assert done.returncode == 0
    assert f"\n# pass {len(declared)}\n" in done.stdout
