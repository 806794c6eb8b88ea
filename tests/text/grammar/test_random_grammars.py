"""Masks of random grammars, with recursion on every side, against their listed languages."""

import itertools
import random

import pytest

from text.grammar.driver import launch, tokenizer_of

LONGEST = 6
NAMES = ["root", "x", "y", "z"]
QUANTIFIERS = {"*": (0, None), "+": (1, None), "?": (0, 1), "{2}": (2, 2), "{1,3}": (1, 3)}


@pytest.fixture(scope="module")
def probe(build, tmp_path_factory):
    pieces = [bytes(piece) for size in (2, 3, 4) for piece in itertools.product(b"ab", repeat=size)]
    with launch(build, tmp_path_factory.mktemp("letters"), tokenizer_of(pieces)) as launched:
        yield launched


def random_term(rng, depth):
    kind = rng.random()
    if depth == 0 or kind < 0.15:
        return rng.choice([("rule", rng.choice(NAMES)), ("text", rng.choice(["a", "b", "ab", ""]))])
    if kind < 0.85:
        parts = [random_term(rng, depth - 1) for _ in range(rng.randint(2, 3))]
        return ("sequence" if kind < 0.5 else "choice", parts)
    return (rng.choice(list(QUANTIFIERS)), random_term(rng, depth - 1))


def spell(term):
    kind, inside = term
    if kind in ("rule", "text"):
        return inside if kind == "rule" else f'"{inside}"'
    if kind in QUANTIFIERS:
        return f"({spell(inside)}){kind}"
    return "(" + (" " if kind == "sequence" else " | ").join(map(spell, inside)) + ")"


def join(heads, tails):
    """A text of LONGEST + 1 letters stands for all that begin so."""
    cut_tails = [{tail[:size] for tail in tails} for size in range(LONGEST + 2)]
    return {head + tail for head in heads for tail in cut_tails[LONGEST + 1 - len(head)]}


def texts_of(term, rules):
    kind, inside = term
    if kind in ("rule", "text"):
        return rules[inside] if kind == "rule" else {inside}
    if kind == "choice":
        return set().union(*(texts_of(part, rules) for part in inside))
    least, most = QUANTIFIERS.get(kind, (0, 0))
    texts = {""}
    for part in inside if kind == "sequence" else [inside] * least:
        texts = join(texts, texts_of(part, rules))
    if kind in QUANTIFIERS:
        optional = texts_of(inside, rules) | {""}
        for _ in range(LONGEST + 1 if most is None else most - least):
            texts = join(texts, optional)
    return texts


def language_of(bodies):
    rules = {name: set() for name in bodies}
    while (wider := {name: texts_of(body, rules) for name, body in bodies.items()}) != rules:
        rules = wider
    return rules["root"]


@pytest.mark.parametrize("seed", range(300))
def test_a_mask_has_the_tokens_that_begin_a_text_of_the_language(probe, seed):
    rng = random.Random(seed)
    bodies = {name: random_term(rng, rng.randint(1, 3)) for name in NAMES}
    source = "\n".join(f"{name} ::= {spell(body)}" for name, body in bodies.items())
    language = {text.encode() for text in language_of(bodies)}
    if not language:
        assert probe.refusal(["ebnf", source]) == "no text can match the grammar"
        return
    starts = {text[:size] for text in language for size in range(LONGEST + 2)}
    matcher = probe.compile(["ebnf", source])

    def explore(text):
        known = {i for i, token in probe.tokens.items() if len(text + token) <= LONGEST + 1}
        expected = {i for i in known if text + probe.tokens[i] in starts}
        assert matcher.mask() & known == expected, (source, text)
        assert matcher.can_end() == (text in language), (source, text)
        for letter in rng.sample([b"a", b"b"], 2 if len(text) < 2 else 1):
            if len(text) < LONGEST and text + letter in starts:
                assert matcher.advance(ord(letter))
                explore(text + letter)
                matcher.retreat(1)

    explore(b"")
