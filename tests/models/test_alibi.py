"""BLOOM, MPT, Falcon, Baichuan and JAIS against transformers, or against `described`."""

import json

import pytest
import torch
import transformers

import described
import tiny
from engine.logits import probe
from models.test_reference import (
    assert_follows,
    assert_same_logprobs,
    divergences,
    logprobs_of,
    random_ids,
)
from serving import Server
from tiny import BAICHUAN2, FALCON_40B, FALCON_RW, MPT_ATTENTION, MPT_EVERYTHING, MPT_GROUPED

DECODE_STEPS = 72
FLOAT32 = ["--dtype=float32", "--skip-tokenizer-init"]
SIXTEEN = {"num_attention_heads": 16}
BAICHUAN2_7B = {**BAICHUAN2, "release": "2-7B", "max_position_embeddings": tiny.CONTEXT}
JAIS_13B = {"embeddings_scale": 14.6, "width_scale": 0.7, "scale_qk_dot_by_d": True}


def mpt(**attention):
    return {"attn_config": {**MPT_ATTENTION, **attention}}


# Unless a name says otherwise, a model has 12 heads. BLOOM and JAIS cannot have fewer KV heads.
CASES = {
    "bloom": ("bloom", {}),
    "bloom-16-bf16": ("bloom", {"n_head": 16, "dtype": torch.bfloat16}),
    "bloom-1": ("bloom", {"n_head": 1}),
    "bloom-3-of-size-80-f16": ("bloom", {"n_head": 3, "hidden_size": 240, "dtype": torch.float16}),
    "bloom-normed-residual-untied": (
        "bloom",
        {"apply_residual_connection_post_layernorm": True, "tie_word_embeddings": False},
    ),
    "mpt": ("mpt", {}),
    "mpt-16": ("mpt", {"n_heads": 16}),
    "mpt-clipped-scaled": ("mpt", {"attn_config": {"clip_qkv": 1.2, "softmax_scale": 0.5}}),
    "mpt-12-on-4": ("foundry-mpt", {"attn_config": MPT_GROUPED}),
    "mpt-12-on-4-everything": ("foundry-mpt", MPT_EVERYTHING),
    "mpt-12-on-1": ("foundry-mpt", mpt(attn_type="multiquery_attention")),
    "mpt-16-storywriter": ("foundry-mpt", {"n_heads": 16, **mpt(alibi_bias_max=16, clip_qkv=2)}),
    "mpt-9-scaled-logits": ("foundry-mpt", {"n_heads": 9, "logit_scale": "inv_sqrt_d_model"}),
    "mpt-learned-positions": (
        "foundry-mpt",
        {**mpt(alibi=False), "logit_scale": 1.3, "final_logit_softcapping": 4.0},
    ),
    "falcon-rw": ("falcon", FALCON_RW),
    "falcon-rw-16": ("falcon", {**FALCON_RW, **SIXTEEN}),
    "falcon-12-on-4-alibi": ("falcon", {**FALCON_40B, "alibi": True, "bias": True}),
    "falcon-71-on-1-alibi": (
        "falcon",
        {"alibi": True, "num_attention_heads": 71, "hidden_size": 142},
    ),
    "falcon-7b": ("falcon", {}),
    "falcon-7b-16": ("falcon", SIXTEEN),
    "falcon-40b-12-on-4": ("falcon", FALCON_40B),
    "falcon-11b-12-on-4": (
        "falcon",
        {
            **FALCON_40B,
            "num_ln_in_parallel_attn": 1,
            "ffn_hidden_size": 150,
            "tie_word_embeddings": False,
            "rope_parameters": {"rope_type": "default", "rope_theta": 500.0},
        },
    ),
    "baichuan-7b": ("first-baichuan", {}),
    "baichuan-13b": ("baichuan", {}),
    "baichuan-13b-12-on-4": ("baichuan", {"num_key_value_heads": 4}),
    "baichuan2-7b-16": ("baichuan", {**BAICHUAN2_7B, **SIXTEEN}),
    "baichuan2-13b-bf16": ("baichuan", {**BAICHUAN2, "dtype": torch.bfloat16}),
    "baichuan2-13b-16": ("baichuan", {**BAICHUAN2, **SIXTEEN}),
    "jais": ("jais", {}),
    "jais-16-bf16": ("jais", {"n_head": 16, "dtype": torch.bfloat16}),
    "jais-13b": ("jais", JAIS_13B),
    "jais-stretched": (
        "jais",
        {"alibi_scaling": {"type": "linear", "factor": 4.0}, "mup_scale_qk_dot_by_d": False},
    ),
}
ONE_OF_EACH = ["bloom", "mpt-12-on-4-everything", "falcon-rw", "baichuan2-13b-bf16", "jais"]


