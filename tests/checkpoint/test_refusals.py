"""A checkpoint that cannot be served gets one line, which names the file and the cause."""

import json
import random
import re
import shutil
import struct
import subprocess
from pathlib import Path

import pytest
import torch

import tiny
from serving import Server

WEIGHTS = "model.safetensors"
NORM = "model.norm.weight"


@pytest.fixture
def folder(chat_model, tmp_path):
    return shutil.copytree(chat_model, tmp_path / "model")


def refusal(build, model, *flags):
    command = [build / "samewise", "serve", model, "--port=0", *flags]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.returncode == 1, done.stderr
    (line,) = done.stderr.splitlines()
    return line


def edit_header(data, **changes):
    (size,) = struct.unpack("<Q", data[:8])
    header = json.loads(data[8 : 8 + size])
    header[NORM].update(changes)
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data[8 + size :]


@pytest.mark.parametrize("name", ["config.json", WEIGHTS, "tokenizer.json"])
def test_a_missing_file(build, folder, name):
    (folder / name).unlink()
    assert f"{folder / name}: No such file" in refusal(build, folder)


@pytest.mark.parametrize(
    "name", ["config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json"]
)
def test_truncated_json(build, folder, name):
    (folder / name).write_bytes((folder / name).read_bytes()[:40])
    assert str(folder / name) in refusal(build, folder)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: b"", "truncated"),
        (lambda data: data[:100], "truncated"),
        (lambda data: data[:-1], "truncated"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (lambda data: b"<!DOCTYPE html><html>", "not a safetensors file"),
        (lambda data: data[:8] + b"[" + data[9:], "header is damaged"),
        (lambda data: edit_header(data, shape=[2**62, 2**62]), "does not match its size"),
        (lambda data: edit_header(data, data_offsets=[-8, 280]), "damaged"),
        (lambda data: edit_header(data, data_offsets=[2**63 - 289, 2**63 - 1]), "truncated"),
    ],
)
def test_damaged_weights(build, folder, damage, cause):
    (folder / WEIGHTS).write_bytes(damage((folder / WEIGHTS).read_bytes()))
    line = refusal(build, folder)
    assert str(folder / WEIGHTS) in line and cause in line


@pytest.mark.parametrize(
    ("name", "tensor", "cause"),
    [
        (NORM, None, "is missing"),
        (NORM, torch.ones(5), "has shape [5], but config.json implies [72]"),
        (NORM, torch.ones(72, dtype=torch.int8), "has type I8"),
        ("model.layers.0.extra.weight", torch.ones(5), "has no place"),
        ("model.layers.0.self_attn.q_proj.bias", torch.ones(72), "has no place"),
        ("lm_head.bias", torch.ones(tiny.VOCAB), "has no place"),
    ],
)
def test_a_wrong_tensor(build, folder, name, tensor, cause):
    with tiny.edit_weights(folder) as weights:
        weights[name] = tensor
        if tensor is None:
            del weights[name]
    assert f"{folder / WEIGHTS}: tensor {name} {cause}" in refusal(build, folder)


def test_a_missing_bias(build, folder):
    tiny.edit_json(folder / "config.json", attention_bias=True)
    assert "q_proj.bias is missing" in refusal(build, folder)


def test_special_tokens_that_are_to_be_split(build, folder):
    tiny.edit_json(folder / "tokenizer_config.json", split_special_tokens=True)
    assert "tokenizer_config.json: split_special_tokens" in refusal(build, folder)


def test_a_missing_shard(build, tmp_path):
    tiny.save_chat_model(tmp_path, max_shard_size="200KB")
    shard = sorted(tmp_path.glob("*.safetensors"))[1]
    shard.unlink()
    assert f"{shard}: No such file" in refusal(build, tmp_path)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ([], "pytorch_model.bin: not a PyTorch file"),
        (["--load-format=safetensors"], f"{WEIGHTS}: No such file"),
    ],
)
def test_safetensors_under_another_name(build, folder, flags, cause):
    (folder / WEIGHTS).rename(folder / "pytorch_model.bin")
    assert cause in refusal(build, folder, *flags)


def test_safetensors_do_not_stand_in_for_the_format_asked_for(build, folder):
    assert "pytorch_model.bin: No such file" in refusal(build, folder, "--load-format=pt")


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"architectures": ["MambaForCausalLM"]}, "'MambaForCausalLM' is not supported"),
        ({"quantization_config": {"quant_method": "hqq"}}, "'hqq' is not supported"),
        ({"rope_parameters": {"rope_type": "dynamic", "factor": 2}}, "dynamic"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ({"hidden_act": "relu"}, "hidden_act"),
        ({"is_causal": False}, "is_causal"),
        ({"model_type": "granite"}, "model_type 'granite'"),
        ({"layer_types": ["chunked_attention"] * 3}, "chunked_attention"),
        ({"hidden_size": 0}, "hidden_size"),
        ({"hidden_size": "72"}, "hidden_size"),
        ({"vocab_size": 2**40}, "vocab_size"),
        ({"num_hidden_layers": None}, "num_hidden_layers"),
        ({"intermediate_size": 151}, "implies"),
    ],
)
def test_an_unsupported_config(build, folder, changes, cause):
    tiny.edit_json(folder / "config.json", **changes)
    line = refusal(build, folder)
    assert "config.json" in line and cause in line


