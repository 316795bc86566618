"""What a model is told of its sandbox's network."""

import subprocess

from cli_support import PATIENCE_SECONDS
from clients import over_stdio
from internet import Resolver, WebServer


def test_a_model_learns_what_is_allowed_and_what_was_refused(kiln):
    kiln.start("secret", "set", "KEY", stdin=subprocess.PIPE).finish(b"lent value").expect(0)
    with Resolver() as resolver, WebServer() as server:
        host = f"ok.test:{server.port}"
        options = ["--resolver", resolver.address, "--allow", f"{host},127.0.0.1:{server.port}"]
        with over_stdio(kiln, "--image=base", "--lease=KEY", *options, mode="legacy") as client:
            tool = client.tools()["execute_code"]
            assert host in tool.description and "no network" not in tool.description + client.sdk.instructions
            assert tool.annotations.open_world_hint and "KEY_FILE" in client.sdk.instructions

            for _ in range(2):
                client.shell(f"curl -s other.test:{server.port}").expect_error(
                    "[kiln] Network: ", "add --allow other.test"
                )
            assert client.shell(f"curl -s {host}; cat $KEY_FILE").text == "hellolent value"
            cell = client.code(
                f"cat $KEY_FILE; curl -s third.test:{server.port}", language="bash", timeout=PATIENCE_SECONDS
            )
            assert "lent value" in cell.text and "--allow third.test" in cell.text
