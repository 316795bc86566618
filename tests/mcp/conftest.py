"""Fixtures for tests of the MCP server."""

import contextlib
from collections.abc import Iterator

import pytest

pytest.register_assert_rewrite("cli_support", "served", "clients")

# ruff: noqa: E402 - these imports must follow the line above
from cli_support import Kiln
from served import images_folder


@pytest.fixture
def kiln(tmp_path) -> Iterator[Kiln]:
    """Every test that uses this also checks that no sandbox's files are left."""
    with contextlib.closing(Kiln(tmp_path, images_folder())) as driver:
        yield driver
        assert driver.sandboxes() == []
