"""The small routes, request ids and the log of requests."""

import re
import subprocess
from contextlib import closing

import pytest

from server.wire import PROMPT, assert_refused, await_load, start_endless


def test_the_small_routes(build, server):
    version = subprocess.check_output([build / "samewise", "--version"], text=True).split()[-1]
    assert server.request("/version") == (200, {"version": version})
    assert server.request("/is_sleeping") == (200, {"is_sleeping": False})
    for method in "GET", "HEAD", "POST":
        assert server.request("/ping", method=method) == (200, None)
    refused = server.fetch("/ping", method="PUT")
    assert (refused.status, refused.getheader("Allow")) == (405, "GET, HEAD, POST")


def test_load_counts_requests_running_and_waiting(serve):
    with serve("--max-num-seqs=1") as server:
        assert server.request("/load") == (200, {"server_load": 0})
        with closing(start_endless(server, True)), closing(start_endless(server, False)):
            await_load(server, 1, 1)
            assert server.request("/load") == (200, {"server_load": 2})


@pytest.mark.parametrize(
    ("path", "feature"),
    [
        ("/v1/responses", "the Responses API"),
        ("/v1/responses/resp_1/cancel", "the Responses API"),
        ("/v1/messages/count_tokens", "the Messages API"),
        ("/v1/audio/transcriptions", "transcription"),
        ("/v1/chat/completions/render", "rendering"),
        ("/sleep", "sleep mode"),
    ],
)
def test_vllms_other_routes_are_refused_by_name(server, path, feature):
    assert_refused(server.fetch(path, {}), 400, f"{path} ({feature}) is not supported")
    assert server.fetch("/x" + path, {}).status == 404


def test_paths_work_with_and_without_the_root_path(serve):
    with serve("--root-path=/v1/", "--api-key=sesame") as server:
        paths = "/health", "/v1/health", "/v1health", "/v1/version", "/v1/v1/models", "/v1/models"
        assert [server.fetch(path).status for path in paths] == [200, 200, 401, 401, 401, 401]
        key = {"Authorization": "Bearer sesame"}
        statuses = [server.fetch(path, headers=key).status for path in paths]
        assert statuses == [200, 200, 404, 200, 200, 200]


def test_a_request_id_is_echoed_or_made_up_only_when_asked_for(serve, server):
    given = {"X-Request-Id": "trace 7/" + "a" * 248}
    assert server.fetch("/health", headers=given).getheader("X-Request-Id") is None
    with serve("--enable-request-id-headers") as echoing:
        for body in PROMPT, {**PROMPT, "stream": True}, b"{", b" " * (17 << 20):
            response = echoing.fetch("/v1/completions", body, headers=given)
            assert response.getheader("X-Request-Id") == given["X-Request-Id"]
        first, second = (echoing.fetch("/health").getheader("X-Request-Id") for _ in range(2))
        assert re.fullmatch("[0-9a-f]{32}", first) and first != second


@pytest.mark.parametrize("given", ["a" * 257, "a\x1b[2J", "é"], ids=["long", "escape", "latin"])
def test_a_request_id_must_be_short_and_printable(server, given):
    assert_refused(server.fetch("/version", headers={"X-Request-Id": given}), 400, "X-Request-Id")


def test_the_log_has_a_line_for_each_request_and_none_of_its_text(serve):
    with serve("--enable-log-requests") as server:
        body = {"prompt": "confidential", "stream": True}
        server.fetch("/v1/completions?confidential", body, headers={"X-Request-Id": "%s-1"})
        server.fetch("/v1/completions", {**body, "top_p": "confidential"})
        with server.socket() as connection:
            connection.sendall(b"GET /\x1b[2J HTTP/1.1\r\nX-Request-Id: 3\r\n\r\n")
            assert connection.recv(1)

    lines = re.findall(r" request (\S+): (.*) in \d+\.\d{3} s$", server.log, re.M)
    assert lines == [
        ("%s-1", "POST /v1/completions 200"),
        (lines[1][0], "POST /v1/completions 400"),
        ("3", "GET /?[2J 404"),
    ]
    assert "confidential" not in server.log


def test_requests_are_not_logged_by_default(serve):
    with serve() as server:
        server.post("/v1/completions", PROMPT)
    assert "/v1/completions" not in server.log
