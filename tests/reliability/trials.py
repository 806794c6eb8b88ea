"""Servers that may fail: how each ends, and what it answers until then."""

import http.client
import re
import signal
from contextlib import contextmanager

from reliability import answers
from serving import Server

OUT_OF_MEMORY = "samewise: out of memory\n"
ABOUT_MEMORY = re.compile("[Mm]emory|cannot reserve|cannot start .*thread")


class Trial(Server):
    """Need not start. In its block, `url` tells whether it did."""

    def __init__(self, build, model, *flags, env=None, limits=()):
        """`env` is for the server alone, and `limits` are flags of prlimit."""
        variables = [f"{name}={value}" for name, value in (env or {}).items()]
        launcher = ["prlimit", "--core=0", *limits, "env", *variables]
        super().__init__(build, model, "--threads=1", *flags, launcher=launcher)

    def __enter__(self):
        try:
            return super().__enter__()
        except AssertionError:
            return self

    def __exit__(self, *exception):
        status = self._stop()
        assert "Sanitizer" not in self.log, self.log
        assert status == (0 if self.url else 1) or self.ran_out_of_memory, (status, self.log)

    @property
    def ran_out_of_memory(self):
        return self.process.returncode == -signal.SIGABRT and self.lines[-1:] == [OUT_OF_MEMORY]

    @property
    def complaint(self):
        """The line with which it refused to start."""
        assert self.lines[-1].startswith("ERROR"), self.log
        return self.lines[-1]

    def ask(self, path, body):
        """The answer, or a `Refusal`. None if the connection broke."""
        generates = "max_tokens" in body
        body = answers.complete(body) if generates else body
        try:
            response = self.fetch(path, body)
        except (ConnectionError, http.client.IncompleteRead):
            return None
        if response.status != 200:
            return Refusal(response)
        return answers.choices_of(body, response.data) if generates else response.data


class Refusal:
    def __init__(self, response):
        self.status, self.message = response.status, answers.error_of(response)

    def __repr__(self):
        return f"{self.status}: {self.message}"


@contextmanager
def blaming(faults):
    """A failure in the block tells which call was struck."""
    try:
        yield
    except BaseException as failure:
        failure.add_note(f"call {faults.orders.first} was struck: {faults.victim}")
        raise
