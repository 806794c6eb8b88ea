"""Tools and reasoning in requests and answers, on a tiny model that is steered token by token."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import jsonschema
import pytest
from transformers import AutoTokenizer

from events import stream
from server.lora import save_adapter
from serving import Server
from text.reply import replies

CHAT = "/v1/chat/completions"
HERMES = (Path(__file__).parents[2] / "examples/hermes_tools.jinja").read_text()
THINKER = HERMES + "{# </think> #}{{ opening }}"
MISTRAL = """{# [TOOL_CALLS] [ARGS] [THINK] #}{{ tools | tojson }}
{% for m in messages %}{{ m.content }}{{ m.tool_call_id }}
{% for call in m.tool_calls %}{{ call.id }}{% endfor %}{% endfor %}"""
SILENT = "{# <｜tool▁calls▁begin｜> #}{% for m in messages %}{{ m.content }}{% endfor %}"

SCHEMA = {
    "type": "object",
    "properties": {"city": {"enum": ["Oslo", "Zürich"]}, "exact": {"type": "boolean"}},
    "required": ["city", "exact"],
    "additionalProperties": False,
}
CALL = '<tool_call>\n{"name": "now", "arguments": {"zone": "東京"}}\n</tool_call>'
SPECIAL = ["[TOOL_CALLS]", "[ARGS]", "[THINK]", "[/THINK]"]
USER = {"role": "user", "content": "the fox"}


def tool(name, **function):
    return {"type": "function", "function": {"name": name, **function}}


TOOLS = [tool("weather", description='"Rain" in <é>?', parameters=SCHEMA), tool("now")]
STRICT = [tool("weather", parameters=SCHEMA, strict=True)]


@pytest.fixture(scope="module")
def model(chat_model, tmp_path_factory):
    folder = shutil.copytree(chat_model, tmp_path_factory.mktemp("tools") / "model")
    tokenizer = AutoTokenizer.from_pretrained(folder)
    tokenizer.add_tokens(SPECIAL, special_tokens=True)
    tokenizer.add_tokens([CALL, "<think>Hm.</think>"])
    tokenizer.chat_template = HERMES
    tokenizer.save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def tokenizer(model):
    return AutoTokenizer.from_pretrained(model)


def serve(build, model, *flags):
    longer = ["--hf-overrides", '{"max_position_embeddings": 16384}']
    return Server(build, model, *longer, "--trust-request-chat-template", *flags)


@pytest.fixture(scope="module")
def server(build, model):
    with serve(build, model, "--enable-auto-tool-choice") as running:
        yield running


@pytest.fixture(scope="module")
def favour(tokenizer):
    """The tokens come as soon as they may, in this order of preference, and then the end."""

    def favour(*tokens):
        ids = tokenizer.convert_tokens_to_ids([*tokens, "</s>"])
        return {"logit_bias": {id: 100 - 15 * rank for rank, id in enumerate(ids)}}

    return favour


@pytest.fixture(scope="module")
def repeat(tokenizer):
    """The answer is this token so many times, and then ends."""

    def repeat(token, times):
        id, end = tokenizer.convert_tokens_to_ids([token, "</s>"])
        return {"allowed_token_ids": [id, end], "logit_bias": {end: 100}, "min_tokens": times}

    return repeat


def join(choices):
    message = {"content": "", "reasoning": "", "tool_calls": []}
    for delta in (choice["delta"] for choice in choices):
        message["content"] += delta.get("content", "")
        message["reasoning"] += delta.get("reasoning", "")
        for call in delta.get("tool_calls", []):
            index = call.pop("index")
            if "id" in call:
                assert index == len(message["tool_calls"])
                message["tool_calls"].append(call)
            else:
                message["tool_calls"][index]["function"]["arguments"] += call["function"][
                    "arguments"
                ]
    return {key: value for key, value in message.items() if value}


def chat(server, **fields):
    """The choices, which a stream must give too, each with `said` for what its message holds."""
    body = {"messages": [USER], "tools": TOOLS, "seed": 1, "max_tokens": 400, **fields}
    choices = server.post(CHAT, body)["choices"]
    chunks = [event["choices"][0] for event in stream(server, CHAT, body)]
    for choice in choices:
        own = [chunk for chunk in chunks if chunk["index"] == choice["index"]]
        choice["said"] = join(own)
        assert choice["said"] == {k: v for k, v in choice["message"].items() if v and k != "role"}
        assert own[-1]["finish_reason"] == choice["finish_reason"]
        if choice["logprobs"]:
            streamed = [entry for chunk in own[1:] for entry in chunk["logprobs"]["content"]]
            assert streamed == choice["logprobs"]["content"]
    return choices


def calls_of(choice):
    functions = [call["function"] for call in choice["message"].get("tool_calls", [])]
    return [(function["name"], json.loads(function["arguments"])) for function in functions]


def test_calls_that_the_model_chooses(server, repeat):
    choices = chat(server, n=2, logprobs=True, **repeat(CALL, 3))
    for choice in choices:
        assert calls_of(choice) == [("now", {"zone": "東京"})] * 3
        assert (choice["message"]["content"], choice["finish_reason"]) == (None, "tool_calls")
        assert len(choice["logprobs"]["content"]) == 4
    ids = {call["id"] for choice in choices for call in choice["message"]["tool_calls"]}
    assert len(ids) == 6

    [single] = chat(server, parallel_tool_calls=False, **repeat(CALL, 3))
    assert len(calls_of(single)) == 1
    [unwanted] = chat(server, tool_choice="none", **repeat(CALL, 1))
    assert (unwanted["said"], unwanted["finish_reason"]) == ({"content": CALL}, "stop")


@pytest.mark.parametrize(
    ("limit", "arguments", "reason"),
    [
        ({"max_tokens": 1}, '{"zone": "東京"}', "length"),
        ({"stop": "京"}, '{"zone": "東', "stop"),
        ({"stop": "</tool_call>"}, '{"zone": "東京"}', "tool_calls"),
    ],
)
def test_a_call_at_a_limit(server, tokenizer, limit, arguments, reason):
    [choice] = chat(server, allowed_token_ids=tokenizer.convert_tokens_to_ids([CALL]), **limit)
    [call] = choice["message"]["tool_calls"]
    assert (call["function"]["arguments"], choice["finish_reason"]) == (arguments, reason)


@pytest.mark.parametrize("name", [name for name in replies.FORMATS if "tag" not in name])
def test_required_calls_are_valid_in_every_format(server, favour, name):
    template = f"{{# {replies.FORMATS[name].template} #}}{{{{ tools | tojson }}}}"
    fields = {"chat_template": template.replace("<think>", ""), "tools": TOOLS[:1], **favour()}
    for choice in chat(server, tool_choice="required", parallel_tool_calls=False, n=3, **fields):
        [(called, arguments)] = calls_of(choice)
        assert (called, choice["finish_reason"]) == ("weather", "tool_calls")
        jsonschema.validate(arguments, SCHEMA)


def test_a_named_tool_is_called_once(server, favour):
    for name in "weather", "now":
        [choice] = chat(server, tool_choice=tool(name), **favour("<"))
        assert [called for called, _ in calls_of(choice)] == [name]
        assert choice["finish_reason"] == "stop"


def test_special_markers_reach_the_parser_and_calls_come_to_an_end(server, favour):
    fields = {"chat_template": MISTRAL, "tools": TOOLS[1:], "max_tokens": 2000}
    steering = favour("[THINK]", "[/THINK]", "[TOOL_CALLS]", "[ARGS]", "}")
    [choice] = chat(server, tool_choice="required", **fields, **steering)
    assert calls_of(choice) == [("now", {})] * 32
    assert choice["said"].keys() == {"tool_calls"}
    assert all(re.fullmatch("[0-9A-Za-z]{9}", c["id"]) for c in choice["message"]["tool_calls"])


def test_a_strict_call_is_constrained_once_it_is_open(server, tokenizer, repeat, favour):
    [text] = chat(server, tools=STRICT, **repeat("a", 3))
    assert text["said"] == {"content": "aaa"}
    fields = {"chat_template": MISTRAL, "tools": STRICT, "parallel_tool_calls": False}
    [choice] = chat(server, **fields, **favour("[TOOL_CALLS]"))
    jsonschema.validate(calls_of(choice)[0][1], SCHEMA)


def test_tools_beside_a_response_format_admit_either(server, favour):
    form = {"type": "json_schema", "json_schema": {"name": "a", "schema": {"const": "<tool_call>"}}}
    fields = {"response_format": form, "tools": STRICT, "parallel_tool_calls": False}
    [content] = chat(server, **fields, **favour('"'))
    assert content["said"] == {"content": '"<tool_call>"'}
    [call] = chat(server, **fields, **favour("<"))
    jsonschema.validate(calls_of(call)[0][1], SCHEMA)


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({}, {"reasoning": "Hm.", "content": "<think>Hm.</think>"}),
        ({"include_reasoning": False}, {"content": "<think>Hm.</think>"}),
        ({"chat_template": HERMES}, {"content": "<think>Hm.</think>" * 2}),
        (
            {"chat_template_kwargs": {"opening": "<think>\n\n</think>\n\n"}},
            {"content": "<think>Hm.</think>" * 2},
        ),
    ],
)
def test_reasoning(server, repeat, fields, said):
    fields = {"chat_template": THINKER, "tools": None, **fields}
    assert chat(server, **fields, **repeat("<think>Hm.</think>", 2))[0]["said"] == said


def test_a_thought_that_the_prompt_has_opened(server, repeat):
    opened = {"chat_template_kwargs": {"opening": "<think>\n"}}
    continued = {
        "messages": [USER, {"role": "assistant", "content": "<think>So"}],
        "continue_final_message": True,
    }
    for fields in opened, continued:
        [choice] = chat(server, chat_template=THINKER, **fields, **repeat("a", 2))
        assert (choice["said"], choice["message"]["content"]) == ({"reasoning": "aa"}, None)


def test_a_constraint_starts_after_the_reasoning(server, tokenizer):
    ids = tokenizer.convert_tokens_to_ids(["a", "[/THINK]", "7", "</s>"])
    fields = {"structured_outputs": {"choice": ["7"]}, "allowed_token_ids": ids, "tools": None}
    choices = chat(server, chat_template=MISTRAL + "[THINK]", n=8, **fields)
    assert {choice["message"]["content"] for choice in choices} == {"7"}
    assert any("a" in choice["said"].get("reasoning", "") for choice in choices)
    assert chat(server, chat_template=MISTRAL, **fields)[0]["said"] == {"content": "7"}


def conversation(spell, id="a1B2c3D4e"):
    function = {"name": "get_weather", "arguments": spell(replies.FORECAST)}
    call = {"id": id, "type": "function", "function": function}
    return [
        USER,
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": id, "content": "Rain"},
    ]


def test_prompts_are_those_of_transformers(server, tokenizer, request):
    corpus = request.config.getoption("--templates")
    published = [path.read_text() for path in corpus.glob("*.jinja")] if corpus else []
    for template in [HERMES, *(t for t in published if "tool_calls" in t)]:
        options = {"tools": replies.SIMPLE_TOOLS, "chat_template": template}

        def reference(options=options):
            messages = conversation(dict)
            return tokenizer.apply_chat_template(messages, add_generation_prompt=True, **options)

        # Templates print the date, and midnight may fall between two renderings.
        before = reference()["input_ids"]
        body = {"messages": conversation(json.dumps), "tool_choice": "none", **options}
        ours = server.post("/tokenize", body)["tokens"]
        expected = before if ours == before else reference()["input_ids"]
        assert ours == expected, tokenizer.decode(ours) + tokenizer.decode(expected)


def prompt_of(server, tokenizer, **fields):
    body = {"messages": [USER], "tools": TOOLS, "max_tokens": 1, "return_token_ids": True, **fields}
    return tokenizer.decode(server.post(CHAT, body)["prompt_token_ids"])


def test_another_models_ids_are_shortened_for_mistral(server, tokenizer):
    messages = conversation(json.dumps, "call_of_another_model")
    prompt = prompt_of(server, tokenizer, messages=messages, chat_template=MISTRAL)
    assert re.search(r"\n([0-9A-Za-z]{9})Rain\1\n", prompt), prompt


def test_a_system_message_may_describe_the_tools(server, tokenizer):
    messages = [{"role": "system", "content": "Call weather or now."}, USER]
    assert "weather" in prompt_of(server, tokenizer, messages=messages, chat_template=SILENT)


def test_flags_name_the_formats_and_keep_tools_out(build, model, tokenizer, repeat):
    flags = ["--tool-call-parser=hermes", "--reasoning-parser=none", "--max-tools=2"]
    with serve(build, model, *flags, "--exclude-tools-when-tool-choice-none") as server:
        assert calls_of(chat(server, chat_template=MISTRAL, **repeat(CALL, 1))[0])
        [choice] = chat(server, chat_template=THINKER, **repeat("<think>Hm.</think>", 1))
        assert choice["said"] == {"content": "<think>Hm.</think>"}
        assert "weather" in prompt_of(server, tokenizer)
        assert "weather" not in prompt_of(server, tokenizer, tool_choice="none")
        status, answer = server.request(CHAT, {"messages": [USER], "tools": [*TOOLS, tool("c")]})
        assert (status, "--max-tools" in answer["error"]["message"]) == (400, True)


def test_an_adapters_template_decides_its_format(build, model, favour, tmp_path):
    save_adapter(model, tmp_path, 1)
    (tmp_path / "chat_template.jinja").write_text(MISTRAL)
    with serve(build, model, "--lora-modules", f"own={tmp_path}") as server:
        for name, id_size in ("own", 9), ("", 30):
            [choice] = chat(server, model=name, tool_choice=tool("now"), **favour("[TOOL_CALLS]"))
            assert len(choice["message"]["tool_calls"][0]["id"]) == id_size


@pytest.mark.parametrize(
    ("flag", "known"), [("--tool-call-parser", "llama3_json"), ("--reasoning-parser", "qwen3")]
)
def test_an_unknown_parser_is_refused_with_the_known(build, model, flag, known):
    command = [build / "samewise", "chat", model, flag, "pythonic"]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert done.returncode != 0
    assert re.search(f"{flag}: 'pythonic' is not one of .*{known}", done.stderr)


def calling(*calls):
    return {"messages": [USER, {"role": "assistant", "tool_calls": list(calls)}]}


UNENFORCEABLE = {"properties": {"a": {"type": "string", "pattern": "(a)\\1"}}}
MANY_OBJECTS = json.dumps({"a": [{}] * 100_000})


@pytest.mark.parametrize(
    ("fields", "param", "cause"),
    [
        ({"tools": {}}, "tools", "must be a list"),
        ({"tools": [7]}, "tools", r"tools\[0\].*`function`"),
        ({"tools": [{"type": "custom", "custom": {"name": "a"}}]}, "tools", "'custom'"),
        ({"tools": [tool("a"), tool("a")]}, "tools", r"tools\[1\].*another tool"),
        *[({"tools": [tool(name)]}, "tools", "a name") for name in ("", 'a"', "a\0", "a" * 257)],
        ({"tools": [tool("a", parameters="{}")]}, "tools", "`parameters`"),
        ({"tools": [tool("a", strict="yes")]}, "tools", "`strict`"),
        ({"tools": [tool(f"t{i}") for i in range(1025)]}, "tools", "at most 1024"),
        ({"tools": [tool("a", parameters=UNENFORCEABLE, strict=True)]}, "tools", "'a'.*pattern"),
        ({"chat_template": "{{ tools }}"}, "tools", "--chat-template.*--tool-call-parser.*hermes"),
        ({"chat_template": SILENT}, "tools", "leaves out 'weather'"),
        ({"chat_template": SILENT + "{{ tools[0] }}"}, "tools", "leaves out 'now'"),
        ({"tool_choice": "required", "tools": None}, "tool_choice", "needs `tools`"),
        ({"tool_choice": "any"}, "tool_choice", "none, auto, required"),
        ({"tool_choice": tool("later")}, "tool_choice", "'later'"),
        ({"tool_choice": {"type": "allowed_tools"}}, "tool_choice", "'allowed_tools'"),
        ({"tool_choice": "required", "ignore_eos": True}, "ignore_eos", "`tools`"),
        (calling({}), "messages", r"messages\[1\].*tool_calls\[0\]"),
        *[(calling(tool("a", arguments=a)), "messages", "`arguments`") for a in ("{", "[]", 7)],
        (calling(*[tool("a", arguments=MANY_OBJECTS)] * 2), "messages", "--max-json-values"),
        ({**calling(tool("a")), "chat_template": SILENT}, "messages", "leave out tool_calls"),
        ({"functions": [{"name": "a"}]}, "functions", "not supported"),
        ({"thinking_token_budget": 9}, "thinking_token_budget", "not supported"),
    ],
)
def test_refusals(server, fields, param, cause):
    status, answer = server.request(CHAT, {"messages": [USER], "tools": TOOLS, **fields})
    assert status == (413 if "json-values" in cause else 400)
    assert answer["error"]["param"] == param
    assert re.search(cause, answer["error"]["message"])


def test_a_batch_gives_the_servers_calls(build, model, server, repeat, tmp_path):
    body = {"messages": [USER], "tools": TOOLS, "seed": 1, **repeat(CALL, 2)}
    line = {"custom_id": "a", "method": "POST", "url": CHAT, "body": body}
    (tmp_path / "in").write_text(json.dumps(line))
    command = [
        build / "samewise",
        "run-batch",
        model,
        "-i",
        tmp_path / "in",
        "-o",
        tmp_path / "out",
    ]
    subprocess.run(command, check=True, capture_output=True)
    answer = json.loads((tmp_path / "out").read_text())["response"]["body"]
    assert answer["choices"] == server.post(CHAT, body)["choices"]


def test_the_terminal_shows_a_thought_whose_markers_are_special(build, model, tmp_path):
    """Among a thousand tokens of a model that knows nothing, there will be such a marker."""
    command = [build / "samewise", "chat", model, "--chat-template", MISTRAL, "--seed=1"]
    command += ["--temperature=2", "--override-generation-config", '{"max_new_tokens": 400}']
    lines = "the fox\n/clear\n" * 20
    done = subprocess.run(command, input=lines, capture_output=True, text=True, check=True)
    assert "[/THINK]" in done.stdout
    assert "[ARGS]" not in done.stdout
