"""An adapter that cannot be served as PEFT would serve it is refused, with the cause."""

import re
import shutil
import subprocess

import pytest
import safetensors.torch
import torch

import adapters
import tiny
from adapters import CONFIG, ENDS, LINEARS, PREFIX, WEIGHTS
from engine.logits import probe
from serving import Server

QUERY = "model.layers.1.self_attn.q_proj"
A, B = (f"{PREFIX}{QUERY}.lora_{factor}.weight" for factor in "AB")
WIDTH = tiny.LLAMA_SHAPE["hidden_size"]


@pytest.fixture(scope="module")
def sound(chat_model, tmp_path_factory):
    return adapters.save(tmp_path_factory.mktemp("sound"), chat_model)


@pytest.fixture
def folder(sound, tmp_path):
    return shutil.copytree(sound, tmp_path / "adapter")


@pytest.fixture
def refuses(build, chat_model):
    def check(adapter, cause, **options):
        """The cause is a regex, and is not looked for in the folder's path."""
        done = probe(build, chat_model, [5, 6], adapter=str(adapter), **options)
        assert done.returncode == 1, done.stderr.decode()
        (line,) = done.stderr.decode().splitlines()
        print(line)
        assert line.startswith(str(adapter))
        assert re.search(cause, line.removeprefix(str(adapter))), line

    return check


@pytest.mark.parametrize(
    ("family", "settings", "cause"),
    [
        ("llama", {"hidden_size": 96}, r"_proj.*\b(96|32)\b"),
        ("llama", {"intermediate_size": 151}, r"mlp.*\b151\b"),
        ("llama", {"num_key_value_heads": 3}, r"[kv]_proj.*\b36\b"),
        ("llama", {"num_hidden_layers": 4}, r"layers\.3\."),
        ("llama", {"num_hidden_layers": 2}, r"layers\.2\."),
        ("phi3", {}, "qkv_proj|gate_up_proj|all-linear|target_modules"),
        ("gpt2", {}, r"transformer\.h|target_modules"),
    ],
)
def test_an_adapter_for_another_model(refuses, tmp_path, family, settings, cause):
    """For two layers, "all-linear" is saved as whole paths, which a deeper model has too."""
    other = tiny.save(tmp_path / "other", family, **settings)
    targets = LINEARS if family == "llama" else "all-linear"
    refuses(adapters.save(tmp_path / "adapter", other, target_modules=targets), cause)


@pytest.mark.parametrize(
    "options",
    [
        {"target_modules": r".*\.[qv]_proj"},
        {"target_modules": ["q_proj"], "exclude_modules": ["model.layers.0.self_attn.q_proj"]},
    ],
)
def test_an_adapter_for_fewer_layers_however_it_names_its_targets(refuses, tmp_path, options):
    other = tiny.save(tmp_path / "other", "llama", num_hidden_layers=2)
    refuses(adapters.save(tmp_path / "adapter", other, **options), r"layers\.2\..*missing")


def test_factors_of_a_head_that_is_no_target(refuses, chat_model, tmp_path):
    path = adapters.save(tmp_path, chat_model, target_modules=["q_proj", "lm_head"]) / CONFIG
    path.write_text(path.read_text().replace('"lm_head"', '"q_proj"'))
    refuses(tmp_path, "lm_head.*target_modules leaves out")


def test_an_adapter_in_the_place_of_the_model(build, sound):
    done = subprocess.run([build / "samewise", "serve", sound], capture_output=True, text=True)
    assert done.returncode == 1 and "--lora-modules" in done.stderr


@pytest.mark.parametrize(("name", "cause"), [(CONFIG, CONFIG), (WEIGHTS, "adapter_model")])
def test_a_missing_file(refuses, folder, name, cause):
    (folder / name).unlink()
    refuses(folder, cause)


@pytest.mark.parametrize("kept", [0, 100, -2])
@pytest.mark.parametrize(("name", "cause"), [(CONFIG, CONFIG), (WEIGHTS, f"{WEIGHTS}.*truncated")])
def test_a_truncated_file(refuses, folder, name, cause, kept):
    (folder / name).write_bytes((folder / name).read_bytes()[:kept])
    refuses(folder, cause)


