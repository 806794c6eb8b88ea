"""Times the two towers of Qwen2.5-Omni-3B, with random weights, beside transformers."""

import argparse
import base64
import io
import json
import random
import tempfile
import time
import wave
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import Any

import tokenizers
import torch
import transformers
from PIL import Image
from transformers.models.qwen2_5_omni import modeling_qwen2_5_omni as omni

from bench.encoders import SETTLING_SECONDS, probe
from bench.rounds import Rates, ratios, run_round
from bench.servers import Server, launch

WIDTH, TEXT_WIDTH, LAYERS = 1280, 2048, 32
VISION_INNER, AUDIO_INNER = 3420, 5120
PICTURE, SECONDS = (644, 476), 30
MARKERS = ["audio_start_token_id", "audio_end_token_id"]
MARKERS += ["audio_token_index", "image_token_index", "video_token_index"]
TEMPLATE = """{% for part in messages[0].content %}{% if part.type == 'text' %}{{ part.text }}\
{% else %}<{{ part.type }}_token_index>{% endif %}{% endfor %}"""
OURS, PEER, PEAK = "samewise", "transformers", "Peak"

Part = dict[str, object]


def tower_configs(layers: int) -> dict[str, dict[str, Any]]:
    return {
        "vision_config": {
            "depth": layers,
            "hidden_size": WIDTH,
            "intermediate_size": VISION_INNER,
            "out_hidden_size": TEXT_WIDTH,
        },
        "audio_config": {"encoder_layers": layers, "output_dim": TEXT_WIDTH},
    }


def write_model(folder: Path, layers: int) -> None:
    """The language model has the real width, and next to nothing else."""
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    vocabulary = {letter: number for number, letter in enumerate(alphabet)}
    tokenizer = tokenizers.ByteLevelBPETokenizer(vocabulary, [])
    tokenizer.add_special_tokens([f"<{marker}>" for marker in MARKERS])
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "chat_template.jinja").write_text(TEMPLATE)

    text = {"hidden_size": TEXT_WIDTH, "intermediate_size": 32, "vocab_size": 288}
    text |= {"num_hidden_layers": 1, "num_attention_heads": 1, "head_dim": 128}
    ids = {marker: tokenizer.token_to_id(f"<{marker}>") for marker in MARKERS}
    thinker = {"text_config": text, **tower_configs(layers), **ids}
    config = {"architectures": ["Qwen2_5OmniModel"], "dtype": "bfloat16", "thinker_config": thinker}
    (folder / "config.json").write_text(json.dumps(config))
    processor = {"max_pixels": 12845056, "feature_size": 128, "chunk_length": 300}
    (folder / "preprocessor_config.json").write_text(json.dumps(processor))


@contextmanager
def serve(samewise: str, layers: int, *flags: str) -> Iterator[Server]:
    with tempfile.TemporaryDirectory() as folder:
        write_model(Path(folder), layers)
        command = [samewise, "serve", folder, "--port={port}", "--load-format=dummy", *flags]
        with launch(command) as server:
            yield server


def url_part(kind: str, file: io.BytesIO) -> Part:
    url = f"data:;base64,{base64.b64encode(file.getvalue()).decode()}"
    return {"type": f"{kind}_url", f"{kind}_url": {"url": url}}


def new_picture(width: int, height: int) -> Part:
    file = io.BytesIO()
    Image.frombytes("RGB", (8, 8), random.randbytes(192)).resize((width, height)).save(file, "JPEG")
    return url_part("image", file)


def new_sound(seconds: int) -> Part:
    file = io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setparams((1, 2, 16000, 0, "NONE", ""))
        writer.writeframes(random.randbytes(32000 * seconds))
    return url_part("audio", file)


def ask(server: Server, part: Part, question: str = "") -> float:
    """Returns the seconds that the whole request took."""
    start = time.perf_counter()
    messages = [{"role": "user", "content": [question, part]}]
    server.open("/v1/chat/completions", {"messages": messages, "max_tokens": 1}).close()
    return time.perf_counter() - start


@dataclass
class Tower:
    name: str
    operations: float  # of the linears and both halves of attention
    new_part: Callable[[], Part]
    create_peer: Callable[[int], Any]  # with so many layers
    run_peer: Callable[[Any], object]


def create_peer(kind: Any, config: Any, key: str, layers: int) -> Any:
    return kind(config(**tower_configs(layers)[key], attn_implementation="sdpa")).eval()


