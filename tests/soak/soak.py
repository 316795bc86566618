"""Runs mixed load through E2B's SDK while VMMs and the server are killed, and then looks for what was lost or
left behind. The seed fixes each client's dice and the killer's, but not how their moves interleave."""

import argparse
import contextlib
import json
import os
import random
import shutil
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import e2b
from cli_support import PATIENCE_SECONDS
from client import Client
from havoc import Havoc, adopt_orphans, name_of
from ledger import Ledger
from served import NO_POOL, SANITIZER_REPORT, Server

CLIENTS = 2
SETTLING_SECONDS = 60
ESTABLISHED = "01"
# To close a file would drop the writer's locks, so SQLite keeps a closed connection's descriptor for the
# next. Two kinds of search and a checkpoint can be open at once, and one of those is counted at rest.
PARKED_DESCRIPTORS = 2


def descriptors(server: Server) -> Counter[str]:
    """By what they lead to, without the connections that clients are keeping open."""
    rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()]
    kept = {f"socket:[{row[9]}]" for row in rows if row[3] == ESTABLISHED}
    targets = []
    for descriptor in Path(f"/proc/{server.process.pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            targets.append(os.readlink(descriptor))
    return Counter(target.partition(":[")[0] for target in targets if target not in kept)


def leftovers(server: Server) -> list[str]:
    folders = [*server.kiln.sandboxes(), *server.home.glob("snapshots/[!.]*")]
    room = [f"{count} {what} in use" for what, count in server.status()["used"].items() if count]
    return [*map(str, folders), *room]


def settle(find: Callable[[], list[str]]) -> list[str]:
    """What is still found once all has had time to end."""
    deadline = time.monotonic() + SETTLING_SECONDS
    while (found := find()) and time.monotonic() < deadline:
        time.sleep(0.5)
    return found


def check_leaks(server: Server, havoc: Havoc, ledger: Ledger, at_rest: Counter[str]) -> None:
    searches = {
        "processes": lambda: [f"the process {each.pid} ({name_of(each)})" for each in havoc.processes()],
        "folders": lambda: leftovers(server),
        "descriptors": lambda: [f"{n} more of {what}" for what, n in (descriptors(server) - at_rest).items()],
    }
    for promise, find in searches.items():
        for each in settle(find):
            ledger.fault(promise, f"left behind: {each}")


def check_audit(server: Server, ledger: Ledger) -> None:
    log = server.kiln.start("audit", "--json", "--output", "--kind", "command").expect(0).out
    rows = {}
    for row in map(json.loads, log.splitlines()):
        status = (row["detail"].get("result") or {}).get("exit_code")
        rows[row["sandbox"], (row["stdout"] or "").partition("\n")[0]] = status
    for mark, (sandbox, status) in ledger.commands.items():
        if (logged := rows.get((sandbox, mark), "no row with its output")) != status:
            ledger.fault("audit", f"{mark} in {sandbox} ended with {status}, but the log has {logged}")


def soak(server: Server, havoc: Havoc, ledger: Ledger, seed: int, minutes: float) -> None:
    server.start()
    environment = server.environment()
    os.environ.clear()
    os.environ.update(environment)
    e2b.connection_config.REQUEST_TIMEOUT = PATIENCE_SECONDS

    done = threading.Event()
    clients = [Client(f"client{number}", seed, ledger, done) for number in range(CLIENTS)]
    # This makes the template, and has the server open what it opens only once.
    clients[0].check_volume()
    server.request("GET", "/kiln/v1/audit").expect(200)
    at_rest = descriptors(server) + Counter({str(server.home / "kiln.db"): PARKED_DESCRIPTORS})

    ledger.note(f"{CLIENTS} clients begin")
    for client in clients:
        client.start()
    havoc.wreak(minutes * 60)
    done.set()
    ledger.note("checking")
    deadline = time.monotonic() + 3 * PATIENCE_SECONDS
    while any(client.is_alive() for client in clients) and time.monotonic() < deadline:
        havoc.watch(time.monotonic() + 0.5)
    for client in clients:
        if client.is_alive():
            ledger.fault("hangs", f"{client.name} still waits for a reply")

    check_leaks(server, havoc, ledger, at_rest)
    server.process.terminate()
    if (status := server.process.wait(PATIENCE_SECONDS)) != 0:
        ledger.fault("server", f"the server stopped with status {status}")
    for line in filter(SANITIZER_REPORT.search, server.log().splitlines()):
        ledger.fault("server", line)
    check_audit(server, ledger)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--seed", type=int, default=random.randrange(1_000_000))
    options = parser.parse_args()

    scratch = Path(tempfile.mkdtemp(prefix="kiln-soak-")).resolve()
    config = scratch / "kiln.conf"
    config.write_text("[template base]\nmemory = 256M\n")
    adopt_orphans()
    server, ledger = Server(scratch, *NO_POOL, "--backend", "qemu", "--config", config), Ledger()
    havoc = Havoc(server, options.seed, ledger)
    ledger.note(f"SEED={options.seed} MINUTES={options.minutes:g}; {scratch} is kept unless all passes")
    try:
        soak(server, havoc, ledger, options.seed, options.minutes)
    finally:
        server.close()
        havoc.end_all()
    if not ledger.report():
        return 1
    shutil.rmtree(scratch)
    return 0


if __name__ == "__main__":
    sys.exit(main())
