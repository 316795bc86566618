"""Cells through E2B's code interpreter package: what a notebook's user expects of each language."""

import json
import signal
import subprocess
import threading
from pathlib import Path

import e2b
import pytest
from cli_support import PATIENCE_SECONDS, wait_until
from e2b_code_interpreter import AsyncSandbox, Sandbox
from flavours import on_loop
from node_support import PACKAGES, needs_node


@pytest.fixture(scope="module")
def box(server) -> Sandbox:
    return Sandbox.create("base", timeout=1200, envs={"HUE": "red"})


@pytest.fixture
def code(box):
    return lambda text, timeout=PATIENCE_SECONDS, **options: box.run_code(text, timeout=timeout, **options)


def printed(execution) -> tuple[str, str]:
    assert execution.error is None, execution.error
    return "".join(execution.logs.stdout), "".join(execution.logs.stderr)


@pytest.mark.parametrize(
    ("language", "cells", "text"),
    [
        ("python", ["n = 6", "n * 7"], "42"),
        ("python", ["5", "_ + 1"], "6"),
        ("python", ["'naïve ' + chr(0x1F600)"], "naïve 😀"),
        ("python", ["'é' ;  # hidden"], None),
        ("python", ["1  # shown;"], "1"),
        ("python", ["# timed\n%%time\nn = 4\n%time m = {n}\nk = %time n + 1\nm, k", "_, n"], "(({4}, 5), 4)"),
        ("python", ["%%capture got\n!echo 1\nprint(2)", "got.stdout.split()"], "['1', '2']"),
        ("python", ["%%writefile s.py\nimport sys; given = sys.argv", "%run s.py a\ngiven"], "['s.py', 'a']"),
        ("python", ["%load_ext autoreload\nget_ipython().getoutput('echo 1')"], "['1']"),
        ("python", ["n = [7]\nlines = !echo {n[0] + 1} {n,m} '{print}'\nlines"], "['8 n m {print}']"),
        ("python", ["\ufeffif True:\r\n    n = 1\r\n\r\nn\r\n"], "1"),
        ("python", ["\n    # as in a program\n    if True:\n        n = 2\n    n\n    "], "2"),
        ("python", ["import asyncio\nn = await asyncio.sleep(0, 3)", "await asyncio.sleep(0, n)"], "3"),
        ("python", ["async def f(): return 4", "import asyncio; asyncio.run(f())"], "4"),
        ("python", ["def f(x): return -x", "import multiprocessing as m; m.Pool(2).map(f, [1])"], "[-1]"),
        ("python", ["def f(x: int): pass", "f.__annotations__['x'] is int, __name__"], "(True, '__main__')"),
        ("python", ["name = 'a b'\nlines = !echo {name}; \\\n echo $HUE", "lines"], "['a b', 'red']"),
        ("python", ["text = '''\n!not a command\n'''\n!true\ntext.strip()"], "!not a command"),
        ("python", ["%%writefile mine.py\nVALUE = 5", "%matplotlib inline\nimport mine; mine.VALUE"], "5"),
        ("python", ["import sys; sys.stdin.read() + repr(sys.argv)"], "['']"),
        ("python", ["import os; [name for name in os.environ if 'KILN' in name]"], "[]"),
        ("js", ["const k = await new Promise(r => setTimeout(r, 50, 6))", "k * 7"], "42"),
        ("js", ["const c = 1; class A {}", "const c = 2; class A {}; c"], "2"),
        ("js", ["Promise.resolve('kept')"], "kept"),
        ("js", ["var left = 1; process.exit(); left = 2", "left"], "1"),
        ("js", ["{a: [1n, null]}"], "{ a: [ 1n, null ] }"),
        ("js", ["import p, {sep as s} from 'path'\nexport const both = p.sep + s", "both"], "//"),
        ("js", ["(await import('node:os')).EOL === require('os').EOL"], "true"),
        ("js", ["setTimeout(() => { throw 1 }); await new Promise(r => setTimeout(r, 50))", "-0"], "-0"),
    ],
)
def test_the_last_expression_is_the_value(code, language, cells, text):
    executions = [code(cell, language=language) for cell in cells]
    assert [execution.error for execution in executions] == [None] * len(cells)
    assert executions[-1].text == text


