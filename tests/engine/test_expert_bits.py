"""Which experts a token's neighbours choose, and who holds them, changes none of its bits."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import adapters
import quantized
import tiny
from cluster.test_rank_bits import start
from engine.logits import logits_of
from engine.test_same_bits import serve
from transfer import pairs
from transfer.test_transfer_bits import check_pair

FAMILIES = {"mixtral": {}, "deepseek_v3": {"dtype": torch.bfloat16}}
POISON = tiny.VOCAB - 1  # whose embedding is NaN


def make_requests(models):
    """Some prompts cross a span of attention, and give an expert more than one tile of rows."""
    dice = random.Random(4)
    stem = dice.choices(range(POISON), k=300)
    return [
        {
            "model": models[i % len(models)],
            "prompt": stem[:length] + dice.choices(range(POISON), k=1),
            "max_tokens": 16,
            "ignore_eos": True,
            "logit_bias": {POISON: -100},
            "temperature": i % 2,
            "seed": i,
            "logprobs": 3,
            "return_token_ids": True,
        }
        for i, length in enumerate([0, 300, 40, 270, 3, 100, 17])
    ]


REQUESTS = make_requests(["base", "all", "saved"])


@pytest.fixture(scope="module", params=FAMILIES)
def model(request, build, tmp_path_factory):
    """The folder, the flags for two adapters, and the answers to requests that are served alone."""
    root = tmp_path_factory.mktemp("experts")
    base = tiny.save(root / "base", request.param, **FAMILIES[request.param])
    adapters.save(root / "all", base)
    saved = {"target_modules": ["o_proj"], "modules_to_save": ["gate", "kv_b_proj"]}
    adapters.save(root / "saved", base, **saved)
    with tiny.edit_weights(base) as weights:
        weights["model.embed_tokens.weight"][POISON] = torch.nan

    modules = [f"{name}={root / name}" for name in ("all", "saved")]
    flags = ["--served-model-name=base", "--lora-modules", *modules]
    with start(build, base, (1, 1), "--threads=1", "--no-enable-prefix-caching", *flags) as server:
        return base, flags, serve(server, REQUESTS, at_once=1)


def test_batches_chunks_threads_and_a_neighbour_of_nans(build, model):
    base, flags, expected = model
    with (
        start(build, base, (1, 1), "--threads=3", "--max-num-batched-tokens=77", *flags) as server,
        ThreadPoolExecutor(1) as client,
    ):
        answers = client.submit(serve, server, REQUESTS, at_once=7)
        while not answers.done():
            status, body = server.request("/v1/completions", {"prompt": [POISON] * 5})
            assert status == 500 and "not finite" in body["error"]["message"]
        assert answers.result() == expected


def test_fusing(build, model):
    base = model[0]
    ids, adapter = REQUESTS[5]["prompt"], str(base.parent / "all")
    fused = logits_of(build, base, ids, adapter=adapter)
    assert torch.equal(logits_of(build, base, ids, adapter=adapter, disable_fusion=True), fused)


def test_ranks(build, model):
    base, flags, expected = model
    with start(build, base, (3, 2), "--max-num-batched-tokens=100", *flags) as server:
        assert serve(server, REQUESTS, at_once=7) == expected


def test_quantized_while_loading_on_ranks_with_unequal_shares(build, model):
    base, flags, unquantized = model
    answers = []
    for ranks, at_once in (1, 1), (4, 7):
        with start(build, base, (ranks, 1), "--quantization=int4", *flags) as server:
            answers.append(serve(server, REQUESTS, at_once))
    assert answers[0] == answers[1] != unquantized


def test_prefill_and_decode_on_different_ranks(build, model):
    base, flags, expected = model
    with (
        pairs.start(build, base, "producer", "-tp", 2, *flags) as prefill,
        pairs.start(build, base, "consumer", "--block-size=48", *flags) as decode,
    ):
        check_pair(prefill, decode, REQUESTS, expected)


@pytest.mark.slow
def test_r1_layout_with_an_fp8_cache_on_one_rank_and_on_eight(build, tmp_path):
    source = tiny.save_r1_layout(tmp_path / "source")
    folder, _ = quantized.quantize(source, tmp_path, "fp8-block")
    flags = ["--served-model-name=base", "--kv-cache-dtype=fp8"]
    requests = make_requests(["base"])
    with start(build, folder, (1, 1), *flags) as server:
        expected = serve(server, requests, at_once=1)
    assert "(fp8, " in server.log
    with start(build, folder, (8, 1), *flags) as server:
        assert serve(server, requests, at_once=7) == expected
