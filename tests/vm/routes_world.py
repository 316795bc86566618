"""Runs a command among web servers that answer with their own address, and a proxy that answers "proxy".

Start it in a new network namespace. The servers are in another, so that their addresses are not the host's.
In the command, {resolver} and {proxy} stand for where those listen.
"""

import contextlib
import ctypes
import os
import socket
import subprocess
import sys

from internet import Resolver, TcpServer

CLONE_NEWNET = 0x40000000
OWN, PUBLIC, OTHER, PRIVATE = "203.0.113.1", "203.0.113.7", "203.0.113.8", "10.0.0.7"
NAMES = {"own.test": OWN, "public.test": PUBLIC, "other.test": OTHER, "mixed.test": [PUBLIC, PRIVATE]}


def ip(*lines: str) -> None:
    subprocess.run(["ip", "-batch", "-"], input="\n".join(lines), text=True, check=True)


def reply(sock: socket.socket, text: str) -> None:
    sock.recv(4096)
    sock.sendall(f"HTTP/1.0 200 OK\r\n\r\n{text}".encode())


def be_a_proxy(sock: socket.socket) -> None:
    reply(sock, "")
    reply(sock, "proxy")


class Site(TcpServer):
    """On port 80 of every address."""

    def __init__(self):
        super().__init__(lambda sock: reply(sock, sock.getsockname()[0]))

    def server_bind(self):
        self.socket.bind(("", 80))


def main() -> None:
    libc = ctypes.CDLL(None)
    with contextlib.ExitStack() as stack:
        home = stack.enter_context(open("/proc/self/ns/net")).fileno()
        assert libc.unshare(CLONE_NEWNET) == 0
        ip(f"link add far up type veth peer name near netns /proc/{os.getpid()}/fd/{home}")
        ip(*(f"address add {each}/24 dev far" for each in (PUBLIC, OTHER, PRIVATE)))
        stack.enter_context(Site())

        assert libc.setns(home, CLONE_NEWNET) == 0
        ip("link set lo up", "link set near up")
        ip(*(f"address add {each}/24 dev near" for each in (OWN, "10.0.0.1")))
        stack.enter_context(Site())
        places = {
            "resolver": stack.enter_context(Resolver(NAMES)).address,
            "proxy": stack.enter_context(TcpServer(be_a_proxy)).address,
        }
        as_a_user = ["unshare", "--map-user=1000", "--map-group=1000"]
        subprocess.run([*as_a_user, *(word.format(**places) for word in sys.argv[1:])], check=True)


if __name__ == "__main__":
    main()
