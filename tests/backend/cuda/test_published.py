"""Published checkpoints on a real GPU, against transformers and sentence-transformers."""

import json
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from huggingface_hub import snapshot_download
from transformers import AutoTokenizer

import encoders
import tiny
from backend.cuda.servers import row_errors, scores_of, start
from backend.cuda.test_decoders import scores_by
from cli.test_verify import rows_of, ways
from models.test_published_encoders import CUT, TEXTS
from models.test_reference import assert_follows
from text.tokenizer.corpus import SENTENCES

pytestmark = pytest.mark.real_gpu

ROOMY = "--kv-cache-memory-bytes=1G"


@pytest.fixture(scope="module")
def prompt(smollm2):
    return AutoTokenizer.from_pretrained(smollm2).encode(" ".join(SENTENCES * 4))[:600]


def test_a_decoder_in_float32(build, smollm2, prompt):
    with start(build, smollm2, "--dtype=float32", ROOMY) as server:
        assert_follows(server, tiny.load(smollm2), prompt)


def test_its_bfloat16_is_closer_than_in_transformers(build, smollm2, prompt, record_property):
    with start(build, smollm2, ROOMY) as server:
        ids, ours = scores_of(server, prompt, 24)
    exact, theirs = (scores_by(tiny.load(smollm2, t), ids) for t in (torch.float32, torch.bfloat16))
    errors = [np.median(row_errors(run, exact)) for run in (ours, theirs)]
    record_property("note", "SmolLM2's error: {:.4f}; in transformers: {:.4f}".format(*errors))
    assert errors[0] < errors[1]


@pytest.mark.parametrize("flags", [[], ["--quantization=int8"], ["--kv-cache-dtype=fp8"]], ids=str)
def test_it_answers_freely_and_under_a_schema(build, smollm2, flags):
    question = [{"role": "user", "content": "What is the capital of France?"}]
    city = {"properties": {"city": {"type": "string"}}, "required": ["city"], "type": "object"}
    body = {"messages": question, "temperature": 0, "max_tokens": 60}
    with start(build, smollm2, ROOMY, *flags) as server:
        free, formed = (
            server.post("/v1/chat/completions", body | form)["choices"][0]["message"]["content"]
            for form in ({}, {"structured_outputs": {"json": city}})
        )
    assert "Paris" in free and json.loads(formed) == {"city": "Paris"}


def test_it_is_verified(build, smollm2, record_property):
    drafts = json.dumps({"model": str(smollm2), "quantization": "int8", "back_off": False})
    command = [build / "samewise", "verify", smollm2, "--device=cuda", ROOMY, "-sc", drafts]
    printed = subprocess.check_output(command, text=True)
    record_property("note", printed)
    assert ways(rows_of(printed), "identical") >= {"Preempted", "N-gram speculation"}


def test_an_embedder(build, record_property):
    files = ["*.json", "model.safetensors"]
    folder = Path(snapshot_download("sentence-transformers/all-MiniLM-L6-v2", allow_patterns=files))
    theirs = encoders.load_embedder(folder).encode(TEXTS, batch_size=1)
    with start(build, folder, "--dtype=float32") as server:
        encoders.assert_close(encoders.embed(server, TEXTS, **CUT), theirs)
    with start(build, folder) as server:
        cosines = (encoders.embed(server, TEXTS, **CUT) * theirs).sum(1)
    record_property("note", f"MiniLM's lowest cosine: {cosines.min():.6f}")
    assert cosines.min() >= 0.999
