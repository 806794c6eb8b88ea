"""A folder with only a tokenizer.model gives the ids of its class in transformers."""

import json
import random

import pytest

import tiny
from serving import Server
from text.tokenizer import pieces
from text.tokenizer.auto import ODD_TEXTS
from text.tokenizer.corpus import corpus
from text.tokenizer.pieces import BAICHUAN, LLAMA, LibraryTokenizer, PiecePair, train


def token(content, **flags):
    plain = {"lstrip": False, "rstrip": False, "single_word": False, "normalized": True}
    return {"content": content} | plain | flags


def named(**flags):
    """The same tokens for tokenizer_config.json and for special_tokens_map.json."""
    spellings = {"bos": "<s>", "eos": "</s>", "unk": "<unk>", "pad": "<unk>"}
    tokens = {f"{key}_token": token(content, **flags) for key, content in spellings.items()}
    return {key: {"__type": "AddedToken"} | fields for key, fields in tokens.items()}, tokens


def crowded(tokens, count):
    """Short texts in which the tokens meet each other, letters and every kind of space."""
    rng = random.Random(8)
    parts = [*tokens, "the", "a", " ", " ", "\n", "\x1c", "\u3000", "访", "."]
    return ["".join(rng.choices(parts, k=rng.randint(1, 7))) for _ in range(count)]


MARKERS = [
    "<s>",
    "</s>",
    "<unk>",
    "<reserved_106>",
    "<reserved_10>",
    "<new>",
    "<end>",
    "<c>",
    "<eos>",
]
TEXTS = corpus(MARKERS, 200) + ODD_TEXTS + crowded(MARKERS, 1000)
CODE = {"auto_map": {"AutoTokenizer": ["tokenization_baichuan.BaichuanTokenizer", None]}}
NUMBERED = {
    "0": token("<unk>", special=True, normalized=False),
    "1": token("<s>", special=True),
    "2": token("</s>", special=True, normalized=False, rstrip=True),
    "900": token("<new>", special=False),
    "901": token("<end>", special=True, normalized=False, lstrip=True),
}


def numbered(**flags):
    """As transformers saves a tokenizer again. Only here do the flags count."""
    return {"added_tokens_decoder": {key: fields | flags for key, fields in NUMBERED.items()}}


@pytest.mark.parametrize("options", [BAICHUAN, LLAMA], ids=["no prefix", "prefix"])
@pytest.mark.parametrize(
    "flags, settings, added",
    [
        ({}, {}, {}),
        ({"single_word": True}, {"add_bos_token": False, "add_eos_token": False}, {}),
        ({}, numbered(single_word=True), {}),
        ({}, numbered(single_word=True, lstrip=True, rstrip=True) | {"add_eos_token": True}, {}),
        ({"rstrip": True}, {"tokenizer_class": "BaiChuanTokenizer"}, {"<new>": 900}),
        ({}, numbered(), {}),
        ({}, {"additional_special_tokens": ["<end>"], "image_token": "<new>"}, {}),
    ],
)
def test_baichuans_class(build, tmp_path, options, flags, settings, added):
    in_config, in_map = named(**flags)
    settings = {"tokenizer_class": "BaichuanTokenizer"} | CODE | in_config | settings
    files = {"special_tokens_map": in_map, "added_tokens": added}
    pair = PiecePair(build, tmp_path, train(**options), settings, **files)
    reference = LibraryTokenizer.from_pretrained(tmp_path)

    sequences = pair.ask({"text": text, "special": True} for text in TEXTS)
    answers = pair.ask({"ids": ids, "skip": True} for ids in sequences)
    for text, ids, parts in zip(TEXTS, sequences, answers, strict=True):
        assert ids == reference.encode(text), ascii(text)
        assert "".join(parts) == reference.decode(ids, skip_special_tokens=True), ids


def test_baichuans_special_tokens_stand_between_runs_that_the_library_decodes(build, tmp_path):
    pair = PiecePair(build, tmp_path, train(**LLAMA), {"tokenizer_class": "BaichuanTokenizer"})
    run = pair.library.encode("the 𐌰")[:-1]
    text = pair.library.decode(run)
    [parts] = pair.ask([{"ids": [1, *run, 0, 2, *run]}])
    assert "".join(parts) == f"<s>{text}<unk></s>{text}"


def test_a_model_is_served_with_baichuans_tokenizer(build, tmp_path):
    tiny.save(tmp_path, "llama", vocab_size=900)
    template = "<reserved_106>{{ messages[0].content }}{{ eos_token }}<reserved_107>"
    settings = {"tokenizer_class": "BaichuanTokenizer", "chat_template": template} | CODE
    pieces.save(tmp_path, train(**BAICHUAN), settings | named(single_word=True)[0])
    reference = LibraryTokenizer.from_pretrained(tmp_path)
    messages = [{"role": "user", "content": "访问 the fox"}]
    body = {"messages": messages, "max_tokens": 40, "seed": 1, "return_token_ids": True}
    with Server(build, tmp_path) as server:
        answer = server.post("/v1/chat/completions", body)

    prompt = reference.apply_chat_template(messages, return_dict=False)
    assert answer["prompt_token_ids"] == prompt
    [choice] = answer["choices"]
    text = reference.decode(choice["token_ids"], skip_special_tokens=True)
    assert choice["message"]["content"] == text != ""


