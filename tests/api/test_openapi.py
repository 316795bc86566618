"""docs/openapi.json against the real server: each operation is called, and its replies are checked."""

import io
import json
import tarfile
from base64 import b64decode
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlencode

import pytest
from cli_support import ROOT, wait_until
from cluster import clustering
from pinned import use_pinned
from served import Server, serving

use_pinned("openapi")

# ruff: noqa: E402 - these imports need the line above
from jsonschema import ValidationError
from openapi_schema_validator import OAS31Validator, oas31_format_checker
from openapi_spec_validator import OpenAPIV31SpecValidator

DOCUMENT = json.loads((ROOT / "docs/openapi.json").read_text())
OPERATIONS = {
    operation["operationId"]: (method.upper(), path, item.get("parameters", []), operation)
    for path, item in DOCUMENT["paths"].items()
    for method, operation in item.items()
    if method != "parameters"
}
JSON, LINES = "application/json", "application/x-ndjson"


def resolved(node: dict) -> dict:
    if "$ref" not in node:
        return node
    _, _, section, name = node["$ref"].split("/")
    return DOCUMENT["components"][section][name]


def closed(schema: dict) -> dict:
    """Clients must allow for new members, but today's server may send none that the document lacks."""
    return schema | {"unevaluatedProperties": False} if "required" in schema else schema


SCHEMAS = {name: closed(schema) for name, schema in DOCUMENT["components"]["schemas"].items()}


def check(value: Any, schema: dict) -> Any:
    whole = schema | {"components": {"schemas": SCHEMAS}}
    OAS31Validator(whole, format_checker=oas31_format_checker).validate(value)
    return value


class Api:
    """Calls operations by their ids, knowing nothing but the document."""

    def __init__(self, server: Server) -> None:
        self.server = server
        self.seen: set[tuple[str, str]] = set()
        self.headers: dict[str, str] = {}

    def request(self, name: str, body: Any, arguments: dict) -> tuple:
        method, path, shared, operation = OPERATIONS[name]
        declared = {each["name"]: each for each in map(resolved, shared + operation.get("parameters", []))}
        places = {"path": {}, "query": {}, "header": dict(self.headers)}
        for key, value in arguments.items():
            check(value, declared[key]["schema"])
            places[declared[key]["in"]][key] = value if isinstance(value, str) else json.dumps(value)
        if body is not None:
            (places["header"]["Content-Type"],) = operation["requestBody"]["content"]
        query = f"?{urlencode(places['query'])}" if places["query"] else ""
        return method, path.format(**places["path"]) + query, body, places["header"]

    def call(
        self, name: str, /, status: int, body: Any = None, *, keyless=False, lines=None, **arguments
    ) -> Any:
        """Returns the reply's value, or its `lines` (default: all), or its bytes."""
        operation = OPERATIONS[name][-1]
        if isinstance(body, dict) and status < 300:
            check(body, operation["requestBody"]["content"][JSON]["schema"])
        method, target, body, headers = self.request(name, body, arguments)
        with self.server.stream(
            method, target, body, headers | ({"X-API-Key": None} if keyless else {})
        ) as reply:
            assert reply.status == status, reply.read(2000)
            data = b"".join(reply.readline() for _ in range(lines)) if lines else reply.read()

        key = str(status) if status < 300 else "default"
        self.seen.add((name, key))
        content = resolved(operation["responses"][key]).get("content")
        if not content:
            assert data == b""
            return None
        kind = reply.headers.get_content_type()
        assert kind in content
        if kind == LINES:
            return [check(json.loads(line), content[kind]["schema"]) for line in data.splitlines()]
        value = check(json.loads(data), content[kind]["schema"]) if kind == JSON else data
        assert status < 300 or value["code"] == status
        return value


@pytest.fixture(scope="module")
def api(tmp_path_factory) -> Iterator[Api]:
    with serving(tmp_path_factory.mktemp("served"), "--pool-max=0") as server:
        yield Api(server)


@pytest.fixture(scope="module")
def box(api) -> str:
    body = {"lifetime_ms": 1_200_000, "env": {"HUE": "red"}, "metadata": {"for": "test"}, "trace": True}
    first, again = (api.call("createSandbox", 201, body, **{"Idempotency-Key": "once"}) for _ in range(2))
    assert first["id"] == again["id"]
    return first["id"]


def written(events: list[dict], output: str = "stdout") -> bytes:
    return b"".join(b64decode(event["data"]) for event in events if event["type"] == output)


def run(api: Api, box: str, script: str, **fields) -> list[dict]:
    return api.call("startJob", 200, {"argv": ["bash", "-c", script], "follow": True, **fields}, id=box)


