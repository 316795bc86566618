"""Three nodes on etcd serve as one server would, whichever of them is asked."""

import contextlib
import gzip
import hashlib
import json
import os
import random
import socket
import ssl
import subprocess
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from unittest import mock
from urllib.parse import urlsplit

import e2b
import pytest
from building import build, context
from cli_support import PATIENCE_SECONDS, wait_until
from cluster import Cluster, Node, clustering
from flavours import Sync, listed, output
from internet import Authority, Resolver, WebServer
from world import header_rules

SANDBOXES = "/kiln/v1/sandboxes"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory) -> Iterator[Cluster]:
    with (
        clustering(tmp_path_factory.mktemp("cluster"), "abc") as made,
        mock.patch.dict(os.environ, made.nodes[0].environment(), clear=True),
    ):
        yield made


@pytest.fixture(scope="module")
def a(cluster) -> Node:
    """The one that the SDK calls."""
    return cluster.nodes[0]


@pytest.fixture(scope="module")
def b(cluster) -> Node:
    return cluster.nodes[1]


@pytest.fixture(scope="module")
def c(cluster) -> Node:
    return cluster.nodes[2]


@pytest.fixture(scope="module")
def far(a, b) -> e2b.Sandbox:
    """On another node than the SDK's."""
    return e2b.Sandbox.connect(a.create_on(b), timeout=1200)


@pytest.fixture
def tidy(a, far) -> Iterator[None]:
    yield
    for sandbox in a.get(SANDBOXES):
        if sandbox["id"] != far.sandbox_id:
            a.request("DELETE", f"/sandboxes/{sandbox['id']}")


def test_nodes_are_listed(a):
    header, *rows = (line.split() for line in a.kiln.start("node", "ls").expect(0).out.decode().splitlines())
    assert header[:2] == ["NAME", "STATE"]
    assert [row[:2] for row in rows] == [["a", "ready"], ["b", "ready"], ["c", "ready"]]
    assert [row[-1] for row in rows].count("leader") == 1


def test_commands_and_files_are_streamed_through_another_node(far, a):
    assert a.node_of(far.sandbox_id) == "b"
    cat = far.commands.run("cat", background=True, stdin=True)
    far.commands.send_stdin(cat.pid, "there and back\n")
    assert next(iter(cat))[0] == "there and back\n"
    assert cat.kill()
    data = random.Random(1).randbytes(20_000_000)
    far.files.write("a b+c&d%.bin", data)
    assert output(far, "sha256sum < 'a b+c&d%.bin'").split()[0] == hashlib.sha256(data).hexdigest()
    assert far.files.read("a b+c&d%.bin", format="bytes") == data
    with pytest.raises(e2b.NotFoundException):
        far.files.read("absent")


def test_a_compressed_body_and_a_bare_token_or_signature_find_the_sandbox(far, c):
    token = {"X-API-Key": None, "X-Access-Token": far._envd_access_token}
    packed = {"Content-Type": "application/octet-stream", "Content-Encoding": "gzip"}
    c.request("POST", "/files?path=packed", gzip.compress(b"x" * 99999), token | packed).expect(200)
    link = urlsplit(far.download_url("packed", use_signature_expiration=600))
    assert c.request("GET", f"{link.path}?{link.query}", headers={"X-API-Key": None}).body == b"x" * 99999
    c.request("GET", f"{link.path}?{link.query}0", headers={"X-API-Key": None}).expect(401)
    c.request("GET", "/files?path=packed", headers=token | {"X-Access-Token": "0" * 48}).expect(502)


