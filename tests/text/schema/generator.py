"""Random schemas, and random values to try on them. Both draw on a few names, strings and numbers,
so that their parts often overlap and contradict each other."""

import random

NAMES = ["a", "b", "ab", "c", 'é"']
STRINGS = ["", "a", "b", "ab", "abc", "ba", "7", "é\n", "2024-02-29"]
NUMBERS = [-12, -1, -0.5, 0, 0.1, 1, 2, 2.5, 3, 10, 99, 100, 1e-3]
PATTERNS = ["^a", "b$", "^[a-c]*$", "^.{2}$", "[0-9]", "^(ab|ba)+$"]
FORMATS = ["date", "date-time", "time", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"]
TYPES = ["null", "boolean", "string", "number", "integer", "array", "object"]


class Generator(random.Random):
    def value(self, depth=2):
        kind = self.randrange(6 if depth else 3)
        if kind < 3:
            return self.choice([[None, True, False], STRINGS, NUMBERS][kind])
        if kind == 3:
            return [self.value(depth - 1) for _ in range(self.randrange(4))]
        return {name: self.value(depth - 1) for name in self.some(NAMES, 3)}

    def some(self, choices, most, least=0):
        return self.sample(choices, self.randint(least, most))

    def pick(self, chance, **makers):
        return {keyword: make() for keyword, make in makers.items() if self.random() < chance}

    def string(self, depth):
        return self.pick(
            0.3,
            minLength=lambda: self.randrange(4),
            maxLength=lambda: self.choice([1, 2, 3, 12, 40]),
            pattern=lambda: self.choice(PATTERNS),
        ) | self.pick(0.15, format=lambda: self.choice(FORMATS))

    def number(self, depth):
        limits = ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"]
        schema = {keyword: self.choice(NUMBERS) for keyword in self.some(limits, 2)}
        return schema | self.pick(0.2, multipleOf=lambda: self.choice([0.25, 1.5, 2, 3, 10]))

    def array(self, depth):
        return self.pick(0.7, items=lambda: self.inner(depth)) | self.pick(
            0.3,
            prefixItems=lambda: [self.inner(depth) for _ in range(self.randint(1, 3))],
            minItems=lambda: self.randrange(3),
            maxItems=lambda: self.randrange(4),
        )

    def object(self, depth):
        def table(keys):
            return {key: self.inner(depth) for key in keys}

        usual = self.pick(
            0.7,
            properties=lambda: table(self.some(NAMES, 3)),
            required=lambda: self.some(NAMES, 2),
            additionalProperties=lambda: self.random() < 0.4 and self.inner(depth),
        )
        return usual | self.pick(
            0.12,
            patternProperties=lambda: table(self.some(PATTERNS, 2)),
            propertyNames=lambda: self.string(0),
            minProperties=lambda: self.randrange(3),
            maxProperties=lambda: self.randrange(4),
            dependentRequired=lambda: {self.choice(NAMES): self.some(NAMES, 2)},
            dependentSchemas=lambda: {self.choice(NAMES): self.schema(depth - 1, "object")},
        )

    def inner(self, depth):
        if self.random() < 0.15:
            return {"$ref": self.choice(["#", "#/$defs/other"])}
        return self.schema(depth - 1)

    def combination(self, depth, kind):
        def branch():
            return self.schema(depth - 1, kind if self.random() < 0.8 else None)

        keyword = self.choice(["allOf", "anyOf", "oneOf", "not", "if"])
        if keyword == "not":
            return {"not": branch()}
        if keyword == "if":
            return {"if": branch()} | self.pick(0.7, **{"then": branch, "else": branch})
        return {keyword: [branch() for _ in range(self.randint(1, 3))]}

    def schema(self, depth, kind=None):
        if depth < 0 or self.random() < 0.04:
            return self.choice([True, {}, {"type": self.choice(TYPES)}, {"const": self.value(0)}])

        kind = kind or self.choice(TYPES + ["string", "array", "object", "object"])
        makers = {"string": self.string, "array": self.array, "object": self.object}
        makers |= {"number": self.number, "integer": self.number}
        schema = makers[kind](depth) if kind in makers else {}
        if self.random() < 0.85:
            schema["type"] = self.choice([kind, kind, sorted({kind, self.choice(TYPES)})])
        if self.random() < 0.1:
            schema["enum"] = [self.value() for _ in range(8)]
        if depth > 0 and self.random() < 0.45:
            schema |= self.combination(depth, kind)
        return schema

    def document(self):
        root = self.schema(self.randint(1, 3))
        root = root if isinstance(root, dict) else {}
        return root | {"$defs": {"other": self.schema(1)}}
