"""Runs `samewise serve` for a test."""

import http.client
import json
import os
import re
import signal
import socket
import subprocess
import threading
import urllib.request
from contextlib import closing
from urllib.parse import urlsplit

READY = re.compile(r"ready at (http\S+)")
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Server:
    """A context manager: starts the server on a free port, and asserts that it exits cleanly.

    `env` is added to this process's environment. `tls` is the client's context, if the flags
    turn TLS on. `launcher` comes before the command.
    """

    def __init__(self, build, model, *flags, env=None, tls=None, launcher=()):
        self.command = [
            str(part) for part in (*launcher, build / "samewise", "serve", model, *flags)
        ]
        self.env = {**os.environ, **(env or {})}
        self.tls = tls
        self.url = None
        self.expected_status = 0
        self.lines = []

    @property
    def log(self):
        """What the server has printed so far."""
        return "".join(self.lines)

    def __enter__(self):
        self.process = subprocess.Popen(
            [*self.command, "--port", "0"],
            env=self.env,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )
        settled = threading.Event()
        self.reader = threading.Thread(target=self._read_log, args=[settled], daemon=True)
        self.reader.start()
        settled.wait(timeout=300)
        if not self.url:
            self._stop()
            raise AssertionError(f"the server did not start:\n{self.log}")
        return self

    def __exit__(self, *exception):
        status = self._stop()
        assert status == self.expected_status, (
            f"the server exited with status {status}:\n{self.log}"
        )

    def socket(self, *, plain=False):
        """A new connection to the port or the Unix socket; `plain` leaves out the handshake."""
        address = urlsplit(self.url)
        if address.hostname:
            connection = socket.create_connection((address.hostname, address.port), timeout=300)
        else:
            connection = socket.socket(socket.AF_UNIX)
            connection.settimeout(300)
            connection.connect(address.path)
        if plain or not self.tls:
            return connection
        return self.tls.wrap_socket(connection, server_hostname="localhost")

    def connect(self):
        """An HTTP client on a new connection, which it never replaces."""
        client = http.client.HTTPConnection("localhost")
        client.auto_open = False
        client.sock = self.socket()
        return client

    def fetch(self, path, body=None, *, method=None, headers=None):
        """The response, with its body in `data`. Bytes are sent as they are; None makes a GET."""
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        method = method or ("GET" if data is None else "POST")
        headers = {"Content-Type": "application/json", **(headers or {})}
        with closing(self.connect()) as client:
            client.request(method, path, data, headers)
            response = client.getresponse()
            response.data = response.read()
        return response

    def request(
        self, path, body=None, *, method=None, content_type="application/json", headers=None
    ):
        """The same as `fetch`, but returns the status and the parsed body."""
        headers = {"Content-Type": content_type, **(headers or {})}
        response = self.fetch(path, body, method=method, headers=headers)
        return response.status, json.loads(response.data or "null")

    def post(self, path, body):
        """Returns the parsed answer, which must have status 200."""
        status, answer = self.request(path, body)
        assert status == 200, answer
        return answer

    def metric(self, name, prefix="vllm", label=""):
        """The value of PREFIX:NAME on /metrics, in the series whose labels end with `label`."""
        text = self.fetch("/metrics").data.decode()
        return float(re.search(rf"^{prefix}:{name}{{.*{label}}} (.+)$", text, re.M)[1])

    def rounds_until_preemption(self):
        """Whether requests crowd each other out of the cache depends on when they arrive."""
        for _ in range(20):
            yield
            if self.metric("num_preemptions_total") > 0:
                return
        raise AssertionError("nothing was preempted")

    def _read_log(self, settled):
        for line in self.process.stdout:
            self.lines.append(line)
            if not self.url and (ready := READY.search(line)):
                self.url = ready[1]
                settled.set()
        settled.set()

    def _stop(self):
        self.process.send_signal(signal.SIGTERM)
        try:
            self.process.wait(timeout=60)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()
        self.reader.join()
        self.process.stdout.close()
        return self.process.returncode
