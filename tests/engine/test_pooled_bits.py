"""A text's vector does not depend on how it is served."""

import random
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

import encoders
import tiny
from serving import Server


def make_inputs(longest):
    dice = random.Random(5)
    stem = dice.choices(range(tiny.VOCAB), k=longest)
    lengths = [1, 2, 15, 16, 17, 33, 49, 97, longest, *dice.choices(range(1, longest), k=12)]
    return [[*stem[: length - 1], dice.randrange(tiny.VOCAB)] for length in lengths]


def vectors_of(server, inputs):
    answer = server.post("/pooling", {"input": inputs, "encoding_format": "base64"})
    return [item["data"] for item in answer["data"]]


def check_mixed(server, inputs, alone):
    """Shuffled batches from several clients at once."""

    def check(seed):
        dice = random.Random(seed)
        order = dice.choices(range(len(inputs)), k=dice.randint(2, 30))
        assert vectors_of(server, [inputs[i] for i in order]) == [alone[i] for i in order]

    assert vectors_of(server, inputs) == alone
    with ThreadPoolExecutor(4) as clients:
        list(clients.map(check, range(4)))


@pytest.mark.parametrize(
    ("family", "dtype", "pooling"),
    [
        ("bert", "float32", "MEAN"),
        ("roberta", "bfloat16", "CLS"),
        ("mpnet", "bfloat16", "ALL"),
        ("distilbert", "float16", "MAX"),
    ],
)
def test_an_encoder(build, tmp_path, family, dtype, pooling):
    encoders.save(tmp_path, family)
    inputs = make_inputs(encoders.CONTEXT)
    model = [build, tmp_path, f"--dtype={dtype}", f"--pooler-config.pooling_type={pooling}"]
    with Server(*model, "--threads=1") as server:
        alone = [vectors_of(server, [ids])[0] for ids in inputs]
    assert len(set(alone)) == len(inputs)

    for flags in ["--threads=3"], ["--max-num-batched-tokens=20"], ["--max-num-seqs=2"]:
        with Server(*model, *flags) as server:
            check_mixed(server, inputs, alone)
    for tier in subprocess.check_output([build / "tests/check_kernels", "--list"]).split():
        with Server(*model, env={"SAMEWISE_KERNELS": tier.decode()}) as server:
            assert vectors_of(server, inputs) == alone


@pytest.mark.parametrize("pooling", ["LAST", "WEIGHTED_MEAN", "CLS", "ALL"])
def test_a_decoder_in_chunks_from_the_cache_and_with_little_room(build, tmp_path, pooling):
    tiny.save(tmp_path, "qwen3")
    inputs = make_inputs(400)
    model = [build, tmp_path, "--runner=pooling", "--skip-tokenizer-init", "--max-model-len=400"]
    model.append(f"--pooler-config.pooling_type={pooling}")
    with Server(*model, "--no-enable-prefix-caching", "--max-num-seqs=1") as server:
        alone = [vectors_of(server, [ids])[0] for ids in inputs]

    for flags in [], ["--max-num-batched-tokens=23", "--kv-cache-memory-bytes=1400K"]:
        with Server(*model, *flags) as server:
            check_mixed(server, inputs, alone)
            assert (server.metric("prefix_cache_hits_total") > 0) == (pooling == "LAST")
