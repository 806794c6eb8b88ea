"""Tiny checkpoints, made by transformers' own classes or by those of `described`.

Their matrices have a standard deviation of 1.5/√inputs, and their norms and biases are random. With
the usual initialization, attention is so flat that a wrong RoPE, window or scale would pass.
"""

import copy
import json
from contextlib import contextmanager
from pathlib import Path

import safetensors.torch
import tokenizers
import torch
import transformers

import described

VOCAB = 333
CONTEXT = 1024

# No size is a multiple of a vector's width.
LLAMA_SHAPE = {
    "vocab_size": VOCAB,
    "max_position_embeddings": CONTEXT,
    "num_hidden_layers": 3,
    "hidden_size": 72,
    "intermediate_size": 150,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "rms_norm_eps": 1e-2,
}
GPT2_SHAPE = {"vocab_size": VOCAB, "n_positions": CONTEXT, "n_layer": 3, "n_embd": 72, "n_head": 3}
MPT_SHAPE = {
    "vocab_size": VOCAB,
    "max_seq_len": CONTEXT,
    "n_layers": 3,
    "d_model": 144,
    "n_heads": 12,
}
MPT_ATTENTION = {
    "attn_type": "multihead_attention",
    "alibi": True,
    "alibi_bias_max": 8,
    "clip_qkv": None,
    "prefix_lm": False,
    "qk_ln": False,
    "softmax_scale": None,
}

# 144 is shared evenly by 12 heads or by 16, and 192 into even sizes, as RoPE needs.
BAICHUAN_SHAPE = {
    "vocab_size": VOCAB,
    "model_max_length": CONTEXT,
    "num_hidden_layers": 3,
    "hidden_size": 192,
    "intermediate_size": 150,
    "num_attention_heads": 12,
    "rms_norm_eps": 1e-2,
    "hidden_act": "silu",
    "tie_word_embeddings": False,
}
DEEPSEEK_SHAPE = {
    **LLAMA_SHAPE,
    "num_key_value_heads": 6,
    "q_lora_rank": 44,
    "kv_lora_rank": 38,
    "qk_nope_head_dim": 20,
    "qk_rope_head_dim": 12,
    "v_head_dim": 18,
    "first_k_dense_replace": 1,
    "moe_intermediate_size": 26,
    "n_routed_experts": 20,
    "num_experts_per_tok": 3,
    "n_group": 5,
    "topk_group": 2,
}
SHAPES = {
    "mixtral": {**LLAMA_SHAPE, "intermediate_size": 50, "num_local_experts": 5},
    "qwen3_moe": {
        **LLAMA_SHAPE,
        "moe_intermediate_size": 26,
        "num_experts": 37,
        "num_experts_per_tok": 4,
    },
    "deepseek_v2": DEEPSEEK_SHAPE,
    "deepseek_v3": DEEPSEEK_SHAPE,
    "gpt2": GPT2_SHAPE,
    "bloom": {"vocab_size": VOCAB, "n_layer": 3, "hidden_size": 144, "n_head": 12},
    "falcon": {
        "vocab_size": VOCAB,
        "max_position_embeddings": CONTEXT,
        "num_hidden_layers": 3,
        "hidden_size": 192,
        "num_attention_heads": 12,
    },
    "mpt": MPT_SHAPE,
    "foundry-mpt": {
        **MPT_SHAPE,
        "attn_config": MPT_ATTENTION,
        "expansion_ratio": 2.5,
        "learned_pos_emb": True,
        "logit_scale": None,
        "no_bias": True,
        "norm_eps": 1e-2,
        "norm_type": "low_precision_layernorm",
    },
    "baichuan": {**BAICHUAN_SHAPE, "release": "1-13B"},
    "first-baichuan": {**BAICHUAN_SHAPE, "release": "1-7B", "max_position_embeddings": CONTEXT},
    "jais": {
        **GPT2_SHAPE,
        "n_embd": 144,
        "n_head": 12,
        "n_inner": 150,
        "layer_norm_epsilon": 1e-2,
        "activation_function": "swiglu",
        "position_embedding_type": "alibi",
        "tie_word_embeddings": True,
        "mup_embeddings_scale": 9.17,
        "mup_output_alpha": 1.1,
        "mup_width_scale": 0.6,
        "mup_scale_qk_dot_by_d": True,
    },
}
VISION_SHAPE = {
    "num_hidden_layers": 1,
    "hidden_size": 8,
    "intermediate_size": 8,
    "num_attention_heads": 1,
    "image_size": 28,
}
TOKEN_IDS = {"bos_token_id": 1, "eos_token_id": 2}