def start(api: Api, box: str, script: str, **fields) -> dict:
    """Returns the arguments that name the job."""
    return {
        "id": box,
        "job": api.call("startJob", 201, {"argv": ["bash", "-c", script], **fields}, id=box)["id"],
    }


def placeholders(name: str, box: str) -> dict:
    _, _, shared, _ = OPERATIONS[name]
    values = {"id": box, "job": 99999, "path": "/tmp", "port": 8000, "name": "absent"}
    return {each["name"]: values[each["name"]] for each in map(resolved, shared) if each.get("required")}


def test_the_document_is_valid_openapi():
    assert [error.message for error in OpenAPIV31SpecValidator(DOCUMENT).iter_errors()] == []


def test_the_server_serves_the_same_document_without_a_key(api):
    assert api.call("getOpenApi", 200, keyless=True) == DOCUMENT
    assert api.call("getHealth", 200, keyless=True) == {"status": "ok"}


def test_a_sandbox_is_described_listed_and_counted(api, box):
    sandbox = api.call("getSandbox", 200, id=box)
    assert (sandbox["state"], sandbox["metadata"], sandbox["end"]) == ("running", {"for": "test"}, None)
    assert api.call("listSandboxes", 200) == [sandbox]
    status = api.call("getStatus", 200)
    assert (status["running"], status["templates"][0]["name"]) == (1, "base")
    assert api.call("setLifetime", 200, {"lifetime_ms": 3_600_000}, id=box)["ends"] > sandbox["ends"]


@pytest.mark.parametrize(
    "change", [{"cpus": "1"}, {"started": "noon"}, {"state": "idle"}, {"hue": 1}], ids=str
)
def test_a_reply_that_strays_from_its_schema_would_be_noticed(api, box, change):
    with pytest.raises(ValidationError):
        check(api.call("getSandbox", 200, id=box) | change, {"$ref": "#/components/schemas/Sandbox"})


def test_a_followed_job_gives_its_events_in_order(api, box):
    events = run(api, box, "echo $HUE; echo err >&2; sleep 1; exit 3", soft_timeout_ms=100, tag="mine")
    assert (events[0]["job"]["tag"], events[-1]["result"]["exit_code"]) == ("mine", 3)
    assert (written(events), written(events, "stderr")) == (b"red\n", b"err\n")
    assert "soft_timeout" in [event["type"] for event in events]


@pytest.mark.parametrize(
    ("script", "limit", "reason"),
    [("sleep 600", {"timeout_ms": 200}, "timeout"), ("yes", {"max_output_bytes": 1000}, "output_limit")],
)
def test_a_limit_is_named_in_the_result(api, box, script, limit, reason):
    assert run(api, box, script, **limit)[-1]["result"]["reason"] == reason


def test_a_job_is_fed_and_read_after_its_client_has_gone(api, box):
    job = start(api, box, "tr a-z A-Z", input=True)
    assert api.call("getJob", 200, **job)["result"] is None
    api.call("writeInput", 204, b"one ", **job)
    api.call("writeInput", 204, b"two", close=True, **job)
    assert written(api.call("readOutput", 200, follow=True, **job)) == b"ONE TWO"
    assert written(api.call("readOutput", 200, replay=3, **job)) == b"TWO"
    finished = api.call("getJob", 200, **job)
    assert finished["result"]["reason"] == "exited"
    assert finished in api.call("listJobs", 200, id=box)


def test_output_past_the_cap_is_counted(api, box):
    job = start(api, box, "head -c 3000000 /dev/zero")
    api.call("readOutput", 200, follow=True, **job)
    events = api.call("readOutput", 200, **job)
    dropped = sum(event["bytes"] for event in events if event["type"] == "dropped")
    assert 0 < dropped == 3_000_000 - len(written(events))


def test_a_job_is_resized_signalled_and_killed(api, box):
    script = """until [ "$(stty size)" = '30 100' ]; do sleep 0.1; done"""
    jobs = [start(api, box, script, terminal={"rows": 24, "columns": 80}) for _ in range(3)]
    for _ in range(2):  # a terminal's input never closes for good
        api.call("writeInput", 204, b"", close=True, **jobs[0])
    api.call("resizeJob", 204, {"rows": 30, "columns": 100}, **jobs[0])
    api.call("signalJob", 204, {"signal": 15, "target": "tree"}, **jobs[1])
    api.call("killJob", 204, **jobs[2])
    results = [api.call("readOutput", 200, follow=True, **job)[-1]["result"] for job in jobs]
    assert [result["exit_code"] for result in results] == [0, 143, 137]


