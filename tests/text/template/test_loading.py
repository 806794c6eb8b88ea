"""Which template and special tokens a model's folder gives, and what the template is given."""

import json

import pytest
from tokenizers import Tokenizer, models
from transformers import AutoTokenizer

USER = {"role": "user", "content": "Hi"}
TOOL = {"type": "function", "function": {"name": "now"}}
CASES = [{"messages": [USER]}, {"messages": [USER], "tools": [TOOL]}]
CONFIG, MAP = "tokenizer_config.json", "special_tokens_map.json"
JINJA, TOOL_JINJA = "chat_template.jinja", "additional_chat_templates/tool_use.jinja"


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(content if isinstance(content, str) else json.dumps(content))


def named(*names):
    return {"chat_template": [{"name": name, "template": name} for name in names]}


@pytest.mark.parametrize(
    "files, prompts",
    [
        ({}, [None, None]),
        ({CONFIG: {"chat_template": None}}, [None, None]),
        ({CONFIG: {"chat_template": "inline"}}, ["inline", "inline"]),
        ({CONFIG: named("rag", "tool_use", "default")}, ["default", "tool_use"]),
        ({CONFIG: named("default", "rag")}, ["default", "default"]),
        ({CONFIG: named("tool_use")}, [None, "tool_use"]),
        ({CONFIG: {"chat_template": {"default": "a", "tool_use": "b"}}}, ["a", "b"]),
        ({CONFIG: named("default", "tool_use"), JINJA: "file"}, ["file", "file"]),
        ({JINJA: "file", TOOL_JINJA: "tools"}, ["file", "tools"]),
    ],
)
def test_chooses_the_template_that_transformers_does(folder, compare, files, prompts):
    write(folder, files)
    assert [reply.get("prompt") for reply in compare(folder, CASES)] == prompts


def test_a_processors_template_comes_before_the_tokenizers(folder, render):
    write(folder, {CONFIG: named("default"), "chat_template.json": {"chat_template": "processor"}})
    assert render(folder, CASES[0])["prompt"] == "processor"


OLD_TOKENS = {"bos_token": "<old>", "eos_token": {"content": "</old>"}, "pad_token": "<pad>"}


@pytest.mark.parametrize(
    "files, prompt",
    [
        ({CONFIG: {"bos_token": "<s>", "eos_token": None, "add_bos_token": True}}, "<s>|||"),
        ({CONFIG: {"eos_token": {"__type": "AddedToken", "content": "</s>"}}}, "|</s>||"),
        ({CONFIG: {"image_token": "<i>", "model_max_length": 10**30}}, "|||<i>"),
        ({CONFIG: {"extra_special_tokens": {"image_token": "<i>"}}}, "|||<i>"),
        ({CONFIG: {"bos_token": "<s>"}, MAP: OLD_TOKENS}, "<old>|</old>|<pad>|"),
        ({CONFIG: {"bos_token": "<s>"}, MAP: {"bos_token": None}}, "|||"),
        ({CONFIG: {"bos_token": "<s>", "added_tokens_decoder": {}}, MAP: OLD_TOKENS}, "<s>|||"),
    ],
)
def test_finds_the_special_tokens_that_transformers_does(folder, compare, files, prompt):
    source = "{{ bos_token }}|{{ eos_token }}|{{ pad_token }}|{{ image_token }}{{ add_bos_token }}"
    write(folder, {**files, JINJA: source})
    assert compare(folder, CASES)[0]["prompt"] == prompt


@pytest.mark.parametrize(
    "files",
    [
        *({"config.json": {"model_type": name}} for name in ["gpt2", "mpt", "qwen3", "gemma2"]),
        {"config.json": {"model_type": "llama"}, CONFIG: {}},
        {"config.json": {"model_type": "gpt2"}, CONFIG: {"bos_token": None, "eos_token": "?"}},
        {CONFIG: {"tokenizer_class": "LlamaTokenizerFast"}, MAP: {"bos_token": "?"}},
    ],
    ids=str,
)
def test_a_class_has_special_tokens_of_its_own(folder, render, files):
    Tokenizer(models.BPE({"?": 0}, [])).save(str(folder / "tokenizer.json"))
    source = "|".join(f"{{{{ {name}_token }}}}" for name in ["bos", "eos", "unk", "pad", "mask"])
    write(folder, {**files, JINJA: source})
    expected = AutoTokenizer.from_pretrained(folder).apply_chat_template([USER], tokenize=False)
    assert render(folder, CASES[0])["prompt"] == expected


def test_the_template_is_given_what_transformers_gives_it(folder, compare):
    source = "{{ messages, tools, documents, add_generation_prompt, bos_token, extra }}"
    write(folder, {CONFIG: {"bos_token": "<s>"}, JINJA: source})
    cases = [
        {"messages": [{"role": "assistant", "content": None, "tool_calls": [{"id": None}]}]},
        {"messages": [{**USER, "reasoning": "a"}, {**USER, "thinking": "b", "reasoning": "c"}]},
        {"messages": [{"reasoning_content": "a", **USER, "thinking": "b"}]},
        {"messages": [USER], "bos_token": "mine", "extra": [1, 2.0], "add_generation_prompt": True},
        {"messages": []},
        {"messages": ["Hi"]},
    ]
    assert ["prompt" in reply for reply in compare(folder, cases)] == [True] * 4 + [False] * 2


@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_byte_order_mark_or_other_line_ends_change_nothing(folder, render, mark, newline):
    source = "{% if true %}\né {{ bos_token }}\n{{ 'a\nb' }}\n  {% endif %}\nend\n"
    config = '{\n"bos_token": "<s>"\n}\n'
    for name, text in [(JINJA, source), (CONFIG, config)]:
        (folder / name).write_text(mark + text, newline=newline)
    assert render(folder, CASES[0])["prompt"] == "é <s>\na\nb\nend"


@pytest.mark.parametrize(
    "name, content, cause",
    [
        (CONFIG, b'{"chat_template": "a', "tokenizer_config.json: not valid JSON"),
        (CONFIG, b'{"chat_template": 1}', "tokenizer_config.json: chat_template must be"),
        (CONFIG, b'{"chat_template": ["a"]}', "tokenizer_config.json: chat_template must be"),
        (CONFIG, b"{}", "no default chat template"),
        (MAP, b"[]", "special_tokens_map.json: expected a JSON object"),
        (JINJA, "a\né".encode("latin-1"), "line 2: the template is not UTF-8"),
        (JINJA, "a".encode("utf-16"), "line 1: the template is not UTF-8"),
        (JINJA, b"a\n{% if %}", "cannot be used: line 2: expected an expression"),
    ],
)
def test_a_bad_file_is_an_error_that_names_the_cause(folder, render, name, content, cause):
    (folder / name).write_bytes(content)
    assert cause in render(folder, CASES[0])["error"]


@pytest.mark.parametrize(
    "body, takes_parts",
    [
        ("{{ message.content }}", False),
        ("{% for call in message.tool_calls %}{% endfor %}", False),
        ("{% for line in message.content.split() %}{% endfor %}", False),
        ("{% for part in message.content %}{% endfor %}", True),
        ("{% for part in message['content'][1:] | select %}{% endfor %}", True),
        ("{% macro show(content) %}{% for part in content %}{% endfor %}{% endmacro %}", True),
    ],
)
def test_a_template_takes_parts_if_it_loops_over_content(folder, render, body, takes_parts):
    write(folder, {JINJA: "{% for message in messages %}" + body + "{% endfor %}"})
    assert render(folder, CASES[0])["takes_parts"] == takes_parts
