"""Masks over Qwen2's 151,000 tokens, against llguidance's."""

import json
import random

import numpy as np
import pytest
from llguidance import LLMatcher, LLTokenizer, TokenizerWrapper

from text.grammar.driver import tokens_in

pytestmark = pytest.mark.slow

EVERY_TOKENIZATION = '%llguidance {"no_forcing": true}\n'
ANY = r'(?:[^"\\\x00-\x1f]|\\["\\bfnrt]|\\u00(?:[01][0-9a-fA-F]|22|5[cC]))'
TEXT = 'The "naïve" café, 東京 😀\nand <b>a_long_name</b> at 12:30; then some more words follow.'


def string(characters):
    return ["sequence", ["text", '"'], ["json", characters], ["text", '", ']]


def quoted(text):
    return json.dumps(text, ensure_ascii=False) + ", "


def whole(pattern, text):
    return ["whole", pattern], f"start: /{pattern}/", text


CASES = {
    "string": (string(["whole", "(?s).*"]), f'start: /"{ANY}*", /', quoted(TEXT)),
    "counted string": (
        string(["whole", f"(?s).{{5,{len(TEXT)}}}"]),
        f'start: /"{ANY}{{5,{len(TEXT)}}}", /',
        quoted(TEXT),
    ),
    "any key but": (
        string(["except", ["whole", "(?s).*"], ["whole", "name|names|é"]]),
        f'start: KEY\nKEY: /"{ANY}*", / & ~/"(name|names|é)", /',
        quoted("namesake"),
    ),
    "search with a length": (
        string(["both", ["within", "words"], ["whole", f"(?s).{{0,{len(TEXT)}}}"]]),
        f'start: S\nS: /"{ANY}{{0,{len(TEXT)}}}", / & /(?s).*words.*/',
        quoted(TEXT),
    ),
    "words": whole("[A-Za-z ]{1,40}[0-9]+", "Some words that fill forty letters or so1"),
    "no at sign": whole("[^@]{2,50}@[a-z]+", "naïve 東京 and so on, and so forth@example"),
    "two lengths": whole("[a-z]{0,6}-|[a-zA-Z]{0,12}[+]", "abcdEfghijkl+"),
    "letters after the count": whole("[a-z]{0,9}[A-Z][a-z]*", "somewordsMore"),
    "nested": (
        ["ebnf", 'root ::= "[" (root (", " root)*)? "]" | "\\"" [^"]* "\\"" | [0-9]+'],
        'start: v\nv: "[" (v (", " v)*)? "]" | /"[^"]*"/ | /[0-9]+/',
        '[[["a b", 12], []], "東京"]',
    ),
}


class Vocabulary:
    """As llguidance takes it."""

    def __init__(self, probe):
        size = 1 + max(probe.added.values())
        self.tokens = [probe.tokens.get(i, b"") for i in range(size)]
        self.eos_token_id = probe.added["<|endoftext|>"]
        self.bos_token_id = None
        self.ids = probe.ids

    def __call__(self, text):
        return [self.ids[bytes([byte])] for byte in text]


@pytest.fixture(scope="module")
def vocabulary(qwen):
    return LLTokenizer(TokenizerWrapper(Vocabulary(qwen)))


@pytest.mark.parametrize("name", CASES)
def test_masks_are_those_of_llguidance(qwen, vocabulary, name):
    phrase, lark, text = CASES[name]
    ours, theirs = qwen.compile(phrase), LLMatcher(vocabulary, EVERY_TOKENIZATION + lark)
    rng, rest = random.Random(name), text.encode()
    while rest:
        expected = np.frombuffer(theirs.compute_bitmask(), np.uint8)
        found = np.frombuffer(bytes.fromhex(ours.ask("mask")), np.uint8)[: len(expected)]
        assert not theirs.is_error(), theirs.get_error()
        differing = tokens_in(found ^ expected) - {vocabulary.eos_token}
        assert not [qwen.tokens.get(token) for token in differing], rest

        piece = rng.choice([rest[:size] for size in range(1, 9) if rest[:size] in qwen.ids])
        assert ours.advance(qwen.ids[piece]) and theirs.consume_token(qwen.ids[piece])
        rest = rest.removeprefix(piece)
    assert ours.can_end()
