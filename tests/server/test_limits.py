"""Past each limit comes an answer that names its flag, and nobody else is held up."""

import json
import select
import socket
import time
from contextlib import ExitStack, closing, suppress

import pytest

from server.wire import (
    JSON,
    LONG,
    PROMPT,
    assert_refused,
    await_load,
    eventually,
    failed_start,
    head,
    read_response,
    read_to_end,
    resident_bytes,
    start_endless,
)


def padded(size):
    return json.dumps(PROMPT).encode().ljust(size)


def test_overload_gets_429_until_it_passes(serve_either):
    with serve_either("--max-num-queued-reqs=1") as server:
        with closing(start_endless(server, stream=True)):
            await_load(server, 1, 0)
            for body in PROMPT, padded(1 << 20):
                assert_refused(server.fetch("/v1/completions", body), 429, "--max-num-queued-reqs")
            assert server.request("/health")[0] == 200
        await_load(server, 0, 0)
        server.post("/v1/completions", PROMPT)


@pytest.mark.parametrize("limit", [100, 100_000])
def test_a_body_may_reach_its_limit_but_not_pass_it(serve_either, limit):
    with serve_either(f"--max-body-size={limit}") as server:
        assert server.fetch("/tokenize", padded(limit)).status == 200
        # The last is still being sent long after it has been refused.
        for size in limit + 1, 20 << 20:
            assert_refused(server.fetch("/tokenize", padded(size)), 413, "--max-body-size")

        for size, status in (limit, 200), (limit + 1, 413):
            with closing(server.connect()) as client:
                client.request("POST", "/tokenize", iter([padded(size)]), JSON)
                assert client.getresponse().status == status


@pytest.mark.parametrize(
    "start",
    [
        head("/tokenize", "Content-Length: " + "9" * 30),
        head("/tokenize", "Transfer-Encoding: chunked") + b"ffffff\r\n" + b" " * 50_000,
        head("/tokenize", "Transfer-Encoding: chunked") + b"0" * 50_000,
    ],
    ids=["declared", "chunk", "chunk-size"],
)
def test_a_body_too_large_is_refused_before_its_end(serve_either, start):
    with serve_either("--max-body-size=1k") as server, server.socket() as connection:
        connection.sendall(start)
        assert_refused(read_response(connection), 413, "--max-body-size")


def test_headers_are_limited_in_size_and_number(serve_either):
    def ask(*lines):
        with server.socket() as connection:
            connection.sendall(head("/ping", *lines))
            return read_response(connection)

    size = len(head("/ping", "A: " + "a" * 100_000))
    flags = f"--h11-max-incomplete-event-size={size}", "--h11-max-header-count=5"
    with serve_either(*flags) as server:
        assert ask("A: " + "a" * 100_000).status == 200
        assert_refused(ask("A: " + "a" * 100_001), 431, "--h11-max-incomplete-event-size")
        assert ask(*["A: a"] * 4).status == 200
        assert_refused(ask(*["A: a"] * 5), 431, "--h11-max-header-count")


def test_past_the_connection_limit_only_open_routes_answer(serve_either):
    with serve_either("--max-connections=2") as server, ExitStack() as stack:
        first, _, waiting = (stack.enter_context(closing(server.connect())) for _ in range(3))
        assert_refused(server.fetch("/v1/completions", PROMPT), 429, "--max-connections")
        health = server.fetch("/health")
        assert (health.status, health.getheader("Connection")) == (200, "close")

        first.sock.sendall(head("/ping", "Connection: close"))
        assert read_to_end(first.sock).startswith(b"HTTP/1.1 200 ")
        waiting.request("GET", "/version")
        assert waiting.getresponse().status == 200


def test_silent_connections_cannot_keep_health_out(serve):
    server = serve()
    server.command[:0] = ["prlimit", "--nofile=200"]
    with server, ExitStack() as stack:
        assert "--max-connections is lowered" in server.log
        for _ in range(300):
            stack.enter_context(server.socket())
        assert server.request("/health")[0] == 200
        assert_refused(server.fetch("/version"), 429, "--max-connections")
    assert "cannot accept" not in server.log


def would_take(server, size):
    with server.socket() as connection:
        connection.sendall(head("/tokenize", "Expect: 100-continue", f"Content-Length: {size}"))
        return connection.recv(100).startswith(b"HTTP/1.1 100 ")


