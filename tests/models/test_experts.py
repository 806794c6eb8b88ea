"""Mixtures of experts and latent attention, against transformers and PEFT."""

import pytest
import torch

import tiny
from engine.logits import logits_of
from models.test_reference import SCALED, assert_follows, random_ids, rope
from serving import Server

YARN = rope("yarn", **SCALED, mscale=0.9, mscale_all_dim=0.6)
CASES = {
    "mixtral": ("mixtral", {}),
    "mixtral-top-1-window": ("mixtral", {"num_experts_per_tok": 1, "sliding_window": 40}),
    "qwen3-moe": ("qwen3_moe", {"head_dim": 40, "attention_bias": True, "mlp_only_layers": [1]}),
    "qwen3-moe-normalized-every-other": (
        "qwen3_moe",
        {"norm_topk_prob": True, "decoder_sparse_step": 2, "dtype": torch.bfloat16},
    ),
    "v2-lite": ("deepseek_v2", {"q_lora_rank": None, **YARN}),
    "v2-groups-biases": (
        "deepseek_v2",
        {
            "topk_method": "group_limited_greedy",
            "routed_scaling_factor": 3.0,
            "attention_bias": True,
            "mlp_bias": True,
        },
    ),
    "v3": ("deepseek_v3", YARN),
    "v3-whole-panels-plain-rope": (
        "deepseek_v3",
        {
            "kv_lora_rank": 64,
            "v_head_dim": 32,
            "rope_interleave": False,
            "norm_topk_prob": False,
            "first_k_dense_replace": 0,
            "n_group": 1,
            "topk_group": 1,
        },
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_prefill_and_decode_in_float32(build, tmp_path, case):
    family, settings = CASES[case]
    model = tiny.load(tiny.save(tmp_path, family, **settings))
    tiny.rewrite_config_as_version_4(tmp_path)
    flags = ["--dtype", "float32", "--skip-tokenizer-init", "--max-num-batched-tokens", 200]
    with Server(build, tmp_path, *flags) as server:
        assert_follows(server, model, random_ids(280), steps=12)
