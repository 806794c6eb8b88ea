"""Reads the server's streams."""

import json
import urllib.request

from serving import DIRECT


def stream(server, path, body, headers=None):
    """The parsed events of a streamed request, which must end with [DONE]."""
    request = urllib.request.Request(
        server.url + path,
        json.dumps({**body, "stream": True}).encode(),
        {"Content-Type": "application/json", **(headers or {})},
    )
    with DIRECT.open(request, timeout=300) as response:
        *events, done, rest = response.read().decode().split("\n\n")
    assert (done, rest) == ("data: [DONE]", "")
    return [json.loads(event.removeprefix("data: ")) for event in events]