def test_folders_travel_as_tar_and_as_records(api, box):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        entry = tarfile.TarInfo("inner/go")
        entry.size, entry.mode = 5, 0o750
        archive.addfile(entry, io.BytesIO(b"hello"))
    api.call("putArchive", 204, packed.getvalue(), id=box, path="kit")
    records = api.call("getTree", 200, id=box, path="kit")
    api.call("putTree", 204, records, id=box, path="/root/copy", user="root")
    unpacked = api.call("getArchive", 200, id=box, path="/root/copy", user="root")
    with tarfile.open(fileobj=io.BytesIO(unpacked)) as archive:
        (entry,) = (member for member in archive if member.isfile())
        assert (entry.name, entry.mode, archive.extractfile(entry).read()) == ("./inner/go", 0o750, b"hello")

    for name in ("getTree", "getArchive"):
        assert "absent" in api.call(name, 404, id=box, path="absent")["message"]
    for name in ("putTree", "putArchive"):
        api.call(name, 400, b"nonsense" * 200, id=box, path="junk")


def test_the_network_is_set_amended_and_shown_with_its_refusals(api, box):
    assert api.call("getNetwork", 200, id=box)["allow"] == ["*"]
    rules = {"allow": ["pypi", "*"], "deny": ["192.0.2.0/24"], "headers": {"ok.test": {"A": "b"}}}
    assert api.call("setNetwork", 200, rules, id=box).items() >= rules.items()
    amended = api.call("amendNetwork", 200, {"remove": ["*", "ok.test"], "allow": ["npm", "PyPI"]}, id=box)
    assert (amended["allow"], amended["headers"]) == (["pypi", "npm"], {})

    (told,) = (event for event in run(api, box, ": </dev/tcp/ok.test/80") if event["type"] == "refusal")
    (failure,) = api.call("getNetwork", 200, id=box)["failures"]
    assert (failure["host"], failure["message"]) == ("ok.test", told["message"])


def test_a_port_is_connected_to_and_linked(api, box):
    port, upgrade = {"id": box, "port": 8000}, {"Connection": "Upgrade", "Upgrade": "kiln-tcp"}
    api.call("connectPort", 502, **port, **upgrade)
    listen = "import socket; s = socket.create_server(('', 8000)); print(flush=True); s.accept()[0].recv(1)"
    api.call("startJob", 200, {"argv": ["python3", "-c", listen], "follow": True}, id=box, lines=2)
    api.call("connectPort", 101, **port, **upgrade)
    link = api.call("linkPort", 200, {"path": "/a"}, **port)
    assert link == {
        "url": f"http://8000-{box}.localhost:{api.server.port}/a",
        "private": False,
        "expires": None,
    }


def test_a_job_is_lent_a_secret(api, box):
    api.server.request("POST", "/secrets", {"name": "key", "value": "hush"}).expect(201)
    assert written(run(api, box, 'cat "$KEY_FILE"', leases={"KEY": 0})) == b"hush"


def test_stats_keep_coming(api, box):
    first, second = api.call("watchStats", 200, id=box, interval_ms=100, lines=2)
    assert first["uptime_ms"] < second["uptime_ms"]


def test_the_audit_log_is_searched(api, box):
    run(api, box, "echo need$'l'e")
    (found,) = api.call("searchAudit", 200, sandbox=box, kind="command", words="needle", output=True)
    assert found["stdout"] == "needle\n"
    everything = api.call("searchAudit", 200, since="2020-01-01", limit=1000)
    assert api.call("searchAudit", 200, before_id=everything[2]["id"], limit=1) == [everything[1]]
    assert api.call("searchAudit", 200, until="2020-01-01") == []


def test_readiness_metrics_and_usage_are_reported(api, box):
    assert api.call("getReadiness", 200, keyless=True) == {"status": "ready"}
    assert b'kiln_sandboxes{state="running"} 1' in api.call("getMetrics", 200)
    assert api.call("getUsage", 200)["keys"][0]["used"]["sandboxes"] == 1


def test_a_schedule_is_added_run_and_removed(api):
    wishes = {"name": "job", "when": "@every 1d", "argv": ["true"], "sandbox": {"cpus": 1}}
    added = api.call("addSchedule", 201, wishes)
    assert api.call("listSchedules", 200) == [added] == [api.call("getSchedule", 200, name="job")]
    assert api.call("pauseSchedule", 200, name="job")["next"] is None
    assert api.call("resumeSchedule", 200, name="job")["next"] == added["next"]
    assert api.call("startRun", 201, name="job")["manual"]
    wait_until(lambda: api.call("listRuns", 200, name="job")[0]["state"] == "succeeded", "it has run")
    api.call("removeSchedule", 204, name="job")


