"""A tokenizer.json that we cannot follow is refused in one line; its layout does not matter."""

import json

import pytest

from text.tokenizer.pair import Pair
from text.tokenizer.vocabularies import added_token, replace, split, template

MODEL = {
    "type": "BPE",
    "vocab": {"a": 0, "é": 1, "aé": 2, '"': 3, "\0": 4, "🙂": 5},
    "merges": [["a", "é"]],
}
FUSE = {"type": "Fuse"}


def decoders(*members):
    return {"decoder": {"type": "Sequence", "decoders": members}}


def model(**fields):
    return {"model": MODEL | fields}


@pytest.mark.parametrize(
    "stages, cause",
    [
        (model(type="WordLevel"), "model: WordLevel is not supported"),
        (model(type="WordPiece"), '"unk_token" must be a string'),
        (model(type="Unigram"), '"vocab" must be an array'),
        ({"model": {"vocab": [["a", -1.0]], "unk_id": 1}}, "unk_id 1 is not in the vocabulary"),
        ({"model": {"vocab": [["a", "b"]]}}, "score must be a number"),
        ({"model": {"vocab": [["a" * 2000, 0]]}}, "a token is longer than 1024 bytes"),
        (model(dropout=0.1), '"dropout" is not supported'),
        (model(end_of_word_suffix="</w>"), '"end_of_word_suffix" is not supported'),
        (model(merges=[["a", "b"]]), 'merge 1: "b" is not in the vocabulary'),
        (model(merges=["a a"]), 'merge 1: "aa" is not in the vocabulary'),
        (model(merges=["a"]), "a merge must have two parts"),
        (model(merges=[["a", "é", "a"]]), "a merge must have two parts"),
        (model(vocab={"a": -1}), "id must be a whole number"),
        (model(vocab={"a": 1 << 40}), "id must be a whole number"),
        (model(vocab=[]), '"vocab" must be an object'),
        (model(fuse_unk="yes"), '"fuse_unk" must be true or false'),
        ({"version": "2.0"}, 'the version "2.0" is not supported'),
        ({"normalizer": {"type": "Nmt"}}, "normalizer: Nmt is not supported"),
        ({"normalizer": {"type": "Line\nBreak"}}, "Line?Break is not supported"),
        ({"normalizer": 3}, 'normalizer: "type" must be a string'),
        ({"normalizer": replace("", "a")}, 'Replace: "pattern" must hold'),
        ({"pre_tokenizer": {"type": "UnicodeScripts"}}, "UnicodeScripts is not supported"),
        ({"pre_tokenizer": {"type": "Metaspace", "replacement": ""}}, "must be one character"),
        ({"pre_tokenizer": split("(a")}, "Split: bad regular expression"),
        ({"pre_tokenizer": split("[a&&b]")}, '"&&" is not supported'),
        ({"pre_tokenizer": split(r"\d{1,3}+")}, '"}+" is not supported'),
        ({"pre_tokenizer": split("a", "Sideways")}, 'the behavior "Sideways" is not supported'),
        ({"post_processor": template([("<s>", 99)])}, "the id 99 is not in the vocabulary"),
        ({"decoder": {"type": "CTC"}}, "decoder: CTC is not supported"),
        (decoders(FUSE, replace("a", "b")), "Replace: not supported after"),
        (decoders(FUSE, {"type": "Strip", "content": " ", "start": 0, "stop": 1}), '"stop"'),
        (decoders(*[replace("a", "aa")] * 7), "may make a token over 64 times as long"),
        (decoders(*[FUSE] * 100), "more than 64 components"),
        ({"added_tokens": [{"id": 6}]}, 'added_tokens[0]: "content" must be a string'),
        ({"added_tokens": [added_token(6, "x" * 2000)]}, "longer than 1024 bytes"),
    ],
)
def test_what_we_cannot_follow_is_named(build, tmp_path, stages, cause):
    assert cause in Pair(build, tmp_path, model() | stages).refusal()


@pytest.mark.parametrize(
    "contents, cause",
    [
        (None, "No such file or directory"),
        (b"", "line 1: the file ends too soon"),
        (b"{}", '"model" is missing'),
        (b"version https://git-lfs.github.com/spec/v1\n", "line 1: expected a JSON object"),
        (b'{\n"model": {\n"vocab": {"a": 0, "b', "line 3: the file ends too soon"),
        (b'{"model": {"vocab": {"\xff": 0}}}', "unable to decode byte 0xff"),
        (b'{"decoder": ' + b"[" * 100_000, "maximum parsing depth"),
        (b"{} {}", "text after the end"),
    ],
    ids=lambda value: repr(value)[:40],
)
def test_a_damaged_file_is_named(build, tmp_path, contents, cause):
    pair = Pair(build, tmp_path)
    if contents is not None:
        pair.path.write_bytes(contents)
    assert cause in pair.refusal()


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(model()),
        json.dumps(model(), ensure_ascii=False, separators=(",", ":")),
        json.dumps(model(), sort_keys=True),
        "\ufeff" + json.dumps(model(), indent="\t").replace("\n", "\r\n") + "\r\n",
        json.dumps(model(merges=["#version: 0.2", "a é"])),
        json.dumps({"model": {"vocab": MODEL["vocab"], "merges": MODEL["merges"]}}),
    ],
    ids=["escaped", "compact", "sorted", "windows", "string merges", "no type"],
)
def test_the_layout_of_the_file_does_not_matter(build, tmp_path, text):
    pair = Pair(build, tmp_path)
    pair.path.write_bytes(text.encode())
    assert pair.ask([{"text": 'aaé"\0🙂'}]) == [[0, 2, 3, 4, 5]]


def test_a_normalizer_cannot_double_a_text_without_end(build, tmp_path):
    doublings = {"type": "Sequence", "normalizers": [replace("a", "aa")] * 24}
    pair = Pair(build, tmp_path, model() | {"normalizer": doublings})
    result = pair.run([{"text": "a"}])
    assert "over 64 times as long" in result.stdout + result.stderr


@pytest.mark.unsanitized
def test_a_file_of_many_values_is_checked_for_room(build, tmp_path):
    pair = Pair(build, tmp_path, model() | {"notes": [{}] * 3_000_000})
    pair.command = ["prlimit", f"--data={256 << 20}", *pair.command]
    assert "MiB of memory, and less is free" in pair.refusal()
