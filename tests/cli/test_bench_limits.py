"""`samewise bench limits`."""

import json
import os
import subprocess

import pytest


def limits(build, *flags, **env):
    command = [build / "samewise", "bench", "limits", "--seconds=0", *flags]
    return subprocess.run(command, env={**os.environ, **env}, capture_output=True, text=True)


@pytest.mark.unsanitized
def test_reports_the_four_limits(build):
    figures = json.loads(limits(build, "--json", "--threads=1").stdout)
    assert figures["threads"] == 1
    for name in ("memory_gb_per_second", "float32_gflops", "bfloat16_gflops", "int8_gops"):
        assert figures[name] > 0


def test_an_unknown_tier_is_refused_with_the_known_ones(build):
    done = limits(build, SAMEWISE_KERNELS="mmx")
    assert done.returncode == 1
    assert "'mmx', but this CPU runs only portable" in done.stderr
