"""sentence-transformers and ONNX Runtime, called in this process with length-sorted batches."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch
from numpy.typing import NDArray
from onnxruntime.transformers.optimizer import optimize_model
from sentence_transformers import SentenceTransformer

BATCH = 32
THREADS = len(os.sched_getaffinity(0))
INPUTS = ["input_ids", "attention_mask"]

Vectors = NDArray[np.float32]
Embedder = Callable[[list[str]], Vectors]


class States(torch.nn.Module):
    def __init__(self, encoder: Any) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> Any:
        return self.encoder(input_ids=input_ids, attention_mask=attention_mask)[0]


def load(name: str) -> Any:
    """A model without files of sentence-transformers gets mean pooling."""
    torch.set_num_threads(THREADS)
    return SentenceTransformer(name, device="cpu", model_kwargs={"dtype": torch.float32})


def with_torch(model: Any) -> Embedder:
    return lambda texts: model.encode(texts, batch_size=BATCH, normalize_embeddings=True)


def export(model: Any, path: Path) -> None:
    """Writes the encoder, after ONNX Runtime's optimizer for transformers."""
    encoder = model[0].auto_model
    sample = model.tokenizer(["a", "a b c"], padding=True, return_tensors="pt")
    plain = path.with_suffix(".plain")
    path.parent.mkdir(parents=True, exist_ok=True)
    torch.onnx.export(
        States(encoder).eval(),
        tuple(sample[name] for name in INPUTS),
        plain,
        input_names=INPUTS,
        dynamic_axes={name: {0: "texts", 1: "tokens"} for name in INPUTS},
        dynamo=False,
    )
    shape = encoder.config.num_attention_heads, encoder.config.hidden_size
    optimize_model(str(plain), "bert", *shape).save_model_to_file(str(path))
    plain.unlink()


def with_onnx(model: Any, path: Path) -> Embedder:
    if not path.exists():
        export(model, path)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    session = onnxruntime.InferenceSession(path, options)

    def embed_batch(texts: list[str]) -> Vectors:
        inputs = model.tokenizer(texts, padding=True, truncation=True, return_tensors="np")
        (states,) = session.run(None, {i.name: inputs[i.name] for i in session.get_inputs()})
        sums: Vectors = (inputs["attention_mask"][:, None].astype(np.float32) @ states)[:, 0]
        sums /= np.linalg.norm(sums, axis=1, keepdims=True)
        return sums

    def embed(texts: list[str]) -> Vectors:
        order = np.argsort([len(text) for text in texts])
        batches = [order[start : start + BATCH] for start in range(0, len(texts), BATCH)]
        rows = np.concatenate([embed_batch([texts[i] for i in batch]) for batch in batches])
        return rows[np.argsort(order)]

    return embed
