"""A tokenizer.model that is damaged, or that we cannot follow, is refused in one line."""

import json
import random

import pytest

from text.tokenizer.corpus import SENTENCES
from text.tokenizer.pair import Pair
from text.tokenizer.pieces import BAICHUAN, BARE, Piece, PiecePair, edit, train


def setting(spec, **fields):
    def change(proto):
        target = proto.pieces[spec] if isinstance(spec, int) else getattr(proto, spec)
        for name, value in fields.items():
            setattr(target, name, value)

    return change


@pytest.mark.parametrize(
    "change, cause",
    [
        (setting("trainer_spec", model_type="WORD"), "the word model_type is not supported"),
        (setting("trainer_spec", model_type="CHAR"), "the char model_type is not supported"),
        (setting("trainer_spec", treat_whitespace_as_suffix=True), "treat_whitespace_as_suffix"),
        (setting("denormalizer_spec", precompiled_charsmap=b"rules"), "a denormalizer is not"),
        (setting("normalizer_spec", precompiled_charsmap=b"rules"), "character map is damaged"),
        (setting("trainer_spec", byte_fallback=False), "256 byte pieces, and byte_fallback is off"),
        (setting(6, piece="<0xZZ>"), "no byte piece <0x00>"),
        (setting(400, type=Piece.UNKNOWN), "piece 400 is a second unknown piece"),
        (setting(400, piece=""), "piece 400 is empty"),
        (setting(400, piece="<s>"), 'piece 400 repeats "<s>"'),
        (setting(400, piece="a" * 1025), "longer than 1024 bytes"),
        (setting(400, score=float("nan")), "the score of piece 400 is not finite"),
        (lambda proto: proto.ClearField("trainer_spec"), "it ends before its trainer_spec"),
        (lambda proto: proto.ClearField("normalizer_spec"), "it ends before its normalizer_spec"),
    ],
)
def test_what_we_cannot_follow_is_named(build, tmp_path, change, cause):
    assert cause in PiecePair(build, tmp_path, edit(train(**BAICHUAN), change)).refusal()


def test_a_model_without_bytes_needs_an_unknown_piece(build, tmp_path):
    model = edit(train(), setting(0, type=Piece.CONTROL))
    assert "it has no unknown piece" in PiecePair(build, tmp_path, model).refusal()


@pytest.mark.parametrize(
    "contents, cause",
    [
        (b"", "it is empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "a Git LFS pointer"),
        (b"IQ== 0\nIg== 1\nIw== 2\n", "not a whole SentencePiece model"),
        (b"<!DOCTYPE html>", "the unknown wire type 4"),
        (bytes(100), "a field has the number 0"),
        (b"\x0a\x05\x0a", "it ends in the middle of a field"),
        (b"\x0a" + b"\xff" * 9 + b"\x01", "it ends in the middle of a field"),
        (b"\xff" * 20, "a number is longer than 10 bytes"),
        (b"\x08\x01", "field 1 has the wire type 0, not 2"),
        (b"\x0a\x03\x0a\x01\xff", "a piece is not UTF-8"),
        (b"\x0a\x05\x0a\x01a\x18\x09", "piece 0 has an unknown type"),
    ],
    ids=lambda value: repr(value)[:40],
)
def test_a_damaged_file_is_named(build, tmp_path, contents, cause):
    assert cause in PiecePair(build, tmp_path, contents).refusal()


def test_a_file_that_is_cut_anywhere_is_refused(build, tmp_path):
    model = train(**BAICHUAN)
    for size in [*range(1, 40), *range(40, len(model), 397), *range(len(model) - 40, len(model))]:
        assert "not a whole" in PiecePair(build, tmp_path, model[:size]).refusal()


@pytest.mark.parametrize(
    "options, settings",
    [
        (BAICHUAN, BARE),
        ({"user_defined_symbols": "<a>"}, BARE),
        (BAICHUAN, {"tokenizer_class": "LlamaTokenizer"}),
        ({"user_defined_symbols": "<a>"}, {"tokenizer_class": "TokenizersBackend"}),
    ],
)
def test_changed_bytes_give_a_refusal_or_whole_text(build, tmp_path, options, settings):
    rng = random.Random(9)
    requests = [{"ids": list(range(900))}, *({"text": text} for text in SENTENCES)]
    outcomes = set()
    for _ in range(100):
        model = bytearray(train(**options))
        start = rng.choice([0, len(model) // 10, len(model) - 300])
        for _ in range(rng.choice([1, 1, 3, 200])):
            model[rng.randrange(start, len(model))] = rng.randrange(256)
        pair = PiecePair(build, tmp_path, model, settings)
        result = pair.run(requests)
        outcomes.add(result.returncode)
        if result.returncode == 0:
            assert result.stderr == "" and None not in json.loads(result.stdout.splitlines()[0])
        else:
            assert pair.refusal()
    assert outcomes == {0, 1}


def test_tokenizer_json_comes_first(build, tmp_path):
    (tmp_path / "tokenizer.model").write_bytes(train())
    pair = Pair(build, tmp_path, {"model": {"vocab": {"b": 0, "a": 1}, "merges": []}})
    assert pair.ask([{"text": "ab"}]) == [[1, 0]]


def test_a_folder_with_neither_file_names_both(build, tmp_path):
    assert "no tokenizer.model" in Pair(build, tmp_path).refusal()
