"""Makes and damages the files that the tests of sound and video read."""

import random
import subprocess


def ffmpeg(folder, arguments, data=None):
    """Runs ffmpeg in `folder`. Gives the file that the last argument names, or what it printed."""
    words = arguments.split()
    command = ["ffmpeg", "-v", "error", "-y", *words]
    done = subprocess.run(command, cwd=folder, input=data or b"", capture_output=True, timeout=60)
    assert done.returncode == 0, done.stderr
    return done.stdout if words[-1] == "-" else (folder / words[-1]).read_bytes()


def run_probe(program, folder, arguments, files, environment=None):
    """Gives for the bytes of each file the line that the probe printed, and what it wrote."""
    paths = [folder / f"{i}.bin" for i in range(len(files))]
    outputs = [path.with_suffix(".bin.out") for path in paths]
    for path, output, data in zip(paths, outputs, files, strict=True):
        path.write_bytes(data)
        output.write_bytes(b"")
    command = [program, *map(str, arguments), *paths]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, timeout=120)
    assert (done.returncode, done.stderr.decode()) == (0, "")
    lines = done.stdout.decode().splitlines()
    return [(line, output.read_bytes()) for line, output in zip(lines, outputs, strict=True)]


def damaged(data, count):
    """Copies of a file: cut short, or with bytes changed in its header or anywhere."""
    chance = random.Random(0)
    for i in range(count):
        copy = bytearray(data)
        if i % 3 == 0:
            del copy[chance.randrange(1, len(data) if i % 2 == 0 else 100) :]
        else:
            for _ in range(3 if i % 3 == 1 else 30):
                at = chance.randrange(100 if i % 3 == 1 else len(data))
                copy[at] = chance.choice([0, 255, chance.randrange(256)])
        yield bytes(copy)


def playlists(path):
    """Files that would have ffmpeg read the one at `path`, which is in its working folder."""
    hls = f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXT-X-MEDIA-SEQUENCE:0\n#EXTINF:1,\n{path}\n"
    return [f"ffconcat version 1.0\nfile {path.name}\n".encode(), f"{hls}#EXT-X-ENDLIST\n".encode()]
