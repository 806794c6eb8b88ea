"""Measures speculative decoding against plain decoding, on a real model with real text."""

import argparse
import inspect
import json
import textwrap
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from statistics import median

from bench.rounds import Rates, ratios, run_round
from bench.servers import Server, launch

MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
DRAFT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
RUN = 4  # tokens that must stand together in the prompt to count as copied

# From the United States' Declaration of Independence.
PROSE = (
    "We hold these truths to be self-evident, that all men are created equal, that they are "
    "endowed by their Creator with certain unalienable Rights, that among these are Life, Liberty "
    "and the pursuit of Happiness. That to secure these rights, Governments are instituted among "
    "Men, deriving their just powers from the consent of the governed, That whenever any Form of "
    "Government becomes destructive of these ends, it is the Right of the People to alter or to "
    "abolish it, and to institute new Government, laying its foundation on such principles and "
    "organizing its powers in such form, as to them shall seem most likely to effect their Safety "
    "and Happiness."
)


def editing(order: str, *functions: Callable[..., object]) -> str:
    code = "\n".join(inspect.getsource(function) for function in functions)
    return f"```python\n{code}```\n\n{order} Return the whole code."


TASKS = {
    "Rename a variable": editing("Rename `margin` to `common`.", textwrap.dedent),
    "Add type hints": editing("Add type hints.", textwrap.indent),
    "Edit prose": f"{PROSE}\n\nRepeat this text with 'people' for 'men', and modern capitals.",
    "Free: story": "Write a short story about a lighthouse keeper who finds a message.",
    "Free: explanation": "Explain to a child why the sky is blue and the sunset is red.",
}


@dataclass
class Answer:
    prompt: list[int]
    tokens: list[int]
    rate: float  # after the first token


def ask(server: Server, task: str, temperature: float, seed: int = 1) -> Answer:
    body = {"messages": [{"role": "user", "content": task}], "max_tokens": 256, "stream": True}
    body |= {"temperature": temperature, "seed": seed, "return_token_ids": True}
    answer, arrivals = Answer([], [], 0), []
    with server.open("/v1/chat/completions", body) as response:
        for chunk in (json.loads(line[5:]) for line in response if line.startswith(b"data: {")):
            answer.prompt += chunk.get("prompt_token_ids") or []
            answer.tokens += chunk["choices"][0].get("token_ids") or []
            arrivals.append(time.perf_counter())
    answer.rate = (len(answer.tokens) - 1) / (arrivals[-1] - arrivals[0])
    return answer


def runs_of(tokens: list[int], length: int) -> list[tuple[int, ...]]:
    return [tuple(tokens[i : i + length]) for i in range(len(tokens) - length + 1)]


def copied_share(answer: Answer) -> float:
    known = set(runs_of(answer.prompt, RUN))
    starts = [i for i, run in enumerate(runs_of(answer.tokens, RUN)) if run in known]
    return len({start + i for start in starts for i in range(RUN)}) / len(answer.tokens)


def loops(answer: Answer) -> bool:
    runs = runs_of(answer.tokens, 12)
    return len(set(runs)) < 0.9 * len(runs)


def drafts_of(server: Server) -> tuple[float, float]:
    names = (f"vllm:spec_decode_num_{name}_tokens_total" for name in ("draft", "accepted"))
    checked, accepted = map(server.metric, names)
    return checked, accepted


def compare(servers: dict[str, Server], name: str, arguments: argparse.Namespace) -> str:
    """Returns a row of the table."""
    plain, *others = servers
    seeds = range(1, arguments.streams + 1)
    expected: dict[int, Answer] = {}

    def rate(server: Server) -> float:
        with ThreadPoolExecutor(len(seeds)) as clients:
            task, temperature = TASKS[name], arguments.temperature
            answers = list(clients.map(lambda seed: ask(server, task, temperature, seed), seeds))
        for seed, answer in zip(seeds, answers, strict=True):
            assert expected.setdefault(seed, answer).tokens == answer.tokens, (
                "drafts changed an answer"
            )
        assert not loops(answer), "the model repeats itself, which would flatter a lookup"
        return sum(answer.rate for answer in answers)

    before = {mode: drafts_of(servers[mode]) for mode in others}
    rates: Rates = {}
    for _ in range(arguments.rounds):
        run_round(rates, {mode: partial(rate, server) for mode, server in servers.items()})

    row = [name, f"{copied_share(expected[1]):.0%}", f"{median(rates[plain]):.1f}"]
    for mode in others:
        checked, accepted = (
            now - then for now, then in zip(drafts_of(servers[mode]), before[mode], strict=True)
        )
        row += [f"{median(ratios(rates, mode, plain)):.2f}×", f"{accepted / max(checked, 1):.0%}"]
    return f"| {' | '.join(row)} |"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.speculation", description=__doc__)
    parser.add_argument("--samewise", default="build/samewise", help="the program to measure")
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--draft-model", default=DRAFT_MODEL, help="empty for none")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--streams", type=int, default=1)
    parser.add_argument("--temperature", type=float, default=0)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    arguments = parser.parse_args()

    modes = {"Plain": [], "N-gram": ["--spec-method=ngram"]}
    if arguments.draft_model:
        modes["Draft model"] = [f"--spec-model={arguments.draft_model}"]
    serve = [arguments.samewise, "serve", arguments.model, "--port", "{port}"]
    with ExitStack() as stack:
        servers = {
            mode: stack.enter_context(launch(serve + flags)) for mode, flags in modes.items()
        }
        columns = ["Task", "Copied", "Plain, tokens/s"]
        columns += [column for mode in list(modes)[1:] for column in (mode, "Accepted")]
        print(f"| {' | '.join(columns)} |", "|---" * len(columns) + "|", sep="\n")
        for name in arguments.tasks:
            print(compare(servers, name, arguments), flush=True)


if __name__ == "__main__":
    main()
