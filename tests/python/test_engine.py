"""LLMEngine and EngineArgs."""

import argparse
import dataclasses

import pytest

import adapters
from cluster.processes import eventually
from samewise import (
    LLM,
    EngineArgs,
    LLMEngine,
    LoRARequest,
    RequestOutputKind,
    SamplingParams,
)

PARAMS = SamplingParams(n=2, seed=3, max_tokens=300, logprobs=1, prompt_logprobs=1, ignore_eos=True)
ENDLESS = SamplingParams(n=100, max_tokens=None, ignore_eos=True)


@pytest.fixture(scope="module")
def engine(chat_model):
    with LLMEngine.from_engine_args(
        EngineArgs(chat_model, enable_lora=True, dtype="float32")
    ) as it:
        yield it


def run(engine):
    outputs = []
    while engine.has_unfinished_requests():
        outputs += engine.step()
    assert engine.step() == []
    return outputs


def test_every_kind_of_output_adds_up_to_that_of_generate(engine, llm):
    (whole,) = llm.generate("the fox", PARAMS)
    for kind in RequestOutputKind:
        engine.add_request(kind.name, "the fox", dataclasses.replace(PARAMS, output_kind=kind))
    assert engine.get_num_unfinished_requests() == 3
    outputs = run(engine)
    cumulative, deltas, (final,) = (
        [output for output in outputs if output.request_id == kind.name]
        for kind in RequestOutputKind
    )

    assert final.outputs == cumulative[-1].outputs == whole.outputs
    assert final.prompt_logprobs == deltas[0].prompt_logprobs == whole.prompt_logprobs
    for steps in cumulative, deltas:
        assert [output.finished for output in steps] == [False] * (len(steps) - 1) + [True]
    for output in cumulative:
        assert all(whole.outputs[one.index].text.startswith(one.text) for one in output.outputs)
    for sample in whole.outputs:
        parts = [one for output in deltas for one in output.outputs if one.index == sample.index]
        assert "".join(part.text for part in parts) == sample.text
        assert [token for part in parts for token in part.token_ids] == sample.token_ids
        assert [ranking for part in parts for ranking in part.logprobs] == sample.logprobs


def test_an_aborted_request_gives_nothing_more_and_frees_its_blocks(engine):
    engine.add_request("long", "the", ENDLESS)
    (begun,) = engine.step()
    assert not begun.finished
    with pytest.raises(ValueError, match="'long' has not finished"):
        engine.add_request("long", "the", PARAMS)

    engine.add_request("short", "the", SamplingParams())
    engine.abort_request(["long", "unknown"])
    engine.abort_request("long")
    assert {output.request_id for output in run(engine)} == {"short"}

    def usage():
        return next(one for one in engine.get_metrics() if one.name == "vllm:kv_cache_usage_perc")

    eventually(lambda: usage().value == 0)


def test_an_interrupted_step_fails_the_open_requests(engine, monkeypatch):
    def lose(event):
        if event:
            raise KeyboardInterrupt

    engine.add_request("long", "the", ENDLESS)
    engine.add_request("short", "the", SamplingParams(max_tokens=1))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(engine, "_note", lose)
        engine.step()
    outputs = engine.step()
    assert [(output.finished, output.error) for output in outputs] == [
        (True, "a step was interrupted")
    ] * 2
    engine.add_request("long", "the", SamplingParams())
    assert run(engine)[-1].error is None


def test_a_refused_request_is_not_open(engine):
    with pytest.raises(ValueError, match="`top_p`"):
        engine.add_request("a", "the", SamplingParams(top_p=3))
    with pytest.raises(TypeError, match="request_id must be a str"):
        engine.add_request(5, "the", PARAMS)
    assert not engine.has_unfinished_requests()


def test_adapters_come_and_go(engine, llm, chat_model, tmp_path):
    lora = LoRARequest("a", 7, adapters.save(tmp_path, chat_model))
    engine.add_request("a", "the", PARAMS, lora_request=lora)
    assert engine.list_loras() == {7}
    assert engine.remove_lora(7) and not engine.remove_lora(7) and not engine.list_loras()
    adapted, plain = llm.generate(["the"] * 2, PARAMS, lora_request=[lora, None])
    assert run(engine)[-1].outputs == adapted.outputs != plain.outputs


def test_arguments_from_a_command_line(chat_model):
    parser = EngineArgs.add_cli_args(argparse.ArgumentParser())
    words = ["--model", str(chat_model), "--max_model_len=20", "--no-enable-prefix-caching"]
    words += ["-tp", "1", "--max-num-batched-tokens=1k", "--cpu-offload-gb=0"]
    words += ["--trust-remote-code", "--override-generation-config", '{"top_k": 3}']
    arguments = EngineArgs.from_cli_args(parser.parse_args(words))
    assert arguments.enable_prefix_caching is False
    with LLM(**dataclasses.asdict(arguments)) as llm:
        assert llm.get_default_sampling_params().top_k == 3
        assert len(llm.generate([5], ENDLESS)[0].outputs[0].token_ids) == 19


@pytest.mark.parametrize("name", [field.name for field in dataclasses.fields(EngineArgs)][1:])
def test_every_argument_is_a_flag(name):
    """The error of a flag that is known comes from what follows it."""
    is_switch = EngineArgs.__annotations__[name] == bool | None
    with pytest.raises(ValueError, match="--no-such-flag|after the value of --hf-token"):
        LLM("/", **{name: is_switch or "1", "no_such_flag": 1})
