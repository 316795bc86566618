"""Tests commands and terminals through the Python SDK."""

import hashlib
import random

import e2b
import pytest
from cli_support import wait_until
from flavours import output, processes

SIZE = e2b.PtySize(rows=37, cols=113)
TICKER = "n=0; while sleep 0.05; do echo tick $((n += 1)); done"


def start(sdk, sbx, command: str, **options):
    return sdk.follow(sbx.commands.run, command, background=True, **options)


def test_command_gives_its_outputs_apart_and_as_they_come(sbx):
    out, err = [], []
    result = sbx.commands.run("echo one; echo two >&2", on_stdout=out.append, on_stderr=err.append)
    assert (result.stdout, result.stderr, result.exit_code, result.error) == ("one\n", "two\n", 0, None)
    assert ("".join(out), "".join(err)) == ("one\n", "two\n")


def test_failed_command_raises_with_its_status(sbx):
    with pytest.raises(e2b.CommandExitException) as failure:
        sbx.commands.run("echo half; echo why >&2; exit 7")
    assert (failure.value.exit_code, failure.value.stdout, failure.value.stderr) == (7, "half\n", "why\n")
    assert "7" in failure.value.error


def test_death_by_signal_is_no_success(sbx):
    with pytest.raises(e2b.CommandExitException) as failure:
        sbx.commands.run("kill -TERM $$")
    assert (failure.value.exit_code, failure.value.error) == (-1, "signal: terminated")


def test_end_of_the_output_always_arrives(sbx):
    whole = "".join(f"{n}\n" for n in range(1, 40001))
    for _ in range(25):
        assert sbx.commands.run("seq 1 40000", shell=["/bin/sh", "-c"]).stdout == whole


def test_character_printed_in_two_halves_arrives_whole(sbx):
    assert output(sbx, r"printf '\360\237'; sleep 0.3; printf '\214\215'") == "\U0001f30d"


def test_here_document_without_a_last_newline_returns(sbx):
    assert output(sbx, "wc -l <<END\na\nb\nEND") == "2"


def test_long_command_arrives_whole(sbx):
    assert output(sbx, f"printf %s {'é' * 50_000} | wc -c") == "100000"


def test_stdin_is_at_its_end_unless_asked_for(sbx):
    assert output(sbx, "sort; echo finished") == "finished"


def test_default_user_is_at_home_and_may_become_root(sbx):
    assert (
        output(sbx, "echo $(whoami) $LOGNAME $HOME $PWD $(sudo id -u)") == "user user /home/user /home/user 0"
    )
    assert output(sbx, "echo $(whoami) $HOME $PWD", user="root") == "root /root /root"


def test_unknown_user_is_refused_by_name(sbx):
    with pytest.raises(e2b.AuthenticationException, match="zed"):
        sbx.commands.run("true", user="zed")


def test_folder_may_be_absolute_relative_or_from_home(sbx):
    folders = [output(sbx, "pwd", cwd=cwd) for cwd in ("/usr/lib", "..", "~")]
    assert folders == ["/usr/lib", "/home", "/home/user"]
    with pytest.raises(e2b.InvalidArgumentException, match="/no/such"):
        sbx.commands.run("true", cwd="/no/such")


def test_missing_program_is_named(sbx):
    with pytest.raises(e2b.SandboxException, match="/bin/nosh"):
        sbx.commands.run("true", shell=["/bin/nosh", "-c"])


def test_variables_of_a_call_override_the_sandboxs_for_that_call(sbx):
    odd = "a b='c'\n$d \U0001f30d"
    assert output(sbx, 'echo "$HUE $SHADE"', envs={"HUE": odd}) == f"{odd} dark"
    assert output(sbx, "echo $HUE") == "red"


def test_sandbox_knows_its_own_names_and_not_the_key(sbx, server):
    variables = output(sbx, "env").splitlines()
    assert {"E2B_SANDBOX=true", f"E2B_SANDBOX_ID={sbx.sandbox_id}", "E2B_TEMPLATE_ID=base"} <= set(variables)
    assert not any(server.key in variable for variable in variables)


