"""Embeds texts of mixed lengths through HTTP, beside sentence-transformers and ONNX Runtime."""

import argparse
import base64
import json
import random
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import partial
from statistics import median
from typing import Any

import numpy as np

from bench import encoder_peers, limits
from bench.cache import CACHE
from bench.encoder_peers import BATCH, Embedder, Vectors
from bench.peers import MEAN_POOLING
from bench.rounds import Rates, ratios, run_round
from bench.servers import Server, launch

MODELS = ["sentence-transformers/all-MiniLM-L6-v2", "FacebookAI/roberta-base"]
TEXTS, CLIENTS = 256, 2
QUERY = "when does the last train leave the harbour"
WORDS = """the of and to in a is that for it as was with on by at from this are or an be which have
    not they were their has more when will would about river market engine garden winter letter
    doctor island bridge kitchen morning company history question government research village
    electric ancient careful northern measured explained travelled discovered unreliable"""
OURS, NARROW, PEAK = "samewise", "samewise, bfloat16", "Limit"
ONNX, TORCH = "ONNX Runtime", "sentence-transformers"

# A peer's threads spin for a while after their work.
SETTLING_SECONDS = 0.3


def make_texts(count: int) -> list[str]:
    dice = random.Random(0)
    return [" ".join(dice.choices(WORDS.split(), k=dice.randint(8, 200))) for _ in range(count)]


def serve(samewise: str, name: str, dtype: str) -> AbstractContextManager[Server]:
    return launch([samewise, "serve", name, "--port={port}", f"--dtype={dtype}", MEAN_POOLING])


def embed_at_once(server: Server, texts: list[str]) -> Vectors:
    with server.open("/v1/embeddings", {"input": texts, "encoding_format": "base64"}) as response:
        rows = [base64.b64decode(item["embedding"]) for item in json.load(response)["data"]]
    return np.stack([np.frombuffer(row, np.float32) for row in rows])


def embed(server: Server, texts: list[str]) -> Vectors:
    requests = [texts[start : start + BATCH] for start in range(0, len(texts), BATCH)]
    with ThreadPoolExecutor(CLIENTS) as clients:
        return np.concatenate(list(clients.map(partial(embed_at_once, server), requests)))


def with_onnx(model: Any, name: str) -> Embedder:
    return encoder_peers.with_onnx(model, CACHE / "benchmark-onnx" / f"{name}.onnx")


def seconds_for(embedder: Embedder, texts: list[str]) -> float:
    start = time.perf_counter()
    embedder(texts)
    return time.perf_counter() - start


def rate(embedder: Embedder, texts: list[str]) -> float:
    time.sleep(SETTLING_SECONDS)
    return len(texts) / seconds_for(embedder, texts)


def query_milliseconds(embedder: Embedder) -> float:
    time.sleep(SETTLING_SECONDS)
    return 1e3 * median(seconds_for(embedder, [QUERY]) for _ in range(50))


def operations_per_text(model: Any, texts: list[str]) -> float:
    """Of the linears and both halves of attention, on real tokens."""
    config = model[0].auto_model.config
    width, inner = config.hidden_size, config.intermediate_size
    lengths = [len(ids) for ids in model.tokenizer(texts)["input_ids"]]
    in_a_layer = sum(n * 2 * width * (4 * width + 2 * inner + 2 * n) for n in lengths)
    return float(config.num_hidden_layers * in_a_layer / len(texts))


def probe(samewise: str) -> Any:
    time.sleep(SETTLING_SECONDS)
    return limits.probe(samewise)


def show_speed(
    embedders: dict[str, Embedder], limit: Callable[[], float], texts: list[str], rounds: int
) -> None:
    vectors = {name: embedder(texts) for name, embedder in embedders.items()}
    rates: Rates = {}
    waits: Rates = {}
    for _ in range(rounds):
        modes = {name: partial(rate, each, texts) for name, each in embedders.items()}
        run_round(rates, {**modes, PEAK: limit})
        run_round(waits, {name: partial(query_milliseconds, embedders[name]) for name in modes})

    print("| | Texts/s | samewise's ratio to it | One query | Lowest cosine |")
    print("|---|---|---|---|---|")
    for name in [*embedders, PEAK]:
        row = [name, f"{median(rates[name]):.1f}", f"{median(ratios(rates, OURS, name)):.2f}"]
        if name != PEAK:
            cosines = (vectors[name] * vectors[TORCH]).sum(axis=1)
            row += [f"{median(waits[name]):.1f} ms", f"{cosines.min():.5f}"]
        print(f"| {' | '.join(row)} |", flush=True)


def show_growth(server: Server) -> None:
    """Each list is one request."""
    for count in 2 * BATCH, 20 * BATCH:
        seconds = seconds_for(partial(embed_at_once, server), make_texts(count))
        peak = server.peak_resident_bytes() / 1e6
        print(f"{count} texts in one request: {seconds:.2f} s, {peak:.0f} MB at the peak")


def measure(arguments: argparse.Namespace, name: str) -> None:
    samewise, texts = arguments.samewise, make_texts(TEXTS)
    model = encoder_peers.load(name)
    operations = operations_per_text(model, texts)
    machine = probe(samewise)
    print(f"\n{name}: {operations / 1e9:.2f} GFLOP a text, on {machine['cpu']}\n")

    with serve(samewise, name, "float32") as wide, serve(samewise, name, "bfloat16") as narrow:
        embedders: dict[str, Embedder] = {
            OURS: partial(embed, wide),
            NARROW: partial(embed, narrow),
            ONNX: with_onnx(model, name),
            TORCH: encoder_peers.with_torch(model),
        }

        def limit() -> float:
            return float(1e9 * probe(samewise)["float32_gflops"] / operations)

        show_speed(embedders, limit, texts, arguments.rounds)
        show_growth(wide)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.encoders", description=__doc__)
    parser.add_argument("--samewise", default="build/samewise", help="the program to measure")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("models", nargs="*", default=MODELS, help="encoders that pool by the mean")
    arguments = parser.parse_args()
    for name in arguments.models:
        measure(arguments, name)


if __name__ == "__main__":
    main()
