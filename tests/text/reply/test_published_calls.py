"""What published chat templates write for an assistant's calls is parsed, and admitted."""

from text.reply.replies import ONE_CALL, SIMPLE_TOOLS, THREE_CALLS, loaded

KNOWN = ("Qwen2.5-7B", "QwQ", "Qwen3", "Hermes", "Bielik", "meta-llama", "Mistral", "DeepSeek")
ENDS = ("<|im_end|>", "<|eot_id|>", "</s>", "<｜end▁of▁sentence｜>")
STARTS = ("<|im_start|>assistant\n", "<|end_header_id|>\n\n", "[/INST]", "<｜Assistant｜>")


def pytest_generate_tests(metafunc):
    corpus = metafunc.config.getoption("--templates")
    examples = metafunc.config.rootpath / "examples"
    paths = [*examples.glob("*.jinja"), *(sorted(corpus.glob("*.jinja")) if corpus else [])]
    metafunc.parametrize("path", paths, ids=lambda path: path.stem)


def written(template, calls):
    """The assistant's turn, as transformers renders it."""
    from transformers.utils.chat_template_utils import render_jinja_template

    functions = [{"name": name, "arguments": arguments} for name, arguments in calls]
    tool_calls = [{"id": "a1B2c3D4e", "type": "function", "function": f} for f in functions]
    answer = {"role": "assistant", "content": "", "tool_calls": tool_calls}
    [text], _ = render_jinja_template(
        [[{"role": "user", "content": "QUESTION"}, answer]],
        tools=SIMPLE_TOOLS,
        chat_template=template,
        bos_token="<s>",
        eos_token="</s>",
    )
    text = text.partition("QUESTION")[2]
    text = next(text.partition(start)[2] for start in STARTS if start in text)
    return next(text.partition(end)[0] for end in ENDS if end in text)


def test_a_templates_own_calls(path, parse, follow):
    template = path.read_text()
    is_known = path.parent.name == "examples" or any(name in path.name for name in KNOWN)
    assert (parse(template, "") is not None) == is_known
    if not is_known:
        return

    thought = "possible" if "</think>" in template else "none"
    for calls in [ONE_CALL] if "meta-llama" in path.name else [ONE_CALL, THREE_CALLS]:
        text = written(template, calls)
        reply = parse(template, text, thought=thought)
        assert (reply["reasoning"], reply["content"], loaded(reply)) == ("", "", calls)
        assert follow(template, text.lstrip(), thought=thought)["accepted"] == [True], text
