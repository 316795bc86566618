"""Tests who may reach what: keys, owners and tokens."""

import json
import re
import stat

import e2b
import pytest
from cli_support import ROOT
from envd import FILESYSTEM, PROCESS, STREAMING, Envd, frame, script
from flavours import ids, listed, output

UNKNOWN_KEY = "e2b_" + "0" * 40
SPEC = json.loads((ROOT / "docs/openapi.json").read_text())
OWN_ROUTES = [
    (method.upper(), path.replace("{job}", "1") + "?path=note" * path.endswith(("tree", "archive")))
    for path, item in SPEC["paths"].items()
    for method, operation in item.items()
    if method != "parameters" and operation.get("security") != []
]
E2B_ROUTES = [
    *[(method, f"{v}/sandboxes") for method in ("GET", "POST") for v in ("", "/v2")],
    *[(method, "/sandboxes/{id}") for method in ("GET", "DELETE")],
    *[
        ("POST", f"/sandboxes/{{id}}/{verb}")
        for verb in ["connect", "resume", "timeout", "pause", "snapshots", "fork"]
    ],
    ("POST", "/v2/sandboxes/{id}/connect"),
    ("GET", "/sandboxes/{id}/metrics"),
    ("POST", "/sandboxes/{id}/refreshes"),
    ("PUT", "/sandboxes/{id}/paused-retention"),
    ("PUT", "/sandboxes/{id}/network"),
    *[(method, "/secrets") for method in ("GET", "POST")],
    *[(method, "/secrets/name") for method in ("GET", "POST", "DELETE")],
    ("GET", "/sandboxes/metrics"),
    ("GET", "/snapshots"),
    ("DELETE", "/templates/ready"),
]
STREAMS = [PROCESS + "Start", PROCESS + "Connect", PROCESS + "StreamInput", FILESYSTEM + "WatchDir"]
CALLS = [
    *[PROCESS + name for name in ("List", "SendInput", "CloseStdin", "SendSignal", "Update")],
    *[FILESYSTEM + name for name in ("Stat", "MakeDir", "Move", "ListDir", "Remove")],
    *[FILESYSTEM + name for name in ("CreateWatcher", "GetWatcherEvents", "RemoveWatcher")],
]


@pytest.fixture(scope="module")
def stranger(server) -> str:
    """A key of another owner's."""
    return server.add_key("stranger", "others")


@pytest.fixture(scope="module")
def theirs(stranger) -> e2b.Sandbox:
    return e2b.Sandbox.create(api_key=stranger, timeout=1200)


def call(server, route: tuple[str, str], sandbox_id: str, headers: dict):
    method, path = route
    path = path.format(id=sandbox_id, port=8000, name="any")
    return server.request(method, path, {} if method == "POST" else None, headers)


def test_first_key_is_for_its_owners_eyes_and_no_other_is_kept(server, stranger, theirs):
    assert re.fullmatch("e2b_[0-9a-f]{40}", server.key)
    assert stat.S_IMODE((server.home / "api-key").stat().st_mode) == 0o600
    for file in [server.log_file, *filter(lambda path: path.is_file(), server.home.iterdir())]:
        assert stranger.encode() not in file.read_bytes(), file
        assert file.name == "api-key" or server.key.encode() not in file.read_bytes(), file


def test_every_route_needs_a_key(server, shared):
    token = Envd(server, shared.sandbox_id).headers["X-Access-Token"]
    for route in OWN_ROUTES + E2B_ROUTES:
        for key in (None, "", UNKNOWN_KEY, server.key[:-1], token):
            reply = call(server, route, shared.sandbox_id, {"X-API-Key": key, "X-Access-Token": token})
            assert (reply.status, reply.json()["code"]) == (401, 401), route
    assert shared.is_running()


def test_another_owners_sandbox_looks_like_none(server, shared, stranger):
    unknown = "0" * len(shared.sandbox_id)
    for route in OWN_ROUTES + E2B_ROUTES:
        if "{id}" in route[1]:
            real, none = (
                call(server, route, id, {"X-API-Key": stranger}) for id in (shared.sandbox_id, unknown)
            )
            assert real.status == 404, route
            assert real.body.replace(shared.sandbox_id.encode(), unknown.encode()) == none.body
    assert shared.is_running()


