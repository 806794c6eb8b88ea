"""An answer about media has the same bits however it is served."""

import json
import random
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import multimodal
import tiny
from cluster.processes import NO_LEAK_CHECK
from media_reference import save_adapter
from media_samples import chat_body, clip, picture, sound, user
from serving import Server
from transfer import pairs

CHAT = "/v1/chat/completions"
OPTIONS = {"videos_kwargs": {"min_pixels": 3136, "max_pixels": 12000}, "use_audio_in_video": True}
REPORTS = {"max_tokens": 8, "ignore_eos": True, "logprobs": True, "top_logprobs": 3}


def make_requests():
    """Several have the same ids and other pixels, or the same pixels at other times."""
    large, film = picture(461, 420), clip(75, 59, 19, sound=sound(3.7))
    conversations = [
        [user(large, "the fox")],
        [user(large, "the lazy dog")],
        [user(picture(461, 420, seed=1), "the fox")],
        [user("while the quick brown fox", large)],
        [user(sound(9.3), "the fox")],
        [user(sound(9.3, seed=1), "the fox")],
        [user(film, "the")],
        [user(clip(131, 75, 20, rate=5), "the")],
        [user(clip(131, 75, 20, rate=4), "the")],
        [user(picture(90, 70), sound(2.1), film, picture(90, 70), "and")],
        [user("the quick brown fox " * 9)],
    ]
    requests = []
    for seed, conversation in enumerate(conversations):
        options = {**OPTIONS, "num_frames": 8} if seed in (7, 8) else OPTIONS
        for model in ("base", "all", "text"):
            requests.append(chat_body(conversation, options, model=model, seed=seed, **REPORTS))
    requests[0]["n"] = requests[28]["n"] = 3
    requests[9]["prompt_logprobs"] = 2
    return requests


def serve(server, requests, at_once):
    def ask(index):
        answer = server.post(CHAT, requests[index])
        return index, (answer["choices"], answer.get("prompt_logprobs"))

    order = random.Random(at_once).sample(range(len(requests)), len(requests))
    with ThreadPoolExecutor(at_once) as clients:
        return dict(clients.map(ask, order))


def tower_items(server):
    return server.metric("tower_items_total", "samewise")


@pytest.fixture(scope="module")
def alone(build, tmp_path_factory):
    """The model, its flags, the requests, and their answers with nothing shared or cut."""
    root = tmp_path_factory.mktemp("media-bits")
    base = multimodal.save_omni(root / "base", dtype=torch.bfloat16)
    save_adapter(root / "all", base)
    save_adapter(root / "text", base, target_modules=r".*language_model.*\.q_proj")
    flags = ["--served-model-name=base", "--lora-modules", f"all={root}/all", f"text={root}/text"]
    plain = ["--no-enable-prefix-caching", "--mm-processor-cache-gb=0", "--threads=2"]
    requests = make_requests()
    with Server(build, base, *flags, *plain, "--max-num-batched-tokens=4096") as server:
        expected = serve(server, requests, at_once=1)
    assert len({str(answer) for answer in expected.values()}) == len(requests)
    return base, flags, requests, expected


SERVINGS = {
    "batched": [],
    "chunked": ["--max-num-batched-tokens=37", "--block-size=16", "--threads=1"],
    "uncached": ["--mm-processor-cache-gb=0", "--threads=3"],
    "evicted": ["--mm-processor-cache-gb=0.0002", "--no-enable-prefix-caching"],
    "two ranks": ["-tp", 2, "--max-num-batched-tokens=100"],
    "two stages": ["-pp", 2, "--max-num-batched-tokens=100"],
}


@pytest.mark.parametrize("name", SERVINGS)
def test_in_a_batch_with_other_media(build, alone, name):
    base, flags, requests, expected = alone
    env = NO_LEAK_CHECK if name.startswith("two") else {}
    with Server(build, base, *SERVINGS[name], *flags, env=env) as server:
        assert serve(server, requests, at_once=33) == expected
        assert serve(server, requests[:12], at_once=5).items() <= expected.items()


def test_with_the_portable_kernels(build, alone):
    base, flags, requests, expected = alone
    with Server(build, base, *flags, env={"SAMEWISE_KERNELS": "portable"}) as server:
        assert serve(server, requests[27:30], 1)[1] == expected[28]


