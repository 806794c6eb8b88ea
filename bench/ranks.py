"""Measures two ranks with a thread each, beside one process with two threads."""

import argparse
import os
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import median, quantiles

from bench import model
from bench.cache import MODEL
from bench.rounds import Rates, ratios, run_round
from bench.servers import Server, launch
from bench.workloads import STREAMS, seconds_for

ALONE = "One process"
LAYOUTS = {
    ALONE: ["--threads=2"],
    "TP 2": ["--threads=1", "--tensor-parallel-size=2"],
    "PP 2": ["--threads=1", "--pipeline-parallel-size=2"],
}

# Streams, and the tokens in and out of each. Rounds are short, since a shared machine drifts.
WORKLOADS = {"Decode": (1, 1, 16), "Prefill": (1, 256, 1), f"{STREAMS} streams": (STREAMS, 1, 12)}
PULSE_SECONDS = 1.2  # after which /metrics has heard from every rank
IDLE_SECONDS = 20


def rate(server: Server, streams: int, inputs: int, outputs: int) -> float:
    return streams * (inputs + outputs - 1) / seconds_for(server, streams, inputs, outputs)


def show_speed(servers: dict[str, Server], rounds: int) -> None:
    print(f"| Tokens/s | {' | '.join(servers)} |\n|---|{'---|' * len(servers)}")
    for workload, sizes in WORKLOADS.items():
        rates: Rates = {}
        for _ in range(rounds):
            run_round(rates, {name: partial(rate, one, *sizes) for name, one in servers.items()})
        cells = [f"{median(rates[ALONE]):.1f}"]
        for name in list(servers)[1:]:
            low, middle, high = quantiles(ratios(rates, name, ALONE), method="inclusive")
            cells.append(f"{median(rates[name]):.1f} ({middle:.0%}; {low:.0%} to {high:.0%})")
        print(f"| {workload} | {' | '.join(cells)} |", flush=True)


def children_of(pid: int) -> list[int]:
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    return [int(child) for path in lists for child in path.read_text().split()]


def ranks_of(server: Server) -> list[int]:
    assert server.pid
    (launcher,) = children_of(server.pid)
    return children_of(launcher)


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def traffic(server: Server) -> tuple[float, float]:
    time.sleep(PULSE_SECONDS)
    return server.metric("samewise:rank_bytes_total"), server.metric("samewise:rank_messages_total")


def show_costs(servers: dict[str, Server]) -> None:
    print("\n| | Largest rank's peak memory | Idle, of a core | Bytes a token | Messages a token |")
    print("|---|---|---|---|---|")
    whole = servers[ALONE].peak_resident_bytes()
    for name, server in list(servers.items())[1:]:
        ranks = ranks_of(server)
        peak = max(Server(server.url, rank).peak_resident_bytes() for rank in ranks)
        before = traffic(server)
        seconds_for(server, 1, 1, 32)
        size, count = ((b - a) / 32 for a, b in zip(before, traffic(server), strict=True))

        used = [cpu_seconds(rank) for rank in ranks]
        time.sleep(IDLE_SECONDS)
        idle = max(cpu_seconds(rank) - start for rank, start in zip(ranks, used, strict=True))
        memory = f"{peak / 1e6:.0f} MB ({peak / whole:.0%})"
        print(f"| {name} | {memory} | {idle / IDLE_SECONDS:.2%} | {size:,.0f} | {count:.0f} |")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.ranks", description=__doc__)
    parser.add_argument("--samewise", default="build/samewise", help="the program to measure")
    parser.add_argument("--rounds", type=int, default=15)
    arguments = parser.parse_args()

    model.prepare(MODEL)
    command = [arguments.samewise, "serve", str(MODEL), "--port={port}"]
    command += ["--no-enable-prefix-caching", "--kv-cache-memory-bytes=500M"]
    with ExitStack() as stack:
        servers = {
            name: stack.enter_context(launch(command + flags)) for name, flags in LAYOUTS.items()
        }
        show_speed(servers, arguments.rounds)
        show_costs(servers)


if __name__ == "__main__":
    main()
