"""libsamewise, from a C program."""

import json
import os
import re
import subprocess
from contextlib import contextmanager
from typing import NamedTuple

import pytest

from cluster.processes import eventually
from media_samples import frame_list, picture, sound

COMPLETIONS = "/v1/completions"
BODY = {"prompt": "the quick", "temperature": 0.7, "seed": 1, "logprobs": 2, "ignore_eos": True}
ENDLESS = {**BODY, "n": 200, "max_tokens": 1000}


class Reply(NamedTuple):
    status: int
    id: int
    is_last: int
    text: str


class Probe:
    def __init__(self, process):
        self.process = process
        self.opening = self.read()

    def read(self):
        *numbers, size = map(int, self.process.stdout.readline().split())
        return Reply(*numbers, self.process.stdout.read(size).decode())

    def __call__(self, verb, subject, body=None):
        words = [verb, str(subject), *([] if body is None else [json.dumps(body)])]
        self.process.stdin.write(" ".join(words).encode() + b"\n")
        self.process.stdin.flush()
        return self.read()

    def events(self):
        while (event := self("take", -1)).id:
            yield event

    def metric(self, name):
        return float(re.search(rf"^vllm:{name}{{.*}} (.+)$", self("ask", "/metrics").text, re.M)[1])


@pytest.fixture(scope="module")
def opened(build):
    @contextmanager
    def open_model(*arguments, **env):
        command = [build / "tests/probe_library", *arguments]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(command, env={**os.environ, **env}, **pipes) as process:
            yield Probe(process)
        assert process.returncode == 0

    return open_model


@pytest.fixture(scope="module")
def probe(opened, chat_model):
    with opened(chat_model, "--served-model-name", "tiny") as running:
        yield running


def test_an_answer_is_the_servers(probe, server):
    answer = json.loads(probe("ask", COMPLETIONS, BODY).text)
    assert answer["choices"] == server.post(COMPLETIONS, BODY)["choices"]
    assert json.loads(probe("ask", "/v1/models").text)["data"][0]["id"] == answer["model"] == "tiny"


def test_streams_and_whole_answers_share_a_queue(probe, server):
    streamed = probe("submit", COMPLETIONS, {**BODY, "stream": True}).id
    whole = probe("submit", COMPLETIONS, BODY).id
    events = list(probe.events())
    assert sorted(event.id for event in events if event.is_last) == sorted([streamed, whole])

    stream = "".join(event.text for event in events if event.id == streamed)
    *chunks, end = re.findall("^data: (.*)$", stream, re.M)
    (body,) = (json.loads(event.text) for event in events if event.id == whole)
    text = "".join(json.loads(chunk)["choices"][0]["text"] for chunk in chunks)
    assert (text, end) == (body["choices"][0]["text"], "[DONE]")


def test_a_cancelled_request_ends_in_silence_and_its_id_is_not_used_again(probe):
    first = probe("submit", COMPLETIONS, ENDLESS).id
    assert probe("take", 1).id == 0
    probe("cancel", first)
    second = probe("submit", COMPLETIONS, BODY).id
    for stale in first, 0, 2**64 - 1:
        probe("cancel", stale)
    assert [event.id for event in probe.events()] == [second] != [first]
    eventually(lambda: probe.metric("kv_cache_usage_perc") == 0)


def test_closing_cancels_what_is_left(opened, chat_model):
    with opened(chat_model) as probe:
        assert all(probe("submit", COMPLETIONS, ENDLESS).id for _ in range(3))


@pytest.mark.parametrize(
    "verb, route, body, status, cause",
    [
        ("ask", "/v2/nothing", {}, 404, "no route /v2/nothing"),
        ("ask", COMPLETIONS, None, 400, "body"),
        ("ask", COMPLETIONS, {**BODY, "top_p": 2}, 400, "`top_p` must be at most 1"),
        ("ask", COMPLETIONS, {**BODY, "model": "other"}, 404, "`other` does not exist"),
        (
            "ask",
            COMPLETIONS,
            {**BODY, "allowed_token_ids": [2], "min_tokens": 3, "stop_token_ids": [2]},
            400,
            "No token",
        ),
        ("submit", "/metrics", None, 400, "only for samewise_ask"),
        ("submit", "/offline" + COMPLETIONS, BODY, 404, "no route"),
    ],
)
def test_a_failure_has_its_status_and_cause(probe, verb, route, body, status, cause):
    reply = probe(verb, route, body)
    assert reply.status == status and cause in reply.text


@pytest.mark.parametrize(
    "arguments, cause",
    [
        ([], "MODEL is missing"),
        (["/", "--max-model-len=x"], "--max-model-len"),
        (["/"], "config.json"),
    ],
)
def test_a_model_that_cannot_be_opened_says_why(opened, arguments, cause):
    with opened(*arguments) as probe:
        assert 400 <= probe.opening.status < 500 and cause in probe.opening.text


def test_a_programs_decimal_comma_changes_nothing(opened, probe, chat_model, tmp_path):
    subprocess.run(["localedef", "-i", "de_DE", "-f", "ISO-8859-1", tmp_path / "de"], check=True)
    flags = [
        "--gpu-memory-utilization=0.5",
        "--chat-template={{ 1.5 * 3 }}{{ messages[0].content }}",
    ]
    with opened(chat_model, *flags, PROBE_LOCPATH=str(tmp_path), LC_ALL="de") as german:
        assert german.opening.text == ","
        answers = [json.loads(one("ask", COMPLETIONS, BODY).text) for one in (german, probe)]
        assert answers[0]["choices"] == answers[1]["choices"]
        chat = {"messages": [{"role": "user", "content": ""}]}
        assert json.loads(german("ask", "/offline/tokenize", chat).text)["prompt"] == "4.5"
        assert not re.search(r"} \d+,", german("ask", "/metrics").text)


def test_the_http_routes_know_nothing_of_the_python_packages(server):
    assert server.request("/offline/generate", BODY)[0] == 404


def test_the_python_packages_routes_from_c(opened, omni_model):
    """tests/python checks what they mean, but cannot run under the sanitizers."""

    def urls(kind, sample):
        return [sample.part()[f"{kind}_url"]["url"]]

    media = {"image": urls("image", picture(60, 60)), "video": urls("video", frame_list(56, 56, 4))}
    body = {
        "prompt": "<|VIDEO|><|IMAGE|>",
        "multi_modal_data": {**media, "audio": urls("audio", sound(1))},
        "mm_processor_kwargs": {"use_audio_in_video": True, "min_pixels": 3136},
        **{"n": 2, "max_tokens": 3, "logprobs": 1, "prompt_logprobs": 1, "stream": True},
    }
    with opened(omni_model) as probe:
        lines = map(json.loads, probe("ask", "/offline/generate", body).text.splitlines())
        assert {line["index"] for line in lines if line["finish_reason"]} == {0, 1}
        refusal = probe("ask", "/offline/generate", {**body, "multi_modal_data": media})
        assert "has 0 for 1" in refusal.text
        for route in "/offline/model", "/offline/vocabulary":
            assert json.loads(probe("ask", route).text)


def test_only_the_header_is_exported(build, pytestconfig):
    listing = subprocess.check_output(["nm", "-Dj", "--defined-only", build / "libsamewise.so"])
    header = (pytestconfig.rootpath / "include/samewise.h").read_text()
    assert set(listing.decode().split()) == set(re.findall(r"(samewise_\w+)\(", header))
