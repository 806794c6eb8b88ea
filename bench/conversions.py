"""Converts a model for a peer, once, with the peer's own tool where it has one."""

import json
import shutil
import subprocess
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

from bench.cache import CACHE, made

GGUF_KINDS = {8: "Q8_0", 4: "Q4_0"}


def run(*command: object) -> None:
    words = list(map(str, command))
    done = subprocess.run(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if done.returncode:
        raise SystemExit(f"{' '.join(words)} failed:\n{done.stdout}")


def quantized_gguf(tools: Path, source: Path, kind: str, prefix: str = "") -> Path:
    target = source.with_name(f"{prefix}{kind}.gguf")
    return made(target, lambda path: run(tools / "llama-quantize", source, path, kind))


def for_openvino(python: Path, source: Path | str, task: str, weights: str) -> Path:
    export = [python, "-m", "optimum.commands.optimum_cli", "export", "openvino"]
    export += [f"--model={source}", f"--task={task}", f"--weight-format={weights}"]
    target = CACHE / "benchmark-openvino" / f"{Path(source).name}-{weights}"
    # OpenVINO's tools report their use, except where CI is set.
    return made(target, lambda path: run("env", "CI=true", *export, "--library=transformers", path))


def write_w8a8(source: Path, target: Path) -> None:
    """compressed-tensors' int8: a scale for each output, and for each token as it passes."""
    tensors = load_file(source / "model.safetensors")
    for name in [name for name in tensors if name.endswith("_proj.weight")]:
        weight = tensors[name].float()
        scale = weight.abs().amax(dim=1, keepdim=True) / 127
        tensors[name], tensors[f"{name}_scale"] = (weight / scale).round().to(torch.int8), scale

    int8 = {"num_bits": 8, "type": "int", "symmetric": True}
    scheme = {
        "targets": ["Linear"],
        "weights": {**int8, "strategy": "channel", "dynamic": False},
        "input_activations": {**int8, "strategy": "token", "dynamic": True},
    }
    config = json.loads((source / "config.json").read_text())
    config["quantization_config"] = {
        "quant_method": "compressed-tensors",
        "format": "int-quantized",
        "quantization_status": "compressed",
        "config_groups": {"group_0": scheme},
        "ignore": ["lm_head"],
    }

    target.mkdir()
    save_file(tensors, target / "model.safetensors", {"format": "pt"})
    (target / "config.json").write_text(json.dumps(config))
    shutil.copy(source / "tokenizer.json", target)


def w8a8(source: Path) -> Path:
    return made(source.with_name(f"{source.name}-w8a8"), lambda path: write_w8a8(source, path))
