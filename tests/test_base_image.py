"""Tests what the base image promises, from inside a VM."""

import io
import json
import subprocess
import zipfile
from pathlib import Path

KILN = Path(__file__).resolve().parent.parent / "build/kiln"


def guest(script, stdin=b""):
    """Returns the lines that a script prints. It must succeed, and with no warning."""
    command = [KILN, "run", "--timeout", "600", "--", "bash", "-ec", f"exec 2>&1\n{script}"]
    result = subprocess.run(command, input=stdin, capture_output=True, timeout=660)
    assert result.returncode == 0, (result.stdout + result.stderr).decode()
    return result.stdout.decode().splitlines()


def wheel_with_a_script():
    files = {
        "greet.py": "def main():\n    print('hello from a wheel')\n",
        "greet-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: greet\nVersion: 1\n",
        "greet-1.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "greet-1.dist-info/entry_points.txt": "[console_scripts]\ngreet = greet:main\n",
        "greet-1.dist-info/RECORD": "",
    }
    wheel = io.BytesIO()
    with zipfile.ZipFile(wheel, "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return wheel.getvalue()


def test_default_user_has_a_home_and_a_silent_sudo():
    lines = guest("id -un; id -u; pwd; stat -c %U .; sudo id -u")
    assert lines == ["user", "1000", "/home/user", "user", "0"]


def test_own_host_name_resolves():
    lookup = "import socket; print(socket.gethostbyname(socket.gethostname()))"
    assert guest(f"python -c '{lookup}'")[0].startswith("127.")


def test_pip_installs_scripts_for_every_kind_of_shell():
    script = """cat >greet-1-py3-none-any.whl; pip install --quiet --no-index *.whl
        greet; bash -lc greet; sudo greet"""
    assert guest(script, wheel_with_a_script()) == ["hello from a wheel"] * 3


def test_venv_comes_with_pip():
    assert "/home/user/v/lib/" in guest("python3 -m venv v; v/bin/pip --version")[0]


def test_npm_installs_globally_without_root():
    package = json.dumps({"name": "greet", "version": "1.0.0", "bin": "greet.js"})
    script = f"""mkdir package; echo '{package}' >package/package.json
        printf '#!/usr/bin/env node\\nconsole.log(6 * 7)' >package/greet.js; tar czf greet.tgz package
        npm install --global --offline --silent ./greet.tgz; greet"""
    assert guest(script) == ["42"]


def test_make_builds_a_c_program():
    source = b'#include <stdio.h>\nint main(void) { puts("compiled"); }\n'
    assert guest("cat >hello.c; make -s hello; ./hello", source) == ["compiled"]


def test_tools_certificates_and_bytecode_are_there():
    script = """for tool in git curl ps less nano; do $tool --version >/dev/null; done
        python -c 'import json, os, ssl
print(os.path.exists(json.__cached__), ssl.create_default_context().cert_store_stats()["x509_ca"] > 100)' """
    assert guest(f"export PYTHONDONTWRITEBYTECODE=1\n{script}") == ["True True"]


def test_nothing_of_the_host_and_no_manual_is_there():
    script = """grep -vx -e "$(uname -n)" -e "nameserver 198.18.0.1" /etc/hostname /etc/resolv.conf || :
        grep -ril -e proxy -e kiln-build /etc/apt/apt.conf.d /etc/apt/sources.list /etc/environment || :
        find /usr/local/share/ca-certificates /usr/share/man -type f"""
    assert guest(script) == []
