"""How a back end is chosen, and what is gVisor's alone."""

import hashlib
import io
import json
import os
import signal
import tarfile
from pathlib import Path

import pytest
from bake_support import busybox_root
from cli_support import IS_NESTED, Process, wait_until

FIRECRACKER = os.environ.get("KILN_TEST_FIRECRACKER")

needs_kvm = pytest.mark.skipif(not IS_NESTED, reason="needs `make test-nested`")
needs_gvisor = pytest.mark.skipif(IS_NESTED, reason="the outer VM has no gVisor")


def findings(kiln) -> dict[str, dict]:
    return {
        each["subject"]: each for each in json.loads(kiln.start("doctor", "--json").finish().out)["findings"]
    }


def backend_of(kiln, *options: str) -> str:
    kiln.start("run", "--memory", "256M", "--report", "report.json", *options, "true").expect(0)
    return kiln.report()["backend"]


def old_firecracker(folder: Path) -> str:
    program = folder / "firecracker"
    program.write_text('#!/usr/bin/sh\n[ "$1" = --version ] && echo "Firecracker v1.9.1" || exit 153\n')
    program.chmod(0o755)
    return str(program)


def test_doctor_names_the_choice_and_where_to_get_a_firecracker_that_will_do(bare_kiln, tmp_path):
    bare_kiln.env["KILN_FIRECRACKER"] = old_firecracker(tmp_path)
    found = findings(bare_kiln)
    assert found["firecracker"]["health"] == "degraded" and "v1.9.1" in found["firecracker"]["detail"]
    assert "firecracker/releases" in found["firecracker"]["remedy"]
    has_kvm = found["kvm"]["health"] == "healthy"
    assert f"run on {'qemu-kvm' if has_kvm else 'qemu-tcg'}" in found["backend"]["detail"]
    assert ("is recommended" in found["gvisor"]["detail"]) != has_kvm


def test_a_name_that_is_no_back_end_is_refused_with_the_list(bare_kiln):
    bare_kiln.env["KILN_BACKEND"] = "bochs"
    for command in (["run", "true"], ["serve"]):
        said = bare_kiln.start(*command).expect(125).err
        assert '"bochs", which KILN_BACKEND names' in said and "firecracker" in said


@needs_kvm
def test_auto_falls_back_from_a_firecracker_that_does_not_start(kiln, tmp_path):
    kiln.env["KILN_FIRECRACKER"] = old_firecracker(tmp_path)
    assert backend_of(kiln, "--cold") == "qemu-kvm"
    assert (
        "firecracker/releases" in kiln.start("run", "--backend=firecracker", "--cold", "true").expect(125).err
    )


@pytest.mark.skipif(not FIRECRACKER, reason="needs `make test-nested` with KILN_FIRECRACKER")
def test_auto_takes_firecracker_unless_it_cannot_do_what_is_asked(kiln):
    kiln.env["KILN_FIRECRACKER"] = FIRECRACKER
    assert backend_of(kiln, "--cold") == "firecracker"
    assert (
        "firecracker cannot join a bridge"
        in kiln.start("run", "--backend=firecracker", "--network=bridge:absent", "true").expect(125).err
    )
    assert "firecracker" not in kiln.start("run", "--network=bridge:absent", "true").expect(125).err


@needs_gvisor
def test_gvisor_is_taken_only_on_request(kiln):
    assert backend_of(kiln, "--backend", "auto") != "gvisor"
    kiln.env["KILN_BACKEND"] = "gvisor"
    assert backend_of(kiln) == "gvisor"
    assert backend_of(kiln, "--backend", "auto") != "gvisor"


@needs_gvisor
@pytest.mark.parametrize("victim", ["kiln-keeper", "kiln-gvisor", "runsc"])
def test_nothing_of_a_gvisor_sandbox_outlives_a_killed_process_of_it(kiln, victim):
    running = kiln.start_script("echo up; sleep 600", "--backend", "gvisor")
    running.expect_line(b"up")
    tree = Process(running.pid).descendants()
    running.find(victim).send(signal.SIGKILL)
    running.expect(125)
    wait_until(lambda: not any(process.is_alive() for process in tree), "its processes are gone")
    kiln.start("run", "--backend", "gvisor", "true").expect(0)  # sweeps what a killed keeper has left


