"""Encoders, pooling and towers on the GPU against the CPU, which transformers checks."""

import numpy as np
import pytest
from sentence_transformers.sentence_transformer import modules

import encoders
import tiny
from backend.cuda.samples import find
from backend.cuda.servers import TOLERANCE, assert_rounds_like, cases, start
from engine.test_pooled_bits import make_inputs
from media_samples import chat_body, frame_list, picture, sound, user

EVERY_TOKEN = ["--pooler-config.pooling_type=ALL"]
MODES = ["cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"]


def save_embedder(folder):
    after = modules.Dense(len(MODES) * encoders.WIDTH, 50), modules.Normalize()
    encoders.save_embedder(folder, "bert", *after, mode=MODES)


def encoder(family, head=None, **settings):
    return lambda folder: encoders.save(folder, family, head, **settings)


def decoder(folder):
    tiny.save(folder, "qwen3")


POOLERS = {
    **{family: (encoder(family), EVERY_TOKEN) for family in encoders.FAMILIES},
    "even-bert": (
        encoder("bert", hidden_size=128, intermediate_size=256, num_attention_heads=2),
        EVERY_TOKEN,
    ),
    "sequences": (encoder("bert", "sequences", num_labels=9), []),
    "tokens": (encoder("distilbert", "tokens", num_labels=5), []),
    "every-pooling": (save_embedder, []),
    **{
        f"decoder-{pooling}": (
            decoder,
            ["--runner=pooling", f"--pooler-config.pooling_type={pooling}"]
            + ["--max-num-batched-tokens=48"],
        )
        for pooling in ("LAST", "MEAN", "ALL")
    },
}


def compare(build, folder, flags, ask, tolerance):
    """`ask` gives rows of numbers. In bfloat16 the CPU rounds the same weights and inputs as we do,
    but keeps an encoder's keys and values in float32."""

    def answer(device, dtype):
        with start(build, folder, f"--dtype={dtype}", *flags, device=device) as server:
            return ask(server)

    exact, ours = answer("cpu", "float32"), answer("cuda", "float32")
    print(f"largest error: {np.abs(ours - exact).max():.1e}")
    assert np.abs(ours - exact).max() < tolerance
    assert_rounds_like(answer("cuda", "bfloat16"), answer("cpu", "bfloat16"), exact, factor=2)


@pytest.mark.parametrize("name", cases(POOLERS, ["mpnet", "every-pooling", "decoder-MEAN"]))
def test_vectors(build, tmp_path, name):
    save, flags = POOLERS[name]
    save(tmp_path)
    inputs = make_inputs(130)[:9]
    compare(
        build, tmp_path, flags, lambda s: np.vstack(encoders.pool(s, inputs)), encoders.TOLERANCE
    )


SMALL_VIDEOS = {"videos_kwargs": {"min_pixels": 3136, "max_pixels": 12000}}
MEDIA = {
    "omni": lambda: [picture(150, 95), "and", sound(2.3), frame_list(60, 57, 3)],
    "vl": lambda: [picture(301, 187), frame_list(85, 57, 5)],
    "llava": lambda: [picture(70, 98), "and", picture(99, 60)],
}


@pytest.mark.parametrize("family", cases(MEDIA, ["omni"]))
def test_towers(build, tmp_path, family):
    options = None if family == "llava" else SMALL_VIDEOS
    body = chat_body([user(*MEDIA[family](), "the fox")], options, max_tokens=1, prompt_logprobs=5)

    def ask(server):
        rows = server.post("/v1/chat/completions", body)["prompt_logprobs"][1:]
        return np.array([sorted(top["logprob"] for top in row.values())[-5:] for row in rows])

    compare(build, find(tmp_path, family), [], ask, TOLERANCE)
