"""Seeds for the readers of a model's files, written by the libraries that write real ones."""

import json
import tempfile
from pathlib import Path

import safetensors.torch
import torch

import adapters
import encoders
import multimodal
import quantized
import tiny
from checkpoint.test_torch_file import rezipped, saved, small_state, varied_state
from fuzz.parts import joined
from models import test_alibi, test_experts, test_reference

SMALL = {"num_hidden_layers": 1, "vocab_size": 40}
PROCESSORS = ["image_processor", "video_processor", "feature_extractor"]
CHECKED = ("g_idx", "weight_shape")
QUANTIZED = ["gptq-random", "awq-random", "fp8-block", "ct-w4a16-zeros", "ct-w4a16-order"]
QUANTIZED += ["ct-fp8-tensor", "ct-mixed"]
LISTINGS = ["modules.json", "sentence_bert_config.json", "tokenizer_config.json"]
LISTINGS += ["config_sentence_transformers.json", "1_Pooling/config.json", "2_Dense/config.json"]
ADAPTERS = [
    ("llama", {"use_rslora": True, "rank_pattern": {"q_proj": 2}, "alpha_pattern": {".*up.*": 3}}),
    ("llama", {"use_dora": True, "target_modules": ".*(v_proj|lm_head)"}),
    ("llama", {"target_modules": adapters.ENDS, "modules_to_save": ["norm"], "vocab": 44}),
    ("llama", {"target_modules": ["o_proj"], "lora_bias": True, "trainable_token_indices": [1, 5]}),
    ("mixtral", {"target_modules": [], "target_parameters": ["experts.down_proj"]}),
    ("deepseek_v3", {"target_modules": ["kv_b_proj"]}),
]


def pickle(fixtures):
    varied = list(varied_state().items())
    states = [small_state(), *(dict(varied[i::12]) for i in range(12))]
    for number, state in enumerate(states):
        protocol = 2 + number % 4
        yield saved(state, zipped=False, protocol=protocol)
        yield rezipped(saved(state, protocol=protocol))
    yield rezipped(saved(small_state()), {"byteorder": b"big"})


def abridged(path):
    """A file's table, and the only data that are checked. All other tensors share some zeros."""
    file = path.read_bytes()
    start = 8 + int.from_bytes(file[:8], "little")
    table, data = json.loads(file[8:start]), b""
    table.pop("__metadata__", None)
    for name in sorted(table, key=lambda name: not name.endswith(CHECKED)):
        begin, end = table[name]["data_offsets"]
        table[name]["data_offsets"] = [len(data), len(data) + end - begin]
        if name.endswith(CHECKED):
            data += file[start + begin : start + end]
    return table, data


def read(folder, name="config.json"):
    return json.loads((folder / name).read_text())


def decoders(root):
    cases = test_reference.CASES | test_alibi.CASES | test_experts.CASES
    cases["longrope"] = "phi3", test_reference.LONGROPE
    for number, (name, (family, settings)) in enumerate(cases.items()):
        folder = tiny.save(root / name, family, **settings)
        if number % 2:
            tiny.rewrite_config_as_version_4(folder)
        yield joined(None, None, read(folder))


def other_models(root):
    for family, head in zip(encoders.FAMILIES, [*encoders.HEADS, None], strict=True):
        encoders.save(root / family, family, head, num_hidden_layers=1)
        yield joined(*abridged(root / family / "model.safetensors"), read(root / family))
    for describe in multimodal.describe_omni, multimodal.describe_vl, multimodal.describe_llava:
        (folder := root / describe.__name__).mkdir()
        describe(folder)
        settings = read(folder, "preprocessor_config.json")
        processor = dict.fromkeys(PROCESSORS, settings)
        yield joined(None, None, read(folder), processor)


def quantized_models(root):
    source = tiny.save(root / "source", "llama", **quantized.SHAPE | SMALL)
    for name in QUANTIZED:
        folder, _ = quantized.quantize(source, root / name, name)
        yield joined(*abridged(folder / "model.safetensors"), read(folder))


def adapted_models(root):
    for number, (family, options) in enumerate(ADAPTERS):
        base = tiny.save(root / f"base-{number}", family, **SMALL)
        folder = adapters.save(root / f"adapter-{number}", base, **options)
        adapter = abridged(folder / adapters.WEIGHTS)[0], read(folder, adapters.CONFIG)
        yield joined(*abridged(base / "model.safetensors"), read(base), None, *adapter)


def checkpoint(fixtures):
    types = [torch.float32, torch.bfloat16, torch.int8, torch.float8_e4m3fn, torch.bool]
    for dtype in types:
        tensors = {"é": torch.ones(2, 3).to(dtype), "none": torch.ones(0, 4), "one": torch.ones(())}
        yield safetensors.torch.save(tensors, {"format": "pt"})
    for models in decoders, other_models, quantized_models, adapted_models:
        with tempfile.TemporaryDirectory() as root:
            yield from models(Path(root))


def folder(fixtures):
    after = encoders.modules.Dense(encoders.WIDTH, 20), encoders.modules.Normalize()
    prompts = {"prompts": {"query": "a "}, "default_prompt_name": "query"}
    encoders.save_embedder(fixtures, "bert", *after, **prompts)
    tensors = list(safetensors.torch.load_file(fixtures / "model.safetensors").items())
    shards = {"a.safetensors": dict(tensors[::2]), "b.safetensors": dict(tensors[1::2])}
    for name, shard in shards.items():
        safetensors.torch.save_file(shard, fixtures / name)
    index = {"weight_map": {min(shard): name for name, shard in shards.items()}}

    modules, *others = (read(fixtures, name) for name in LISTINGS)
    yield joined(modules, index, *others)
    yield joined(None, index)
    old_pooling = {"word_embedding_dimension": encoders.WIDTH, "pooling_mode_cls_token": True}
    yield joined(modules[:2], index, {"max_seq_length": 50}, None, None, old_pooling)