def test_a_port_is_reached_through_another_node_which_it_cannot_tell(far, c):
    script = """import http.server as h
class Echo(h.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200); self.end_headers(); self.wfile.write(f"{self.path} {self.headers}".encode())
h.HTTPServer(("", 8000), Echo).serve_forever()"""
    far.files.write("echo.py", script)
    far.commands.run("python3 echo.py", background=True)
    headers = {"Host": f"8000-{far.sandbox_id}.localhost", "Kiln-Relay": '{"peer":"192.0.2.1"}'}
    wait_until(lambda: c.request("GET", "/", headers=headers).status == 200, "the port answers")
    with c.dial() as probe:
        client = probe.getsockname()[0]
    seen = c.request("GET", "/a%2fb?x=%zz", headers=headers).body.decode()
    assert seen.startswith("/a%2fb?x=%zz ")
    assert f"X-Forwarded-For: {client}\n" in seen
    assert "X-Forwarded-Proto: http\n" in seen
    assert "Kiln-" not in seen

    with c.dial() as raw:
        upgrade = f"X-API-Key: {c.key}\r\nConnection: Upgrade\r\nUpgrade: kiln-tcp"
        raw.sendall(
            f"GET {SANDBOXES}/{far.sandbox_id}/ports/8000 HTTP/1.1\r\nHost: c\r\n{upgrade}\r\n\r\n".encode()
        )
        assert raw.recv(1000).startswith(b"HTTP/1.1 101")
        raw.sendall(b"GET /plain HTTP/1.0\r\n\r\n")
        assert b"/plain" in raw.makefile("rb").read()


def test_visitors_who_are_passed_on_leave_half_of_a_nodes_connections(cluster, far):
    mute = "import socket, time; s = socket.create_server(('', 8001)); print(flush=True); time.sleep(600)"
    next(iter(far.commands.run(f'python3 -c "{mute}"', background=True)))
    headers = {"Host": f"8001-{far.sandbox_id}.localhost"}
    with cluster.visitor("narrow", "--max-connections=16") as narrow, contextlib.ExitStack() as stack:
        for _ in range(8):
            stack.enter_context(contextlib.closing(narrow.send("GET", "/", headers=headers)))
        narrow.status()
        narrow.request("GET", "/", headers=headers).expect(429, "limit of 8")


def test_new_sandboxes_spread_and_are_listed_in_pages(far, a, c, tidy):
    with ThreadPoolExecutor() as pool:
        made = list(pool.map(lambda _: a.create(metadata={"batch": "1"}), range(5)))
    assert {c.node_of(each) for each in made} == {"a", "b", "c"}
    everything = c.get(SANDBOXES)
    assert {each["id"] for each in everything} == {*made, far.sandbox_id}
    assert [each["started"] for each in everything] == sorted(each["started"] for each in everything)
    pages = e2b.Sandbox.list(e2b.SandboxQuery(metadata={"batch": "1"}), limit=2)
    found = [pages.next_items() for _ in range(3)]
    assert ([len(page) for page in found], pages.has_next) == ([2, 2, 1], False)
    assert {each.sandbox_id for page in found for each in page} == set(made)
    assert {each["node"] for each in c.get(SANDBOXES, **{"Kiln-Node": "b"})} == {"b"}
    assert c.kiln.start("ls").expect(0).out.split(b"\n")[0].endswith(b"NODE")
    c.request("GET", "/v2/sandboxes?limit=0").expect(400, "a limit of at least 1")


def test_an_idempotency_key_makes_one_sandbox_whichever_nodes_get_it(cluster, tidy):
    def create(node: Node, body: dict):
        return node.request("POST", SANDBOXES, body, {"Idempotency-Key": "once"})

    with ThreadPoolExecutor() as pool:
        replies = list(pool.map(lambda node: create(node, {}), cluster.nodes * 2))
    assert len({reply.expect(201).json()["id"] for reply in replies}) == 1
    for node in cluster.nodes:
        create(node, {"cpus": 2}).expect(422, "different request")


def test_an_ended_sandbox_and_its_jobs_are_found_from_any_node(cluster, a, b, c):
    box = a.create_on(c)
    assert b.run(box, "echo last words") == "last words"
    b.request("DELETE", f"/sandboxes/{box}").expect(204)
    a.request("POST", f"{SANDBOXES}/{box}/jobs", {"argv": ["true"]}).expect(404, "was killed")
    c.restart()
    cluster.settle()
    assert b.request("GET", f"{SANDBOXES}/{box}/jobs/1/output").expect(200).printed() == b"last words\n"
    b.request("GET", f"{SANDBOXES}/0123456789abcdef").expect(404, "was not found")


