"""The injector of faults, and a small model whose every file shows in its answers."""

import json
import shutil

import pytest

from reliability.faults import Faults


@pytest.fixture
def faults(build, tmp_path):
    return Faults(build, tmp_path)


@pytest.fixture
def model(chat_model, tmp_path):
    folder = shutil.copytree(chat_model, tmp_path / "model")
    (folder / "generation_config.json").write_text(json.dumps({"top_k": 3, "eos_token_id": 2}))
    return folder
