"""Tools, calls of them, and how each format writes those."""

import json

PLACE = {
    "type": "object",
    "properties": {"north": {"type": "number"}, "note": {"type": "string"}},
    "required": ["north"],
    "additionalProperties": False,
}
PROPERTIES = {
    "city": {"type": "string"},
    "zip": {"type": "string", "pattern": "^[0-9]{5}$"},
    "days": {"type": "integer", "minimum": 1, "maximum": 14},
    "exact": {"type": "boolean"},
    "unit": {"anyOf": [{"enum": ["C", "F"]}, {"type": "null"}]},
    "near": {"type": "array", "items": {"$ref": "#/$defs/place"}, "maxItems": 2},
    "code": {"type": ["string", "integer", "null"], "minimum": 100},
}
WEATHER = {
    "type": "object",
    "properties": {name: {**value, "description": name} for name, value in PROPERTIES.items()},
    "required": ["city"],
    "additionalProperties": False,
    "$defs": {"place": PLACE},
}
NOTHING = {"type": "object", "properties": {}, "additionalProperties": False}
TOOLS = {
    "get_weather": {"name": "get_weather", "description": "Rain?", "parameters": WEATHER},
    "now": {"name": "now", "description": "The time.", "parameters": NOTHING},
}

# Hermes 3's template recurses for ever on a union of types.
SIMPLE_TOOLS = [
    {"type": "function", "function": {**tool, "parameters": {**NOTHING, "properties": properties}}}
    for tool, properties in [
        (TOOLS["get_weather"], {name: WEATHER["properties"][name] for name in ("city", "days")}),
        (TOOLS["now"], {}),
    ]
]

CALLS_BEGIN, CALLS_END = "<｜tool▁calls▁begin｜>", "<｜tool▁calls▁end｜>"
CALL_BEGIN, SEP, CALL_END = "<｜tool▁call▁begin｜>", "<｜tool▁sep｜>", "<｜tool▁call▁end｜>"
MARKERS = [
    *("<tool_call>", "</tool_call>", "<|python_tag|>", "[TOOL_CALLS]", "[CALL_ID]", "[ARGS]"),
    *(CALLS_BEGIN, CALLS_END, CALL_BEGIN, SEP, CALL_END, "<think>", "</think>"),
]

ODD_TEXT = ' Zürich "東京" \\ 🌍\n\t}] ``` </tool_call> <tool_call> [TOOL_CALLS] ' + CALL_END + "\n"
FORECAST = {
    "city": ODD_TEXT,
    "zip": "12345",
    "days": 3,
    "exact": True,
    "unit": None,
    "near": [{"north": -1.5, "note": "</parameter><b>"}],
}
ONE_CALL = [("get_weather", FORECAST)]
THREE_CALLS = [("get_weather", {"city": "Oslo", "unit": "C"}), ("now", {}), *ONE_CALL]


def dumps(value):
    return json.dumps(value, ensure_ascii=False)


def elements(arguments):
    texts = {name: v if isinstance(v, str) else dumps(v) for name, v in arguments.items()}
    return "".join(f"<parameter={name}>\n{text}\n</parameter>\n" for name, text in texts.items())


class Format:
    """`template` has just the format's signs. `call` writes one, from its name and arguments."""

    def __init__(self, template, call, separator="", opening="", closing=""):
        self.template = template + " <think>"
        self.call, self.separator, self.opening, self.closing = call, separator, opening, closing

    def write(self, calls):
        return self.opening + self.separator.join(self.call(*call) for call in calls) + self.closing


FORMATS = {
    "hermes": Format(
        '<tool_call> \\"arguments\\":',
        lambda name, a: f"<tool_call>\n{dumps({'name': name, 'arguments': a})}\n</tool_call>",
        "\n",
    ),
    "qwen3_coder": Format(
        "<tool_call> <function=",
        lambda name, a: f"<tool_call>\n<function={name}>\n{elements(a)}</function>\n</tool_call>",
        "\n",
    ),
    "llama3": Format(
        'ipython "parameters":', lambda name, a: dumps({"name": name, "parameters": a}), "; "
    ),
    "llama3 with its tag": Format(
        'ipython "parameters":',
        lambda name, a: dumps({"name": name, "parameters": a}),
        "; ",
        "<|python_tag|>",
    ),
    "mistral": Format("[TOOL_CALLS] [ARGS]", lambda name, a: f"[TOOL_CALLS]{name}[ARGS]{dumps(a)}"),
    "mistral list": Format(
        "[TOOL_CALLS]",
        lambda name, a: dumps({"name": name, "arguments": a}),
        ", ",
        "[TOOL_CALLS] [",
        "]",
    ),
    "deepseek_v3": Format(
        f"{CALLS_BEGIN} ```json",
        lambda name, a: f"{CALL_BEGIN}function{SEP}{name}\n```json\n{dumps(a)}\n```{CALL_END}",
        "\n",
        CALLS_BEGIN,
        CALLS_END,
    ),
    "deepseek_v31": Format(
        CALLS_BEGIN,
        lambda name, a: f"{CALL_BEGIN}{name}{SEP}{dumps(a)}{CALL_END}",
        "",
        CALLS_BEGIN,
        CALLS_END,
    ),
}


def loaded(reply):
    return [(name, json.loads(arguments)) for name, arguments in reply["calls"]]
