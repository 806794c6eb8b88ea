"""Measures what ALiBi adds to attention's time, and how memory grows with the context."""

import argparse
import json
import random
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median, quantiles

from bench.servers import Server, launch

CONTEXT = 8192
LONGEST = 32768
VOCAB = 256
LAYERS = 2
WIDTH = 1024


@dataclass
class Shape:
    heads: int
    kv_heads: int

    def __str__(self) -> str:
        return f"{self.heads} on {self.kv_heads}, of size {WIDTH // self.heads}"

    def token_bytes(self) -> int:
        return LAYERS * 2 * self.kv_heads * (WIDTH // self.heads) * 2


SHAPES = [Shape(16, 16), Shape(8, 8), Shape(16, 4)]

# New tokens in the prompt, and tokens to generate.
WORKLOADS = {"Prefill": (128, 1), "Decode": (1, 32)}


@contextmanager
def serve(program: str, shape: Shape, alibi: bool, context: int) -> Iterator[Server]:
    """An MPT that is nearly all attention. Without ALiBi it looks its positions up."""
    attention = {"attn_type": "grouped_query_attention", "kv_n_heads": shape.kv_heads}
    config = {
        "architectures": ["MPTForCausalLM"],
        "dtype": "bfloat16",
        "vocab_size": VOCAB,
        "n_layers": LAYERS,
        "d_model": WIDTH,
        "n_heads": shape.heads,
        "max_seq_len": context,
        "attn_config": {**attention, "alibi": alibi},
        "ffn_config": {"ffn_hidden_size": 32},
    }
    flags = ["--load-format=dummy", "--skip-tokenizer-init", "--port={port}"]
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "config.json").write_text(json.dumps(config))
        with launch([program, "serve", folder, *flags]) as server:
            yield server


def random_ids(count: int) -> list[int]:
    return random.choices(range(VOCAB), k=count)


def seconds_for(server: Server, prompt: list[int], tokens: int) -> float:
    body: dict[str, object] = {
        "prompt": prompt,
        "max_tokens": tokens,
        "temperature": 0,
        "ignore_eos": True,
    }
    start = time.perf_counter()
    with server.open("/v1/completions", body) as response:
        response.read()
    return time.perf_counter() - start


def attention_seconds(server: Server, cached: list[int], workload: str) -> float:
    """What the cached context adds to a request, apart from being sent and looked up."""
    new, tokens = WORKLOADS[workload]
    near = seconds_for(server, random_ids(new), tokens) - seconds_for(server, random_ids(1), 1)
    far = seconds_for(server, cached + random_ids(new), tokens)
    return far - seconds_for(server, cached + random_ids(1), 1) - near


def compare(program: str, shape: Shape, launches: int, rounds: int) -> None:
    """The difference is smaller than a shared machine's drift, so rounds are many and short. Each
    launch lays memory out anew, which matters as much."""
    pairs: dict[str, list[dict[bool, float]]] = {workload: [] for workload in WORKLOADS}
    for _ in range(launches):
        with ExitStack() as stack:
            cached = random_ids(CONTEXT)
            servers = {}
            for alibi in random.sample([False, True], 2):
                servers[alibi] = stack.enter_context(serve(program, shape, alibi, CONTEXT + 256))
                seconds_for(servers[alibi], cached, 1)
            for workload in rounds * list(WORKLOADS):
                order = random.sample([False, True], 2)
                pairs[workload].append(
                    {alibi: attention_seconds(servers[alibi], cached, workload) for alibi in order}
                )

    for workload, measured in pairs.items():
        low, middle, high = quantiles(pair[True] / pair[False] - 1 for pair in measured)
        plain = 1000 * median(pair[False] for pair in measured)
        spread = f"{low:+.0%} to {high:+.0%}"
        print(f"| {shape} | {workload} | {plain:.0f} ms | {middle:+.1%} | {spread} |", flush=True)


def measure_memory(program: str) -> None:
    print("\n| Tokens | KV cache | Peak resident memory | Beyond the cache |\n|---|---|---|---|")
    shape, prompt = SHAPES[-1], random_ids(LONGEST)
    with serve(program, shape, alibi=True, context=LONGEST + 1) as server:
        for tokens in 1024, CONTEXT, LONGEST:
            seconds_for(server, prompt[:tokens], 1)
            cache, peak = tokens * shape.token_bytes() / 1e6, server.peak_resident_bytes() / 1e6
            print(f"| {tokens:,} | {cache:.0f} MB | {peak:.0f} MB | {peak - cache:.0f} MB |")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.alibi", description=__doc__)
    parser.add_argument("--samewise", default="build/samewise", help="the program to measure")
    parser.add_argument("--launches", type=int, default=6)
    parser.add_argument("--rounds", type=int, default=25, help="in each launch")
    arguments = parser.parse_args()

    print("| Heads | Workload | Without ALiBi | With it | Quartiles |\n|---|---|---|---|---|")
    for shape in SHAPES:
        compare(arguments.samewise, shape, arguments.launches, arguments.rounds)
    measure_memory(arguments.samewise)


if __name__ == "__main__":
    main()
