"""Runs `kiln serve` for tests, in a home of its own, and speaks plain HTTP to it."""

import base64
import contextlib
import http.client
import json
import os
import re
import signal
import socket
import sqlite3
import ssl
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from cli_support import BUILD, PATIENCE_SECONDS, Kiln, Process, hold_port, wait_until

BASE_ONLY = ("--templates", "base")
NO_POOL = ("--pool-min", "0", "--pool-max", "0")
SANITIZED = BUILD / "asan/kiln"
SANITIZER_REPORT = re.compile(r"\w+Sanitizer|:\d+:\d+: runtime error: ")


def images_folder() -> Path:
    """The user's own, so that the image is built once while each test has a home of its own."""
    data = os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share"
    home = os.environ.get("KILN_HOME") or Path(data, "kiln")
    return Path(os.environ.get("KILN_IMAGES") or Path(home, "images")).absolute()


@dataclass
class Reply:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    def json(self) -> Any:
        return json.loads(self.body)

    def lines(self) -> list[dict]:
        return [json.loads(line) for line in self.body.splitlines()]

    def printed(self) -> bytes:
        """The output in a job's events."""
        return b"".join(base64.b64decode(event.get("data", "")) for event in self.lines())

    def expect(self, status: int, words: str = "") -> "Reply":
        assert self.status == status, f"{self.status} is not {status}: {self.body[:2000]!r}"
        assert re.search(words.encode(), self.body), f"{words!r} is not in {self.body[:2000]!r}"
        return self


