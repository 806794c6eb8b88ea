"""Videos give the frames that are nearest to evenly spaced times, as a player would show them."""

import json
import os
import struct
import subprocess
import sys
import time

import numpy as np
import pytest

from media.files import damaged, ffmpeg, playlists, run_probe

BITS = 12
H264 = "-c:v libx264 -preset veryfast -pix_fmt yuv420p"


@pytest.fixture
def read_all(build, tmp_path):
    """Gives for the bytes of each file its facts and frames, or its error."""

    def parse(line, pixels):
        if not line.startswith("{"):
            return line
        facts = json.loads(line)
        return facts, np.frombuffer(pixels, np.uint8).reshape(
            -1, facts["height"], facts["width"], 3
        )

    def read_all(files, count, seconds=100, environment=None):
        program = build / "tests/probe_video"
        results = run_probe(program, tmp_path, [count, seconds], files, environment)
        return [parse(*result) for result in results]

    return read_all


@pytest.fixture
def read(read_all):
    def read(data, count):
        (result,) = read_all([data], count)
        assert not isinstance(result, str), result
        return result

    return read


@pytest.fixture
def film(tmp_path):
    """Encodes frames that show their own numbers, as bars of black and white."""

    def film(numbers, output, rate=10):
        bars = (np.array(numbers)[:, None] >> np.arange(BITS) & 1).astype(np.uint8) * 255
        frames = bars.repeat(8, axis=1)[:, None].repeat(32, axis=1)
        source = f"-f rawvideo -pix_fmt gray -s {8 * BITS}x32 -r {rate} -i -"
        return ffmpeg(tmp_path, f"{source} {output}", frames.tobytes())

    return film


