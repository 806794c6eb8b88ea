"""Measures what adapters on all linears cost on a GPU, with Llama-3.1-8B's shape."""

import argparse
import json
import random
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import torch
from safetensors.torch import save_file

from bench.gpu import HEAD_SIZE, INNER, KV_HEADS, LAYERS, VOCAB, WIDTH, measure, serve
from bench.servers import Server

BASE, WEIGHTS = "base", "adapter_model.safetensors"
STREAMS = 64
LINEARS = {
    "self_attn.q_proj": (WIDTH, WIDTH),
    "self_attn.k_proj": (KV_HEADS * HEAD_SIZE, WIDTH),
    "self_attn.v_proj": (KV_HEADS * HEAD_SIZE, WIDTH),
    "self_attn.o_proj": (WIDTH, WIDTH),
    "mlp.gate_proj": (INNER, WIDTH),
    "mlp.up_proj": (INNER, WIDTH),
    "mlp.down_proj": (WIDTH, INNER),
}

# A rank, a type, and how many different adapters the streams have.
KINDS = [
    (16, "bfloat16", 1),
    (16, "bfloat16", 8),
    (16, "bfloat16", STREAMS),
    (16, "float32", 1),
    (64, "bfloat16", 1),
    (64, "bfloat16", 8),
]
CASES = {"1 stream": (1, 16), f"{STREAMS} streams": (STREAMS, 16), "Prefill": (0, 2048)}


def write_adapters(root: Path, rank: int, dtype: str, count: int) -> list[str]:
    """They share a file and differ in their scale, but each is loaded by itself."""
    shared = root / f"{rank}-{dtype}.safetensors"
    if not shared.exists():
        tensors = {}
        for name, (outputs, inputs) in LINEARS.items():
            for factor, shape in ("A", (rank, inputs)), ("B", (outputs, rank)):
                values = (0.01 * torch.randn(shape)).to(getattr(torch, dtype))
                for layer in range(LAYERS):
                    key = f"base_model.model.model.layers.{layer}.{name}.lora_{factor}.weight"
                    tensors[key] = values.clone()
        save_file(tensors, shared)

    names = [f"{rank}-{dtype}-{index}" for index in range(count)]
    for index, name in enumerate(names):
        if not (root / name).exists():
            (root / name).mkdir()
            (root / name / WEIGHTS).hardlink_to(shared)
            config = {"peft_type": "LORA", "r": rank, "lora_alpha": 1 + index}
            config["target_modules"] = [*LINEARS]
            (root / name / "adapter_config.json").write_text(json.dumps(config))
    return names


def ask(server: Server, names: list[str], streams: int, length: int, new_tokens: int) -> None:
    """The streams are divided among the models."""
    names = names[:streams]

    def complete(name: str) -> None:
        prompts = [random.choices(range(VOCAB), k=length) for _ in range(streams // len(names))]
        body = {"model": name, "prompt": prompts, "max_tokens": new_tokens, "temperature": 0}
        with server.open("/v1/completions", {**body, "ignore_eos": True}) as response:
            assert json.load(response)["usage"]["completion_tokens"] == len(prompts) * new_tokens

    with ThreadPoolExecutor(len(names)) as clients:
        list(clients.map(complete, names))


def rates_of(server: Server, names: list[str]) -> list[float]:
    return [measure(partial(ask, server, names), *case, rounds=1) for case in CASES.values()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--flags", default="", help="for samewise")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as adapters:
        names = [write_adapters(Path(adapters), *kind) for kind in KINDS]
        flags = f"--served-model-name {BASE} --lora-dir {adapters} --kv-cache-memory-bytes 8G "
        with serve(flags + options.flags) as server:
            plain = rates_of(server, [BASE])
            print("| Tokens/s |", " | ".join(CASES), "| Seconds to load |")
            print("| No adapter |", " | ".join(f"{rate:,.0f}" for rate in plain), "| |")
            for (rank, dtype, count), own in zip(KINDS, names, strict=True):
                start = time.perf_counter()
                ask(server, own, count, 1, 1)
                loading = time.perf_counter() - start
                rates = zip(rates_of(server, own), plain, strict=True)
                cells = " | ".join(f"{rate:,.0f} ({rate / base:.0%})" for rate, base in rates)
                print(f"| {count} of rank {rank}, {dtype} | {cells} | {loading:.1f} |", flush=True)


if __name__ == "__main__":
    main()
