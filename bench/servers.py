"""Starts OpenAI-compatible servers, and talks to them."""

import json
import os
import re
import shlex
import signal
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.client import HTTPResponse
from pathlib import Path

DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))
SECONDS_TO_END = 30
LOG_TAIL = 8000  # characters, shown of a server that ended by itself


@dataclass
class Server:
    url: str
    pid: int | None = None

    def open(self, path: str, body: dict[str, object] | None = None) -> HTTPResponse:
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(
            self.url + path, data, {"Content-Type": "application/json"}
        )
        response: HTTPResponse = DIRECT.open(request, timeout=600)
        return response

    def is_ready(self) -> bool:
        try:
            self.open("/health").close()
        except OSError:
            return False
        return True

    def metric(self, name: str) -> float:
        with self.open("/metrics") as response:
            (value,) = re.findall(rf"^{name}(?:{{.*}})? (.+)$", response.read().decode(), re.M)
        return float(value)

    def log(self) -> str:
        return Path(f"/proc/{self.pid}/fd/2").read_text()

    def weight_bytes(self) -> int:
        (mib,) = re.findall(r"weights (\d+) MiB", self.log())
        return int(mib) * 2**20

    def pause(self) -> None:
        """So that threads which spin while idle take nothing from another server."""
        self._signal(signal.SIGSTOP)

    def resume(self) -> None:
        self._signal(signal.SIGCONT)

    def _signal(self, number: int) -> None:
        for pid in family(self.pid) if self.pid else []:
            with suppress(ProcessLookupError):
                os.kill(pid, number)

    def resident_bytes(self) -> int:
        return self._memory("VmRSS")

    def peak_resident_bytes(self) -> int:
        return self._memory("VmHWM")

    def _memory(self, field: str) -> int:
        (kib,) = re.findall(rf"{field}:\s+(\d+)", Path(f"/proc/{self.pid}/status").read_text())
        return 1024 * int(kib)


def family(pid: int) -> list[int]:
    """The process and its descendants."""
    found = [pid]
    for thread in Path(f"/proc/{pid}/task").glob("*"):
        with suppress(FileNotFoundError, ProcessLookupError):
            for child in (thread / "children").read_text().split():
                found += family(int(child))
    return found


def is_url(target: str) -> bool:
    return target.startswith(("http://", "https://"))


def free_port() -> str:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return str(probe.getsockname()[1])


@contextmanager
def launch(command: list[str]) -> Iterator[Server]:
    """Runs a command in which "{port}" stands for a free port, and waits until it serves.

    A URL in place of the command is a server that already runs.
    """
    if is_url(command[0]):
        yield Server(command[0])
        return

    port = free_port()
    command = [word.replace("{port}", port) for word in command]

    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(command, stdout=log, stderr=log) as process,
    ):
        server = Server(f"http://127.0.0.1:{port}", process.pid)
        try:
            while not server.is_ready():
                if process.poll() is not None:
                    raise SystemExit(f"{command[0]} ended before it was ready.")
                time.sleep(0.01)
            yield server
        finally:
            if process.poll() is None:
                server.resume()
                process.terminate()
                with suppress(subprocess.TimeoutExpired):
                    process.wait(SECONDS_TO_END)
                process.kill()
            else:
                log.seek(0)
                ending = f"{shlex.join(command)} ended with status {process.returncode}"
                print(f"{ending}:\n{log.read()[-LOG_TAIL:]}", file=sys.stderr)
