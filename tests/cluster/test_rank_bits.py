"""Any number of ranks gives the bits of one process."""

import json
import random
import re

import pytest
import torch

import adapters
import encoders
import tiny
from cluster.processes import NO_LEAK_CHECK, eventually
from engine import test_adapter_batches as batches
from engine.test_pooled_bits import check_mixed, make_inputs, vectors_of
from engine.test_same_bits import make_requests, serve
from serving import Server

LAYOUTS = [(2, 1), (3, 1), (4, 1), (1, 2), (1, 4), (2, 2)]
FIVE_LAYERS = {"num_hidden_layers": 5, "dtype": torch.bfloat16}


def start(build, folder, layout, *flags):
    sizes = ["-tp", layout[0], "-pp", layout[1]]
    return Server(build, folder, "--skip-tokenizer-init", *sizes, *flags, env=NO_LEAK_CHECK)


def adapter_requests():
    requests = batches.make_requests()
    for request in requests[::3]:
        request["prompt_logprobs"] = 4
    return requests


@pytest.fixture(scope="module")
def adapted(build, tmp_path_factory):
    """A tied model with 2 KV heads and windows in some layers, and seven kinds of adapter."""
    root = tmp_path_factory.mktemp("adapted")
    windows = {"use_sliding_window": True, "sliding_window": 70, "max_window_layers": 2}
    base = tiny.save(root / "base", "qwen2", tie_word_embeddings=True, **windows, **FIVE_LAYERS)
    for seed, (name, options) in enumerate(batches.ADAPTERS.items()):
        adapters.save(root / name, base, seed=seed, **options)
    modules = [f"{name}={root / name}" for name in batches.ADAPTERS]
    flags = ["--served-model-name=base", "--lora-modules", *modules]
    with start(build, base, (1, 1), *flags) as server:
        return base, flags, serve(server, adapter_requests(), at_once=1)


@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
def test_adapters_in_one_batch(build, adapted, layout):
    base, flags, expected = adapted
    with start(build, base, layout, "--max-num-batched-tokens=100", *flags) as server:
        assert serve(server, adapter_requests(), at_once=24) == expected
        assert server.metric("prefix_cache_hits_total") > 0
        eventually(lambda: server.metric("rank_bytes_total", "samewise") > 0)
    assert len(set(re.findall(r"rank \d+: process (\d+)", server.log))) == layout[0] * layout[1]


def test_under_preemption_and_eviction(build, adapted):
    base, flags, expected = adapted
    small = ["--kv-cache-memory-bytes=60K", "--max-model-len=400", "--block-size=16"]
    small += ["--max-num-batched-tokens=64", "--max-cpu-loras=3"]
    with start(build, base, (2, 2), *small, *flags) as server:
        for _ in server.rounds_until_preemption():
            assert serve(server, adapter_requests(), at_once=24) == expected
        eventually(lambda: server.metric("kv_cache_usage_perc") == 0)


@pytest.fixture(scope="module")
def with_alibi(build, tmp_path_factory):
    folder = tmp_path_factory.mktemp("alibi")
    tiny.save(folder, "falcon", alibi=True, bias=True, **tiny.FALCON_40B, **FIVE_LAYERS)
    with start(build, folder, (1, 1)) as server:
        return folder, serve(server, make_requests()[4:12], at_once=1)


@pytest.mark.parametrize("layout", [*LAYOUTS, (5, 1)], ids=str)
def test_alibi_with_12_heads_on_4(build, with_alibi, layout):
    folder, expected = with_alibi
    with start(build, folder, layout) as server:
        assert serve(server, make_requests()[4:12], at_once=8) == expected


