"""Tests the web console on one of three nodes, with sandboxes on the others."""

import re
import signal
from collections.abc import Iterator
from unittest import mock

import pytest
from cli_support import IS_NESTED
from cluster import Cluster, Node, clustering
from playwright.sync_api import expect

pytestmark = pytest.mark.skipif(IS_NESTED, reason="the outer VM has no gVisor")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory) -> Iterator[Cluster]:
    """On loopback, which is all that the browser reaches."""
    with (
        mock.patch("cluster.HAS_NAMESPACES", False),
        clustering(tmp_path_factory.mktemp("cluster"), "abc", "--backend", "gvisor") as made,
    ):
        yield made


@pytest.fixture(scope="module")
def server(cluster) -> Node:
    return cluster.nodes[0]


def write_files(server: Node, sandbox: str, numbers: range) -> None:
    form = "".join(
        f'--b\r\nContent-Disposition: form-data; name="file"; filename="/tmp/paged{n}"\r\n\r\n\r\n'
        for n in numbers
    )
    headers = {"E2b-Sandbox-Id": sandbox, "Content-Type": "multipart/form-data; boundary=b"}
    server.request("POST", "/files", f"{form}--b--\r\n".encode(), headers).expect(200)


def test_one_node_shows_what_the_others_have_and_names_one_that_is_silent(visitor, cluster):
    page, (a, b, c) = visitor.page, cluster.nodes
    on_b, on_c = a.create_on(b), a.create_on(c)
    a.run(on_c, "echo paged need$((1+1))le")
    write_files(a, on_b, range(60))
    write_files(a, on_c, range(60, 120))

    visitor.sign_in()
    expect(visitor.row(on_b)).to_contain_text(", on b")
    expect(visitor.row(on_c)).to_contain_text(re.compile(r", on c\d+%[\d.]+ [KM]iB"))
    visitor.follow(on_b)
    visitor.open_terminal()
    visitor.enter("echo far $((6*7))")
    visitor.terminal_shows("far 42")
    visitor.follow("Details")
    visitor.sees(re.compile(r"Node\s+b\s"))

    page.goto(f"{a.url}/console#/audit?words=paged")
    visitor.button("Show older events").click()
    writes = [f"write /tmp/paged{n}" for n in range(119, -1, -1)]
    expect(page.locator("summary .text")).to_have_text([*writes, re.compile("echo paged")])
    page.locator("summary").last.click()
    visitor.sees(re.compile(r"Event \d+ on c.*paged need2le", re.DOTALL))

    c.stop(signal.SIGKILL)
    visitor.button("Search").click()
    expect(page.get_by_role("alert")).to_contain_text("no answer came from the node c")
    expect(page.locator("summary .text")).to_have_text(writes[60:])
    visitor.follow("Sandboxes")
    visitor.sees("1 running, 0 paused, 1 unreachable")
    c.start()
