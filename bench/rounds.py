"""Runs what is to be compared in rounds, since a shared machine's speed drifts."""

import random
import sys
from collections.abc import Callable

Rates = dict[str, list[float]]


def run_round(rates: Rates, modes: dict[str, Callable[[], float]]) -> None:
    for name in random.sample(list(modes), len(modes)):
        rates.setdefault(name, []).append(modes[name]())
    print({name: round(rates[name][-1], 1) for name in modes}, file=sys.stderr)


def ratios(rates: Rates, name: str, baseline: str) -> list[float]:
    """Within each round."""
    return [a / b for a, b in zip(rates[name], rates[baseline], strict=True)]
