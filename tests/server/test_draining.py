"""What happens after SIGTERM. Leaving a Server's block checks that the exit status is 0."""

import json
import signal
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from server.wire import (
    JSON,
    PROMPT,
    assert_refused,
    await_load,
    eventually,
    head,
    read_response,
    start_endless,
)


def terminate(server, signal_number=signal.SIGTERM):
    server.process.send_signal(signal_number)
    eventually(lambda: "shutting down" in server.log)


def test_open_requests_finish_while_new_ones_get_503(serve_either):
    body = {**PROMPT, "max_tokens": 50, "ignore_eos": True, "temperature": 0}
    with serve_either("--shutdown-timeout=600", "--max-num-seqs=1") as server:
        expected = server.post("/v1/completions", body)["choices"]
        blocker = start_endless(server, stream=False)
        await_load(server, 1, 0)

        with (
            closing(server.connect()) as whole,
            closing(server.connect()) as streamed,
            server.socket() as arriving,
            server.socket(),
        ):
            arriving.sendall(head("/tokenize", "Content-Length: 15") + b'{"prompt"')
            whole.request("POST", "/v1/completions", json.dumps(body), JSON)
            streamed.request("POST", "/v1/completions", json.dumps({**body, "stream": True}), JSON)
            await_load(server, 1, 2)
            terminate(server)

            for path, sent in ("/health", None), ("/ping", None), ("/v1/completions", PROMPT):
                response = server.fetch(path, sent)
                assert_refused(response, 503, "shutting down")
                assert response.getheader("Connection") == "close"
            assert server.metric("num_requests_waiting") == 2
            assert server.request("/load")[1] == {"server_load": 3}

            blocker.close()
            assert json.load(whole.getresponse())["choices"] == expected
            events = streamed.getresponse().read()
            assert b'"finish_reason":"length"' in events and events.endswith(b"data: [DONE]\n\n")
            arriving.sendall(b': "a"}')
            assert read_response(arriving).status == 200

            # Connections that are only open do not keep it.
            server.process.wait(timeout=60)


def test_an_answer_is_flushed_to_a_client_that_reads_late(serve_either):
    body = {"prompt": "a" * 1_000_000, "return_token_strs": True}
    with serve_either("--shutdown-timeout=600") as server, closing(server.connect()) as client:
        client.request("POST", "/tokenize", json.dumps(body), JSON)
        response = client.getresponse()
        terminate(server)
        assert server.request("/load")[1] == {"server_load": 0}
        answer = json.load(response)
        assert len(answer["token_strs"]) == answer["count"] >= 1_000_000
        server.process.wait(timeout=60)


@pytest.mark.parametrize("flags", [[], ["--shutdown-timeout=0.3"]], ids=["at-once", "later"])
def test_what_is_left_ends_with_an_error(serve_either, flags):
    with (
        serve_either(*flags) as server,
        server.socket() as arriving,
        closing(start_endless(server, stream=False)) as whole,
        closing(start_endless(server, stream=True)) as streamed,
    ):
        arriving.sendall(head("/tokenize", "Content-Length: 15"))
        await_load(server, 2, 0)
        terminate(server, signal.SIGINT if flags else signal.SIGTERM)

        *_, error, done, rest = streamed.getresponse().read().split(b"\n\n")
        assert json.loads(error.removeprefix(b"data: "))["error"]["code"] == 503
        assert (done, rest) == (b"data: [DONE]", b"")
        for connection in whole.sock, arriving:
            assert_refused(read_response(connection), 503, "shutting down")
        server.process.wait(timeout=60)


def test_a_second_signal_stops_at_once(serve):
    with TemporaryDirectory() as folder:
        path = Path(folder) / "socket"
        with (
            serve("--shutdown-timeout=600", "--uds", path) as server,
            closing(start_endless(server, stream=False)),
        ):
            await_load(server, 1, 0)
            terminate(server)
            server.process.terminate()
            server.process.wait(timeout=60)
        assert not path.exists()