def test_a_key_works_on_every_node_until_it_is_revoked_on_any(cluster, far, a, c):
    def statuses() -> set[int]:
        return {node.request("GET", "/kiln/v1/status", headers=key).status for node in cluster.nodes}

    key = {"X-API-Key": a.command("key", "create", "eve", "--owner", "eve")["key"]}
    assert a.get(SANDBOXES, **key) == []
    a.request("GET", f"{SANDBOXES}/{far.sandbox_id}", headers=key).expect(404)
    wait_until(lambda: statuses() == {200}, "all take the key")
    c.kiln.start("key", "revoke", "eve").expect(0)
    wait_until(lambda: statuses() == {401}, "none takes the key")


def test_a_secret_works_on_every_node_and_etcd_cannot_read_it(cluster, far, a, c):
    a.request("POST", "/secrets", {"name": "shared", "value": "hush-hush-hush"}).expect(201)
    assert a.run(far.sandbox_id, 'rev "$SHARED_FILE"', leases={"SHARED": 0}) == "hush-hush-hush"[::-1]
    wait_until(lambda: "shared" in json.dumps(c.get("/secrets")), "all have the secret")
    stored = b"".join(path.read_bytes() for path in cluster.etcd.folder.glob("member/wal/*.wal"))
    assert b"/kiln/1/records/secrets" in stored
    assert b"hush" not in stored


def test_a_secret_from_one_node_is_added_to_requests_on_another(cluster, a, tmp_path):
    host, authority = cluster.etcd.address[0], Authority(tmp_path)
    with (
        Resolver({"api.test": host}, host) as resolver,
        WebServer(tls=authority.context_for("api.test"), host=host) as api,
        cluster.visitor(
            "open",
            f"--allow=api.test,{host}",
            "--resolver",
            resolver.address,
            "--ca-file",
            authority.certificate,
        ) as other,
    ):
        token = e2b.Secret.create("token", "known-to-all-nodes")
        sandbox = e2b.Sandbox.connect(a.create_on(other), timeout=1200)
        sandbox.update_network({"rules": header_rules("api.test", Authorization=e2b.Secret.fill(token))})
        assert output(sandbox, f"curl -sSf https://api.test:{api.port}/") == "hello"
        assert api.requests[-1].headers["Authorization"] == "known-to-all-nodes"


def test_a_node_with_a_warm_pool_is_preferred_to_an_emptier_one(cluster, a):
    def origin_of_next() -> tuple[str, str]:
        made = a.get(f"{SANDBOXES}/{a.create()}")
        a.request("DELETE", f"/sandboxes/{made['id']}").expect(204)
        return made["node"], made["origin"]

    with cluster.visitor("warm", "--pool-min=1", "--pool-max=1", "--max-sandboxes=2") as warm:
        wait_until(
            lambda: b'kiln_pool_ready{template="base"} 1' in warm.request("GET", "/metrics").body,
            "its pool is full",
        )
        wait_until(lambda: origin_of_next() == ("warm", "pool"), "a has heard of that")


def test_a_budget_counts_all_nodes(a, b, c):
    key = {"X-API-Key": a.add_key("thrifty", "thrifty")}
    a.kiln.start("key", "budget", "thrifty", "--sandboxes", "1").expect(0)
    box = a.request("POST", SANDBOXES, {}, key | {"Kiln-Node": "b"}).expect(201).json()["id"]
    c.await_key(key["X-API-Key"])
    wait_until(lambda: c.get("/kiln/v1/usage", **key)["keys"][0]["used"]["sandboxes"] == 1, "c has heard")
    a.request("POST", SANDBOXES, {}, key | {"Kiln-Node": "c"}).expect(429, "thrifty")
    c.request("DELETE", f"/sandboxes/{box}", headers=key).expect(204)


