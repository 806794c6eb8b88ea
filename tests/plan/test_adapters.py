"""Every option of a LoRA adapter, on every family, against PEFT."""

import functools
import json
import shutil

import pytest
import safetensors.torch
import torch
from transformers import AutoTokenizer

import adapters
import tiny
from adapters import ATTENTION, CONFIG, ENDS, LINEARS, PREFIX, TOLERANCE
from engine.logits import logits_of, probe

TIED = {"tie_word_embeddings": True}
BASES = {
    "llama": ("llama", {}),
    "biased": ("llama", {"attention_bias": True, "mlp_bias": True}),
    "tied": ("qwen2", {**TIED, "dtype": torch.bfloat16}),
    "mistral": ("mistral", {"sliding_window": 20, "head_dim": 48, "dtype": torch.float16}),
    "qwen3": ("qwen3", {"head_dim": 40}),
    "gemma2": ("gemma2", tiny.GEMMA2),
    "gemma3": ("gemma3_text", tiny.GEMMA3),
    "vision": ("gemma3", tiny.GEMMA3),
    "phi3": ("phi3", {}),
    "granite": ("granite", {**tiny.GRANITE, **TIED}),
    "gpt2": ("gpt2", {}),
    "bloom": ("bloom", {}),
    "falcon-rw": ("falcon", tiny.FALCON_RW),
    "falcon-40b": ("falcon", {**tiny.FALCON_40B, "bias": True, "dtype": torch.bfloat16}),
    "mpt": ("foundry-mpt", tiny.MPT_EVERYTHING),
    "baichuan2": ("baichuan", tiny.BAICHUAN2),
    "jais": ("jais", {}),
}

MORE, FEWER = {"vocab": tiny.VOCAB + 37}, {"vocab": tiny.VOCAB - 30}
DORA = {"use_dora": True}
TYING = {"ensure_weight_tying": True}
QKV = "query_key_value"
GPT2_LINEARS = ["c_attn", "c_proj", "c_fc"]


def on(*modules):
    return {"target_modules": list(modules)}


def saving(*modules, beside="o_proj"):
    return {**on(beside), "modules_to_save": list(modules)}


def tokens(indices, beside="o_proj"):
    return {**on(beside), "trainable_token_indices": indices}


