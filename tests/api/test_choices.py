"""Several prompts and samples in one request, their streams, and what they share."""

import json
import random
import threading
import time
from contextlib import closing

import pytest

import tiny
from events import stream
from serving import Server

COMPLETIONS, CHAT = "/v1/completions", "/v1/chat/completions"
LONG = [5 + i % 300 for i in range(200)]


def test_a_choice_is_what_its_prompt_and_seed_give_alone(server):
    prompts = ["the quick", "fox " * 40, "a"]
    fields = {"logprobs": 2, "echo": True, "prompt_logprobs": 1, "repetition_penalty": 1.2}
    answer = server.post(COMPLETIONS, {"prompt": prompts, "n": 3, "seed": 7, **fields})
    alone = [
        server.post(COMPLETIONS, {"prompt": prompt, "seed": 7 + sample, **fields})
        for prompt in prompts
        for sample in range(3)
    ]
    assert answer["choices"] == [{**a["choices"][0], "index": i} for i, a in enumerate(alone)]
    assert len({choice["text"] for choice in answer["choices"]}) == 9

    assert answer["usage"]["prompt_tokens"] == sum(a["usage"]["prompt_tokens"] for a in alone[::3])
    assert answer["usage"]["completion_tokens"] == sum(
        a["usage"]["completion_tokens"] for a in alone
    )


def test_prompts_draw_apart_unless_they_are_given_a_seed(server):
    def texts(**fields):
        request = {"prompt": ["the"] * 4, "n": 2, "ignore_eos": True, **fields}
        return {choice["text"] for choice in server.post(COMPLETIONS, request)["choices"]}

    assert (len(texts()), len(texts(seed=1))) == (8, 2)


@pytest.mark.parametrize("caching", ["--enable-prefix-caching", "--no-enable-prefix-caching"])
def test_samples_compute_their_prompt_once(build, chat_model, caching):
    request = {"prompt": LONG, "n": 8, "max_tokens": 1}
    with Server(build, chat_model, caching, "--block-size=16") as server:
        assert server.post(COMPLETIONS, request)["usage"]["prompt_tokens_details"] is None
        assert server.metric("iteration_tokens_total_sum") == len(LONG) + 7 * (len(LONG) % 16)


def test_samples_keep_their_bits_when_they_are_preempted(build, chat_model, server):
    request = {"prompt": LONG, "n": 6, "seed": 1, "max_tokens": 150, "ignore_eos": True}
    request |= {
        "logprobs": 1,
        "echo": True,
        "frequency_penalty": 0.5,
        "top_p": 0.9,
        "bad_words": ["xy"],
    }
    flags = [
        "--max-model-len=400",
        "--kv-cache-memory-bytes=200K",
        "--max-num-seqs=4",
        "--max-num-batched-tokens=37",
    ]
    with Server(build, chat_model, *flags) as cramped:
        answer = cramped.post(COMPLETIONS, request)
        assert cramped.metric("num_preemptions_total") > 0
    assert answer["choices"] == server.post(COMPLETIONS, request)["choices"]


OPTIONS = {
    "n": [2, 3],
    "temperature": [0.3, 2],
    "top_p": [0.6],
    "min_tokens": [3, 9],
    "presence_penalty": [-2, 1],
    "allowed_token_ids": [[2, 88, 89, 90, 91, 164, 105, 126]],  # letters, and parts of characters
    "stop": [["xy", "wxw"], "\ufffd", ["e", "yy"]],
    "stop_token_ids": [[89], list(range(20))],
    "include_stop_str_in_output": [True],
    "skip_special_tokens": [False],
    "ignore_eos": [True],
    "echo": [True],
    "return_token_ids": [True],
    "truncate_prompt_tokens": [3],
}


def random_request(seed):
    chance = random.Random(seed)
    request = {
        name: chance.choice(values) for name, values in OPTIONS.items() if chance.random() < 0.5
    }
    request |= {"seed": seed, "max_tokens": chance.randint(9, 40)}
    if seed % 2:
        prompt = chance.choice(["the 访", ["a", "the lazy dog"], [[5, 164], [7]]])
        return COMPLETIONS, {**request, "prompt": prompt, "logprobs": chance.choice([None, 0, 3])}
    request["messages"] = [{"role": "assistant", "content": "Grüße"}]
    request["continue_final_message"] = chance.random() < 0.5
    return CHAT, request | chance.choice([{}, {"logprobs": True, "top_logprobs": 2}])


def join(whole, piece):
    """Adds a chunk's choice to those before it: texts and lists grow, and the rest is set once."""
    for key, value in piece.items():
        key = "message" if key == "delta" else key
        if isinstance(value, dict):
            join(whole.setdefault(key, {}), value)
        elif key in whole and key != "index" and value is not None:
            whole[key] += value
        elif value is not None:
            whole[key] = value


