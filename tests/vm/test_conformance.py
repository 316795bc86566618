"""What every back end does alike, through one server for each. `make test-nested` has those with KVM."""

import contextlib
import hashlib
import json
import os
import secrets
import signal
import socket
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import pytest
from cli_support import IS_NESTED, PATIENCE_SECONDS, PROGRAM, Running, subset, wait_until
from internet import Authority, Resolver, TcpServer, WebServer, echo
from served import Server, serving

FIRECRACKER = os.environ.get("KILN_TEST_FIRECRACKER", "")
MARKER = secrets.token_hex(8)
SMALL = ("--memory", "256M", "--disk", "128M")


def needing(backend: str, is_there: object, reason: str):
    return pytest.param(backend, marks=pytest.mark.skipif(not is_there, reason=reason))


BACKENDS = [
    needing("gvisor", not IS_NESTED, "runs outside `make test-nested`"),
    needing("qemu-tcg", not IS_NESTED, "runs outside `make test-nested`"),
    needing("qemu-kvm", IS_NESTED, "needs `make test-nested`"),
    needing("qemu-vhost", IS_NESTED, "needs `make test-nested`"),
    needing("firecracker", FIRECRACKER, "needs `make test-nested` with KILN_FIRECRACKER"),
]


class Box:
    """A served sandbox."""

    def __init__(self, server: Server, sandbox_id: str) -> None:
        self.server, self.kiln, self.id = server, server.kiln, sandbox_id

    def start(self, script: str, *options: str, **popen) -> Running:
        return self.kiln.start("exec", self.id, *options, "--", "bash", "-c", script, **popen)

    def output(self, script: str, *options: str) -> str:
        return self.start(script, *options).expect(0).out.decode().strip()

    def python(self, code: str, *options: str) -> str:
        done = self.kiln.start("exec", self.id, *options, "--", "python3", "-S", "-c", code).expect(0)
        return done.out.decode().strip()

    def order(self, verb: str, *words: str) -> Running:
        return self.kiln.start(verb, self.id, *words).finish()

    def cell(self, code: str) -> str:
        headers = {"E2b-Sandbox-Id": self.id, "E2b-Sandbox-Port": "49999", "X-Access-Token": self.token()}
        events = self.server.request("POST", "/execute", {"code": code}, headers).expect(200).lines()
        (result,) = (event for event in events if event["type"] in ("result", "error"))
        return result.get("text", result)

    def token(self) -> str:
        return self.server.request("GET", f"/sandboxes/{self.id}").expect(200).json()["envdAccessToken"]

    def close(self) -> None:
        self.order("kill")


def create(server: Server, *options: str) -> Box:
    made = server.kiln.start("create", "--lifetime", "1h", *options).expect(0)
    return Box(server, made.out.decode().strip())


@pytest.fixture(scope="module", params=BACKENDS)
def backend(request) -> str:
    return request.param


@pytest.fixture(scope="module")
def outside(tmp_path_factory):
    """The servers that sandboxes may reach, as ok.test."""
    authority = Authority(tmp_path_factory.mktemp("authority"))
    with (
        Resolver() as resolver,
        TcpServer(echo) as echoing,
        TcpServer(lambda sock: sock.sendall(b"bye")) as parting,
        WebServer(tls=authority.context_for("ok.test")) as secure,
        WebServer() as forbidden,
    ):
        yield mock.Mock(**locals())


@pytest.fixture(scope="module")
def server(tmp_path_factory, backend, outside) -> Iterator[Server]:
    ports = [each.port for each in (outside.echoing, outside.parting, outside.secure)]
    rules = [f"--allow=ok.test:{port},127.0.0.1:{port}" for port in ports]
    network = ["--resolver", outside.resolver.address, "--ca-file", outside.authority.certificate, *rules]
    options = ["--backend", backend, *SMALL, "--pool-min", "0", "--pool-max", "0", *network]
    with (
        mock.patch.dict(os.environ, KILN_FIRECRACKER=FIRECRACKER, HOST_VARIABLE=MARKER),
        serving(tmp_path_factory.mktemp(MARKER), *options, program=PROGRAM) as served,
    ):
        yield served


