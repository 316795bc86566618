"""A few hosts on loopback, and a server whose ceiling lets sandboxes reach most of them."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import e2b
from internet import Authority, Resolver, TcpServer, WebServer, echo


@dataclass
class World:
    resolver: Resolver
    authority: Authority
    web: WebServer  # at ok.test and also.test; and at beyond.test, which the ceiling lacks
    api: WebServer  # over HTTPS, at api.test, vault.test and all below wild.test
    echo: TcpServer  # at ok.test

    def options(self) -> list[str]:
        """For `kiln serve`."""
        rules = ["ok.test", "also.test", "api.test", "vault.test", "*.wild.test", "127.0.0.1"]
        trust = ["--ca-file", str(self.authority.certificate)]
        return ["--allow", ",".join(rules), "--resolver", self.resolver.address, *trust]

    def get(self, sandbox, host: str) -> str:
        """What the web server answers, or else what the caller is told."""
        return attempt(sandbox, f"curl -sS http://{host}:{self.web.port}/")

    def curl(self, host: str, *options: str) -> str:
        return f"curl -sSf {' '.join(options)} https://{host}:{self.api.port}/"

    def headers(self, sandbox, host: str, *options: str):
        """Those that the HTTPS server gets, whoever signed the certificate that the guest sees."""
        assert attempt(sandbox, self.curl(host, "--insecure", *options)) == "hello"
        return self.api.requests[-1].headers


def attempt(sandbox, command: str) -> str:
    try:
        return sandbox.commands.run(command).stdout
    except e2b.CommandExitException as failure:
        return failure.stderr


def header_rules(host: str, **headers: str) -> dict:
    return {host: [{"transform": {"headers": headers}}]}


@contextlib.contextmanager
def make_world(folder: Path) -> Iterator[World]:
    authority = Authority(folder)
    tls = authority.context_for("api.test", "vault.test", "*.wild.test")
    with Resolver() as resolver, WebServer() as web, WebServer(tls=tls) as api, TcpServer(echo) as echoes:
        yield World(resolver, authority, web, api, echoes)
