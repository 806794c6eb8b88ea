"""Tiny quantized checkpoints, each with a twin in float32 that holds its dequantized weights.

compressed-tensors and transformers pack and unpack their formats here. The tools of GPTQ and AWQ
cannot be installed beside our torch, so checkpoint/packed/ has tensors that they packed, with the
digests of what they unpacked from those. `unpack` must give the same digests.
"""

import hashlib
import json
import re
import shutil
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from types import SimpleNamespace

import safetensors.torch
import torch
from compressed_tensors.compressors import BaseCompressor
from compressed_tensors.compressors.pack_quantized import pack_to_int32, unpack_from_int32
from compressed_tensors.quantization import QuantizationConfig, preset_name_to_scheme
from compressed_tensors.quantization.utils import calculate_qparams
from compressed_tensors.utils import match_name
from torch.nn.functional import pad
from transformers import FineGrainedFP8Config
from transformers.integrations.finegrained_fp8 import Fp8Dequantize, Fp8Quantize

import tiny

PACKED = Path(__file__).parent / "checkpoint/packed"
PACKED_SHAPE = {
    "vocab_size": 96,
    "num_hidden_layers": 1,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_attention_heads": 4,
}

# Blocks of 128 are ragged both ways, and a matrix has more outputs than are read at once.
SHAPE = {"num_hidden_layers": 2, "hidden_size": 192, "intermediate_size": 320}


@dataclass
class Format:
    config: dict
    # From a module's name and weight to its tensors and what they stand for; or to None.
    pack: Callable
    shape: dict | None = None  # the only one that it can pack


def is_inner(module):
    """Published checkpoints leave the embeddings, the head and the routers alone."""
    return re.search(r"\.\d+\.", module) and not module.endswith(".gate")


def transformers_fp8(block, scale_name):
    """A side of a block that is None spans the matrix. transformers takes only whole blocks."""

    def pack(module, weight):
        if not is_inner(module):
            return None
        rows, columns = weight.shape
        size = block[0] or rows, block[1] or columns
        tool = SimpleNamespace(quantization_config=FineGrainedFP8Config(weight_block_size=size))
        whole = pad(weight, (0, -columns % size[1], 0, -rows % size[0]))
        codes, scales = Fp8Quantize(tool).convert({"m.weight": whole}).values()
        stored = {"weight": codes, "weight_scale_inv": scales}
        exact = Fp8Dequantize(tool).convert(stored)["weight"]
        tensors = {"weight": codes[:rows, :columns], scale_name: scales}
        if block == (None, None):
            tensors |= {scale_name: scales.squeeze(), "input_scale": torch.tensor(0.02)}
        return tensors, exact[:rows, :columns]

    scheme = "static" if block == (None, None) else "dynamic"
    config = {"activation_scheme": scheme, "fmt": "e4m3", "quant_method": "fp8"}
    return Format(config | ({"weight_block_size": list(block)} if all(block) else {}), pack)


def observe(weight, arguments):
    """The scales and zero points that llm-compressor's plainest observer would find."""
    rows, columns = weight.shape
    size = arguments.block_structure or (1, arguments.group_size or columns)
    if arguments.strategy == "tensor":
        return calculate_qparams(weight.min(), weight.max(), arguments)
    blocks = pad(weight, (0, -columns % size[1], 0, -rows % size[0]))
    blocks = blocks.unflatten(1, (-1, size[1])).unflatten(0, (-1, size[0]))
    return calculate_qparams(blocks.amin((1, 3)), blocks.amax((1, 3)), arguments)


def group(preset, storage, targets=("Linear",), **changes):
    scheme = preset_name_to_scheme(preset, list(targets))
    scheme.weights = scheme.weights.model_copy(update=changes)
    scheme.format = storage
    return scheme


