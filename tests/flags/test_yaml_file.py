"""The reader of --config files, against PyYAML."""

import json
import subprocess

import pytest
import yaml

SCALARS = r"""
yes No ON off y n tRUE ~ null NULL nULL 0 -0 +12 1_000 010 08 0o7 0x1F -0x_f 0b101 0b2 0X1F 1:30
-1:05:00 1:60 0:30 1.5 -1. .5 -.5 1_0.2_5 1e3 1.0e3 1.0e+3 1.5E-7 1:30.5 0.1 8k 1.2.3 127.0.0.1
9223372036854775807 '12' "true" "a\tb\u00e9" é
"""

DOCUMENT = """\
base: &base {a: 1, b: [x, y]}
other: &other {a: 2, c: 3}
merged:
  b: mine
  <<: [*base, *other]
twice: 1
twice: 2
empty:
keys: {2: a, true: b, null: c}
tagged: [!!str 12, !!float 1, !!int "7"]
literal: |
  one

  two
folded: >-
  one
  two
"""


@pytest.fixture
def read(build, tmp_path):
    def run(data):
        path = tmp_path / "file.yaml"
        path.write_bytes(data)
        return subprocess.run([build / "tests/probe_yaml", path], capture_output=True, text=True)

    return run


def canonical(json_text):
    """Tells 1 from 1.0 and from true, which == does not."""
    return json.dumps(json.loads(json_text), sort_keys=True, indent=0)


@pytest.mark.parametrize(
    "data",
    [
        "".join(f"k{i}: {scalar}\n" for i, scalar in enumerate(SCALARS.split())).encode(),
        DOCUMENT.encode(),
        DOCUMENT.replace("\n", "\r\n").rstrip().encode("utf-8-sig"),
        DOCUMENT.encode("utf-16"),
        b"\n# nothing\n",
    ],
    ids=["scalars", "structure", "notepad", "powershell", "empty"],
)
def test_values_are_pyyamls(read, data):
    assert canonical(read(data).stdout) == canonical(json.dumps(yaml.safe_load(data) or {}))


def chain(count, body):
    lines = (f"k{i}: &k{i} {body.replace('*', f'*k{i - 1}')}\n" for i in range(1, count))
    return "k0: &k0 x\n" + "".join(lines)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a: " + "[" * 100_000, "line 1, key 'a': nested more than 64 deep"),
        (chain(100, "[*]"), "line 65, key 'k64': nested more than 64 deep"),
        (chain(40, "[*, *, *, *]"), "aliases expand to more than 8 MiB"),
        ("a: &a [*a]", "an alias has no anchor"),
        ("a: " + "x" * 2**20, "larger than 1 MiB"),
        ("a: !custom x", "a tag that cannot be used"),
        ('a: "x\\0y"', "NUL"),
    ],
    ids=["deep", "deep-aliases", "wide-aliases", "cycle", "large", "tag", "nul"],
)
def test_refusals_name_their_cause(read, text, cause):
    result = read(text.encode())
    assert result.returncode == 1
    assert cause in result.stderr
