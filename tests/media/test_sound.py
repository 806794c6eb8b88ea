"""Sound files decode as soundfile and soxr have them, and give transformers' mel features."""

import io
import os
import struct
import time

import numpy as np
import pytest
import soundfile
import soxr

from media.files import damaged, ffmpeg, playlists, run_probe

RATE = 16000


@pytest.fixture
def decode(build, tmp_path):
    """Gives for the bytes of each file its floats, or its error."""

    def decode(*files, seconds=300, mode="samples", environment=None):
        program = build / "tests/probe_sound"
        results = run_probe(program, tmp_path, [mode, seconds], files, environment)
        return [np.frombuffer(out, np.float32) if line == "ok" else line for line, out in results]

    return decode


def noise(count, channels=1):
    return np.random.default_rng(count).uniform(-0.5, 0.5, (count, channels)).astype(np.float32)


def voice(count, rate=RATE):
    """A gliding pitch with overtones, in syllables, over a little breath."""
    seconds = np.arange(count) / rate
    phase = 2 * np.pi * np.cumsum(140 + 40 * np.sin(3 * seconds)) / rate
    overtones = sum(np.sin(k * phase) / k for k in range(1, 20))
    syllables = np.sin(9 * seconds + 1) ** 2
    return (0.2 * overtones * syllables + 0.002 * noise(count)[:, 0]).astype(np.float32)


def saved(samples, rate=RATE, container="WAV", encoding="FLOAT"):
    file = io.BytesIO()
    soundfile.write(file, samples, rate, encoding, format=container)
    return file.getvalue()


