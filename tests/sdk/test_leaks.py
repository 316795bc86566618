"""Tests that sandboxes which have come and gone leave nothing in the server or on the host."""

import os
from pathlib import Path

import e2b
from cli_support import wait_until
from flavours import output

WARM_UP_ROUNDS, ROUNDS = 3, 12


def one_round() -> None:
    """Is killed with a command and a watch under way."""
    sandbox = e2b.Sandbox.create()
    sandbox.files.write("note", bytes(100_000))
    assert output(sandbox, "wc -c < note", shell=["/bin/sh", "-c"]) == "100000"
    sandbox.files.watch_dir(".")
    sandbox.commands.run("sleep 600", background=True, shell=["/bin/sh", "-c"]).disconnect()
    assert sandbox.kill()


def holdings(server) -> dict[str, int]:
    process = Path(f"/proc/{server.process.pid}")
    mappings = (process / "maps").read_text().splitlines()
    return {
        "descriptors": len(os.listdir(process / "fd")),
        "mapped files": sum(" /" in line for line in mappings),
        "children": sum(len(file.read_text().split()) for file in process.glob("task/*/children")),
        "VMs": len(server.keepers()),
        "files": len(list(server.home.rglob("*"))),
    }


def test_holdings_level_off(server):
    for _ in range(WARM_UP_ROUNDS):
        one_round()
    before = holdings(server)
    for _ in range(ROUNDS):
        one_round()
    # The SDK keeps a connection or two more at times.
    allowed = before | {"descriptors": before["descriptors"] + 2}
    wait_until(
        lambda: all(count <= allowed[what] for what, count in holdings(server).items()), f"{allowed} holds"
    )
    assert (server.keepers(), server.kiln.sandboxes(), set(server.status()["used"].values())) == ([], [], {0})
