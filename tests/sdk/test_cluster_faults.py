"""Nodes that are drained, killed and cut off, an etcd that goes away, and nodes that do not belong."""

import contextlib
import http.client
import shutil
import signal
import sqlite3
import subprocess
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import pytest
from cli_support import wait_until
from cluster import Cluster, Etcd, Node, clustering, needs_namespaces

SANDBOXES = "/kiln/v1/sandboxes"
COUNTER = {"argv": ["bash", "-c", "for ((i = 0; ; i++)); do echo $i > /dev/shm/count; sleep 0.1; done"]}


@pytest.fixture(scope="module")
def whole(tmp_path_factory) -> Iterator[Cluster]:
    with clustering(tmp_path_factory.mktemp("cluster"), "abc") as made:
        yield made


@pytest.fixture
def cluster(whole) -> Iterator[Cluster]:
    """What a failed test has left stopped is started again, for the next."""
    yield whole
    for part in (whole.etcd, *whole.nodes):
        if not part.process:
            part.start()
    whole.settle()
    whole.nodes[0].kill_sandboxes()


def counting(node: Node, **fields) -> str:
    """A sandbox on that node, with a process whose state is in memory alone."""
    box = node.create_on(node, **fields)
    node.request("POST", f"{SANDBOXES}/{box}/jobs", COUNTER).expect(201)
    return box


def assert_counts(node: Node, box: str) -> None:
    node.run(
        box,
        "first=$(cat /dev/shm/count); until (($(cat /dev/shm/count) + 0 > first + 0)); do sleep 0.1; done",
        timeout_ms=60000,
    )


def await_listing(node: Node, box: str, state: str) -> None:
    wait_until(
        lambda: {each["id"]: each["state"] for each in node.get(SANDBOXES)}.get(box) == state,
        f"it is {state}",
    )


def test_a_killed_nodes_sandboxes_are_unreachable_until_it_is_back(cluster):
    a, b, c = cluster.nodes
    box = counting(b)
    cluster.await_directory(box)
    b.stop(signal.SIGKILL)
    a.request("GET", f"/sandboxes/{box}").expect(503, "the node b (is unreachable|has not answered)")
    assert {a.node_of(a.create()) for _ in range(2)} <= {"a", "c"}
    wait_until(lambda: c.states()["b"] == "unreachable", "its lease has run out")
    await_listing(c, box, "unreachable")
    c.request("GET", f"/sandboxes/{box}").expect(503, "the node b is unreachable")
    assert c.request("GET", "/v2/sandboxes").expect(200).headers["Kiln-Unreachable"] == "b"
    assert b"unreachable" in a.kiln.start("ls").expect(0).out
    assert "did not answer: b" in a.kiln.start("audit", "--limit", "1").expect(0).err
    c.request("POST", f"{SANDBOXES}/{box}/jobs", COUNTER).expect(503, "comes back when it does")
    c.request("GET", f"{SANDBOXES}/0123456789abcdef").expect(404)
    c.request("GET", "/health", headers={"X-Access-Token": "0" * 48}).expect(503, "the node b")
    b.start()
    await_listing(c, box, "running")
    cluster.settle()
    assert_counts(a, box)


@needs_namespaces
def test_a_node_that_is_cut_off_keeps_its_sandboxes_and_starts_no_more(cluster):
    a, b, c = cluster.nodes
    box = counting(c)
    cluster.await_directory(box)
    listen = "import socket; s = socket.create_server(('', 80)); print(flush=True); s.accept()[0].recv(1)"
    job = {"argv": ["python3", "-c", listen], "user": "root", "follow": True}
    upgrade = f"X-API-Key: {a.key}\r\nConnection: Upgrade\r\nUpgrade: kiln-tcp"
    with a.stream("POST", f"{SANDBOXES}/{box}/jobs", job) as stream, a.dial() as tunnel:
        assert b"stdout" in stream.readline() + stream.readline()
        tunnel.sendall(f"GET {SANDBOXES}/{box}/ports/80 HTTP/1.1\r\nHost: a\r\n{upgrade}\r\n\r\n".encode())
        assert tunnel.recv(1000).startswith(b"HTTP/1.1 101")
        with c.cut_off():
            with pytest.raises(http.client.IncompleteRead):
                stream.read()
            assert tunnel.recv(1) == b""
            assert a.states() == {"a": "ready", "b": "ready", "c": "unreachable"}
            await_listing(b, box, "unreachable")
            wait_until(lambda: c.states()["c"] == "detached", "it has noticed")
            c.request("POST", SANDBOXES, {}).expect(503, "out of touch")
            c.request("GET", "/ready").expect(503)
            assert_counts(c, box)
            assert b.node_of(b.create()) != "c"
    cluster.settle()
    assert_counts(a, box)


