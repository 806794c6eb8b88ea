"""Images, sound and video give what transformers' processor and model make of them."""

import json
import shutil
import subprocess
from functools import cache

import numpy as np
import pytest
import safetensors.torch
import torch

import multimodal
import tiny
from media_reference import Reference, save_adapter
from media_samples import chat_body, clip, frame_list, picture, sound, user
from serving import Server

SMALL = {"size": {"shortest_edge": 3136, "longest_edge": 12000}}
SMALL_VIDEOS = {"videos_kwargs": SMALL}
HEARD = {**SMALL_VIDEOS, "use_audio_in_video": True}
REPLY = {"role": "assistant", "content": "the fox"}

# Each gives a conversation and its mm_processor_kwargs. A window is 112 pixels wide.
PICTURES = {
    "image": lambda: ([user(picture(301, 187), "what is this")], None),
    "tall": lambda: ([user("the", picture(43, 259))], None),
    "tiny": lambda: ([user(picture(3, 5), "the dog")], None),
    "turns": lambda: ([user(picture(70, 98), picture(99, 60)), REPLY, user(picture(70, 98))], None),
}
SIZED = {
    "tie": lambda: ([user(picture(126, 154))], None),
    "shrunk": lambda: ([user(picture(901, 433))], {"min_pixels": 3136, "max_pixels": 50000}),
    "many rows": lambda: ([user(picture(531, 477))], None),
    "video": lambda: ([user(clip(131, 75, 23), "what happens")], SMALL_VIDEOS),
    "video at its usual size": lambda: ([user(clip(61, 45, 4))], None),
    "fast video": lambda: ([user(clip(60, 90, 29, 10))], {**SMALL_VIDEOS, "fps": 3.3}),
    "counted frames": lambda: ([user(clip(60, 60, 17))], {**SMALL_VIDEOS, "num_frames": 6}),
    "odd frame list": lambda: ([user(frame_list(85, 57, 5))], SMALL_VIDEOS),
}
SOUNDS = {
    "audio": lambda: ([user(sound(4.71), "what is said")], None),
    "short audio": lambda: ([user(sound(0.033, inline=True))], None),
    "a frame past a chunk": lambda: ([user(sound(2.005))], None),
    "long audio": lambda: ([user(sound(19.03))], None),
    "video with sound": lambda: ([user(clip(90, 61, 27, sound=sound(5.4)), "and")], HEARD),
    "sound outlasts video": lambda: ([user(clip(60, 60, 11, sound=sound(6.9)))], HEARD),
    "video outlasts sound": lambda: ([user(clip(60, 90, 39, sound=sound(1.3)))], HEARD),
    "slices skip chunks": lambda: (
        [user(clip(60, 90, 50, sound=sound(8.1)))],
        {**HEARD, "num_frames": 4},
    ),
    "unheard sound": lambda: ([user(clip(60, 60, 11, sound=sound(2.2)))], SMALL_VIDEOS),
    "mix": lambda: (
        [
            user(sound(1.7), "and", picture(150, 95), clip(75, 59, 19)),
            REPLY,
            user(picture(61, 140, seed=1), sound(2.9, seed=1), "the"),
        ],
        SMALL_VIDEOS,
    ),
    "mix with a track": lambda: (
        [user(picture(90, 70), clip(75, 59, 19, sound=sound(3.7)), sound(1.1, seed=2), "the")],
        HEARD,
    ),
}
CASES = {"omni": PICTURES | SIZED | SOUNDS, "vl": PICTURES | SIZED, "llava": PICTURES}
EVERY_CASE = [(family, name) for family, cases in CASES.items() for name in cases]
RICHEST = {"omni": "mix", "vl": "video", "llava": "turns"}


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    return {name: save(tmp_path_factory.mktemp(name)) for name, save in multimodal.SAVERS.items()}


@pytest.fixture(scope="module")
def expect(folders):
    reference = cache(lambda family: Reference(folders[family]))
    return cache(lambda family, name: reference(family).expect(*CASES[family][name]()))


@pytest.fixture(scope="module")
def servers(build, folders):
    with (
        Server(build, folders["omni"], "--dtype=float32") as omni,
        Server(build, folders["vl"], "--dtype=float32") as vl,
        Server(build, folders["llava"], "--dtype=float32") as llava,
    ):
        yield {"omni": omni, "vl": vl, "llava": llava}


