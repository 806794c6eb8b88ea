"""The probe that compiles schemas, over a small vocabulary whose tokens straddle JSON's parts."""

import json
import subprocess

import pytest

from text.schema.reference import Compiler


def save_tokenizer(folder):
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

    sample = {"a": [1, 20, -0.5, 1e-7, True], "name": {"b": None, "c": "é\n😀\\"}, "d": [{}, False]}
    layouts = [{}, {"indent": 2}, {"separators": (",", ":")}]
    texts = [json.dumps(sample, ensure_ascii=False, **layout) for layout in layouts]

    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=320, initial_alphabet=alphabet, max_token_length=6, show_progress=False
    )
    tokenizer.train_from_iterator(texts, trainer)
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


@pytest.fixture(scope="session")
def compiler(build, tmp_path_factory):
    folder = save_tokenizer(tmp_path_factory.mktemp("schema-tokenizer"))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([build / "tests/probe_schema", folder], **pipes) as probe:
        yield Compiler(probe)
    assert probe.returncode == 0
