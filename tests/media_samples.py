"""Seeded pictures, sounds and clips in lossless files, and the chat requests that carry them.

Each sample keeps its decoded form, so that a reference needs no decoder. In a conversation, a
message's content is a string, or a list of strings and samples.
"""

import base64
import io
import subprocess
import tempfile
import wave
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

SAMPLE_RATE = 16000


def encoded(data):
    return base64.b64encode(data).decode()


def url_part(kind, url):
    return {"type": f"{kind}_url", f"{kind}_url": {"url": url}}


@dataclass
class Picture:
    pixels: np.ndarray  # [height][width][3] bytes
    data: bytes

    def part(self):
        return url_part("image", f"data:image/png;base64,{encoded(self.data)}")


@dataclass
class Sound:
    samples: np.ndarray  # float32, mono, at SAMPLE_RATE
    data: bytes
    inline: bool = False  # sent as input_audio

    def part(self):
        if self.inline:
            audio = {"data": encoded(self.data), "format": "wav"}
            return {"type": "input_audio", "input_audio": audio}
        return url_part("audio", f"data:audio/wav;base64,{encoded(self.data)}")


@dataclass
class Clip:
    frames: np.ndarray  # [frames][height][width][3] bytes
    rate: float
    sound: Sound | None
    data: bytes

    def part(self):
        return url_part("video", f"data:video/x-matroska;base64,{encoded(self.data)}")


@dataclass
class FrameList:
    """A video as JPEG files, all of which are shown."""

    frames: np.ndarray
    files: list[bytes]
    sound = None

    def part(self):
        return url_part("video", "data:video/jpeg;base64," + ",".join(map(encoded, self.files)))


def file_of(pixels, image_format):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, image_format)
    return file.getvalue()


def random_frames(count, width, height, seed):
    """Blocks of colour under noise, so that patches still differ after much shrinking."""
    dice = np.random.default_rng([seed, count, width, height])
    blocks = dice.integers(0, 192, (count, height // 9 + 1, width // 9 + 1, 3))
    coarse = blocks.repeat(9, axis=1).repeat(9, axis=2)[:, :height, :width]
    return (coarse + dice.integers(0, 64, coarse.shape)).astype(np.uint8)


def picture(width, height, seed=0):
    (pixels,) = random_frames(1, width, height, seed)
    return Picture(pixels, file_of(pixels, "PNG"))


def sound(seconds, seed=0, inline=False):
    """A tone that wanders in pitch and loudness, over noise."""
    dice = np.random.default_rng(seed)
    times = np.arange(round(seconds * SAMPLE_RATE)) / SAMPLE_RATE
    pitch = dice.uniform(1500, 3000) + 1400 * np.sin(times * dice.uniform(3, 9))
    tone = np.sin(2 * np.pi * pitch.cumsum() / SAMPLE_RATE) * (0.3 + 0.2 * np.sin(times * 11))
    levels = ((tone + dice.normal(0, 0.03, times.shape)) * 32767).astype("<i2")

    file = io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setparams((1, 2, SAMPLE_RATE, len(levels), "NONE", ""))
        writer.writeframes(levels.tobytes())
    return Sound(levels.astype(np.float32) / 32768, file.getvalue(), inline)


def clip(width, height, count, rate=5, sound=None, seed=0):
    """`count` frames of FFV1 in Matroska, whose clock needs a `rate` that divides 1000."""
    frames = random_frames(count, width, height, seed)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        command = ["ffmpeg", "-v", "error", "-f", "rawvideo", "-pix_fmt", "rgb24"]
        command += ["-s", f"{width}x{height}", "-r", str(rate), "-i", "-"]
        if sound:
            (folder / "sound.wav").write_bytes(sound.data)
            command += ["-i", folder / "sound.wav", "-c:a", "pcm_s16le"]
        command += ["-c:v", "ffv1", "-pix_fmt", "bgr0", "-fflags", "+bitexact", folder / "clip.mkv"]
        subprocess.run(command, input=frames.tobytes(), check=True)
        return Clip(frames, rate, sound, (folder / "clip.mkv").read_bytes())


def frame_list(width, height, count, seed=0):
    files = [file_of(frame, "JPEG") for frame in random_frames(count, width, height, seed)]
    return FrameList(np.stack([Image.open(io.BytesIO(file)) for file in files]), files)


def user(*content):
    return {"role": "user", "content": list(content)}


def samples_of(conversation):
    lists = [turn["content"] for turn in conversation if not isinstance(turn["content"], str)]
    return [item for content in lists for item in content if not isinstance(item, str)]


def with_parts(conversation, part_of):
    """The messages, with each sample replaced by `part_of(sample)`."""

    def convert(content):
        if isinstance(content, str):
            return content
        return [
            {"type": "text", "text": item} if isinstance(item, str) else part_of(item)
            for item in content
        ]

    return [{**turn, "content": convert(turn["content"])} for turn in conversation]


def chat_body(conversation, options=None, **fields):
    """A request for /v1/chat/completions. `options` are its mm_processor_kwargs."""
    body = {"messages": with_parts(conversation, lambda sample: sample.part()), **fields}
    return {**body, "mm_processor_kwargs": options} if options else body