def test_a_sandbox_goes_to_its_volumes_node(cluster, a, b, c, tidy):
    volume = (
        a.request("POST", "/volumes", {"name": "data", "sizeMB": 16}, {"Kiln-Node": "c"}).expect(201).json()
    )
    assert b.get(f"/volumes/{volume['volumeID']}")["name"] == "data"
    b.request("POST", "/volumes", {"name": "data"}).expect(409)
    lacking = {"volumes": [{"name": "data", "path": "/a"}, {"name": "absent", "path": "/b"}]}
    b.request("POST", SANDBOXES, lacking).expect(404, "absent")
    b.request("POST", "/volumes", {"name": "more", "sizeMB": 16}).expect(201)
    mounts = [{"name": "data", "path": "/data"}, {"name": "more:ro", "path": "/more"}]
    box = b.create(volumes=mounts)
    assert a.node_of(box) == "c"
    a.run(box, "echo kept > /data/note")
    assert e2b.Volume.connect(volume["volumeID"]).read_file("/note") == "kept\n"

    b.kiln.start("volume", "create", "apart", "--size", "16M").expect(0)
    assert sorted(each["name"] for each in a.get("/volumes")) == ["apart", "data", "more"]
    body = {"volumes": [mounts[0], {"name": "apart", "path": "/apart"}]}
    a.request("POST", SANDBOXES, body).expect(409, "on the node b, and this sandbox must be on c")
    a.request("POST", SANDBOXES, {"volumes": [{"name": "absent", "path": "/a"}]}).expect(404, "absent")


def copies(node: Node) -> list[str]:
    return [path.name for path in node.home.glob("copies/[!.]*")]


def test_an_image_is_copied_by_its_digest(a, b, c, tidy):
    special, settings = c.images / "special", json.loads((c.images / "base/image.json").read_text())

    def publish(hue: str) -> None:
        (special / "image.json").write_text(json.dumps(settings | {"env": [*settings["env"], f"HUE={hue}"]}))

    special.mkdir()
    (special / "root.img").symlink_to(c.images / "base/root.img")
    publish("red")
    wait_until(lambda: a.request("GET", "/templates/aliases/special").status == 200, "a has heard of it")
    box = a.create_on(b, template="special", cold=True)
    assert (a.run(box, "echo $HUE"), a.get(f"{SANDBOXES}/{box}")["template"]) == ("red", "special")
    (first,) = copies(b)
    assert (
        subprocess.run(["cmp", special / "root.img", b.home / "copies" / first / "root.img"]).returncode == 0
    )

    publish("blue")
    assert a.run(a.create_on(b, template="special", cold=True), "echo $HUE") == "blue"
    assert len({(b.home / "copies" / name / "root.img").stat().st_ino for name in copies(b)}) == 1
    assert len(copies(b)) == 2
    a.request("POST", SANDBOXES, {"template": "absent"}).expect(404, "no template or snapshot")


def test_a_template_is_built_through_one_node_and_used_on_another(a, b, tmp_path, tidy):
    template = context(tmp_path, {"note.txt": "copied\n"}).from_base_image().copy("note.txt", "note.txt")
    built, _ = build(Sync(), template, "Notes:v1")
    assert [each.template_id for each in listed(e2b.Template.list())] == [built.template_id]
    assert not list(a.home.glob("built/images/[!.]*")), "it is with its owner's volumes"
    assert b.run(b.create_on(a, template="notes:V1", cold=True), "cat note.txt") == "copied"
    b.request("POST", SANDBOXES, {"template": "notes:v2"}).expect(404, "its tags are v1")
    b.request("DELETE", "/templates/notes").expect(204)
    a.request("POST", SANDBOXES, {"template": "notes:v1"}).expect(404)


def test_the_latest_snapshot_of_a_name_counts_wherever_it_is(far, a, b, c, tidy):
    other = a.create_on(c)
    for box, node in ((far.sandbox_id, "b"), (other, "c")):
        a.run(box, f"echo {node} > origin")
        a.request("POST", f"/sandboxes/{box}/snapshots", {"name": "latest"}).expect(201)
        copy = b.create(template="latest")
        assert (a.run(copy, "cat origin"), a.node_of(copy)) == (node, node)
    assert len(a.get("/snapshots")) == 2
    a.request("POST", SANDBOXES, {"template": "latest"}, {"Kiln-Node": "a"}).expect(
        409, "the snapshot is on the node c"
    )


