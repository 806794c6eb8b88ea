"""Measures what adapters cost: in a batch, beside llama.cpp, and through a small pool."""

import argparse
import json
import random
import shlex
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from pathlib import Path
from statistics import median, quantiles
from typing import Any

from bench import adapters, model
from bench.cache import CACHE, MODEL
from bench.peers import others
from bench.rounds import Rates, ratios, run_round
from bench.servers import Server, launch
from bench.workloads import STREAMS, request

ADAPTERS = CACHE / "benchmark-adapters"
BASE = "base"
LABELS = {BASE: "None", "attention": "q, k, v and o", "all": "All linears"}
DECODE_TOKENS = 16

POOL = 64
ZIPF_REQUESTS, ZIPF_INPUTS, ZIPF_OUTPUTS = 2 * STREAMS, 16, range(16, 49)

Body = dict[str, object]


def complete(server: Server, body: Body) -> Any:
    with server.open("/v1/completions", body) as response:
        return json.load(response)


def rate(server: Server, bodies: list[Body]) -> float:
    """Tokens a second in the answers, with STREAMS clients."""
    start = time.perf_counter()
    with ThreadPoolExecutor(STREAMS) as clients:
        answers = list(clients.map(partial(complete, server), bodies))
    seconds = time.perf_counter() - start

    tokens: list[int] = [answer["usage"]["completion_tokens"] for answer in answers]
    assert tokens == [body["max_tokens"] for body in bodies], tokens
    return sum(tokens) / seconds


def decode_rate(server: Server, choices: list[Body]) -> float:
    """A stream for each choice of adapter. Prompts of one token make every step a decode step."""
    return rate(server, [{**request(1, DECODE_TOKENS), **choice} for choice in choices])


def print_shares(heading: str, rates: Rates, labels: dict[str, str]) -> None:
    """The first label is the baseline's."""
    print(f"| {heading} | Tokens/s | Share of the first | Quartiles |\n|---|---|---|---|")
    for name, label in labels.items():
        low, middle, high = quantiles(ratios(rates, name, next(iter(labels))), method="inclusive")
        print(f"| {label} | {median(rates[name]):.1f} | {middle:.1%} | {low:.1%} to {high:.1%} |")
    print(flush=True)


def serve(samewise: str, *flags: str) -> AbstractContextManager[Server]:
    """The prefix cache is meant to grow until it is full, and would hide any other growth."""
    common = ["--port={port}", f"--served-model-name={BASE}", "--no-enable-prefix-caching"]
    return launch([samewise, "serve", str(MODEL), *common, f"--lora-dir={ADAPTERS}", *flags])


def prepare_batches() -> dict[str, list[str]]:
    """The model of each stream, for each of LABELS."""
    batches = {kind: adapters.prepare(ADAPTERS, kind, STREAMS) for kind in adapters.TARGETS}
    return {BASE: [BASE] * STREAMS, **batches}


def decode_modes(server: Server) -> dict[str, Callable[[], float]]:
    """Runs each mode once, which loads its adapters."""
    modes: dict[str, Callable[[], float]] = {}
    for kind, names in prepare_batches().items():
        modes[kind] = partial(decode_rate, server, [{"model": name} for name in names])
        modes[kind]()
    return modes


def show_decode(arguments: argparse.Namespace) -> None:
    rates: Rates = {}
    with serve(arguments.samewise) as server:
        modes = decode_modes(server)
        for _ in range(arguments.rounds or 60):
            run_round(rates, modes)
    print_shares(f"{STREAMS} different adapters", rates, LABELS)


def check_peer(ours: Server, peer: Server, choices: dict[str, Body]) -> None:
    """Its token must be among our best with the same adapter, and with no other."""
    body = {**request(8, 1), "prompt": list(range(1000, 1008))}
    best = {}
    for name in choices:
        (choice,) = complete(ours, {**body, "model": name, "logprobs": 5})["choices"]
        (best[name],) = choice["logprobs"]["top_logprobs"]
    for name, fields in choices.items():
        token = complete(peer, {**body, **fields})["choices"][0]["text"]
        if [other for other in best if token in best[other]] != [name]:
            raise SystemExit(f"The peer and samewise disagree about the adapter {name}.")


def compare(label: str, ours: Server, peer: Server, choices: dict[str, Body], rounds: int) -> None:
    batches = prepare_batches()
    check_peer(ours, peer, {names[-1]: choices[names[-1]] for names in batches.values()})
    modes = decode_modes(ours)

    print(f"| {STREAMS} different adapters | samewise | {label} | Ratio |\n|---|---|---|---|")
    for kind, names in batches.items():
        rates: Rates = {}
        theirs = partial(decode_rate, peer, [choices[name] for name in names])
        for _ in range(rounds):
            run_round(rates, {"ours": modes[kind], "theirs": theirs})
        both = f"{median(rates['ours']):.1f} | {median(rates['theirs']):.1f}"
        print(f"| {LABELS[kind]} | {both} | {median(ratios(rates, 'ours', 'theirs')):.2f}× |")
    print(flush=True)


