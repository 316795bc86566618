"""Shows that this is Python inside a microVM. `make run` runs it."""

import getpass
import os
import platform
import socket
from pathlib import Path

memory_mib = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") >> 20
facts = {
    "kernel": f"{platform.system()} {platform.release()}",
    "machine": f"{os.cpu_count()} vCPU, {memory_mib} MiB of memory",
    "user": f"{getpass.getuser()}@{socket.gethostname()}",
    "process 1": Path("/proc/1/comm").read_text().strip(),
    "network": ", ".join(name for _, name in socket.if_nameindex()),
}

print(f"Hello from Python {platform.python_version()} inside a microVM")
for subject, fact in facts.items():
    print(f"  {subject:10} {fact}")
