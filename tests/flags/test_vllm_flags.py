"""Launch scripts that were written for vLLM."""

import os
import subprocess

import pytest

from serving import Server

GAUDI_FLAGS = """
--tensor-parallel-size 1 --max-num-seqs 384 --disable-log-requests --dtype bfloat16
--gpu-memory-util 0.9 --disable-log-stats --num_scheduler_steps 1 --max-num-batched-tokens 2048
--max-model-len 256 --block-size 128
"""


def test_a_gaudi_users_flags_start_the_server(build, chat_model):
    with Server(build, chat_model, *GAUDI_FLAGS.split()) as server:
        answer = server.post("/v1/completions", {"prompt": "the", "ignore_eos": True})
        assert answer["usage"]["completion_tokens"] == 16
    ignored = {line.split()[3] for line in server.lines if "is ignored" in line}
    assert ignored == {"--disable-log-requests", "--num-scheduler-steps"}


def test_a_config_file_sets_up_the_server(build, chat_model, tmp_path):
    config = tmp_path / "serve.yaml"
    config.write_text("served_model_name: [a, b]\nmax-model-len: 100\nenforce-eager: yes\n")
    with Server(build, chat_model, "--config", config, "--max-model-len", "64") as server:
        _, models = server.request("/v1/models")
    assert [(m["id"], m["max_model_len"]) for m in models["data"]] == [("a", 64), ("b", 64)]


def test_unset_variables_in_a_script_leave_flags_out(build, chat_model):
    flags = ["--chat-template", "", "--uds", "None", "--max-model-len", "", "--hf-token"]
    flags += ["--default-chat-template-kwargs=None", "--tokenizer="]
    with Server(build, chat_model, *flags) as server:
        assert server.url.startswith("http://127.0.0.1")
        server.post("/tokenize", {"messages": [{"role": "user", "content": "the"}]})


@pytest.mark.parametrize("line", ["api-key: ", "api-key: []", "ssl-certfile:", "ssl-cert-reqs:"])
def test_a_blank_in_the_file_never_opens_the_server(build, chat_model, tmp_path, line):
    (tmp_path / "serve.yaml").write_text(line)
    command = [
        build / "samewise",
        "serve",
        chat_model,
        "--port=0",
        "--config",
        tmp_path / "serve.yaml",
    ]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert result.returncode == 2
    assert "is blank" in result.stderr


def test_the_environment_sizes_the_cache_unless_the_flag_does(build, chat_model):
    def log(*flags, **env):
        command = [build / "samewise", "run-batch", chat_model, "-i", os.devnull, "-o", "-", *flags]
        return subprocess.run(command, env=os.environ | env, capture_output=True, text=True).stderr

    def cache(*flags, **env):
        (line,) = (line for line in log(*flags, **env).splitlines() if "KV cache" in line)
        return line.split("KV cache")[1]

    one_gib, flag = cache("--kv-cache-memory-bytes=1G"), "--kv-cache-memory-bytes=8M"
    assert cache(VLLM_CPU_KVCACHE_SPACE="1") == one_gib
    assert cache(flag, VLLM_CPU_KVCACHE_SPACE="1") == cache(flag) != one_gib
    assert "VLLM_CPU_KVCACHE_SPACE takes a number" in log(VLLM_CPU_KVCACHE_SPACE="40GB")
    assert "QUANT_CONFIG is ignored" in log(QUANT_CONFIG="maxabs.json")
