"""Tests the routes for templates and uploads, and one build. test_template_*.py have slower ones."""

import contextlib
import os
import signal

import e2b
import pytest
from building import HASH, Asked, archive, build, context, names_in
from cli_support import BUILD, wait_until
from flavours import Sync, listed, output
from served import NO_POOL, Server

SERVE_OPTIONS = ("--max-upload", "1M")


@pytest.fixture(scope="module")
def stranger(server) -> str:
    return server.add_key("stranger", "..")


@pytest.fixture(scope="module")
def built(server, tmp_path_factory) -> e2b.BuildInfo:
    template = context(tmp_path_factory.mktemp("context"), {"note.txt": "copied\n"}).from_base_image()
    return build(Sync(), template.copy("note.txt", "note.txt"), "Notes:V1", tags=["default", "v1"])[0]


def test_template_is_built_with_no_network_and_starts_sandboxes(server, built, tidy):
    sandbox = e2b.Sandbox.create("notes:v1")
    assert output(sandbox, "cat note.txt; stat -c %U note.txt") == "copied\nuser"
    assert e2b.Template.get_info("notes").spawn_count == 1


def test_template_is_listed_and_described(sdk, built):
    [found] = [each for each in listed(sdk.Template.list(limit=1)) if each.names == ["notes"]]
    assert (found.template_id, found.build_id, found.build_status) == (
        built.template_id,
        built.build_id,
        "ready",
    )
    assert (found.cpu_count, found.memory_mb, found.disk_size_mb, found.build_count) == (1, 512, 4096, 1)
    assert sdk.Template.get_info(built.template_id).default_build.build_id == built.build_id
    [only] = listed(sdk.Template.list_builds("notes", statuses=["ready", "error"], tags=["v1", "none"]))
    assert (only.build_id, sorted(only.tags)) == (built.build_id, ["default", "v1"])
    assert listed(sdk.Template.list_builds("notes", statuses=["error"])) == []
    assert listed(sdk.Template.list_builds("notes", tags=["none"])) == []
    with pytest.raises(e2b.TemplateNotFoundException):
        sdk.Template.get_info("absent")


def test_what_exists_is_what_a_sandbox_can_be_made_from(sdk, built):
    names = ["notes", "notes:v1", built.template_id, "base", "notes:v2", "absent", "../base"]
    assert [sdk.Template.exists(name) for name in names] == [True] * 4 + [False] * 3
    assert sdk.Template.alias_exists("notes")


def test_tags_are_assigned_and_removed(sdk, built):
    assigned = sdk.Template.assign_tags("notes:v1", ["Stable", "stable", "1.0"])
    assert (assigned.build_id, assigned.tags) == (built.build_id, ["stable", "1.0"])
    assert {tag.tag for tag in sdk.Template.get_tags("notes")} == {"default", "v1", "stable", "1.0"}
    sdk.Template.remove_tags("notes", ["stable", "1.0"])
    with pytest.raises(e2b.SandboxException, match=r'tag "stable"; its tags are v1, default'):
        sdk.Sandbox.create("notes:stable")
    for words, call in [
        ("cannot be removed", lambda: sdk.Template.remove_tags("notes", "default")),
        ("is not a tag", lambda: sdk.Template.assign_tags("notes", "a b")),
        ("build's id", lambda: sdk.Template.assign_tags("notes", built.build_id)),
        ("at most 256", lambda: sdk.Template.assign_tags("notes", [str(n) for n in range(255)])),
        ("no finished build", lambda: sdk.Template.assign_tags("notes:v2", "v3")),
        ("whole template", lambda: sdk.Template.delete("notes:v1")),
    ]:
        with pytest.raises(e2b.TemplateException, match=words):
            call()


def test_tags_of_unfinished_builds_count_towards_the_limit(server):
    def ask(letter):
        body = {"name": "crowded", "tags": [f"{letter}{number}" for number in range(200)]}
        return server.request("POST", "/v3/templates", body)

    ask("a").expect(202)
    ask("a").expect(202)
    ask("b").expect(400, "at most 256")
    server.request("DELETE", "/templates/crowded").expect(204)