def test_an_unknown_architecture_gets_the_list_of_ours(build, folder):
    tiny.edit_json(folder / "config.json", architectures=["PhiMoEForCausalLM"])
    cause, ours = refusal(build, folder).removesuffix(", and their classifiers)").split(" (only ")
    assert cause.endswith("the architecture 'PhiMoEForCausalLM' is not supported")
    documented = (Path(__file__).parents[2] / "docs/models.md").read_text()
    assert set(ours.split(", ")) == set(re.findall(r"`(\w+(?:For[A-Z]\w+|Model))`", documented))


def longrope(**settings):
    return {"rope_parameters": {"rope_type": "longrope", "short_factor": [1] * 6, **settings}}


@pytest.mark.parametrize(
    ("family", "changes", "cause"),
    [
        ("gemma2", {"hidden_activation": "gelu"}, "hidden_activation 'gelu'"),
        ("gemma2", {"attn_logit_softcapping": 0}, "attn_logit_softcapping must be a number"),
        ("gemma2", {"rope_parameters": {"sliding_attention": {}}}, "for each layer type"),
        ("gemma3_text", {"use_bidirectional_attention": True}, "use_bidirectional_attention"),
        ("gemma3_text", {"sliding_window_pattern": 0}, "sliding_window_pattern"),
        ("gemma3", {"text_config": []}, "text_config must be an object"),
        ("gemma3", {"text_config": {"model_type": "llama"}}, "model_type 'llama'"),
        ("granite", {"logits_scaling": 0}, "logits_scaling must be a number"),
        ("phi3", longrope(short_factor=[1] * 5), "short_factor must be a list of 6 numbers"),
        ("phi3", longrope(short_factor=[0] * 6), "short_factor must be a list of 6 numbers"),
        ("phi3", longrope(long_mscale=1.2), "long_mscale"),
        ("phi3", longrope(partial_rotary_factor=0.25), "must select an even number"),
        ("phi3", longrope(partial_rotary_factor=1e30), "must select an even number"),
    ],
)
def test_an_unsupported_config_of_a_family(build, tmp_path, family, changes, cause):
    tiny.edit_json(tiny.save(tmp_path, family) / "config.json", **changes)
    line = refusal(build, tmp_path, "--skip-tokenizer-init")
    assert "config.json" in line and cause in line


def test_only_the_vision_tower_is_skipped(build, tmp_path):
    name = "vision_tower_gate.weight"
    with tiny.edit_weights(tiny.save(tmp_path, "gemma3")) as weights:
        weights[name] = torch.ones(5)
    assert f"{name} has no place" in refusal(build, tmp_path, "--skip-tokenizer-init")


@pytest.mark.parametrize("family", ["llama", "qwen3", "gemma3_text", "phi3", *tiny.SHAPES])
def test_no_absurd_size_crashes_the_loader(build, tmp_path, family):
    path = tiny.save(tmp_path, family) / "config.json"
    config = json.loads(path.read_text())
    shape = tiny.SHAPES.get(family, tiny.LLAMA_SHAPE)
    dice = random.Random(3)
    for _ in range(30):
        sizes = {key: dice.choice([1, 7, 2**16, 2**24, 2**31]) for key in dice.sample([*shape], 3)}
        path.write_text(json.dumps({**config, **sizes}))
        assert refusal(build, tmp_path, "--skip-tokenizer-init", "--block-size=17")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--max-model-len=2000"], "--max-model-len is 2000, but the model's config.json allows"),
        (["--max-model-len=1000", "--kv-cache-memory-bytes=100K"], "raise --kv-cache-memory-bytes"),
        (["--kv-cache-memory-bytes=1"], "raise --kv-cache-memory-bytes"),
        (["--kv-cache-memory-bytes=100T"], "of memory are free"),
        (["--block-size=24"], "--block-size must be a multiple of 16"),
    ],
)
def test_flags_that_do_not_suit_the_model(build, folder, flags, cause):
    assert cause in refusal(build, folder, *flags)


def test_the_context_shrinks_to_what_fits(build, folder):
    with Server(build, folder, "--kv-cache-memory-bytes=100K") as server:
        context = server.request("/v1/models")[1]["data"][0]["max_model_len"]
        request = {"prompt": [5], "max_tokens": context - 1, "ignore_eos": True}
        assert server.post("/v1/completions", request)["usage"]["total_tokens"] == context
    assert f"the context is {context} tokens instead of the model's 1024" in server.log


def test_dummy_weights_need_no_file_and_can_be_traced(build, folder):
    (folder / WEIGHTS).unlink()
    with Server(build, folder, "--load-format=dummy", "--trace", folder / "trace") as server:
        server.post("/v1/completions", {"prompt": [5, 6, 7], "max_tokens": 1})
    lines = (folder / "trace").read_text().splitlines()
    assert any("layers.1.mlp.down_proj" in line and "[3][72] mean" in line for line in lines)
