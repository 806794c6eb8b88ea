"""ALiBi's bias belongs to a request's own positions, whoever shares its batch."""

import random

import pytest
import torch

import adapters
import tiny
from engine.test_same_bits import serve
from serving import Server

MODELS = {
    "bloom": ("bloom", {"hidden_size": 48}),
    "mpt": ("foundry-mpt", {**tiny.MPT_EVERYTHING, "d_model": 48}),
    "falcon": ("falcon", {"alibi": True, "hidden_size": 48}),
    "baichuan": ("baichuan", {**tiny.BAICHUAN2, "hidden_size": 48}),
    "jais": ("jais", {"n_embd": 48}),
}
ADAPTERS = {"plain": {"dtype": torch.bfloat16}, "dora": {"use_dora": True, "r": 5}}


def make_requests():
    """Each model gets prompts that begin alike, of one token to thousands."""
    dice = random.Random(5)
    stem = dice.choices(range(tiny.VOCAB), k=3000)
    lengths = {"base": [1, 3000, 250], "plain": [700, 2, 1500], "dora": [33, 511, 5]}
    return [
        {
            "model": name,
            "prompt": stem[:length],
            "max_tokens": 70,
            "ignore_eos": True,
            "temperature": length % 2,
            "seed": length,
            "logprobs": 3,
            "return_token_ids": True,
        }
        for name, own in lengths.items()
        for length in own
    ]


@pytest.mark.parametrize("name", MODELS)
def test_very_unequal_lengths_with_chunks_prefix_hits_and_adapters(build, tmp_path, name):
    family, settings = MODELS[name]
    base = tiny.save(tmp_path / "base", family, dtype=torch.bfloat16, **settings)
    for seed, (adapter, options) in enumerate(ADAPTERS.items()):
        adapters.save(tmp_path / adapter, base, seed=seed, **options)

    def start(*flags):
        modules = [f"{adapter}={tmp_path / adapter}" for adapter in ADAPTERS]
        common = ["--skip-tokenizer-init", "--served-model-name=base", "--max-model-len=4K"]
        return Server(build, base, *common, *flags, "--lora-modules", *modules)

    requests = make_requests()
    with start("--threads=1", "--no-enable-prefix-caching", "--max-num-batched-tokens=4K") as alone:
        expected = serve(alone, requests, at_once=1)

    with start("--threads=3", "--block-size=48", "--max-num-batched-tokens=77") as server:
        assert serve(server, requests, at_once=len(requests)) == expected
        assert server.metric("iteration_tokens_total_count") < 70 * len(requests)
        cold_hits = server.metric("prefix_cache_hits_total")
        assert serve(server, requests, at_once=len(requests)) == expected
        assert server.metric("prefix_cache_hits_total") - cold_hits > 5500
