"""Where a request's defaults come from."""

import json
import shutil
import subprocess

import pytest

import tiny
from serving import Server

DEFAULTS = {"temperature": 0.6, "top_k": 30, "top_p": 0.9, "min_p": 0.05, "repetition_penalty": 1.3}
DEFAULTS |= {"presence_penalty": 0.5, "frequency_penalty": 0.2}
NEUTRAL = dict.fromkeys(DEFAULTS, 0) | {"temperature": 1, "top_p": 1, "repetition_penalty": 1}
CHAT = {"messages": [{"role": "user", "content": "a"}], "ignore_eos": True}


@pytest.fixture(scope="module")
def model(chat_model, tmp_path_factory):
    folder = shutil.copytree(chat_model, tmp_path_factory.mktemp("tuned"), dirs_exist_ok=True)
    tiny.edit_json(folder / "generation_config.json", max_new_tokens=20, **DEFAULTS)
    return folder


def text(server, **fields):
    request = {"prompt": "the", "seed": 3, "max_tokens": 300, "ignore_eos": True, **fields}
    return server.post("/v1/completions", request)["choices"][0]["text"]


def length(server, **fields):
    return server.post("/v1/chat/completions", {**CHAT, **fields})["usage"]["completion_tokens"]


def test_the_models_file_gives_what_a_request_leaves_out(build, model, server):
    with Server(build, model) as tuned:
        assert text(tuned) == text(server, **DEFAULTS)
        assert text(tuned, **NEUTRAL) == text(server)
        for name, value in NEUTRAL.items():
            assert text(tuned, **{name: value}) != text(tuned), name
        assert (length(tuned), length(tuned, max_tokens=30)) == (20, 30)
    assert "repetition_penalty 1.3" in tuned.log


def test_the_operator_may_replace_or_override_them(build, chat_model, model, server):
    override = ["--override-generation-config", json.dumps({"top_k": 3, "max_new_tokens": 25})]
    with Server(build, model, "--generation-config=vllm", *override) as neutral:
        assert text(neutral) == text(server, top_k=3, max_tokens=25)
    with Server(build, chat_model, "--generation-config", model) as borrowed:
        assert text(borrowed) == text(server, max_tokens=20, **DEFAULTS)


@pytest.mark.parametrize(
    "flag", ["--generation-config=nowhere", '--override-generation-config={"top_p": 7}']
)
def test_bad_defaults_stop_the_start(build, chat_model, flag):
    command = [build / "samewise", "serve", chat_model, "--port=0", flag]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert result.returncode == 1
    assert flag.split("=")[0] in result.stderr


def test_the_global_seed_makes_a_run_repeat(build, chat_model):
    def run(seed):
        with Server(build, chat_model, "--seed", seed) as server:
            return [text(server, seed=None) for _ in range(2)]

    first = run(0)
    assert first == run(0)
    assert len({*first, *run(1)}) == 4