def test_inside_of_a_sandbox_needs_its_own_token(server, shared, stranger, theirs):
    envd = Envd(server, shared.sandbox_id)
    token = envd.headers["X-Access-Token"]
    refusals = [
        *[({"X-Access-Token": other}, 401) for other in (None, "", token[:-1], theirs._envd_access_token)],
        ({"X-Access-Token": None, "E2b-Sandbox-Id": None}, 401),
        # For these there is no such sandbox.
        ({"X-Access-Token": token[:-1], "E2b-Sandbox-Id": None}, 502),
        ({"X-Access-Token": None, "X-API-Key": stranger}, 502),
    ]
    for headers, status in refusals:
        for path in CALLS:
            envd.request("POST", path, {"path": "made"}, headers).expect(status)
        for path in STREAMS:
            reply = envd.request("POST", path, frame(script("touch made")), headers | STREAMING)
            reply.expect(401) if status == 401 else reply.expect(200, "was not found")
        envd.request("GET", "/files?path=/etc/passwd", None, headers).expect(status)
        upload = {"Content-Type": "application/octet-stream"}
        envd.request("POST", "/files?path=made", b"x", headers | upload).expect(status)
    assert not shared.files.exists("made")


def test_sandbox_that_is_asked_to_be_open_still_needs_its_token(server):
    made = server.request("POST", "/sandboxes", {"templateID": "base", "secure": False}).expect(201).json()
    envd = Envd(server, made["sandboxID"])
    assert made["envdAccessToken"] == envd.headers["X-Access-Token"]
    envd.request("POST", f"{PROCESS}List", {}, {"X-Access-Token": None}).expect(401)
    assert e2b.Sandbox.kill(made["sandboxID"])


def test_web_pages_are_not_invited(server):
    asking = {"Origin": "http://page.test", "Access-Control-Request-Method": "POST", "X-API-Key": None}
    for path in ("/sandboxes", "/files", f"{PROCESS}Start"):
        assert "Access-Control-Allow-Origin" not in server.request("OPTIONS", path, None, asking).headers


def test_owners_see_only_their_own_with_any_of_their_keys(server, shared, stranger, theirs):
    colleague = server.add_key("colleague", "others")
    snapshot = theirs.create_snapshot(name="ready", mode="filesystem")
    assert ids(listed(e2b.Sandbox.list())) == [shared.sandbox_id]
    assert ids(listed(e2b.Sandbox.list(api_key=colleague))) == [theirs.sandbox_id]
    assert listed(e2b.Sandbox.list_snapshots()) == []
    for name in ("ready", snapshot.snapshot_id):
        with pytest.raises(e2b.SandboxException, match="no template or snapshot"):
            e2b.Sandbox.create(name)
        assert not e2b.Sandbox.delete_snapshot(name)
    assert listed(e2b.Sandbox.list_snapshots(api_key=colleague)) == [snapshot]

    assert output(theirs, "echo between us") == "between us"
    search = "/kiln/v1/audit?words=between"
    assert server.request("GET", search, headers={"X-API-Key": colleague}).expect(200).json()
    assert server.request("GET", search).expect(200).json() == []
    assert server.request("GET", f"/kiln/v1/audit?sandbox={theirs.sandbox_id}").json() == []


def test_anothers_pause_is_no_template(stranger, theirs):
    theirs.pause()
    with pytest.raises(e2b.SandboxException, match="no template or snapshot"):
        e2b.Sandbox.create(theirs.sandbox_id)
    assert not e2b.Sandbox.delete_snapshot(theirs.sandbox_id)
    assert output(theirs.connect(), "echo whole") == "whole"


def test_revoked_key_opens_nothing_and_neither_do_its_tokens(server):
    key = server.add_key("leaver", "leavers")
    sandbox = e2b.Sandbox.create(api_key=key)
    url = sandbox.download_url("/etc/passwd").removeprefix(server.url)
    server.request("GET", url, headers={"X-API-Key": None}).expect(200)
    server.command("key", "revoke", "leaver")
    server.other_keys.remove(key)
    for refused in (sandbox.get_info, sandbox.commands.list, lambda: e2b.Sandbox.create(api_key=key)):
        with pytest.raises(e2b.AuthenticationException):
            refused()
    server.request("GET", url, headers={"X-API-Key": None}).expect(401)
    successor = e2b.Sandbox.connect(sandbox.sandbox_id, api_key=server.add_key("successor", "leavers"))
    assert output(successor, "echo kept") == "kept"
    assert successor.kill()
