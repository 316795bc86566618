"""What served sandboxes may reach: the operator's ceiling, E2B's rules, and kiln's commands for them."""

import contextlib
import sqlite3
from collections.abc import Iterator

import e2b
import e2b_code_interpreter
import pytest
from flavours import Sync, listed, output
from served import NO_POOL, Server
from world import World, attempt, header_rules, make_world

ALL = e2b.ALL_TRAFFIC
ONLY_OK = {"allow_out": ["ok.test"], "deny_out": [ALL]}


@pytest.fixture(scope="module")
def world(tmp_path_factory) -> Iterator[World]:
    with make_world(tmp_path_factory.mktemp("world")) as made:
        yield made


@pytest.fixture(scope="module")
def server(launch, world) -> Iterator[Server]:
    with launch(
        *NO_POOL,
        *world.options(),
        "--domain",
        "Boxes.Test",
        "--max-outbound",
        "8",
        "--bridges",
        "kiln-absent",
    ) as launched:
        yield launched


def reached(world: World, sandbox) -> list[str]:
    """Which of the two hosts it reaches."""
    each = f"curl -sfo /dev/null http://$host.test:{world.web.port}/ && echo $host"
    return output(sandbox, f"for host in ok also; do {each}; done; :").split()


def test_a_sandbox_that_asks_for_nothing_gets_the_ceiling_and_no_more(server, world, shared):
    assert "a sandbox that asks for nothing may reach ok.test, also.test" in server.log()
    assert reached(world, shared) == ["ok", "also"]
    assert shared.get_info().allow_internet_access is True

    shared.update_network({"allow_out": ["beyond.test"]})
    told = world.get(shared, "beyond.test")
    assert told.count("kiln: ") == 1
    assert "operator can allow it, with `kiln serve --allow beyond.test" in told
    assert "beyond.test" not in world.resolver.asked


@pytest.mark.parametrize(
    ("network", "hosts"),
    [
        (ONLY_OK, ["ok"]),
        ({"allow_out": ["ALSO.test"]}, ["also"]),
        ({"allow_out": ["ok.test"], "deny_out": ["192.0.2.0/24"]}, ["ok", "also"]),
        ({"allow_out": [ALL], "deny_out": [ALL]}, ["ok", "also"]),
        ({"deny_out": [ALL]}, []),
        ({"allow_internet_access": False}, []),
        ({"allow_internet_access": False, "allow_out": ["ok.test"]}, ["ok"]),
        ({}, ["ok", "also"]),
    ],
    ids=str,
)
def test_an_update_replaces_the_rules_and_they_read_back_as_the_same(world, shared, network, hosts):
    shared.update_network(network)
    assert reached(world, shared) == hosts
    told = shared.get_info().network
    shared.update_network({name: told[name] for name in ("allow_out", "deny_out")})
    assert shared.get_info().network == told


def test_a_refusal_tells_commands_and_cells_what_would_allow_it(sdk, world, sbx):
    sbx.update_network(ONLY_OK)
    told = world.get(sbx, "also.test")
    assert 'add "also.test' in told
    assert f"`kiln network {sbx.sandbox_id} --allow also.test" in told
    assert sbx.commands.run("true").stderr == ""

    cell = f"import socket; socket.create_connection(('also.test', {world.web.port}))"
    execution = e2b_code_interpreter.Sandbox.connect(sbx.sandbox_id).run_code(cell)
    assert execution.error
    assert 'add "also.test' in "".join(execution.logs.stderr)


def test_the_servers_own_port_and_its_limit_are_named(server, world, shared):
    shared.update_network({})
    assert "which is kiln's own" in attempt(shared, f"curl -sS http://ok.test:{server.port}/health")
    crowd = f"for n in $(seq 9); do exec {{fd}}<>/dev/tcp/ok.test/{world.echo.port} || exit; done"
    assert "8 open connections; the operator sets that with `kiln serve --max-outbound`" in attempt(
        shared, crowd
    )


