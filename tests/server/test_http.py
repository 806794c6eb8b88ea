"""What the server does about connections, load and limits."""

import http.client
import json
import shutil
import socket
import subprocess
import time
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

import pytest

import tiny
from serving import Server

LONG = 1_000_000  # more tokens than any test waits for
JSON = {"Content-Type": "application/json"}


@pytest.fixture(scope="module")
def long_model(chat_model, tmp_path_factory):
    folder = shutil.copytree(chat_model, tmp_path_factory.mktemp("long"), dirs_exist_ok=True)
    tiny.edit_json(folder / "config.json", max_position_embeddings=LONG + 100)
    return folder


def connect(server):
    return http.client.HTTPConnection(urlsplit(server.url).netloc, timeout=60)


def start_endless(server, stream):
    connection = connect(server)
    body = {"prompt": "the", "max_tokens": LONG, "ignore_eos": True, "stream": stream}
    connection.request("POST", "/v1/completions", json.dumps(body), JSON)
    return connection


def await_load(server, running, waiting):
    deadline = time.monotonic() + 60
    names = ("num_requests_running", "num_requests_waiting")
    while (load := tuple(map(server.metric, names))) != (running, waiting):
        assert time.monotonic() < deadline, load
        time.sleep(0.01)


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_is_cancelled_whether_running_or_queued(build, long_model, stream):
    with Server(build, long_model, "--max-num-seqs=1") as server:
        running = start_endless(server, stream)
        await_load(server, 1, 0)
        queued = start_endless(server, stream)
        await_load(server, 1, 1)

        queued.close()
        await_load(server, 1, 0)
        running.close()
        await_load(server, 0, 0)
        assert server.metric("kv_cache_usage_perc") == 0


def test_overload_gets_429_until_it_passes(build, long_model):
    with Server(build, long_model, "--max-num-queued-reqs=1") as server:
        with closing(start_endless(server, stream=True)):
            await_load(server, 1, 0)
            with closing(start_endless(server, stream=True)) as second:
                response = second.getresponse()
                assert (response.status, response.getheader("Retry-After")) == (429, "1")
            assert server.request("/health")[0] == 200
        await_load(server, 0, 0)
        server.post("/v1/completions", {"prompt": "the"})


def test_a_client_that_does_not_read_holds_up_neither_others_nor_the_exit(build, long_model):
    with Server(build, long_model) as server:
        stuck = start_endless(server, stream=True)
        await_load(server, 1, 0)
        server.post("/v1/completions", {"prompt": "the", "max_tokens": 1000, "ignore_eos": True})
    stuck.close()


def test_one_connection_carries_streams_errors_and_chunked_bodies(server):
    with closing(connect(server)) as connection:

        def post(body):
            connection.request("POST", "/v1/completions", body, JSON)
            response = connection.getresponse()
            return response.status, response.read()

        assert post(b'{"prompt": "a", "stream": true}')[1].endswith(b"\n\ndata: [DONE]\n\n")
        first_socket = connection.sock
        assert post(b"{")[0] == 400
        assert post(iter([b'\xef\xbb\xbf{"prompt"', b': "a"}']))[0] == 200
        assert connection.sock is first_socket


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
    "request_bytes",
    [
        b"\x00\x01\x02\r\n\r\n",
        b"POST /tokenize HTTP/1.1\r\nContent-Length: -1\r\n\r\n",
        b"POST /tokenize HTTP/1.1\r\nContent-Length: 2\r\nContent-Length: 3\r\n\r\n{}",
        b"GET /health HTTP/1.1\r\nLong: " + b"a" * 70_000 + b"\r\n\r\n",
    ],
    ids=["binary", "negative-length", "two-lengths", "long-header"],
)
def test_broken_http_is_refused(server, request_bytes):
    address = urlsplit(server.url)
    with socket.create_connection((address.hostname, address.port), timeout=60) as connection:
        connection.sendall(request_bytes)
        assert connection.recv(100).split()[1].startswith(b"4")
    assert server.request("/health")[0] == 200


def test_a_taken_port_is_named(build, chat_model, server):
    port = str(urlsplit(server.url).port)
    command = [build / "samewise", "serve", chat_model, "--port", port]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.returncode == 1
    assert f"--port {port}: Address already in use" in done.stderr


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
