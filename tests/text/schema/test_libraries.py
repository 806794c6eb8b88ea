"""Schemas as Pydantic, OpenAI's strict mode and Zod write them."""

import datetime
import decimal
import enum
import ipaddress
import pathlib
import uuid
from typing import Annotated, Any, Literal

import pydantic
import pytest
from openai.lib._pydantic import to_strict_json_schema
from pydantic import BaseModel, Field

from text.schema.reference import spell


class Colour(enum.Enum):
    RED = "red"
    GREEN = "grün"


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: int = Field(ge=1, le=9)


class Dog(BaseModel):
    model_config = pydantic.ConfigDict(extra="forbid")
    kind: Literal["dog", "puppy"]
    weight: float = Field(gt=0, lt=100.5)


class Owner(BaseModel):
    """Has pets."""

    name: str = Field(min_length=1, max_length=20, pattern=r"^[A-Z][a-z]*$")
    pets: list[Annotated[Cat | Dog, Field(discriminator="kind")]] = Field(max_length=3)
    favourite: Colour = Field(Colour.RED, description="stands beside a reference")
    age: int | None = Field(None, multiple_of=5)


class Circle(BaseModel):
    kind: Literal["round"] = "round"
    ends: Literal[0] = 0
    radius: int = 1


class Arc(BaseModel):
    kind: Literal["round"] = "round"
    ends: Literal[2] = 2


class Square(BaseModel):
    kind: Literal["square"] = "square"
    sides: list[int] = []


class Drawing(BaseModel):
    """Its tags have defaults, so its schema does not require them."""

    shape: Annotated[Circle | Arc, Field(discriminator="ends")] | Square = Field(
        discriminator="kind"
    )


class Tree(BaseModel):
    value: Literal[1, "one", None]
    children: list["Tree"] = []
    parent: "Tree | None" = None


class Containers(BaseModel):
    pair: tuple[int, str]
    scores: dict[str, float]
    by_colour: dict[Colour, bool]
    by_code: dict[Annotated[str, Field(max_length=3)], int]
    colours: set[Colour]
    anything: Any


class Times(BaseModel):
    moment: datetime.datetime
    day: datetime.date
    clock: datetime.time
    span: datetime.timedelta


class Names(BaseModel):
    key: uuid.UUID
    random_key: pydantic.UUID4
    link: pydantic.AnyUrl
    old: ipaddress.IPv4Address
    new: ipaddress.IPv6Address
    either: pydantic.IPvAnyAddress
    path: pathlib.Path


class Price(BaseModel):
    """With the pattern that some versions of Pydantic give a Decimal."""

    amount: Annotated[
        decimal.Decimal,
        pydantic.WithJsonSchema({"type": "string", "pattern": r"^(?!^[-+.]*$)[+-]?0*\d*\.?\d*$"}),
    ]


EXAMPLES = [
    Owner(name="Ann", pets=[Cat(kind="cat", lives=9), Dog(kind="puppy", weight=1e-05)], age=35),
    Tree(value=1, children=[Tree(value="one", children=[Tree(value=None)])]),
    Containers(
        pair=(1, "a"),
        scores={"é": 0.1, "": -2},
        by_colour={Colour.GREEN: True},
        by_code={"abc": 1},
        colours=set(Colour),
        anything=[{"a": None}],
    ),
    Times(moment="2024-02-29T01:02:03.5Z", day="2000-02-29", clock="04:05:06+01:00", span=90061),
    Names(
        key=uuid.UUID(int=5),
        random_key=uuid.UUID(int=5, version=4),
        link="https://example.com/a?b=c",
        old="10.0.0.1",
        new="::1",
        either="fe80::",
        path="/a b",
    ),
    Price(amount="-12.50"),
    Drawing(shape=Circle()),
]


def name_of(example):
    return type(example).__name__


@pytest.mark.parametrize("example", EXAMPLES, ids=name_of)
def test_pydantic_parses_what_we_write_and_we_admit_what_it_writes(compiler, example):
    model = type(example)
    texts = [example.model_dump_json(), example.model_dump_json(indent=2)]
    assert compiler.admitted(model.model_json_schema(), texts) == texts
    for text in compiler.walk(model.model_json_schema(), walks=200):
        model.model_validate_json(text)


@pytest.mark.parametrize("example", EXAMPLES[:2], ids=name_of)
def test_the_same_holds_in_strict_mode(compiler, example):
    model = type(example)
    schema = to_strict_json_schema(model)
    assert compiler.admitted(schema, [example.model_dump_json()])
    for text in compiler.walk(schema):
        model.model_validate_json(text)


def zod_object(**properties):
    closed = {"required": list(properties), "additionalProperties": False}
    return {"type": "object", "properties": properties} | closed


DRAFT_7 = {"$schema": "http://json-schema.org/draft-07/schema#"}
SAFE = {"type": "integer", "minimum": -(2**53 - 1), "maximum": 2**53 - 1}
# Zod puts a pattern beside each format, and some of its patterns look ahead.
EMAIL = r"^(?![.])(?!.*[.]{2})[\w.+-]+@[\w.-]+$"
UUID = r"^([\da-f-]{14}[1-8][\da-f-]{21}|[0-]{36})$"
ZOD = {
    "int": (SAFE, [2**53 - 1, 2**53, -(2**53 - 1), 0.5]),
    "email": ({"type": "string", "format": "email", "pattern": EMAIL}, ["a.b@c.de", "a..b@c.de"]),
    "uuid": (
        {"type": "string", "format": "uuid", "pattern": UUID},
        [str(uuid.UUID(int=number, version=version)) for number in (0, 7) for version in (None, 4)],
    ),
    "optional": ({"anyOf": [{"not": {}}, {"type": "string"}]}, ["a", None]),
    "tuple": (
        {"type": "array", "minItems": 2, "maxItems": 2, "items": [SAFE, {"type": "null"}]}
        | DRAFT_7,
        [[1, None], [1], [None, 1]],
    ),
    "record": (
        {"type": "object", "propertyNames": {"type": "string"}, "additionalProperties": SAFE},
        [{"a": 1, "b": 2}, {"a": "b"}],
    ),
    "intersection": (
        {"allOf": [{"type": "string", "pattern": "^a"}, {"type": "string", "pattern": "z$"}]},
        ["az", "a-z", "za"],
    ),
    "union": (
        {"oneOf": [zod_object(is_ok={"type": "boolean", "const": ok}) for ok in (True, False)]},
        [{"is_ok": True}, {"is_ok": False}, {}],
    ),
    "lazy": (
        zod_object(next={"anyOf": [{"$ref": "#"}, {"type": "null"}]}),
        [{"next": {"next": None}}, {"next": {}}],
    ),
}


@pytest.mark.parametrize("name", ZOD)
def test_zod_shapes(compiler, name):
    compiler.agrees(*ZOD[name])


def test_a_pattern_with_lengths_keeps_its_escapes(compiler):
    schema = {"type": "string", "pattern": '^["\\\\\n]+$', "minLength": 2, "maxLength": 2}
    assert compiler.admitted(schema, [spell('"'), spell('"\n'), spell('\\"\n')]) == [spell('"\n')]
