"""Secrets on the server: E2B's routes for them, and where their values go and do not go."""

import signal
import subprocess
from collections.abc import Iterator
from pathlib import Path

import e2b
import pytest
from cli_support import PATIENCE_SECONDS, wait_until
from flavours import listed, output
from node_support import PACKAGES, needs_node
from served import NO_POOL, Server
from world import World, attempt, header_rules, make_world

Secret = e2b.Secret


@pytest.fixture(scope="module")
def world(tmp_path_factory) -> Iterator[World]:
    with make_world(tmp_path_factory.mktemp("world")) as made:
        yield made


@pytest.fixture(scope="module")
def server(launch, world) -> Iterator[Server]:
    with launch(*NO_POOL, *world.options()) as launched:
        yield launched


def bearer(host: str, secret) -> dict:
    return {"rules": header_rules(host, Authorization=f"Bearer {Secret.fill(secret)}")}


def store(server: Server, name: str, *options: str, value: str = "") -> None:
    """As the operator."""
    command = ("secret", "set", name, "--owner", "default", *options)
    server.kiln.start(*command, stdin=subprocess.PIPE).finish(value.encode()).expect(0)


def await_authorization(world: World, sandbox, host: str, wanted: str | None) -> None:
    """The change resets a request that is under way."""

    def is_sent() -> bool:
        reply = attempt(sandbox, world.curl(host, "--insecure"))
        return reply == "hello" and world.api.requests[-1].headers["Authorization"] == wanted

    wait_until(is_sent, "the operator's change is followed")


def is_on_record(server: Server, value: str) -> bool:
    files = [server.log_file, *server.home.glob("kiln.db*")]
    server.request("GET", "/kiln/v1/audit?limit=1").expect(200)  # waits for earlier writes
    return any(value.encode() in file.read_bytes() for file in files)


