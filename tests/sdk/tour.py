"""Makes the calls that every 2.x version of the Python SDK has, sync and async. test_oldest.py runs it."""

import time
import urllib.request
from datetime import timedelta

import e2b
from cli_support import wait_until
from flavours import Async, Sync, ids, listed, output


def raises(kind: type, words: str, call, *args, **options) -> None:
    try:
        call(*args, **options)
    except kind as error:
        assert words in str(error), error
    else:
        raise AssertionError(f"no {kind.__name__}")


def commands(sdk, sandbox) -> None:
    assert output(sandbox, "echo $HUE $A $PWD $LOGNAME", envs={"A": "b"}, cwd="/tmp") == "red b /tmp user"
    assert output(sandbox, "whoami", user="root") == "root"
    raises(e2b.CommandExitException, "why", sandbox.commands.run, "echo why >&2; exit 7")
    raises(e2b.TimeoutException, "timeout", sandbox.commands.run, "sleep 600", timeout=0.5)
    job = sdk.follow(sandbox.commands.run, "cat", background=True, stdin=True)
    assert job.pid in [process.pid for process in sandbox.commands.list()]
    second = sdk.follow(sandbox.commands.connect, job.pid)
    sandbox.commands.send_stdin(job.pid, "for both\n")
    job.expect("for both")
    second.expect("for both")
    assert sandbox.commands.kill(job.pid)
    raises(e2b.CommandExitException, "-1", job.wait)
    assert not sandbox.commands.kill(job.pid)


def terminal(sdk, sandbox) -> None:
    shell = sdk.follow_terminal(sandbox.pty.create, e2b.PtySize(rows=37, cols=113))
    sandbox.pty.resize(shell.pid, e2b.PtySize(rows=51, cols=91))
    sandbox.pty.send_stdin(shell.pid, b"stty size\n")
    shell.expect("51 91")
    assert sandbox.pty.kill(shell.pid)


def files(sdk, sandbox) -> None:
    assert sandbox.files.make_dir("top")
    assert not sandbox.files.make_dir("top")
    watch = sdk.watch(sandbox, "top", recursive=True)
    assert sandbox.files.write("top/é +#", b"\0\xff").path == "/home/user/top/é +#"
    watch.expect("write", "é +#")
    watch.handle.stop()
    sandbox.files.write_files([{"path": f"top/{name}", "data": name} for name in "ab"])
    assert sandbox.files.read("top/é +#", format="bytes") == b"\0\xff"
    assert sandbox.files.rename("top/a", "top/c").name == "c"
    assert [entry.name for entry in sandbox.files.list("top")] == ["b", "c", "é +#"]
    assert (sandbox.files.get_info("top/c").size, sandbox.files.read("top/c")) == (1, "a")
    with urllib.request.urlopen(sandbox.download_url("top/b", use_signature_expiration=600)) as reply:
        assert reply.read() == b"b"
    sandbox.files.remove("top")
    assert not sandbox.files.exists("top")
    raises(e2b.NotFoundException, "top", sandbox.files.read, "top")


def life(sdk, sandbox) -> None:
    found = listed(sdk.Sandbox.list(e2b.SandboxQuery(metadata={"a b": "50% é"}), limit=1))
    assert ids(found) == [sandbox.sandbox_id]
    sandbox.set_timeout(2000)
    assert 1800 < sandbox.get_info().end_at.timestamp() - time.time() <= 2001
    wait_until(sandbox.get_metrics, "there are metrics")
    sample, hour = sandbox.get_metrics()[0], timedelta(hours=1)
    assert sample in sandbox.get_metrics(start=sample.timestamp - hour, end=sample.timestamp + hour)

    sandbox.files.write("note", "kept")
    sandbox.beta_pause()
    assert sandbox.get_info().state == e2b.SandboxState.PAUSED
    resumed = sdk.Sandbox.connect(sandbox.sandbox_id)
    assert resumed.is_running()
    assert resumed.files.read("note") == output(resumed, "cat note") == "kept"
    assert resumed.kill()
    assert not sandbox.is_running()
    assert not resumed.is_running()
    raises(e2b.TimeoutException, "it was killed", sandbox.commands.run, "true")


if __name__ == "__main__":
    for flavour in (Sync(), Async()):
        made = flavour.Sandbox.create(metadata={"a b": "50% é"}, envs={"HUE": "red"})
        for part in (commands, terminal, files, life):
            part(flavour, made)
            print("passed", type(flavour).__name__, part.__name__, flush=True)
