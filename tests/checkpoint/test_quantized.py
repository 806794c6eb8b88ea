"""Each published format against transformers, which runs the weights that its tools unpack."""

import json
import shutil
from dataclasses import replace
from functools import cache

import pytest
import safetensors.torch
import torch

import adapters
import quantized
import tiny
from cluster.processes import NO_LEAK_CHECK
from engine.logits import logits_of, probe
from engine.test_same_bits import serve
from serving import Server

TOLERANCE = 1e-3
IDS = [(7 * i * i + 3 * i) % quantized.PACKED_SHAPE["vocab_size"] for i in range(48)]
ATTENTION = "model.layers.0.self_attn"


def reference(twin):
    with torch.no_grad():
        return tiny.load(twin)(torch.tensor([IDS])).logits[0]


def assert_matches(build, folder, expected, **options):
    logits = logits_of(build, folder, IDS, dtype="float32", **options)
    assert (logits - expected).abs().max() < TOLERANCE


def divergence(logits, expected):
    ours, theirs = logits.double().log_softmax(-1), expected.double().log_softmax(-1)
    mean = (theirs.exp() * (theirs - ours)).sum(-1).mean().item()
    print(f"mean KL divergence: {mean:.1e}")
    return mean


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """From a format's name to its folder, its twin and the twin's logits. Copy it to change it."""

    @cache
    def save(name):
        folder, twin = quantized.save(tmp_path_factory.mktemp(name), name)
        return folder, twin, reference(twin)

    return save


@pytest.mark.parametrize("name", quantized.FORMATS)
def test_in_float32(build, saved, name):
    folder, _, expected = saved(name)
    assert_matches(build, folder, expected)


@pytest.mark.parametrize("name", quantized.FORMATS)
def test_divergence_in_the_default_mode_whether_fused_or_not(build, saved, name):
    """Integer weights meet activations of 8 bits. Rounding them so in torch gives 1.4e-3."""
    folder, _, expected = saved(name)
    logits = logits_of(build, folder, IDS)
    assert divergence(logits, expected) < (1e-5 if "fp8" in name else 3e-3)
    assert torch.equal(logits, logits_of(build, folder, IDS, disable_fusion=True))


def answers(build, folder, at_once, *flags):
    common = {"max_tokens": 8, "ignore_eos": True, "logprobs": 3, "prompt_logprobs": 1}
    requests = [{"prompt": IDS[i : 9 * i + 1], "seed": i, **common} for i in range(6)]
    with Server(build, folder, "--skip-tokenizer-init", *flags, env=NO_LEAK_CHECK) as server:
        return serve(server, requests, at_once)


@pytest.mark.slow
@pytest.mark.parametrize("name", quantized.FORMATS)
def test_same_bits_across_batches_threads_and_ranks(build, saved, name):
    folder, _, _ = saved(name)
    alone = answers(build, folder, 1, "--threads=1")
    assert answers(build, folder, 6, "--threads=3", "--max-num-batched-tokens=19") == alone
    ranks = 2 + list(quantized.FORMATS).index(name) % 2
    assert answers(build, folder, 6, "-tp", ranks) == alone


def test_fp8_in_a_bfloat16_model_meets_rounded_inputs(build, saved, tmp_path):
    """The prompts' weights are widened for their many rows, and a single token's are not."""
    plain, _, expected = saved("fp8-block")
    folder = shutil.copytree(plain, tmp_path / "copy")
    tiny.edit_json(folder / "config.json", dtype="bfloat16")
    assert 1e-5 < divergence(logits_of(build, folder, IDS), expected) < 3e-4
    assert_matches(build, folder, expected)
    one_by_one = answers(build, folder, 1, "--max-num-batched-tokens=1", "--max-num-seqs=1")
    assert answers(build, folder, 6, "--threads=3") == one_by_one


