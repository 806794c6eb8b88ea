"""Runs fuzz targets under libFuzzer, one after another; `make fuzz` calls it."""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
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


def print_coverage(target: Target, program: Path, folder: Path) -> None:
    profile = folder / "coverage.profdata"
    subprocess.run(["llvm-profdata", "merge", folder / "coverage.raw", "-o", profile], check=True)
    command = ["llvm-cov", "report", str(program), f"-instr-profile={profile}"]
    subprocess.run([*command, "-show-region-summary=0", *target.files()], check=True)


def run(name: str, build: Path, seconds: int) -> bool:
    """The corpus stays in the build folder, so a later run goes on from it."""
    target, folder = TARGETS[name], build / "runs" / name
    shutil.rmtree(folder / "inputs", ignore_errors=True)
    (folder / "corpus").mkdir(parents=True, exist_ok=True)
    environment = os.environ | write_inputs(name, folder)
    environment |= {"FUZZ_WORDS": "words.json", "LLVM_PROFILE_FILE": "coverage.raw"}
    write_words(target, folder)

    program = build / "tests" / f"fuzz_{name}"
    command = [str(program), *LIMITS, f"-max_len={target.max_size}", f"-max_total_time={seconds}"]
    command += ["-dict=words.dict", f"-artifact_prefix={folder}/", "-print_final_stats=1"]
    if subprocess.run([*command, "corpus", "inputs"], cwd=folder, env=environment).returncode != 0:
        return False
    print_coverage(target, program, folder)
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
