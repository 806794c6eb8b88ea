"""Alternates samewise, its peers and a probe of the limits, and prints the medians."""

import argparse
import json
import os
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from bench import model, workloads
from bench.servers import Server, launch

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "samewise"
CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("--samewise", default="build/samewise", help="the program to measure")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument(
        "--peer",
        nargs=2,
        action="append",
        default=[],
        metavar=("NAME", "COMMAND_OR_URL"),
        help="in a command, {port} is the port to serve on, and {model} the model's folder",
    )
    return parser.parse_args()


def start_peers(stack: ExitStack, peers: list[list[str]], folder: Path) -> dict[str, Server]:
    started = {}
    for name, target in peers:
        command = [word.replace("{model}", str(folder)) for word in shlex.split(target)]
        if target.startswith(("http://", "https://")) and Server(target).is_ready():
            started[name] = Server(target)
        elif shutil.which(command[0]):
            started[name] = stack.enter_context(launch(command))
        else:
            print(f"{name} is left out: {command[0]} is absent", file=sys.stderr)
    return started


def probe(samewise: str) -> tuple[str, workloads.Limits]:
    found = json.loads(subprocess.check_output([samewise, "bench", "limits", "--json"]))
    peak = max(found["float32_gflops"], found["bfloat16_gflops"])
    machine = f"{found['cpu']}, {found['threads']} threads, {found['kernels']} kernels"
    return machine, workloads.Limits(found["memory_gb_per_second"], peak)


def compare(samewise: str, ours: Server, peers: dict[str, Server], rounds: int) -> None:
    """Ratios are taken within a round, since a shared machine's speed drifts."""
    for server in ours, *peers.values():
        workloads.seconds_for(server, workloads.STREAMS, 32, 4)

    columns = ["Tokens/s", "samewise", "Limit", *peers]
    rows = [columns, ["---"] * len(columns)]
    for workload in workloads.THROUGHPUTS:
        rates: dict[str, list[float]] = {name: [] for name in columns[1:]}
        for _ in range(rounds):
            machine, limits = probe(samewise)
            rates["Limit"].append(workload.limit(limits))
            for name, server in {"samewise": ours, **peers}.items():
                rates[name].append(workload.measure(server))
            print(workload.name, {k: round(v[-1], 1) for k, v in rates.items()}, file=sys.stderr)

        row = [workload.name, f"{median(rates['samewise']):.1f}"]
        for name in columns[2:]:
            ratio = median(a / b for a, b in zip(rates["samewise"], rates[name], strict=True))
            shown = f"{ratio:.0%}" if name == "Limit" else f"{ratio:.2f}×"
            row.append(f"{median(rates[name]):.1f} ({shown})")
        rows.append(row)
    print(machine, "", *(f"| {' | '.join(row)} |" for row in rows), "", sep="\n")


def main() -> None:
    arguments = parse_arguments()
    folder = CACHE / "benchmark-model"
    model.prepare(folder)

    def serve(name: Path | str) -> list[str]:
        return [arguments.samewise, "serve", str(name), "--port", "{port}"]

    with ExitStack() as stack:
        ours = stack.enter_context(launch(serve(folder)))
        peers = start_peers(stack, arguments.peer, folder)
        compare(arguments.samewise, ours, peers, arguments.rounds)

    with launch(serve(folder)) as server:
        gap = workloads.gap_beside_a_long_prompt(server)
        print(f"p99 gap between tokens beside a long prompt: {1e3 * gap:.0f} ms")
        print(f"Memory beyond weights and KV: {workloads.memory_overhead(server) / 1e6:.0f} MB")

    # The first launch may download, and fills the page cache.
    _, *launches = (
        workloads.seconds_to_first_token(serve(CHAT_MODEL)) for _ in range(1 + arguments.rounds)
    )
    print(f"From launch to the first token: {median(launches):.2f} s")


if __name__ == "__main__":
    main()
