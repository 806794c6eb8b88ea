"""Runs each workload against samewise and its peers in alternation, and prints the tables.

A complete run also writes them, with their charts, into docs/performance.md.
"""

import argparse
import signal
import sys
from collections.abc import Generator
from contextlib import closing
from pathlib import Path

from bench import generation, model, peers, report, results
from bench.cache import CACHE, MODEL
from bench.limits import machine_of, probe
from bench.rounds import Rates

PAGE = Path(__file__).parent.parent / "docs/performance.md"
SAVED = CACHE / "benchmark-results.json"
WORKLOADS = [*report.TITLES, "embedding", "launch", "steadiness"]
ROUNDS, ROUNDS_ALONE = 3, 2


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    add = parser.add_argument
    add("--samewise", default="build/samewise", help="the program to measure")
    add("--bits", type=int, nargs="+", choices=report.WIDTHS, default=list(report.WIDTHS))
    add("--workloads", nargs="+", choices=WORKLOADS, default=WORKLOADS)
    add("--rounds", type=int, help=f"{ROUNDS}, or {ROUNDS_ALONE} with --alone")
    add("--alone", action="store_true", help="runs no peer, and saves only to a given --results")
    add("--results", type=Path, help=f"where new rows replace old ones; by default {SAVED}")
    add("--render", action="store_true", help="only writes the docs, from the saved results")

    add = parser.add_argument_group("peers", "One that is absent is left out.").add_argument
    add("--llama-cpp", metavar="FOLDER", help="its source, built in build/; by default on PATH")
    add("--ik-llama-cpp", metavar="FOLDER", help="its source, built in build/")
    add("--openvino", metavar="PYTHON", help="has openvino-genai and optimum-intel")
    add("--vllm", metavar="PROGRAM", help="a build for the CPU; by default on PATH")
    add(
        "--peer",
        nargs=2,
        action="append",
        default=[],
        metavar=("NAME", "COMMAND_OR_URL"),
        help="in a command, {port} is the port to serve on, {model} the model's folder, "
        "and {bits} 16, 8 or 4",
    )

    arguments = parser.parse_args()
    if arguments.rounds is None:
        arguments.rounds = ROUNDS_ALONE if arguments.alone else ROUNDS
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    if not arguments.alone or arguments.render:
        arguments.results = arguments.results or SAVED
    return arguments


def find_peers(arguments: argparse.Namespace) -> list[peers.Peer]:
    known = arguments.llama_cpp, arguments.ik_llama_cpp, arguments.openvino, arguments.vllm
    return [] if arguments.alone else [*peers.installed(*known), *peers.others(arguments.peer)]


def measure(arguments: argparse.Namespace) -> Generator[tuple[int, dict[str, Rates]], None, None]:
    """Yields the bits and the rates of each contest."""
    field = generation.Field(arguments.samewise, find_peers(arguments), arguments.rounds)
    for bits in arguments.bits:
        for rates in generation.throughputs(field, bits, arguments.workloads):
            yield bits, rates

    if "launch" in arguments.workloads and 16 in arguments.bits:
        yield 16, generation.launches(field)
    if "steadiness" in arguments.workloads and 16 in arguments.bits:
        yield 16, generation.steadiness(field)
    if "embedding" in arguments.workloads:
        from bench import embedding  # whose libraries take many seconds to import

        rivals = None if arguments.alone else field.peers
        yield 32, embedding.contest(field.samewise, rivals, field.rounds)


def is_complete(arguments: argparse.Namespace) -> bool:
    has_all = {*arguments.bits, *arguments.workloads} == {*report.WIDTHS, *WORKLOADS}
    return has_all and arguments.rounds >= ROUNDS and not arguments.alone


def main() -> None:
    arguments = parse_arguments()
    saved = results.load(arguments.results) if arguments.results else {}
    if arguments.render:
        if not saved:
            raise SystemExit(f"{arguments.results} has no results.")
        report.write(saved, PAGE)
        return

    # A paused server would otherwise outlive us.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    model.prepare(MODEL)
    machine = machine_of(probe(arguments.samewise))
    fresh: results.Results = {}
    with closing(measure(arguments)) as contests:
        for bits, found in contests:
            for workload, rates in found.items():
                fresh[results.key(workload, bits)] = results.Row(machine, rates)
            if arguments.results:
                results.save(saved | fresh, arguments.results)

    print(report.markdown(fresh))
    if is_complete(arguments):
        report.write(fresh, PAGE)


if __name__ == "__main__":
    main()