def test_without_etcd_sandboxes_go_on_and_new_ones_get_503(cluster):
    a, b, c = cluster.nodes
    box = counting(b)
    cluster.etcd.stop()
    for node in cluster.nodes:
        wait_until(lambda n=node: n.request("GET", "/ready").status == 503, "it has noticed")
        assert node.request("POST", "/sandboxes", {}).expect(503, "etcd").headers["Retry-After"]
        node.request("POST", "/sandboxes", {"templateID": "elsewhere"}).expect(503)
        assert_counts(node, box)
    assert [each["state"] for each in c.get(SANDBOXES)] == ["running"]
    b.restart()
    assert_counts(b, box)
    key = {"X-API-Key": a.add_key("meanwhile", "default")}
    cluster.etcd.start()
    cluster.settle()
    wait_until(lambda: c.request("GET", SANDBOXES, headers=key).status == 200, "the key has spread")
    assert_counts(a, box)
    assert a.run(a.create(), "echo new") == "new"


def test_an_etcd_that_has_lost_everything_is_filled_again(cluster):
    a, b, c = cluster.nodes
    box = counting(b)
    key = {"X-API-Key": a.command("key", "create", "stolen")["key"]}

    def status_at(node: Node) -> int:
        return node.request("GET", "/kiln/v1/status", headers=key).status

    wait_until(lambda: status_at(b) == status_at(c) == 200, "all take the key")
    b.stop()
    a.kiln.start("key", "revoke", "stolen").expect(0)
    wait_until(lambda: status_at(c) == 401, "the revocation has spread")
    a.stop()
    c.request("POST", "/secrets", {"name": "kept", "value": "still here"}).expect(201)
    for part in (c, cluster.etcd):
        part.stop()
    cluster.etcd.folder = cluster.scratch / "empty"
    cluster.etcd.start()
    b.start()
    cluster.await_directory(box)
    a.start()
    c.start()
    cluster.settle()
    wait_until(lambda: [status_at(node) for node in (a, b, c)] == [401] * 3, "no node takes the key")
    assert_counts(a, box)
    wait_until(lambda: b"kept" in a.request("GET", "/secrets").body, "the secret has spread")


def test_a_drain_moves_sandboxes_with_their_memory(cluster):
    a, b, c = cluster.nodes
    b.kiln.start("volume", "create", "heavy", "--size", "16M").expect(0)
    light, heavy = counting(b, env={"HUE": "red"}), b.create(volumes=[{"name": "heavy", "path": "/data"}])
    token = b.request("POST", f"/sandboxes/{light}/connect", {"timeout": 1200}).json()["envdAccessToken"]
    said = a.kiln.start("node", "drain", "b").expect(0).err
    assert f"{light} has moved to" in said
    assert f"{heavy} stays: it has a volume" in said
    assert [path.name for path in b.home.glob("snapshots/[!.]*")] == [heavy]
    wait_until(lambda: a.states()["b"] == c.states()["b"] == "draining", "all know")
    c.request("POST", "/volumes", {"name": "later", "sizeMB": 16}).expect(201)
    assert not list(b.home.glob("volumes/later*"))
    assert {b.node_of(light), b.node_of(b.create())} <= {"a", "c"}
    assert [each["id"] for each in c.get(SANDBOXES)].count(light) == 1

    b.restart()
    b.request("POST", f"{SANDBOXES}/{light}/resume", {}).expect(200)
    assert_counts(b, light)
    assert a.run(light, "echo $HUE") == "red"
    c.request("GET", "/health", headers={"X-Access-Token": token}).expect(204)
    (first, second) = (
        each for each in a.get(f"/kiln/v1/audit?sandbox={light}&kind=sandbox") if each["text"] == "base"
    )
    assert (first["detail"]["result"]["reason"], second["detail"]["origin"]) == ("moved", "moved")

    cluster.settle()
    a.kiln.start("node", "drain", "b").expect(0)
    a.request("POST", f"{SANDBOXES}/{heavy}/resume", {}).expect(503, "draining")
    c.kiln.start("node", "undrain", "b").expect(0)
    a.request("POST", f"{SANDBOXES}/{heavy}/resume", {}).expect(200)


