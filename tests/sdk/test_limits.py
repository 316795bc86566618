"""Tests the limits and defaults that an operator sets, and bad requests for sandboxes."""

import contextlib

import e2b
import pytest
from cli_support import wait_until
from flavours import listed, output

CONFIG = """
max-sandboxes = 1
queue-wait = 200ms
max-lifetime = 30m
soft-timeout = 500ms
max-connections = 16
max-header = 8K
max-body = 64K
idle-timeout = 3s

[template base]
memory = 256M
disk = 64M
pool-min = 1
pool-max = 1
"""


@pytest.fixture(scope="module")
def server(launch, tmp_path_factory):
    config = tmp_path_factory.mktemp("config") / "kiln.conf"
    config.write_text(CONFIG)
    with launch("--config", config) as launched:
        wait_until(lambda: launched.status()["templates"][0]["pool"]["ready"], "the pool is warm")
        yield launched


def test_sandbox_comes_from_the_pool_in_its_templates_size(server, shared):
    found = server.request("GET", f"/kiln/v1/sandboxes/{shared.sandbox_id}").json()
    assert (found["origin"], found["memory_bytes"], found["disk_bytes"]) == ("pool", 256 << 20, 64 << 20)
    assert shared.get_info().memory_mb == 256
    assert output(shared, "echo $HUE $E2B_SANDBOX_ID") == f"red {shared.sandbox_id}"


def test_operators_soft_timeout_warns_every_command(shared):
    result = shared.commands.run("sleep 1.5; echo finished")
    assert result.stdout == "finished\n"
    assert "soft timeout" in result.stderr


def test_lifetime_has_the_operators_maximum(shared):
    for call in (shared.set_timeout, shared.connect, lambda timeout: e2b.Sandbox.create(timeout=timeout)):
        with pytest.raises(e2b.SandboxException, match="max-lifetime"):
            call(timeout=1801)


def test_wait_for_room_ends_with_429(server, shared):
    reply = server.request("POST", "/v2/sandboxes", {"templateID": "base"}).expect(429, "queue-wait")
    assert int(reply.headers["Retry-After"]) > 0
    with pytest.raises(e2b.RateLimitException):
        shared.fork(retries=0)
    assert shared.is_running()


def test_large_head_and_body_are_refused_but_files_are_not(server, shared):
    server.request("GET", "/v2/sandboxes", headers={"X-Padding": "x" * 9000}).expect(431)
    body = b'{"metadata": {"a": "' + b"x" * 70_000 + b'"}}'
    for framed in (body, iter([body])):
        server.request("POST", "/v2/sandboxes", framed, {"Content-Type": "application/json"}).expect(413)
    with pytest.raises(e2b.SandboxException, match="max-body"):
        shared.commands.run(": " + "x" * 70_000)
    shared.files.write("large", bytes(1 << 20))
    assert shared.files.get_info("large").size == 1 << 20


def test_silent_and_stalled_clients_are_let_go(server):
    head = (
        f"POST /v2/sandboxes HTTP/1.1\r\nHost: kiln\r\nX-API-Key: {server.key}\r\nContent-Length: 9\r\n\r\n"
    )
    with server.dial() as silent, server.dial() as in_head, server.dial() as in_body:
        in_head.sendall(head[:30].encode())
        in_body.sendall(head.encode() + b"{")
        assert silent.recv(100) == b""
        assert [client.recv(12) for client in (in_head, in_body)] == [b"HTTP/1.1 408"] * 2


def test_connection_past_the_limit_is_told_503_and_running_commands_go_on(server, shared):
    path = f"/kiln/v1/sandboxes/{shared.sandbox_id}/jobs"
    job = server.request("POST", path, {"argv": ["cat"], "input": True}).expect(201).json()["id"]
    with contextlib.ExitStack() as stack:
        follow = ("GET", f"{path}/{job}/output?follow=true")
        assert {stack.enter_context(server.stream(*follow)).status for _ in range(16)} == {200}
        server.request("GET", "/health").expect(503, "connections")
    wait_until(lambda: server.request("GET", "/health").status == 200, "there is room again")
    assert server.request("GET", f"{path}/{job}").json()["state"] == "running"


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (b"{", "JSON"),
        (b"[]", "object"),
        (b'{"templateID": "base", "metadata": {"a": "\xff"}}', "JSON"),
        ({"templateID": 7}, "templateID"),
        ({"templateID": "x" * 500}, "template"),
        ({"timeout": -1}, "timeout"),
        ({"timeout": "soon"}, "timeout"),
        ({"timeout": 1 << 62}, "timeout|lifetime"),
        ({"metadata": {"a": 1}}, "metadata"),
        ({"envVars": {"A=": "b"}}, "A="),
        ({"memoryMB": 1}, "(?i)memory"),
        ({"network": {"futureRule": ["x"]}}, "futureRule"),
        ({"futureOption": True}, "futureOption"),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_bad_create_is_refused_with_its_cause(server, body, words):
    before = listed(e2b.Sandbox.list())
    body = {"templateID": "base"} | body if isinstance(body, dict) else body
    reply = server.request("POST", "/v2/sandboxes", body, {"Content-Type": "application/json"})
    reply.expect(400, words)
    assert listed(e2b.Sandbox.list()) == before


@pytest.mark.parametrize(
    "query", ["state=asleep", "limit=many", "order=up", "nextToken=%21", "startedAfter=then"]
)
def test_bad_listing_is_refused_with_its_cause(server, query):
    server.request("GET", f"/v2/sandboxes?{query}").expect(400, query.partition("=")[0])
