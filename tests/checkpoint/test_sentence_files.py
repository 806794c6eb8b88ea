"""Folders of sentence-transformers give its vectors, or are refused with the cause."""

import json
import shutil
import subprocess

import numpy as np
import pytest
import safetensors.torch
import sentence_transformers
import torch
from sentence_transformers.sentence_transformer import modules

import encoders
import tiny
from encoders import TEXTS, WIDTH, assert_close, embed, load_embedder, save_embedder, score
from serving import Server

MODES = ["cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"]
PROMPTS = {"query": "find this ", "document": "text "}


def check(build, folder, *flags, **fields):
    with Server(build, folder, *flags) as server:
        ours = embed(server, TEXTS, truncate_prompt_tokens=-1, **fields)
    assert_close(ours, load_embedder(folder).encode(TEXTS, **fields))


@pytest.mark.parametrize("mode", [*MODES, MODES[::-1]], ids=str)
def test_pooling_modes(build, tmp_path, mode):
    check(build, save_embedder(tmp_path, mode=mode))


@pytest.mark.parametrize("mode", ["cls", MODES], ids=str)
@pytest.mark.parametrize("include", [True, False])
def test_prompts(build, tmp_path, mode, include):
    settings = {"prompts": PROMPTS, "default_prompt_name": "document"}
    save_embedder(tmp_path, mode=mode, pooling={"include_prompt": include}, **settings)
    model = load_embedder(tmp_path)
    with Server(build, tmp_path) as server:
        assert_close(embed(server, TEXTS), model.encode(TEXTS))
        assert_close(embed(server, TEXTS, prompt_name="query"), model.encode_query(TEXTS))
        assert_close(embed(server, TEXTS, prompt_name=""), model.encode(TEXTS, prompt=""))
        body = {"input": "a", "prompt_name": "other"}
        assert "query" in encoders.refusal(server, "/v1/embeddings", body)


def test_every_module_after_the_pooling_runs(build, tmp_path):
    after = [
        modules.Dense(WIDTH, 50),
        modules.Normalize(),
        modules.Dropout(),
        modules.Dense(50, 50, bias=False, activation_function=torch.nn.GELU(), use_residual=True),
        modules.LayerNorm(50),
        modules.Dense(50, 33, activation_function=torch.nn.Sigmoid(), use_residual=True),
        modules.Dense(33, 20, activation_function=torch.nn.Identity()),
        modules.Normalize(),
    ]
    check(build, save_embedder(tmp_path, "mpnet", *after))


def rewrite_as_version_2(folder, transformer_folder):
    """Booleans for the modes, a length of its own, and the Dense module in a .bin file."""
    if transformer_folder:
        files = [path for path in folder.iterdir() if path.is_file()]
        (folder / transformer_folder).mkdir()
        for path in files:
            shutil.move(path, folder / transformer_folder)
    (folder / "config_sentence_transformers.json").unlink(missing_ok=True)
    (folder / "2_Dense").rename(folder / "2_Dense_20")
    weights = folder / "2_Dense_20/model.safetensors"
    torch.save(safetensors.torch.load(weights.read_bytes()), weights.parent / "pytorch_model.bin")
    weights.unlink()

    parts = {"Transformer": transformer_folder, "Pooling": "1_Pooling", "Dense": "2_Dense_20"}
    files = {
        "modules.json": [
            {"idx": i, "name": str(i), "path": path, "type": f"sentence_transformers.models.{kind}"}
            for i, (kind, path) in enumerate(parts.items())
        ],
        f"./{transformer_folder}/sentence_bert_config.json": {
            "max_seq_length": 40,
            "do_lower_case": True,
        },
        "1_Pooling/config.json": {
            "word_embedding_dimension": WIDTH,
            "pooling_mode_mean_tokens": True,
            "pooling_mode_cls_token": True,
            "pooling_mode_max_tokens": False,
        },
    }
    for name, contents in files.items():
        (folder / name).write_text(json.dumps(contents))


@pytest.mark.parametrize("transformer_folder", ["", "0_Transformer"])
def test_the_older_files(build, tmp_path, transformer_folder):
    save_embedder(tmp_path, "roberta", modules.Dense(2 * WIDTH, 20), mode=["cls", "mean"])
    rewrite_as_version_2(tmp_path, transformer_folder)
    texts = [*TEXTS, "Mixed CASE", " spaces around\n"]
    with Server(build, tmp_path) as server:
        ours = embed(server, texts, truncate_prompt_tokens=-1)
        assert "is 40 tokens" in encoders.refusal(server, "/v1/embeddings", {"input": TEXTS[-1]})
    assert_close(ours, load_embedder(tmp_path).encode(texts))


