"""What the tests of serving adapters share: tiny adapters, and ways to ask for them."""

import json
import re
import shutil
from contextlib import contextmanager

import peft
import torch
import transformers

from server.wire import JSON, LONG, eventually

UPDATING = {"VLLM_ALLOW_RUNTIME_LORA_UPDATING": "1"}
WEIGHTS = "adapter_model.safetensors"
PROMPT = list(range(10, 80))  # it fills two blocks of the prefix cache


def save_adapter(model, folder, seed, *, rank=4, vocab=None):
    """With `vocab`, the adapter has embeddings of that size."""
    base = transformers.AutoModelForCausalLM.from_pretrained(model)
    torch.manual_seed(seed)
    if vocab:
        base.resize_token_embeddings(vocab, mean_resizing=False)
    config = peft.LoraConfig(r=rank, target_modules=["q_proj", "v_proj"], init_lora_weights=False)
    peft.get_peft_model(base, config).save_pretrained(folder, save_embedding_layers=bool(vocab))
    return folder


def copy(source, target):
    return shutil.copytree(source, target, dirs_exist_ok=True, copy_function=shutil.copyfile)


def modules(folder, names):
    return ["--lora-modules", *(f"{name}={folder / name}" for name in names)]


def question(model, **fields):
    usual = {"prompt": PROMPT, "max_tokens": 4, "temperature": 0, "logprobs": 1, "ignore_eos": True}
    return {"model": model, **usual, **fields}


def ask(server, model):
    """The logprobs of a short answer, which tell any two adapters apart."""
    answer = server.post("/v1/completions", question(model))
    assert answer["model"] == model
    return answer["choices"][0]["logprobs"]


def send(server, body, path="/v1/completions"):
    connection = server.connect()
    connection.request("POST", path, json.dumps(body), JSON)
    return connection


def receive(connection):
    """The same as `ask`, for a question that was sent."""
    response = connection.getresponse()
    answer = json.load(response)
    connection.close()
    assert response.status == 200, answer
    return answer["choices"][0]["logprobs"]


def await_waiting(server, count):
    eventually(lambda: server.metric("num_requests_waiting") == count)


def send_to_wait(server, model):
    before = server.metric("num_requests_waiting")
    connection = send(server, question(model))
    await_waiting(server, before + 1)
    return connection


@contextmanager
def pinned(server, model):
    """Keeps an endless request running."""
    before = server.metric("num_requests_running")
    connection = send(server, question(model, max_tokens=LONG, logprobs=None))
    try:
        eventually(lambda: server.metric("num_requests_running") == before + 1)
        yield connection
    finally:
        connection.close()


def pool(server, name):
    return server.metric(f"lora_{name}", "samewise")


def listed(server):
    """The names of the adapters in /v1/models."""
    return [entry["id"] for entry in server.request("/v1/models")[1]["data"] if entry["parent"]]


def load(server, name, path, **fields):
    body = {"lora_name": name, "lora_path": str(path), **fields}
    return server.fetch("/v1/load_lora_adapter", body)


def unload(server, name):
    return server.fetch("/v1/unload_lora_adapter", {"lora_name": name})


def requests_info(server):
    text = server.fetch("/metrics").data.decode()
    ((labels, value),) = re.findall(r"^vllm:lora_requests_info{(.*)} (.+)$", text, re.M)
    return dict(re.findall(r'(\w+)="((?:[^"\\]|\\.)*)"', labels)), float(value)
