"""The vocabularies that the tests of grammars share."""

import itertools
import random

import pytest

from text.grammar.driver import launch, tokenizer_of
from text.tokenizer.vocabularies import qwen2


@pytest.fixture(scope="session")
def small(build, tmp_path_factory):
    """Tokens that span several rules, that cut characters, and that two ids stand for."""
    rng = random.Random(0)
    pieces = ["".join(p).encode() for size in (2, 3) for p in itertools.product("abc", repeat=size)]
    for _ in range(150):
        text = "".join(rng.choices('aabbcB1 -"\\n\né日😀', k=rng.randint(2, 5))).encode()
        pieces.append(text[rng.choice([0, 0, 0, 1]) : rng.choice([None, None, -1])] or b"a")
    pieces += [b"a" * size for size in (8, 31, 32, 33, 40)] + ["日".encode(), "日日".encode()]
    pieces += [b"<e", b"nd>", b"a<end>", b"<end>a", b"<<", b"d>b"]
    tokenizer = tokenizer_of(pieces, specials=["<end>", "<other>"], added=["日日", "<call>"])
    with launch(build, tmp_path_factory.mktemp("small"), tokenizer) as probe:
        yield probe


@pytest.fixture(scope="session")
def qwen(build, tmp_path_factory):
    with launch(build, tmp_path_factory.mktemp("qwen"), qwen2()) as probe:
        yield probe
