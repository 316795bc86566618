"""Starting and stopping `kiln serve`, and the commands that lead clients to it: `kiln env` and `kiln key`."""

import contextlib
import fcntl
import json
import re
import signal
import ssl
import subprocess
import urllib.request
from pathlib import Path

import pytest
from cli_support import PATIENCE_SECONDS, Process, wait_until
from served import BASE_ONLY, Server, serving

NO_POOL = ("--pool-max", "0")
ANY_PORT = ("--listen", "127.0.0.1:0", *BASE_ONLY, *NO_POOL)
PRIVATE_NETWORK = ("unshare", "--map-root-user", "--net")

pytestmark = pytest.mark.usefixtures("images")


@pytest.fixture
def server(tmp_path):
    with serving(tmp_path, *NO_POOL) as started:
        yield started


def variables_after_eval(kiln) -> dict[str, str]:
    shell = ("sh", "-c", 'eval "$("$@")" && env -0', "sh")
    printed = kiln.start("env", "--wait", str(PATIENCE_SECONDS), through=shell).expect(0).out.decode()
    return dict(entry.split("=", 1) for entry in printed.split("\0") if entry)


def status_with(server, key: str) -> int:
    return server.request("GET", "/kiln/v1/sandboxes", headers={"X-API-Key": key}).status


def read_until(running, words: str) -> str:
    said = ""
    while words not in said:
        line = running.stderr.readline().decode()
        assert line, said
        said += line
    return said


def test_a_first_start_says_where_it_serves_and_keeps_its_files_private(server):
    wait_until(lambda: f"serving on {server.url};" in server.log(), "it says where")
    assert re.search(r"room for [1-9]\d* sandboxes of base", server.log())
    assert "sandboxes have no network" in server.log()
    assert server.key not in server.log()
    files = {path.name: path.stat().st_mode & 0o777 for path in server.home.iterdir() if path.is_file()}
    assert "api-key" in files
    assert set(files.values()) == {0o600}


def test_a_second_server_is_refused_for_its_home_or_its_port(server):
    refusal = server.kiln.start("serve", *ANY_PORT).expect(125).err
    assert f"{server.home} has a server already (process {server.process.pid})" in refusal
    elsewhere = ("env", f"KILN_HOME={server.kiln.folder}")
    second = server.kiln.start("serve", "--listen", f"127.0.0.1:{server.port}", through=elsewhere)
    assert "Address already in use" in second.expect(125).err
    assert server.variables()["E2B_API_URL"] == server.url


def test_env_waits_for_the_next_server_and_not_for_a_killed_one(server):
    key = server.key
    server.stop(signal.SIGKILL)
    refusal = server.kiln.start("env", "--wait", "0").expect(125)
    assert "start one with `kiln serve &`" in refusal.err
    assert b"E2B_API_KEY" not in refusal.out and refusal.out.endswith(b"\nfalse\n")
    waiting = server.kiln.start("env", "--json", "--wait", str(PATIENCE_SECONDS))
    server.port = 0
    server.start()
    assert json.loads(waiting.expect(0).out) == {
        **dict.fromkeys(["E2B_API_URL", "E2B_SANDBOX_URL", "E2B_VOLUME_API_URL"], server.url),
        "E2B_DOMAIN": "localhost",
        "E2B_API_KEY": key,
        "E2B_DEBUG": "false",
    }


def test_what_env_prints_stays_text_in_a_shell(kiln):
    url = "http://localhost/it's $(touch hit) `touch hit`;\n\\"
    running = kiln.start("serve", *ANY_PORT, "--url", url + "/")
    assert variables_after_eval(kiln)["E2B_API_URL"] == url
    assert list(kiln.folder.iterdir()) == []
    running.send_signal(signal.SIGINT)
    running.expect(0)


def test_it_raises_its_descriptor_limit_and_outlives_the_reader_of_its_notes(kiln):
    running = kiln.start("serve", *ANY_PORT, through=("prlimit", "--nofile=256:1024"))
    running.stderr.close()
    kiln.start("env", "--wait", str(PATIENCE_SECONDS)).expect(0)
    assert re.search(r"Max open files +1024 +1024", Path(f"/proc/{running.pid}/limits").read_text())
    running.terminate()
    assert running.wait(PATIENCE_SECONDS) == 0