def test_a_drain_lets_sandboxes_finish_and_moves_those_that_do_not(cluster):
    a, b, _ = cluster.nodes
    box = a.create_on(b)
    patient = a.kiln.start("node", "drain", "b", "--finish", "10m")
    wait_until(lambda: a.states()["b"] == "draining", "it drains")
    assert a.run(box, "echo still here") == "still here"
    a.request("DELETE", f"/sandboxes/{box}").expect(204)
    assert "0 moved, and 0 left" in patient.expect(0).err

    a.kiln.start("node", "undrain", "b").expect(0)
    cluster.settle()
    box = a.create_on(b)
    assert f"{box} has moved to" in a.kiln.start("node", "drain", "b", "--finish", "1s").expect(0).err
    a.kiln.start("node", "undrain", "b").expect(0)


def test_a_move_whose_source_died_leaves_one_sandbox_however_far_that_has_gone(cluster):
    a, b, c = cluster.nodes
    box = counting(a)
    a.request("POST", f"/sandboxes/{box}/pause").expect(204)
    a.stop()
    shutil.copytree(a.home / "snapshots" / box, cluster.scratch / "pause")
    with contextlib.closing(sqlite3.connect(a.home / "kiln.db")) as database, database:
        database.execute("CREATE TRIGGER keep BEFORE DELETE ON documents BEGIN SELECT RAISE(IGNORE); END")
    a.start()
    cluster.settle()
    first = a.kiln.start("node", "drain", "a").expect(0).err.partition("has moved to ")[2][0]
    a.stop()  # as it was just before the answer came
    shutil.copytree(cluster.scratch / "pause", a.home / "snapshots" / box)
    with contextlib.closing(sqlite3.connect(a.home / "kiln.db")) as database, database:
        database.execute("DROP TRIGGER keep")
    (last,) = {"b", "c"} - {first}
    assert f"has moved to {last}" in b.kiln.start("node", "drain", first).expect(0).err
    for node in (b, c):
        node.restart()
    a.start()
    wait_until(lambda: not (a.home / "snapshots" / box).exists(), "a has let go of it")
    cluster.settle()
    assert [(each["id"], each["node"]) for each in a.get(SANDBOXES)] == [(box, last)]
    a.request("POST", f"{SANDBOXES}/{box}/resume", {}).expect(200)
    assert_counts(a, box)


def test_a_move_to_a_node_whose_database_is_locked_leaves_one_sandbox(cluster):
    a, b, c = cluster.nodes
    box = a.create_on(a)
    a.request("POST", f"/sandboxes/{box}/pause").expect(204)
    with contextlib.ExitStack() as stack:
        for node in (b, c):
            stack.enter_context(node.locked_database())
        assert "as soon as that node answers" in a.kiln.start("node", "drain", "a").expect(0).err
    wait_until(lambda: not (a.home / "snapshots" / box).exists(), "a has let go of it")
    a.kiln.start("node", "undrain", "a").expect(0)
    assert [each["id"] for each in a.get(SANDBOXES)] == [box]
    a.request("POST", f"{SANDBOXES}/{box}/resume", {}).expect(200)


