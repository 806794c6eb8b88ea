"""Asks the probe what a schema admits, and the `jsonschema` package what it should."""

import json
import math

import jsonschema

Latest = jsonschema.Draft202012Validator


def validator_of(schema):
    """For the draft that the schema names, and with every format whatever the draft."""
    kind = jsonschema.validators.validator_for(schema, default=Latest)
    return kind(schema, format_checker=Latest.FORMAT_CHECKER)


def spell(value, **layout):
    return json.dumps(value, ensure_ascii=False, **layout)


def opened(schema):
    """An equivalent schema that says so wherever it admits further properties, so we write them."""
    if isinstance(schema, list):
        return [opened(part) for part in schema]
    if not isinstance(schema, dict):
        return schema
    parts = {key: opened(part) for key, part in schema.items()}
    if "properties" in schema and "unevaluatedProperties" not in schema:
        parts.setdefault("additionalProperties", True)
    return parts


def parse(text):
    def finite(digits):
        assert math.isfinite(float(digits)), text
        return float(digits)

    return json.loads(text, parse_float=finite, parse_constant=finite)


class Compiler:
    def __init__(self, probe):
        self.probe = probe

    def ask(self, schema, form="value", **request):
        """Gives the probe's reply, which may be an error."""
        request |= {"schema": spell(schema), "form": form}
        print(json.dumps(request), file=self.probe.stdin, flush=True)
        return json.loads(self.probe.stdout.readline())

    def error(self, schema, **request):
        return self.ask(schema, **request).get("error", "(it compiles)")

    def admitted(self, schema, texts, **request):
        """Those of the texts that the grammar takes."""
        reply = self.ask(schema, texts=texts, **request)
        assert "error" not in reply, reply
        return [text for text, taken in zip(texts, reply["accepted"], strict=True) if taken]

    def walk(self, schema, walks=60, **request):
        """Random texts of the grammar, which have been checked against the schema."""
        reply = self.ask(schema, walks=walks, **request)
        assert reply.get("walks"), reply
        check_walks(schema, reply)
        return reply["walks"]

    def agrees(self, schema, values):
        """The grammar takes just the valid ones of the values, and writes only what is valid."""
        valid = [spell(value) for value in values if validator_of(schema).is_valid(value)]
        assert 0 < len(valid) < len(values), "the case should have values on both sides"
        assert self.admitted(schema, [spell(value) for value in values]) == valid
        self.walk(schema)


def check_walks(schema, reply):
    assert not reply["stuck"], schema
    validator = validator_of(schema)
    for text in reply["walks"]:
        assert validator.is_valid(parse(text)), (schema, text)