def show_peers(arguments: argparse.Namespace) -> None:
    if not arguments.peer:
        print("No --peer is given, so there is no comparison.", file=sys.stderr)
        return

    names = [name for batch in prepare_batches().values() for name in batch if name != BASE]
    choices: dict[str, Body] = {BASE: {"lora": [{"id": 0, "scale": 0}]}}
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        flags = ["--lora-init-without-apply"]
        for index, name in enumerate(names):
            adapters.write_gguf(ADAPTERS / name, folder / name)
            flags += ["--lora", str(folder / name)]
            choices[name] = {"lora": [{"id": index, "scale": 1}]}

        ours = stack.enter_context(serve(arguments.samewise))
        commands = [[label, f"{command} {shlex.join(flags)}"] for label, command in arguments.peer]
        for other in others(commands):
            (command,) = other.generators(16, STREAMS).values()
            peer = stack.enter_context(launch(command))
            compare(other.name, ours, peer, choices, arguments.rounds or 3)


def draw_zipf(count: int, population: int) -> list[int]:
    return random.choices(range(population), [1 / (1 + i) for i in range(population)], k=count)


def show_zipf(arguments: argparse.Namespace) -> None:
    """The baseline gets the same requests, with the adapters' numbers taken modulo STREAMS."""
    names = adapters.prepare(ADAPTERS, "attention", arguments.adapters)
    flag = f"--max-cpu-loras={POOL}"
    with serve(arguments.samewise, flag) as pooled, serve(arguments.samewise, flag) as resident:
        rate(pooled, [request(ZIPF_INPUTS, max(ZIPF_OUTPUTS)) for _ in range(STREAMS)])
        bytes_before = pooled.resident_bytes()
        decode_rate(resident, [{"model": name} for name in names[:STREAMS]])
        while not pooled.metric("samewise:lora_evictions_total"):
            drawn = draw_zipf(POOL, len(names))
            rate(pooled, [{**request(1, 1), "model": names[index]} for index in drawn])
        loads_before = pooled.metric("samewise:lora_loads_total")

        rates: Rates = {}
        for _ in range(arguments.rounds or 12):
            bodies = {"resident": list[Body](), "pooled": list[Body]()}
            for index in draw_zipf(ZIPF_REQUESTS, len(names)):
                body = request(ZIPF_INPUTS, random.choice(ZIPF_OUTPUTS))
                bodies["resident"].append({**body, "model": names[index % STREAMS]})
                bodies["pooled"].append({**body, "model": names[index]})
            run_round(
                rates,
                {
                    "resident": partial(rate, resident, bodies["resident"]),
                    "pooled": partial(rate, pooled, bodies["pooled"]),
                },
            )

        labels = {
            "resident": f"{STREAMS}, all resident",
            "pooled": f"{len(names):,} through a pool of {POOL}",
        }
        print_shares("Adapters under Zipf traffic", rates, labels)
        loads = pooled.metric("samewise:lora_loads_total") - loads_before
        print(
            f"Requests that loaded an adapter: {loads / ZIPF_REQUESTS / len(rates['pooled']):.0%}"
        )
        print_memory(pooled, bytes_before)


def print_memory(server: Server, bytes_before: int) -> None:
    count, size = (server.metric(f"samewise:lora_resident{unit}") for unit in ("", "_bytes"))
    growth = server.peak_resident_bytes() - bytes_before
    print(f"In the pool: {count:.0f} adapters, {size / 1e6:.0f} MB")
    print(f"Peak resident memory, beyond that without adapters: {growth / 1e6:.0f} MB")


PARTS = {"decode": show_decode, "peers": show_peers, "zipf": show_zipf}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench.lora", description=__doc__)
    parser.add_argument("--samewise", default="build/samewise", help="the program to measure")
    parser.add_argument("--only", choices=PARTS, help="run one part")
    parser.add_argument("--rounds", type=int, help="by default 60, 3 and 12 in the three parts")
    parser.add_argument(
        "--adapters", type=int, default=1000, help="under Zipf; 4.3 MB of disk each"
    )
    parser.add_argument(
        "--peer",
        nargs=2,
        action="append",
        default=[],
        metavar=("NAME", "COMMAND"),
        help="llama.cpp's server, with {port} and {model} as in `python -m bench`",
    )
    arguments = parser.parse_args()
    if arguments.rounds is not None and arguments.rounds < 2:
        parser.error("--rounds must be at least 2")
    if arguments.adapters <= POOL:
        parser.error(f"--adapters must be more than the pool's {POOL}")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    model.prepare(MODEL)
    ADAPTERS.mkdir(exist_ok=True)
    for part in [arguments.only] if arguments.only else PARTS:
        PARTS[part](arguments)


if __name__ == "__main__":
    main()
