"""Each component and option, on a small trained vocabulary, agrees with `tokenizers`."""

import json

import pytest
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

from text.tokenizer.corpus import corpus
from text.tokenizer.pair import Pair
from text.tokenizer.vocabularies import (
    LLAMA2_DECODER,
    LLAMA2_NORMALIZER,
    added_token,
    byte_level,
    byte_level_words,
    metaspace,
    replace,
    split,
    template,
)

TEXTS = corpus(["<s>", "</s>", "fox", "big dog"], count=300)
BEHAVIORS = ["Isolated", "Removed", "MergedWithPrevious", "MergedWithNext", "Contiguous"]


def train(texts, extra_tokens):
    """Whole texts are its words, so that a wrong cut anywhere changes the ids."""
    tokenizer = Tokenizer(models.BPE())
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=3000,
        special_tokens=["<unk>", "<s>", "</s>", *extra_tokens],
        initial_alphabet=alphabet,
        limit_alphabet=600,
        max_token_length=6,
        show_progress=False,
    )
    tokenizer.train_from_iterator(texts, trainer)
    contents = json.loads(tokenizer.to_str())
    return contents | {"added_tokens": contents["added_tokens"][:3]}


@pytest.fixture(scope="module")
def base():
    spell = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False).pre_tokenize_str
    spelled = [word for text in TEXTS for word, _ in spell(text)]
    marked = [text.replace(" ", "▁") for text in TEXTS]
    contents = train(TEXTS + spelled + marked, [f"<0x{byte:02X}>" for byte in range(256)])
    contents["model"] |= {"byte_fallback": True, "unk_token": "<unk>"}
    return contents


@pytest.fixture
def pair_with(base, build, tmp_path):
    return lambda **stages: Pair(build, tmp_path, base | stages)


def name_of(component):
    return json.dumps(component)[:80]


def strip(left, right):
    return {"type": "Strip", "strip_left": left, "strip_right": right}


def replace_regex(regex, new):
    return {"type": "Replace", "pattern": {"Regex": regex}, "content": new}


@pytest.mark.parametrize(
    "normalizer",
    [
        *({"type": name} for name in ["NFC", "NFD", "NFKC", "NFKD", "Lowercase", "StripAccents"]),
        strip(left=True, right=False),
        strip(left=False, right=True),
        replace("  ", "a"),
        replace("\n", ""),
        replace_regex(" {2,}", "b"),
        LLAMA2_NORMALIZER,
    ],
    ids=name_of,
)
def test_normalizer(pair_with, normalizer):
    first = metaspace("first", split=False)  # It shows whether the text has kept its start.
    pair_with(normalizer=normalizer, pre_tokenizer=first).check_encoding(TEXTS)


@pytest.mark.parametrize(
    "pre_tokenizer",
    [
        *(split(r"\s|\p{N}+", how, invert) for how in BEHAVIORS for invert in (False, True)),
        *(split(r"\p{L}*", how) for how in BEHAVIORS),
        *(
            metaspace(scheme, cut)
            for scheme in ["always", "first", "never"]
            for cut in (False, True)
        ),
        *({"type": "Digits", "individual_digits": each} for each in (False, True)),
        *({"type": "Punctuation", "behavior": how} for how in ["Isolated", "Contiguous"]),
        *(byte_level(add_prefix_space=True, use_regex=regex) for regex in (False, True)),
        {"type": "Split", "pattern": {"String": "."}, "behavior": "Removed", "invert": False},
        {"type": "Whitespace"},
        {"type": "WhitespaceSplit"},
        {"type": "CharDelimiterSplit", "delimiter": "e"},
        {
            "type": "Sequence",
            "pretokenizers": [{"type": "WhitespaceSplit"}, metaspace("first", split=True)],
        },
    ],
    ids=name_of,
)
def test_pre_tokenizer(pair_with, pre_tokenizer):
    pair_with(pre_tokenizer=pre_tokenizer).check_encoding(TEXTS)


MARKED_WORDS = r"[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s+(?!\S)|\s+"
CASED_WORDS = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+"
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*"
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


@pytest.mark.parametrize(
    "regex",
    [
        MARKED_WORDS,
        CASED_WORDS,
        r" ?[^(\s|[.,!?…。，、।۔،])]+",
        r"[一-龥぀-ゟ゠-ヿ]+",
        r"\p{Han}+|\p{Hiragana}",
        r"\s+$|^.",
        r"\d{,2}\.|[\u0400-\u04ff]+|\v",
        r"(?m:x.{3})|[]\[]|\S\s",
    ],
)
def test_regular_expressions_are_read_as_oniguruma_reads_them(pair_with, regex):
    pair_with(pre_tokenizer=split(regex, "Removed")).check_encoding(TEXTS)


