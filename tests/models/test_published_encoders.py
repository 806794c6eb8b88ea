"""Published encoders, downloaded by samewise itself, agree with their references in float32."""

import numpy as np
import pytest
import sentence_transformers
import transformers

import encoders
from encoders import assert_close, embed, pool, run, score
from serving import Server
from text.tokenizer.corpus import SENTENCES

pytestmark = pytest.mark.slow

# From one word to beyond every model's limit.
TEXTS = ["a", *SENTENCES, " ".join(SENTENCES[:6]), " ".join(SENTENCES * 4), "one two " * 400]
CUT = {"truncate_prompt_tokens": -1}


def check_ids(server, tokenizer):
    for text in TEXTS:
        assert server.post("/tokenize", {"prompt": text})["tokens"] == tokenizer(text).input_ids


@pytest.mark.parametrize(
    "name",
    [
        "sentence-transformers/all-MiniLM-L6-v2",
        "sentence-transformers/all-mpnet-base-v2",
        "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
        "intfloat/e5-small-v2",
    ],
)
def test_embedders(build, name):
    with Server(build, name) as server:
        model = encoders.load_embedder(name)
        check_ids(server, model.tokenizer)
        assert server.request("/v1/models")[1]["data"][0]["max_model_len"] == model.max_seq_length
        assert_close(embed(server, TEXTS, **CUT), model.encode(TEXTS, batch_size=1))


def test_bfloat16_keeps_the_direction(build):
    name = "sentence-transformers/all-MiniLM-L6-v2"
    with Server(build, name, "--dtype=bfloat16") as server:
        cosines = (embed(server, TEXTS, **CUT) * encoders.load_embedder(name).encode(TEXTS)).sum(1)
    print(f"lowest cosine: {cosines.min():.5f}")
    assert cosines.min() >= 0.999


@pytest.mark.parametrize("name", ["FacebookAI/roberta-base", "FacebookAI/xlm-roberta-base"])
def test_bare_encoders(build, name):
    flags = ["--pooler-config", '{"pooling_type": "MEAN", "use_activation": false}']
    with Server(build, name, *flags) as server:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        model = transformers.AutoModel.from_pretrained(name)
        check_ids(server, tokenizer)
        theirs = [run(model, tokenizer, text, truncation=True).mean(0) for text in TEXTS]
        assert_close(embed(server, TEXTS, **CUT), theirs)
        one = {"add_special_tokens": False}
        assert_close(embed(server, "a", **one), run(model, tokenizer, "a", **one))


def test_a_cross_encoder(build):
    name = "cross-encoder/ms-marco-MiniLM-L6-v2"
    with Server(build, name) as server:
        model = sentence_transformers.CrossEncoder(name, device="cpu")
        check_ids(server, model.tokenizer)
        for query in "Where does the fox jump?", TEXTS[-2]:
            theirs = model.predict([(query, text) for text in TEXTS[::3]], batch_size=1)
            assert_close(score(server, query, TEXTS[::3], **CUT), theirs)


@pytest.mark.parametrize(
    ("name", "head"),
    [
        ("distilbert/distilbert-base-uncased-finetuned-sst-2-english", "sequences"),
        ("dslim/bert-base-NER", "tokens"),
    ],
)
def test_classifiers(build, name, head):
    with Server(build, name) as server:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        model = encoders.HEADS[head].from_pretrained(name)
        check_ids(server, tokenizer)
        logits = [run(model, tokenizer, text, truncation=True) for text in TEXTS]
        theirs = [np.exp(rows) / np.exp(rows).sum(-1, keepdims=True) for rows in logits]
        assert_close(pool(server, TEXTS, **CUT), theirs)
        assert_close(pool(server, TEXTS, use_activation=False, **CUT), logits)
