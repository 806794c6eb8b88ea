"""An input of several parts, as fuzz.h reads it."""

import json

DIVIDER = b"\n%%%%\n"


def encode(part):
    if part is None:
        return b""
    if isinstance(part, bytes):
        return part
    text = part if isinstance(part, str) else json.dumps(part, ensure_ascii=False)
    return text.encode()


def joined(*parts):
    """Each is bytes, a text, a value to be written as JSON, or None for an empty part."""
    return DIVIDER.join(map(encode, parts))