def test_a_flood_of_refusals_is_told_briefly(shared):
    shared.update_network(ONLY_OK)
    lines = attempt(shared, "for n in $(seq 15); do : </dev/tcp/n$n.test/80; done 2>/dev/null").splitlines()
    assert len(lines) == 11
    assert "kiln audit --kind connection" in lines[-1]


def test_an_update_closes_the_connections_that_it_forbids(world, shared):
    shared.update_network(ONLY_OK)
    script = f"exec 3<>/dev/tcp/ok.test/{world.echo.port}; echo open >&3; cat <&3; echo closed"
    job = Sync().follow(shared.commands.run, script, background=True)
    job.expect("open")
    shared.update_network({"deny_out": [ALL]})
    job.expect("closed")


def test_connections_and_changes_are_audited(server, world, shared):
    shared.update_network(ONLY_OK | {"rules": header_rules("api.test", Key="literal-value")})
    reached(world, shared)
    path = f"/kiln/v1/audit?sandbox={shared.sandbox_id}&kind=connection,network"
    reply = server.request("GET", path).expect(200)
    events = reply.json()
    last = max(place for place, event in enumerate(events) if event["kind"] == "network")
    change, *connections = (event["detail"] for event in events[last:])
    assert (change["allow"], list(change["headers"])) == (["ok.test"], ["api.test"])
    assert b"literal-value" not in reply.body
    assert {(each["host"], each["action"]) for each in connections} == {
        ("ok.test", "connect"),
        ("also.test", "refuse"),
    }