@pytest.mark.parametrize("dora", [False, True], ids=["lora", "dora"])
@pytest.mark.parametrize("name", ["gptq-random", "awq", "fp8-block", "ct-mixed"])
def test_an_adapter_over_a_quantized_base(build, saved, tmp_path, name, dora):
    folder, twin, _ = saved(name)
    targets = [*adapters.LINEARS, *adapters.ENDS]
    adapters.save(tmp_path, twin, use_dora=dora, target_modules=targets)
    expected = adapters.logprobs_of(adapters.load(tmp_path, twin), IDS)
    logits = logits_of(build, folder, IDS, dtype="float32", adapter=str(tmp_path))
    assert (logits.double().log_softmax(-1) - expected).abs().max() < TOLERANCE


WIDE = {"num_hidden_layers": 1, "intermediate_size": 8808}  # too wide to read rows whole
ODD = {"hidden_size": 66, "num_attention_heads": 3, "num_key_value_heads": 1}
BY_CHANNEL = {"strategy": "channel", "group_size": None}
SHAPES = {
    "gptq-wide": ("llama", WIDE, quantized.random_words("gptq", desc_act=True)),
    "gptq8-wide": ("llama", WIDE, quantized.random_words("gptq", bits=8, group_size=-1)),
    "awq-wide": ("llama", WIDE, "awq-random"),
    "gptq-biases": ("qwen2", quantized.SHAPE, "gptq-random"),
    "gptq-interleaved": ("bloom", {}, "gptq-random"),
    "awq-experts": ("mixtral", {"intermediate_size": 72}, "awq-random"),
    "fp8-odd": ("llama", ODD, "fp8-block"),
    "fp8-fused": ("phi3", {}, "fp8-tensor"),
    "w8a8-odd": ("llama", ODD, "ct-w8a8"),
    "w8a16-odd": ("llama", ODD, "ct-w8a16"),
    "w4a16-odd": (
        "llama",
        ODD,
        quantized.compressed_tensors(quantized.group("W4A16_ASYM", quantized.WORDS, **BY_CHANNEL)),
    ),
}


@pytest.mark.parametrize("case", SHAPES)
def test_other_shapes_and_families(build, tmp_path, case):
    family, settings, form = SHAPES[case]
    source = tiny.save(tmp_path / "source", family, **settings)
    folder, twin = quantized.quantize(source, tmp_path, form)
    assert_matches(build, folder, reference(twin))


def test_fused_linears_with_a_scale_for_each_part(build, tmp_path):
    whole = quantized.FORMATS["fp8-tensor"]

    def pack(module, weight):
        sizes = {"qkv_proj": [72, 24, 24], "gate_up_proj": [150, 150]}.get(module.split(".")[-1])
        if not sizes:
            return whole.pack(module, weight)
        parts = [part * 1.5**i for i, part in enumerate(weight.split(sizes))]
        tensors, exact = zip(*(whole.pack(module, part) for part in parts), strict=True)
        codes = torch.cat([part["weight"] for part in tensors])
        scales = torch.stack([part["weight_scale"] for part in tensors])
        return {"weight": codes, "weight_scale": scales}, torch.cat(exact)

    source = tiny.save(tmp_path / "source", "phi3")
    folder, twin = quantized.quantize(source, tmp_path, replace(whole, pack=pack))
    assert_matches(build, folder, reference(twin))


def test_gptq_turns_the_matrices_of_gpt2(build, tmp_path):
    plain = quantized.FORMATS["gptq-random"]

    def pack(module, weight):
        packed = plain.pack(module, weight.T)
        return packed and (packed[0], packed[1].T)

    source = tiny.save(tmp_path / "source", "gpt2")
    folder, twin = quantized.quantize(source, tmp_path, replace(plain, pack=pack))
    assert_matches(build, folder, reference(twin))

    adapter = adapters.save(tmp_path / "dora", twin, use_dora=True)
    with torch.no_grad():
        expected = adapters.load(adapter, twin)(torch.tensor([IDS])).logits[0]
    assert_matches(build, folder, expected, adapter=str(adapter))

    options = {"target_modules": ["c_fc"], "modules_to_save": ["attn.c_proj"]}
    adapter = adapters.save(tmp_path / "saved", twin, **options)
    assert b"cannot be replaced" in probe(build, folder, IDS, adapter=str(adapter)).stderr


