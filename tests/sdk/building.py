"""What the tests of templates share: builds through the SDK, and the routes beneath them."""

import io
import tarfile
from pathlib import Path

import e2b
from cli_support import wait_until
from served import Server

HASH = "ab" * 32


def build(sdk, template, name: str, **options) -> tuple[e2b.BuildInfo, list[str]]:
    """Also returns the lines of its log."""
    lines: list[str] = []
    info = sdk.Template.build(
        template, name, on_build_logs=lambda entry: lines.append(entry.message), **options
    )
    return info, lines


def outcome(info: e2b.BuildInfo):
    wait_until(
        lambda: e2b.Template.get_build_status(info).status in ("ready", "error"), "the build has ended"
    )
    return e2b.Template.get_build_status(info)


def await_line(info: e2b.BuildInfo, line: str) -> None:
    def is_logged() -> bool:
        status = e2b.Template.get_build_status(info)
        assert status.status == "building", status
        return line in [entry.message for entry in status.log_entries]

    wait_until(is_logged, f"the build's log has {line!r}")


def context(folder: Path, files: dict[str, str]) -> e2b.Template:
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return e2b.Template(file_context_path=folder)


def names_in(server: Server, folder: str) -> set[str]:
    """Of what the server keeps in one of its folders for builds."""
    return {path.name for path in (server.home / "built" / folder).glob("[!.]*")}


def archive(members: dict[str, bytes], mode: str = "w:gz") -> bytes:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode=mode) as tar:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return packed.getvalue()


class Asked:
    """A build that has been asked for and not started."""

    def __init__(self, server: Server, name: str, key: str | None = None, **fields) -> None:
        self.server, self.headers = server, {"X-API-Key": key or server.key}
        reply = self.request("POST", "/v3/templates", {"name": name} | fields).expect(202).json()
        self.template, self.id, self.tags = reply["templateID"], reply["buildID"], reply["tags"]
        self.path = f"/templates/{self.template}/builds/{self.id}"

    def request(self, method: str, path: str, body=None):
        return self.server.request(method, path, body, self.headers)

    def start(self, **body):
        return self.request("POST", f"/v2{self.path}", body)

    def status(self, query: str = "") -> dict:
        return self.request("GET", f"{self.path}/status{query}").expect(200).json()

    def outcome(self) -> dict:
        wait_until(lambda: self.status()["status"] in ("ready", "error"), "the build has ended")
        return self.status()

    def link(self, digest: str = HASH) -> dict:
        return self.request("GET", f"/templates/{self.template}/files/{digest}").expect(201).json()

    def put(self, url: str, body):
        assert url.startswith(self.server.url + "/")
        return self.server.request("PUT", url.removeprefix(self.server.url), body, {"X-API-Key": None})