def check_answer(server, case, expected, **fields):
    body = chat_body(*case, max_tokens=6, temperature=0, ignore_eos=True, **fields)
    reports = {"prompt_logprobs": 0, "logprobs": True, "return_token_ids": True}
    answer = server.post("/v1/chat/completions", {**body, **reports})
    choice = answer["choices"][0]
    assert answer["prompt_token_ids"] == expected.ids
    assert choice["token_ids"] == expected.answer

    scored = zip(expected.ids[1:], answer["prompt_logprobs"][1:], strict=True)
    ours = [entry[str(token)]["logprob"] for token, entry in scored]
    ours += [entry["logprob"] for entry in choice["logprobs"]["content"]]
    all_logprobs = torch.cat([expected.prompt_logprobs, expected.answer_logprobs])
    theirs = all_logprobs[range(len(ours)), expected.ids[1:] + expected.answer]
    error = (torch.tensor(ours) - theirs).abs().max().item()
    print(f"largest error {error:.1e}")
    assert error < 1e-3


def in_their_order(rows, offsets, family):
    """transformers keeps patches token by token, without windows, and has no row for the class."""
    if family == "llava":
        return rows[1:]
    down, across = np.array(offsets).T
    return rows[np.lexsort([across % 2, down % 2, across // 2, down // 2])]


def check_layout(build, folder, tmp_path, family, case, expected):
    command = [build / "tests/probe_layout", folder, tmp_path / "inputs"]
    done = subprocess.run(command, input=json.dumps(chat_body(*case)).encode(), capture_output=True)
    assert done.returncode == 0, done.stderr
    ours = json.loads(done.stdout)
    assert ours["ids"] == expected.ids
    assert ours["positions"] == [*expected.positions, [expected.answer_position] * 3]

    floats = np.fromfile(tmp_path / "inputs", np.float32)
    for (kind, pieces), (their_kind, theirs) in zip(ours["items"], expected.items, strict=True):
        parts = []
        for piece in pieces:
            rows, floats = np.split(floats, [piece["inputs"] * piece["width"]])
            rows = rows.reshape(-1, piece["width"])
            parts += [rows if kind == "audio" else in_their_order(rows, piece["offsets"], family)]
        rows = np.concatenate(parts)
        assert kind == their_kind

        # A last chunk of one or two frames makes no token. Their video path normalizes in another
        # order of operations, while one level of a colour is 0.014.
        assert 0 <= len(theirs) - len(rows) <= (2 if kind == "audio" else 0)
        tolerance = {"image": 0, "video": 1e-6, "audio": 1e-4}[kind]
        assert np.abs(rows - theirs[: len(rows)]).max() <= tolerance


@pytest.mark.parametrize(("family", "name"), EVERY_CASE)
def test_ids_positions_pixels_and_features(build, folders, expect, tmp_path, family, name):
    case = CASES[family][name]()
    check_layout(build, folders[family], tmp_path, family, case, expect(family, name))


@pytest.mark.parametrize(("family", "name"), EVERY_CASE)
def test_logprobs(servers, expect, family, name):
    check_answer(servers[family], CASES[family][name](), expect(family, name))


@pytest.mark.parametrize("family", CASES)
def test_text_alone_with_and_without_towers(build, folders, servers, family):
    case = [user("the quick fox")], None
    expected = Reference(folders[family]).expect(*case)
    check_answer(servers[family], case, expected)
    with Server(build, folders[family], "--dtype=float32", "--language-model-only") as server:
        check_answer(server, case, expected)
    assert "tower" not in server.log


@pytest.mark.parametrize(
    ("family", "layout"), [*((family, "resaved") for family in CASES), ("omni", "thinker")]
)
def test_as_transformers_5_saves_it_in_bfloat16(build, tmp_path, family, layout):
    folder = multimodal.SAVERS[family](tmp_path, layout=layout, dtype=torch.bfloat16)
    case = CASES[family][RICHEST[family]]()
    with Server(build, folder, "--dtype=float32") as server:
        check_answer(server, case, Reference(folder).expect(*case))


def test_convolutions_from_a_pytorch_file(build, folders, expect, tmp_path):
    shutil.copytree(folders["omni"], tmp_path, dirs_exist_ok=True)
    weights = safetensors.torch.load_file(tmp_path / "model.safetensors")
    (tmp_path / "model.safetensors").unlink()
    strided = {name: w.mT.contiguous().mT if w.dim() > 2 else w for name, w in weights.items()}
    torch.save(strided, tmp_path / "pytorch_model.bin")
    with Server(build, tmp_path, "--dtype=float32") as server:
        check_answer(server, SOUNDS["mix"](), expect("omni", "mix"))


def test_the_processors_choice_of_frames(build, folders, tmp_path):
    folder = shutil.copytree(folders["vl"], tmp_path / "model")
    conversation, sampling = [user(clip(60, 60, 47))], {"fps": 1, "max_frames": 6}
    expected = Reference(folder).expect(conversation, {**SMALL_VIDEOS, **sampling})
    settings = {**multimodal.COLOURS, **SMALL, **sampling, "do_sample_frames": True}
    multimodal.write_files(folder, video_preprocessor_config=settings)
    check_layout(build, folder, tmp_path, "vl", (conversation, None), expected)


def test_llava_that_pads_and_reads_the_last_layer(build, folders, tmp_path):
    folder = shutil.copytree(folders["llava"], tmp_path / "model")
    tiny.edit_json(folder / "config.json", vision_feature_layer=-1)
    padding = {"image_processor_type": "LlavaImageProcessor", "do_pad": True}
    tiny.edit_json(folder / "preprocessor_config.json", size={"shortest_edge": 81}, **padding)
    case = PICTURES["turns"]()
    expected = Reference(folder).expect(*case)
    check_layout(build, folder, tmp_path, "llava", case, expected)
    with Server(build, folder, "--dtype=float32") as server:
        check_answer(server, case, expected)


@pytest.mark.parametrize(
    ("family", "options"),
    [
        *((family, {}) for family in CASES),
        ("omni", {"target_modules": r".*visual.*\.(q|mlp\.0)", "use_dora": True}),
        ("omni", {"target_modules": ["conv1", "conv2", "proj"]}),
        ("vl", {"target_modules": ["v_proj"], "modules_to_save": ["visual"]}),
        ("llava", {"target_modules": ["v_proj"], "modules_to_save": ["linear_1"]}),
    ],
    ids=str,
)
def test_adapters_change_the_towers_too(build, folders, expect, tmp_path, family, options):
    adapter = save_adapter(tmp_path, folders[family], **options)
    name = RICHEST[family]
    case = CASES[family][name]()
    with Server(build, folders[family], "--dtype=float32", f"--lora-modules=a={adapter}") as server:
        check_answer(server, case, expect(family, name))
        check_answer(server, case, Reference(folders[family], adapter).expect(*case), model="a")


@pytest.mark.parametrize(
    ("family", "file", "change", "message"),
    [
        ("vl", "preprocessor_config", {"merge_size": 3}, "merge_size is 3, but config.json"),
        ("vl", "preprocessor_config", {"resample": 2}, "only bicubic resampling"),
        ("vl", "preprocessor_config", {"image_std": [1, 0, 1]}, "image_std must be above 0"),
        ("vl", "preprocessor_config", None, "preprocessor_config.json is missing"),
        ("vl", "config", {"rope_scaling": {"type": "mrope"}}, "mrope_section must add up"),
        ("vl", "config", {"image_token_id": 999}, "image_token_id must be a token id below"),
        ("omni", "preprocessor_config", {"dither": 0.1}, "dither is not supported"),
        ("omni", "preprocessor_config", {"feature_size": 80}, "feature_size is 80"),
        ("llava", "preprocessor_config", {"crop_size": 56}, "crop_size must be the tower's"),
        ("llava", "config", {"vision_feature_layer": [1, 2]}, "must be one whole number"),
        ("llava", "config", {"vision_feature_select_strategy": "full"}, "'full' is not supported"),
    ],
)
def test_a_setting_that_cannot_be_followed(build, folders, tmp_path, family, file, change, message):
    shutil.copytree(folders[family], tmp_path, dirs_exist_ok=True)
    if change:
        tiny.edit_json(tmp_path / f"{file}.json", **change)
    else:
        (tmp_path / f"{file}.json").unlink()
    command = [build / "samewise", "serve", tmp_path, "--port=0"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.returncode == 1
    assert message in done.stderr
