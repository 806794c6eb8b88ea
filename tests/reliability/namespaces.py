"""Mounts that only a test's own processes see."""

import subprocess
from contextlib import contextmanager
from pathlib import Path

from cluster.hosts import IS_ROOT

UNSHARE = ["unshare", "--mount", *([] if IS_ROOT else ["--map-root-user"])]


def with_mount(*arguments):
    """A launcher, whose command runs once `mount` has with these arguments."""
    script = f"mount {' '.join(f'${i + 1}' for i in range(len(arguments)))}"
    return [*UNSHARE, "sh", "-ec", f'{script}; shift {len(arguments)}; exec "$@"', "sh", *arguments]


@contextmanager
def small_disk(folder, size):
    """Gives the path by which other processes reach a tmpfs on `folder`."""
    command = [*with_mount("-t", "tmpfs", f"-osize={size}", "none", folder), "cat"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as cat:
        cat.stdin.write(b"\n")
        assert cat.stdout.readline(), "this system does not let the tests make namespaces"
        yield Path(f"/proc/{cat.pid}/root{folder}")