def test_a_missing_image_is_built_before_it_serves_and_env_waits_for_that(bare_kiln, images):
    own = Path(bare_kiln.env["KILN_IMAGES"])
    own.mkdir()
    with (own / ".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # as another build would, which keeps this one waiting
        stopped = bare_kiln.start("serve", *ANY_PORT)
        read_until(stopped, "waiting for another build")
        builder = stopped.find("build")
        stopped.terminate()
        assert stopped.wait(PATIENCE_SECONDS) == 0
        wait_until(lambda: not builder.is_alive(), "the build has ended")

        read_until(bare_kiln.start("serve", *ANY_PORT), "waiting for another build")
        assert "is still starting" in bare_kiln.start("env", "--wait", "0").expect(125).err
        waiting = bare_kiln.start("env", "--wait", "1ms")
        for part in ("base", ".kernels"):
            (own / part).symlink_to(images / part)
    assert b"export E2B_API_KEY=e2b_" in waiting.expect(0).out


def test_a_sandbox_gets_its_templates_settings(tmp_path):
    (tmp_path / "my.conf").write_text(
        "soft-timeout = 1h\n[template base]\nsoft-timeout = 1ms\npool-max = 0\n"
    )
    with serving(tmp_path, "--config", tmp_path / "my.conf") as server:
        assert "soft timeout" in server.kiln.start("exec", server.create(), "sleep", "1").expect(0).err


@pytest.mark.parametrize("args", [("--wait", "0"), ("--wiat", "0"), ("surplus",)], ids=" ".join)
def test_an_env_that_fails_fails_its_eval_and_leads_nowhere(kiln, args):
    script = 'eval "$("$@")"; echo $? $E2B_API_URL $E2B_SANDBOX_URL $E2B_VOLUME_API_URL $E2B_DOMAIN'
    done = kiln.start("env", *args, through=("sh", "-c", script, "sh")).expect(0)
    assert done.out.decode().split() == ["1", *["http://127.0.0.1:1"] * 3, "localhost"]
    assert kiln.start("env", "--json", *args).expect(125).out == b""


def test_an_env_that_is_ended_while_it_waits_leads_nowhere(kiln):
    waiting = kiln.start("env", "--wait", str(PATIENCE_SECONDS))
    process = Process(waiting.pid)
    wait_until(lambda: int(process.status("SigCgt"), 16) >> (signal.SIGTERM - 1) & 1, "it catches signals")
    waiting.terminate()
    assert waiting.expect(143).out.endswith(b"E2B_DOMAIN=localhost\nfalse\n")


def test_a_template_that_cannot_be_served_stops_the_start(kiln):
    (kiln.folder / "kiln.conf").write_text("[template absent]\n")
    assert "the template absent" in kiln.start("serve", *ANY_PORT, "--config", "kiln.conf").expect(125).err
    assert "no server is running" in kiln.start("env", "--wait", "0").expect(125).err


@pytest.mark.skipif(
    subprocess.run([*PRIVATE_NETWORK, "true"]).returncode != 0, reason="user namespaces are restricted here"
)
def test_plain_http_beyond_loopback_gets_a_warning(kiln):
    running = kiln.start("serve", "--listen", "0.0.0.0:5456", *BASE_ONLY, *NO_POOL, through=PRIVATE_NETWORK)
    assert "warning: others can reach 0.0.0.0:5456" in read_until(running, "serving on")


def make_certificate(folder: Path, name: str) -> Path:
    """The key is in the same file."""
    command = (
        f"openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -subj /CN={name} "
        "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE -keyout -"
    )
    path = folder / f"{name}.pem"
    path.write_bytes(subprocess.run(command.split(), check=True, capture_output=True).stdout)
    return path


def test_with_tls_clients_trust_the_server_as_well_as_what_they_trusted(kiln):
    make_certificate(kiln.folder, "own")
    kiln.env["SSL_CERT_FILE"] = str(make_certificate(kiln.folder, "other"))
    kiln.start("serve", *ANY_PORT, "--tls-certificate", "own.pem", "--tls-key", "own.pem")
    for _ in range(2):
        variables = variables_after_eval(kiln)
        kiln.env["SSL_CERT_FILE"] = variables["SSL_CERT_FILE"]
        bundle = Path(variables["SSL_CERT_FILE"]).read_text()
        assert re.findall("BEGIN (.*?)-", bundle) == ["CERTIFICATE"] * 2

    assert variables["E2B_API_URL"].startswith("https://127.0.0.1:")
    for name in ("SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"):
        tls = urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=variables[name]))
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), tls)
        opener.addheaders = [("X-API-Key", variables["E2B_API_KEY"])]
        with opener.open(variables["E2B_API_URL"] + "/kiln/v1/sandboxes") as reply:
            assert json.load(reply) == []
    assert kiln.start("ls", "--json").expect(0).out == b"[]\n"


