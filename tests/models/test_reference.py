"""Every family against transformers."""

import random
import subprocess

import numpy
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import tiny
from serving import Server

TOLERANCE = 1e-3


def rope(kind, **settings):
    return {"rope_parameters": {"rope_type": kind, "rope_theta": 500.0, **settings}}


SCALED = {"factor": 4.0, "original_max_position_embeddings": 256}
SLIDING_ABOVE = {"use_sliding_window": True, "sliding_window": 70, "max_window_layers": 1}

CASES = {
    "llama": ("llama", {}),
    "llama-tied-bf16": ("llama", {"tie_word_embeddings": True, "dtype": torch.bfloat16}),
    "llama-sharded-f16": ("llama", {"max_shard_size": "60KB", "dtype": torch.float16}),
    "llama-biases": ("llama", {"attention_bias": True, "mlp_bias": True}),
    "llama-ungrouped-head-80": ("llama", {"num_key_value_heads": 6, "head_dim": 80}),
    "llama-one-kv-head-2": ("llama", {"num_key_value_heads": 1, "head_dim": 2}),
    "llama-head-256": ("llama", {"head_dim": 256, **rope("default")}),
    "llama-linear": ("llama", rope("linear", factor=3.0)),
    "llama-llama3": (
        "llama",
        {"head_dim": 64, **rope("llama3", low_freq_factor=1.0, high_freq_factor=4.0, **SCALED)},
    ),
    "mistral": ("mistral", {"sliding_window": 100, "head_dim": 48}),
    "mistral-unwindowed": ("mistral", {"sliding_window": None}),
    "qwen2": ("qwen2", {"tie_word_embeddings": True, "sliding_window": 70}),
    "qwen2-sliding": ("qwen2", SLIDING_ABOVE),
    "qwen2-yarn": ("qwen2", rope("yarn", **SCALED)),
    "qwen3": ("qwen3", {"head_dim": 40}),
    "qwen3-yarn-tuned": (
        "qwen3",
        rope("yarn", beta_fast=16.0, beta_slow=2.0, attention_factor=1.2, truncate=False, **SCALED),
    ),
    "gpt2": ("gpt2", {}),
    "gpt2-scaled-by-depth": ("gpt2", {"scale_attn_by_inverse_layer_idx": True, "n_inner": 100}),
}

TEXT = (
    "A lighthouse keeper wrote down the weather every morning for thirty-one years. On 4 March 1923"
    " the wind came from the north-east, and the barometer stood at 29.6 inches. Nobody read the"
    " notebooks until a student found them in a loft.\n\ndef mean(values):\n    return sum(values)"
    " / len(values)\n\nLa mer était calme ce jour-là. 今天天气很好。 What did the student learn?"
    " First, that storms had not become more frequent; second, that the keeper disliked gulls. "
)


def load(folder, dtype=torch.float32):
    return AutoModelForCausalLM.from_pretrained(folder, dtype=dtype)


def logprobs_of(model, ids):
    with torch.no_grad():
        return model(torch.tensor([ids])).logits[0].double().log_softmax(-1)


def assert_follows(server, model, prompt):
    """Checks the logprobs of the prompt and of a greedy answer, and each choice in the answer."""
    request = {"prompt": prompt, "max_tokens": 24, "temperature": 0, "ignore_eos": True}
    options = {"echo": True, "logprobs": 20, "return_tokens_as_token_ids": True}
    choice = server.post("/v1/completions", {**request, **options, "return_token_ids": True})
    answer, ours = (choice["choices"][0][key] for key in ("token_ids", "logprobs"))
    assert len(answer) == 24

    ids = prompt + answer
    expected = logprobs_of(model, ids[:-1])
    scores = zip(ids[1:], ours["token_logprobs"][1:], ours["top_logprobs"][1:], strict=True)
    errors = []
    for row, (token, logprob, top) in zip(expected, scores, strict=True):
        listed = row[[int(name.removeprefix("token_id:")) for name in top]]
        errors.append(abs(logprob - row[token]))
        errors.append((torch.tensor(list(top.values())) - listed).abs().max())
        errors.append((listed[:20] - row.topk(20).values).abs().max())
    print(f"largest error of a logprob: {max(errors):.1e}")
    assert torch.stack(errors).max() < TOLERANCE

    for row, token in zip(expected[len(prompt) - 1 :], answer, strict=True):
        assert row[token] > row.max() - TOLERANCE


@pytest.mark.parametrize("config_version", [4, 5])
@pytest.mark.parametrize("case", CASES)
def test_tiny_checkpoint_in_float32(build, tmp_path, case, config_version):
    family, settings = CASES[case]
    model = load(tiny.save(tmp_path, family, **settings))
    if config_version == 4:
        tiny.rewrite_config_as_version_4(tmp_path)

    flags = ["--dtype", "float32", "--skip-tokenizer-init", "--max-num-batched-tokens", 200]
    with Server(build, tmp_path, *flags) as server:
        assert_follows(server, model, random.Random(1).choices(range(tiny.VOCAB), k=530))


def test_a_tied_matrix_that_is_stored_as_the_head(build, tmp_path):
    model = load(tiny.save(tmp_path, "llama", tie_word_embeddings=True))
    with tiny.edit_weights(tmp_path) as weights:
        weights["lm_head.weight"] = weights.pop("model.embed_tokens.weight")
    with Server(build, tmp_path, "--dtype", "float32", "--skip-tokenizer-init") as server:
        assert_follows(server, model, [5, 6, 7])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["smollm2", "gpt2"])
def test_published_model_in_float32(build, request, name):
    folder = request.getfixturevalue(name)
    with Server(build, folder, "--dtype", "float32") as server:
        assert_follows(server, load(folder), AutoTokenizer.from_pretrained(folder).encode(TEXT * 3))


def divergences(build, folder, dtype, ids):
    """The mean KL divergence from float32 of our logits, and of transformers' in bfloat16."""
    command = [build / "tests/probe_logits", folder, dtype, *map(str, ids)]
    output = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
    logits = torch.tensor(numpy.frombuffer(output, numpy.float32)).reshape(len(ids), -1)

    exact = logprobs_of(load(folder), ids)
    runs = [logits.double().log_softmax(-1), logprobs_of(load(folder, torch.bfloat16), ids)]
    ours, theirs = ((exact.exp() * (exact - run)).sum(-1).mean().item() for run in runs)
    print(f"mean KL divergence: {ours:.2e}, against {theirs:.2e} of transformers in bfloat16")
    return ours, theirs


@pytest.mark.parametrize("dtype", ["auto", "bfloat16", "float16"])
@pytest.mark.parametrize("stored", [torch.float32, torch.bfloat16, torch.float16])
def test_tiny_checkpoint_in_16_bits_is_closer_than_transformers(build, tmp_path, stored, dtype):
    tiny.save(tmp_path, "qwen2", dtype=stored, **SLIDING_ABOVE)
    ids = random.Random(2).choices(range(tiny.VOCAB), k=400)
    ours, theirs = divergences(build, tmp_path, dtype, ids)
    assert ours < theirs


@pytest.mark.slow
@pytest.mark.parametrize("name", ["smollm2", "gpt2"])
def test_published_model_by_default_is_closer_than_transformers(build, request, name):
    folder = request.getfixturevalue(name)
    ids = AutoTokenizer.from_pretrained(folder).encode(TEXT)
    ours, theirs = divergences(build, folder, "auto", ids)
    assert ours < theirs
