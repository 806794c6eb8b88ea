"""--kv-cache-dtype fp8, against PyTorch's FP8 and transformers, and its same bits."""

import random
import re
import subprocess

import pytest
import torch
from transformers import AutoTokenizer, DynamicCache

import tiny
from cluster import test_rank_bits as ranks
from engine.logits import logits_of
from engine.test_same_bits import make_requests, serve
from models.test_reference import SLIDING_ABOVE, TEXT, TOLERANCE, logprobs_of
from serving import Server
from transfer import pairs
from transfer.test_transfer_bits import check_pair

FP8 = torch.float8_e4m3fn
LARGEST = torch.finfo(FP8).max
FLAG = "--kv-cache-dtype=fp8"
IDS = random.Random(1).choices(range(tiny.VOCAB), k=300)

MODELS = {
    "windows": ("qwen2", {**SLIDING_ABOVE, "sliding_window": 270}),
    "caps": ("gemma2", tiny.GEMMA2),
    "alibi": ("bloom", {}),
    "latent": ("deepseek_v3", {"first_k_dense_replace": 3}),  # a changed route would hide all else
}

# Of each layer's keys and values. The first make the largest numbers saturate.
SCALES = [(0.007, 0.005), (0.05, 3.0), (2.0, 0.03)]


def floats_of(data):
    return torch.frombuffer(bytearray(data), dtype=torch.float32)


def to_fp8(numbers):
    return numbers.clamp(-LARGEST, LARGEST).to(FP8)


def test_conversions_equal_pytorch(build):
    """Every tie is a bfloat16, so those and their neighbours hold all the hard cases."""
    bits = torch.arange(-(2**15), 2**15, dtype=torch.int32) << 16
    numbers = torch.cat([bits, bits + 1, bits + 0xFFFF]).view(torch.float32)
    numbers = numbers[~numbers.isnan()]
    output = subprocess.check_output([build / "tests/probe_fp8"], input=numbers.numpy().tobytes())
    codes, values = floats_of(output).reshape(-1, 2).T
    assert codes.equal(to_fp8(numbers).view(torch.uint8).float())
    assert values.equal(to_fp8(numbers).float())
    assert len(codes.unique()) == 254


class RoundingCache(DynamicCache):
    """Passes keys and values through PyTorch's FP8.

    Near a tie, the last bit of a float32 decides a rounding, and all that follows would differ. So
    this checks that samewise had nearly the same keys and values, and rounds those.
    """

    def __init__(self, path, scales):
        super().__init__()
        self.numbers, self.scales = floats_of(path.read_bytes()), scales

    def round(self, theirs, layer):
        """Takes and gives [keys, values][heads][tokens][size]."""
        parts, heads, tokens, size = theirs.shape
        rows = self.numbers.reshape(-1, 1 + parts * heads * size)
        ours = rows[rows[:, 0] == layer, 1:].reshape(tokens, parts, heads, size).permute(1, 2, 0, 3)
        assert (ours - theirs).abs().max() < TOLERANCE

        if self.scales:
            scales = torch.tensor(self.scales[layer][:parts]).reshape(parts, 1, 1, 1)
        else:
            scales = ours.abs().amax(-1, keepdim=True) / LARGEST
        return to_fp8(ours / scales).float() * scales

    def update(self, keys, values, layer, *args, **kwargs):
        if keys.shape == values.shape:
            rounded = self.round(torch.cat([keys, values]), layer).split(1)
        else:  # the two parts of a latent
            rounded = self.round(torch.cat([keys, values], -1), layer).split(keys.shape[-1], -1)
        return super().update(*rounded, layer, *args, **kwargs)


def error_against_rounding(build, folder, model, scales=None):
    path = folder / "to-be-cached"
    options = {"dtype": "float32", "kv_cache_dtype": "fp8", "to_be_cached": str(path)}
    ours = logits_of(build, folder, IDS, **options).log_softmax(-1)
    with torch.no_grad():
        output = model(torch.tensor([IDS]), cache=RoundingCache(path, scales))
    error = (ours - output.logits[0].log_softmax(-1)).abs().max().item()
    print(f"largest error of a logprob: {error:.1e}")
    return error


@pytest.mark.parametrize("name", MODELS)
def test_with_each_tokens_own_scales(build, tmp_path, name):
    family, settings = MODELS[name]
    model = tiny.load(tiny.save(tmp_path, family, **settings))
    model.set_attn_implementation("eager")
    assert error_against_rounding(build, tmp_path, model) < TOLERANCE


@pytest.mark.parametrize("name", ["windows", "latent"])
def test_with_the_checkpoints_scales(build, tmp_path, name):
    family, settings = MODELS[name]
    model = tiny.load(tiny.save(tmp_path, family, **settings))
    with tiny.edit_weights(tmp_path) as weights:
        for layer, (keys, values) in enumerate(SCALES):
            weights[f"model.layers.{layer}.self_attn.k_scale"] = torch.tensor(keys)
            weights[f"model.layers.{layer}.self_attn.v_scale"] = torch.tensor(values)
    assert error_against_rounding(build, tmp_path, model, SCALES) < TOLERANCE


