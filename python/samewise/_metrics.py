"""The server's metrics, as vLLM's get_metrics gives them."""

import re
from dataclasses import dataclass

SAMPLE = re.compile(r"[\w:]+\{(.*)\} (\S+)")
LABEL = re.compile(r'(\w+)="((?:[^"\\]|\\.)*)"')


@dataclass
class Metric:
    name: str
    labels: dict[str, str]


@dataclass
class Counter(Metric):
    value: float


@dataclass
class Gauge(Metric):
    value: float


@dataclass
class Vector(Metric):
    """Counters by position."""

    values: list[int]


@dataclass
class Histogram(Metric):
    """`buckets` has the count up to each bound."""

    count: int
    sum: float
    buckets: dict[str, int]


def _read_labels(text: str) -> dict[str, str]:
    return {key: re.sub(r"\\(.)", r"\1", value) for key, value in LABEL.findall(text)}


def _read_family(family: str) -> list[Metric]:
    heading, *lines = family.split("\n")
    name, kind = heading.split()
    matches = filter(None, map(SAMPLE.fullmatch, lines))
    samples = [(_read_labels(found[1]), float(found[2])) for found in matches]
    if kind == "histogram":
        *buckets, (labels, count), (_, total) = samples
        counts = {bound["le"]: int(value) for bound, value in buckets}
        return [Histogram(name, labels, int(count), total, counts)]
    if kind == "gauge":
        return [Gauge(name, labels, value) for labels, value in samples]

    name = name.removesuffix("_total")
    if samples[0][0].pop("position", None):
        return [Vector(name, samples[0][0], [int(value) for _, value in samples])]
    return [
        Counter(name, labels, int(value) if value.is_integer() else value)
        for labels, value in samples
    ]


def read(text: str) -> list[Metric]:
    return [metric for family in text.split("\n# TYPE ")[1:] for metric in _read_family(family)]
