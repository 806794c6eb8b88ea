"""Adapters and a template with tools for the tiny Omni, so that one server has every feature."""

import json
import shutil

import numpy as np
import safetensors.numpy

WEIGHTS = "adapter_model.safetensors"
RANK = 4
TOOLS = '{# <tool_call> "arguments": #}{% if tools %}{{ tools | tojson }}{% endif %}'


def template_with_tools(model):
    return TOOLS + json.loads((model / "chat_template.json").read_text())["chat_template"]


def save_adapter(model, folder, seed, *, tokenizer=False):
    """With `tokenizer`, it has files of its own, which the server must parse."""
    dice = np.random.default_rng(seed)
    weights = {}
    for name, value in safetensors.numpy.load_file(model / "model.safetensors").items():
        if name.startswith("thinker.model.") and name.endswith(("q_proj.weight", "v_proj.weight")):
            module = "base_model.model." + name.removesuffix(".weight")
            for half, shape in ("A", (RANK, value.shape[1])), ("B", (value.shape[0], RANK)):
                weights[f"{module}.lora_{half}.weight"] = dice.normal(0, 0.2, shape).astype("f4")

    folder.mkdir(parents=True)
    safetensors.numpy.save_file(weights, folder / WEIGHTS)
    config = {"peft_type": "LORA", "r": RANK, "lora_alpha": RANK}
    config["target_modules"] = r"thinker\.model\..*[qv]_proj"
    (folder / "adapter_config.json").write_text(json.dumps(config))
    if tokenizer:
        shutil.copy(model / "tokenizer_config.json", folder)
        (folder / "tokenizer.json").write_text((model / "tokenizer.json").read_text() + "\n")
    return folder
