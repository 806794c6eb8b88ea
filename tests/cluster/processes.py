"""Finds a server's processes, and waits for what they do."""

import re
import time
from pathlib import Path

# Open MPI and UCX keep memory until the process ends.
NO_LEAK_CHECK = {"ASAN_OPTIONS": "detect_leaks=0"}

MPIRUN = ["mpirun.openmpi", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
MPIRUN += ["--mca", "mpi_yield_when_idle", "1"]


def ranks_of(server):
    return [int(pid) for pid in re.findall(r"rank \d+: process (\d+)", server.log)]


def status_of(pid):
    """The fields of /proc/PID/stat after the name: state, parent and so on. Empty once gone."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except OSError:
        return []


def is_alive(pid):
    return status_of(pid)[:1] not in ([], ["Z"])


def eventually(condition, seconds=60):
    """The limit only ends a test that hangs."""
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
