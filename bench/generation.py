"""The contests in generating text: what each one times, its limit, and who takes part."""

from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial

from bench import model, workloads
from bench.cache import MODEL
from bench.contest import Scores, Stage, hold
from bench.limits import Limits, probe
from bench.peers import METHODS, Command, LlamaCpp, Peer, samewise_command
from bench.results import LIMIT, ONE_STREAM, OURS, Row, entry, peer_of
from bench.rounds import Rates
from bench.servers import Server, launch
from bench.workloads import DECODED, LONG_PROMPT, SERVING, SHORT_PROMPT, STREAMS

# For one token of a medium and of a long prompt, and for the whole serving workload.
PREFILL_GFLOP, LONG_PREFILL_GFLOP, SERVING_GFLOP = 0.738, 0.892, 9390


@dataclass
class Trial:
    """`measure` and `limit` give a rate for each of the workloads."""

    workloads: list[str]
    streams: int
    measure: Callable[[Server], list[float]]
    limit: Callable[[Limits], list[float]]
    # A slow trial takes from each peer only the variants that won these earlier workloads.
    heats: tuple[str, ...] = ()


def decoding(workload: str, streams: int) -> Trial:
    return Trial(
        [workload],
        streams,
        lambda server: [workloads.decode_rate(server, streams)],
        lambda limits: [limits.decode_rate(streams, SHORT_PROMPT + DECODED // 2)],
    )


TRIALS = [
    decoding("decode", 1),
    Trial(
        ["prefill"],
        1,
        lambda server: [workloads.prefill_rate(server)],
        lambda limits: [limits.gigaflops / PREFILL_GFLOP],
    ),
    Trial(
        ["long-prefill", "long-decode"],
        1,
        lambda server: list(workloads.long_rates(server)),
        lambda limits: [
            limits.gigaflops / LONG_PREFILL_GFLOP,
            limits.decode_rate(1, LONG_PROMPT + DECODED // 2),
        ],
    ),
    decoding("4-streams", 4),
    decoding("16-streams", STREAMS),
    Trial(
        ["serving"],
        STREAMS,
        lambda server: [workloads.serving_rate(server)],
        lambda limits: [sum(outputs for _, outputs in SERVING) * limits.gigaflops / SERVING_GFLOP],
        heats=("prefill", "16-streams"),
    ),
]


@dataclass
class Field:
    """Who is measured, and how often."""

    samewise: str
    peers: list[Peer]
    rounds: int

    def ours(self, bits: int) -> Command:
        return samewise_command(self.samewise, MODEL, METHODS[bits])

    def commands(self, bits: int, streams: int) -> dict[str, Command]:
        theirs = {
            entry(peer.name, variant): command
            for peer in self.peers
            for variant, command in peer.generators(bits, streams).items()
        }
        return {OURS: self.ours(bits), **theirs}


def qualified(names: list[str], trial: Trial, earlier: dict[str, Rates]) -> list[str]:
    if not trial.heats or not all(heat in earlier for heat in trial.heats):
        return names
    heats = [Row("", earlier[heat]) for heat in trial.heats]
    winners = {heat.best(peer_of(name)) for heat in heats for name in names}
    return [name for name in names if name == OURS or name in winners]


def runs_of(
    trial: Trial, stage: Stage, commands: dict[str, Command]
) -> dict[str, Callable[[], Scores]]:
    def run(command: Command, measure: Callable[[Server], list[float]]) -> Scores:
        return dict(zip(trial.workloads, stage.run(command, measure), strict=True))

    runs: dict[str, Callable[[], Scores]] = {
        name: partial(run, command, trial.measure) for name, command in commands.items()
    }
    if trial.workloads == ["4-streams"]:
        runs[ONE_STREAM] = partial(run, commands[OURS], decoding("decode", 1).measure)
    return runs


def limits_of(trial: Trial, samewise: str, bits: int, weight_bytes: int) -> Scores:
    limits = Limits.of(probe(samewise), bits, weight_bytes)
    return dict(zip(trial.workloads, trial.limit(limits), strict=True))


def throughputs(field: Field, bits: int, wanted: list[str]) -> Iterator[dict[str, Rates]]:
    """Yields after each trial."""
    earlier: dict[str, Rates] = {}
    warm: set[tuple[str, int]] = set()
    with closing(Stage()) as stage:
        for trial in (trial for trial in TRIALS if set(trial.workloads) & set(wanted)):
            commands = field.commands(bits, trial.streams)
            stage.keep_only(commands.values())
            names = qualified(list(commands), trial, earlier)
            commands = {name: commands[name] for name in names}
            warm_up = partial(
                workloads.seconds_for, streams=trial.streams, inputs=256 // trial.streams, outputs=4
            )
            for name in (name for name in commands if (name, trial.streams) not in warm):
                stage.run(commands[name], warm_up)
                warm.add((name, trial.streams))

            runs = runs_of(trial, stage, commands)
            weight_bytes = stage.server(commands[OURS]).weight_bytes()
            runs[LIMIT] = partial(limits_of, trial, field.samewise, bits, weight_bytes)
            rates = hold(f"{bits} bits", runs, field.rounds)
            earlier |= rates
            yield rates


def launches(field: Field) -> dict[str, Rates]:
    """In gigabytes of checkpoint a second, so that more is better here too."""

    def run(command: Command) -> Scores:
        return {"launch": model.WEIGHT_BYTES / 1e9 / workloads.seconds_to_first_token(command)}

    commands = {OURS: field.ours(16)}
    for peer in (peer for peer in field.peers if type(peer) is LlamaCpp):
        commands[entry(peer.name, "bf16")] = peer.generators(16, 1)["bf16"]
    for command in commands.values():
        run(command)  # fills the page cache
    return hold("16 bits", {name: partial(run, commands[name]) for name in commands}, field.rounds)


def steadiness(field: Field) -> dict[str, Rates]:
    """Of samewise alone, once: seconds, and bytes."""
    with launch(field.ours(16)) as server:
        gap = workloads.gap_beside_a_long_prompt(server)
        return {"gap": {OURS: [gap]}, "memory": {OURS: [workloads.memory_overhead(server)]}}
