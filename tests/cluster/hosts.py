"""Two machines on one: network namespaces with names of their own, joined by a cable."""

import os
import subprocess
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

# Anyone but root needs a user namespace, to have the right to the others.
IS_ROOT = os.getuid() == 0


@dataclass
class Host:
    address: str
    pid: int

    def enter(self, *kinds):
        user = [] if IS_ROOT else ["--user", "--preserve-credentials"]
        return ["nsenter", "--target", str(self.pid), *user, *kinds]

    @property
    def launcher(self):
        return self.enter("--net", "--uts", "--mount")

    def run(self, script):
        subprocess.run([*self.launcher, "sh", "-ec", script], check=True)


def hold(stack, address, before):
    """The namespaces last until their first process has read all its input."""
    # UCX finds network devices in /sys.
    command = [
        *before,
        "--net",
        "--uts",
        "--mount",
        "sh",
        "-ec",
        "mount -t sysfs no /sys; echo; cat",
    ]
    holder = stack.enter_context(
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    )
    assert holder.stdout.readline(), "this system does not let the tests make namespaces"
    return Host(address, holder.pid)


@contextmanager
def two_hosts():
    with ExitStack() as stack:
        near = hold(stack, "192.0.2.1", ["unshare", *([] if IS_ROOT else ["--map-root-user"])])
        far = hold(stack, "192.0.2.2", [*([] if IS_ROOT else near.enter()), "unshare"])
        near.run(f"ip link add cable type veth peer name cable netns {far.pid}")
        for name, host in ("near", near), ("far", far):
            host.run(f"hostname {name}; ip address add {host.address}/24 dev cable")
            host.run("ip link set lo up; ip link set cable up")
        for host in near, far:
            host.run("until grep -qx up /sys/class/net/cable/operstate; do sleep 0.05; done")
        yield near, far
