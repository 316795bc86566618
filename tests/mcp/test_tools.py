"""Each tool, through the MCP SDK's client, over stdio and over HTTP. Each transport has one sandbox."""

import base64
import contextlib
import json
import re
import threading
from collections.abc import Iterator

import pytest
from cli_support import PATIENCE_SECONDS, Kiln
from clients import Client, mcp, over_http, over_stdio
from served import NO_POOL, images_folder, serving

PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
)
OPTIONS = ("--soft-timeout", "4s", "--refuse-modules", "ctypes")
LEFT_OUT = re.compile(r"\[kiln\] (\d+) bytes are left out here\..*\n")


@pytest.fixture(scope="module", params=["stdio", "http"])
def client(request, tmp_path_factory) -> Iterator[Client]:
    scratch = tmp_path_factory.mktemp(request.param)
    with contextlib.ExitStack() as stack:
        if request.param == "stdio":
            kiln = stack.enter_context(contextlib.closing(Kiln(scratch, images_folder())))
            opened = stack.enter_context(over_stdio(kiln, *OPTIONS))
        else:
            server = stack.enter_context(serving(scratch, *NO_POOL, *OPTIONS))
            opened = stack.enter_context(over_http(server, mode="legacy"))
        opened.code("kept = 41", timeout=PATIENCE_SECONDS).expect_success()
        yield opened


def printed(answer) -> str:
    """Without the warning that a busy machine can earn any call."""
    return re.sub(r"\[kiln\] .* soft timeout .*\n", "", answer.expect_success().text)


def write_bytes(client: Client, path: str, content: bytes) -> None:
    text = base64.encodebytes(content).decode()
    client.call("write_file", path=path, content=text, encoding="base64").expect_success()


def test_the_tools_are_listed_with_their_defaults(client):
    tools = client.tools()
    assert list(tools) == ["execute_code", "run_command", "read_file", "write_file", "list_files"]
    schema = tools["execute_code"].input_schema
    assert schema["required"] == ["code"]
    assert {name: each.get("default") for name, each in schema["properties"].items()} == {
        "code": None,
        "language": "python",
        "timeout": 30,
    }


def test_code_keeps_its_variables_and_shows_its_last_value(client):
    code = "import sys\nprint('é', end='')\nprint('oh', file=sys.stderr)\nkept + 1"
    assert printed(client.code(code)) == "é\n42\n[stderr]\noh\n"
    assert "printed nothing" in printed(client.code("pass"))


def test_another_language_is_known_by_its_short_name(client):
    assert printed(client.code("echo $((6 * 7))", language="SH", timeout="120")) == "42\n"


def test_an_exception_comes_with_the_output_before_it(client):
    answer = client.code("print('before')\n1 / 0").expect_error("1 / 0", "ZeroDivisionError")
    assert answer.text.startswith("before\n[error]\n")


def test_a_timeout_keeps_the_variables_and_says_what_to_change(client):
    client.code("while True: pass", timeout=0.5).expect_error("timeout of 0.5 s", 'larger "timeout"', "kept")
    assert printed(client.code("kept")) == "41\n"
    client.shell("sleep 600", timeout=0.3).expect_error("timeout of 0.3 s", "background")


def test_slow_calls_report_progress_and_carry_a_warning(client):
    ticked = threading.Event()

    async def on_progress(*_):
        ticked.set()

    code = "import os, time\ntime.sleep(4.5)\nwhile not os.path.exists('go'): time.sleep(0.1)"
    command = "sleep 4.5; until [ -e go ]; do sleep 0.1; done"
    calls = [
        client.begin("execute_code", code=code, timeout=PATIENCE_SECONDS),
        client.begin("run_command", on_progress, command=command, timeout=600),
    ]
    assert ticked.wait(PATIENCE_SECONDS)
    client.call("write_file", path="go", content="").expect_success()
    assert all("soft timeout of 4 s" in call.result().expect_success().text for call in calls)


def test_the_pre_check_names_what_it_refuses(client):
    client.code("kept = 0\nimport ctypes").expect_error("ctypes")
    assert printed(client.code("kept")) == "41\n"


def test_cancelling_interrupts_a_cell_and_kills_a_command(client):
    cell = client.begin("execute_code", code="open('cell', 'w')\nwhile True: pass", timeout=3600)
    command = client.begin("run_command", command="echo $$ >pid; exec sleep 3600", timeout=3600)
    client.await_condition("[ -e cell -a -s pid ]")
    assert cell.cancel() and command.cancel()
    client.await_condition("[ ! -e /proc/$(<pid) ]")
    assert printed(client.code("kept")) == "41\n"


def test_a_command_gives_its_outputs_and_status(client):
    client.shell("echo out; printf 'err\\377' >&2; exit 3").expect_error(
        "out\n[stderr]\nerr\ufffd\n", "status 3"
    )
    client.shell("kill -SEGV $$").expect_error("signal 11")


def test_a_program_in_the_background_outlives_its_call(client):
    pid = int(printed(client.shell("sleep 3600 >log 2>&1 & echo $!")))
    client.shell(f"kill {pid}").expect_success()


def test_long_output_is_cut_in_the_middle_and_counted(client):
    whole = "".join(f"{number}\n" for number in range(1, 300_001))
    head, count, tail = LEFT_OUT.split(printed(client.shell("seq 300000")))
    assert whole.startswith(head) and whole.endswith("\n" + tail)
    assert len(head) + int(count) + len(tail) == len(whole)
    assert min(len(head), len(tail)) > 10_000 and len(head + tail) <= 24 * 1024


