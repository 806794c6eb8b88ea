"""Answers have the form that their request demands."""

import datetime
import enum
import json
import re
import shutil
import string
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

import jsonschema
import openai
import pydantic
import pytest
import regex
import tokenizers
import torch
import transformers

import adapters
import tiny
from engine import drafting
from engine.drafting import SCHEMA
from events import stream
from serving import Server

CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"
HELLO = [{"role": "user", "content": "Hello"}]
PATTERN = r"[a-c]{2,5}(é|ü)\d{3}"
CHOICES = ["yes", "yes, sir", "nö", '"\n']
GRAMMAR = 'root ::= item ("," item){0,3}\nitem ::= "<" [a-z] ">"'

# A model of random weights needs some urging to close what it has opened.
CLOSERS = '"]}'


def is_valid(text):
    return jsonschema.Draft202012Validator(SCHEMA).is_valid(json.loads(text))


def is_object(text):
    return isinstance(json.loads(text), dict)


def schema_format(schema):
    return {
        "response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": schema}}
    }


FORMS = {
    "json_schema": (schema_format(SCHEMA), is_valid),
    "json_object": ({"response_format": {"type": "json_object"}}, is_object),
    "structured json_object": ({"structured_outputs": {"json_object": True}}, is_object),
    "llama.cpp's": ({"response_format": {"type": "json_object", "schema": SCHEMA}}, is_valid),
    "json as text": ({"structured_outputs": {"json": "\ufeff" + json.dumps(SCHEMA)}}, is_valid),
}
for name, source, check in [
    ("json", SCHEMA, is_valid),
    ("regex", PATTERN, re.compile(PATTERN).fullmatch),
    ("choice", CHOICES, CHOICES.__contains__),
    ("grammar", GRAMMAR, re.compile("<[a-z]>(,<[a-z]>){0,3}").fullmatch),
]:
    FORMS[name] = {"structured_outputs": {name: source}}, check
    FORMS[f"guided_{name}"] = {f"guided_{name}": source}, check


@pytest.fixture(scope="module")
def tokenizer(chat_model):
    return transformers.AutoTokenizer.from_pretrained(chat_model)


@pytest.fixture(scope="module")
def urging(tokenizer):
    return {"logit_bias": {tokenizer.convert_tokens_to_ids(closer): 3 for closer in CLOSERS}}


@pytest.mark.parametrize("name", FORMS)
def test_every_way_to_ask(server, urging, name):
    form, check = FORMS[name]
    body = {"n": 12, "seed": 1, "max_tokens": 800, **urging, **form}
    chat = server.post(CHAT, {"messages": HELLO, **body})["choices"]
    plain = server.post(COMPLETIONS, {"prompt": "Hello", **body})["choices"]
    assert {(c["finish_reason"], c["stop_reason"]) for c in chat + plain} == {("stop", None)}
    texts = [choice["message"]["content"] for choice in chat] + [c["text"] for c in plain]
    assert all(map(check, texts)) and len(set(texts)) > 1, texts


def test_logprobs_are_those_of_transformers_over_the_permitted_tokens(
    server, chat_model, tokenizer
):
    pattern = regex.compile("(the|over| (quick|brown|lazy)){6,} dog")
    body = {
        "prompt": [5, 6],
        "logprobs": 1,
        "return_token_ids": True,
        "guided_regex": pattern.pattern,
    }
    (choice,) = server.post(COMPLETIONS, {**body, "seed": 2, "max_tokens": 30})["choices"]
    ids = choice["token_ids"]
    with torch.no_grad():
        logits = tiny.load(chat_model)(torch.tensor([[5, 6, *ids]])).logits[0, 1:]

    assert len(ids) > 5
    for i, logprob in enumerate(choice["logprobs"]["token_logprobs"]):
        text = tokenizer.decode(ids[:i])
        permitted = [
            token
            for token in range(3, len(tokenizer))
            if pattern.fullmatch(text + tokenizer.decode([token]), partial=True)
        ]
        permitted += [tokenizer.eos_token_id] * bool(pattern.fullmatch(text))
        expected = logits[i, ids[i]] - logits[i, permitted].logsumexp(0)
        assert logprob == pytest.approx(expected.item(), abs=0.02)


