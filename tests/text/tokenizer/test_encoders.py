"""Small WordPiece and Unigram tokenizers agree with `tokenizers` and with AutoTokenizer."""

import base64
import itertools
import json
import random
import struct

import pytest
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, trainers

from text.tokenizer.auto import ODD_TEXTS, AutoPair
from text.tokenizer.corpus import corpus
from text.tokenizer.pair import Pair
from text.tokenizer.vocabularies import added_token, template

SPECIAL = ["<s>", "<pad>", "</s>", "<unk>", "<mask>", "[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
TEXTS = corpus(SPECIAL, count=200) + ODD_TEXTS
REPLACEMENTS = {
    "Ａ": "A",
    "ª": "a",
    "²": "2",
    "ﬁ": "fi",
    "\xa0": " ",
    "\t": " ",
    "\r": " ",
    "\n": " ",
    "\x1f": "",
    "e\u0301": "é",
    "ｶ": "カ",
    "ｶﾞ": "ガ",
}


def character_map(replacements):
    """A double-array trie that gives each node a block of 256 units."""
    units, blocks, strings = {0: 256 << 10}, {b"": 256}, b""
    for key, replacement in replacements.items():
        key = key.encode()
        for size in range(1, len(key) + 1):
            block = blocks.setdefault(key[:size], 256 * (len(blocks) + 1))
            at = blocks[key[: size - 1]] ^ key[size - 1]
            is_leaf = size == len(key)
            units[at] = units.get(at, 0) | (at ^ block) << 10 | is_leaf << 8 | key[size - 1]
        units[block] = 1 << 31 | len(strings)
        strings += replacement.encode() + b"\0"
    count = 256 * (len(blocks) + 1)
    trie = struct.pack(f"<{count}I", *(units.get(at, 0) for at in range(count)))
    return struct.pack("<I", len(trie)) + trie + strings


def precompiled(contents):
    return {"type": "Precompiled", "precompiled_charsmap": base64.b64encode(contents).decode()}


def train(model, trainer, pre_tokenizer, **options):
    tokenizer = Tokenizer(model)
    tokenizer.pre_tokenizer = pre_tokenizer
    options |= {"vocab_size": 1500, "special_tokens": SPECIAL, "show_progress": False}
    lowered = [normalizers.BertNormalizer().normalize_str(text) for text in TEXTS[:40]]
    tokenizer.train_from_iterator(TEXTS[:100] + lowered, trainer(**options))
    return json.loads(tokenizer.to_str())


@pytest.fixture(scope="module")
def wordpiece():
    return train(models.WordPiece(), trainers.WordPieceTrainer, pre_tokenizers.BertPreTokenizer())


@pytest.fixture(scope="module")
def unigram():
    contents = train(
        models.Unigram(), trainers.UnigramTrainer, pre_tokenizers.Metaspace(), unk_token="<unk>"
    )
    return contents | {"normalizer": precompiled(character_map(REPLACEMENTS))}


@pytest.fixture(scope="module")
def bpe():
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    return train(
        models.BPE(), trainers.BpeTrainer, pre_tokenizers.ByteLevel(), initial_alphabet=alphabet
    )


def with_model(contents, **fields):
    return contents | {"model": contents["model"] | fields}


def save(folder, **files):
    for name, contents in files.items():
        (folder / f"{name}.json").write_text(json.dumps(contents))


def vocab_lines(wordpiece):
    vocab = wordpiece["model"]["vocab"]
    return "".join(token + "\n" for token in sorted(vocab, key=vocab.get))


@pytest.fixture
def bert(build, tmp_path, wordpiece):
    save(tmp_path, config={"model_type": "bert"})
    return AutoPair(build, tmp_path, wordpiece)


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"clean_text": False},
        {"handle_chinese_chars": False},
        {"lowercase": False},
        {"strip_accents": False},
        {"lowercase": False, "strip_accents": True},
    ],
    ids=str,
)
def test_bert_normalizer(build, tmp_path, wordpiece, changes):
    normalizer = json.loads(normalizers.BertNormalizer().__getstate__()) | changes
    Pair(build, tmp_path, wordpiece | {"normalizer": normalizer}).check_encoding(TEXTS)


@pytest.mark.parametrize(
    "fields",
    [
        {"max_input_chars_per_word": 4},
        {"continuing_subword_prefix": ""},
        {"continuing_subword_prefix": "@@"},
    ],
    ids=str,
)
def test_wordpiece_options(build, tmp_path, wordpiece, fields):
    Pair(build, tmp_path, with_model(wordpiece, **fields)).check_encoding(TEXTS)


@pytest.mark.parametrize("cleanup", [False, True])
def test_wordpiece_decoder(build, tmp_path, wordpiece, cleanup):
    tokens = ["[UNK]", "a", "##a", "##", "####", ".", "?", "!", ",", "' x", "n't", "'m", "do not"]
    tokens += ["'s", "'ve", "'re"]
    contents = with_model(wordpiece, vocab={token: i for i, token in enumerate(tokens)})
    contents["decoder"] = {"type": "WordPiece", "prefix": "##", "cleanup": cleanup}
    contents["added_tokens"] = [added_token(0, "[UNK]")]
    sequences = [list(ids) for ids in itertools.product(range(len(tokens)), repeat=2)]
    Pair(build, tmp_path, contents).check_decoding(sequences)


