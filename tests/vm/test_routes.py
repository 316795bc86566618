"""Which servers a guest reaches under `--network nat`, and by which way."""

import sys

from cli_support import ROOT
from routes_world import OTHER, OWN, PRIVATE, PUBLIC


def answers(kiln, hosts: list[str], *options: str) -> list[str]:
    kiln.env["PYTHONPATH"] = str(ROOT / "tests/support")
    world = ("unshare", "--map-root-user", "--net", sys.executable, ROOT / "tests/vm/routes_world.py")
    script = f"for host in {' '.join(hosts)}; do curl -s $host || printf refused; echo; done"
    done = kiln.start_script(script, "--network=nat", "--resolver={resolver}", *options, through=world)
    return done.expect(0).out.decode().split()


def test_nat_reaches_what_is_public_and_not_denied(kiln):
    closed = [OTHER, "other.test", OWN, "own.test", PRIVATE]
    got = answers(kiln, [PUBLIC, "public.test", "mixed.test", *closed], "--deny", OTHER)
    assert got == 3 * [PUBLIC] + len(closed) * ["refused"]


def test_only_named_private_addresses_are_dialled_past_the_proxy(kiln):
    hosts = [PUBLIC, "public.test", "mixed.test", "own.test"]
    got = answers(kiln, hosts, "--proxy=http://{proxy}", "--allow", PRIVATE)
    assert got == ["proxy", "proxy", PRIVATE, "refused"]
