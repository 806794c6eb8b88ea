"""Images decode and resize to Pillow's very pixels, or are refused with the cause."""

import io
import itertools
import random
import struct
import subprocess
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

FORMATS = ["JPEG", "PNG", "WEBP"]
SIZES = [(1, 1), (3, 1), (1, 3), (3, 3), (22, 3), (17, 33), (257, 27)]
GREY, RGB, PALETTE, GREY_ALPHA, RGBA = 0, 2, 3, 4, 6
CHANNELS = {GREY: 1, RGB: 3, PALETTE: 1, GREY_ALPHA: 2, RGBA: 4}
PNG_KINDS = [
    *itertools.product([GREY, PALETTE], [1, 2, 4, 8]),
    *itertools.product([RGB, GREY_ALPHA, RGBA], [8, 16]),
]
# The first column and row of each pass of an interlaced PNG file, and its steps.
ADAM7 = [(0, 0, 8, 8), (4, 0, 8, 8), (0, 4, 4, 8), (2, 0, 4, 4), (0, 2, 2, 4), (1, 0, 2, 2)]
ADAM7 += [(0, 1, 1, 2)]


@pytest.fixture
def decode(build):
    """Gives for each file its pixels, resized if `sizes` are given, or its error."""

    def decode(files, sizes=None):
        requests = b"".join(
            b"%d %d %d\n" % (len(file), *size) + file
            for file, size in zip(files, sizes or [(0, 0)] * len(files), strict=True)
        )
        command = [build / "tests/probe_image"]
        done = subprocess.run(command, input=requests, capture_output=True, timeout=120)
        assert (done.returncode, done.stderr.decode()) == (0, "")
        answers = io.BytesIO(done.stdout)
        return [read_answer(answers) for _ in files]

    return decode


def read_answer(answers):
    line = answers.readline().decode().strip()
    kind, *words = line.split()
    assert kind in ("image", "invalid", "unsupported", "too-large"), line
    if kind != "image":
        return line
    width, height = int(words[0]), int(words[1])
    return np.frombuffer(answers.read(width * height * 3), np.uint8).reshape(height, width, 3)


def reference(file):
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(file)))
    if not image.has_transparency_data:
        return np.asarray(image.convert("RGB"))
    image = image.convert("RGBA")
    white = Image.new("RGB", image.size, "white")
    white.paste(image, mask=image.getchannel("A"))
    return np.asarray(white)


def assert_all_equal(answers, expected):
    for i, (answer, pixels) in enumerate(zip(answers, expected, strict=True)):
        assert not isinstance(answer, str), f"case {i}: {answer}"
        assert np.array_equal(answer, pixels), f"case {i}"


@pytest.fixture
def check(decode):
    return lambda files: assert_all_equal(decode(files), map(reference, files))


def noise(size=(24, 16), mode="RGB"):
    count = size[0] * size[1] * Image.getmodebands(mode)
    return Image.frombytes(mode, size, random.Random(count).randbytes(count))


