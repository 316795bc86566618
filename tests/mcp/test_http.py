"""/mcp: who may call it, and which sandbox a call gets."""

import signal
from collections.abc import Iterator

import pytest
from cli_support import wait_until
from clients import LATEST, over_http, request, terms
from served import NO_POOL, Reply, Server, serving

MIRRORS = {"MCP-Protocol-Version": LATEST, "Mcp-Method": "tools/list"}


@pytest.fixture(scope="module")
def shared(tmp_path_factory) -> Iterator[Server]:
    options = (*NO_POOL, "--max-sandboxes", "2", "--queue-wait", "1s")
    with serving(tmp_path_factory.mktemp("served"), *options) as server:
        server.add_key("stranger", "stranger")
        yield server


@pytest.fixture
def server(shared) -> Iterator[Server]:
    yield shared
    shared.kill_sandboxes()


def listed(server: Server) -> list[str]:
    return [sandbox["id"] for sandbox in server.command("ls")]


def post(server: Server, message, headers: dict | None = None, query: str = "") -> Reply:
    return server.request("POST", f"/mcp?{query}", message, headers)


def open_session(server: Server) -> dict:
    reply = post(server, request("initialize", protocolVersion="2025-03-26")).expect(200)
    return {"Mcp-Session-Id": reply.headers["Mcp-Session-Id"]}


def test_a_key_is_needed(server):
    for key in (None, "wrong"):
        post(server, request("initialize"), {"X-API-Key": key}).expect(401)
        server.request("DELETE", "/mcp", headers={"X-API-Key": key}).expect(401)


@pytest.mark.parametrize(
    ("origin", "status"),
    [
        ("http://localhost:6274", 200),
        ("https://[::1]", 200),
        ("http://127.0.0.1", 200),
        ("https://example.com", 403),
        ("http://localhost.example.com", 403),
        ("http://localhost:1@example.com", 403),
        ("null", 403),
    ],
)
def test_only_this_machines_pages_are_served(server, origin, status):
    post(server, request("initialize"), {"Origin": origin}).expect(status)
    server.request("DELETE", "/mcp", headers={"Origin": origin} | open_session(server)).expect(
        204 if status == 200 else status
    )


def test_a_session_is_its_owners_until_it_is_deleted(server):
    session, ping = open_session(server), request("ping")
    assert post(server, request("notifications/initialized", None), session).expect(202).body == b""
    post(server, ping).expect(400, "send initialize first")
    post(server, ping, session | {"X-API-Key": server.other_keys[0]}).expect(404)
    post(server, ping, session | {"MCP-Protocol-Version": "1999-01-01"}).expect(400, "-32022")
    post(server, request("prompts/list"), session).expect(200, "-32601")
    server.request("GET", "/mcp", headers=session).expect(405)
    server.request("DELETE", "/mcp", headers=session).expect(204)
    post(server, ping, session).expect(404, "has ended")


def test_headers_must_agree_with_the_body(server):
    listing = request("tools/list", _meta=terms())
    assert "Mcp-Session-Id" not in post(server, listing, MIRRORS).expect(200).headers
    for name in MIRRORS:
        post(server, listing, MIRRORS | {name: None}).expect(400, f"-32020.*{name}")
    post(server, request("tools/list"), MIRRORS).expect(400, "-32602")
    post(server, request("x/y", _meta=terms()), MIRRORS | {"Mcp-Method": "x/y"}).expect(404, "-32601")
    call, mirrors = (
        request("tools/call", name="read_file", _meta=terms()),
        MIRRORS | {"Mcp-Method": "tools/call"},
    )
    post(server, call, mirrors | {"Mcp-Name": "list_files"}).expect(400, "-32020")
    post(server, call, mirrors | {"Mcp-Name": "=?base64?cmVhZF9maWxl?="}).expect(200, "must be given")


def test_a_bad_body_or_url_is_refused_by_name(server):
    post(server, b"{").expect(400, "-32700")
    post(server, b"").expect(400, "-32700")
    post(server, [request("ping")]).expect(400, "no batches")
    post(server, request("initialize"), query="idle=5m").expect(400, "seconds")
    post(server, request("initialize"), query="session=a/b").expect(400, "letters")
    with over_http(server, "template=nothing", mode="legacy") as client:
        client.shell("true").expect_error('"nothing"', "No sandbox could be started")