def save(folder, case, **changes):
    family, settings = CASES[case]
    return tiny.save(folder, family, **{**settings, **changes})


@pytest.mark.parametrize("case", CASES)
def test_prefill_and_decode(build, tmp_path, case):
    """Decoding crosses from the second span of keys into the third."""
    model = tiny.load(save(tmp_path, case))
    with Server(build, tmp_path, *FLOAT32, "--max-num-batched-tokens=200") as server:
        assert_follows(server, model, random_ids(470), DECODE_STEPS)


def logprobs_in_pieces(model, ids):
    """transformers would hold the scores of all pairs of tokens at once."""
    if isinstance(model, described.Described):
        return logprobs_of(model, ids)
    cache = transformers.DynamicCache()
    with torch.no_grad():
        pieces = torch.tensor([ids]).split(256, 1)
        logits = [model(piece, cache=cache, use_cache=True).logits[0] for piece in pieces]
    return torch.cat(logits).double().log_softmax(-1)


@pytest.mark.slow
@pytest.mark.parametrize("case", ONE_OF_EACH)
def test_at_8192_tokens(build, tmp_path, case):
    """That is beyond the length in each config."""
    model = tiny.load(save(tmp_path, case))
    with Server(build, tmp_path, *FLOAT32, "--max-model-len", 8192 + DECODE_STEPS) as server:
        assert_follows(server, model, random_ids(8192), DECODE_STEPS, logprobs_in_pieces)


@pytest.mark.parametrize("case", ONE_OF_EACH)
def test_by_default_is_closer_than_transformers(build, tmp_path, case):
    save(tmp_path, case, dtype=torch.bfloat16)
    ours, theirs = divergences(build, tmp_path, "auto", random_ids(400))
    assert ours < theirs


def context_of(build, folder, *flags):
    with Server(build, folder, "--skip-tokenizer-init", *flags) as server:
        return server.request("/v1/models")[1]["data"][0]["max_model_len"], server.log


@pytest.mark.parametrize("case", ONE_OF_EACH)
def test_the_trained_length_is_the_default_and_no_limit(build, tmp_path, case):
    trained = 2048 if case == "bloom" else tiny.CONTEXT
    context, log = context_of(build, save(tmp_path, case))
    assert context == trained and "was trained for" not in log
    context, log = context_of(build, tmp_path, "--max-model-len=50000")
    assert context == 50000 and f"was trained for {trained} tokens" in log


def rewrite_config(folder, renamed=(), dropped=(), **changes):
    path, renamed = folder / "config.json", dict(renamed)
    config = json.loads(path.read_text())
    assert config.keys() >= {*renamed, *dropped}
    config = {renamed.get(key, key): value for key, value in config.items() if key not in dropped}
    path.write_text(json.dumps({**config, **changes}))


def test_bloom_as_it_was_published(build, tmp_path):
    """Its tensors have no prefix, and its sizes have other names."""
    model = tiny.load(save(tmp_path, "bloom"))
    rewrite_config(tmp_path, {"hidden_size": "n_embed", "n_head": "num_attention_heads"})
    with tiny.edit_weights(tmp_path) as weights:
        for name in list(weights):
            weights[name.removeprefix("transformer.")] = weights.pop(name)
    assert_same_logprobs(build, tmp_path, model)


