"""Tests a server with room for one sandbox: its queue, its refusals and repeated requests."""

from concurrent.futures import ThreadPoolExecutor

import e2b
import pytest
from cli_support import wait_until
from flavours import ids, listed, output
from served import Reply

SERVE_OPTIONS = ("--max-sandboxes", "1", "--queue-length", "3", "--queue-wait", "10m")
pytestmark = pytest.mark.usefixtures("tidy")


class Caller:
    """A create that has been sent. Returns once the queue is `place` long."""

    def __init__(self, server, place: int, headers: dict | None = None) -> None:
        self.connection = server.send("POST", "/v2/sandboxes", {"templateID": "base"}, headers)
        wait_for_queue(server, place)

    def reply(self) -> Reply:
        reply = self.connection.getresponse()
        return Reply(reply.status, reply.headers, reply.read())

    def sandbox_id(self) -> str:
        return self.reply().expect(201).json()["sandboxID"]


def wait_for_queue(server, length: int) -> None:
    wait_until(lambda: server.status()["queued"] == length, f"{length} are waiting")


def test_owners_take_turns_and_a_full_queue_refuses_the_greediest(server):
    other = server.add_key("other", "others")
    running = e2b.Sandbox.create()
    first, second, third = (Caller(server, place) for place in (1, 2, 3))
    refusal = server.request("POST", "/v2/sandboxes", {"templateID": "base"}).expect(429, "queue is full")
    assert int(refusal.headers["Retry-After"]) > 0
    with pytest.raises(e2b.RateLimitException, match="max-sandboxes"):
        e2b.Sandbox.create(retries=0)
    latecomer = Caller(server, 3, {"X-API-Key": other})
    third.reply().expect(429)
    assert output(running, "echo undisturbed") == "undisturbed"

    running.kill()
    assert e2b.Sandbox.kill(first.sandbox_id())
    assert e2b.Sandbox.kill(latecomer.sandbox_id(), api_key=other)
    assert [second.sandbox_id()] == ids(listed(e2b.Sandbox.list()))


def test_caller_who_left_loses_its_place_and_gets_no_sandbox(server):
    running = server.create()
    leaver, stayer = Caller(server, 1), Caller(server, 2)
    leaver.connection.close()
    wait_for_queue(server, 1)
    e2b.Sandbox.kill(running)
    assert e2b.Sandbox.kill(stayer.sandbox_id())
    assert set(server.status()["used"].values()) == {0}


def test_caller_who_leaves_while_its_sandbox_starts_leaves_none(server):
    connection = server.send("POST", "/kiln/v1/sandboxes", {"cold": True, "lifetime_ms": 1_200_000})
    wait_until(lambda: server.status()["used"]["sandboxes"], "it starts")
    connection.close()
    wait_until(lambda: not server.status()["used"]["sandboxes"], "it is gone")
    assert listed(e2b.Sandbox.list()) == []


def test_pause_makes_room_and_a_resume_waits_for_it(server):
    first = e2b.Sandbox.create()
    waiting = Caller(server, 1)
    first.pause()
    second = waiting.sandbox_id()
    with ThreadPoolExecutor() as threads:
        resumed = threads.submit(first.connect)
        wait_for_queue(server, 1)
        e2b.Sandbox.kill(second)
        assert output(resumed.result(), "echo back") == "back"


def test_what_could_never_fit_is_refused_at_once(server):
    server.request("POST", "/kiln/v1/sandboxes", {"memory_bytes": 1 << 40}).expect(400, "memory")
    with pytest.raises(e2b.SandboxException, match="max-sandboxes"):
        e2b.Sandbox.create().fork(count=2)


def test_repeated_create_makes_one_sandbox_even_while_the_first_waits(server):
    running = server.create()
    once = {"Idempotency-Key": "once"}
    first, second = Caller(server, 1, once), Caller(server, 1, once)
    e2b.Sandbox.kill(running)
    made = first.sandbox_id()
    assert second.sandbox_id() == Caller(server, 0, once).sandbox_id() == made
    different = server.request("POST", "/v2/sandboxes", {"templateID": "base", "timeout": 9}, once)
    different.expect(422, "Idempotency-Key")

    stranger = Caller(server, 1, once | {"X-API-Key": server.add_key("stranger", "strangers")})
    e2b.Sandbox.kill(made)
    assert stranger.sandbox_id() != made


def test_create_whose_reply_was_lost_is_found_by_its_repeat(server):
    options = {"idempotency_key": "lost-reply"}
    made = e2b.Sandbox.create(**options)
    assert output(e2b.Sandbox.create(**options), "echo $E2B_SANDBOX_ID") == made.sandbox_id


def test_refused_create_may_be_repeated(server):
    once = {"Idempotency-Key": "refused"}
    running = server.create()
    waiting = [Caller(server, place) for place in (1, 2, 3)]
    Caller(server, 3, once).reply().expect(429)
    for caller in waiting:
        caller.connection.close()
    wait_for_queue(server, 0)
    e2b.Sandbox.kill(running)
    assert Caller(server, 0, once).sandbox_id() != running
