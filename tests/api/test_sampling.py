"""Draws follow the distribution that transformers' model and logits processors give."""

import math
from collections import Counter

import pytest
import torch
import transformers

import tiny
from events import stream
from serving import Server

COMPLETIONS = "/v1/completions"
PROMPT = [1, 40, 41, 42, 40, 300, 301]
EOS = 2


@pytest.fixture(scope="module")
def server(build, chat_model):
    with Server(build, chat_model, "--dtype=float32", "--max-logprobs=-1") as running:
        yield running


@pytest.fixture(scope="module")
def model(chat_model):
    return transformers.AutoModelForCausalLM.from_pretrained(chat_model)


@pytest.fixture(scope="module")
def tokenizer(chat_model):
    return transformers.AutoTokenizer.from_pretrained(chat_model)


def raw_logits(model, output):
    """The logits from which each token of `output`, and one more, would be drawn."""
    with torch.no_grad():
        return model(torch.tensor([PROMPT + output])).logits[0, len(PROMPT) - 1 :]


def process(logits, output, fields):
    """vLLM's order, with transformers' processors for the steps that it has."""
    ids, logits = torch.tensor([PROMPT + output]), logits[None].clone()
    if "allowed_token_ids" in fields:
        banned = set(range(tiny.VOCAB)) - set(fields["allowed_token_ids"])
        logits[0, list(banned)] = -math.inf
    if len(output) < fields.get("min_tokens", 0):
        logits[0, [EOS, *fields.get("stop_token_ids", [])]] = -math.inf
    for token, bias in fields.get("logit_bias", {}).items():
        logits[0, int(token)] += max(-100, min(bias, 100))

    penalty = float(fields.get("repetition_penalty", 1))
    logits = transformers.RepetitionPenaltyLogitsProcessor(penalty)(ids, logits)
    for token, count in Counter(output).items():
        logits[0, token] -= count * fields.get("frequency_penalty", 0)
        logits[0, token] -= fields.get("presence_penalty", 0)

    if fields.get("temperature", 1) > 0:
        for name, warper in [
            ("temperature", transformers.TemperatureLogitsWarper),
            ("min_p", transformers.MinPLogitsWarper),
            ("top_k", transformers.TopKLogitsWarper),
            ("top_p", transformers.TopPLogitsWarper),
        ]:
            logits = warper(fields[name])(ids, logits) if name in fields else logits
    return logits[0]


def choices(server, **fields):
    request = {"prompt": PROMPT, "return_token_ids": True, "ignore_eos": True, "seed": 0}
    return server.post(COMPLETIONS, {**request, **fields})["choices"]


FILTERS = [
    {},
    {"temperature": 0.4},
    {"top_k": 12},
    {"top_p": 0.5},
    {"min_p": 0.2},
    {"allowed_token_ids": [3, 260, 260, 332, 77]},
    {"logit_bias": {"5": 4, "300": -1e9, "332": 3.5}},
    {"repetition_penalty": 0.3},
    {"min_tokens": 1, "stop_token_ids": [9], "logit_bias": {"9": 8, str(EOS): 8}},
    {"temperature": 1.7, "min_p": 0.1, "top_k": 60, "top_p": 0.7, "logit_bias": {"41": 3}},
]


def assert_drawn_from(tokens, probabilities):
    """Pearson's test, with the rare tokens pooled. Chance fails it less than once in 10,000."""
    counts = torch.bincount(torch.tensor(tokens), minlength=tiny.VOCAB).double()
    expected = probabilities.double() * len(tokens)
    assert counts[expected == 0].sum() == 0

    rare = expected < 5
    counts = torch.cat([counts[~rare], counts[rare].sum()[None]])
    expected = torch.cat([expected[~rare], expected[rare].sum()[None]])
    terms = ((counts - expected) ** 2 / expected)[expected > 0]
    assert len(terms) > 2
    assert torch.special.gammaincc(torch.tensor((len(terms) - 1) / 2), terms.sum() / 2) > 1e-4


@pytest.mark.parametrize("fields", FILTERS, ids=lambda fields: "+".join(fields) or "plain")
def test_draws_follow_the_filtered_distribution(server, model, fields):
    tokens = [
        choice["token_ids"][0]
        for seed in range(0, 4000, 1000)
        for choice in choices(server, n=1000, seed=seed, max_tokens=1, **fields)
    ]
    assert_drawn_from(tokens, process(raw_logits(model, [])[0], [], fields).softmax(0))


def test_second_draws_follow_the_penalized_distribution(server, model):
    first = 77
    fields = {"presence_penalty": 2, "frequency_penalty": 1.5, "logit_bias": {str(first): 8}}
    outputs = [choice["token_ids"] for choice in choices(server, n=1000, max_tokens=2, **fields)]
    tokens = [output[1] for output in outputs if output[0] == first]
    assert_drawn_from(tokens, process(raw_logits(model, [first])[1], [first], fields).softmax(0))


@pytest.mark.parametrize(
    "fields",
    [
        {"repetition_penalty": 1.6},
        {"presence_penalty": -0.7},
        {"frequency_penalty": 0.3, "allowed_token_ids": list(range(30, 45))},
        {"repetition_penalty": 2, "frequency_penalty": -0.1, "logit_bias": {"40": 5}},
    ],
    ids="+".join,
)
def test_greedy_takes_the_best_penalized_token_and_reports_raw_logprobs(server, model, fields):
    fields = {"temperature": 0, "max_tokens": 80, **fields}
    choice = choices(server, logprobs=0, **fields)[0]
    output = choice["token_ids"]
    assert output != choices(server, temperature=0, max_tokens=80)[0]["token_ids"]

    logits = raw_logits(model, output)
    assert output == [process(logits[i], output[:i], fields).argmax() for i in range(80)]
    expected = logits.log_softmax(1)[range(80), output].tolist()
    assert choice["logprobs"]["token_logprobs"] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("mode", ["raw_logits", "processed_logits", "processed_logprobs"])
