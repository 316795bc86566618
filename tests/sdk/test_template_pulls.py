"""Tests templates that come from a registry or use the network, through each SDK and E2B's CLI."""

import json
import subprocess
from pathlib import Path

import e2b
import pytest
from building import build, context
from cli_support import BUILD, PATIENCE_SECONDS
from flavours import output
from internet import Resolver, WebServer
from node_support import PACKAGES, needs_node
from registry import Registry, entry, folder, tar_of, tiny_root
from served import NO_POOL

PASSWORD = "correct:horse battery"
PROGRAMS = ("chown", "whoami")
# Stands in for apt, and for a profile that drops the PATH as Debian's does.
DISTRIBUTION = (
    entry("usr/bin/apt-get", b'#!/bin/sh\necho "$@" >> /apt-calls\n', mode=0o755),
    entry(
        "etc/profile", b"PATH=/usr/bin\nfor script in /etc/profile.d/*.sh; do . $script; done\n", mode=0o644
    ),
    folder("etc/profile.d"),
    folder("usr/local/lib"),
    entry("etc/passwd", b"root:x:0:0::/root:/bin/sh\nfirst:x:1000:1000::/:/bin/sh", mode=0o644),
)

pytestmark = pytest.mark.usefixtures("tidy")


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    with Registry(tmp_path_factory.mktemp("registry")) as started:
        yield started


@pytest.fixture(scope="module")
def locked(tmp_path_factory):
    with Registry(tmp_path_factory.mktemp("locked"), f"ada:{PASSWORD}") as started:
        yield started


@pytest.fixture(scope="module")
def web():
    with WebServer() as started:
        yield started


@pytest.fixture(scope="module")
def image(registry) -> str:
    """It has no bash."""
    return registry.push("tiny:1", [tiny_root(*PROGRAMS)])


@pytest.fixture(scope="module")
def server(launch, registry, locked, web):
    ports = [registry.port, locked.port, web.port]
    rules = [f"{host}:{port}" for port in ports for host in ("127.0.0.1", "plain.test", "strict.test")]
    with Resolver() as resolver:
        options = ["--allow", ",".join(rules), "--resolver", resolver.address]
        with launch(
            *NO_POOL, *options, "--plain-registries", f"other.test, plain.test:{registry.port}"
        ) as launched:
            yield launched


def events(server, query: str) -> list[dict]:
    return server.request("GET", f"/kiln/v1/audit?{query}").expect(200).json()


def test_image_from_a_registry_gets_what_the_sdks_expect(sdk, server, registry, tmp_path):
    name = type(sdk).__name__.lower()
    config = {
        "Env": ["PATH=/opt/bin:/usr/bin"],
        "User": "first",
        "WorkingDir": "/tmp",
        "Cmd": ["touch", "/tmp/ran"],
    }
    pushed = registry.push(name, [tiny_root("bash", *PROGRAMS), tar_of(*DISTRIBUTION)], **config)
    info, lines = build(sdk, context(tmp_path, {name: ""}).from_image(pushed).copy(name, "."), name)
    assert any("has no sudo" in line or line == "CACHED" for line in lines)

    script = "touch /usr/local/lib/new && whoami; id -u; echo $PWD $PATH ${BASH:+bash}"
    script += "; ls . /tmp/ran 2> /dev/null; cat /apt-calls"
    sandbox = sdk.Sandbox.create(name)
    assert output(sandbox, script).split("\n") == [
        "user",
        "1001",
        "/home/user /opt/bin:/usr/bin bash",
        ".:",
        name,
        "-qq -o Acquire::Retries=0 update",
        "-qq --no-install-recommends install sudo iproute2",
    ]
    assert "user ALL=(ALL:ALL) NOPASSWD: ALL" in output(sandbox, "cat /etc/sudoers.d/kiln", user="root")
    pulls = events(server, f"kind=connection&sandbox={info.build_id}")
    assert {event["text"] for event in pulls} == {registry.address}
    assert sum(event["detail"]["received_bytes"] for event in pulls) > 0


def test_password_opens_a_registry_for_its_owner_alone_and_is_not_kept(server, locked):
    pushed = locked.push("private", [tiny_root(*PROGRAMS)])
    with pytest.raises(e2b.BuildException, match="password"):
        e2b.Template.build(e2b.Template().from_image(pushed, "ada", "wrong"), "private")
    e2b.Template.build(e2b.Template().from_image(pushed, "ada", PASSWORD), "private")
    with pytest.raises(e2b.BuildException, match="password"):
        e2b.Template.build(e2b.Template().from_image(pushed), "private", api_key=server.add_key("eve", "eve"))

    assert [event["detail"]["fromImage"] for event in events(server, "kind=build")].count(pushed) == 2
    kept = [server.log_file, *server.home.glob("kiln.db*"), *server.home.glob("built/logs/*")]
    assert [path for path in kept if PASSWORD.encode() in path.read_bytes()] == []


