"""Measures a prefill server and a decode server on a core each: how fast a prompt passes between
them, and how steadily the second streams meanwhile, beside one server on both cores."""

import argparse
import os
import subprocess
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import pairwise
from statistics import median, quantiles

from bench import model
from bench.cache import MODEL
from bench.rounds import Rates, ratios, run_round
from bench.servers import Server, free_port, launch
from bench.workloads import request, seconds_for

CORES = [str(core) for core in sorted(os.sched_getaffinity(0))[:2]]
PROMPT_TOKENS = 2000
PIECE_BYTES = 256 << 10
STREAMS = 8
QUIET_SECONDS = 15


def command(samewise: str, cores: list[str], *flags: str) -> list[str]:
    pinned = ["taskset", "-c", ",".join(cores), samewise, "serve", str(MODEL)]
    return [*pinned, "--port={port}", f"--threads={len(cores)}", *flags]


@contextmanager
def launch_pair(samewise: str) -> Iterator[Server]:
    """Gives the decode server, which keeps no prefix and computes no prompt."""
    with launch(command(samewise, CORES[:1], "--kv-transfer-config.kv_role=kv_producer")) as first:
        flags = [f"--prefill-url={first.url}", "--no-enable-prefix-caching"]
        flags.append("--kv-transfer-config.kv_load_failure_policy=fail")
        with launch(command(samewise, CORES[1:], *flags)) as second:
            yield second


def raw_rate() -> float:
    """Megabytes a second from UCX's own benchmark, with our transport and size of message."""
    options = ["ucx_perftest", "-p", free_port(), "-t", "ucp_am_bw", "-s", str(PIECE_BYTES)]
    options += ["-n", "1000", "-w", "100", "-e", "-f", "-v"]
    env = {"UCX_NET_DEVICES": "lo", **os.environ}
    with subprocess.Popen([*options, "-c", CORES[1]], env=env, stdout=subprocess.DEVNULL):
        time.sleep(0.5)
        report = subprocess.check_output([*options, "-c", CORES[0], "127.0.0.1"], env=env)
    messages_a_second = float(report.splitlines()[-1].split(b",")[-1])
    return messages_a_second * PIECE_BYTES / 1e6


def transfer_rate(decode: Server, body: dict[str, object]) -> float:
    names = "vllm:nixl_bytes_transferred_sum", "vllm:nixl_xfer_time_seconds_sum"
    before = [decode.metric(name) for name in names]
    for _ in range(5):
        with decode.open("/v1/completions", body) as response:
            response.read()
    size, seconds = (decode.metric(name) - start for name, start in zip(names, before, strict=True))
    return size / seconds / 1e6


def show_bandwidth(arguments: argparse.Namespace) -> None:
    rates: Rates = {}
    body = request(PROMPT_TOKENS, 1)
    with launch_pair(arguments.samewise) as decode:
        transfer_rate(decode, body)
        for _ in range(arguments.rounds or 15):
            run_round(rates, {"raw": raw_rate, "ours": lambda: transfer_rate(decode, body)})
    low, middle, high = quantiles(ratios(rates, "ours", "raw"), method="inclusive")
    print(f"A transfer: {median(rates['ours']):,.0f} MB/s. Raw: {median(rates['raw']):,.0f} MB/s.")
    print(f"Share: {middle:.0%}, with quartiles {low:.0%} and {high:.0%}\n", flush=True)


def follow(server: Server, running: threading.Barrier, done: threading.Event) -> list[float]:
    arrivals = []
    with server.open("/v1/completions", {**request(16, 20000), "stream": True}) as response:
        for _ in (line for line in response if line.startswith(b"data:")):
            arrivals.append(time.perf_counter())
            if len(arrivals) == 2:
                running.wait()
            if done.is_set():
                break
    return arrivals


def show_streams(label: str, server: Server, rounds: int) -> None:
    """Quiet spells alternate with spells in which a long prompt is read."""
    running, done = threading.Barrier(STREAMS + 1, timeout=600), threading.Event()
    with ThreadPoolExecutor(STREAMS) as clients:
        streams = [clients.submit(follow, server, running, done) for _ in range(STREAMS)]
        try:
            running.wait()
            marks = [time.perf_counter()]
            for _ in range(rounds):
                time.sleep(QUIET_SECONDS)
                marks.append(time.perf_counter())
                seconds_for(server, 1, PROMPT_TOKENS, 1)
                time.sleep(0.1)  # for the tokens of the same step
                marks.append(time.perf_counter())
        finally:
            done.set()

    pairs = [pair for stream in streams for pair in pairwise(stream.result())]
    spells = list(pairwise(marks))
    quiet, busy = (
        [b - a for start, end in spells[first::2] for a, b in pairs if start < b <= end]
        for first in (0, 1)
    )
    calm, worst = (1000 * quantiles(gaps, n=100, method="inclusive")[98] for gaps in (quiet, busy))
    seconds = sum(end - start for start, end in spells[1::2])
    rates = f"{len(quiet) / QUIET_SECONDS / rounds:.1f} | {len(busy) / seconds:.1f}"
    gaps = f"{calm:.0f} ms | {worst:.0f} ms ({worst / calm:.2f}×)"
    print(f"| {label} | {gaps} | {rates} | {rounds * PROMPT_TOKENS / seconds:.0f} |", flush=True)


def show_latency(arguments: argparse.Namespace) -> None:
    print("| | p99 gap, quiet | Busy | Tokens/s out, quiet | Busy | Prompt tokens/s |")
    print("|---|---|---|---|---|---|")
    with launch_pair(arguments.samewise) as decode:
        show_streams("Prefill and decode apart", decode, arguments.rounds or 4)
    with launch(command(arguments.samewise, CORES)) as server:
        show_streams("One server", server, arguments.rounds or 4)


PARTS = {"bandwidth": show_bandwidth, "latency": show_latency}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.transfer", description=__doc__)
    parser.add_argument("--samewise", default="build/samewise", help="the program to measure")
    parser.add_argument("--only", choices=PARTS)
    parser.add_argument("--rounds", type=int)
    arguments = parser.parse_args()

    model.prepare(MODEL)
    for name in [arguments.only] if arguments.only else PARTS:
        PARTS[name](arguments)


if __name__ == "__main__":
    main()
