"""A config that hf_overrides patch gives the bits of a checkpoint that was saved so."""

import random

import pytest

import tiny
from engine.logits import logits_of, probe

IDS = random.Random(4).choices(range(tiny.VOCAB), k=60)
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": tiny.CONTEXT}
LINEAR = {"rope_type": "linear", "factor": 2}
PLAIN = {"rope_type": "default"}


def rope(scaling, theta=500):
    return {"rope_parameters": {**scaling, "rope_theta": float(theta)}}


def ropes(full, theta=500, sliding_theta=30):
    layers = {"full_attention": rope(full, theta), "sliding_attention": rope(PLAIN, sliding_theta)}
    parameters = {kind: settings["rope_parameters"] for kind, settings in layers.items()}
    return {**tiny.GEMMA3, "rope_parameters": parameters}


# The family, the settings on disk, the overrides, and the settings that these amount to.
CASES = {
    "a number": ("llama", {}, {"rms_norm_eps": 1}, {"rms_norm_eps": 1.0}),
    "null": ("mistral", {"sliding_window": 9}, {"sliding_window": None}, {"sliding_window": None}),
    "old scaling keeps theta": ("qwen3", rope(PLAIN), {"rope_scaling": YARN}, rope(YARN)),
    "new scaling keeps theta": ("qwen3", rope(PLAIN), {"rope_parameters": YARN}, rope(YARN)),
    "theta keeps the scaling": ("llama", rope(LINEAR), {"rope_theta": 90}, rope(LINEAR, 90)),
    "new theta keeps the scaling": ("llama", rope(LINEAR), rope({}, 90), rope(LINEAR, 90)),
    "theta among the parameters": ("llama", rope(LINEAR), rope(YARN, 90), rope(YARN, 90)),
    "no old scaling": ("llama", rope(LINEAR), {"rope_scaling": None}, rope(PLAIN)),
    "no new scaling": ("llama", rope(LINEAR), {"rope_parameters": None}, rope(PLAIN)),
    "an object is replaced whole": (
        "llama",
        rope({**YARN, "attention_factor": 2.0}),
        {"rope_scaling": YARN},
        rope(YARN),
    ),
    "the theta of sliding layers": (
        "gemma3_text",
        ropes(LINEAR),
        {"rope_local_base_freq": 7},
        ropes(LINEAR, sliding_theta=7),
    ),
    "a nested model is merged, in the old layout": (
        "gemma3",
        ropes(LINEAR),
        {"text_config": {"rope_scaling": {"factor": 8}}},
        ropes({**LINEAR, "factor": 8}),
    ),
    "a nested model is merged, in the new layout": (
        "gemma3",
        ropes(LINEAR),
        {"text_config": {"rope_parameters": {"full_attention": {"factor": 8}}}},
        ropes({**LINEAR, "factor": 8}),
    ),
}


@pytest.mark.parametrize("config_version", [4, 5])
@pytest.mark.parametrize("case", CASES)
def test_overrides_amount_to_settings(build, tmp_path, case, config_version):
    family, on_disk, overrides, meant = CASES[case]
    expected = logits_of(build, tiny.save(tmp_path / "meant", family, **meant), IDS)
    folder = tiny.save(tmp_path / "patched", family, **on_disk)
    if config_version == 4:
        tiny.rewrite_config_as_version_4(folder)

    assert not logits_of(build, folder, IDS).equal(expected)
    assert logits_of(build, folder, IDS, hf_overrides=overrides).equal(expected)


@pytest.fixture(scope="module")
def qwen(tmp_path_factory):
    return tiny.save(tmp_path_factory.mktemp("qwen"), "qwen3")


@pytest.mark.parametrize(
    ("overrides", "context"),
    [
        ({}, 1024),
        ({"max_position_embeddings": 1500}, 1500),
        ({"rope_scaling": YARN}, 4096),
        ({"rope_parameters": YARN, "max_position_embeddings": 5000}, 5000),
    ],
)
def test_overrides_extend_the_context(build, qwen, overrides, context):
    assert probe(build, qwen, [5], hf_overrides=overrides, max_model_len=context).returncode == 0
    refused = probe(build, qwen, [5], hf_overrides=overrides, max_model_len=context + 1)
    assert f"allows {context} tokens" in refused.stderr.decode()


@pytest.mark.parametrize(
    ("overrides", "line"),
    [
        ([], "--hf-overrides: expected a JSON object"),
        ({"rope_parameters": "yarn"}, "--hf-overrides: rope_parameters must be an object"),
        ({"hidden_size": "72"}, "config.json with --hf-overrides: hidden_size must be"),
        ({"rope_scaling": {"type": "dynamic"}}, "'dynamic' is not supported"),
        ({"architectures": ["MambaForCausalLM"]}, "'MambaForCausalLM' is not supported"),
        ({"quantization_config": {"quant_method": "hqq"}}, "'hqq' is not supported"),
    ],
)
def test_bad_overrides_are_refused(build, qwen, overrides, line):
    done = probe(build, qwen, [5], hf_overrides=overrides)
    assert done.returncode == 1 and line in done.stderr.decode()


def test_a_key_that_misses_the_nested_model_gets_a_warning(build, tmp_path):
    folder = tiny.save(tmp_path, "gemma3", **tiny.GEMMA3)
    done = probe(build, folder, [5], hf_overrides={"sliding_window": 8})
    assert done.returncode == 0 and "no sliding_window at its top level" in done.stderr.decode()