@pytest.mark.parametrize(
    ("language", "cell", "out", "err"),
    [
        ("python", "import sys; print('a', end=''); print('b', file=sys.stderr)", "a", "b\n"),
        ("python", "import os; print(1); os.system('echo 2; echo 3 >&2'); print(4)", "1\n2\n4\n", "3\n"),
        ("python", "import ctypes; ctypes.PyDLL(None).printf(b'%300000s', b'c');", " " * 299999 + "c", ""),
        ("python", "import os; os.write(1, b'\\xff\\0\\xe2\\x82');", "\ufffd\0\ufffd\ufffd", ""),
        ("python", "for i in 1, 2:\n    !echo it's {i} 2>/dev/null || :\n    !echo $i", "1\n2\n", None),
        ("python", "%%bash\necho $((6 * 7))", "42\n", ""),
        ("js", "console.log('é'.repeat(300000)); console.error(2)", "é" * 300000 + "\n", "2\n"),
        ("js", "void require('child_process').execSync('echo 1', {stdio: 'inherit'})", "1\n", ""),
        ("bash", "cat; echo 1\r\necho 2 >&2\r\n", "1\n", "2\n"),
        ("bash", "ls /proc/self/fd | wc -l", "5\n", ""),
    ],
    ids=lambda value: str(value)[:24],
)
def test_all_that_is_printed_arrives(code, language, cell, out, err):
    found = printed(code(cell, language=language))
    assert found == (out, found[1] if err is None else err)


@pytest.mark.parametrize(
    ("cell", "words"),
    [
        ("%time pass", "Wall time: "),
        ("n = 1\n%timeit -n 3 -r2 -n", "of 2 runs, 3 loops each"),
        ("%%timeit -n1 fresh = 1\nif fresh:\n    pass", "of 7 runs"),
        ("str.upper?", "converted to uppercase"),
    ],
)
def test_magics_print_what_they_do_in_ipython(code, cell, words):
    assert words in printed(code(cell))[0]


def test_output_is_streamed_while_the_cell_runs(box, code):
    cell = "import os, time\nprint('waiting')\nwhile not os.path.exists('/tmp/go'): time.sleep(0.05)"
    assert code(cell, on_stdout=lambda _: box.files.write("/tmp/go", "")).logs.stdout == ["waiting\n"]


@pytest.mark.parametrize(
    "cell",
    [
        "sys.stdout = io.TextIOWrapper(sys.stdout.buffer)",
        "sys.stdout = io.TextIOWrapper(sys.stdout.detach())",
        "sys.stdout = io.StringIO(); 1 / 0",
        "sys.stdout.close(); exit()",
    ],
)
def test_what_a_cell_does_to_its_streams_does_not_reach_the_next(code, cell):
    code(f"import io, sys; {cell}")
    assert printed(code("print(sys.stdin.read() + 'é')")) == ("é\n", "")


def test_javascript_may_take_nodes_names_and_hears_of_a_promise_that_it_has_dropped(box, code):
    context = box.create_code_context(language="js")
    cell = "function process() {}; const Buffer = 1; Promise.reject(new Error('dropped')); 2"
    assert "Uncaught Error: dropped" in printed(code(cell, context=context))[1]
    assert code("Buffer", context=context).text == "1"
    box.remove_code_context(context)


def test_bash_keeps_its_variables_and_folder_through_exit_and_errexit(code):
    def bash(cell):
        execution = code(cell, language="bash")
        return "".join(execution.logs.stdout), execution.error and execution.error.value

    assert bash("declare -A map=([k]=v); cd /tmp; quit() { exit 3; echo no; }") == ("", None)
    assert bash("(quit); echo $?; quit; echo no") == ("3\n", "3")
    assert bash("set -euo pipefail; false || echo handled; false; echo no") == ("handled\n", "1")
    assert bash("false | true; echo $?; exec >/dev/null") == ("0\n", None)
    assert bash("echo yes; exit 0; echo no") == ("yes\n", None)
    assert bash("if then") == ("", "2")
    assert bash("break; continue 2; IFS=x")[1] is None
    assert bash('false; echo "${map[k]}" "$PWD"; unset IFS; cd') == ("v /tmp\n", None)


