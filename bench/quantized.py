"""Shows what quantizing costs at load, and times a mixture of experts beside its limit."""

import argparse
import json
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

from bench import model, workloads
from bench.cache import MODEL
from bench.limits import machine_of, probe
from bench.peers import samewise_command
from bench.rounds import Rates, ratios, run_round
from bench.servers import launch

METHODS = ["none", "int8", "int4", "fp8"]

# A sixth of the layers and the head of Qwen3-30B-A3B, with a quarter of its experts.
LAYERS, WIDTH, INNER, HEADS, KV_HEADS, HEAD_SIZE = 8, 2048, 768, 32, 4, 128
EXPERTS, CHOSEN, MIXTURE_VOCAB = 32, 8, 25_000

# That a weight takes in memory: in the layers, and in the head.
BITS = {"none": (12, 12), "int8": (8.125, 8.125), "int4": (4.5, 8.125)}


def show_loading(samewise: str, folder: Path) -> None:
    print(
        "\n| Method | Weights, MB | Peak resident, MB | Seconds until ready |",
        "|---" * 4 + "|",
        sep="\n",
    )
    for method in METHODS:
        start = time.perf_counter()
        with launch(samewise_command(samewise, folder, method)) as server:
            seconds, peak = time.perf_counter() - start, server.peak_resident_bytes()
            weights = server.weight_bytes()
        print(f"| {method} | {weights / 1e6:.0f} | {peak / 1e6:.0f} | {seconds:.1f} |")


def write_mixture(folder: Path) -> None:
    config = {
        "architectures": ["Qwen3MoeForCausalLM"],
        "model_type": "qwen3_moe",
        "dtype": "bfloat16",
        "num_hidden_layers": LAYERS,
        "hidden_size": WIDTH,
        "intermediate_size": INNER * CHOSEN,
        "moe_intermediate_size": INNER,
        "num_experts": EXPERTS,
        "num_experts_per_tok": CHOSEN,
        "norm_topk_prob": True,
        "num_attention_heads": HEADS,
        "num_key_value_heads": KV_HEADS,
        "head_dim": HEAD_SIZE,
        "vocab_size": MIXTURE_VOCAB,
    }
    (folder / "config.json").write_text(json.dumps(config))


def active_bytes(method: str) -> float:
    layer = WIDTH * (2 * (HEADS + KV_HEADS) * HEAD_SIZE + 3 * CHOSEN * INNER)
    in_layers, in_head = BITS[method]
    return (LAYERS * layer * in_layers + MIXTURE_VOCAB * WIDTH * in_head) / 8


def show_mixture(samewise: str, rounds: int) -> None:
    print("\n| Mixture | Active MB | Tokens/s | Of the limit |", "|---" * 4 + "|", sep="\n")
    flags = ["--load-format=dummy", "--skip-tokenizer-init"]
    for method in BITS:
        rates: Rates = {}
        with tempfile.TemporaryDirectory() as folder:
            write_mixture(Path(folder))
            with launch(samewise_command(samewise, Path(folder), method, *flags)) as server:
                modes: dict[str, Callable[[], float]] = {
                    "ours": partial(workloads.decode_rate, server, 1, MIXTURE_VOCAB),
                    "limit": partial(decode_limit, samewise, active_bytes(method)),
                }
                for _ in range(rounds):
                    run_round(rates, modes)
        print(
            f"| {method} | {active_bytes(method) / 1e6:.0f} | {median(rates['ours']):.1f} "
            f"| {median(ratios(rates, 'ours', 'limit')):.0%} |",
            flush=True,
        )


def decode_limit(samewise: str, step_bytes: float) -> float:
    return float(probe(samewise)["memory_gb_per_second"]) * 1e9 / step_bytes


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.quantized", description=__doc__)
    parser.add_argument("--samewise", default="build/samewise", help="the program to measure")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    model.prepare(MODEL)
    print(machine_of(probe(arguments.samewise)), end="\n\n")

    show_loading(arguments.samewise, MODEL)
    show_mixture(arguments.samewise, arguments.rounds)


if __name__ == "__main__":
    main()
