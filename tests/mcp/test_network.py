"""What a model is told of its sandbox's network."""

import subprocess

from cli_support import PATIENCE_SECONDS
from clients import over_http, over_stdio
from internet import Resolver, WebServer
from served import NO_POOL, serving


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


def test_over_http_it_learns_what_the_server_allows(tmp_path):
    with Resolver() as resolver, WebServer() as site:
        host = f"ok.test:{site.port}"
        options = ["--resolver", resolver.address, "--allow", f"{host},127.0.0.1:{site.port}"]
        with serving(tmp_path, *NO_POOL, *options) as server, over_http(server, mode="legacy") as client:
            assert host in client.sdk.instructions and host in client.tools()["run_command"].description
            assert client.shell(f"curl -s {host}").text == "hello"
            refused = client.shell(f"curl -s other.test:{site.port}")
            refused.expect_error("[kiln] Network: ", "kiln serve --allow other.test")