def test_under_preemption(build, alone):
    """Each sample needs most of the cache, so its media pass the towers again. The samples of one
    request run together; other requests might still be waiting for the towers."""
    base, flags, requests, _ = alone
    long = [{**request, "max_tokens": 250, "n": 3} for request in requests[18:28:3]]
    flags = [*flags, "--max-model-len=500", "--mm-processor-cache-gb=0"]
    flags += ["--no-enable-prefix-caching"]
    with Server(build, base, *flags) as roomy:
        expected = serve(roomy, long, at_once=1)
        assert roomy.metric("num_preemptions_total") == 0
        items = tower_items(roomy)
    with Server(build, base, "--kv-cache-memory-bytes=320K", *flags) as cramped:
        assert serve(cramped, long, at_once=4) == expected
        assert cramped.metric("num_preemptions_total") > 0
        assert tower_items(cramped) > items


def test_across_a_pair(build, alone):
    base, flags, requests, expected = alone
    with (
        pairs.start(build, base, "producer", *flags) as prefill,
        pairs.start(build, base, "consumer", "--block-size=16", *flags) as routed,
        pairs.start(build, base, None, "--prefill-url", prefill.url, *flags) as asking,
    ):
        for front, decode in ((pairs.Routed(prefill, routed), routed), (asking, asking)):
            for index in (3, 9, 12, 19, 29):
                assert serve(front, [requests[index]], at_once=1)[0] == expected[index]
            assert tower_items(decode) == 0  # further samples may need it for their last block
            assert serve(front, requests, at_once=8) == expected
            assert pairs.failures_of(decode) == 0

        other_pixels = {**pairs.lend(prefill, requests[3], CHAT), **requests[6], "cache_salt": "s"}
        assert routed.post(CHAT, other_pixels)["choices"] == expected[6][0]
        assert pairs.failures_of(routed) == 1


def test_a_prefill_server_is_told_of_the_tools(build, alone):
    base, _, requests, _ = alone
    own = json.loads((base / "chat_template.json").read_text())["chat_template"]
    flags = ["--chat-template", "{{ tools }}" + own, "--tool-call-parser=hermes"]
    with (
        pairs.start(build, base, "producer", *flags) as prefill,
        pairs.start(build, base, None, "--prefill-url", prefill.url, *flags) as asking,
    ):
        asking.post(CHAT, {**requests[3], "model": None, "tools": [{"function": {"name": "now"}}]})
        assert (tower_items(asking), pairs.failures_of(asking)) == (0, 0)


def test_a_pair_with_other_towers_shares_nothing(build, alone, tmp_path):
    base, flags, requests, expected = alone
    shutil.copytree(base, tmp_path, dirs_exist_ok=True)
    tiny.edit_json(tmp_path / "preprocessor_config.json", image_mean=[0.5, 0.5, 0.5])
    with (
        pairs.start(build, tmp_path, "producer", *flags) as prefill,
        pairs.start(build, base, "consumer", *flags) as decode,
    ):
        assert pairs.Routed(prefill, decode).post(CHAT, requests[3])["choices"] == expected[3][0]
        assert pairs.failures_of(decode) == 1


def test_a_tower_runs_once_for_each_content(build, alone):
    base, flags, requests, _ = alone
    steps = [
        (requests[0], 1),  # three samples
        (requests[3], 1),  # another question
        (requests[9], 1),  # after other text
        (requests[2], 1),  # an adapter of the language model
        (requests[1], 2),  # an adapter of the tower
        (requests[6], 3),  # other pixels
        ({**requests[3], "cache_salt": "mine"}, 4),
    ]
    with Server(build, base, *flags, env={"VLLM_SERVER_DEV_MODE": "1"}) as server:
        for request, items in steps:
            server.post(CHAT, request)
            assert tower_items(server) == items
        assert server.metric("mm_cache_queries_total") - server.metric("mm_cache_hits_total") == 4
        assert server.metric("prefix_cache_hits_total") > 0

        assert server.fetch("/reset_prefix_cache", b"").status == 200
        server.post(CHAT, requests[3])
        assert tower_items(server) == 5