def test_logprobs_modes(build, chat_model, model, mode):
    fields = {"temperature": 0.7, "top_k": 15, "top_p": 0.8, "frequency_penalty": 1}
    flags = ["--dtype=float32", f"--logprobs-mode={mode}", "--return-tokens-as-token-ids"]
    with Server(build, chat_model, *flags) as server:
        choice = choices(server, logprobs=20, **fields)[0]

    output = choice["token_ids"]
    for i, (top, row) in enumerate(
        zip(choice["logprobs"]["top_logprobs"], raw_logits(model, output[:-1]), strict=True)
    ):
        row = row if mode.startswith("raw") else process(row, output[:i], fields)
        row = (row if mode.endswith("logits") else row.log_softmax(0)).clamp(min=-9999)
        assert len(top) >= 20
        assert top == pytest.approx({key: row[int(key[9:])].item() for key in top}, abs=1e-3)


def test_prompt_logprobs_rank_the_whole_vocabulary(server, model, tokenizer):
    first, *positions = choices(server, prompt_logprobs=-1, max_tokens=1)[0]["prompt_logprobs"]
    with torch.no_grad():
        rows = model(torch.tensor([PROMPT])).logits[0, :-1].log_softmax(1)

    assert first is None
    for entries, row, token in zip(positions, rows, PROMPT[1:], strict=True):
        ranked = sorted(entries, key=lambda key: entries[key]["rank"])
        assert [int(key) for key in ranked] == row.argsort(descending=True).tolist()
        assert [entries[str(i)]["logprob"] for i in range(tiny.VOCAB)] == pytest.approx(
            row.tolist(), abs=1e-3
        )
        assert next(iter(entries)) == str(token)
        assert entries[str(token)]["decoded_token"] == tokenizer.decode([token])


def test_prompt_logprobs_are_complete_and_equal_with_a_warm_cache(server):
    fields = {"prompt": list(range(100, 133)), "prompt_logprobs": 1, "max_tokens": 1}
    cold, warm = choices(server, **fields), choices(server, **fields)
    assert cold == warm
    assert [len(entries) in (1, 2) for entries in cold[0]["prompt_logprobs"][1:]] == [True] * 32


def test_bad_words_are_banned_as_by_transformers(server, model, tokenizer):
    words = ["xy", " z", "the"]
    allowed = tokenizer.encode("xy zthe the", add_special_tokens=False)
    bans = [
        tokenizer.encode(space + word.strip(), add_special_tokens=False)
        for word in words
        for space in ("", " ")
    ]
    assert max(map(len, bans)) > 1
    processor = transformers.NoBadWordsLogitsProcessor(bans)

    fields = {
        "temperature": 0,
        "max_tokens": 100,
        "allowed_token_ids": allowed,
        "frequency_penalty": 1,
    }
    assert "xy" in choices(server, **fields)[0]["text"]
    choice = choices(server, bad_words=words, **fields)[0]
    output = choice["token_ids"]
    for i, row in enumerate(raw_logits(model, output[:-1])):
        row = processor(torch.tensor([PROMPT + output[:i]]), process(row, output[:i], fields)[None])
        assert output[i] == row.argmax()
    assert not any(word.strip() in choice["text"] for word in words)


@pytest.mark.parametrize(("token", "reason"), [(EOS, None), (50, 50)])
def test_min_tokens_holds_back_a_stop_token(server, token, reason):
    fields = {"logit_bias": {str(token): 100}, "stop_token_ids": [50], "ignore_eos": False}
    assert choices(server, **fields)[0]["token_ids"] == [token]
    choice = choices(server, min_tokens=5, **fields)[0]
    assert choice["token_ids"].index(token) == 5
    assert (choice["finish_reason"], choice["stop_reason"]) == ("stop", reason)


@pytest.mark.parametrize(
    ("fields", "text"),
    [
        ({"stop": "xx"}, ""),
        ({"stop": "xx", "include_stop_str_in_output": True}, "xx"),
        ({"stop": "xx", "min_tokens": 4}, "xxx"),
        ({"stop_token_ids": [90]}, ""),
        ({"stop_token_ids": [90], "include_stop_str_in_output": True}, "x"),
    ],
)
def test_where_the_text_ends(server, tokenizer, fields, text):
    assert tokenizer.decode([90]) == "x"
    choice = choices(server, allowed_token_ids=[90], **fields)[0]
    assert (choice["text"], choice["finish_reason"]) == (text, "stop")


@pytest.mark.parametrize("penalty", [1e-300, 1e300])
def test_an_extreme_penalty_still_draws(server, penalty):
    fields = {"allowed_token_ids": PROMPT, "top_p": 0.5, "logprobs": 1}
    assert set(choices(server, repetition_penalty=penalty, **fields)[0]["token_ids"]) <= set(PROMPT)


def test_rules_that_ban_every_token_are_an_error(server):
    request = {"prompt": PROMPT, "allowed_token_ids": [90], "bad_words": ["xxx"], "n": 2}
    status, body = server.request(COMPLETIONS, request)
    assert status == 400
    assert "No token is left" in body["error"]["message"]

    *chunks, last = stream(server, COMPLETIONS, request)
    assert "".join(c["choices"][0]["text"] for c in chunks if c["choices"][0]["index"] == 0) == "xx"
    assert last == body
