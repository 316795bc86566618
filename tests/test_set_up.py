"""Tests host/set-up on made-up machines, whose package tools only record what they are asked."""

import shutil
import subprocess
from pathlib import Path

import pytest

SET_UP = Path(__file__).resolve().parent.parent / "host/set-up"
RECORD = 'echo "${0##*/} $*" >>"$HOME/calls"'
PROGRAMS = {
    "uname": 'echo "Linux ${CPU:-x86_64}"',
    "id": 'if [ "$1" = -u ]; then echo "${USER_ID:-1000}"; else echo ada; fi',
    "cat": 'printf "${ID_TABLE-ada:100000:65536\\n}"',
    "dpkg-query": """shift 2; for name; do
        case " $MISSING " in *" $name "*) echo "config-files $name" ;; *) echo "installed $name" ;; esac
    done""",
    "apt-get": f'{RECORD}; exit "${{APT_STATUS:-0}}"',
    "usermod": RECORD,
    "apparmor_parser": RECORD,
    "sudo": f'[ -z "$SUDO_ASKS" ] || exit 1; [ "$1" = -n ] && exit; {RECORD}; exec "$@"',
}


@pytest.fixture
def set_up(tmp_path):
    """Runs set-up with the given variables, and returns its status, its words and the calls it made."""

    def run(level="run", without=(), **variables):
        folder = tmp_path / "bin"
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        for name in ("awk", "env", "dirname", "realpath", "grep", "sed"):
            (folder / name).symlink_to(shutil.which(name))
        for name in PROGRAMS.keys() - without:
            (folder / name).write_text(f"#!/bin/sh\n{PROGRAMS[name]}\n")
            (folder / name).chmod(0o755)
        (tmp_path / "calls").write_text("")
        result = subprocess.run(
            [SET_UP, level],
            env={"PATH": str(folder), "HOME": str(tmp_path), "DPKG_ROOT": str(tmp_path), **variables},
            capture_output=True,
            text=True,
            start_new_session=True,  # no terminal on which sudo could ask
        )
        return result.returncode, result.stdout + result.stderr, (tmp_path / "calls").read_text().splitlines()

    return run


def test_complete_machine_needs_no_root_and_hears_nothing(set_up):
    assert set_up() == (0, "", [])


def test_root_installs_just_what_is_missing_and_says_which(set_up):
    status, words, calls = set_up(USER_ID="0", MISSING="libuv1-dev lz4 clang")
    assert (status, words) == (0, "set-up: installing libuv1-dev lz4\n")
    assert [call.split()[0] for call in calls] == ["apt-get", "apt-get"]
    assert calls[0].endswith(" update")
    assert calls[1].endswith(" install --yes --no-install-recommends libuv1-dev lz4")


def test_levels_are_cumulative(set_up):
    assert "installing lz4 clang\n" in set_up("test", MISSING="lz4 clang shellcheck")[1]


def test_user_installs_through_sudo(set_up):
    status, _, calls = set_up(MISSING="lz4")
    assert status == 0
    assert [call.split()[0] for call in calls] == ["sudo", "apt-get", "sudo", "apt-get"]


@pytest.mark.parametrize("machine", [{"without": ["sudo"]}, {"SUDO_ASKS": "yes"}])
def test_user_who_cannot_be_root_is_given_the_command(set_up, machine):
    status, words, calls = set_up(MISSING="lz4 cpio", **machine)
    assert (status, calls) == (1, [])
    assert "apt-get update && apt-get install --no-install-recommends lz4 cpio\n" in words


def test_failed_installation_fails(set_up):
    status, words, _ = set_up(MISSING="lz4", APT_STATUS="100")
    assert status == 1
    assert "the installation failed" in words


def test_new_id_range_lies_past_all_others(set_up):
    status, _, calls = set_up(ID_TABLE="adam:3000000000:65536\nada:100000:10\n")
    assert status == 0
    ids = "3000065536-3000131071"
    assert calls[-1] == f"usermod --add-subuids {ids} --add-subgids {ids} ada"


def test_under_sudo_the_range_goes_to_the_real_user(set_up):
    calls = set_up(USER_ID="0", SUDO_USER="grace", ID_TABLE="")[2]
    assert calls == ["usermod --add-subuids 100000-165535 --add-subgids 100000-165535 grace"]


def test_no_range_is_needed_once_the_images_are_built(set_up, tmp_path):
    for name in ("base/image.json", ".kernels/debian/kernel.json"):
        file = tmp_path / ".local/share/kiln/images" / name
        file.parent.mkdir(parents=True)
        file.touch()
    assert set_up(ID_TABLE="") == (0, "", [])


@pytest.fixture
def restricted(tmp_path):
    """Makes the machine one whose AppArmor restricts user namespaces."""
    for name in ("etc/apparmor.d/abi", "proc/sys/kernel", "sys/kernel/security/apparmor"):
        (tmp_path / name).mkdir(parents=True)
    (tmp_path / "etc/apparmor.d/abi/4.0").touch()
    (tmp_path / "proc/sys/kernel/apparmor_restrict_unprivileged_userns").write_text("1\n")


def test_checkout_gets_its_apparmor_profile_once(set_up, restricted, tmp_path):
    status, _, calls = set_up()
    assert status == 0
    assert [call.split()[0] for call in calls] == ["sudo", "apparmor_parser"]
    [profile] = tmp_path.glob("etc/apparmor.d/kiln*")
    assert f'"{(SET_UP.parents[1] / "build").resolve()}/libexec/kiln/' in profile.read_text()
    assert set_up() == (0, "", [])


def test_user_who_cannot_load_the_profile_is_given_the_command(set_up, restricted):
    status, words, calls = set_up(without=["sudo"], KILN_BUILD="/my build")
    assert (status, calls) == (1, [])
    assert "/host/package/apparmor' 'load' '/my build/libexec/kiln'\n" in words


def test_list_has_what_an_installed_kiln_needs_and_no_compiler(set_up):
    status, words, calls = set_up("list", MISSING="lz4")
    assert (status, calls) == (0, [])
    assert {"bubblewrap", "lz4"} <= set(words.split())
    assert "gcc" not in words.split()


def test_other_cpu_is_refused(set_up):
    status, words, calls = set_up(CPU="aarch64", MISSING="lz4")
    assert (status, calls) == (1, [])
    assert "only on Linux x86_64, and this machine is Linux aarch64" in words


def test_machine_without_apt_is_told_what_it_needs(set_up):
    status, words, _ = set_up(without=["apt-get", "dpkg-query"])
    assert status == 1
    assert "no apt" in words
    assert "qemu-system-x86" in words


def test_unknown_level_is_refused(set_up):
    assert set_up("everything") == (2, "usage: host/set-up run|kernel|test|test-kernel|lint|bench|list\n", [])
