"""Fixtures for tests that drive `kiln serve` with E2B's Python SDK. Each file has a server of its own."""

import contextlib
import os
import sys
from collections.abc import Iterator
from unittest import mock

import pytest

pytest.register_assert_rewrite("cli_support", "served", "flavours", "envd", "world")

# ruff: noqa: E402 - each import needs the lines above it
from cli_support import BUILD, PATIENCE_SECONDS
from served import NO_POOL, Server, serving

PACKAGES = list(BUILD.glob("clients/python/lib/python3.*/site-packages"))
if not PACKAGES:
    pytest.exit("E2B's packages are not installed; 'make clients' installs them")
sys.path.insert(0, str(PACKAGES[0]))
# Debian's pytest has loaded an attrs that is too old for the SDK, and keeps its own references to it.
for name in [name for name in sys.modules if name.partition(".")[0] in ("attr", "attrs")]:
    del sys.modules[name]

import e2b
from flavours import Async, Sync

# A starved machine can take longer than the SDK's minute to boot a VM.
e2b.connection_config.REQUEST_TIMEOUT = PATIENCE_SECONDS


@pytest.fixture(scope="module")
def launch(tmp_path_factory):
    """Starts a server with the given options, and points the SDK at it for a `with` block."""

    @contextlib.contextmanager
    def launched(*options) -> Iterator[Server]:
        with (
            serving(tmp_path_factory.mktemp("served"), *options) as server,
            mock.patch.dict(os.environ, server.environment(), clear=True),
        ):
            yield server

    return launched


@pytest.fixture(scope="module")
def server(request, launch) -> Iterator[Server]:
    """Has the file's SERVE_OPTIONS, and no pool, whose spare VMs would only cost time."""
    with launch(*NO_POOL, *getattr(request.module, "SERVE_OPTIONS", ())) as launched:
        yield launched


@pytest.fixture
def tidy(server) -> Iterator[None]:
    """Kills all sandboxes after the test."""
    yield
    server.kill_sandboxes()


@pytest.fixture(scope="module", params=[Sync, Async], ids=["sync", "async"])
def sdk(request, server) -> Sync | Async:
    return request.param()


@pytest.fixture(scope="module")
def shared(server) -> e2b.Sandbox:
    """One sandbox for all of a file's tests."""
    return e2b.Sandbox.create(timeout=1200, envs={"HUE": "red", "SHADE": "dark"})


@pytest.fixture
def sbx(sdk, shared):
    return sdk.Sandbox.connect(shared.sandbox_id)