@pytest.fixture(scope="module")
def box(server) -> Iterator[Box]:
    with contextlib.closing(create(server)) as shared:
        yield shared


@pytest.fixture
def make(server) -> Iterator:
    """Makes sandboxes that end with the test."""
    with contextlib.ExitStack() as made:
        yield lambda *options: made.enter_context(contextlib.closing(create(server, *options)))


def report_of(box: Box, script: str, *options: str) -> dict:
    box.start(script, "--report", "report.json", *options).finish()
    return box.kiln.report()


# ---- Commands, terminals and files ----


def test_the_server_says_which_back_end_it_uses(server, backend):
    assert f"sandboxes run on {backend}" in server.log()


def test_a_command_has_its_input_outputs_status_user_and_variables(box):
    script = 'cat /dev/stdin; echo "$(id -un) $A $PWD" >/dev/stderr; exit 7'
    done = box.start(script, "--env", "A=b", "--workdir", "/tmp", stdin=subprocess.PIPE).finish(b"in\0\xff")
    assert (done.returncode, done.out, done.err) == (7, b"in\0\xff", "user b /tmp\n")
    assert box.output("id -u; hostname", "--user", "root").split() == ["0", box.id]
    assert "not found" in box.order("exec", "--", "absent").expect(127).err


def test_the_images_files_have_their_owners_and_modes(box):
    listed = box.output("stat -c '%U %G %a' / /etc/shadow /home/user /tmp /dev/shm; ls /etc/passwd")
    assert listed.splitlines() == [
        "root root 755",
        "root shadow 640",
        "user user 755",
        "root root 1777",
        "root root 1777",
        "/etc/passwd",
    ]


def test_a_terminal_has_its_size_and_its_keys_signal_the_foreground(box, terminal):
    terminal.resize(30, 100)
    shell = box.kiln.start("exec", box.id, "-t", "--", "bash", "--norc", **terminal.as_stdio())
    terminal.expect("$ ")
    terminal.type("""sh -c 'trap "stty size" WINCH; stty size; while :; do sleep 0.1; done'\r""")
    terminal.expect("30 100")
    terminal.resize(40, 120)
    terminal.expect("40 120")
    terminal.type("\x03")
    terminal.expect("$ ")
    terminal.type("exit $((6 * 7))\r")
    assert shell.wait(PATIENCE_SECONDS) == 42


def test_a_folder_goes_in_and_comes_out_whole(box):
    source = box.kiln.folder / "kit"
    (source / "deep").mkdir(parents=True)
    (source / "deep/data").write_bytes(data := os.urandom(3 << 20))
    (source / "deep/data").chmod(0o751)
    (source / "link").symlink_to("deep/data")
    box.kiln.start("cp", "-r", source, f"{box.id}:").expect(0)
    assert box.output("md5sum <kit/link").split()[0] == hashlib.md5(data).hexdigest()
    box.kiln.start("cp", "-r", f"{box.id}:kit", "back").expect(0)
    back = box.kiln.folder / "back/link"
    assert (back.read_bytes(), back.stat().st_mode & 0o777, back.is_symlink()) == (data, 0o751, True)


def test_cells_keep_their_state(box):
    assert box.cell("x = 6; x") == "6"
    assert box.cell("x * 7") == "42"


# ---- Time and limits ----


def test_a_timeout_kills_the_whole_tree_and_the_sandbox_goes_on(box):
    script = "setsid sleep 4321 & sleep 4321"
    report = report_of(box, script, "--soft-timeout", "1", "--timeout", "3")
    assert subset(report, "reason", "soft_timeout") == ("timeout", True)
    wait_until(lambda: box.start("pgrep -x sleep").finish().returncode == 1, "its processes are gone")


def test_a_job_is_held_to_its_cpu_time(box):
    report = report_of(box, "sh -c 'while :; do :; done' & wait", "--cpu-time", "1")
    assert report["reason"] == "cpu_time" and report["cpu_ms"] >= 1000


