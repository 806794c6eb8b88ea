"""Each keyword at its edges. `agrees` takes the verdicts from `jsonschema`."""

import itertools

import pytest

from text.schema.reference import opened, spell

DRAFT_4 = {"$schema": "http://json-schema.org/draft-04/schema#"}
DRAFT_7 = {"$schema": "http://json-schema.org/draft-07/schema#"}
INTEGER, STRING, NULL = {"type": "integer"}, {"type": "string"}, {"type": "null"}
SCALARS = [None, True, False, 0, 1, 2, -3, 1.5, "", "a", "ab", "abc", "b", "é😀", 'a"\\\n']
ARRAYS = [list(items) for size in range(4) for items in itertools.product([1, "a"], repeat=size)]
ABSENT = object()
OBJECTS = [
    {name: value for name, value in zip("abc", values, strict=True) if value is not ABSENT}
    for values in itertools.product([ABSENT, 1, "a"], repeat=3)
]
VALUES = SCALARS + ARRAYS + OBJECTS
ABC = {"properties": {"a": {}, "b": {}, "c": {}}}
CLOSED = {"additionalProperties": False}

SCHEMAS = [
    *({"type": name} for name in ["null", "boolean", "integer", "number", "string", "array"]),
    {"type": "object"},
    {"type": ["string", "null"]},
    {"type": ["integer", "number"]},
    {"type": "integer", "uniqueItems": True, "contains": {}, "pattern": "(a)\\1"},
    {"type": "string", "title": "x", "default": 3, "x-unknown": {"contains": {}}},
    {"const": None},
    {"const": 1},
    {"const": [1, "a"]},
    {"const": {"a": 1, "c": "a"}},
    {"enum": [True, 0, 1.5, "é😀", 'a"\\\n', [], {}]},
    {"enum": ["a", "abc", 1, 2, None], "minLength": 2, "minimum": 2},
    {"enum": ["a", 1, 1.5], "type": "integer"},
    {"enum": [{"a": 1}, {"a": "a"}], "properties": {"a": STRING}},
    {"minLength": 2, "maxLength": 2},
    {"maxLength": 0},
    {"maxLength": 10**12, "minLength": 1.0},
    {"pattern": "b"},
    {"pattern": "^a", "maxLength": 2},
    {"items": INTEGER},
    {"items": False},
    {"minItems": 2},
    {"maxItems": 0},
    {"items": STRING, "minItems": 1, "maxItems": 2},
    {"prefixItems": [INTEGER, STRING]},
    {"prefixItems": [INTEGER], "items": STRING, "minItems": 3},
    {"prefixItems": [INTEGER, STRING, STRING], "maxItems": 2, "minItems": 1},
    {"prefixItems": [INTEGER, False]},
    {"prefixItems": [INTEGER], "unevaluatedItems": False},
    {"items": [INTEGER], "additionalItems": False} | DRAFT_7,
    {"items": INTEGER, "additionalItems": False} | DRAFT_7,
    {"uniqueItems": True, "maxItems": 1},
    {"uniqueItems": True, "items": {"enum": [1, "a", "a", 1.0]}},
    {"uniqueItems": True, "items": {"enum": ["b", 1, "a"], "type": "string"}, "minItems": 1},
    {"properties": {"a": INTEGER, "b": STRING}},
    {"properties": {"a": INTEGER, "b": STRING}, "required": ["b", "b"]} | CLOSED,
    {"properties": {"a": False}},
    {"properties": {"a": INTEGER}, "required": ["b"], "additionalProperties": STRING},
    {"properties": {"a": INTEGER}, "unevaluatedProperties": False},
    {"patternProperties": {"^[ab]$": INTEGER}} | CLOSED,
    {"patternProperties": {"[ab]": {"type": ["integer", "null"]}, "[bc]": {"type": "string"}}},
    {"properties": {"a": {}}, "patternProperties": {"a": STRING}, "additionalProperties": INTEGER},
    {"propertyNames": {"enum": ["a", "c"]}},
    {"propertyNames": {"pattern": "[bc]"}} | ABC,
    {"minProperties": 1},
    {"maxProperties": 2},
    {"minProperties": 2} | ABC,
    {"minProperties": 2, "maxProperties": 2, "required": ["c"]} | ABC | CLOSED,
    {"dependentRequired": {"a": ["c"], "c": ["b"]}} | ABC,
    {"dependentSchemas": {"b": {"properties": {"a": STRING}}}} | ABC,
    {"dependencies": {"a": ["b"], "b": {"required": ["c"]}}} | ABC | DRAFT_7,
    {"anyOf": [STRING, {"type": "array", "maxItems": 1}], "minLength": 2},
    {"allOf": [{"properties": {"a": INTEGER}}, {"properties": {"b": STRING}, "required": ["a"]}]},
    {"allOf": [{"properties": {"a": {}}} | CLOSED, {"properties": {"b": {}}}]},
    {"allOf": [{"prefixItems": [INTEGER]}, {"items": {"minLength": 2}}, {"minItems": 2}]},
    {"oneOf": [INTEGER, STRING, {"type": "array"}]},
    {"oneOf": [{"type": "string", "pattern": "a"}, {"type": "string", "pattern": "b"}]},
    {"oneOf": [{"minimum": 1}, {"maximum": 1}]},
    {"oneOf": [{"type": "array", "items": INTEGER}, {"type": "array", "items": STRING}]},
    {"oneOf": [{"required": ["a"]}, {"required": ["b"]}, {"required": ["c"]}]} | ABC,
    {"oneOf": [{"properties": {"a": {"const": kind}}, "required": ["a"]} for kind in (1, "a")]},
    {"oneOf": [{"properties": {"a": {}}} | CLOSED, {"properties": {"b": {}}} | CLOSED]},
    {"not": {"type": ["string", "object"]}},
    {"not": {"enum": ["a", 1, None, [1]]}},
    {"not": {"required": ["a", "b"]}} | ABC,
    {"not": {"not": {"pattern": "b"}}},
    {"if": {"properties": {"a": STRING}}, "then": {"required": ["b"]}, "else": CLOSED | ABC} | ABC,
    {"if": STRING, "then": {"minLength": 2}},
    {"if": {"contains": {}}, "type": "array"},
]


