"""The rates of every round, as they are saved, and the figures that follow from them."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import median

from bench.rounds import Rates, ratios

# Any other name among the rates is a peer's, as `entry` spells it.
OURS, LIMIT, ONE_STREAM = "samewise", "limit", "samewise, one stream"


def entry(peer: str, variant: str) -> str:
    return f"{peer}: {variant}"


def peer_of(name: str) -> str:
    return name.rpartition(": ")[0]


def variant_of(name: str) -> str:
    return name.rpartition(": ")[2]


@dataclass
class Row:
    """Whoever was dropped after the first round has one rate."""

    machine: str
    rates: Rates

    def median(self, name: str) -> float:
        return median(self.rates[name])

    def ratio_to(self, name: str) -> float:
        return median(ratios(self.rates, OURS, name))

    def was_dropped(self, name: str) -> bool:
        return len(self.rates[name]) < len(self.rates[OURS])

    def best(self, peer: str | None = None) -> str | None:
        """The fastest variant of a peer, or of all. Those that ran every round come first."""
        names = [name for name in self.rates if peer_of(name) and peer in (None, peer_of(name))]
        return max(names, key=lambda name: (len(self.rates[name]), self.median(name)), default=None)


Results = dict[str, Row]


def key(workload: str, bits: int) -> str:
    return f"{workload}/{bits}"


def peers_in(rows: list[Row]) -> list[str]:
    names = {peer_of(name) for row in rows for name in row.rates} - {""}
    return sorted(names, key=str.lower)


def load(path: Path) -> Results:
    saved = json.loads(path.read_text()) if path.exists() else {}
    return {name: Row(**row) for name, row in saved.items()}


def save(results: Results, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({name: asdict(row) for name, row in results.items()}, indent=1))