@pytest.mark.parametrize(
    ("case", "model_type", "dropped"),
    [
        ("falcon-rw", "RefinedWebModel", ["num_kv_heads", "multi_query", "parallel_attn"]),
        ("falcon-7b", "RefinedWebModel", ["num_kv_heads"]),
        ("falcon-40b-12-on-4", "RefinedWeb", ["multi_query", "num_ln_in_parallel_attn"]),
    ],
)
def test_falcon_as_it_was_first_published(build, tmp_path, case, model_type, dropped):
    model = tiny.load(save(tmp_path, case))
    rewrite_config(
        tmp_path,
        {
            "num_hidden_layers": "n_layer",
            "num_attention_heads": "n_head",
            "num_kv_heads": "n_head_kv",
        },
        [*dropped, "new_decoder_architecture", "rope_parameters", "max_position_embeddings"],
        architectures=["RWForCausalLM"],
        model_type=model_type,
    )
    assert_same_logprobs(build, tmp_path, model)


@pytest.mark.parametrize("case", ["bloom", "falcon-40b-12-on-4", "jais"])
def test_pytorch_files_with_transposed_views(build, tmp_path, case):
    model = tiny.load(save(tmp_path, case))
    weights = {name: w.t().contiguous().t() for name, w in model.state_dict().items()}
    torch.save(weights, tmp_path / "pytorch_model.bin")
    (tmp_path / "model.safetensors").unlink()
    assert_same_logprobs(build, tmp_path, model)


