"""Installs kiln from a git clone and from a package, deletes the sources, and uses it without root.

The package is built from the source tarball, and lies over /usr only in private mount namespaces.
"""

import json
import os
import pwd
import shutil
import subprocess
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
EXAMPLES = sorted(path.name for path in (ROOT / "docs/examples").glob("*.c"))
LAST_LINES = {"blocking.c": "42", "eight_vms.c": f"total: {sum(range(8_000_000))}"}
MAINTAINER = {"user.name": "package test", "user.email": "test@localhost"}
MAKE = ("make", "CFLAGS=-Og")  # which halves the time

IS_ROOT = os.geteuid() == 0
UID = max({*range(60000, 65000)} - {entry.pw_uid for entry in pwd.getpwall()}) if IS_ROOT else os.geteuid()
AS_USER = ("setpriv", f"--reuid={UID}", f"--regid={UID}", "--clear-groups") if IS_ROOT else ()
AS_USER_IN_NAMESPACE = AS_USER or ("unshare", f"--map-user={UID}", f"--map-group={os.getegid()}")
PRIVATE_MOUNTS = ("unshare", "--mount", *(() if IS_ROOT else ("--map-root-user",)))

needs_namespaces = pytest.mark.skipif(
    subprocess.run([*AS_USER, "unshare", "--map-root-user", "--mount", "true"]).returncode != 0,
    reason="user namespaces are restricted here, and tests load no AppArmor profile for what they install",
)


