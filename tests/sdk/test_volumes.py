"""Tests volumes through E2B's SDKs: their files, their mounts, and a server that is killed."""

import contextlib
import io
import random
import signal
import subprocess
from collections.abc import Iterator
from pathlib import Path

import e2b
import pytest
from cli_support import PATIENCE_SECONDS, wait_until
from flavours import output
from node_support import PACKAGES, needs_node

pytestmark = pytest.mark.usefixtures("no_volumes")


@pytest.fixture
def no_volumes(server) -> Iterator[None]:
    yield
    if not server.process:
        server.start()
    server.kill_sandboxes()
    for volume in e2b.Volume.list():
        e2b.Volume.destroy(volume.volume_id)


def create(**mounts) -> e2b.Sandbox:
    return e2b.Sandbox.create(timeout=1200, volume_mounts={f"/{path}": each for path, each in mounts.items()})


def holders(server, name: str) -> list[dict]:
    return next(volume["holders"] for volume in server.command("volume", "ls") if volume["name"] == name)


def content(server, volume, method: str, route: str, body=None, token: str | None = None):
    headers = {"X-API-Key": None, "Authorization": f"Bearer {token or volume.token}"}
    return server.request(method, f"/volumecontent/{volume.volume_id}/{route}", body, headers)


def test_data_is_carried_across_sandboxes_and_a_killed_server(server):
    volume = e2b.Volume.create("data")
    volume.write_file("/in/first", "from the SDK\n")
    server.restart(signal.SIGKILL)

    first = create(data=volume)
    output(first, "echo from one >>/data/in/first")
    server.restart(signal.SIGKILL)
    assert first.get_info().volume_mounts == [{"name": "data", "path": "/data"}]
    with pytest.raises(e2b.SandboxException, match=f"409: .*{first.sandbox_id} writes it"):
        create(data="data")
    with pytest.raises(e2b.SandboxException, match="further writers"):
        first.fork()
    assert volume.read_file("/in/first") == "from the SDK\nfrom one\n"
    volume.write_file("/second", "meanwhile\n")
    assert output(first, "cat /data/second; echo unsynced >/data/third") == "meanwhile"
    first.kill()
    server.restart(signal.SIGKILL)

    readers = [create(mnt="data:ro") for _ in range(2)]
    assert {output(each, "cat /mnt/second /mnt/third") for each in readers} == {"meanwhile\nunsynced"}
    assert e2b.Volume.connect(volume.volume_id).read_file("/third") == "unsynced\n"
    with pytest.raises(e2b.VolumeException, match=r"409: .* reads it"):
        volume.write_file("/third", "no")
    with pytest.raises(e2b.VolumeException, match=r"409: .* reads it"):
        e2b.Volume.destroy(volume.volume_id)


def test_files_are_written_listed_changed_and_removed(sdk):
    volume = sdk.Volume.create("files")
    assert volume.list("/") == []
    made = volume.make_dir("a/b", uid=7, gid=8, mode=0o750, force=True)
    assert (made.path, made.type, made.uid, made.gid, made.mode) == ("/a/b", "directory", 7, 8, 0o750)
    assert volume.make_dir("/a/b", force=True).uid == 7
    with pytest.raises(e2b.VolumeException, match="409"):
        volume.make_dir("/a/b")
    with pytest.raises(e2b.NotFoundException):
        volume.make_dir("/x/y")

    large = random.Random(1).randbytes(5_000_001)
    written = volume.write_file("/a/é &?.bin", io.BytesIO(large), mode=0o600)
    assert (written.name, written.size, written.uid, written.mode) == ("é &?.bin", len(large), 1000, 0o600)
    with pytest.raises(e2b.VolumeException, match="409"):
        volume.write_file(written.path, "other", force=False)
    assert volume.read_file(written.path, format="bytes") == large
    assert volume.write_file(written.path, "").mode == 0o600
    assert volume.read_file(written.path) == ""

    changed = volume.update_metadata(written.path, uid=0, mode=0o444)
    assert (changed.uid, changed.gid, changed.mode) == (0, 1000, 0o444)
    assert volume.get_info(written.path) == changed
    assert [entry.path for entry in volume.list("/")] == ["/a"]
    assert [entry.path for entry in volume.list("/", depth=2)] == ["/a", "/a/b", written.path]
    with pytest.raises(e2b.VolumeException, match="top folder"):
        volume.remove("/a/..")
    volume.remove("/a")
    assert not volume.exists("/a")
    for call in (volume.read_file, volume.list, volume.remove, volume.update_metadata):
        with pytest.raises(e2b.NotFoundException):
            call("/a")

    assert [each.name for each in sdk.Volume.list()] == ["files"]
    assert sdk.Volume.destroy(volume.volume_id)
    assert not sdk.Volume.destroy(volume.volume_id)


