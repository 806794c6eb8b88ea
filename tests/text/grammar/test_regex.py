"""The syntax of regular expressions, against Python's `re`, and what is refused."""

import re
import unicodedata

import pytest

ZOD_EMAIL = (
    r"^(?!\.)(?!.*\.\.)([A-Za-z0-9_'+\-\.]*)[A-Za-z0-9_+-]"
    r"@([A-Za-z0-9][A-Za-z0-9\-]*\.)+[A-Za-z]{2,}$"
)
PYDANTIC_DECIMAL = r"^(?!^[-+.]*$)[+-]?0*(?:\d{0,3}|(?=[\d.]{1,6}0*$)\d{0,3}\.\d{0,2}0*$)"

CASES = {
    r"\d{3}-\d{4}": ["555-1234", "555-123", "x555-1234y"],
    r"a{,2}b{2,}c{0}": ["bb", "aabbb", "aaabb", "ab"],
    r"a{b}{x,1}}": ["a{b}{x,1}}", "ab"],
    r"(?P<year>\d+?)(?:-(\d\d))??": ["1", "12-34", "-12"],
    r"[]a-c-]+[^]x][\]\\^]": ["]-by]", "aa^", "ax^", "a]\\"],
    r"[,-.][a-]": [",-", "-a", "ba"],
    r"\x41\u00e9\U0001F600\t\0\012\.\/\-\é": ["Aé😀\t\0\n./-é", "A"],
    r"[\x00-\x1f\u4e00-\u9fff]": ["\x1f", "日", " "],
    r"(?i)straße[k-m][^x]": ["STRAßEKy", "straßelX", "strasseky"],
    r"a(?i:b)c": ["aBc", "ABc", "aBC"],
    r"(?i)a(?-i:b)": ["Ab", "AB"],
    r"a.b": ["a\nb", "a日b", "ab"],
    r"(?s)a.b": ["a\nb", "ab"],
    r"\Aab\Z": ["ab", "ab\n", "cab"],
    r"^a|b$": ["ac", "cb", "ca", "a"],
    r"(\d+(,|$))+": ["1,2", "1,2,", "1x", "1,,"],
    r"[^\W\d]\S\s\D": ["_x y", "1x y", "a  y", "ax 1"],
    r"[\s\S][\w\W][\d\D]": ["\ufeff日٣", "\x85\u0301\n", "ab"],
    r"": ["", "a"],
    ZOD_EMAIL: ["a.b@c.de", ".a@c.de", "a..b@c.de", "a@c"],
    PYDANTIC_DECIMAL: ["123.45", "-.", "", "+007", "1.234"],
    r"^(?=.*[a-z])(?=.*[A-Z])(?=.*\d).{8,64}$": ["Passw0rd", "password1", "Pw0", "Pw0" * 22],
}


@pytest.mark.parametrize("pattern", CASES)
def test_a_pattern_matches_as_in_python(small, pattern):
    texts = CASES[pattern]
    whole = [text for text in texts if re.fullmatch(pattern, text)]
    assert 0 < len(whole) < len(texts)
    assert small.accepted(["whole", pattern], texts) == whole
    assert small.accepted(["within", pattern], texts) == [t for t in texts if re.search(pattern, t)]


@pytest.mark.parametrize(
    ("pattern", "text"),
    [
        (r"\ud83d\ude00", "😀"),
        (r"[\ud83d\ude00-\ud83d\ude4f]", "😃"),
        (r"\u{1F600}\x{e9}\cJ", "😀é\n"),
        (r"(?<name>a)\z", "a"),
        (r"[^]", "\n"),
        (r"[\w-.][a-\d]", "--"),
    ],
)
def test_spellings_that_python_lacks(small, pattern, text):
    assert small.accepted(["whole", pattern], [text, text + "a", ""]) == [text]


SAMPLES = [
    chr(code)
    for code in [*range(0x250), *range(0x2000, 0x2130), *range(0x250, 0x110000, 97), 0xFEFF, 0x3000]
    if unicodedata.category(chr(code)) not in ("Cs", "Cn")
]