@pytest.mark.parametrize("schema", SCHEMAS, ids=spell)
def test_a_schema_admits_just_its_valid_values(compiler, schema):
    compiler.agrees(opened(schema), VALUES)


@pytest.mark.parametrize("schema", [True, {}, {"description": "anything"}])
def test_the_empty_schema_admits_all_json_and_nothing_else(compiler, schema):
    texts = [spell(value) for value in VALUES] + ['[[[{"":[{}]}]]]', "-0.0", "1E+5", '"\\u001F"']
    broken = ["", "01", "1.", "[1,]", '{"a"}', '"\n"', '"\\x"', "NaN", " 1", "1 ", "{1:2}", "1e999"]
    assert compiler.admitted(schema, texts + broken) == texts
    compiler.walk(schema)


REFERENCES = [
    {"$ref": "#/$defs/a", "$defs": {"a": INTEGER}},
    {"$ref": "#/definitions/a", "definitions": {"a": {"$ref": "#/definitions/b"}, "b": STRING}},
    {"$ref": "#/$defs/a", "$defs": {"a": STRING}, "maxLength": 1},
    {"$ref": "#/$defs/a~1b~0c%20%C3%A9", "$defs": {"a/b~c é": INTEGER}},
    {"$ref": "#/$defs/", "$defs": {"": INTEGER}},
    {"$ref": "#/$defs/a/anyOf/1", "$defs": {"a": {"anyOf": [NULL, STRING]}}},
    {"properties": {"a": STRING, "b": {"$ref": "#/properties/a"}}},
    {"properties": {"a": {"$ref": "#/$defs/no"}}, "$defs": {"no": False}},
    {"$ref": "#it", "$defs": {"enum": {"$anchor": "it"} | STRING}, "examples": [{"$anchor": "it"}]},
    {"items": {"$ref": "#it"}, "definitions": {"a": {"$id": "#it"} | STRING}} | DRAFT_7,
    {"items": {"$ref": "#it"}, "definitions": {"a": {"id": "#it"} | STRING}} | DRAFT_4,
    {"$id": "urn:example:a", "$ref": "urn:example:a#/$defs/a", "$defs": {"a": NULL}},
    {
        "$id": "https://example.com/x/root.json",
        "$ref": "../y/inner.json",
        "$defs": {
            "it": STRING,
            "inner": {"$id": "/y/inner.json", "$ref": "#/$defs/it", "$defs": {"it": INTEGER}},
        },
    },
    {"$defs": {"unused": {"contains": {}}}, "type": "null"},
]


@pytest.mark.parametrize("schema", REFERENCES, ids=spell)
def test_a_reference_leads_where_the_validator_goes(compiler, schema):
    compiler.agrees(opened(schema), VALUES)


def test_recursion_goes_to_any_depth(compiler):
    tree = {"type": "object", "properties": {"a": INTEGER, "b": {"items": {"$ref": "#"}}}} | CLOSED
    good, bad = {"a": 1}, {"a": "a"}
    for _ in range(40):
        good, bad = {"b": [{}, good]}, {"b": [bad]}
    compiler.agrees(tree, [good, bad])


def test_recursive_schemas_intersect(compiler):
    short = {"maxItems": 1, "items": {"$ref": "#/$defs/short"}}
    nested = {"type": ["array", "null"], "items": {"$ref": "#/$defs/nested"}}
    schema = {
        "allOf": [{"$ref": "#/$defs/short"}, {"$ref": "#/$defs/nested"}],
        "$defs": {"short": short, "nested": nested},
    }
    compiler.agrees(schema, [[[[None]]], [[[1]]], [[[], []]], []])