@needs_namespaces
@pytest.mark.parametrize("source", ["image", "snapshot"])
def test_a_sandbox_whose_creator_was_cut_off_is_killed(cluster, source):
    a, b, _ = cluster.nodes
    wishes = {"cold": True, "lifetime_ms": 1_200_000}
    if source == "snapshot":
        box = a.create_on(b)
        wishes["template"] = (
            a.request("POST", f"/sandboxes/{box}/snapshots", {}).expect(201).json()["snapshotID"]
        )
        a.request("DELETE", f"/sandboxes/{box}").expect(204)
        wait_until(lambda: not b.kiln.sandboxes(), "its source has gone")
    with contextlib.closing(a.send("POST", SANDBOXES, wishes, {"Kiln-Node": "b"})) as connection:
        wait_until(b.kiln.sandboxes, "b has begun")
        with b.cut_off():
            assert connection.getresponse().status == 503
    wait_until(lambda: not b.kiln.sandboxes(), "it has been called off")


def test_a_sandbox_stays_if_no_node_could_resume_it(cluster):
    a, b, _ = cluster.nodes
    box = counting(a)
    a.request("POST", f"/sandboxes/{box}/pause").expect(204)
    manifest = a.home / "snapshots" / box / "snapshot.json"
    original = manifest.read_text()
    manifest.write_text(original.replace('"cpu": "', '"cpu": "rare '))
    assert "it needs the CPU rare" in b.kiln.start("node", "drain", "a").expect(0).err
    assert [node.name for node in cluster.nodes if (node.home / "snapshots" / box).exists()] == ["a"]
    manifest.write_text(original)
    b.kiln.start("node", "undrain", "a").expect(0)
    assert b.request("POST", f"{SANDBOXES}/{box}/resume", {}).expect(200).json()["node"] == "a"
    assert_counts(b, box)


def runs(node: Node, name: str) -> list[dict]:
    reply = node.request("GET", f"/kiln/v1/schedules/{name}/runs")
    return [run for run in reply.json() if run["state"] == "succeeded"] if reply.status == 200 else []


def test_schedules_run_once_and_outlive_their_leader(cluster):
    leader = cluster.leader()
    asked, other = cluster.others(leader)
    asked.kiln.start("cron", "add", "tick", "@every 2s", "--timeout", "5s", "--", "true").expect(0)
    assert "already" in other.kiln.start("cron", "add", "tick", "@daily", "--", "true").expect(125).err
    wait_until(lambda: runs(other, "tick"), "it has run")
    other.kiln.start("cron", "pause", "tick").expect(0)
    wait_until(lambda: other.get("/kiln/v1/schedules/tick")["latest"]["ended"], "no run is under way")
    before = runs(asked, "tick")
    leader.stop(signal.SIGKILL)
    wait_until(lambda: asked.request("POST", "/kiln/v1/schedules/tick/resume").status == 200, "another leads")
    leader.start()
    wait_until(lambda: len(runs(leader, "tick")) > len(before), "it has run again")
    assert [each["name"] for each in leader.get("/kiln/v1/schedules")] == ["tick"]
    leader.kiln.start("cron", "rm", "tick").expect(0)
    marks = [each["detail"]["metadata"] for each in asked.get("/kiln/v1/audit?kind=sandbox&words=tick")]
    dues = [mark["kiln.attempt"] for mark in marks]
    assert len(set(dues)) == len(dues) > len(before)


def test_of_two_schedules_with_one_name_one_is_refused(cluster):
    def add(node: Node) -> int:
        return node.request(
            "POST", "/kiln/v1/schedules", {"name": "twin", "when": "@yearly", "argv": ["true"]}
        ).status

    with ThreadPoolExecutor(12) as pool:
        assert sorted(pool.map(add, cluster.nodes * 4)) == [201] + [409] * 11
    cluster.nodes[0].kiln.start("cron", "rm", "twin").expect(0)