def test_a_decoder_with_these_files_embeds_unasked(build, tmp_path):
    tiny.save_chat_model(tmp_path)
    transformer = modules.Transformer(
        str(tmp_path),
        processor_kwargs={"pad_token": "<pad>"},
        modality_config={"text": {"method": "forward", "method_output_name": "last_hidden_state"}},
        module_output_name="token_embeddings",
    )
    parts = [transformer, modules.Pooling(WIDTH, ["weightedmean", "lasttoken"])]
    model = sentence_transformers.SentenceTransformer(modules=parts)
    model.save(str(tmp_path), create_model_card=False)
    with Server(build, tmp_path, "--dtype=float32", "--max-num-batched-tokens=17") as server:
        assert_close(embed(server, TEXTS), model.encode(TEXTS))


@pytest.mark.parametrize("activation", [None, torch.nn.Identity()])
def test_a_cross_encoder_keeps_its_activation(build, tmp_path, activation):
    encoders.save(tmp_path, "bert", "sequences", num_labels=1)
    model = sentence_transformers.CrossEncoder(str(tmp_path), activation_fn=activation)
    model.save(str(tmp_path), create_model_card=False)
    with Server(build, tmp_path) as server:
        assert_close(score(server, "a b", TEXTS), model.predict([("a b", text) for text in TEXTS]))


def test_the_pooler_config_overrides_the_files(build, tmp_path):
    folder = save_embedder(tmp_path / "mean")
    firsts = load_embedder(save_embedder(tmp_path / "cls", mode="cls")).encode(TEXTS)[:, :9]
    config = '{"pooling_type": "CLS", "use_activation": true, "dimensions": 9}'
    with Server(build, folder, "--pooler-config", config) as server:
        assert_close(embed(server, TEXTS), firsts / np.linalg.norm(firsts, axis=1, keepdims=True))


@pytest.mark.parametrize(
    "key, is_off", [("normalize", True), ("activation", False), ("softmax", False)]
)
def test_an_embedder_heeds_only_its_own_older_name_of_use_activation(build, tmp_path, key, is_off):
    unit = save_embedder(tmp_path / "unit", "bert", modules.Normalize())
    expected = load_embedder(save_embedder(tmp_path / "bare") if is_off else unit).encode(TEXTS)
    config = json.dumps({key: False, "enable_chunked_processing": False})
    with Server(build, unit, "--pooler-config", config) as server:
        assert_close(embed(server, TEXTS), expected)


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    return save_embedder(tmp_path_factory.mktemp("sound"), "bert", modules.Dense(WIDTH, 20))


def change_module(index, **changes):
    def change(folder):
        listed = json.loads((folder / "modules.json").read_text())
        listed[index] |= changes
        (folder / "modules.json").write_text(json.dumps(listed))

    return change


def change_file(name, **changes):
    return lambda folder: tiny.edit_json(folder / name, **changes)


def failure_of(build, folder, *flags):
    command = [build / "samewise", "serve", folder, "--port=0", *flags]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert result.returncode == 1, result.stderr
    return result.stderr


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (change_module(2, type="sentence_transformers.models.LSTM"), "LSTM is not supported"),
        (change_module(0, type="custom_st.Transformer"), "custom_st.Transformer"),
        (change_module(2, path="../2_Dense"), "not a plain name"),
        (lambda folder: (folder / "modules.json").write_text("[{"), "modules.json"),
        (lambda folder: shutil.rmtree(folder / "1_Pooling"), "1_Pooling/config.json"),
        (lambda folder: (folder / "2_Dense/model.safetensors").unlink(), "2_Dense/model.safe"),
        (change_file("1_Pooling/config.json", pooling_mode="median"), "median"),
        (change_file("2_Dense/config.json", in_features=5), "in_features"),
        (change_file("2_Dense/config.json", activation_function="torch.nn.Mish"), "Mish"),
        (change_file("config.json", position_embedding_type="relative_key"), "relative_key"),
        (change_file("config.json", num_attention_heads=5), "5 heads"),
        (change_file("config.json", architectures=["BertForQuestionAnswering"]), "Question"),
    ],
)
def test_what_cannot_be_run_is_refused(build, sound, tmp_path, spoil, cause):
    spoil(shutil.copytree(sound, tmp_path / "model"))
    assert cause in failure_of(build, tmp_path / "model")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--runner=generate"], "cannot generate"),
        (["--convert=classify"], "classifier"),
        (["--pooler-config.pooling_type=STEP"], "STEP"),
        (["--pooler-config.enable_chunked_processing=true"], "enable_chunked_processing"),
        (["--pooler-config.normalise=false"], "normalise is not supported"),
        (["--pooler-config.dimensions=21"], "20 dimensions"),
        (["--max-model-len=201"], "allows 200"),
    ],
)
def test_flags_that_do_not_fit_are_refused(build, sound, flags, cause):
    assert cause in failure_of(build, sound, *flags)
