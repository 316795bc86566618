"""The client config and the LangGraph agent of docs/examples, as a user would run them."""

import base64
import json
import os
import subprocess
from pathlib import Path

import pytest
from cli_support import BUILD, EXAMPLES, PATIENCE_SECONDS, wait_until
from clients import launched


@pytest.fixture(autouse=True)
def kiln_on_the_path(kiln) -> None:
    kiln.env["PATH"] = f"{BUILD}{os.pathsep}{kiln.env['PATH']}"


def test_a_client_started_from_the_config_gets_a_chart(kiln):
    config = json.loads((EXAMPLES / "mcp.json").read_text())["mcpServers"]["kiln"]
    with launched(kiln, config) as client:
        wait_until(lambda: "not ready yet" not in client.call("list_files").text, "the sandbox is ready")
        code = "import matplotlib.pyplot as plt, pandas as pd\npd.Series([1, 4, 9]).plot()\nplt.show()"
        answer = client.code(code, timeout=PATIENCE_SECONDS).expect_success()
    (chart,) = answer.images
    assert chart.mime_type == "image/png" and base64.b64decode(chart.data).startswith(b"\x89PNG")
    assert "[image 1]" in answer.text


def test_the_agent_mends_its_mistake_and_answers_from_the_users_file(kiln):
    (kiln.folder / "sales.csv").write_text("region,units\nnorth,40\nsouth,2\n")
    command = [BUILD / "clients/agent/bin/python", Path(__file__).with_name("scripted_agent.py")]
    command += ["--model", "scripted", "How many units?", "--put", "sales.csv", "--image", "base"]
    env = {name: value for name, value in kiln.env.items() if not name.startswith(("LANGSMITH", "LANGCHAIN"))}
    env |= {"PYTHONPATH": str(EXAMPLES), "PYTHONDONTWRITEBYTECODE": "1"}
    done = subprocess.run(
        command, cwd=kiln.folder, env=env, capture_output=True, text=True, timeout=PATIENCE_SECONDS
    )
    assert done.returncode == 0, done.stderr
    (chart,) = kiln.folder.glob("chart-*.gif")
    assert chart.read_bytes() == b"GIF89a"
    assert done.stdout.splitlines() == [f"saved {chart}", "The total is 42."]
