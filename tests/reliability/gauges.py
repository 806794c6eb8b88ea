"""What a server holds, as /proc and /metrics tell it."""

import os
import re
from pathlib import Path


def status(server, name):
    """A number of /proc/PID/status; sizes are in KiB."""
    text = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(re.search(rf"^{name}:\s+(\d+)", text, re.M)[1])


def descriptors(server):
    return len(os.listdir(f"/proc/{server.process.pid}/fd"))


def is_sanitized(server):
    return bool(re.search("lib[at]san", Path(f"/proc/{server.process.pid}/maps").read_text()))


def metrics(server):
    """By name without its prefix, but the counts of finished requests by their reason."""
    text = server.fetch("/metrics").data.decode()
    series = re.findall(r'^\w+:(\w+){.*?(?:finished_reason="(\w+)")?} (\S+)$', text, re.M)
    return {reason or name: float(value) for name, reason, value in series}