def vision_tower() -> Tower:
    across, down = (side // 14 for side in PICTURE)
    rows = across * down

    def squares(side: int) -> int:
        return side // 8 * 8**2 + (side % 8) ** 2

    weights = LAYERS * WIDTH * (4 * WIDTH + 3 * VISION_INNER) + WIDTH * 1176
    weights += WIDTH * (4 * WIDTH + TEXT_WIDTH)
    pairs = 4 * rows**2 + (LAYERS - 4) * squares(across) * squares(down)
    config = transformers.Qwen2_5OmniVisionEncoderConfig
    return Tower(
        f"Vision, {PICTURE[0]}×{PICTURE[1]}",
        2 * rows * weights + 4 * pairs * WIDTH,
        partial(new_picture, *PICTURE),
        partial(create_peer, omni.Qwen2_5OmniVisionEncoder, config, "vision_config"),
        lambda peer: peer(torch.randn(rows, 1176), torch.tensor([[1, down, across]])),
    )


def audio_tower() -> Tower:
    rows = 50 * SECONDS
    weights = LAYERS * WIDTH * (4 * WIDTH + 2 * AUDIO_INNER)
    weights += WIDTH * (2 * 3 * 128 + 3 * WIDTH + TEXT_WIDTH // 2)
    config = transformers.Qwen2_5OmniAudioEncoderConfig
    return Tower(
        f"Audio, {SECONDS} s",
        2 * rows * weights + 4 * LAYERS * rows * 100 * WIDTH,
        partial(new_sound, SECONDS),
        partial(create_peer, omni.Qwen2_5OmniAudioEncoder, config, "audio_config"),
        lambda peer: peer(torch.randn(128, 2 * rows), torch.tensor([2 * rows])),
    )


def our_rate(server: Server, tower: Tower) -> float:
    time.sleep(SETTLING_SECONDS)
    before = server.metric("samewise:tower_seconds_total")
    ask(server, tower.new_part())
    return tower.operations / (server.metric("samewise:tower_seconds_total") - before) / 1e9


def peer_rate(peer: Any, tower: Tower) -> float:
    start = time.perf_counter()
    with torch.inference_mode():
        tower.run_peer(peer)
    return tower.operations / (time.perf_counter() - start) / 1e9


def best_dtype(tower: Tower) -> torch.dtype:
    """Judged on one layer, since the wrong one can be many times slower."""

    def trial(dtype: torch.dtype) -> float:
        peer = tower.create_peer(1).to(dtype)
        return max(peer_rate(peer, tower) for _ in range(2))

    return max([torch.float32, torch.bfloat16], key=trial)


def peak(samewise: str) -> float:
    return float(probe(samewise)["bfloat16_gflops"])


def show_speed(server: Server, samewise: str, rounds: int) -> None:
    print("| Tower | TFLOP | Seconds | Of the peak | transformers' best | Ratio to it |")
    print("|---|---|---|---|---|---|")
    for tower in vision_tower(), audio_tower():
        dtype = best_dtype(tower)
        peer = tower.create_peer(LAYERS).to(dtype)
        modes: dict[str, Callable[[], float]] = {
            OURS: partial(our_rate, server, tower),
            PEER: partial(peer_rate, peer, tower),
            PEAK: partial(peak, samewise),
        }
        rates: Rates = {}
        for _ in range(rounds):
            run_round(rates, modes)
        seconds = {name: tower.operations / median(rates[name]) / 1e9 for name in modes}
        print(
            f"| {tower.name} | {tower.operations / 1e12:.2f} | {seconds[OURS]:.1f} "
            f"| {median(ratios(rates, OURS, PEAK)):.0%} "
            f"| {seconds[PEER]:.1f} s in {str(dtype).removeprefix('torch.')} "
            f"| {median(ratios(rates, OURS, PEER)):.2f} |",
            flush=True,
        )


def show_neighbours(server: Server) -> None:
    """The second question comes before the picture, so the prefix cache is of no help."""
    part, times = new_picture(*PICTURE), []
    with ThreadPoolExecutor() as others:
        first = others.submit(ask, server, part)
        while not first.done():
            server.open("/v1/completions", {"prompt": "a", "max_tokens": 1}).close()
            times.append(time.perf_counter())
    longest = max(after - before for before, after in pairwise(times))
    print(f"\nWhile a picture passes the tower, a text request waits at most {longest:.2f} s.")
    print(f"First question: {first.result():.2f} s. Second: {ask(server, part, 'and'):.2f} s.")


def show_memory(samewise: str) -> None:
    """Two layers take the same buffers as all."""
    pictures = {f"{n**2 / 1e6:.1f} megapixels": new_picture(n, n) for n in (700, 1400, 2800)}
    sounds = {f"{seconds} s of sound": new_sound(seconds) for seconds in (75, 150, 300)}
    for name, part in (pictures | sounds).items():
        with serve(samewise, 2) as server:
            before = server.resident_bytes()
            ask(server, part)
            most, kept = server.peak_resident_bytes() - before, server.resident_bytes() - before
        print(f"{name}: {most / 1e6:.0f} MB more at the peak, {kept / 1e6:.0f} MB afterwards")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.towers", description=__doc__)
    parser.add_argument("--samewise", default="build/samewise", help="the program to measure")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    print(probe(arguments.samewise)["cpu"], end="\n\n")
    with serve(arguments.samewise, LAYERS) as server:
        show_speed(server, arguments.samewise, arguments.rounds)
        show_neighbours(server)
    show_memory(arguments.samewise)


if __name__ == "__main__":
    main()