def test_paths_and_symlinks_stay_in_the_volume():
    volume = e2b.Volume.create("links")
    sandbox = create(data=volume)
    output(sandbox, "cd /data; ln -s /etc absolute; ln -s ../../etc relative; ln -s /etc/passwd file")
    for path in ("/absolute/passwd", "/relative/passwd", "/file", "../../etc/passwd"):
        with pytest.raises(e2b.NotFoundException):
            volume.read_file(path)
    volume.write_file("../etc/passwd", "inside")
    volume.write_file("/relative/planted", "inside")
    assert (volume.read_file("/file"), volume.get_info("/file").target) == ("inside", "/etc/passwd")
    assert output(sandbox, "ls /data/etc; ls /etc | grep -c planted; grep -c ^root: /etc/passwd").split() == [
        "passwd",
        "planted",
        "0",
        "1",
    ]


def test_an_upload_that_breaks_off_or_does_not_fit_leaves_the_old_file(server):
    made = server.request("POST", "/volumes", {"name": "small", "sizeMB": 16}).expect(201).json()
    volume = e2b.Volume.connect(made["volumeID"])
    volume.write_file("/file", "old")
    path = f"/volumecontent/{volume.volume_id}/file?path=/file"
    headers = {"Authorization": f"Bearer {volume.token}", "Content-Length": str(9 << 20)}
    server.send("PUT", path, bytes(8 << 20), headers).close()
    audit = ("audit", "--json", "--kind", "volume")
    wait_until(lambda: b"was cancelled" in server.kiln.start(*audit).expect(0).out, "the upload has ended")
    content(server, volume, "PUT", "file?path=/file", bytes(17 << 20)).expect(507, "larger one")
    assert [(entry.name, volume.read_file(entry.path)) for entry in volume.list("/")] == [("file", "old")]


def test_owners_and_tokens_are_kept_apart(server):
    server.kiln.start("volume", "create", "mine").expect(0)
    mine = e2b.Volume.connect(e2b.Volume.list()[0].volume_id)
    key = server.add_key("other", "other")
    assert e2b.Volume.list(api_key=key) == []
    assert not e2b.Volume.destroy(mine.volume_id, api_key=key)
    with pytest.raises(e2b.SandboxException, match='no volume "mine"'):
        e2b.Sandbox.create(volume_mounts={"/data": "mine"}, api_key=key)

    theirs = e2b.Volume.create("mine", api_key=key)
    forged = theirs.token.partition(".")[0] + ".mine@default"
    for token in (theirs.token, forged, server.key, ".mine@default", "a.../..@.."):
        content(server, mine, "GET", "dir?path=/", token=token).expect(401)
    assert e2b.Volume.destroy(theirs.volume_id, api_key=key)
    content(server, theirs, "GET", "dir?path=/").expect(401)


