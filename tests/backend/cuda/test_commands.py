"""`samewise verify` and the Python package on the GPU."""

import json
import os
import subprocess
import sys

import pytest
import torch

import tiny
from backend.cuda.servers import CACHE_BYTES, start
from cli.test_verify import rows_of, ways
from server import lora

pytestmark = pytest.mark.slow

SCRIPT = f"""
import json, sys
from samewise import LLM, SamplingParams

def load():
    return LLM(sys.argv[1], device="cuda", kv_cache_memory_bytes={CACHE_BYTES}, threads=2)

def ask(llm):
    (answer,) = llm.generate("the fox", SamplingParams(seed=1, logprobs=0, max_tokens=6))[0].outputs
    return [top[token].logprob for token, top in zip(answer.token_ids, answer.logprobs)]

with load() as first, load() as second:
    answers = [ask(first), ask(second)]
    first.shutdown()
    answers.append(ask(second))
with load() as third:
    print(json.dumps([*answers, ask(third)]))
"""


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tiny.save_chat_model(tmp_path_factory.mktemp("model"), dtype=torch.bfloat16)


def test_verify(build, model, tmp_path):
    for seed, name in enumerate("ab"):
        lora.save_adapter(model, tmp_path / name, seed)
    flags = ["--device=cuda", "--threads=2", f"--kv-cache-memory-bytes={CACHE_BYTES}"]
    flags += ["--max-model-len=128", *lora.modules(tmp_path, "ab")]
    printed = subprocess.check_output([build / "samewise", "verify", model, *flags], text=True)
    rows = rows_of(printed)
    of_the_cpu = {way for way in rows if way.startswith("Kernels") or "thread" in way}
    assert ways(rows, "skipped") == {*of_the_cpu, "Your speculation"}, printed


def test_models_in_one_process_share_a_gpu_and_give_the_servers_bits(build, model):
    body = {"prompt": "the fox", "seed": 1, "logprobs": 0, "max_tokens": 6}
    with start(build, model) as server:
        (choice,) = server.post("/v1/completions", body)["choices"]
    env = {**os.environ, "PYTHONPATH": str(build / "python")}
    printed = subprocess.check_output([sys.executable, "-c", SCRIPT, model], env=env)
    assert json.loads(printed) == [choice["logprobs"]["token_logprobs"]] * 4
