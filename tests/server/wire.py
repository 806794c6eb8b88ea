"""Clients that the server's tests share."""

import http.client
import json
import re
import subprocess
import time
from pathlib import Path

LONG = 1_000_000  # more tokens than any test waits for
JSON = {"Content-Type": "application/json"}
PROMPT = {"prompt": "the"}


def start_endless(server, stream):
    connection = server.connect()
    body = {**PROMPT, "max_tokens": LONG, "ignore_eos": True, "stream": stream}
    connection.request("POST", "/v1/completions", json.dumps(body), JSON)
    return connection


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def await_load(server, running, waiting):
    names = ("num_requests_running", "num_requests_waiting")
    eventually(lambda: tuple(map(server.metric, names)) == (running, waiting))


def head(path, *lines):
    """The bytes of a POST, up to its body."""
    lines = [f"POST {path} HTTP/1.1", "Content-Type: application/json", *lines, "", ""]
    return "\r\n".join(lines).encode()


def read_response(connection):
    """Reads one response from a socket, as Server.fetch returns it."""
    response = http.client.HTTPResponse(connection)
    response.begin()
    response.data = response.read()
    return response


def read_to_end(connection):
    return b"".join(iter(lambda: connection.recv(1 << 16), b""))


def assert_refused(response, status, named):
    error = json.loads(response.data)["error"]
    assert response.status == error["code"] == status
    assert named in error["message"]
    assert response.getheader("Retry-After") == ("1" if status in (429, 503) else None)


def resident_bytes(server):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return 1024 * int(re.search(r"VmRSS:\s+(\d+)", status)[1])


def failed_start(build, model, *flags, **options):
    """What a server prints when it refuses to start."""
    command = [build / "samewise", "serve", model, "--port=0", *flags]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60, **options)
    assert done.returncode == 1, done.stderr
    return done.stderr
