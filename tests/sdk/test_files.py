"""Tests files, watches and signed URLs through the Python SDK."""

import hashlib
import io
import random
import uuid
from datetime import UTC, datetime, timedelta

import e2b
import pytest
from cli_support import wait_until
from e2b import FileType
from flavours import output
from served import Reply

NOISE = random.Random(1).randbytes(300_000)
ODD_NAMES = ["отчёт 表 +%20#.txt", 'say "hi"; x=1&y', "-rf", "back\\slash", "$(id) `id`"]


@pytest.fixture
def top(sbx) -> str:
    """An empty folder."""
    path = f"/home/user/{uuid.uuid4().hex}"
    assert sbx.files.make_dir(path)
    return path


def fetch(server, method: str, url: str, body=None, headers=None) -> Reply:
    """As a browser would, with no key and no token."""
    assert url.startswith(server.url)
    return server.request(method, url.removeprefix(server.url), body, {"X-API-Key": None} | (headers or {}))


def test_written_file_gets_its_folders_and_is_described(sbx, top):
    written = sbx.files.write(f"{top}/a/b/note.txt", "héllo\r\n")
    assert (written.name, written.type, written.path) == ("note.txt", FileType.FILE, f"{top}/a/b/note.txt")
    assert sbx.files.read(written.path) == "héllo\r\n"
    info = sbx.files.get_info(written.path)
    assert (info.name, info.path, info.type, info.size) == ("note.txt", written.path, FileType.FILE, 8)
    assert (info.mode, info.permissions, info.owner, info.group) == (0o644, "-rw-r--r--", "user", "user")
    assert (info.symlink_target, info.metadata) == (None, None)
    assert abs(info.modified_time - datetime.now(UTC)) < timedelta(minutes=5)
    folder = sbx.files.get_info(f"{top}/a")
    assert (folder.type, folder.permissions, folder.owner) == (FileType.DIR, "drwxr-xr-x", "user")


def test_paths_start_from_the_users_home(sbx):
    assert sbx.files.write("near", "1").path == "/home/user/near"
    assert sbx.files.write("~/x/../near", "2", user="root").path == "/root/near"
    assert (sbx.files.read("~/near"), sbx.files.read("./near", user="root")) == ("1", "2")
    assert sbx.files.get_info("near", user="root").owner == "root"


def test_unknown_user_is_refused_by_name(sbx):
    for call in (sbx.files.read, sbx.files.list):
        with pytest.raises(e2b.AuthenticationException, match="zed"):
            call("/etc", user="zed")


def test_files_of_others_are_out_of_the_users_reach(sbx):
    with pytest.raises(e2b.SandboxException, match=r"/etc/shadow.*ermission denied"):
        sbx.files.read("/etc/shadow")
    with pytest.raises(e2b.SandboxException, match=r"/etc/mine.*ermission denied"):
        sbx.files.write("/etc/mine", "x")
    assert sbx.files.read("/etc/shadow", user="root").startswith("root:")


@pytest.mark.parametrize("options", [{}, {"use_octet_stream": True}, {"gzip": True}], ids=str)
def test_bytes_come_back_unchanged(sbx, top, options):
    sbx.files.write(f"{top}/noise", NOISE, **options)
    assert sbx.files.read(f"{top}/noise", format="bytes", gzip="gzip" in options) == NOISE


@pytest.mark.parametrize("gzip", [False, True], ids=["plain", "gzip"])
def test_streams_go_in_and_out(sdk, sbx, top, gzip):
    sbx.files.write(f"{top}/file", io.BytesIO(NOISE), gzip=gzip)
    sbx.files.write(f"{top}/chunks", sdk.chunks([NOISE, b"", bytes(3_000_000)]), gzip=gzip)
    assert sdk.read_stream(sbx, f"{top}/file") == NOISE
    assert sdk.read_stream(sbx, f"{top}/chunks") == NOISE + bytes(3_000_000)


def test_large_download_is_undamaged(shared):
    digest = output(shared, "head -c 24M /dev/urandom | tee big | md5sum", timeout=0).split()[0]
    received = hashlib.md5()
    for chunk in shared.files.read("big", format="stream"):
        received.update(chunk)
    assert received.hexdigest() == digest
    shared.files.remove("big")


def test_empty_files_are_read_and_written(sbx, top):
    sbx.commands.run(": > nil", cwd=top)
    assert sbx.files.read(f"{top}/nil", format="bytes") == b""
    for options in ({}, {"use_octet_stream": True}):
        sbx.files.write(f"{top}/nil", "something")
        sbx.files.write(f"{top}/nil", b"", **options)
        assert sbx.files.get_info(f"{top}/nil").size == 0


def test_file_whose_size_is_unknown_is_read_whole(sbx):
    assert sbx.files.read("/proc/version") == output(sbx, "cat /proc/version") + "\n"


