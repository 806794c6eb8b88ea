"""--quantization turns any checkpoint's weights into codes while it loads."""

import random
from pydoc_data.topics import topics

import gguf
import pytest
import torch
import transformers

import adapters
import encoders
import quantized
import tiny
from cluster.test_rank_bits import adapter_requests, start
from engine import test_adapter_batches as batches
from engine.logits import logits_of, probe
from engine.test_pooled_bits import check_mixed, make_inputs, vectors_of
from engine.test_same_bits import serve
from serving import Server
from text.tokenizer.corpus import SENTENCES
from transfer import pairs

IDS = random.Random(2).choices(range(tiny.VOCAB), k=90)

# Of the mean KL divergence on tiny random models: about twice what is measured.
BOUNDS = {"int8": 0.003, "fp8": 0.05, "int4": 0.25}

# Its queries and keys each pass two linears, so its scores are much sharper.
SENSITIVITY = {"deepseek_v3": 3}

# Their weights are tied, transposed, interleaved by head, and absorbed. All experts are chosen,
# since a random router has near ties, and one that tips over would hide everything else.
FAMILIES = {
    "qwen2": {"tie_word_embeddings": True, "dtype": torch.bfloat16},
    "gpt2": {},
    "falcon": tiny.FALCON_40B,
    "deepseek_v3": {
        "n_routed_experts": 4,
        "num_experts_per_tok": 4,
        "n_group": 1,
        "topk_group": 1,
        "routed_scaling_factor": 1.0,
    },
}


def divergence(wanted, logits):
    wanted = wanted.log_softmax(-1)
    return (wanted.exp() * (wanted - logits.log_softmax(-1))).sum(-1).mean().item()


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("to-quantize")
    return {name: tiny.save(root / name, name, **settings) for name, settings in FAMILIES.items()}


@pytest.mark.parametrize("family", FAMILIES)
def test_answers_stay_near_and_fusing_changes_no_bit(build, folders, family):
    wanted = adapters.logprobs_of(tiny.load(folders[family]), IDS)
    found = {}
    for method, bound in BOUNDS.items():
        logits = logits_of(build, folders[family], IDS, quantization=method)
        found[method] = divergence(wanted, logits)
        assert found[method] < bound * SENSITIVITY.get(family, 1)
        apart = logits_of(build, folders[family], IDS, quantization=method, disable_fusion=True)
        assert torch.equal(logits, apart)
    assert 0 < found["int8"] < found["fp8"] < found["int4"]


@pytest.mark.parametrize(
    ("ignored", "kept"),
    [
        (None, ()),
        ("lm_head, layers.1", ("lm_head", "layers.1.")),
        ("self_attn.?_proj,model.embed_tokens", ("self_attn", "lm_head")),
    ],
)
def test_fp8_is_that_of_torch_but_for_what_is_ignored(build, folders, ignored, kept):
    model = tiny.load(folders["qwen2"])
    for name, module in model.named_modules():
        if isinstance(module, torch.nn.Linear) and not any(part in name for part in kept):
            scales = module.weight.abs().amax(1, keepdim=True) / 448
            module.weight.data = (module.weight / scales).to(torch.float8_e4m3fn).float() * scales
    options = {"quantization": "fp8", "unquantized": ignored, "dtype": "float32"}
    logprobs = logits_of(build, folders["qwen2"], IDS, **options).log_softmax(-1)
    assert (logprobs - adapters.logprobs_of(model, IDS)).abs().max() < 1e-3


def test_routers_are_left_alone(build, tmp_path):
    """With all else ignored, nothing changes."""
    tiny.save(tmp_path, "mixtral")
    options = {"quantization": "int4", "unquantized": "self_attn,experts,lm_head"}
    assert torch.equal(logits_of(build, tmp_path, IDS, **options), logits_of(build, tmp_path, IDS))


