"""Serves Llama-3.1-8B's shape with random weights on a GPU, beside its limits and transformers."""

import argparse
import gc
import json
import random
import shlex
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers

from bench.servers import Server, launch

SAMEWISE = Path(__file__).parent.parent / "build/samewise"
LAYERS, WIDTH, INNER, HEADS, KV_HEADS, HEAD_SIZE, VOCAB = 32, 4096, 14336, 32, 8, 128, 128_256
CONFIG: dict[str, Any] = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "dtype": "bfloat16",
    "num_hidden_layers": LAYERS,
    "hidden_size": WIDTH,
    "intermediate_size": INNER,
    "num_attention_heads": HEADS,
    "num_key_value_heads": KV_HEADS,
    "vocab_size": VOCAB,
    "max_position_embeddings": 131_072,
    "rope_theta": 5e5,
    "rms_norm_eps": 1e-5,
    "tie_word_embeddings": False,
}

# The outputs and inputs of a layer's products, with siblings joined.
PRODUCTS = [
    ((HEADS + 2 * KV_HEADS) * HEAD_SIZE, WIDTH),
    (WIDTH, HEADS * HEAD_SIZE),
    (2 * INNER, WIDTH),
    (WIDTH, INNER),
]
WEIGHT_BYTES = 2 * (LAYERS * sum(n * k for n, k in PRODUCTS) + VOCAB * WIDTH)
KV_BYTES_PER_TOKEN = 2 * 2 * LAYERS * KV_HEADS * HEAD_SIZE
DECODED = 128


def median_seconds(work: Callable[[], object], rounds: int = 3) -> float:
    def once() -> float:
        torch.cuda.synchronize()
        start = time.perf_counter()
        work()
        torch.cuda.synchronize()
        return time.perf_counter() - start

    once()
    return statistics.median(once() for _ in range(rounds))


def measure_bandwidth() -> float:
    """In bytes a second: the better of reading, and of copying with both directions counted."""
    source = torch.rand(1 << 31, device="cuda")
    target = torch.empty_like(source)
    reading = median_seconds(lambda: [source.sum() for _ in range(10)])
    copying = median_seconds(lambda: [target.copy_(source) for _ in range(10)])
    return 10 * source.nbytes / min(reading, copying / 2)


def cublas_seconds(tokens: int) -> float:
    """For all the layers' products and nothing else."""
    normal = partial(torch.randn, device="cuda", dtype=torch.bfloat16)
    pairs = [(normal(tokens, k), 0.018 * normal(n, k)) for n, k in PRODUCTS]

    def multiply() -> None:
        for x, weights in pairs * LAYERS:
            torch.nn.functional.linear(x, weights)

    return median_seconds(multiply)


@contextmanager
def serve(flags: str) -> Iterator[Server]:
    flags = "--device cuda --load-format dummy --skip-tokenizer-init --port {port} " + flags
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "config.json").write_text(json.dumps(CONFIG))
        with launch([str(SAMEWISE), "serve", folder, *shlex.split(flags)]) as server:
            yield server


# Takes the streams, and the lengths of their prompts and of their answers.
Generate = Callable[[int, int, int], None]


def ask(server: Server, streams: int, length: int, new_tokens: int) -> None:
    prompts = [random.choices(range(VOCAB), k=length) for _ in range(streams)]
    body = {"prompt": prompts, "max_tokens": new_tokens, "temperature": 0, "ignore_eos": True}
    with server.open("/v1/completions", body) as response:
        assert json.load(response)["usage"]["completion_tokens"] == streams * new_tokens


def load_transformers() -> Generate:
    with torch.device("cuda"):
        config = transformers.LlamaConfig(**CONFIG, eos_token_id=None)
        model: Any = transformers.AutoModelForCausalLM.from_config(config)  # type: ignore[no-untyped-call]

    def generate(streams: int, length: int, new_tokens: int) -> None:
        ids = torch.randint(VOCAB, (streams, length), device="cuda")
        model.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=new_tokens)

    return generate


def measure(generate: Generate, streams: int, length: int, rounds: int) -> float:
    """Tokens a second: of the prompt for 0 streams, and otherwise of the answers after it."""
    first = median_seconds(partial(generate, max(streams, 1), length, 1), rounds)
    if streams == 0:
        return length / first
    whole = median_seconds(partial(generate, streams, length, 1 + DECODED), rounds)
    return streams * DECODED / (whole - first)


def limit_of(streams: int, length: int, bandwidth: float) -> float:
    if streams == 0:
        return length / cublas_seconds(length)
    cache = streams * (length + DECODED / 2) * KV_BYTES_PER_TOKEN
    return streams * bandwidth / (WEIGHT_BYTES + cache)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--flags", default="", help="for samewise, as in --flags='-q int4'")
    parser.add_argument("--no-transformers", action="store_true")
    parser.add_argument(
        "--cases",
        default="1x128,1x2048,16x128,64x128,64x1024,0x512,0x2048,0x8192",
        help="streams x prompt tokens; 0 streams times the prompt",
    )
    options = parser.parse_args()
    cases = [(int(a), int(b)) for a, b in (case.split("x") for case in options.cases.split(","))]

    bandwidth = measure_bandwidth()
    limits = [limit_of(*case, bandwidth) for case in cases]
    gc.collect()
    torch.cuda.empty_cache()
    start = time.perf_counter()
    with serve(options.flags) as server:
        ready = time.perf_counter() - start
        ours = [measure(partial(ask, server), *case, rounds=3) for case in cases]

    generate = None if options.no_transformers else load_transformers()
    print(f"{torch.cuda.get_device_name()}, {bandwidth / 1e12:.2f} TB/s; ready in {ready:.1f} s")
    print("| Streams | Prompt | Tokens/s | Of the limit | Against transformers |")
    for (streams, length), rate, limit in zip(cases, ours, limits, strict=True):
        ratio = f"{rate / measure(generate, streams, length, rounds=1):.1f}x" if generate else ""
        print(f"| {streams or 'Prefill'} | {length} | {rate:,.0f} | {rate / limit:.0%} | {ratio} |")


if __name__ == "__main__":
    main()
