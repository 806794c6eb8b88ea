"""What reaches the model: chat templates and their options, and truncation."""

import json
import subprocess

import pytest
from transformers import AutoTokenizer

import tiny
from serving import Server

COMPLETIONS, CHAT = "/v1/completions", "/v1/chat/completions"
MESSAGES = [{"role": "user", "content": "the fox"}, {"role": "assistant", "content": "jumps "}]
TEMPLATE = """\
{{ bos_token }}{{ mood }} {{ place }} {{ enable_thinking }} {{ reasoning_effort }}
{% for document in documents or [] %}{{ document.text }}{% endfor %}
{% for message in messages %}
{{ message.content | trim if trims else message.content }}{{ eos_token }}
{% endfor %}
{% if add_generation_prompt %}go:{% endif %}
"""


@pytest.fixture(scope="module")
def tokenizer(chat_model):
    return AutoTokenizer.from_pretrained(chat_model, truncation_side="left")


@pytest.fixture(scope="module")
def custom(build, chat_model):
    flags = [
        *("--chat-template", TEMPLATE, "--trust-request-chat-template", "--response-role=bot"),
        *("--default-chat-template-kwargs", '{"mood": "calm", "place": "home"}'),
    ]
    with Server(build, chat_model, *flags) as running:
        yield running


def chat(server, **fields):
    return server.post(
        CHAT, {"messages": MESSAGES, "max_tokens": 4, "seed": 0, "return_token_ids": True, **fields}
    )


def rendered(tokenizer, **options):
    options = {"chat_template": TEMPLATE, "add_generation_prompt": True, **options}
    return tokenizer.apply_chat_template(MESSAGES, **options)["input_ids"]


def test_a_requests_variables_override_the_servers(custom, tokenizer):
    documents = [{"title": "a", "text": "lazy dog"}]
    kwargs = {"place": "away", "mood": None}
    answer = chat(custom, chat_template_kwargs=kwargs, documents=documents, reasoning_effort="low")
    assert answer["prompt_token_ids"] == rendered(
        tokenizer,
        mood="calm",
        place="away",
        documents=documents,
        reasoning_effort="low",
        enable_thinking=True,
    )
    assert answer["choices"][0]["message"]["role"] == "bot"


@pytest.mark.parametrize("trims", [False, True])
def test_the_final_message_is_continued_as_by_transformers(custom, tokenizer, trims):
    options = {"continue_final_message": True, "add_generation_prompt": False}
    answer = chat(custom, chat_template_kwargs={"trims": trims}, **options)
    assert answer["prompt_token_ids"] == rendered(
        tokenizer, mood="calm", place="home", trims=trims, **options
    )

    echoed = chat(custom, chat_template_kwargs={"trims": trims}, echo=True, **options)
    message = echoed["choices"][0]["message"]
    assert message["role"] == "assistant"
    assert message["content"] == "jumps " + answer["choices"][0]["message"]["content"]


def test_a_trusted_request_may_bring_a_template(custom, tokenizer):
    parts = "{% for m in messages %}{% for p in m.content %}{{ p.text }};{% endfor %}{% endfor %}"
    answer = chat(custom, chat_template=parts, continue_final_message=True)
    assert tokenizer.decode(answer["prompt_token_ids"]) == "the fox;jumps "

    for fields, cause in [
        ({"chat_template": "{% if %}"}, "line 1"),
        ({"chat_template": "tools.jinja"}, "not a template's name or path"),
        ({"chat_template": "{{ 1 }}", "continue_final_message": True}, "cannot be continued"),
    ]:
        status, body = custom.request(CHAT, {"messages": MESSAGES, **fields})
        assert status == 400
        assert cause in body["error"]["message"]


def test_a_developer_is_the_system_unless_the_template_knows_better(custom, tokenizer):
    def prompt(
        messages, template="{% for m in messages %}{{ m.role }}={{ m.content }};{% endfor %}"
    ):
        messages = [{"role": role, "content": text} for role, text in messages]
        return tokenizer.decode(
            chat(custom, messages=messages, chat_template=template)["prompt_token_ids"]
        )

    assert prompt([("developer", "a"), ("user", "b")]) == "system=a;user=b;"
    assert prompt([("system", "a"), ("user", "b"), ("developer", "c")]) == "system=a\n\nc;user=b;"
    assert prompt([("user", "b"), ("system", "c")]) == "user=b;system=c;"
    assert prompt([("developer", "a")], "{{ messages[0].role == 'developer' }}") == "True"


def test_the_content_format_can_be_forced(build, chat_model, tokenizer):
    flags = [
        "--chat-template={{ messages[0].content[0].text }}",
        "--chat-template-content-format=openai",
    ]
    with Server(build, chat_model, *flags) as server:
        assert tokenizer.decode(chat(server)["prompt_token_ids"]) == "the fox"


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + TEMPLATE,
        TEMPLATE.replace("\n", "\r\n"),
        f"\n\n{TEMPLATE}\n\n\n",
        TEMPLATE.rstrip(),
    ],
    ids=["byte-order mark", "CRLF", "blank lines", "no last newline"],
)
def test_a_template_file_as_people_save_it(build, chat_model, tokenizer, tmp_path, saved):
    (tmp_path / "own.jinja").write_bytes(saved.encode())
    with Server(build, chat_model, "--chat-template", tmp_path / "own.jinja") as server:
        assert chat(server)["prompt_token_ids"] == rendered(tokenizer)


def test_a_template_may_come_wrapped_in_json(build, chat_model, tokenizer, tmp_path):
    (tmp_path / "own.json").write_text(json.dumps({"chat_template": TEMPLATE}))
    with Server(build, chat_model, "--chat-template", tmp_path / "own.json") as server:
        assert chat(server)["prompt_token_ids"] == rendered(tokenizer)


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("gone.jinja", "No such file"),
        ("{% if %}", "line 1"),
        ("${UNSET}", "never reads `messages`"),
    ],
)
def test_a_bad_template_option_stops_the_start(build, chat_model, option, cause):
    command = [build / "samewise", "serve", chat_model, "--port=0", "--chat-template", option]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert result.returncode == 1
    assert "--chat-template" in result.stderr
    assert cause in result.stderr


def test_truncation(server, tokenizer):
    def kept(prompt, **fields):
        request = {"prompt": prompt, "max_tokens": 4, "return_token_ids": True, **fields}
        return server.post(COMPLETIONS, request)["choices"][0]["prompt_token_ids"]

    text = "the quick brown fox 访 " * 5000
    ids = tokenizer.encode(text)
    assert kept(text, truncate_prompt_tokens=9) == tokenizer.encode(
        text, truncation=True, max_length=9
    )
    assert kept(text, truncate_prompt_tokens=9, truncation_side="left") == ids[-9:]
    assert kept(text, truncate_prompt_tokens=9, truncation_side="right") == ids[:9]
    assert kept(ids, truncate_prompt_tokens=-1) == ids[-(tiny.CONTEXT - 4) :]
    assert kept(ids[:5], truncate_prompt_tokens=9) == ids[:5]


def test_the_tokenizer_may_come_from_another_folder(build, chat_model, server, tmp_path):
    with Server(build, tiny.save(tmp_path, "llama"), "--tokenizer", chat_model) as other:
        assert chat(other)["choices"] == chat(server)["choices"]