def test_classifiers_are_left_alone(build, tmp_path):
    encoders.save(tmp_path, "roberta", "sequences")
    scores = []
    for flags in [], ["-q", "int4", "--quantization-ignore=layer"]:
        with Server(build, tmp_path, *flags) as server:
            scores.append(server.post("/classify", {"input": IDS[:20]})["data"])
    assert scores[0] == scores[1]


@pytest.mark.parametrize("ignored", ["layers.0", "layers.1"])
def test_the_cache_keeps_its_type_whichever_layers_are_quantized(build, folders, ignored):
    flags = ["--skip-tokenizer-init", "-q", "int8", f"--quantization-ignore={ignored}"]
    with Server(build, folders["qwen2"], *flags) as server:
        assert "(bfloat16, " in server.log


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"quantization": "bitsandbytes"}, "--quantization bitsandbytes is not supported"),
        ({"quantization": "awq"}, "the checkpoint is not quantized"),
        ({"quantization": "int8", "unquantized": "mlp,proj"}, "'proj', which names no linear"),
        ({"unquantized": "lm_head"}, "--quantization-ignore needs --quantization"),
    ],
)
def test_flags_that_do_not_fit(build, folders, options, message):
    assert message in probe(build, folders["qwen2"], IDS, **options).stderr.decode()


def test_the_flag_may_repeat_a_checkpoints_method(build, tmp_path):
    folder, _ = quantized.save(tmp_path, "awq-random")
    plain = logits_of(build, folder, IDS)
    assert torch.equal(logits_of(build, folder, IDS, quantization="awq_marlin"), plain)
    refusal = probe(build, folder, IDS, quantization="int8").stderr.decode()
    assert "already quantized with awq" in refusal


def test_invented_weights_take_the_coding_of_their_config(build, tmp_path):
    folder, twin = quantized.save(tmp_path, "awq-random")
    found = []
    for model, flags in (folder, []), (twin, ["-q", "int4"]), (twin, []):
        with Server(build, model, "--skip-tokenizer-init", "--load-format=dummy", *flags) as server:
            body = {"prompt": IDS, "temperature": 0, "logprobs": 1, "max_tokens": 1}
            found.append(server.post("/v1/completions", body)["choices"])
    assert found[0] == found[1] != found[2]


def test_codes_do_not_pair_with_the_floats_that_they_stand_for(build, tmp_path):
    folder, twin = quantized.save(tmp_path, "awq-random")
    with (
        pairs.start(build, twin, "producer") as prefill,
        pairs.start(build, folder, "consumer", kv_load_failure_policy="fail") as decode,
    ):
        status, answer = decode.request("/v1/completions", pairs.lend(prefill, {"prompt": IDS}))
    assert status == 500 and "another set of weights" in answer["error"]["message"]


def test_a_weight_that_is_nan(build, tmp_path):
    with tiny.edit_weights(tiny.save(tmp_path, "llama")) as weights:
        weights["model.layers.1.mlp.up_proj.weight"][149, 71] = torch.nan
    refusal = probe(build, tmp_path, IDS, quantization="int4").stderr.decode()
    assert "model.layers.1.mlp.up_proj.weight has a weight that is NaN" in refusal


@pytest.fixture(scope="module")
def adapter_flags(folders, tmp_path_factory):
    root = tmp_path_factory.mktemp("over-codes")
    for seed, (name, options) in enumerate(batches.ADAPTERS.items()):
        adapters.save(root / name, folders["qwen2"], seed=seed, **options)
    modules = [f"{name}={root / name}" for name in batches.ADAPTERS]
    return root, ["--served-model-name=base", "--lora-modules", *modules]


@pytest.mark.parametrize("name", ["wide", "dora", "saved"])
def test_adapters_stay_near_peft(build, folders, adapter_flags, name):
    adapter = adapter_flags[0] / name
    wanted = adapters.logprobs_of(adapters.load(adapter, folders["qwen2"]), IDS)
    for method, bound in BOUNDS.items():
        logits = logits_of(build, folders["qwen2"], IDS, quantization=method, adapter=str(adapter))
        assert divergence(wanted, logits) < bound


