"""The soak's visits. Each is one client's few requests, with all that it expects of them."""

import json
import re
import shutil
import time
from dataclasses import dataclass, field
from pathlib import Path

import jsonschema

import media_samples as samples
from reliability.answers import error_of
from reliability.omni import WEIGHTS

CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"
LOAD, UNLOAD = "/v1/load_lora_adapter", "/v1/unload_lora_adapter"
MODEL, ADAPTERS = "omni", ["a", "b", "c", "worded"]
CONTESTED = "contested"  # a name that many clients move between a and b
TEXT = "the quick brown fox jumps over lazy dog while user and assistant talk é 東京"
WORDS = TEXT.split()
PREFIX = TEXT * 2  # some blocks that many prompts share
PROBE = {"prompt": PREFIX, "max_tokens": 24, "seed": 1, "logprobs": 2, "ignore_eos": True}

BAD_REQUESTS = [
    (COMPLETIONS, b'{"prompt": "the', 400),
    (COMPLETIONS, b'{"prompt": "\xff"}', 400),
    (COMPLETIONS, b"[" * 5000, 400),
    (COMPLETIONS, {"prompt": [-1]}, 400),
    (COMPLETIONS, {"prompt": ["the", "fox " * 3000]}, 400),
    (COMPLETIONS, {"prompt": "x" * 300_000}, 400),
    (COMPLETIONS, {"prompt": "x" * 1_100_000}, 413),
    (COMPLETIONS, {"prompt": "the", "model": "a", "top_p": 0}, 400),
    (COMPLETIONS, {"prompt": "the", "model": "nobody"}, 404),
    (COMPLETIONS, {"prompt": "the", "model": "broken"}, 400),
    (COMPLETIONS, {"prompt": "the", "guided_regex": "(a"}, 400),
    (COMPLETIONS, {"prompt": "the", "guided_json": {"$ref": "#/nowhere"}}, 400),
    (CHAT, {"messages": []}, 400),
    (CHAT, {"messages": [samples.user(samples.url_part("image", "data:;base64,AAAA"))]}, 400),
    (LOAD, {"lora_name": "a", "lora_path": "/"}, 400),
    (UNLOAD, {"lora_name": "nobody"}, 404),
    ("/v1/embeddings", {"input": "the"}, 400),
    ("/nowhere", {}, 404),
]


@dataclass
class Site:
    """What visits need beside the server."""

    adapters: Path  # holds ADAPTERS
    lora_dir: Path
    media_url: str  # gives a picture of the seed that follows
    clip: samples.Clip
    probes: dict = field(default_factory=dict)  # each model's first answer to PROBE


def phrase(dice, most):
    return " ".join(dice.choices(WORDS, k=dice.randint(1, most)))


def sampling(dice, **fields):
    usual = {
        "model": dice.choice([MODEL] * 4 + ADAPTERS),
        "max_tokens": dice.randint(1, 48),
        "seed": dice.getrandbits(31),
        "n": dice.choice([1, 1, 1, 2, 4]),
        "top_p": dice.choice([1, 0.8]),
        "presence_penalty": dice.choice([0, 0, 0.5]),
        "priority": dice.choice([0, 0, -1, 1]),
    }
    return {**usual, **fields}


def chat_body(dice, *parts, **fields):
    content = [*parts, {"type": "text", "text": phrase(dice, 12)}]
    return sampling(dice, messages=[samples.user(*content)], **fields)


def ask_twice(client, path, body):
    """The second time has other neighbours, finds caches warm, and may be streamed otherwise."""
    choices = client.generate(path, body)
    assert client.generate(path, body) == choices
    return choices


def whole(choices):
    return [choice for choice in choices if choice.finish != "length"]


def schema_of(dice):
    """Seldom the same twice, so that the cache of grammars turns over."""
    count = {"type": "integer", "minimum": 0, "maximum": dice.randint(1, 10**6)}
    properties = {"a": count, "b": {"enum": dice.sample(WORDS, 2)}}
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


def probe(client, site, model=MODEL, *, acts_as=None):
    salt = client.dice.choice([{}, {"cache_salt": client.name}])
    choices = client.generate(COMPLETIONS, {**PROBE, **salt, "model": model})
    assert choices in [site.probes[name] for name in acts_as or [model]]
    client.books.counts["probes"] += 1


def complete(client, site):
    dice = client.dice
    prompt = dice.choice(["", PREFIX]) + phrase(dice, 80)
    fields = {"logprobs": dice.choice([None, 1, 5]), "stop": dice.sample("abcdefgh", 2)}
    ask_twice(client, COMPLETIONS, sampling(dice, prompt=prompt, **fields))


def chat(client, site):
    logprobs = client.dice.choice([{}, {"logprobs": True, "top_logprobs": 3}])
    ask_twice(client, CHAT, chat_body(client.dice, **logprobs))


def crowd_the_cache(client, site):
    """Greedy answers repeat themselves, so their drafts are taken too."""
    dice = client.dice
    manner = dice.choice([{"n": 4}, {"n": 1, "temperature": 0}])
    body = sampling(dice, prompt=phrase(dice, 40), max_tokens=160, ignore_eos=True, **manner)
    ask_twice(client, COMPLETIONS, body)


