"""Tiny encoders of every family, and decoders that pool, agree with transformers."""

import numpy as np
import pytest
import torch
import transformers

import encoders
import tiny
from encoders import CONTEXT, FAMILIES, TEXTS, assert_close, embed, pool, run, score
from serving import Server

EVERY_TOKEN = ["--pooler-config", '{"task": "token_embed", "use_activation": false}']


def states_of(model, ids):
    with torch.no_grad():
        return model.base_model(input_ids=torch.tensor([ids]))[0][0].numpy()


def softmax(logits):
    return torch.tensor(logits).softmax(-1).numpy()


@pytest.mark.parametrize("head", [None, "masks"])
@pytest.mark.parametrize("family", FAMILIES)
def test_every_tokens_state_at_every_length(build, tmp_path, family, head):
    """Token 1 pads in three of the families, and then takes no position, even within a text."""
    model = encoders.save(tmp_path, family, head)
    dice = np.random.default_rng(0)
    lengths = [*range(1, 50), 64, 65, 129, CONTEXT - 1, CONTEXT]
    inputs = [dice.choice([1] * 30 + list(range(tiny.VOCAB)), n).tolist() for n in lengths]
    with Server(build, tmp_path, *EVERY_TOKEN) as server:
        assert_close(pool(server, inputs), [states_of(model, ids) for ids in inputs])
        assert server.request("/pooling", {"input": [5] * (CONTEXT + 1)})[0] == 400


@pytest.mark.parametrize("activation", ["gelu_new", "relu", "silu"])
def test_other_activations(build, tmp_path, activation):
    model = encoders.save(tmp_path, "bert", hidden_act=activation, num_attention_heads=1)
    ids = list(range(40))
    with Server(build, tmp_path, *EVERY_TOKEN) as server:
        assert_close(pool(server, ids), [states_of(model, ids)])


@pytest.mark.parametrize("family", FAMILIES)
def test_labels_of_sequences(build, tmp_path, family):
    model = encoders.save(tmp_path, family, "sequences", id2label=dict(enumerate("xyz")))
    logits = np.stack([run(model, encoders.make_tokenizer(family), text) for text in TEXTS])
    with Server(build, tmp_path) as server:
        data = server.post("/classify", {"input": TEXTS})["data"]
        assert_close(pool(server, TEXTS, use_activation=False), logits)
    assert_close([item["probs"] for item in data], softmax(logits))
    assert [item["label"] for item in data] == ["xyz"[best] for best in logits.argmax(-1)]


@pytest.mark.parametrize("family", FAMILIES)
def test_labels_of_tokens(build, tmp_path, family):
    model = encoders.save(tmp_path, family, "tokens", num_labels=5)
    logits = [run(model, encoders.make_tokenizer(family), text) for text in TEXTS]
    with Server(build, tmp_path) as server:
        assert_close(pool(server, TEXTS, use_activation=False), logits)
        assert_close(pool(server, TEXTS), [softmax(rows) for rows in logits])


@pytest.mark.parametrize("family", FAMILIES)
def test_scores_of_pairs(build, tmp_path, family):
    model = encoders.save(tmp_path, family, "sequences", num_labels=1)
    tokenizer = encoders.make_tokenizer(family)
    cut = {"truncation": True, "max_length": CONTEXT}
    pairs = list(zip(TEXTS, TEXTS[3:] + TEXTS[:3], strict=True))
    logits = np.concatenate([run(model, tokenizer, *pair, **cut) for pair in pairs])
    with Server(build, tmp_path) as server:
        scores = score(server, *map(list, zip(*pairs, strict=True)), truncate_prompt_tokens=-1)
    assert_close(scores, 1 / (1 + np.exp(-logits)))


def test_a_bare_encoder_gives_its_first_token_at_unit_length_and_says_so(build, tmp_path):
    model = encoders.save(tmp_path, "roberta", "masks")
    tokenizer = encoders.make_tokenizer("roberta")
    firsts = [states_of(model, tokenizer(text).input_ids)[0] for text in TEXTS]
    with Server(build, tmp_path) as server:
        assert_close(embed(server, TEXTS), [row / np.linalg.norm(row) for row in firsts])
    assert "does not say how to pool" in server.log


@pytest.mark.parametrize("family", ["llama", "qwen3", "gemma2", "gpt2"])
@pytest.mark.parametrize("bare", [False, True])
def test_a_decoder_embeds_with_its_last_token(build, tmp_path, family, bare):
    tiny.save(tmp_path, family, **(tiny.GEMMA2 if family == "gemma2" else {}))
    model = transformers.AutoModel.from_pretrained(tmp_path, attn_implementation="eager")
    if bare:
        model.save_pretrained(tmp_path)
    inputs = [list(range(3, 3 + length)) for length in (1, 20, 300)]
    flags = ["--dtype=float32", "--skip-tokenizer-init", "--max-num-batched-tokens=64"]
    with Server(build, tmp_path, *flags, *([] if bare else ["--runner=pooling"])) as server:
        ours = embed(server, inputs, use_activation=False)
    assert_close(ours, [states_of(model, ids)[-1] for ids in inputs])


@pytest.mark.parametrize(
    ("head", "family"),
    [
        ("sequences", "qwen3"),
        ("tokens", "llama"),
        ("sequences", "bloom"),
        ("sequences", "mpt"),
        ("tokens", "falcon"),
    ],
)
def test_a_decoder_classifies(build, tmp_path, head, family):
    config = tiny.make_config(family, {"num_labels": 3, "pad_token_id": 0})
    model = encoders.randomize(encoders.HEADS[head].from_config(config))
    model.save_pretrained(tmp_path)
    ids = list(range(1, 150))
    flags = ["--dtype=float32", "--skip-tokenizer-init", "--max-num-batched-tokens=64"]
    with Server(build, tmp_path, *flags) as server, torch.no_grad():
        ours = pool(server, ids, use_activation=False)
        assert_close(ours, model(torch.tensor([ids])).logits.numpy())
