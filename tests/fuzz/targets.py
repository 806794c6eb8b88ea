"""The fuzz targets, and the inputs that each starts from."""

import shutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from fuzz import seeds_files, seeds_flags, seeds_media, seeds_peers, seeds_text, seeds_tokens

ROOT = Path(__file__).parents[2]
REGRESSIONS = Path(__file__).with_name("regressions")


@dataclass
class Target:
    # Gets a folder for any model that the target needs.
    seeds: Callable[[Path], Iterable[bytes]]
    sources: list[str]  # of the parser, as patterns under src/
    max_size: int = 4096

    def files(self) -> list[Path]:
        return [path for pattern in self.sources for path in ROOT.glob(f"src/{pattern}.c")]


PICKLE_SOURCES = [f"checkpoint/{name}" for name in ("pickle", "state_dict", "torch_*", "zip")]
FOLDER_SOURCES = [f"checkpoint/{name}" for name in ("modules", "sentence_files")]
MEDIA_SOURCES = [f"media/{name}" for name in ("image*", "sound_framing", "mixer")]
TARGETS = {
    "checkpoint": Target(seeds_files.checkpoint, ["checkpoint/*", "models/*"], 20000),
    "pickle": Target(seeds_files.pickle, PICKLE_SOURCES),
    "folder": Target(seeds_files.folder, FOLDER_SOURCES),
    "sentencepiece": Target(seeds_tokens.sentencepiece, ["text/tokenizer/*"], 8192),
    "tokenizer": Target(seeds_tokens.tokenizer, ["text/tokenizer/*"]),
    "jinja": Target(seeds_text.jinja, ["text/template/*"], 2048),
    "grammar": Target(seeds_text.grammar, ["text/grammar/*"], 512),
    "schema": Target(seeds_text.schema, ["text/schema/*"], 2048),
    "reply": Target(seeds_text.reply, ["text/reply/*"], 2048),
    "media": Target(seeds_media.media, MEDIA_SOURCES),
    "flags": Target(seeds_flags.flags, ["flags/*"], 1024),
    "requests": Target(seeds_peers.requests, ["api/**/*", "server/request"]),
    "handshake": Target(seeds_peers.handshake, ["transfer/*"], 2048),
}


def write_inputs(name: str, folder: Path) -> dict[str, str]:
    """Fills folder/inputs with seeds and regression inputs. Returns the target's environment."""
    inputs, fixtures = folder / "inputs", folder / "fixtures"
    inputs.mkdir(parents=True)
    fixtures.mkdir(exist_ok=True)
    for number, seed in enumerate(TARGETS[name].seeds(fixtures)):
        (inputs / f"seed-{number:03}").write_bytes(seed)
    for path in REGRESSIONS.glob(f"{name}/*"):
        shutil.copy(path, inputs)
    return {"FUZZ_FIXTURES": str(fixtures)}
