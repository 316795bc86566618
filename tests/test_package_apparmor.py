"""Tests how the AppArmor profile is installed, on made-up systems whose parser only records its calls."""

import shutil
import subprocess
from pathlib import Path

import pytest

SCRIPT = Path(__file__).resolve().parent.parent / "host/package/apparmor"
HELPERS = "/home/ada/my kiln/build/libexec/kiln"
PARSER = shutil.which("apparmor_parser", path="/usr/sbin:/sbin")


class System:
    """At first like Ubuntu 24.04."""

    def __init__(self, root):
        self.root = root
        self.abi = root / "etc/apparmor.d/abi/4.0"
        self.restriction = root / "proc/sys/kernel/apparmor_restrict_unprivileged_userns"
        self.interface = root / "sys/kernel/security/apparmor"
        self.parser = root / "bin/apparmor_parser"
        for file, text in [
            (self.abi, ""),
            (self.restriction, "1\n"),
            (self.parser, f'#!/bin/sh\necho "$1" >>{root}/calls\n'),
            (root / "calls", ""),
        ]:
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text)
        self.parser.chmod(0o755)
        self.interface.mkdir(parents=True)

    def run(self, action, helpers=HELPERS):
        environment = {"PATH": f"{self.parser.parent}:/usr/bin", "DPKG_ROOT": self.root}
        return subprocess.run([SCRIPT, action, helpers], env=environment, capture_output=True, text=True)

    def profiles(self):
        return list(self.root.glob("etc/apparmor.d/kiln*"))

    def calls(self):
        return (self.root / "calls").read_text().split()


@pytest.fixture
def system(tmp_path):
    return System(tmp_path)


def test_profile_is_needed_until_it_is_loaded(system):
    assert [system.run(action).returncode for action in ("needed", "load", "needed")] == [0, 0, 1]
    assert system.calls() == ["--replace"]
    assert (
        f'"{HELPERS}/{{kiln-keeper,kiln-gvisor,images/*}}" flags=(unconfined)'
        in system.profiles()[0].read_text()
    )


def test_each_folder_of_helpers_has_its_own_profile(system):
    system.run("load")
    system.run("load", "/usr/libexec/kiln")
    system.run("unload")
    assert [profile.name for profile in system.profiles()] == ["kiln-usr-libexec-kiln"]
    assert system.calls() == ["--replace", "--replace", "--remove"]


def test_apparmor_that_knows_no_userns_gets_no_profile(system):
    system.abi.unlink()
    system.restriction.unlink()
    assert [system.run(action).returncode for action in ("needed", "load", "unload")] == [1, 0, 0]
    assert (system.profiles(), system.calls()) == ([], [])


def test_system_that_is_not_running_gets_the_file_for_its_next_boot(system):
    system.interface.rmdir()
    assert system.run("load").returncode == 0
    assert (len(system.profiles()), system.calls()) == (1, [])


def test_restriction_without_apparmors_tools_names_their_package(system):
    system.abi.unlink()
    result = system.run("load")
    assert result.returncode == 1
    assert "install the package apparmor" in result.stderr


def test_refused_profile_is_not_left_to_fail_at_boot(system):
    system.parser.write_text("#!/bin/sh\nexit 1\n")
    assert (system.run("load").returncode, system.profiles()) == (1, [])


@pytest.mark.parametrize("helpers", ["/home/*/kiln", '/a"b', "/a{b,c}", "/a[b]", "/a\nb", "/a\\b"])
def test_folder_that_would_read_as_a_pattern_is_refused(system, helpers):
    result = system.run("load", helpers)
    assert (result.returncode, system.profiles()) == (1, [])
    assert "plainer path" in result.stderr


@pytest.mark.skipif(not PARSER or not Path("/etc/apparmor.d/abi/4.0").exists(), reason="needs AppArmor 4")
def test_real_parser_takes_the_profile(system):
    profile = system.root / "profile"
    profile.write_text(system.run("show").stdout)
    assert "userns" in subprocess.check_output([PARSER, "-Q", "-K", "-d", profile], text=True)
