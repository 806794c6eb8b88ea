"""Writes the files beside this one, with the tools that publish GPTQ and AWQ checkpoints.

Each has the linears of a tiny Llama as a tool packed them. Its metadata has the quantization_config
and, for each module, the digest of the weight that the same tool unpacked. To make them again:

    pip install --no-deps --no-build-isolation --target TOOLS auto-gptq==0.7.1 \
        autoawq==0.2.7.post3 gptqmodel==7.7.0 defuser device-smi logbar pypcre tokenicer torchao
    PYTHONPATH=tests:TOOLS python tests/checkpoint/packed/make.py
"""

import importlib
import importlib.util
import json
import sys

import safetensors.torch
import torch
import transformers
from gptqmodel.nn_modules.qlinear.torch import TorchLinear
from gptqmodel.quantization.config import QuantizeConfig, dynamic_get
from gptqmodel.utils import model as conversions

import quantized
import tiny


def part_of(name):
    """Imports a module without its packages' __init__, which need an older transformers."""
    parts = name.split(".")
    for package in (".".join(parts[:end]) for end in range(1, len(parts))):
        if package not in sys.modules:
            spec = importlib.util.find_spec(package)
            sys.modules[package] = importlib.util.module_from_spec(spec)
    return importlib.import_module(name)


def run_gptq(linear, config):
    """The algorithm itself, on inputs of uneven sizes. Returns scales, zeros and g_idx."""
    torch.cuda.synchronize = lambda: None
    gptq = part_of("auto_gptq.quantization.gptq").GPTQ(linear)
    gptq.quantizer.configure(config["bits"], perchannel=True, sym=config["sym"])
    gptq.add_batch(torch.randn(500, linear.in_features) * torch.rand(linear.in_features), None)
    return gptq.fasterquant(group_size=config["group_size"], actorder=config["desc_act"])


def autogptq(module, linear, config):
    if module == "lm_head":
        return None
    found = run_gptq(linear, config)
    kind = part_of("auto_gptq.nn_modules.qlinear.qlinear_cuda").QuantLinear
    packed = kind(config["bits"], config["group_size"], *linear.weight.T.shape, bias=True)
    packed.pack(linear.half(), *found)
    tensors = dict(packed.state_dict())
    return tensors, packed.float()(torch.eye(linear.in_features)).T


def gptqmodel(module, linear, config):
    changes = dynamic_get(config.get("dynamic"), module)
    if changes is False or (module == "lm_head" and not config["lm_head"]):
        return None
    config = config | (changes or {})
    linear.weight.data[1::5].abs_()  # whose zero points are 0
    linear.weight.data[1::5].mul_(0.2).add_(0.02)
    found = run_gptq(linear, config)
    assert (found[1] == 0).any()
    settings = {key: config[key] for key in ("bits", "group_size", "sym", "desc_act")}
    sizes = {"in_features": linear.in_features, "out_features": linear.out_features}
    packed = TorchLinear(**settings, **sizes)
    packed.pack(linear.half(), *found)
    is_v1 = config["checkpoint_format"] == "gptq"
    if is_v1:
        conversions.convert_gptq_v2_to_v1_format_module(packed, QuantizeConfig(**settings))
    names = "qweight", "qzeros", "scales", "g_idx"
    tensors = {name: getattr(packed, name).clone() for name in names}
    if is_v1:
        conversions.convert_gptq_v1_to_v2_format_module(packed, config["bits"], torch.int32)
    packed.scales = packed.scales.float()
    return tensors, packed.dequantize_weight().T


def autoawq(module, linear, config):
    if module == "lm_head":
        return None
    size = config["group_size"]
    blocks = linear.weight.data.unflatten(1, (-1, size))
    scales = ((blocks.amax(2) - blocks.amin(2)) / 15).half().float()
    zeros = (-blocks.amin(2) / scales).round()
    codes = ((blocks / scales[..., None]).round() + zeros[..., None]).clamp(0, 15)
    linear.weight.data = ((codes - zeros[..., None]) * scales[..., None]).flatten(1)
    gemm = part_of("awq.modules.linear.gemm")
    packed = gemm.WQLinear_GEMM.from_linear(linear, 4, size, scales=scales.T, zeros=zeros.T)
    exact = gemm.dequantize_gemm(packed.qweight, packed.qzeros, packed.scales.float(), 4, size)
    return dict(packed.state_dict()), exact.T


GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 32, "sym": False, "desc_act": False}
DYNAMIC = {r"-:.*\.v_proj": {}, r"+:.*\.k_proj": {"bits": 8}, r".*\.down": {"group_size": 64}}
AWQ = {"quant_method": "awq", "bits": 4, "group_size": 32, "version": "gemm", "zero_point": True}
FILES = {
    "gptq4": (autogptq, GPTQ | {"sym": True, "group_size": 64}),
    "gptq4-order": (autogptq, GPTQ | {"desc_act": True}),
    "gptq8": (autogptq, GPTQ | {"bits": 8, "group_size": -1}),
    "gptq4-zeros": (gptqmodel, GPTQ | {"checkpoint_format": "gptq", "lm_head": False}),
    "gptq-v2": (
        gptqmodel,
        GPTQ | {"checkpoint_format": "gptq_v2", "lm_head": True, "dynamic": DYNAMIC},
    ),
    "awq": (autoawq, AWQ),
}


def main():
    for name, (tool, config) in FILES.items():
        torch.manual_seed(0)
        model = transformers.LlamaForCausalLM(tiny.make_config("llama", quantized.PACKED_SHAPE))
        stored, notes = {}, {"quantization_config": json.dumps(config)}
        for module, linear in model.named_modules():
            if not isinstance(linear, torch.nn.Linear):
                continue
            linear.weight.data.normal_(std=1.5 / linear.in_features**0.5)
            if packed := tool(module, linear, config):
                stored |= {
                    f"{module}.{key}": value.contiguous() for key, value in packed[0].items()
                }
                notes[module] = quantized.digest(packed[1])
        safetensors.torch.save_file(stored, quantized.PACKED / f"{name}.safetensors", notes)


if __name__ == "__main__":
    with torch.no_grad():
        main()
