"""Models that are loaded into the tests' own process."""

import pytest


@pytest.fixture(scope="module")
def llm(chat_model):
    from samewise import LLM  # which is on the path only once the options are read

    with LLM(chat_model, enable_lora=True, dtype="float32") as loaded:
        yield loaded