def test_an_answer_does_not_depend_on_what_its_grammar_has_served(build, chat_model, urging):
    bodies = [
        {"prompt": [5 + i], "seed": i, "logprobs": 2, "max_tokens": 90, **urging, **form}
        for i, (form, _) in enumerate(list(FORMS.values()) * 2)
    ]
    with Server(build, chat_model) as server:
        expected = [server.post(COMPLETIONS, body)["choices"] for body in bodies]
    with Server(build, chat_model) as server, ThreadPoolExecutor(8) as clients:
        answers = clients.map(lambda body: server.post(COMPLETIONS, body)["choices"], bodies[::-1])
        assert list(answers)[::-1] == expected


def test_a_stream_that_is_cut_off_says_so(server):
    body = {"prompt": "a", "max_tokens": 4, "guided_regex": "[0-9]{20}"}
    choices = [chunk["choices"][0] for chunk in stream(server, COMPLETIONS, body)]
    assert re.fullmatch(r"\d{4}", "".join(choice["text"] for choice in choices))
    assert choices[-1]["finish_reason"] == "length"


def test_a_stop_token_comes_only_where_the_text_is_complete(server, tokenizer):
    letter = tokenizer.convert_tokens_to_ids("x")
    body = {"prompt": "a", "stop_token_ids": [letter], "logit_bias": {letter: 100}}
    (choice,) = server.post(COMPLETIONS, {**body, "guided_regex": "[xy]{3}"})["choices"]
    assert (choice["text"], choice["stop_reason"]) == ("yyy", letter)


def test_white_space_can_be_turned_off(build, chat_model, server, urging):
    body = {"prompt": "a", "n": 8, "seed": 0, "max_tokens": 300, **urging}
    schema = {"type": "array", "items": {"const": 1}, "minItems": 2, "maxItems": 2}

    def texts(server, **options):
        answer = server.post(
            COMPLETIONS, {**body, "structured_outputs": {"json": schema, **options}}
        )
        return {choice["text"] for choice in answer["choices"]}

    assert len(texts(server)) > 1
    assert texts(server, disable_any_whitespace=True) == {"[1, 1]"}
    keys = "backend=xgrammar", "disable_any_whitespace=True", "reasoning_parser=qwen3"
    with Server(
        build, chat_model, *(f"--structured-outputs-config.{key}" for key in keys)
    ) as compact:
        assert texts(compact) == {"[1, 1]"}


def test_an_adapter_with_tokens_of_its_own(build, chat_model, tmp_path):
    """Its grammars go when it does, so the next adapter's tokenizer never meets them."""
    for word in "zebra", "okapi":
        adapters.save(
            tmp_path / word, chat_model, vocab=tiny.VOCAB + 1, modules_to_save=adapters.ENDS
        )
        own = tokenizers.Tokenizer.from_file(str(chat_model / "tokenizer.json"))
        own.add_tokens([f"<{i}>" for i in range(tiny.VOCAB - own.get_vocab_size())] + [word])
        own.save(str(tmp_path / word / "tokenizer.json"))
        shutil.copy(chat_model / "tokenizer_config.json", tmp_path / word)

    body = {"prompt": "a", "guided_choice": ["zebra", "okapi"], "return_token_ids": True}
    body |= {"model": "own", "logit_bias": {tiny.VOCAB: 100}}
    env = {"VLLM_ALLOW_RUNTIME_LORA_UPDATING": "1"}
    with Server(build, chat_model, "--enable-lora", env=env) as server:
        for word in "zebra", "okapi":
            named = {"lora_name": "own", "lora_path": str(tmp_path / word)}
            assert server.fetch("/v1/load_lora_adapter", named).status == 200
            (choice,) = server.post(COMPLETIONS, body)["choices"]
            assert (choice["text"], choice["token_ids"][0]) == (word, tiny.VOCAB)
            assert server.fetch("/v1/unload_lora_adapter", named).status == 200


