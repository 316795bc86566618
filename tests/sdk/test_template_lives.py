"""Tests how builds wait, end and outlive their server, and when their files go."""

import signal

import e2b
import pytest
from building import Asked, archive, await_line, build, names_in, outcome
from cli_support import wait_until
from flavours import Sync, output
from served import NO_POOL


def saying(word: str):
    return e2b.Template().from_base_image().set_envs({"WORD": word})


def endless(name: str) -> e2b.BuildInfo:
    info = e2b.Template.build_in_background(saying("never").run_cmd("echo begun; sleep 9999"), name)
    await_line(info, "begun")
    return info


def word_of(name: str) -> str:
    sandbox = e2b.Sandbox.create(name)
    word = output(sandbox, "echo $WORD")
    sandbox.kill()
    return word


def await_images(server, *builds: e2b.BuildInfo) -> None:
    wanted = {info.build_id for info in builds}
    wait_until(lambda: names_in(server, "images") == wanted, f"only the images {wanted} are left")


def test_image_goes_with_its_last_tag_and_its_sandboxes_go_on(launch):
    with launch(*NO_POOL) as server:
        old, _ = build(Sync(), saying("old"), "app")
        e2b.Template.assign_tags("app", "stable")
        new, _ = build(Sync(), saying("new"), "app")
        assert word_of("app") == "new"
        sandbox = e2b.Sandbox.create(f"app:{old.build_id}")
        await_images(server, old, new)

        e2b.Template.assign_tags("app", "stable")
        await_images(server, new)
        assert e2b.Template.delete("app")
        await_images(server)
        wait_until(lambda: not names_in(server, "logs"), "the logs are removed")
        sandbox.pause()
        assert output(sandbox.connect(), "echo $WORD") == "old"
        events = server.request("GET", "/kiln/v1/audit?kind=template").expect(200).json()
        assert [event["detail"]["action"] for event in events] == ["tag", "tag", "remove"]


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM], ids=["crash", "stop"])
def test_build_that_is_cut_short_is_an_error_and_leaves_the_old_tag(launch, number):
    with launch(*NO_POOL) as server:
        whole, _ = build(Sync(), saying("whole"), "app")
        log = e2b.Template.get_build_status(whole).log_entries
        cut = endless("app")
        (server.home / "built/drafts").mkdir(exist_ok=True)
        (server.home / "built/drafts/left").touch()
        server.restart(number)

        status = e2b.Template.get_build_status(cut)
        assert (status.status, "server stopped" in status.reason.message) == ("error", True)
        assert e2b.Template.get_build_status(whole).log_entries == log
        assert e2b.Template.get_info("app").default_build.build_id == whole.build_id
        assert word_of("app") == "whole"
        await_images(server, whole)
        assert names_in(server, "drafts") == set()
        events = server.request("GET", "/kiln/v1/audit?kind=build").expect(200).json()
        assert [event["detail"]["result"]["reason"] for event in events] == ["ready", "error"]


def test_builds_take_room_and_turns_and_end_with_their_template(launch):
    with launch(*NO_POOL, "--max-builds", "1", "--max-sandboxes", "1", "--queue-wait", "0") as server:
        endless("first")
        second = e2b.Template.build_in_background(saying("second"), "second")
        await_line(second, "kiln: waiting for other builds to end (--max-builds)")
        server.request("POST", "/v2/sandboxes", {}).expect(429, "--max-sandboxes")

        steps = {"fromTemplate": "base"}
        for _ in range(30):
            Asked(server, "first").start(**steps).expect(202)
        Asked(server, "first").start(**steps).expect(429, "32 builds")
        assert e2b.Template.delete("first")
        assert outcome(second).status == "ready"
        await_images(server, second)

        sandbox = e2b.Sandbox.create("second")
        third = Asked(server, "third")
        third.start(**steps).expect(202)
        wait_until(lambda: third.status("?level=warn")["logEntries"], "the build says that it has no room")
        sandbox.kill()
        assert third.outcome()["status"] == "ready"


def test_build_ends_at_its_time_limit(launch):
    with launch(*NO_POOL, "--build-timeout", "2s") as server:
        with pytest.raises(e2b.BuildException, match=r"limit of 2 s \(--build-timeout\)"):
            e2b.Template.build(saying("late").run_cmd("sleep 9999"), "late")
        await_images(server)


def test_unused_uploads_and_layers_expire_but_for_the_operators_own(launch):
    with launch(*NO_POOL, "--build-retention", "1s") as server:
        asked = Asked(server, "uploads")
        asked.put(asked.link()["url"], archive({"a": b"a"})).expect(200)
        wait_until(lambda: not names_in(server, "uploads/owner-default"), "the upload has expired")

        own = server.home / "layers-1/local/layer"
        own.parent.mkdir(parents=True)
        own.touch()
        build(Sync(), saying("kept").run_cmd("touch made"), "app")
        wait_until(lambda: not list(server.home.glob("layers-1/owner-default/*")), "the layers have expired")
        assert own.exists()
        assert word_of("app") == "kept"


def test_operator_can_turn_builds_off(launch):
    with launch(*NO_POOL, "--max-builds", "0"), pytest.raises(e2b.BuildException, match="--max-builds"):
        e2b.Template.build(saying("no"), "no")