@dataclass
class User:
    """Runs commands as someone who is not root, with nothing of our environment."""

    home: Path
    wrapper: tuple = AS_USER
    variables: dict = field(default_factory=dict)

    def run(self, *command, cwd=None, status=0, **variables):
        done = subprocess.run(
            [*self.wrapper, *command],
            cwd=cwd or self.home,
            env={"PATH": "/usr/bin:/usr/sbin", "HOME": self.home, **self.variables, **variables},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            umask=0o077,
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr if status else done.stdout

    def finding(self, kiln, subject, status=0, **variables):
        report = self.run(kiln, "doctor", "--json", status=status, **variables)
        return next(finding for finding in json.loads(report)["findings"] if finding["subject"] == subject)


@dataclass
class Installation:
    user: User
    prefix: Path

    def build(self, example, linking):
        """Links as docs/install.md says."""
        flags = self.user.run(
            "pkg-config", "--cflags", "--libs", *["--static"] * (linking != "shared"), "kiln"
        )
        if linking == "static":
            flags = flags.replace("-lkiln", "-l:libkiln.a")
        elif linking == "all-static":
            has_usual_name = "/" in self.user.run("cc", "-print-file-name=libuv.a")
            flags = "-static " + (flags if has_usual_name else flags.replace("-luv", "-luv_a"))
        program = Path(
            self.user.run("mktemp", "--directory", "--tmpdir=" + str(self.user.home)).strip(), "bin/app"
        )
        self.user.run("mkdir", program.parent)
        self.user.run("cc", self.prefix / "share/doc/kiln/examples" / example, *flags.split(), "-o", program)
        return program


def link_or_copy(source, target):
    try:
        os.link(source, target)
    except OSError:
        shutil.copy(source, target)


def files_in(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*"))


@pytest.fixture(scope="module")
def user():
    data = os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share"
    images = Path(
        os.environ.get("KILN_IMAGES") or Path(os.environ.get("KILN_HOME") or f"{data}/kiln", "images")
    )
    # pytest's own folders are closed to other users.
    with tempfile.TemporaryDirectory(prefix="kiln-package-", dir="/tmp") as name:
        folder = Path(name)
        for part in ("base", ".kernels"):
            shutil.copytree(images / part, folder / "images" / part, copy_function=link_or_copy)
        (folder / "home").mkdir()
        os.chown(folder / "home", UID, -1)
        for each in (folder, folder / "images"):
            each.chmod(0o755)
        yield User(folder / "home", variables={"KILN_IMAGES": folder / "images"})


@dataclass
class Made:
    """What came of a checkout that is now gone."""

    prefix: Path
    tarball: Path
    foreign_files: list
    before_install: list
    after_install: list
    after_uninstall: list


def clone_working_tree(user):
    origin, checkout = user.home / "origin", user.home / "checkout"
    shutil.copytree(
        ROOT, origin, ignore=lambda at, _: [".git", "build"] if at == str(ROOT) else ["__pycache__"]
    )
    subprocess.run(["chown", "-R", str(UID), origin], check=True)
    for setting in MAINTAINER.items():
        user.run("git", "config", "--global", *setting)
    for command in ("init", "add .", "commit -m Snapshot"):
        user.run("git", *command.split(), cwd=origin)
    user.run("git", "clone", origin.as_uri(), checkout)
    shutil.rmtree(origin)
    return checkout


@pytest.fixture(scope="module")
def made(user):
    checkout, prefix, other = clone_working_tree(user), user.home / "prefix", user.home.parent / "other root"

    # As under sudo, if we can. DESTDIR keeps it from touching the machine.
    (other / "usr/local/bin").mkdir(parents=True)
    (other / "usr/local/bin/not-kilns").touch()
    (other / "usr/local/include").mkdir()
    caller = User(user.home, wrapper=())
    before_install = files_in(other)
    for _ in range(2):
        caller.run(*MAKE, "install", f"DESTDIR={other}", cwd=checkout)
    after_install = files_in(other)
    caller.run(*MAKE, "uninstall", f"DESTDIR={other}", cwd=checkout)
    foreign_files = [path for path in checkout.rglob("*") if path.lstat().st_uid != UID]

    user.run(*MAKE, "install", f"PREFIX={prefix}", f"LIBDIR={prefix}/lib/deeper", cwd=checkout)
    tarball = user.run(*MAKE, "dist", cwd=checkout).strip()
    tarball = Path(shutil.move(checkout / tarball, user.home))
    shutil.rmtree(checkout)
    return Made(prefix, tarball, foreign_files, before_install, after_install, files_in(other))


@pytest.fixture(scope="module")
def package(user, made):
    user.run("tar", "-xf", made.tarball)
    sources = user.home / made.tarball.name.removesuffix(".tar.gz")
    assert not (sources / ".git").exists()
    package = Path(shutil.move(sources / user.run(*MAKE, "deb", cwd=sources).strip(), user.home))
    shutil.rmtree(sources)
    return package


def dpkg(user, root, *action):
    """The real dpkg, with the package's scripts, on a made-up system."""
    user.run("mkdir", "-p", root / "var/lib/dpkg")
    forces = "--force-not-root", "--force-script-chrootless", "--force-depends"
    user.run(
        "dpkg", f"--root={root}", "--log=/dev/null", *forces, *action, PATH=f"{root}/tools:/usr/bin:/usr/sbin"
    )


@pytest.fixture(scope="module")
def from_clone(user, made):
    variables = {**user.variables, "PKG_CONFIG_PATH": made.prefix / "lib/deeper/pkgconfig"}
    return Installation(User(user.home, variables=variables), made.prefix)


@pytest.fixture(scope="module")
def from_package(user, package):
    root = user.home.parent / "unpacked"
    subprocess.run(["dpkg-deb", "--extract", package, root], check=True)
    overlay = 'mount -t overlay -o "lowerdir=$0/usr:/usr" overlay /usr && exec "$@"'
    wrapper = (*PRIVATE_MOUNTS, "sh", "-c", overlay, root, *AS_USER_IN_NAMESPACE)
    return Installation(User(user.home, wrapper, user.variables), Path("/usr"))


@pytest.fixture(params=["from_clone", "from_package"])
def installed(request):
    return request.getfixturevalue(request.param)


@needs_namespaces
def test_kiln_runs_a_vm(installed):
    assert installed.user.run("id", "-u") == f"{UID}\n"
    assert installed.user.run(installed.prefix / "bin/kiln", "run", "--", "whoami") == "user\n"


@needs_namespaces
@pytest.mark.parametrize("linking", ["shared", "static"])
@pytest.mark.parametrize("example", EXAMPLES)
def test_example_builds_with_pkg_config_and_runs(installed, example, linking):
    program = installed.build(example, linking)
    assert ("[libkiln.so.0]" in installed.user.run("readelf", "--dynamic", program)) == (linking == "shared")
    last_line = installed.user.run(program).splitlines()[-1]
    assert last_line == LAST_LINES.get(example, last_line)


@needs_namespaces
def test_wholly_static_program_ignores_helpers_near_it(from_clone):
    program = from_clone.build("blocking.c", "all-static")
    from_clone.user.run("mkdir", "-p", program.parent / "libexec/kiln", program.parent / "../libexec/kiln")
    assert from_clone.user.run(program) == "42\n"


def helpers_of(user, kiln):
    # Without a home to boot in, the doctor is quick.
    return user.finding(kiln, "helpers", status=1, KILN_HOME="/dev/null/home")["detail"]


def test_moved_installation_uses_its_own_helpers_unless_others_can_write_there(user, made):
    moved = user.home / "moved"
    user.run("cp", "-a", made.prefix, moved)
    assert helpers_of(user, moved / "bin/kiln") == f"{moved}/libexec/kiln"
    (moved / "libexec").chmod(0o777)
    assert helpers_of(user, moved / "bin/kiln") == f"{made.prefix}/libexec/kiln"


@pytest.mark.skipif(not IS_ROOT, reason="only root can give a folder to someone else")
def test_copied_program_passes_over_another_users_helpers(user, made):
    shared = user.home / "shared"
    user.run("cp", "-a", made.prefix, shared)
    (shared / "libexec").chmod(0o755)
    os.chown(shared / "libexec", UID + 1, -1)
    assert helpers_of(user, shared / "bin/kiln") == f"{made.prefix}/libexec/kiln"


@needs_namespaces
def test_shared_library_looks_for_helpers_from_where_it_lies(from_clone):
    moved = from_clone.user.home / "moved-library"
    from_clone.user.run("cp", "-a", from_clone.prefix, moved)
    (moved / "libexec/kiln/kiln-keeper").unlink()
    program = from_clone.build("blocking.c", "shared")
    words = from_clone.user.run(program, status=125, LD_LIBRARY_PATH=moved / "lib/deeper")
    assert f"{moved}/libexec/kiln/kiln-keeper" in words


@needs_namespaces
def test_man_page_and_completion_are_installed(installed):
    run, share = installed.user.run, installed.prefix / "share"
    (page,) = run("find", share / "man/man1", "-name", "kiln.*").split()
    assert run("zcat", "--force", page) == run(installed.prefix / "bin/kiln", "help", "--man")
    script = share / "bash-completion/completions/kiln"
    assert "-F _kiln kiln" in run("bash", "-c", 'source "$0" && complete -p kiln', script)


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
def test_systemd_takes_the_unit_and_would_stop_the_server_alone(user, made):
    unit = made.prefix / "lib/systemd/system/kiln@.service"
    assert {f"ExecStart={made.prefix}/bin/kiln serve", "KillMode=process"} <= set(
        unit.read_text().splitlines()
    )
    assert user.run("sh", "-c", 'systemd-analyze verify --man=no "$0" 2>&1', unit) == ""


def test_library_has_its_soname_and_links(user, made):
    libdir = made.prefix / "lib/deeper"
    assert os.readlink(libdir / "libkiln.so") == "libkiln.so.0"
    assert "soname: [libkiln.so.0]" in user.run("readelf", "--dynamic", libdir / "libkiln.so.0")


def test_installation_is_readable_by_all_whatever_the_umask(made):
    assert [path for path in made.prefix.rglob("*") if path.stat().st_mode & 0o046 != 0o044] == []


def test_uninstall_removes_exactly_what_install_made(made):
    wanted = {"bin/kiln", "include/kiln.h", "lib/libkiln.a", "lib/pkgconfig/kiln.pc", "share/doc/kiln/cli.md"}
    wanted |= {"lib/systemd/system/kiln@.service", "share/doc/kiln/kiln.conf"}
    assert {f"usr/local/{name}" for name in wanted} <= set(made.after_install)
    assert made.after_uninstall == made.before_install


@pytest.mark.skipif(not IS_ROOT, reason="only root can install as sudo does")
def test_install_by_root_leaves_none_of_roots_files_in_the_checkout(made):
    assert made.foreign_files == []


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["install", "PREFIX=~/relative"], "PREFIX must be an absolute path"),
        (["install", "LIBDIR=/with space"], "LIBDIR must be an absolute path"),
        (["uninstall", "PREFIX=/nowhere"], "nothing to remove"),
    ],
)
def test_make_refuses_a_wrong_folder(tmp_path, arguments, words):
    make = ("make", f"BUILD={tmp_path}/build", f"DESTDIR={tmp_path}/root", *arguments)
    assert words in User(tmp_path, wrapper=()).run(*make, cwd=ROOT, status=2)
    assert files_in(tmp_path) == []


