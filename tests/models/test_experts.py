"""Mixtures of experts and latent attention, against transformers and PEFT."""

import json
import shutil

import peft
import pytest
import safetensors.torch
import torch

import adapters
import quantized
import tiny
from engine.logits import logits_of, probe
from models.test_reference import (
    SCALED,
    assert_follows,
    assert_same_logprobs,
    logprobs_of,
    random_ids,
    rope,
)
from plan.test_adapters import assert_follows as assert_adapter_follows
from serving import Server

YARN = rope("yarn", **SCALED, mscale=0.9, mscale_all_dim=0.6)
CASES = {
    "mixtral": ("mixtral", {}),
    "mixtral-top-1-window": ("mixtral", {"num_experts_per_tok": 1, "sliding_window": 40}),
    "qwen3-moe": ("qwen3_moe", {"head_dim": 40, "attention_bias": True, "mlp_only_layers": [1]}),
    "qwen3-moe-normalized-every-other": (
        "qwen3_moe",
        {"norm_topk_prob": True, "decoder_sparse_step": 2, "dtype": torch.bfloat16},
    ),
    "v2-lite": ("deepseek_v2", {"q_lora_rank": None, **YARN}),
    "v2-groups-biases": (
        "deepseek_v2",
        {
            "topk_method": "group_limited_greedy",
            "routed_scaling_factor": 3.0,
            "attention_bias": True,
            "mlp_bias": True,
        },
    ),
    "v3": ("deepseek_v3", YARN),
    "v3-whole-panels-plain-rope": (
        "deepseek_v3",
        {
            "kv_lora_rank": 64,
            "v_head_dim": 32,
            "rope_interleave": False,
            "norm_topk_prob": False,
            "first_k_dense_replace": 0,
            "n_group": 1,
            "topk_group": 1,
        },
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_prefill_and_decode_in_float32(build, tmp_path, case):
    family, settings = CASES[case]
    model = tiny.load(tiny.save(tmp_path, family, **settings))
    tiny.rewrite_config_as_version_4(tmp_path)
    flags = ["--dtype", "float32", "--skip-tokenizer-init", "--max-num-batched-tokens", 200]
    with Server(build, tmp_path, *flags) as server:
        assert_follows(server, model, random_ids(280), steps=12)


@pytest.fixture(scope="module")
def bases(tmp_path_factory):
    """A model of each family. Copy one to change it."""
    root = tmp_path_factory.mktemp("bases")
    families = "mixtral", "qwen3_moe", "deepseek_v2", "deepseek_v3"
    return {name: tiny.save(root / name, name, num_hidden_layers=2) for name in families}


def copy_of(base, tmp_path, **changes):
    folder = shutil.copytree(base, tmp_path / "copy")
    tiny.edit_json(folder / "config.json", **changes)
    return folder


@pytest.mark.parametrize("family", ["mixtral", "deepseek_v3"])
def test_experts_stacked_as_transformers_holds_them(build, bases, tmp_path, family):
    model = tiny.load(bases[family])
    model.save_pretrained(tmp_path, save_original_format=False)
    with tiny.edit_weights(tmp_path) as weights:
        assert weights["model.layers.1.mlp.experts.gate_up_proj"].dim() == 3
    assert_same_logprobs(build, tmp_path, model)


@pytest.mark.parametrize("family", ["mixtral", "qwen3_moe", "deepseek_v2", "deepseek_v3"])
def test_omitted_keys_take_the_defaults_of_transformers(build, bases, tmp_path, family):
    path = copy_of(bases[family], tmp_path) / "config.json"
    omitted = {"rope_parameters", "rms_norm_eps", "sliding_window", "norm_topk_prob", "topk_method"}
    omitted |= {"routed_scaling_factor", "n_shared_experts", "rope_interleave", "head_dim"}
    config = json.loads(path.read_text())
    path.write_text(json.dumps({key: config[key] for key in config.keys() - omitted}))
    assert_same_logprobs(build, path.parent, tiny.load(path.parent))


@pytest.mark.parametrize(
    ("family", "changes"),
    [
        ("deepseek_v3", {"norm_topk_prob": None, "rope_interleave": None}),
        ("deepseek_v2", {"rope_interleave": False}),
        ("deepseek_v2", {"norm_topk_prob": True, "num_experts_per_tok": 1}),
    ],
)
def test_odd_settings_mean_what_they_do_in_transformers(build, bases, tmp_path, family, changes):
    folder = copy_of(bases[family], tmp_path, **changes)
    assert_same_logprobs(build, folder, tiny.load(folder))


@pytest.mark.parametrize(
    ("key", "gain"), [("mscale", 1 + 0.05 * 1.3862944), ("mscale_all_dim", 1.1386294 / 1.0693147)]
)
def test_one_mscale_counts_without_the_other(build, bases, tmp_path, key, gain):
    """As in the authors' code, where mscale is 1 by default. transformers must be told the gain."""
    settings = {**SCALED, key: 0.5}
    told = rope("yarn", **settings, attention_factor=gain)
    folder = copy_of(bases["deepseek_v3"], tmp_path, **told)
    model = tiny.load(folder)
    tiny.edit_json(folder / "config.json", **rope("yarn", **settings))
    assert_same_logprobs(build, folder, model)


def test_keys_of_the_authors_that_transformers_ignores(build, tmp_path):
    """Its V3 can stand for a V2 that scores by sigmoid, and for layers that alternate."""
    settings = {"routed_scaling_factor": 1.0, "first_k_dense_replace": 2, "n_shared_experts": 2}
    model = tiny.load(tiny.save(tmp_path, "deepseek_v3", **settings))
    tiny.edit_json(
        tmp_path / "config.json",
        architectures=["DeepseekV2ForCausalLM"],
        model_type="deepseek_v2",
        scoring_func="sigmoid",
        topk_method="noaux_tc",
        first_k_dense_replace=1,
        moe_layer_freq=2,
    )
    assert_same_logprobs(build, tmp_path, model)


def test_no_shared_experts(build, bases, tmp_path):
    model = tiny.load(bases["deepseek_v2"])
    model.model.layers[1].mlp.shared_experts.down_proj.weight.data.zero_()
    folder = copy_of(bases["deepseek_v2"], tmp_path, n_shared_experts=None)
    with tiny.edit_weights(folder) as weights:
        for name in [name for name in weights if "shared_experts" in name]:
            del weights[name]
    assert_same_logprobs(build, folder, model)


def test_of_equal_experts_the_first_are_chosen(build, bases, tmp_path):
    """A router of zeros ties all five, so only the first two may matter."""
    folder = copy_of(bases["mixtral"], tmp_path)
    with tiny.edit_weights(folder) as weights:
        weights["model.layers.0.block_sparse_moe.gate.weight"].zero_()
    tied = logits_of(build, folder, random_ids(20))
    with tiny.edit_weights(folder) as weights:
        for expert in 2, 3, 4:
            weights[f"model.layers.0.block_sparse_moe.experts.{expert}.w2.weight"].fill_(torch.nan)
    assert torch.equal(logits_of(build, folder, random_ids(20)), tied)


def divergence(build, folder, model, **options):
    """The median KL divergence, which passes over the few tokens that get other experts."""
    ids = random_ids(100)
    exact, ours = logprobs_of(model, ids), logits_of(build, folder, ids, **options)
    median = (exact.exp() * (exact - ours.double().log_softmax(-1))).sum(-1).median().item()
    print(f"median KL divergence with {options}: {median:.1e}")
    return median


def test_r1_layout_in_block_fp8(build, tmp_path):
    source = tiny.save_r1_layout(tmp_path / "source")
    folder, twin = quantized.quantize(source, tmp_path, "fp8-block")
    model = tiny.load(twin)
    with Server(build, folder, "--dtype", "float32", "--skip-tokenizer-init") as server:
        assert_follows(server, model, random_ids(100), steps=12)
    assert divergence(build, folder, model) < 1e-3
    assert divergence(build, folder, model, hf_overrides={"torch_dtype": "float16"}) < 1e-5
    assert divergence(build, folder, model, kv_cache_dtype="fp8") < 4e-2
    assert 0 < divergence(build, source, tiny.load(source), quantization="int8") < 1e-2


def test_gptq_whose_every_expert_has_an_order_of_its_own(build, tmp_path):
    sizes = {"kv_lora_rank": 136, "qk_rope_head_dim": 8, "qk_nope_head_dim": 16, "v_head_dim": 24}
    sizes |= {"hidden_size": 144, "intermediate_size": 40, "moe_intermediate_size": 136}
    source = tiny.save(tmp_path / "source", "deepseek_v2", q_lora_rank=None, **sizes)
    folder, twin = quantized.quantize(source, tmp_path, "gptq-random")
    assert_same_logprobs(build, folder, tiny.load(twin))


@pytest.mark.parametrize(
    ("family", "changes", "cause"),
    [
        ("mixtral", {"num_experts_per_tok": 6}, "is 6, but num_local_experts is only 5"),
        ("mixtral", {"num_local_experts": 10**7}, "num_local_experts must be at most 1024"),
        ("mixtral", {"num_local_experts": 4}, "has shape [5, 72], but config.json implies [4, 72]"),
        ("qwen3_moe", {"decoder_sparse_step": 0}, "decoder_sparse_step must be"),
        ("qwen3_moe", {"mlp_only_layers": [1]}, "layers.1.mlp.gate_proj.weight is missing"),
        ("deepseek_v2", {"topk_method": "random"}, "topk_method"),
        ("deepseek_v2", {"norm_topk_prob": True, "routed_scaling_factor": 2}, "ambiguous"),
        ("deepseek_v3", {"scoring_func": "tanh"}, "scoring_func"),
        ("deepseek_v3", {"n_group": 3}, "n_group is 3, but must divide the 20 experts"),
        ("deepseek_v3", {"n_group": 20}, "into groups of 2 or more"),
        ("deepseek_v3", {"topk_group": 6}, "topk_group is 6, but n_group is only 5"),
        ("deepseek_v3", {"num_experts_per_tok": 9}, "topk_group leaves only 8 experts"),
        ("deepseek_v3", {"n_shared_experts": 2**24}, "n_shared_experts is too large"),
        ("deepseek_v3", {"num_attention_heads": 2**24}, "are too large"),
        ("deepseek_v3", {"kv_lora_rank": 1020}, "of size 1032 are too large"),
        ("deepseek_v3", {"num_hidden_layers": 1}, "has no place in the model"),
    ],
)
def test_refusals(build, bases, family, changes, cause):
    done = probe(build, bases[family], [1], hf_overrides=changes)
    assert done.returncode == 1 and cause in done.stderr.decode(), done.stderr


def on_parameters(*names):
    return {"target_modules": [], "target_parameters": list(names)}


ADAPTERS = {
    "mixtral-all": ("mixtral", {}),
    "mixtral-down-alone": ("mixtral", {**on_parameters("mlp.experts.down_proj"), "r": 1}),
    "qwen-gate-up-and-router": (
        "qwen3_moe",
        {**on_parameters("gate_up_proj", "gate.weight"), "rank_pattern": {"gate.weight": 3}},
    ),
    "v3-all-bf16": ("deepseek_v3", {"dtype": torch.bfloat16, "r": 5}),
    "v2-kv-b-with-bias": ("deepseek_v2", {"target_modules": ["kv_b_proj"], "lora_bias": True}),
    "v3-dora-and-saved": (
        "deepseek_v3",
        {
            "target_modules": ["q_b_proj", "kv_a_proj_with_mqa"],
            "use_dora": True,
            "modules_to_save": ["kv_b_proj", "kv_a_layernorm", "gate"],
        },
    ),
}


@pytest.mark.parametrize("case", ADAPTERS)
def test_adapters_of_peft(build, bases, tmp_path, case):
    family, options = ADAPTERS[case]
    adapters.save(tmp_path, bases[family], **options)
    with adapters.edit_weights(tmp_path) as weights:
        for name in [name for name in weights if name.endswith("correction_bias")]:
            weights[name] = weights[name].flip(0)
    ids, reference = adapters.sample_ids(), adapters.load(tmp_path, bases[family])
    logits = assert_adapter_follows(build, bases[family], tmp_path, reference, ids)
    assert (logits - logits_of(build, bases[family], ids, dtype="float32")).abs().max() > 0.1


def as_linears(weights):
    """The tree of modules that transformers 4 gave PEFT, with a Linear in each expert."""
    root = torch.nn.Module()
    for name, weight in weights.items():
        if ".layers." in name and weight.dim() == 2:
            *parents, leaf, _ = name.split(".")
            node = root
            for parent in parents:
                if not hasattr(node, parent):
                    node.add_module(parent, torch.nn.Module())
                node = getattr(node, parent)
            node.add_module(leaf, torch.nn.Linear(*weight.T.shape, bias=False))
            getattr(node, leaf).weight.data.copy_(weight)
    return root


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("mixtral", {"target_modules": ["w1", "w2", "w3", "gate"], "use_dora": True}),
        ("deepseek_v3", {"target_modules": r".*(experts\.1\d?|shared_experts)\.(up|down)_proj"}),
    ],
)
def test_adapters_with_a_module_for_each_expert(build, bases, tmp_path, family, options):
    """The reference is the checkpoint into which PEFT has merged the adapter."""
    torch.manual_seed(0)
    weights = safetensors.torch.load_file(bases[family] / "model.safetensors")
    config = peft.LoraConfig(r=3, lora_alpha=2, init_lora_weights=False, **options)
    model = peft.get_peft_model(as_linears(weights), config)
    model.save_pretrained(tmp_path / "adapter")
    merged = copy_of(bases[family], tmp_path)
    with tiny.edit_weights(merged) as weights:
        weights |= model.merge_and_unload().state_dict()

    ids, reference = adapters.sample_ids(), tiny.load(merged)
    logits = assert_adapter_follows(build, bases[family], tmp_path / "adapter", reference, ids)
    assert (logits - logits_of(build, bases[family], ids, dtype="float32")).abs().max() > 0.1


