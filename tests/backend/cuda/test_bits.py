"""On the GPU too, a request's tokens and logprobs do not depend on how it is served."""

import json
import random
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import numpy as np
import pytest
import torch

import encoders
import tiny
from backend.cuda.samples import EVEN, EVEN_DEEPSEEK, find
from backend.cuda.servers import CACHE_BYTES, cases, start
from cluster.processes import NO_LEAK_CHECK, eventually
from engine import drafting, test_same_bits
from engine.test_pooled_bits import make_inputs, vectors_of
from engine.test_same_bits import serve
from media_samples import chat_body, picture, sound, user
from transfer.pairs import Routed, failures_of, tokens_from

BF16 = {"dtype": torch.bfloat16}
WINDOWS = {"use_sliding_window": True, "sliding_window": 70, "max_window_layers": 1}
MODELS = {
    "even-windows": ("qwen2", {**EVEN, **WINDOWS, **BF16, "tie_word_embeddings": True}, []),
    "even-head-128": ("llama", {**EVEN, **BF16, "head_dim": 128, "intermediate_size": 1024}, []),
    "float32": ("mistral", {"sliding_window": 270, "head_dim": 40}, ["--dtype=float32"]),
    "gpt2": ("gpt2", {"n_head": 4}, []),
    "gemma-caps": ("gemma2", {**tiny.GEMMA2, **BF16}, []),
    "alibi": ("foundry-mpt", {**tiny.MPT_EVERYTHING, **BF16}, []),
    "int4-fp8-cache": ("qwen3", EVEN, ["--quantization=int4", "--kv-cache-dtype=fp8"]),
    "fp8": ("llama", BF16, ["--quantization=fp8"]),
    "experts": ("qwen3_moe", BF16, []),
    "even-latent": ("deepseek_v3", {**EVEN_DEEPSEEK, **BF16}, []),
}
IN_EVERY_WAY = ["even-windows", "even-latent"]
SERVINGS = {
    "graphs": [],
    "eager": ["--enforce-eager", "--max-num-batched-tokens=100", "--block-size=128"],
    "chunks of 7": ["--max-num-batched-tokens=7", "--block-size=48"],
    "chunks of 33": ["--max-num-batched-tokens=33", "--block-size=16"],
    "traced": ["--trace=/dev/null"],  # which rounds no value before a product reads it
}
PATIENT = ["--distributed-timeout-seconds=60"]
RANKS = {"2x1": (2, 1), "4x1": (4, 1), "1x2": (1, 2), "3x2": (3, 2)}


def make_requests(is_real):
    """A real GPU has time for long prompts, but each step waits for other tests' turns."""
    requests = test_same_bits.make_requests()
    if is_real:
        return [{**request, "max_tokens": 6 + i} for i, request in enumerate(requests)]
    return [
        {**request, "prompt": request["prompt"][:90], "max_tokens": 10 + i}
        for i, request in enumerate(requests[1:7])
    ]


@dataclass
class Model:
    start: partial
    requests: list
    expected: list  # alone, whole, and without graphs
    token_bytes: int  # in the cache

    def check(self, server):
        assert serve(server, self.requests, at_once=16) == self.expected


def prepare(build, folder, name, config):
    family, settings, flags = MODELS[name]
    starter = partial(start, build, tiny.save(folder, family, **settings), *flags)
    requests = make_requests(config.getoption("--gpu"))
    with starter("--enforce-eager", "--no-enable-prefix-caching", "--max-num-seqs=1") as alone:
        expected = serve(alone, requests, at_once=1)
    tokens = int(re.search(r"(\d+) tokens\)", alone.log)[1])
    return Model(starter, requests, expected, CACHE_BYTES // tokens)


@pytest.fixture(scope="module", params=cases(MODELS, IN_EVERY_WAY, grouped=True))
def model(request, build, gpu, tmp_path_factory):
    return prepare(build, tmp_path_factory.mktemp("model"), request.param, request.config)


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in MODELS if name not in IN_EVERY_WAY])
def test_alone_and_in_a_crowd(build, tmp_path, request, name):
    model = prepare(build, tmp_path, name, request.config)
    with model.start("--max-num-batched-tokens=75", "--block-size=16") as server:
        model.check(server)


