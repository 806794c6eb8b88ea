"""A few layers of published widths, with random weights. Only these fill a real GPU, and so reach
its widest tiles and the overlap of its kernels."""

import json
import random

import pytest

from backend.cuda.servers import assert_rounds_like, scores_given, start

pytestmark = pytest.mark.real_gpu

LLAMA = {
    "architectures": ["LlamaForCausalLM"],
    "dtype": "bfloat16",
    "num_hidden_layers": 3,
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128_256,
    "max_position_embeddings": 8192,
}
MIXTURE = {
    **LLAMA,
    "architectures": ["Qwen3MoeForCausalLM"],
    "num_hidden_layers": 2,
    "hidden_size": 2048,
    "head_dim": 128,
    "num_key_value_heads": 4,
    "moe_intermediate_size": 768,
    "num_experts": 64,
    "num_experts_per_tok": 8,
}
FLAGS = ["--load-format=dummy", "--threads=8", "--kv-cache-memory-bytes=1G"]
LENGTHS = [5000, 2049, 700, 300, 129, *range(1, 90, 2)]


def prompts_of(lengths):
    dice = random.Random(0)
    return [dice.choices(range(LLAMA["vocab_size"]), k=length) for length in lengths]


def logprobs_of(server, prompts):
    body = {"prompt": prompts, "max_tokens": 12, "temperature": 0, "ignore_eos": True}
    answer = server.post("/v1/completions", {**body, "logprobs": 3, "return_token_ids": True})
    return [(one["token_ids"], one["logprobs"]["token_logprobs"]) for one in answer["choices"]]


@pytest.mark.parametrize(
    ("config", "flags"),
    [(LLAMA, []), (LLAMA, ["--quantization=int4", "--kv-cache-dtype=fp8"]), (MIXTURE, [])],
    ids=["llama", "quantized", "mixture"],
)
def test_same_bits_alone_and_in_a_crowd(build, tmp_path, config, flags):
    (tmp_path / "config.json").write_text(json.dumps(config))
    flags = [*FLAGS, *flags, "--no-enable-prefix-caching"]
    prompts = prompts_of(LENGTHS)
    in_small_steps = ["--enforce-eager", "--max-num-seqs=1", "--max-num-batched-tokens=57"]
    with start(build, tmp_path, *flags, *in_small_steps) as server:
        alone = logprobs_of(server, prompts)
    with start(build, tmp_path, *flags) as server:
        for count in len(prompts), 20, 3:
            assert logprobs_of(server, prompts[:count]) == alone[:count]
        assert logprobs_of(server, 4 * prompts[4:]) == 4 * alone[4:]


@pytest.mark.parametrize("config", [LLAMA, MIXTURE], ids=["llama", "mixture"])
def test_rounding_costs_about_what_it_does_on_the_cpu(build, tmp_path, config):
    (tmp_path / "config.json").write_text(json.dumps(config))

    def scores(*flags, device):
        with start(build, tmp_path, *FLAGS, *flags, device=device) as server:
            return scores_given(server, *prompts_of(LENGTHS[2:3]))

    exact = scores("--dtype=float32", device="cpu")
    assert_rounds_like(scores(device="cuda"), scores(device="cpu"), exact, factor=1.5)
