"""Tests that the records which the first release stored are opened whole, and later ones left alone."""

import contextlib
import hashlib
import json
import shutil
import sqlite3
from pathlib import Path

import pytest
from served import NO_POOL, Server

UNIT = Path(__file__).parent.parent / "unit"
ID, SNAPSHOT, TOKEN = "abcdefghijkmnpqr", "snap0123456789abcdef", "0123456789abcdef" * 3

RULES_1 = {"allow": ["ok.test:443"], "deny": ["192.0.2.0/24"], "no_internet": True}
SANDBOX_1 = {
    "format": 1,
    "id": ID,
    "owner": "default",
    "token": TOKEN,
    "template": "base",
    "env": {"HUE": "red"},
    "metadata": {"task": "one"},
    "started_ms": 1798215000000,
    "ends_ms": 1798215900000,
    "cpus": 1,
    "memory_bytes": 536870912,
    "disk_bytes": 1048582,
    "lifetime_ms": 900000,
    "retention_ms": 4000000000000,
    "soft_timeout_ms": 1500,
    "auto_pause": True,
    "auto_pauses_disk_only": True,
    "auto_resume": True,
    "traces": True,
    "is_private": True,
    "mask_host": "localhost:${PORT}",
    "seed": "fedcba9876543210" * 3,
    "licence": RULES_1 | {"headers": {"ok.test": {"X-Key": "${e2b.secrets.KEY}"}}, "secrets": ["KEY"]},
    "leased": {"TOKEN": True},
}
SNAPSHOT_1 = {
    "format": 1,
    "id": SNAPSHOT,
    "owner": "default",
    "name": "ready",
    "sandbox": ID,
    "created_ms": 1798215600000,
    "has_memory": False,
    "env": {},
    "licence": RULES_1,
}
RECEIPT_1 = {
    "format": 1,
    "id": hashlib.sha256(b'["default","once"]').hexdigest(),
    "request": hashlib.sha256(b'["/v2/sandboxes",{"templateID":"base","timeout":900}]').hexdigest(),
    "status": 201,
    "reply": json.dumps({"sandboxID": ID}),
    "time_ms": 4000000000000,
}
RECORDS = {"sandbox": SANDBOX_1, "snapshot": SNAPSHOT_1, "receipt": RECEIPT_1}


@pytest.fixture
def server(tmp_path):
    """Has made its home, and is stopped."""
    with contextlib.closing(Server(tmp_path, *NO_POOL)) as server:
        server.start()
        server.stop()
        for name in (ID, SNAPSHOT):
            shutil.copytree(UNIT / "snapshot-1", server.home / "snapshots" / name)
        yield server


def execute(server, statement, *values):
    with contextlib.closing(sqlite3.connect(server.home / "kiln.db")) as database, database:
        return database.execute(statement, values).fetchall()


def store(server, kind, record):
    execute(
        server,
        "INSERT INTO documents (kind, id, body) VALUES (?, ?, ?)",
        kind,
        record["id"],
        json.dumps(record),
    )


def test_records_of_format_1_are_opened_and_written_back_whole(server):
    for kind, record in RECORDS.items():
        store(server, kind, record)
    server.start()
    detail = server.request("GET", f"/sandboxes/{ID}").expect(200).json()
    assert (detail["state"], detail["envdAccessToken"], detail["metadata"]) == (
        "paused",
        TOKEN,
        {"task": "one"},
    )
    assert server.request("GET", "/snapshots").json() == [{"snapshotID": SNAPSHOT, "names": ["ready"]}]
    repeat = server.request(
        "POST", "/v2/sandboxes", {"timeout": 900, "templateID": "base"}, {"Idempotency-Key": "once"}
    )
    assert repeat.expect(201).json() == {"sandboxID": ID}

    retention = {"pausedRetentionSeconds": 5000000000}
    server.request("PUT", f"/sandboxes/{ID}/paused-retention", retention).expect(204)
    [(body,)] = execute(server, "SELECT body FROM documents WHERE kind = 'sandbox'")
    changes = {"retention_ms": 5000000000000, "ends_ms": 1798215600000, "key": "default"}
    assert json.loads(body) == SANDBOX_1 | changes
    server.finish()


def test_snapshot_that_was_finished_without_the_server_gets_its_name(server):
    store(server, "snapshot", SNAPSHOT_1 | {"name": None, "wanted_name": "late"})
    server.start()
    assert server.request("GET", "/snapshots").json() == [{"snapshotID": SNAPSHOT, "names": ["late"]}]
    server.finish()


@pytest.mark.parametrize("kind", RECORDS)
def test_record_of_a_later_format_stops_the_server_and_is_kept(server, kind):
    store(server, kind, RECORDS[kind] | {"format": 2})
    refusal = server.kiln.start("serve", "--listen", "127.0.0.1:0", *NO_POOL).expect(125)
    assert kind in refusal.err
    assert "later" in refusal.err
    assert execute(server, "SELECT kind FROM documents") == [(kind,)]
    assert (server.home / "snapshots" / ID).is_dir()
