"""Replies are split alike however they are cut, which the `parse` fixture checks of each."""

import json
import random

import pytest

from text.reply.replies import (
    FORMATS,
    MARKERS,
    ODD_TEXT,
    THREE_CALLS,
    dumps,
    elements,
    loaded,
)

HERMES, CODER, LLAMA = (FORMATS[name].template for name in ("hermes", "qwen3_coder", "llama3"))
every_format = pytest.mark.parametrize("form", FORMATS.values(), ids=FORMATS)


@every_format
def test_calls_follow_a_thought(parse, form):
    text = f"<think>\nA {form.write([('now', {})])}?\n</think>\n\n{form.write(THREE_CALLS)}\n"
    reply = parse(form.template, text, thought="possible")
    assert reply["reasoning"] == f"A {form.write([('now', {})])}?"
    assert (reply["content"], loaded(reply), reply["is_whole"]) == ("", THREE_CALLS, True)


@every_format
def test_text_around_calls_is_content(parse, form):
    text = f" One moment.\n{form.write(THREE_CALLS[:2])}Done. "
    reply = parse(form.template, text)
    if form is FORMATS["llama3"]:
        assert (reply["content"], reply["calls"]) == (text, [])
    else:
        assert (reply["content"], loaded(reply)) == (" One moment.\nDone. ", THREE_CALLS[:2])


@every_format
def test_only_the_first_call_is_kept_if_one_is_wanted(parse, form):
    reply = parse(form.template, form.write(THREE_CALLS)[:-60], is_single=True)
    assert (reply["content"], loaded(reply), reply["is_whole"]) == ("", THREE_CALLS[:1], True)


@every_format
def test_a_call_that_is_cut_off_is_content_or_a_start_of_its_arguments(parse, form):
    arguments = {"city": "Oslo, Norway", "days": 3}
    text = form.write([("get_weather", arguments)])
    for end in range(len(text)):
        reply = parse(form.template, text[:end])
        if not reply["calls"]:
            assert reply["content"] == text[:end]
            assert "city" not in text[:end]
            continue
        [(name, given)] = reply["calls"]
        assert name == "get_weather"
        assert reply["is_whole"] == (given == dumps(arguments))
        if "Oslo, Nor" in text[:end]:
            assert reply["before_the_end"]["calls"][0][1].startswith('{"city": "Oslo, Nor')


@every_format
def test_a_thought_and_two_calls_are_split_alike_at_every_pair_of_cuts(parse, form):
    calls = form.write([("get_weather", {"city": 'é"}', "near": [1]}), ("now", {})])
    reply = parse(form.template, f"<think>a</think>{calls}", thought="possible", pairs=True)
    assert reply["reasoning"] == "a" and len(reply["calls"]) == 2


@every_format
def test_any_jumble_of_markers_is_split_alike_and_loses_no_string(parse, form):
    chance = random.Random(0)
    whole = form.write([("get_weather", {"city": "§", "near": [1]}), ("now", {})])
    bits = [*MARKERS, *'{}[]",:;\\\n <>', "§", "é", "</parameter>", "<parameter=", "<function="]
    for _ in range(150):
        text = "§" * chance.randrange(2) + whole
        for _ in range(chance.randrange(1, 4)):
            at = chance.randrange(len(text) + 1)
            text = text[:at] + chance.choice(["", *bits]) + text[at + chance.randrange(6) :]
        reply = parse(form.template, text, thought=chance.choice(["possible", "none"]))
        del reply["before_the_end"]
        assert '"§"' not in text or "§" in dumps(reply), text


@pytest.mark.parametrize(
    ("thought", "text", "reasoning", "content"),
    [
        ("possible", "\n<think>\n a\n\nb \n</think>\n\n c\n", " a\n\nb", " c\n"),
        ("possible", "<think>\n\n</think>\n\nc", "", "c"),
        ("possible", " c <think>a</think>", "", " c <think>a</think>"),
        ("possible", "<thin", "", "<thin"),
        ("possible", "<think>a </thin", "a </thin", ""),
        ("open", "a</think>c</think>", "a", "c</think>"),
        ("open", "<think>\r\na\r\n</think>\r\nc", "a", "c"),
        ("open", "<th", "<th", ""),
        ("closed", "\n\n<think>c", "", "<think>c"),
        ("none", "\n<think>a</think>", "", "\n<think>a</think>"),
    ],
)
@pytest.mark.parametrize("calls", ["none", "free"])
def test_thoughts(parse, calls, thought, text, reasoning, content):
    reply = parse(HERMES, text, calls, thought=thought)
    assert (reply["reasoning"], reply["content"]) == (reasoning, content)


def test_mistrals_thoughts(parse):
    text = "[THINK]a[/THINK]c[TOOL_CALLS]now[ARGS]{}"
    reply = parse("[THINK] [TOOL_CALLS] [ARGS]", text, thought="possible")
    assert (reply["reasoning"], reply["content"], loaded(reply)) == ("a", "c", [("now", {})])


@pytest.mark.parametrize(
    ("body", "arguments"),
    [
        ('{"arguments": {"a": "}"}, "name": "f"}</tool_call>', '{"a": "}"}'),
        ('{"id": [1], "n": 2, "name": "\\u0066", "parameters":{ }, "b": 1}</tool_call>', "{ }"),
        ('{"name": "f", "arguments": "{\\"a\\": 1}"}</tool_call>', '{"a": 1}'),
        ('{"name": "f", "arguments": null}</tool_call>', "{}"),
        ('\r\n{\r\n\t"name": "f"\r\n}\r\n</tool_call>', "{}"),
        ('{"name": "f", "arguments": {"a": 1}}', '{"a": 1}'),
        ('{"name": "f", "arguments": {"a": 1}\n</tool_call>', '{"a": 1}'),
        ('{"name": "f", "arguments": {"a": [1</tool_call>', '{"a": [1'),
    ],
)
def test_slips_in_a_call_are_forgiven(parse, body, arguments):
    reply = parse(HERMES, f"<tool_call>{body}" * 2)
    assert (reply["content"], reply["calls"]) == ("", [["f", arguments]] * 2)


