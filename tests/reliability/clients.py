"""Clients that send slowly, read slowly or leave, and that keep books on what they saw."""

import http.client
import json
import socket
import struct
import time
from collections import Counter
from contextlib import closing
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from reliability import answers
from server.wire import head, read_response

STAGES = ["connected", "in the head", "in the body", "sent", "waiting", "in the answer"]
PATIENCE = 120  # seconds; it only ends a run that hangs


@dataclass
class Books:
    statuses: dict = field(default_factory=dict)  # by request id; None if it was abandoned
    counts: Counter = field(default_factory=Counter)

    def add(self, other):
        self.statuses |= other.statuses
        self.counts += other.counts


class Client:
    """One connection at a time. Whatever it leaves to chance, `dice` decide."""

    def __init__(self, server, name, dice, *, may_leave=False):
        self.server, self.name, self.dice, self.may_leave = server, name, dice, may_leave
        self.books = Books()
        self.connection = None

    def close(self):
        if self.connection:
            self.connection.close()
        self.connection = None

    def post(self, path, body, status=200):
        """The response, which must have that status."""
        request_id, message = self._compose(path, body)
        if self.dice.random() < 0.3:
            self.close()
        self.connection = self.connection or self.server.socket()
        self.connection.settimeout(PATIENCE)

        pauses = self.dice.choice([0, 0, 0, 3])
        cuts = sorted(int(self.dice.random() * len(message)) for _ in range(pauses))
        for start, end in zip([0, *cuts], [*cuts, None], strict=True):
            self.connection.sendall(message[start:end])
            time.sleep(0.003 if end else 0)
        response = read_response(self.connection)
        if response.will_close:
            self.close()

        assert response.status == status, (path, response.status, response.data[:500])
        self.books.statuses[request_id] = status
        return response

    def generate(self, path, body):
        """The choices, streamed or not. Some clients first ask and leave."""
        body = answers.complete({**body, "stream": self.dice.random() < 0.5})
        self.maybe_abandon(path, body)
        return self._count(answers.choices_of(body, self.post(path, body).data))

    def generate_slowly(self, path, body, meanwhile):
        """Calls `meanwhile` once the stream has begun, and reads on only then."""
        body = answers.complete({**body, "stream": True})
        request_id, message = self._compose(path, body)
        with closing(self._narrow_socket()) as connection:
            connection.sendall(message)
            response = http.client.HTTPResponse(connection)
            response.begin()
            assert response.status == 200, response.read()
            meanwhile()
            data = response.read()
        self.books.statuses[request_id] = 200
        return self._count(answers.choices_of(body, data))

    def maybe_abandon(self, path, body):
        if not self.may_leave or self.dice.random() > 0.3:
            return
        stage = self.dice.choice(STAGES)
        request_id, message = self._compose(path, body)
        self.books.statuses[request_id] = None
        self.books.counts["abandoned choices"] += body.get("n", 1)
        self.books.counts[f"left {stage}"] += 1

        sent = {"connected": 0, "in the head": 30, "in the body": -5}.get(stage)
        with closing(self._narrow_socket()) as connection:
            connection.sendall(message[:sent])
            if stage == "waiting":
                time.sleep(self.dice.uniform(0, 0.05))
            if stage == "in the answer":
                assert connection.recv(self.dice.randint(1, 500))
            if self.dice.random() < 0.5:  # a reset, in place of an orderly end
                connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))

    def _compose(self, path, body):
        request_id = f"{self.name}-{len(self.books.statuses)}"
        self.books.statuses[request_id] = None
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        lines = f"X-Request-Id: {request_id}", f"Content-Length: {len(data)}"
        return request_id, head(path, *lines) + data

    def _narrow_socket(self):
        """The kernel holds little for it, so what is not read stays with the server."""
        connection = socket.socket()
        connection.settimeout(PATIENCE)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 8192)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 1400)
        address = urlsplit(self.server.url)
        connection.connect((address.hostname, address.port))
        return connection

    def _count(self, choices):
        for choice in choices:
            self.books.counts["length" if choice.finish == "length" else "stop"] += 1
            self.books.counts["tokens"] += len(choice.token_ids)
        return choices