def numbers_of(frames):
    _, height, width, _ = frames.shape
    middles = ((np.arange(BITS) + 0.5) * width / BITS).astype(int)
    return ((frames[:, height // 2, middles, 1] > 128) @ (1 << np.arange(BITS))).tolist()


def evenly(frames, count):
    return np.linspace(0, frames - 1, count).round().astype(int).tolist()


@pytest.mark.parametrize(
    "output",
    [
        f"{H264} index-last.mp4",
        f"{H264} -movflags frag_keyframe+empty_moov -g 10 -f mp4 -",
        f"{H264} -output_ts_offset 1000 late.mkv",
        "-c:v libvpx -live 1 -f webm -",
        "-c:v libvpx-vp9 -pix_fmt yuv420p10le -vf scale=97:33 odd.webm",
        "-c:v libx265 -preset ultrafast -x265-params log-level=0 -pix_fmt yuv420p10le deep.mov",
    ],
)
def test_frames_at_a_constant_rate_are_evenly_spaced(read, film, output):
    facts, frames = read(film(range(50), output, rate="30000/1001"), 38)
    assert (facts["frames"], facts["has_sound"]) == (50, False)
    assert (facts["width"], facts["height"]) == ((97, 33) if "odd" in output else (96, 32))
    assert facts["seconds"] == pytest.approx(50 * 1.001 / 30, abs=0.002)
    assert numbers_of(frames) == evenly(50, 38)


@pytest.mark.parametrize(("total", "count"), [(1, 4), (3, 8), (9, 1), (2500, 768), (2500, 2048)])
def test_any_count_can_be_asked_of_any_video(read, film, total, count):
    facts, frames = read(film(range(total), f"{H264} a.mkv", rate=60), count)
    assert facts["frames"] == total
    assert facts["seconds"] == pytest.approx(total / 60, abs=0.002)
    assert numbers_of(frames) == evenly(total, count)


def test_frames_at_a_variable_rate_are_chosen_by_time(read, film):
    _, frames = read(film(range(20), f"-vf setpts=N*N -vsync passthrough {H264} a.mkv"), 12)
    distances = np.abs(np.arange(20) ** 2 - np.linspace(0, 19**2, 12)[:, None])
    assert numbers_of(frames) == distances.argmin(axis=1).tolist()


def test_an_edit_list_hides_frames(read, film, tmp_path):
    film(range(40), f"{H264} whole.mp4")
    facts, frames = read(ffmpeg(tmp_path, "-ss 1.3 -i whole.mp4 -c copy cut.mp4"), 27)
    assert (facts["frames"], facts["seconds"]) == (27, 2.7)
    assert numbers_of(frames) == list(range(13, 40))


def with_matrix(mp4, a, b, c, d):
    at = mp4.rindex(b"tkhd") + 44
    return mp4[:at] + struct.pack(">5i", a << 16, b << 16, 0, c << 16, d << 16) + mp4[at + 20 :]


def test_frames_are_turned_upright(read_all, tmp_path):
    mp4 = ffmpeg(tmp_path, f"-f lavfi -i testsrc=s=64x48:d=0.1 {H264} a.mp4")
    turns = {
        (1, 0, 0, 1): lambda frame: frame,
        (0, 1, -1, 0): lambda frame: np.rot90(frame, -1),  # a phone that is held upright
        (-1, 0, 0, -1): lambda frame: np.rot90(frame, 2),
        (0, -1, 1, 0): np.rot90,
        (-1, 0, 0, 1): np.fliplr,
        (0, 1, 1, 0): lambda frame: frame.swapaxes(0, 1),
    }
    results = read_all([with_matrix(mp4, *matrix) for matrix in turns], 1)
    for turn, (_, frames) in zip(turns.values(), results, strict=True):
        np.testing.assert_array_equal(frames[0], turn(results[0][1][0]))


def test_pixels_become_square(read, film):
    facts, frames = read(film(range(5), f"-vf setsar=4/3 {H264} a.mp4"), 5)
    assert (facts["width"], facts["height"]) == (128, 32)
    assert numbers_of(frames) == list(range(5))


@pytest.mark.parametrize("how", ["bt709:out_range=tv -colorspace bt709", "bt601:out_range=pc"])
def test_colours_follow_the_matrix_and_the_range(read, tmp_path, how):
    source = "-f lavfi -i color=0xc83c28:s=32x32:d=0.1,format=rgb24"
    tag = "-color_range pc" if how.endswith("pc") else ""
    data = ffmpeg(tmp_path, f"{source} -vf scale=out_color_matrix={how} {tag} {H264} -qp 0 a.mkv")
    assert np.abs(read(data, 1)[1].astype(int) - [0xC8, 0x3C, 0x28]).max() <= 2


def test_the_size_may_change_midway(read, film, tmp_path):
    first = film(range(10), f"{H264} -bf 0 -f h264 -")
    second = film(range(10, 20), f"-vf scale=192:64 {H264} -bf 0 -f h264 -")
    mp4 = ffmpeg(tmp_path, "-r 10 -f h264 -i - -c copy a.mp4", first + second)
    assert numbers_of(read(mp4, 8)[1]) == evenly(20, 8)
    turned = read(with_matrix(mp4, 0, 1, -1, 0), 8)[1]
    assert numbers_of(np.rot90(turned, axes=(1, 2))) == evenly(20, 8)


def test_sound_is_noticed_and_does_not_lengthen_the_video(read, film):
    facts, frames = read(film(range(10), f"-f lavfi -i sine=d=3 -map 1 -map 0 {H264} a.mp4"), 4)
    assert (facts["has_sound"], facts["seconds"]) == (True, 1)
    assert numbers_of(frames) == [0, 3, 6, 9]


def test_a_file_that_lacks_a_part_is_refused(read_all, film):
    live = film(range(200), "-c:v libvpx -live 1 -f webm -")
    mp4 = film(range(200), f"{H264} -movflags faststart a.mp4")
    before, _, after = film(range(10), "-c:v png a.mov").rpartition(b"\x89PNG")
    results = read_all([live[: len(live) // 2], mp4[:-500], before + b"lost" + after], 6)
    damage = "invalid: the file is damaged: a part of it does not decode"
    assert results == ["invalid: the file is cut short"] * 2 + [damage]


def test_a_last_frame_that_lingers_has_its_share(read, film):
    data = bytearray(film(range(10), "-c:v png -use_editlist 0 a.mov"))
    table = data.index(b"stts") + 8
    _, _, ticks = struct.unpack_from(">III", data, table)
    data[table : table + 12] = struct.pack(">IIIII", 2, 9, ticks, 1, 21 * ticks)
    for box in (b"moov", b"trak", b"mdia", b"minf", b"stbl", b"stts"):
        at = data.index(box) - 4
        struct.pack_into(">I", data, at, struct.unpack_from(">I", data, at)[0] + 8)
    struct.pack_into(">I", data, data.index(b"mdhd") + 20, 30 * ticks)
    facts, frames = read(bytes(data), 6)
    assert (facts["seconds"], numbers_of(frames)) == (pytest.approx(3), [0, 6, 9, 9, 9, 9])


def test_bad_files_are_refused_with_the_cause(read_all, film, tmp_path):
    mp4 = film(range(3), f"{H264} a.mp4")
    cover = "-f lavfi -i sine=d=1 -map 0 -map 1 -c:v png -disposition:v attached_pic a.m4a"
    png = film(range(3), "-c:v png a.mov")
    cases = [
        (b"", "invalid: the file is empty"),
        (b"<html>Not found</html>", "invalid: the file is damaged, or is not MP4"),
        (mp4[: mp4.index(b"moov")], "invalid: the file is damaged"),
        (png.replace(b"\x89PNG", b"lost"), "invalid: the "),
        (film([0], cover), "invalid: the file has no video track"),
        (film(range(3), "a.gif"), "unsupported: the file is not MP4"),
        (film(range(8), "-c:v png a.mkv", rate="1/3600"), "too large: the video is longer than 6"),
        (film([0], "-vf scale=16400:2,setsar=1 -c:v png a.mov"), "too large: frames of 16400 x 2"),
    ]
    for (_, cause), result in zip(cases, read_all([data for data, _ in cases], 2), strict=True):
        assert str(result).startswith(cause)


def test_a_playlist_opens_no_other_file(read_all, film, tmp_path):
    film(range(3), f"{H264} private.ts")
    for result in read_all(playlists(tmp_path / "private.ts"), 1):
        assert isinstance(result, str) and "is not MP4" in result


def test_a_huge_frame_is_refused_wherever_it_is(read_all, film, tmp_path):
    small = film(range(200), f"{H264} -bf 0 -f h264 -")
    huge = ffmpeg(tmp_path, "-f lavfi -i color=s=8192x4624:d=0.04 -preset ultrafast -f h264 -")
    streams = [huge, small + huge + small]
    files = [ffmpeg(tmp_path, "-r 10 -f h264 -i - -c copy a.mp4", data) for data in streams]
    assert read_all(files, 4) == ["too large: a frame has over 37748736 pixels"] * 2


def test_an_index_that_claims_millions_of_frames_takes_little_memory(build, film, tmp_path):
    file, count = bytearray(film(range(3), f"{H264} a.mp4")), 44_000_000
    struct.pack_into(">II", file, file.index(b"stsz") + 8, 1, count)
    struct.pack_into(">I", file, file.index(b"stts") + 12, count)
    struct.pack_into(">I", file, file.index(b"stsc") + 16, count)
    (tmp_path / "large.mp4").write_bytes(file)

    # A child's peak starts at its parent's size, so a small parent measures it.
    measure = "import resource as r, subprocess, sys; subprocess.run(sys.argv[1:], check=True)\n"
    measure += "print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)"
    probe = [build / "tests/probe_video", "2", "100", tmp_path / "large.mp4"]
    output = subprocess.check_output([sys.executable, "-c", measure, *probe], text=True)
    answer, peak_kib = output.splitlines()
    assert answer.startswith("invalid") and int(peak_kib) < 512 << 10


def test_damaged_files_end_quietly(read_all, film):
    outputs = [f"{H264} -movflags faststart a.mp4", "-c:v libvpx a.webm"]
    files = [copy for output in outputs for copy in damaged(film(range(99), output), 6)]
    for result in read_all(files, 4):
        if isinstance(result, str):
            assert result.startswith(("invalid: ", "unsupported: ", "too large: "))


def test_a_missing_program_is_named(read_all):
    (result,) = read_all([b"video"], 1, environment={"PATH": "/nowhere"})
    assert result.startswith("unsupported: ") and "install ffmpeg" in result


@pytest.mark.parametrize("program", ["ffprobe", "ffmpeg"])
def test_cancelling_ends_a_stuck_child(read_all, film, tmp_path, program):
    data = film(range(3), f"{H264} a.mp4")
    (tmp_path / program).write_text("#!/bin/sh\nexec sleep 60\n")
    (tmp_path / program).chmod(0o755)
    environment = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    start = time.monotonic()
    assert read_all([data], 2, 0.5, environment) == ["unavailable: decoding was cancelled"]
    assert time.monotonic() - start < 10
