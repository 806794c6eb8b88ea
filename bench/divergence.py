"""Measures how far quantizing moves a real model's predictions, here and in llama.cpp."""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from pydoc_data.topics import topics

import torch
import transformers
from huggingface_hub import snapshot_download

from bench.conversions import GGUF_KINDS, quantized_gguf
from bench.model import CHAT_MODEL

# llama-perplexity cuts the text into chunks, and scores the second half of each.
CHUNK = 512
SCORED = slice(CHUNK // 2, CHUNK - 1)
TOPICS = ["objects", "naming", "types", "specialnames"]
OPTIONS = {method: {"quantization": method} for method in ("int8", "int4", "fp8")}
OPTIONS["FP8 cache"] = {"kv_cache_dtype": "fp8"}


def our_logits(probe: str, folder: str, ids: list[int], options: dict[str, str]) -> torch.Tensor:
    output = subprocess.check_output([probe, folder, json.dumps(options), *map(str, ids)])
    return torch.frombuffer(bytearray(output), dtype=torch.float32).reshape(len(ids), -1)


def show_ours(probe: str, folder: str, text: str, chunks: int) -> None:
    all_ids = transformers.AutoTokenizer.from_pretrained(folder)(text).input_ids
    reference = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    totals = dict.fromkeys(OPTIONS, 0.0)
    for chunk in range(chunks):
        ids = all_ids[chunk * CHUNK : (chunk + 1) * CHUNK]
        with torch.inference_mode():
            wanted = reference(torch.tensor([ids])).logits[0, SCORED].log_softmax(-1)
        for name, options in OPTIONS.items():
            found = our_logits(probe, folder, ids, options)[SCORED].log_softmax(-1)
            totals[name] += (wanted.exp() * (wanted - found)).sum(-1).mean().item()
    for name, total in totals.items():
        print(f"| {name} | {total / chunks:.4f} |", flush=True)


def show_peers(source: Path, folder: str, text: str, chunks: int) -> None:
    def run(*command: object) -> str:
        words = list(map(str, command))
        return subprocess.check_output(words, stderr=subprocess.STDOUT, text=True)

    tools = source / "build/bin"
    with tempfile.TemporaryDirectory() as name:
        plain, sample, logits = (Path(name, file) for file in ("f32.gguf", "text", "logits"))
        sample.write_text(text)
        converter = source / "convert_hf_to_gguf.py"
        run(sys.executable, converter, folder, "--outtype=f32", f"--outfile={plain}")
        score = [tools / "llama-perplexity", "-c", CHUNK, "--chunks", chunks, "--no-escape"]
        score += ["-f", sample, "--kl-divergence-base", logits]
        run(*score, "-m", plain)
        for kind in GGUF_KINDS.values():
            report = run(*score, "--kl-divergence", "-m", quantized_gguf(tools, plain, kind))
            (mean,) = re.findall(r"Mean +KLD: +(\S+)", report)
            print(f"| llama.cpp {kind} | {float(mean):.4f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.divergence", description=__doc__)
    parser.add_argument("--probe", default="build/tests/probe_logits", help="of `make test-build`")
    parser.add_argument("--llama-cpp", type=Path, help="its source folder, built in build/")
    parser.add_argument("--model", default=CHAT_MODEL)
    parser.add_argument("--chunks", type=int, default=8)
    arguments = parser.parse_args()
    patterns = ["*.json", "*.safetensors", "merges.txt"]
    folder = snapshot_download(arguments.model, allow_patterns=patterns, ignore_patterns="*/*")
    text = " ".join(word for topic in TOPICS for word in topics[topic].split())

    print("| Method | Mean KL divergence |", "|---|---|", sep="\n")
    show_ours(arguments.probe, folder, text, arguments.chunks)
    if arguments.llama_cpp:
        show_peers(arguments.llama_cpp, folder, text, arguments.chunks)


if __name__ == "__main__":
    main()
