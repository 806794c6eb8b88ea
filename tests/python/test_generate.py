"""LLM.generate and LLM.chat, against transformers, PEFT and the server."""

import dataclasses
import io
import json
import math
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import torch
import transformers
from tqdm import tqdm

import adapters
import tiny
from samewise import LLM, LoRARequest, RequestError, SamplingParams, StructuredOutputsParams

PROMPTS = ["the quick brown fox", "over the lazy dog", "while user and assistant talk"]
CHAT = [{"role": "user", "content": "the fox"}]
GREEDY = SamplingParams(temperature=0, max_tokens=8, logprobs=3, prompt_logprobs=2, ignore_eos=True)
SEEDED = SamplingParams(seed=5, top_p=0.9, logprobs=0)


@pytest.fixture(scope="module")
def tokenizer(chat_model):
    return transformers.AutoTokenizer.from_pretrained(chat_model)


def assert_follows(output, reference):
    (sample,) = output.outputs
    ids = output.prompt_token_ids + sample.token_ids
    rows = adapters.logprobs_of(reference, ids)
    rankings = [*output.prompt_logprobs[1:], *sample.logprobs]
    assert output.prompt_logprobs[0] is None
    assert sample.token_ids == rows[len(output.prompt_token_ids) - 1 : -1].argmax(-1).tolist()

    for place, (token, ranking) in enumerate(zip(ids[1:], rankings, strict=True)):
        row, count = rows[place], 2 if place + 1 < len(output.prompt_token_ids) else 3
        assert list(ranking)[0] == token
        assert set(ranking) == {token, *row.topk(count).indices.tolist()}
        for other, entry in ranking.items():
            assert entry.logprob == pytest.approx(row[other].item(), abs=adapters.TOLERANCE)
            assert entry.rank == (row >= row[other]).sum()
    chosen = zip(sample.token_ids, sample.logprobs, strict=True)
    assert sample.cumulative_logprob == sum(ranking[token].logprob for token, ranking in chosen)


def test_outputs_are_those_of_transformers_in_order(llm, chat_model, tokenizer):
    outputs = llm.generate(PROMPTS, GREEDY)
    assert len({output.request_id for output in outputs}) == 3
    for prompt, output in zip(PROMPTS, outputs, strict=True):
        (sample,) = output.outputs
        assert (output.prompt, output.prompt_token_ids) == (prompt, tokenizer.encode(prompt))
        assert sample.text == tokenizer.decode(sample.token_ids, skip_special_tokens=True)
        assert output.finished and sample.finish_reason == "length"
        assert_follows(output, tiny.load(chat_model))


def test_samples_have_the_servers_bits(chat_model, server):
    settings = {"n": 3, "seed": 2, "temperature": 0.8, "top_k": 50, "min_p": 0.01, "logprobs": 0}
    settings |= {"frequency_penalty": 0.3, "logit_bias": {7: 2.0}, "stop": ["e"], "min_tokens": 2}
    with LLM(chat_model, threads=1, block_size=16, enable_prefix_caching=False) as llm:
        (output,) = llm.generate(PROMPTS[0], SamplingParams(**settings))
    choices = server.post("/v1/completions", {"prompt": PROMPTS[0], **settings})["choices"]
    for sample, choice in zip(output.outputs, choices, strict=True):
        for key in "index", "text", "finish_reason", "stop_reason":
            assert getattr(sample, key) == choice[key]
        assert sample.cumulative_logprob == sum(choice["logprobs"]["token_logprobs"])


def test_every_form_of_a_prompt_gives_one_answer(llm, tokenizer):
    ids = tokenizer.encode(PROMPTS[0])
    forms = [PROMPTS[0], {"prompt": PROMPTS[0]}, ids, {"prompt_token_ids": ids}]
    forms += [{"prompt_token_ids": np.array(ids)}, {"prompt_token_ids": torch.tensor(ids)}]
    outputs = [*llm.generate(forms, SEEDED), *(llm.generate(form, SEEDED)[0] for form in forms)]
    assert [output.outputs for output in outputs] == [outputs[0].outputs] * 12
    assert [output.prompt for output in outputs[:4]] == [PROMPTS[0]] * 2 + [None] * 2
    assert llm.generate([]) == llm.chat([]) == []


