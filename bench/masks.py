"""Times token masks beside llguidance's, as MaskBench does: each schema is compiled afresh, and a
mask is made before every token of its valid instances. Only schemas that both pass are counted."""

import argparse
import importlib
import json
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any, TypedDict

import numpy as np
from llguidance import LLMatcher, LLTokenizer
from tokenizers import Tokenizer


class Times(TypedDict):
    compile: float
    masks: list[float]


def time_ours(probe: subprocess.Popen[str], schema: Any, outputs: list[list[int]]) -> Times | None:
    assert probe.stdin and probe.stdout
    print(json.dumps({"schema": schema, "outputs": outputs}), file=probe.stdin, flush=True)
    times: Times | None = json.loads(probe.stdout.readline())
    return times


def time_llguidance(vocabulary: LLTokenizer, schema: Any, outputs: list[list[int]]) -> Times | None:
    """Its times include two calls from Python, which take under a microsecond."""
    source = json.dumps({"grammars": [{"json_schema": schema}]})
    start = time.perf_counter()
    matcher = LLMatcher(vocabulary, source, log_level=0)
    times: Times = {"compile": time.perf_counter() - start, "masks": []}
    if matcher.is_error():
        return None

    mask = np.zeros((vocabulary.vocab_size + 31) // 32, np.uint32)
    address, size = mask.ctypes.data, mask.nbytes
    for output in outputs:
        for token in output:
            start = time.perf_counter()
            matcher.unsafe_compute_mask_ptr(address, size)
            is_taken = matcher.consume_token(token)
            times["masks"].append(time.perf_counter() - start)
            if not is_taken:
                return None
        matcher.reset()  # which keeps what it has learned, as our grammars do
    return times


def report(results: dict[str, list[Times]]) -> None:
    columns = ["", "Mask, median", "p99", "Most", "Mean", "Compiling, median", "p99", "Most"]
    rows = [columns, ["---"] * len(columns)]
    for name, measured in results.items():
        masks = 1e6 * np.concatenate([times["masks"] for times in measured])
        compiles = 1e3 * np.array([times["compile"] for times in measured])
        microseconds = [*np.percentile(masks, [50, 99, 100]), masks.mean()]
        milliseconds = np.percentile(compiles, [50, 99, 100])
        rows.append(
            [name, *(f"{t:,.1f} µs" for t in microseconds), *(f"{t:.2f} ms" for t in milliseconds)]
        )
    print(f"{len(masks):,} masks of {len(measured)} schemas", "", sep="\n")
    print(*(f"| {' | '.join(row)} |" for row in rows), sep="\n")


def compare(program: str, folder: Path, schemas: Path) -> None:
    source = (folder / "tokenizer.json").read_text()
    tokenizer = Tokenizer.from_str(source)
    vocabulary = LLTokenizer(source)
    results: dict[str, list[Times]] = {"samewise": [], "llguidance": []}

    pipe = subprocess.PIPE
    with subprocess.Popen([program, folder], stdin=pipe, stdout=pipe, text=True) as probe:
        assert probe.stdout
        seconds = float(probe.stdout.readline())
        print(
            f"{vocabulary.vocab_size:,} tokens, which samewise arranged in {1e3 * seconds:.0f} ms"
        )
        for case in map(json.loads, schemas.read_bytes().splitlines()):
            valid = [test["data"] for test in case["tests"] if test["valid"]]
            texts = [json.dumps(data, ensure_ascii=False) for data in valid]
            outputs = [tokenizer.encode(text, add_special_tokens=False).ids for text in texts]
            ours = time_ours(probe, case["schema"], outputs)
            theirs = time_llguidance(vocabulary, case["schema"], outputs)
            if ours and theirs:
                results["samewise"].append(ours)
                results["llguidance"].append(theirs)
    report(results)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.masks", description=__doc__)
    parser.add_argument("schemas", type=Path, help="MaskBench's cases, one JSON object a line")
    parser.add_argument("--tokenizer", type=Path, help="a model's folder, in place of Qwen2's")
    parser.add_argument("--probe", default="build/tests/probe_masks", help="of `make test-build`")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if not arguments.tokenizer:
            qwen2 = importlib.import_module("tests.text.tokenizer.vocabularies").qwen2()
            Path(scratch, "tokenizer.json").write_text(json.dumps(qwen2))
        compare(arguments.probe, arguments.tokenizer or Path(scratch), arguments.schemas)


if __name__ == "__main__":
    main()