CASES = {
    **{f"every-linear-{name}": (name, {}) for name in BASES},
    "orthogonal-init": ("llama", {"init_lora_weights": "orthogonal"}),
    "rank-1": ("llama", {"r": 1}),
    "rank-3-bf16": ("gpt2", {"r": 3, "dtype": torch.bfloat16}),
    "rank-17-f16": ("phi3", {"r": 17, "dtype": torch.float16}),
    "rank-64-bf16": ("tied", {"r": 64, "dtype": torch.bfloat16}),
    "rank-above-the-width": ("llama", {"r": 200, "lora_alpha": 0.5, "lora_dropout": 0.1}),
    "part-of-each-fused-group": ("biased", on("k_proj", "up_proj")),
    "bin": ("llama", {"pickled": True}),
    "bin-bf16-tied": ("tied", {"pickled": True, "dtype": torch.bfloat16, **on(*ENDS), **MORE}),
    "bin-dora-gpt2": ("gpt2", {"pickled": True, **DORA}),
    # The embedding and the head.
    "ends-untied": ("llama", on(*ENDS)),
    "ends-tied": ("tied", on(*ENDS)),
    "ends-tied-tying": ("tied", {**on(*ENDS), **TYING}),
    "ends-gemma2": ("gemma2", {**on(*ENDS), "r": 17}),
    "ends-vision": ("vision", on(*ENDS)),
    "ends-granite": ("granite", on(*ENDS)),
    "ends-gpt2": ("gpt2", on("wte", "wpe", "lm_head")),
    "embedding-tied": ("gemma3", on("embed_tokens")),
    "embedding-tied-tying": ("gemma3", {**on("embed_tokens"), **TYING}),
    "head-tied": ("tied", on("lm_head")),
    # Scales, and the choice of modules.
    "rslora": ("llama", {**on(*LINEARS, *ENDS), "r": 9, "use_rslora": True, "strength": 0.1}),
    "patterns": (
        "llama",
        {
            "rank_pattern": {"layers.1.self_attn.q_proj": 9, "[qk]_proj": 2, r"2\.mlp\..*": 19},
            "alpha_pattern": {"v_proj|up_proj": 11, r"^model.layers.0.*": 2.5, "q_proj": 3},
        },
    ),
    "patterns-match-whole-suffixes": (
        "llama",
        {"alpha_pattern": {"proj": 1, "self_attn": 2, "^v_proj": 3, "attn.o_proj": 4, "q_pro.": 9}},
    ),
    "patterns-rslora-ends": (
        "gpt2",
        {
            **on(*GPT2_LINEARS, "wte", "lm_head"),
            "use_rslora": True,
            "rank_pattern": {"attn.c_proj": 7, "wte": 2},
            "alpha_pattern": {"^transformer.h.1.*": 2, "^lm_head": 3},
        },
    ),
    "some-layers": ("llama", {**on(*LINEARS), "layers_to_transform": [0, 2]}),
    "one-layer": ("gpt2", {**on("c_fc"), "layers_to_transform": 1, "layers_pattern": "h"}),
    "excluded-list": ("llama", {"exclude_modules": ["k_proj", "layers.2.mlp.up_proj"]}),
    "excluded-regex": ("llama", {**on(*LINEARS), "exclude_modules": r".*\.2\..*"}),
    "targets-regex": ("llama", {"target_modules": r".*\.[01]\.(self_attn\.[qv]|mlp\.gate)_proj"}),
    "targets-regex-vision": ("vision", {"target_modules": r".*language_model.*\.[qv]_proj"}),
    # DoRA.
    "dora-biased": ("biased", DORA),
    "dora-part-of-each-fused-group": ("tied", {**DORA, **on("v_proj", "gate_proj")}),
    "dora-fused-bf16": ("phi3", {**DORA, "dtype": torch.bfloat16}),
    "dora-transposed": ("gpt2", {**DORA, **on(*GPT2_LINEARS, "wte", "wpe", "lm_head")}),
    "dora-ends-untied": ("llama", {**DORA, **on(*ENDS)}),
    "dora-ends-gemma2": ("gemma2", {**DORA, **on(*ENDS)}),
    "dora-rslora-patterns": ("granite", {**DORA, "use_rslora": True, "rank_pattern": {"k_.*": 1}}),
    # Biases.
    "bias-all": ("biased", {**on("q_proj", "down_proj"), "bias": "all"}),
    "bias-all-gpt2": ("gpt2", {**on("c_attn"), "bias": "all"}),
    "bias-all-dora": ("tied", {**on("q_proj", "o_proj"), "bias": "all", **DORA}),
    "bias-lora-only": ("biased", {**on("v_proj", "up_proj"), "bias": "lora_only"}),
    "lora-bias": ("biased", {"lora_bias": True, "bias": "all"}),
    "lora-bias-where-the-base-has-none": ("llama", {"lora_bias": True, **on(*LINEARS, "lm_head")}),
    "lora-bias-gpt2": ("gpt2", {"lora_bias": True}),
    # Queries, keys and values that lie head by head in one matrix.
    "interleaved-bf16": ("falcon-40b", {**on(QKV), "dtype": torch.bfloat16}),
    "interleaved-dora": ("falcon-40b", {**on(QKV), **DORA}),
    "interleaved-biases": ("bloom", {**on(QKV), "lora_bias": True, "bias": "all"}),
    "interleaved-saved": ("falcon-40b", saving(QKV, beside="dense")),
    # Whole modules.
    "saved-norms-across-heads": ("mpt", saving("q_ln", beside="out_proj")),
    "saved-head": ("llama", saving("lm_head")),
    "saved-ends-bf16": ("llama", {**saving(*ENDS), "dtype": torch.bfloat16}),
    "saved-head-tied": ("gemma2", saving("lm_head")),
    "saved-embedding-tied": ("gemma2", saving("embed_tokens")),
    "saved-ends-tied": ("granite", saving(*ENDS)),
    "saved-embedding-tying": ("tied", {**saving("embed_tokens"), **TYING}),
    "saved-head-tying": ("tied", {**saving("lm_head"), **TYING}),
    "saved-ends-tying": ("gemma3", {**saving(*ENDS), **TYING}),
    "saved-norms": ("llama", saving("input_layernorm", "post_attention_layernorm", "model.norm")),
    "saved-norms-of-heads": ("qwen3", saving("q_norm", "k_norm")),
    "saved-norms-gemma3": ("gemma3", saving("norm")),
    "saved-part-of-each-fused-group": ("biased", saving("gate_proj", "k_proj", beside="q_proj")),
    "saved-beside-lora-in-a-group": ("llama", saving("up_proj", "o_proj", beside="gate_proj")),
    "saved-fused": ("phi3", saving("qkv_proj", "gate_up_proj")),
    "saved-mlp": ("biased", saving("layers.1.mlp")),
    "saved-layer": ("llama", saving("layers.2")),
    "saved-gpt2": ("gpt2", saving("c_attn", "mlp.c_proj", "ln_1", "ln_f", "wpe", beside="c_fc")),
    "saved-ends-gpt2": ("gpt2", saving("wte", "lm_head", beside="c_fc")),
    "saved-with-bias-all": ("gpt2", {**saving("ln_2", "c_fc", beside="c_attn"), "bias": "all"}),
    "saved-projector": ("vision", saving("multi_modal_projector", "lm_head")),
    # Single tokens.
    "tokens-list": ("llama", tokens([5, 0, 332])),
    "tokens-dict": ("llama", tokens({"embed_tokens": [5, 0], "lm_head": [332, 5, 1]})),
    "tokens-tied": ("gemma2", tokens([5, 0, 332])),
    "tokens-tied-both": ("tied", tokens({"embed_tokens": [5, 0], "lm_head": [5, 0]})),
    "tokens-tied-differing": ("tied", tokens({"embed_tokens": [5, 0], "lm_head": [332, 5]})),
    "tokens-tied-head": ("tied", tokens({"lm_head": [332, 5]})),
    "tokens-gpt2": ("gpt2", tokens([5, 0, 332], beside="c_fc")),
    "tokens-beside-lora-on-the-head": ("llama", tokens([5, 0], beside="lm_head")),
    "tokens-beside-a-saved-head": ("llama", {**tokens([5, 0]), **saving("lm_head")}),
    # Other vocabularies.
    "more": ("llama", MORE),
    "more-by-one-tied": ("gemma2", {"vocab": tiny.VOCAB + 1}),
    "more-than-twice": ("gpt2", {"vocab": 1000}),
    "more-ends": ("llama", {**MORE, **on(*ENDS)}),
    "more-embedding-tied": ("tied", {**MORE, **on("embed_tokens")}),
    "more-head-tied": ("tied", {**MORE, **on("lm_head")}),
    "more-dora-ends-tied": ("granite", {**MORE, **DORA, **on(*ENDS)}),
    "more-saved-ends": ("llama", {**MORE, **saving(*ENDS)}),
    "more-saved-head": ("llama", {**MORE, **saving("lm_head")}),
    "more-saved-embedding-tied": ("tied", {**MORE, **saving("embed_tokens")}),
    "more-saved-head-tied": ("tied", {**MORE, **saving("lm_head")}),
    "more-saved-tying": ("gemma3", {**MORE, **saving(*ENDS), **TYING}),
    "more-tokens": ("llama", {**MORE, **tokens([369, 365, 2])}),
    "more-tokens-tied": ("tied", {**MORE, **tokens([369, 365, 2])}),
    "fewer": ("llama", FEWER),
    "fewer-ends-tied": ("tied", {**FEWER, **on(*ENDS)}),
    "fewer-saved-ends": ("gemma2", {**FEWER, **saving(*ENDS)}),
    "fewer-tokens-tied": ("tied", {**FEWER, **tokens([302, 2])}),
}