@pytest.mark.parametrize(
    ("spelling", "categories"),
    [
        (r"\p{L}", "L"),
        (r"\pN", "N"),
        (r"\p{Uppercase_Letter}", "Lu"),
        (r"[\p{gc=Sc}\p{Zs}]", ("Sc", "Zs")),
        (r"[^\P{P}]", "P"),
    ],
)
def test_properties_are_unicodes_categories(small, spelling, categories):
    expected = [sample for sample in SAMPLES if unicodedata.category(sample).startswith(categories)]
    assert small.accepted(["whole", spelling], SAMPLES[::7]) == [
        sample for sample in SAMPLES[::7] if sample in expected
    ]


@pytest.mark.parametrize(
    "pattern", [r"\d", r"\D", r"\w", r"\W", r"\s", r"\S", r"[^\w]", r"(?i)[k-s]", r"(?i)[^k-s]"]
)
def test_what_dialects_dispute_is_left_out_or_all_taken_in(small, pattern):
    """re.ASCII stands for ECMA-262, but for its \\s, which has Unicode's spaces."""
    ecma_space = "[\t-\r \xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000\ufeff]"
    ecma = pattern.replace(r"\s", ecma_space).replace(r"\S", "[^" + ecma_space[1:])
    sure = small.ask("matches", ["within", pattern], SAMPLES)
    maybe = small.ask("matches", ["maybe", pattern], SAMPLES)
    for sample, is_sure, is_maybe in zip(SAMPLES, sure, maybe, strict=True):
        verdicts = [bool(re.search(pattern, sample)), bool(re.search(ecma, sample, re.ASCII))]
        assert is_sure <= all(verdicts) and any(verdicts) <= is_maybe, ascii(sample)
        if sample.isascii():
            assert (is_sure, is_maybe) == (all(verdicts), any(verdicts)), ascii(sample)


def test_a_last_line_feed_is_disputed(small):
    assert small.accepted(["within", "^a$"], ["a", "a\n"]) == ["a"]
    assert small.accepted(["maybe", "^a$"], ["a", "a\n", "a\n\n"]) == ["a", "a\n"]
    assert small.accepted(["within", "^(?!a$)"], ["a", "a\n", "ab"]) == ["ab"]


@pytest.mark.parametrize(
    ("pattern", "cause", "position"),
    [
        (r"(a)\1", "a back reference is not supported", 4),
        (r"(?P<a>a)(?P=a)", "a back reference is not supported", 9),
        (r"é(?<=a)", "a look-behind is not supported", 2),
        (r"\bword", "a word boundary is not supported", 1),
        (r"(?>a)", "an atomic group is not supported", 1),
        (r"a++", "a possessive quantifier is not supported", 2),
        (r"((?!ab).)*", "a look-ahead that repeats without limit is not supported", 10),
        (r"(?m)a", "the flag (?m) is not supported", 1),
        (r"\p{Greek}", r"the property \p{Greek} is not supported", 1),
        (r"[[:alpha:]]", "a POSIX class is not supported", 2),
        (r"\Q", r"the escape \Q is not supported", 1),
        (r"a(b", "no ) closes the group", 2),
        (r"a)", "a ) that closes nothing", 2),
        (r"[a", "no ] closes the class", 1),
        (r"[b-a]", "a range in the wrong order", 2),
        (r"a{2,1}", "counts in the wrong order", 2),
        (r"a{99999999999}", "a count above the limit of 2147483647", 3),
        (r"*a", "nothing to repeat", 1),
        (r"a**", "nothing to repeat", 3),
        (r"\u12", "a bad hexadecimal escape", 1),
        (r"\u{110000}", "a bad hexadecimal escape", 1),
        ("a\\", "a backslash with nothing after it", 2),
    ],
)
def test_a_refusal_names_the_cause_and_its_place(small, pattern, cause, position):
    assert small.refusal(["whole", pattern]) == f"{cause}, at character {position} of the pattern"


def test_every_start_of_a_pattern_is_read_or_refused(small):
    for pattern in CASES:
        for size in range(len(pattern)):
            refusal = small.refusal(["within", pattern[:size]])
            assert re.fullmatch(r"|no text can .*|.*, at character \d+ of the pattern", refusal)
