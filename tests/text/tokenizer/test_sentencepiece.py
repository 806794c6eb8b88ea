"""A tokenizer.model gives the ids and the text that the sentencepiece library gives."""

import random

import pytest

from text.tokenizer.corpus import corpus
from text.tokenizer.pieces import BAICHUAN, LLAMA, Piece, PiecePair, edit, published, train

FIXED = {"user_defined_symbols": "<a>,<a>b,ﬁ,▁▁▁,the, x,1 2", "control_symbols": "<c>,q"}
OPTIONS = {
    "default": {},
    "baichuan": BAICHUAN,
    "llama": LLAMA,
    "fixed pieces": FIXED,
    "bytes": {"byte_fallback": True, "normalization_rule_name": "nfkc_cf"},
    "no prefix": {"add_dummy_prefix": False, "unk_surface": "▁?"},
    "all spaces": {"remove_extra_whitespaces": False, **FIXED},
    "across words": {"split_by_whitespace": False, "unk_id": 2, "bos_id": 0, "eos_id": 1},
}
both_types = pytest.mark.parametrize("model_type", ["bpe", "unigram"])


@both_types
@pytest.mark.parametrize("name", OPTIONS)
def test_a_trained_model(build, tmp_path, name, model_type):
    PiecePair(build, tmp_path, train(**OPTIONS[name] | {"model_type": model_type})).check_library(
        500
    )


def tie_scores(proto):
    rng = random.Random(5)
    for piece in proto.pieces:
        piece.score = rng.choice([-2.0, -1.0, -1.0, -0.0, 0.0, 1.0])


def retire_pieces(proto):
    rng = random.Random(6)
    for piece in proto.pieces:
        if piece.type == Piece.NORMAL and rng.random() < 0.4:
            piece.type = Piece.UNUSED


def keep_spaces(proto):
    proto.normalizer_spec.escape_whitespaces = False
    for piece in proto.pieces:
        piece.piece = piece.piece.replace("▁", " ")


def drop_characters(proto):
    """Longer pieces can still be made of characters that are no pieces."""
    kept = [piece for piece in proto.pieces if piece.piece not in "aeit▁"]
    del proto.pieces[:]
    proto.pieces.extend(kept)


@both_types
@pytest.mark.parametrize("change", [tie_scores, retire_pieces, keep_spaces, drop_characters])
def test_a_model_that_the_trainer_would_not_write(build, tmp_path, change, model_type):
    PiecePair(build, tmp_path, edit(train(model_type=model_type), change)).check_library(500)


@both_types
def test_the_longest_rule_of_the_character_map_wins(build, tmp_path, model_type):
    rules = {"a": "e", "ab": "t  h ", "abcdefg": "the", "x": "", "y": " "}
    lines = ("\t".join(" ".join(f"{ord(c):X}" for c in side) for side in r) for r in rules.items())
    (tmp_path / "rules.tsv").write_text("\n".join(lines) + "\n")
    model = train(model_type=model_type, normalization_rule_tsv=str(tmp_path / "rules.tsv"))
    rng = random.Random(7)
    parts = [*rules, "abcdef", "b", " ", "▁"]
    texts = ["".join(rng.choices(parts, k=rng.randint(1, 6))) for _ in range(500)]
    PiecePair(build, tmp_path, model).check_library_ids(texts)


@pytest.mark.parametrize("name", ["llama", "baichuan"])
def test_an_answer_streams_whole_characters_after_its_prompt(build, tmp_path, name):
    pair = PiecePair(build, tmp_path, train(**OPTIONS[name]))
    text = "the dog 𐌰\n jumps"
    ids = pair.library.encode(text)
    answers = pair.ask({"prompt": ids[:cut], "ids": ids[cut:]} for cut in range(len(ids)))
    for cut, parts in enumerate(answers):
        assert pair.library.decode(ids[:cut]).rstrip("\ufffd") + "".join(parts) == text
    assert "𐌰" in answers[0] and "\n" in answers[0]


def test_pieces_have_spellings_and_bytes(build, tmp_path):
    pair = PiecePair(build, tmp_path, train(**BAICHUAN))
    expected = {"▁": b" ", "<0xF0>": b"\xf0", "<reserved_106>": b"<reserved_106>"}
    for spelling, meaning in expected.items():
        token = pair.library.piece_to_id(spelling)
        assert pair.ask([{"token": token}]) == [
            {"spelling": spelling, "bytes": list(meaning), "id": token, "size": len(pair.library)}
        ]


every_published = pytest.mark.parametrize(
    "name", ["llama2", "google-t5/t5-small", "FacebookAI/xlm-roberta-base"]
)


@pytest.mark.slow
@every_published
def test_a_published_model(build, tmp_path, name):
    pair = PiecePair(build, tmp_path, published(name))
    pair.check_library(3000)
    pair.check_library_text([list(range(len(pair.library)))])


@pytest.mark.slow
@every_published
def test_a_megabyte_encodes(build, tmp_path, name):
    """Quadratic work would take hours, and Unigram's sums grow too large for their precision."""
    size = 1 << 20
    texts = [unit * (size // len(unit.encode())) + "x" for unit in ["a", " ", "访", "\u0301", "𐌰"]]
    mixed = "".join(corpus(["<s>"], 8000))
    PiecePair(build, tmp_path, published(name)).check_library_ids(
        [*texts, mixed, mixed.replace(" ", "")]
    )
