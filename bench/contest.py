"""Alternates samewise, the peers and the probe, and spends no time on peers that cannot win."""

import random
import shlex
import sys
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from http.client import HTTPException
from typing import TypeVar

from bench.results import peer_of
from bench.rounds import Rates
from bench.servers import Server, launch

# To go on after the first round, a variant needs these shares of the fastest rate: of all the
# peers', and of its own peer's.
OF_THE_BEST, OF_ITS_SIBLINGS = 0.6, 0.85

Scores = dict[str, float]  # a rate for each workload that one run measures
Result = TypeVar("Result")


def contenders(rates: Rates) -> set[str]:
    first = {name: rounds[0] for name, rounds in rates.items() if peer_of(name)}

    def may_win(name: str) -> bool:
        siblings = [rate for other, rate in first.items() if peer_of(other) == peer_of(name)]
        needed = max(OF_THE_BEST * max(first.values()), OF_ITS_SIBLINGS * max(siblings))
        return first[name] >= needed

    return {name for name in rates if name not in first or may_win(name)}


def hold(title: str, runs: dict[str, Callable[[], Scores]], rounds: int) -> dict[str, Rates]:
    """Gives the rates of each workload."""
    rates: dict[str, Rates] = {}
    names = list(runs)
    for _ in range(rounds):
        for name in random.sample(names, len(names)):
            for workload, rate in runs[name]().items():
                rates.setdefault(workload, {}).setdefault(name, []).append(rate)

        for workload, found in rates.items():
            latest = {name: round(found[name][-1], 2) for name in names if name in found}
            print(title, workload, latest, file=sys.stderr)
        names = [name for name in names if any(name in contenders(r) for r in rates.values())]
    return rates


def in_turn(server: Server, work: Callable[[Server], Result]) -> Result:
    server.resume()
    try:
        return work(server)
    finally:
        server.pause()


class Stage:
    """The servers that are alive, each paused but for its turn."""

    def __init__(self) -> None:
        self.alive: dict[tuple[str, ...], tuple[Server, ExitStack]] = {}

    def server(self, command: list[str]) -> Server:
        if tuple(command) not in self.alive:
            stack = ExitStack()
            server = stack.enter_context(launch(command))
            server.pause()
            self.alive[tuple(command)] = server, stack
        return self.alive[tuple(command)][0]

    def run(self, command: list[str], work: Callable[[Server], Result]) -> Result:
        """A server that fails gets one new start, so that it does not cost the whole run."""
        server = self.server(command)
        try:
            return in_turn(server, work)
        except (OSError, HTTPException) as failure:
            print(f"Starting again, after {failure!r}: {shlex.join(command)}", file=sys.stderr)
        self.alive.pop(tuple(command))[1].close()
        in_turn(self.server(command), work)  # as a warm-up
        return in_turn(self.server(command), work)

    def keep_only(self, commands: Iterable[list[str]]) -> None:
        for command in self.alive.keys() - set(map(tuple, commands)):
            self.alive.pop(command)[1].close()

    def close(self) -> None:
        self.keep_only([])