def test_bad_requests_are_refused_by_name(server):
    volume = e2b.Volume.create("data")
    server.request("POST", "/volumes", {"name": "data"}).expect(409, "already")
    server.request("POST", "/volumes", {"name": "../x"}).expect(400, "not a volume name")
    server.request("POST", "/volumes", {"name": "x", "sizeMB": 1}).expect(400, "choose from 16")
    content(server, volume, "GET", "file").expect(400, "a path must be given")
    content(server, volume, "PUT", "file?path=a&mode=99999").expect(400, "mode must be")
    for mounts, words in [
        (["data"], "an array of objects"),
        ([{"name": "data"}], "a name and a path"),
        ([{"name": "data", "path": "data"}], "absolute path"),
        ([{"name": "data", "path": "/data"}] * 9, "at most 8"),
    ]:
        server.request("POST", "/kiln/v1/sandboxes", {"volumes": mounts}).expect(400, words)


def test_a_pause_keeps_its_volume_through_a_restart_and_a_snapshot_has_none(server):
    volume = e2b.Volume.create("data")
    created = server.command("create", "--volume", "data:/data", "--auto-resume", "--lifetime", "20m")
    assert created["volumes"] == [{"name": "data", "path": "/data", "read_only": False}]
    sandbox = e2b.Sandbox.connect(created["id"])
    output(sandbox, "echo shared >/data/note; echo own >note; echo memory >/dev/shm/note")
    snapshot = sandbox.create_snapshot()
    sandbox.pause()
    server.restart(signal.SIGKILL)

    assert [holder["paused"] for holder in holders(server, "data")] == [True]
    with pytest.raises(e2b.SandboxException, match=f"paused sandbox {sandbox.sandbox_id} writes it"):
        create(data=volume)
    assert volume.read_file("/note") == "shared\n"
    assert output(sandbox, "cat /dev/shm/note") == "memory"
    assert output(e2b.Sandbox.create(snapshot.snapshot_id), "cat note; ls -A /data") == "own"


def test_a_porter_makes_way_for_a_run_and_for_a_sandbox_that_needs_its_room(launch):
    with launch("--pool-min", "0", "--pool-max", "0", "--max-sandboxes", "1") as server:
        volume = e2b.Volume.create("data")
        path = f"/volumecontent/{volume.volume_id}/file?path=/note"
        headers = {"Authorization": f"Bearer {volume.token}", "Content-Length": "4"}
        with contextlib.closing(server.send("PUT", path, b"ke", headers)) as upload:
            wait_until(lambda: holders(server, "data"), "a porter has the volume")
            run = server.kiln.start_script("cat /data/note", "--volume", "data:/data")
            wait_until(lambda: len(holders(server, "data")) == 2, "the run waits for it")
            upload.send(b"pt")
            assert upload.getresponse().status == 201
        assert run.expect(0).out == b"kept"

        assert volume.exists("/note")
        server.create()
        assert holders(server, "data") == []


@needs_node
def test_javascript_sdk_carries_data_across_a_killed_server(server):
    script = Path(__file__).parent / "node/volumes.mjs"
    for phase in ("before", "after"):
        command = ["node", "--test-reporter=tap", "--test-force-exit", script, PACKAGES, "e2b", phase]
        done = subprocess.run(command, capture_output=True, text=True, timeout=3 * PATIENCE_SECONDS)
        print(done.stdout, done.stderr)
        assert done.returncode == 0
        assert "\n# pass 1\n" in done.stdout
        server.restart(signal.SIGKILL)


def test_a_write_does_not_wait_for_ever_for_the_download_that_feeds_it(server):
    volume = e2b.Volume.create("fed")
    volume.write_file("/large", bytes(64 << 20))
    wait_until(lambda: not holders(server, "fed"), "the porter that wrote has gone")
    pieces = volume.read_file("/large", format="stream")
    first = next(pieces)
    content(server, volume, "PUT", "file?path=/copy", b"x").expect(409, "is being read")
    assert len(first) + sum(map(len, pieces)) == 64 << 20
    volume.write_file("/copy", "x")
