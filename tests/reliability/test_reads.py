"""Whichever look at a file fails, the answer is right or an error names the file."""

import json
from pathlib import Path

import pytest
import safetensors.torch
import torch

from reliability import omni
from reliability.faults import END, ERROR, READ, SHORT
from reliability.traffic import CHAT, LOAD
from reliability.trials import Refusal, Trial, blaming
from server.lora import UPDATING

QUESTION = {"messages": [{"role": "user", "content": "the fox"}], "max_tokens": 12, "seed": 1}
QUESTION["logprobs"] = True
MANNERS = {"error": ERROR, "short": SHORT, "early end": END}


def shard(folder):
    weights = safetensors.torch.load_file(folder / "model.safetensors")
    (folder / "model.safetensors").unlink()
    places = {name: f"part-{i % 2}.safetensors" for i, name in enumerate(weights)}
    for part in set(places.values()):
        own = {name: weights[name] for name in weights if places[name] == part}
        safetensors.torch.save_file(own, folder / part)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))


def pickle(folder):
    weights = safetensors.torch.load_file(folder / "model.safetensors")
    torch.save(weights, folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()


def assert_names_the_victim(message, faults, manner):
    """A file that ends early is called damaged. One that might have been there is missed later."""
    victim = Path(faults.victim)
    assert manner != SHORT, message
    if victim.exists() or "No such file" not in message:
        assert victim.name in message
        assert manner == END or "Input/output error" in message


@pytest.mark.parametrize("manner", MANNERS.values(), ids=MANNERS)
@pytest.mark.parametrize("rewrite", [shard, pickle])
def test_while_loading_a_model(build, model, faults, rewrite, manner, request):
    rewrite(model)

    def start_and_ask():
        with Trial(build, model, env=faults.env) as server:
            return server, server.url and server.ask(CHAT, QUESTION)

    _, right = start_and_ask()
    assert isinstance(right, list)
    faults.survey(READ, start_and_ask, folder=model)
    for number in faults.choose(30 if manner == ERROR else 10, request):
        faults.strike(READ, number, manner, folder=model)
        with blaming(faults):
            server, answer = start_and_ask()
            if server.url:
                assert answer == right
            else:
                assert_names_the_victim(server.complaint, faults, manner)


@pytest.mark.parametrize("manner", MANNERS.values(), ids=MANNERS)
@pytest.mark.parametrize("way", ["route", "folder"])
def test_while_loading_an_adapter(build, omni_model, faults, tmp_path, way, manner):
    adapter = omni.save_adapter(omni_model, tmp_path / "adapters/a", 0, tokenizer=True)
    (adapter / "chat_template.jinja").write_text("{{ messages[0].content }} of its own")
    other = omni.save_adapter(omni_model, tmp_path / "other", 1)
    flags = ["--max-cpu-loras=1", "--max-loras=1", f"--lora-modules=other={other}"]
    flags += ["--lora-dir", adapter.parent] if way == "folder" else []

    with Trial(build, omni_model, *flags, env={**faults.env, **UPDATING}) as server:

        def load_and_ask():
            body = {"lora_name": "a", "lora_path": str(adapter), "load_inplace": True}
            loaded = way == "route" and server.ask(LOAD, body)
            if isinstance(loaded, Refusal):
                return loaded
            return server.ask(CHAT, {**QUESTION, "model": "a"})

        def evict():
            return server.ask(CHAT, {**QUESTION, "model": "other"})

        right, others = load_and_ask(), evict()
        assert isinstance(right, list) and right != others
        for number in range(faults.survey(READ, load_and_ask, folder=adapter)):
            assert evict() == others
            faults.strike(READ, number, manner, folder=adapter)
            with blaming(faults):
                answer = load_and_ask()
                faults.rest()
                if isinstance(answer, Refusal):
                    assert_names_the_victim(answer.message, faults, manner)
                    answer = load_and_ask()
                assert answer == right
