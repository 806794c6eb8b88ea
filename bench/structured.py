"""Measures what a JSON Schema costs, against free answers of the same lengths."""

import argparse
import itertools
import json
import time
from concurrent.futures import ThreadPoolExecutor
from statistics import median, quantiles

from bench.model import CHAT_MODEL
from bench.rounds import Rates, ratios, run_round
from bench.servers import Server, launch
from bench.workloads import STREAMS

TOKENS = 96
PROMPT = "Describe three books and their authors, as JSON."
BOOK = {
    "type": "object",
    "properties": {
        "title": {"type": "string", "maxLength": 60},
        "author": {"type": "string"},
        "published": {"type": "string", "format": "date"},
        "pages": {"type": "integer", "minimum": 1, "maximum": 2000},
        "genre": {"enum": ["novel", "poetry", "history", "science"]},
        "summary": {"type": "string"},
    },
    "required": ["title", "author", "published", "pages", "genre"],
    "additionalProperties": False,
}
titles = itertools.count()


def form(is_new: bool) -> dict[str, object]:
    """A new title makes a grammar that no cache has. Its answers never end within TOKENS."""
    title = str(next(titles)) if is_new else "books"
    schema = {"title": title, "type": "array", "items": BOOK, "minItems": 9}
    return {"structured_outputs": {"json": schema}}


def rate(server: Server, forms: list[dict[str, object]]) -> float:
    def complete(seed: int) -> None:
        body = {"prompt": PROMPT, "max_tokens": TOKENS, "temperature": 0.7, "seed": seed}
        with server.open("/v1/completions", body | forms[seed]) as response:
            assert json.load(response)["usage"]["completion_tokens"] == TOKENS

    start = time.perf_counter()
    with ThreadPoolExecutor(len(forms)) as clients:
        list(clients.map(complete, range(len(forms))))
    return TOKENS * len(forms) / (time.perf_counter() - start)


def compare(server: Server, streams: int, rounds: int) -> None:
    modes = {
        "Free": lambda: rate(server, [{"ignore_eos": True}] * streams),
        "One schema": lambda: rate(server, [form(is_new=False)] * streams),
        "New schemas": lambda: rate(server, [form(is_new=True) for _ in range(streams)]),
    }
    modes["One schema"]()
    rates: Rates = {}
    for _ in range(rounds):
        run_round(rates, modes)

    row = [str(streams), f"{median(rates['Free']):.1f}"]
    for mode in list(modes)[1:]:
        low, middle, high = quantiles(ratios(rates, mode, "Free"))
        row.append(f"{middle:.1%} ({low:.1%} to {high:.1%})")
    print(f"| {' | '.join(row)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.structured", description=__doc__)
    parser.add_argument("--samewise", default="build/samewise", help="the program to measure")
    parser.add_argument("--model", default=CHAT_MODEL)
    parser.add_argument("--rounds", type=int, default=15)
    arguments, flags = parser.parse_known_args()

    print("| Streams | Free, tokens/s | One schema | A new one each |\n|---|---|---|---|")
    serve = [arguments.samewise, "serve", arguments.model, "--port", "{port}", *flags]
    with launch(serve) as server:
        for streams in 1, STREAMS:
            compare(server, streams, arguments.rounds)


if __name__ == "__main__":
    main()
