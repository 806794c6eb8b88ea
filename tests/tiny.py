"""Tiny checkpoints, made by transformers' own classes.

Their matrices have a standard deviation of 1.5/√inputs, and their norms and biases are random. With
the usual initialization, attention is so flat that a wrong RoPE, window or scale would pass.
"""

import json
from contextlib import contextmanager

import safetensors.torch
import tokenizers
import torch
import transformers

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
TOKEN_IDS = {"bos_token_id": 1, "eos_token_id": 2}
CHAT_TEMPLATE = """\
{{ bos_token }}{% for message in messages %}
{% if message.role == "robot" %}{{ raise_exception("No robots") }}{% endif %}
{{ message.role }}: {{ message.content }}{{ eos_token }}
{% endfor %}{% if add_generation_prompt %}assistant:{% endif %}"""


def save(folder, family, *, dtype=torch.float32, max_shard_size="1GB", **settings):
    """Writes a seeded model of a family, such as "llama", and returns the folder."""
    shape = GPT2_SHAPE if family == "gpt2" else LLAMA_SHAPE
    config = transformers.AutoConfig.for_model(family, **{**shape, **TOKEN_IDS, **settings})
    model = transformers.AutoModelForCausalLM.from_config(config)

    torch.manual_seed(0)
    for name, parameter in model.named_parameters():
        if parameter.dim() == 2:
            inputs = parameter.shape[0 if ".c_" in name else 1]  # GPT-2's are transposed
            parameter.data.normal_(std=1.5 / inputs**0.5)
        else:
            parameter.data.normal_(mean=0 if name.endswith("bias") else 1, std=0.3)
    model.to(dtype).save_pretrained(folder, max_shard_size=max_shard_size)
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
    config.pop("layer_types", None)
    if rope := config.pop("rope_parameters", None):
        config["rope_theta"] = rope.pop("rope_theta")
        if rope["rope_type"] in ("linear", "yarn"):
            rope["type"] = rope.pop("rope_type")
        config["rope_scaling"] = None if rope.get("rope_type") == "default" else rope
    (folder / "config.json").write_text(json.dumps(config))
