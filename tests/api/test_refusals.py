"""A bad request gets a 4xx in vLLM's shape, and disturbs nobody."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import tiny

COMPLETIONS, CHAT = "/v1/completions", "/v1/chat/completions"
VALID = {
    COMPLETIONS: {"prompt": "the"},
    CHAT: {"messages": [{"role": "user", "content": "the"}], "max_tokens": 2},
    "/tokenize": {"prompt": "the"},
    "/detokenize": {"tokens": [5]},
}
IMAGE = {"type": "image_url", "image_url": {"url": "data:,"}}

BAD_FIELDS = [
    *[(COMPLETIONS, "prompt", value) for value in (None, 5, [], [[]], [1.5], ["a", "b"], {})],
    *[(COMPLETIONS, "prompt", [value]) for value in (-1, tiny.VOCAB, 2**32 + 5)],
    (COMPLETIONS, "prompt", [5] * tiny.CONTEXT),
    *[(COMPLETIONS, "prompt", "#" * size) for size in (2000, 10_000_000)],
    *[(COMPLETIONS, "max_tokens", value) for value in (0, -1, 1.5, "3", tiny.CONTEXT, 2**62)],
    *[(COMPLETIONS, "temperature", value) for value in (-0.1, 2.5, "hot", True, 1e300)],
    *[(COMPLETIONS, "top_p", value) for value in (0, 1.1)],
    *[(COMPLETIONS, "logprobs", value) for value in (-2, 21, True)],
    *[(COMPLETIONS, "stop", value) for value in ("", [1], ["a"] * 33, "a" * 5000, {})],
    (COMPLETIONS, "top_k", -2),
    *[(COMPLETIONS, "seed", value) for value in ("1", 2**63)],
    (COMPLETIONS, "stream", "yes"),
    (COMPLETIONS, "stream_options", {"include_usage": True}),
    (COMPLETIONS, "model", 7),
    *[(CHAT, "messages", value) for value in (None, [], "hi", ["hi"], [{"content": "hi"}])],
    (CHAT, "messages", [{"role": "user", "content": 5}]),
    (CHAT, "messages", [{"role": "user", "content": [IMAGE]}]),
    (CHAT, "messages", [{"role": "robot", "content": "the template refuses this"}]),
    (CHAT, "messages", [{"role": "assistant", "function_call": {"name": "f"}}]),
    (CHAT, "top_logprobs", 2),
    (CHAT, "max_completion_tokens", tiny.CONTEXT),
    ("/tokenize", "prompt", [1]),
    *[("/detokenize", "tokens", value) for value in (None, [-1], [tiny.VOCAB], ["a"])],
    # These would change the answer, and are not built.
    (COMPLETIONS, "n", 2),
    (COMPLETIONS, "logit_bias", {"5": 1}),
    (COMPLETIONS, "frequency_penalty", 0.5),
    (CHAT, "response_format", {"type": "json_object"}),
    (CHAT, "tools", [{"type": "function", "function": {"name": "f"}}]),
    (CHAT, "chat_template", "{{ 1 }}"),
]

BAD_BODIES = [b"", b"{", b"[]", b'{"prompt": "\xff"}', b'{"prompt": "\\ud800"}', b"[" * 100_000]


def refusal(status, body):
    error = body["error"]
    assert error.keys() == {"message", "type", "param", "code"}
    assert error["code"] == status
    return status, error


@pytest.mark.parametrize(("path", "field", "value"), BAD_FIELDS, ids=lambda x: repr(x)[:30])
def test_the_field_at_fault_is_named(server, path, field, value):
    status, error = refusal(*server.request(path, {**VALID[path], field: value}))
    assert (status, error["param"]) == (400, field)
    assert field in error["message"]


@pytest.mark.parametrize("body", BAD_BODIES, ids=lambda body: repr(body[:20]))
def test_a_body_that_is_not_a_json_object(server, body):
    status, error = refusal(*server.request(COMPLETIONS, body))
    assert (status, error["type"]) == (400, "Bad Request")
    assert "JSON" in error["message"]


def test_an_empty_prompt_without_a_bos(server):
    status, error = refusal(
        *server.request(COMPLETIONS, {"prompt": "", "add_special_tokens": False})
    )
    assert (status, error["param"]) == (400, "prompt")


def test_an_overflow_has_the_words_that_clients_look_for(server):
    _, error = refusal(*server.request(COMPLETIONS, {"prompt": "a", "max_tokens": 5000}))
    assert f"maximum context length is {tiny.CONTEXT} tokens" in error["message"]


def test_text_that_no_tokens_could_fit_is_refused_by_its_size(server):
    _, error = refusal(*server.request(COMPLETIONS, {"prompt": "a" * 100_000}))
    assert "cannot hold the prompt's 100000 bytes" in error["message"]


def test_an_unknown_model(server):
    status, error = refusal(*server.request(COMPLETIONS, {"prompt": "a", "model": "other"}))
    assert (status, error["type"], error["param"]) == (404, "NotFoundError", "model")


def test_what_changes_nothing_is_accepted(server):
    request = {"prompt": "the", "temperature": 0}
    harmless = {"n": 1, "presence_penalty": 0.0, "logit_bias": {}, "stop": None, "user": "me"}
    assert (
        server.post(COMPLETIONS, {**request, **harmless, "max_tokens": 16.0})["choices"]
        == server.post(COMPLETIONS, request)["choices"]
    )


def test_bad_requests_disturb_no_other(server):
    good = {"prompt": "the", "seed": 1, "max_tokens": 1000, "ignore_eos": True, "logprobs": 0}
    expected = server.post(COMPLETIONS, good)["choices"]
    with ThreadPoolExecutor(1) as client:
        answers = [client.submit(server.post, COMPLETIONS, good) for _ in range(3)]
        while not answers[-1].done():
            for path, field, value in BAD_FIELDS:
                assert server.request(path, {**VALID[path], field: value})[0] == 400
    assert [answer.result()["choices"] for answer in answers] == [expected] * 3