def test_log_is_read_from_an_offset_and_by_level(server, built):
    entries = e2b.Template.get_build_status(built).log_entries
    assert "[1/1] COPY note.txt note.txt" in [entry.message for entry in entries]
    assert e2b.Template.get_build_status(built, 2).log_entries == entries[2:]
    path = f"/templates/notes/builds/{built.build_id}/logs"
    last = server.request("GET", f"{path}?direction=backward&limit=2").expect(200).json()["logs"]
    assert [entry["message"] for entry in last] == [entries[-1].message, entries[-2].message]
    assert server.request("GET", f"{path}?level=error").expect(200).json() == {"logs": []}


def test_another_owner_can_neither_see_nor_use_a_template(server, built, stranger):
    key = {"api_key": stranger}
    assert listed(e2b.Template.list(**key)) == []
    for name in [
        "notes",
        built.template_id,
        built.build_id,
        f"notes:{built.build_id}",
        f"../built/images/{built.build_id}",
    ]:
        assert not e2b.Template.exists(name, **key)
        assert not e2b.Template.delete(name, **key)
        with pytest.raises(e2b.SandboxException, match="no template or snapshot"):
            e2b.Sandbox.create(name, **key)
        Asked(server, "theirs", stranger).start(fromTemplate=name).expect(404, "no template called")
    with pytest.raises(e2b.BuildException, match="no template of yours"):
        e2b.Template.get_build_status(built, **key)


def test_upload_needs_its_own_signed_url(server, stranger):
    asked = Asked(server, "uploads")
    url, good = asked.link()["url"], archive({"a": os.urandom(600_000)})
    for wrong in [
        url.replace(HASH, "cd" * 32),
        url.replace("owner=default", "owner=.."),
        url.replace("expires=", "expires=1"),
        url.partition("&signature")[0],
    ]:
        asked.put(wrong, b"").expect(403, "damaged")
    assert not asked.link()["present"]
    asked.put(url, good).expect(200)
    assert asked.link()["present"]
    assert (server.home / "built/uploads/owner-default" / HASH).read_bytes() == good
    assert not Asked(server, "uploads", stranger).link()["present"]
    asked.request("GET", f"/templates/{asked.template}/files/..%2F{HASH}").expect(400, "not a hash")


def test_upload_url_ends_with_its_owners_last_key(server):
    asked = Asked(server, "uploads", server.command("key", "create", "brief", "--owner", "brief")["key"])
    url = asked.link()["url"]
    server.command("key", "revoke", "brief")
    asked.put(url, b"").expect(403, "revoked")


@pytest.mark.parametrize(
    "body",
    [archive({"../out": b"x"}), archive({"a": os.urandom(9000)})[:5000], b"plain text " * 100],
    ids=["climbing", "cut", "text"],
)
def test_bad_archive_is_refused_and_not_kept(server, body):
    asked = Asked(server, "uploads")
    reply = asked.put(asked.link("01")["url"], body).expect(400, "the upload is refused")
    assert str(server.home).encode() not in reply.body
    assert not asked.link("01")["present"]
    assert names_in(server, "drafts") == set()


def test_upload_that_is_too_large_or_cut_off_leaves_nothing(server):
    asked = Asked(server, "uploads")
    path = asked.link("02")["url"].removeprefix(server.url)
    server.request("PUT", path, None, {"Content-Length": str(2 << 20)}).expect(413, "--max-upload")
    server.request("PUT", path, iter([bytes(1 << 20), b"x"])).expect(413, "--max-upload")
    with server.dial() as sock:
        sock.sendall(
            f"PUT {path} HTTP/1.1\r\nHost: x\r\nContent-Length: 900000\r\n\r\n".encode() + bytes(600_000)
        )
        wait_until(lambda: names_in(server, "drafts"), "the upload is being written")
    wait_until(lambda: not names_in(server, "drafts"), "what was written is removed")
    assert not asked.link("02")["present"]