def test_a_truncated_bin_file(refuses, chat_model, tmp_path):
    path = adapters.save(tmp_path, chat_model, pickled=True) / "adapter_model.bin"
    path.write_bytes(path.read_bytes()[:-1000])
    refuses(tmp_path, "adapter_model.bin.*truncated")


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("use_something_new", True),
        ("something_config", {"size": 2}),
        ("something_scale", 0.5),
        ("alora_invocation_tokens", [5, 6]),
        ("layer_replication", [[0, 2], [1, 3]]),
        ("use_qalora", True),
        ("use_bdlora", {"nblocks": 2}),
        ("arrow_config", {"top_k": 2}),
        ("kasa_config", {"beta": 0.1}),
        *(
            ("init_lora_weights", name)
            for name in ("pissa", "pissa_niter_4", "olora", "loftq", "corda", "lora_ga", "astra")
        ),
        ("peft_type", "IA3"),
        ("peft_type", "ADALORA"),
        ("r", 0),
        ("r", "4"),
        ("lora_alpha", "6"),
        ("use_rslora", "yes"),
        ("bias", "some"),
        ("rank_pattern", {"q_proj(": 4}),
        ("rank_pattern", {"q_proj": -1}),
        ("alpha_pattern", {"*.q_proj": 4}),
        ("alpha_pattern", {"q_proj": "4"}),
        ("alpha_pattern", ["q_proj"]),
        ("target_modules", ".*[qv_proj"),
    ],
    ids=str,
)
def test_an_option_that_is_unknown_unsupported_or_malformed(refuses, folder, key, value):
    tiny.edit_json(folder / CONFIG, **{key: value})
    refuses(folder, rf"{CONFIG}.*\b{key}\b")


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"r": 8}, r"_proj.*\b8\b"),
        ({"rank_pattern": {"1.self_attn.q_proj": 3}}, rf"{QUERY}.*\b3\b"),
        ({"use_dora": True}, "magnitude"),
        ({"lora_bias": True}, "bias"),
        ({"modules_to_save": ["lm_head"]}, "lm_head"),
        ({"trainable_token_indices": [5]}, "trainable_token"),
        ({"target_modules": ["q_proj"]}, "_proj"),
        ({"layers_to_transform": [0, 1]}, r"layers\.2\."),
        ({"exclude_modules": ["up_proj"]}, "up_proj"),
    ],
    ids=str,
)
def test_a_config_that_disagrees_with_the_tensors(refuses, folder, changes, cause):
    tiny.edit_json(folder / CONFIG, **changes)
    refuses(folder, cause)


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("model.layers.1.self_attn.w_proj.lora_A.weight", (4, WIDTH)),
        ("model.norm.lora_A.weight", (4, WIDTH)),
        ("score.weight", (2, WIDTH)),
        (f"{QUERY}.lora_E", (4, 1)),
        (f"{QUERY}.lora_magnitude_vector", (WIDTH,)),
        (f"{QUERY}.lora_B.bias", (WIDTH,)),
        ("model.vision_tower.encoder.layers.0.self_attn.q_proj.lora_A.weight", (4, 8)),
    ],
)
def test_a_tensor_that_matches_nothing(refuses, folder, name, shape):
    with adapters.edit_weights(folder) as weights:
        weights[PREFIX + name] = torch.ones(shape)
    refuses(folder, re.escape(name))


def test_no_tensors_at_all(refuses, folder):
    with adapters.edit_weights(folder) as weights:
        weights.clear()
    refuses(folder, "no tensors|lora_A")


@pytest.mark.parametrize(("name", "factor"), [(A, "lora_A"), (B, "lora_B")])
def test_one_factor_without_the_other(refuses, folder, name, factor):
    with adapters.edit_weights(folder) as weights:
        del weights[name]
    refuses(folder, f"{factor} of {QUERY} is missing")


@pytest.mark.parametrize(
    "damage",
    [lambda b: b.T, lambda b: b[:, :3], lambda b: b.flatten(), lambda b: b.to(torch.int32)],
    ids=["transposed", "of another rank", "flat", "integers"],
)
def test_a_factor_of_the_wrong_shape_or_type(refuses, folder, damage):
    with adapters.edit_weights(folder) as weights:
        weights[B] = damage(weights[B]).contiguous()
    refuses(folder, f"{QUERY}.lora_B")


