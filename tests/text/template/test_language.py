"""The Jinja language as transformers sets it up, one small template at a time."""

from pathlib import Path

import pytest
from transformers.utils.chat_template_utils import render_jinja_template

VARIABLES = {
    "text": " Grüße, liebe  世界 🌍\n",
    "numbers": [3, 1, 2, 1, 5],
    "person": {"name": "Zoë", "age": 30, "tags": ["a", None], "height": 1.7},
    "people": [
        {"name": "bo", "age": 30, "pet": {"kind": "cat"}},
        {"name": "Cy", "age": 4},
        {"name": "Al", "age": 30},
    ],
}
MESSAGES = [{"role": "user", "content": "Hi"}]


def templates(text):
    lines = [line for line in text.split("\n") if line and not line.startswith("#")]
    return [f"{{{{{line[1:]} }}}}" if line[0] == "=" else line.replace("⏎", "\n") for line in lines]


GOOD, BAD = map(templates, Path(__file__).with_name("cases.txt").read_text().split("\n# Errors\n"))


def reference(source):
    return render_jinja_template([MESSAGES], chat_template=source, **VARIABLES)[0][0]


@pytest.fixture
def ours(render, tmp_path):
    def ours(source):
        (tmp_path / "chat_template.jinja").write_text(source)
        return render(tmp_path, {"messages": MESSAGES, **VARIABLES})

    return ours


@pytest.mark.parametrize("source", GOOD)
def test_renders_as_jinja2_does(ours, source):
    before, reply, after = reference(source), ours(source), reference(source)  # around midnight
    assert reply.get("prompt", reply) in (before, after)


@pytest.mark.parametrize("source", BAD)
def test_fails_where_jinja2_does(ours, source):
    with pytest.raises(Exception):  # noqa: B017 (a template can raise any of Python's errors)
        reference(source)
    reply = ours(source)
    assert "line 1: " in reply["error"]
    assert not reply["unsupported"]


@pytest.mark.parametrize(
    "source, named",
    [
        ("{{ text | wordwrap }}", "'wordwrap'"),
        ("{{ text.zfill(3) }}", "'zfill'"),
        ("{{ joiner()() }}", "'joiner'"),
        ("{{ range(*[1]) | list }}", "*"),
        ("{{ 2 ** 64 }}", "over 64 bits"),
        ("{{ '%x' % 1 }}", "'%x'"),
        ("{{ '{:3}'.format(1) }}", "'format'"),
        ("{{ numbers | select }}", "'generator'"),
        ("{{ range(3) }}", "'range'"),
        ("{{ strftime_now('%f') }}", "%f"),
        ("{% for x in [] recursive %}{% endfor %}", "recursive"),
        ("{% block a %}{% endblock %}", "'block'"),
    ],
)
def test_what_is_not_implemented_is_named_with_its_line(ours, source, named):
    reference(source)
    reply = ours("one\n{# two #}\n" + source)
    assert reply["unsupported"]
    assert "line 3: unsupported: " in reply["error"]
    assert named in reply["error"]


def test_an_error_gives_the_templates_own_words_and_line(ours):
    source = "{% macro f() %}\n{{ 1 +\nraise_exception('Roles ' ~ 2) }}{% endmacro %}\n{{ f() }}"
    assert ours(source)["error"] == "chat template: line 3: Roles 2"