def test_odd_names_stay_as_they_are(sbx, top):
    for name in ODD_NAMES:
        assert sbx.files.write(f"{top}/one/{name}", name).name == name
    sbx.files.write_files([{"path": f"{top}/many/{name}", "data": name} for name in ODD_NAMES])
    for folder in (f"{top}/one", f"{top}/many"):
        assert [entry.name for entry in sbx.files.list(folder)] == sorted(ODD_NAMES)
        assert [sbx.files.read(f"{folder}/{name}") for name in ODD_NAMES] == ODD_NAMES


def test_many_files_are_written_in_one_call(sbx, top):
    files = [{"path": f"{top}/{n % 3}/{n}", "data": NOISE[: n * n * 300]} for n in range(30)]
    assert [written.path for written in sbx.files.write_files(files)] == [file["path"] for file in files]
    for file in files[::7]:
        assert sbx.files.read(file["path"], format="bytes") == file["data"]


def test_overwriting_keeps_the_mode(sbx, top):
    sbx.commands.run("echo old words > tool; chmod 750 tool", cwd=top)
    sbx.files.write(f"{top}/tool", "echo new")
    assert output(sbx, "./tool; stat -c %a tool", cwd=top) == "new\n750"


def test_metadata_follows_a_file_until_it_is_overwritten(sbx, top):
    metadata = {"author": "Ada L.", "stage": "a=b; c"}
    assert sbx.files.write(f"{top}/a", "x", metadata=metadata | {"UP": "Kept"}).metadata["up"] == "Kept"
    assert sbx.files.write(f"{top}/a", "x", metadata=metadata, gzip=True).metadata == metadata
    assert sbx.files.rename(f"{top}/a", f"{top}/b").metadata == metadata
    assert [entry.metadata for entry in sbx.files.list(top)] == [metadata]
    script = "import os; print(os.getxattr('b', 'user.e2b.author')); os.setxattr('b', 'user.e2b.n', b'1')"
    assert output(sbx, f'python3 -c "{script}"', cwd=top) == "b'Ada L.'"
    assert sbx.files.get_info(f"{top}/b").metadata == metadata | {"n": "1"}
    sbx.files.write(f"{top}/b", "y")
    assert sbx.files.get_info(f"{top}/b").metadata is None


def test_listing_is_sorted_and_as_deep_as_asked(sbx, top):
    sbx.commands.run("mkdir -p b/d/e a; touch c b/f .hidden a-z a/y", cwd=top)

    def paths(depth):
        return [entry.path.removeprefix(f"{top}/") for entry in sbx.files.list(top, depth=depth)]

    assert paths(1) == paths(None) == [".hidden", "a", "a-z", "b", "c"]
    assert paths(2) == [".hidden", "a", "a/y", "a-z", "b", "b/d", "b/f", "c"]
    assert "b/d/e" in paths(3)
    assert sbx.files.list(f"{top}/b/d/e") == []


def test_long_listing_is_whole(sbx, top):
    sbx.commands.run("seq 1200 | xargs touch", cwd=top)
    assert {entry.name for entry in sbx.files.list(top)} == {str(n) for n in range(1, 1201)}


def test_symlinks_are_shown_as_such_and_followed(sbx, top):
    sbx.commands.run("mkdir d; echo x > d/f; ln -s d/f to-f; ln -s d to-d; ln -s gone to-none", cwd=top)
    links = {entry.name: entry for entry in sbx.files.list(top) if entry.type == FileType.SYMLINK}
    targets = {name: link.symlink_target_type for name, link in links.items()}
    assert targets == {"to-d": FileType.DIR, "to-f": FileType.FILE, "to-none": None}
    assert sbx.files.get_info(f"{top}/to-f").symlink_target == f"{top}/d/f"
    assert [entry.path for entry in sbx.files.list(f"{top}/to-d")] == [f"{top}/to-d/f"]
    sbx.files.write(f"{top}/to-f", "through")
    sbx.files.remove(f"{top}/to-d")
    assert sbx.files.read(f"{top}/d/f") == sbx.files.read(f"{top}/to-f") == "through"


def test_folders_are_made_moved_and_removed(sbx, top):
    assert sbx.files.make_dir(f"{top}/a/b")
    assert not sbx.files.make_dir(f"{top}/a/b")
    moved = sbx.files.rename(f"{top}/a", f"{top}/new/parent/c")
    assert (moved.name, moved.path, moved.type) == ("c", f"{top}/new/parent/c", FileType.DIR)
    assert sbx.files.exists(f"{top}/new/parent/c/b")
    assert not sbx.files.exists(f"{top}/a")
    sbx.files.remove(f"{top}/new")
    sbx.files.remove(f"{top}/new")
    assert sbx.files.list(top) == []