@pytest.mark.parametrize("first_seed", range(0, 300, 60))
def test_streamed_pieces_join_to_the_whole_answer(server, first_seed):
    for seed in range(first_seed, first_seed + 60):
        path, request = random_request(seed)
        answer = server.post(path, request)
        *chunks, last = stream(server, path, {**request, "stream_options": {"include_usage": True}})

        joined = [{} for _ in answer["choices"]]
        for chunk in chunks:
            (piece,) = chunk["choices"]
            assert "finish_reason" not in joined[piece["index"]]
            join(joined[piece["index"]], piece)
        whole = [{} for _ in joined]
        for choice in answer["choices"]:
            join(whole[choice["index"]], choice)  # drops the nulls
        assert joined == whole, request
        assert chunks[0].get("prompt_token_ids") == answer.get("prompt_token_ids")
        assert (last["choices"], last["usage"]) == (
            [],
            answer["usage"] | {"prompt_tokens_details": last["usage"]["prompt_tokens_details"]},
        )


def test_continuous_usage_counts_each_choice_as_it_goes(server):
    options = {"include_usage": True, "continuous_usage_stats": True}
    request = {"prompt": [5, 6], "n": 2, "ignore_eos": True, "return_token_ids": True}
    *chunks, last = stream(server, COMPLETIONS, {**request, "stream_options": options})
    counts = [0, 0]
    for chunk in chunks:
        (choice,) = chunk["choices"]
        counts[choice["index"]] += len(choice["token_ids"])
        assert chunk["usage"]["total_tokens"] == 2 + counts[choice["index"]]
    assert last["usage"]["total_tokens"] == 2 + 2 * 16


def test_only_the_same_salt_shares_a_cached_prefix(server):
    def cached(**fields):
        usage = server.post(COMPLETIONS, {"prompt": LONG[::-1], "max_tokens": 1, **fields})["usage"]
        return usage["prompt_tokens_details"]["cached_tokens"]

    assert [cached(), cached(cache_salt="a"), cached(cache_salt="b")] == [0, 0, 0]
    assert [cached(), cached(cache_salt="a"), cached(cache_salt="b", n=2)] == [192] * 3


@pytest.mark.parametrize(
    ("policy", "field", "header", "passes"),
    [
        ("fcfs", -1, {}, False),
        ("priority", -1, {"X-Vllm-Priority": "high"}, True),
        ("priority", 1, {"X-Vllm-Priority": "-1"}, True),
    ],
)
def test_priority_passes_the_queue_under_its_policy(
    build, chat_model, policy, field, header, passes
):
    backlog = {"prompt": [5], "n": 12, "max_tokens": tiny.CONTEXT - 1, "ignore_eos": True}
    with Server(build, chat_model, "--max-num-seqs=1", f"--scheduling-policy={policy}") as server:
        sender = threading.Thread(target=server.post, args=[COMPLETIONS, backlog])
        sender.start()
        while server.metric("num_requests_waiting") == 0:
            time.sleep(0.001)
        assert (
            server.request(COMPLETIONS, {"prompt": [5], "priority": field}, headers=header)[0]
            == 200
        )
        passed = server.metric("num_requests_running") + server.metric("num_requests_waiting")
        sender.join()
    assert (passed > 0) == passes


def test_a_client_that_leaves_frees_every_choice(build, chat_model):
    request = {
        "prompt": ["a", "b"],
        "n": 50,
        "max_tokens": 1000,
        "ignore_eos": True,
        "stream": True,
    }
    with Server(build, chat_model, "--max-num-seqs=4", "--max-num-queued-reqs=101") as server:
        with closing(server.connect()) as client:
            client.request(
                "POST", COMPLETIONS, json.dumps(request), {"Content-Type": "application/json"}
            )
            with client.getresponse() as response:
                response.readline()
                status, body = server.request(COMPLETIONS, {"prompt": "a", "n": 2})
        assert (status, body["error"]["type"]) == (429, "RateLimitError")

        while server.metric("num_requests_running") + server.metric("num_requests_waiting") > 0:
            time.sleep(0.01)
        assert server.metric("kv_cache_usage_perc") == 0
        assert server.metric("generation_tokens_total") < 50_000
        server.post(COMPLETIONS, {"prompt": "a", "n": 101})


def test_choices_take_room_in_the_queue(build, chat_model):
    with Server(build, chat_model, "--max-num-queued-reqs=4") as server:
        status, body = server.request(COMPLETIONS, {"prompt": ["a", "b"], "n": 3})
        assert status == 400
        assert "--max-num-queued-reqs" in body["error"]["message"]
        for _ in range(3):
            server.post(COMPLETIONS, {"prompt": ["a", "b"], "n": 2})
