"""Published chat templates give the prompts of transformers, and fail where it fails."""

import itertools
import json
import shutil

import pytest

ODD_TEXT = " \tnaïve 世界 🌍 \"quoted\" 'it' <b>&amp;</b> \\n {{ 7 * 7 }}\r\n\u2028\0 end\u3000\n"

WEATHER = {
    "name": "get_weather",
    "description": 'Today\'s weather in a <city> & its "region", in °C.\nTwo lines.',
    "parameters": {
        "type": "object",
        "properties": {
            "city": {"type": "string", "description": "Such as Zürich or 東京"},
            "unit": {"type": "string", "enum": ["C", "F"], "description": "", "default": "C"},
            "days": {"type": "integer", "description": "How many", "minimum": 1, "default": 3},
            "margin": {"type": "number", "description": "Allowed error", "maximum": 1e-7},
            "exact": {"type": "boolean", "description": "No rounding", "default": False},
        },
        "required": ["city"],
    },
}
SEARCH = {
    "name": "search",
    "description": "Finds pages.",
    "parameters": {
        "type": "object",
        "properties": {
            "words": {"type": "array", "items": {"type": "string"}, "description": "Any order"},
            "limit": {"type": ["integer", "null"], "description": "At most", "nullable": True},
            "items": {"oneOf": [{"type": "string"}, {"type": "number"}], "description": "Either"},
            "where": {
                "type": "object",
                "description": "A box",
                "properties": {"north": {"type": "number"}, "tags": {"type": "array"}},
                "required": ["north"],
            },
        },
    },
    "return": {"type": "string"},
}
CLOCK = {"name": "now", "description": "The time.", "parameters": {"properties": {}}}
ARGUMENTS = {"city": ODD_TEXT, "days": 2, "margin": 0.1, "exact": True, "more": [None, {"a": 1.0}]}


def turn(role, content, **fields):
    return {"role": role, "content": content, **fields}


def parts(*texts):
    return [{"type": "text", "text": text} for text in texts]


def calling(content, *arguments, **fields):
    calls = [
        {"id": f"call0000{i}", "type": "function", "function": {"name": "search", "arguments": a}}
        for i, a in enumerate(arguments)
    ]
    return turn("assistant", content, tool_calls=calls, **fields)


def result(index, content):
    return turn("tool", content, tool_call_id=f"call0000{index}", name="search")


def wrapped(*functions):
    return [{"type": "function", "function": function} for function in functions]


SYSTEM, USER, ASSISTANT = turn("system", "Be brief."), turn("user", "Hi"), turn("assistant", "Yes?")
MEDIA = [{"type": "image"}, {"type": "audio", "audio": "a.wav"}, {"type": "video"}, *parts("What?")]
CONVERSATIONS = [
    [USER],
    [SYSTEM],
    [ASSISTANT],
    [USER, USER],
    [USER, SYSTEM, USER],
    [SYSTEM, USER, ASSISTANT],
    [USER, ASSISTANT, turn("user", "Why?"), ASSISTANT, USER],
    [turn(role, ODD_TEXT) for role in ("system", "user", "assistant", "user")],
    [turn(role, "") for role in ("system", "user", "assistant", "user")],
    [turn("system", "/no_think /system_override"), turn("user", "Quick /nothink")],
    [turn("developer", "Be brief."), USER],
    [turn("narrator", "Once"), USER],
    [turn("user", None)],
    [turn("user", 12.5)],
    [{"content": "No role"}],
    [USER, turn("assistant", "<think>\nHm\n</think>\n\nYes"), USER],
    [USER, turn("assistant", "<think>\nHm\n</think>\n\nYes")],
    [USER, turn("assistant", "Yes", reasoning_content="\nHm\n")],
    [USER, turn("assistant", "Yes", reasoning="Hm", thinking=None), USER],
    [turn("user", parts("One", ODD_TEXT))],
    [turn("system", parts("Be brief.")), turn("user", MEDIA), turn("assistant", parts("A")), USER],
    [USER, calling("", ARGUMENTS)],
    [USER, calling(None, ARGUMENTS), result(0, ODD_TEXT)],
    [USER, calling("", json.dumps(ARGUMENTS)), result(0, "{}"), ASSISTANT, USER],
    [SYSTEM, USER, calling("Wait.", ARGUMENTS, {}), result(0, "A"), result(1, "B"), ASSISTANT],
    [USER, calling(None, ARGUMENTS, thinking="Hm"), result(0, {"degrees": 21.5}), ASSISTANT, USER],
    [USER, calling("Nothing"), USER],
    [USER, result(0, parts("Unasked"))],
]
OPTIONS = [
    {},
    {"tools": []},
    {"tools": wrapped(WEATHER, CLOCK)},
    {"tools": wrapped(SEARCH), "tools_in_user_message": False, "date_string": "1 May"},
    {"tools": [WEATHER]},
    {"enable_thinking": False, "thinking": False},
    {"enable_thinking": True, "thinking": True, "reasoning_effort": "high"},
    {"builtin_tools": ["search", "browser", "python", "code_interpreter"]},
    {"documents": [{"doc_id": 1, "title": "É", "text": ODD_TEXT}], "controls": {"citations": True}},
]
CASES = [
    {"messages": messages, "add_generation_prompt": prompt, **options}
    for messages, options, prompt in itertools.product(CONVERSATIONS, OPTIONS, (True, False))
]


def pytest_generate_tests(metafunc):
    corpus = metafunc.config.getoption("--templates")
    if "published" in metafunc.fixturenames:
        paths = sorted(corpus.glob("*.jinja")) if corpus else []
        assert paths or not corpus, f"no *.jinja in {corpus}"
        metafunc.parametrize("published", paths, ids=lambda path: path.stem)


def test_published_template_matches_transformers(published, folder, compare):
    shutil.copy(published, folder / "chat_template.jinja")
    (folder / "tokenizer_config.json").write_text('{"bos_token": "<s>", "eos_token": "</s>"}')
    replies = compare(folder, CASES)
    assert sum("prompt" in reply for reply in replies) > len(CASES) / 10


@pytest.mark.slow
def test_downloaded_model_matches_transformers(smollm2, compare):
    assert compare(smollm2, CASES)[0]["prompt"].endswith("<|im_start|>assistant\n")