@pytest.mark.parametrize(
    ("language", "cell", "name", "value", "line"),
    [
        (
            "python",
            "def f():\n    return {}['k']\nf()",
            "KeyError",
            "'k'",
            "line 2, in f\n    return {}['k']",
        ),
        ("python", "import json; json.loads('{')", "JSONDecodeError", "Expecting", "json.loads('{')"),
        ("python", "x = 1\nif x\n", "SyntaxError", "expected ':'", "line 2\n    if x"),
        ("python", "import asyncio\nawait asyncio.sleep(0)\n1 / 0", "ZeroDivisionError", "zero", "1 / 0"),
        ("python", "raise SystemExit(2)", "SystemExit", "2", "raise SystemExit(2)"),
        ("python", "input()", "EOFError", "EOF", "input()"),
        ("python", "%nonsense", "UsageError", "no magic %nonsense", "%nonsense"),
        ("python", "%%time\nn = 0\n1 / n", "ZeroDivisionError", "zero", "line 3, in <module>\n    1 / n"),
        ("python", "if 1:\n!ls", "IndentationError", "indented", "!ls"),
        ("python", "def f(): f()\nf()", "RecursionError", "depth", "def f(): f()"),
        ("python", "class Odd(Exception): __getattr__ = {}.__getitem__\nraise Odd(1)", "Odd", "1", "Odd: 1"),
        ("js", "function f() {\n  null.x;\n}\nf()", "TypeError", "null", ":2:8)\n      null.x;"),
        ("js", "1;\nlet = = 2", "SyntaxError", "Unexpected", ":2:7\n      let = = 2"),
        ("js", "await Promise.reject('no')", "Uncaught", "no", "Uncaught no"),
        ("js", "await new Promise(() => setTimeout(process.exit, 1, 3))", "ExitStatus", "3", "status 3"),
        ("ts", "let n: number = 1", "Error", "need the npm package sucrase", "sucrase"),
    ],
)
def test_an_error_has_its_name_value_and_the_users_lines(code, language, cell, name, value, line):
    error = code(cell, language=language).error
    assert (error.name, value in error.value, line in error.traceback) == (name, True, True), error
    assert not any(word in error.traceback for word in ("kiln", "asyncio/", "inspector")), error.traceback


def test_a_value_is_shown_in_each_of_its_formats(code):
    execution = code("""
        class Rich:
            def __repr__(self): return "rich"
            def _repr_html_(self): return "<b>é</b>"
            def _repr_png_(self): return b"PNG", {}
            def _repr_latex_(self): raise ValueError("broken")
            def _repr_mimebundle_(self, **_): return {"text/x-own": {"n": float("nan")}}
        display(Rich(), {"a": ["é"]})
        display({"text/markdown": "# 1"}, raw=True)
        Rich
    """)
    rich, plain, raw, kind = execution.results
    assert (rich.text, rich.html, rich.png) == ("rich", "<b>é</b>", "UE5H")
    assert (rich.extra, plain.json, raw.formats()) == (
        {"text/x-own": {"n": None}},
        {"a": ["é"]},
        ["markdown"],
    )
    assert (rich.is_main_result, kind.is_main_result, kind.formats()) == (False, True, ["text"])
    assert "Rich._repr_latex_ failed" in printed(execution)[1]
    shown = code("display({'image/png': Buffer.from('PNG')}, {raw: true}); ['é']", language="js").results
    assert (shown[0].png, shown[1].json) == ("UE5H", ["é"])


@pytest.mark.parametrize(
    ("language", "show", "change"),
    [
        ("python", "import os; print(os.environ['HUE'], os.getenv('OWN'))", "os.environ['HUE'] = '%s'"),
        ("js", "console.log(process.env.HUE, process.env.OWN ?? 'None')", "process.env.HUE = '%s'"),
        ("bash", 'sh -c \'echo "$HUE" "${OWN-None}"\'', "HUE=%s"),
    ],
)
def test_a_calls_variables_last_for_that_call(code, language, show, change):
    odd = "a=b 'c'\n$(d)"
    assert printed(code(show, language=language, envs={"HUE": "blue", "OWN": odd}))[0] == f"blue {odd}\n"
    assert printed(code(show, language=language))[0] == "red None\n"
    for hue in "green", "red":
        code(change % hue, language=language)
        assert printed(code(show, language=language))[0] == f"{hue} None\n"


def test_a_client_that_times_out_interrupts_its_cell_and_keeps_the_state(code):
    count = code("n = 9").execution_count
    with pytest.raises(e2b.TimeoutException):
        code("while True: pass", timeout=1)
    after = code("n")
    assert (after.text, after.execution_count, printed(after)) == ("9", count + 2, ("", ""))


def test_pip_installs_into_the_running_interpreter(box, code):
    wheel = """
        import zipfile
        with zipfile.ZipFile("own-1-py3-none-any.whl", "w") as wheel:
            wheel.writestr("own.py", "VALUE = 7")
            wheel.writestr("own-1.dist-info/METADATA", "Metadata-Version: 2.1\\nName: own\\nVersion: 1")
            wheel.writestr("own-1.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true")
            wheel.writestr("own-1.dist-info/RECORD", "")
        pip install --no-index own-1-py3-none-any.whl
        import own; own.VALUE
    """
    assert code(wheel).text == "7"