EVERY_OPTION = {"use_dora": True, "bias": "all", "dtype": torch.bfloat16}
FAMILIES = {
    "llama": ("llama", {"dtype": torch.float16, "intermediate_size": 1000, "vocab_size": 1000}),
    "mistral": ("mistral", {"sliding_window": 20}),
    "qwen3": ("qwen3", {"head_dim": 40}),
    "gemma2": ("gemma2", {**tiny.GEMMA2, "dtype": torch.bfloat16}),
    "gemma3": ("gemma3", tiny.GEMMA3),
    "phi3": ("phi3", {}),
    "granite": ("granite", tiny.GRANITE),
    "gpt2": ("gpt2", {}),
    "bloom": ("bloom", {"apply_residual_connection_post_layernorm": True}),
    "mpt": ("foundry-mpt", tiny.MPT_EVERYTHING),
    "falcon-7b": ("falcon", {}),
    "baichuan": ("baichuan", tiny.BAICHUAN2),
    "jais": ("jais", {}),
}
SAVED = {"gpt2": ["c_attn"], "bloom": ["query_key_value"], "baichuan": ["lm_head"]}


@pytest.mark.parametrize("name", FAMILIES)
def test_every_decoder_with_an_adapter(build, tmp_path, name):
    family, settings = FAMILIES[name]
    base = tiny.save(tmp_path / "base", family, **settings)
    adapters.save(tmp_path / "tuned", base, modules_to_save=SAVED.get(name), **EVERY_OPTION)
    prompt = random.Random(1).choices(range(tiny.VOCAB), k=70)
    body = {"prompt": prompt, "seed": 1, "max_tokens": 8, "logprobs": 5, "prompt_logprobs": 2}
    requests = [{"model": model, **body} for model in ("base", "tuned")]

    answers = []
    for layout in (1, 1), (3, 2):
        flags = ["--served-model-name=base", "--lora-modules", f"tuned={tmp_path / 'tuned'}"]
        with start(build, base, layout, *flags) as server:
            answers.append(serve(server, requests, at_once=2))
    assert answers[0] == answers[1] and answers[0][0] != answers[0][1]


@pytest.mark.parametrize(
    ("family", "head", "pooling"),
    [
        ("bert", "sequences", None),
        ("roberta", None, "MEAN"),
        ("mpnet", None, "ALL"),
        ("distilbert", "tokens", None),
    ],
)
def test_every_encoder(build, tmp_path, family, head, pooling):
    encoders.save(tmp_path, family, head)
    inputs = make_inputs(encoders.CONTEXT)
    flags = [f"--pooler-config.pooling_type={pooling}"] if pooling else []
    with start(build, tmp_path, (1, 1), *flags) as server:
        alone = vectors_of(server, inputs)
    with start(build, tmp_path, (3, 2), *flags, "--max-num-batched-tokens=300") as server:
        check_mixed(server, inputs, alone)


def test_a_pipeline_keeps_a_step_in_every_stage_within_the_limit_of_sequences(build, with_alibi):
    """Eight of the twelve run at a time, in four steps of two."""
    body = {"prompt": [[i] for i in range(12)], "max_tokens": 200, "ignore_eos": True}
    with start(build, with_alibi[0], (1, 4), "--max-num-seqs=8", "--max-choices=12") as server:
        response = server.fetch(
            "/v1/completions", {**body, "stream": True, "return_token_ids": True}
        )
        steps = server.metric("iteration_tokens_total_count")
    assert steps >= 12 * 200 / 2 - 12

    events = re.findall(rb"^data: ({.*)$", response.data, re.M)
    choices = [json.loads(event)["choices"][0] for event in events]
    first_end = next(i for i, choice in enumerate(choices) if choice["finish_reason"])
    assert len({choice["index"] for choice in choices[:first_end]}) == 8


def test_each_rank_holds_its_share_of_a_tied_model(build, tmp_path):
    sizes = {"hidden_size": 384, "intermediate_size": 2048, "vocab_size": 30000}
    tiny.save(tmp_path, "llama", tie_word_embeddings=True, **sizes)
    held = []
    for layout in (1, 1), (2, 1):
        with start(build, tmp_path, layout) as server:
            held.append([int(size) for size in re.findall(r"weights (\d+) MiB", server.log)])
    assert len(held[1]) == 2 and max(held[1]) < 0.52 * held[0][0]
