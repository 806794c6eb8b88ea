"""HTTP that is legal, but that few clients send."""

import json

from server.wire import LONG, PROMPT, await_load, eventually, head, read_response, read_to_end


def post(*headers, **fields):
    body = json.dumps({**PROMPT, **fields}).encode()
    return head("/v1/completions", f"Content-Length: {len(body)}", *headers) + body


def test_a_client_is_seen_to_leave_behind_a_large_pipelined_request(serve_either):
    with serve_either() as server:
        with server.socket() as connection:
            connection.sendall(post(max_tokens=LONG, ignore_eos=True) + post(user="x" * 20_000))
            await_load(server, running=1, waiting=0)
        await_load(server, running=0, waiting=0)
        assert server.metric("generation_tokens_total") < LONG


def test_line_breaks_between_requests_and_tabs_in_headers(serve_either):
    with serve_either("--api-key=sesame") as server, server.socket() as connection:
        for _ in range(2):
            connection.sendall(b"\r\n" + post("Authorization:\tBearer sesame") + b"\r\n")
            assert read_response(connection).status == 200


def test_a_path_that_begins_with_two_slashes_names_no_host(server):
    assert server.request("//x/health")[0] == 404


def test_a_stream_to_an_old_client_ends_by_closing(server):
    with server.socket() as connection:
        request = post("Connection: keep-alive, TE", stream=True)
        connection.sendall(request.replace(b"HTTP/1.1", b"HTTP/1.0"))
        answer = read_to_end(connection)
    assert b"Content-Length" not in answer
    assert answer.endswith(b"data: [DONE]\n\n")


def test_unread_answers_are_dropped_when_they_fill_the_buffers(serve_either):
    flags = ["--max-body-size=1M", "--max-buffered-size=1M", "--idle-timeout=1000"]
    large = {**PROMPT, "user": "x" * 20_000}
    with serve_either(*flags) as server, server.socket() as stalled:
        stalled.sendall(post(prompt=[5] * 1000, n=18, max_tokens=1, prompt_logprobs=20))
        assert stalled.recv(12) == b"HTTP/1.1 200"
        eventually(lambda: server.request("/v1/completions", large)[0] == 200)
        assert not read_to_end(stalled).endswith(b"null}")
