"""Adapters on the GPU: against PEFT, and with the same bits however they are served."""

import json
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial

import numpy as np
import pytest
import torch

import adapters
import encoders
import tiny
from adapters import ENDS, LINEARS, TOLERANCE
from backend.cuda.samples import EVEN, EVEN_DEEPSEEK, FORMATS, find, find_adapter
from backend.cuda.servers import AMPERE, assert_rounds_like, cases, start
from cluster.processes import NO_LEAK_CHECK
from engine import test_adapter_batches
from engine.test_same_bits import serve
from media_samples import chat_body, picture, sound, user
from plan import test_adapters, test_encoder_adapters
from plan.test_adapters import DORA, FEWER, MORE, on, saving

BASE = "base"
BF16 = {"dtype": torch.bfloat16}
MIXED = test_adapter_batches.ADAPTERS
WIDE = {**EVEN, "vocab_size": tiny.VOCAB, "intermediate_size": 2624}
OF_LATENTS = {
    "all": {"r": 5, **BF16},
    "highest-rank": {**on("kv_b_proj"), "r": 1024, "lora_alpha": 30, "lora_bias": True},
    "saved": {**saving("kv_b_proj", "kv_a_layernorm", "gate", beside="q_b_proj"), **DORA},
}
OF_EXPERTS = {
    "all": {},
    "down": {"target_modules": [], "target_parameters": ["mlp.experts.down_proj"], "r": 17},
}


def cpu_cases(base):
    return {
        name: options for name, (on_base, options) in test_adapters.CASES.items() if on_base == base
    }


# A family, its settings, and adapters that are served together.
SUITES = {
    **{name: (*base, cpu_cases(name)) for name, base in test_adapters.BASES.items()},
    "mixed": ("qwen2", {**BF16, "tie_word_embeddings": True}, MIXED),
    "mixed-wide": ("llama", {**WIDE, **BF16, "attention_bias": True}, MIXED),
    "unit-rows": (
        "baichuan",
        tiny.BAICHUAN2,
        {"saved": saving("lm_head"), "more": {**saving(*ENDS), **MORE}, "fewer": FEWER},
    ),
    "latent": ("deepseek_v3", {"num_hidden_layers": 2, **BF16}, OF_LATENTS),
    "even-latent": ("deepseek_v3", {**EVEN_DEEPSEEK, **BF16}, OF_LATENTS),
    "experts": ("mixtral", BF16, OF_EXPERTS),
}
IN_16_BITS = ["mixed", "mixed-wide", "latent", "even-latent", "experts"]


def reverse_routing_biases(folder):
    """They are buffers, which training leaves as the model has them."""
    with adapters.edit_weights(folder) as weights:
        for key in [key for key in weights if key.endswith("correction_bias")]:
            weights[key] = weights[key].flip(0)


class Suite:
    """Holds the base model and each adapter in a folder, under their names."""

    def __init__(self, build, root, family, settings, options):
        self.root, self.options = root, options
        tiny.save(root / BASE, family, **settings)
        for seed, (name, own) in enumerate(options.items()):
            adapters.save(root / name, root / BASE, seed=seed, **own)
            # Some versions of PEFT save these sorted, though the first that matches counts.
            patterns = {key: own[key] for key in ("rank_pattern", "alpha_pattern") if key in own}
            tiny.edit_json(root / name / "adapter_config.json", **patterns)
            if "gate" in own.get("modules_to_save", ()):
                reverse_routing_biases(root / name)
        self.vocabs = {BASE: tiny.VOCAB} | {
            n: o.get("vocab", tiny.VOCAB) for n, o in options.items()
        }
        self.start = partial(
            start_with, build, root / BASE, {name: root / name for name in options}
        )

    def expected(self, name, ids):
        base, vocab = self.root / BASE, self.options.get(name, {}).get("vocab")
        model = tiny.load(base) if name == BASE else adapters.load(self.root / name, base, vocab)
        if model.config.model_type == "gemma2":
            model.set_attn_implementation("eager")  # some versions' default drops the cap
        return adapters.logprobs_of(model, ids[:-1]).numpy()

    def scores(self, *flags, **settings):
        """Of each model, for its own sample of ids."""
        with self.start(*flags, **settings) as server, ThreadPoolExecutor(8) as clients:
            prompts = map(adapters.sample_ids, self.vocabs.values())
            return list(clients.map(partial(logprobs_of, server), self.vocabs, prompts))