def test_nodes_are_listed_drained_and_removed(api, tmp_path):
    assert [node["state"] for node in api.call("listNodes", 200)] == ["ready"]
    assert "--etcd" in api.call("drainNode", 501, {}, name="any")["message"]
    with clustering(tmp_path, "ab") as cluster:
        a, b = cluster.nodes
        clustered = Api(a)
        clustered.seen, clustered.headers = api.seen, {"Kiln-Operator": cluster.operator_token()}
        box = a.create_on(b)
        assert [event["type"] for event in clustered.call("drainNode", 200, {}, name="b")] == [
            "draining",
            "moved",
            "drained",
        ]
        clustered.call("undrainNode", 204, name="b")
        cluster.settle()
        stranded = a.create_on(b)
        cluster.await_directory(stranded)
        b.stop()
        wait_until(lambda: clustered.call("listNodes", 200)[1]["state"] == "unreachable", "b has left")
        states = {each["id"]: each["state"] for each in clustered.call("listSandboxes", 200)}
        assert states == {box: "paused", stranded: "unreachable"}
        assert {event["node"] for event in clustered.call("searchAudit", 200, before="a:999")} == {"a"}
        clustered.call("removeNode", 204, name="b")
        b.start()


@pytest.mark.parametrize(
    "name", [name for name, each in OPERATIONS.items() if each[-1].get("security") != []]
)
def test_an_operation_needs_a_key_and_a_sandbox_that_exists(api, box, name):
    api.call(name, 401, keyless=True, **placeholders(name, box))
    if "{id}" in OPERATIONS[name][1]:
        assert "absent" in api.call(name, 404, **placeholders(name, "absent"))["message"]


@pytest.mark.parametrize(
    ("name", "body", "words"),
    [
        ("createSandbox", {"memory": 512}, "memory"),
        ("createSandbox", {"cpus": -1}, "cpus"),
        ("createSandbox", {"env": {"HUE": 1}}, "env"),
        ("createSandbox", {"network": {"allow": "pypi"}}, "allow"),
        ("setNetwork", {"headers": {"ok.test": "A: b"}}, "headers"),
        ("amendNetwork", {"headers": {"ok.test": {"A": "b"}}}, "headers"),
        ("startJob", {"argv": ["true"], "leases": {"KEY": -1}}, "leases"),
        ("setLifetime", {}, "lifetime_ms"),
        ("resumeSandbox", {"cold": "yes"}, "cold"),
        ("startJob", {"argv": []}, "argv"),
        ("startJob", {"argv": "true"}, "argv"),
        ("startJob", {"argv": ["true"], "timeout": 1}, "timeout"),
        ("startJob", {"argv": ["true"], "terminal": {"rows": 1}}, "columns"),
        ("signalJob", {"signal": 15, "target": "all"}, "target"),
        ("resizeJob", {"rows": 1.5, "columns": 1}, "rows"),
    ],
    ids=str,
)
def test_what_the_schema_refuses_the_server_refuses_by_name(api, box, name, body, words):
    with pytest.raises(ValidationError):
        check(body, OPERATIONS[name][-1]["requestBody"]["content"][JSON]["schema"])
    arguments = placeholders(name, box)
    if "job" in arguments:
        arguments = start(api, box, "sleep 600", terminal={"rows": 24, "columns": 80})
    assert words in api.call(name, 400, body, **arguments)["message"]


def test_a_sandbox_is_paused_resumed_and_remembered(api, box):
    api.server.request("POST", f"/sandboxes/{box}/pause").expect(204)
    assert api.call("getSandbox", 200, id=box)["state"] == "paused"
    api.call("startJob", 409, {"argv": ["true"]}, id=box)
    assert api.call("resumeSandbox", 200, {"lifetime_ms": 600_000}, id=box)["state"] == "running"

    job = start(api, box, "sleep 600")
    api.server.request("DELETE", f"/sandboxes/{box}").expect(204)
    ended = api.call("getSandbox", 200, id=box)
    assert (ended["state"], bool(ended["end"])) == ("ended", True)
    api.call("startJob", 404, {"argv": ["true"]}, id=box)
    assert api.call("getJob", 200, **job)["state"] == "finished"


def test_the_tests_above_have_had_every_reply_that_is_promised(api):
    promised = {(name, status) for name, each in OPERATIONS.items() for status in each[-1]["responses"]}
    assert promised - api.seen == {
        ("getHealth", "default"),
        ("getOpenApi", "default"),
        ("getReadiness", "default"),
    }  # nothing here refuses these
