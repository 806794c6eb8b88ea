"""Runs fuzz targets under libFuzzer, one after another; `make fuzz` calls it."""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

from fuzz.targets import ROOT, TARGETS, Target, write_inputs

# A finding: an input that takes longer, in seconds, or a process that takes more, in MiB.
LIMITS = ["-timeout=20", "-rss_limit_mb=2560", "-malloc_limit_mb=1024"]


def words_of(target: Target) -> list[str]:
    """The short string literals of the parser: its keywords, names and markers."""
    lines = [line for path in target.files() for line in path.read_text().splitlines()]
    code = "\n".join(line for line in lines if not line.startswith("#"))
    literals = re.findall(r'"((?:[^"\\\n]|\\.)*)"', code)
    words = {word for literal in literals for word in [literal, *literal.split("|")]}
    return sorted(word for word in words if re.fullmatch(r"[^\s%\\]{1,48}", word))


def write_words(target: Target, folder: Path) -> None:
    words = words_of(target)
    escaped = ("".join(f"\\x{byte:02x}" for byte in word.encode()) for word in words)
    (folder / "words.dict").write_text("".join(f'"{word}"\n' for word in escaped))
    (folder / "words.json").write_text(json.dumps(words))


def describe_coverage(target: Target, report: str) -> str:
    """`report` is libFuzzer's, with a line for each function."""
    files = {str(path) for path in target.files()}
    functions = re.findall(r"COVERED_FUNC: .* edges: (\d+)/(\d+) \S+ (.+):\d+", report)
    edges = [(int(reached), int(total)) for reached, total, file in functions if file in files]
    return (
        f"reached {sum(reached > 0 for reached, _ in edges)} of {len(edges)} functions and "
        f"{sum(reached for reached, _ in edges)} of {sum(total for _, total in edges)} edges"
    )


def run(name: str, build: Path, seconds: int) -> bool:
    """The corpus stays in the build folder, so a later run goes on from it."""
    target, folder = TARGETS[name], build / "runs" / name
    shutil.rmtree(folder / "inputs", ignore_errors=True)
    (folder / "corpus").mkdir(parents=True, exist_ok=True)
    environment = os.environ | write_inputs(name, folder) | {"FUZZ_WORDS": "words.json"}
    write_words(target, folder)

    command = [str(build / "tests" / f"fuzz_{name}"), *LIMITS, f"-max_len={target.max_size}"]
    command += ["-dict=words.dict", f"-artifact_prefix={folder}/", "-print_final_stats=1"]
    command += ["corpus", "inputs"]
    run_there = partial(subprocess.run, cwd=folder, env=environment)
    if run_there([*command, f"-max_total_time={seconds}"]).returncode != 0:
        return False
    report = run_there([*command, "-runs=0", "-print_coverage=1"], capture_output=True).stderr
    print(f"{name}: no finding; {describe_coverage(target, report.decode(errors='replace'))}")
    return True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", help=f"of {', '.join(TARGETS)}; all by default")
    parser.add_argument("--build", type=Path, default=ROOT / "build/fuzz")
    parser.add_argument("--seconds", type=int, default=600, help="for each target")
    options = parser.parse_args()
    if unknown := set(options.targets) - set(TARGETS):
        parser.error(f"no target {min(unknown)}; there are {', '.join(TARGETS)}")

    names, build = options.targets or TARGETS, options.build.resolve()
    if failed := [name for name in names if not run(name, build, options.seconds)]:
        sys.exit(f"Findings in: {', '.join(failed)}")


if __name__ == "__main__":
    main()
