"""What sandboxes of `kiln run`, `map` and `mcp` can reach, and how a refusal is told."""

import hashlib
import io
import json
import os
import socket
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path
from types import SimpleNamespace

import pytest
from cli_support import ROOT, subset
from internet import Authority, Resolver, WebServer


@pytest.fixture
def resolver():
    with Resolver() as serving:
        yield serving


def allowing(resolver: Resolver, *servers) -> list[str]:
    rules = [f"--allow=ok.test:{server.port},127.0.0.1:{server.port}" for server in servers]
    return ["--resolver", resolver.address, *rules]


def connections(kiln, *words: str) -> list[dict]:
    lines = kiln.start("audit", "--json", "--kind", "connection", *words).expect(0).out.splitlines()
    return [json.loads(line) for line in lines]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--allow ok.test,ok.test:99999", "ok.test:99999"),
        ("--allow https://ok.test/simple", "https://ok.test/simple"),
        ("--network host", "none, nat or bridge:NAME"),
        ("--network none --allow pypi", "--network none forbids"),
        ("--network bridge:br0 --allow pypi", "applies to a card on a bridge"),
        ("--allow pypi --deny 192.0.2.1", "add --network nat"),
        ("--resolver nowhere", "nowhere"),
        ("--proxy ftp://ok.test:1", "socks5://"),
        ("--ca-file ca.pem", "--put"),
        ("--secret ABSENT", "kiln secret set ABSENT"),
        ("--lease ABSENT:soon", "--lease"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_built(bare_kiln, options, words):
    for command, *operands in (("run", "true"), ("map", os.devnull, "true"), ("mcp",)):
        assert words in bare_kiln.start(command, *options.split(), *operands).expect(125).err
    assert not Path(bare_kiln.env["KILN_IMAGES"]).exists()


def test_a_name_and_a_port_are_allowed_and_each_attempt_is_told_and_logged(kiln, resolver, tmp_path):
    authority = Authority(tmp_path)
    with (
        WebServer(b"plain\n") as plain,
        WebServer(b"secure\n", tls=authority.context_for("ok.test")) as secure,
        WebServer() as other,
        socket.socket() as unheard,
    ):
        unheard.bind(("127.0.0.1", 0))
        closed = SimpleNamespace(port=unheard.getsockname()[1])
        script = f"""
            curl -sS http://ok.test:{plain.port}/
            curl -sS --cacert authority.pem https://ok.test:{secure.port}/
            for url in other.test:{other.port} other.test:{other.port} ok.test:{other.port}; do
                curl -s $url; echo $?
            done
            curl -s ok.test:{closed.port} || echo down
        """
        options = [*allowing(resolver, plain, secure, closed), "--put", authority.certificate]
        done = kiln.start_script(script, *options, "--report", "report.json").expect(0)
    assert done.out.decode().split() == ["plain", "secure", "6", "6", "7", "down"]
    assert other.connections == 0 and "other.test" not in resolver.asked

    by_name, by_port, down = done.err.splitlines()
    assert by_name.endswith("add --allow other.test")
    assert by_port.endswith(f"add --allow ok.test:{other.port}")
    assert f":{closed.port}" in down and "--allow" not in down
    assert [subset(each, "action", "host", "port") for each in kiln.report()["refused"]] == [
        ("refuse", "other.test", None),
        ("refuse", "ok.test", other.port),
        ("fail", "ok.test", closed.port),
    ]

    first, second = (row for row in connections(kiln) if row["detail"]["action"] == "connect")
    assert (first["text"], second["text"]) == (f"ok.test:{plain.port}", f"ok.test:{secure.port}")
    assert first["detail"]["address"] == "127.0.0.1"
    assert first["detail"]["sent_bytes"] > 0 and first["detail"]["received_bytes"] > len("plain\n")
    (refusal,) = connections(kiln, "refuse", f"ok.test:{other.port}")
    assert refusal["detail"]["error"] in by_port
    listed = kiln.start("audit", "--kind", "connection").expect(0).out.decode()
    assert f"needs --allow ok.test:{other.port}" in listed and "(127.0.0.1, sent " in listed


# A guest keeps 127.0.0.1 to itself, so servers with other addresses need a network namespace.
TWO_SERVERS = """
import subprocess, sys
from internet import Resolver, WebServer

subprocess.run("ip link set lo up && ip address add 10.0.0.1/24 dev lo", shell=True, check=True)
with (
    Resolver({"ok.test": "10.0.0.1"}) as resolver,
    WebServer(b"A\\n", host="10.0.0.1") as a,
    WebServer(b"B\\n", host="10.0.0.2") as b,
):
    options = ["--resolver", resolver.address, "--allow", f"ok.test,{a.address}"]
    script = f"curl -s ok.test:{a.port}; curl -s {b.address}; echo $?"
    as_a_user = ["unshare", "--map-user=1000", "--map-group=1000"]
    subprocess.run([*as_a_user, *sys.argv[1:], *options, "sh", "-c", script], check=True)
print(a.connections, b.connections, b.address)
"""


def test_allowing_a_name_opens_no_other_address(kiln):
    kiln.env["PYTHONPATH"] = str(ROOT / "tests/support")
    through = ("unshare", "--map-root-user", "--net", sys.executable, "-c", TWO_SERVERS)
    done = kiln.start("run", through=through).expect(0)
    *outcome, address = done.out.decode().split()
    assert outcome == ["A", "7", "1", "0"]
    (refusal,) = connections(kiln, "refuse")
    assert refusal["text"] == address and refusal["detail"]["error"] in done.err


# ---- Package managers ----


def tarball(files: dict[str, str]) -> bytes:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    return packed.getvalue()


def publish_wheel(site: Path) -> None:
    folder = site / "simple/tiny"
    folder.mkdir(parents=True)
    with zipfile.ZipFile(folder / "tiny-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tiny.py", "print('from pip')")
        wheel.writestr("tiny-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1.0\n")
        wheel.writestr("tiny-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr("tiny-1.0.dist-info/RECORD", "")


def publish_module(site: Path, url: str) -> None:
    about = {"name": "tiny", "version": "1.0.0"}
    packed = tarball(
        {"package/package.json": json.dumps(about), "package/index.js": "console.log('from npm')"}
    )
    (site / "tiny.tgz").write_bytes(packed)
    about["dist"] = {"tarball": f"{url}/tiny.tgz", "shasum": hashlib.sha1(packed).hexdigest()}
    (site / "tiny").write_text(json.dumps({"dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": about}}))


def publish_repository_and_deb(site: Path) -> None:
    script = """
        git init -q source && echo from git > source/note && git -C source add note
        git -C source -c user.name=Ann -c user.email=ann@ok.test commit -qm 'Add a note'
        git clone -q --bare source tiny.git && git -C tiny.git update-server-info
        mkdir -p deb/DEBIAN deb/opt && chmod -R 755 deb && echo from apt > deb/opt/note
        printf '%s: %s\\n' Package tiny Version 1 Architecture all Maintainer Ann Description Tiny > Packages
        cp Packages deb/DEBIAN/control && dpkg-deb --root-owner-group --build deb tiny.deb
        sum=$(sha256sum tiny.deb | cut -c -64)
        printf '%s: %s\\n' Filename tiny.deb Size $(wc -c < tiny.deb) SHA256 $sum >> Packages
    """
    subprocess.run(["sh", "-ec", script], cwd=site, check=True, capture_output=True)


# Without retries, the time that a failure takes is the network's.
INSTALLS = {
    "pip": """pip install -q --retries 0 --disable-pip-version-check --index-url $url/simple \\
        --trusted-host $host tiny && python3 -c 'import tiny'""",
    "npm": """npm install --silent --no-audit --no-update-notifier --fetch-retries 0 --registry $url tiny &&
        node -e 'require("tiny")'""",
    "git": "git clone -q $url/tiny.git && cat tiny/note",
    "apt": """echo "deb [trusted=yes] $url ./" > only.list
        apt="sudo apt-get -qq -o Dir::Etc::SourceList=$PWD/only.list -o Dir::Etc::SourceParts=-"
        apt="$apt -o Acquire::Retries=0"
        { $apt update && $apt download tiny && dpkg -x tiny_*.deb out; } >&2 && cat out/opt/note""",
}


@pytest.mark.parametrize("tool", INSTALLS)
def test_package_managers_work_where_they_are_allowed_and_only_there(kiln, resolver, tmp_path, tool):
    site = tmp_path / "site"
    publish_wheel(site)
    publish_repository_and_deb(site)
    with WebServer(folder=site) as server:
        publish_module(site, f"http://ok.test:{server.port}")
        attempt = f"url=http://$host:{server.port}; {INSTALLS[tool]} || echo no {tool}"
        script = f"for host in other.test ok.test; do {attempt}; done"
        done = kiln.start_script(script, *allowing(resolver, server)).expect(0)
    assert done.out.decode().splitlines() == [f"no {tool}", f"from {tool}"], done.err
    assert {request.headers["Host"] for request in server.requests} == {f"ok.test:{server.port}"}
    assert done.err.count("add --allow other.test\n") == 1


# ---- Telling of refusals ----


def test_with_no_option_nothing_is_reached_and_a_terminal_gets_a_few_whole_lines(kiln, resolver, terminal):
    script = "printf half; getent hosts host{1..25}.test; echo over"
    running = kiln.start_script(script, "-t", "--resolver", resolver.address, **terminal.as_stdio())
    said = [
        line for line in terminal.expect("over").split("\r\n") if "kiln:" in line and "emulated" not in line
    ]
    running.expect(0)
    assert all(line.startswith("kiln: ") and "\n" not in line for line in said)
    assert [line.split()[-1] for line in said[:-1]] == [f"host{number}.test" for number in range(1, 21)]
    assert "kiln audit --kind connection" in said[-1]
    assert len({row["text"] for row in connections(kiln)}) == 25
    assert resolver.asked == []


def test_each_of_a_maps_results_has_its_own_refusals(kiln, resolver):
    with WebServer() as server:
        hosts = ["other.test", "ok.test", "other.test"]
        (kiln.folder / "urls").write_text("".join(f'"{host}:{server.port}"\n' for host in hosts))
        options = [*allowing(resolver, server), "--per-sandbox=3", "-j1"]
        done = kiln.start("map", *options, "urls", "curl", "-s", "{}").expect(1)
    results = [json.loads(line) for line in done.out.splitlines()]
    assert [result["stdout"] for result in results] == ["", "hello", ""]
    refused = [[each["rule"] for each in result["report"].get("refused", [])] for result in results]
    assert refused == [["other.test"], [], ["other.test"]]
    assert done.err.count("--allow other.test") == 1


def test_traffic_past_its_limit_is_cut_and_said(kiln, resolver):
    with WebServer(bytes(8 << 20)) as server:
        options = [*allowing(resolver, server), "--max-traffic=1M", "--report=report.json"]
        done = kiln.start_script(f"curl -s ok.test:{server.port} | wc -c", *options).expect(0)
    assert 0 < int(done.out) < 2 << 20
    (cut,) = kiln.report()["refused"]
    assert cut["error"].endswith("see --max-traffic") and cut["error"] in done.err
