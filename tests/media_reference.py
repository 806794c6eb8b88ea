"""What transformers' own processor and model, in float32, make of a conversation with media.

Only the choice of a clip's frames is made here. They are resized by Pillow, to the size that the
video processor chooses.
"""

import copy
import math
from dataclasses import dataclass
from unittest import mock

import numpy as np
import peft
import torch
import transformers
from PIL import Image
from transformers.video_utils import VideoMetadata

import adapters
import multimodal
from media_samples import Clip, FrameList, Picture, Sound, samples_of, with_parts

KINDS = {Picture: "image", Sound: "audio", Clip: "video", FrameList: "video"}
FRAME_OPTIONS = ["fps", "num_frames", "max_frames"]
SOUND_SWITCHES = ["use_audio_in_video", "load_audio_from_video"]


@dataclass
class Expected:
    ids: list[int]
    positions: list[list[int]]  # [tokens][time, height, width]
    answer_position: int  # of the first generated token
    items: list[tuple[str, np.ndarray]]  # each kind and tower input; a clip's sound follows it
    prompt_logprobs: torch.Tensor  # [tokens - 1][vocab]: row i is for token i + 1
    answer: list[int]  # greedy
    answer_logprobs: torch.Tensor  # [answer][vocab]


def choose_frames(video, fps=2, num_frames=None, max_frames=768):
    """The frames to show, and how many of them there are to a second."""
    if isinstance(video, FrameList):
        return video.frames, fps

    total = len(video.frames)
    seconds = total / video.rate
    if num_frames:
        count = round(num_frames / 2) * 2
    else:
        count = max(2, math.floor(min(max(seconds * fps, 4), max_frames, total) / 2) * 2)
    places = np.linspace(0, total - 1, count)
    assert np.abs(places % 1 - 0.5).min() > 1e-6, "a tie between two frames"
    return video.frames[places.round().astype(int)], count / seconds


def take(options, names):
    """Removes and returns the named options, of which those under videos_kwargs prevail."""
    places = options, options.get("videos_kwargs", {})
    return {name: place.pop(name) for place in places for name in names if name in place}


def resized_by_pillow(resize):
    def resize_again(videos, **settings):
        height, width = resize(videos=videos, **settings).shape[-2:]
        frames = videos.flatten(0, 1).permute(0, 2, 3, 1).numpy()
        frames = [Image.fromarray(frame).resize((width, height), Image.BICUBIC) for frame in frames]
        channels_first = torch.from_numpy(np.stack(frames)).permute(0, 3, 1, 2).contiguous()
        return channels_first.unflatten(0, videos.shape[:2])

    return resize_again


def tower_inputs(inputs):
    """For each kind, an iterator over its items' rows."""

    def split(values, grids):
        return inputs[values].split(inputs[grids].prod(-1).tolist())

    rows = {}
    if "image_grid_thw" in inputs:
        rows["image"] = split("pixel_values", "image_grid_thw")
    elif "pixel_values" in inputs:
        rows["image"] = torch.nn.functional.unfold(inputs["pixel_values"], 14, stride=14).mT
    if "video_grid_thw" in inputs:
        rows["video"] = split("pixel_values_videos", "video_grid_thw")
    if "input_features" in inputs:
        pairs = zip(inputs["input_features"], inputs["feature_attention_mask"], strict=True)
        rows["audio"] = [features.T[valid.bool()] for features, valid in pairs]
    return {kind: iter(items) for kind, items in rows.items()}


def save_adapter(folder, base, seed=0, **options):
    """Writes a PEFT adapter for every linear, or as LoraConfig's `options` say."""
    torch.manual_seed(seed)
    options = {"r": 4, "lora_alpha": 6, "target_modules": "all-linear", **options}
    with adapters.quietly():
        model = peft.get_peft_model(multimodal.load(base), peft.LoraConfig(**options))
        for name, value in adapters.trained_parameters(model).items():
            value.normal_(std=value.shape[1] ** -0.5 if ".lora_A." in name else 0.1)
        model.save_pretrained(folder)
    return folder


