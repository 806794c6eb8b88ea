"""Seeds for the readers of pictures and sounds, from those readers' own tests."""

import zlib

from media import test_image as images
from media import test_sound as sounds

XMP = b'<x tiff:Orientation="6"/>'
SOUNDS = [
    ("WAV", "FLOAT"),
    ("WAV", "PCM_16"),
    ("WAV", "IMA_ADPCM"),
    ("WAVEX", "PCM_24"),
    ("RF64", "ULAW"),
    ("FLAC", "PCM_16"),
    ("OGG", "OPUS"),
]


def pictures():
    yield from images.one_of_each()
    text = b"\nexif\n 44\n" + images.exif(8, ">", long=True).hex().encode()
    for kind, body in [
        (b"tEXt", b"Raw profile type exif\0" + text),
        (b"zTXt", b"Raw profile type exif\0\0" + zlib.compress(text)),
        (b"iTXt", b"XML:com.adobe.xmp\0\0\0\0\0" + XMP),
    ]:
        yield images.png(images.random_samples((3, 2)), before=images.chunk(kind, body))
    for format in "JPEG", "WEBP":
        yield images.saved(images.noise((3, 2)), format, xmp=XMP)


def media(fixtures):
    yield from pictures()
    for container, encoding in SOUNDS:
        yield sounds.saved(sounds.noise(100, 2), 8000, container, encoding)
        yield sounds.saved(sounds.noise(100), 16000, container, encoding)
    yield b"ID3\4\0\0\0\0\0\0" + sounds.saved(sounds.noise(100), 16000, "MP3", "MPEG_LAYER_III")