@pytest.mark.parametrize(
    ("template", "text"),
    [
        (HERMES, "Use <tool_call> and </tool_call>.\n"),
        (HERMES, '<tool_call>{"name": 7, "arguments": {}}</tool_call>'),
        (HERMES, '<tool_call>{"arguments": {}}</tool_call>'),
        (HERMES, '<tool_call>{"name": "now", "args": {"a": 1}}</tool_call>'),
        (HERMES, '{"name": "now", "arguments": {}}'),
        (CODER, "<function=unknown>\n</function>"),
        (LLAMA, '{"name": "Ada", "parameters": {}}'),
        (LLAMA, '{"name": "now"}'),
        (LLAMA, '<|python_tag|>search.call(query="a")'),
        ("[TOOL_CALLS] <think>", "[TOOL_CALLS] [1] [TOOL_CALLS]" + "é" * 200 + "[ARGS]{}"),
    ],
)
def test_what_is_no_call_stays_content(parse, template, text):
    reply = parse(template, text)
    assert (reply["content"], reply["calls"]) == (text, [])


def test_an_answer_in_json_is_not_held_back_for_a_call(parse):
    for text in '{"name": "Ada", "age', '{"title": "On':
        assert parse(LLAMA, text)["before_the_end"]["content"] == text


def test_constrained_content_may_hold_a_call(parse):
    text = dumps(['<tool_call>{"name": "now"}', FORMATS["qwen3_coder"].write([("now", {})])])
    for template in HERMES, CODER:
        assert parse(template, text.replace("\\n", ""), "or content")["calls"] == []


def test_either_of_mistrals_forms_is_read_under_its_name(parse):
    for form in FORMATS["mistral"], FORMATS["mistral list"]:
        for template in "", "[TOOL_CALLS] [ARGS]":
            assert loaded(parse(template, form.write(THREE_CALLS), parser="mistral")) == THREE_CALLS


@pytest.mark.parametrize(
    ("schema", "text", "value"),
    [
        ({"type": "string"}, "12", "12"),
        ({"type": "string"}, "null", "null"),
        ({"type": "string"}, "", ""),
        ({"type": "string"}, "\n a </parameter> b\0\n", "\n a </parameter> b\0\n"),
        ({"type": "string"}, "<x>\n</function>\n", "<x>\n</function>\n"),
        ({"type": "integer"}, " 123456789012345678901234567890 ", 123456789012345678901234567890),
        ({"type": "integer"}, "many", "many"),
        ({"type": "boolean"}, "False", False),
        ({"type": "array"}, "[1, 2", "[1, 2"),
        ({"type": "object"}, dumps({"a": ODD_TEXT}), {"a": ODD_TEXT}),
        ({"type": ["string", "null"]}, "None", None),
        ({"type": ["string", "null"]}, "None at all", "None at all"),
        ({"type": ["string", "integer"]}, "1.5", "1.5"),
        ({"enum": ["1", "2"]}, "1", "1"),
        ({"const": 1}, "1", 1),
        ({"oneOf": [{"type": "null"}, {"$ref": "#/$defs/word"}]}, "true", "true"),
        ({"allOf": [{"$ref": "#/$defs/loop"}, {"type": "string"}], "type": "string"}, "1", "1"),
        ({"$ref": "#/$defs/a%20b~1c"}, "1", "1"),
        ({}, "[1]", [1]),
        ({}, '"a"', '"a"'),
    ],
)
def test_a_parameter_is_typed_by_its_schema(parse, schema, text, value):
    definitions = {"word": {"type": "string"}, "loop": {"anyOf": [{"$ref": "#/$defs/loop"}] * 2}}
    definitions["a b/c"] = {"type": "string"}
    tools = {"f": {"parameters": {"properties": {"a": schema}, "$defs": definitions}}}
    reply = parse(CODER, FORMATS["qwen3_coder"].write([("f", {"a": text})]), tools=tools)
    assert reply["calls"] == [["f", dumps({"a": value})]]


@pytest.mark.parametrize(
    "text",
    [
        f"<function=get_weather>\n{elements({'city': 'Oslo', 'days': 3})}</function>\n</tool_call>",
        "<tool_call><function=get_weather><parameter=city>Oslo</parameter><parameter=days>3"
        "</parameter></function></tool_call>",
        "<tool_call>\n<function=get_weather>\n<parameter=city>\nOslo\n<parameter=days>\n3\n"
        "</function>\n</tool_call>",
    ],
)
def test_slips_in_parameters_are_forgiven(parse, text):
    reply = parse(CODER, f"Well.\n{text}")
    assert reply["content"] == "Well."
    assert loaded(reply) == [("get_weather", {"city": "Oslo", "days": 3})]


@every_format
def test_megabytes_are_read_a_character_at_a_time(parse, form):
    """Would not end if what is held back were read or moved again for each piece."""
    arguments = {"city": "a" * 300_000, "near": ["<" * 300_000]}
    text = " " * 300_000 + form.write([("get_weather", arguments)]) + "\n" * 300_000
    reply = parse(form.template, text, thought="possible")
    assert json.loads(reply["calls"][0][1]) == arguments