@pytest.mark.parametrize(
    "settings",
    [
        {"release": "2-13B", "vocab_size": 125696, "hidden_size": 24},
        {"release": "1-13B", "vocab_size": 64000, "hidden_size": 24},
        pytest.param({"release": "1-7B", "hidden_size": 4096}, marks=pytest.mark.slow),
        pytest.param({"hidden_size": 5120, "max_position_embeddings": 512}, marks=pytest.mark.slow),
    ],
)
def test_baichuan_is_known_by_its_published_sizes(build, tmp_path, settings):
    heads = max(settings["hidden_size"] // 128, 3)
    shape = {"num_attention_heads": heads, "num_hidden_layers": 1, "dtype": torch.bfloat16}
    tiny.save(tmp_path, "baichuan", **shape, **settings)
    assert_same_logprobs(build, tmp_path, tiny.load(tmp_path))


def test_the_log_says_which_baichuan_it_is(build, tmp_path):
    with Server(build, save(tmp_path, "baichuan2-7b-16"), "--skip-tokenizer-init") as server:
        assert "taken as Baichuan 2 with RoPE" in server.log


def test_jais_follows_its_stored_slopes_and_does_without_them(build, tmp_path):
    name, usual = "transformer.relative_pe.slopes", tiny.load(save(tmp_path / "usual", "jais"))
    with tiny.edit_weights(tmp_path / "usual") as weights:
        del weights[name]
    assert_same_logprobs(build, tmp_path / "usual", usual)

    with tiny.edit_weights(save(tmp_path, "jais")) as weights:
        weights[name] = weights[name].flip(0)
    assert_same_logprobs(build, tmp_path, tiny.load(tmp_path))


def test_jais_stops_where_its_slopes_would_begin_to_vary(build, tmp_path):
    save(tmp_path, "jais", alibi_scaling={"type": "linear", "train_seq_len": 300})
    assert context_of(build, tmp_path)[0] == 300
    with pytest.raises(AssertionError, match="train_seq_len of 300.*fixed factor"):
        context_of(build, tmp_path, "--max-model-len=301")
    fixed = ["--hf-overrides", '{"alibi_scaling": {"type": "linear", "factor": 2.0}}']
    assert context_of(build, tmp_path, "--max-model-len=600", *fixed)[0] == 600


@pytest.mark.parametrize("case", ["falcon-7b", "mpt-learned-positions", "baichuan-7b"])
def test_without_alibi_the_length_is_a_limit(build, tmp_path, case):
    with pytest.raises(AssertionError, match=f"allows {tiny.CONTEXT} tokens"):
        context_of(build, save(tmp_path, case), "--max-model-len", tiny.CONTEXT + 1)


@pytest.mark.parametrize(
    ("case", "changes", "cause"),
    [
        ("bloom", {"n_head": 7}, "7 heads cannot share a width of 144"),
        ("bloom", {"n_head": 2**24}, "heads cannot share a width"),
        ("mpt", mpt(prefix_lm=True), "prefix_lm is not supported"),
        ("mpt", mpt(rope=True), "rope is not supported"),
        ("mpt", mpt(qk_gn=True), "qk_gn is not supported"),
        ("mpt", mpt(sliding_window_size=16), "sliding_window_size is not supported"),
        ("mpt", mpt(attn_temperature_tuning={"attn_scale": 0.1}), "attn_scale is not supported"),
        ("mpt", mpt(attn_type="grouped_query_attention"), "kv_n_heads is missing"),
        ("mpt", mpt(alibi_bias_max=0), "alibi_bias_max must be a number"),
        ("mpt", mpt(qk_ln=True), "q_ln.weight is missing"),
        ("mpt", {**mpt(alibi=False), "learned_pos_emb": False}, "learned_pos_emb must be true"),
        ("mpt", {"norm_type": "rmsnorm"}, "norm_type 'rmsnorm'"),
        ("mpt", {"logit_scale": "half"}, "logit_scale 'half'"),
        ("mpt", {"ffn_config": {"ffn_type": "mptglu"}}, "ffn_type 'mptglu'"),
        ("mpt", {"ffn_config": {"ffn_act_fn": {"name": "silu"}}}, "'silu' is not supported"),
        ("mpt", {"block_overrides": {"order": []}}, "block_overrides is not supported"),
        ("mpt-12-on-4", {"no_bias": False}, "bias is missing"),
        ("mpt-12-on-4-everything", {"no_bias": True}, "has no place"),
        ("mpt-12-on-4", {"expansion_ratio": 0}, "expansion_ratio times d_model"),
        ("falcon-40b-12-on-4", {"parallel_attn": False}, "needs parallel_attn"),
        ("falcon-40b-12-on-4", {"num_kv_heads": 2**24}, "are too large"),
        ("falcon-rw", {"apply_residual_connection_post_layernorm": True}, "post_layernorm is not"),
        ("falcon-rw", {"multi_query": True}, "config.json implies"),
        ("baichuan-13b", {"hidden_act": "gelu"}, "hidden_act 'gelu'"),
        ("jais", {"position_embedding_type": "learned"}, "position_embedding_type 'learned'"),
        ("jais", {"alibi_scaling": {"type": "ntk", "factor": 2}}, "type 'ntk'"),
        ("jais", {"scale_attn_by_inverse_layer_idx": True}, "inverse_layer_idx is not supported"),
    ],
)
def test_what_would_change_the_answer_is_refused(build, tmp_path, case, changes, cause):
    tiny.edit_json(save(tmp_path, case) / "config.json", **changes)
    done = probe(build, tmp_path, [1])
    assert done.returncode == 1 and cause in done.stderr.decode()


def test_settings_that_are_switched_off_are_accepted(build, tmp_path):
    """LLM Foundry writes them all."""
    off = mpt(
        rope=False,
        qk_gn=False,
        sliding_window_size=-1,
        attn_logit_softcapping=None,
        attn_temperature_tuning={"floor_scale": 8192, "attn_scale": 0.0},
    )
    tiny.save(tmp_path, "foundry-mpt", **off, block_overrides=None)
    assert_same_logprobs(build, tmp_path, tiny.load(tmp_path))
