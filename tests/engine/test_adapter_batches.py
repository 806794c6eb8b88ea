"""Adapters and the base model share a batch, and no request can tell."""

import random
import shutil
import subprocess

import pytest
import torch

import adapters
import tiny
from adapters import ATTENTION, CONFIG, ENDS, LINEARS, TOLERANCE
from engine.test_same_bits import serve
from serving import Server

BASE = "base"
ADAPTERS = {
    "attention": {"r": 16, "target_modules": ATTENTION, "dtype": torch.bfloat16},
    "thin": {"r": 1, "dtype": torch.float16, "lora_bias": True, "bias": "all"},
    "wide": {"r": 67, "target_modules": [*LINEARS, *ENDS], "rank_pattern": {"k_proj": 3}},
    "dora": {"r": 5, "use_dora": True, "target_modules": ["v_proj", "up_proj", *ENDS]},
    "saved": {"target_modules": ["q_proj"], "modules_to_save": ["gate_proj", "norm", "lm_head"]},
    "more": {"vocab": tiny.VOCAB + 70, "trainable_token_indices": [tiny.VOCAB + 1, 4]},
    "fewer": {"vocab": tiny.VOCAB - 40, "r": 8, "dtype": torch.bfloat16},
}
VOCABS = {name: ADAPTERS.get(name, {}).get("vocab", tiny.VOCAB) for name in [BASE, *ADAPTERS]}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Holds the base model and each adapter, under their names."""
    root = tmp_path_factory.mktemp("adapters")
    tiny.save(root / BASE, "qwen2", dtype=torch.bfloat16, tie_word_embeddings=True)
    for seed, (name, options) in enumerate(ADAPTERS.items()):
        adapters.save(root / name, root / BASE, seed=seed, **options)
    return root


def start(build, folder, *flags, names=ADAPTERS, env=None):
    modules = ["--lora-modules", *(f"{name}={folder / name}" for name in names)] if names else []
    common = ["--skip-tokenizer-init", "--served-model-name", BASE, "--max-logprobs=-1"]
    return Server(build, folder / BASE, *common, *modules, *flags, env=env)


def assert_row(listed, row):
    """`listed` has the logprobs of a position's own token, and of the five best."""
    assert (torch.tensor(list(listed.values())) - row[list(listed)]).abs().max() < TOLERANCE
    best = torch.tensor(sorted(listed.values(), reverse=True)[:5])
    assert (best - row.topk(5).values).abs().max() < TOLERANCE


def assert_choice(choice, prompt, reference):
    ids = prompt + choice["token_ids"]
    expected = adapters.logprobs_of(reference, ids[:-1])

    first, *rest = choice["prompt_logprobs"]
    assert first is None and len(rest) == len(prompt) - 1
    for row, token, entries in zip(expected, prompt[1:], rest, strict=False):
        assert_row({int(key): entry["logprob"] for key, entry in entries.items()}, row)
        above, near = (row > row[token] + TOLERANCE).sum(), (row > row[token] - TOLERANCE).sum()
        assert above < entries[str(token)]["rank"] <= near

    echoed = (choice["logprobs"][key][1:] for key in ("token_logprobs", "top_logprobs"))
    for row, token, logprob, top in zip(expected, ids[1:], *echoed, strict=True):
        assert abs(logprob - row[token]) < TOLERANCE
        assert_row({int(key.removeprefix("token_id:")): value for key, value in top.items()}, row)


def test_prompt_logprobs_and_echo_in_a_mixed_batch(build, folder):
    common = {
        "max_tokens": 30,
        "ignore_eos": True,
        "echo": True,
        "logprobs": 5,
        "prompt_logprobs": 5,
        "return_token_ids": True,
        "return_tokens_as_token_ids": True,
    }
    requests = [
        {"model": name, "prompt": adapters.sample_ids(vocab, length), "seed": length, **common}
        for length in (150, 17, 60)
        for name, vocab in VOCABS.items()
    ]
    with start(build, folder, "--dtype=float32", "--max-num-batched-tokens=200") as server:
        answers = serve(server, requests, at_once=len(requests))
        steps = server.metric("iteration_tokens_total_count")
    assert steps < len(requests) * common["max_tokens"] / 3, "the requests shared few steps"

    references = {BASE: adapters.load_base(folder / BASE)}
    for name, options in ADAPTERS.items():
        references[name] = adapters.load(folder / name, folder / BASE, options.get("vocab"))
    for request, (choice,) in zip(requests, answers, strict=True):
        assert_choice(choice, request["prompt"], references[request["model"]])


def make_requests():
    """Three for each model, greedy and seeded. All begin alike, to tempt the prefix cache."""
    dice = random.Random(7)
    stem = dice.choices(range(min(VOCABS.values())), k=300)
    samplings = [
        {"temperature": 0},
        {"temperature": 1.3, "top_p": 0.9},
        {"top_k": 40, "min_p": 0.02, "repetition_penalty": 1.3, "frequency_penalty": 0.2},
    ]
    return [
        {
            "model": name,
            "prompt": stem[: dice.choice([0, 33, 100, 300])] + dice.choices(range(vocab), k=3),
            "max_tokens": dice.randint(20, 70),
            "ignore_eos": True,
            "seed": dice.randrange(1000),
            "logprobs": 3,
            "echo": dice.random() < 0.25,
            "return_token_ids": True,
            **sampling,
        }
        for sampling in samplings
        for name, vocab in VOCABS.items()
    ]