@pytest.mark.parametrize("byte_count", [0, 0xE8, 256])
@pytest.mark.parametrize("added", [False, True])
def test_unigram_fuses_unknown_characters_or_spells_their_bytes(
    build, tmp_path, unigram, byte_count, added
):
    vocab = unigram["model"]["vocab"] + [[f"<0x{byte:02X}>", -20.0] for byte in range(byte_count)]
    contents = with_model(unigram, vocab=vocab, byte_fallback=byte_count > 0)
    contents["added_tokens"] = unigram["added_tokens"] if added else []
    Pair(build, tmp_path, contents).check_encoding([*TEXTS, "𓆏<unk>𓆏 <unk><unk>"])


def test_unigram_without_an_unknown_token_names_the_character(build, tmp_path):
    pair = Pair(build, tmp_path, {"model": {"type": "Unigram", "vocab": [["a", -1]]}})
    known, unknown = pair.ask([{"text": "aa"}, {"text": "aé"}])
    assert known == [0, 0]
    assert "U+00E9" in unknown["error"]


def test_tokens_are_added_after_a_unigram_vocabulary_that_repeats_itself(build, tmp_path, unigram):
    vocab = [["<unk>", 0.0], ["a", -1.0], ["a", -2.0], ["b", -1.0]]
    contents = with_model(unigram, vocab=vocab, unk_id=0) | {
        "added_tokens": [added_token(4, "<x>")]
    }
    Pair(build, tmp_path, contents).check_encoding(["ab<x>"])


