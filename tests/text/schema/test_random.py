"""Over random schemas, the grammar and `jsonschema` agree."""

import itertools
import re

import pytest

from text.schema.generator import Generator
from text.schema.reference import check_walks, opened, parse, spell, validator_of

SCHEMAS = 250
SEEDS = [*range(8), *(pytest.param(seed, marks=pytest.mark.thorough) for seed in range(8, 100))]


def depth_of(value):
    if isinstance(value, dict):
        value = list(value.values())
    return 1 + max(map(depth_of, value), default=0) if isinstance(value, list) else 0


def orderings(value):
    """The value with the properties of its objects in every order."""
    if isinstance(value, list):
        return [list(items) for items in itertools.product(*map(orderings, value))]
    if not isinstance(value, dict):
        return [value]
    return [
        dict(zip(names, values, strict=True))
        for names in itertools.permutations(value)
        for values in itertools.product(*(orderings(value[name]) for name in names))
    ]


@pytest.mark.parametrize("seed", SEEDS)
def test_random_walks_through_random_schemas_give_valid_instances(compiler, seed):
    generator = Generator(seed)
    walked = 0
    for number in range(SCHEMAS):
        schema = generator.document()
        reply = compiler.ask(schema, walks=12, seed=number, compact=number % 4 == 0)
        if "error" not in reply:
            # The validator takes time that doubles with each level of some recursive schemas.
            reply["walks"] = [text for text in reply["walks"] if depth_of(parse(text)) <= 8]
            check_walks(schema, reply)
            walked += bool(reply["walks"])
    assert walked > 0.6 * SCHEMAS


@pytest.mark.parametrize("seed", SEEDS)
def test_a_value_is_admitted_in_some_order_just_if_it_is_valid(compiler, seed):
    generator = Generator(seed)
    compared = 0
    for _ in range(SCHEMAS):
        schema = opened(generator.document())
        values = [generator.value() for _ in range(25)]
        values = [value for value in values if len(orderings(value)) <= 24]
        texts = [spell(ordered) for value in values for ordered in orderings(value)]
        reply = compiler.ask(schema, texts=texts)
        if reply.get("unsupported"):
            continue

        # Formats and counts of properties make us write less than is valid.
        is_exact = not re.search("format|m..Properties", spell(schema))
        validator = validator_of(schema)
        accepted = set(itertools.compress(texts, reply.get("accepted", [])))
        for value in values:
            is_admitted = any(spell(ordered) in accepted for ordered in orderings(value))
            if is_admitted or is_exact:
                assert is_admitted == validator.is_valid(value), (schema, value, reply.get("error"))
        compared += is_exact
    assert compared > 0.5 * SCHEMAS
