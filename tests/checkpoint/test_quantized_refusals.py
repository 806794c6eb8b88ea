"""A scheme that we lack, or tensors that disagree with their config, are refused by name."""

import json
import shutil
import struct
from functools import cache

import pytest
import torch

import quantized
import tiny
from engine.logits import probe

ATTENTION = "model.layers.0.self_attn"
LINEAR = f"{ATTENTION}.q_proj"
GROUP = "config_groups/group_0"
NAN, INFINITY = float("nan"), float("inf")


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    return cache(lambda name: quantized.save(tmp_path_factory.mktemp(name), name))


def refusal(build, folder):
    done = probe(build, folder, [1, 2, 3])
    assert done.returncode == 1, done.stderr
    return done.stderr.decode().splitlines()[-1]


@pytest.mark.parametrize(
    ("name", "key", "value", "cause"),
    [
        ("awq", "", {"quant_method": "modelopt"}, "quant_method 'modelopt' is not supported"),
        ("awq", "", {"quant_method": "mxfp4"}, "quant_method 'mxfp4' is not supported"),
        ("awq", "", {"load_in_4bit": True}, "quant_method 'bitsandbytes' is not supported"),
        ("awq", "", {"bits": 4}, "has no quant_method"),
        ("awq", "", "awq", "quantization_config must be an object"),
        ("awq", "", None, "qweight has type I32; only F32, F16 and BF16 are supported when"),
        ("awq", "version", "gemv", "version 'gemv' is not supported"),
        ("awq", "backend", "llm-awq", "'llm-awq' is not supported"),
        ("awq", "bits", 8, "AWQ with 8 bits"),
        ("awq", "zero_point", False, "zero_point: false is not supported"),
        ("awq", "group_size", 64, "scales has shape [2, 64], but config.json implies [1, 64]"),
        ("gptq4", "", {"quant_method": "awq"}, "qweight has shape [8, 64], but"),
        ("gptq4", "", {"quant_method": "fp8"}, "q_proj.weight is missing"),
        ("gptq4", "bits", 2, "2 bits is not supported"),
        ("gptq4", "bits", 3, "3 bits is not supported"),
        ("gptq4", "bits", 8, "qweight has shape [8, 64], but config.json implies [16, 64]"),
        ("gptq4", "bits", None, "bits is missing"),
        ("gptq4", "group_size", 16, "group_size 16 is not supported"),
        ("gptq4", "group_size", 0, "group_size must be"),
        ("gptq4", "checkpoint_format", "marlin", "checkpoint_format 'marlin' is not supported"),
        ("gptq4", "is_marlin_format", True, "is_marlin_format is not supported"),
        ("gptq4", "format", "gptq_v2", "has the zero points of checkpoint_format 'gptq'"),
        ("gptq4", "pack_dtype", "int16", "pack_dtype 'int16' is not supported"),
        ("gptq4", "rotation", "hadamard", "rotation is not supported"),
        ("gptq4", "dynamic", {"-:.*q_proj": {}}, "q_proj.qweight is quantized, but"),
        ("gptq4", "dynamic", {"+:.*": {"bits": 3}}, "3 bits is not supported"),
        ("gptq4", "dynamic", {"+:[": {}}, "[ is not a regular expression"),
        ("gptq4", "dynamic", {r"(.*)*(.*)*\d{9}": {}}, "takes too long"),
        ("fp8-block", "", None, "weight has type F8_E4M3; only F32, F16 and BF16"),
        ("fp8-block", "fmt", "e5m2", "fmt 'e5m2' is not supported"),
        ("fp8-block", "weight_block_size", [128, 48], "[128, 48] is not supported"),
        ("fp8-block", "weight_block_size", [128], "weight_block_size must be a list of 2"),
        ("fp8-block", "weight_block_size", [64, 128], "weight_scale_inv has shape [2, 2], but"),
        ("fp8-block", "weight_block_size", None, "weight_scale_inv has shape [2, 2], but"),
        ("ct-w4a16", f"{GROUP}/format", "nvfp4-pack-quantized", "'nvfp4-pack-quantized' is not"),
        ("ct-w4a16", f"{GROUP}/format", "marlin-24", "'marlin-24' is not supported"),
        ("ct-w4a16", f"{GROUP}/format", "int-quantized", "only as pack-quantized"),
        ("ct-w4a16", f"{GROUP}/weights/type", "float", "type float must be FP8"),
        ("ct-w4a16", f"{GROUP}/weights/strategy", "tensor_group", "'tensor_group' is not"),
        ("ct-w4a16", f"{GROUP}/weights/symmetric", False, "weight_zero_point is missing"),
        ("ct-w4a16", f"{GROUP}/weights/actorder", "group", "weight_g_idx is missing"),
        ("ct-w4a16", f"{GROUP}/input_activations", {"num_bits": 4}, "under 8 bits"),
        ("ct-w4a16", "transform_config", {"config_groups": {}}, "transform_config is not"),
        ("ct-w4a16", "sparsity_config", {"format": "sparse-24-bitmask"}, "'sparse-24-bitmask'"),
        ("ct-w4a16", "kv_cache_scheme", {"type": "int"}, "kv_cache_scheme is not supported"),
        ("ct-w4a16", "ignore", [LINEAR], "q_proj.weight_packed is quantized, but"),
        ("ct-w4a16", "ignore", ["re:.*mlp"], "gate_proj.weight_packed is quantized, but"),
        ("ct-w4a16-zeros", f"{GROUP}/weights/symmetric", True, "weight_zero_point is not zero"),
        ("ct-w8a8", f"{GROUP}/weights/type", "float", "has type I8, but"),
    ],
)
def test_configs(build, saved, tmp_path, name, key, value, cause):
    folder = shutil.copytree(saved(name)[0], tmp_path / "model")
    config = section = json.loads((folder / "config.json").read_text())
    *path, last = f"quantization_config/{key}".strip("/").split("/")
    for step in path:
        section = section[step]
    section[last] = value
    (folder / "config.json").write_text(json.dumps(config))
    assert cause in refusal(build, folder)


