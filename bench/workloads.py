"""The requests of each workload, and their timing. A rate is in tokens a second."""

import json
import random
import statistics
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import pairwise
from typing import Any

from bench import model
from bench.servers import Server, launch

STREAMS = 16
SHORT_PROMPT, MEDIUM_PROMPT, LONG_PROMPT = 16, 512, 4096
DECODED = 64

# The tokens in and out of each request.
SERVING = [(64 + 64 * (5 * i % 8), 32 + 32 * (3 * i % 4)) for i in range(32)]

Body = dict[str, Any]


def request(inputs: int, outputs: int, vocab: int = model.VOCAB) -> Body:
    """The prompt is new each time, so that no cache helps."""
    prompt = [random.randrange(model.FIRST_WORD, vocab) for _ in range(inputs)]
    return {"prompt": prompt, "max_tokens": outputs, "temperature": 0, "ignore_eos": True}


def check_usage(body: Body, usage: Body) -> None:
    wanted = len(body["prompt"]), body["max_tokens"]
    found = usage["prompt_tokens"], usage["completion_tokens"]
    if found != wanted:
        raise SystemExit(f"A server counted {found} tokens in and out, in place of {wanted}.")


def complete(server: Server, body: Body) -> None:
    with server.open("/v1/completions", body) as response:
        check_usage(body, json.load(response)["usage"])


def seconds_for_all(server: Server, bodies: list[Body], at_once: int) -> float:
    start = time.perf_counter()
    with ThreadPoolExecutor(at_once) as clients:
        list(clients.map(partial(complete, server), bodies))
    return time.perf_counter() - start


def seconds_for(
    server: Server, streams: int, inputs: int, outputs: int, vocab: int = model.VOCAB
) -> float:
    bodies = [request(inputs, outputs, vocab) for _ in range(streams)]
    return seconds_for_all(server, bodies, streams)


def decode_rate(server: Server, streams: int, vocab: int = model.VOCAB) -> float:
    long, short = (seconds_for(server, streams, SHORT_PROMPT, n, vocab) for n in (1 + DECODED, 1))
    return DECODED * streams / (long - short)


def prefill_rate(server: Server) -> float:
    return MEDIUM_PROMPT / seconds_for(server, 1, MEDIUM_PROMPT, 1)


def long_rates(server: Server) -> tuple[float, float]:
    """Of prefill and of decode, from when the first and the last token of one stream arrive."""
    body = request(LONG_PROMPT, 1 + DECODED)
    body |= {"stream": True, "stream_options": {"include_usage": True}}
    arrivals = []
    start = time.perf_counter()
    with server.open("/v1/completions", body) as response:
        for line in (line for line in response if line.startswith(b"data: {")):
            chunk = json.loads(line.removeprefix(b"data: "))
            if any(choice["text"] for choice in chunk["choices"]):
                arrivals.append(time.perf_counter())
    check_usage(body, chunk["usage"])

    # A server that holds tokens back would seem to decode in no time.
    if len(arrivals) < DECODED // 2:
        raise SystemExit(f"A server sent its stream in only {len(arrivals)} chunks.")
    return LONG_PROMPT / (arrivals[0] - start), DECODED / (arrivals[-1] - arrivals[0])


def serving_rate(server: Server) -> float:
    bodies = [request(inputs, outputs) for inputs, outputs in SERVING]
    return sum(outputs for _, outputs in SERVING) / seconds_for_all(server, bodies, STREAMS)


def gap_beside_a_long_prompt(server: Server) -> float:
    """The 99th percentile of the seconds between a stream's tokens while the prompt is read."""
    all_decoding = threading.Barrier(STREAMS + 1, timeout=600)
    prompt_read = threading.Event()

    def follow() -> list[float]:
        arrivals = []
        with server.open("/v1/completions", {**request(16, 8000), "stream": True}) as response:
            for _ in (line for line in response if line.startswith(b"data:")):
                arrivals.append(time.perf_counter())
                if len(arrivals) == 2:
                    all_decoding.wait()
                if prompt_read.is_set():
                    break
        return arrivals

    with ThreadPoolExecutor(STREAMS) as clients:
        streams = [clients.submit(follow) for _ in range(STREAMS)]
        try:
            all_decoding.wait()
            start = time.perf_counter()
            seconds_for(server, 1, LONG_PROMPT, 1)
        finally:
            prompt_read.set()
    gaps = [b - a for stream in streams for a, b in pairwise(stream.result()) if b > start]
    return statistics.quantiles(gaps, n=100, method="inclusive")[98]


def memory_overhead(server: Server) -> float:
    """Peak resident bytes, less the weights and the keys and values of the tokens served."""
    tokens = sum(server.metric(f"vllm:{kind}_tokens_total") for kind in ("prompt", "generation"))
    needed = server.weight_bytes() + tokens * model.KV_BYTES_PER_TOKEN
    return server.peak_resident_bytes() - needed


def seconds_to_first_token(command: list[str]) -> float:
    """From launch."""
    body = request(SHORT_PROMPT, 1)
    start = time.perf_counter()
    with launch(command) as server:
        complete(server, body)
        return time.perf_counter() - start
