"""Starts ipykernel in the guest, and prints the time to a first cell's value and those of trivial cells.

usage: drive_kernel.py FIRST_CELL ITS_VALUE COUNT

The client is bare ZeroMQ with no signatures, so that the times are the kernel's own.
"""

import json
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

import zmq

PORTS = {"shell_port": 1, "iopub_port": 2, "stdin_port": 3, "control_port": 4, "hb_port": 5}
PATIENCE_MS = 300_000


def connect(kind, address):
    socket = zmq.Context.instance().socket(kind)
    socket.reconnect_ivl, socket.rcvtimeo, socket.linger = 20, PATIENCE_MS, 0
    socket.connect(address)
    return socket


def execute(shell, iopub, code):
    """Returns the cell's value once the kernel has replied, and has said that no more output will come."""
    header = {"msg_id": uuid.uuid4().hex, "msg_type": "execute_request", "session": "bench", "version": "5.3"}
    parts = header, {}, {}, {"code": code, "silent": False}
    shell.send_multipart([b"<IDS|MSG>", b"", *(json.dumps(part).encode() for part in parts)])
    shell.recv_multipart()
    value = None
    while True:
        *_, parent, _, content = iopub.recv_multipart()
        if header["msg_id"].encode() not in parent:
            continue
        if b'"idle"' in content:
            return value
        if b'"text/plain"' in content:
            value = json.loads(content)["data"]["text/plain"]


def main(folder, first_cell, its_value, count):
    connection = Path(folder, "connection.json")
    connection.write_text(json.dumps({"transport": "ipc", "ip": f"{folder}/k", "key": "", **PORTS}))
    shell, iopub = connect(zmq.DEALER, f"ipc://{folder}/k-1"), connect(zmq.SUB, f"ipc://{folder}/k-2")
    iopub.subscribe(b"")
    command = [sys.executable, "-m", "ipykernel_launcher", "-f", connection]
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as kernel:
        try:
            assert execute(shell, iopub, first_cell) == its_value
            print("pandas.peer", (time.perf_counter() - start) * 1000)
            for number in range(-int(count), int(count)):  # the first half warms up
                start = time.perf_counter()
                assert execute(shell, iopub, f"{number} + 1") == str(number + 1)
                if number >= 0:
                    print("cell.peer", (time.perf_counter() - start) * 1000)
        finally:
            kernel.kill()


with tempfile.TemporaryDirectory() as scratch:
    main(scratch, *sys.argv[1:])