def test_secrets_are_stored_listed_changed_and_destroyed(sdk):
    made = sdk.Secret.create("My-Key", "first-value", {"team": "a"})
    assert (made.name, made.version, Secret.fill(made)) == ("my-key", 1, "${e2b.secrets.my-key}")
    with pytest.raises(e2b.SecretException, match="409"):
        sdk.Secret.create("my-key", "again")
    assert sdk.Secret.update(made.secret_id, "second-value").version == 2
    found = sdk.Secret.get_info("MY-KEY", include_placeholder=False)
    assert (found.metadata, found.placeholder, found.created_at) == ({"team": "a"}, None, made.created_at)

    other = sdk.Secret.create("other", "value", randomized_placeholder=True)
    assert other.placeholder.startswith("${e2b.secrets.v2.")
    assert sorted(each.name for each in listed(sdk.Secret.list(limit=1))) == ["my-key", "other"]
    assert [sdk.Secret.destroy(name) for name in ("my-key", "my-key", "other")] == [True, False, True]
    assert not sdk.Secret.exists("my-key")


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ({"name": "a"}, "value"),
        ({"name": "a", "value": ""}, "empty"),
        ({"name": "a", "value": "x" * 20_000}, "longer"),
        ({"name": "../a", "value": "x"}, "cannot name"),
        ({"name": "a" * 500, "value": "x"}, "cannot name"),
        ({"name": "a", "value": "x", "fetch": "true"}, "fetch"),
        ({"name": "a", "value": "x", "hosts": ["api.test"]}, "hosts"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_secret_is_refused_with_its_cause(server, body, words):
    server.request("POST", "/secrets", body).expect(400, words)


def test_a_header_carries_the_secret_as_it_now_is(server, world, shared):
    Secret.create("token", "first-of-token")
    shared.update_network(bearer("API.test", "token"))
    assert output(shared, world.curl("api.test", "-H 'Authorization: mine'")) == "hello"
    assert world.api.requests[-1].headers.get_all("Authorization") == ["Bearer first-of-token"]
    assert world.headers(shared, "vault.test")["Authorization"] is None
    assert shared.get_info().network["rules"] == bearer("api.test", "token")["rules"]

    Secret.update("token", "second-of-token")
    assert world.headers(shared, "api.test")["Authorization"] == "Bearer second-of-token"
    store(server, "token", value="third-of-token\r\n")
    await_authorization(world, shared, "api.test", "Bearer third-of-token")
    assert b"of-token" not in server.request("GET", "/secrets").expect(200).body
    Secret.destroy("token")
    assert world.headers(shared, "api.test")["Authorization"] is None
    assert not is_on_record(server, "of-token")


def test_the_most_specific_hosts_headers_are_added_and_the_later_rule_wins(world, shared):
    exact = [{"transform": {"headers": {name: value}}} for name, value in [("A", "early"), ("a", "late")]]
    shared.update_network({"rules": header_rules("*.wild.test", A="any", B="any") | {"x.wild.test": exact}})
    for host, wanted in [("x.wild.test", (["late"], None)), ("y.wild.test", (["any"], "any"))]:
        headers = world.headers(shared, host)
        assert (headers.get_all("A"), headers["B"]) == wanted


def test_a_secret_is_its_owners_alone_and_a_randomized_one_has_no_other_name(server, world, shared):
    secret = Secret.create("hidden", "value-of-hidden", randomized_placeholder=True)
    stranger = {"api_key": server.add_key("stranger", "stranger")}
    assert listed(Secret.list(**stranger)) == []
    assert not Secret.destroy(secret.secret_id, **stranger)
    with pytest.raises(e2b.SandboxException, match="no secret of yours"):
        e2b.Sandbox.create(network=bearer("api.test", secret), **stranger)
    with pytest.raises(e2b.SandboxException, match="no secret of yours"):
        shared.update_network(bearer("api.test", "hidden"))
    with pytest.raises(e2b.SandboxException, match="bound to no host"):
        e2b.Sandbox.create(envs={"KEY": Secret.fill(secret)})
    shared.update_network(bearer("api.test", secret))
    assert world.headers(shared, "api.test")["Authorization"] == "Bearer value-of-hidden"


def test_a_secret_that_the_operator_bound_goes_nowhere_else(server, world, shared):
    store(server, "bound", "--host", "api.test", "--host", "*.wild.test", value="value-of-bound")
    for host in ("vault.test", "*.test", "wild.test", "notapi.test", "api.test:80"):
        with pytest.raises(e2b.SandboxException, match="operator has bound"):
            shared.update_network(bearer(host, "bound"))
    for change in (lambda: Secret.update("bound", "mine"), lambda: Secret.destroy("bound")):
        with pytest.raises(e2b.SecretException, match="operator"):
            change()
    lease = server.kiln.start("exec", shared.sandbox_id, "--lease", "bound", "true")
    assert "no sandbox may hold it" in lease.expect(125).err
    shared.update_network(bearer("x.wild.test", "bound"))
    assert world.headers(shared, "x.wild.test")["Authorization"] == "Bearer value-of-bound"

    store(server, "bound", "--host", "api.test", value="value-of-bound")
    await_authorization(world, shared, "x.wild.test", None)


def test_secrets_outlast_a_pause_and_a_crash_and_reach_no_copy(server, world):
    store(server, "lasting", "--host", "api.test", value="value-of-lasting")
    source = e2b.Sandbox.create(timeout=600, envs={"KEY": Secret.fill("lasting")})
    use = '-H "Key: $KEY"'
    trusted = output(source, 'sha256sum <"$SSL_CERT_FILE"')
    for upset in (lambda: None, lambda: (source.pause(), source.connect()), server.restart):
        upset()
        assert output(source, world.curl("api.test", use)) == "hello"
        assert world.api.requests[-1].headers["Key"] == "value-of-lasting"
    assert output(source, 'cp "$SSL_CERT_FILE" /tmp/first.pem; sha256sum <"$SSL_CERT_FILE"') == trusted

    (fork,) = source.fork()
    copy = e2b.Sandbox.create(source.create_snapshot().snapshot_id)
    for each in (fork, copy):
        assert world.headers(each, "api.test", use)["Key"] == Secret.fill("lasting")
    server.command("network", fork.sandbox_id, "--secret", "lasting")
    assert world.headers(fork, "api.test", '-H "Key: $lasting"')["Key"] == "value-of-lasting"
    assert "certificate" in attempt(fork, world.curl("api.test", "--cacert /tmp/first.pem --capath /tmp"))
    assert not is_on_record(server, "value-of-lasting")
    for each in (source, fork, copy):
        each.kill()


def test_a_fetched_secret_is_revoked_whenever_its_vm_is_let_go(server, world, tmp_path):
    count, revoked, broken = tmp_path / "count", tmp_path / "revoked", tmp_path / "broken"
    fetch = f"test ! -e {broken} && echo >>{count} && echo $KILN_SANDBOX-$(wc -l <{count})"
    commands = ("--fetch", fetch, "--revoke", f"{{ cat; echo; }} >>{revoked}")
    host = f"https://vault.test:{world.api.port}"
    store(server, "vault", "--host", host, "--header", "Token: {}", *commands)
    box = server.command("create", "--secret", "vault")["id"]
    sandbox = e2b.Sandbox.connect(box)

    def expect_revoked(last: int) -> None:
        wanted = [f"{box}-{number + 1}" for number in range(last)]
        wait_until(lambda: revoked.exists() and revoked.read_text().split() == wanted, f"{last} are revoked")

    assert "kiln: " in world.get(sandbox, "ok.test")
    server.command("network", box, "--allow", "ok.test")
    assert world.headers(sandbox, "vault.test")["Token"] == f"{box}-1"
    sandbox.pause()
    expect_revoked(1)

    broken.touch()
    for start in (sandbox.connect, lambda: e2b.Sandbox.create(network=bearer(host, "vault"))):
        with pytest.raises(e2b.SandboxException, match="fetch the secret vault"):
            start()
    broken.unlink()
    assert world.headers(sandbox.connect(), "vault.test")["Token"] == f"{box}-2"
    server.restart(signal.SIGKILL)
    expect_revoked(2)
    assert world.headers(sandbox, "vault.test")["Token"] == f"{box}-3"

    broken.touch()
    server.restart(signal.SIGTERM)
    assert f"{box} runs without its secrets" in server.log()
    assert world.get(sandbox, "ok.test") == "hello"
    server.command("network", box, "--remove", "ok.test")
    assert "kiln: " in world.get(sandbox, "ok.test")
    broken.unlink()
    Secret.create("any-change", "makes it try again")
    assert world.headers(sandbox, "vault.test")["Token"] == f"{box}-4"

    sandbox.update_network({"deny_out": [e2b.ALL_TRAFFIC]})
    assert "vault.test is not allowed" in attempt(sandbox, world.curl("vault.test"))
    assert output(sandbox, "echo $vault") == Secret.fill("vault")
    sandbox.kill()
    expect_revoked(4)


def test_what_no_header_can_hold_does_not_cost_a_paused_sandbox_its_network(server, world, shared):
    Secret.create("lines", "one-line")
    shared.update_network(bearer("api.test", "lines"))
    shared.pause()
    for rules in (header_rules("api.test", Host="other.test"), header_rules("api.test:80-90", A="b")):
        with pytest.raises(e2b.SandboxException, match="cannot be"):
            shared.update_network({"rules": rules})
    Secret.update("lines", "two\nlines")
    assert world.get(shared.connect(timeout=1200), "ok.test") == "hello"
    assert f"{shared.sandbox_id} runs without its secrets" in server.log()
    Secret.update("lines", "one-again")
    assert world.headers(shared, "api.test")["Authorization"] == "Bearer one-again"
    assert server.command("network", shared.sandbox_id, "--remove", "API.test")["headers"] == {}


def test_a_key_that_is_written_out_in_a_rule_is_masked_in_the_log(server, shared):
    headers = {"Authorization": "Bearer written-out-key", "Accept": "application/json", "Debug": "true"}
    shared.update_network({"rules": header_rules("api.test", **headers)})
    for upset in (lambda: None, server.restart):
        upset()
        output(shared, "echo written-out-key application/json true")
        path = f"/kiln/v1/audit?sandbox={shared.sandbox_id}&kind=command&limit=1&output=true"
        assert server.request("GET", path).json()[0]["stdout"] == "*" * 15 + " application/json true\n"


def test_a_lease_is_one_jobs_and_is_masked_in_the_log_after_a_crash_too(server, shared):
    Secret.create("lent", "value-of-lent")
    box, kiln = shared.sandbox_id, server.kiln
    script = 'tee /tmp/kept <"$LENT_FILE"; echo " $LENT_FILE"'
    value, path = kiln.start("exec", box, "--lease", "LENT:5m", "sh", "-c", script).expect(0).out.split()
    assert value == b"value-of-lent"
    assert "No such file" in attempt(shared, f"cat {path.decode()}")
    assert "no secret of yours" in kiln.start("exec", box, "--lease", "absent", "true").expect(125).err

    latest = f"/kiln/v1/audit?sandbox={box}&kind=command&limit=1&output=true"
    for upset in (lambda: None, server.restart):
        upset()
        for size in (len(value), 10):
            assert output(shared, f"head -c {size} /tmp/kept") == "value-of-lent"[:size]
            assert server.request("GET", latest).json()[0]["stdout"] == "*" * size
    assert not is_on_record(server, "value-of-lent")


@needs_node
def test_javascript_sdk(server, world):
    script = Path(__file__).parent / "node/network.mjs"
    command = ["node", "--test-reporter=tap", "--test-force-exit", script, PACKAGES, "e2b"]
    command += [str(world.web.port), str(world.api.port)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_SECONDS)
    print(done.stdout, done.stderr)
    assert done.returncode == 0
    assert [each.headers["Key"] for each in world.api.requests[-2:]] == ["first-of-js", "second-of-js"]