def test_registry_without_tls_needs_the_operators_word(image, registry):
    pulls = registry.pulls()
    with pytest.raises(e2b.BuildException, match="--plain-registries"):
        e2b.Template.build(e2b.Template().from_image(image.replace("127.0.0.1", "strict.test")), "plain")
    assert registry.pulls() == pulls
    e2b.Template.build(e2b.Template().from_image(image.replace("127.0.0.1", "plain.test")), "plain")
    assert registry.pulls() > pulls


def test_pull_beyond_the_ceiling_is_never_dialled(server):
    with WebServer() as beyond:
        for host in ("127.0.0.1", "plain.test"):
            with pytest.raises(e2b.BuildException, match=f"`kiln serve --allow {host}") as raised:
                e2b.Template.build(e2b.Template().from_image(f"{host}:{beyond.port}/app"), "beyond")
            assert "add --allow" not in str(raised.value)
        assert (beyond.connections, beyond.requests) == (0, [])
    assert len(events(server, f"kind=connection&words=refuse+:{beyond.port}")) == 2


def test_steps_reach_the_ceiling_and_are_told_what_is_beyond(server, web):
    fetch = f"curl -sS http://plain.test:{web.port}/ && echo && curl -sS http://beyond.test:{web.port}/"
    lines = []
    with pytest.raises(e2b.BuildException, match=r"`kiln serve --allow beyond\.test"):
        template = e2b.Template().from_base_image().run_cmd(fetch)
        e2b.Template.build(template, "fetching", on_build_logs=lines.append)
    assert "hello" in [line.message for line in lines]
    assert any(line.level == "warn" and "--allow beyond.test" in line.message for line in lines)
    event = events(server, "kind=build&output=true")[-1]
    assert (event["text"], event["detail"]["steps"][0]["args"]) == ("fetching", [fetch])
    assert "\nhello\n" in event["stdout"]


def test_with_no_ceiling_nothing_is_pulled(launch, image, registry):
    pulls = registry.pulls()
    with launch(*NO_POOL), pytest.raises(e2b.BuildException, match=r"no network.*--allow 127\.0\.0\.1"):
        e2b.Template.build(e2b.Template().from_image(image), "closed")
    assert registry.pulls() == pulls


def run(server, *command, **variables) -> str:
    env = server.environment() | {"HOME": str(server.kiln.folder), "NO_COLOR": "1"} | variables
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=3 * PATIENCE_SECONDS)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@needs_node
@pytest.mark.parametrize(("package", "tests"), [("e2b", 3), ("e2b-oldest", 1)])
def test_javascript_sdk(server, image, package, tests):
    script = Path(__file__).parent / "node/templates.mjs"
    printed = run(
        server,
        "node",
        "--test-reporter=tap",
        "--test-force-exit",
        script,
        PACKAGES,
        package,
        TEST_IMAGE=image,
    )
    assert f"\n# pass {tests}\n" in printed


def test_oldest_python_sdk(server, image, tmp_path):
    (tmp_path / "note").write_text("from the oldest")
    program = f"""if True:
        from e2b import Sandbox, Template
        template = Template(file_context_path={str(tmp_path)!r}).from_image({image!r}).copy("note", "note")
        Template.build(template, alias="oldest", cpu_count=1, memory_mb=512)
        print(Sandbox.create("oldest", request_timeout={PATIENCE_SECONDS}).commands.run("cat note").stdout)"""
    assert run(server, BUILD / "clients/oldest/bin/python", "-c", program) == "from the oldest\n"


@needs_node
def test_e2b_cli_creates_lists_and_deletes_and_kiln_starts_it(server, tmp_path):
    def e2b_template(*args) -> str:
        return run(server, "node", PACKAGES / "node_modules/@e2b/cli/dist/index.js", "template", *args)

    (tmp_path / "Dockerfile").write_text("FROM e2bdev/base\nENV MADE_BY=cli\n")
    e2b_template("create", "from-cli", "--path", tmp_path)
    assert ["from-cli"] in [each["names"] for each in json.loads(e2b_template("list", "--format", "json"))]
    assert "from-cli" in e2b_template("list")

    sandbox = server.kiln.start("create", "--image", "from-cli").expect(0).out.decode().strip()
    assert server.kiln.start("exec", sandbox, "--", "printenv", "MADE_BY").expect(0).out == b"cli\n"
    e2b_template("delete", "from-cli", "--yes")
    assert not e2b.Template.exists("from-cli")