@pytest.fixture(scope="module", params=["bfloat16", "float32"])
def served(request, build, folder):
    """A way to start a server, and the answers to requests served alone. Each came from a server
    that knew of no other adapter, and the base model's from one with LoRA off."""
    dtype, requests, expected = f"--dtype={request.param}", make_requests(), {}
    flags = [dtype, "--threads=1", "--no-enable-prefix-caching"]
    for name in VOCABS:
        with start(build, folder, *flags, names={name} - {BASE}) as alone:
            for index, body in enumerate(requests):
                if body["model"] == name:
                    (expected[index],) = serve(alone, [body], at_once=1)

    def start_with_all(*flags, env=None):
        return start(build, folder, dtype, *flags, env=env)

    return start_with_all, [expected[index] for index in range(len(requests))]


@pytest.mark.parametrize(("chunk", "threads"), [(2048, 2), (1, 1), (7, 3), (100, 5)])
def test_in_a_crowd_with_cold_and_warm_cache(served, chunk, threads):
    start_with_all, expected = served
    with start_with_all("--max-num-batched-tokens", chunk, "--threads", threads) as server:
        assert serve(server, make_requests(), at_once=24) == expected
        cold_hits = server.metric("prefix_cache_hits_total")
        assert serve(server, make_requests(), at_once=24) == expected
        assert server.metric("prefix_cache_hits_total") > 2 * cold_hits


def test_under_preemption(served):
    start_with_all, expected = served
    flags = ["--kv-cache-memory-bytes=320K", "--max-model-len=400", "--block-size=16"]
    with start_with_all(*flags, "--max-num-batched-tokens=64") as server:
        for _ in server.rounds_until_preemption():
            assert serve(server, make_requests() * 2, at_once=48) == expected * 2
        assert server.metric("kv_cache_usage_perc") == 0


@pytest.mark.parametrize("limit", [1, 2])
def test_with_more_adapters_than_a_batch_may_have(served, limit):
    start_with_all, expected = served
    with start_with_all("--max-loras", limit, "--max-cpu-loras", len(ADAPTERS)) as server:
        assert serve(server, make_requests(), at_once=24) == expected
        steps = server.metric("iteration_tokens_total_count")

    # An adapter is in at least as many steps as its longest answer has tokens.
    requests = make_requests()
    longest = (max(r["max_tokens"] for r in requests if r["model"] == name) for name in ADAPTERS)
    assert steps >= sum(longest) / limit


@pytest.mark.slow
def test_on_every_tier_of_this_cpu(build, served):
    start_with_all, expected = served
    tiers = subprocess.check_output([build / "tests/check_kernels", "--list"], text=True).split()
    assert len(tiers) > 1
    for tier in tiers:
        with start_with_all(env={"SAMEWISE_KERNELS": tier}) as server:
            assert f"{tier} kernels" in server.log
            assert serve(server, make_requests(), at_once=24) == expected


def test_the_prefix_cache_is_shared_within_an_adapter_only(build, folder, tmp_path):
    """The twins differ from "attention" in lora_alpha, and in the last number of one tensor."""
    (tmp_path / BASE).symlink_to(folder / BASE)
    names = ["attention", "other-alpha", "other-number"]
    for name in names:
        shutil.copytree(folder / "attention", tmp_path / name)
    tiny.edit_json(tmp_path / "other-alpha" / CONFIG, lora_alpha=6.5)
    with adapters.edit_weights(tmp_path / "other-number") as weights:
        weights[f"{adapters.PREFIX}model.layers.0.self_attn.v_proj.lora_B.weight"][-1, -1] += 1

    body = {"prompt": adapters.sample_ids(count=100), "temperature": 0, "logprobs": 1}
    requests = [{"model": name, **body} for name in [BASE, *names]]
    with start(build, tmp_path, "--block-size=32", names=names) as server:
        cold = serve(server, requests, at_once=1)
        assert server.metric("prefix_cache_hits_total") == 0
        assert serve(server, requests, at_once=1) == cold
        assert server.metric("prefix_cache_hits_total") == 96 * len(requests)
    assert len({str(answer) for answer in cold}) == len(requests)


def test_each_request_sees_its_own_vocabulary_and_no_more(build, folder):
    body = {"prompt": [5], "max_tokens": 60, "ignore_eos": True, "temperature": 2, "seed": 1}
    shown = {"logprobs": -1, "return_token_ids": True, "return_tokens_as_token_ids": True}
    names = ["more", BASE, "fewer", "attention"] * 2
    with start(build, folder) as server:
        answers = serve(server, [{"model": name, **body, **shown} for name in names], len(names))
        for name in names:
            beyond = {"model": name, "prompt": [VOCABS[name]]}
            assert server.request("/v1/completions", beyond)[0] == 400

    for name, (choice,) in zip(names, answers, strict=True):
        assert VOCABS[name] - 40 <= max(choice["token_ids"]) < VOCABS[name]
        vocabulary = {f"token_id:{token}" for token in range(VOCABS[name])}
        for top in choice["logprobs"]["top_logprobs"]:
            assert top.keys() == vocabulary
            assert torch.tensor(list(top.values())).exp().sum() == pytest.approx(1, abs=1e-4)
