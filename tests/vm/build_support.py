"""Drives `kiln image` with an images folder of the test's own."""

import contextlib
import re
from pathlib import Path

import pytest
from cli_support import Kiln, Running
from registry import tiny_root


class Builder(Kiln):
    """Has the user's kernels and base image, and `root.tar` for a tiny one."""

    def __init__(self, scratch: Path, images: Path) -> None:
        self.images = scratch / "images"
        self.images.mkdir()
        for name in (".kernels", "base"):
            (self.images / name).symlink_to(images / name)
        super().__init__(scratch, self.images)
        self.env["REGISTRY_AUTH_FILE"] = str(scratch / "logins.json")
        self.write({"root.tar": tiny_root(), "../logins.json": "{}"})

    def write(self, files: dict[str, str | bytes]) -> None:
        for name, content in files.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())

    def image(self, *words: str | Path, status: int = 0) -> Running:
        return self.start("image", *words).expect(status)

    def start_build(self, dockerfile: str | bytes, *options: str, tag: str = "app") -> Running:
        """Of the folder `context`, with the image `tiny` at hand."""
        if not (self.images / "tiny").exists():
            self.image("import", "--tag", "tiny", "root.tar")
        self.write({"context/Dockerfile": dockerfile})
        return self.start("image", "build", "--tag", tag, "--cpus", "1", *options, "context")

    def build(self, dockerfile: str | bytes, *options: str, tag: str = "app", status: int = 0) -> str:
        """Returns the log."""
        return self.start_build(dockerfile, *options, tag=tag).expect(status).err

    def lines(self, script: str, *options: str, image: str = "app") -> list[str]:
        done = self.start("run", "--image", image, *options, "--", "/bin/sh", "-ec", script).expect(0)
        return done.out.decode().splitlines()

    def names(self) -> list[str]:
        return sorted(path.name for path in self.images.iterdir() if not path.name.startswith("."))


def ran(log: str) -> list[str]:
    """The steps of a log that changed files, and were not cached."""
    return re.findall(r"^\[\d+/\d+\] ((?i:RUN|COPY|ADD) .*)\n(?!  cached)", log, re.MULTILINE)


@pytest.fixture
def builder(tmp_path: Path, images: Path):
    """Also checks that neither a sandbox's files nor a build's are left."""
    with contextlib.closing(Builder(tmp_path, images)) as driver:
        yield driver
        assert driver.sandboxes() == []
        assert list(driver.images.glob(".drafts/*")) == []
