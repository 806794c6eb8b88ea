"""Ranges of numbers, where a text must be right both as it stands and as a double."""

import math
import random

import pytest

from text.schema.reference import parse, spell, validator_of

LIMITS = ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"]
DRAFT_4 = {"$schema": "http://json-schema.org/draft-04/schema#"}


@pytest.mark.parametrize("seed", range(4))
def test_every_small_number_is_judged_rightly(compiler, seed):
    generator = random.Random(seed)
    values = [*range(-130, 131), *(eighths / 8 for eighths in range(-99, 99) if eighths % 8)]
    for _ in range(15):
        low, high = sorted(generator.sample(values, 2))
        schema = {
            "type": generator.choice(["integer", "number"]),
            generator.choice(["minimum", "exclusiveMinimum"]): low,
            generator.choice(["maximum", "exclusiveMaximum"]): high,
        } | generator.choice([{}, {"multipleOf": generator.choice([0.125, 0.5, 2.5, 1, 3, 7, 20])}])
        valid = [spell(value) for value in values if validator_of(schema).is_valid(value)]
        if valid:
            assert compiler.admitted(schema, [spell(value) for value in values]) == valid, schema
            compiler.walk(schema, walks=10)
        else:
            assert "No value" in compiler.error(schema)


@pytest.mark.parametrize("kind", ["integer", "number"])
@pytest.mark.parametrize("keyword", LIMITS)
@pytest.mark.parametrize(
    "limit", [0, 0.1, -0.3, 1 / 3, 1e-7, 5e-324, 2**53 + 1, -(2**63), 2**63 - 1, 1e23, -1e300]
)
def test_no_text_rounds_across_a_limit(compiler, kind, keyword, limit):
    schema = {"type": kind, keyword: limit}
    doubles = [math.nextafter(limit, -math.inf), float(limit), math.nextafter(limit, math.inf)]
    texts = [f"{double:.{places}f}" for double in doubles for places in (0, 1, 16, 17, 18, 20)]
    texts += [f"{int(limit) + step}{end}" for step in (-1, 0, 1) for end in ("", ".0", ".5")]
    texts += [f"{limit}{'0' * zeros}1" for zeros in range(10, 19)] + [spell(x) for x in doubles]

    admitted = compiler.admitted(schema, texts)
    assert all(validator_of(schema).is_valid(parse(text)) for text in admitted)
    if isinstance(limit, int) and kind == "integer":
        assert (str(limit) in admitted) == (not keyword.startswith("exclusive"))
    compiler.walk(schema, walks=20)


@pytest.mark.parametrize(
    "schema",
    [
        {"minimum": 0, "maximum": 1},
        {"exclusiveMinimum": 0},
        {"exclusiveMaximum": 0.1, "minimum": -1e21},
        {"minimum": 0.1, "exclusiveMinimum": True, "maximum": 1, "exclusiveMaximum": False}
        | DRAFT_4,
        {"exclusiveMinimum": 0, "maximum": 1e-25},
        {"minimum": 0, "maximum": 1.7976931348623157e308},
        {"enum": [0.1, -1, 1.0, 0.30000000000000004]},
    ],
    ids=spell,
)
def test_doubles_are_admitted_as_python_prints_them(compiler, schema):
    values = [0, 1.0, -1, 0.1, 0.1 + 0.2, 0.09999999999999999, 1.0000000000000002]
    compiler.agrees(
        schema, values + [1e-05, 2.5e-30, -3e-07, 1.5e20, -1.5e20, 0.00012345678901234567]
    )


def test_digits_are_bounded(compiler):
    good = ["9" * 20, "0." + "3" * 20, "1e99"]
    loops = ["9" * 21, "0." + "3" * 21, "1e100"]
    for schema in {"type": "number"}, {"type": "number", "minimum": 0}:
        assert compiler.admitted(schema, good + loops) == good


def test_an_integer_has_one_spelling(compiler):
    texts = ["0", "-0", "00", "1.0", "1e1", "+1"]
    assert compiler.admitted({"type": "integer"}, texts) == ["0"]


def test_steps_combine(compiler):
    schema = {"allOf": [{"multipleOf": 4}, {"multipleOf": 1.5}], "type": "integer"}
    compiler.agrees(schema, list(range(-40, 40)))
    compiler.agrees({"multipleOf": 1024}, [0, 1000, 1024, 1024 * 999_999_937, 1024 * 10**9 + 512])
