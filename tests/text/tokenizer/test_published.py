"""Published tokenizers give the ids and the text that `tokenizers` gives."""

import json
import random

import pytest

from text.tokenizer import vocabularies
from text.tokenizer.auto import AutoPair
from text.tokenizer.corpus import corpus
from text.tokenizer.pair import Pair

pytestmark = pytest.mark.slow

ON_THE_HUB = ["gpt2", "smollm2"]
REBUILT = ["qwen2", "llama3", "llama2", "llama2_metaspace", "gemma", "phi3", "phi4", "phi4_mini"]
REBUILT += ["bloom", "falcon", "gpt_neox", "mpt"]


def only(*names):
    return pytest.mark.parametrize("name", names)


every_tokenizer = only(*ON_THE_HUB, *REBUILT)


@pytest.fixture(scope="module")
def loaded():
    return {}


@pytest.fixture
def pair(name, loaded, request, build, tmp_path_factory):
    if name not in loaded and name in ON_THE_HUB:
        loaded[name] = Pair(build, request.getfixturevalue(name))
    elif name not in loaded:
        loaded[name] = Pair(build, tmp_path_factory.mktemp(name), getattr(vocabularies, name)())
    return loaded[name]


@every_tokenizer
def test_the_corpus_encodes_and_decodes_as_in_the_reference(pair):
    texts = corpus(pair.added_tokens[:20], count=2000)
    pair.check_decoding(pair.check_encoding(texts, special=True))
    pair.check_encoding(texts[:100], special=False)


@pytest.mark.parametrize(
    "name, tokenizer_class",
    [
        ("bloom", "BloomTokenizerFast"),
        ("falcon", "PreTrainedTokenizerFast"),
        ("mpt", "GPTNeoXTokenizer"),
    ],
)
def test_the_models_class_gives_the_same_ids(build, tmp_path, name, tokenizer_class):
    pair = AutoPair(build, tmp_path, getattr(vocabularies, name)())
    (tmp_path / "config.json").write_text(json.dumps({"model_type": name}))
    settings = {"tokenizer_class": tokenizer_class, "add_prefix_space": False}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings))
    marks = [f"a{mark}b {mark}{mark} {mark}c" for mark in "()[]|^\\.,!?…。，、।۔،"]
    spaces = [f"a{' ' * size}b\n{' ' * size}" for size in range(60)]
    pair.check_inputs([*pair.texts(500), *marks, *spaces, "м 12½3456 x²y 1234567 ٣٤٥"])


def test_llama2_has_the_ids_of_transformers_once_that_has_saved_it(build, tmp_path):
    published = AutoPair(build, tmp_path, vocabularies.llama2())
    settings = {"tokenizer_class": "LlamaTokenizer", "legacy": False}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings))
    assert published.ask([{"text": "</s>a", "special": True}]) != [published.auto.encode("</s>a")]

    published.auto.save_pretrained(tmp_path / "saved")
    AutoPair(build, tmp_path / "saved").check_inputs(["</s>a", *published.texts(100)])


@only("gpt2", "qwen2", "llama3")
def test_broken_characters_decode_as_in_the_reference(pair):
    rng = random.Random(2)
    size = pair.reference.get_vocab_size()
    bounds = [256, 256, size]  # The first 256 tokens are the single bytes.
    pair.check_decoding(
        [[rng.randrange(rng.choice(bounds)) for _ in range(12)] for _ in range(3000)]
    )


@every_tokenizer
def test_every_token_decodes_as_in_the_reference(pair):
    letter = pair.reference.token_to_id("a")
    ids = [i for token in range(pair.reference.get_vocab_size()) for i in (token, letter)]
    pair.check_decoding([ids])


@every_tokenizer
def test_a_character_is_held_until_it_is_whole(pair):
    ids = pair.reference.encode("a𓆏", add_special_tokens=False).ids
    assert len(ids) > 2
    [pieces] = pair.ask([{"ids": ids}])
    assert pieces == ["a", *[""] * (len(ids) - 2), "𓆏", ""]


@only("gpt2")
def test_a_character_in_two_tokens_is_not_replaced(pair):
    assert pair.ask([{"ids": pair.reference.encode("访").ids}])[0][-2:] == ["访", ""]


@only("llama2")
def test_fallback_bytes_stream_without_waiting_for_the_end_of_their_run(pair):
    newline, lead, tail, word = map(pair.reference.token_to_id, ["<0x0A>", "<0xF0>", "<0x9F>", "a"])
    pair.check_decoding([[lead, tail], [lead, tail, word], [tail, newline, word, newline]])
    assert pair.ask([{"ids": [newline, newline, lead]}]) == [["\n", "\n", "", "\ufffd"]]


@every_tokenizer
def test_an_answer_continues_the_text_of_its_prompt(pair):
    ids = pair.reference.encode("Hello big 𐌰 world").ids
    cuts = range(len(ids))
    answers = pair.ask({"prompt": ids[:cut], "ids": ids[cut:], "skip": True} for cut in cuts)
    for cut, pieces in zip(cuts, answers, strict=True):
        prompt = pair.reference.decode(ids[:cut]).rstrip("\ufffd")
        assert prompt + "".join(pieces) == "Hello big 𐌰 world"


@every_tokenizer
def test_tokens_have_spellings_and_bytes(pair):
    size = pair.reference.get_vocab_size()
    the = pair.reference.encode("in the", add_special_tokens=False).ids[-1]
    special = pair.reference.token_to_id(pair.added_tokens[-1])
    word, added, *unknown = pair.ask({"token": i} for i in [the, special, -1, size])

    spelling = pair.reference.id_to_token(the)
    assert word == {"spelling": spelling, "bytes": list(b" the"), "id": the, "size": size}
    assert (added["id"], bytes(added["bytes"]).decode()) == (special, pair.added_tokens[-1])
    assert unknown == [{"spelling": "", "bytes": [], "id": -1, "size": size}] * 2


@only("smollm2", "qwen2", "llama2", "gemma", "phi4_mini", "bloom", "falcon", "mpt")
def test_a_megabyte_of_one_thing_encodes(pair):
    """Quadratic work on any of these would take hours."""
    size = 1 << 20
    units = ["a", " ", " \n", "访", "\u0301\u0323"]
    texts = [unit * (size // len(unit.encode())) + "x" for unit in units]
    pair.check_encoding(texts)