def test_more_grammars_than_the_cache_holds(server):
    for i in range(600):
        (choice,) = server.post(COMPLETIONS, {"prompt": "a", "guided_choice": [str(i % 550)]})[
            "choices"
        ]
        assert choice["text"] == str(i % 550)


REFUSALS = [
    ({"response_format": {"type": "structural_tag"}}, "response_format.type", "structural_tag"),
    ({"response_format": {}}, "response_format.type", "must be text"),
    ({"response_format": "json"}, "response_format", "an object"),
    (schema_format(None), "response_format.json_schema.schema", "JSON Schema"),
    (
        schema_format({"type": "array", "uniqueItems": True}),
        "response_format.json_schema.schema",
        "uniqueItems",
    ),
    ({"structured_outputs": {}}, "structured_outputs", "needs one of"),
    ({"structured_outputs": {"regex": "a", "choice": ["a"]}}, "structured_outputs.choice", "regex"),
    ({**schema_format({}), "guided_regex": "a"}, "guided_regex", "response_format"),
    (
        {"structured_outputs": {"json": {}, "whitespace_pattern": " "}},
        "structured_outputs.whitespace_pattern",
        "not supported",
    ),
    ({"guided_json": "{'type': 'object'}"}, "guided_json", "not valid JSON"),
    ({"guided_json": {"maximum": 2**64 - 1}}, None, "must fit in 64 bits"),
    ({"guided_choice": []}, "guided_choice", "one or more strings"),
    ({"guided_choice": ["a", 1]}, "guided_choice", "one or more strings"),
    ({"guided_regex": r"(a)\1"}, "guided_regex", "reference"),
    ({"guided_grammar": "root ::= missing"}, "guided_grammar", "missing"),
    ({"guided_regex": "a", "ignore_eos": True}, "ignore_eos", "guided_regex"),
    ({"guided_regex": "a", "min_tokens": 5}, None, "No token is left"),
    ({"guided_regex": "a", "allowed_token_ids": [5]}, None, "No token is left"),
]


@pytest.mark.parametrize(("fields", "param", "cause"), REFUSALS)
def test_refusals(server, fields, param, cause):
    status, answer = server.request(COMPLETIONS, {"prompt": "a", **fields})
    assert (status, answer["error"]["param"]) == (400, param)
    assert cause in answer["error"]["message"]


def chain(link, length):
    definitions = {f"d{i}": link({"$ref": f"#/$defs/d{i + 1}"}, i) for i in range(length)}
    return {"$defs": {**definitions, f"d{length}": {"type": "object"}}, "$ref": "#/$defs/d0"}


def either_key(i):
    return {"anyOf": [{"required": [f"a{i}"]}, {"required": [f"b{i}"]}]}


EXPLOSIVE = [
    {"guided_regex": "(" * 100_000 + "a" + ")" * 100_000},
    {"guided_grammar": "root ::= " + "(" * 100_000 + '"a"' + ")" * 100_000},
    {"guided_json": chain(lambda rest, _: {"allOf": [rest]}, 20_000)},
    {"guided_json": {"type": "object", "allOf": [either_key(i) for i in range(40)]}},
    {
        "guided_json": {
            "type": "string",
            "allOf": [{"pattern": p} for p in ("^[ab]*a[ab]{40}$", "^[ab]*b[ab]{40}$")],
        }
    },
]


def test_what_explodes_is_refused_beside_requests_that_go_on(server):
    good = {"prompt": "a", "seed": 1, "max_tokens": 200, "guided_regex": "[a-z]{150}"}
    expected = server.post(COMPLETIONS, good)["choices"]
    with ThreadPoolExecutor(len(EXPLOSIVE)) as clients:
        refusals = [
            clients.submit(server.request, COMPLETIONS, {"prompt": "a", **b}) for b in EXPLOSIVE
        ]
        assert server.post(COMPLETIONS, good)["choices"] == expected
        for fields, refusal in zip(EXPLOSIVE, refusals, strict=True):
            status, answer = refusal.result()
            assert (status, answer["error"]["param"]) == (400, *fields), answer


