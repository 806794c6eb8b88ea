"""Times quantized weights beside llama.cpp's, and a mixture of experts beside its limit."""

import argparse
import json
import os
import re
import shlex
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import median

from bench import model, workloads
from bench.__main__ import CACHE, probe
from bench.rounds import Rates, ratios, run_round
from bench.servers import Server, launch

PEERS = {"int8": "Q8_0", "int4": "Q4_0"}
METHODS = ["none", "int8", "int4", "fp8"]
PEER_FLAGS = "-np 16 -c 16384 --cache-ram 0 --port {port}"

# A sixth of the layers and the head of Qwen3-30B-A3B, with a quarter of its experts.
LAYERS, WIDTH, INNER, HEADS, KV_HEADS, HEAD_SIZE = 8, 2048, 768, 32, 4, 128
EXPERTS, CHOSEN, MIXTURE_VOCAB = 32, 8, 25_000
BITS = {"none": (16, 16), "int8": (8.5, 8.5), "int4": (4.5, 8.5)}  # in the layers, and the head


def serve(samewise: str, folder: Path, method: str, *flags: str) -> list[str]:
    return [samewise, "serve", str(folder), "--port={port}", "-q", method, *flags]


def quantized_gguf(tools: Path, source: Path, kind: str) -> Path:
    target = source.with_name(f"{kind}.gguf")
    if not target.exists():
        command = [tools / "llama-quantize", source, f"{target}.part", kind]
        subprocess.run(list(map(str, command)), check=True, capture_output=True)
        Path(f"{target}.part").rename(target)
    return target


def compare(servers: dict[str, Server], rounds: int) -> None:
    for server in servers.values():
        workloads.seconds_for(server, workloads.STREAMS, 32, 4)
    print("| Tokens/s | 16 bits | int8 | Q8_0 | int4 | Q4_0 | fp8 |", "|---" * 7 + "|", sep="\n")
    for workload in workloads.THROUGHPUTS:
        rates: Rates = {}
        modes: dict[str, Callable[[], float]] = {
            name: partial(workload.measure, server) for name, server in servers.items()
        }
        for _ in range(rounds):
            run_round(rates, modes)
        row = [workload.name]
        for method in METHODS:
            row.append(f"{median(rates[method]):.1f}")
            if PEERS.get(method) in rates:
                ratio = median(ratios(rates, method, PEERS[method]))
                row.append(f"{median(rates[PEERS[method]]):.1f} ({ratio:.2f}×)")
            elif method in PEERS:
                row.append("")
        print(f"| {' | '.join(row)} |", flush=True)


def show_loading(samewise: str, folder: Path) -> None:
    print(
        "\n| Method | Weights, MB | Peak resident, MB | Seconds until ready |",
        "|---" * 4 + "|",
        sep="\n",
    )
    for method in METHODS:
        start = time.perf_counter()
        with launch(serve(samewise, folder, method)) as server:
            seconds, peak = time.perf_counter() - start, server.peak_resident_bytes()
            (mib,) = re.findall(r"weights (\d+) MiB", server.log())
        print(f"| {method} | {int(mib) * 2**20 / 1e6:.0f} | {peak / 1e6:.0f} | {seconds:.1f} |")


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
            with launch(serve(samewise, Path(folder), method, *flags)) as server:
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
    return probe(samewise)[1].gigabytes_per_second * 1e9 / step_bytes


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.quantized", description=__doc__)
    parser.add_argument("--samewise", default="build/samewise", help="the program to measure")
    parser.add_argument("--llama-cpp", type=Path, help="its source folder, built in build/")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    folder = CACHE / "benchmark-model"
    model.prepare(folder)
    print(probe(arguments.samewise)[0], end="\n\n")

    commands = {method: serve(arguments.samewise, folder, method) for method in METHODS}
    for kind in PEERS.values() if arguments.llama_cpp else []:
        tools = arguments.llama_cpp / "build/bin"
        gguf = quantized_gguf(tools, folder / "f16.gguf", kind)
        commands[kind] = [str(tools / "llama-server"), "-m", str(gguf), *shlex.split(PEER_FLAGS)]
        commands[kind] += ["-t", str(len(os.sched_getaffinity(0)))]
    with ExitStack() as stack:
        servers = {name: stack.enter_context(launch(command)) for name, command in commands.items()}
        compare(servers, arguments.rounds)
    show_loading(arguments.samewise, folder)
    show_mixture(arguments.samewise, arguments.rounds)


if __name__ == "__main__":
    main()
