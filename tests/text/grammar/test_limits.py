"""Depth, size and ambiguity: what is handled, what is refused, and what a grammar forgets."""

import random

import pytest

from text.grammar.driver import Matcher, launch, tokenizer_of

TOO_COMPLEX = "the grammar is too complex: compiling it passes the limit of 2000000 steps"
EXPLOSIVE = "(a|b)*a(a|b){30}"


def chain(count, body):
    rules = [f"r{i} ::= {body.replace('@', f'r{i + 1}')}" for i in range(count)]
    return "\n".join(["root ::= r0", *rules, f'r{count} ::= "a"'])


HANDLED = {
    "exponential automaton": (["whole", EXPLOSIVE], "ba" + "b" * 30),
    "exponential search": (["within", EXPLOSIVE], "ca" + "b" * 30 + "c"),
    "nested counts": (["whole", "((a{1,1000}){1,1000}){1,1000}"], "a" * 300),
    "huge counts": (["whole", "(a?){2000000000}b{0,2147483647}"], "aabb"),
    "counted words": (["whole", r"(\w+\s?){1,500}"], "abc cab " * 200),
    "least of many words": (["whole", "(.+ ){200,}"], "a b " * 2000),
    "white space on all sides": (
        ["ebnf", 'root ::= s [a-c]+ root s | ""\ns ::= " "*'],
        "ab " * 2000,
    ),
    "long text": (["json", ["text", "ab\n" * 30000]], "ab\\n" * 30000),
    "long chain of rules": (["ebnf", chain(20000, '@ | "b"')], "a"),
    "doubling rules": (["ebnf", chain(200, '@ "b" | @ "c"')], "a" + "bc" * 100),
    "deep output": (["ebnf", 'root ::= "(" root ")" | "a"'], "(" * 50000 + "a" + ")" * 50000),
    "long right recursion": (["ebnf", 'root ::= "a" root | "b"'], "a" * 50000 + "b"),
    "long ambiguous sum": (["ebnf", 'root ::= root "+" root | "a"'], "a+" * 20000 + "a"),
    "overlapping branches": (
        ["ebnf", 'root ::= "(" root ")" "b"? | "(" root ")" "c"? | "(" "a"? root ")" | "a"'],
        "(" * 2000 + "a" + ")" * 2000,
    ),
}


@pytest.mark.parametrize("name", HANDLED)
def test_what_only_looks_explosive_is_handled(small, name):
    phrase, text = HANDLED[name]
    matcher = small.compile(phrase)
    for part in text[: len(text) // 2], text[len(text) // 2 :]:
        assert not part or ord(part[0]) in matcher.mask()
        assert matcher.read(part)
    assert matcher.can_end()


REFUSED = {
    "intersection": (["both", ["whole", EXPLOSIVE], ["whole", ".{0,99}"]], TOO_COMPLEX),
    "difference": (["except", ["whole", ".*"], ["within", "a.{30}b"]], TOO_COMPLEX),
    "look-ahead": (["whole", f"(?={EXPLOSIVE}$)[ab]*c?"], TOO_COMPLEX),
    "counted anchors": (["whole", "((a|^){9999}){9999}"], TOO_COMPLEX),
    "periodic lengths": (["both", ["whole", "(ab)*"], ["whole", ".{2000000000}"]], TOO_COMPLEX),
    "properties": (["whole", r"(?i)[\p{L}x]" * 100000], TOO_COMPLEX),
    "long pattern": (["whole", "a" * 3000000], TOO_COMPLEX),
    "groups": (["whole", "(" * 10000], "groups nest deeper than the limit of 200"),
    "groups in a rule": (["ebnf", "root ::= " + "(" * 10000], "groups nest deeper than the limit"),
    "long left recursion": (["ebnf", chain(5000, '@ "b"') + ' | root "c"'], TOO_COMPLEX),
    "deep left recursion": (
        ["ebnf", 'root ::= "b" | (root "a")' + "+" * 100000],
        "the grammar nests deeper than the limit of 2000",
    ),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_explodes_is_refused_by_its_limit(small, name):
    phrase, cause = REFUSED[name]
    assert small.refusal(phrase).startswith(cause)


def test_a_mask_gives_up_at_the_same_place_whatever_was_learned(small):
    def steps_until_it_gives_up(matcher):
        steps = 0
        while matcher.mask() is not None:
            assert matcher.read("a" * 10)
            steps += 1
        return steps

    cold = steps_until_it_gives_up(small.compile(["ebnf", 'root ::= "a" root root | "a" | ""']))
    assert cold > 0
    assert steps_until_it_gives_up(Matcher(small)) == cold


def test_an_output_that_needs_too_much_memory_gets_no_mask(small):
    waiting = " | ".join(f'"(" root "{i}"' for i in range(8))
    matcher = small.compile(["ebnf", f'root ::= {waiting} | "a"'])
    assert matcher.read("(" * 20000) and matcher.mask()
    assert matcher.read("(" * 50000) and matcher.mask() is None


def test_retreating_restores_every_earlier_mask(small):
    rng = random.Random(0)
    matcher = small.compile(["ebnf", 'root ::= ("a" root "b" | "c" [ab]{0,3} "-")*'])
    masks, furthest = [matcher.mask()], 1
    for _ in range(1000):
        if rng.random() < 0.02:
            count = min(len(masks) - 1, 32 - (furthest - len(masks)))
            matcher.retreat(count)
            del masks[len(masks) - count :]
            assert matcher.mask() == masks[-1]
        assert not matcher.advance(ord("x"))
        assert matcher.advance(rng.choice(sorted(masks[-1])))
        masks.append(matcher.mask())
        furthest = max(furthest, len(masks))
    assert furthest > 100


def test_what_is_learned_is_bounded_and_forgetting_it_changes_nothing(build, tmp_path):
    """Masks of a quarter of a megabyte soon fill a grammar's memory."""
    rng = random.Random(0)
    pieces = ["".join(rng.choices("abcdefgh", k=8)).encode() for _ in range(1000)]
    with launch(build, tmp_path, tokenizer_of(pieces), 2_000_000) as probe:
        idle = probe.compile(["ebnf", 'root ::= "(" root ")" | [a-h]{0,100}'])
        assert idle.read("(((") and idle.advance(256)
        before = idle.ask("mask")

        busy, sizes = Matcher(probe), []
        assert busy.read("(")
        first = busy.ask("mask")
        for _ in range(150):
            assert busy.read("(") and busy.ask("mask") == first
            sizes.append(probe.ask("bytes"))
        assert 8 << 20 < max(sizes) < 17 << 20 and sizes != sorted(sizes)

        assert idle.ask("mask") == before
        idle.retreat(2)
        assert idle.read("))") and idle.can_end()
        assert busy.read(")" * 150) and not busy.can_end()
        assert busy.read(")") and busy.can_end()