def start_with(build, base, folders, *flags, **settings):
    modules = [f"{name}={folder}" for name, folder in folders.items()]
    common = [f"--served-model-name={BASE}", "--max-logprobs=-1"]
    return start(
        build, base, *common, *(["--lora-modules", *modules] if modules else []), *flags, **settings
    )


def logprobs_of(server, name, ids):
    """[tokens - 1][vocabulary]"""
    body = {"model": name, "prompt": ids, "max_tokens": 1, "prompt_logprobs": -1}
    rows = server.post("/v1/completions", body)["choices"][0]["prompt_logprobs"][1:]
    return np.array([[row[str(token)]["logprob"] for token in range(len(row))] for row in rows])


@pytest.fixture(scope="module")
def suite_named(build, tmp_path_factory):
    return cache(lambda name: Suite(build, tmp_path_factory.mktemp("suite"), *SUITES[name]))


@pytest.mark.parametrize("name", cases(SUITES, ["mixed", "latent", "unit-rows"]))
def test_in_float32(suite_named, name):
    suite = suite_named(name)
    for model, ours in zip(suite.vocabs, suite.scores("--dtype=float32"), strict=True):
        theirs = suite.expected(model, adapters.sample_ids(suite.vocabs[model]))
        assert ours.shape == theirs.shape, model
        assert np.abs(ours - theirs).max() < TOLERANCE, model


@pytest.mark.parametrize(
    "flag", cases(["--dtype=auto", "--dtype=float16", "--lora-dtype=bfloat16"], ["--dtype=auto"])
)
@pytest.mark.parametrize("name", cases(IN_16_BITS, ["mixed"]))
def test_16_bits_round_as_on_the_cpu(suite_named, name, flag):
    suite = suite_named(name)
    exact = suite.scores("--dtype=float32", device="cpu")
    theirs = suite.scores("--dtype=bfloat16", device="cpu")
    for scores in zip(suite.scores(flag, env=AMPERE), theirs, exact, strict=True):
        assert_rounds_like(*scores, factor=2)


@pytest.mark.parametrize("name", cases([*FORMATS, "fp8"], ["gptq-random"]))
def test_over_a_quantized_base(build, tmp_path, name):
    """The CPU is the reference. The adapters are made for a plain model of the same shape."""
    flags = ["--dtype=float32"]
    if name in FORMATS:
        base = find(tmp_path, name)
    else:
        base = tiny.save(tmp_path / BASE, "llama", tie_word_embeddings=True)
        flags.append(f"--quantization={name}")
    config = json.loads((base / "config.json").read_text())
    twin = tiny.save(tmp_path / "twin", "llama", **{key: config[key] for key in EVEN})
    options = {"dora": {**on(*LINEARS, *ENDS), **DORA}, "saved": saving("up_proj", "k_proj")}
    folders = {n: adapters.save(tmp_path / n, twin, **own) for n, own in options.items()}

    def scores(*more, **settings):
        with start_with(build, base, folders, *flags, *more, **settings) as server:
            return np.array([logprobs_of(server, n, adapters.sample_ids()) for n in folders])

    ours = scores()
    assert np.abs(ours - scores(device="cpu")).max() < TOLERANCE
    assert (scores("-tp=2", env=NO_LEAK_CHECK) == ours).all()


def make_requests(vocabs, is_real):
    """Some prompts are long enough for the larger groups of rows."""
    requests = []
    for index, (name, vocab) in enumerate([*vocabs.items()] * (3 if is_real else 1)):
        length = [20, 140, 33][index % 3] * (3 if is_real else 1)
        options = {"ignore_eos": True, "logprobs": 3, "seed": index, "echo": index % 2 == 1}
        prompt = adapters.sample_ids(vocab, length)
        requests.append({"model": name, "prompt": prompt, "max_tokens": 4 + index, **options})
    return requests


