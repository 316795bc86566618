"""Images from registries, layouts, archives, other kilns and sandboxes."""

import base64
import contextlib
import gzip
import http.server
import json
import socketserver
import subprocess
import tarfile
from urllib.parse import parse_qs, urlsplit

import pytest
from build_support import Builder
from internet import Authority, Resolver, Serving, WebServer
from registry import Registry, entry, folder, sha256, skopeo_copy, tar_of, tiny_root, write_layout
from served import NO_POOL, Server

LAYERS = [
    tiny_root(),
    tar_of(*(entry(f"srv/{name}", b"low\n") for name in ("gone", "kept", "emptied/old", "remade/old"))),
    tar_of(
        entry("srv/.wh.gone"),
        entry("srv/emptied/new"),
        entry("srv/emptied/.wh..wh..opq"),
        entry("srv/.wh.remade"),
        folder("srv/remade", mode=0o705),
        entry("srv/twice", b"first\n"),
        entry("srv/twice", b"second\n", uid=1234, pax_headers={"SCHILY.xattr.user.note": "x"}),
        entry("srv/é" + "n" * 120, type=tarfile.LNKTYPE, linkname="srv/twice"),
    ),
]
CONFIG = {"Env": ["HUE=red=ish"], "User": "app", "WorkingDir": "/srv", "Cmd": ["sh"]}


def settings_of(builder, name="app") -> dict:
    return json.loads((builder.images / name / "image.json").read_text())


def test_every_form_of_an_image_comes_to_the_same_root(builder, tmp_path):
    layout = write_layout(tmp_path / "layout", LAYERS, **CONFIG)
    builder.image("import", "--tag", "app", layout)
    assert builder.lines("echo $HUE; id -u; pwd; ls -dA * */*; cat twice é*; stat -c %a remade") == [
        *("red=ish", "1234", "/srv", "emptied", "emptied/new", "kept", "remade", "twice", "é" + "n" * 120),
        *("second", "second", "705"),
    ]
    skopeo_copy(f"oci:{layout}:latest", f"oci-archive:{tmp_path}/oci.tar", "--dest-compress-format=zstd")
    skopeo_copy(f"oci:{layout}:latest", f"docker-archive:{tmp_path}/saved.tar:app:1")
    (tmp_path / "saved.tgz").write_bytes(gzip.compress((tmp_path / "saved.tar").read_bytes(), 1))
    with Registry(tmp_path / "registry") as registry:
        pulled = [
            registry.push("oci/many", LAYERS, architectures=("arm64", "amd64"), **CONFIG),
            "docker://" + registry.push("docker:v2", LAYERS, "--format=v2s2", **CONFIG),
        ]
        for source in (tmp_path / "oci.tar", tmp_path / "saved.tar", tmp_path / "saved.tgz", *pulled):
            builder.image("prune")
            assert "was up to date" in builder.image("import", "--tag", "app", source).err, source


def test_an_image_gets_what_a_container_would(builder, tmp_path):
    layers = [tiny_root(), *(tar_of(entry(f"srv/{number}")) for number in range(125))]
    layout = write_layout(tmp_path / "layout", layers, User="1001", WorkingDir="/in/no/layer")
    builder.image("import", "--tag", "app", layout)
    assert builder.lines("id -u; id -g; pwd; set /srv/*; echo $#", "--cold") == [
        "1001",
        "0",
        "/in/no/layer",
        "125",
    ]


def test_of_several_images_one_must_be_chosen(builder, tmp_path):
    for tag in ("red", "blue"):
        layout = write_layout(tmp_path / "layout", LAYERS[:1], tag, Env=[f"HUE={tag}"])
    write_layout(layout, LAYERS[:1], "arm", architectures=("arm64",))
    assert "--target one of: red blue" in builder.image("import", "-t", "app", layout, status=125).err
    assert "amd64" in builder.image("import", "-t", "app", "--target", "arm", layout, status=125).err
    builder.image("import", "-t", "app", "--target", "blue", layout)
    assert settings_of(builder)["env"] == ["HUE=blue"]


def test_a_tag_is_asked_for_again_only_with_pull(builder, tmp_path):
    with Registry(tmp_path / "registry") as registry:
        name = registry.push("app", LAYERS[:1], Env=["AGE=old"])
        builder.image("import", "-t", "app", name)
        registry.push("app", LAYERS[:1], Env=["AGE=new"])
        assert "was up to date" in builder.image("import", "-t", "app", name).err
        assert "fetching layer" not in builder.image("import", "-t", "app", "--pull", name).err
        assert settings_of(builder)["env"] == ["AGE=new"]
        assert "answers 404" in builder.image("import", "-t", "app", f"{name}:other", status=125).err


def test_a_private_registry_needs_its_authority_and_a_login(builder, tmp_path):
    authority = Authority(tmp_path)
    authority.context_for("private.test")
    tls = (tmp_path / "private.test.pem", tmp_path / "private.test.key")
    with Resolver() as resolver, Registry(tmp_path / "registry", "ann:pass:word", tls) as registry:
        registry.push("app", LAYERS[:1])
        host = f"private.test:{registry.port}"
        words = ["import", "-t", "app", "--resolver", resolver.address, f"{host}/app"]
        assert "certificate" in builder.image(*words, status=125).err
        words += ["--ca-file", authority.certificate]
        assert "wants another login" in builder.image(*words, status=125).err
        login = {"auth": base64.b64encode(b"ann:pass:word").decode()}
        builder.write({"../logins.json": json.dumps({"auths": {f"https://{host}/v1/": login}})})
        builder.image(*words)
        wrong = {"auth": base64.b64encode(b"bob:other").decode()}
        logins = {f"{host}/ap": wrong, f"{host}/other": wrong, host: wrong, f"{host}/app": login}
        builder.write({"../logins.json": json.dumps({"auths": logins})})
        builder.image(*words)
    assert builder.names() == ["app", "base"]