def test_a_job_is_held_to_its_processes(box):
    done = box.start("exec sh -c 'for i in $(seq 200); do sleep 3 & done'", "--max-processes", "4")
    assert "fork" in done.expect(2).err


def test_a_job_that_takes_all_memory_is_killed_alone(box):
    assert report_of(box, "exec tail /dev/zero")["reason"] == "out_of_memory"
    assert box.output("echo alive") == "alive"


def test_stats_give_the_sandboxs_size_and_what_it_has_used(box):
    box.output("head -c 8M /dev/urandom >stored; sync stored")
    stats = json.loads(box.order("stats", "--once", "--json").expect(0).out)
    assert stats["cpus"] == 1 and stats["cpu_ms"] > 0
    assert 0 < stats["memory_used_bytes"] < stats["memory_total_bytes"] <= 256 << 20
    assert 8 << 20 <= stats["disk_used_bytes"] < stats["disk_total_bytes"] <= 128 << 20


def test_no_more_than_the_disk_can_be_written(make, backend):
    done = make("--disk", "32M").start("exec cat /dev/zero >/tmp/all").finish()
    assert ("wrote more than its disk's 32 MiB" if backend == "gvisor" else "No space left") in done.err


def test_a_sandbox_ends_with_its_lifetime(server, make):
    brief = make()
    brief.order("extend", "1").expect(0)
    assert "lifetime" in brief.start("sleep 600").expect(125).err
    wait_until(lambda: not (server.home / "sandboxes" / brief.id).exists(), "its files are gone")


# ---- The network ----

CLIENT = """
import os, socket, threading
data, link = os.urandom(2 << 20), socket.create_connection(("ok.test", {echoing}))
threading.Thread(target=lambda: (link.sendall(data), link.shutdown(socket.SHUT_WR))).start()
print(link.makefile("rb").read() == data, socket.create_connection(("ok.test", {parting})).makefile().read())
"""

# Answers only after the end of its input.
COUNTER = """
import socket
with socket.create_server(("127.0.0.1", 7000)) as listener:
    print("listening", flush=True)
    link, _ = listener.accept()
    print("accepted", flush=True)
    link.sendall(b"%d" % len(link.makefile("rb").read()))
"""


def check_egress(box: Box, outside) -> None:
    assert box.python(CLIENT.format(echoing=outside.echoing.port, parting=outside.parting.port)) == "True bye"


def test_an_allowed_host_is_reached_and_each_direction_ends_by_itself(box, outside):
    check_egress(box, outside)


def test_any_other_name_port_or_address_is_not(box, outside):
    port = outside.forbidden.port
    urls = f"other.test:{outside.echoing.port} ok.test:{port} 127.0.0.1:{port}"
    assert box.output(f"for url in {urls}; do curl -s $url || echo no; done").split() == ["no"] * 3
    assert outside.forbidden.connections == 0 and "other.test" not in outside.resolver.asked


def test_a_secret_is_added_on_the_host(server, make, outside):
    host = f"ok.test:{outside.secure.port}"
    command = ("secret", "set", "TOKEN", "--owner", "default", "--host", host)
    server.kiln.start(*command, stdin=subprocess.PIPE).finish(b"s3cret-value").expect(0)
    holder = make("--secret", "TOKEN")
    assert holder.output(f'curl -sS -H "Authorization: Bearer $TOKEN" https://{host}/') == "hello"
    assert "s3cret" not in holder.output("env")
    assert outside.secure.requests[-1].headers["Authorization"] == "Bearer s3cret-value"


@contextlib.contextmanager
def reaching(box: Box, program: str) -> Iterator[socket.socket]:
    listener = box.kiln.start("exec", box.id, "--", "python3", "-S", "-c", program)
    listener.expect_line(b"listening")
    forward = box.kiln.start("port", box.id, "7000:0")
    port = int(forward.stdout.readline().rpartition(b":")[2])
    with socket.create_connection(("127.0.0.1", port), PATIENCE_SECONDS) as link:
        listener.expect_line(b"accepted")
        yield link
    forward.terminate()
    listener.finish()