def test_each_prompt_may_have_its_own_params(llm):
    each = [dataclasses.replace(GREEDY, max_tokens=count) for count in (9, 1, 4)]
    outputs = llm.generate(PROMPTS, each, priority=np.array([2, 0, 1]))
    assert [len(output.outputs[0].token_ids) for output in outputs] == [9, 1, 4]
    with pytest.raises(ValueError, match="3 prompts, but sampling_params has 2"):
        llm.generate(PROMPTS, each[:2])


def test_an_answer_is_cut_to_the_context(llm):
    for limit in None, 10**6:
        (output,) = llm.generate([5] * 1000, SamplingParams(max_tokens=limit, ignore_eos=True))
        assert len(output.outputs[0].token_ids) == tiny.CONTEXT - 1000


def test_a_long_prompt_can_be_truncated(llm):
    for settings in {"truncate_prompt_tokens": 4}, {"truncation": True, "max_length": 4}:
        (output,) = llm.generate(list(range(9)), tokenization_kwargs=settings)
        assert output.prompt_token_ids == [5, 6, 7, 8]


def test_the_models_defaults_count_only_without_params(chat_model, tmp_path):
    folder = shutil.copytree(chat_model, tmp_path / "model")
    tiny.edit_json(folder / "generation_config.json", top_k=1, max_new_tokens=5, eos_token_id=0)
    with LLM(folder) as llm:
        assert llm.get_default_sampling_params() == SamplingParams(top_k=1, max_tokens=5)
        greedy = llm.generate(PROMPTS[0], GREEDY)[0].outputs[0].token_ids
        assert llm.generate(PROMPTS[0])[0].outputs[0].token_ids == greedy[:5]
        sampled = llm.generate(PROMPTS[0], SamplingParams(seed=0, ignore_eos=True))[0].outputs[0]
        assert len(sampled.token_ids) == 16 and sampled.token_ids[:8] != greedy


def test_a_banned_token_has_minus_infinity(chat_model):
    params = SamplingParams(logprobs=2, allowed_token_ids=[9], max_tokens=1, detokenize=False)
    with LLM(chat_model, logprobs_mode="processed_logprobs") as llm:
        (sample,) = llm.generate("the", params)[0].outputs
    assert [entry.logprob for entry in sample.logprobs[0].values()] == [0, -math.inf]
    assert sample.text == "" and sample.logprobs[0][9].decoded_token is None


def test_structured_outputs(llm):
    forms = [{"choice": ["fox", "dog"]}, {"regex": "[0-9]{3}"}, {"json": {"type": "boolean"}}]
    each = [SamplingParams(structured_outputs=StructuredOutputsParams(**form)) for form in forms]
    choice, digits, truth = (output.outputs[0].text for output in llm.generate(PROMPTS, each))
    assert choice in ("fox", "dog") and re.fullmatch("[0-9]{3}", digits)
    assert isinstance(json.loads(truth), bool)


def test_a_chat_is_rendered_as_by_transformers(llm, chat_model, tokenizer):
    longer = [*CHAT, {"role": "assistant", "content": "the"}, *CHAT]
    for messages, output in zip([CHAT, longer], llm.chat([CHAT, longer], GREEDY), strict=True):
        text = tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
        assert output.prompt == text
        assert output.prompt_token_ids == tokenizer.encode(text, add_special_tokens=False)
        assert_follows(output, tiny.load(chat_model))
    (continued,) = llm.chat(longer[:2], continue_final_message=True)
    assert continued.prompt.endswith("assistant: the")
    with pytest.raises(ValueError, match="list of messages"):
        llm.chat(CHAT[0])


def test_a_chats_tools_and_thoughts_stay_text(llm):
    tool = {"type": "function", "function": {"name": "bark", "strict": True}}
    answer = "<think>a</think>b"
    (output,) = llm.chat(
        CHAT,
        SamplingParams(structured_outputs=StructuredOutputsParams(choice=[answer]), max_tokens=40),
        tools=[tool],
        chat_template="{{ tools[0].function.name }} {{ mood }} {{ messages[0].content[0].text }}"
        "{# <think></think> #}",
        chat_template_kwargs={"mood": "glad"},
        chat_template_content_format="openai",
    )
    assert (output.prompt, output.outputs[0].text) == ("bark glad the fox", answer)