@pytest.mark.parametrize("options", [{"r": 9}, {"rank_pattern": {QUERY: 9}}], ids=str)
def test_a_rank_above_the_limit(build, refuses, chat_model, tmp_path, options):
    adapters.save(tmp_path, chat_model, **options)
    refuses(tmp_path, r"\b9\b.*max.lora.rank", max_lora_rank=8)
    assert probe(build, chat_model, [5], adapter=str(tmp_path), max_lora_rank=9).returncode == 0


@pytest.fixture(scope="module")
def elaborate(chat_model, tmp_path_factory):
    options = {
        "target_modules": ["q_proj"],
        "use_dora": True,
        "modules_to_save": ["lm_head", "model.norm"],
        "trainable_token_indices": [5, 6],
    }
    return adapters.save(tmp_path_factory.mktemp("elaborate"), chat_model, **options)


@pytest.mark.parametrize(
    ("part", "number", "dtype"),
    [
        (f"{QUERY}.lora_A", "nan", torch.float32),
        (f"{QUERY}.lora_B", "nan", torch.bfloat16),
        (f"{QUERY}.lora_B", "-inf", torch.float16),
        (f"{QUERY}.lora_magnitude_vector", "nan", torch.float32),
        ("lm_head.weight", "inf", torch.bfloat16),
        ("model.norm.weight", "nan", torch.float32),
        ("trainable_tokens_delta", "nan", torch.float32),
    ],
)
def test_a_number_that_is_not_finite(refuses, elaborate, tmp_path, part, number, dtype):
    folder = shutil.copytree(elaborate, tmp_path / "adapter")
    with adapters.edit_weights(folder) as weights:
        (name,) = (name for name in weights if part in name)
        weights[name] = weights[name].to(dtype)
        weights[name].view(-1)[-1] = float(number)
    refuses(folder, f"{part}.*(finite|NaN)")


@pytest.mark.parametrize("indices", [[5, tiny.VOCAB], [-1, 5], [5, 2**40], [5, "6"], [5]], ids=str)
def test_token_indices_that_do_not_fit(refuses, elaborate, tmp_path, indices):
    folder = shutil.copytree(elaborate, tmp_path / "adapter")
    tiny.edit_json(folder / CONFIG, trainable_token_indices=indices)
    refuses(folder, "trainable_token")


@pytest.mark.parametrize(
    ("shapes", "cause"),
    [
        ({"input_embeddings": (2, WIDTH + 1), "output_embeddings": (2, WIDTH)}, "input_embeddings"),
        ({"input_embeddings": (2, WIDTH), "output_embeddings": (3, WIDTH)}, "new_embeddings"),
        ({"input_embeddings": (2, WIDTH)}, "new_embeddings"),
        ({"embeddings": (2, WIDTH)}, "new_embeddings.*embeddings"),
    ],
)
def test_new_embeddings_that_do_not_fit(refuses, folder, shapes, cause):
    tensors = {name: torch.ones(shape) for name, shape in shapes.items()}
    safetensors.torch.save_file(tensors, folder / "new_embeddings.safetensors")
    refuses(folder, cause)


@pytest.mark.parametrize("target", ENDS)
def test_added_tokens_with_one_matrix_left_unsaved(refuses, chat_model, tmp_path, target):
    """PEFT saves only the end that is a target, and on loading leaves the other's rows random."""
    adapters.save(tmp_path, chat_model, vocab=tiny.VOCAB + 3, target_modules=[target])
    refuses(tmp_path, r"\b336\b.*must save both")


def test_the_server_goes_on(build, chat_model, sound, folder):
    def load(path):
        body = {"lora_name": "new", "lora_path": str(path)}
        return server.fetch("/v1/load_lora_adapter", body)

    def answer(model):
        body = {"model": model, "prompt": "the fox", "temperature": 0, "logprobs": 1}
        return server.post("/v1/completions", body)["choices"]

    with adapters.edit_weights(folder) as weights:
        weights[B][0, 0] = float("nan")
    env = {"VLLM_ALLOW_RUNTIME_LORA_UPDATING": "1"}
    with Server(build, chat_model, "--lora-modules", f"old={sound}", env=env) as server:
        before = answer("old")
        refusal = load(folder)
        assert refusal.status == 400 and f"{QUERY}.lora_B" in refusal.data.decode()
        assert server.request("/v1/completions", {"model": "new", "prompt": "the"})[0] == 404

        assert load(sound).status == 200
        assert answer("new") == answer("old") == before != answer(str(chat_model))