def test_a_registry_without_tls_has_to_be_allowed_unless_it_is_named_as_loopback(builder, tmp_path):
    with Resolver() as resolver, Registry(tmp_path / "registry") as registry:
        registry.push("app", LAYERS[:1])
        words = ["import", "-t", "app", "--resolver", resolver.address, f"plain.test:{registry.port}/app"]
        builder.image(*words, status=125)
        assert registry.pulls() == 0
        builder.image(*words, "--plain-http")
        assert registry.pulls() > 0


class Hub(Serving, socketserver.ThreadingTCPServer):
    """As public registries do, it gives out tokens, and redirects to another server for blobs."""

    def __init__(self, manifest: bytes, store: str):
        super().__init__(("127.0.0.1", 0), HubHandler)
        self.manifest, self.store = manifest, store


class HubHandler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        url, status, headers, body = urlsplit(self.path), 200, {}, self.server.manifest
        if url.path == "/token":
            is_right = parse_qs(url.query) == {"service": ["the hub"], "scope": ["repository:a/b:pull"]}
            body = json.dumps({"token": "right" if is_right else "wrong"}).encode()
        elif self.headers["Authorization"] != "Bearer right":
            challenge = f'Bearer realm="http://{self.server.address}/token",service="the hub",scope="x"'
            status, headers = 401, {"WWW-Authenticate": challenge}
        elif "/blobs/" in url.path:
            status, headers = 307, {"Location": f"http://{self.server.store}/{url.path[-64:]}"}
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def test_a_token_is_fetched_and_never_follows_a_redirect(builder, tmp_path):
    layout = write_layout(tmp_path / "layout", LAYERS[:1])
    digest = json.loads((layout / "index.json").read_text())["manifests"][0]["digest"]
    manifest = (layout / "blobs" / digest.replace(":", "/")).read_bytes()
    with WebServer(folder=layout / "blobs/sha256") as store, Hub(manifest, store.address) as hub:
        builder.image("import", "-t", "app", f"{hub.address}/a/b@{digest}")
        lied = builder.image("import", "-t", "app", f"{hub.address}/a/b@{sha256(b'other')}", status=125)
    assert "its manifest is damaged or has changed" in lied.err
    assert [request.headers["Authorization"] for request in store.requests] == [None, None]


@pytest.fixture
def other(tmp_path, images):
    (tmp_path / "other").mkdir()
    with contextlib.closing(Builder(tmp_path / "other", images)) as driver:
        yield driver


def test_an_export_is_all_that_another_kiln_needs(builder, other):
    builder.build("FROM tiny\nENV HUE=red\nRUN echo built >/note\n", "--memory", "256M")
    builder.image("export", "app", other.folder / "app.kiln")
    other.image("import", "--tag", "app", "app.kiln")
    assert other.lines("cat /note; echo $HUE") == ["built", "red"]
    assert settings_of(other)["memory_bytes"] == 256 << 20

    unpacked = subprocess.run(["bsdcat", other.folder / "app.kiln"], capture_output=True, check=True).stdout
    damaged = {
        "its root.img is damaged": unpacked.replace(b"hsqs", b"hsqz", 1),
        "its image.json is damaged": unpacked.replace(b"HUE=red", b"HUE=rod"),
        "use a newer kiln": unpacked.replace(b'"format": 1', b'"format": 9'),
        "damaged, or no tar": unpacked[: len(unpacked) // 2],
    }
    for words, content in damaged.items():
        other.write({"bad.kiln": content})
        assert words in other.image("import", "--tag", "bad", "bad.kiln", status=125).err


@pytest.fixture
def server(builder, tmp_path):
    """Has the builder's images, and shares its home with it."""
    (tmp_path / "served").mkdir()
    with contextlib.closing(Server(tmp_path / "served", *NO_POOL)) as served:
        served.kiln.env["KILN_IMAGES"] = str(builder.images)
        builder.env = served.kiln.env
        served.start()
        yield served
        served.finish()


def test_a_sandbox_is_committed_while_it_runs_and_outlives_its_image(builder, server):
    builder.build("FROM base\nENV HUE=red\nCMD echo started >>starts\nHEALTHCHECK CMD test -s starts\n")
    sandbox = builder.start("create", "--image", "app").expect(0).out.decode().strip()

    def inside(script):
        return builder.start("exec", sandbox, "--", "sh", "-ec", script).expect(0).out

    inside("echo kept >note; sudo rm /usr/bin/git; sudo mv /usr/share/nano /opt/moved")
    builder.image("commit", "--tag", "running", "--start", "none", sandbox)
    assert json.loads(builder.start("ls", "--snapshots", "--json").expect(0).out) == []
    builder.image("rm", "app")
    inside("echo more >>note")
    builder.start("pause", sandbox).expect(0)
    builder.image("commit", "--tag", "paused", "--start", "none", "--ready", "none", sandbox)
    builder.start("resume", sandbox).expect(0)
    assert inside("cat note") == b"kept\nmore\n"
    builder.start("kill", sandbox).expect(0)

    script = (
        "cat note starts; echo $HUE; test ! -e /usr/bin/git -a ! -e /usr/share/nano -a -f /opt/moved/c.nanorc"
    )
    assert builder.lines(script, image="running") == ["kept", "started", "red"]
    assert builder.lines(script, image="paused") == ["kept", "more", "started", "red"]