# Settings that are far enough from neutral to show in a tiny model.
GEMMA = {"head_dim": 40, "query_pre_attn_scalar": 24, "sliding_window": 70}
GEMMA2 = {**GEMMA, "attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0}
GEMMA3 = {**GEMMA, "sliding_window_pattern": 2}
GRANITE = {
    "embedding_multiplier": 12.0,
    "attention_multiplier": 0.2,
    "residual_multiplier": 0.6,
    "logits_scaling": 1.7,
}
FALCON_RW = {"alibi": True, "bias": True, "multi_query": False, "parallel_attn": False}
FALCON_40B = {"new_decoder_architecture": True, "num_kv_heads": 4}
BAICHUAN2 = {"release": "2-13B", "z_loss_weight": 0}
MPT_GROUPED = {**MPT_ATTENTION, "attn_type": "grouped_query_attention", "kv_n_heads": 4}
MPT_EVERYTHING = {
    "attn_config": {**MPT_GROUPED, "alibi_bias_max": 11, "clip_qkv": 1.7, "qk_ln": True},
    "no_bias": False,
}
CHAT_TEMPLATE = """\
{{ bos_token }}{% for message in messages %}
{% if message.role == "robot" %}{{ raise_exception("No robots") }}{% endif %}
{{ message.role }}: {{ message.content }}{{ eos_token }}
{% endfor %}{% if add_generation_prompt %}assistant:{% endif %}"""


def make_config(family, settings):
    settings = copy.deepcopy({**SHAPES.get(family, LLAMA_SHAPE), **TOKEN_IDS, **settings})
    if kind := described.FAMILIES.get(family):
        return kind.config_class(**settings)
    if family == "gemma3":
        settings = {"text_config": settings, "vision_config": VISION_SHAPE, **TOKEN_IDS}
    if family == "phi3":
        settings["pad_token_id"] = 0
    return transformers.AutoConfig.for_model(family, **settings)


def load(folder, dtype=torch.float32):
    """The reference for any decoder's folder."""
    (name,) = json.loads((Path(folder) / "config.json").read_text())["architectures"]
    kind = getattr(described, name, transformers.AutoModelForCausalLM)
    # The grouped product of experts takes only aligned sizes.
    return kind.from_pretrained(folder, dtype=dtype, experts_implementation="eager")


def save(folder, family, *, dtype=torch.float32, max_shard_size="1GB", **settings):
    """Writes a seeded model of a family, such as "llama", and returns the folder.

    "gemma3" has a vision tower, and its settings are those of the language model.
    """
    make = described.FAMILIES.get(family, transformers.AutoModelForCausalLM.from_config)
    model = make(make_config(family, settings))

    torch.manual_seed(0)
    for name, parameter in model.named_parameters():
        if parameter.dim() >= 2:
            inputs = parameter.shape[0 if ".c_" in name else -1]  # GPT-2's are transposed
            parameter.data.normal_(std=1.5 / inputs**0.5)
        else:
            offset = name.endswith("bias") or family.startswith("gemma")  # whose gains are 1 + w
            parameter.data.normal_(mean=0 if offset else 1, std=0.3)
    for name, buffer in model.named_buffers():
        if name.endswith("e_score_correction_bias"):
            buffer.normal_(std=0.2)
    model.to(dtype).save_pretrained(folder, max_shard_size=max_shard_size)
    return folder


def save_r1_layout(folder):
    """A DeepSeek-V3 with the config keys and the last layer of R1, but not quantized yet.

    Most sizes are over a block of 128, and none is a multiple of it.
    """
    sizes = {
        "num_hidden_layers": 2,
        "hidden_size": 144,
        "num_attention_heads": 8,
        "num_key_value_heads": 8,
        "q_lora_rank": 136,
        "kv_lora_rank": 160,
        "moe_intermediate_size": 132,
        "n_routed_experts": 8,
        "n_group": 4,
    }
    yarn = {"factor": 4, "original_max_position_embeddings": 256, "mscale": 1, "mscale_all_dim": 1}
    rope = {"rope_type": "yarn", "rope_theta": 1e4, **yarn}
    save(folder, "deepseek_v3", dtype=torch.bfloat16, rope_parameters=rope, **sizes)
    rewrite_config_as_version_4(folder)
    edit_json(
        folder / "config.json", scoring_func="sigmoid", topk_method="noaux_tc", moe_layer_freq=1
    )

    with edit_weights(folder) as weights:
        for name in [name for name in weights if name.endswith("correction_bias")]:
            weights[name] = weights[name].float()
        extra = {k.split(".", 3)[3]: v for k, v in weights.items() if ".layers.1." in k}
        extra["eh_proj.weight"] = torch.ones(144, 288, dtype=torch.bfloat16)
        for name in "enorm", "hnorm", "shared_head.norm":
            extra[f"{name}.weight"] = weights["model.norm.weight"]
        for name in "embed_tokens", "shared_head.head":
            extra[f"{name}.weight"] = weights["lm_head.weight"]
        weights |= {f"model.layers.2.{name}": value.clone() for name, value in extra.items()}
    return folder


def save_chat_model(folder, **settings):
    """A tiny Llama with a tokenizer of bytes, whose answers are seldom whole UTF-8."""
    tokenizer = tokenizers.ByteLevelBPETokenizer()
    text = "the quick brown fox jumps over the lazy dog while user and assistant talk"
    specials = ["<pad>", "<s>", "</s>"]
    tokenizer.train_from_iterator(
        [text] * 2, VOCAB - 10, special_tokens=specials, show_progress=False
    )
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer.from_str(tokenizer.to_str()),
        bos_token="<s>",
        eos_token="</s>",
        add_bos_token=True,
        chat_template=CHAT_TEMPLATE,
    ).save_pretrained(folder)
    return save(folder, "llama", **settings)


