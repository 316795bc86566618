"""Tests what a person does in the web console, on gVisor."""

import os
import re

from playwright.sync_api import expect
from visitor import run, write

MARKUP = "<img src=x onerror=alert(1)>"


def test_only_a_good_key_gets_in_and_only_while_it_is_good(visitor, server, box):
    page, key = visitor.page, server.command("key", "create", "passing", "--owner", "stranger")["key"]
    page.goto(server.url)
    assert page.url == f"{server.url}/console"
    for wrong, words in [("wrong", "unknown, or has been revoked"), ("ключ", "that is not a key")]:
        page.get_by_label("API key").fill(wrong)
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_contain_text(words)

    visitor.sign_in(key=key)
    visitor.sees("No sandboxes yet")
    page.goto(f"{server.url}/console#/sandboxes/{box}")
    visitor.sees("There is no such sandbox")
    server.kiln.start("key", "revoke", "passing").expect(0)
    visitor.sees("You were signed out")
    assert page.evaluate("sessionStorage.length") == 0


def test_sandbox_is_created_found_and_killed_by_keyboard(visitor, server, box):
    page = visitor.page
    visitor.sign_in()
    page.keyboard.press("n")
    page.get_by_label("Lifetime (minutes)").fill("99999999")
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text(re.compile("lifetime"))
    page.get_by_label("Lifetime (minutes)").fill("20")
    page.get_by_label("Name", exact=True).fill(MARKUP)
    page.keyboard.press("Enter")
    expect(page).to_have_url(re.compile("#/sandboxes/."))
    visitor.sees(f"name={MARKUP}")
    made = page.url.rpartition("/")[2]

    page.keyboard.press("s")
    expect(visitor.row(box)).to_be_visible()
    page.keyboard.type("/onerror")
    expect(page.locator("tbody tr")).to_have_text([re.compile(made)])
    page.get_by_role("heading").click()
    page.keyboard.type("j\n")
    expect(page.get_by_role("heading", level=1)).to_have_text(made)

    visitor.button("Extend").click()
    visitor.confirm("Extend")
    visitor.sees("ends in 29 min")
    visitor.button("Pause").click()
    expect(page.get_by_role("alert").locator(".remedy")).to_be_visible()  # gVisor cannot
    visitor.button("Kill").click()
    visitor.confirm("Kill")
    expect(page.locator(".badge")).to_have_text("ended")
    assert [each["id"] for each in server.request("GET", "/kiln/v1/sandboxes").json()] == [box]


def test_plots_show_the_samples_of_the_server(visitor, server, box):
    visitor.sign_in()
    expect(visitor.row(box)).to_contain_text(re.compile(r"\d+%[\d.]+ [KM]iB"))
    visitor.follow(box)
    total = server.request("GET", f"/sandboxes/{box}/metrics").json()[-1]["memTotal"]
    expect(visitor.page.get_by_role("figure", name="Memory")).to_contain_text(
        f"of {round(total / 2**20)} MiB"
    )
    two_points = re.compile(r"M[-\d.]+,[\d.]+ [-\d.]+,[\d.]+")
    expect(visitor.page.get_by_role("figure", name="CPU").locator(".line")).to_have_attribute("d", two_points)


def test_shell_follows_the_window_and_outlasts_a_reload_and_a_restart(visitor, server, box):
    page = visitor.page
    visitor.sign_in(f"sandboxes/{box}")
    visitor.open_terminal()
    visitor.enter(r"n=$((6*7)); printf 'h\303\251 %s\n' $n")
    visitor.terminal_shows("hé 42")
    wide = page.evaluate("terminal.cols")
    with page.expect_response("**/resize"):
        page.set_viewport_size({"width": 800, "height": 800})
    visitor.enter("stty size")
    assert int(visitor.terminal_shows(r"\n\d+ (\d+)")[1]) == page.evaluate("terminal.cols") < wide

    page.keyboard.press("Shift+Escape")
    expect(visitor.button("New shell")).to_be_focused()
    visitor.follow("Details")
    page.reload()
    visitor.open_terminal()
    visitor.terminal_shows("hé 42")
    server.restart()
    visitor.button("Reconnect").click()
    visitor.sees("Connected.")
    visitor.enter("echo still $n; exit 3")
    visitor.terminal_shows("still 42")
    visitor.sees("The shell has ended (exit 3)")
    visitor.button("New root shell").click()
    visitor.sees("Connected.")
    visitor.enter("id -u")
    visitor.terminal_shows(r"\n0\s")