def test_timeout_kills_the_whole_pipeline(sbx):
    with pytest.raises(e2b.TimeoutException, match="timeout"):
        sbx.commands.run("sleep 611 | cat; touch late", timeout=1)
    wait_until(lambda: not processes(sbx, "sleep 611"), "the pipeline is dead")
    assert not sbx.files.exists("late")


def test_child_left_behind_neither_holds_the_call_nor_dies(sbx):
    assert output(sbx, "sleep 300 & echo started") == "started"
    wait_until(lambda: processes(sbx, "sleep 300"), "the child runs")
    sbx.commands.run("pkill -fx 'sleep 300'")


def test_background_command_is_listed_under_its_real_pid(sdk, sbx):
    job = start(sdk, sbx, "echo $$ is me; sleep 600", cwd="/tmp", envs={"A": "b"})
    assert job.expect(" is me") == str(job.pid)
    [found] = [process for process in sbx.commands.list() if process.pid == job.pid]
    assert (found.cmd, found.args) == ("/bin/bash", ["-l", "-c", "echo $$ is me; sleep 600"])
    assert (found.cwd, found.envs) == ("/tmp", {"A": "b"})
    assert sbx.commands.kill(job.pid)
    with pytest.raises(e2b.CommandExitException) as failure:
        job.wait()
    assert (failure.value.exit_code, failure.value.error) == (-1, "signal: killed")
    assert job.pid not in [process.pid for process in sbx.commands.list()]
    assert not sbx.commands.kill(job.pid)


def test_kill_ends_the_children_too(sdk, sbx):
    job = start(sdk, sbx, "sleep 612 & setsid sleep 613 & wait")
    wait_until(lambda: len(processes(sbx, "sleep 61[23]")) == 2, "both children run")
    assert job.kill()
    wait_until(lambda: not processes(sbx, "sleep 61[23]"), "both children are gone")


def test_unknown_pid_is_not_found(sbx):
    assert not sbx.commands.kill(999_999)
    with pytest.raises(e2b.NotFoundException, match="999999"):
        sbx.commands.connect(999_999)
    with pytest.raises(e2b.NotFoundException, match="999999"):
        sbx.commands.send_stdin(999_999, "lost")


def test_stdin_is_sent_in_pieces_and_closed(sdk, sbx):
    job = start(sdk, sbx, "cat; echo end", stdin=True)
    job.send_stdin("héllo\n")
    job.expect("héllo\n")
    sbx.commands.send_stdin(job.pid, "")
    sbx.commands.send_stdin(job.pid, b"\0bye\n")
    job.close_stdin()
    assert job.wait().stdout == "héllo\n\0bye\nend\n"


def test_input_to_a_command_without_stdin_is_refused(sdk, sbx):
    job = start(sdk, sbx, "sleep 600")
    with pytest.raises(e2b.SandboxException, match="stdin"):
        job.send_stdin("lost")
    assert job.kill()


def test_large_input_arrives_in_order_streamed_or_whole(sdk, sbx):
    chunks = [random.Random(n).randbytes(100_000) for n in range(40)]
    job = start(sdk, sbx, "sleep 0.5; md5sum", stdin=True)
    sdk.stream_input(sbx.commands, job.pid, chunks[:35])
    job.send_stdin(b"".join(chunks[35:]))
    sbx.commands.close_stdin(job.pid)
    assert job.wait().stdout.split()[0] == hashlib.md5(b"".join(chunks)).hexdigest()


def test_command_outlives_its_client_and_is_found_again(sdk, sbx):
    first = start(sdk, sbx, TICKER, timeout=0)
    first.expect("tick 2\n")
    first.disconnect()
    assert first.pid in [process.pid for process in sbx.commands.list()]
    second = sdk.follow(sdk.Sandbox.connect(sbx.sandbox_id).commands.connect, first.pid)
    assert second.pid == first.pid
    second.expect("tick ")
    second.expect(f"tick {int(second.expect(chr(10))) + 5}\n")
    assert second.kill()