def test_properties_come_in_the_order_of_the_document(compiler):
    schema = {
        "required": ["x", "a"],
        "allOf": [{"properties": {"c": {}, "b": {}}}],
        "properties": {"a": {}, "b": {}},
    }
    texts = [spell(dict.fromkeys(names, 0)) for names in itertools.permutations("abcxy")]
    assert compiler.admitted(opened(schema), texts) == [spell(dict.fromkeys("cbaxy", 0))]


A = {"properties": {"a": {}}}


@pytest.mark.parametrize(
    ("schema", "has_others"),
    [
        (A, False),
        ({"properties": {}}, False),
        ({"allOf": [A, {"type": "object"}]}, False),
        (A | {"minProperties": 1}, False),
        ({"type": "object"}, True),
        ({"anyOf": [{"properties": {}}]}, True),
        (A | {"required": ["b"]}, True),
        (A | {"minProperties": 2}, True),
        (A | {"additionalProperties": True}, True),
        (A | {"unevaluatedProperties": INTEGER}, True),
        (A | {"patternProperties": {"b": {}}}, True),
        ({"allOf": [A, {"propertyNames": {"maxLength": 1}}]}, True),
    ],
    ids=spell,
)
def test_undeclared_properties_are_written_only_where_expected(compiler, schema, has_others):
    assert bool(compiler.admitted(schema, ['{"a":1,"b":1}'])) == has_others
    compiler.walk(schema)


def test_an_extra_name_is_never_a_declared_one_however_it_is_spelled(compiler):
    schema = {"properties": {"a": INTEGER, "\n": INTEGER}, "additionalProperties": True}
    sneaky = ['{"a":1,"a":""}', '{"\\u0061":""}', '{"\\n":""}', '{"\\u000a":""}', '{"\\u000A":""}']
    assert compiler.admitted(schema, [*sneaky, '{"aa":"","":""}']) == ['{"aa":"","":""}']


def test_what_matches_a_pattern_in_only_one_dialect_is_valid_in_both(compiler):
    """In Python, but not in JavaScript, "é" is a word and `$` may stand before a line feed."""
    word = "^\\w$"
    schema = {"patternProperties": {word: {"minimum": 1}}, "additionalProperties": {"maximum": 1}}
    texts = [spell({name: number}) for name in ("é", "a\n") for number in (1, 0, 2)]
    assert compiler.admitted(schema, texts) == texts[::3]

    texts = [spell(text) for text in ("-", "a", "é", "a\n")]
    assert compiler.admitted({"not": {"pattern": word}}, texts) == texts[:1]


def test_names_that_may_repeat_count_once_toward_the_least(compiler):
    schema = {"properties": {"a": {}}, "minProperties": 2}
    assert compiler.admitted(schema, ['{"b":1,"b":1}', '{"a":1,"b":1}']) == ['{"a":1,"b":1}']


NESTED = {"a": [1, {"b": []}], "c": {}}
LAYOUTS = [{}, {"indent": 2}, {"indent": 8}, {"indent": "\t"}, {"separators": (",", ":")}]


def test_the_usual_layouts_are_admitted_but_no_run_of_white_space(compiler):
    texts = [spell(NESTED, **layout) for layout in LAYOUTS] + ["{ }", "[\n" + " " * 64 + "1 ]"]
    loops = [
        "[\n\n1]",
        "[  1]",
        "[\n" + " " * 65 + "1]",
        "[1 ,2]",
        '{"a":\n1}',
        '{"a" :1}',
        "[ \n]",
    ]
    assert compiler.admitted({}, texts + loops) == texts


def test_compact_text_has_one_layout(compiler):
    texts = [spell(NESTED, **layout) for layout in LAYOUTS] + ["{ }"]
    assert compiler.admitted({}, texts, compact=True) == [spell(NESTED)]


def test_arguments_are_only_objects(compiler):
    schema = {"properties": {"a": {"$ref": "#"}}, "maxLength": 1}
    texts = ['{"a":"x"}', '{"a":"xy"}', '"x"', "[]"]
    assert compiler.admitted(schema, texts, form="object") == texts[:1]


def test_arguments_are_listed_with_their_strings_apart(compiler):
    properties = {"a": {"type": ["string", "null"], "maxLength": 2}, "no": False, "b": INTEGER}
    schema = {"$ref": "#/$defs/it", "$defs": {"it": {"properties": properties, "required": ["b"]}}}
    good = ["b=1\n", 'a=<"\n>\nb=1\n', "a=null\nb=1\n", "a=None\nb=1\n"]
    bad = ["a=<>\n", 'a=""\nb=1\n', "a=<abc>\nb=1\n", "no=1\nb=1\n", "b=<1>\n", "b=None\n"]
    assert compiler.admitted(schema, good + bad, form="arguments") == good