def test_user_can_copy_and_paste_but_output_cannot_link_copy_retitle_or_hang(visitor, server, box):
    page = visitor.page
    visitor.context.grant_permissions(["clipboard-read", "clipboard-write"])
    link, copy = "\x1b]8;;http://localhost/\x1b\\", "\x1b]52;c;Z3Vlc3Q=\x07"
    write(
        server, box, "tricks", f"\x1b[2J\x1b[999999999S\x1b[H{link}{'LINK ' * 9}{copy}\x1b]0;x\x07{MARKUP}\n"
    )
    visitor.sign_in(f"sandboxes/{box}")
    page.evaluate("navigator.clipboard.writeText('mine')")
    visitor.open_terminal()
    visitor.enter("cat tricks")
    visitor.terminal_shows(f"LINK {re.escape(MARKUP)}")
    page.locator(".xterm-screen").click(position={"x": 40, "y": 8})
    assert page.evaluate("navigator.clipboard.readText()") == "mine"
    assert (len(visitor.context.pages), page.title()) == (1, f"{box} · kiln")

    page.keyboard.type("echo ")
    page.keyboard.press("Control+Shift+V")
    visitor.enter("field")
    visitor.terminal_shows(r"\nminefield")
    page.evaluate("terminal.selectAll()")
    page.keyboard.press("Control+c")
    assert "minefield" in page.evaluate("navigator.clipboard.readText()")


def test_escapes_are_filtered_wherever_they_are_cut(visitor):
    cases = {
        "a\x1b[1;31mb\x1b(B\x1b7\x1b[?1049h\x1b[2 q😀": "a\x1b[1;31mb\x1b(B\x1b7\x1b[?1049h\x1b[2 q😀",
        "a\x1b]8;;u\x1b\\b\x1b]52;c;eA==\x07c\x1bPq\x9cd": "abcd",
        "\x9d52;c\x07\x9b9L": "52;c\x079L",
        "\x1b\n]52;c\x07a\x1b\x7f]8;;\x18b\x1b\x1b]0;t\x07": "\nab",
        "\x1b[99\r99999L\x1b[21t": "\r\x1b[500L",
        f"\x1b[{'1;' * 200}ma": "a",
    }
    visitor.page.goto(visitor.server.url)
    script = """async (texts) => {
        const { escapeFilter } = await import("/console/escapes.js");
        return texts.map((text) => [escapeFilter()(text), [...text].map(escapeFilter()).join("")]);
    }"""
    assert visitor.page.evaluate(script, list(cases)) == [[wanted] * 2 for wanted in cases.values()]


def test_files_go_up_and_come_down_unchanged_and_unrendered(visitor, server, box):
    page, name = visitor.page, f"{MARKUP} &#%+é.html"
    content = b"<script>alert(1)</script>" + os.urandom(3 << 20)
    visitor.sign_in(f"sandboxes/{box}/files")
    expect(page.get_by_label("Folder")).to_have_value("/home/user")
    visitor.button("New folder").click()
    page.get_by_label("Name").fill("inbox")
    visitor.confirm("Create")
    visitor.button("inbox/").click()
    visitor.sees("This folder is empty")

    picker = page.locator("input[type=file]")
    picker.set_input_files({"name": name, "mimeType": "text/html", "buffer": b""})
    expect(visitor.row(name)).to_contain_text("0 B")
    picker.set_input_files({"name": name, "mimeType": "text/html", "buffer": content})
    visitor.confirm("Replace")
    expect(visitor.row(name)).to_contain_text("3 MiB")
    assert run(server, box, "ls inbox") == f"{name}\n"
    with page.expect_download() as awaited:
        visitor.button("Download").click()
    assert awaited.value.path().read_bytes() == content
    with page.expect_download():  # even if the user is led to the blob itself
        page.evaluate("url => { location.href = url }", awaited.value.url)

    run(server, box, r"touch inbox/$'a\xe2\x80\xaetxt.exe'")
    visitor.button("Delete").click()
    visitor.confirm("Delete")
    expect(page.locator("tbody .link")).to_have_text([r"a\u202etxt.exe"])
    page.get_by_label("Folder").fill("/root")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text(re.compile("permission denied", re.IGNORECASE))


