"""Fixtures for tests that use the web console in the system's Chromium. Each file has a server of its own."""

import shutil
from collections.abc import Iterator

import pytest

pytest.register_assert_rewrite("cli_support", "served", "visitor")

# ruff: noqa: E402 - each import needs the lines above it
from cli_support import IS_NESTED
from pinned import use_pinned
from served import NO_POOL, Server, serving

use_pinned("browser")

from playwright.sync_api import Browser, expect, sync_playwright
from visitor import PATIENCE_MS, Visitor

expect.set_options(timeout=PATIENCE_MS)

# Every name leads to loopback, so the browser reaches nothing else.
ONLY_LOOPBACK = ["--no-proxy-server", "--host-resolver-rules=MAP * 127.0.0.1", "--disable-quic"]


@pytest.fixture(scope="module")
def server(request, tmp_path_factory) -> Iterator[Server]:
    """Has the file's SERVE_OPTIONS, or else uses gVisor, which starts soonest."""
    options = getattr(request.module, "SERVE_OPTIONS", ("--backend", "gvisor"))
    if IS_NESTED and "gvisor" in options:
        pytest.skip("the outer VM has no gVisor")
    with serving(tmp_path_factory.mktemp("served"), *NO_POOL, *options) as served:
        yield served


@pytest.fixture(scope="session")
def browser() -> Iterator[Browser]:
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        pytest.skip("there is no chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=[*ONLY_LOOPBACK, "--disable-gpu"])


@pytest.fixture
def visitor(browser, server) -> Iterator[Visitor]:
    """Has not signed in. The test fails if the page throws, breaks its policy or sends the key astray."""
    with browser.new_context(viewport={"width": 1280, "height": 800}, locale="en-GB") as context:
        context.set_default_timeout(PATIENCE_MS)
        made = Visitor(context, server)
        yield made
        made.check_conduct()


@pytest.fixture(scope="module")
def box(server) -> str:
    """One sandbox for all of a file's tests."""
    return server.create(metadata={"name": "shared"})
