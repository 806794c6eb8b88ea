"""Reads the server's streams."""

import json


def stream(server, path, body):
    """The parsed events of a streamed request, which must end with [DONE]."""
    *events, done, rest = server.fetch(path, {**body, "stream": True}).data.decode().split("\n\n")
    assert (done, rest) == ("data: [DONE]", "")
    return [json.loads(event.removeprefix("data: ")) for event in events]
