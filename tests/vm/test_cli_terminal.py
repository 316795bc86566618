"""`kiln shell` and `kiln run -t`, and how kiln treats the user's terminal."""

import signal
import subprocess

import pytest
from cli_support import SURE_BACKEND, wait_until


def test_a_shell_has_the_terminals_size_its_resizes_and_its_keys(kiln, terminal):
    kiln.env["TERM"] = "vt220"
    terminal.resize(37, 113)
    modes = terminal.modes()
    running = kiln.start("shell", f"--backend={SURE_BACKEND}", **terminal.as_stdio())
    assert ("emulated" in terminal.expect("$ ")) == (SURE_BACKEND == "qemu-tcg")
    assert terminal.is_raw()
    terminal.type("stty size; shopt -q login_shell && echo $TERM\r")
    terminal.expect("37 113\r\nvt220\r\n")

    terminal.type("""sh -c 'trap "stty size; exit" WINCH; echo $((6 * 7)); while :; do sleep 0.1; done'\r""")
    terminal.expect("42\r\n")
    terminal.resize(51, 91)
    terminal.expect("51 91\r\n")

    terminal.type("sh -c 'echo $((6 * 8)); exec tail -f /dev/null'\r")
    terminal.expect("48\r\n")
    terminal.type("\x03")
    terminal.expect("$ ")
    terminal.type("echo $?; exit 9\r")
    terminal.expect("130\r\n")
    running.expect(9)
    assert terminal.modes() == modes


@pytest.mark.parametrize(
    ("victim", "number", "status"),
    [("kiln", signal.SIGTERM, 143), ("kiln", signal.SIGUSR1, -signal.SIGUSR1), ("qemu", signal.SIGKILL, 125)],
    ids=["terminated", "fatal signal", "vm lost"],
)
def test_the_terminal_is_restored_however_kiln_ends(kiln, terminal, victim, number, status):
    modes = terminal.modes()
    running = kiln.start_script("echo ready; sleep 600", "-t", "--quiet", **terminal.as_stdio())
    assert terminal.expect("ready") == ""
    assert terminal.is_raw()
    (running.send_signal if victim == "kiln" else running.find(victim).send)(number)
    running.expect(status)
    assert terminal.modes() == modes
    wait_until(lambda: not kiln.sandboxes(), "the sandbox's files are gone")


def test_a_shell_reads_a_script_from_a_pipe_and_ends_with_it(kiln):
    done = kiln.start("shell", stdin=subprocess.PIPE).finish(b"tty; stty size\n(exit 6)").expect(6)
    assert b"/dev/pts/0\r\n24 80\r\n" in done.out


def test_a_terminal_with_no_stdin_reads_end_of_file_and_merges_the_outputs(kiln):
    done = kiln.start_script("cat; cat; test -t 0 && echo out && echo err >&2", "-t").expect(0)
    assert (done.out, done.err) == (b"out\r\nerr\r\n", "")


@pytest.mark.parametrize("options", [[], ["-t"]], ids=["pipes", "terminal"])
def test_kiln_runs_on_in_the_background_and_reads_once_in_the_foreground(kiln, terminal, options):
    # The shell leaves the typed line unread for a while, which tempts kiln to read it.
    job_control = '"$@" & until [ -e wanted ]; do sleep 0.1; done; read -r line; echo "shell: $line"; fg'
    script = 'echo ready; sleep 1; echo still running; read line; echo "guest: $line"'
    modes = terminal.modes()
    shell = ("bash", "-m", "-c", job_control, "bash")
    running = kiln.start_script(script, *options, through=shell, **terminal.as_stdio())
    terminal.type("first\n")
    terminal.expect("still running")
    assert terminal.modes() == modes

    (kiln.folder / "wanted").touch()
    terminal.expect("shell: first")
    if options:
        wait_until(terminal.is_raw, "kiln has taken the terminal")
    terminal.type("second\n")
    terminal.expect("guest: second")
    running.expect(0)
