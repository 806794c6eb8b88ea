"""Packs pictures, samples and frames as data: URLs, with no loss."""

import base64
import io
import os
import struct
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

FRAME_LIST = "data:video/jpeg;base64,"  # whose frames may have any format


def _encoded(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _png(picture: Any) -> str:
    if not isinstance(picture, Image.Image):
        pixels = np.asarray(picture)
        if pixels.ndim == 3 and pixels.shape[0] == 3 and pixels.shape[2] not in (3, 4):
            pixels = pixels.transpose(1, 2, 0)
        has_colours = pixels.ndim == 3 and pixels.shape[2] in (3, 4)
        # qwen-vl-utils gives bytes as floats.
        is_bytes = pixels.dtype == np.uint8 or (
            pixels.dtype.kind in "iuf"
            and pixels.max(initial=0) > 1
            and np.array_equal(pixels, pixels.clip(0, 255).round())
        )
        if not is_bytes or not (has_colours or pixels.ndim == 2):
            raise ValueError(
                "a picture must be a PIL image, or uint8 of the shape (height, width, 3), "
                f"not {pixels.dtype} of the shape {pixels.shape}"
            )
        picture = Image.fromarray(pixels.astype(np.uint8))
    exif = picture.getexif()
    if picture.mode not in ("L", "P", "RGB", "RGBA", "I;16"):
        picture = picture.convert("RGBA")
    file = io.BytesIO()
    picture.save(file, "PNG", compress_level=1, exif=exif)
    return _encoded(file.getvalue())


def _wav(sound: tuple[Any, ...]) -> str:
    if len(sound) != 2:
        raise ValueError("a sound must be a tuple: (samples, rate)")
    samples, rate = np.asarray(sound[0]), sound[1]
    if samples.dtype.kind != "f" or samples.ndim not in (1, 2) or samples.size == 0:
        raise ValueError(
            f"samples must be floats from -1 to 1, not {samples.dtype} of the shape {samples.shape}"
        )
    if not 0 < rate < 2**24 or rate != int(rate):
        raise ValueError(f"the rate must be a whole number of samples a second, not {rate}")
    if samples.ndim == 2:  # Libraries differ in which axis has the channels.
        samples = samples.mean(axis=int(np.argmin(samples.shape)), dtype=np.float32)

    data = samples.astype("<f4").tobytes()
    floats, channels = 3, 1
    form = struct.pack("<HHIIHH", floats, channels, int(rate), 4 * int(rate), 4, 32)
    return _encoded(_chunk(b"RIFF", b"WAVE" + _chunk(b"fmt ", form) + _chunk(b"data", data)))


def _chunk(name: bytes, data: bytes) -> bytes:
    return name + struct.pack("<I", len(data)) + data


def _has_metadata(video: Any) -> bool:
    return isinstance(video, tuple) and len(video) == 2 and isinstance(video[1], Mapping | None)


def url_of(kind: str, item: Any, sample_rate: int = 0) -> str:
    """A text is a URL already, and a path or bytes are a file. Bare samples have `sample_rate`."""
    if isinstance(item, str):
        return item
    if isinstance(item, os.PathLike):
        item = Path(item).read_bytes()
    if isinstance(item, bytes):
        return "data:;base64," + _encoded(item)
    if kind == "image":
        return "data:;base64," + _png(item)
    if kind == "audio":
        return "data:;base64," + _wav(item if isinstance(item, tuple) else (item, sample_rate))

    frames = item[0] if _has_metadata(item) else item
    if not isinstance(frames, Sequence) and getattr(frames, "ndim", 0) != 4:
        raise ValueError(
            "a video must be a list of pictures, or (frames, height, width, 3) of uint8"
        )
    return FRAME_LIST + ",".join(map(_png, frames))


def _items_of(kind: str, given: Any) -> Sequence[Any]:
    """A list has several items, unless it is the frames of one video or the samples of a sound."""
    if not isinstance(given, list):
        is_stack = getattr(given, "ndim", 0) == {"image": 4, "video": 5}.get(kind)
        return list(given) if is_stack else [given]
    first = given[0] if given else None
    is_frame = isinstance(first, Image.Image) or getattr(first, "ndim", 0) == 3
    is_one = (kind == "video" and is_frame) or (kind == "audio" and isinstance(first, float))
    return [given] if is_one else given


def _frame_rate(videos: Sequence[Any]) -> float | None:
    """That of the frames which were taken, where their metadata tell it."""
    rates = set()
    for video in videos:
        about = (video[1] if _has_metadata(video) else None) or {}
        is_told = about.get("fps") and about.get("total_num_frames")
        rates.add(about["fps"] * len(video[0]) / about["total_num_frames"] if is_told else None)
    if len(rates) > 1:
        raise ValueError("the videos of one prompt must have one rate of frames; give `fps`")
    return rates.pop() if rates else None


def fields_of(
    data: Mapping[str, Any], options: Mapping[str, Any], sample_rate: int
) -> dict[str, Any]:
    """`multi_modal_data` and `mm_processor_kwargs`, as members of a body."""
    urls: dict[str, list[str]] = {}
    for kind, given in data.items():
        if kind not in ("image", "audio", "video"):
            raise ValueError(f"multi_modal_data takes image, audio and video, not {kind!r}")
        items = [] if given is None else _items_of(kind, given)
        urls[kind] = [url_of(kind, item, sample_rate) for item in items]
        if kind == "video" and "fps" not in options and (rate := _frame_rate(items)):
            options = {**options, "fps": rate}
    return {"multi_modal_data": urls, "mm_processor_kwargs": options}
