"""Every fuzz target passes its seeds, and the inputs that once made it fail."""

import os
import subprocess

import pytest

from fuzz.targets import TARGETS, write_inputs


@pytest.mark.parametrize("name", TARGETS)
def test_a_target_passes_its_inputs(build, tmp_path, name):
    environment = os.environ | write_inputs(name, tmp_path) | {"FUZZ_VERBOSE": "1"}
    inputs = sorted((tmp_path / "inputs").iterdir())
    command = [build / "tests" / f"fuzz_{name}", *inputs]
    done = subprocess.run(command, env=environment, capture_output=True, timeout=120)
    log = done.stderr.decode(errors="replace")
    assert done.returncode == 0, log[log.rfind("Running: ") :]

    # A seed that is refused at once leads the fuzzer nowhere.
    seeds = [run for run in log.split("Running: ") if "/seed-" in run]
    assert sum("refused: " not in run for run in seeds) > len(seeds) / 2, log
