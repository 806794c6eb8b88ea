"""The contest in embedding: the workload of bench.encoders, with the servers among the peers."""

from collections.abc import Callable
from contextlib import closing
from functools import partial

from bench import encoder_peers, encoders
from bench.contest import Scores, Stage, hold
from bench.encoder_peers import Embedder, Vectors
from bench.peers import MEAN_POOLING, Command, Peer, samewise_command
from bench.results import LIMIT, OURS, entry
from bench.rounds import Rates

MODEL = encoders.MODELS[0]
LOWEST_COSINE = 0.999


def embed_in_turn(stage: Stage, command: Command, texts: list[str]) -> Vectors:
    return stage.run(command, partial(encoders.embed, texts=texts))


def warm_up(embedders: dict[str, Embedder], texts: list[str]) -> None:
    """Also makes sure that all of them compute the same thing."""
    wanted = embedders[OURS](texts)
    for name, embedder in embedders.items():
        if (cosine := (embedder(texts) * wanted).sum(axis=1).min()) < LOWEST_COSINE:
            raise SystemExit(f"{name} and samewise disagree, with a cosine of {cosine:.4f}.")


def contest(samewise: str, peers: list[Peer] | None, rounds: int) -> dict[str, Rates]:
    """In texts a second. With None for the peers, the libraries are left out too."""
    texts, model = encoders.make_texts(encoders.TEXTS), encoder_peers.load(MODEL)
    operations = encoders.operations_per_text(model, texts)

    def run(embedder: Embedder) -> Scores:
        return {"embedding": encoders.rate(embedder, texts)}

    def limit() -> Scores:
        return {"embedding": 1e9 * encoders.probe(samewise)["float32_gflops"] / operations}

    commands = {OURS: samewise_command(samewise, MODEL, "none", "--dtype=float32", MEAN_POOLING)}
    for peer in peers or []:
        if command := peer.embedder(MODEL):
            commands[entry(peer.name, "f32")] = command

    with closing(Stage()) as stage:
        embedders: dict[str, Embedder] = {
            name: partial(embed_in_turn, stage, each) for name, each in commands.items()
        }
        if peers is not None:
            embedders[entry(encoders.ONNX, "f32")] = encoders.with_onnx(model, MODEL)
            embedders[entry(encoders.TORCH, "f32")] = encoder_peers.with_torch(model)
        warm_up(embedders, texts[: 2 * encoder_peers.BATCH])

        runs: dict[str, Callable[[], Scores]] = {
            name: partial(run, embedder) for name, embedder in embedders.items()
        }
        return hold("32 bits", {**runs, LIMIT: limit}, rounds)