def test_adapters_mix_in_one_call(llm, chat_model, tmp_path):
    folders = [adapters.save(tmp_path / str(seed), chat_model, seed=seed) for seed in (1, 2)]
    requests = [LoRARequest("same", 1, folders[0]), None, LoRARequest("same", 2, str(folders[1]))]
    outputs = llm.generate(PROMPTS, GREEDY, lora_request=requests)
    references = [adapters.load(folder, chat_model) for folder in folders]
    references.insert(1, tiny.load(chat_model))
    for output, reference, request in zip(outputs, references, requests, strict=True):
        assert_follows(output, reference)
        assert output.lora_request == request

    with pytest.raises(ValueError, match="lora_int_id 1 stands for"):
        llm.generate("the", lora_request=LoRARequest("same", 1, folders[1]))
    replacement = LoRARequest("new", 1, folders[1], load_inplace=True)
    assert_follows(llm.chat(CHAT, GREEDY, lora_request=replacement)[0], references[2])
    with pytest.raises(RequestError, match="adapter_config.json"):
        llm.generate("the", lora_request=LoRARequest("bad", 3, tmp_path))


def test_adapters_that_take_turns_under_one_id(llm, chat_model, tmp_path):
    folders = [adapters.save(tmp_path / str(seed), chat_model, seed=seed) for seed in (1, 2, 1)]
    requests = [LoRARequest("turns", 9, folder, load_inplace=True) for folder in folders]
    outputs = llm.generate(PROMPTS, GREEDY, lora_request=requests)
    for output, folder in zip(outputs, folders, strict=True):
        assert_follows(output, adapters.load(folder, chat_model))


@pytest.mark.parametrize(
    "arguments, cause",
    [
        ({"sampling_params": {"temperature": 0}}, "expected SamplingParams, not dict"),
        ({"sampling_params": {}}, "expected SamplingParams, not dict"),
        ({"lora_request": "a"}, "expected LoRARequest, not str"),
        ({"tokenization_kwargs": {"truncation": "only_second"}}, "only_second"),
        ({"tokenization_kwargs": {"truncation": True, "truncate_prompt_tokens": 3}}, "not both"),
    ],
)
def test_an_argument_of_the_wrong_kind_is_named(llm, arguments, cause):
    with pytest.raises(ValueError, match=cause):
        llm.generate("the", **arguments)


def test_params_hold_lists_and_take_an_infinite_bias(llm):
    (plain,) = llm.generate("the", SamplingParams(temperature=0, max_tokens=1, logprobs=2))
    first, second = plain.outputs[0].logprobs[0]
    params = SamplingParams(temperature=0, logit_bias={first: -math.inf}, stop=np.array(["zzz"]))
    params.stop_token_ids.append(second)
    assert llm.generate("the", params)[0].outputs[0].token_ids == [second]


def test_a_template_that_is_assigned_to_the_tokenizer(chat_model, tokenizer):
    with LLM(chat_model) as llm:
        ours = llm.get_tokenizer()
        assert ours.chat_template == tokenizer.chat_template
        ours.chat_template = "X{{ messages[0].content }}"
        assert ours.apply_chat_template(CHAT, tokenize=False, return_tensors="pt") == "Xthe fox"
        assert llm.chat(CHAT)[0].prompt == "Xthe fox"


@pytest.mark.parametrize(
    "prompt, settings, cause",
    [
        ("", {"max_tokens": 0}, "`max_tokens` must be at least 1"),
        ("the " * 2000, {}, "maximum context length is 1024"),
        ("the", {"top_p": 0}, "`top_p` must be above 0"),
        ("the", {"temperature": math.nan}, "`temperature`: Out of range float"),
        ("the", {"stop": "a", "detokenize": False}, "need detokenize"),
        ([tiny.VOCAB], {}, "out of vocabulary"),
        (["a", "b"], {}, "has no token id at index 0"),
        (None, {}, "`prompt` must be a string"),
        (b"the", {}, "type bytes"),
        ("\ud800", {}, "Unicode"),
        ({"prompt_embeds": [1.0]}, {}, "'prompt_embeds' is not supported"),
        ({"prompt": "a", "multi_modal_data": {"audio": np.ones(9)}}, {}, "not supported by this"),
        ("the", {"structured_outputs": {"regex": "a"}}, "expected StructuredOutputsParams"),
    ],
    ids=range(13),
)
def test_a_bad_prompt_is_named_and_cancels_the_others(llm, prompt, settings, cause):
    endless = SamplingParams(n=100, max_tokens=None, ignore_eos=True)
    with pytest.raises(RequestError, match=f"At index 1: .*{re.escape(cause)}") as caught:
        llm.generate(["the", prompt], [endless, SamplingParams(**settings)])
    assert (caught.value.index, caught.value.status) == (1, 400)