@pytest.mark.parametrize("name", cases(SERVINGS, ["graphs", "chunks of 33"]))
def test_in_a_crowd_with_cold_and_warm_cache(model, name):
    with model.start(*SERVINGS[name]) as server:
        model.check(server)
        model.check(server)
        assert server.metric("prefix_cache_hits_total") > 0 or name == "eager"


@pytest.mark.emulated
@pytest.mark.parametrize("gpu_kind", ["capability=86", "capability=80,multiprocessors=40"])
def test_on_other_gpus(model, gpu_kind):
    """The emulator's tensor cores sum alike, so this shows that the kernels keep one order."""
    with model.start(env={"SAMEWISE_EMULATOR": gpu_kind}) as server:
        model.check(server)


@pytest.mark.slow
def test_in_graphs_of_many_sizes(model):
    """The batch shrinks through the padded sizes, as its requests end one after another."""
    body = {"ignore_eos": True, "logprobs": 2, "temperature": 0}
    requests = [{**body, "prompt": [[i, 5]] * 9, "max_tokens": 2 + i} for i in range(8)]
    with model.start("--no-enable-prefix-caching") as server:
        alone = serve(server, [{**r, "prompt": r["prompt"][0]} for r in requests], at_once=1)
        for (one,), crowd in zip(alone, serve(server, requests, at_once=8), strict=True):
            assert [choice["logprobs"] for choice in crowd] == [one["logprobs"]] * 9


@pytest.mark.parametrize("name", [*IN_EVERY_WAY, "int4-fp8-cache"])
def test_a_request_of_nans_fails_alone(build, tmp_path, name):
    """Its blocks and its rows are then reused, with what it left in them."""
    family, settings, flags = MODELS[name]
    tiny.save(tmp_path, family, **{**settings, "tie_word_embeddings": False})
    with tiny.edit_weights(tmp_path) as weights:
        weights["model.embed_tokens.weight"][9] = float("nan")

    good = {"prompt": [[5, 6, 7], [8], [4, 3]], "temperature": 0, "logprobs": 1, "max_tokens": 5}
    good["logit_bias"] = {9: -100}
    bad = {**good, "prompt": [[9] * 40] * 4}
    with start(build, tmp_path, *flags) as server, ThreadPoolExecutor(2) as clients:
        before = server.post("/v1/completions", good)["choices"]
        broken, beside = clients.map(partial(server.request, "/v1/completions"), [bad, good])
        assert broken[0] == 500 and beside[1]["choices"] == before
        assert server.post("/v1/completions", good)["choices"] == before


def test_under_preemption(model):
    """The cache holds all three prompts, but not what follows them."""
    prompts = [list(range(first, first + 20)) for first in (3, 50, 100)]
    body = {"max_tokens": 36, "ignore_eos": True, "temperature": 0, "logprobs": 3}
    flags = ["--block-size=16", "--max-model-len=64", "--no-enable-prefix-caching"]
    with model.start(*flags, f"--kv-cache-memory-bytes={model.token_bytes * 150}") as server:
        alone = serve(server, [{**body, "prompt": prompt} for prompt in prompts], at_once=1)
        assert server.metric("num_preemptions_total") == 0
        for _ in server.rounds_until_preemption():
            (crowd,) = serve(server, [{**body, "prompt": prompts}], at_once=1)
            assert [choice["logprobs"] for choice in crowd] == [one["logprobs"] for (one,) in alone]


@pytest.mark.parametrize("layout", cases(RANKS, ["2x1", "3x2"]))
def test_over_ranks(model, layout):
    ranks, stages = RANKS[layout]
    flags = ["-tp", ranks, "-pp", stages, "--max-num-batched-tokens=100"]
    with model.start(*flags, *PATIENT, env=NO_LEAK_CHECK) as server:
        model.check(server)
        eventually(lambda: server.metric("rank_bytes_total", "samewise") > 0)
    assert server.log.count("CUDA") >= ranks * stages