def test_timeout_of_a_second_listener_ends_only_its_stream(sdk, sbx):
    job = start(sdk, sbx, "cat", stdin=True)
    with pytest.raises(e2b.TimeoutException, match="timeout"):
        sbx.commands.connect(job.pid, timeout=0.5).wait()
    second = sdk.follow(sbx.commands.connect, job.pid)
    job.send_stdin("for both\n")
    job.close_stdin()
    assert job.wait().stdout == second.wait().stdout == "for both\n"


def test_timeout_also_ends_a_background_command_whose_client_left(sdk, sbx):
    job = start(sdk, sbx, "sleep 614", timeout=2)
    job.disconnect()
    wait_until(lambda: job.pid not in [process.pid for process in sbx.commands.list()], "it has ended")
    assert not processes(sbx, "sleep 614")


def test_terminal_has_its_size_from_the_start_and_is_resized(sdk, sbx):
    shell = sdk.follow_terminal(sbx.pty.create, SIZE)
    sbx.pty.send_stdin(shell.pid, b"stty size\n")
    shell.expect("37 113\r\n")
    waiter = b"""sh -c 'trap "stty size; exit" WINCH; echo set$?; while sleep 0.05; do :; done'\n"""
    sbx.pty.send_stdin(shell.pid, waiter)
    shell.expect("set0")
    sbx.pty.resize(shell.pid, e2b.PtySize(rows=51, cols=91))
    shell.expect("51 91\r\n")
    sbx.pty.send_stdin(shell.pid, b"exit 0\n")
    assert shell.wait().exit_code == 0


def test_control_c_stops_the_foreground_job_and_spares_the_shell(sdk, sbx):
    shell = sdk.follow_terminal(sbx.pty.create, SIZE)
    sbx.pty.send_stdin(shell.pid, b"tail -f /dev/null\n")
    wait_until(lambda: processes(sbx, "tail -f /dev/null"), "tail runs")
    sbx.pty.send_stdin(shell.pid, b"\x03")
    shell.expect("^C")
    sbx.pty.send_stdin(shell.pid, b"echo status $?\n")
    shell.expect("status 130")
    assert sbx.pty.kill(shell.pid)
    assert output(sbx, "grep -E '^Sig(Blk|Ign)' /proc/self/status | cut -f2").split() == ["0" * 16] * 2


def test_terminal_keeps_its_user_folder_and_state_for_the_next_client(sdk, sbx):
    first = sdk.follow_terminal(sbx.pty.create, SIZE, user="root", cwd="/tmp", envs={"A": "b"})
    sdk.stream_input(sbx.pty, first.pid, [b"KEPT=$((6 ", b"* 7)); echo $(whoami) $PWD $A $TERM\n"])
    first.expect("root /tmp b xterm-256color")
    first.disconnect()
    second = sdk.follow_terminal(sbx.pty.connect, first.pid)
    sbx.pty.send_stdin(first.pid, b"echo kept $KEPT; exit 3\n")
    second.expect("kept 42")
    with pytest.raises(e2b.CommandExitException, match="code 3"):
        second.wait()
    assert not sbx.pty.kill(first.pid)


def test_git_helpers_commit_push_and_clone(sbx):
    top = output(sbx, "mktemp -d")
    sbx.git.init(f"{top}/hub", bare=True, initial_branch="main")
    sbx.git.init(f"{top}/work", initial_branch="main")
    sbx.files.write(f"{top}/work/note", "kept")
    assert [file.name for file in sbx.git.status(f"{top}/work").file_status] == ["note"]
    sbx.git.add(f"{top}/work")
    sbx.git.commit(f"{top}/work", "Add a note", author_name="Ada", author_email="ada@example.test")
    sbx.git.remote_add(f"{top}/work", "origin", f"{top}/hub")
    sbx.git.push(f"{top}/work", remote="origin", branch="main")
    sbx.git.clone(f"{top}/hub", f"{top}/copy")
    assert sbx.files.read(f"{top}/copy/note") == "kept"
