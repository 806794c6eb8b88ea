"""LoRA adapters made by PEFT, and the logprobs that PEFT gives once it has loaded them again.

Everything that training would change is given random values, large enough to show.
"""

import random
import re
import warnings
from collections import defaultdict
from contextlib import contextmanager

import peft
import safetensors.torch
import torch

import tiny

TOLERANCE = 1e-3
CONFIG = "adapter_config.json"
WEIGHTS = "adapter_model.safetensors"
PREFIX = "base_model.model."
ATTENTION = ["q_proj", "k_proj", "v_proj", "o_proj"]
LINEARS = [*ATTENTION, "gate_proj", "up_proj", "down_proj"]
ENDS = ["embed_tokens", "lm_head"]


@contextmanager
def quietly():
    """PEFT warns about many of the options that are tested on purpose."""
    with warnings.catch_warnings(action="ignore"):
        yield


def load_base(folder, vocab=None):
    """With `vocab`, resized as a user does who has changed the tokenizer."""
    model = tiny.load(folder)
    if vocab:
        kept = model.get_input_embeddings().num_embeddings
        model.resize_token_embeddings(vocab, mean_resizing=False)
        for matrix in model.get_input_embeddings(), model.get_output_embeddings():
            matrix.weight.data[kept:].normal_(std=matrix.weight[:kept].std().item())
    return model


def trained_parameters(model):
    return {name: value.data for name, value in model.named_parameters() if value.requires_grad}


def train(base, *, vocab=None, seed=0, strength=0.3, **options):
    """A PEFT model as training might leave it. `options` are those of LoraConfig."""
    torch.manual_seed(seed)
    options = {"r": 4, "lora_alpha": 6, "target_modules": "all-linear", **options}
    config = peft.LoraConfig(task_type="CAUSAL_LM", **options)
    with quietly():
        model = peft.get_peft_model(load_base(base, vocab), config)

    row_size = model.get_input_embeddings().weight.std().item()
    for name, value in trained_parameters(model).items():
        if ".lora_A." in name:
            value.normal_(std=value.shape[1] ** -0.5)
        elif ".lora_embedding_A." in name:
            value.normal_(std=row_size)
        elif "_B." in name and value.dim() == 2:
            value.normal_(std=strength * value.shape[1] ** 0.5 / config.lora_alpha)
        elif "magnitude" in name:
            value.mul_(1 + strength * torch.randn_like(value))
        else:
            value.add_(torch.randn_like(value), alpha=strength * (value.std().item() or 0.3))
    return model.eval()


def save(folder, base, *, dtype=torch.float32, pickled=False, **options):
    """Writes an adapter for the model in `base`, and returns the folder. See `train`."""
    with quietly():
        train(base, **options).to(dtype).save_pretrained(folder, safe_serialization=not pickled)
    return folder


def load(folder, base, vocab=None):
    """The reference, in float32. Being trainable only marks which parameters are the adapter's."""
    with quietly():
        model = peft.PeftModel.from_pretrained(load_base(base, vocab), folder, is_trainable=True)
    return model.eval()


def sample_ids(vocab=None, count=40):
    """Has the first and the last tokens, which are those that the tests train or add."""
    vocab = vocab or tiny.VOCAB
    dice = random.Random(3)
    ids = [*range(8), *range(vocab - 8, vocab), *dice.choices(range(vocab), k=count - 16)]
    dice.shuffle(ids)
    return ids


def logprobs_of(model, ids):
    with torch.no_grad():
        return model(input_ids=torch.tensor([ids])).logits[0].double().log_softmax(-1)


def assert_every_part_shows(model, ids):
    """A tenth off any one kind of tensor, such as up_proj's B, is far beyond the tolerance.

    A scales as B does. The vision tower and the originals of saved modules never run.
    """
    kinds = defaultdict(list)
    for name, value in trained_parameters(model).items():
        if not re.search("vision|projector|original_module|lora_A", name):
            kinds[re.sub(r"\d+\.", "", name)].append(value)
    assert kinds

    exact = logprobs_of(model, ids)
    for kind, values in kinds.items():
        originals = [value.clone() for value in values]
        for value in values:
            value.mul_(0.9)
        assert (logprobs_of(model, ids) - exact).abs().max() > 10 * TOLERANCE, kind
        for value, original in zip(values, originals, strict=True):
            value.copy_(original)


@contextmanager
def edit_weights(folder):
    weights = safetensors.torch.load((folder / WEIGHTS).read_bytes())
    yield weights
    safetensors.torch.save_file(weights, folder / WEIGHTS)


def rename_tensors(folder, pattern, replacement):
    with edit_weights(folder) as weights:
        renamed = {re.sub(pattern, replacement, name): value for name, value in weights.items()}
        assert renamed.keys() != weights.keys()
        weights.clear()
        weights.update(renamed)