def test_missing_path_is_not_found_and_named(sdk, sbx):
    files = sbx.files
    calls = [files.read, files.get_info, files.list, lambda path: files.rename(path, "other")]
    for call in [*calls, lambda path: sdk.read_stream(sbx, path), lambda path: sdk.watch(sbx, path)]:
        with pytest.raises(e2b.FileNotFoundException, match="nowhere"):
            call("nowhere")


def test_file_and_folder_are_not_taken_for_each_other(sdk, sbx, top):
    file = sbx.files.write(f"{top}/file", "kept").path
    for call in (
        lambda: sbx.files.read(top),
        lambda: sbx.files.write(top, "x"),
        lambda: sbx.files.write(f"{file}/below", "x"),
        lambda: sbx.files.list(file),
        lambda: sbx.files.make_dir(file),
        lambda: sdk.watch(sbx, file),
    ):
        with pytest.raises(e2b.InvalidArgumentException, match=top):
            call()
    assert not sbx.files.exists(f"{file}/below")
    assert sbx.files.read(file) == "kept"


def test_watch_tells_of_each_kind_of_change_in_its_own_folder(sdk, sbx, top):
    sbx.files.make_dir(f"{top}/below")
    watch = sdk.watch(sbx, top)
    sbx.commands.run("touch below/unseen; echo x > a; chmod 600 a; mv a b; rm b", cwd=top)
    watch.expect("remove", "b")
    watch.handle.stop()
    assert [(event.type.value, event.name) for event in watch.events] == [
        ("create", "a"),
        ("write", "a"),
        ("chmod", "a"),
        ("rename", "a"),
        ("create", "b"),
        ("remove", "b"),
    ]


def test_recursive_watch_follows_new_folders_and_describes_entries(sdk, sbx, top):
    watch = sdk.watch(sbx, top, recursive=True, include_entry=True, allow_network_mounts=True)
    sbx.files.make_dir(f"{top}/new")
    assert watch.expect("create", "new").entry.type == FileType.DIR
    sbx.files.write(f"{top}/new/note", "x")
    entry = watch.expect("write", "new/note").entry
    assert (entry.name, entry.path, entry.type) == ("note", f"{top}/new/note", FileType.FILE)
    watch.handle.stop()


def test_stopped_watch_leaves_nothing_in_the_guest(sdk, sbx, top):
    def watchers():
        return output(sbx, "find /proc/[0-9]*/fd -lname anon_inode:inotify 2>/dev/null || :", user="root")

    watch = sdk.watch(sbx, top)
    assert watchers()
    watch.handle.stop()
    wait_until(lambda: not watchers(), "the guest watches no more")


def test_signed_urls_need_no_headers(server, sbx, top):
    path = f"{top}/{ODD_NAMES[0]}"
    form = b'--x\r\nContent-Disposition: form-data; name="file"; filename="ignored"\r\n\r\nsent\r\n--x--\r\n'
    url = sbx.upload_url(path, use_signature_expiration=600)
    reply = fetch(server, "POST", url, form, {"Content-Type": "multipart/form-data; boundary=x"})
    assert reply.expect(200).json()[0]["path"] == path
    assert fetch(server, "GET", sbx.download_url(path)).expect(200).body == b"sent"
    assert fetch(server, "GET", sbx.download_url("/etc/shadow", user="root")).expect(200, "^root:")


def test_signed_url_allows_only_what_was_signed(server, sbx, top):
    sbx.files.write_files([{"path": f"{top}/{name}", "data": "private"} for name in ("open", "shut")])
    url = sbx.download_url(f"{top}/open", use_signature_expiration=600)
    for changed in (
        url.replace("open", "shut"),
        url + "&username=root",
        url.replace("signature_expiration=", "signature_expiration=9"),
        url.partition("&signature_expiration")[0],
        url.partition("&signature")[0],
        url.replace("v1_", "v1_A"),
        sbx.upload_url(f"{top}/open"),
    ):
        assert b"private" not in fetch(server, "GET", changed).expect(401).body
    fetch(server, "POST", url, b"x", {"Content-Type": "application/octet-stream"}).expect(401)
    expired = sbx.download_url(f"{top}/open", use_signature_expiration=-10)
    assert fetch(server, "GET", expired).json() == {"code": 401, "message": "signature is already expired"}
    assert fetch(server, "GET", url).body == b"private"


def test_downloaded_page_cannot_run_as_the_servers_own(server, shared):
    shared.files.write("page.html", "<script>alert(1)</script>")
    headers = fetch(server, "GET", shared.download_url("page.html")).expect(200).headers
    assert (headers["Content-Type"], headers["X-Content-Type-Options"]) == (
        "application/octet-stream",
        "nosniff",
    )
