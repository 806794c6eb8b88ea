"""The probe that compiles schemas, over a small vocabulary whose tokens straddle JSON's parts."""

import json
import subprocess

import pytest

from text.grammar.driver import tokenizer_of
from text.schema.reference import Compiler

PIECES = [
    *['{"', '":', '": ', '":"', '",', '", "', '"}', '"]', '""', "{}", "[]", "}]", "]}", "}}", "},"],
    *[
        ",\n",
        "\n  ",
        "  ",
        ' "',
        ' {"',
        "null",
        "true",
        "false",
        "e}",
        "10",
        "00",
        "99",
        ".5",
        "1,",
    ],
    *["e-", "-0", "ab", "ba", 'a"', "\\n", '\\"', "\\u00", "é", "😀", "://", "::", "@a", ".com"],
]


@pytest.fixture(scope="session")
def compiler(build, tmp_path_factory):
    folder = tmp_path_factory.mktemp("schema-tokenizer")
    tokenizer = tokenizer_of(piece.encode() for piece in PIECES)
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([build / "tests/probe_schema", folder], **pipes) as probe:
        yield Compiler(probe)
    assert probe.returncode == 0