@pytest.fixture(scope="module")
def base_named(tmp_path_factory):
    @functools.cache
    def make(name):
        family, settings = BASES[name]
        return tiny.save(tmp_path_factory.mktemp(name), family, **settings)

    return make


def assert_follows(build, base, adapter, reference, ids):
    """Returns our logits."""
    logits = logits_of(build, base, ids, dtype="float32", adapter=str(adapter))
    expected = adapters.logprobs_of(reference, ids)
    assert logits.shape == expected.shape
    error = (logits.double().log_softmax(-1) - expected).abs().max().item()
    print(f"largest error of a logprob: {error:.1e}")
    assert error < TOLERANCE
    return logits


@pytest.mark.parametrize("case", CASES)
def test_tiny_model(build, base_named, tmp_path, case):
    name, options = CASES[case]
    base, ids = base_named(name), adapters.sample_ids(options.get("vocab"))
    reference = adapters.load(adapters.save(tmp_path, base, **options), base, options.get("vocab"))
    adapters.assert_every_part_shows(reference, ids)

    logits = assert_follows(build, base, tmp_path, reference, ids)
    unfused = {"dtype": "float32", "adapter": str(tmp_path), "disable_fusion": True}
    assert logits_of(build, base, ids, **unfused).equal(logits)


@pytest.mark.parametrize("options", [saving("lm_head"), {**saving(*ENDS), **MORE}, FEWER])
def test_a_head_that_normalizes_does_so_with_an_adapters_rows(build, base_named, tmp_path, options):
    base, vocab = base_named("baichuan2"), options.get("vocab")
    reference = adapters.load(adapters.save(tmp_path, base, **options), base, vocab)
    assert_follows(build, base, tmp_path, reference, adapters.sample_ids(vocab))