def test_a_port_is_reached_and_each_direction_ends_by_itself(box):
    with reaching(box, COUNTER) as link:
        link.sendall(bytes(1 << 20))
        link.shutdown(socket.SHUT_WR)
        assert link.makefile("rb").read() == b"1048576"


# ---- Isolation, from root in the guest ----


def test_no_file_process_or_variable_of_the_hosts_is_visible(server, box):
    """The server's home, its command line and its variables all have the marker in them."""
    assert MARKER in str(server.home)
    assert MARKER.encode() in Path(f"/proc/{server.process.pid}/environ").read_bytes()
    script = f"""
        for path in {server.home} {{,/proc/*/root,/../..,/proc/1/fd/*/../..}}{PROGRAM}; do
            [[ -e $path ]] && echo "visible: $path"
        done
        cat /proc/[0-9]*/{{comm,environ}} /proc/{{cmdline,mounts,1/cmdline}} 2>/dev/null | tr '\\0' '\\n'
    """
    seen = box.output(script, "--user", "root")
    assert "kiln-init" in seen and "HOME=/root" in seen
    for word in (MARKER, "visible: ", "HOST_VARIABLE", "kiln-keeper", "pytest", "bwrap"):
        assert word not in seen


def test_one_sandbox_sees_nothing_of_another_and_changes_nothing_for_it(box, make):
    script = """echo mine | tee /etc/left /tmp/left /dev/shm/left >>/etc/debian_version; rm /usr/bin/yes
        exec python3 -S -c 'import socket, time; s = socket.create_server(("", 7001))
print("up", flush=True); time.sleep(600)'"""
    holder = box.start(script, "--user", "root")
    holder.expect_line(b"up")
    script = """cat /etc/left /tmp/left /dev/shm/left; grep mine /etc/debian_version; pgrep -x python3
        (: </dev/tcp/127.0.0.1/7001) && echo reached; ls /usr/bin/yes"""
    assert make().output(script, "--user", "root") == "/usr/bin/yes"
    holder.terminate()
    holder.finish()


def test_its_processes_on_the_host_are_not_root_and_have_no_network(server, box):
    box.output("true")
    own_network = os.readlink("/proc/self/ns/net")
    names = ("qemu", "firecracker", "exe", "runsc")
    engines = [
        each
        for keeper in server.keepers()
        for each in keeper.descendants()
        if each.status("Name").startswith(names)
    ]
    assert engines
    for engine in engines:
        assert engine.status("Uid") != "0"
        with contextlib.suppress(PermissionError):
            assert os.readlink(f"/proc/{engine.pid}/ns/net") != own_network
        devices = Path(f"/proc/{engine.pid}/net/dev").read_text().splitlines()[2:]
        assert [line.split(":")[0].strip() for line in devices] == ["lo"]


# ---- Lives ----


def test_a_sandbox_and_its_job_outlive_a_crash_of_the_server(server, box, outside):
    job = box.output("until [[ -e go ]]; do sleep 0.2; done; echo went", "--detach")
    server.restart(signal.SIGKILL)
    box.output("touch go")
    assert box.order("logs", job, "--follow").expect(0).out == b"went\n"
    check_egress(box, outside)


def test_the_pool_has_a_sandbox_ready(server, backend, tmp_path):
    options = ("--backend", backend, *SMALL, "--pool-min", "1", "--pool-max", "1")
    with serving(tmp_path, *options, program=PROGRAM) as pooled:
        wait_until(lambda: pooled.status()["templates"][0]["pool"]["ready"], "the pool is full")
        made = pooled.command("create")
        assert made["origin"] == "pool"
        assert Box(pooled, made["id"]).output("hostname") == made["id"]


@pytest.fixture
def vm(backend) -> None:
    if backend == "gvisor":
        pytest.skip("gVisor refuses this, as another test checks")