def test_a_cut_breaks_no_character(client):
    head, _, tail = LEFT_OUT.split(printed(client.code("print('a' + '€' * 100_000, end='b')")))
    assert re.fullmatch("a€+\n", head) and re.fullmatch("€+b\n?", tail)


def test_images_are_limited_in_number_and_size_and_checked(client):
    code = f"""
class Picture:
    def __init__(self, png): self.png = png
    def _repr_png_(self): return self.png
    def __repr__(self): return 'no picture'
for png in [b'nonsense', {PNG} + bytes(600_000), *[{PNG}] * 9]: display(Picture(png))"""
    answer = client.code(code, timeout=PATIENCE_SECONDS).expect_success()
    assert [(each.mime_type, base64.b64decode(each.data)) for each in answer.images] == [
        ("image/png", PNG)
    ] * 8
    assert answer.text.startswith("no picture\n[an image, left out]\n[image 1]\n")
    assert "left out: 2" in answer.text


def test_a_file_is_written_listed_and_read_back(client):
    content = "\ufeffa,b\r\n1,é"
    assert (
        "12 bytes to /home/user/new/a b.csv"
        in client.call("write_file", path="new/a b.csv", content=content).text
    )
    assert printed(client.call("read_file", path="~/new/a b.csv")) == content
    client.shell("cd new; mkdir sub; touch sub/{10,9} $'two\\nlines'; ln -s 'a b.csv' link").expect_success()
    assert printed(client.call("read_file", path="new/link")) == content
    assert printed(client.call("list_files", path="new", depth=2)).splitlines() == [
        "a b.csv  (12 bytes)",
        "link -> a b.csv",
        "sub/",
        "sub/9  (0 bytes)",
        "sub/10  (0 bytes)",
        "two\\x0alines  (0 bytes)",
        "[kiln] Entries in /home/user/new/: 6.",
    ]
    assert "new/" in printed(client.call("list_files")).splitlines()


def test_a_large_file_is_read_in_parts_that_add_up(client):
    content = "".join(f"line {number} €\n" for number in range(4000))
    client.call("write_file", path="large", content="x" * 2_000_000 + content).expect_success()
    read, offset = "", 2_000_000
    while offset:
        part, _, note = printed(client.call("read_file", path="large", offset=offset)).partition("[kiln]")
        read += part
        offset = note and int(re.search(r'"offset": (\d+)', note)[1])
    assert read == content
    assert '"offset": 24576' in client.call("read_file", path="large").text
    assert "ends before" in client.call("read_file", path="large", offset=10**12).text


def test_an_image_file_is_an_image_whatever_its_name(client):
    write_bytes(client, "picture.dat", PNG)
    (image,) = client.call("read_file", path="picture.dat").expect_success().images
    assert (image.mime_type, base64.b64decode(image.data)) == ("image/png", PNG)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "is empty"),
        (b"PK\x03\x04\0\0", "binary file of 6 bytes"),
        ("a,b\n".encode("utf-16"), "UTF-16"),
        ("café\n".encode("latin-1"), "caf\ufffd\n[kiln] Some bytes are not UTF-8"),
        (PNG + bytes(600_000), "too large to show"),
    ],
    ids=["empty", "binary", "utf-16", "latin-1", "large image"],
)
def test_a_file_that_is_not_plain_text_has_that_said(client, content, words):
    write_bytes(client, "odd", content)
    answer = client.call("read_file", path="odd")
    assert words in answer.text and not answer.images


def test_a_huge_listing_is_cut_short(client):
    text = client.call("list_files", path="/usr", depth=32).expect_success().text
    assert "at least" in text and 'smaller "depth"' in text and len(text) < 26_000


@pytest.mark.parametrize(
    ("tool", "arguments", "words"),
    [
        ("execute_code", {}, '"code" must be given'),
        ("execute_code", {"code": 1}, '"code" must be a string'),
        ("execute_code", {"code": "1", "language": "ruby"}, 'one of "python", "javascript"'),
        ("execute_code", {"code": "1", "timeout": 30_000}, "seconds from 0.1 to 3600"),
        ("run_command", {"cmd": "ls"}, 'no argument "cmd"; run_command takes "command", "timeout"'),
        ("run_command", {"command": "echo a\0b"}, "NUL"),
        ("run_command", {"command": "#" * 128 * 1024}, "save it with write_file"),
        ("run_command", {"command": "sleep 100", "timeout": 0.1}, "`COMMAND >log 2>&1 &`."),
        ("read_file", {"path": "a", "offset": 1.5}, "whole number"),
        ("read_file", {"path": "missing"}, "list_files shows"),
        ("read_file", {"path": "/tmp"}, "is a folder"),
        ("read_file", {"path": "/dev/zero"}, "device"),
        ("write_file", {"path": "/etc/motd", "content": "x"}, "home folder"),
        ("write_file", {"path": "a", "content": "é!", "encoding": "base64"}, "not base64"),
        ("list_files", {"path": "/etc/passwd"}, "a folder is needed"),
    ],
    ids=lambda value: json.dumps(value)[:40],
)
def test_a_mistake_is_put_so_that_it_can_be_mended(client, tool, arguments, words):
    client.call(tool, **arguments).expect_error(words)


def test_an_unknown_tool_is_an_error_of_the_protocol(client):
    with pytest.raises(mcp.MCPError, match='no tool "close_sandbox"'):
        client.call("close_sandbox")