def test_an_mcp_session_goes_on_through_any_node(cluster, a, tidy):
    def call(node: Node, query: str, command: str, **headers) -> str:
        params = {"name": "run_command", "arguments": {"command": command}}
        message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
        return node.request("POST", f"/mcp?template=base{query}", message, headers).expect(200).body.decode()

    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}}
    opened = a.request(
        "POST", "/mcp?template=base", {"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": hello}
    )
    for query, headers in (("", {"Mcp-Session-Id": opened.headers["Mcp-Session-Id"]}), ("&session=ours", {})):
        replies = [
            call(node, query, "echo -n $((6*7)) >> count; cat count", **headers) for node in cluster.nodes
        ]
        assert "424242" in replies[-1]

    (ours,) = (each for each in a.get(SANDBOXES) if each["metadata"] == {"mcp_session": "ours"})
    (source,) = (node for node in cluster.nodes if node.name == ours["node"])
    for other in a.get(SANDBOXES, **{"Kiln-Node": source.name}):
        if other["id"] != ours["id"]:
            a.request("DELETE", f"/sandboxes/{other['id']}")
    for command in ("drain", "undrain"):
        a.kiln.start("node", command, source.name).expect(0)
    cluster.settle()
    a.request("POST", f"{SANDBOXES}/{ours['id']}/resume", {}).expect(200)
    assert "424242" in call(source, "&session=ours", "cat count")


def test_map_spreads_over_all_nodes(a, tidy):
    (a.kiln.folder / "items").write_text("".join(f"{number}\n" for number in range(12)))
    done = a.kiln.start("map", "--server", "items", "--", "bash", "-c", "sleep 1 # spread").expect(0)
    assert len(done.out.splitlines()) == 12
    assert {each["node"] for each in a.get("/kiln/v1/audit?kind=command&words=spread")} == {"a", "b", "c"}


def test_the_audit_logs_of_all_are_searched_and_paged(cluster, a, c):
    everything, seen, lowest = c.get("/kiln/v1/audit?kind=sandbox"), [], {}
    assert {each["node"] for each in everything} == {"a", "b", "c"}
    while page := a.get(
        "/kiln/v1/audit?kind=sandbox&limit=7&before=" + ",".join(f"{n}:{i}" for n, i in lowest.items())
    ):
        seen = page + seen
        lowest |= {each["node"]: each["id"] for each in reversed(page)}
    assert sorted((each["node"], each["id"]) for each in seen) == sorted(
        (each["node"], each["id"]) for each in everything
    )
    a.request("GET", "/kiln/v1/audit?before_id=5").expect(400, "before=NODE:ID")

    def found(*options: str) -> list[dict]:
        return [
            json.loads(line) for line in a.kiln.start("audit", "--json", *options).expect(0).out.splitlines()
        ]

    assert {each["node"] for each in found("--owner", "thrifty", "--kind", "sandbox")} == {"b"}
    assert found("--owner", "thrifty", "--kind", "sandbox", "--local") == []
    assert {each["owner"] for each in a.get("/kiln/v1/audit?owner=thrifty")} == {"default"}


def test_only_the_operator_drains_and_only_nodes_reach_the_port_for_nodes(a, far):
    a.request("POST", "/kiln/v1/nodes/b/drain", {}, {"Kiln-Operator": "0" * 64}).expect(403, "operator")
    a.request("DELETE", "/kiln/v1/nodes/b").expect(403)
    a.request("GET", "/kiln/peer/1/things?key=home/default/").expect(404, "no route")
    # These take it to the sandbox's node, and end at the first.
    port = {"E2b-Sandbox-Id": far.sandbox_id, "E2b-Sandbox-Port": "8080", "X-API-Key": None}
    port["Connection"] = "E2b-Sandbox-Id, E2b-Sandbox-Port"
    a.request("GET", "/kiln/peer/1/things?key=home/default/", headers=port).expect(404, "no route")
    assert "no node called" in a.kiln.start("node", "drain", "absent").expect(125).err
    assert "is alive" in a.kiln.start("node", "rm", "b").expect(125).err
    a.request("GET", "/kiln/v1/status", headers={"Kiln-Node": "absent"}).expect(404, "no node called")

    peer = urlsplit(a.get("/kiln/v1/nodes")[1]["address"])
    trusting = ssl.create_default_context()
    trusting.check_hostname, trusting.verify_mode = False, ssl.CERT_NONE
    with (
        socket.create_connection((peer.hostname, peer.port), PATIENCE_SECONDS) as raw,
        pytest.raises(ssl.SSLError),
    ):
        trusting.wrap_socket(raw)
