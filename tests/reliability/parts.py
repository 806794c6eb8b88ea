"""Media that take their decoders' longer ways, as parts of a chat."""

import io

import soundfile
from PIL import Image

import media_samples as samples

ORIENTATION = 274


def part_of(kind, file):
    return samples.url_part(kind, f"data:;base64,{samples.encoded(file.getvalue())}")


def image_on_its_side(image_format, size=(90, 60), **options):
    exif, file = Image.Exif(), io.BytesIO()
    exif[ORIENTATION] = 6
    Image.linear_gradient("L").resize(size).convert("RGB").save(
        file, image_format, exif=exif, **options
    )
    return part_of("image", file)


def sound_to_resample(sound_format):
    file = io.BytesIO()
    soundfile.write(file, samples.sound(0.4).samples, 22050, format=sound_format)
    return part_of("audio", file)
