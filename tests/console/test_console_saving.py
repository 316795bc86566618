"""Tests the console's pause, resume and fork, which need a VM."""

from playwright.sync_api import expect
from visitor import run, write

SERVE_OPTIONS = ("--memory", "256M")


def test_pause_keeps_the_shell_a_look_wakes_nothing_and_a_fork_has_the_files(visitor, server):
    page, box = visitor.page, server.create(auto_pause=True, auto_resume=True)
    write(server, box, "note", "kept")
    visitor.sign_in(f"sandboxes/{box}")
    visitor.open_terminal()
    visitor.enter("n=$((6*7)); echo set $n")
    visitor.terminal_shows("set 42")

    visitor.button("Pause").click()
    visitor.sees("This sandbox is paused")
    visitor.follow("Files")
    for _ in range(2):
        with page.expect_response("**/metrics*"):
            pass
    assert server.request("GET", f"/kiln/v1/sandboxes/{box}").json()["state"] == "paused"
    visitor.follow("Terminal")
    visitor.button("Resume").click()
    visitor.sees("Connected.")

    visitor.button("Fork").click()
    visitor.confirm("Fork")
    page.locator(".xterm-screen").click()
    visitor.enter("echo still $n")
    visitor.terminal_shows("still 42")
    visitor.follow("Sandboxes")
    expect(page.locator("tbody tr")).to_have_count(2)
    copy = page.locator("tbody a").filter(has_not_text=box).inner_text()
    assert run(server, copy, "cat note") == "kept"
