"""What the server does about connections, and about HTTP itself."""

import json
import socket
import time
from contextlib import closing
from pathlib import Path

import pytest

from server.wire import (
    JSON,
    PROMPT,
    assert_refused,
    await_load,
    head,
    read_response,
    read_to_end,
    start_endless,
)
from serving import Server


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_is_cancelled_whether_running_or_queued(serve_either, stream):
    with serve_either("--max-num-seqs=1", "--enable-log-requests") as server:
        running = start_endless(server, stream)
        await_load(server, 1, 0)
        queued = start_endless(server, stream)
        await_load(server, 1, 1)

        queued.close()
        await_load(server, 1, 0)
        running.close()
        await_load(server, 0, 0)
        assert server.metric("kv_cache_usage_perc") == 0
    assert server.log.count(f"POST /v1/completions {200 if stream else 499} ") == 2


def test_a_client_that_does_not_read_holds_up_neither_others_nor_the_exit(serve):
    with serve() as server:
        stuck = start_endless(server, stream=True)
        await_load(server, 1, 0)
        server.post("/v1/completions", {**PROMPT, "max_tokens": 1000, "ignore_eos": True})
    stuck.close()


def test_one_connection_carries_streams_errors_and_chunked_bodies(serve_either):
    with serve_either() as server, closing(server.connect()) as connection:

        def post(body):
            connection.request("POST", "/v1/completions", body, JSON)
            response = connection.getresponse()
            return response.status, response.read()

        assert post(b'{"prompt": "a", "stream": true}')[1].endswith(b"\n\ndata: [DONE]\n\n")
        assert post(b"{")[0] == 400
        assert post(iter([b'\xef\xbb\xbf{"prompt"', b': "a"}']))[0] == 200


def test_requests_sent_behind_one_another_are_answered_in_order(serve_either):
    def post(name, padding, *lines):
        body = json.dumps({**PROMPT, "stream": True}).encode() + b" " * padding
        lines = [f"Content-Length: {len(body)}", f"X-Request-Id: {name}", *lines]
        return head("/v1/completions", *lines) + body

    with serve_either("--enable-request-id-headers") as server, server.socket() as connection:
        connection.sendall(post("a", 0) + post("b", 50_000) + post("c", 0, "Connection: close"))
        answers = read_to_end(connection).split(b"HTTP/1.1 200 OK\r\n")[1:]
    for name, answer in zip("abc", answers, strict=True):
        assert f"X-Request-Id: {name}\r\n".encode() in answer
        assert b"data: [DONE]" in answer


def test_a_client_that_asks_first_is_told_whether_to_send_its_body(serve_either):
    with serve_either("--max-body-size=100k") as server, server.socket() as connection:
        connection.sendall(head("/tokenize", "Expect: 100-continue", "Content-Length: 100000"))
        assert connection.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        connection.sendall(json.dumps(PROMPT).encode().ljust(100_000))
        assert read_response(connection).status == 200

        connection.sendall(head("/tokenize", "Expect: 100-continue", "Content-Length: 100001"))
        assert connection.recv(100).startswith(b"HTTP/1.1 413 ")


def test_a_client_that_has_closed_its_sending_half_still_gets_a_page(server):
    with server.socket() as connection:
        connection.sendall(b"GET /health HTTP/1.0\n\n")
        connection.shutdown(socket.SHUT_WR)
        assert read_to_end(connection).startswith(b"HTTP/1.0 200 ")


@pytest.mark.parametrize(
    ("path", "options", "status"),
    [
        ("/v1/nothing", {}, 404),
        ("/v1/completions", {}, 405),
        ("/health", {"body": {}}, 405),
        ("/tokenize", {"body": {"prompt": "a"}, "content_type": "text/plain"}, 400),
        ("/tokenize", {"body": {"prompt": "a" * (16 << 20)}}, 413),
        ("/tokenize", {"body": {"prompt": "a", "unknown": [[]] * 200_000}}, 413),
    ],
)
def test_faults_of_http_are_answered_in_json(server, path, options, status):
    answered, body = server.request(path, **options)
    assert answered == body["error"]["code"] == status


@pytest.mark.parametrize(
    ("request_bytes", "named"),
    [
        (b"\x00\x01\x02\r\n\r\n", "NUL"),
        (b"hello\r\n\r\n", "first line"),
        (head("/tokenize", "Content-Length: -1"), "whole number"),
        (head("/tokenize", "Content-Length: 2", "Content-Length: 3") + b"{}", "not more"),
        (head("/tokenize", "Content-Length: 2", "Transfer-Encoding: chunked"), "not more"),
        (head("/tokenize", "Transfer-Encoding: gzip, chunked"), "only Transfer-Encoding"),
        (head("/tokenize", "Content-Length : 2") + b"{}", "NAME: VALUE"),
        (head("/tokenize", "Folded: a", " b"), "one line"),
        (head("/tokenize", "Split: a\rb"), "carriage return"),
        (b"TRACE / HTTP/1.1\r\nContent-Length: 24\r\n\r\nGET /health HTTP/1.1\r\n\r\n", "no body"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_broken_or_ambiguous_http_is_refused_and_closed(server, request_bytes, named):
    with server.socket() as connection:
        connection.sendall(request_bytes)
        assert_refused(read_response(connection), 400, named)
        assert read_to_end(connection) == b""
    assert server.request("/health")[0] == 200


def test_a_broken_chunk_is_refused(server):
    with server.socket() as connection:
        connection.sendall(head("/tokenize", "Transfer-Encoding: chunked") + b"xyz\r\n")
        assert read_to_end(connection).startswith(b"HTTP/1.1 4")


def test_a_models_name_stays_text_in_metrics(build, chat_model):
    with Server(build, chat_model, "--served-model-name", 'a"} 7\nb\\') as server:
        assert server.metric("num_requests_running") == 0


def test_every_thread_of_an_idle_server_sleeps(server):
    def activity():
        tasks = Path(f"/proc/{server.process.pid}/task").glob("*/schedstat")
        return {path: path.read_text() for path in tasks}

    server.post("/v1/completions", {"prompt": "the"})
    for _ in range(100):
        before = activity()
        time.sleep(0.3)
        if before and activity() == before:
            return
    pytest.fail("some thread keeps running")
