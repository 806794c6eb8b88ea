"""Every family against transformers."""

import json
import random

import pytest
import torch
from transformers import AutoTokenizer

import tiny
from engine.logits import logits_of
from serving import Server
from tiny import load

TOLERANCE = 1e-3


def rope(kind, **settings):
    return {"rope_parameters": {"rope_type": kind, "rope_theta": 500.0, **settings}}


SCALED = {"factor": 4.0, "original_max_position_embeddings": 256}
SLIDING_ABOVE = {"use_sliding_window": True, "sliding_window": 70, "max_window_layers": 1}
GEMMA3_ROPES = {
    "rope_parameters": {
        "full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 5000.0},
        "sliding_attention": {"rope_type": "default", "rope_theta": 50.0},
    }
}
NO_CAPS = {"attn_logit_softcapping": None, "final_logit_softcapping": None}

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
    "gemma2": ("gemma2", tiny.GEMMA2),
    "gemma2-uncapped-untied-biases": (
        "gemma2",
        {**tiny.GEMMA, **NO_CAPS, "tie_word_embeddings": False, "attention_bias": True},
    ),
    "gemma3-bf16": ("gemma3_text", {**tiny.GEMMA3, **GEMMA3_ROPES, "dtype": torch.bfloat16}),
    "gemma3-caps": ("gemma3_text", {**tiny.GEMMA2, **tiny.GEMMA3}),
    "gemma3-with-vision": ("gemma3", {**tiny.GEMMA3, **GEMMA3_ROPES}),
    "phi3-sliding": ("phi3", {"sliding_window": 100}),
    "phi3-partial-tied-bf16": (
        "phi3",
        {
            "hidden_size": 144,
            "tie_word_embeddings": True,
            "dtype": torch.bfloat16,
            **rope("default", partial_rotary_factor=0.75),
        },
    ),
    "granite": ("granite", {**tiny.GRANITE, "tie_word_embeddings": True}),
    "granite-neutral-biases": ("granite", {"attention_bias": True, "mlp_bias": True}),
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


def random_ids(count):
    return random.Random(1).choices(range(tiny.VOCAB), k=count)


def logprobs_of(model, ids):
    with torch.no_grad():
        return model(torch.tensor([ids])).logits[0].double().log_softmax(-1)


def assert_follows(server, model, prompt, steps=24, logprobs_of=logprobs_of):
    """Checks the logprobs of the prompt and of a greedy answer, and each choice in the answer."""
    request = {"prompt": prompt, "max_tokens": steps, "temperature": 0, "ignore_eos": True}
    options = {"echo": True, "logprobs": 20, "return_tokens_as_token_ids": True}
    choice = server.post("/v1/completions", {**request, **options, "return_token_ids": True})
    answer, ours = (choice["choices"][0][key] for key in ("token_ids", "logprobs"))
    assert len(answer) == steps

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
        assert_follows(server, model, random_ids(530))


def assert_same_logprobs(build, folder, model, dtype="float32", tolerance=TOLERANCE):
    ids = random_ids(150)
    ours = logits_of(build, folder, ids, dtype=dtype).double().log_softmax(-1)
    assert (ours - logprobs_of(model, ids)).abs().max() < tolerance


@pytest.mark.parametrize("family", ["gemma2", "gemma3_text", "gemma3", "phi3", "granite"])
def test_omitted_keys_take_the_defaults_of_transformers(build, tmp_path, family):
    """Seven layers reach Gemma 3's first global one."""
    sizes = {"num_hidden_layers": 7, "num_attention_heads": 8, "hidden_size": 64}
    kept = {
        *sizes,
        "vocab_size",
        "intermediate_size",
        "architectures",
        "model_type",
        "pad_token_id",
    }
    gemma = family.startswith("gemma")
    path = (
        tiny.save(tmp_path, family, **sizes, num_key_value_heads=4 if gemma else 8) / "config.json"
    )

    config = json.loads(path.read_text())
    text = config.get("text_config", config)
    for key in text.keys() - kept | ({"num_attention_heads"} if gemma else set()):
        del text[key]
    path.write_text(json.dumps(config))
    assert_same_logprobs(build, tmp_path, load(tmp_path))


def test_gemma3_with_layer_types_that_follow_no_pattern(build, tmp_path):
    types = ["full_attention", "sliding_attention", "sliding_attention"]
    tiny.save(tmp_path, "gemma3_text", **tiny.GEMMA3, **GEMMA3_ROPES, layer_types=types)
    assert_same_logprobs(build, tmp_path, load(tmp_path))


@pytest.mark.parametrize("names", ["published", "in memory"])
def test_gemma3_with_vision_under_either_set_of_names(build, tmp_path, names):
    model = load(tiny.save(tmp_path, "gemma3", **tiny.GEMMA3))
    with tiny.edit_weights(tmp_path) as weights:
        weights.clear()
        for name, tensor in model.named_parameters():
            published = name.removeprefix("model.").replace(
                "language_model", "language_model.model"
            )
            weights[published if names == "published" else name] = tensor.data.clone()
    assert_same_logprobs(build, tmp_path, model)