def compressed_tensors(*groups, ignore=("lm_head", r"re:.*\.gate$")):
    """A module takes the first group that targets it."""

    def pack(module, weight):
        kind = "Embedding" if "embed" in module else "Linear"
        found = [s for s in groups for t in s.targets if t == kind or match_name(module, t)]
        if not found or any(match_name(module, name) for name in ignore):
            return None
        scheme = found[0]
        scale, zero = observe(weight, scheme.weights)
        tool = BaseCompressor.get_value_from_registry(scheme.format)
        state = {"weight": weight, "weight_scale": scale.bfloat16(), "weight_zero_point": zero}
        tensors = tool.compress(state, scheme)
        widened = tensors | {"weight_scale": tensors["weight_scale"].float()}
        return tensors, tool.decompress(widened, scheme)["weight"]

    formats = {scheme.format for scheme in groups}
    config = QuantizationConfig(
        config_groups={f"group_{i}": scheme for i, scheme in enumerate(reversed(groups))},
        format=formats.pop() if len(formats) == 1 else "mixed-precision",
        quantization_status="compressed",
        ignore=list(ignore),
    )
    return Format(config.model_dump(mode="json"), pack)


def unpack(tensors, config):
    """The weight that GPTQ's or AWQ's tensors stand for."""
    scales = tensors["scales"].float()
    bits = 32 * tensors["qzeros"].shape[1] // scales.shape[1]
    is_awq = config["quant_method"] == "awq"
    shifts = bits * torch.tensor([0, 4, 1, 5, 2, 6, 3, 7] if is_awq else range(32 // bits))

    def split(words):
        return (words[..., None] >> shifts & (1 << bits) - 1).flatten(1)

    if is_awq:
        codes, zeros = split(tensors["qweight"]), split(tensors["qzeros"])
        groups = torch.arange(len(codes)) // config["group_size"]
    else:
        ones = (1 << shifts).sum() * (config.get("checkpoint_format") != "gptq_v2")
        codes, zeros = split(tensors["qweight"].T).T, split(tensors["qzeros"].long() + ones)
        groups = tensors["g_idx"]
    return (scales[groups] * (codes - zeros[groups])).T


def digest(weight):
    """Adding 0 drops the sign of a zero."""
    return hashlib.sha256((weight + 0).contiguous().numpy().tobytes()).hexdigest()


def fixture(path):
    with safetensors.safe_open(path, "pt") as file:
        stored, notes = (
            {name: file.get_tensor(name) for name in file.offset_keys()},
            file.metadata(),
        )
    config = json.loads(notes["quantization_config"])

    def pack(module, weight):
        if module not in notes:
            return None
        prefix = f"{module}."
        tensors = {k.removeprefix(prefix): v for k, v in stored.items() if k.startswith(prefix)}
        exact = unpack(tensors, config)
        assert digest(exact) == notes[module] and exact.shape == weight.shape
        return tensors, exact

    return Format(config, pack, PACKED_SHAPE)


def random_words(method, bits=4, group_size=64, desc_act=False):
    """GPTQ or AWQ for any shape in eights: the codes are random, and not the model's weights."""
    config = {"quant_method": method, "bits": bits, "group_size": group_size, "desc_act": desc_act}

    def pack(module, weight):
        if not is_inner(module):
            return None
        (outputs, inputs), per_word = weight.shape, 32 // bits
        size = inputs if group_size == -1 else group_size
        groups = -(-inputs // size)
        shape = (inputs, outputs // 8) if method == "awq" else (inputs // per_word, outputs)
        middles, lowest = (0x66666666, 0x11111111) if bits == 4 else (0x7E7E7E7E, 0x01010101)
        words = torch.randint(1 << 31, (groups, outputs // per_word))
        tensors = {
            "qweight": torch.randint(1 << 32, shape).int(),
            "qzeros": (middles + (words & lowest) + (method == "awq") * lowest).int(),
            "scales": ((2 + 3 * torch.rand(groups, outputs)) * weight.std() / 2**bits).half(),
        }
        if method == "gptq":
            places = torch.randperm(inputs) if desc_act else torch.arange(inputs)
            tensors["g_idx"] = (places // size).int()
        return tensors, unpack(tensors, config)

    return Format(config, pack)


def reordered(base):
    """actorder "group", which compressed-tensors once wrote, and which only its old versions read.

    The inputs are shuffled after the tool has packed them, and weight_g_idx follows them.
    """
    config = json.loads(json.dumps(base.config))
    weights = config["config_groups"]["group_0"]["weights"]
    weights["actorder"] = "group"

    def pack(module, weight):
        places = torch.randperm(weight.shape[1])
        if not (packed := base.pack(module, weight[:, places.argsort()])):
            return None
        tensors, exact = packed
        codes = unpack_from_int32(tensors["weight_packed"], weights["num_bits"], weight.shape)
        tensors["weight_packed"] = pack_to_int32(codes[:, places], weights["num_bits"])
        tensors["weight_g_idx"] = (places // weights["group_size"]).int()
        return tensors, exact[:, places]

    return replace(base, config=config, pack=pack)


WORDS, INTEGERS, FLOATS = "pack-quantized", "int-quantized", "float-quantized"
FORMATS = {
    **{path.stem: fixture(path) for path in sorted(PACKED.glob("*.safetensors"))},
    "gptq-random": random_words("gptq", desc_act=True, group_size=128),
    "awq-random": random_words("awq"),
    "fp8-tensor": transformers_fp8((None, None), "weight_scale"),
    "fp8-channel": transformers_fp8((1, None), "weight_scale"),
    "fp8-block": transformers_fp8((128, 128), "weight_scale_inv"),  # as DeepSeek-R1's
    "ct-w4a16": compressed_tensors(group("W4A16", WORDS, group_size=64)),
    "ct-w4a16-zeros": compressed_tensors(group("W4A16_ASYM", WORDS, group_size=32), ignore=()),
    "ct-w4a16-order": reordered(compressed_tensors(group("W4A16", WORDS, group_size=64))),
    "ct-w8a16": compressed_tensors(group("W8A16", WORDS, strategy="channel", group_size=None)),
    "ct-w8a8": compressed_tensors(group("W8A8", INTEGERS)),
    "ct-fp8-tensor": compressed_tensors(group("FP8", FLOATS)),
    "ct-fp8-channel": compressed_tensors(group("FP8_DYNAMIC", FLOATS)),
    "ct-fp8-block": compressed_tensors(group("FP8_BLOCK", FLOATS)),
    "ct-mixed": compressed_tensors(
        group("W8A8", INTEGERS, ["model.layers.0.self_attn.k_proj"], symmetric=False),
        group("FP8_DYNAMIC", FLOATS, ["re:.*self_attn"]),
        group("W8A16", WORDS, ["Embedding"], strategy="group", group_size=64, symmetric=False),
        group("W4A16", WORDS, group_size=32),
        ignore=["re:.*1.mlp.up", "model.layers.1.self_attn.v_proj"],
    ),
}


def quantize(source, root, form):
    """Quantizes any tiny folder, by a Format or its name. Returns root/quantized and root/twin."""
    form = FORMATS[form] if isinstance(form, str) else form
    weights = safetensors.torch.load_file(source / "model.safetensors")
    stored, exact = dict(weights), {name: value.float() for name, value in weights.items()}
    torch.manual_seed(0)
    for name, weight in weights.items():
        module, _, kind = name.rpartition(".")
        if kind == "weight" and weight.dim() == 2 and (packed := form.pack(module, weight.float())):
            tensors, exact[name] = packed
            del stored[name]
            stored |= {f"{module}.{key}": value.clone() for key, value in tensors.items()}

    folders = root / "quantized", root / "twin"
    for folder, tensors in zip(folders, (stored, exact), strict=True):
        shutil.copytree(source, folder)
        tensors = {name: value.contiguous() for name, value in tensors.items()}
        safetensors.torch.save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    tiny.edit_json(folders[0] / "config.json", quantization_config=form.config)
    tiny.edit_json(folders[1] / "config.json", dtype="float32")
    return folders


def save(root, name):
    """A tiny Llama in a named format, and its twin."""
    source = tiny.save(root / "source", "llama", **(FORMATS[name].shape or SHAPE))
    return quantize(source, root, name)