@pytest.mark.parametrize("ranks", [1, 2])
def test_grammars_and_drafts(build, tmp_path, ranks):
    """A step is in flight while the next one's masks are made, unless drafts make it wait."""
    folder = tiny.save_chat_model(tmp_path / "model", **BF16)
    requests = drafting.make_requests(tokens=12, longest_prompt=20)
    with start(build, folder, "--dtype=float32", device="cpu") as cpu:
        texts = [
            [choice["text"] for choice in answer] for answer in serve(cpu, requests, at_once=1)
        ]

    flags = ["--dtype=float32", "-tp", ranks, *PATIENT]
    with start(build, folder, *flags, env=NO_LEAK_CHECK) as server:
        expected = serve(server, requests, at_once=16)
    assert [[choice["text"] for choice in answer] for answer in expected] == texts

    draft = drafting.save_draft(tmp_path / "draft", folder)
    for keys in {"method": "ngram"}, {"model": draft}:
        config = drafting.config(num_speculative_tokens=3, **keys)
        with start(build, folder, *flags, *config, env=NO_LEAK_CHECK) as server:
            assert serve(server, requests, at_once=4) == expected
            drafting.assert_some_were_right_and_some_wrong(server)


def role(name):
    return "--kv-transfer-config", json.dumps({"kv_connector": "NixlConnector", "kv_role": name})


def test_across_a_pair(model):
    with (
        model.start(*role("kv_producer")) as prefill,
        model.start(*role("kv_consumer"), "--block-size=48") as decode,
    ):
        model.check(Routed(prefill, decode))
        assert tokens_from(decode, "local_compute") == len(model.requests)


@pytest.mark.parametrize("devices", [("cuda", "cpu"), ("cpu", "cuda")], ids="-".join)
@pytest.mark.parametrize("name", cases(MODELS, ["even-windows"]))
def test_a_pair_of_a_gpu_and_a_cpu_differs_only_by_rounding(build, tmp_path, name, devices):
    """No further from the decoder alone than thrice what the two devices are from each other."""
    family, settings, flags = MODELS[name]
    tiny.save(tmp_path, family, **settings)
    dice = random.Random(3)
    prompts = [dice.choices(range(tiny.VOCAB), k=length) for length in (9, 17, 32, 40, 85)]
    requests = [
        {"prompt": prompt, "max_tokens": 1, "logprobs": 20, "seed": 0} for prompt in prompts
    ]

    def tops(server, salt):
        answers = serve(server, [{**request, "cache_salt": salt} for request in requests], 1)
        return np.array(
            [sorted(a[0]["logprobs"]["top_logprobs"][0].values())[-9:] for a in answers]
        )

    with (
        start(build, tmp_path, *flags, *role("kv_producer"), device=devices[0]) as prefill,
        start(build, tmp_path, *flags, *role("kv_consumer"), device=devices[1]) as decode,
    ):
        paired = tops(Routed(prefill, decode), "paired")
        assert failures_of(decode) == 0 and tokens_from(decode, "local_compute") == len(requests)
        first, second = tops(prefill, "alone"), tops(decode, "alone")
    assert np.median(np.abs(paired - second)) <= 3 * np.median(np.abs(first - second))


@pytest.mark.parametrize("family", cases(["bert", "mpnet"], ["bert"]))
def test_an_encoder_alone_in_a_batch_and_over_ranks(build, tmp_path, family):
    encoders.save(tmp_path, family)
    inputs = make_inputs(130)[:9]
    model = [build, tmp_path, "--dtype=bfloat16", "--pooler-config.pooling_type=MEAN"]
    with start(*model) as server:
        alone = [vectors_of(server, [ids])[0] for ids in inputs]
        assert vectors_of(server, inputs) == alone
        assert vectors_of(server, inputs[::-1]) == alone[::-1]
    with start(*model, "-tp", 2, "-pp", 2, *PATIENT, env=NO_LEAK_CHECK) as server:
        assert vectors_of(server, inputs) == alone


@pytest.mark.slow
def test_media_alone_and_in_a_chunked_batch(build, tmp_path):
    folder = find(tmp_path, "omni")
    contents = [[picture(161, 120)], [sound(2.3), "the"], [picture(90, 70), sound(1.1)], ["the"]]
    reports = {"max_tokens": 6, "ignore_eos": True, "logprobs": True, "seed": 1, "n": 2}
    bodies = [chat_body([user(*content)], **reports) for content in contents]

    def answers(at_once, *flags):
        with start(build, folder, *flags) as server, ThreadPoolExecutor(at_once) as clients:
            replies = clients.map(partial(server.post, "/v1/chat/completions"), bodies)
            return [reply["choices"] for reply in replies]

    assert answers(4, "--max-num-batched-tokens=37") == answers(1, "--enforce-eager")
