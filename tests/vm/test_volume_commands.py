"""Volumes with the other commands that start sandboxes, or that use their snapshots."""

import json

from served import NO_POOL, serving


def test_a_map_writes_one_item_at_a_time_and_its_readers_run_together(kiln):
    kiln.start("volume", "create", "data").expect(0)
    (kiln.folder / "items.jsonl").write_text("1\n2\n")
    kiln.start("map", "items.jsonl", "--volume", "data:/data", "--", "sh", "-c", "cat >>/data/log").expect(0)
    reading = kiln.start(
        "map", "items.jsonl", "--volume", "data:/data:ro", "-j", "2", "--", "cat", "/data/log"
    )
    assert [json.loads(line)["stdout"] for line in reading.expect(0).out.splitlines()] == ["1\n2\n"] * 2


def test_cells_have_the_most_volumes_under_a_disk_rate(kiln):
    mounts = [f"--volume=v{i}:/v{i}{':ro' if i % 2 else ''}" for i in range(8)]
    for i in range(8):
        kiln.start("volume", "create", f"v{i}", "--size", "16M").expect(0)
    cell = "import os\nprint([os.access(f'/v{i}', os.W_OK) for i in range(8) if os.path.ismount(f'/v{i}')])"
    (kiln.folder / "cell.py").write_text(cell)
    done = kiln.start("code", "--image", "base", "--disk-rate", "8M", *mounts, "cell.py").expect(0)
    assert done.out.decode().strip() == str([True, False] * 4)


def test_a_commit_of_a_paused_writer_leaves_its_volume_out_and_alone(builder, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("KILN_IMAGES", str(builder.images))
    with serving(tmp_path_factory.mktemp("served"), *NO_POOL) as server:
        kiln = server.kiln
        kiln.start("volume", "create", "data").expect(0)
        sandbox = server.create(volumes=[{"name": "data", "path": "/data"}])
        kiln.start("exec", sandbox, "--", "sh", "-c", "echo own >note; echo shared >/data/note").expect(0)
        kiln.start("pause", sandbox).expect(0)
        kiln.start("image", "commit", "--tag", "app", sandbox).expect(0)
        kiln.start("resume", sandbox).expect(0)
        assert kiln.start("exec", sandbox, "--", "cat", "/data/note").expect(0).out == b"shared\n"
    assert builder.lines("cat note; ls -A /data", "--cold") == ["own"]
