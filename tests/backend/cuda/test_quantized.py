"""Quantized weights and the FP8 cache on the GPU against the CPU, which transformers checks."""

import numpy as np
import pytest
import torch

import tiny
from backend.cuda.samples import EVEN, EVEN_DEEPSEEK, FORMATS, find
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


def check_in_float32(build, folder, *flags):
    with (
        start(build, folder, "--dtype=float32", *flags) as server,
        start(build, folder, "--dtype=float32", *flags, device="cpu") as exact,
    ):
        ids, ours = scores_of(server, PROMPT, 4)
        assert np.abs(ours - scores_given(exact, ids)).max() < TOLERANCE


@pytest.mark.parametrize("name", cases(FORMATS, ["gptq-random", "fp8-block", "ct-mixed"]))
def test_a_quantized_checkpoint(build, tmp_path, name):
    """In bfloat16 the GPU rounds scales, weights and inputs, and the CPU only inputs."""
    folder = find(tmp_path, name)
    check_in_float32(build, folder)
    with (
        start(build, folder, "--dtype=float32", device="cpu") as exact,
        start(build, folder, "--dtype=bfloat16", device="cpu") as peer,
    ):
        for dtype, env in ("auto", None), ("float16", AMPERE):
            with start(build, folder, f"--dtype={dtype}", env=env) as server:
                ids, ours = scores_of(server, PROMPT, 4)
            assert_rounds_like(ours, scores_given(peer, ids), scores_given(exact, ids), factor=2)


def test_fp8_made_at_load_in_float32(build, tmp_path):
    check_in_float32(build, save(tmp_path, "odd"), "--quantization=fp8")


@pytest.mark.parametrize("coding", ["int8", "int4", "fp8"])
@pytest.mark.parametrize("dtype", cases(["bfloat16", "float16", "float32"], ["bfloat16"]))
@pytest.mark.parametrize("model", cases(MODELS, ["odd"]))
def test_quantizing_at_load_costs_what_it_does_on_the_cpu(build, tmp_path, model, dtype, coding):
    """Each device and type holds other scales, and so chooses other codes."""
    flags = [f"--quantization={coding}", f"--dtype={dtype}"]
    with (
        start(build, save(tmp_path, model), *flags) as server,
        start(build, tmp_path, *flags, device="cpu") as peer,
        start(build, tmp_path, "--dtype=float32", device="cpu") as plain,
    ):
        ids, ours = scores_of(server, PROMPT, 4)
        assert_rounds_like(ours, scores_given(peer, ids), scores_given(plain, ids), factor=1.3)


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
