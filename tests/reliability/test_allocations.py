"""Whichever allocation fails, the answer is right, an error says why, or the server says that it is
out of memory and exits."""

import json
import signal
import subprocess

import pytest

import media_samples as samples
from media.test_fetch import Handler, serving
from reliability import omni
from reliability.faults import ALLOCATION
from reliability.parts import image_on_its_side, sound_to_resample
from reliability.traffic import CHAT, COMPLETIONS, LOAD
from reliability.trials import ABOUT_MEMORY, OUT_OF_MEMORY, Refusal, Trial, blaming
from server.lora import UPDATING

pytestmark = pytest.mark.unsanitized  # whose own allocations would fail too

USUAL = {"max_tokens": 12, "seed": 1, "logprobs": True}
SCHEMA = {"type": "object", "properties": {"a": {"enum": ["x" * 40, 2]}}, "required": ["a"]}
TOOL = {"type": "function", "function": {"name": "f", "parameters": SCHEMA}}


def chat(*parts, **fields):
    content = [*parts, {"type": "text", "text": "the lazy fox " * 5}]
    return CHAT, {"messages": [samples.user(*content)], **USUAL, **fields}


@pytest.mark.parametrize("name", ["model", "omni_model"])
def test_while_starting(build, name, faults, request):
    model = request.getfixturevalue(name)
    flags = ["--override-generation-config", json.dumps({"temperature": 0.5})]
    flags += ["--hf-overrides", json.dumps({"rms_norm_eps": 0.5})] if name == "model" else []

    def start_and_ask():
        with Trial(build, model, *flags, env=faults.env) as server:
            faults.rest()
            return server, server.url and server.ask(*chat())

    _, right = start_and_ask()
    faults.survey(ALLOCATION, start_and_ask)
    for number in faults.choose(40, request):
        faults.strike(ALLOCATION, number)
        with blaming(faults):
            server, answer = start_and_ask()
            if server.url:
                assert answer == right
            else:
                assert server.ran_out_of_memory or ABOUT_MEMORY.search(server.complaint)


def test_in_the_library(build, model, faults, request):
    """It leaves most libraries their own allocators."""
    path, body = chat()
    launcher = ["prlimit", "--core=0", "env", *map("=".join, faults.env.items())]
    command = [*launcher, build / "tests/probe_library", model, "--threads=1"]

    def run():
        line = f"ask {path} {json.dumps(body)}\n"
        done = subprocess.run(command, input=line, capture_output=True, text=True, timeout=60)
        return done, done.stdout.partition('"choices"')[2]

    _, right = run()
    assert right
    faults.survey(ALLOCATION, run)
    for number in faults.choose(40, request):
        faults.strike(ALLOCATION, number)
        with blaming(faults):
            done, answer = run()
            if done.returncode != 0:
                assert done.returncode == -signal.SIGABRT and done.stderr.endswith(OUT_OF_MEMORY)
            elif answer or "libsamewise" in faults.victim:  # or else the probe could not read
                assert answer == right or (not answer and ABOUT_MEMORY.search(done.stdout))


@pytest.fixture(params=["text", "tools", "adapter", "images", "download", "sound", "video"])
def requests(request, omni_model, tmp_path, monkeypatch):
    picture = samples.picture(60, 60)
    monkeypatch.setattr(Handler, "serve_file", lambda to, _: to.answer(200, picture.data), False)
    adapter = omni.save_adapter(omni_model, tmp_path / "adapter", 0, tokenizer=True)
    load = {"lora_name": "a", "lora_path": str(adapter), "load_inplace": True}
    streamed = {**USUAL, "prompt": "the", "n": 2, "stream": True, "logprobs": 2}
    with serving() as mock:
        yield {
            "text": [(COMPLETIONS, streamed)],
            "tools": [chat(tools=[TOOL], tool_choice="required", max_tokens=60)],
            "adapter": [(LOAD, load), chat(model="a")],
            "images": [chat(*(image_on_its_side(name) for name in ["PNG", "JPEG", "WEBP"]))],
            "download": [chat(samples.url_part("image", f"{mock.url}/file"))],
            "sound": [chat(sound_to_resample("WAV"), sound_to_resample("FLAC"))],
            "video": [chat(samples.clip(56, 56, 2).part())],
        }[request.param]


def test_while_answering(build, omni_model, faults, requests, request):
    flags = ["--enable-lora", "--chat-template", omni.template_with_tools(omni_model)]
    flags += ["--allowed-media-domains=127.0.0.1", "--max-model-len=512"]
    env = {**faults.env, **UPDATING, "no_proxy": "*"}

    def ask(server):
        said = []
        for path, body in requests:
            said.append(server.ask(path, body))
            if said[-1] is None or isinstance(said[-1], Refusal):
                return said[-1]
        return said

    with Trial(build, omni_model, *flags, env=env) as server:
        faults.survey(ALLOCATION, lambda: ask(server))
        right = ask(server)
        assert isinstance(right, list)

    for number in faults.choose(15, request):
        with blaming(faults):
            with Trial(build, omni_model, *flags, env=env) as server:
                faults.strike(ALLOCATION, number)
                answer = ask(server)
                faults.rest()
                again = answer and ask(server)
            if isinstance(answer, Refusal):
                assert answer.status in (429, 500) and ABOUT_MEMORY.search(answer.message)
            else:
                assert answer == right or (answer is None and server.ran_out_of_memory)
            assert again == right or server.ran_out_of_memory