@pytest.mark.parametrize(
    ("method", "dtype"), [("int8", "auto"), ("int4", "auto"), ("int4", "float32"), ("fp8", "auto")]
)
def test_same_bits_in_batches_on_threads_ranks_and_tiers(
    build, folders, adapter_flags, method, dtype
):
    flags = ["-q", method, "--dtype", dtype, *adapter_flags[1]]
    with start(build, folders["qwen2"], (1, 1), "--threads=1", *flags) as server:
        expected = serve(server, adapter_requests(), at_once=1)
    with start(build, folders["qwen2"], (1, 1), "--threads=3", *flags) as server:
        assert serve(server, adapter_requests(), at_once=24) == expected
    with start(build, folders["qwen2"], (2, 2), "--max-num-batched-tokens=37", *flags) as server:
        assert serve(server, adapter_requests(), at_once=24) == expected

    portable = {"SAMEWISE_KERNELS": "portable"}
    with Server(build, folders["qwen2"], "--skip-tokenizer-init", *flags, env=portable) as server:
        assert serve(server, adapter_requests()[:3], at_once=3) == expected[:3]


def test_an_encoder_has_the_same_bits_in_any_batch(build, tmp_path):
    encoders.save(tmp_path, "bert")
    inputs = make_inputs(encoders.CONTEXT)
    with Server(build, tmp_path, "-q", "int8", "--pooler-config.pooling_type=MEAN") as server:
        check_mixed(server, inputs, [vectors_of(server, [ids])[0] for ids in inputs])


def as_in_llama_cpp(model, kind):
    """gguf has llama.cpp's quantizers. The inputs of its products are Q8_0, and so is the head."""

    def rounded(values, name):
        kind = gguf.GGMLQuantizationType[name]
        return torch.from_numpy(gguf.dequantize(gguf.quantize(values.numpy(), kind), kind))

    for name, module in model.named_modules():
        if isinstance(module, torch.nn.Linear):
            module.weight.data = rounded(module.weight.data, "Q8_0" if name == "lm_head" else kind)
            module.register_forward_pre_hook(lambda _, inputs: rounded(inputs[0], "Q8_0"))
    return model


@pytest.mark.slow
def test_a_real_model_diverges_less_than_in_llama_cpp(build, smollm2, record_property):
    text = " ".join(topics["objects"].split())
    ids = transformers.AutoTokenizer.from_pretrained(smollm2)(text).input_ids[:512]
    wanted = adapters.logprobs_of(tiny.load(smollm2), ids)
    for method, kind in ("int8", "Q8_0"), ("int4", "Q4_0"):
        ours = divergence(wanted, logits_of(build, smollm2, ids, quantization=method))
        theirs = divergence(
            wanted, adapters.logprobs_of(as_in_llama_cpp(tiny.load(smollm2), kind), ids)
        )
        record_property("note", f"KL divergence of {method}: {ours:.4f}; of {kind}: {theirs:.4f}")
        assert ours < theirs


@pytest.mark.slow
def test_a_real_encoder_turns_less_than_in_llama_cpp(build, record_property):
    name = "sentence-transformers/all-MiniLM-L6-v2"
    wanted = encoders.load_embedder(name).encode(SENTENCES)
    for method, kind in ("int8", "Q8_0"), ("int4", "Q4_0"):
        with Server(build, name, "-q", method) as server:
            ours = (encoders.embed(server, SENTENCES) * wanted).sum(1).mean()
        peer = as_in_llama_cpp(encoders.load_embedder(name), kind)
        theirs = (peer.encode(SENTENCES) * wanted).sum(1).mean()
        record_property("note", f"MiniLM's cosine in {method}: {ours:.5f}; in {kind}: {theirs:.5f}")
        assert theirs < ours < 1