def test_adapters_that_do_not_fit(build, bases, tmp_path):
    def refusal(base):
        done = probe(build, base, [1], adapter=str(tmp_path))
        assert done.returncode == 1
        return done.stderr.decode()

    base = bases["deepseek_v3"]
    adapters.save(tmp_path, base, target_modules=["kv_b_proj"], use_dora=True)
    assert "kv_b_proj.lora_magnitude_vector is DoRA on latent attention" in refusal(base)

    adapters.save(tmp_path, base, **on_parameters("gate_up_proj", "down_proj"))
    assert "layers.0.mlp.experts.gate_up_proj are missing" in refusal(bases["qwen3_moe"])
    tiny.edit_json(tmp_path / adapters.CONFIG, r=2)
    assert "has rank 4, but adapter_config.json gives it rank 2" in refusal(base)
    tiny.edit_json(tmp_path / adapters.CONFIG, target_parameters=None)
    assert "matches nothing in this model" in refusal(base)

    adapters.save(tmp_path, base, target_modules=["o_proj"], modules_to_save=["experts"])
    assert "layers.1.mlp.experts, but stacked experts cannot be replaced" in refusal(base)


@pytest.mark.parametrize("parameter", ["mlp.experts.down_proj", "mlp.gate.weight"])
def test_an_adapter_for_a_mixtral_of_fewer_layers(build, bases, tmp_path, parameter):
    adapters.save(tmp_path / "adapter", bases["mixtral"], **on_parameters(parameter))
    deeper = tiny.save(tmp_path / "deeper", "mixtral", num_hidden_layers=3)
    done = probe(build, deeper, [1], adapter=str(tmp_path / "adapter"))
    assert f"layers.2.{parameter.removesuffix('.weight')} are missing" in done.stderr.decode()
