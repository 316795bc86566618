"""The servers of test_secrets.c. Prints their ports, and serves until its input ends.

In the working folder it leaves authority.pem, and adds "PATH CREDENTIALS" to `seen` for each request.
"""

import base64
import subprocess
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "support"))

import internet

REPOSITORY = """
git init -q first
git -C first -c user.name=a -c user.email=a@a.test commit -q --allow-empty -m 'all is well'
git clone -q --bare first site/repo.git && git -C site/repo.git update-server-info
mkdir -p site/simple/thing && echo '<a href="thing-1.0-py3-none-any.whl">a</a>' >site/simple/thing/index.html
echo hello >site/hello
"""


class Recorder(internet.Recorder):
    def do_GET(self):
        scheme, _, credentials = self.headers.get("Authorization", "None none").partition(" ")
        if scheme == "Basic":
            credentials = base64.b64decode(credentials).decode()
        with open("seen", "a") as seen:
            print(self.path, credentials, file=seen)
        if scheme == "None" and ".git" in self.path:  # git waits to be asked
            self.send_response(401)
            self.send_header("WWW-Authenticate", 'Basic realm="git"')
            self.send_header("Content-Length", "0")
            self.end_headers()
        else:
            super().do_GET()


internet.Recorder = Recorder
subprocess.run(["sh", "-ec", REPOSITORY], check=True, stdout=sys.stderr)
tls = internet.Authority(Path.cwd()).context_for("ok.test", "unbound.test")
with internet.Resolver() as resolver, internet.WebServer(folder="site", tls=tls) as web:
    print(resolver.port, web.port, flush=True)
    sys.stdin.read()