def test_slow_uploads_have_a_deadline_and_leave_room_for_other_owners(tmp_path):
    helpers, begun = tmp_path / "helpers", tmp_path / "begun"
    helpers.mkdir()
    begun.mkdir()
    for helper in (BUILD / "libexec/kiln").iterdir():
        (helpers / helper.name).symlink_to(helper)
    (helpers / "kiln-build").unlink()
    (helpers / "kiln-build").write_text(
        f"""#!/bin/sh
        grep -q '"check"' /dev/stdin || exec {BUILD}/libexec/kiln/kiln-build
        touch {begun}/$$
        exec sleep 600"""
    )
    (helpers / "kiln-build").chmod(0o755)

    def send(key, digest):
        path = Asked(server, "slow", key).link(digest)["url"].removeprefix(server.url)
        return stack.enter_context(contextlib.closing(server.send("PUT", path, archive({"a": b""}))))

    with contextlib.ExitStack() as stack:
        server = stack.enter_context(contextlib.closing(Server(tmp_path, *NO_POOL)))
        server.kiln.env["KILN_HELPERS"] = str(helpers)
        server.start()
        for digest in "1234":
            send(server.key, digest)
        wait_until(lambda: len(names_in(server, "drafts")) == 4, "all have come")
        other = send(server.add_key("other", "other"), "5")
        wait_until(lambda: len(names_in(server, "drafts")) == 5, "the other owner's has come")
        wait_until(lambda: len(list(begun.iterdir())) >= 3, "three are being read")
        other.close()
        wait_until(lambda: len(names_in(server, "drafts")) == 4, "the other owner's is called off")
        assert len(list(begun.iterdir())) == 3

        server.options += ("--build-timeout=100ms",)
        server.restart(signal.SIGTERM)
        reply = send(server.key, "6").getresponse()
        assert (reply.status, b"in 0.1 s (--build-timeout)" in reply.read()) == (413, True)
        assert names_in(server, "drafts") == set()
        server.finish()


def test_least_recently_used_uploads_give_way_to_an_owners_quota(server):
    asked = Asked(server, "uploads", server.add_key("hoarder", "hoarder"))
    for digest in "12345":
        asked.put(asked.link(digest)["url"], archive({"a": bytes(900_000)}, "w")).expect(200)
        asked.link("1")
    assert names_in(server, "uploads/owner-hoarder") == set("1345")


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ({"fromImage": None}, "fromImage or fromTemplate"),
        ({"fromTemplate": "base"}, "not both"),
        ({"steps": {"type": "RUN"}}, "an array"),
        ({"steps": [{"type": "VOLUME", "args": ["/v"]}]}, "step 1: .*VOLUME"),
        ({"steps": [{"type": "RUN", "args": [1]}]}, "must be strings"),
        ({"steps": [{"type": "ENV", "args": ["A", "1", "B"]}]}, "in pairs"),
        ({"steps": [{"type": "RUN", "args": ["ls"], "mount": "x"}]}, "mount.* is not supported"),
        ({"steps": [{"type": "COPY", "args": ["a", "b"], "filesHash": "../x"}]}, "not a hash"),
        ({"fromImageRegistry": {"type": "aws"}}, "get-login-password"),
        ({"fromImageRegistry": {"type": "registry", "username": "me"}}, "credentials"),
    ],
)
def test_bad_recipe_is_refused_at_once(server, body, words):
    Asked(server, "refused").start(**{"fromImage": "e2bdev/base"} | body).expect(400, words)


def test_what_kiln_does_not_have_is_refused_by_name(server, built):
    template = e2b.Template().from_base_image()
    for words, name, options in [
        ("maxCpuCount", "refused", {"max_cpu_count": 4}),
        ("not a template's name", "a name", {}),
        ("memory size", "refused", {"memory_mb": 2}),
    ]:
        with pytest.raises(e2b.BuildException, match=words):
            e2b.Template.build(template, name, **options)
    server.request("PATCH", "/v2/templates/notes", {"public": True}).expect(501, "public templates")
    server.request("POST", "/templates", {"dockerfile": "FROM x"}).expect(501, "local Docker")
    server.request("POST", f"/v2/templates/notes/builds/{built.build_id}", {}).expect(409, "started already")


def test_only_the_latest_records_of_unused_builds_are_kept(server):
    asked = [Asked(server, "many") for _ in range(55)]
    kept = listed(e2b.Template.list_builds("many"))
    assert [each.build_id for each in kept] == [each.id for each in reversed(asked[5:])]
    assert e2b.Template.delete("many")
    assert not e2b.Template.exists("many")
