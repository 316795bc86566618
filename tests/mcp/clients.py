"""The official MCP SDK's client, behind calls that block."""

import contextlib
import json
import select
from collections.abc import Iterator
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path

from cli_support import PATIENCE_SECONDS, Kiln, Running
from pinned import use_pinned
from served import SANITIZED, SANITIZER_REPORT, Server

use_pinned("mcp")

# ruff: noqa: E402 - these imports need the line above
import httpx2
import mcp
from anyio.from_thread import start_blocking_portal
from mcp.client.streamable_http import streamable_http_client

LATEST = "2026-07-28"
PATIENT = ("--start-wait", str(PATIENCE_SECONDS))


@dataclass
class Answer:
    text: str
    images: list
    is_error: bool
    meta: dict

    def expect_success(self) -> "Answer":
        assert not self.is_error, self.text
        return self

    def expect_error(self, *words: str) -> "Answer":
        assert self.is_error, self.text
        assert [each for each in words if each not in self.text] == [], self.text
        return self

    @property
    def sandbox(self) -> str:
        return self.meta["kiln/sandbox_id"]


class Client:
    def __init__(self, portal, sdk: mcp.Client) -> None:
        self.portal, self.sdk = portal, sdk

    async def answer(self, tool: str, arguments: dict, on_progress) -> Answer:
        result = await self.sdk.call_tool(tool, arguments, PATIENCE_SECONDS, on_progress)
        text, *images = result.content
        return Answer(text.text, images, result.is_error, result.meta or {})

    def begin(self, tool: str, on_progress=None, **arguments) -> Future:
        """To cancel the future is to cancel the call."""
        return self.portal.start_task_soon(self.answer, tool, arguments, on_progress)

    def call(self, tool: str, **arguments) -> Answer:
        return self.begin(tool, **arguments).result()

    def code(self, code: str, **arguments) -> Answer:
        return self.call("execute_code", code=code, **arguments)

    def shell(self, command: str, **arguments) -> Answer:
        return self.call("run_command", command=command, **arguments)

    def await_condition(self, condition: str, **arguments) -> None:
        script = f"until {condition}; do sleep 0.1; done"
        self.shell(script, timeout=PATIENCE_SECONDS, **arguments).expect_success()

    def tools(self) -> dict:
        return {tool.name: tool for tool in self.portal.call(self.sdk.list_tools).tools}


@contextlib.contextmanager
def connected(transport, mode: str) -> Iterator[Client]:
    with (
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(mcp.Client(transport, mode=mode)) as sdk,
    ):
        yield Client(portal, sdk)


@contextlib.contextmanager
def launched(kiln: Kiln, config: dict, mode: str = "auto") -> Iterator[Client]:
    """`config` is a server's entry in a client's config file."""
    parameters = mcp.StdioServerParameters(**config, env=kiln.env, cwd=kiln.folder)
    log = kiln.folder / "mcp.log"
    with log.open("w") as stderr, connected(mcp.stdio_client(parameters, stderr), mode) as client:
        yield client
    assert not SANITIZER_REPORT.search(log.read_text()), log.read_text()


def over_stdio(kiln: Kiln, *options: str | Path, mode: str = "auto"):
    arguments = ["mcp", "--image", "base", *PATIENT, *map(str, options)]
    return launched(kiln, {"command": str(SANITIZED), "args": arguments}, mode)


def over_http(server: Server, query: str = "", *, mode: str, key: str = "", ends_session: bool = True):
    @contextlib.asynccontextmanager
    async def transport():
        headers = {"Authorization": f"Bearer {key or server.key}"}
        url = f"{server.url}/mcp?{query}&template=base"
        async with (
            httpx2.AsyncClient(headers=headers, timeout=PATIENCE_SECONDS, trust_env=False) as http,
            streamable_http_client(url, http_client=http, terminate_on_close=ends_session) as streams,
        ):
            yield streams

    return connected(transport(), mode)


def request(method: str, number: int | str | None = 1, **params) -> dict:
    return {"jsonrpc": "2.0", "method": method, "params": params} | ({} if number is None else {"id": number})


def terms(revision: str = LATEST) -> dict:
    """The _meta of a request in a revision that has no handshake."""
    prefix = "io.modelcontextprotocol/"
    return {prefix + "protocolVersion": revision, prefix + "clientCapabilities": {}}


class Pipe:
    """`kiln mcp`, for lines that the SDK would not send."""

    def __init__(self, running: Running) -> None:
        self.running = running

    def send(self, message: dict | bytes) -> None:
        line = memoryview(message if isinstance(message, bytes) else json.dumps(message).encode() + b"\n")
        while line:
            line = line[self.running.stdin.write(line) :]

    def ask(self, message: dict | bytes) -> dict:
        self.send(message)
        assert select.select([self.running.stdout], [], [], PATIENCE_SECONDS)[0], "no reply came"
        return json.loads(self.running.stdout.readline())

    def call(self, tool: str, **arguments) -> Answer:
        result = self.ask(request("tools/call", name=tool, arguments=arguments))["result"]
        return Answer(result["content"][0]["text"], [], result["isError"], {})
