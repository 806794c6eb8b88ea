"""Completions and chat, through the official client."""

import asyncio
import shutil

import openai
import pytest
from transformers import AutoTokenizer

import tiny
from serving import Server

MESSAGES = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Grüße 🌍"}]
IDS = {"return_token_ids": True, "ignore_eos": True}


def connect(server, kind=openai.OpenAI):
    return kind(base_url=server.url + "/v1", api_key="unused", max_retries=0)


@pytest.fixture(scope="module")
def client(server):
    with connect(server) as client:
        yield client


@pytest.fixture(scope="module")
def tokenizer(chat_model):
    return AutoTokenizer.from_pretrained(chat_model)


def complete(client, extra=None, **fields):
    fields = {"prompt": "the quick", "temperature": 0, "max_tokens": 60, **fields}
    return client.completions.create(model="tiny", extra_body={**IDS, **(extra or {})}, **fields)


def chat(client, **fields):
    fields = {"messages": MESSAGES, "seed": 1, "max_completion_tokens": 60, **fields}
    return client.chat.completions.create(model="alias", extra_body=IDS, **fields)


def test_models_and_health(server, client):
    assert [(model.id, model.max_model_len) for model in client.models.list()] == [
        ("tiny", tiny.CONTEXT),
        ("alias", tiny.CONTEXT),
    ]
    assert server.request("/health") == (200, None)


@pytest.mark.parametrize("seed", range(5))
def test_a_completions_text_is_its_tokens_decoded_at_once(client, tokenizer, seed):
    answer = complete(client, temperature=1, seed=seed, max_tokens=300)
    choice = answer.choices[0]
    assert choice.prompt_token_ids == tokenizer.encode("the quick")
    assert choice.text == tokenizer.decode(choice.token_ids, skip_special_tokens=True)
    assert (choice.finish_reason, len(choice.token_ids)) == ("length", 300)
    assert answer.usage.total_tokens == len(choice.prompt_token_ids) + 300
    assert (answer.object, answer.model) == ("text_completion", "tiny")


def test_token_ids_are_a_prompt_like_their_text(client, tokenizer):
    ids = tokenizer.encode("the quick")
    assert complete(client, prompt=ids).choices == complete(client).choices
    assert complete(client, prompt=[ids]).choices == complete(client).choices


def test_a_completion_has_sixteen_tokens_by_default_and_a_chat_the_whole_context(client):
    assert complete(client, max_tokens=None).usage.completion_tokens == 16
    assert chat(client, max_completion_tokens=None).usage.total_tokens == tiny.CONTEXT


def test_a_streamed_completion_equals_the_whole(client):
    fields = {"logprobs": 2, "echo": True, "temperature": 1, "seed": 3}
    whole = complete(client, **fields)
    *chunks, last = complete(client, stream=True, stream_options={"include_usage": True}, **fields)
    choices = [chunk.choices[0] for chunk in chunks]

    assert "".join(choice.text for choice in choices) == whole.choices[0].text
    for name, values in whole.choices[0].logprobs:
        assert [item for choice in choices for item in getattr(choice.logprobs, name)] == values
    assert [choice.finish_reason for choice in choices] == [None] * (len(choices) - 1) + ["length"]
    assert (last.choices, last.usage) == ([], whole.usage)


def test_tokens_that_split_characters_join_to_the_text(client):
    text = "Grüße 访问 🌍!"
    fields = {"prompt": text, "echo": True, "logprobs": 0, "max_tokens": 0}
    choice = complete(
        client, {"add_special_tokens": False, "prompt_logprobs": 0}, **fields
    ).choices[0]
    tokens = choice.logprobs.tokens
    assert ("".join(tokens), tokens[-5:]) == (text, ["", "", "", "🌍", "!"])
    assert choice.logprobs.text_offset == [len("".join(tokens[:i])) for i in range(len(tokens))]
    assert [e["decoded_token"] for at in choice.prompt_logprobs[1:] for e in at.values()] == tokens[
        1:
    ]


def test_a_chat_is_rendered_as_by_transformers_with_one_bos(client, tokenizer):
    answer = chat(client)
    expected = tokenizer.apply_chat_template(MESSAGES, add_generation_prompt=True)["input_ids"]
    assert answer.prompt_token_ids == expected
    assert expected.count(tokenizer.bos_token_id) == 1
    assert (answer.model, answer.choices[0].message.role) == ("tiny", "assistant")


def test_content_may_come_in_parts(client):
    parts = [{**m, "content": [{"type": "text", "text": m["content"]}]} for m in MESSAGES]
    assert chat(client, messages=parts).choices == chat(client).choices


def test_a_streamed_chat_equals_the_whole(client):
    whole = chat(client, logprobs=True, top_logprobs=3).choices[0]
    first, *rest = (c.choices[0] for c in chat(client, logprobs=True, top_logprobs=3, stream=True))
    assert (first.delta.role, first.delta.content) == ("assistant", "")
    assert "".join(choice.delta.content for choice in rest) == whole.message.content
    assert [item for choice in rest for item in choice.logprobs.content] == whole.logprobs.content

    for item in whole.logprobs.content:
        assert len(item.top_logprobs) == 3
        assert (item.top_logprobs[0].bytes, item.top_logprobs[0].logprob) == (
            item.bytes,
            item.logprob,
        )


