"""Markers, free text, JSON's escapes, and the sizes of vocabularies."""

import itertools
import json
import random

import pytest

from text.grammar.driver import Matcher, launch, tokenizer_of


def test_only_a_marker_admits_its_special_token(small):
    end, other = small.added["<end>"], small.added["<other>"]
    for phrase in [["whole", "(?s).*"], ["text", "<end>"], ["without", "x"]]:
        matcher = small.compile(phrase)
        assert not matcher.mask() & {end, other}
        assert not matcher.advance(end)

    marked = ["sequence", ["marker", "<end>"], ["marker", "<call>"]]
    assert small.accepted(marked, ["<end><call>", "<end>"]) == ["<end><call>"]
    matcher = Matcher(small)
    assert matcher.mask() == {end, small.ids[b"<"], small.ids[b"<e"]}
    assert not matcher.advance(other)
    assert matcher.advance(end, small.added["<call>"]) and matcher.can_end()


@pytest.mark.parametrize("text", ["<end>", "a", "aab", "abab", "é", "日日", "\n"])
def test_free_text_has_any_bytes_but_the_text(small, text):
    rng, avoided = random.Random(text), text.encode()
    matcher, data = small.compile(["without", text]), b""
    for _ in range(40):
        expected = {i for i, token in small.tokens.items() if avoided not in data + token}
        assert matcher.mask() == expected and matcher.can_end()
        byte = rng.choice([byte for byte in [*avoided * 3, 0xFF] if byte in expected])
        assert matcher.advance(byte)
        data += bytes([byte])


def test_a_token_may_span_free_text_and_the_marker_that_ends_it(small):
    matcher = small.compile(["sequence", ["without", "<end>"], ["marker", "<end>"], ["text", "a"]])
    assert {small.ids[b"a<end>"], small.ids[b"<end>a"], small.added["<end>"]} <= matcher.mask()
    assert matcher.advance(small.ids[b"<e"], small.ids[b"nd>"])
    assert matcher.mask() == {ord("a")}


@pytest.mark.parametrize(
    ("characters", "admits"),
    [
        (["whole", "(?s).{2}"], lambda text: len(text) == 2),
        (["text", '"\n'], lambda text: text == '"\n'),
        (["except", ["whole", "(?s).+"], ["within", "\n"]], lambda text: text and "\n" not in text),
    ],
)
def test_escaped_texts_are_those_that_json_reads_back(small, characters, admits):
    spellings = ["", "a", "日", '"', "\n", "\\", r"\"", r"\\", r"\n", r"\t", r"\x"]
    spellings += [r"\u000a", r"\u000A", r"\u001f", r"\u0022", r"\u005C", r"\u00"]
    texts = [first + second for first, second in itertools.product(spellings, repeat=2)]

    def is_valid(text):
        try:
            return admits(json.loads(f'"{text}"'))
        except ValueError:
            return False

    assert small.accepted(["json", characters], texts) == list(filter(is_valid, texts))


def test_a_large_choice_has_just_its_parts(small):
    rng = random.Random(0)
    texts = ["".join(rng.choices("abé", k=rng.randint(0, 7))) for _ in range(600)]
    parts = [["sequence", ["text", text[:2]], ["text", text[2:]]] for text in texts[:300]]
    assert small.accepted(["choice", *parts], texts) == [t for t in texts if t in texts[:300]]


def test_lengths_that_a_pattern_cannot_have_are_no_way_out(small):
    pairs = ["whole", "(ab)*|c{51}|b{3}a*"]
    matcher = small.compile(["both", pairs, ["whole", "(?s).{4999}"]])
    assert matcher.mask() & set(range(256)) == {ord("b")}
    assert matcher.read("bbb" + "a" * 4995) and matcher.mask() == {ord("a")}


@pytest.mark.parametrize("size", [100, 258, 1000])
def test_a_models_vocabulary_may_be_smaller_or_larger_than_its_tokenizers(build, tmp_path, size):
    with launch(build, tmp_path, tokenizer_of([b"ab", b"ba", b"aa"]), size) as probe:
        matcher = probe.compile(["without", "x"])
        expected = set(range(min(size, 259))) - {ord("x")}
        assert matcher.mask() == set(matcher.ask("takes")) == expected


def test_tokens_with_the_same_bytes_are_permitted_together(small):
    twins = {i for i, token in small.tokens.items() if token == "日日".encode()}
    assert len(twins) == 2
    assert twins <= small.compile(["text", "日日"]).mask()
