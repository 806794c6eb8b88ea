"""A bad request gets a 4xx in vLLM's shape, and disturbs nobody."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import tiny
from serving import Server

COMPLETIONS, CHAT = "/v1/completions", "/v1/chat/completions"
VALID = {
    COMPLETIONS: {"prompt": "the"},
    CHAT: {"messages": [{"role": "user", "content": "the"}], "max_tokens": 2},
    "/tokenize": {"prompt": "the"},
    "/detokenize": {"tokens": [5]},
}
IMAGE = {"type": "image_url", "image_url": {"url": "data:,"}}

BAD_FIELDS = [
    *[
        (COMPLETIONS, "prompt", value)
        for value in (None, 5, [], [[]], [1.5], ["a", 5], ["a"] * 1025, {})
    ],
    *[(COMPLETIONS, "prompt", [value]) for value in (-1, tiny.VOCAB, 2**32 + 5)],
    (COMPLETIONS, "prompt", [5] * tiny.CONTEXT),
    *[(COMPLETIONS, "prompt", "#" * size) for size in (2000, 10_000_000)],
    *[(COMPLETIONS, "max_tokens", value) for value in (0, -1, 1.5, "3 ok", tiny.CONTEXT, 2**62)],
    *[(COMPLETIONS, "temperature", value) for value in (-0.1, 2.5, "hot", True, 1e300)],
    *[(COMPLETIONS, "top_p", value) for value in (0, 1.1)],
    *[(COMPLETIONS, "logprobs", value) for value in (-2, 21, [1])],
    *[(COMPLETIONS, "stop", value) for value in ("", [1], ["a"] * 33, "a" * 5000, {})],
    (COMPLETIONS, "top_k", -2),
    *[(COMPLETIONS, "seed", value) for value in ("one", 2**63)],
    *[(COMPLETIONS, "stream", value) for value in ("maybe", 2)],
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
    *[(COMPLETIONS, "n", value) for value in (0, 1025, 2**40)],
    *[(COMPLETIONS, "min_p", value) for value in (-0.1, 1.1)],
    *[(COMPLETIONS, "repetition_penalty", value) for value in (0, -1)],
    *[(COMPLETIONS, f"{kind}_penalty", 2.1) for kind in ("presence", "frequency")],
    *[(COMPLETIONS, "min_tokens", value) for value in (-1, 17)],
    *[
        (COMPLETIONS, field, value)
        for field in ("stop_token_ids", "allowed_token_ids")
        for value in (5, [-1], [tiny.VOCAB], [2**32 + 5], ["5"])
    ],
    (COMPLETIONS, "allowed_token_ids", []),
    *[
        (COMPLETIONS, "logit_bias", {key: 1})
        for key in ("-1", tiny.VOCAB, 2**32 + 5, 2**70, "a", "")
    ],
    *[(COMPLETIONS, "logit_bias", value) for value in ([1], {"5": "1"}, {"5": None})],
    *[(COMPLETIONS, "bad_words", value) for value in ("a", [1], [""], ["a"] * 4097)],
    *[(COMPLETIONS, "prompt_logprobs", value) for value in (-2, -1, 21)],
    *[(COMPLETIONS, "truncate_prompt_tokens", value) for value in (0, -2)],
    (COMPLETIONS, "truncation_side", "middle"),
    *[(COMPLETIONS, "cache_salt", value) for value in ("", 5, "a" * 1025)],
    (COMPLETIONS, "priority", 0.5),
    *[(CHAT, "chat_template_kwargs", value) for value in ([], {"messages": []}, {"tools": []})],
    # These would change the answer, and are not built.
    (COMPLETIONS, "use_beam_search", True),
    (COMPLETIONS, "best_of", 2),
    (COMPLETIONS, "suffix", "end"),
    (COMPLETIONS, "kv_transfer_params", {"do_remote_decode": True}),
    (CHAT, "structural_tag", "{}"),
    (CHAT, "tools", [{"type": "function", "function": {"name": "f"}}]),
    (CHAT, "chat_template", "{{ 1 }}"),
]

BAD_BODIES = [b"", b"{", b"[]", b'{"prompt": "\xff"}', b'{"prompt": "\\ud800"}']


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


@pytest.mark.parametrize(
    ("path", "fields"),
    [
        (COMPLETIONS, {"n": 2, "temperature": 0}),
        (COMPLETIONS, {"prompt_logprobs": 1, "stream": True}),
        (COMPLETIONS, {"n": 1000, "prompt": [5] * 1000, "prompt_logprobs": 20}),
        (CHAT, {"continue_final_message": True, "add_generation_prompt": True}),
    ],
)
def test_fields_that_cannot_go_together(server, path, fields):
    status, error = refusal(*server.request(path, {**VALID[path], **fields}))
    assert (status, error["param"]) == (400, next(iter(fields)))


def nested(depth):
    return [nested(depth - 1)] if depth else 0


LIMITS = {
    "--max-choices": (2, COMPLETIONS, {"n": 3}),
    "--max-logprobs": (1, COMPLETIONS, {"logprobs": 2}),
    "--max-stop-strings": (1, COMPLETIONS, {"stop": ["a", "b"]}),
    "--max-stop-length": (1, COMPLETIONS, {"stop": "ab"}),
    "--max-bad-words": (1, COMPLETIONS, {"bad_words": ["a", "b"]}),
    "--max-json-depth": (5, COMPLETIONS, {"unknown": nested(5)}),
    "--max-json-values": (1024, COMPLETIONS, {"unknown": [0] * 1024}),
    "--max-repeated-size": (100, COMPLETIONS, {"n": 2, "prompt_logprobs": 1}),
    "--max-template-steps": (5, CHAT, {}),
}


def test_a_limit_names_the_flag_that_raises_it(build, chat_model, server):
    flags = [f"{flag}={limit}" for flag, (limit, *_) in LIMITS.items()]
    with Server(build, chat_model, *flags) as strict:
        for flag, (_, path, fields) in LIMITS.items():
            status, error = refusal(*strict.request(path, {**VALID[path], **fields}))
            assert status in (400, 413)
            assert flag in error["message"]
            server.post(path, {**VALID[path], **fields})


def test_a_bad_prompt_in_a_list_is_named_by_its_index(server):
    _, error = refusal(*server.request(COMPLETIONS, {"prompt": [[5], [5], [-1]]}))
    assert error["message"].startswith("At index 2")


@pytest.mark.parametrize("body", BAD_BODIES, ids=lambda body: repr(body[:20]))
def test_a_body_that_is_not_a_json_object(server, body):
    status, error = refusal(*server.request(COMPLETIONS, body))
    assert (status, error["type"]) == (400, "Bad Request")
    assert "JSON" in error["message"]


def test_endless_nesting(server):
    status, error = refusal(*server.request(COMPLETIONS, b"[" * 100_000))
    assert status == 400
    assert "nested at most 128 deep" in error["message"]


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


def test_values_may_be_spelled_as_loosely_as_vllm_takes_them(server):
    strict = {"prompt": "the", "temperature": 0.5, "seed": 3, "echo": True, "logprobs": 1}
    loose = {"prompt": "the", "temperature": "0.5", "seed": "3", "echo": "True", "logprobs": True}
    answer = server.post(COMPLETIONS, {**loose, "stream": 0})
    assert answer["choices"] == server.post(COMPLETIONS, strict)["choices"]


def test_bad_requests_disturb_no_other(server):
    good = {"prompt": "the", "seed": 1, "max_tokens": 1000, "ignore_eos": True, "logprobs": 0}
    expected = server.post(COMPLETIONS, good)["choices"]
    with ThreadPoolExecutor(1) as client:
        answers = [client.submit(server.post, COMPLETIONS, good) for _ in range(3)]
        while not answers[-1].done():
            for path, field, value in BAD_FIELDS:
                assert server.request(path, {**VALID[path], field: value})[0] == 400
    assert [answer.result()["choices"] for answer in answers] == [expected] * 3