def test_a_late_failure_keeps_what_was_done(chat_model):
    stuck = SamplingParams(allowed_token_ids=[2], stop_token_ids=[2], min_tokens=2)
    with LLM(chat_model, max_num_seqs=1) as llm, pytest.raises(RequestError) as caught:
        llm.generate(PROMPTS[:2], [GREEDY, stuck])
    first, second = caught.value.outputs
    assert "No token is left" in str(caught.value) and first.finished and second is None


def test_threads_share_a_model(llm):
    alone = [llm.generate(prompt, SEEDED)[0].outputs for prompt in PROMPTS]
    with ThreadPoolExecutor(6) as threads:
        results = threads.map(lambda _: llm.generate(PROMPTS, SEEDED, use_tqdm=False), range(12))
    assert [[output.outputs for output in outputs] for outputs in results] == [alone] * 12


def test_the_progress_bar(llm, capsys):
    llm.generate(PROMPTS, use_tqdm=False)
    assert capsys.readouterr().err == ""
    llm.generate(PROMPTS)
    assert re.search(r"3/3 .*tokens/s: \d+ in, \d+ out", capsys.readouterr().err)
    own = io.StringIO()
    llm.generate(PROMPTS, use_tqdm=partial(tqdm, file=own))
    assert "3/3" in own.getvalue()


def test_the_cache_and_the_metrics(chat_model):
    with LLM(chat_model, served_model_name='a "b"', speculative_config={"method": "ngram"}) as llm:
        cached = [llm.generate([5] * 70, SEEDED)[0].num_cached_tokens for _ in range(2)]
        assert llm.reset_prefix_cache()
        assert [*cached, llm.generate([5] * 70)[0].num_cached_tokens] == [0, 64, 0]
        metrics = {metric.name: metric for metric in llm.get_metrics()}
    assert metrics["vllm:prompt_tokens"].value == 210
    assert metrics["vllm:prompt_tokens"].labels == {"engine": "0", "model_name": 'a "b"'}
    lengths = metrics["vllm:request_prompt_tokens"]
    assert (lengths.count, lengths.sum) == (3, 210)
    assert (lengths.buckets["50.0"], lengths.buckets["100.0"]) == (0, 3)
    assert len(metrics["vllm:spec_decode_num_accepted_tokens_per_pos"].values) > 1


def test_the_tokenizer_is_that_of_transformers(llm, tokenizer):
    ours, text = llm.get_tokenizer(), "the fox</s> é"
    assert (len(ours), ours.get_vocab()) == (len(tokenizer), tokenizer.get_vocab())
    for name in "bos_token", "eos_token", "eos_token_id", "pad_token_id", "unk_token", "vocab_size":
        assert getattr(ours, name) == getattr(tokenizer, name)
    ids = tokenizer.encode(text)
    for method, *arguments in [
        ("encode", text),
        ("tokenize", text),
        ("decode", ids),
        ("batch_decode", [ids, ids[:2]]),
        ("convert_ids_to_tokens", ids),
        ("convert_tokens_to_ids", "</s>"),
    ]:
        assert getattr(ours, method)(*arguments) == getattr(tokenizer, method)(*arguments)
    for texts in text, PROMPTS:
        assert ours(texts).input_ids == tokenizer(texts).input_ids
        assert ours(texts).attention_mask == tokenizer(texts).attention_mask
    assert ours.decode(np.array(ids), True) == tokenizer.decode(ids, skip_special_tokens=True)
    for messages in CHAT, [CHAT, CHAT]:
        for tokenize in True, False:
            settings = {"tokenize": tokenize, "return_dict": False}
            theirs = tokenizer.apply_chat_template(messages, **settings)
            assert ours.apply_chat_template(messages, **settings) == theirs
    with pytest.raises(ValueError, match="truncation"):
        ours.apply_chat_template(CHAT, truncation=True, max_length=3)