def test_the_async_client_gets_what_the_plain_one_does(server, client):
    async def ask(other, seed):
        fields = {"seed": seed, "n": 2, "presence_penalty": 1, "logit_bias": {"40": 3}}
        whole = await chat(other, **fields)
        assert whole.choices == chat(client, **fields).choices
        texts = ["", ""]
        async for chunk in await chat(other, stream=True, **fields):
            texts[chunk.choices[0].index] += chunk.choices[0].delta.content
        assert texts == [choice.message.content for choice in whole.choices]

    async def ask_all():
        async with connect(server, openai.AsyncOpenAI) as other:
            await asyncio.gather(*(ask(other, seed) for seed in range(8)))

    asyncio.run(ask_all())


def test_the_clients_stream_helper_assembles_the_answer(client):
    fields = {"model": "tiny", "messages": MESSAGES, "seed": 1, "n": 2, "max_tokens": 30}
    with client.chat.completions.stream(**fields) as stream:
        assembled = stream.until_done().current_completion_snapshot.choices
    whole = client.chat.completions.create(**fields).choices
    assert [c.message.content for c in assembled] == [c.message.content for c in whole]


def test_a_seed_decides_the_draw_and_no_seed_varies(client):
    def sample(**fields):
        return tuple(complete(client, temperature=1, **fields).choices[0].token_ids)

    assert sample(seed=5) == sample(seed=5)
    assert len({sample(seed=5), sample(seed=6), sample(), sample(), sample(seed=-1)}) == 5


def test_the_narrowest_filters_are_greedy(client):
    greedy = complete(client).choices
    assert complete(client, {"top_k": 1}, temperature=2).choices == greedy
    assert complete(client, temperature=2, top_p=1e-9).choices == greedy


@pytest.mark.parametrize("stream", [False, True])
def test_no_part_of_a_stop_string_is_sent(client, stream):
    fields = {"temperature": 1, "seed": 2, "max_tokens": 200}
    text = complete(client, **fields).choices[0].text
    stop = text[80:89]
    almost = text[20:26] + "never"

    answer = complete(client, stop=[almost, stop], stream=stream, **fields)
    choices = [chunk.choices[0] for chunk in (answer if stream else [answer])]
    assert "".join(choice.text for choice in choices) == text[: text.index(stop)]
    assert (choices[-1].finish_reason, choices[-1].stop_reason) == ("stop", stop)


def test_echo_scores_a_prompt_alike_with_a_warm_cache(client, tokenizer):
    prompt = list(range(40, 73))
    complete(client, prompt=prompt)
    assert complete(client, prompt=prompt).usage.prompt_tokens_details.cached_tokens == 32

    first, second = (
        complete(client, prompt=prompt, echo=True, logprobs=1, max_tokens=0) for _ in "12"
    )
    assert first.choices == second.choices
    assert first.choices[0].text == tokenizer.decode(prompt)
    assert [x is None for x in first.choices[0].logprobs.token_logprobs] == [True] + [False] * 32
    assert first.usage.completion_tokens == 0


def test_generation_config_gives_defaults_and_stop_tokens(build, client, chat_model, tmp_path):
    greedy = complete(client).choices[0].token_ids
    stop = greedy[7]
    shutil.copytree(chat_model, tmp_path, dirs_exist_ok=True)
    tiny.edit_json(tmp_path / "generation_config.json", top_k=1, eos_token_id=[2, stop])

    with Server(build, tmp_path, "--served-model-name=tiny") as server, connect(server) as other:
        choice = complete(other, {"ignore_eos": False}, temperature=None).choices[0]
        assert complete(other, temperature=None).choices[0].token_ids == greedy
    assert choice.token_ids == greedy[: greedy.index(stop) + 1]
    assert (choice.finish_reason, choice.stop_reason) == ("stop", stop)


def test_tokens_that_only_tokenizer_config_declares(build, chat_model, tokenizer, tmp_path):
    shutil.copytree(chat_model, tmp_path, dirs_exist_ok=True)
    tiny.edit_json(
        tmp_path / "tokenizer_config.json",
        added_tokens_decoder={len(tokenizer): {"content": "<added>", "special": False}},
        eos_token="<end>",
        pad_token={"__type": "AddedToken", "content": "<gap>"},
        extra_special_tokens=["<extra>"],
    )
    text = "<extra>the<gap> fox<end><added>"
    expected = AutoTokenizer.from_pretrained(tmp_path).encode(text)
    assert sum(token >= len(tokenizer) for token in expected) == 4
    with Server(build, tmp_path) as server:
        assert server.post("/tokenize", {"prompt": text})["tokens"] == expected


def test_tokenize_and_detokenize(server, tokenizer):
    text = "the lazy 访问\x00 dog"
    answer = server.post("/tokenize", {"prompt": text, "return_token_strs": True})
    ids = tokenizer.encode(text)
    assert answer == {
        "count": len(ids),
        "max_model_len": tiny.CONTEXT,
        "tokens": ids,
        "token_strs": tokenizer.convert_ids_to_tokens(ids),
    }
    assert server.post("/detokenize", {"tokens": ids}) == {"prompt": tokenizer.decode(ids)}

    expected = tokenizer.apply_chat_template(MESSAGES, add_generation_prompt=True)["input_ids"]
    assert server.post("/tokenize", {"messages": MESSAGES})["tokens"] == expected


@pytest.mark.slow
def test_a_published_model_answers_by_its_hub_id(build, smollm2):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    question = [{"role": "user", "content": "What is the capital of France?"}]
    with Server(build, name) as server, connect(server) as client:
        answer = client.chat.completions.create(model=name, messages=question, temperature=0)
    assert "Paris" in answer.choices[0].message.content
    assert answer.choices[0].finish_reason == "stop"