FIXED = {"user_defined_symbols": "<reserved_10>,<reserved_106>,▁▁,.", "control_symbols": "<c>"}
MODELS = {
    "llama": LLAMA,
    "fixed": LLAMA | FIXED,
    "gemma": BAICHUAN | FIXED | {"bos_piece": "<bos>", "eos_piece": "<eos>"},
    "nfkc": {"model_type": "bpe"},
    "unigram": FIXED,
}
SETTINGS = {
    "defaults": ({}, {}),
    "older": (
        named()[0] | {"add_bos_token": True, "legacy": True},
        {"special_tokens_map": named()[1], "added_tokens": {"<new>": 900}},
    ),
    "newer": (
        {"added_tokens_decoder": NUMBERED, "legacy": False, "add_eos_token": True},
        {},
    ),
    "own list": (
        named()[0] | {"additional_special_tokens": ["<end>"], "add_prefix_space": False},
        {},
    ),
    "list in the map": (
        {"add_bos_token": True, "image_token": "<new>", "legacy": None},
        {"special_tokens_map": {"additional_special_tokens": ["<end>"]}},
    ),
}


def check_converted(pair):
    pair.check_inputs(TEXTS)
    pair.check_inputs(TEXTS[:50], TEXTS[-50:])
    pair.check_decoding(pair.auto(TEXTS)["input_ids"])
    assert pair.ask([{"token": 0}])[0]["size"] == len(pair.auto)


@pytest.mark.parametrize("variant", SETTINGS)
@pytest.mark.parametrize(
    "tokenizer_class, model_type, model",
    [
        ("LlamaTokenizer", "llama", "llama"),
        ("LlamaTokenizerFast", "llama", "fixed"),
        ("GemmaTokenizer", "gemma", "gemma"),
        ("LlamaTokenizer", "mistral", "llama"),
        ("LlamaTokenizer", "phi3", "fixed"),
        ("PreTrainedTokenizerFast", "llama", "nfkc"),
        ("TokenizersBackend", "llama", "unigram"),
    ],
)
def test_a_class_that_converts_the_file(
    build, tmp_path, tokenizer_class, model_type, model, variant
):
    settings, files = SETTINGS[variant]
    if model == "gemma":
        settings = json.loads(json.dumps(settings).replace("<s>", "<bos>").replace("</s>", "<eos>"))
    settings = settings | {"tokenizer_class": tokenizer_class}
    files = files | {"config": {"model_type": model_type}}
    check_converted(PiecePair(build, tmp_path, train(**MODELS[model]), settings, **files))


@pytest.mark.parametrize("tokenizer_class", [None, "LlamaTokenizer", "GemmaTokenizer"])
@pytest.mark.parametrize(
    "model_type",
    [
        "llama",
        "gemma",
        "gemma2",
        "gemma3",
        "gemma3_text",
        "mistral",
        "ministral",
        "mixtral",
        "phi3",
    ],
)
def test_the_model_type_has_a_say_in_the_class(build, tmp_path, model_type, tokenizer_class):
    settings = {"tokenizer_class": tokenizer_class} if tokenizer_class else {}
    config = {"model_type": model_type}
    pair = PiecePair(build, tmp_path, train(**MODELS["fixed"]), settings, config=config)
    pair.check_inputs(TEXTS[-300:])


@pytest.mark.slow
@pytest.mark.parametrize(
    "name, model_type",
    [("llama2", "llama"), ("llama2", "mistral"), ("google-t5/t5-small", "mistral")],
)
def test_a_published_model_is_converted(build, tmp_path, name, model_type):
    settings = {"tokenizer_class": "LlamaTokenizer", "add_bos_token": True} | named()[0]
    config = {"model_type": model_type}
    check_converted(PiecePair(build, tmp_path, pieces.published(name), settings, config=config))


@pytest.mark.parametrize(
    "settings, model_type, cause",
    [
        ({"tokenizer_class": "InternLM2Tokenizer"}, "llama", "tokenizer_class InternLM2Tokenizer"),
        ({"tokenizer_class": "XLMRobertaTokenizer"}, "", "tokenizer_class XLMRobertaTokenizer"),
        ({"tokenizer_class": "LlamaTokenizer"} | CODE, "llama", "the code that auto_map names"),
        ({"tokenizer_class": "LlamaTokenizer"}, "qwen2", "the model_type qwen2"),
        ({"tokenizer_class": "LlamaTokenizer"}, "llama", "a Unigram model does not fit"),
        ({}, "", "must name its tokenizer_class"),
        (pieces.BARE | {"sp_model_kwargs": {"enable_sampling": True}}, "", "sp_model_kwargs"),
        (pieces.BARE | {"add_bos_token": "no"}, "", '"add_bos_token" must be true or false'),
        ({"added_tokens_decoder": {"7": token("<new>")}}, "mistral", '"<new>" the id 7'),
    ],
)
def test_a_class_that_we_cannot_follow_is_named(build, tmp_path, settings, model_type, cause):
    pair = PiecePair(build, tmp_path, train(), settings, config={"model_type": model_type})
    assert cause in pair.refusal()
