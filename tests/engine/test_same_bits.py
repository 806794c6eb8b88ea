"""A request's tokens and logprobs do not depend on how it is served."""

import random
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import tiny
from engine.logits import logits_of
from events import stream
from serving import Server

# Attention works in spans of 256 keys. Prompts cross three, and the windows end inside one.
MODELS = {
    "mixed-windows-bf16": (
        "qwen2",
        {
            "dtype": torch.bfloat16,
            "use_sliding_window": True,
            "sliding_window": 300,
            "max_window_layers": 1,
        },
        "auto",
    ),
    "window-f32": ("mistral", {"sliding_window": 270, "head_dim": 40}, "float32"),
    "gpt2-f16-cache": ("gpt2", {}, "auto"),
    "gemma-caps-bf16": (
        "gemma2",
        {**tiny.GEMMA2, "dtype": torch.bfloat16, "sliding_window": 300, "head_dim": 12},
        "auto",
    ),
    "alibi-bloom-f16-cache": ("bloom", {"hidden_size": 72}, "auto"),
    "alibi-12-on-4-bf16": ("foundry-mpt", {**tiny.MPT_EVERYTHING, "dtype": torch.bfloat16}, "auto"),
}

# Holds one sequence of full length, and not two.
SMALL_CACHES = {
    "mixed-windows-bf16": "400K",
    "window-f32": "1200K",
    "gpt2-f16-cache": "1300K",
    "gemma-caps-bf16": "300K",
    "alibi-bloom-f16-cache": "3000K",
    "alibi-12-on-4-bf16": "1000K",
}


def make_requests():
    """Greedy and seeded requests, many with prefixes in common."""
    dice = random.Random(7)
    stems = [dice.choices(range(tiny.VOCAB), k=800) for _ in range(3)]
    samplings = [
        {"temperature": 0},
        {"temperature": 1},
        {"temperature": 0.7, "top_k": 40},
        {"temperature": 1.3, "top_p": 0.8},
        {"top_p": 0.5, "min_p": 0.05, "repetition_penalty": 1.3, "frequency_penalty": 0.2},
    ]
    shared_lengths = [0, 0, 15, 31, 32, 100, 200, 240, 255, 256, 290, 400, 500, 511, 700, 800]
    return [
        {
            "prompt": stems[i % 3][:shared] + dice.choices(range(tiny.VOCAB), k=1 + i % 5),
            "max_tokens": dice.randint(40, 200),
            "ignore_eos": i % 2 == 0,
            "seed": i,
            "logprobs": 3,
            "echo": i % 5 == 3,
            "return_token_ids": True,
            **samplings[i % len(samplings)],
        }
        for i, shared in enumerate(shared_lengths)
    ]


def serve(server, requests, at_once):
    """Floats are printed with all their digits, so equal answers have equal bits."""
    with ThreadPoolExecutor(at_once) as clients:
        answers = clients.map(lambda request: server.post("/v1/completions", request), requests)
        return [answer["choices"] for answer in answers]


@pytest.fixture(scope="module", params=MODELS)
def model(request, build, tmp_path_factory):
    """The model's name, a way to start its server, and the answers to requests served alone."""
    family, settings, dtype = MODELS[request.param]
    folder = tiny.save(tmp_path_factory.mktemp("model"), family, **settings)

    def start(*flags, env=None):
        return Server(build, folder, "--skip-tokenizer-init", "--dtype", dtype, *flags, env=env)

    with start("--threads=1", "--no-enable-prefix-caching", "--max-num-batched-tokens=1K") as alone:
        expected = serve(alone, make_requests(), at_once=1)
        assert alone.metric("prefix_cache_hits_total") == 0
    return request.param, start, expected


