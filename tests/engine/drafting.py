"""Models and requests on which drafts are often right and often wrong."""

import json
import random
import shutil

import torch

import tiny

SCHEMA = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "maxLength": 6},
        "marks": {"type": "array", "items": {"enum": ["aaa", "aab", 1]}, "minItems": 5},
    },
    "required": ["name", "marks"],
    "additionalProperties": False,
}
FEW = {"allowed_token_ids": [70, 71, 72]}
KINDS = [
    {"temperature": 0},
    {"temperature": 1, "n": 2},
    {"temperature": 0, **FEW},
    {"temperature": 0.8, "top_k": 2, "top_p": 0.9, "echo": True, **FEW},
    {"temperature": 0, "frequency_penalty": 0.3, "repetition_penalty": 1.2, **FEW},
    {"temperature": 1, "bad_words": ["dd", "efe"], **FEW},
    {"temperature": 1, "stop": ["fdef", "eeee"], "include_stop_str_in_output": True, **FEW},
    {"temperature": 0.5, "stop_token_ids": [71], "min_tokens": 13, "logit_bias": {71: 5}, **FEW},
    {"temperature": 1, "structured_outputs": {"json": SCHEMA}},
    {"temperature": 0, "structured_outputs": {"regex": "(ab[cd]-){9}"}, "presence_penalty": 1},
    {"temperature": 1, "guided_grammar": 'root ::= ("((" root "))" | "xy"){1,3}', "n": 2},
]


def make_requests(tokens=60, longest_prompt=300, models=(None,)):
    dice = random.Random(5)
    return [
        {
            "prompt": dice.choices([70, 71, 72, 9, 200], k=dice.randint(1, longest_prompt)),
            "max_tokens": tokens + i,
            "model": models[i % len(models)],
            "seed": i,
            "logprobs": 3,
            "return_token_ids": True,
            **kind,
        }
        for i, kind in enumerate(KINDS * len(models))
    ]


def save_draft(folder, model):
    """The model, with so much noise that it picks another token now and then."""
    shutil.copytree(model, folder, dirs_exist_ok=True)
    torch.manual_seed(1)
    with tiny.edit_weights(folder) as weights:
        for weight in weights.values():
            weight.mul_(1 + 0.05 * torch.randn_like(weight))
    return folder


def config(**keys):
    """Without the back-off, drafts do not depend on the machine's speed."""
    return "--speculative-config", json.dumps({"back_off": False, **keys}, default=str)


def drafts_of(server):
    """How many were checked, and how many were right."""
    names = (f"spec_decode_num_{name}_tokens_total" for name in ("draft", "accepted"))
    return tuple(map(server.metric, names))


def assert_some_were_right_and_some_wrong(server):
    checked, right = drafts_of(server)
    assert 10 < right < checked - 10