@contextmanager
def edit_weights(folder):
    path = folder / "model.safetensors"
    weights = safetensors.torch.load(path.read_bytes())
    yield weights
    safetensors.torch.save_file(weights, path)


def edit_json(path, **changes):
    path.write_text(json.dumps({**json.loads(path.read_text()), **changes}))


def rewrite_config_as_version_4(folder):
    """Gives config.json the keys that most published checkpoints have."""
    config = json.loads((folder / "config.json").read_text())
    config["torch_dtype"] = config.pop("dtype")
    config["transformers_version"] = "4.45.0"
    rewrite_layers_as_version_4(config.get("text_config", config))
    (folder / "config.json").write_text(json.dumps(config))


def rewrite_layers_as_version_4(config):
    config.pop("layer_types", None)
    if period := config.pop("_sliding_window_pattern", None):
        config["sliding_window_pattern"] = period
    if rope := config.pop("rope_parameters", None):
        if "full_attention" in rope:
            config["rope_local_base_freq"] = rope["sliding_attention"]["rope_theta"]
            rope = rope["full_attention"]
        config["rope_theta"] = rope.pop("rope_theta")
        if "partial_rotary_factor" in rope:
            config["partial_rotary_factor"] = rope.pop("partial_rotary_factor")
        if rope["rope_type"] == "longrope":
            del rope["original_max_position_embeddings"]
        if rope["rope_type"] in ("linear", "yarn", "longrope"):
            rope["type"] = rope.pop("rope_type")
        config["rope_scaling"] = None if rope.get("rope_type") == "default" else rope
