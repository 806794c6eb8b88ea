"""The routes that need a switch, and the ids of answers."""

from transformers import AutoTokenizer

from serving import Server

COMPLETIONS = "/v1/completions"


def test_without_their_switches_they_say_what_is_missing(server):
    for path, body, switch in [
        ("/tokenizer_info", None, "--enable-tokenizer-info-endpoint"),
        ("/reset_prefix_cache", b"", "VLLM_SERVER_DEV_MODE"),
    ]:
        status, answer = server.request(path, body)
        assert status == 404
        assert switch in answer["error"]["message"]


def test_tokenizer_info(build, chat_model):
    tokenizer = AutoTokenizer.from_pretrained(chat_model)
    with Server(build, chat_model, "--enable-tokenizer-info-endpoint") as server:
        _, info = server.request("/tokenizer_info")
    for name in "bos_token", "eos_token", "chat_template", "model_max_length":
        assert info[name] == getattr(tokenizer, name)


def test_resetting_the_prefix_cache(build, chat_model):
    def ask():
        request = {"prompt": list(range(5, 105)), "seed": 1, "logprobs": 1}
        answer = server.post(COMPLETIONS, request)
        return answer["usage"]["prompt_tokens_details"]["cached_tokens"], answer["choices"]

    env = {"VLLM_SERVER_DEV_MODE": "1"}
    with Server(build, chat_model, "--enable-prompt-tokens-details", env=env) as server:
        _, choices = ask()
        assert ask() == (96, choices)
        assert server.post("/reset_prefix_cache?reset_external=true", b"") == {"success": True}
        assert [ask(), ask()] == [(0, choices), (96, choices)]


def test_the_header_or_else_the_field_ends_the_answers_id(server):
    def id_of(headers, **fields):
        return server.request(COMPLETIONS, {"prompt": "a", **fields}, headers=headers)[1]["id"]

    assert id_of({"X-Request-Id": 'a"b'}, request_id="c") == 'cmpl-a"b'
    assert id_of({}, request_id="c") == "cmpl-c"
    assert id_of({}) != id_of({})
