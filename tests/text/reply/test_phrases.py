"""The phrases admit each format's calls, and whatever they admit is parsed to valid calls."""

import json

import jsonschema
import pytest

from text.reply.replies import FORMATS, ONE_CALL, PLACE, THREE_CALLS, TOOLS, loaded

every_format = pytest.mark.parametrize("form", FORMATS.values(), ids=FORMATS)
STRICT = {"get_weather": {**TOOLS["get_weather"], "strict": True}, "now": TOOLS["now"]}
VALIDATORS = {
    name: jsonschema.Draft202012Validator(tool["parameters"]) for name, tool in TOOLS.items()
}
NOW, INVALID = [("now", {})], [("get_weather", {"city": "Oslo", "days": 15})]


@every_format
def test_required_calls(follow, form):
    several = "ipython" not in form.template
    texts = {
        form.write(ONE_CALL): True,
        f"<think>\nHm.\n</think>\n\n{form.write(NOW)}": True,
        form.write(THREE_CALLS): several,
        form.write(NOW * 32): several,
        form.write(NOW * 33): False,
        form.write(INVALID): False,
        form.write([("get_weather", {})]): False,
        form.write([("later", {})]): False,
        form.write(NOW)[:-1]: False,
        f"Well. {form.write(NOW)}": False,
        "<think>Hm.</think>": False,
        "": False,
    }
    assert follow(form.template, *texts, thought="possible")["accepted"] == [*texts.values()]
    single = follow(form.template, form.write(NOW), form.write(NOW * 2), is_single=True)
    assert single["accepted"] == [True, False]


@every_format
def test_text_is_free_beside_a_strict_tool(follow, form):
    texts = {
        "": True,
        "It is <b>late</b> {now}.": True,
        form.write(ONE_CALL): True,
        form.write([("now", {"zone": "any"})]): True,
        f"<b>Well.\n{form.write(NOW)}": True,
        form.write(INVALID): False,
        f" {form.write(INVALID)}": False,
    }
    answer = follow(form.template, *texts, calls="after text", tools=STRICT)
    assert answer["accepted"] == [*texts.values()]


@every_format
def test_content_or_calls(follow, form):
    texts = ['{"north": 1}', form.write(ONE_CALL), '{"south": 1}', form.write(INVALID), "Well."]
    answer = follow(form.template, *texts, calls="or content", tools=STRICT, content=PLACE)
    assert answer["accepted"] == [True, True, False, False, False]


@pytest.mark.parametrize(
    ("thought", "accepted"),
    [
        ("none", [True, False, False, False]),
        ("possible", [True, False, False, True]),
        ("open", [False, False, True, False]),
        ("closed", [True, True, False, False]),
    ],
)
def test_a_constraint_starts_after_the_thought(follow, thought, accepted):
    texts = ["7", "\n\n7", "Six?</think>\n7", "<think>Six?</think>7"]
    answer = follow("<think>", *texts, calls="none", thought=thought, content={"const": 7})
    assert answer["accepted"] == accepted


@pytest.mark.parametrize("calls", ["only", "after text", "or content"])
@pytest.mark.parametrize("name", [name for name in FORMATS if "tag" not in name])
def test_random_permitted_tokens_make_valid_calls(follow, name, calls):
    tools = {name: {**tool, "strict": True} for name, tool in TOOLS.items()}
    style = {"calls": calls, "tools": tools, "content": PLACE, "thought": "possible"}
    replies = follow(FORMATS[name].template, walks=100, **style)["walks"]
    assert sum(bool(reply and reply["calls"]) for reply in replies) >= 10
    for reply in filter(None, replies):
        assert reply["is_whole"] == bool(reply["calls"]), reply["text"]
        for tool, arguments in loaded(reply):
            assert VALIDATORS[tool].is_valid(arguments), reply["text"]
        if calls != "after text" and reply["calls"]:
            assert reply["content"] == ""
        elif calls != "after text":
            assert calls == "or content", reply["text"]
            assert jsonschema.Draft202012Validator(PLACE).is_valid(json.loads(reply["content"]))


def test_a_string_is_never_one_that_reads_as_another_value(follow):
    form = FORMATS["qwen3_coder"]
    codes = {"100": True, "99": False, "99 a": True, "None": True, "a</parameter><b": False}
    texts = [form.write([("get_weather", {"city": "", "code": code})]) for code in codes]
    assert follow(form.template, *texts)["accepted"] == [*codes.values()]


@every_format
def test_hundreds_of_tools_fit_in_one_grammar(follow, form):
    properties = TOOLS["get_weather"]["parameters"]["properties"]
    own = [{f"{name}{i}": value for name, value in properties.items()} for i in range(256)]
    tools = {
        f"tool{i}": {"parameters": {"properties": listed, "$defs": {"place": PLACE}}}
        for i, listed in enumerate(own)
    }
    texts = [form.write([("tool255", {"days255": days})]) for days in (14, 15)]
    assert follow(form.template, *texts, tools=tools)["accepted"] == [True, False]


def test_bare_values_of_any_kinds_are_read_as_they_were_constrained(follow):
    kinds = ["string", "null", "boolean", "number", "array", "object"]
    bounds = {"minimum": 1e6, "maxItems": 1, "maxProperties": 1, "minLength": 1, "maxLength": 9}
    properties = {kind: {"type": ["string", kind], **bounds} for kind in kinds[1:]}
    properties |= {"all": {"type": kinds, **bounds}, "listed": {"enum": ["True", "5", 6, False]}}
    schema = {"properties": properties, "required": list(properties)}
    style = {"tools": {"f": {"parameters": schema}}, "is_single": True, "walks": 300}
    replies = list(filter(None, follow(FORMATS["qwen3_coder"].template, **style)["walks"]))
    assert len(replies) > 200
    validator = jsonschema.Draft202012Validator(schema)
    for reply in replies:
        assert validator.is_valid(loaded(reply)[0][1]), reply["text"]