@pytest.mark.parametrize(
    ("network", "words"),
    [
        ({"allowOut": ["http://ok.test/"]}, "http://ok.test/"),
        ({"allowOut": "ok.test"}, "allowOut must be an array"),
        ({"allowOut": [f"n{n}.test" for n in range(1025)]}, "1,?024"),
        ({"denyOut": ["ok.test"]}, "ok.test"),
        ({"egressProxy": {"address": "proxy.test:1080"}}, "egressProxy.*--proxy"),
        ({"dnsServers": ["192.0.2.53"]}, "dnsServers.*--resolver"),
        ({"httpsPorts": [3000]}, "httpsPorts"),
        ({"exposeLocalhostPorts": False}, "exposeLocalhostPorts"),
        ({"maskRequestHost": "a\r\nB: c"}, "maskRequestHost"),
        ({"rules": {"ok.test": {}}}, "array"),
        ({"rules": {"ok.test": [{"transform": {"body": "x"}}]}}, "body"),
        ({"rules": header_rules("*", A="b")}, "cannot be added"),
        ({"rules": header_rules("192.0.2.7", A="b")}, "cannot be added"),
        ({"rules": header_rules("ok.test", A="b\r\nC: d")}, "line break"),
        ({"rules": header_rules("ok.test", **{"A B": "c"})}, "no header's name"),
        ({"rules": header_rules("ok.test", Host="other.test")}, "Host"),
        ({"rules": header_rules("ok.test", A="${e2b.identity.tokens.aws}")}, "iam"),
        ({"rules": header_rules("ok.test", A="${e2b.secrets.absent}")}, "no secret.*absent"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_settings_are_refused_by_name_and_change_nothing(server, shared, network, words):
    before = shared.get_info().network
    server.request("POST", "/v2/sandboxes", {"network": network}).expect(400, words)
    server.request("PUT", f"/sandboxes/{shared.sandbox_id}/network", network).expect(400)
    assert shared.get_info().network == before
    assert len(listed(e2b.Sandbox.list())) == 1


def test_a_sandbox_reaches_its_owners_others_alone(server, shared):
    stranger = server.add_key("stranger", "stranger")
    server.request("PUT", f"/sandboxes/{shared.sandbox_id}/network", {}, {"X-API-Key": stranger}).expect(404)
    command = "echo mine >/tmp/mine; python3 -um http.server -d /tmp 8000"
    job = Sync().follow(shared.commands.run, command, background=True)
    job.expect("Serving")
    name = f"{shared.sandbox_id}.sandbox"
    for key, is_reached in [(server.key, True), (stranger, False)]:
        with e2b.Sandbox.create(network={"allow_out": [name]}, api_key=key) as other:
            assert (attempt(other, f"curl -sS http://{name}:8000/mine") == "mine\n") == is_reached
    job.kill()


def test_settings_outlast_a_pause_and_a_crash_and_pass_to_copies(server, world):
    ports = {"allow_public_traffic": False, "mask_request_host": "localhost:${PORT}"}
    source = e2b.Sandbox.create(timeout=600, network={"allow_out": ["also.test"]} | ports)
    assert source.get_host(3000) == f"3000-{source.sandbox_id}.boxes.test:{server.port}"
    assert reached(world, source) == ["also"]
    source.pause()
    source.update_network(ONLY_OK)
    server.restart()
    assert reached(world, source.connect()) == ["ok"]
    server.restart()
    assert reached(world, source) == ["ok"]
    assert source.get_info().network == ONLY_OK | ports | {"rules": {}}

    (fork,) = source.fork()
    snapshot = source.create_snapshot().snapshot_id
    assert fork.get_info().network == source.get_info().network
    assert [reached(world, each) for each in (source, fork)] == [["ok"], ["ok"]]
    for each in (source, fork):
        each.kill()
    with e2b.Sandbox.create(snapshot) as copy:
        assert reached(world, copy) == ["ok"]
    with e2b.Sandbox.create(snapshot, allow_internet_access=True) as copy:
        assert reached(world, copy) == ["ok", "also"]


def test_a_sandbox_on_file_from_before_networks_stays_closed(server, world, shared):
    shared.update_network({})
    server.stop()
    with contextlib.closing(sqlite3.connect(server.home / "kiln.db")) as database, database:
        later = "'$.licence', '$.seed', '$.leased', '$.is_private'"
        database.execute(f"UPDATE documents SET body = json_remove(body, {later}) WHERE kind = 'sandbox'")
    server.start()
    assert reached(world, shared) == []
    assert shared.get_info().network["allow_public_traffic"] is False
    shared.update_network(ONLY_OK)
    assert reached(world, shared) == ["ok"]


def test_kilns_commands_set_show_and_change_rules(server, world):
    kiln = server.kiln
    box = kiln.start("create", "--allow", "ok.test", "--private-ports").expect(0).out.decode().strip()
    with e2b.Sandbox.connect(box) as sandbox:
        told = kiln.start("exec", box, "curl", f"http://also.test:{world.web.port}/").finish().err
        assert f"kiln network {box} --allow also.test" in told
        shown = kiln.start("network", box, "--allow", "also.test").expect(0).out.decode()
        rows = [line.split() for line in shown.splitlines()]
        assert rows[:2] == [["allow", "ok.test"], ["allow", "also.test"]]
        assert (rows[2], rows[-1][0]) == (["server", "allows", "ok.test"], "failed")
        assert reached(world, sandbox) == ["ok", "also"]

        assert server.command("network", box, "--remove", "OK.test")["allow"] == ["also.test"]
        assert "no rule or secret" in kiln.start("network", box, "--remove", "ok.test").expect(125).err
        assert server.command("network", box, "--network", "none")["allow"] == []
        assert reached(world, sandbox) == []


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("bridge:kiln-unlisted", "kiln serve --bridges"),
        ("bridge:kiln-absent --allow pypi", "no rule or secret applies"),
        ("bridge:kiln-absent --auto-pause", "cannot be paused"),
        ("bridge:kiln-absent", "no bridge named kiln-absent"),
    ],
)
def test_only_a_listed_bridge_is_tried(server, options, words):
    assert words in server.kiln.start("create", "--network", *options.split()).expect(125).err
