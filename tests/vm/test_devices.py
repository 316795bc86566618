"""A PCI device of the host's in a sandbox: QEMU's edu, behind the IOMMU of `make test-nested`."""

import json
import os

import pytest
from cli_support import PROGRAM
from served import NO_POOL, serving

DEVICE = os.environ.get("KILN_TEST_DEVICE", "")
SMALL = ("--memory", "256M", "--disk", "128M")

needs_device = pytest.mark.skipif(not DEVICE, reason="needs the IOMMU of `make test-nested`")

# As a driver: has the device compute, and copy bytes into itself and back by DMA.
DRIVER = """
import ctypes, glob, mmap, os, struct, time
(folder,) = (p for p in glob.glob("/sys/bus/pci/devices/*") if open(p + "/device").read() == "0x11e8\\n")
with open(folder + "/config", "r+b", 0) as config:
    config.seek(4), config.write(b"\\6\\0")
bar = mmap.mmap(os.open(folder + "/resource0", os.O_RDWR), 4096)
words, longs = (ctypes.c_uint32 * 1024).from_buffer(bar), (ctypes.c_uint64 * 512).from_buffer(bar)
words[2] = 5
while words[8] & 1: time.sleep(0.01)

page = mmap.mmap(-1, 4096)
page[:8] = b"by-iommu"
with open("/proc/self/pagemap", "rb", 0) as pages:
    pages.seek(ctypes.addressof(ctypes.c_char.from_buffer(page)) // 4096 * 8)
    address = struct.unpack("Q", pages.read(8))[0] % (1 << 55) * 4096
for source, target, command in (address, 0x40000, 1), (0x40000, address + 100, 3):
    longs[16], longs[17], longs[18], longs[19] = source, target, 8, command
    while longs[19] & 1: time.sleep(0.01)
print(words[2], page[100:108].decode())
"""


@needs_device
def test_one_sandbox_at_a_time_drives_the_device_and_cannot_be_saved(tmp_path):
    with serving(tmp_path, *NO_POOL, *SMALL, "--devices", DEVICE, program=PROGRAM) as server:
        kiln = server.kiln
        holder = server.command("create", "--lifetime", "1h", "--device", DEVICE.removeprefix("0000:"))["id"]
        done = kiln.start("exec", holder, "--user", "root", "--", "python3", "-S", "-c", DRIVER).expect(0)
        assert done.out == b"120 by-iommu\n"

        assert "in use by another sandbox" in kiln.start("create", "--device", DEVICE).expect(125).err
        assert "cannot be paused" in kiln.start("create", "--device", DEVICE, "--auto-pause").expect(125).err
        server.restart()
        for verb in ("pause", "fork", "snapshot"):
            assert "device of the host's cannot be paused, forked" in kiln.start(verb, holder).expect(125).err

        kiln.start("kill", holder).expect(0)
        kiln.env["KILN_DEVICES"] = DEVICE
        kiln.start_script("grep 0x11e8 /sys/bus/pci/devices/*/device", "--device", DEVICE, *SMALL).expect(0)


@needs_device
def test_doctor_checks_each_allowed_device_and_its_group(bare_kiln):
    bare_kiln.env["KILN_DEVICES"] = f"{DEVICE}, 00:02.0"
    findings = json.loads(bare_kiln.start("doctor", "--json").finish().out)["findings"]
    good, bad = (finding for finding in findings if finding["subject"] == "device")
    assert good["health"] == "healthy" and "IOMMU group" in good["detail"]
    assert bad["health"] == "degraded" and "vfio-pci" in bad["remedy"]


@pytest.mark.parametrize(
    ("allowed", "asked", "words"),
    [
        ("", "0000:7f:1f.7", "KILN_DEVICES"),
        ("7f:1f.6", "7f:1f.7", "not among those"),
        ("7F:1F.7", "0000:7f:1f.7", "has no device 0000:7f:1f.7"),
        ("7f:1f.7", "gpu0", "lspci -D"),
        ("7f:1f.7", "7f:1f.7,x-vga=on", '"x-vga=on" is not a PCI address'),
        ("all", "7f:1f.7", '"all" is not a PCI address'),
    ],
)
def test_a_device_that_cannot_be_had_is_refused_before_anything_is_built(bare_kiln, allowed, asked, words):
    bare_kiln.env["KILN_DEVICES"] = allowed
    assert words in bare_kiln.start("run", "--device", asked, "true").expect(125).err