def read_slowly(client, site):
    fields = {"n": 1, "max_tokens": 200, "ignore_eos": True, "logprobs": True, "top_logprobs": 20}
    body = chat_body(client.dice, **fields)
    choices = client.generate_slowly(CHAT, body, lambda: time.sleep(0.3))
    assert client.generate(CHAT, body) == choices


def follow_a_pattern(client, site):
    pattern = f"(yes|no), [0-9]{{2,5}} of {client.dice.getrandbits(20)}"
    body = sampling(client.dice, prompt="the", max_tokens=32, guided_regex=pattern)
    for choice in ask_twice(client, COMPLETIONS, body):
        assert re.fullmatch(pattern, choice.text)


def follow_a_schema(client, site):
    schema = schema_of(client.dice)
    body = chat_body(client.dice, max_tokens=64, guided_json=schema)
    for choice in whole(ask_twice(client, CHAT, body)):
        jsonschema.validate(json.loads(choice.text), schema)
        client.books.counts["valid objects"] += 1


def call_a_tool(client, site):
    schema = schema_of(client.dice)
    tools = [{"type": "function", "function": {"name": "f", "parameters": schema}}]
    fields = {"tools": tools, "tool_choice": "required", "parallel_tool_calls": False}
    body = chat_body(client.dice, max_tokens=128, n=1, **fields)
    for choice in whole(ask_twice(client, CHAT, body)):
        ((name, arguments),) = choice.calls
        assert name == "f"
        jsonschema.validate(json.loads(arguments), schema)
        client.books.counts["valid calls"] += 1


def show_media(client, site):
    dice = client.dice
    seed = dice.choice([0, dice.getrandbits(31)])
    makers = [
        samples.picture(dice.randint(30, 120), 60, seed).part,
        samples.sound(0.4, seed, inline=dice.random() < 0.5).part,
        samples.frame_list(56, 56, 2, seed).part,
        lambda: samples.url_part("image", f"{site.media_url}/{seed}"),
    ]
    parts = [make() for make in dice.sample(makers, dice.randint(1, 2))]
    ask_twice(client, CHAT, chat_body(dice, *parts, max_tokens=8))


def show_a_clip(client, site):
    options = {"use_audio_in_video": client.dice.random() < 0.5}
    body = chat_body(client.dice, site.clip.part(), max_tokens=4, mm_processor_kwargs=options)
    client.generate(CHAT, body)


def load(client, site, name, adapter):
    body = {"lora_name": name, "lora_path": str(site.adapters / adapter), "load_inplace": True}
    client.post(LOAD, body)


def register_an_adapter(client, site):
    """A request keeps the version that it began with."""
    name = client.name
    first, second = client.dice.sample(ADAPTERS, 2)
    load(client, site, name, first)
    body = {**PROBE, "model": name}
    choices = client.generate_slowly(COMPLETIONS, body, lambda: load(client, site, name, second))
    assert choices == site.probes[first]
    probe(client, site, name, acts_as=[second])
    client.post(UNLOAD, {"lora_name": name})
    client.post(COMPLETIONS, body, 404)


def contest_an_adapter(client, site):
    again = {"lora_name": CONTESTED, "lora_path": str(site.adapters / "a"), "load_inplace": True}
    client.maybe_abandon(LOAD, again)
    load(client, site, CONTESTED, client.dice.choice("ab"))
    probe(client, site, CONTESTED, acts_as="ab")


def copy_in_an_adapter(client, site):
    first, second = client.dice.sample(ADAPTERS, 2)
    folder = shutil.copytree(site.adapters / first, site.lora_dir / client.name)
    probe(client, site, client.name, acts_as=[first])
    shutil.copy(site.adapters / second / WEIGHTS, folder / "draft").rename(folder / WEIGHTS)
    probe(client, site, client.name, acts_as=[second])
    shutil.rmtree(folder)
    client.post(COMPLETIONS, {**PROBE, "model": client.name}, 404)


def tokenize(client, site):
    text = phrase(client.dice, 200)
    tokens = json.loads(client.post("/tokenize", {"prompt": text}).data)["tokens"]
    assert json.loads(client.post("/detokenize", {"tokens": tokens}).data)["prompt"] == text


def ask_badly(client, site):
    for path, body, status in client.dice.sample(BAD_REQUESTS, 4):
        error_of(client.post(path, body, status))


def ban_every_token(client, site):
    """The one bad request that only the engine can find out."""
    body = {"prompt": "the", "guided_choice": ["yes"], "allowed_token_ids": [0]}
    assert "No token is left" in error_of(client.post(COMPLETIONS, body, 400))
    client.books.counts["error"] += 1


def watch(client, site):
    for path in "/health", "/load", "/metrics", "/v1/models":
        assert client.server.fetch(path).status == 200


# How often each comes in a round.
VISITS = {
    probe: 2,
    complete: 6,
    chat: 5,
    crowd_the_cache: 2,
    read_slowly: 1,
    follow_a_pattern: 2,
    follow_a_schema: 2,
    call_a_tool: 1,
    show_media: 3,
    show_a_clip: 1,
    register_an_adapter: 2,
    contest_an_adapter: 2,
    copy_in_an_adapter: 2,
    tokenize: 1,
    ask_badly: 3,
    ban_every_token: 1,
    watch: 2,
}