def test_bodies_that_are_still_arriving_share_a_limit(serve_either):
    with serve_either("--max-buffered-size=1m", "--max-body-size=1m") as server:
        with server.socket() as hog:
            hog.sendall(head("/tokenize", "Content-Length: 990000") + padded(989_999))
            eventually(lambda: not would_take(server, 20_000))
            assert_refused(server.fetch("/tokenize", padded(20_000)), 429, "--max-buffered-size")
            server.post("/tokenize", {**PROMPT, "padding": " " * 15_000})

        # These pass only if not a byte stays counted.
        for _ in range(2):
            eventually(lambda: would_take(server, 1_000_000))
            assert server.fetch("/tokenize", padded(1_000_000)).status == 200


def test_unread_answers_count_toward_that_limit(serve):
    with (
        serve("--max-buffered-size=1m", "--max-body-size=1m") as server,
        closing(server.connect()) as client,
    ):
        body = {"prompt": "a" * 900_000, "return_token_strs": True}
        client.request("POST", "/tokenize", json.dumps(body), JSON)
        response = client.getresponse()
        assert not would_take(server, 20_000)
        response.read()
        eventually(lambda: would_take(server, 1_000_000))


def test_a_shared_limit_too_small_for_one_body_stops_the_start(build, chat_model):
    assert "at least --max-body-size" in failed_start(build, chat_model, "--max-buffered-size=1M")


@pytest.mark.unsanitized
def test_a_flood_of_unfinished_bodies_takes_no_more_than_the_limit(serve):
    with serve("--max-buffered-size=4M", "--max-body-size=4M") as server, ExitStack() as stack:
        before = resident_bytes(server)
        for _ in range(100):
            connection = stack.enter_context(server.socket())
            connection.sendall(head("/tokenize", "Transfer-Encoding: chunked") + b"200000\r\n")
            connection.sendall(padded(1 << 20))
        assert resident_bytes(server) - before < 20 << 20
        assert server.request("/health")[0] == 200


@pytest.mark.parametrize(
    "start",
    [b"GET /health HTTP/1.1\r\nA: ", head("/tokenize", "Content-Length: 1000")],
    ids=["head", "body"],
)
def test_a_trickle_gets_408(serve_either, start):
    with serve_either("--receive-timeout=1") as server, server.socket() as connection:
        connection.sendall(start)
        connection.settimeout(0.05)
        for _ in range(500):
            connection.sendall(b"a")
            with suppress(TimeoutError):
                answer = connection.recv(1000)
                break
        else:
            pytest.fail("the trickle was never cut short")
        assert answer.startswith(b"HTTP/1.1 408 ") and b"--receive-timeout" in answer


def test_a_trickled_handshake_is_dropped(serve_tls):
    with serve_tls("--receive-timeout=0.5") as server, server.socket(plain=True) as connection:
        connection.sendall(b"\x16\x03\x01\x10\x00")  # the start of a record of 4 KiB
        with suppress(ConnectionError):
            for _ in range(500):
                if select.select([connection], [], [], 0.05)[0]:
                    assert connection.recv(1) == b""
                    break
                connection.sendall(b"\x01")
            else:
                pytest.fail("the trickle was never cut short")


def test_a_slow_but_steady_upload_outlasts_the_timeout(serve):
    with serve("--receive-timeout=1.5") as server, server.socket() as connection:
        connection.sendall(head("/tokenize", f"Content-Length: {10 << 16}") + padded(1 << 16))
        for _ in range(9):
            time.sleep(0.2)
            connection.sendall(b" " * (1 << 16))
        assert read_response(connection).status == 200


def test_an_idle_connection_is_closed_but_not_one_that_awaits_its_answer(serve_either):
    with (
        serve_either("--idle-timeout=0.3", "--receive-timeout=1") as server,
        closing(start_endless(server, stream=False)),
        server.socket() as unused,
        server.socket() as used,
    ):
        used.sendall(head("/ping"))
        assert read_response(used).status == 200
        assert read_to_end(used) == read_to_end(unused) == b""
        assert server.request("/load")[1] == {"server_load": 1}


def test_a_client_that_stops_reading_is_dropped_and_cancelled(serve_either):
    body = json.dumps(
        {**PROMPT, "max_tokens": LONG, "ignore_eos": True, "stream": True, "logprobs": 20}
    )
    with serve_either("--idle-timeout=0.3") as server, server.socket() as connection:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        connection.sendall(head("/v1/completions", f"Content-Length: {len(body)}") + body.encode())
        assert connection.recv(15) == b"HTTP/1.1 200 OK"
        eventually(lambda: server.request("/load")[1] == {"server_load": 0})
        await_load(server, 0, 0)


def test_what_a_client_sends_during_its_answer_is_not_buffered(serve_either):
    with serve_either() as server, closing(start_endless(server, stream=True)) as client:
        await_load(server, 1, 0)
        client.sock.settimeout(0.5)
        with pytest.raises(TimeoutError):
            for _ in range(100):
                client.sock.sendall(bytes(1 << 20))
