"""The probe that renders with our interpreter, and a tokenizer that renders with transformers."""

import json
import subprocess

import pytest


@pytest.fixture(scope="session")
def render(build):
    """Gives {"prompt", "takes_parts"} or {"error", "unsupported"} for a folder's template."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([build / "tests/probe_template"], **pipes) as probe:

        def render(folder, variables):
            request = {"folder": str(folder), "variables": variables}
            print(json.dumps(request), file=probe.stdin, flush=True)
            return json.loads(probe.stdout.readline())

        yield render
    assert probe.returncode == 0


@pytest.fixture
def folder(tmp_path):
    """The least that transformers takes for a model's tokenizer."""
    from tokenizers import Tokenizer, models

    Tokenizer(models.WordLevel({"?": 0}, unk_token="?")).save(str(tmp_path / "tokenizer.json"))
    return tmp_path


@pytest.fixture(scope="session")
def compare(render):
    """Checks that a folder gives transformers' prompt, or fails as it does. Returns our replies."""
    from transformers import PreTrainedTokenizerFast

    def reference(tokenizer, variables):
        options = {name: value for name, value in variables.items() if name != "messages"}
        try:
            return tokenizer.apply_chat_template(variables["messages"], tokenize=False, **options)
        except Exception:
            return None

    def compare(folder, cases):
        tokenizer = PreTrainedTokenizerFast.from_pretrained(folder)
        replies = []
        for variables in cases:
            # Templates print the date, and midnight may fall between two renderings.
            before = reference(tokenizer, variables)
            reply = render(folder, variables)
            expected = before if before == reply.get("prompt") else reference(tokenizer, variables)
            assert reply.get("prompt") == expected, (reply.get("error"), variables)
            assert not reply.get("unsupported"), reply["error"]
            replies.append(reply)
        return replies

    return compare