def test_make_refuses_another_cpu(tmp_path):
    words = User(tmp_path, wrapper=()).run("setarch", "i686", "make", f"BUILD={tmp_path}", cwd=ROOT, status=2)
    assert "only on Linux x86_64, and this machine is Linux i686" in words


def test_package_names_its_maintainer_and_what_it_needs(user, package):
    assert user.run("dpkg-deb", "--field", package, "Maintainer") == "{} <{}>\n".format(*MAINTAINER.values())
    depends = {entry.split()[0] for entry in user.run("dpkg-deb", "--field", package, "Depends").split(",")}
    assert {"qemu-system-x86", "bubblewrap", "mmdebstrap", "binutils", "libseccomp2", "libuv1-dev"} <= depends
    assert {"libsqlite3-0", "zlib1g"} <= depends and any(name.startswith("libssl") for name in depends)
    assert "Inst kiln " in user.run("apt-get", "install", "--simulate", "--no-install-recommends", package)
    assert "activate-noawait ldconfig" in user.run("dpkg-deb", "--info", package, "triggers")
    assert {line.split()[1] for line in user.run("dpkg-deb", "--contents", package).splitlines()} == {
        "root/root"
    }


def test_package_loads_its_apparmor_profile_and_takes_it_away_again(user, package):
    root = user.home / "system"
    user.run(
        "mkdir", "-p", root / "etc/apparmor.d/abi", root / "sys/kernel/security/apparmor", root / "tools"
    )
    (root / "etc/apparmor.d/abi/4.0").touch()
    parser = root / "tools/apparmor_parser"
    parser.write_text(f'#!/bin/sh\necho "$1" >>{root}/calls\n')
    parser.chmod(0o755)
    profile = root / "etc/apparmor.d/kiln-usr-libexec-kiln"

    dpkg(user, root, "--install", package)
    assert '"/usr/libexec/kiln/{kiln-keeper,kiln-gvisor,images/*}"' in profile.read_text()
    dpkg(user, root, "--remove", "kiln")
    assert (root / "calls").read_text().split() == ["--replace", "--remove"]
    assert not profile.exists()
    assert not (root / "usr").exists()