def loaded(data):
    """As librosa.load(sr=16000) has it."""
    samples, rate = soundfile.read(io.BytesIO(data), dtype="float32", always_2d=True)
    mono = np.ascontiguousarray(samples.T).mean(axis=0)
    if rate == RATE:
        return mono
    resampled = soxr.resample(mono, rate, RATE, "HQ")
    return np.pad(resampled, (0, -(-len(mono) * RATE // rate) - len(resampled)))


def assert_close(actual, expected, tolerance=0):
    assert not isinstance(actual, str), actual
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance)


def patched(data, offset, value):
    return data[:offset] + struct.pack("<I", value) + data[offset + 4 :]


def test_mono_at_the_wanted_rate_is_untouched(decode):
    encodings = "PCM_U8 PCM_16 PCM_24 PCM_32 FLOAT DOUBLE ULAW ALAW IMA_ADPCM MS_ADPCM GSM610"
    kinds = [("WAV", encoding) for encoding in encodings.split()]
    kinds += [("WAVEX", "PCM_24"), ("RF64", "PCM_16"), ("FLAC", "PCM_16"), ("FLAC", "PCM_24")]
    files = [saved(noise(20001), RATE, *kind) for kind in kinds]
    for data, samples in zip(files, decode(*files), strict=True):
        assert_close(samples, loaded(data))


def test_channels_are_averaged_and_then_resampled(decode):
    shapes = [(48000, 480, 2), (44100, 50001, 2), (8000, 30000, 1), (22050, 9999, 6), (RATE, 99, 3)]
    shapes += [(48000, 1, 1), (1000, 2000, 1), (768000, 99999, 1), (11025, 300, 64), (16001, 7, 2)]
    files = [saved(noise(count, channels), rate) for rate, count, channels in shapes]
    for data, samples in zip(files, decode(*files), strict=True):
        assert_close(samples, loaded(data), 1e-6)


def test_lossy_formats_match_soundfile(decode):
    stereo = np.stack([voice(48000, 48000), 0.1 * noise(48000)[:, 0]], axis=1)
    kinds = [("OGG", "VORBIS"), ("OGG", "OPUS"), ("MP3", "MPEG_LAYER_III")]
    files = [saved(stereo, 48000, *kind) for kind in kinds]
    for data, samples in zip(files, decode(*files), strict=True):
        assert_close(samples, loaded(data), 1e-5)


def test_streamed_files_need_no_length_in_their_headers(decode, tmp_path):
    wav = saved(noise(20000), encoding="PCM_16")
    sizes = [(0, 0), (36, 0), (2**32 - 1, 2**32 - 1), (2**31 - 1, 2**31 - 37), (2**32 - 1, 0)]
    files = [patched(patched(wav, 4, whole), 40, data) for whole, data in sizes]
    files += [ffmpeg(tmp_path, f"-i - -f {name} -", wav) for name in ["wav", "flac"]]
    for samples in decode(*files):
        assert_close(samples, loaded(wav))


def test_containers_of_ffmpeg_give_their_sound(decode, tmp_path):
    wav = saved(np.stack([voice(48000, 48000), np.zeros(48000)], axis=1), 48000, "WAV", "PCM_16")
    expected = loaded(wav)
    picture = "-f lavfi -i color=s=32x32:d=1"
    exact = ["-c:a alac a.m4a", f"{picture} -c:a pcm_s16le a.mov", "-c:a flac a.ogg"]
    for samples in decode(*[ffmpeg(tmp_path, f"-i - {how}", wav) for how in exact]):
        assert_close(samples, expected, 1e-6)

    lossy = ["a.m4a", f"{picture} a.mp4", "-c:a libopus -live 1 -f webm -"]
    for samples in decode(*[ffmpeg(tmp_path, f"-i - {how}", wav) for how in lossy]):
        assert len(expected) <= len(samples) < len(expected) + 400  # the codec's last frame
        assert np.std(samples[: len(expected)] - expected) < 0.1 * np.std(expected)


def test_bad_files_are_refused_with_the_cause(decode, tmp_path):
    wav = saved(noise(1000), encoding="PCM_16")
    flac = saved(noise(20000), RATE, "FLAC", "PCM_16")
    cases = [
        (b"", "invalid: the file is empty"),
        (b"<html>Not found</html>", "invalid: the file is damaged, or is not WAV, FLAC, MP3"),
        (wav[:30], "invalid: the WAV file has a damaged or incomplete header"),
        (flac[:9000] + bytes(99) + flac[9099:], "invalid: the sound is damaged"),
        (saved(noise(0)), "invalid: the sound has no samples"),
        (saved([0, np.nan]), "invalid: a sample is not a finite number"),
        (saved([0, -np.inf], 8000), "invalid: a sample is not a finite number"),
        (saved([0, 1e30]), "invalid: a sample is 1e+30"),
        (patched(wav, 24, 1), "invalid: the sample rate of 1 Hz"),
        (patched(wav, 24, 2**31 - 1), "invalid: the sample rate of 2147483647 Hz"),
        (ffmpeg(tmp_path, "-f lavfi -i color=d=0.1 a.mp4"), "invalid: the file has no sound track"),
    ]
    for (_, cause), result in zip(cases, decode(*[data for data, _ in cases]), strict=True):
        assert str(result).startswith(cause)


def test_a_file_that_lacks_a_part_is_refused(decode, tmp_path):
    wav = saved(voice(4 * RATE), encoding="PCM_16")
    m4a, opus = (
        ffmpeg(tmp_path, f"-i - {how}", wav) for how in ["-movflags faststart a.m4a", "a.opus"]
    )
    assert decode(wav[:-999], m4a[:-999]) == ["invalid: the file is cut short"] * 2
    for result in decode(*[data[:5000] + bytes(9000) + data[14000:] for data in (m4a, opus)]):
        assert result.startswith("invalid: the file is damaged")


@pytest.mark.parametrize("rate", [8000, 22050, 44100, 48000])
def test_mp3_and_ogg_are_refused_when_cut_and_only_then(decode, tmp_path, rate):
    files = []
    for channels in (1, 2):
        samples = noise(rate, channels)
        files += [saved(samples, rate, "MP3", "MPEG_LAYER_III")]
        files += [ffmpeg(tmp_path, "-i - -metadata title=a a.mp3", saved(samples, rate))]
    files += [ffmpeg(tmp_path, f"-i - a.{name}", saved(samples, rate)) for name in ("ogg", "opus")]
    for whole in decode(*files):
        assert not isinstance(whole, str), whole
    cut = [data[:end] for data in files for end in (len(data) // 2, -9)]
    assert [str(result) for result in decode(*cut)] == ["invalid: the file is cut short"] * len(cut)


def test_joined_and_tagged_files_are_read_whole(decode, tmp_path):
    wav = saved(voice(RATE), encoding="PCM_16")
    flac = ffmpeg(tmp_path, "-i - a.flac", wav)
    assert_close(decode(flac + b"TAG".ljust(128))[0], loaded(wav))
    for name in ("a.opus", "a.mp3"):
        (samples,) = decode(b"".join(ffmpeg(tmp_path, f"-i - {name}", wav) for _ in range(2)))
        assert 1.95 * RATE < len(samples) < 2.3 * RATE


def test_a_playlist_opens_no_other_file(decode, tmp_path):
    ffmpeg(tmp_path, "-f lavfi -i sine=d=1 private.aac")
    for result in decode(*playlists(tmp_path / "private.aac")):
        assert isinstance(result, str) and "is not WAV" in result


def test_the_limit_on_length_is_exact_with_or_without_a_header(decode, tmp_path):
    fits, over = (saved(noise(count), 44100, encoding="PCM_16") for count in [88200, 88201])
    streams = [
        ffmpeg(tmp_path, f"-i - -c:a flac -f {name} -", over) for name in ["flac", "matroska"]
    ]
    samples, *refused = decode(fits, over, *streams, seconds=2)
    assert len(samples) == 2 * RATE
    assert refused == ["too large: the sound is longer than 2 seconds"] * 3


def test_damaged_files_end_quietly(decode, tmp_path):
    kinds = [("WAV", "PCM_16"), ("WAV", "IMA_ADPCM"), ("FLAC", "PCM_16"), ("OGG", "OPUS")]
    files = [copy for kind in kinds for copy in damaged(saved(voice(9000), RATE, *kind), 18)]
    for how in ["a.mp3", "a.ogg", "-c:a libmp3lame a.wav", "-movflags faststart a.m4a", "a.webm"]:
        files += damaged(ffmpeg(tmp_path, f"-i - {how}", saved(voice(9000))), 4)
    for result in decode(*files):
        if isinstance(result, str):
            assert result.startswith(("invalid: ", "unsupported: ", "too large: "))
        else:
            assert len(result) > 0 and np.isfinite(result).all()


def test_only_some_formats_need_ffmpeg(decode):
    files = [saved(noise(999)), saved(noise(9999), RATE, "MP3", "MPEG_LAYER_III")]
    samples, refusal = decode(*files, environment={"PATH": "/nowhere"})
    assert len(samples) == 999
    assert refusal.startswith("unsupported: ") and "install ffmpeg" in refusal


def test_cancelling_ends_the_work_and_a_stuck_child(decode, tmp_path):
    cancelled = ["unavailable: decoding was cancelled"]
    assert decode(saved(noise(999)), mode="cancel", seconds=0) == cancelled

    (tmp_path / "ffmpeg").write_text("#!/bin/sh\nexec sleep 60\n")
    (tmp_path / "ffmpeg").chmod(0o755)
    environment = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    start = time.monotonic()
    assert decode(b"ID3", mode="cancel", seconds=0.2, environment=environment) == cancelled
    assert time.monotonic() - start < 10


def test_the_child_gets_no_secrets_and_its_last_line_is_reported(decode, tmp_path):
    script = 'echo first >&2; echo "[mp3 @ 0x1] key=$HF_TOKEN" >&2; exit 1'
    (tmp_path / "ffmpeg").write_text(f"#!/bin/sh\n{script}\n")
    (tmp_path / "ffmpeg").chmod(0o755)
    (result,) = decode(b"ID3", environment={"PATH": str(tmp_path), "HF_TOKEN": "secret"})
    assert result.endswith("(ffmpeg: key=)")


def tone(count):
    return (0.5 * np.sin(2 * np.pi * 440 * np.arange(count) / RATE)).astype(np.float32)


def click_at_the_end(count):
    """Its peak is in the frame after the last valid one, if `count` is a multiple of the hop."""
    return np.append(np.zeros(count - 1), 0.9).astype(np.float32)


def test_mel_features_match_whisper(decode):
    from transformers import WhisperFeatureExtractor

    extractor = WhisperFeatureExtractor(feature_size=128, chunk_length=300)
    sounds = [noise(count)[:, 0] for count in [1, 159, 161, 201, 300 * RATE - 77, 300 * RATE]]
    sounds += [voice(50001), tone(16033), np.zeros(999, np.float32), click_at_the_end(1600)]
    sounds += [1e-4 * voice(7777)]
    for sound, features in zip(sounds, decode(*map(saved, sounds), mode="mel"), strict=True):
        expected = extractor(
            sound, sampling_rate=RATE, padding="max_length", return_attention_mask=True
        )
        valid = expected["input_features"][0].T[expected["attention_mask"][0] == 1]
        assert_close(features.reshape(-1, 128), valid, 1e-4)
