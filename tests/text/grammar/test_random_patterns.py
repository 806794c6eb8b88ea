"""Masks of random patterns, against the partial matches of the `regex` package and against `re`."""

import codecs
import itertools
import random
import re

import pytest
import regex

from text.grammar.driver import Refusal

# One character of each kind that the patterns can tell apart, under each incomplete UTF-8 prefix.
SETS = ["a", "b", "c", "[ab]", "[^a]", "[b-é]", "é", "日", "[日😀]", '[^"\\\\]', "[ -~]", "\\n"]
QUANTIFIERS = ["*", "+", "?", "{2}", "{0,3}", "{2,}", "{1,4}", "*?", "{0,35}"]


def random_pattern(rng, depth, sets=SETS, assertions=()):
    def part():
        return random_pattern(rng, depth - 1, sets, assertions)

    if depth == 0 or rng.random() < 0.15:
        return rng.choice(sets)
    kind = rng.random()
    if kind < 0.2 and assertions:
        return rng.choice(assertions).replace("_", part())
    if kind < 0.5:
        return "".join(part() for _ in range(rng.randint(2, 3)))
    if kind < 0.75:
        return f"(?:{part()}|{part() if rng.random() < 0.9 else ''})"
    return f"(?:{part()}){rng.choice(QUANTIFIERS)}"


def completions(data):
    """The text, once for each kind of character that its last bytes may be the start of."""
    decoder = codecs.getincrementaldecoder("utf-8")()
    try:
        text = decoder.decode(data)
    except UnicodeDecodeError:
        return []
    held = decoder.getstate()[0]
    if not held:
        return [text]
    samples = [sample.encode() for sample in "é日😀"]
    samples += [
        held + bytes(t) for n in (1, 2, 3) for t in itertools.product(b"\x80\xbf", repeat=n)
    ]
    whole = [sample.decode(errors="ignore") for sample in samples if sample.startswith(held)]
    return [text + last for last in set(whole) if len(last) == 1 and last.encode().startswith(held)]


def walk(probe, matcher, rng, can_begin, is_whole, steps=5):
    """Compares every mask along a random way. The references take bytes."""
    data = b""
    for _ in range(steps):
        expected = {i for i, token in probe.tokens.items() if can_begin(data + token)}
        assert matcher.mask() == expected == set(matcher.ask("takes")), data
        assert matcher.can_end() == is_whole(data), data
        choices = [i for i in sorted(expected) if len(probe.tokens[i]) < 8]
        if not choices:
            return
        token = rng.choice(choices[-40:] if rng.random() < 0.8 else choices)
        assert matcher.advance(token)
        data += probe.tokens[token]


@pytest.mark.parametrize("seed", range(100))
def test_a_mask_has_the_tokens_after_which_a_pattern_matches_partly(small, seed):
    rng = random.Random(seed)
    pattern = random_pattern(rng, 2 + seed % 2).replace("*?", "*")  # partial matches of lazy loops
    reference = regex.compile(pattern)  # are not exact in the reference

    def can_begin(data):
        return any(reference.fullmatch(text, partial=True) for text in completions(data))

    def is_whole(data):
        return (
            bool(reference.fullmatch(data.decode(errors="replace")))
            and data.decode(errors="ignore").encode() == data
        )

    walk(small, small.compile(["whole", pattern]), rng, can_begin, is_whole)


TEXTS = ["".join(text) for size in range(7) for text in itertools.product("abc", repeat=size)]
LETTERS = ["a", "b", "c", "[ab]", "[^a]"]
ASSERTIONS = ["^_", "_$", "(?:^|_)", "(?:_|$)", "(?=_)", "(?!_)", "(?!^_)", "(?=_$)"]


@pytest.mark.parametrize("seed", range(300))
def test_anchors_and_look_aheads_mean_what_they_do_in_python(small, seed):
    rng = random.Random(seed)
    pattern = random_pattern(rng, 3, LETTERS, ASSERTIONS).replace("35", "5")
    texts = TEXTS[:121] + rng.sample(TEXTS, 30)
    for name, reference in [("whole", re.fullmatch), ("within", re.search)]:
        try:
            verdicts = small.ask("matches", [name, pattern], texts)
        except Refusal as refusal:
            assert "a look-ahead that repeats without limit" in str(refusal)
            return
        assert verdicts == [bool(reference(pattern, text)) for text in texts], (name, pattern)


@pytest.mark.parametrize("seed", range(150))
def test_intersections_and_differences_with_lengths_have_no_dead_ends(small, seed):
    """The lengths make the language finite, so the reference can list it."""
    rng = random.Random(seed)
    a, b = (random_pattern(rng, 3, LETTERS).replace("35", "5") for _ in range(2))
    least, most = sorted([rng.randint(0, 5), rng.randint(2, 6)])
    length = ["whole", f"[a-c]{{{least},{most}}}"]
    operation = rng.choice(["both", "except"])
    phrase = rng.choice(
        [
            ["both", length, [operation, ["within", a], ["whole", b]]],
            [operation, ["both", ["within", a], length], ["whole", b]],
        ]
    )
    language = {
        text.encode()
        for text in TEXTS
        if least <= len(text) <= most
        and re.search(a, text)
        and bool(re.fullmatch(b, text)) == (operation == "both")
    }
    if not language:
        assert small.refusal(phrase) == "no text can match the grammar"
        return
    starts = {text[:size] for text in language for size in range(7)}
    walk(small, small.compile(phrase), rng, starts.__contains__, language.__contains__)
