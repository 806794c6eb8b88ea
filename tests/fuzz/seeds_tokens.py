"""Seeds for the tokenizers: every component and class, over very small vocabularies."""

import base64
import io
import itertools
import json

from sentencepiece import SentencePieceTrainer
from sentencepiece.sentencepiece_model_pb2 import ModelProto

from fuzz.parts import joined
from text.grammar.driver import tokenizer_of
from text.tokenizer import vocabularies as known
from text.tokenizer.pieces import BAICHUAN, LLAMA
from text.tokenizer.vocabularies import added_token, byte_level, metaspace, replace, split

TEXT = "<s>ab  Ab's é,e\u0301 12\n访😀 abab</s> ａ"
TOKENS = ["<unk>", "<s>", "</s>", "a", "b", "ab", "▁", "▁a", "Ġ", "##b", "<0xC3>", "<0xA9>", "1"]
VOCAB = {token: i for i, token in enumerate(TOKENS)}
BPE = {"type": "BPE", "vocab": VOCAB, "merges": ["a b", "▁ a"], "unk_token": "<unk>"}
UNIGRAM = {"type": "Unigram", "vocab": [[token, -1.5] for token in TOKENS], "unk_id": 0}
WORDPIECE = {
    "type": "WordPiece",
    "vocab": VOCAB,
    "unk_token": "<unk>",
    "continuing_subword_prefix": "##",
    "max_input_chars_per_word": 100,
}
MODELS = [
    BPE,
    BPE | {"merges": [["a", "b"]], "byte_fallback": True, "fuse_unk": True, "ignore_merges": True},
    UNIGRAM,
    UNIGRAM | {"byte_fallback": True},
    WORDPIECE,
]
ADDED = [
    added_token(1, "<s>", rstrip=True),
    added_token(2, "</s>", lstrip=True),
    added_token(len(TOKENS), "Ab", normalized=True, single_word=True, special=False),
]
NORMALIZERS = [
    *({"type": name} for name in ["NFC", "NFD", "NFKC", "NFKD", "Lowercase", "StripAccents"]),
    {"type": "Strip", "strip_left": True, "strip_right": True},
    {"type": "Replace", "pattern": {"Regex": " {2,}"}, "content": "b"},
    {"type": "BertNormalizer", "clean_text": True, "handle_chinese_chars": True, "lowercase": True},
    known.LLAMA2_NORMALIZER,
]
PRE_TOKENIZERS = [
    *(split(r"\s|\p{N}+", how) for how in ["Removed", "MergedWithPrevious", "MergedWithNext"]),
    split(r"(?m:a.{,3})|[]\[\u0400-\u04ff]|\p{Han}|\v$", "Contiguous", invert=True),
    known.byte_level_words(split(known.LLAMA3_WORDS)),
    byte_level(add_prefix_space=True, use_regex=True),
    metaspace("first", split=False),
    metaspace("always", split=True),
    {"type": "Digits", "individual_digits": True},
    {"type": "Punctuation", "behavior": "Isolated"},
    {"type": "CharDelimiterSplit", "delimiter": "b"},
    *({"type": name} for name in ["Whitespace", "WhitespaceSplit", "BertPreTokenizer"]),
]
POST_PROCESSORS = [
    known.template([("<s>", 1)], [("</s>", 2)]),
    {"type": "Sequence", "processors": [byte_level(), known.template([("<s>", 1)])]},
    {"type": "BertProcessing", "cls": ["<s>", 1], "sep": ["</s>", 2]},
    byte_level(type="RobertaProcessing", cls=["<s>", 1], sep=["</s>", 2]),
]
DECODERS = [
    None,
    byte_level(),
    metaspace("always", split=True),
    replace("▁", "--"),
    {"type": "WordPiece", "prefix": "##", "cleanup": True},
    known.LLAMA2_DECODER,
]

NAMED = {"unk_token": "<unk>", "bos_token": {"content": "<s>", "lstrip": True}, "eos_token": "</s>"}
NUMBERED = {"added_tokens_decoder": {"1": ADDED[0], "2": ADDED[1]}, "add_eos_token": True}
EXTRA = {"additional_special_tokens": ["<end>"], "image_token": "<new>", "truncation_side": "left"}


def train(fixtures, **options):
    """With a character map of three rules, where the usual one has 200 KiB."""
    rules = fixtures / "rules.tsv"
    rules.write_text("FF41\t61\n65 301\tE9\nA\t20\n")
    if "normalization_rule_name" not in options:
        options["normalization_rule_tsv"] = str(rules)
    model = io.BytesIO()
    SentencePieceTrainer.train(
        sentence_iterator=iter([TEXT, "ab abab bab é"] * 3),
        model_writer=model,
        vocab_size=24 + 260 * options.get("byte_fallback", False),
        hard_vocab_limit=False,
        num_threads=1,
        minloglevel=2,
        **options,
    )
    return model.getvalue()


def sentencepiece(fixtures):
    kinds = [{"model_type": "bpe", "user_defined_symbols": "12"}, {"control_symbols": "<c>"}]
    classes = [
        ({"tokenizer_class": "BaichuanTokenizer"} | NUMBERED,),
        ({"tokenizer_class": "LlamaTokenizer", "legacy": False}, None, NAMED),
        (EXTRA, {"model_type": "gemma2"}),
        ({}, {"model_type": "mistral"}, NAMED, {"<s>": 1}),
    ]
    for options in [*kinds, BAICHUAN, LLAMA]:
        model = train(fixtures, **options)
        for files in classes:
            yield joined(TEXT, model, *files)


def tokenizer(fixtures):
    whole = tokenizer_of([b"ab", b"\xe8\xae"], specials=["<s>"])
    whole["model"]["merges"] = ["a b", "è ®"]
    whole["pre_tokenizer"] = known.byte_level_words(split(known.O200K_WORDS))
    (fixtures / "tokenizer.json").write_text(json.dumps(whole))

    rules = ModelProto.FromString(train(fixtures)).normalizer_spec.precompiled_charsmap
    mapped = {"type": "Precompiled", "precompiled_charsmap": base64.b64encode(rules).decode()}
    stages = {
        "normalizer": [*NORMALIZERS, mapped],
        "pre_tokenizer": PRE_TOKENIZERS,
        "post_processor": POST_PROCESSORS,
        "decoder": DECODERS,
        "model": MODELS,
    }
    mixtures = zip(*map(itertools.cycle, stages.values()), strict=True)
    for mixture in itertools.islice(mixtures, 30):
        file = {"version": "1.0", "added_tokens": ADDED} | dict(zip(stages, mixture, strict=True))
        yield joined(TEXT, file)

    for name, model in [("Roberta", BPE), ("XLMRoberta", UNIGRAM), ("MPNet", WORDPIECE)]:
        settings = {"tokenizer_class": f"{name}Tokenizer"} | NUMBERED | EXTRA
        yield joined(TEXT, {"normalizer": mapped, "model": model}, settings)
    lines = "\r\n".join(["[UNK]", "[CLS]", "[SEP]", *TOKENS])
    yield joined(TEXT, lines, {"do_lower_case": True}, {"model_type": "bert"}, NAMED, {"<new>": 16})