SERVINGS = {
    "graphs": [],
    "eager": ["--enforce-eager", "--max-num-batched-tokens=13"],
    "two seats": ["--max-loras=2", "--max-cpu-loras=8"],
    "ranks": ["-tp=3", "--max-num-batched-tokens=200"],
    "stages": ["-tp=2", "-pp=2"],
}


@pytest.fixture(scope="module", params=cases(IN_16_BITS, ["mixed"]))
def served(request, build, gpu, suite_named):
    """A suite, its requests, and their answers alone. The base model's come with LoRA off."""
    suite = suite_named(request.param)
    requests = make_requests(suite.vocabs, request.config.getoption("--gpu"))
    flags = ["--enforce-eager", "--no-enable-prefix-caching"]
    with suite.start(*flags) as full, start_with(build, suite.root / BASE, {}, *flags) as plain:
        expected = [serve(plain if r["model"] == BASE else full, [r], 1)[0] for r in requests]
    return suite, requests, expected


@pytest.mark.parametrize("serving", cases(SERVINGS, ["graphs", "eager", "ranks"]))
def test_in_a_crowd(served, serving):
    suite, requests, expected = served
    with suite.start(*SERVINGS[serving], env=NO_LEAK_CHECK) as server:
        assert serve(server, requests, at_once=len(requests)) == expected


def test_graphs_follow_adapters_that_change_more_than_those_before(served):
    suite, requests, expected = served
    with suite.start() as server:
        assert serve(server, requests, at_once=1) == expected


def test_more_logits_in_a_step_than_the_head_holds(served):
    suite, _, _ = served
    options = {"max_tokens": 1, "temperature": 0, "prompt_logprobs": 1}
    requests = [
        {"model": name, "prompt": adapters.sample_ids(vocab, 150), **options}
        for name, vocab in list(suite.vocabs.items())[-3:] * 2
    ]
    with suite.start("--no-enable-prefix-caching") as server:
        together = serve(server, requests, at_once=len(requests))
        assert together == serve(server, requests[:3], at_once=1) * 2


def test_heads_whose_products_with_a_do_not_fit_at_once(build, tmp_path):
    """Experts would bring room for them."""
    dense = {"num_hidden_layers": 1, "first_k_dense_replace": 1}
    suite = Suite(build, tmp_path, "deepseek_v3", dense, {"a": OF_LATENTS["highest-rank"]})
    ids = adapters.sample_ids()
    with suite.start(
        "--dtype=float32", f"--max-num-batched-tokens={len(ids)}", "--max-num-seqs=1"
    ) as server:
        assert np.abs(logprobs_of(server, "a", ids) - suite.expected("a", ids)).max() < TOLERANCE


@pytest.mark.parametrize("family", cases(["bert", "mpnet"], ["bert"]))
def test_on_an_encoder(build, tmp_path, family):
    base, tokenizer = tmp_path / BASE, encoders.make_tokenizer(family)
    encoders.save(base, family)
    targets = r".*(word_embeddings|position_embeddings|query|attn\.q|dense)"
    model = test_encoder_adapters.train(
        tmp_path / "a", base, None, "FEATURE_EXTRACTION", target_modules=targets, use_dora=True
    )
    flags = ["--dtype=float32", "--pooler-config.pooling_type=MEAN"]
    with start_with(build, base, {"a": tmp_path / "a"}, *flags) as server:
        ours = encoders.pool(server, encoders.TEXTS, model="a", use_activation=False)
    encoders.assert_close(ours, [encoders.run(model, tokenizer, t).mean(0) for t in encoders.TEXTS])


@pytest.mark.thorough
def test_on_towers(build, tmp_path):
    """The CPU is the reference."""
    base = find(tmp_path, "omni")
    folders = {"a": find_adapter(tmp_path, base)}
    content = [user(picture(150, 95), "and", sound(1.1), "the fox")]
    body = chat_body(content, model="a", max_tokens=1, prompt_logprobs=5)

    def scores(device):
        with start_with(build, base, folders, "--dtype=float32", device=device) as server:
            rows = server.post("/v1/chat/completions", body)["prompt_logprobs"][1:]
        return np.array([sorted(top["logprob"] for top in row.values())[-5:] for row in rows])

    assert np.abs(scores("cuda") - scores("cpu")).max() < TOLERANCE