def ending_in(value):
    def change(tensor):
        tensor.view(-1)[-1] = value
        return tensor

    return change


@pytest.mark.parametrize(
    ("name", "tensor", "change", "cause"),
    [
        ("gptq4", "scales", None, "is missing"),
        ("gptq4", "qzeros", None, "is missing"),
        ("gptq4", "qweight", lambda t: t.T.contiguous(), "has shape [64, 8]"),
        ("gptq4", "qweight", lambda t: t.view(torch.float32), "has type F32"),
        ("gptq4", "scales", ending_in(INFINITY), "holds a scale that is not finite"),
        ("gptq4", "bias", ending_in(0.5), "has no place in the model"),
        ("gptq4-order", "g_idx", None, "is missing"),
        ("gptq4-order", "g_idx", ending_in(2), "names group 2, but there are 2"),
        ("gptq4-order", "g_idx", ending_in(-1), "names group -1"),
        ("gptq4-order", "g_idx", torch.zeros_like, "makes uneven groups"),
        ("gptq4-order", "g_idx", lambda t: t[1:].clone(), "has shape [63]"),
        ("awq", "qzeros", lambda t: t[:1].clone(), "has shape [1, 8]"),
        ("fp8-block", "weight_scale_inv", None, "is missing"),
        ("fp8-block", "weight_scale_inv", ending_in(NAN), "holds a scale that is not finite"),
        ("fp8-block", "weight", ending_in(NAN), "holds a NaN"),
        ("fp8-block", "weight", lambda t: t.to(torch.float8_e5m2), "has type F8_E5M2"),
        ("fp8-tensor", "weight_scale", lambda t: t.repeat(3), "has shape [3]"),
        ("ct-w4a16", "weight_shape", ending_in(191), "does not hold [192, 192]"),
        ("ct-w4a16", "weight_scale", lambda t: t.to(torch.uint8), "has type U8"),
    ],
)
def test_tensors(build, saved, tmp_path, name, tensor, change, cause):
    folder = shutil.copytree(saved(name)[0], tmp_path / "model")
    key = f"{LINEAR}.{tensor}"
    with tiny.edit_weights(folder) as weights:
        old = weights.pop(key)
        if change:
            weights[key] = change(old)
    assert f"tensor {key} {cause}" in refusal(build, folder)


@pytest.mark.parametrize(
    ("scales", "cause"),
    [
        *(
            ({"k_scale": bad, "v_scale": 1.0}, "k_scale must be one positive, finite number")
            for bad in (0.0, -1.0, NAN, INFINITY, [1.0, 1.0], 1)
        ),
        ({"k_scale": 1.0}, f"no v_scale for {ATTENTION}"),
        ({"kv_scale": 1.0, "k_zero_point": 3.0}, "k_zero_point must be zero"),
    ],
)
def test_the_caches_scales(build, saved, tmp_path, scales, cause):
    folder = shutil.copytree(saved("awq")[0], tmp_path / "model")
    with tiny.edit_weights(folder) as weights:
        weights |= {f"{ATTENTION}.{key}": torch.tensor(value) for key, value in scales.items()}
    assert cause in refusal(build, folder)


def test_a_config_without_quantized_tensors(build, saved, tmp_path):
    folder = shutil.copytree(saved("awq")[1], tmp_path / "model")
    tiny.edit_json(folder / "config.json", quantization_config={"quant_method": "fp8"})
    assert "names fp8, but no tensor is quantized" in refusal(build, folder)
    assert probe(build, folder, [1], hf_overrides={"quantization_config": None}).returncode == 0


def test_integers_that_do_not_fill_their_shape(build, saved, tmp_path):
    folder = shutil.copytree(saved("awq")[0], tmp_path / "model")
    data = (folder / "model.safetensors").read_bytes()
    end = 8 + struct.unpack("<Q", data[:8])[0]
    header = json.loads(data[8:end])
    header[f"{LINEAR}.qweight"]["data_offsets"][1] -= 4
    text = json.dumps(header).encode()
    (folder / "model.safetensors").write_bytes(struct.pack("<Q", len(text)) + text + data[end:])
    assert "q_proj.qweight does not match its size" in refusal(build, folder)


def test_a_conv1d_in_a_format_that_does_not_say_how_it_lies(build, tmp_path):
    folder, _ = quantized.quantize(tiny.save(tmp_path / "source", "gpt2"), tmp_path, "fp8-tensor")
    assert "belongs to a Conv1D, for which fp8 is not supported" in refusal(build, folder)
