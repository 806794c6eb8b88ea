"""Quantized weights and the FP8 cache on the GPU against the CPU, which transformers checks."""

import numpy as np
import pytest
import torch

import tiny
from backend.cuda.samples import EVEN, EVEN_DEEPSEEK, FORMATS, save_quantized
from backend.cuda.servers import (
    AMPERE,
    TOLERANCE,
    assert_rounds_like,
    cases,
    row_errors,
    scores_given,
    scores_of,
    start,
)
from models.test_reference import random_ids

PROMPT = random_ids(90)
MODELS = {
    "odd": ("llama", {"attention_bias": True}),
    "even": ("llama", {**EVEN, "tie_word_embeddings": True}),
    "latent": ("deepseek_v3", EVEN_DEEPSEEK),  # its experts are in the last layer
}


def save(folder, name):
    family, settings = MODELS[name]
    return tiny.save(folder, family, dtype=torch.bfloat16, **settings)


def check_weights(build, folder, *flags):
    """Weights are widened to 16 bits and meet inputs of 16, which rounds twice as often as the
    CPU's FP8 in bfloat16 does, and more finely than its integers."""
    with (
        start(build, folder, "--dtype=float32", *flags, device="cpu") as exact,
        start(build, folder, "--dtype=bfloat16", *flags, device="cpu") as rounded,
    ):
        with start(build, folder, "--dtype=float32", *flags) as server:
            ids, ours = scores_of(server, PROMPT, 4)
        assert np.abs(ours - scores_given(exact, ids)).max() < TOLERANCE

        for dtype, env in ("auto", None), ("bfloat16", AMPERE):
            with start(build, folder, f"--dtype={dtype}", *flags, env=env) as server:
                ids, ours = scores_of(server, PROMPT, 4)
            assert_rounds_like(ours, scores_given(rounded, ids), scores_given(exact, ids), factor=2)


@pytest.mark.parametrize("name", cases(FORMATS, ["gptq-random"]))
def test_a_quantized_checkpoint(build, tmp_path, name):
    check_weights(build, save_quantized(tmp_path, name))


@pytest.mark.parametrize("model", cases(MODELS, ["even"]))
def test_fp8_made_at_load(build, tmp_path, model):
    check_weights(build, save(tmp_path, model), "--quantization=fp8")


@pytest.mark.parametrize("coding", ["int8", "int4"])
@pytest.mark.parametrize("model", cases(MODELS, ["odd"]))
def test_integers_made_at_load_cost_what_they_do_on_the_cpu(build, tmp_path, model, coding):
    """The devices choose other codes, for other formats."""
    flag = f"--quantization={coding}"
    with (
        start(build, save(tmp_path, model), flag) as server,
        start(build, tmp_path, flag, "--dtype=float32") as wide,
        start(build, tmp_path, flag, "--dtype=float32", device="cpu") as peer,
        start(build, tmp_path, "--dtype=float32", device="cpu") as plain,
        start(build, tmp_path, "--dtype=bfloat16", device="cpu") as rounded,
    ):
        ids, ours = scores_of(server, PROMPT, 4)
        unrounded, exact = scores_given(wide, ids), scores_given(plain, ids)
        assert_rounds_like(unrounded, scores_given(peer, ids), exact, factor=1.3)
        assert_rounds_like(
            ours - unrounded, scores_given(rounded, ids) - exact, 0 * exact, factor=2
        )


@pytest.mark.parametrize("dtype", cases(["float32", "bfloat16"], ["bfloat16"]))
@pytest.mark.parametrize("model", cases(MODELS, ["even"]))
def test_an_fp8_cache_costs_what_it_does_on_the_cpu(build, tmp_path, model, dtype):
    """The two cannot be compared directly, since a last bit may round a key to another code."""
    flags = [f"--dtype={dtype}", "--kv-cache-dtype=fp8"]
    with (
        start(build, save(tmp_path, model), *flags) as server,
        start(build, tmp_path, *flags, device="cpu") as peer,
        start(build, tmp_path, "--dtype=float32", device="cpu") as plain,
    ):
        ids, ours = scores_of(server, PROMPT, 30)
        theirs, exact = scores_given(peer, ids), scores_given(plain, ids)
    assert_rounds_like(ours, theirs, exact, factor=1.3)
    assert_rounds_like(theirs, ours, exact, factor=1.3)
    assert np.median(row_errors(ours, exact)[-30:]) < np.quantile(row_errors(theirs, exact), 0.9)
