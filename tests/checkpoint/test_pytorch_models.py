"""A model in PyTorch's .bin files has the logits of its safetensors, bit for bit."""

import json
import shutil
import subprocess

import pytest
import torch
import transformers

import tiny
from serving import Server


def logits(build, folder):
    command = [build / "tests/probe_logits", folder, "{}", *map(str, range(3, 40))]
    done = subprocess.run(command, capture_output=True)
    assert done.returncode == 0 and done.stdout, done.stderr
    return done.stdout


def convert(source, folder, *, shards=1, zipped=True, transposed=False):
    """As transformers 4 saved it, with a tied head under both of its names."""
    state = transformers.AutoModelForCausalLM.from_pretrained(source, dtype="auto").state_dict()
    if transposed:
        state = {name: tensor.t().contiguous().t() for name, tensor in state.items()}
    shutil.copytree(source, folder, ignore=shutil.ignore_patterns("*.safetensors"))

    files = [f"pytorch_model-{i + 1:05}-of-{shards:05}.bin" for i in range(shards)]
    files = files if shards > 1 else ["pytorch_model.bin"]
    weight_map = {name: files[i % shards] for i, name in enumerate(state)}
    for file in files:
        part = {name: state[name] for name in state if weight_map[name] == file}
        torch.save(part, folder / file, _use_new_zipfile_serialization=zipped)
    if shards > 1:
        (folder / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": weight_map}))
    return folder


@pytest.mark.parametrize(
    ("family", "settings", "saving"),
    [
        ("llama", {}, {}),
        ("llama", {"tie_word_embeddings": True, "dtype": torch.bfloat16}, {"shards": 3}),
        ("qwen2", {"dtype": torch.float16}, {"transposed": True}),
        ("gemma2", {}, {"shards": 2, "zipped": False}),
        ("gpt2", {}, {"zipped": False, "transposed": True}),
    ],
)
def test_the_same_logits(build, tmp_path, family, settings, saving):
    source = tiny.save(tmp_path / "source", family, **settings)
    assert logits(build, convert(source, tmp_path / "bin", **saving)) == logits(build, source)


def test_safetensors_win(build, chat_model, tmp_path):
    folder = shutil.copytree(chat_model, tmp_path / "model")
    (folder / "pytorch_model.bin").write_bytes(b"never read")
    assert logits(build, folder) == logits(build, chat_model)


def test_the_load_format_can_pass_over_safetensors(build, server, chat_model, tmp_path):
    folder = convert(chat_model, tmp_path / "model")
    (folder / "model.safetensors").write_bytes(b"never read")
    request = {"prompt": "the fox", "max_tokens": 4, "temperature": 0, "logprobs": 3}
    with Server(build, folder, "--load-format=pt") as other:
        answers = [one.post("/v1/completions", request)["choices"] for one in (server, other)]
    assert answers[0] == answers[1]
