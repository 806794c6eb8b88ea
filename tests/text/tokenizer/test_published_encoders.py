"""The tokenizers of published encoders give the ids that AutoTokenizer gives."""

from pathlib import Path

import pytest
from huggingface_hub import snapshot_download

from text.tokenizer.auto import AutoPair

pytestmark = pytest.mark.slow

MODELS = [
    "sentence-transformers/all-MiniLM-L6-v2",
    "sentence-transformers/all-mpnet-base-v2",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "intfloat/e5-small-v2",
    "FacebookAI/roberta-base",
    "FacebookAI/xlm-roberta-base",
    "cross-encoder/ms-marco-MiniLM-L6-v2",
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    "dslim/bert-base-NER",
]


@pytest.fixture(scope="module", params=MODELS)
def pair(request, build):
    patterns = ["*.json", "vocab.txt", "merges.txt"]
    folder = snapshot_download(request.param, allow_patterns=patterns, ignore_patterns="*/*")
    return AutoPair(build, Path(folder))


def test_the_corpus_encodes_and_decodes_as_in_the_reference(pair):
    pair.check_corpus(count=1500)


def test_long_inputs_are_cut_as_in_the_reference(pair):
    texts = pair.texts(count=100)
    pair.check_inputs(texts, limit=16)
    for limit in (4, 33, 128):
        pair.check_inputs(texts, texts[::-1], limit)


def test_the_length_and_the_type_ids_are_those_of_the_reference(pair):
    pair.check_settings()