def with_mounts(user, script):
    return User(
        user.home, (*PRIVATE_MOUNTS, "sh", "-ec", f'{script}; exec "$@"', "sh", *AS_USER_IN_NAMESPACE)
    )


@needs_namespaces
def test_doctor_names_the_profile_where_apparmor_restricts_namespaces(user, made):
    setting = "/proc/sys/kernel/apparmor_restrict_unprivileged_userns"
    restricted = with_mounts(
        user,
        f"mount -t tmpfs none /proc/sys/kernel; echo 1 >{setting}; chmod 644 {setting}; "
        "mount --bind /usr/bin/false /usr/bin/bwrap",
    )
    finding = restricted.finding(made.prefix / "bin/kiln", "jail", status=1)
    assert f"`sudo {made.prefix}/libexec/kiln/apparmor load`" in finding["remedy"]
    assert f'"{made.prefix}/libexec/kiln/' in user.run(made.prefix / "libexec/kiln/apparmor", "show")


@needs_namespaces
def test_doctor_asks_for_subordinate_ids_only_while_an_image_is_missing(user, made):
    ada = with_mounts(
        user,
        f"umask 022; echo ada:x:{UID}:{UID}::/:/bin/sh >passwd; mount --bind passwd /etc/passwd; "
        "for table in /etc/sub[ug]id; do mount --bind /dev/null $table; done",
    )
    kiln = made.prefix / "bin/kiln"
    finding = ada.finding(kiln, "image", status=1)
    assert finding["health"] == "broken"
    assert "`sudo usermod --add-subuids 100000-165535 --add-subgids 100000-165535 ada`" in finding["remedy"]
    assert ada.finding(kiln, "image", **user.variables)["health"] == "healthy"