def test_contexts_are_apart_and_need_the_sandboxs_token(server, box, code):
    box.commands.run("cd /tmp; echo 1 / 0 | tee types.py ast.py traceback.py")  # which Python must not load
    context = box.create_code_context(cwd="/tmp", language="python")
    assert code("import os; apart = os.getcwd(); apart", context=context).text == "/tmp"
    assert code("apart").error.name == "NameError"
    listed = box.list_code_contexts()
    assert [each.language for each in listed] == ["python", "javascript", "typescript", "bash", "python"]
    assert listed[-1] == context
    box.restart_code_context(context)
    assert code("apart", context=context).error.name == "NameError"
    box.remove_code_context(context)
    with pytest.raises(e2b.NotFoundException, match="no context"):
        code("1", context=context)
    with pytest.raises(e2b.SandboxException, match=r"400.*/nowhere"):
        box.create_code_context(cwd="/nowhere")
    with pytest.raises(e2b.SandboxException, match=r"400.*use python, javascript"):
        code("1", language="r")

    routing = {"E2b-Sandbox-Id": box.sandbox_id, "E2b-Sandbox-Port": "49999", "X-API-Key": None}
    server.request("GET", "/contexts", headers=routing).expect(401)
    server.request("GET", "/contexts", headers=routing | {"E2B-Traffic-Access-Token": "0" * 48}).expect(401)
    routing["E2B-Traffic-Access-Token"] = box.traffic_access_token
    server.request("GET", "/contexts", headers=routing).expect(200)
    server.request("POST", "/execute", {"code": "1"}, routing).expect(401)


def test_the_async_package_works_too(box):
    async def tour():
        sandbox, seen = await AsyncSandbox.connect(box.sandbox_id), []
        context = await sandbox.create_code_context(language="bash")
        await sandbox.run_code(
            "echo $HUE", context=context, on_stdout=lambda message: seen.append(message.line)
        )
        await sandbox.restart_code_context(context)
        await sandbox.remove_code_context(context)
        return seen, (await sandbox.run_code("6 * 7")).text

    assert on_loop(tour) == (["red\n"], "42")


def test_state_outlasts_a_crash_of_the_server_in_mid_cell_and_a_pause(server, box, code):
    context = box.create_code_context(language="bash")
    code("n=8", context=context)
    with pytest.raises(Exception):  # noqa: B017 - the SDK passes on whatever its transport raises
        code("n = 9; print('on')\nwhile True: pass", on_stdout=lambda _: server.stop(signal.SIGKILL))
    server.start()
    assert code("n").text == "9"
    box.pause()
    box.connect(timeout=1200)
    assert (code("n").text, printed(code("echo $n", context=context))) == ("9", ("8\n", ""))

    def cells():
        listing = server.kiln.start("audit", "--kind", "cell", "--output", "--json").expect(0).out
        return [json.loads(line) for line in listing.splitlines()][-4:]

    wait_until(lambda: cells()[-1]["stdout"] == "8\n", "the last cell is in the log")
    assert [cell["detail"]["code"] for cell in cells()][1:] == ["n", "n", "echo $n"]


def test_the_operators_precheck_and_soft_timeout_hold_and_are_audited(launch):
    options = ("--pool-max", "0", "--precheck", "--refuse-calls", "eval,open,io.open", "--soft-timeout", "1")
    with launch(*options) as server:
        sandbox = Sandbox.create("base")
        for cell, words in [
            ("ran = 1\nif False:\n    import os.path as p", "line 3 imports os"),
            ("from subprocess import run", "line 1 imports subprocess"),
            ("import importlib as i\ni.import_module('socket')", "line 2 imports socket"),
            ("from io import open as o\n\no('x')", "line 3 calls io.open"),
            ("import builtins; builtins.eval('1')", "line 1 calls eval"),
            ("1\n!ls", "line 2 uses a shell command"),
            ("get_ipython().system('ls')", "line 1 uses a shell command"),
        ]:
            error = sandbox.run_code(cell).error
            assert (error.name, error.value.partition(",")[0][: len(words)]) == ("RefusedError", words)
        allowed = (
            "import time  # import os\nclass A: eval = osmosis = 'eval()'\ntime.sleep(2); 'ran' in dir()"
        )
        execution = sandbox.run_code(allowed)
        assert execution.text == "False"
        assert "kiln: this cell has passed its soft timeout of 1 s" in printed(execution)[1]
        events = server.request("GET", "/kiln/v1/audit?kind=cell").expect(200).json()
        assert [event["detail"]["result"]["refused"] for event in events] == [True] * 7 + [False]


@needs_node
def test_javascript_sdk(box):
    script = Path(__file__).parent / "node/cells.mjs"
    command = ["node", "--test-reporter=tap", "--test-force-exit", script, PACKAGES, "@e2b/code-interpreter"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=3 * PATIENCE_SECONDS)
    assert (done.returncode, "\n# pass 4\n" in done.stdout) == (0, True), done.stdout + done.stderr


def test_a_cell_whose_sandbox_is_killed_raises(box, code):
    with pytest.raises(e2b.TimeoutException, match="killed"):
        code(
            "print(1); import time; time.sleep(600)",
            on_stdout=lambda _: threading.Thread(target=box.kill).start(),
        )
