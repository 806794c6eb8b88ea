"""A folder of src/ includes only from itself and from the folders before it."""

import re
from pathlib import Path

SOURCE = Path(__file__).parent.parent / "src"
LAYERS = [
    "base",
    "text",
    "media",
    "checkpoint",
    "plan",
    "models",
    "backend",
    "cluster",
    "transfer",
    "engine",
    "api",
    "server",
    "flags",
    "library",
    "cli",
]


def includes():
    found = [
        (path.relative_to(SOURCE), Path(header))
        for path in SOURCE.rglob("*")
        if path.suffix in (".c", ".h", ".cu", ".cuh")
        for header in re.findall(r'#\s*include "(.+)"', path.read_text())
    ]
    assert found
    return found


def test_no_folder_includes_from_a_later_one():
    for path, header in includes():
        assert LAYERS.index(header.parts[0]) <= LAYERS.index(path.parts[0]), (path, header)


def test_models_only_describe():
    for path, header in includes():
        if path.parts[0] == "models":
            assert header.parts[0] == "models" or header.match("plan/describe*.h"), (path, header)