def test_ctrl_c_stops_the_server_and_leaves_its_sandboxes(kiln, terminal, tmp_path):
    (tmp_path / "next").mkdir()
    with contextlib.closing(Server(tmp_path / "next", *NO_POOL)) as successor:
        kiln.env = successor.kiln.env
        first = kiln.start("serve", *ANY_PORT, **terminal.as_stdio())
        terminal.expect("serving on")
        sandbox = kiln.start("create", "--lifetime", "20m").expect(0).out.decode().strip()
        kiln.start("exec", sandbox, "--", "sh", "-c", "echo kept > /dev/shm/note").expect(0)
        terminal.type("\x03")
        assert first.wait(PATIENCE_SECONDS) == 0
        successor.start()
        assert kiln.start("exec", sandbox, "--", "cat", "/dev/shm/note").expect(0).out == b"kept\n"
        successor.finish()


# ---- Keys ----


def test_a_running_server_sees_new_and_revoked_keys_at_once(server):
    made = server.command("key", "create", "ci", "--owner", "team")
    assert (made["name"], made["owner"], status_with(server, made["key"])) == ("ci", "team", 200)
    assert server.command("key", "revoke", "ci")["revoked"]
    assert status_with(server, made["key"]) == 401
    listed = server.command("key", "ls")
    assert [(key["name"], bool(key["revoked"])) for key in listed] == [("default", False), ("ci", True)]
    assert {member for key in listed for member in key} == {"name", "owner", "created", "revoked"}
    assert not any(made["key"].encode() in file.read_bytes() for file in server.home.glob("k*"))


def test_the_first_key_can_be_replaced(server):
    server.kiln.start("key", "revoke", "default").expect(0)
    assert "kiln key create NAME --save" in server.kiln.start("env").expect(125).err
    made = server.command("key", "create", "second", "--save")
    server.restart(signal.SIGTERM)
    assert (made["owner"], server.variables()["E2B_API_KEY"]) == ("default", made["key"])


def test_keys_made_all_at_once_with_no_server_work_in_the_next(tmp_path):
    with contextlib.closing(Server(tmp_path, *NO_POOL)) as server:
        making = [server.kiln.start("key", "create", f"k{n}") for n in range(8)]
        keys = [each.expect(0).out.decode().strip() for each in making]
        table = server.kiln.start("key", "ls").expect(0).out.decode().splitlines()
        assert sorted(row.split()[:2] for row in table[1:]) == [[f"k{n}", f"k{n}"] for n in range(8)]
        assert len(server.kiln.start("audit", "--kind", "key").expect(0).out.splitlines()) == 8
        server.start()
        assert {status_with(server, key) for key in [*keys, server.key]} == {200}
        server.finish()


def test_key_commands_name_what_is_wrong(bare_kiln):
    bare_kiln.start("key", "create", "ci").expect(0)
    assert "there is a key named 'ci' already" in bare_kiln.start("key", "create", "ci").expect(125).err
    assert "'a b' cannot name a key" in bare_kiln.start("key", "create", "a b").expect(125).err
    assert "no key named 'cj' is in force" in bare_kiln.start("key", "revoke", "cj").expect(125).err
