"""`kiln volume` and --volume, with no server."""

import contextlib
import fcntl
import json
import os
import signal

import pytest
from cli_support import Process, wait_until


def volumes(kiln, *options: str) -> dict[str, dict]:
    listed = json.loads(kiln.start("volume", "ls", "--json", *options).expect(0).out)
    return {volume["name"]: volume for volume in listed}


def test_data_outlives_its_sandbox_and_a_killed_vm_and_has_one_writer(kiln):
    kiln.start("volume", "create", "data", "--size", "64M").expect(0)
    kiln.start_script("ls -A /data; echo unsynced >/data/first", "--volume", "data:/data").expect(0)

    script = "echo synced >/mnt/d/second; sync /mnt/d/second /mnt/d; echo written; sleep 600"
    writer = kiln.start_script(script, "--volume", "data:/mnt/d/")
    writer.expect_line(b"written")
    (holder,) = volumes(kiln)["data"]["holders"]
    for refused in (["run", "--volume", "data:/data", "true"], ["volume", "rm", "data"]):
        assert f"the sandbox {holder['sandbox']} writes it" in kiln.start(*refused).expect(125).err
    writer.find("qemu").send(signal.SIGKILL)
    writer.expect(125)

    reader = kiln.start_script("cat /data/*; ls -A /data; touch /data/third", "--volume", "data:/data:ro")
    assert reader.expect(1).out == b"unsynced\nsynced\nfirst\nsecond\n"
    assert "Read-only file system" in reader.err
    wait_until(lambda: not volumes(kiln)["data"]["holders"], "nobody has the volume")


def test_volumes_are_made_listed_and_removed(bare_kiln):
    made = json.loads(bare_kiln.start("volume", "create", "b", "--json").expect(0).out)
    bare_kiln.start("volume", "create", "b.2", "--size", "1.5G").expect(0)
    bare_kiln.start("volume", "create", "b", "--owner", "other").expect(0)
    assert "already" in bare_kiln.start("volume", "create", "b").expect(125).err

    listed = volumes(bare_kiln)
    assert [(name, each["size_bytes"]) for name, each in listed.items()] == [
        ("b", 10 << 30),
        ("b.2", 3 << 29),
    ]
    assert listed["b"]["id"] == made["id"] != volumes(bare_kiln, "--owner", "other")["b"]["id"]
    assert 0 < listed["b"]["stored_bytes"] < 32 << 20
    assert bare_kiln.start("volume", "ls").expect(0).out.split()[6:8] == [b"b", b"10G"]

    assert 'no volume "c"' in bare_kiln.start("volume", "rm", "b", "c", "b.2").expect(125).err
    assert [path.name for path in bare_kiln.home.glob("volumes/*@*")] == ["b@other"]
    assert b"volume" in bare_kiln.start("audit", "--kind", "volume").expect(0).out


def test_a_removal_that_has_waited_spares_a_new_volume_of_that_name(bare_kiln):
    bare_kiln.start("volume", "create", "data", "--size", "16M").expect(0)
    (gate,) = bare_kiln.home.glob("volumes/data@*/holders")
    with contextlib.ExitStack() as stack:
        stack.callback(os.close, fd := os.open(gate, os.O_RDONLY))
        fcntl.flock(fd, fcntl.LOCK_EX)
        late = bare_kiln.start("volume", "rm", "data")
        wait_until(lambda: str(gate) in Process(late.pid).open_files().values(), "it waits")
        late.send_signal(signal.SIGSTOP)
        gate.parent.rename(bare_kiln.home / "removed")
        bare_kiln.start("volume", "create", "data", "--size", "16M").expect(0)
    late.send_signal(signal.SIGCONT)
    assert "removed meanwhile" in late.expect(125).err
    assert list(volumes(bare_kiln)) == ["data"]


def test_a_damaged_volume_is_listed_and_can_be_removed_and_a_later_one_is_left_alone(bare_kiln):
    for name, text in [("damaged", "{"), ("later", '{"format": 2}')]:
        bare_kiln.start("volume", "create", name, "--size", "16M").expect(0)
        (bare_kiln.home / f"volumes/{name}@default/volume.json").write_text(text)
    assert all("volume.json" in volume["error"]["message"] for volume in volumes(bare_kiln).values())
    assert "newer kiln" in bare_kiln.start("volume", "rm", "damaged", "later").expect(125).err
    assert list(volumes(bare_kiln)) == ["later"]


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["volume", "create", "../up"], "not a volume name"),
        (["volume", "create", "a", "--owner", "x/y"], "cannot name the owner"),
        (["volume", "create", "a", "--size", "1M"], "choose from 16 to"),
        (["run", "--volume", "data", "true"], "NAME:PATH"),
        (["run", "--volume", "/home:/data", "true"], "no folder of the host"),
        (["run", "--volume", "data:/data:rx", "true"], "only :ro or :rw"),
        (["run", "--volume", "data:data", "true"], "absolute path"),
        (["run", "--volume", "data:/a/../proc", "true"], "absolute path"),
        (["run", "--volume", "data:/", "true"], "absolute path"),
        (["run", "--volume", "data:/dev/shm", "true"], "the guest needs /dev"),
        (["run", "--volume", "a:/data", "--volume", "b:/data/b", "true"], "overlap"),
        (["run", "--volume", "a:/one", "--volume", "a:/two", "true"], "twice"),
        (["run", *(f"--volume=v{i}:/v{i}" for i in range(9)), "true"], "at most 8"),
        (["run", "--volume", "data:/data", "--attach", "cid:3", "true"], "a volume"),
        (["map", "-", "--volume", "data:/data", "-j", "2", "true"], "one writer"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_refused_before_anything_is_built(bare_kiln, args, words):
    assert words in bare_kiln.start(*args).expect(125).err


@pytest.mark.parametrize("command", [["run", "true"], ["shell"], ["map", "-", "true"]], ids=str)
def test_a_missing_volume_is_named_with_the_remedy(kiln, command):
    refused = kiln.start(command[0], "--volume", "nothing:/data", *command[1:]).expect(125)
    assert "kiln volume create nothing" in refused.err
