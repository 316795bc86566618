"""Tests that the SDKs reach a server with a certificate of its own, given only what `kiln env` prints."""

import contextlib
import http.client
import ssl
import subprocess
from pathlib import Path

import pytest
from cli_support import BUILD, PATIENCE_SECONDS
from node_support import PACKAGES, needs_node
from served import NO_POOL

# Both SDKs read the variables that name a certificate only once, so each runs as a program of its own.
PYTHON = """
import asyncio, sys, e2b
print(e2b.Sandbox.connect(sys.argv[1]).commands.run("head -c 1M /dev/zero | tee zeros").stdout.count("\\0"))
async def main():
    sandbox = await e2b.AsyncSandbox.connect(sys.argv[1])
    await sandbox.files.write("copy", await sandbox.files.read("zeros"))
    print((await sandbox.files.get_info("copy")).size)
asyncio.run(main())
"""
JAVASCRIPT = """
require("e2b").Sandbox.connect(process.argv[1]).then(async (sandbox) => {
  await sandbox.files.write("sent", "x".repeat(1 << 20));
  console.log(String((await sandbox.commands.run("cat sent")).stdout.length));
});
"""


@pytest.fixture(scope="module")
def server(launch, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tls")
    certificate, key = folder / "certificate.pem", folder / "key.pem"
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -subj /CN=kiln -days 2"
    extensions = ["subjectAltName=DNS:localhost,IP:127.0.0.1", "basicConstraints=critical,CA:FALSE"]
    options = [word for extension in extensions for word in ("-addext", extension)]
    subprocess.run(
        [*request.split(), *options, "-out", certificate, "-keyout", key], capture_output=True, check=True
    )
    with launch(*NO_POOL, "--tls-certificate", certificate, "--tls-key", key) as launched:
        yield launched


@pytest.fixture(scope="module")
def sandbox_id(server) -> str:
    return server.create()


def printed(*command: str | Path) -> list[str]:
    return subprocess.check_output(command, cwd=PACKAGES, text=True, timeout=PATIENCE_SECONDS).split()


def test_python_sdk_works_over_tls(server, sandbox_id):
    assert server.variables()["E2B_SANDBOX_URL"].startswith("https://")
    assert printed(BUILD / "clients/python/bin/python", "-c", PYTHON, sandbox_id) == [str(1 << 20)] * 2


@needs_node
def test_javascript_sdk_works_over_tls(sandbox_id):
    assert printed("node", "-e", JAVASCRIPT, sandbox_id) == [str(1 << 20)]


def test_plain_and_distrustful_clients_are_not_served_and_do_no_harm(server):
    plain = http.client.HTTPConnection("127.0.0.1", server.port, timeout=PATIENCE_SECONDS)
    with contextlib.suppress(ConnectionError, http.client.BadStatusLine):
        plain.request("GET", "/health")
        assert plain.getresponse().status == 400
    with server.dial() as client, pytest.raises(ssl.SSLCertVerificationError):
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).wrap_socket(client, server_hostname="localhost")
    server.request("GET", "/health").expect(200)