class Reference:
    def __init__(self, folder, adapter=None):
        self.model = multimodal.load(folder)
        self.omni = "omni" in self.model.config.model_type
        if adapter:
            peft.PeftModel.from_pretrained(self.model, adapter)  # changes the model in place
        self.model.eval()

        self.processor = transformers.AutoProcessor.from_pretrained(folder)
        self.processor.image_processor = transformers.AutoImageProcessor.from_pretrained(
            folder, backend="pil"
        )
        assert type(self.processor.image_processor).__name__.endswith("Pil")

    def video_arguments(self, videos, frame_options):
        frames, rates = zip(*(choose_frames(one, **frame_options) for one in videos), strict=True)
        if self.omni:
            (rate,) = set(rates)  # its processor takes one rate for all videos
            return {"videos": list(frames), "fps": rate}
        metadata = [
            VideoMetadata(len(shown), rate, frames_indices=list(range(len(shown))))
            for shown, rate in zip(frames, rates, strict=True)
        ]
        return {"videos": list(frames), "video_metadata": metadata}

    def process(self, conversation, options):
        """The model's arguments, and the kinds of the items in order."""
        options = copy.deepcopy(options or {})
        frame_options = take(options, FRAME_OPTIONS)
        with_sound = any(take(options, SOUND_SWITCHES).values())

        kinds, images, videos, sounds, owners = [], [], [], [], []
        for sample in samples_of(conversation):
            kinds.append(KINDS[type(sample)])
            if isinstance(sample, Picture):
                images.append(Image.fromarray(sample.pixels))
            elif isinstance(sample, Sound):
                sounds.append(sample.samples)
                owners.append(None)
            else:
                if with_sound and sample.sound:
                    kinds.append("audio")
                    sounds.append(sample.sound.samples)
                    owners.append(len(videos))
                videos.append(sample)

        interleaved = any(owner is not None for owner in owners)
        if interleaved:
            options.update(load_audio_from_video=True, audio_from_video_indices=owners)
        if sounds:
            options["audio"] = sounds
        if videos:
            options.update(self.video_arguments(videos, frame_options))

        messages = with_parts(conversation, lambda sample: {"type": KINDS[type(sample)]})
        text = self.processor.apply_chat_template(messages, add_generation_prompt=True)
        inputs = self.call_processor(text=[text], images=images or None, **options)
        return {**inputs, **({"use_audio_in_video": True} if interleaved else {})}, kinds

    def call_processor(self, **arguments):
        with adapters.quietly():
            if "videos" not in arguments:
                return self.processor(**arguments, return_tensors="pt")
            videos = self.processor.video_processor
            with mock.patch.object(videos, "resize", resized_by_pillow(videos.resize)):
                return self.processor(**arguments, return_tensors="pt")

    def generate(self, inputs, count):
        """generate's result, and the positions [tokens][3] that its steps gave to the RoPE."""
        steps = []

        def record(module, arguments, keywords):
            positions = keywords["position_ids"] if keywords else arguments[1]
            steps.append(positions.expand(3, 1, -1)[:, 0].T)

        rope = self.model.model.language_model.rotary_emb
        with rope.register_forward_pre_hook(record, with_kwargs=True):
            result = self.model.generate(
                **inputs,
                max_new_tokens=count,
                do_sample=False,
                eos_token_id=multimodal.VOCAB,  # no such token, so the answer has its full length
                pad_token_id=0,
                output_logits=True,
                return_dict_in_generate=True,
            )
        return result, torch.cat(steps).tolist()

    @torch.no_grad()
    def expect(self, conversation, options=None, count=6):
        """`options` are the request's mm_processor_kwargs, and `count` its max_tokens."""
        inputs, kinds = self.process(conversation, options)
        ids = inputs["input_ids"][0].tolist()
        rows = tower_inputs(inputs)
        result, positions = self.generate(inputs, count)
        return Expected(
            ids=ids,
            positions=positions[: len(ids)],
            answer_position=positions[len(ids)][0],
            items=[(kind, next(rows[kind]).numpy()) for kind in kinds],
            prompt_logprobs=self.model(**inputs).logits[0, :-1].double().log_softmax(-1),
            answer=result.sequences[0, len(ids) :].tolist(),
            answer_logprobs=torch.cat(result.logits).double().log_softmax(-1),
        )
