"""Measures what sampling costs against greedy decoding, with 16 streams."""

import argparse
import json
import random
import time
from statistics import quantiles

from bench import model
from bench.cache import MODEL
from bench.servers import Server, launch
from bench.workloads import STREAMS

TOKENS = 12
PENALTIES = {"repetition_penalty": 1.1, "frequency_penalty": 0.3, "presence_penalty": 0.3}
MODES: dict[str, dict[str, float]] = {
    "Greedy": {"temperature": 0},
    "top_p 0.9, penalties": {"temperature": 1, "top_p": 0.9, **PENALTIES},
    "top_k 20, top_p 0.8, penalties": {"temperature": 0.7, "top_k": 20, "top_p": 0.8, **PENALTIES},
}


def rate(server: Server, fields: dict[str, float]) -> float:
    """Prompts of one token make every step a decode step."""
    prompts = [[random.randrange(model.FIRST_WORD, model.VOCAB)] for _ in range(STREAMS)]
    body = {"prompt": prompts, "max_tokens": TOKENS, "ignore_eos": True, **fields}
    start = time.perf_counter()
    with server.open("/v1/completions", body) as response:
        tokens: int = json.load(response)["usage"]["completion_tokens"]
    return tokens / (time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.sampling", description=__doc__)
    parser.add_argument("--samewise", default="build/samewise", help="the program to measure")
    parser.add_argument("--rounds", type=int, default=100)
    arguments = parser.parse_args()
    model.prepare(MODEL)

    # The difference is smaller than a shared machine's drift, so rounds are many and short.
    rates: dict[str, list[float]] = {name: [] for name in MODES}
    with launch([arguments.samewise, "serve", str(MODEL), "--port", "{port}"]) as server:
        rate(server, MODES["Greedy"])
        for _ in range(arguments.rounds):
            for name in random.sample(list(MODES), len(MODES)):
                rates[name].append(rate(server, MODES[name]))

    print("| Sampling | Tokens/s | Share of greedy's | Quartiles |\n|---|---|---|---|")
    for name, measured in rates.items():
        low, middle, high = quantiles(a / b for a, b in zip(measured, rates["Greedy"], strict=True))
        print(f"| {name} | {quantiles(measured)[1]:.1f} | {middle:.1%} | {low:.1%} to {high:.1%} |")


if __name__ == "__main__":
    main()
