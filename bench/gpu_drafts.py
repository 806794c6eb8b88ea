"""Measures what checking drafts costs on a GPU, with Llama-3.1-8B's shape. The weights are random,
so answers are held to one token, for drafts that are all right, or drawn, for none."""

import argparse
import json
import random
import tempfile
from functools import partial
from pathlib import Path

from bench.gpu import CONFIG, VOCAB, measure, serve
from bench.servers import Server

CASES = [(1, 128), (1, 8192), (8, 128), (64, 128)]
LLAMA_1B = {"num_hidden_layers": 16, "hidden_size": 2048, "intermediate_size": 8192}
REPEATING: dict[str, object] = {"temperature": 0, "allowed_token_ids": [5]}
DRAWN: dict[str, object] = {"temperature": 2, "allowed_token_ids": list(range(200))}


def ask(server: Server, form: dict[str, object], streams: int, length: int, tokens: int) -> None:
    prompts = [random.choices(range(VOCAB), k=length - 32) + [5] * 32 for _ in range(streams)]
    body = {"prompt": prompts, "max_tokens": tokens, "ignore_eos": True, **form}
    with server.open("/v1/completions", body) as response:
        assert json.load(response)["usage"]["completion_tokens"] == streams * tokens


def rates_of(flags: str, *forms: dict[str, object]) -> list[list[float]]:
    with serve(flags) as server:
        return [
            [measure(partial(ask, server, f), *case, rounds=3) for case in CASES] for f in forms
        ]


def show(label: str, rates: list[float], plain: list[float]) -> None:
    cells = [f"{rate / base:.2f}x" for rate, base in zip(rates, plain, strict=True)]
    print(f"| {label} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--flags", default="", help="for samewise")
    flags = parser.parse_args().flags

    repeating, drawn = rates_of(flags, REPEATING, DRAWN)
    print("| Streams x prompt |", " | ".join(f"{a} x {b}" for a, b in CASES), "|")
    print("| Tokens/s without drafts |", " | ".join(f"{rate:,.0f}" for rate in repeating), "|")
    ngram = f"{flags} --spec-method ngram"
    for count in 1, 7:
        (rates,) = rates_of(f"{ngram} --spec-tokens {count} -sc.back_off false", REPEATING)
        show(f"Always {count}, all right", rates, repeating)
    right, wrong = rates_of(ngram, REPEATING, DRAWN)
    show("As many as pay, all right", right, repeating)
    show("As many as pay, none right", wrong, drawn)
    with tempfile.TemporaryDirectory() as small:
        (Path(small) / "config.json").write_text(json.dumps(CONFIG | LLAMA_1B))
        (rates,) = rates_of(f"{flags} --spec-model {small}", REPEATING)
    show("From a model of 1B, all right", rates, repeating)


if __name__ == "__main__":
    main()