@pytest.mark.parametrize(
    ("chunk", "block_size", "threads"),
    [(2048, 32, 2), (1, 16, 1), (7, 48, 3), (33, 16, 2), (100, 128, 5), (257, 1024, 4)],
)
def test_in_a_crowd_with_cold_and_warm_cache(model, chunk, block_size, threads):
    _, start, expected = model
    flags = ["--max-num-batched-tokens", chunk, "--block-size", block_size, "--threads", threads]
    with start(*flags) as server:
        assert serve(server, make_requests(), at_once=16) == expected
        cold_hits = server.metric("prefix_cache_hits_total")
        assert serve(server, make_requests(), at_once=16) == expected
        warm_hits = server.metric("prefix_cache_hits_total") - cold_hits
    assert warm_hits > cold_hits or block_size == tiny.CONTEXT


def test_alone_on_many_threads(model):
    """Threads that outnumber the heads share out a sequence's spans."""
    _, start, expected = model
    with start("--threads=4") as server:
        assert serve(server, make_requests(), at_once=1) == expected


@pytest.mark.parametrize("caching", ["--enable-prefix-caching", "--no-enable-prefix-caching"])
def test_under_preemption(model, caching):
    name, start, expected = model
    flags = ["--kv-cache-memory-bytes", SMALL_CACHES[name], "--max-num-batched-tokens=64"]
    with start(*flags, "--block-size=16", "--max-model-len", tiny.CONTEXT, caching) as server:
        for _ in server.rounds_until_preemption():
            assert serve(server, make_requests() * 2, at_once=32) == expected * 2
        assert server.metric("kv_cache_usage_perc") == 0


@pytest.mark.slow
def test_on_every_tier_of_this_cpu(build, model):
    _, start, expected = model
    listing = subprocess.check_output([build / "tests/check_kernels", "--list"], text=True)
    assert len(listing.split()) > 1
    for tier in listing.split():
        with start(env={"SAMEWISE_KERNELS": tier}) as server:
            assert f"{tier} kernels" in server.log
            assert serve(server, make_requests()[8:], at_once=8) == expected[8:]


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("gemma2", tiny.GEMMA2),
        ("gemma3_text", tiny.GEMMA3),
        ("phi3", {}),
        ("granite", tiny.GRANITE),
        ("bloom", {"apply_residual_connection_post_layernorm": True}),
        ("falcon", {}),
        ("falcon", tiny.FALCON_40B),
        ("foundry-mpt", tiny.MPT_EVERYTHING),
        ("baichuan", tiny.BAICHUAN2),
        ("jais", {}),
    ],
)
def test_fusing_changes_no_bit(build, tmp_path, family, settings):
    tiny.save(tmp_path, family, dtype=torch.bfloat16, **settings)
    ids = make_requests()[-1]["prompt"]
    unfused = logits_of(build, tmp_path, ids, disable_fusion=True)
    assert logits_of(build, tmp_path, ids).equal(unfused)


@pytest.mark.parametrize("fault", ["nan", "too large for float16"])
def test_a_request_whose_numbers_break_fails_alone(build, tmp_path, fault):
    """Its blocks are reused afterwards, with what it left in them."""
    bad_token = 9
    with tiny.edit_weights(tiny.save(tmp_path, "llama")) as weights:
        embedding = weights["model.embed_tokens.weight"]
        embedding[:, 0] = 0
        embedding[bad_token, 0] = float("nan") if fault == "nan" else 1
        weights["model.layers.0.self_attn.v_proj.weight"][:, 0] = 1e6

    good = {"prompt": [5, 6, 7], "temperature": 0, "logprobs": 1, "max_tokens": 3}
    bad = {**good, "prompt": [bad_token] * 20 + [5]}
    with Server(build, tmp_path, "--skip-tokenizer-init") as server:
        (before,) = serve(server, [good], at_once=1)
        status, broken = server.request("/v1/completions", bad)
        assert stream(server, "/v1/completions", bad) == [broken]
        (after,) = serve(server, [good], at_once=1)
    assert before == after and before[0]["finish_reason"] == "length"
    assert (status, broken["error"]["type"]) == (500, "InternalServerError")
    assert "numbers are not finite" in server.log
