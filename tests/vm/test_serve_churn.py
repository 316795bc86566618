"""Sets many clients on a few sandboxes at once, in a seeded order. They leave at any moment, and the server
is stopped and killed under them. It must stay sound, and end with nothing left."""

import contextlib
import http.client
import json
import os
import random
import signal
import struct
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from cli_support import wait_until
from served import NO_POOL, serving

SEED = int(os.environ.get("KILN_TEST_SEED", "1"))
ROUNDS = int(os.environ.get("KILN_TEST_ROUNDS", "3"))
CLIENTS, ROUND_SECONDS = 6, 6
SCRIPTS = [
    "true",
    "yes | head -c 3000000",
    "cat",
    "sleep 1",
    "no-such-program",
    "mkdir -p d; touch d/a; rm -r d",
]
FORM = b'--x\r\nContent-Disposition: form-data; name="file"; filename="f"\r\n\r\n' + bytes(400_000) + b"\r\n"


def framed(message):
    body = json.dumps(message).encode()
    return struct.pack(">BI", 0, len(body)) + body


def request_for(dice, sandbox):
    """Returns the method, the path, the body and further headers."""
    e2b, own = f"/sandboxes/{sandbox}", f"/kiln/v1/sandboxes/{sandbox}"
    job = f"{own}/jobs/{dice.randrange(1, 40, 2)}"
    script, tagged = dice.choice(SCRIPTS), {"process": {"tag": "t"}}
    start = {"process": {"cmd": "sh", "args": ["-c", script]}, "tag": "t"}
    once = {"Idempotency-Key": str(dice.randrange(8))}
    lives = [
        (
            "POST",
            "/kiln/v1/sandboxes",
            {"auto_pause": True, "auto_resume": True, "trace": dice.random() < 0.3},
            {},
        ),
        ("POST", "/v2/sandboxes", {}, once),
        ("POST", f"{e2b}/pause", {}, {}),
        ("POST", f"{e2b}/connect", {}, {}),
        ("POST", f"{e2b}/fork", {}, {}),
        ("POST", f"{e2b}/snapshots", {"name": "n"}, {}),
        ("POST", f"{own}/lifetime", {"lifetime_ms": dice.choice([200, 600_000])}, {}),
        ("DELETE", dice.choice([e2b, "/templates/n"]), None, {}),
    ]
    work = [
        (
            "POST",
            f"{own}/jobs",
            {"argv": ["sh", "-c", script], "input": True, "follow": dice.random() < 0.5},
            dice.choice([once, {}]),
        ),
        ("GET", f"{job}/output?follow=true", None, {}),
        ("POST", f"{job}/input", bytes(600_000), {}),
        ("DELETE", job, None, {}),
        (
            "GET",
            dice.choice([f"{own}/jobs", f"{own}/stats", f"{e2b}/metrics", f"{own}/archive?path=/etc"]),
            None,
            {},
        ),
        ("POST", "/process.Process/Start", framed(start), {"Connect-Timeout-Ms": "800"}),
        ("POST", "/process.Process/Connect", framed(tagged), {"Connect-Timeout-Ms": "300"}),
        ("POST", "/process.Process/SendInput", tagged | {"input": {"stdin": "QUFB" * 200_000}}, {}),
        ("POST", "/filesystem.Filesystem/WatchDir", framed({"recursive": True}), {}),
        ("POST", "/filesystem.Filesystem/CreateWatcher", {}, {}),
        ("POST", "/filesystem.Filesystem/ListDir", {"path": "/usr/bin"}, {}),
        ("POST", "/files", FORM * 2 + b"--x--\r\n", {"Content-Type": "multipart/form-data; boundary=x"}),
        ("GET", "/files?path=/usr/bin/bash", None, {}),
    ]
    return dice.choice(lives if dice.random() < 0.2 else work)


def pester(server, dice, done, statuses):
    while not done.is_set():
        with contextlib.suppress(OSError, http.client.HTTPException):
            known = [sandbox["id"] for sandbox in server.request("GET", "/kiln/v1/sandboxes").json()]
            sandbox = dice.choice(known or ["none"])
            method, path, body, headers = request_for(dice, sandbox)
            with contextlib.closing(
                server.send(method, path, body, headers | {"E2b-Sandbox-Id": sandbox})
            ) as connection:
                connection.sock.settimeout(dice.choice([0.001, 0.02, 0.3, 1.5]))
                reply = connection.getresponse()
                statuses.append((reply.status, path, reply.read(1000) if reply.status >= 400 else b""))
                reply.read(1 if path.endswith("stats") else dice.choice([1, 100_000, 10_000_000]))
        time.sleep(0.01)


def test_server_stays_sound_under_clients_who_come_and_go(tmp_path):
    statuses = []
    with serving(tmp_path, *NO_POOL, "--max-sandboxes", "3", "--queue-wait", "1") as server:
        for number in range(ROUNDS):
            server.request("POST", "/kiln/v1/sandboxes", {"auto_pause": True, "auto_resume": True})
            done = threading.Event()
            with ThreadPoolExecutor(CLIENTS) as threads:
                dice = [random.Random(f"{SEED} {number} {client}") for client in range(CLIENTS)]
                clients = [threads.submit(pester, server, own, done, statuses) for own in dice]
                time.sleep(ROUND_SECONDS)
                done.set()
                server.stop(signal.SIGKILL if number % 3 == 1 else signal.SIGTERM)
            for client in clients:
                client.result()
            server.start()

        for snapshot in server.request("GET", "/snapshots").json():
            server.request("DELETE", f"/templates/{snapshot['snapshotID']}").expect(204)
        server.kill_sandboxes()
        wait_until(lambda: not any(server.status()["used"].values()), "all room is free")
        wait_until(lambda: not list(server.home.glob("snapshots/*/snapshot.json")), "no snapshot is left")
    assert [reply for reply in statuses if reply[0] == 500] == []
    assert any(status == 200 for status, _, _ in statuses)