@pytest.mark.parametrize("regex", [MARKED_WORDS, CASED_WORDS, r"(?:a|A|\s)+"])
def test_a_long_word_overflows_no_stack(pair_with, regex):
    texts = [unit * 200_000 for unit in ["a", "A", " "]]
    pair_with(pre_tokenizer=byte_level_words(split(regex))).check_encoding(texts)


@pytest.mark.parametrize(
    "regex, text",
    [(r"(a+)+[bc]", "a" * 100), (r"(?=a)[ab]+?[cd]", "a" * 300_000)],
    ids=["exponential", "quadratic"],
)
def test_a_slow_regular_expression_meets_a_limit(pair_with, regex, text):
    refused, after = pair_with(pre_tokenizer=split(regex)).ask([{"text": text}, {"text": "<s>"}])
    assert "match limit" in refused["error"]
    assert after == [1]


@pytest.mark.parametrize("unknown", [None, "<unk>"])
@pytest.mark.parametrize("fuse", [False, True])
@pytest.mark.parametrize("fallback", [False, True])
def test_unknown_characters(pair_with, base, unknown, fuse, fallback):
    vocab = {token.replace("<0xE2>", "<gone>"): i for token, i in base["model"]["vocab"].items()}
    fields = {"vocab": vocab, "unk_token": unknown, "fuse_unk": fuse, "byte_fallback": fallback}
    pair_with(model=base["model"] | fields).check_encoding(TEXTS)


def test_a_missing_unknown_token_fails_only_the_text_that_needs_it(pair_with, base):
    pair = pair_with(model=base["model"] | {"unk_token": "<none>", "byte_fallback": False})
    pair.check_encoding(["fox"])
    assert "U+10330" in pair.ask([{"text": "𐌰"}])[0]["error"]


@pytest.mark.parametrize("ignore", [False, True])
def test_ignore_merges(pair_with, base, ignore):
    model = base["model"] | {"ignore_merges": ignore, "merges": base["model"]["merges"][::2]}
    pair_with(model=model, pre_tokenizer={"type": "Whitespace"}).check_encoding(TEXTS)


@pytest.mark.parametrize("normalizer", [None, {"type": "Lowercase"}, LLAMA2_NORMALIZER])
@pytest.mark.parametrize("flag", ["single_word", "lstrip", "rstrip", "normalized", "special"])
def test_added_tokens(pair_with, base, normalizer, flag):
    contents = ["<s", "</s>", "fox", "big", "big dog", "The", "访问", "e"]
    flags = {"special": False} | {flag: True}
    added = [added_token(0, content, **flags) for content in contents]
    added += [added_token(0, "<s>"), added_token(0, "\t\t", special=False, normalized=False)]
    pair = pair_with(added_tokens=added, normalizer=normalizer, decoder=LLAMA2_DECODER)
    pair.check_decoding(pair.check_encoding(TEXTS))


@pytest.mark.parametrize(
    "post_processor",
    [
        template([("<s>", 1), ("<unk>", 0)], [("</s>", 2)]),
        {"type": "BertProcessing", "cls": ["<s>", 1], "sep": ["</s>", 2]},
        byte_level(type="RobertaProcessing", cls=["<s>", 1], sep=["</s>", 2]),
    ],
    ids=name_of,
)
@pytest.mark.parametrize("special", [False, True])
def test_post_processor(pair_with, post_processor, special):
    pair_with(post_processor=post_processor).check_encoding(TEXTS[:5], special)


@pytest.mark.parametrize(
    "decoder",
    [
        None,
        byte_level(),
        metaspace("always", split=True),
        metaspace("never", split=True),
        {"type": "ByteFallback"},
        LLAMA2_DECODER,
        {
            "type": "Sequence",
            "decoders": [
                replace("▁", "--"),
                {"type": "Fuse"},
                {"type": "Strip", "content": "-", "start": 3, "stop": 0},
            ],
        },
    ],
    ids=name_of,
)
def test_decoder(pair_with, decoder):
    pair = pair_with(decoder=decoder, pre_tokenizer=metaspace("always", split=False))
    unknown_id = 100_000
    pair.check_decoding([[unknown_id, *pair.reference.encode(text).ids] for text in TEXTS])