def test_a_session_has_one_audited_sandbox_through_restarts_until_it_ends(server):
    with over_http(server, mode="legacy") as client:
        client.tools()
        assert listed(server) == []
        calls = [client.begin("write_file", path=name, content=name) for name in "abc"]
        (sandbox,) = {call.result().expect_success().sandbox for call in calls}
        assert listed(server) == [sandbox]
        client.code("kept = 41", timeout=180).expect_success()

        cut = client.begin("run_command", command="touch begun; sleep 600", timeout=600)
        client.await_condition("[ -e begun ]")
        server.restart(signal.SIGTERM)
        cut.result().expect_error("server is stopping", "try again")
        assert client.code("kept + 1").text == "42\n"
        server.restart(signal.SIGKILL)
        assert client.shell("cat a b c").text == "abc"
    assert listed(server) == []
    events = server.request("GET", f"/kiln/v1/audit?sandbox={sandbox}").expect(200).json()
    assert {event["kind"] for event in events} == {"sandbox", "file", "cell", "command"}
    assert len({event["actor"] for event in events}) == 1


def test_a_session_whose_sandbox_is_lost_or_idle_gets_a_new_one(server):
    with over_http(server, "idle=1", mode="legacy") as client:
        lost = client.begin("run_command", command="touch own; sleep 600", timeout=600)
        client.await_condition("[ -e own ]")
        (keeper,) = server.keepers()
        keeper.descendant("qemu").send(signal.SIGKILL)
        lost.result().expect_error("VM was lost", "next call starts a new one")

        fresh = client.shell("ls", timeout=2)
        assert "own" not in fresh.text and "files and variables are gone" in fresh.text
        wait_until(lambda: not listed(server), "the idle sandbox ends")
        again = client.call("list_files").expect_success()
        assert "files and variables are gone" in again.text and again.sandbox != fresh.sandbox


def test_without_sessions_a_handle_names_the_sandbox(server):
    with (
        over_http(server, mode="auto") as client,
        over_http(server, mode="auto", key=server.other_keys[0]) as stranger,
    ):
        assert client.sdk.protocol_version == LATEST
        assert all("sandbox_id" in tool.input_schema["properties"] for tool in client.tools().values())
        first = client.call("write_file", path="a", content="first").expect_success()
        handle = {"sandbox_id": first.sandbox}
        assert f'"sandbox_id": "{first.sandbox}"' in first.text
        assert client.shell("cat a", **handle).text == "first"
        stranger.shell("cat a", **handle).expect_error("none with that id")

        command = client.begin("run_command", command="echo $$ >pid; exec sleep 3600", timeout=3600, **handle)
        client.await_condition("[ -s pid ]", **handle)
        assert command.cancel()
        client.await_condition("[ ! -e /proc/$(<pid) ]", **handle)

        client.call("read_file", path="a").expect_error("No such file", "new sandbox")
        client.call("list_files").expect_error("No sandbox could be started")  # by admission
        client.call("close_sandbox", **handle).expect_success()
        assert first.sandbox not in listed(server)
        client.shell("cat a", **handle).expect_error("it was killed", 'leave "sandbox_id" out')


def test_a_session_in_the_url_is_shared_by_clients_of_any_revision(server):
    with over_http(server, "session=team", mode="legacy") as client:
        client.call("write_file", path="a", content="shared").expect_success()
    with over_http(server, "session=team", mode="auto") as client:
        assert "close_sandbox" not in client.tools()
        assert client.call("read_file", path="a").text == "shared"


def test_a_sandbox_in_the_url_is_extended_by_use_and_outlives_the_client(server):
    sandbox = server.create(env={"HUE": "red"})
    path = f"/kiln/v1/sandboxes/{sandbox}"
    ends = server.request("GET", path).json()["ends"]
    with over_http(server, mode="auto") as client:
        client.shell("true", sandbox_id=sandbox).expect_error("none with that id")
    with over_http(server, f"sandbox={sandbox}", mode="legacy") as client:
        assert client.shell("echo $HUE").text == "red\n"
    assert server.request("GET", path).json()["ends"] > ends
    with over_http(server, f"sandbox={sandbox}", mode="auto", key=server.other_keys[0]) as stranger:
        stranger.shell("true").expect_error("none with that id")
    with over_http(server, f"sandbox={sandbox}", mode="auto") as client:
        server.request("POST", f"/sandboxes/{sandbox}/pause").expect(204)
        client.shell("true").expect_error("paused", "kiln resume")
