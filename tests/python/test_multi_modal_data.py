"""Pictures, samples and frames beside a raw prompt, against transformers."""

import io
import os
import re
import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image

from media_reference import KINDS, Reference
from media_samples import SAMPLE_RATE, clip, picture, sound, user, with_parts
from samewise import LLM, EngineArgs, LLMEngine, RequestError, SamplingParams

PICTURE, OTHER, SOUND = picture(90, 70), picture(60, 120), sound(3)
CLIP = clip(60, 60, 6, rate=2, sound=SOUND)
IMAGE, AUDIO = Image.fromarray(PICTURE.pixels), (SOUND.samples, SAMPLE_RATE)
SMALL = {"min_pixels": 3136, "max_pixels": 12000}
SIZES = {"videos_kwargs": SMALL}
WITH_SOUND = {**SIZES, "use_audio_in_video": True}
GREEDY = SamplingParams(temperature=0, max_tokens=6, logprobs=0, ignore_eos=True)
MARKERS = {"image": "<|IMAGE|>", "audio": "<|AUDIO|>", "video": "<|VIDEO|>"}


@pytest.fixture(scope="module")
def llm(omni_model):
    with LLM(omni_model, dtype="float32") as loaded:
        yield loaded


@pytest.fixture(scope="module")
def reference(omni_model):
    return Reference(omni_model)


def answer(llm, kind, item, **options):
    prompt = {"prompt": MARKERS[kind], "multi_modal_data": {kind: item}}
    return llm.generate(prompt, GREEDY, mm_processor_kwargs=SIZES | options)[0].outputs


@pytest.mark.parametrize(
    "samples, data, options",
    [
        ([PICTURE, OTHER], {"image": [IMAGE, Image.fromarray(OTHER.pixels)]}, {}),
        ([SOUND], {"audio": AUDIO}, {}),
        ([CLIP], {"video": CLIP.frames}, SIZES),
        ([CLIP], {"video": CLIP.frames, "audio": AUDIO}, WITH_SOUND),
        ([SOUND, CLIP, PICTURE], {"image": IMAGE, "video": CLIP.frames, "audio": AUDIO}, SIZES),
    ],
    ids=["images", "audio", "video", "video with sound", "all"],
)
def test_the_answer_is_that_of_transformers(llm, reference, samples, data, options):
    conversation = [user(*samples, "the fox")]
    messages = with_parts(conversation, lambda sample: {"type": KINDS[type(sample)]})
    text = reference.processor.apply_chat_template(messages, add_generation_prompt=True)
    prompt = {"prompt": text, "multi_modal_data": data, "mm_processor_kwargs": options}
    (output,) = llm.generate(prompt, GREEDY)

    expected, (sample,) = reference.expect(conversation, options), output.outputs
    assert (output.prompt_token_ids, sample.token_ids) == (expected.ids, expected.answer)
    ours = [
        ranking[token].logprob
        for token, ranking in zip(sample.token_ids, sample.logprobs, strict=True)
    ]
    assert ours == pytest.approx(expected.answer_logprobs.max(-1).values.tolist(), abs=1e-3)


def test_every_form_of_an_item_gives_one_answer(llm, tmp_path):
    (tmp_path / "a.png").write_bytes(PICTURE.data)
    turned, exif = io.BytesIO(), Image.Exif()
    exif[0x0112] = 6
    IMAGE.transpose(Image.Transpose.ROTATE_90).save(turned, "WEBP", lossless=True, exif=exif)
    planes, stereo = torch.tensor(CLIP.frames).permute(0, 3, 1, 2), np.stack([SOUND.samples] * 2)
    forms = {
        "image": [IMAGE, [IMAGE], IMAGE.convert("RGBA"), IMAGE.convert("CMYK"), Image.open(turned)]
        + [PICTURE.pixels, PICTURE.pixels[None], PICTURE.data, tmp_path / "a.png"],
        "audio": [AUDIO, SOUND.samples, SOUND.samples.tolist(), SOUND.data]
        + [(stereo, 16000.0), (stereo.T, 16000), (torch.tensor(SOUND.samples).double(), 16000)],
        "video": [CLIP.frames, list(CLIP.frames), list(map(Image.fromarray, CLIP.frames))]
        + [[CLIP.frames], planes, planes.float(), (CLIP.frames, None), CLIP.data],
    }
    for kind, items in forms.items():
        answers = [answer(llm, kind, item) for item in items]
        assert answers == answers[:1] * len(items), kind


def test_metadata_tell_the_rate_of_frames(llm):
    told = answer(llm, "video", (CLIP.frames, {"fps": 30, "total_num_frames": 360}))
    assert told == answer(llm, "video", CLIP.frames, fps=0.5) != answer(llm, "video", CLIP.frames)


def test_a_chat_takes_a_pil_image(llm):
    parts = [PICTURE.part(), {"type": "image_pil", "image_pil": IMAGE}]
    first, second = llm.chat([[user(part)] for part in parts], GREEDY)
    assert first.outputs == second.outputs and first.prompt.count("<|IMAGE|>") == 1


@pytest.mark.parametrize(
    "kind, item, options, cause",
    [
        ("image", PICTURE.pixels / 255, {}, "not float64 of the shape (70, 90, 3)"),
        ("image", b"GIF89a" + bytes(40), {}, "`multi_modal_data['image'][0]`: the file is GIF"),
        ("image", [IMAGE, IMAGE], {}, "`prompt` has 2 image parts, but the prompt has 1"),
        ("image", "file:///a.png", {}, "--allowed-local-media-path"),
        ("image", IMAGE, {"colour": 1}, "has the key 'colour'"),
        ("audio", (np.ones(9000, np.int16), 16000), {}, "floats from -1 to 1, not int16"),
        ("audio", (SOUND.samples, 0), {}, "the rate must be"),
        ("audio", (SOUND.samples * np.nan, 16000), {}, "`multi_modal_data['audio'][0]`"),
        ("video", PICTURE.pixels, {}, "a video must be"),
        ("video", CLIP.frames, WITH_SOUND, "needs one audio for each array of frames"),
    ],
    ids=range(10),
)
def test_a_bad_item_is_named(llm, kind, item, options, cause):
    with pytest.raises(RequestError, match=re.escape(cause)):
        answer(llm, kind, item, **options)


def test_a_step_reports_a_bad_file_and_goes_on(omni_model):
    with LLMEngine(EngineArgs(omni_model)) as engine:
        for name, data in {"bad": b"nothing", "good": PICTURE.data}.items():
            prompt = {"prompt": MARKERS["image"], "multi_modal_data": {"image": data}}
            engine.add_request(name, prompt, GREEDY)
        last = {}
        while engine.has_unfinished_requests():
            last |= {output.request_id: output for output in engine.step()}
    assert [last[name].outputs[0].finish_reason for name in ("bad", "good")] == ["error", "length"]
    assert "JPEG, PNG" in last["bad"].error and last["good"].error is None


@pytest.mark.parametrize(
    "name, sample",
    [("image", PICTURE), ("audio", SOUND), ("video", CLIP), ("video_with_sound", CLIP)],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_example_answers_by_what_it_is_shown(
    build, omni_model, pytestconfig, tmp_path, name, sample
):
    (tmp_path / "file").write_bytes(sample.data)
    script = pytestconfig.rootpath / f"examples/omni_{name}.py"
    env = {**os.environ, "PYTHONPATH": str(build / "python")}
    own, given = (
        subprocess.check_output([sys.executable, script, "--model", omni_model, *file], env=env)
        for file in ([], [tmp_path / "file"])
    )
    assert own.strip() and given.strip() and own != given
