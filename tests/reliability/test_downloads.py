"""However a download ends, it leaves no wrong file in the cache, and the next try finishes: ours,
or huggingface_hub's."""

import contextlib
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download, scan_cache_dir

from checkpoint.hub.test_download import COMMIT, MODEL, WEIGHTS, hub
from reliability.faults import ERROR, KILL, READ, SHORT, WRITE
from reliability.namespaces import small_disk
from reliability.trials import blaming

# ruff: noqa: F401, F811 (`hub` is a fixture)


def download_with(hub, faults, *members):
    env = {"HF_HOME": str(hub.home), "HF_ENDPOINT": hub.url, **faults.env}
    command = [hub.build / "tests/probe_hub", MODEL, *members]
    return subprocess.run(command, env=env, capture_output=True, text=True, timeout=60)


def finish_with_theirs(hub):
    for name, data in hub.needed().items():
        path = hf_hub_download(MODEL, name, cache_dir=hub.home / "hub", endpoint=hub.url)
        assert Path(path).read_bytes() == data


def assert_usable(hub, theirs_first, *members):
    cache = hub.home / "hub"
    for path in cache.glob("*/snapshots/*/*"):
        assert path.read_bytes() == hub.files[path.name]
    for path in cache.glob("*/refs/*"):
        assert path.read_text() == COMMIT

    if theirs_first:
        finish_with_theirs(hub)
    assert hub.download(*members) == hub.needed()
    assert hub.download(*members, HF_HUB_OFFLINE="1") == hub.needed()
    assert not scan_cache_dir(cache).warnings


@pytest.mark.parametrize(
    ("manner", "revision"),
    [
        pytest.param(ERROR, "main", id="full"),
        pytest.param(KILL, COMMIT, id="killed, by commit"),
        pytest.param(ERROR, COMMIT, id="full, by commit", marks=pytest.mark.thorough),
        pytest.param(KILL, "main", id="killed", marks=pytest.mark.thorough),
    ],
)
def test_whichever_write_fails(hub, faults, manner, revision, request):
    """By a commit, a snapshot is found without the reference that is written last."""
    hub.home /= "home"
    hub.files[WEIGHTS] = hub.files[WEIGHTS][:40_000]
    member = f"revision={revision}"
    faults.survey(WRITE, lambda: download_with(hub, faults, member), folder=hub.home)
    for turn, number in enumerate(faults.choose(10, request)):
        shutil.rmtree(hub.home)
        faults.strike(WRITE, number, manner, folder=hub.home, lasting=True)
        with blaming(faults):
            done = download_with(hub, faults, member)
            if not faults.victim:
                assert done.returncode == 0, done
            elif manner == KILL:
                assert done.returncode == -signal.SIGKILL
            else:
                assert done.returncode == 1 and "the disk is full" in done.stdout, done
            assert_usable(hub, turn % 2, member)


def test_short_writes(hub, faults):
    hub.files[WEIGHTS] = hub.files[WEIGHTS][:40_000]
    faults.strike(WRITE, 0, SHORT, folder=hub.home, lasting=True)
    assert download_with(hub, faults).returncode == 0
    assert hub.download(HF_HUB_OFFLINE="1") == hub.needed()


def test_whichever_read_of_the_cache_fails(hub, faults, request):
    """Another program has cached a part of the model, and an earlier run left some more."""
    hub.home /= "home"

    def prepare():
        shutil.rmtree(hub.home, ignore_errors=True)
        hub.leave_partial(hub.files[WEIGHTS][:7000])
        hf_hub_download(MODEL, "config.json", cache_dir=hub.home / "hub", endpoint=hub.url)

    prepare()
    faults.survey(READ, lambda: download_with(hub, faults), folder=hub.home)
    for number in faults.choose(6, request):
        prepare()
        faults.strike(READ, number, folder=hub.home)
        with blaming(faults):
            done = download_with(hub, faults)
            if done.returncode == 0:
                assert set(os.listdir(done.stdout.strip())) == set(hub.needed())
            else:
                assert done.returncode == 1 and os.path.basename(faults.victim) in done.stdout, done
            assert_usable(hub, False)


def assert_copies_are_usable(hub, folder):
    """Returns the range of the weights that our next try asked for."""
    left = hub.home
    for theirs_first in True, False:
        hub.home = shutil.copytree(left, folder / f"copy {theirs_first}", symlinks=True)
        assert_usable(hub, theirs_first)
    return hub.ranges_asked()[-1]


@pytest.mark.parametrize("when", ["at the start", "before the weights", "within the weights"])
def test_a_disk_that_really_fills(hub, when, tmp_path):
    def fill(but):
        with contextlib.suppress(OSError):
            filler.write_bytes(bytes(4 << 20))
        os.truncate(filler, filler.stat().st_size - but)

    with small_disk(tmp_path, "4M") as hub.home:
        filler = hub.home / "filler"
        if when == "within the weights":
            hub.corrupt = lambda data: fill(but=500_000) or data
        else:
            fill(but=0 if when == "at the start" else 500_000)
        ok, line = hub.resolve()
        assert not ok and "the disk is full" in line and "--download-dir" in line

        hub.corrupt = lambda data: data
        resumed = assert_copies_are_usable(hub, tmp_path)
        assert bool(resumed) == (when == "within the weights")


def test_a_connection_that_stays_cut(hub, tmp_path):
    hub.home /= "home"
    hub.cuts = [300_000] + [0] * 100
    ok, line = hub.resolve()
    assert not ok and f"{WEIGHTS}: lost the connection" in line

    hub.cuts = []
    assert assert_copies_are_usable(hub, tmp_path) == "bytes=300000-"
