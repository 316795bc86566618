"""A sandbox with a card on a bridge, in namespaces that the test makes."""

import os
import shlex
import subprocess
import sys

import pytest

# The guest is given an address by DHCP, and fetches a page from the bridge's own address.
WITH_A_BRIDGE = """
mkdir -p etc/qemu && echo 'allow allowed0' > etc/qemu/bridge.conf
mount -t overlay -o "lowerdir=$PWD/etc:/etc" none /etc
ip link set lo up
for name in allowed0 unlisted0; do ip link add name $name type bridge; done
ip address add 10.7.0.1/24 dev allowed0 && ip link set allowed0 up
dnsmasq --keep-in-foreground --conf-file=/dev/null --pid-file= --leasefile-ro --no-resolv \\
    --no-ping --user=root --dhcp-range=10.7.0.50,10.7.0.50 --address=/page.test/10.7.0.1 &
dhcp=$!
echo hello > page
{python} -m http.server --bind 10.7.0.1 80 2> requests >&2 &
trap 'kill $dhcp $!' EXIT
"$@"
ip -brief link show master allowed0
"""


def can_make_a_bridge() -> bool:
    probe = "ip link add name br0 type bridge && ip tuntap add tap0 mode tap"
    return os.geteuid() == 0 and subprocess.run(["unshare", "-mn", "sh", "-c", probe]).returncode == 0


needs_a_bridge = pytest.mark.skipif(
    not can_make_a_bridge(), reason="only root can make a bridge and a TAP device"
)


def with_a_bridge(kiln, *args: str):
    script = WITH_A_BRIDGE.format(python=shlex.quote(sys.executable))
    return kiln.start(*args, through=("unshare", "--mount", "--net", "bash", "-ec", script, "bash"))


@needs_a_bridge
def test_the_guest_gets_an_address_and_its_device_goes_with_it(kiln):
    done = with_a_bridge(kiln, "run", "--network", "bridge:allowed0", "--", "curl", "-sS", "page.test/page")
    assert done.expect(0).out == b"hello\n"
    assert "10.7.0.50" in (kiln.folder / "requests").read_text()


@needs_a_bridge
def test_a_bridge_that_root_has_not_listed_is_refused(kiln):
    done = with_a_bridge(kiln, "run", "--network", "bridge:unlisted0", "true")
    assert 'add the line "allow unlisted0"' in done.expect(125).err


@pytest.mark.parametrize(("name", "words"), [("absent0", "no bridge named absent0"), ("a,b", "not the name")])
def test_a_bridge_that_is_not_there_is_refused(kiln, name, words):
    assert words in kiln.start("run", "--network", f"bridge:{name}", "true").expect(125).err