def test_reply_past_its_limit_is_cut_off(visitor, box):
    visitor.sign_in()
    script = """async (sandbox) => {
        const { limited, request } = await import("/console/api.js");
        const reply = await request("GET", "/files", { sandbox, query: { path: "/usr/bin/python3" } });
        return limited(reply, 1 << 20, "use less").catch((error) => error.message);
    }"""
    assert visitor.page.evaluate(script, box) == "the console takes at most 1 MiB; use less"


def test_audit_finds_a_command_by_its_output(visitor, server, box):
    page = visitor.page
    run(server, box, f"echo '{MARKUP}' need$((1+1))le; exit 7")
    visitor.sign_in("audit")
    page.get_by_label("Words").fill("need2le")
    page.keyboard.press("Enter")
    expect(page.locator("summary")).to_have_text([re.compile(f"{box}command.*exit 7")])
    page.reload()
    page.locator("summary").click()
    visitor.sees(f"{MARKUP} need2le")
    page.get_by_label("Kind").select_option("file")
    visitor.sees("No event matches")


def test_audit_goes_back_page_by_page(visitor, server, box):
    form = "".join(
        f'--b\r\nContent-Disposition: form-data; name="file"; filename="/tmp/paged{n}"\r\n\r\n\r\n'
        for n in range(101)
    )
    headers = {"E2b-Sandbox-Id": box, "Content-Type": "multipart/form-data; boundary=b"}
    server.request("POST", "/files", f"{form}--b--\r\n".encode(), headers).expect(200)
    visitor.sign_in("audit?words=paged")
    visitor.button("Show older events").click()
    expect(visitor.page.locator("summary .text")).to_have_text(
        [f"write /tmp/paged{n}" for n in range(100, -1, -1)]
    )
    expect(visitor.button("Show older events")).to_be_hidden()


def test_usage_shows_a_key_against_its_budget(visitor, server):
    page, key = visitor.page, server.add_key("thrifty", "team")
    server.kiln.start("key", "budget", "thrifty", "--sandboxes", "2", "--egress", "5G").expect(0)
    server.kiln.start("key", "budget", "thrifty", "--cost", "3").expect(0)
    server.request("POST", "/kiln/v1/sandboxes", {}, {"X-API-Key": key}).expect(201)
    visitor.sign_in("usage", key)
    section = page.get_by_role("region", name="Key thrifty")
    expect(section.get_by_role("meter", name="Sandboxes at once")).to_have_attribute("aria-valuenow", "50")
    expect(section).to_contain_text("0 B of 5 GiB")
    expect(section.get_by_role("meter", name="Cost")).to_be_visible()  # though there are no prices
    expect(page.get_by_role("region", name="Key default")).to_have_count(0)
    visitor.sees("today; budgets start again in")
    page.get_by_label("Day").fill("2001-01-01")
    expect(page.get_by_role("alert").locator(".remedy")).to_contain_text("give a day from")


def test_theme_follows_the_system_until_it_is_switched(visitor):
    page, root = visitor.page, visitor.page.locator("html")
    visitor.sign_in()
    page.emulate_media(color_scheme="dark")
    expect(root).to_have_css("color-scheme", "dark")
    visitor.button("Theme").click()
    page.reload()
    expect(root).to_have_css("color-scheme", "light")
    visitor.button("Sign out").click()
    expect(page.get_by_label("API key")).to_be_focused()
