"""Seeds for the parsers of text. Most are the cases of those parsers' own tests."""

import json

import tiny
from fuzz.parts import joined
from text.grammar import test_ebnf, test_regex
from text.grammar.driver import tokenizer_of
from text.reply import replies
from text.schema import test_formats, test_keywords
from text.schema.generator import Generator
from text.template import test_language


def jinja(fixtures):
    variables = test_language.VARIABLES | {"messages": test_language.MESSAGES}
    for source in [*test_language.GOOD, *test_language.BAD, tiny.CHAT_TEMPLATE]:
        yield joined(source, {name: value for name, value in variables.items() if name in source})


def save_vocabulary(folder):
    """Bytes, and some tokens that span several rules or cut a character."""
    texts = [
        "ab",
        "abc",
        "aaaaaaaa",
        '{"',
        '":',
        '",',
        '"}',
        '"]',
        "true",
        "null",
        "12",
        "\\u",
        "é",
    ]
    pieces = [*(text.encode() for text in texts), "日本".encode()[:4], "日本".encode()[4:]]
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer_of(pieces, specials=["<end>"])))


def grammar(fixtures):
    save_vocabulary(fixtures)
    patterns = [*test_regex.CASES, r"\p{Lu}\P{L}\u{1F600}\x{e9}\cJ[\ud83d\ude00-\ud83d\ude4f]"]
    for number, pattern in enumerate(patterns):
        yield f"0{pattern}".encode()
        yield f"{1 + number % 2}{pattern}".encode()
    for source, _, _ in test_ebnf.CASES:
        yield f"3{source}".encode()


def schema(fixtures):
    save_vocabulary(fixtures)
    formats = [{"type": "string", "format": name} for name in test_formats.SAMPLES]
    generated = [Generator(seed).document() for seed in range(60)]
    for document in [*test_keywords.SCHEMAS, *test_keywords.REFERENCES, *formats, *generated]:
        yield joined(json.dumps(document))


def reply(fixtures):
    for form in replies.FORMATS.values():
        for calls in replies.ONE_CALL, replies.THREE_CALLS[:2]:
            for text in form.write(calls), f"<think>\nSo.\n</think>\n\nWell {form.write(calls)}.":
                yield joined(text, form.template, replies.TOOLS)
    yield joined("[THINK]So.[/THINK] Well.", "[THINK]")