def test_gemma3_does_not_scale_its_context_twice(build, tmp_path):
    tiny.save(tmp_path, "gemma3_text", **tiny.GEMMA3, **GEMMA3_ROPES)
    with Server(build, tmp_path, "--skip-tokenizer-init") as server:
        assert server.request("/v1/models")[1]["data"][0]["max_model_len"] == tiny.CONTEXT


@pytest.mark.parametrize(("chunk", "original"), [(96, 200), (200, 96), (96, 0)])
def test_the_context_ends_where_dual_chunk_attention_would_begin(build, tmp_path, chunk, original):
    chunks = {"chunk_size": chunk, "local_size": 8, "original_max_position_embeddings": original}
    tiny.edit_json(tiny.save(tmp_path, "qwen2") / "config.json", dual_chunk_attention_config=chunks)
    with Server(build, tmp_path, "--skip-tokenizer-init") as server:
        assert server.request("/v1/models")[1]["data"][0]["max_model_len"] == 96


@pytest.mark.parametrize(
    ("stored", "dtype", "runs_in"),
    [
        (torch.bfloat16, "auto", torch.bfloat16),
        (torch.bfloat16, "float32", torch.float32),
        (torch.float32, "float16", torch.float16),
    ],
)
def test_gemma_rounds_its_embedding_scale_as_transformers_does(
    build, tmp_path, stored, dtype, runs_in
):
    with tiny.edit_weights(tiny.save(tmp_path, "gemma2", dtype=stored)) as weights:
        weights["model.embed_tokens.weight"][5] = 1
    expected = load(tmp_path, runs_in).get_input_embeddings()(torch.tensor(5))[0].item()

    flags = ["--dtype", dtype, "--skip-tokenizer-init", "--trace", tmp_path / "trace"]
    with Server(build, tmp_path, *flags) as server:
        server.post("/v1/completions", {"prompt": [5], "max_tokens": 1})
    lines = (tmp_path / "trace").read_text().splitlines()
    *_, scaled = (line for line in lines if line.startswith("scale"))
    assert float(scaled.split()[-1]) == pytest.approx(expected, rel=1e-8)


def test_gemma_in_float16_holds_activations_that_overflow_it(build, tmp_path):
    with tiny.edit_weights(tiny.save(tmp_path, "gemma3_text", **tiny.GEMMA3)) as weights:
        weights["model.layers.1.mlp.up_proj.weight"] *= 3e4
        weights["model.layers.1.post_feedforward_layernorm.weight"][:3] = 6e4
    assert not logprobs_of(load(tmp_path, torch.float16), random_ids(150)).isfinite().any()
    assert_same_logprobs(build, tmp_path, load(tmp_path), "float16", tolerance=0.05)


ORIGINAL = 256
LONGROPE = {
    "hidden_size": 96,
    "original_max_position_embeddings": ORIGINAL,
    **rope(
        "longrope",
        partial_rotary_factor=0.75,
        short_factor=[1.0, 1.1, 1.3, 1.6, 2.0, 2.5],
        long_factor=[1.2, 2.0, 3.5, 6.0, 11.0, 20.0],
    ),
}


@pytest.mark.parametrize("config_version", [4, 5])
@pytest.mark.parametrize(
    ("flags", "context", "factors"),
    [
        ([], ORIGINAL, "short"),
        (["--max-model-len", ORIGINAL], ORIGINAL, "short"),
        (["--max-model-len", 600], 600, "long"),
    ],
)
def test_longrope_is_fixed_at_load(build, tmp_path, config_version, flags, context, factors):
    """Each sequence fills the context, so that transformers picks the same factors."""
    model = load(tiny.save(tmp_path, "phi3", **LONGROPE))
    if config_version == 4:
        tiny.rewrite_config_as_version_4(tmp_path)
    with Server(build, tmp_path, "--dtype", "float32", "--skip-tokenizer-init", *flags) as server:
        assert server.request("/v1/models")[1]["data"][0]["max_model_len"] == context
        assert_follows(server, model, random_ids(context - 24))
    assert f"LongRoPE uses its {factors} factors" in server.log


@pytest.mark.parametrize("name", ["su", "yarn"])
def test_longrope_under_its_early_names(build, tmp_path, name):
    model = load(tiny.save(tmp_path, "phi3", **LONGROPE))
    tiny.rewrite_config_as_version_4(tmp_path)
    path = tmp_path / "config.json"
    path.write_text(path.read_text().replace('"longrope"', f'"{name}"'))
    assert_same_logprobs(build, tmp_path, model)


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
    logits = logits_of(build, folder, ids, dtype=dtype)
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


@pytest.mark.parametrize("case", ["gemma2", "gemma3-bf16", "phi3-sliding", "granite"])
def test_other_families_by_default_are_closer_than_transformers(build, tmp_path, case):
    family, settings = CASES[case]
    tiny.save(tmp_path, family, **{**settings, "dtype": torch.bfloat16})
    ours, theirs = divergences(build, tmp_path, "auto", random_ids(400))
    assert ours < theirs


@pytest.mark.slow
@pytest.mark.parametrize("name", ["smollm2", "gpt2"])
def test_published_model_by_default_is_closer_than_transformers(build, request, name):
    folder = request.getfixturevalue(name)
    ids = AutoTokenizer.from_pretrained(folder).encode(TEXT)
    ours, theirs = divergences(build, folder, "auto", ids)
    assert ours < theirs
