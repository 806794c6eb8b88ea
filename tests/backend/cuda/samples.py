"""Tiny models for the GPU. Sizes that are multiples of 64 take other paths through its kernels
than those of `tiny` do.

As a program, this saves the checkpoints whose tools a GPU's machine may lack, or have too old.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import torch

import adapters
import multimodal
import tiny
from media_reference import save_adapter

SAVED = Path(__file__).parents[3] / "checkpoints"  # in gpu-check's folder

EVEN = {
    "vocab_size": 384,
    "num_hidden_layers": 2,
    "hidden_size": 128,
    "intermediate_size": 256,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 64,
}
EVEN_DEEPSEEK = {
    "num_hidden_layers": 2,
    "hidden_size": 128,
    "intermediate_size": 128,
    "num_attention_heads": 4,
    "num_key_value_heads": 4,
    "q_lora_rank": 64,
    "kv_lora_rank": 128,
    "qk_nope_head_dim": 64,
    "qk_rope_head_dim": 64,
    "v_head_dim": 64,
    "moe_intermediate_size": 64,
    "n_routed_experts": 8,
    "n_group": 4,
}
FORMATS = ["gptq-random", "awq-random", "fp8-block", "ct-w8a8", "ct-w4a16-zeros", "ct-mixed"]


def find(root, name):
    """The folder of a Llama in one of FORMATS, or of a family for media. If gpu-check has not
    brought it, it is made under `root`."""
    if (SAVED / name).exists():
        return SAVED / name
    if name in multimodal.SAVERS:
        return multimodal.SAVERS[name](root / name, dtype=torch.bfloat16)
    import quantized

    source = tiny.save(root / "source", "llama", dtype=torch.bfloat16, **quantized.SHAPE)
    return quantized.quantize(source, root, name)[0]


def find_adapter(root, base):
    """Likewise, for all the linears of a family for media."""
    name = f"{base.name}-adapter"
    return SAVED / name if (SAVED / name).exists() else save_adapter(root / name, base)


def save_mixture(root):
    """Experts, latent attention and an adapter, with requests for `run-batch`."""
    base = tiny.save(root / "base", "deepseek_v3", dtype=torch.bfloat16, **EVEN_DEEPSEEK)
    adapters.save(root / "tuned", base, target_modules=["q_b_proj", "kv_b_proj", "o_proj"])
    with (root / "requests.jsonl").open("w") as file:
        for model, length in ("base", 9), ("tuned", 20):
            body = {"model": model, "prompt": list(range(length)), "max_tokens": 3, "seed": 0}
            request = {"custom_id": model, "method": "POST", "url": "/v1/completions", "body": body}
            print(json.dumps(request), file=file)


def save_all(root):
    save_mixture(root / "mixture")
    tiny.save_chat_model(root / "plain", dtype=torch.bfloat16, **EVEN)
    for name in *FORMATS, *multimodal.SAVERS:
        with tempfile.TemporaryDirectory() as scratch:
            shutil.copytree(find(Path(scratch), name), root / name)
    find_adapter(root, root / "omni")


if __name__ == "__main__":
    tiny.transformers.logging.disable_progress_bar()
    save_all(Path(sys.argv[1]))