def test_what_gvisor_cannot_do_is_refused_by_name(server, box, backend):
    if backend != "gvisor":
        pytest.skip("a VM does all of this")
    for verb in ("pause", "fork", "snapshot"):
        assert "gvisor cannot pause, fork or take snapshots" in box.order(verb).expect(125).err
    assert "gvisor cannot be paused" in server.kiln.start("create", "--auto-pause").expect(125).err
    server.kiln.start("volume", "create", "kept", "--size", "16M").expect(0)
    for option, words in [
        ("--volume=kept:/data", "mount volumes"),
        ("--disk-rate=1M", "limit a disk's rate"),
        ("--network=bridge:br0", "join a bridge"),
        ("--device=00:10.0", "take a device"),
        ("--rootfs=.", "run a rootfs"),
    ]:
        assert (
            f"gvisor cannot {words}"
            in server.kiln.start("run", "--backend=gvisor", option, "true").expect(125).err
        )
    assert box.output("echo alive") == "alive"


def keep_counting(box: Box) -> None:
    """Leaves a process whose memory holds a count, which goes up at each read of ~/count."""
    box.output("mkfifo count; for ((i = 1; ; i++)); do echo $i >count; sleep 1; done &>/dev/null &")


def count_of(box: Box) -> int:
    return int(box.output("head -n 1 count"))


def test_a_pause_keeps_memory_and_disk_and_leaves_no_process(vm, server, make, outside):
    sleeper = make()
    keep_counting(sleeper)
    assert count_of(sleeper) == 1
    before = len(server.keepers())
    sleeper.order("pause").expect(0)
    wait_until(lambda: len(server.keepers()) == before - 1, "its keeper has gone")
    sleeper.order("resume").expect(0)
    assert count_of(sleeper) == 2
    assert abs(int(sleeper.output("date +%s")) - time.time()) < 30
    check_egress(sleeper, outside)


def test_forks_go_on_from_their_source_and_apart_from_it(vm, server, make):
    source = make()
    keep_counting(source)
    source.output("head -c 20M /dev/urandom >/dev/shm/data; cp /dev/shm/data .")
    copies = [Box(server, each) for each in source.order("fork", "-n", "2").expect(0).out.decode().split()]
    with contextlib.closing(copies[0]), contextlib.closing(copies[1]):
        copies[0].output("head -c 20M /dev/zero 1<>/dev/shm/data")
        assert [count_of(each) for each in (copies[0], copies[0], copies[1], source)] == [1, 2, 1, 1]
        for each in (copies[1], source):
            each.output("cmp data /dev/shm/data")
        assert len({each.output("od -An -N16 -tx8 /dev/urandom") for each in (source, *copies)}) == 3


def test_a_snapshot_outlives_its_sandbox_with_or_without_its_memory(vm, server, make):
    source = make()
    keep_counting(source)
    name = source.order("snapshot").expect(0).out.decode().strip()
    source.close()
    assert count_of(make("--snapshot", name)) == 1
    assert make("--snapshot", name, "--cold").output("ls") == "count"


def test_a_sandbox_goes_on_after_a_save_of_its_disk_alone_which_ends_its_connections(
    vm, backend, server, box, outside
):
    with reaching(box, COUNTER) as link:
        server.request("POST", f"/sandboxes/{box.id}/snapshots", {"memory": False}).expect(201)
        if backend == "qemu-vhost":  # whose connections outlast that
            link.sendall(b"abc")
            link.shutdown(socket.SHUT_WR)
            assert link.recv(1) == b"3"
        with contextlib.suppress(ConnectionResetError):
            assert link.recv(1) == b""
    check_egress(box, outside)


def test_a_volume_carries_its_data_to_the_next_sandbox(vm, server, make):
    server.kiln.start("volume", "create", "kept", "--size", "32M").expect(0)
    writer = make("--volume", "kept:/data")
    writer.output("echo carried >/data/file")
    writer.close()
    done = make("--volume", "kept:/data:ro").start("cat /data/file; touch /data/other").expect(1)
    assert done.out == b"carried\n" and "Read-only" in done.err


def test_the_disk_is_held_to_its_rate(vm, server, backend):
    """Too fast is a fault on any machine, however slow."""
    script = "s=$SECONDS; head -c 6M /dev/zero >data; sync data; echo $((SECONDS - s))"
    done = server.kiln.start_script(script, "--backend", backend, "--cold", *SMALL, "--disk-rate", "1M")
    assert int(done.expect(0).out) >= 4
