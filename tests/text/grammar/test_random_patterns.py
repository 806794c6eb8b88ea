"""Masks of random patterns, against the partial matches of the `regex` package and against `re`."""

import codecs
import itertools
import random
import re

import pytest
import regex

from text.grammar.driver import Matcher, Refusal

SETS = ["a", "b", "c", "[ab]", "[^a]", "[b-é]", "é", "日", "[日😀]", '[^"\\\\]', "[ -~]", "\\n"]
QUANTIFIERS = ["*", "+", "?", "{2}", "{0,3}", "{2,}", "{1,4}", "{0,35}"]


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
    pattern = random_pattern(rng, 2 + seed % 2)
    reference = regex.compile(pattern)

    def can_begin(data):
        return any(reference.fullmatch(text, partial=True) for text in completions(data))

    def is_whole(data):
        text = data.decode(errors="ignore")
        return text.encode() == data and bool(reference.fullmatch(text))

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


WIDE_SETS = ["(?s:.)", "[^a]", "[^B]", "[^1]", "[^ ]", "[^é]", "[a-z]", "[a-zA-Z ]", "a", "b", '"']


@pytest.mark.parametrize("seed", range(200))
def test_ready_masks_agree_with_reading_each_token(small, seed):
    """Long runs of wide sets take whole slices, and share their masks until near the limit."""
    rng = random.Random(seed)
    runs = [f"{rng.choice(WIDE_SETS)}{count}" for count in ["*", "*", "{0,33}", "{3,50}", "{33}"]]
    a, b = (random_pattern(rng, rng.randint(0, 2), runs * 3 + WIDE_SETS) for _ in range(2))
    least = rng.choice([0, 0, 2, 45])
    length = ["whole", f"(?s).{{{least},{rng.choice(['', least + 3, least + 35, least + 60])}}}"]
    characters = rng.choice(
        [
            ["whole", a],
            ["whole", rng.choice(runs)],
            ["both", ["whole", rng.choice(runs) + rng.choice(["", "ab", "(ab)*"])], length],
            ["both", ["within", rng.choice(["ab1", "^[^a]", "B$", "é "])], length],
            ["except", length, ["whole", rng.choice(runs)]],
        ]
    )
    ending = ["whole", rng.choice(['"', f'"|{b}'])]
    phrase = ["sequence", rng.choice([characters, ["json", characters]]), ending]
    if small.refusal(phrase) == "no text can match the grammar":
        return
    matcher = Matcher(small)
    for _ in range(50):
        mask = matcher.mask()
        assert mask == set(matcher.ask("takes")), phrase
        if not mask:
            assert matcher.can_end()
            return
        short = [
            i for i in sorted(mask) if len(small.tokens[i]) < 4 and b'"' not in small.tokens[i]
        ]
        assert matcher.advance(rng.choice(short[-60:] or sorted(mask)))
