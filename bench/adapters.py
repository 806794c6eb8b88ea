"""Adapters for the benchmark model, with seeded random weights, for PEFT and for llama.cpp."""

import json
import zlib
from pathlib import Path

import gguf
import torch
from safetensors.torch import load_file, save_file

from bench import model

RANK, ALPHA = 16, 32
PREFIX = "base_model.model."
ATTENTION = ["q_proj", "k_proj", "v_proj", "o_proj"]
TARGETS = {"attention": ATTENTION, "all": [*ATTENTION, "gate_proj", "up_proj", "down_proj"]}


def write_peft(folder: Path, targets: list[str]) -> None:
    """The change is as large as the weights, so that an answer shows whether it was applied."""
    torch.manual_seed(zlib.crc32(folder.name.encode()))
    tensors = {}
    for name, shape in model.shapes():
        module = name.removesuffix(".weight")
        if module.endswith(tuple(targets)):
            outputs, inputs = shape
            for factor, sizes in ("A", (RANK, inputs)), ("B", (outputs, RANK)):
                key = f"{PREFIX}{module}.lora_{factor}.weight"
                tensors[key] = (0.05 * torch.randn(sizes)).bfloat16()

    folder.mkdir(parents=True, exist_ok=True)
    save_file(tensors, folder / "adapter_model.safetensors", {"format": "pt"})
    config = {"peft_type": "LORA", "r": RANK, "lora_alpha": ALPHA, "target_modules": targets}
    (folder / "adapter_config.json").write_text(json.dumps(config))


def prepare(root: Path, kind: str, count: int) -> list[str]:
    """Writes those that are missing, of a kind in TARGETS, and returns their folders' names."""
    names = [f"{kind}-{index}" for index in range(count)]
    for name in names:
        if not (root / name / "adapter_config.json").exists():
            write_peft(root / name, TARGETS[kind])
    return names


def write_gguf(folder: Path, path: Path) -> None:
    """In float16, which llama.cpp multiplies faster than bfloat16 on most CPUs."""
    writer = gguf.GGUFWriter(path, "qwen2")
    writer.add_type(gguf.GGUFType.ADAPTER)
    writer.add_string(gguf.Keys.Adapter.TYPE, "lora")
    writer.add_float32(gguf.Keys.Adapter.LORA_ALPHA, ALPHA)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.QWEN2, model.LAYERS)
    for name, tensor in load_file(folder / "adapter_model.safetensors").items():
        module, factor, _ = name.removeprefix(PREFIX).rsplit(".", 2)
        its_name = f"{names.get_name(module)}.weight.{factor.lower()}"
        writer.add_tensor(its_name, tensor.half().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
