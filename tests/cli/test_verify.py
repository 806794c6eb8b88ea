"""`samewise verify`. test_verify_answer.c has the comparison itself."""

import json
import os
import re
import shlex
import shutil
import subprocess

import pytest

import encoders
import tiny
from server import lora

RANKS = {"Tensor-parallel ranks", "Pipeline stages"}
ROW = re.compile(r"^(.{26}) (reference|identical|skipped|DIFFERENT|FAILED) +(.*)$", re.M)


def rows_of(printed):
    """Each way's result, with the rest of its row."""
    return {way.strip(): (result, rest) for way, result, rest in ROW.findall(printed)}


@pytest.fixture
def verify(build):
    def run(model, *flags, status=0, env=None):
        command = [build / "samewise", "verify", model, "--threads=1", *flags]
        env = {**os.environ, **(env or {})}
        done = subprocess.run(command, capture_output=True, text=True, timeout=300, env=env)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr, rows_of(done.stdout)

    return run


@pytest.fixture
def without_mpi(tmp_path):
    return {"PATH": str(tmp_path / "nothing")}


def ways(rows, wanted):
    return {way for way, (result, _) in rows.items() if result == wanted}


def test_every_way_takes_place_and_agrees(verify, build, chat_model, tmp_path):
    for seed, name in enumerate("ab"):
        lora.save_adapter(chat_model, tmp_path / name, seed)
    drafts = json.dumps({"model": str(chat_model), "back_off": False})
    printed, rows = verify(chat_model, *lora.modules(tmp_path, "ab"), "-sc", drafts)

    assert ways(rows, "identical") == rows.keys() - {"Alone"}, printed
    assert f"Same bits in {len(rows) - 1} ways; 0 skipped." in printed
    for way, proof in {
        "Alone": r"194 tokens, \d+ logprobs +194 steps, 0 tokens from the cache",
        "In a batch with strangers": "15 requests in",
        "From the prefix cache": r"[1-9]\d* tokens from the cache",
        "Beside adapters": "4 of 4 answers changed",
        "Preempted": r"[1-9]\d* preemption",
        "Another thread count": "2 threads",
        "N-gram speculation": r"[1-9]\d* of \d+ drafts accepted",
        "Adapters evicted": r"[1-9]\d* reloads",
        "LoRA off": "102 tokens",
        "Tensor-parallel ranks": r"[1-9]\d* messages between 2 ranks",
        "Prefill and decode apart": r"[1-9]\d* tokens pulled",
    }.items():
        assert re.search(proof, rows[way][1]), printed

    tiers = subprocess.check_output([build / "tests/check_kernels", "--list"], text=True).split()
    for tier in tiers[:-1]:
        assert f"{tier} kernels" in rows[f"Kernels: {tier}"][1]


def test_an_encoders_vectors_and_the_ways_that_cannot_run(verify, tmp_path, without_mpi):
    encoders.save(tmp_path, "bert")
    _, rows = verify(tmp_path, env=without_mpi)
    assert ways(rows, "identical") >= {"In a batch with strangers", "Reversed and staggered"}
    assert f"6 inputs, {6 * encoders.WIDTH} values" in rows["Another thread count"][1]
    for way, reason in {
        "Preempted": "does not generate",
        "From the prefix cache": "no cache",
        "LoRA off": "--lora-modules",
        "Pipeline stages": "install openmpi-bin",
    }.items():
        assert rows[way][0] == "skipped" and reason in rows[way][1]


def test_a_way_that_does_not_come_about_does_not_pass(verify, chat_model, without_mpi):
    """No prompt of such a context fills a block."""
    flags = ["--max-model-len=64", "--block-size=64", "--quantization=int8"]
    _, rows = verify(chat_model, *flags, env=without_mpi)
    assert rows["From the prefix cache"] == (
        "skipped",
        "it did not come about: 0 tokens from the cache",
    )


def test_a_difference_is_found_and_named(verify, chat_model, tmp_path):
    """In place of starting ranks, this mpirun changes a few weights by a thousandth."""
    model, other = (shutil.copytree(chat_model, tmp_path / name) for name in ("model", "other"))
    with tiny.edit_weights(other) as weights:
        weights["model.norm.weight"] *= 1.001
    swap = shlex.join(["mv", str(other / "model.safetensors"), str(model)])
    mpirun = tmp_path / "mpirun.openmpi"
    mpirun.write_text(f"#!/bin/sh\n{swap}\nexit 1\n")
    mpirun.chmod(0o755)

    printed, rows = verify(model, status=1, env={"PATH": f"{tmp_path}:{os.environ['PATH']}"})
    later = {way for way in rows if way.startswith(("Kernels", "Prefill"))}
    assert ways(rows, "DIFFERENT") == later and ways(rows, "skipped") >= RANKS
    assert re.search(
        r"^Kernels: portable: for the brief prompt, at output token 0, the logprob of id \d+ is "
        r"\S+ \(0x\w{8}\), not \S+ \(0x\w{8}\)$",
        printed,
        re.M,
    )
    assert f"NOT verified: {len(later)} different" in printed


def test_a_model_that_cannot_answer_is_not_verified(verify, chat_model, tmp_path):
    printed, rows = verify(tmp_path, status=1)
    assert "config.json" in printed and not rows

    with tiny.edit_weights(shutil.copytree(chat_model, tmp_path / "broken")) as weights:
        weights["model.norm.weight"] *= float("nan")
    printed, rows = verify(tmp_path / "broken", status=1)
    assert list(rows) == ["Alone"] and rows["Alone"][0] == "FAILED" and "not finite" in printed
