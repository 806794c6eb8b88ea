"""What cannot be enforced, is malformed or is too large gets an error that says so."""

import pytest

from text.schema.reference import opened, spell

INTEGER, STRING = {"type": "integer"}, {"type": "string"}

UNENFORCEABLE = [
    ("uniqueItems", {"uniqueItems": True}),
    ("uniqueItems", {"uniqueItems": True, "items": {"enum": list(range(11))}}),
    ("contains", {"contains": INTEGER}),
    ("multipleOf", {"multipleOf": 0.01}),
    ("multipleOf", {"multipleOf": 1025}),
    ("minProperties", {"minProperties": 2}),
    ("unevaluatedProperties", {"allOf": [{}], "unevaluatedProperties": False}),
    ("unevaluatedItems", {"anyOf": [{}], "unevaluatedItems": False}),
    ("$dynamicRef", {"$dynamicRef": "#a"}),
    ("$recursiveRef", {"$recursiveRef": "#"}),
    ("$schema", {"$schema": "http://json-schema.org/draft-03/schema#"}),
    ("oneOf", {"oneOf": [INTEGER, {"type": "number"}]}),
    ("not", {"not": {"additionalProperties": STRING}}),
    ("not", {"not": {"properties": {"a": {"items": STRING}}}}),
    ("if", {"if": {"multipleOf": 2}, "then": {"minimum": 0}}),
    ("pattern", {"pattern": "(a)\\1"}),
    ("patternProperties", {"patternProperties": {"(a)\\1": {}}}),
]
MALFORMED = [
    ("type", "str"),
    ("type", ["string", 1]),
    ("enum", "a"),
    ("required", True),
    ("required", [1]),
    ("properties", []),
    ("patternProperties", "a"),
    ("dependentRequired", []),
    ("prefixItems", {}),
    ("uniqueItems", "yes"),
    ("minLength", -1),
    ("maxItems", 1.5),
    ("minProperties", "1"),
    ("minimum", "0"),
    ("exclusiveMaximum", None),
    ("multipleOf", 0),
    ("pattern", 1),
    ("pattern", "("),
    ("format", None),
    ("anyOf", []),
    ("allOf", {}),
    ("oneOf", True),
    ("$ref", 1),
    ("$ref", "#/$defs/missing"),
    ("$ref", "#missing"),
    ("$ref", "other.json#/a"),
]


def inside(schema):
    return {"properties": {"a/b": {"anyOf": [{"type": "null"}, schema]}}}


@pytest.mark.parametrize(("keyword", "schema"), UNENFORCEABLE, ids=spell)
def test_a_keyword_that_cannot_be_enforced_is_named_with_its_place(compiler, keyword, schema):
    assert f"`{keyword}` at #/properties/a~1b/anyOf/1" in compiler.error(inside(schema))


@pytest.mark.parametrize(("keyword", "value"), MALFORMED, ids=spell)
def test_a_malformed_keyword_is_named_with_its_place(compiler, keyword, value):
    assert f"`{keyword}` at #/properties/a~1b/anyOf/1" in compiler.error(inside({keyword: value}))


@pytest.mark.parametrize("schema", ["string", 1, None, [{}]])
def test_a_schema_is_an_object_or_a_boolean(compiler, schema):
    assert "at # must be an object" in compiler.error(schema)
    assert "at #/properties/a must be an object" in compiler.error({"properties": {"a": schema}})


@pytest.mark.parametrize(
    "schema",
    [
        False,
        {"enum": []},
        {"not": {}},
        {"type": "integer", "minimum": 0.25, "maximum": 0.75},
        {"type": "number", "exclusiveMinimum": 1, "exclusiveMaximum": 1.0000000000000002},
        {"type": "string", "pattern": "^abc$", "maxLength": 2},
        {"type": "array", "minItems": 1, "items": False},
        {"type": "object", "required": ["a"], "additionalProperties": False},
        {"type": "object", "required": ["a"], "properties": {"a": {"$ref": "#"}}},
        {"oneOf": [STRING, STRING]},
    ],
    ids=spell,
)
def test_a_schema_that_nothing_satisfies_is_an_error(compiler, schema):
    assert compiler.error(schema).lower().startswith(("no value satisfies", "no text can match"))


def test_a_contradiction_in_a_required_property_is_pointed_out(compiler):
    schema = {"type": "integer", "minimum": 2, "maximum": 1}
    for name in "ba":
        schema = {"type": "object", "properties": {"x": STRING, name: schema}, "required": [name]}
    assert compiler.error(schema) == "No value satisfies the schema at #/properties/a/properties/b."


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        (STRING, "No object"),
        ({"properties": {"a": {"enum": []}}, "required": ["a"]}, "No object"),
        ({"properties": {"a": {}}, "minProperties": 1}, "`minProperties`"),
        ({"properties": {"a": {}, "b": {}}, "maxProperties": 1}, "`maxProperties`"),
        ({"anyOf": [{"required": ["a"]}, {"required": ["b"]}]}, "`anyOf`"),
    ],
    ids=spell,
)
def test_arguments_that_cannot_be_written_one_by_one_are_refused(compiler, schema, cause):
    assert cause in compiler.error(schema, form="arguments")


