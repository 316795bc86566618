"""Finds Node and E2B's packages for it."""

import subprocess

import pytest
from cli_support import BUILD

PACKAGES = BUILD / "clients/node"
MAJOR_VERSION = int(subprocess.check_output(["node", "--version"]).lstrip(b"v").split(b".")[0])
needs_node = pytest.mark.skipif(MAJOR_VERSION < 20, reason="E2B's packages need Node 20 or later")
