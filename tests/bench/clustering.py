"""Takes the samples of the row `cluster`, and prints them as `measure` does."""

import base64
import ctypes
import json
import os
import tempfile
import time
import urllib.request
from pathlib import Path

from cli_support import PROGRAM, Process, wait_until
from cluster import Cluster, Node, clustering

CALLS = 200
FILE_BYTES = 64_000_000
ENTRIES = 100_000
BATCH = 100


def seal(key: bytes, name: bytes, value: dict) -> bytes:
    """As a node does, with the library that it uses."""
    crypto, pointer = ctypes.CDLL("libcrypto.so.3"), ctypes.c_void_p
    crypto.EVP_CIPHER_CTX_new.restype = crypto.EVP_aes_256_gcm.restype = pointer
    nonce, text, length = os.urandom(12), json.dumps(value).encode(), ctypes.byref(ctypes.c_int())
    sealed, tag = ctypes.create_string_buffer(len(text)), ctypes.create_string_buffer(16)
    cipher, get_tag = pointer(crypto.EVP_CIPHER_CTX_new()), 0x10
    crypto.EVP_EncryptInit(cipher, pointer(crypto.EVP_aes_256_gcm()), key, nonce)
    crypto.EVP_EncryptUpdate(cipher, None, length, name, len(name))
    crypto.EVP_EncryptUpdate(cipher, sealed, length, text, len(text))
    crypto.EVP_EncryptFinal(cipher, sealed, length)
    crypto.EVP_CIPHER_CTX_ctrl(cipher, get_tag, 16, tag)
    crypto.EVP_CIPHER_CTX_free(cipher)
    return nonce + tag.raw + sealed.raw


def put(cluster: Cluster, values: dict[str, dict]) -> None:
    key, changes = cluster.key_for("values"), []
    for name, value in values.items():
        raw = f"/kiln/1/{name}".encode()
        pair = {"key": raw, "value": seal(key, raw, value)}
        changes.append(
            {"request_put": {part: base64.b64encode(data).decode() for part, data in pair.items()}}
        )
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    direct.open(f"{cluster.etcd.url}/v3/kv/txn", json.dumps({"success": changes}).encode()).close()


def measure_relay(own: Node, other: Node) -> None:
    box = own.create_on(own)
    own.run(box, f"head -c {FILE_BYTES} /dev/urandom > data")
    turns = {"floor": own, "kiln": other}
    for who, node in [*turns.items()] * CALLS:
        started = time.perf_counter()
        node.request("POST", f"/kiln/v1/sandboxes/{box}/jobs", {"argv": ["true"], "follow": True}).expect(200)
        print(f"relay.{who}", (time.perf_counter() - started) * 1000)
    for who, node in [*turns.items()] * 5:
        started = time.perf_counter()
        assert (
            len(node.request("GET", "/files?path=data", headers={"E2b-Sandbox-Id": box}).body) == FILE_BYTES
        )
        print(f"relayed.{who}", FILE_BYTES / 1e6 / (time.perf_counter() - started))
    own.kill_sandboxes()


def measure_directory(cluster: Cluster, node: Node) -> None:
    """The sandboxes are another owner's, on a node that is unreachable."""

    def restart() -> tuple[float, int]:
        node.stop()
        started = time.perf_counter()
        node.start()
        wait_until(lambda: node.request("GET", "/ready").status == 200, "it has joined")
        return time.perf_counter() - started, int(Process(node.process.pid).status("VmRSS"))

    _, before_kib = restart()
    put(cluster, {"members/far": {"home": "0", "address": ""}})
    entry = {
        "node": "far",
        "owner": "someone",
        "template": "base",
        "started_ms": 1,
        "cpus": 1,
        "memory_bytes": 1 << 29,
    }
    for first in range(0, ENTRIES, BATCH):
        put(cluster, {f"things/sandbox//{number:016x}": entry for number in range(first, first + BATCH)})
    seconds, after_kib = restart()
    print("directory.join", seconds * 1000)
    print("directory.memory", (after_kib - before_kib) / 1024)
    node.kiln.start("node", "rm", "far").expect(0)


if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory(dir=os.environ["KILN_HOME"]) as folder,
        clustering(Path(folder), "ab", program=PROGRAM) as made,
    ):
        measure_relay(*made.nodes)
        measure_directory(made, made.nodes[1])