class Server:
    """A server and its home. `kiln` runs other subcommands in that home."""

    def __init__(self, scratch: Path, *options: str | Path, program: Path = SANITIZED) -> None:
        self.kiln = Kiln(scratch, images_folder())
        self.kiln.env = {k: v for k, v in self.kiln.env.items() if k not in ("KILN_URL", "KILN_API_KEY")}
        self.kiln.env["XDG_CONFIG_HOME"] = str(scratch / "config")
        self.home, self.log_file = self.kiln.home, scratch / "server.log"
        self.program, self.options = program, options
        self.process: subprocess.Popen | None = None
        self.host, self.port = "127.0.0.1", 0
        self.through: tuple[str, ...] = ()  # a command that becomes the server, such as nsenter
        self.other_keys: list[str] = []
        self.held_ports = contextlib.ExitStack()

    def log(self) -> str:
        """What all of this home's servers have printed."""
        return self.log_file.read_text(errors="replace")

    def start(self) -> None:
        """Returns once it serves. A later start takes the port of the first."""
        if not self.port and not self.through and self.host == "127.0.0.1":
            self.port = self.held_ports.enter_context(hold_port()).getsockname()[1]
        listen = f"{self.host}:{self.port}"
        command = [*self.through, self.program, "serve", "--listen", listen, *BASE_ONLY, *self.options]
        with self.log_file.open("ab") as log:
            self.process = subprocess.Popen(
                command, env=self.kiln.env, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        wait_until(self.announcement, "the server serves")
        announced = self.announcement()
        self.url, self.certificate = announced["url"], announced.get("certificate")
        self.port = urlsplit(self.url).port
        self.key = (self.home / "api-key").read_text().strip()

    def announcement(self) -> dict | None:
        assert self.process.poll() is None, f"the server has exited:\n{self.log()}"
        with contextlib.suppress(FileNotFoundError):
            announced = json.loads((self.home / "server.json").read_text())
            return announced if announced["pid"] == self.process.pid else None
        return None

    def stop(self, number: int = signal.SIGTERM) -> None:
        """Leaves the sandboxes running. Pass SIGKILL for a crash."""
        self.process.send_signal(number)
        status, self.process = self.process.wait(PATIENCE_SECONDS), None
        assert status == (-number if number == signal.SIGKILL else 0), self.log()
        assert not SANITIZER_REPORT.search(self.log()), self.log()

    def restart(self, number: int = signal.SIGKILL) -> None:
        self.stop(number)
        self.start()

    def command(self, *args: str) -> Any:
        """Runs a subcommand with --json, and returns what it printed."""
        return json.loads(self.kiln.start(*args, "--json").expect(0).out)

    def variables(self) -> dict[str, str]:
        """The environment that points clients here."""
        return self.command("env")

    def environment(self) -> dict[str, str]:
        """A client's whole environment. No proxy and no setting of the user's may lead it elsewhere."""
        foreign = re.compile(r"E2B_|.*_PROXY$", re.IGNORECASE)
        own = {name: value for name, value in self.kiln.env.items() if not foreign.match(name)}
        return own | {"NO_UPDATE_NOTIFIER": "1"} | self.variables()

    def add_key(self, name: str, owner: str) -> str:
        self.other_keys.append(self.command("key", "create", name, "--owner", owner)["key"])
        return self.other_keys[-1]

    def connect(self) -> http.client.HTTPConnection:
        host = urlsplit(self.url).hostname
        if self.url.startswith("https:"):
            context = ssl.create_default_context(cafile=self.certificate)
            return http.client.HTTPSConnection(host, self.port, timeout=PATIENCE_SECONDS, context=context)
        return http.client.HTTPConnection(host, self.port, timeout=PATIENCE_SECONDS)

    def dial(self) -> socket.socket:
        """For bytes that no HTTP client would send."""
        return socket.create_connection((self.host, self.port), PATIENCE_SECONDS)

    def send(self, method: str, path: str, body: Any = None, headers: dict | None = None):
        """Returns the connection, on which the reply is still to be read.

        A dict or list goes as JSON. The first key goes along, unless X-API-Key is another or None."""
        given = {"X-API-Key": self.key}
        if isinstance(body, dict | list):
            body, given["Content-Type"] = json.dumps(body).encode(), "application/json"
        connection = self.connect()
        given = {name: value for name, value in (given | (headers or {})).items() if value is not None}
        connection.request(method, path, body, given)
        return connection

    @contextlib.contextmanager
    def stream(self, *args, **options) -> Iterator[http.client.HTTPResponse]:
        """Takes what `send` takes."""
        with contextlib.closing(self.send(*args, **options)) as connection, connection.getresponse() as reply:
            yield reply

    def request(self, *args, **options) -> Reply:
        """Takes what `send` takes."""
        with self.stream(*args, **options) as reply:
            return Reply(reply.status, reply.headers, reply.read())

    @contextlib.contextmanager
    def locked_database(self) -> Iterator[None]:
        with contextlib.closing(sqlite3.connect(self.home / "kiln.db", timeout=60)) as database:
            database.execute("BEGIN IMMEDIATE")
            yield

    def status(self) -> dict:
        return self.request("GET", "/kiln/v1/status").expect(200).json()

    def create(self, **fields) -> str:
        """Returns the id of a sandbox made by kiln's own route. Its lifetime outlasts any test."""
        body = {"lifetime_ms": 1_200_000} | fields
        return self.request("POST", "/kiln/v1/sandboxes", body).expect(201).json()["id"]

    def kill_sandboxes(self) -> None:
        for key in [self.key, *self.other_keys]:
            headers = {"X-API-Key": key}
            for sandbox in self.request("GET", "/kiln/v1/sandboxes", headers=headers).expect(200).json():
                self.request("DELETE", f"/sandboxes/{sandbox['id']}", headers=headers)

    def keepers(self) -> list[Process]:
        """Those of this home's VMs. They outlive their parent, so they are known by their open files."""
        found = []
        for process in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if (process / "comm").read_text() == "kiln-keeper\n" and any(
                    Path(os.readlink(fd)).is_relative_to(self.home) for fd in (process / "fd").iterdir()
                ):
                    found.append(Process(int(process.name)))
        return found

    def finish(self) -> None:
        """Ends all sandboxes and the server, which must exit cleanly and leave nothing."""
        if not self.process:
            self.start()
        assert self.process.poll() is None, f"the server has died:\n{self.log()}"
        self.kill_sandboxes()
        self.stop()
        wait_until(lambda: not self.keepers(), "no VM is left")
        assert self.kiln.sandboxes() == []
        assert not (self.home / "server.json").exists()

    def close(self) -> None:
        """Removes what a failure has left."""
        if self.process:
            self.process.kill()
            self.process.wait()
        for keeper in self.keepers():
            with contextlib.suppress(ProcessLookupError):
                keeper.send(signal.SIGKILL)
        self.kiln.close()
        self.held_ports.close()


@contextlib.contextmanager
def serving(scratch: Path, *options: str | Path, program: Path = SANITIZED) -> Iterator[Server]:
    """`scratch` is an empty folder, and `options` are those of `kiln serve`."""
    with contextlib.closing(Server(scratch, *options, program=program)) as server:
        server.start()
        yield server
        server.finish()
