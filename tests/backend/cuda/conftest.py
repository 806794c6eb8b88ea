"""These tests run on the emulator, or with --gpu on a real one."""

import os

import pytest

VISIBLE_DEVICES = os.environ.get("CUDA_VISIBLE_DEVICES")  # before tests/conftest.py hides them


@pytest.fixture(scope="module", autouse=True)
def gpu(request, build, no_gpu):
    """Lets every process that a module starts find a GPU."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("torch.cuda.is_available", lambda: False)  # the references stay on the CPU
        if not request.config.getoption("--gpu"):
            patch.setenv("LD_LIBRARY_PATH", f"{build}/tests/emulator:{build}/tests/nccl")
        elif VISIBLE_DEVICES is None:
            patch.delenv("CUDA_VISIBLE_DEVICES")
        else:
            patch.setenv("CUDA_VISIBLE_DEVICES", VISIBLE_DEVICES)
        yield
