"""Speculation changes no bit of an answer."""

import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch

import adapters
import tiny
from cluster.processes import NO_LEAK_CHECK
from engine import drafting
from engine.test_same_bits import serve
from events import stream
from media_samples import chat_body, picture, user
from serving import Server
from transfer import pairs

REQUESTS = drafting.make_requests(models=("base", "tuned"))
SERVINGS = {
    "crowd": [],
    "small steps": ["--max-num-batched-tokens=9", "--block-size=16"],
    "2 ranks": ["-tp=2"],
    "2 stages": ["-pp=2"],
}


@dataclass
class Model:
    build: Path
    folder: Path
    flags: list
    methods: dict
    expected: list = None

    def start(self, *flags):
        has_ranks = any(str(flag).startswith(("-tp", "-pp")) for flag in flags)
        env = NO_LEAK_CHECK if has_ranks else None
        return Server(self.build, self.folder, *self.flags, *flags, env=env)


@pytest.fixture(scope="module")
def model(build, tmp_path_factory):
    """Its window ends within the prompts, so drafts also cross blocks that are being freed."""
    root = tmp_path_factory.mktemp("speculation")
    folder = tiny.save_chat_model(root / "base")
    windows = {"use_sliding_window": True, "sliding_window": 40, "max_window_layers": 1}
    tiny.save(folder, "qwen2", dtype=torch.bfloat16, **windows)
    adapter = adapters.save(root / "tuned", folder, strength=0.05)
    methods = {
        "ngram": drafting.config(method="ngram", num_speculative_tokens=5),
        "draft model": drafting.config(model=drafting.save_draft(root / "draft", folder)),
    }
    flags = ["--served-model-name=base", "--lora-modules", f"tuned={adapter}"]
    model = Model(build, folder, flags, methods)
    with model.start() as plain:
        model.expected = serve(plain, REQUESTS, at_once=1)
        assert b"spec_decode" not in plain.fetch("/metrics").data
    return model


@pytest.fixture(params=["ngram", "draft model"])
def method(request, model):
    return model.methods[request.param]


def test_the_requests_end_in_every_way(model):
    choices = [choice for answer in model.expected for choice in answer]
    endings = {(choice["finish_reason"], type(choice["stop_reason"])) for choice in choices}
    assert endings == {("length", type(None)), ("stop", type(None)), ("stop", str), ("stop", int)}


@pytest.mark.parametrize("serving", SERVINGS)
def test_alone_and_in_a_crowd(model, method, serving):
    with model.start(*method, *SERVINGS[serving]) as server:
        assert serve(server, REQUESTS, at_once=1) == model.expected
        drafting.assert_some_were_right_and_some_wrong(server)
        assert serve(server, REQUESTS, at_once=16) == model.expected


def test_under_preemption(model, method):
    flags = ["--max-model-len=400", "--kv-cache-memory-bytes=160K", "--block-size=16"]
    with model.start(*method, *flags) as server:
        for _ in server.rounds_until_preemption():
            assert serve(server, REQUESTS, at_once=16) == model.expected
        drafting.assert_some_were_right_and_some_wrong(server)


def test_on_a_decode_server(model, method):
    with (
        pairs.start(model.build, model.folder, "producer", *model.flags) as prefill,
        pairs.start(model.build, model.folder, "consumer", *model.flags, *method) as decode,
    ):
        kept = [i for i, request in enumerate(REQUESTS) if "min_tokens" not in request]
        answers = serve(pairs.Routed(prefill, decode), [REQUESTS[i] for i in kept], at_once=4)
        assert answers == [model.expected[i] for i in kept]
        drafting.assert_some_were_right_and_some_wrong(decode)


@pytest.mark.parametrize(
    "flags", [["--spec-method=ngram"], ["--spec-model={}", "--spec-tokens=32"]]
)
def test_with_the_back_off(model, flags):
    with model.start(*(flag.format(model.folder) for flag in flags)) as server:
        for at_once in 1, 16:
            assert serve(server, REQUESTS, at_once) == model.expected
        # A lookup's trials come by count. Whether a draft model reads a prompt depends on times.
        assert drafting.drafts_of(server)[1] > 0 or "n-gram" not in server.log


