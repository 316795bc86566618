"""Works the real broker from a test, through driver.c."""

import itertools
import json
import select
import subprocess
from pathlib import Path
from types import SimpleNamespace

from cli_support import BUILD, PATIENCE_SECONDS, wait_until

COMPRESS_ALWAYS = 2


class Broker:
    def __init__(self, folder: Path, env: dict[str, str]) -> None:
        self.folder = folder
        self.ids = itertools.count()
        self.events: dict[tuple[int, str], SimpleNamespace] = {}
        self.process = subprocess.Popen(
            [BUILD / "tests/scripted/driver"],
            env=env,
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )

    def send(self, *orders: dict) -> None:
        """Orders that are sent together are carried out in one turn of the loop."""
        self.process.stdin.write("".join(json.dumps(order, default=str) + "\n" for order in orders).encode())

    def wait(self, number: int, event: str) -> SimpleNamespace:
        while (number, event) not in self.events:
            assert select.select([self.process.stdout], [], [], PATIENCE_SECONDS)[0], f"no {event} came"
            line = self.process.stdout.readline()
            assert line, "the driver died"
            got = json.loads(line)
            self.events[got["id"], got["event"]] = SimpleNamespace(error=got["error"], **got["fields"])
        return self.events[number, event]

    def heap(self) -> SimpleNamespace:
        """Has `now_bytes`, and `peak_bytes` since the last call."""
        probe = Thing(self)
        probe.order("heap")
        return self.wait(probe.id, "heap")

    def close(self) -> int:
        """The status is 0 only if no memory and no handle was leaked."""
        try:
            self.process.communicate(timeout=PATIENCE_SECONDS)
        finally:
            self.process.kill()
        return self.process.wait()


class Thing:
    def __init__(self, broker: Broker) -> None:
        self.broker, self.id = broker, next(broker.ids)

    def order(self, verb: str, **fields) -> None:
        self.broker.send({"do": verb, "id": self.id, **fields})

    def end(self) -> SimpleNamespace:
        return self.broker.wait(self.id, "end")


class Job(Thing):
    def __init__(self, broker: Broker) -> None:
        super().__init__(broker)
        self.stdout, self.stderr = (broker.folder / f"{self.id}.{name}" for name in ("out", "err"))
        self.stdout.touch()
        self.stderr.touch()

    def await_output(self, text: bytes) -> None:
        wait_until(lambda: text in self.stdout.read_bytes(), f"the job prints {text!r}")

    def output(self, exit_code: int = 0) -> bytes:
        """Waits for the job to run to its own end."""
        end = self.end()
        assert (end.reason, end.exit_code, end.error) == ("exited", exit_code, ""), self.stderr.read_bytes()
        return self.stdout.read_bytes()


class Sandbox(Thing):
    """Is created together with its first job, so that no script can end it before that."""

    def __init__(self, broker: Broker, image: str, **options) -> None:
        super().__init__(broker)
        self.unsent = [{"do": "create", "id": self.id, "image": image, **options}]

    def start(self, verb: str, **fields) -> Job:
        job = Job(self.broker)
        places = {"id": job.id, "sandbox": self.id, "stdout": job.stdout, "stderr": job.stderr}
        self.broker.send(*self.unsent, {"do": verb, **places, **fields})
        self.unsent = []
        return job

    def run(self, *argv: str, **fields) -> Job:
        return self.start("run", argv=argv, **fields)

    def shell(self, script: str, **fields) -> Job:
        return self.run("bash", "-c", script, **fields)

    def copy_there_and_back(self, source: Path, destination: Path) -> None:
        self.start("put", path="copy", other_path=source).output()
        self.start("get", path="copy", other_path=destination).output()

    def stop(self, verb: str = "kill") -> str:
        """Returns why it ended, which is the verb's own reason only if it lived until now."""
        self.order(verb)
        return self.end().reason