def test_a_head_that_normalizes_takes_no_factors(build, base_named, tmp_path):
    """PEFT cannot make such an adapter for the published class, so it has no meaning."""
    base = base_named("baichuan2")
    done = probe(build, base, [1], adapter=str(adapters.save(tmp_path, base, **on("lm_head"))))
    assert done.returncode == 1 and b"a head that normalizes its weights" in done.stderr


def test_the_first_pattern_in_the_file_wins(build, base_named, tmp_path):
    """PEFT sorts the keys as it saves, but a file from another tool may have any order."""
    base, ids = base_named("llama"), adapters.sample_ids()
    adapters.save(tmp_path, base)
    patterns, runs = [("v_proj", 12), (".*_proj", 3)], []
    for order in patterns, patterns[::-1]:
        tiny.edit_json(tmp_path / CONFIG, alpha_pattern=dict(order))
        runs.append(assert_follows(build, base, tmp_path, adapters.load(tmp_path, base), ids))
    assert not runs[0].equal(runs[1])


@pytest.mark.parametrize("name", ["llama", "tied"])
def test_saved_matrices_replace_those_of_the_base(build, base_named, tmp_path, name):
    """As when they were trained outside PEFT, so that the config does not mention them."""
    base = base_named(name)
    model = adapters.train(base)
    for matrix in model.get_input_embeddings(), model.get_output_embeddings():
        matrix.weight.data.add_(torch.randn_like(matrix.weight), alpha=0.05)
    model.save_pretrained(tmp_path, save_embedding_layers=True)
    assert_follows(build, base, tmp_path, adapters.load(tmp_path, base), adapters.sample_ids())


@pytest.mark.parametrize("suffix", ["safetensors", "bin"])
@pytest.mark.parametrize(
    ("name", "targets"), [("llama", ATTENTION), ("llama", ENDS), ("gemma2", ATTENTION)]
)
def test_vllms_new_embeddings(build, base_named, tmp_path, name, targets, suffix):
    """The resized matrices are taken out of PEFT's adapter, and their new rows put in that file."""
    base = base_named(name)
    adapters.save(tmp_path, base, **MORE, **on(*targets))
    reference = adapters.load(tmp_path, base, **MORE)

    with adapters.edit_weights(tmp_path) as weights:
        whole = [key for key in weights if "lora_" not in key]
        embedding, head = (weights[next(key for key in whole if end in key)] for end in ENDS)
        for key in whole:
            del weights[key]
    rows = {"input_embeddings": embedding[tiny.VOCAB :], "output_embeddings": head[tiny.VOCAB :]}
    write = torch.save if suffix == "bin" else safetensors.torch.save_file
    write({key: new.clone() for key, new in rows.items()}, tmp_path / f"new_embeddings.{suffix}")
    assert_follows(build, base, tmp_path, reference, adapters.sample_ids(**MORE))


def test_gpt2_as_published_without_the_prefix_of_its_adapters(build, base_named, tmp_path):
    base = shutil.copytree(base_named("gpt2"), tmp_path / "base")
    with tiny.edit_weights(base) as weights:
        for name in list(weights):
            weights[name.removeprefix("transformer.")] = weights.pop(name)
    options = {**on("c_attn", "wte"), "modules_to_save": ["ln_f"], "alpha_pattern": {"^tr.*1.*": 2}}
    adapter = adapters.save(tmp_path / "adapter", base, **options, **DORA)
    assert_follows(build, base, adapter, adapters.load(adapter, base), adapters.sample_ids())


GEMMA3_NAMINGS = {
    "in memory": "model.language_model.",
    "published": "language_model.model.",
    "text only": "model.",
}


