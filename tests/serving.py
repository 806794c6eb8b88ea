"""Runs `samewise serve` for a test."""

import json
import os
import re
import signal
import subprocess
import threading
import urllib.error
import urllib.request

READY = re.compile(r"ready at (http://\S+)")
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Server:
    """A context manager: starts the server on a free port, and asserts that it exits cleanly.

    `env` is added to this process's environment.
    """

    def __init__(self, build, model, *flags, env=None):
        self.command = [str(part) for part in (build / "samewise", "serve", model, *flags)]
        self.env = {**os.environ, **(env or {})}
        self.url = None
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
        assert status == 0, f"the server exited with status {status}:\n{self.log}"

    def request(self, path, body=None, *, method=None, content_type="application/json"):
        """Returns the status and the parsed body. Bytes are sent as they are; None makes a GET."""
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        request = urllib.request.Request(
            self.url + path, data, {"Content-Type": content_type}, method=method
        )
        try:
            response = DIRECT.open(request, timeout=300)
        except urllib.error.HTTPError as refusal:
            response = refusal
        with response:
            return response.status, json.loads(response.read() or "null")

    def post(self, path, body):
        """Returns the parsed answer, which must have status 200."""
        status, answer = self.request(path, body)
        assert status == 200, answer
        return answer

    def metric(self, name):
        """The value of vllm:NAME on /metrics."""
        with DIRECT.open(self.url + "/metrics", timeout=300) as response:
            return float(re.search(rf"^vllm:{name}{{.*}} (.+)$", response.read().decode(), re.M)[1])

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
