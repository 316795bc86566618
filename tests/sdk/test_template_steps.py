"""Tests what each step of a template does, and the cache of layers."""

import traceback

import e2b
import pytest
from building import Asked, build, context
from flavours import Sync, output

SERVE_OPTIONS = ("--build-log", "4K")
pytestmark = pytest.mark.usefixtures("tidy")


def test_steps_and_a_start_command_make_the_sandbox(server, tmp_path):
    sdk, name = Sync(), "site"
    files = {
        "app/main.py": "main",
        "app/lib/util.py": "util",
        "app/skip.log": "",
        ".dockerignore": "**/*.log",
    }
    template = (
        context(tmp_path, files | {"docs/a.md": "a", "docs/b.txt": "b", "run.sh": "echo ran"})
        .from_base_image()
        .set_envs({"HUE": name, "PATH": "/opt/tools:$PATH", "PLAIN": '$(id) `id` \\n "it\'s"'})
        .set_workdir("/srv/site")
        .copy("app", "code")
        .copy("docs/*.md", "/srv/docs")
        .copy("run.sh", "/opt/tools/", user="root", mode=0o755, gzip=False)
        .run_cmd("[[ $HUE ]] && echo built as $(whoami) in $PWD | tee made")
        .run_cmd("whoami > /etc/built-by", user="root")
        .set_start_cmd(
            'echo "$HUE" > started; sleep 1; echo $$ > pid; exec sleep 9999', e2b.wait_for_file("pid")
        )
    )
    _, lines = build(sdk, template, name, memory_mb=384)
    assert "built as user in /srv/site" in lines

    sandbox = sdk.Sandbox.create(name)
    assert sandbox.get_info().memory_mb == 384
    assert output(sandbox, "cat made started /etc/built-by; ps -o user=,comm= $(cat pid) | xargs").split(
        "\n"
    ) == [
        "built as user in /srv/site",
        name,
        "root",
        "user sleep",
    ]
    assert output(sandbox, "find code /srv/docs /opt/tools -type f -printf '%p %u %m\\n' | sort").split(
        "\n"
    ) == [
        "/opt/tools/run.sh root 755",
        "/srv/docs/a.md user 644",
        "code/lib/util.py user 644",
        "code/main.py user 644",
    ]
    assert output(sandbox, 'echo "$PLAIN"; run.sh') == '$(id) `id` \\n "it\'s"\nran'


def test_layers_are_cached_for_their_owner_until_told_otherwise(server):
    def drawn(template, **options) -> bool:
        """Whether its first step ran."""
        return "drawn" in build(Sync(), template, "cached", **options)[1]

    def first():
        return e2b.Template().from_base_image().run_cmd("echo drawn | tee lot")

    assert drawn(first())
    assert not drawn(first())
    _, lines = build(Sync(), first().skip_cache().run_cmd("cat lot lot | xargs"), "cached")
    assert ("drawn" in lines, "CACHED" in lines, "drawn drawn" in lines) == (False, True, True)
    assert drawn(first(), skip_cache=True)
    assert drawn(first(), api_key=server.add_key("other", "other@example.com"))


def test_template_is_built_from_a_dockerfile_and_another_from_that(server, tmp_path):
    dockerfile = (
        "FROM e2bdev/base:latest\nARG WHO=ada\nCOPY a.txt /data/\nRUN echo $WHO $(whoami) > /data/b.txt\n"
    )
    build(
        Sync(), context(tmp_path, {"a.txt": "a\n"}).from_dockerfile(dockerfile), "parent:one", memory_mb=320
    )
    child = e2b.Template().from_template("parent:one").set_user("newcomer").run_cmd("cat /data/* > ~/all")
    build(Sync(), child, "child", min_free_disk_mb=5000)
    assert e2b.Template.delete("parent")

    sandbox = e2b.Sandbox.create("child")
    assert output(sandbox, "whoami; cat ~/all") == "newcomer\na\nada root"
    assert sandbox.get_info().memory_mb == 320
    assert int(output(sandbox, "df -m --output=avail / | tail -1")) >= 5000

    sandbox.create_snapshot(name="saved", memory=False)
    Asked(server, "other").start(fromTemplate="saved").expect(400, "is a snapshot")
    server.request("POST", "/v3/templates", {"name": "saved"}).expect(409, "a snapshot called")
    with pytest.raises(e2b.SandboxException, match="name of a template"):
        sandbox.create_snapshot(name="child")


def test_failing_step_is_named_with_the_end_of_its_output(server):
    template = e2b.Template().from_base_image().set_envs({"A": "1"})
    template = template.run_cmd("seq 20000; printf 'last \\033[1m\\377\\n'; exit 3")
    with pytest.raises(e2b.BuildException, match="status 3") as raised:
        e2b.Template.build(template.run_cmd("never"), "failing")
    assert "seq 20000" in traceback.extract_tb(raised.tb)[-1].line

    [record] = e2b.Template.list_builds("failing").next_items()
    status = server.request("GET", f"/templates/failing/builds/{record.build_id}/status").expect(200).json()
    lines = [entry["message"] for entry in status["logEntries"]]
    assert (status["status"], status["reason"]["step"]) == ("error", "2")
    assert status["reason"]["logEntries"] == status["logEntries"][-20:]
    assert lines[-3] == "20000"
    assert lines[-2].startswith("last ") and lines[-2].isprintable()
    assert len(lines) < 1000 and any("--build-log" in line for line in lines)
    with pytest.raises(e2b.SandboxException, match="no finished build"):
        e2b.Sandbox.create("failing")


def test_a_start_command_is_awaited_by_its_port(server, tidy):
    serve = "sleep 2; exec python3 -m http.server 5000"
    template = e2b.Template().from_base_image().set_start_cmd(serve, e2b.wait_for_port(5000))
    e2b.Template.build(template, "listener")
    assert "Directory listing" in output(e2b.Sandbox.create("listener"), "curl -sS localhost:5000")


def test_start_command_that_fails_fails_the_build(server):
    template = e2b.Template().from_base_image().set_start_cmd("echo no luck; exit 4", "false")
    with pytest.raises(e2b.BuildException, match=r"status 4.*no luck"):
        e2b.Template.build(template, "unstartable")


def test_copy_of_what_was_never_uploaded_fails_the_build(server):
    asked = Asked(server, "empty-handed")
    asked.start(fromTemplate="base", steps=[{"type": "COPY", "args": ["a", "b"], "filesHash": "00"}]).expect(
        202
    )
    reason = asked.outcome()["reason"]
    assert (reason["step"], "not been uploaded" in reason["message"]) == ("1", True)