@pytest.mark.parametrize("base_naming", ["in memory", "published"])
@pytest.mark.parametrize("adapter_naming", GEMMA3_NAMINGS)
def test_gemma3_with_vision_under_any_names(
    build, base_named, tmp_path, base_naming, adapter_naming
):
    """transformers 4.52 renamed its modules, and some train the language model by itself."""
    base = shutil.copytree(base_named("vision"), tmp_path / "base")
    adapter = adapters.save(tmp_path / "adapter", base, **on(*LINEARS, *ENDS))
    reference = adapters.load(adapter, base)

    if base_naming == "in memory":
        parameters = dict(adapters.load_base(base).named_parameters())
        with tiny.edit_weights(base) as weights:
            weights.clear()
            weights.update({name: value.data.clone() for name, value in parameters.items()})

    with adapters.edit_weights(adapter) as weights:
        vision = [name for name in weights if "vision_tower" in name]
        assert vision
        for name in vision if adapter_naming == "text only" else []:
            del weights[name]
    if adapter_naming != "in memory":
        adapters.rename_tensors(adapter, r"model\.language_model\.", GEMMA3_NAMINGS[adapter_naming])
    if adapter_naming == "published":
        adapters.rename_tensors(adapter, r"model\.vision_tower\.", "vision_tower.")
        adapters.rename_tensors(adapter, f"{PREFIX}lm_head", f"{PREFIX}language_model.lm_head")
    assert_follows(build, base, adapter, reference, adapters.sample_ids())


EARLIEST = {
    "base_model_name_or_path": "someone/some-model",
    "bias": "none",
    "fan_in_fan_out": False,
    "inference_mode": True,
    "lora_alpha": 6,
    "lora_dropout": 0.05,
    "modules_to_save": None,
    "peft_type": "LORA",
    "r": 4,
    "target_modules": ATTENTION,
    "task_type": "CAUSAL_LM",
}
OLD_CONFIGS = {
    "0.2": {**EARLIEST, "enable_lora": None, "merge_weights": False},
    "0.4": {
        **EARLIEST,
        "auto_mapping": {"base_model_class": "LlamaForCausalLM", "parent_library": "transformers"},
        "init_lora_weights": True,
        "layers_pattern": None,
        "layers_to_transform": None,
        "revision": "main",
        "task_type": None,
    },
    "0.10": {
        **EARLIEST,
        "alpha_pattern": {},
        "init_lora_weights": "gaussian",
        "layer_replication": None,
        "loftq_config": {},
        "lora_alpha": 6.0,
        "megatron_config": None,
        "megatron_core": "megatron.core",
        "rank_pattern": {},
        "use_dora": False,
        "use_rslora": False,
    },
    "a later one, with its new options off": {**EARLIEST, "a": None, "b": False, "c": {}, "d": []},
}


@pytest.mark.parametrize("version", OLD_CONFIGS)
def test_configs_of_other_versions(build, base_named, tmp_path, version):
    base = base_named("llama")
    reference = adapters.load(adapters.save(tmp_path, base, **on(*ATTENTION)), base)
    (tmp_path / CONFIG).write_text(json.dumps(OLD_CONFIGS[version]))
    assert_follows(build, base, tmp_path, reference, adapters.sample_ids())


TEXT = (
    "The keeper wrote down the weather every morning, and nobody read the notebooks. 今天天气很好。"
)
PUBLISHED = {
    "smollm2-patterns": (
        "smollm2",
        {
            **on(*LINEARS, *ENDS),
            "dtype": torch.bfloat16,
            "use_rslora": True,
            "rank_pattern": {r"1\d.self_attn.[qv]_proj": 17},
            "alpha_pattern": {"down_proj": 3},
        },
    ),
    "smollm2-dora-added-tokens": (
        "smollm2",
        {**DORA, "r": 16, "vocab": 49_160, "trainable_token_indices": [49_159, 49_153, 1]},
    ),
    "smollm2-saved": ("smollm2", {**saving("lm_head", "norm", "7.mlp.up_proj"), "pickled": True}),
    "gpt2-dora-biases": ("gpt2", {**on(*GPT2_LINEARS, "wpe"), **DORA, "bias": "all"}),
    "gpt2-saved-added-tokens": (
        "gpt2",
        {**saving("wte", "ln_f", beside="c_attn"), "lora_bias": True, "vocab": 50_260},
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", PUBLISHED)
def test_published_model(build, request, tmp_path, case):
    name, options = PUBLISHED[case]
    base, vocab = request.getfixturevalue(name), options.get("vocab")
    reference = adapters.load(adapters.save(tmp_path, base, strength=0.05, **options), base, vocab)
    ids = AutoTokenizer.from_pretrained(base).encode(TEXT) + adapters.sample_ids(vocab, 16)
    adapters.assert_every_part_shows(reference, ids)
    assert_follows(build, base, tmp_path, reference, ids)
