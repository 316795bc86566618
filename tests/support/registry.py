"""Makes small OCI images, and serves them from Debian's docker-registry on loopback."""

import gzip
import hashlib
import io
import json
import re
import shutil
import subprocess
import tarfile
from pathlib import Path

from cli_support import hold_port, wait_until

OCI = "application/vnd.oci.image."
PROGRAMS = (
    "sh",
    "cat",
    "ls",
    "id",
    "stat",
    "mkdir",
    "rm",
    "mv",
    "ln",
    "chmod",
    "sleep",
    "touch",
    "true",
    "find",
)
ACCOUNTS = {
    "etc/passwd": b"root:x:0:0::/root:/bin/sh\napp:x:1234:1235::/home/app:/bin/sh\n",
    "etc/group": b"root:x:0:\napp:x:1235:\nstaff:x:50:\n",
}


def entry(name: str, content: bytes = b"", **fields) -> tuple[tarfile.TarInfo, bytes]:
    member = tarfile.TarInfo(name)
    member.size = len(content)
    for field, value in fields.items():
        setattr(member, field, value)
    return member, content


def folder(name: str, **fields) -> tuple[tarfile.TarInfo, bytes]:
    return entry(name, **{"type": tarfile.DIRTYPE, "mode": 0o755} | fields)


def symlink(name: str, target: str) -> tuple[tarfile.TarInfo, bytes]:
    return entry(name, type=tarfile.SYMTYPE, linkname=target)


def tar_of(*entries: tuple[tarfile.TarInfo, bytes]) -> bytes:
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w") as archive:
        for member, content in entries:
            archive.addfile(member, io.BytesIO(content))
    return out.getvalue()


def tiny_root(*more_programs: str) -> bytes:
    """A tarball with a shell and a few programs of this machine's, and the accounts root and app."""
    files = {
        f"usr/bin/{name}": shutil.which(name, path="/usr/bin:/usr/sbin") for name in PROGRAMS + more_programs
    }
    needed = subprocess.run(["ldd", *files.values()], capture_output=True, text=True, check=False).stdout
    files |= {path[1:]: path for path in re.findall(r"(/\S+) \(0x", needed)}
    return tar_of(
        folder("tmp", mode=0o1777),
        folder("root"),
        folder("home/app", uid=1234, gid=1235),
        symlink("bin", "usr/bin"),
        *(entry(name, content) for name, content in ACCOUNTS.items()),
        *(entry(name, Path(path).read_bytes(), mode=0o755) for name, path in files.items()),
    )


def sha256(content: bytes) -> str:
    return "sha256:" + hashlib.sha256(content).hexdigest()


def write_layout(path: Path, layers: list[bytes], tag="latest", architectures=("amd64",), **config) -> Path:
    """Adds an image to an OCI layout. With several architectures, only that for amd64 has the `config`."""

    def blob(content, kind, **more):
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        (path / "blobs" / sha256(content).replace(":", "/")).write_bytes(content)
        return {"mediaType": OCI + kind, "digest": sha256(content), "size": len(content), **more}

    def manifest(architecture):
        platform = {"os": "linux", "architecture": architecture}
        rootfs = {"type": "layers", "diff_ids": [sha256(layer) for layer in layers]}
        settings = {**platform, "rootfs": rootfs, "config": config if architecture == "amd64" else {}}
        packed = [blob(gzip.compress(layer, 1, mtime=0), "layer.v1.tar+gzip") for layer in layers]
        document = {"config": blob(settings, "config.v1+json"), "layers": packed}
        return blob(versioned("manifest.v1+json") | document, "manifest.v1+json", platform=platform)

    def versioned(kind):
        return {"schemaVersion": 2, "mediaType": OCI + kind}

    (path / "blobs/sha256").mkdir(parents=True, exist_ok=True)
    listed = [manifest(architecture) for architecture in architectures]
    if len(listed) > 1:
        listed = [blob(versioned("index.v1+json") | {"manifests": listed}, "index.v1+json")]
    listed[0]["annotations"] = {"org.opencontainers.image.ref.name": tag}
    index = path / "index.json"
    earlier = json.loads(index.read_text())["manifests"] if index.exists() else []
    index.write_text(json.dumps(versioned("index.v1+json") | {"manifests": earlier + listed}))
    (path / "oci-layout").write_text('{"imageLayoutVersion": "1.0.0"}')
    return path


def skopeo_copy(source: str, destination: str, *options: str) -> None:
    command = ["skopeo", "--insecure-policy", "copy", "--quiet", *options, source, destination]
    subprocess.run(command, check=True)


class Registry:
    """A context manager. `login` is "USER:PASSWORD", and `tls` the paths of a certificate and its key."""

    def __init__(self, scratch: Path, login: str = "", tls: tuple[Path, Path] | None = None):
        self.folder, self.login, self.pushes = scratch, login, 0
        self.folder.mkdir(exist_ok=True)
        self.holder = hold_port()
        self.port = self.holder.getsockname()[1]
        self.address = f"127.0.0.1:{self.port}"
        self.log = self.folder / "log"
        self.config = {"version": "0.1", "storage": {"filesystem": {"rootdirectory": str(scratch)}}}
        self.config["http"] = {"addr": self.address}
        if tls:
            self.config["http"]["tls"] = {"certificate": str(tls[0]), "key": str(tls[1])}
        if login:
            logins = self.folder / "logins"
            subprocess.run(
                ["htpasswd", "-cbB", logins, *login.split(":", 1)], check=True, capture_output=True
            )
            self.config["auth"] = {"htpasswd": {"realm": "test", "path": str(logins)}}

    def __enter__(self):
        (self.folder / "config.yml").write_text(json.dumps(self.config))
        with self.log.open("w") as log:
            command = ["docker-registry", "serve", self.folder / "config.yml"]
            self.process = subprocess.Popen(command, stdout=log, stderr=log)
        wait_until(
            lambda: "listening on" in self.log.read_text() or self.process.poll(), "the registry is up"
        )
        assert self.process.poll() is None, self.log.read_text()
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        self.holder.close()

    def push(self, name: str, layers: list[bytes], *options: str, **details) -> str:
        """Takes what write_layout does, and returns the image's full name."""
        self.pushes += 1
        layout = write_layout(self.folder / f"layout{self.pushes}", layers, **details)
        options += ("--all", "--dest-tls-verify=false", *(("--dest-creds", self.login) if self.login else ()))
        skopeo_copy(f"oci:{layout}:latest", f"docker://{self.address}/{name}", *options)
        return f"{self.address}/{name}"

    def pulls(self) -> int:
        """How many requests kiln has made."""
        return self.log.read_text().count('"" "kiln/')
