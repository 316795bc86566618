"""A server on a host with networks of its own: an internet, a proxy and a bridge, all in namespaces."""

import contextlib
import ctypes
import os
import socket
import subprocess
from collections.abc import Iterator
from pathlib import Path

import pytest
from internet import Resolver, TcpServer, WebServer
from served import NO_POOL, SANITIZED, Server, serving

HOST, FAR, DENIED, ON_BRIDGE = "203.0.113.1", "203.0.113.2", "203.0.113.3", "10.7.0.1"
CLONE_NEWNET = 0x40000000
PROBE = "ip link add name br0 type bridge && ip link add type veth && ip tuntap add tap0 mode tap"
NETWORKS = f"""
ip link set lo up
ip link add near0 type veth peer name far0 netns "$1"
ip address add {HOST}/24 dev near0 && ip link set near0 up
for address in {FAR} {DENIED}; do nsenter --net="$1" ip address add $address/24 dev far0; done
nsenter --net="$1" ip link set far0 up
ip link add name br0 type bridge && ip address add {ON_BRIDGE}/24 dev br0 && ip link set br0 up
"""
DHCP = """dnsmasq --keep-in-foreground --conf-file=/dev/null --pid-file= --leasefile-ro --no-resolv --no-ping
--user=root --interface=br0 --bind-interfaces --dhcp-range=10.7.0.50,10.7.0.60"""
WITH_THE_BRIDGE_ALLOWED = """#!/bin/sh
exec unshare --mount sh -c 'mount -t overlay -o lowerdir={etc}:/etc none /etc && exec "$@"' sh {kiln} "$@"
"""

pytestmark = pytest.mark.skipif(
    os.geteuid() != 0 or subprocess.run(["unshare", "-mn", "sh", "-c", PROBE]).returncode != 0,
    reason="only root can make a bridge and a TAP device",
)


@contextlib.contextmanager
def new_network() -> Iterator[None]:
    """For this thread, and for what it starts."""
    libc = ctypes.CDLL(None)
    with Path("/proc/thread-self/ns/net").open() as outer:
        assert libc.unshare(CLONE_NEWNET) == 0
        try:
            yield
        finally:
            assert libc.setns(outer.fileno(), CLONE_NEWNET) == 0


@pytest.fixture(scope="module")
def far() -> Iterator[WebServer]:
    """A web server on the internet. The tests run on the host beside it."""
    with (
        new_network(),
        Path("/proc/thread-self/ns/net").open() as internet,
        WebServer(host="0.0.0.0") as web,
        new_network(),
    ):
        subprocess.run(
            ["sh", "-ec", NETWORKS, "sh", f"/proc/{os.getpid()}/fd/{internet.fileno()}"], check=True
        )
        yield web


@pytest.fixture(scope="module")
def resolver(far) -> Iterator[Resolver]:
    with Resolver({"far.example": FAR, "denied.example": DENIED, "host.example": HOST}) as made:
        yield made


def run(server: Server, box: str, script: str) -> str:
    """What the script prints, and then what its caller is told."""
    done = server.kiln.start("exec", box, "--", "bash", "-c", script).finish()
    return done.out.decode() + done.err


def test_nat_gives_the_internet_up_to_a_limit_but_neither_the_host_nor_the_server(far, resolver, tmp_path):
    options = ("--network", "nat", "--deny", DENIED, "--resolver", resolver.address, "--max-traffic", "64K")
    everywhere = ("--listen", "0.0.0.0:5456", "--url", "http://127.0.0.1:5456")
    with WebServer(host=HOST) as near, serving(tmp_path, *NO_POOL, *options, *everywhere) as server:
        assert f"may reach the public internet, but not {DENIED}" in server.log()
        box = server.create()
        assert run(server, box, f"curl -s far.example:{far.port} {FAR}:{far.port}") == "hellohello"
        for target, words in [
            (f"denied.example:{far.port}", "which is denied"),
            (f"{DENIED}:{far.port}", "is not allowed"),
            (f"host.example:{near.port}", "the host's own"),
            (f"{HOST}:{server.port}/health", "kiln's own"),
            (f"loopback.test:{server.port}/health", "kiln's own"),
        ]:
            told = run(server, box, f"curl -s {target}")
            assert told.startswith("kiln: ")
            assert words in told
        assert near.connections == 0

        server.command("network", box, "--deny", FAR)
        assert f"kiln network {box} --allow" in run(server, box, f"curl -s far.example:{far.port}")
        server.command("network", box, "--remove", FAR)
        told = run(server, box, f"head -c 1M /dev/zero | curl -s --data-binary @- {FAR}:{far.port}")
        assert "hello" not in told
        assert "kiln serve --max-traffic" in run(server, box, f"curl -s far.example:{far.port}")


def test_a_proxy_carries_what_is_allowed_and_its_password_is_not_shown(far, resolver, tmp_path):
    heads = []

    def answer_for_the_server(sock: socket.socket) -> None:
        for reply in (b"HTTP/1.1 200 OK\r\n\r\n", b"HTTP/1.0 200 OK\r\n\r\nproxied"):
            heads.append(sock.recv(4096))
            sock.sendall(reply)

    with TcpServer(answer_for_the_server) as proxy:
        options = ("--allow", "far.example", "--proxy", f"http://me:hush-hush@{proxy.address}")
        with serving(tmp_path, *NO_POOL, *options, "--resolver", resolver.address) as server:
            box = server.create()
            assert run(server, box, "curl -s far.example; curl -s denied.example").startswith("proxiedkiln: ")
            assert len(heads) == 2
            assert heads[0].startswith(b"CONNECT far.example:80 ")
            assert b"Proxy-Authorization: Basic bWU6aHVzaC1odXNo" in heads[0]
            shown = [server.status(), server.command("network", box), server.log()]
            assert "hush" not in str(shown)


@pytest.fixture
def bridging(far, tmp_path) -> Iterator[Path]:
    """A kiln that QEMU's helper lets on the bridge."""
    (tmp_path / "etc/qemu").mkdir(parents=True)
    (tmp_path / "etc/qemu/bridge.conf").write_text("allow br0\n")
    program = tmp_path / "kiln"
    program.write_text(WITH_THE_BRIDGE_ALLOWED.format(etc=tmp_path / "etc", kiln=SANITIZED))
    program.chmod(0o755)
    with subprocess.Popen(DHCP.split()) as dhcp:
        yield program
        dhcp.terminate()


def test_a_sandbox_on_a_bridge_outlasts_a_restart_and_every_attempt_to_save_it(bridging, tmp_path):
    with (
        WebServer(host=ON_BRIDGE) as web,
        serving(tmp_path, *NO_POOL, "--bridges", "br0", program=bridging) as server,
    ):
        box = server.command("create", "--network", "bridge:br0")["id"]
        use = f"curl -sS {ON_BRIDGE}:{web.port}; echo; cat /etc/resolv.conf /proc/net/route"
        at_first = run(server, box, use)
        assert at_first.startswith("hello\n")
        for upset in (lambda: None, server.restart):
            upset()
            for command in ("pause", "snapshot", "fork"):
                assert "on a bridge cannot be saved" in server.kiln.start(command, box).expect(125).err
            assert "no rule applies" in server.kiln.start("network", box, "--allow", "pypi").expect(125).err
            assert run(server, box, use) == at_first
        told = server.request("GET", f"/sandboxes/{box}").json()
        assert (told["allowInternetAccess"], told["network"]["denyOut"]) == (True, [])
