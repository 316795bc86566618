"""Tests calls that are under way when they are refused, or when their sandbox is saved or ended."""

import hashlib
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import e2b
import httpx
import pytest
from cli_support import PATIENCE_SECONDS, wait_until
from flavours import Sync, output

MIB = 1 << 20
NOISE = random.Random(1).randbytes(MIB)


@pytest.mark.parametrize("options", [{}, {"use_octet_stream": True}], ids=["form", "raw"])
def test_refusal_of_a_large_upload_reaches_its_sender(sbx, options):
    with pytest.raises(e2b.SandboxException, match="ermission denied"):
        sbx.files.write("/etc/mine", bytes(48 * MIB), **options)
    with pytest.raises(e2b.AuthenticationException, match="zed"):
        sbx.files.write("mine", bytes(48 * MIB), user="zed", **options)


def test_input_that_nobody_reads_waits_and_holds_up_nothing_else(shared):
    job = shared.commands.run("sleep 600", background=True, stdin=True, timeout=0)
    with ThreadPoolExecutor() as threads:
        sent = threads.submit(job.send_stdin, bytes(4 * MIB))
        assert output(shared, "sleep 0.5; echo free") == "free"
        assert not sent.done()
        assert job.kill()
        with pytest.raises(e2b.NotFoundException):
            sent.result()


def test_many_calls_at_once_each_get_their_own_answer(sbx):
    def work(n: int) -> str:
        sbx.files.write(f"crowd/{n}", str(n))
        return output(sbx, f"cat crowd/{n}", shell=["/bin/sh", "-c"])

    with ThreadPoolExecutor(24) as threads:
        assert list(threads.map(work, range(24))) == [str(n) for n in range(24)]


def open_files(sandbox) -> str:
    return output(sandbox, "ls -l /proc/*/fd 2>&1 || :", user="root")


class Transfers:
    """An upload, a download and a watch, each held halfway."""

    def __init__(self, sandbox, threads) -> None:
        output(sandbox, "truncate -s 32M large; mkdir watched")
        self.watch = Sync().watch(sandbox, "watched")
        self.download = sandbox.files.read("large", format="stream")
        self.received = len(next(self.download))
        self.gate = threading.Event()
        self.upload = threads.submit(sandbox.files.write, "sent", self.halves())
        wait_until(lambda: "sent" in open_files(sandbox), "the upload has begun")
        assert "large" in open_files(sandbox)

    def halves(self):
        yield NOISE
        self.gate.wait(PATIENCE_SECONDS)
        yield NOISE


def test_transfers_and_watches_go_on_through_a_fork(server):
    with e2b.Sandbox.create() as sandbox, ThreadPoolExecutor() as threads:
        held = Transfers(sandbox, threads)
        [copy] = sandbox.fork()
        held.gate.set()
        held.upload.result()
        assert (
            output(sandbox, "touch watched/new; md5sum sent").split()[0] == hashlib.md5(NOISE * 2).hexdigest()
        )
        assert held.received + sum(map(len, held.download)) == 32 * MIB
        held.watch.expect("create", "new")
        assert copy.commands.list() == []
        assert "large" not in open_files(copy)
        copy.kill()


@pytest.mark.parametrize(("verb", "words"), [("pause", "paused"), ("kill", "killed")])
def test_transfers_and_watches_that_are_cut_off_fail(server, verb, words):
    with e2b.Sandbox.create() as sandbox, ThreadPoolExecutor() as threads:
        held = Transfers(sandbox, threads)
        assert getattr(sandbox, verb)()
        held.gate.set()
        with pytest.raises(e2b.SandboxNotRunningException):
            held.upload.result()
        with pytest.raises(httpx.RemoteProtocolError):
            sum(map(len, held.download))
        with pytest.raises(e2b.SandboxNotRunningException, match=words):
            held.watch.poll()
        if verb == "pause":
            assert "large" not in open_files(sandbox.connect())
            with pytest.raises(e2b.NotFoundException, match="pause"):
                held.watch.poll()
