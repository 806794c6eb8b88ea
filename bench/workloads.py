"""The workloads, and the machine's limit for each."""

import json
import random
import statistics
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import pairwise

from bench import model
from bench.servers import Server, launch

STREAMS = 16
PREFILL_TOKENS = 512
LONG_PROMPT = 4000

# For one token: of a prompt of PREFILL_TOKENS, and of an answer, which also needs the head.
PREFILL_GFLOP, DECODE_GFLOP = 0.738, 0.988


def request(inputs: int, outputs: int, vocab: int = model.VOCAB) -> dict[str, object]:
    """The prompt is new each time, so that no cache helps."""
    prompt = [random.randrange(model.FIRST_WORD, vocab) for _ in range(inputs)]
    return {"prompt": prompt, "max_tokens": outputs, "temperature": 0, "ignore_eos": True}


def seconds_for(
    server: Server, streams: int, inputs: int, outputs: int, vocab: int = model.VOCAB
) -> float:
    def complete(body: dict[str, object]) -> None:
        with server.open("/v1/completions", body) as response:
            usage = json.load(response)["usage"]
        assert (usage["prompt_tokens"], usage["completion_tokens"]) == (inputs, outputs), usage

    bodies = [request(inputs, outputs, vocab) for _ in range(streams)]
    start = time.perf_counter()
    with ThreadPoolExecutor(streams) as clients:
        list(clients.map(complete, bodies))
    return time.perf_counter() - start


def decode_rate(server: Server, streams: int, vocab: int = model.VOCAB) -> float:
    long, short = (seconds_for(server, streams, 16, outputs, vocab) for outputs in (65, 1))
    return 64 * streams / (long - short)


@dataclass
class Limits:
    gigabytes_per_second: float
    gigaflops: float

    def decode_rate(self, streams: int) -> float:
        step_bytes = model.WEIGHT_BYTES + streams * 48 * model.KV_BYTES_PER_TOKEN
        by_memory = streams * self.gigabytes_per_second * 1e9 / step_bytes
        return min(by_memory, self.gigaflops / DECODE_GFLOP)


@dataclass
class Workload:
    """Both functions give tokens a second."""

    name: str
    measure: Callable[[Server], float]
    limit: Callable[[Limits], float]


THROUGHPUTS = [
    Workload("Decode", lambda server: decode_rate(server, 1), lambda limits: limits.decode_rate(1)),
    Workload(
        "Prefill",
        lambda server: PREFILL_TOKENS / seconds_for(server, 1, PREFILL_TOKENS, 1),
        lambda limits: limits.gigaflops / PREFILL_GFLOP,
    ),
    Workload(
        f"{STREAMS} streams",
        lambda server: decode_rate(server, STREAMS),
        lambda limits: limits.decode_rate(STREAMS),
    ),
]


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
    return server.peak_resident_bytes() - model.WEIGHT_BYTES - tokens * model.KV_BYTES_PER_TOKEN


def seconds_to_first_token(command: list[str]) -> float:
    """From launch, for a chat model."""
    body = {"messages": [{"role": "user", "content": "Hello!"}], "max_tokens": 1}
    start = time.perf_counter()
    with launch(command) as server, server.open("/v1/chat/completions", body) as response:
        response.read()
        return time.perf_counter() - start
