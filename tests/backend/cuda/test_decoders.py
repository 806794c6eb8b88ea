"""Every decoder on the GPU against transformers."""

import numpy as np
import pytest
import torch

import tiny
from backend.cuda.samples import EVEN, EVEN_DEEPSEEK
from backend.cuda.servers import AMPERE, assert_rounds_like, cases, row_errors, scores_of, start
from models import test_alibi, test_reference
from models.test_reference import SCALED, assert_follows, logprobs_of, random_ids, rope

YARN = rope("yarn", **SCALED, mscale=0.9, mscale_all_dim=0.6)
MIXTURES = {
    "mixtral": ("mixtral", {"sliding_window": 40}),
    "qwen3-moe": ("qwen3_moe", {"head_dim": 40, "norm_topk_prob": True, "mlp_only_layers": [2]}),
    "v2-lite": ("deepseek_v2", {"q_lora_rank": None, **YARN}),
    "v2-groups": ("deepseek_v2", {"topk_method": "group_limited_greedy", "mlp_bias": True}),
    "v3": ("deepseek_v3", YARN),
    "even-mixtral": ("mixtral", {**EVEN, "num_local_experts": 8}),
    "even-qwen3-moe": ("qwen3_moe", {**EVEN, "moe_intermediate_size": 64, "num_experts": 64}),
    "even-v3": ("deepseek_v3", EVEN_DEEPSEEK),
    "even-v3-latent-512": ("deepseek_v3", {**EVEN_DEEPSEEK, "kv_lora_rank": 512}),
}
CASES = {
    **test_reference.CASES,
    **test_alibi.CASES,
    **MIXTURES,
    "even-llama": ("llama", {**EVEN, "head_dim": 128, "num_key_value_heads": 1}),
    "even-qwen2": ("qwen2", {**EVEN, "tie_word_embeddings": True, **test_reference.SLIDING_ABOVE}),
    "even-qwen3": ("qwen3", EVEN),
    "even-gemma2": ("gemma2", {**tiny.GEMMA2, **EVEN, "head_dim": 256}),
    "even-gpt2": ("gpt2", {"n_embd": 128, "n_head": 2}),
    "even-bloom": ("bloom", {"hidden_size": 192, "n_head": 3}),
}
IN_16_BITS = [
    *(name for name in CASES if name.startswith("even")),
    *("llama-biases", "llama-ungrouped-head-80", "gemma2", "gemma3-bf16", "phi3-sliding", "gpt2"),
    *("mpt-12-on-4-everything", "falcon-71-on-1-alibi", "baichuan2-13b-bf16", "jais"),
    *("mixtral", "qwen3-moe", "v2-lite", "v3"),
]
QUICK_FLOAT32 = ["gemma2", "gpt2", "mpt-12-on-4-everything", "v3", "qwen3-moe", "even-qwen3"]
QUICK_BFLOAT16 = ["even-llama", "even-gemma2", "even-bloom", "even-mixtral", "even-v3-latent-512"]
QUICK_BFLOAT16 += ["gemma3-bf16", "falcon-71-on-1-alibi"]
QUICK_FLOAT16 = ["even-qwen2", "llama-ungrouped-head-80", "v2-lite"]


@pytest.fixture
def prompt(request):
    """On a real GPU, it crosses several spans of keys."""
    return random_ids(700 if request.config.getoption("--gpu") else 110)


def chunks(prompt):
    return f"--max-num-batched-tokens={len(prompt) * 3 // 4}"


def load(folder, dtype=torch.float32):
    """An older transformers, as a GPU's machine may have, drops Gemma's caps unless it is eager."""
    model = tiny.load(folder, dtype)
    if model.config.model_type.startswith("gemma"):
        model.set_attn_implementation("eager")
    return model


def save(folder, case, **changes):
    family, settings = CASES[case]
    return tiny.save(folder, family, **{**settings, **changes})


@pytest.mark.parametrize("case", cases(CASES, QUICK_FLOAT32))
def test_in_float32(build, tmp_path, case, prompt):
    model = load(save(tmp_path, case))
    with start(build, tmp_path, "--dtype=float32", chunks(prompt)) as server:
        assert_follows(server, model, prompt, steps=8)
    assert "CUDA" in server.log


def scores_by(model, ids):
    logprobs = logprobs_of(model, ids[:-1])
    own = logprobs[range(len(ids) - 1), ids[1:]]
    return torch.cat([own[:, None], logprobs.topk(20).values], 1).numpy()


def check_16_bits(build, folder, case, prompt, dtype, env=None):
    """Rounding may choose other experts. With those in the last layer, that spoils one row."""
    experts_last = {"num_hidden_layers": 1, "first_k_dense_replace": 0} if case in MIXTURES else {}
    save(folder, case, dtype=getattr(torch, dtype), **experts_last)
    with start(build, folder, f"--dtype={dtype}", chunks(prompt), env=env) as server:
        ids, ours = scores_of(server, prompt, 12)
    exact = scores_by(load(folder), ids)
    theirs = scores_by(load(folder, getattr(torch, dtype)), ids)

    assert_rounds_like(ours, theirs, exact, factor=1)
    errors, their_errors = row_errors(ours, exact), row_errors(theirs, exact)
    assert np.median(errors[len(prompt) :]) < np.quantile(their_errors, 0.9)
    assert case in MIXTURES or errors.max() < 2 * their_errors.max()


@pytest.mark.parametrize("case", cases(IN_16_BITS, QUICK_BFLOAT16))
def test_bfloat16_is_closer_than_in_transformers(build, tmp_path, case, prompt):
    check_16_bits(build, tmp_path, case, prompt, "bfloat16")


@pytest.mark.parametrize("case", cases(IN_16_BITS, QUICK_FLOAT16))
def test_float16_is_closer_than_in_transformers(build, tmp_path, case, prompt):
    check_16_bits(build, tmp_path, case, prompt, "float16", env=AMPERE)