def test_a_stream_joins_to_the_same_text(model, method):
    with model.start(*method) as server:
        for request, (choice, *others) in zip(REQUESTS, model.expected, strict=True):
            if not others:
                chunks = stream(server, "/v1/completions", request)
                assert "".join(chunk["choices"][0]["text"] for chunk in chunks) == choice["text"]


def test_a_model_that_drafts_for_itself_is_always_right(model):
    """So a draft model shares the random draw, the penalties and the mask."""
    requests = [r for r in REQUESTS if r["model"] == "base" and "stop" not in r]
    with model.start(*drafting.config(model=model.folder, num_speculative_tokens=3)) as server:
        serve(server, requests, at_once=4)
        checked, right = drafting.drafts_of(server)
        name = "spec_decode_num_accepted_tokens_per_pos_total"
        assert server.metric(name, label='position="0"') == server.metric(
            "spec_decode_num_drafts_total"
        )
    assert right == checked > 200


@pytest.mark.parametrize("more_tokens", [-40, 40])
def test_a_draft_model_of_another_shape_and_a_shorter_context(model, tmp_path, more_tokens):
    tiny.save(tmp_path, "gpt2", vocab_size=tiny.VOCAB + more_tokens, n_positions=200)
    request = {**REQUESTS[0], "prompt": [tiny.VOCAB - 1] * 9, "logit_bias": {tiny.VOCAB - 2: 2}}
    with model.start() as plain:
        expected = [*model.expected, *serve(plain, [request], at_once=1)]
    with model.start(*drafting.config(model=tmp_path)) as server:
        assert serve(server, [*REQUESTS, request], at_once=4) == expected
        assert drafting.drafts_of(server)[0] > 0


def test_a_draft_model_of_nans_does_no_harm(model, tmp_path):
    with tiny.edit_weights(drafting.save_draft(tmp_path, model.folder)) as weights:
        weights["model.norm.weight"][:] = float("nan")
    with model.start(*drafting.config(model=tmp_path)) as server:
        assert serve(server, REQUESTS, at_once=4) == model.expected


def test_after_a_picture(build, omni_model):
    body = chat_body([user(picture(56, 56), "What is this?")], max_tokens=40, **drafting.FEW)
    body |= {"seed": 1, "logprobs": True}
    with Server(build, omni_model) as plain:
        expected = plain.post("/v1/chat/completions", body)["choices"]
    for keys in {"method": "ngram"}, {"model": omni_model}:
        with Server(build, omni_model, *drafting.config(**keys)) as server:
            assert server.post("/v1/chat/completions", body)["choices"] == expected
            assert drafting.drafts_of(server)[1] > 0


def test_keys_that_only_tune_vllm_get_a_warning(model):
    keys = {"model": "[ngram]", "prompt_lookup_max": 4, "draft_tensor_parallel_size": 1}
    with model.start(*drafting.config(**keys)) as server:
        assert "draft_tensor_parallel_size is ignored" in server.log
        assert "n-gram" in server.log


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["-sc.method", "eagle3", "-sc.model", "x"], "'eagle3' is not supported"),
        (["-sc.num_speculative_tokens", "3"], 'needs "method"'),
        (["-sc.method", "draft_model"], "needs a model"),
        (["--spec-method=ngram", "--spec-model=x"], "takes no model"),
        (["--spec-method=ngram", "--spec-tokens=33"], "at most 32, not 33"),
        (["--spec-method=ngram", "-sc.num_speculative_tokens", "0"], "at least 1"),
        (["--spec-method=ngram", "-sc.method", "ngram"], "by a flag of its own too"),
        (["--spec-method=ngram", "-sc.back_off", "2"], "true or false"),
        (["-sc", '{"method": "ngram", "prompt_lookup_min": 5, "prompt_lookup_max": 2}'], "exceed"),
        (["--spec-model=/no/such/folder"], "the draft model: "),
        (["--spec-model={other}"], "must share a tokenizer"),
        (["--spec-method=ngram", "--convert=embed"], "needs a model that generates"),
    ],
)
def test_refusals(build, chat_model, tmp_path, flags, cause):
    if "--spec-model={other}" in flags:
        flags = [f"--spec-model={tiny.save(tmp_path, 'llama', vocab_size=2 * tiny.VOCAB)}"]
    command = [build / "samewise", "serve", chat_model, "--port=0", *flags]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    assert ended.returncode != 0 and cause in ended.stderr, ended.stderr
