"""The benchmark model: Qwen2.5-0.5B's shape with seeded random weights, in each peer's format."""

import json
from collections.abc import Iterator
from pathlib import Path

import gguf
import torch
from safetensors.torch import load_file, save_file

LAYERS, WIDTH, INNER, HEADS, KV_HEADS, HEAD_SIZE = 24, 896, 4864, 14, 2, 64
VOCAB, CONTEXT, THETA, EPSILON = 151_936, 32_768, 1e6, 1e-6

# The first tokens are single bytes, which are never prompted or drawn, and then the end token.
END_TOKEN = 256
FIRST_WORD = END_TOKEN + 1

# A real model, for what random weights cannot show.
CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

# A file that marks the folder as written. Its number goes up when the folder's files change.
COMPLETE = "complete-2"

WEIGHT_BYTES = 988e6
KV_BYTES_PER_TOKEN = 2 * 2 * LAYERS * KV_HEADS * HEAD_SIZE


def shapes() -> Iterator[tuple[str, tuple[int, ...]]]:
    yield "model.embed_tokens.weight", (VOCAB, WIDTH)
    yield "model.norm.weight", (WIDTH,)
    for index in range(LAYERS):
        layer = f"model.layers.{index}"
        for name, heads in ("q", HEADS), ("k", KV_HEADS), ("v", KV_HEADS):
            yield f"{layer}.self_attn.{name}_proj.weight", (heads * HEAD_SIZE, WIDTH)
            yield f"{layer}.self_attn.{name}_proj.bias", (heads * HEAD_SIZE,)
        yield f"{layer}.self_attn.o_proj.weight", (WIDTH, HEADS * HEAD_SIZE)
        yield f"{layer}.mlp.gate_proj.weight", (INNER, WIDTH)
        yield f"{layer}.mlp.up_proj.weight", (INNER, WIDTH)
        yield f"{layer}.mlp.down_proj.weight", (WIDTH, INNER)
        yield f"{layer}.input_layernorm.weight", (WIDTH,)
        yield f"{layer}.post_attention_layernorm.weight", (WIDTH,)


def spellings() -> list[str]:
    """Byte-level BPE spells the bytes that do not print with the letters from U+0100 on."""
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    single_bytes = [chr(code) for code in (*printable, *range(256, 512 - len(printable)))]
    return [*single_bytes, "<end>", *(f"w{token}" for token in range(FIRST_WORD, VOCAB))]


def write_checkpoint(folder: Path) -> None:
    config = {
        "architectures": ["Qwen2ForCausalLM"],
        "model_type": "qwen2",
        "torch_dtype": "bfloat16",
        "num_hidden_layers": LAYERS,
        "hidden_size": WIDTH,
        "intermediate_size": INNER,
        "num_attention_heads": HEADS,
        "num_key_value_heads": KV_HEADS,
        "vocab_size": VOCAB,
        "max_position_embeddings": CONTEXT,
        "rope_theta": THETA,
        "rms_norm_eps": EPSILON,
        "tie_word_embeddings": True,
        "eos_token_id": END_TOKEN,
    }
    (folder / "config.json").write_text(json.dumps(config))

    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
    vocab = {spelling: token for token, spelling in enumerate(spellings())}
    model = {"type": "BPE", "vocab": vocab, "merges": []}
    tokenizer: dict[str, object]
    tokenizer = {"pre_tokenizer": byte_level, "decoder": byte_level, "model": model}
    tokenizer["added_tokens"] = []  # transformers insists on the key
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))

    torch.manual_seed(0)
    tensors = {
        name: (0.02 * torch.randn(shape) + ("norm" in name)).bfloat16() for name, shape in shapes()
    }
    tensors["model.embed_tokens.weight"][:FIRST_WORD] = 0
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})


def write_gguf(folder: Path, kind: str) -> None:
    writer = gguf.GGUFWriter(folder / f"{kind}.gguf", "qwen2")
    writer.add_block_count(LAYERS)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(INNER)
    writer.add_head_count(HEADS)
    writer.add_head_count_kv(KV_HEADS)
    writer.add_context_length(CONTEXT)
    writer.add_rope_freq_base(THETA)
    writer.add_layer_norm_rms_eps(EPSILON)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("qwen2")
    writer.add_token_list(spellings())
    writer.add_token_merges(["w1000 0"])  # the list may not be empty
    writer.add_eos_token_id(END_TOKEN)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.QWEN2, LAYERS)
    for name, tensor in load_file(folder / "model.safetensors").items():
        its_name = names.get_name(name, try_suffixes=(".weight", ".bias"))
        assert its_name
        if tensor.dim() == 1:
            writer.add_tensor(its_name, tensor.float().numpy())
        elif kind == "f16":
            writer.add_tensor(its_name, tensor.half().numpy())
        else:
            raw = tensor.view(torch.uint8).numpy()
            writer.add_tensor(its_name, raw, raw_dtype=gguf.GGMLQuantizationType.BF16)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def prepare(folder: Path) -> None:
    """Writes a Hugging Face checkpoint, bf16.gguf and f16.gguf, unless they are there."""
    if (folder / COMPLETE).exists():
        return
    folder.mkdir(parents=True, exist_ok=True)
    write_checkpoint(folder)
    write_gguf(folder, "bf16")
    write_gguf(folder, "f16")
    (folder / COMPLETE).touch()