@pytest.mark.parametrize(
    "schema",
    [
        {"$ref": "#"},
        {"anyOf": [STRING, {"$ref": "#"}]},
        {"not": {"$ref": "#"}},
        {"$ref": "#/$defs/a", "$defs": {"a": {"oneOf": [{"$ref": "#"}, STRING]}}},
    ],
    ids=spell,
)
def test_a_cycle_that_makes_no_progress_is_refused(compiler, schema):
    assert "leads back to itself" in compiler.error(schema)


def nest(wrap, levels):
    schema = INTEGER
    for _ in range(levels):
        schema = wrap(schema)
    return schema


def chain(wrap, levels):
    """Definitions of which each refers to the next."""
    links = {str(i): wrap({"$ref": f"#/$defs/{i + 1}"}) for i in range(levels)}
    return {"$ref": "#/$defs/0", "$defs": links | {str(levels): INTEGER}}


def array_of(schema):
    return {"type": "array", "items": schema}


def test_depth_has_a_limit(compiler):
    assert compiler.admitted(nest(array_of, 250), ["[" * 250 + "1" + "]" * 250])
    for schema in [
        nest(array_of, 300),
        nest(lambda inner: {"allOf": [inner]}, 300),
        {"const": nest(lambda inner: [inner], 300)},
        chain(lambda link: link, 300),
    ]:
        assert "more than 256 levels deep" in compiler.error(schema)


def choice_of_names(i):
    return [{"required": [f"a{i}"]}, {"required": [f"b{i}"]}]


EXPLOSIONS = {
    "products": {"allOf": [{"anyOf": choice_of_names(i)} for i in range(40)]},
    "differences": {"oneOf": [{"required": [f"a{i}", f"b{i}"]} for i in range(40)]},
    "dependencies": {"dependentRequired": {f"a{i}": [f"b{i}"] for i in range(40)}},
    "patterns": {"patternProperties": {f"a{i}b": {"minimum": i} for i in range(40)}},
    "counts": {"properties": {f"a{i}": {} for i in range(3000)}, "maxProperties": 2000},
    "steps": {"prefixItems": [{"multipleOf": 1000 - i} for i in range(500)]},
    "enums": {"allOf": [{"enum": list(range(i, 5000))} for i in range(2)]},
}


@pytest.mark.parametrize("name", EXPLOSIONS)
def test_a_schema_that_explodes_is_refused(compiler, name):
    assert "too complex" in compiler.error(EXPLOSIONS[name])


@pytest.mark.parametrize("keyword", ["anyOf", "allOf", "prefixItems"])
def test_references_that_double_at_each_level_are_shared(compiler, keyword):
    schema = chain(lambda link: {keyword: [link, link]}, 60)
    nested = ["[" * 60 + item + "]" * 60 for item in ("1", '""')]
    good, bad = nested if keyword == "prefixItems" else ["1", '""']
    assert compiler.admitted(schema, [good, bad]) == [good]


def test_references_may_lead_on_for_long_through_containers(compiler):
    assert compiler.admitted(chain(array_of, 3000), ["[[[]]]", "[[1]]"]) == ["[[[]]]"]


def test_large_schemas_compile(compiler):
    names = [f"field_{i * 7919 % 10007}" for i in range(5000)]
    compiler.agrees({"enum": names}, [names[0], names[-1], "field_"])
    compiler.agrees({"type": "integer", "enum": list(range(0, 15000, 3))}, [0, 14997, 14998])

    wide = {"type": "object", "properties": dict.fromkeys(names[:1000], INTEGER)}
    compiler.agrees(opened(wide), [{names[3]: 1, names[999]: 2, "other": ""}, {names[998]: ""}])

    kinds = [
        {"type": "object", "properties": {"kind": {"const": name}, name: INTEGER}}
        | {"required": ["kind"], "additionalProperties": False}
        for name in names[:300]
    ]
    compiler.agrees({"oneOf": kinds}, [{"kind": names[7], name: 1} for name in names[6:9]])

    long = {"type": "string", "pattern": "^[a-z ]+$", "minLength": 3, "maxLength": 100_000}
    compiler.agrees(long, ["ab", "a b" * 2000])
    compiler.agrees({"items": INTEGER, "maxItems": 10**9}, [[1] * 100, [""]])

    link = {"type": "string", "format": "uri", "minLength": 1, "maxLength": 2083}
    links = {"properties": dict.fromkeys(names[:200], link)}
    compiler.agrees(links, [{names[9]: "https://example.com"}, {names[9]: "example"}])