def test_a_damaged_character_map_is_refused_or_harmless(build, tmp_path, unigram):
    rng = random.Random(4)
    sound = character_map(REPLACEMENTS)
    used = [at for at, byte in enumerate(sound) if byte]
    outcomes = set()
    for attempt in range(60):
        damaged = bytearray(sound)
        for at in rng.sample(used, 3):
            damaged[min(at ^ rng.randrange(4), len(sound) - 1)] = rng.randrange(256)
        if attempt % 4 == 0:
            del damaged[rng.choice([attempt // 4, -attempt // 4]) :]
        pair = Pair(build, tmp_path, unigram | {"normalizer": precompiled(damaged)})
        result = pair.run([{"text": " ".join(REPLACEMENTS) + TEXTS[-3]}])
        outcomes.add((result.returncode, result.stderr.removeprefix(f"{pair.path}: ")))
    assert outcomes == {(0, ""), (1, "normalizer: Precompiled: the character map is damaged\n")}


@pytest.mark.parametrize("kind", ["wordpiece", "unigram"])
def test_a_megabyte_of_one_thing_encodes(build, tmp_path, request, kind):
    """Quadratic work on any of these would take hours."""
    save(tmp_path, config={"model_type": "bert" if kind == "wordpiece" else "xlm-roberta"})
    pair = AutoPair(build, tmp_path, request.getfixturevalue(kind))
    units = ["a", " ", "𓆏", "\u0301\u0323"]
    pair.check_inputs([unit * ((1 << 20) // len(unit.encode())) + "x" for unit in units])


@pytest.mark.parametrize(
    "kind, model_type, settings",
    [
        ("wordpiece", "bert", {}),
        ("wordpiece", "bert", {"do_lower_case": False, "model_max_length": 1e30}),
        ("wordpiece", "bert", {"strip_accents": False, "tokenize_chinese_chars": False}),
        ("wordpiece", "bert", {"cls_token": "<new>", "model_input_names": ["input_ids"]}),
        (
            "wordpiece",
            "bert",
            {"added_tokens_decoder": {"6": {"content": "[UNK]", "special": True}}},
        ),
        ("wordpiece", "bert", {"tokenizer_class": "PreTrainedTokenizerFast"}),
        ("wordpiece", "distilbert", {"max_len": 77}),
        ("wordpiece", "distilbert", {"tokenizer_class": "DistilBertTokenizerFast"}),
        ("wordpiece", "mpnet", {"truncation_side": "left"}),
        ("bpe", "roberta", {}),
        ("bpe", "roberta", {"add_prefix_space": True}),
        ("unigram", "xlm-roberta", {}),
        ("unigram", "bert", {"tokenizer_class": "XLMRobertaTokenizer", "add_prefix_space": False}),
    ],
    ids=str,
)
def test_the_class_and_its_settings_override_the_file(
    build, tmp_path, request, kind, model_type, settings
):
    save(tmp_path, config={"model_type": model_type}, tokenizer_config=settings)
    contents = request.getfixturevalue(kind) | {
        "post_processor": template([("<pad>", 1)]),
        "truncation": {"max_length": 5, "strategy": "LongestFirst", "stride": 0},
    }
    pair = AutoPair(build, tmp_path, contents)
    pair.check_corpus(count=100)
    pair.check_settings()


@pytest.mark.parametrize(
    "model_type, files",
    [
        ("bert", {}),
        ("distilbert", {"tokenizer_config": {"do_lower_case": False}}),
        ("mpnet", {}),
        ("bert", {"special_tokens_map": {"unk_token": "<unk>", "sep_token": {"content": "</s>"}}}),
        ("bert", {"added_tokens": {"Big Dog": 9001, "quick brown": 9000}}),
    ],
    ids=str,
)
def test_vocab_txt_stands_in_for_tokenizer_json(build, tmp_path, wordpiece, model_type, files):
    save(tmp_path, config={"model_type": model_type}, **files)
    (tmp_path / "vocab.txt").write_text(vocab_lines(wordpiece), encoding="utf-8")
    pair = AutoPair(build, tmp_path)
    pair.check_corpus(count=100)
    pair.check_settings()


@pytest.mark.parametrize(
    "contents, cause",
    [
        (b"\xef\xbb\xbf[UNK] \r\na\r\n##b", None),
        (b"[UNK]\na\n##b\n\n\n", None),
        (b"[UNK]\ra\r##b\r", None),
        (b"\n[UNK]\na\n##b\n", "line 1: a blank first line"),
        (b"[UNK]\n\xe9\n", "line 2: the text is not UTF-8"),
        (b"", 'the unknown token "[UNK]" is not in the vocabulary'),
    ],
)
def test_vocab_txt_as_editors_save_it(build, tmp_path, contents, cause):
    save(tmp_path, config={"model_type": "bert"})
    pair = Pair(build, tmp_path)
    pair.path = tmp_path / "vocab.txt"
    pair.path.write_bytes(contents)
    if cause:
        assert cause in pair.refusal()
    else:
        assert pair.ask([{"text": "ab c[SEP]"}]) == [[1, 2, 0, 3]]


@pytest.mark.parametrize("cut_left", [False, True])
@pytest.mark.parametrize("special", [False, True])
def test_every_limit_cuts_as_the_reference_does(bert, cut_left, special):
    texts = [" ".join("abcdefghijkl"[:size]) for size in range(13)] + ["zqxjzqxj zqzqzq"]
    firsts, seconds = map(list, zip(*itertools.product(texts, repeat=2), strict=True))
    for limit in range(3 if special else 1, 29):
        bert.check_inputs(firsts, seconds, limit, special, cut_left)
    for limit in range(2 if special else 1, 16):
        bert.check_inputs(texts, None, limit, special, cut_left)


def test_a_limit_must_hold_the_special_tokens(bert):
    assert bert.ask([{"first": "a", "second": "b", "limit": 2}]) == [
        {"error": "a limit of 2 cannot hold the 3 special tokens"}
    ]


def test_each_text_is_first_cut_to_its_own_limit(bert):
    both = {"limit": 7, "cut_left": True}
    cut = {"first": "a b c d", "second": "e f g h", "first_limit": 2, "second_limit": 3}
    answer, expected = bert.ask([cut | both, {"first": "a b", "second": "e f g"} | both])
    assert answer == expected


@pytest.mark.parametrize(
    "post_processor",
    [
        None,
        {"type": "BertProcessing", "cls": ["[CLS]", 7], "sep": ["[SEP]", 8]},
        {"type": "RobertaProcessing", "cls": ["<s>", 0], "sep": ["</s>", 2]}
        | {"trim_offsets": True, "add_prefix_space": False},
        template([("<s>", 0)])
        | {
            "pair": [
                {"Sequence": {"id": "B", "type_id": 2}},
                {"SpecialToken": {"id": "<s>", "type_id": 3}},
                {"Sequence": {"id": "A", "type_id": 1}},
            ]
        },
    ],
    ids=["none", "bert", "roberta", "template"],
)
def test_post_processors_lay_out_pairs(build, tmp_path, wordpiece, post_processor):
    save(tmp_path, tokenizer_config={"tokenizer_class": "PreTrainedTokenizerFast"})
    pair = AutoPair(build, tmp_path, wordpiece | {"post_processor": post_processor})
    for special in (False, True):
        pair.check_inputs(TEXTS[:30], TEXTS[30::-1][1:], limit=20, special=special)


def test_lower_case_is_a_first_step_of_the_normalizer(build, tmp_path, wordpiece):
    """That is where sentence-transformers puts it."""
    save(tmp_path, config={"model_type": "bert"}, tokenizer_config={"do_lower_case": False})
    save(tmp_path, added_tokens={"Big Dog": 9000})
    pair = AutoPair(build, tmp_path, wordpiece)
    backend = pair.reference
    backend.normalizer = normalizers.Sequence([normalizers.Lowercase(), backend.normalizer])
    pair.check_inputs([*TEXTS, "A Big Dog, a big dog"], lower_case=True)
