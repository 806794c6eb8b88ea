"""Options and fixtures that all the Python tests share."""

import sys
from pathlib import Path

import pytest

from serving import Server

ROOT = Path(__file__).parent.parent


def pytest_addoption(parser):
    parser.addoption("--build", type=Path, default=ROOT / "build", help="the CMake build folder")
    parser.addoption("--templates", type=Path, help="a folder of published *.jinja chat templates")
    parser.addoption("--schemas", type=Path, help="a folder of MaskBench's schemas, as *.jsonl")
    parser.addoption("--gpu", action="store_true", help="test CUDA on a real GPU")
    parser.addoption("--thorough", action="store_true", help="run many further cases")
    parser.addoption("--soak-minutes", type=float, default=0.25, help="how long the soak goes on")
    parser.addoption("--soak-seed", type=int, default=0, help="decides the soak's traffic")


def pytest_configure(config):
    sys.path.insert(0, str(config.getoption("--build").resolve() / "python"))


def pytest_collection_modifyitems(config, items):
    def is_wanted(item):
        if item.get_closest_marker("emulated" if config.getoption("--gpu") else "real_gpu"):
            return False
        return config.getoption("--thorough") or not item.get_closest_marker("thorough")

    config.hook.pytest_deselected(items=[item for item in items if not is_wanted(item)])
    items[:] = filter(is_wanted, items)


def pytest_terminal_summary(terminalreporter):
    """Prints what tests have given to `record_property`, whichever process ran them."""
    for report in terminalreporter.stats.get("passed", []):
        for _, note in report.user_properties:
            terminalreporter.write_line(note)


@pytest.fixture(scope="session", autouse=True)
def no_gpu():
    """Keeps `--device auto` on the CPU. Only tests/backend/cuda undoes this."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CUDA_VISIBLE_DEVICES", "")
        yield


@pytest.fixture(scope="session")
def build(request):
    """The build folder: it holds `samewise`, and the probe programs under tests/."""
    return request.config.getoption("--build").resolve()


@pytest.fixture(scope="session")
def chat_model(tmp_path_factory):
    """A tiny model's folder, with a tokenizer and a chat template. Copy it to change it."""
    import tiny

    return tiny.save_chat_model(tmp_path_factory.mktemp("chat-model"))


@pytest.fixture(scope="session")
def omni_model(tmp_path_factory):
    """A tiny model that takes images, sound and video. Copy it to change it."""
    import multimodal

    return multimodal.save_omni(tmp_path_factory.mktemp("omni-model"))


@pytest.fixture(scope="module")
def server(build, chat_model):
    flags = ["--enable-prompt-tokens-details", "--served-model-name", "tiny", "alias"]
    with Server(build, chat_model, *flags) as running:
        yield running


def hub_folder(model):
    from huggingface_hub import snapshot_download

    patterns = ["*.json", "model.safetensors", "merges.txt"]
    return Path(snapshot_download(model, allow_patterns=patterns, ignore_patterns="*/*"))


@pytest.fixture(scope="session")
def smollm2():
    return hub_folder("HuggingFaceTB/SmolLM2-135M-Instruct")


@pytest.fixture(scope="session")
def gpt2():
    return hub_folder("openai-community/gpt2")
