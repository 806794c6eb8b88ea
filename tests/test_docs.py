"""The manual's links lead somewhere, its flags exist, and its Python runs."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from serving import Server

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FENCED = re.compile(r"^```(\w*)\n(.*?)^```", re.M | re.S)


def prose_of(page):
    return FENCED.sub("", page.read_text())


def blocks_of(page, language):
    return [code for kind, code in FENCED.findall(page.read_text()) if kind == language]


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere():
    broken = []
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose_of(page)):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors_of(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert not broken


def test_the_readme_lists_every_page():
    assert [
        page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()
    ] == []


def test_every_file_that_is_named_exists():
    paths = [
        "/".join(path.parts)
        for top in ("include", "src", "tests")
        for path in (ROOT / top).rglob("*")
    ]
    named = re.compile(r"`([\w/]+\.(?:c|h|cu|cuh))`|`(tests/[\w/]+\.py)`")
    names = {"".join(found) for page in PAGES for found in named.findall(prose_of(page))}
    assert [
        name
        for name in names - {"src/models/NAME.c"}
        if not any(path.endswith(f"/{name}") for path in paths)
    ] == []


def test_every_flag_in_a_command_is_in_its_help(build):
    lines = "\n".join(block for page in PAGES for block in blocks_of(page, "sh"))
    commands = re.findall(
        r"^[^#\n]*samewise ((?:bench )?[a-z][a-z-]+) (.*)", lines.replace("\\\n", ""), re.M
    )
    assert len(commands) > 20
    for name, arguments in commands:
        listed = subprocess.check_output([build / "samewise", *name.split(), "--help"], text=True)
        for flag in re.findall(r"(?<= )--[a-z-]+", f" {arguments.split(' #')[0]}"):
            assert re.search(rf"{flag}\b", listed), (name, flag)


@pytest.mark.slow
def test_the_python_runs(build):
    env = {**os.environ, "PYTHONPATH": str(build / "python"), "no_proxy": "*"}
    scripts = [script for page in PAGES for script in blocks_of(page, "python")]
    template = ROOT / "examples/hermes_tools.jinja"
    assert scripts
    with Server(
        build, "HuggingFaceTB/SmolLM2-135M-Instruct", "--chat-template", template, "--seed=0"
    ) as server:
        for script in scripts:
            source = script.replace("http://127.0.0.1:8000", server.url)
            assert subprocess.check_output([sys.executable, "-c", source], env=env).strip()
