"""Adapters on encoders agree with PEFT, and keep their bits among others."""

from concurrent.futures import ThreadPoolExecutor

import peft
import pytest
import torch

import adapters
import encoders
from encoders import FAMILIES, TEXTS, assert_close, pool, run
from serving import Server

RAW = {"use_activation": False}
IN_LAYERS = r".*layer\.\d.*(query|key|value|dense|lin\d?|attn\.[qkvo])"


def train(folder, base, head, task, seed=0, **options):
    """Saves an adapter with every trained tensor moved, and returns PEFT's model."""
    torch.manual_seed(seed)
    config = peft.LoraConfig(task_type=task, r=4, lora_alpha=6, **options)
    with adapters.quietly():
        model = peft.get_peft_model(encoders.HEADS[head].from_pretrained(base), config)
        for value in adapters.trained_parameters(model).values():
            value.add_(torch.randn_like(value), alpha=0.1)
        model.save_pretrained(folder)
    return model.eval()


@pytest.mark.parametrize("family", FAMILIES)
def test_embedders(build, tmp_path, family):
    base, tokenizer = tmp_path / "base", encoders.make_tokenizer(family)
    models = {"base": encoders.save(base, family)}
    options = {
        "linears": {"target_modules": "all-linear"},
        "dora": {"target_modules": ".*layer.1.*(query|q_lin|attn.q|dense|lin.)", "use_dora": True},
        "tables": {"target_modules": ["word_embeddings", "position_embeddings"]},
    }
    for name, own in options.items():
        models[name] = train(tmp_path / "all" / name, base, None, "FEATURE_EXTRACTION", **own)

    flags = ["--served-model-name=base", "--pooler-config.pooling_type=MEAN"]
    with Server(build, base, *flags, "--lora-dir", tmp_path / "all") as server:

        def vectors(name):
            return [row.tolist() for row in pool(server, TEXTS, model=name, **RAW)]

        alone = [vectors(name) for name in models]
        with ThreadPoolExecutor(8) as clients:
            assert list(clients.map(vectors, [*models] * 4)) == alone * 4
    for ours, model in zip(alone, models.values(), strict=True):
        assert_close(ours, [run(model, tokenizer, text).mean(0) for text in TEXTS])


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(("head", "task"), [("sequences", "SEQ_CLS"), ("tokens", "TOKEN_CLS")])
def test_classifiers_with_heads_of_their_own(build, tmp_path, family, head, task):
    encoders.save(tmp_path / "base", family, head)
    model = train(tmp_path / "a", tmp_path / "base", head, task, target_modules=IN_LAYERS)
    theirs = [run(model, encoders.make_tokenizer(family), text) for text in TEXTS]
    with Server(build, tmp_path / "base", f"--lora-modules=a={tmp_path / 'a'}") as server:
        assert_close(pool(server, TEXTS, model="a", **RAW), theirs)


@pytest.mark.parametrize(
    ("head", "task", "served"),
    [("sequences", "SEQ_CLS", "classify"), ("tokens", "TOKEN_CLS", "token_classify")],
)
def test_an_adapter_brings_the_classifier_that_its_base_lacks(build, tmp_path, head, task, served):
    base, folder = tmp_path / "base", tmp_path / "all"
    encoders.save(base, "roberta", "masks")
    targets = {"target_modules": ["query", "value"]}
    model = train(folder / "a", base, head, task, **targets)
    train(folder / "headless", base, None, "FEATURE_EXTRACTION", **targets)
    theirs = [run(model, encoders.make_tokenizer("roberta"), text) for text in TEXTS]
    with Server(build, base, "--pooler-config.task", served, "--lora-dir", folder) as server:
        assert_close(pool(server, TEXTS, model="a", **RAW), theirs)
        assert "must name an adapter" in encoders.refusal(server, "/pooling", {"input": "a"})
        body = {"input": "a", "model": "headless"}
        assert "modules_to_save" in encoders.refusal(server, "/pooling", body)
    with Server(build, base, "--lora-dir", folder) as embedder:
        message = encoders.refusal(embedder, "/pooling", {"input": "a", "model": "a"})
        assert f"--pooler-config.task {served}" in message
