"""`samewise bench serve` against a mock server. Times are checked only from below."""

import json
import os
import socket
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

DONE = b"data: [DONE]\n\n"


def event(**fields):
    return f"data: {json.dumps(fields)}\n\n".encode()


def token(finish_reason=None):
    return event(choices=[{"text": "é", "finish_reason": finish_reason}], usage=None)


def usage(prompt_tokens, completion_tokens):
    counts = {"prompt_tokens": prompt_tokens, "completion_tokens": completion_tokens}
    return event(choices=[], usage=counts)


def stream(body):
    count = body["max_tokens"]
    return [200, token() * (count - 1), token("length"), usage(len(body["prompt"]), count), DONE]


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        found = self.path == "/v1/models"
        self.play(200 if found else 404, json.dumps({"data": self.server.models}).encode())

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.bodies.append(body)
        self.server.paths.add(self.path)
        self.server.authorization = self.headers["Authorization"]
        self.play(*self.server.answer(body))

    def play(self, status, *steps):
        """Each step is bytes to send, or seconds to wait."""
        self.send_response(status)
        self.end_headers()
        for step in steps:
            if isinstance(step, bytes):
                self.wfile.write(step)
            else:
                time.sleep(step)

    def log_message(self, *arguments):
        pass


class Mock(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.models = [{"id": "maker/first"}, {"id": "second"}]
        self.answer = stream
        self.bodies = []
        self.paths = set()


@pytest.fixture
def mock():
    with Mock() as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def bench(build, mock, tmp_path):
    def bench(flags="", status=0, key=""):
        """Gives the finished process, with the saved file as its `result`."""
        usual = f"--port {mock.server_port} --num-prompts 3 --random-input-len 8 --save-result"
        process = subprocess.run(
            [build / "samewise", "bench", "serve", *f"{usual} {flags}".split()],
            env={**os.environ, "no_proxy": "*", "OPENAI_API_KEY": key},
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=60,
        )
        assert process.returncode == status, process.stderr
        for saved in tmp_path.glob("*.json"):
            process.filename, process.result = saved.name, json.loads(saved.read_text())
            saved.unlink()
        return process

    return bench


def test_sends_token_ids_to_the_first_model_and_counts_them(bench, mock):
    run = bench("--random-output-len 5 --ignore-eos --temperature 0", key="secret\r")
    assert mock.paths == {"/v1/completions"}
    assert mock.authorization == "Bearer secret"
    prompts = {tuple(body.pop("prompt")) for body in mock.bodies}
    assert np.array(list(prompts)).shape == (3, 8)
    assert mock.bodies[0] == {
        "model": "maker/first",
        "max_tokens": 5,
        "ignore_eos": True,
        "temperature": 0,
        "repetition_penalty": 1,
        "stream": True,
        "stream_options": {"include_usage": True},
    }

    result = run.result
    assert run.filename == f"openai-infqps-first-{result['date']}.json"
    assert (result["completed"], result["failed"]) == (3, 0)
    assert (result["total_input_tokens"], result["total_output_tokens"]) == (24, 15)
    for key, count in [("request", 3), ("output", 15), ("total_token", 39)]:
        assert result[f"{key}_throughput"] == pytest.approx(count / result["duration"])
    assert "Total generated tokens:                  15\n" in run.stdout
    assert f"P99 TTFT (ms):                           {result['p99_ttft_ms']:.2f}\n" in run.stdout


def test_latencies_follow_vllms_definitions(bench, mock):
    mock.answer = lambda _: [200, 0.1, token(), 0.05, token(), token("stop"), usage(11, 9), DONE]
    result = bench("--num-prompts 1").result
    assert (result["total_input_tokens"], result["total_output_tokens"]) == (11, 9)
    assert result["mean_ttft_ms"] >= 100
    assert 150 <= result["mean_e2el_ms"] <= 1000 * result["duration"]
    decoding = result["mean_e2el_ms"] - result["mean_ttft_ms"]
    assert result["mean_tpot_ms"] == pytest.approx(decoding / 8)
    assert result["mean_itl_ms"] == pytest.approx(decoding / 2)


def test_statistics_equal_numpys(bench, mock):
    delays = [0.02, 0.2, 0.0]
    mock.answer = lambda _: [200, delays.pop(), token("stop")]
    result = bench("--metric-percentiles 0,50,100,99.9,20 --percentile-metrics ttft,tpot").result
    samples = [result[f"p{percentile}_ttft_ms"] for percentile in (0, 50, 100)]
    assert samples == sorted(samples) and samples[2] >= 200
    assert result["mean_ttft_ms"] == pytest.approx(np.mean(samples))
    assert result["median_ttft_ms"] == pytest.approx(np.median(samples))
    assert result["std_ttft_ms"] == pytest.approx(np.std(samples))
    assert result["p99.9_ttft_ms"] == pytest.approx(np.percentile(samples, 99.9))
    assert result["p20_ttft_ms"] == pytest.approx(np.percentile(samples, 20))
    assert result["mean_tpot_ms"] == 0
    assert "mean_itl_ms" not in result


def test_the_seed_decides_prompts_and_lengths_within_the_range(bench, mock):
    def workload(seed):
        mock.bodies.clear()
        bench(f"--num-prompts 80 --random-output-len 3 --random-range-ratio 0.25 --seed {seed}")
        return sorted((body["prompt"], body["max_tokens"]) for body in mock.bodies)

    first = workload(1)
    assert first == workload(1) != workload(2)
    assert {len(prompt) for prompt, _ in first} == {6, 7, 8, 9, 10}
    assert {length for _, length in first} == {2, 3, 4}


@pytest.mark.parametrize("flags, together", [("--max-concurrency 4", 4), ("", 12)])
def test_keeps_as_many_requests_in_flight_as_allowed(bench, mock, flags, together):
    everyone_is_here = threading.Barrier(together, timeout=30)

    def answer(body):
        everyone_is_here.wait()
        return stream(body)

    mock.answer = answer
    assert bench(f"--num-prompts 12 {flags}").result["max_concurrent_requests"] == together


def test_request_rate_spreads_the_requests(bench):
    run = bench("--num-prompts 10 --request-rate 25 --max-concurrency 9 --model other")
    assert run.result["duration"] >= 0.4
    assert run.filename.startswith("openai-25.0qps-concurrency9-other-")


def test_chat_sends_words_and_does_not_take_the_role_for_a_token(bench, mock):
    opening = event(choices=[{"delta": {"role": "assistant", "content": ""}}])
    word = event(choices=[{"delta": {"content": "Hi"}}])
    mock.answer = lambda _: [200, opening, 0.1, word, word, DONE]
    result = bench(f"--backend openai-chat --base-url {mock.url}/v1/").result
    assert mock.paths == {"/v1/chat/completions"}
    assert len(mock.bodies[0]["messages"][0]["content"].split()) == 8
    assert mock.bodies[0]["max_completion_tokens"] == 128
    assert result["total_output_tokens"] == 6
    assert result["mean_ttft_ms"] >= 100


def test_reads_events_however_they_are_cut(bench, mock):
    text = (b": ping\n\n" + token() * 2 + usage(8, 7) + DONE).replace(b"\n", b"\r\n")
    pieces = [step for at in range(0, len(text), 7) for step in (text[at : at + 7], 0.001)]
    mock.answer = lambda _: [200, *pieces]
    assert bench().result["total_output_tokens"] == 21


@pytest.mark.parametrize(
    "answer, cause",
    [
        ([400, b'{"error": {"message": "too long"}}'], "HTTP 400: too long"),
        ([502, b"Bad\x1b\ngateway\xff"], "HTTP 502: Bad??gateway?"),
        ([200, token(), event(error={"message": "died"}), DONE], "error in the stream: died"),
        ([200, b"data: {oops\n\n"], "an event is not JSON:  {oops"),
        ([200, token()], "the stream stopped before its end"),
        ([200, b'{"choices": [{"text": "whole"}]}'], "the answer is not a stream of tokens"),
    ],
)
def test_failures_are_counted_apart_with_their_cause(bench, mock, answer, cause):
    mock.answer = lambda body: stream(body) if len(mock.bodies) == 2 else answer
    run = bench("--max-concurrency 1 --result-filename named.json", status=1)
    assert run.filename == "named.json"
    assert (run.result["completed"], run.result["failed"]) == (1, 2)
    assert run.result["total_output_tokens"] == 128
    assert f"2 failed: {cause}\n" in run.stderr


def test_a_server_that_is_down_or_has_no_model_is_named(bench, mock):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        port = closed.getsockname()[1]
        assert f":{port}/v1/models: Could" in bench(f"--port {port}", status=1).stderr
        assert bench(f"--port {port} --model first", status=1).result["failed"] == 3
    mock.models = []
    assert "name one with --model" in bench(status=1).stderr


def test_figures_are_printed_even_if_they_cannot_be_saved(bench):
    run = bench("--result-filename nowhere/result.json", status=1)
    assert "nowhere/result.json: No such file" in run.stderr
    assert "Mean TTFT" in run.stdout


@pytest.mark.parametrize(
    "flags",
    [
        "--metric-percentiles 50,101",
        "--metric-percentiles p99",
        "--percentile-metrics ttft,speed",
        "--base-url 127.0.0.1",
        "--endpoint v1/completions",
        "--backend openai --endpoint /v1/chat/completions",
        "--request-rate 0",
        "--random-range-ratio 2",
        "--num-prompts 1m --random-input-len 1m",
    ],
)
def test_a_bad_flag_is_named_before_anything_is_sent(bench, mock, flags):
    assert flags.split()[0] in bench(flags, status=2).stderr
    assert not mock.bodies


def test_requests_take_their_adapters_in_turn_or_at_random(bench, mock):
    def run(flags):
        mock.bodies.clear()
        bench(f"--num-prompts 30 --max-concurrency 1 --random-output-len 2 {flags}")
        return "".join(b["model"] for b in mock.bodies), [b["prompt"] for b in mock.bodies]

    in_turn, _ = run("--lora-modules a b c --lora-assignment round-robin")
    drawn, prompts = run("--lora-modules a b c")
    assert in_turn == "abc" * 10 != drawn and set(drawn) == set("abc")
    assert prompts == run("")[1]
