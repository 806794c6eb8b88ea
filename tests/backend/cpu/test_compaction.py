"""Bfloat16 weights take 12 bits each, and lose nothing."""

import re

import pytest
import torch

import tiny
from engine.logits import logits_of
from serving import Server


@pytest.mark.parametrize("threads", [1, 5])
def test_outliers_and_pruned_rows_among_ordinary_weights(build, tmp_path, threads):
    """The first need patches, and the second leave their panels plain among lean ones."""
    sizes = {"hidden_size": 192, "intermediate_size": 2200, "tie_word_embeddings": True}
    folder = tiny.save(tmp_path, "llama", dtype=torch.bfloat16, **sizes)
    with tiny.edit_weights(folder) as weights:
        for matrix in (tensor for tensor in weights.values() if tensor.dim() == 2):
            matrix[torch.rand(matrix.shape) < 0.001] = 0
            matrix[torch.rand(matrix.shape) < 0.0002] = 3
            matrix[40::100] = 0

    ids = list(range(30, 90))
    ours = logits_of(build, folder, ids, dtype="float32", threads=threads)
    with torch.no_grad():
        theirs = tiny.load(folder)(torch.tensor([ids])).logits[0]
    assert (ours.log_softmax(-1) - theirs.log_softmax(-1)).abs().max() < 1e-3


def test_a_published_model_takes_three_quarters_of_its_file(build, smollm2):
    with Server(build, smollm2) as server:
        (mib,) = re.findall(r"weights (\d+) MiB", server.log)
    assert int(mib) * 2**20 / (smollm2 / "model.safetensors").stat().st_size < 0.76
