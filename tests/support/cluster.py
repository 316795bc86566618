"""Runs etcd and several nodes of kiln.

As root, this process and each node get a network namespace. Clients reach a node over a link of its own, and
nodes reach etcd and each other over a bridge, from which one can be cut off. Otherwise all are on loopback.
"""

import contextlib
import ctypes
import hmac
import os
import shutil
import signal
import socket
import subprocess
from collections.abc import Iterator
from pathlib import Path

import pytest
from cli_support import PATIENCE_SECONDS, wait_until
from served import NO_POOL, SANITIZED, Server, images_folder

CLONE_NEWNET = 0x40000000
LEASE_SECONDS = 5
PROBE = "ip link add name back type bridge && ip link add one type veth peer name other"

HAS_NAMESPACES = os.geteuid() == 0 and subprocess.run(["unshare", "-n", "sh", "-c", PROBE]).returncode == 0
needs_namespaces = pytest.mark.skipif(not HAS_NAMESPACES, reason="only root can join network namespaces")


def ip(*commands: str, through: tuple[str, ...] = ()) -> None:
    subprocess.run([*through, "ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Etcd:
    def __init__(self, folder: Path, host: str, *options: str | Path, scheme: str = "http") -> None:
        self.folder, self.address, self.options = folder, (host, free_port()), options
        self.url = f"{scheme}://{host}:{self.address[1]}"
        self.process: subprocess.Popen | None = None

    def start(self) -> None:
        peer = f"http://127.0.0.1:{free_port()}"
        command = ["etcd", "--data-dir", self.folder, "--listen-peer-urls", peer, *self.options]
        command += [
            "--unsafe-no-fsync",
            "--listen-client-urls",
            self.url,
            "--advertise-client-urls",
            self.url,
        ]
        command += ["--initial-advertise-peer-urls", peer, "--initial-cluster", f"default={peer}"]
        with self.folder.with_suffix(".log").open("ab") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log, env={"PATH": os.environ["PATH"]})
        wait_until(self.listens, "etcd listens")

    def listens(self) -> bool:
        assert self.process.poll() is None, self.folder.with_suffix(".log").read_text()
        with contextlib.suppress(ConnectionRefusedError), socket.create_connection(self.address):
            return True
        return False

    def stop(self) -> None:
        if self.process:
            self.process.kill()
            self.process.wait()
        self.process = None


class Node(Server):
    """Its images folder is its own, with the user's base image in it."""

    def __init__(self, scratch: Path, number: int, *options: str | Path) -> None:
        scratch.mkdir()
        super().__init__(scratch, *NO_POOL, "--lease", f"{LEASE_SECONDS}s", *options)
        self.name, self.number, self.images = scratch.name, number, scratch / "images"
        self.options += ("--node-name", self.name)
        self.holder: subprocess.Popen | None = None
        self.images.mkdir()
        for name in ("base", ".kernels"):
            (self.images / name).symlink_to(images_folder() / name)
        self.kiln.env["KILN_IMAGES"] = str(self.images)
        self.home.mkdir(exist_ok=True)
        if HAS_NAMESPACES:
            self.isolate()
        else:
            self.options += ("--peer-address", "127.0.0.1:0")

    def isolate(self) -> None:
        command = ["unshare", "--net", "sh", "-c", "echo; exec cat"]
        self.holder = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.holder.stdout.readline()
        self.through, self.host = (
            ("nsenter", f"--net=/proc/{self.holder.pid}/ns/net"),
            f"10.8.{self.number}.2",
        )
        ip(
            f"link add front{self.number} up type veth peer name front netns {self.holder.pid}",
            f"address add 10.8.{self.number}.1/24 dev front{self.number}",
            f"link add back{self.number} up master back type veth peer name back netns {self.holder.pid}",
        )
        addresses = (
            f"address add {self.host}/24 dev front",
            f"address add 10.9.0.{self.number + 1}/24 dev back",
        )
        ip(*addresses, *(f"link set {link} up" for link in ("lo", "front", "back")), through=self.through)

    @contextlib.contextmanager
    def cut_off(self) -> Iterator[None]:
        """Its packets to etcd and to the other nodes vanish, while clients still reach it."""
        ip(f"link set back{self.number} nomaster")
        try:
            yield
        finally:
            ip(f"link set back{self.number} master back")

    def states(self) -> dict[str, str]:
        return {node["name"]: node["state"] for node in self.get("/kiln/v1/nodes")}

    def addresses(self) -> dict[str, str]:
        return {node["name"]: node["address"] for node in self.get("/kiln/v1/nodes")}

    def await_key(self, key: str) -> None:
        headers = {"X-API-Key": key}
        wait_until(
            lambda: self.request("GET", "/kiln/v1/status", headers=headers).status == 200, "keys spread"
        )

    def get(self, path: str, **headers: str):
        return self.request("GET", path, headers=headers).expect(200).json()

    def create_on(self, node: "Node", **fields) -> str:
        body, headers = {"lifetime_ms": 1_200_000} | fields, {"Kiln-Node": node.name}
        return self.request("POST", "/kiln/v1/sandboxes", body, headers).expect(201).json()["id"]

    def node_of(self, sandbox: str) -> str:
        return self.get(f"/kiln/v1/sandboxes/{sandbox}")["node"]

    def run(self, sandbox: str, script: str, **fields) -> str:
        body = {"argv": ["bash", "-c", script], "follow": True} | fields
        reply = self.request("POST", f"/kiln/v1/sandboxes/{sandbox}/jobs", body).expect(200, '"exit_code":0')
        return reply.printed().decode().strip()

    def close(self) -> None:
        super().close()
        if self.holder:
            self.holder.communicate(timeout=PATIENCE_SECONDS)


class Cluster:
    def __init__(self, scratch: Path, etcd: Etcd, stack: contextlib.ExitStack) -> None:
        self.scratch, self.etcd, self.stack = scratch, etcd, stack
        self.nodes: list[Node] = []
        self.made = 0

    def make(self, name: str, *options: str | Path) -> Node:
        """One that has the cluster's key, and has not been started."""
        self.made += 1
        node = Node(self.scratch / name, self.made, "--etcd", self.etcd.url, *options)
        self.stack.callback(node.close)
        if not (node.home / "templates").exists():
            (node.home / "templates").symlink_to(self.scratch / "templates")
        if self.nodes:
            shutil.copy(self.nodes[0].home / "cluster-key", node.home)
        return node

    def add(self, name: str, options: tuple[str, ...], program: Path) -> None:
        node = self.make(name, *options)
        node.program = program
        node.start()
        self.nodes.append(node)

    @contextlib.contextmanager
    def visitor(self, name: str, *options: str | Path) -> Iterator[Node]:
        """One more node for a while, with settings of its own."""
        first, node = self.nodes[0], self.make(name, *options)
        node.start()
        wait_until(lambda: first.states().get(name) == "ready", f"{name} has joined")
        node.await_key(first.key)
        yield node
        for sandbox in first.get("/kiln/v1/sandboxes", **{"Kiln-Node": name}):
            first.request("DELETE", f"/sandboxes/{sandbox['id']}").expect(204)
        node.stop()
        wait_until(lambda: first.states()[name] == "unreachable", f"{name} has left")
        first.kiln.start("node", "rm", name).expect(0)

    def settle(self) -> None:
        """Waits until all nodes know each other as ready, agree on a leader, and take each other's keys."""
        ready = {node.name: "ready" for node in self.nodes}
        for node in self.nodes:
            wait_until(lambda n=node: n.states() == ready, f"{node.name} sees that all are ready")
            wait_until(lambda n=node: any(each["leader"] for each in n.get("/kiln/v1/nodes")), "one leads")
            for other in self.nodes:
                node.await_key(other.key)
        wait_until(
            lambda: len({frozenset(node.addresses().items()) for node in self.nodes}) == 1,
            "none has an old address",
        )

    def await_directory(self, sandbox: str) -> None:
        logs = self.etcd.folder / "member/wal"
        wait_until(
            lambda: any(sandbox.encode() in log.read_bytes() for log in logs.glob("*.wal")),
            "etcd knows of it",
        )

    def key_for(self, use: str) -> bytes:
        key = bytes.fromhex((self.nodes[0].home / "cluster-key").read_text().removeprefix("kiln-cluster-1-"))
        return hmac.digest(key, use.encode(), "sha256")

    def operator_token(self) -> str:
        return self.key_for("operator").hex()

    def leader(self) -> Node:
        (name,) = (node["name"] for node in self.nodes[0].get("/kiln/v1/nodes") if node["leader"])
        return next(node for node in self.nodes if node.name == name)

    def others(self, node: Node) -> list[Node]:
        return [each for each in self.nodes if each is not node]

    def finish(self) -> None:
        self.settle()
        for node in self.nodes:
            node.kill_sandboxes()
        for node in self.nodes:
            node.stop(signal.SIGTERM)
            wait_until(lambda n=node: not n.keepers(), "no VM is left")
            assert node.kiln.sandboxes() == []


@contextlib.contextmanager
def private_network() -> Iterator[str]:
    """Yields the address that etcd is to have."""
    if not HAS_NAMESPACES:
        yield "127.0.0.1"
        return
    libc = ctypes.CDLL(None)
    with open("/proc/thread-self/ns/net", "rb") as former:
        assert libc.unshare(CLONE_NEWNET) == 0
        try:
            ip(
                "link set lo up",
                "link add name back up address 02:00:00:00:00:01 type bridge",
                "address add 10.9.0.1/24 dev back",
            )
            yield "10.9.0.1"
        finally:
            assert libc.setns(former.fileno(), CLONE_NEWNET) == 0


@contextlib.contextmanager
def clustering(scratch: Path, names: str, *options: str, program: Path = SANITIZED) -> Iterator[Cluster]:
    """`scratch` is an empty folder. Each letter of `names` becomes a node."""
    (scratch / "templates").mkdir()
    with private_network() as host, contextlib.ExitStack() as stack:
        cluster = Cluster(scratch, Etcd(scratch / "etcd", host), stack)
        stack.callback(cluster.etcd.stop)
        cluster.etcd.start()
        for name in names:
            cluster.add(name, options, program)
        cluster.settle()
        yield cluster
        cluster.finish()
