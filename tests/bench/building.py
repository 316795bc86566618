"""Takes the samples of the row `build`, and prints them as `measure` does."""

import os
import subprocess
import tempfile
import time
from pathlib import Path

from cli_support import PROGRAM

ROUNDS = 3
FILES = 200
DOCKERFILE = """FROM base
WORKDIR /home/user/app
COPY --chown=user . .
RUN python3 -m compileall -q .
RUN gcc -O2 -o hello hello.c
RUN echo {} >version
"""


def write_project(context: Path) -> None:
    context.mkdir()
    (context / "hello.c").write_text('#include <stdio.h>\nint main(void) { puts("hello"); }\n')
    (context / ".dockerignore").write_text("Dockerfile\n")
    for number in range(FILES):
        (context / f"module{number}.py").write_text(f"TEXT = {os.urandom(4096).hex()!r}\n")


def measure_round(scratch: Path) -> dict[str, float]:
    """With an empty cache, and an images folder that has only kiln's own."""
    context, images = scratch / "context", scratch / "images"
    write_project(context)
    images.mkdir()
    for name in (".kernels", "base"):
        (images / name).symlink_to(Path(os.environ["KILN_IMAGES"], name))
    environment = os.environ | {"KILN_HOME": str(scratch / "home"), "KILN_IMAGES": str(images)}

    def build_ms(version: int) -> float:
        (context / "Dockerfile").write_text(DOCKERFILE.format(version))
        command = [PROGRAM, "image", "build", "--quiet", "--network", "none", "--tag", "app", context]
        started = time.perf_counter()
        subprocess.run(command, env=environment, check=True)
        return (time.perf_counter() - started) * 1000

    return {"first": build_ms(1), "unchanged": build_ms(1), "last": build_ms(2)}


if __name__ == "__main__":
    for _ in range(ROUNDS):
        with tempfile.TemporaryDirectory(dir=os.environ["KILN_HOME"]) as folder:
            for name, value in measure_round(Path(folder)).items():
                print(f"build.{name}", round(value, 2))