@pytest.mark.parametrize(
    ("name", "place", "settings"),
    [
        ("ct-w8a8", "compression_config", None),
        ("fp8-block", "text_config", None),
        ("gptq4", "quantize_config.json", {"bits": 4, "group_size": 64, "desc_act": False}),
        ("awq", "quant_config.json", {"w_bit": 4, "q_group_size": 32, "version": "GEMM"}),
    ],
)
def test_other_places_for_the_config(build, saved, tmp_path, name, place, settings):
    folder = shutil.copytree(saved(name)[0], tmp_path / "model")
    config = json.loads((folder / "config.json").read_text())
    moved = config.pop("quantization_config")
    if settings:
        (folder / place).write_text(json.dumps(settings))
    else:
        config[place] = {"quantization_config": moved} if place == "text_config" else moved
    (folder / "config.json").write_text(json.dumps(config))
    assert_matches(build, folder, saved(name)[2])


def test_a_stray_config_beside_plain_weights(build, saved, tmp_path):
    _, twin, expected = saved("awq")
    folder = shutil.copytree(twin, tmp_path / "model")
    (folder / "quant_config.json").write_text('{"quant_method": "hqq"}')
    assert_matches(build, folder, expected)


@pytest.mark.parametrize("name", ["gptq4-order", "awq", "ct-mixed"])
def test_pytorch_files_with_strided_tensors(build, saved, tmp_path, name):
    folder = shutil.copytree(saved(name)[0], tmp_path / "model")
    weights = safetensors.torch.load((folder / "model.safetensors").read_bytes())
    (folder / "model.safetensors").unlink()
    strided = {key: value.t().contiguous().t() for key, value in weights.items()}
    torch.save(strided, folder / "pytorch_model.bin")
    assert_matches(build, folder, saved(name)[2])


@pytest.mark.parametrize("name", ["ct-w4a16", "ct-w4a16-zeros"])
def test_zero_points_as_early_compressed_tensors_stored_them(build, saved, tmp_path, name):
    folder = shutil.copytree(saved(name)[0], tmp_path / "model")
    with tiny.edit_weights(folder) as weights:
        shape = weights[f"{ATTENTION}.q_proj.weight_scale"].shape
        key = f"{ATTENTION}.q_proj.weight_zero_point"
        weights[key] = (
            quantized.unpack_from_int32(weights[key], 4, shape, packed_dim=0).contiguous()
            if key in weights
            else torch.zeros(shape, dtype=torch.int8)
        )
    assert_matches(build, folder, saved(name)[2])


def test_invented_weights_need_no_codes(build, saved, tmp_path):
    shutil.copy(saved("awq")[0] / "config.json", tmp_path)
    assert len(answers(build, tmp_path, 1, "--load-format=dummy")) == 6


def test_every_spelling_of_the_caches_scales(build, saved, tmp_path):
    folder = shutil.copytree(saved("awq")[1], tmp_path / "model")
    cache_only = {"kv_cache_scheme": {"type": "float", "num_bits": 8, "strategy": "tensor"}}
    config = {"quant_method": "compressed-tensors", "format": "dense", **cache_only}
    tiny.edit_json(folder / "config.json", quantization_config=config)

    def logits_with(scales):
        shutil.copy(saved("awq")[1] / "model.safetensors", folder)
        with tiny.edit_weights(folder) as weights:
            weights |= {f"{ATTENTION}.{key}": torch.tensor(value) for key, value in scales.items()}
        return logits_of(build, folder, IDS, kv_cache_dtype="fp8")

    plain = logits_with({"k_scale": 0.03, "v_scale": 0.05})
    for keys in "attn.k_scale", "k_proj.k_scale", "qkv_proj.k_scale", "k_proj.output_scale":
        values = keys.replace("k_", "v_")
        scales = {keys: [0.03], values: [0.05], "q_scale": 2.0, "prob_scale": 3.0}
        assert torch.equal(logits_with(scales), plain), keys

    shared = logits_with({"kv_scale": 0.03})
    assert torch.equal(shared, logits_with({"k_scale": 0.03, "v_scale": 0.03}))
    assert not torch.equal(shared, plain) and not torch.equal(logits_with({}), plain)