def test_a_schedule_with_a_volume_runs_where_that_is(cluster):
    holder, asked = cluster.others(cluster.leader())
    holder.kiln.start("volume", "create", "diary", "--size", "16M").expect(0)
    asked.kiln.start(
        "cron", "add", "note", "@every 1d", "--volume", "diary:/diary", "--", "touch", "/diary/a"
    ).expect(0)
    cluster.leader().kiln.start("cron", "run", "note").expect(0)
    wait_until(lambda: runs(asked, "note"), "it has run")
    assert asked.node_of(runs(asked, "note")[0]["sandbox"]) == holder.name
    asked.kiln.start("cron", "rm", "note").expect(0)


def test_a_node_that_has_gone_is_removed(cluster):
    a = cluster.nodes[0]
    passing = cluster.make("passing")
    passing.start()
    wait_until(lambda: passing.request("GET", "/ready").status == 200, "it has joined")
    box = passing.create_on(passing)
    cluster.await_directory(box)
    passing.stop()
    wait_until(lambda: a.states()["passing"] == "unreachable", "it has left")
    a.request("GET", f"{SANDBOXES}/{box}").expect(503)
    a.kiln.start("node", "rm", "passing").expect(0)
    assert "passing" not in a.states()
    a.request("GET", f"{SANDBOXES}/{box}").expect(404)


@pytest.mark.parametrize(
    ("name", "words"), [("stranger", "has another key than this node"), ("twin", "another node is called a")]
)
def test_a_node_that_does_not_belong_is_told_why(cluster, name, words):
    node = cluster.make(name)
    if name == "stranger":
        (node.home / "cluster-key").unlink()
    else:
        node.options += ("--node-name", "a")
    node.start()
    wait_until(lambda: words in node.log(), "it has said why")
    node.request("POST", SANDBOXES, {}).expect(503, words)
    cluster.nodes[0].request("GET", SANDBOXES, headers={"X-API-Key": node.key}).expect(401)
    node.stop()


def test_a_key_that_came_by_way_of_an_editor_works(cluster):
    node = cluster.make("edited")
    key = node.home / "cluster-key"
    key.write_bytes(b"\xef\xbb\xbf\r\n" + key.read_bytes().upper().replace(b"\n", b"\r\n"))
    node.start()
    wait_until(lambda: cluster.nodes[0].states().get("edited") == "ready", "it has joined")
    node.stop()
    wait_until(lambda: cluster.nodes[0].states()["edited"] == "unreachable", "its lease is over")
    cluster.nodes[0].kiln.start("node", "rm", "edited").expect(0)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (("--etcd", "10.0.0.1:2379"), "not the URL of an etcd server"),
        (("--peer-address", "0.0.0.0"), "not the address of one host"),
        (("--node-name", "a b"), "cannot name a node"),
        (("--lease", "1s"), "--lease"),
        (("--etcd-ca", "absent.pem"), "absent.pem"),
    ],
    ids=str,
)
def test_a_bad_setting_is_named(cluster, options, words):
    node = cluster.make(f"bad{cluster.made}")
    serve = ("serve", "--listen", "127.0.0.1:0", "--templates", "base", *node.options, *options)
    assert words in node.kiln.start(*serve).expect(125).err


def test_etcd_is_reached_over_tls_and_by_its_second_url(cluster, tmp_path):
    host, pem, key = cluster.etcd.address[0], tmp_path / "own.pem", tmp_path / "key.pem"
    make = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=etcd", "-days", "1"]
    subprocess.run([*make, "-addext", f"subjectAltName=IP:{host}", "-keyout", key, "-out", pem], check=True)
    trust = ("--cert-file", pem, "--key-file", key, "--trusted-ca-file", pem, "--client-cert-auth")
    etcd = Etcd(tmp_path / "etcd", host, *trust, scheme="https")
    cluster.stack.callback(etcd.stop)
    etcd.start()
    urls = f"https://{host}:1,{etcd.url}"
    node = cluster.make(
        "secure", "--etcd", urls, "--etcd-ca", pem, "--etcd-certificate", pem, "--etcd-key", key
    )
    node.start()
    wait_until(lambda: node.states() == {"secure": "ready"}, "it has joined")
    node.stop()
