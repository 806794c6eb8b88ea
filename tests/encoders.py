"""Tiny encoders with their families' own tokenizers, in which each letter is a token."""

import base64
import random
import string

import numpy as np
import sentence_transformers
import tokenizers
import torch
import transformers
from sentence_transformers.sentence_transformer import modules

import tiny

TOLERANCE = 1e-4
CONTEXT = 200
WIDTH = 72
LETTERS = string.ascii_lowercase
FAMILIES = ["bert", "roberta", "xlm-roberta", "distilbert", "mpnet"]
ROBERTA_TOKENS = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
HEADS = {
    None: transformers.AutoModel,
    "masks": transformers.AutoModelForMaskedLM,
    "sequences": transformers.AutoModelForSequenceClassification,
    "tokens": transformers.AutoModelForTokenClassification,
}


def make_tokenizer(family):
    def numbered(tokens):
        return {token: i for i, token in enumerate(tokens)}

    pieces = [*LETTERS, *(f"##{letter}" for letter in LETTERS)]
    if family == "xlm-roberta":
        scored = [(token, -1.0) for token in [*ROBERTA_TOKENS, "▁", *LETTERS]]
        return transformers.XLMRobertaTokenizer(vocab=scored)
    if family == "mpnet":
        return transformers.MPNetTokenizer(vocab=numbered([*ROBERTA_TOKENS, "[UNK]", *pieces]))
    if family in ("bert", "distilbert"):
        kind = transformers.BertTokenizer if family == "bert" else transformers.DistilBertTokenizer
        return kind(vocab=numbered(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *pieces]))
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    return transformers.RobertaTokenizer(vocab=numbered([*ROBERTA_TOKENS, *alphabet]), merges=[])


def make_config(family, settings):
    shape = {"hidden_size": WIDTH, "num_attention_heads": 3, "num_hidden_layers": 2}
    shape["hidden_dim" if family == "distilbert" else "intermediate_size"] = 150
    shape["max_position_embeddings"] = CONTEXT + 2 * (family not in ("bert", "distilbert"))
    if "roberta" in family:
        shape["type_vocab_size"] = 1
    return transformers.AutoConfig.for_model(family, vocab_size=tiny.VOCAB, **shape | settings)


def randomize(model):
    torch.manual_seed(0)
    for name, parameter in model.named_parameters():
        if "relative_attention_bias" in name:
            parameter.data.normal_()
        elif parameter.dim() == 2:
            parameter.data.normal_(std=1.5 / parameter.shape[1] ** 0.5)
        else:
            parameter.data.normal_(mean=0 if name.endswith("bias") else 1, std=0.3)
    return model.eval()


def save(folder, family, head=None, **settings):
    """Writes a seeded encoder with one of HEADS, and returns the model."""
    model = randomize(HEADS[head].from_config(make_config(family, settings)))
    model.save_pretrained(folder)
    make_tokenizer(family).save_pretrained(folder)
    return model


def save_embedder(folder, family="bert", *after, mode="mean", pooling=None, **settings):
    """Writes a folder of sentence-transformers, with the modules `after` behind the pooling."""
    save(folder, family)
    parts = [
        modules.Transformer(str(folder)),
        modules.Pooling(WIDTH, pooling_mode=mode, **(pooling or {})),
        *(randomize(module) for module in after),
    ]
    sentence_transformers.SentenceTransformer(modules=parts, **settings).save(
        str(folder), create_model_card=False
    )
    return folder


def load_embedder(folder):
    return sentence_transformers.SentenceTransformer(
        str(folder), device="cpu", model_kwargs={"dtype": torch.float32}
    )


def text_of(letters, seed=0):
    """Words of one to nine letters. Tokenizers of bytes count the spaces too."""
    dice = random.Random(f"{letters} {seed}")
    text = "".join(dice.choices(LETTERS, k=letters))
    cuts = [0]
    while cuts[-1] < letters:
        cuts.append(cuts[-1] + dice.randint(1, 9))
    return " ".join(text[start:end] for start, end in zip(cuts, cuts[1:], strict=False))


TEXTS = [text_of(letters) for letters in (1, 2, 11, 14, 15, 30, 47, 64, 100, 150)]


def embed(server, texts, **fields):
    answer = server.post("/v1/embeddings", {"input": texts, "encoding_format": "base64", **fields})
    rows = [base64.b64decode(item["embedding"]) for item in answer["data"]]
    return np.stack([np.frombuffer(row, np.float32) for row in rows])


def pool(server, texts, **fields):
    answer = server.post("/pooling", {"input": texts, **fields})
    return [np.array(item["data"]) for item in answer["data"]]


def score(server, queries, documents, **fields):
    answer = server.post("/score", {"queries": queries, "documents": documents, **fields})
    return np.array([item["score"] for item in answer["data"]])


def run(model, tokenizer, *texts, **options):
    """The first output of transformers for one text or pair."""
    with torch.no_grad():
        return model(**tokenizer(*texts, return_tensors="pt", **options))[0][0].numpy()


def assert_close(ours, theirs):
    """Row by row, since rows may differ in length."""
    assert [np.shape(row) for row in ours] == [np.shape(row) for row in theirs]
    error = max(np.abs(a - b).max() for a, b in zip(ours, theirs, strict=True))
    print(f"largest error: {error:.1e}")
    assert error < TOLERANCE


def refusal(server, path, body):
    status, answer = server.request(path, body)
    assert status == 400, answer
    return answer["error"]["message"]