def test_a_grammar_that_grows_too_ambiguous_fails_alone(server, tokenizer):
    bans = {tokenizer.convert_tokens_to_ids(mark): -100 for mark in "!?"}
    grammar = 'root ::= x "!"\nx ::= [a-z] x x x | x x "?" | [a-z] x [a-z] | [a-z]'
    body = {"prompt": "a", "max_tokens": 900, "seed": 1, "logit_bias": bans}
    good = {"prompt": "a", "seed": 1, "max_tokens": 900, "ignore_eos": True}
    expected = server.post(COMPLETIONS, good)["choices"]
    with ThreadPoolExecutor(1) as client:
        slow = client.submit(server.request, COMPLETIONS, {**body, "guided_grammar": grammar})
        assert server.post(COMPLETIONS, good)["choices"] == expected
        status, answer = slow.result()
    assert status == 400 and "too ambiguous" in answer["error"]["message"]


@pytest.mark.parametrize("flags", [[], drafting.config(method="ngram")], ids=["plain", "drafts"])
def test_slow_masks_wait_their_turn_and_keep_their_bits(build, chat_model, flags):
    slow = "|".join(
        f"[a-z ]*{a}[a-z ]{{{n}}}!" for a in string.ascii_lowercase for n in range(1, 100)
    )
    body = {"prompt": "a", "max_tokens": 8, "logprobs": 1, "guided_regex": slow}
    free = {"prompt": "a", "seed": 1, "max_tokens": 900, "ignore_eos": True, "n": 2}
    with Server(build, chat_model, *flags) as server, ThreadPoolExecutor(1) as client:
        beside = client.submit(server.post, COMPLETIONS, free)
        crowd = server.post(COMPLETIONS, {**body, "seed": 0, "n": 48})["choices"]
        assert server.metric("postponed_draws_total", "samewise") > 0
        assert beside.result()["choices"] == server.post(COMPLETIONS, free)["choices"]
    with Server(build, chat_model) as server:
        for seed in range(0, 48, 6):
            (alone,) = server.post(COMPLETIONS, {**body, "seed": seed})["choices"]
            assert alone["logprobs"] == crowd[seed]["logprobs"]
        assert server.metric("postponed_draws_total", "samewise") == 0


class Mood(enum.Enum):
    GLAD = "glad"
    SAD = "sad"


class Cat(pydantic.BaseModel):
    kind: Literal["cat"]
    lives: int = pydantic.Field(ge=1, le=9)


class Dog(pydantic.BaseModel):
    kind: Literal["dog"]
    weight: float = pydantic.Field(gt=0, lt=100)


class Person(pydantic.BaseModel):
    name: str = pydantic.Field(min_length=1, max_length=30)
    born: datetime.date
    mood: Mood
    zip_code: str = pydantic.Field(pattern=r"^\d{5}$")
    pets: list[Cat | Dog] = pydantic.Field(max_length=2)


class Sum(pydantic.BaseModel):
    number: int
    rest: "Sum | None"


@pytest.mark.slow
def test_openais_parse_gives_pydantic_objects(build, smollm2):
    questions = {
        Person: "Describe Ada, born on 10 December 1985, who is glad and has a cat, as JSON.",
        Sum: 'Write 1 + 2 as JSON, like {"number": 5, "rest": {"number": 7, "rest": null}}.',
    }
    with Server(build, smollm2) as server:
        client = openai.OpenAI(base_url=f"{server.url}/v1", api_key="none")
        for kind, question in questions.items():
            answer = client.chat.completions.parse(
                model=str(smollm2),
                messages=[{"role": "user", "content": question}],
                response_format=kind,
                n=4,
                seed=0,
                max_tokens=400,
            )
            assert all(isinstance(choice.message.parsed, kind) for choice in answer.choices)