def divergence(build, folder, ids):
    """The mean KL divergence from transformers in float32, with no other flag."""
    ours = logits_of(build, folder, ids, kv_cache_dtype="fp8").double().log_softmax(-1)
    exact = logprobs_of(tiny.load(folder), ids)
    mean = (exact.exp() * (exact - ours)).sum(-1).mean().item()
    print(f"mean KL divergence: {mean:.2e}")
    return mean


@pytest.mark.parametrize(
    ("name", "bound"), [("windows", 6e-3), ("caps", 7e-4), ("alibi", 1.3e-3), ("latent", 1.6e-2)]
)
def test_divergence_of_tiny_models(build, tmp_path, name, bound):
    family, settings = MODELS[name]
    tiny.save(tmp_path, family, dtype=torch.bfloat16, **settings)
    assert divergence(build, tmp_path, IDS) < bound


@pytest.mark.slow
def test_divergence_of_a_published_model(build, smollm2):
    assert divergence(build, smollm2, AutoTokenizer.from_pretrained(smollm2).encode(TEXT)) < 5e-3


@pytest.fixture(scope="module", params=["windows", "latent"])
def model(request, build, tmp_path_factory):
    """A folder, some requests, and their answers when they are served alone."""
    family, settings = MODELS[request.param]
    folder = tiny.save(tmp_path_factory.mktemp("model"), family, dtype=torch.bfloat16, **settings)
    requests = make_requests()[1::2]
    flags = ["--threads=1", "--no-enable-prefix-caching", "--max-num-batched-tokens=1K"]
    with Server(build, folder, "--skip-tokenizer-init", FLAG, *flags) as alone:
        return folder, requests, serve(alone, requests, at_once=1)


@pytest.mark.parametrize(("chunk", "block_size", "threads"), [(7, 48, 3), (257, 16, 2)])
def test_same_bits_in_a_crowd_with_cold_and_warm_cache(build, model, chunk, block_size, threads):
    folder, requests, expected = model
    flags = ["--max-num-batched-tokens", chunk, "--block-size", block_size, "--threads", threads]
    with Server(build, folder, "--skip-tokenizer-init", FLAG, *flags) as server:
        assert serve(server, requests, at_once=8) == expected
        cold_hits = server.metric("prefix_cache_hits_total")
        assert serve(server, requests, at_once=8) == expected
        assert server.metric("prefix_cache_hits_total") > 2 * cold_hits


def test_same_bits_under_preemption(build, model):
    folder, requests, expected = model
    flags = ["--kv-cache-memory-bytes=220K", "--max-num-batched-tokens=64", "--block-size=16"]
    with Server(build, folder, "--skip-tokenizer-init", FLAG, *flags) as server:
        for _ in server.rounds_until_preemption():
            assert serve(server, requests * 2, at_once=16) == expected * 2


def test_same_bits_over_ranks(build, model):
    folder, requests, expected = model
    with ranks.start(build, folder, (3, 1), FLAG) as server:
        assert serve(server, requests, at_once=8) == expected


def test_same_bits_across_a_pair_that_spells_the_flag_in_two_ways(build, model):
    folder, requests, expected = model
    with (
        pairs.start(build, folder, "producer", FLAG, "--block-size=16", "-tp", 2) as prefill,
        pairs.start(build, folder, "consumer", "--kv-cache-dtype=fp8_inc") as decode,
    ):
        check_pair(prefill, decode, requests, expected)


@pytest.mark.parametrize(
    ("theirs", "ours", "difference"),
    [
        ([FLAG], [], "another --kv-cache-dtype: fp8, where ours is auto"),
        ([], ["-q=int8"], r"another --quantization or .*: none, where ours is int8"),
        (
            ["-q=int8"],
            ["-q=int8", "--quantization-ignore=down_proj"],
            r"another --quantization or --quantization-ignore: int8 .*, where ours is int8",
        ),
    ],
)
def test_a_pair_that_disagrees_is_refused(build, tmp_path, theirs, ours, difference):
    folder = tiny.save(tmp_path, "llama", dtype=torch.bfloat16)
    with (
        pairs.start(build, folder, "producer", *theirs) as prefill,
        pairs.start(build, folder, "consumer", *ours, kv_load_failure_policy="fail") as decode,
    ):
        status, answer = decode.request("/v1/completions", pairs.lend(prefill, {"prompt": IDS}))
    assert status == 500 and re.search(difference, answer["error"]["message"])


def test_the_cache_holds_nearly_twice_the_tokens(build, tmp_path):
    tiny.save(tmp_path, "llama", head_dim=128)
    blocks = {}
    for dtype in "auto", "fp8":
        flags = ["--kv-cache-memory-bytes=64M", "--kv-cache-dtype", dtype]
        with Server(build, tmp_path, "--skip-tokenizer-init", *flags) as server:
            page = server.fetch("/metrics").data.decode()
        blocks[dtype] = int(re.search(rf'cache_dtype="{dtype}".*num_gpu_blocks="(\d+)"', page)[1])
    assert blocks["fp8"] / blocks["auto"] == pytest.approx(256 / (128 + 4), rel=0.002)