@needs_gvisor
def test_the_host_ends_a_gvisor_sandbox_that_hides_its_memory_from_the_supervisor(kiln):
    """Root can take a job out of the cgroup in which the supervisor looks for it."""
    script = "echo $$ >/dev/.kiln-pids/cgroup.procs; exec tail /dev/zero"
    done = kiln.start_script(script, "--backend", "gvisor", "--memory", "128M", "--user", "root").expect(125)
    assert "far more than its 128 MiB of memory" in done.err


def layer(folder: Path, name: str, members: dict[str, str | None]) -> str:
    """A member is a file with that text, a symlink to what follows "->", or with None a folder."""
    with tarfile.open(folder / name, "w") as archive:
        for path, content in members.items():
            member, data = tarfile.TarInfo(path), (content or "").encode()
            member.uid, member.gid, member.mode = 1234, 56, 0o755
            if content is None:
                member.type = tarfile.DIRTYPE
            elif content.startswith("->"):
                member.type, member.linkname = tarfile.SYMTYPE, content[2:]
            else:
                member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return name


@needs_gvisor
def test_gvisor_runs_an_images_layers_as_a_vm_does_and_its_copy_goes_with_the_image(
    bare_kiln, images, tmp_path
):
    kiln, own = bare_kiln, Path(bare_kiln.env["KILN_IMAGES"])
    own.mkdir()
    (own / ".kernels").symlink_to(images / ".kernels")
    outside = tmp_path / "outside"
    outside.mkdir()
    (outside / "kept").touch()
    with tarfile.open(kiln.folder / "0.tar", "w") as archive:
        archive.add(busybox_root(tmp_path / "root") / "bin/busybox", "busybox")
    lower = {
        "d": None,
        "d/gone": "",
        "d/stays": "a",
        "d/hidden/old": "",
        "d/turns/old": "",
        "link": f"->{outside}",
    }
    upper = {
        "d/.wh.gone": "",
        "d/hidden/.wh..wh..opq": "",
        "d/hidden/new": "b",
        "d/turns": "c",
        "link": None,
        "link/.wh.kept": "",
        "link/new": "d",
    }
    layers = ["0.tar", layer(kiln.folder, "1.tar", lower), layer(kiln.folder, "2.tar", upper)]
    digests = [f"sha256:{hashlib.sha256((kiln.folder / each).read_bytes()).hexdigest()}" for each in layers]
    config = {
        "os": "linux",
        "architecture": "amd64",
        "config": {},
        "rootfs": {"type": "layers", "diff_ids": digests},
    }
    config_file = f"{hashlib.sha256(json.dumps(config).encode()).hexdigest()}.json"
    (kiln.folder / config_file).write_text(json.dumps(config))
    (kiln.folder / "manifest.json").write_text(json.dumps([{"Config": config_file, "Layers": layers}]))
    with tarfile.open(kiln.folder / "saved.tar", "w") as archive:
        for name in ("manifest.json", config_file, *layers):
            archive.add(kiln.folder / name, name)
    kiln.start("image", "import", "--tag", "layered", "saved.tar").expect(0)

    def listing(backend: str) -> list[str]:
        command = (
            "/busybox",
            "find",
            "/d",
            "-type",
            "f",
            "-exec",
            "/busybox",
            "stat",
            "-c",
            "%n %u:%g %s",
            "{}",
            "+",
        )
        done = kiln.start("run", "--image", "layered", "--backend", backend, "--cold", "--", *command).expect(
            0
        )
        return sorted(done.out.decode().splitlines())

    assert (
        listing("gvisor")
        == listing("auto")
        == [f"/d/{name} 1234:56 1" for name in ("hidden/new", "stays", "turns")]
    )
    assert [path.name for path in outside.iterdir()] == ["kept"]
    assert len(list(own.glob(".unpacked-*/*/files"))) == 1
    kiln.start("image", "rm", "layered").expect(0)
    assert list(own.glob(".unpacked-*/**/files")) == []