def saved(image, format, **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def replaced(file, offset, new):
    return file[:offset] + new + file[offset + len(new) :]


def segment(marker, body):
    return struct.pack(">BBH", 0xFF, marker, len(body) + 2) + body


def chunk(kind, body):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


def png_header(width, height, depth=8, colour=RGB, interlaced=False):
    fields = struct.pack(">IIBBBBB", width, height, depth, colour, 0, 0, interlaced)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", fields)


def png(samples, colour=RGB, depth=8, interlaced=False, before=b"", after=b""):
    """Pillow writes few of the kinds that it reads. `samples` are [height][width][channels]."""
    rows = b""
    for left, top, across, down in ADAM7 if interlaced else [(0, 0, 1, 1)]:
        for row in samples[top::down, left::across]:
            bits = row.reshape(-1, 1) >> np.arange(depth)[::-1] & 1
            rows += b"\0" + np.packbits(bits).tobytes() if row.size else b""
    header = png_header(samples.shape[1], samples.shape[0], depth, colour, interlaced)
    return header + before + chunk(b"IDAT", zlib.compress(rows)) + after + chunk(b"IEND", b"")


def random_samples(size=(24, 16), colour=RGB, depth=8):
    return np.random.default_rng(depth).integers(0, 1 << depth, (*size[::-1], CHANNELS[colour]))


def exif(orientation, order="<", long=False):
    start = b"II*\0" if order == "<" else b"MM\0*"
    width = struct.pack(order + "HHII", 0x100, 4, 1, 24)
    value = struct.pack(order + ("I" if long else "Hxx"), orientation)
    entry = struct.pack(order + "HHI", 0x112, 4 if long else 3, 1) + value
    return b"Exif\0\0" + start + struct.pack(order + "IH", 8, 2) + width + entry + bytes(4)


def animation(mode, **options):
    """Its first frame is clear around a patch, so the encoder stores only the patch."""
    first = Image.new(mode, (24, 16))
    first.paste(noise((9, 7), mode), (6, 4))
    return saved(first, "WEBP", save_all=True, append_images=[noise(mode=mode)], **options)


def one_of_each():
    return [
        saved(noise(), "JPEG", exif=exif(6)),
        saved(noise(), "JPEG", progressive=True),
        saved(noise(mode="CMYK"), "JPEG", restart_marker_blocks=1),
        saved(noise(mode="RGBA"), "PNG", exif=exif(5)),
        saved(noise().quantize(16), "PNG", transparency=3),
        png(random_samples(), interlaced=True),
        saved(noise(mode="RGBA"), "WEBP", exif=exif(7)),
        saved(noise(), "WEBP", lossless=True),
        animation("RGBA"),
    ]


@pytest.mark.parametrize("mode", ["L", "RGB", "CMYK"])
def test_jpeg(check, mode):
    cases = itertools.product(SIZES, [False, True], ["4:4:4", "4:2:2", "4:2:0"])
    check([saved(noise(s, mode), "JPEG", progressive=p, subsampling=k) for s, p, k in cases])


def test_jpeg_of_rarer_kinds(check):
    cmyk = saved(noise(mode="CMYK"), "JPEG")
    ycck = replaced(cmyk, cmyk.index(b"Adobe") + 11, b"\2")
    assert not np.array_equal(reference(ycck), reference(cmyk))
    unlabelled = cmyk.replace(b"Adobe", b"Other")

    def resampled(subsampling, factors):
        """Other factors with as many blocks to a unit read the same data as another picture."""
        file = saved(noise((32, 32)), "JPEG", subsampling=subsampling)
        return replaced(file, file.index(b"\xff\xc0") + 11, factors)

    check([ycck, unlabelled, resampled("4:2:2", b"\x12"), resampled("4:2:0", b"\x41")])
    check([saved(noise(), "JPEG", keep_rgb=True), saved(noise(), "JPEG", restart_marker_rows=1)])
    check([saved(noise(), "MPO", save_all=True, append_images=[noise((5, 5))])])


@pytest.mark.parametrize("colour, depth", PNG_KINDS)
def test_png(check, colour, depth):
    files = []
    for size, interlaced in itertools.product(SIZES, [False, True]):
        samples = random_samples(size, colour, depth)
        extras = [b""]
        if colour == PALETTE:
            colours = random.Random(0).randbytes(3 << depth)
            alphas = [chunk(b"tRNS", a) for a in (b"\xff\0", colours[: 1 << depth], b"\x80")]
            extras = [chunk(b"PLTE", colours) + alpha for alpha in [b"", *alphas]]
            extras.append(chunk(b"PLTE", colours[:3]))  # indices past the palette's end
        if colour in (GREY, RGB):
            samples[-1, -1] = (1 << depth) - 1 - (0x101 if depth == 16 else 1)
            keys = [samples[0, 0], samples[-1, -1], samples[0, 0] * 0]
            extras += [chunk(b"tRNS", key.astype(">u2").tobytes()) for key in keys]
        files += [png(samples, colour, depth, interlaced, extra) for extra in extras]
    check(files)


def test_png_of_16_bit_grey_takes_the_high_byte(decode):
    samples = random_samples(colour=GREY, depth=16)
    key = chunk(b"tRNS", samples[0, 0].astype(">u2").tobytes())
    plain = (samples >> 8).repeat(3, axis=2)
    keyed = np.where(samples == samples[0, 0], 255, plain)
    answers = decode([png(samples, GREY, 16), png(samples, GREY, 16, before=key)])
    assert_all_equal(answers, [plain, keyed])


def test_every_level_under_every_alpha(check):
    levels = np.stack(np.meshgrid(range(256), range(256)), axis=2)
    check([png(levels, GREY_ALPHA)])


def test_png_ignores_gamma_background_and_later_frames(check):
    hints = chunk(b"gAMA", struct.pack(">I", 100000)) + chunk(b"bKGD", bytes(6))
    check([png(random_samples(colour=RGBA), RGBA, before=hints + chunk(b"sBIT", b"\5" * 4))])
    check([saved(noise(), "PNG", save_all=True, append_images=[noise().rotate(180)])])


@pytest.mark.parametrize("mode", ["RGB", "RGBA"])
@pytest.mark.parametrize("lossless", [False, True])
def test_webp(check, mode, lossless):
    stills = [saved(noise(size, mode), "WEBP", lossless=lossless) for size in SIZES]
    check([*stills, animation(mode, lossless=lossless)])


@pytest.mark.parametrize("format", FORMATS)
def test_orientation(check, decode, format):
    cases = itertools.product(range(10), "<>", [False, True])
    check([saved(noise((70, 67)), format, exif=exif(*case)) for case in cases])
    assert decode([saved(noise((24, 16)), format, exif=exif(6))])[0].shape == (24, 16, 3)


def test_orientation_in_other_places(check, decode):
    xmp = b'<x tiff:Orientation="6"/>'
    text = b"\nexif\n 44\n" + exif(8).hex("\n", -36).encode() + b"\n"
    chunks = [
        chunk(b"eXIf", exif(6)[6:]),
        chunk(b"tEXt", b"Raw profile type exif\0" + text),
        chunk(b"zTXt", b"Raw profile type exif\0\0" + zlib.compress(text)),
        chunk(b"iTXt", b"XML:com.adobe.xmp\0\0\0\0\0<tiff:Orientation>5</tiff:Orientation>"),
    ]
    files = [png(random_samples(), **{at: c}) for c in chunks for at in ("before", "after")]
    for format in ("JPEG", "WEBP"):
        files += [saved(noise(), format, xmp=xmp), saved(noise(), format, xmp=xmp, exif=exif(7))]
    check(files)
    assert {answer.shape for answer in decode(files)} == {(24, 16, 3)}


@pytest.mark.parametrize("format", FORMATS)
def test_broken_exif_is_ignored(decode, format):
    good = exif(6)
    blocks = [good[:size] for size in range(7, len(good) - 4)]
    blocks += [replaced(good, 6, b"XX"), replaced(good, 10, b"\xff" * 4), replaced(good, 32, b"\0")]
    answers = decode([saved(noise(), format, exif=block) for block in blocks])
    assert_all_equal(answers, [reference(saved(noise(), format))] * len(blocks))


def test_harmless_junk_is_ignored(check, decode):
    check([file + b"junk" * 9 for file in one_of_each()])

    jpeg = saved(noise(), "JPEG")
    tables = jpeg.index(b"\xff\xdb")
    extras = [b"junk", b"\xff\xff", segment(0xE1, b"") * 50000, segment(0xE2, b"ICC_PROFILE\0\1\1")]
    files = [jpeg[:tables] + extra + jpeg[tables:] for extra in extras]
    files += [
        jpeg[:-2],
        jpeg[:-2] + b"junk" * 9 + jpeg[-2:],
        jpeg.replace(b"JFIF\0\1", b"JFIF\0\7"),
    ]
    assert_all_equal(decode(files), [reference(jpeg)] * len(files))

    samples = random_samples()
    extras = [
        chunk(b"iCCP", b"name\0\0junk"),
        chunk(b"tEXt", b"a\0b")[:-4] + b"junk",
        chunk(b"zTXt", b"Raw profile type exif\0\0junk"),
        chunk(b"tRNS", b"\0"),
        chunk(b"prVt", bytes(9 << 20)),
    ]
    files = [png(samples, **{at: extra}) for extra in extras for at in ("before", "after")]
    files.append(png(samples)[:-12])
    assert_all_equal(decode(files), [samples] * len(files))


def test_other_formats_are_named(decode):
    files = {name: saved(noise(), name) for name in ("GIF", "BMP", "TIFF", "PDF", "AVIF")}
    files["HEIC"] = b"\0\0\0\x18ftypheic\0\0\0\0mif1heic"
    files["SVG"] = b'<?xml version="1.0"?>\n<svg xmlns="http://www.w3.org/2000/svg"/>'
    files["HTML"] = b"\n<!DOCTYPE HTML><svg/>"
    for name, answer in zip(files, decode(list(files.values())), strict=True):
        assert answer.startswith(f"unsupported the file is {name}, and only JPEG, PNG and WebP")
    assert decode([b"", b"hello"]) == [
        "invalid the file is empty",
        "invalid the file is not a JPEG, PNG or WebP image",
    ]
    jpeg = saved(noise(), "JPEG")
    twelve_bits = replaced(jpeg, jpeg.index(b"\xff\xc0") + 4, b"\x0c")
    assert decode([twelve_bits])[0].startswith("unsupported this kind of JPEG")


def test_a_truncated_file_says_so_unless_no_pixel_is_lost(decode):
    for file in one_of_each():
        sizes = range(12, len(file))
        whole = reference(file)
        for size, answer in zip(sizes, decode([file[:size] for size in sizes]), strict=True):
            if isinstance(answer, str):
                assert answer.startswith("invalid") and answer.endswith("file is truncated"), size
            else:
                assert len(file) - size <= 12 and np.array_equal(answer, whole), size
        assert all(isinstance(a, str) for a in decode([file[:size] for size in range(12)]))


def test_corrupt_files_say_so(decode):
    jpeg, plain, webp = (saved(noise(), format, lossless=True) for format in FORMATS)
    files = [
        jpeg[:-100] + jpeg[-2:],
        replaced(plain, 100, b"junk"),
        replaced(webp, 25, b"\xff" * 40),
    ]
    for name, answer in zip(["JPEG", "PNG", "WebP"], decode(files), strict=True):
        assert answer.startswith(f"invalid the {name} file is corrupt (")


def with_checksums_mended(file):
    mended, at = file[:8], 8
    while at + 12 <= len(file):
        end = at + 8 + int.from_bytes(file[at : at + 4], "big")
        mended += chunk(file[at + 4 : at + 8], file[at + 8 : end])
        at = end + 4
    return mended


def test_flipped_bytes_give_an_error_or_an_image(decode):
    chance = random.Random(1)
    for file in one_of_each():
        places = [*range(200), *chance.choices(range(len(file)), k=200)]
        files = [replaced(file, at, bytes([file[at] ^ 1 << chance.randrange(8)])) for at in places]
        if file.startswith(b"\x89PNG"):
            files += [with_checksums_mended(flipped) for flipped in files]
        assert {type(answer) for answer in decode(files)} == {str, np.ndarray}


def test_size_is_limited_by_the_header(decode):
    jpeg = saved(noise(), "JPEG", progressive=True)
    start = chunk(b"IDAT", b"")

    def claiming(width, height):
        return [
            replaced(jpeg, jpeg.index(b"\xff\xc2") + 5, struct.pack(">HH", height, width))[:300],
            png_header(width, height) + start,
        ]

    canvas = (16383).to_bytes(3, "little") * 2
    files = [*claiming(16384, 8193), *claiming(65535, 65535), png_header(1, 1000001) + start]
    files += [png_header(2**31 - 1, 2**31 - 1) + start, replaced(animation("RGB"), 24, canvas)]
    answers = decode(files)
    assert all(answer.startswith("too-large") for answer in answers), answers
    assert "16384x8193 pixels, and the limits are 134217728 in all" in answers[0]
    assert all(answer.startswith("invalid") for answer in decode(claiming(12032, 9024)))


@pytest.mark.unsanitized
@pytest.mark.parametrize("kind", [b"tEXt", b"zTXt", b"iTXt", b"eXIf", b"PLTE", b"tRNS", b"IDAT"])
def test_a_png_chunk_takes_no_more_memory_than_the_file_has_bytes(build, kind):
    file = png_header(1, 1) + struct.pack(">I", 2**31 - 1) + kind + b"XML:com.adobe.xmp\0"
    command = ["prlimit", f"--as={1 << 30}", build / "tests/probe_image"]
    done = subprocess.run(command, input=b"%d 0 0\n" % len(file) + file, capture_output=True)
    assert done.returncode == 0, done.stderr
    assert read_answer(io.BytesIO(done.stdout)).startswith("invalid the PNG file is")


@pytest.mark.parametrize("interlaced", [False, True])
def test_data_past_a_pngs_last_row_is_limited(decode, interlaced):
    def with_surplus(size):
        data = chunk(b"IDAT", zlib.compress(bytes(4 + size)))
        return png_header(1, 1, interlaced=interlaced) + data + chunk(b"IEND", b"")

    some, much = decode([with_surplus(1 << 20), with_surplus(100 << 20)])
    assert_all_equal([some], [reference(with_surplus(1 << 20))])
    assert much == "invalid the PNG file is corrupt (its data goes on past the last row)"
    wide = png(random_samples((30000, 2), RGBA, 16), RGBA, 16, interlaced)
    assert_all_equal(decode([wide]), [reference(wide)])


@pytest.mark.unsanitized
def test_a_progressive_jpeg_is_checked_for_room_for_its_coefficients(build):
    file = saved(Image.new("CMYK", (6000, 6000)), "JPEG", progressive=True)
    command = ["prlimit", f"--data={360 << 20}", build / "tests/probe_image"]
    done = subprocess.run(command, input=b"%d 0 0\n" % len(file) + file, capture_output=True)
    assert b"MiB of memory, and less is free" in done.stdout


def test_scans_are_limited(decode):
    file = saved(noise(mode="L"), "JPEG", progressive=True)
    first = file.index(b"\xff\xda")
    end = file.index(b"\xff\xc4", first)

    def with_scans(count):
        return file[:end] + file[first:end] * (count - file.count(b"\xff\xda")) + file[end:]

    most, too_many = decode([with_scans(100), with_scans(101)])
    assert_all_equal([most], [reference(file)])
    assert too_many == "too-large the JPEG file has more than 100 scans"


@pytest.mark.parametrize("harsh", [False, True], ids=["noise", "black and white"])
def test_resize(decode, harsh):
    chance = random.Random(2)
    cases = [[chance.randint(1, 70) for _ in range(4)] for _ in range(400)]
    cases += itertools.product([1, 2, 11], repeat=4)
    cases += [(640, 480, 448, 336), (300, 400, 224, 224), (333, 77, 1001, 308), (32, 32, 32, 64)]
    cases += [(3, 30000, 28, 56), (30000, 3, 56, 28), (2, 9000, 900, 1), (9000, 2, 1, 900)]
    cases += [(1, 1, 3000, 2), (700, 500, 1, 1), (2, 100000, 3, 1), (100000, 1, 99999, 2)]
    cases += [(50, 600, 4, height) for height in (507, 508)]  # where the order of passes changes

    images = [noise(case[:2]) for case in cases]
    if harsh:
        images = [image.point(lambda level: level // 128 * 255) for image in images]
    sizes = [tuple(case[2:]) for case in cases]
    answers = decode([saved(image, "PNG", compress_level=0) for image in images], sizes)
    resized = (i.resize(s, Image.Resampling.BICUBIC) for i, s in zip(images, sizes, strict=True))
    assert_all_equal(answers, map(np.asarray, resized))
