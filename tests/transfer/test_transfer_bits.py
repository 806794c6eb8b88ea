"""A prompt that one server prefills and another decodes gets the bits of one server."""

import random
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import openai
import pytest

import tiny
from cluster.hosts import two_hosts
from cluster.processes import eventually
from cluster.test_rank_bits import adapted, adapter_requests, with_alibi  # noqa: F401
from engine.test_same_bits import MODELS, make_requests, serve
from serving import DIRECT
from transfer.pairs import Routed, failures_of, lend, start, tokens_from, wait_until_empty

# Tensor and pipeline sizes and the block size, of the prefill server and of the decode server.
LAYOUTS = [
    ((1, 1, 32), (1, 1, 32)),
    ((2, 1, 16), (4, 1, 64)),
    ((4, 1, 48), (2, 1, 16)),
    ((1, 1, 32), (3, 1, 48)),
    ((1, 4, 32), (2, 2, 32)),
]


def flags_of(layout):
    return ["-tp", layout[0], "-pp", layout[1], "--block-size", layout[2]]


def check_pair(prefill, decode, requests, expected):
    assert serve(Routed(prefill, decode), requests, at_once=12) == expected

    # A decoder computes only each prompt's last token, for its logits.
    assert tokens_from(decode, "local_compute") == len(requests), decode.log
    sources = "local_compute", "local_cache_hit", "external_kv_transfer"
    total = sum(len(request["prompt"]) for request in requests)
    assert sum(tokens_from(decode, source) for source in sources) == total
    assert failures_of(decode) == 0
    wait_until_empty(prefill, decode)
    assert prefill.metric("nixl_num_kv_expired_reqs_total") == 0


@pytest.mark.parametrize("layouts", LAYOUTS, ids=str)
def test_adapters_and_prompt_logprobs_on_two_kv_heads(build, adapted, layouts):  # noqa: F811
    base, flags, expected = adapted
    with (
        start(build, base, "producer", *flags_of(layouts[0]), *flags) as prefill,
        start(build, base, "consumer", *flags_of(layouts[1]), *flags) as decode,
    ):
        check_pair(prefill, decode, adapter_requests(), expected)


@pytest.mark.parametrize("layouts", LAYOUTS[:4], ids=str)
def test_alibi(build, with_alibi, layouts):  # noqa: F811
    folder, expected = with_alibi
    with (
        start(build, folder, "producer", *flags_of(layouts[0])) as prefill,
        start(build, folder, "consumer", *flags_of(layouts[1])) as decode,
    ):
        check_pair(prefill, decode, make_requests()[4:12], expected)


@pytest.mark.parametrize("name", list(MODELS)[:4])
def test_windows_and_types_and_what_a_transfer_leaves_in_the_prefix_cache(build, tmp_path, name):
    family, settings, dtype = MODELS[name]
    tiny.save(tmp_path, family, **settings)
    requests = make_requests()
    with (
        start(build, tmp_path, "both", "--dtype", dtype, "--block-size=16") as prefill,
        start(build, tmp_path, "both", "--dtype", dtype, "--block-size=128") as decode,
    ):
        expected = serve(prefill, requests, at_once=1)
        check_pair(prefill, decode, requests[-2:], expected[-2:])
        assert serve(decode, requests, at_once=1) == expected


def test_latents_which_every_rank_holds(build, tmp_path):
    tiny.save(tmp_path, "deepseek_v3")
    requests = make_requests()[4:12]
    with start(build, tmp_path, None) as alone:
        expected = serve(alone, requests, at_once=1)
    with (
        start(build, tmp_path, "producer", *flags_of((2, 1, 16))) as prefill,
        start(build, tmp_path, "consumer", *flags_of((3, 1, 48))) as decode,
    ):
        check_pair(prefill, decode, requests, expected)


@pytest.fixture(scope="module")
def pair(build, chat_model):
    with (
        start(build, chat_model, "producer", "--api-key=key") as prefill,
        start(build, chat_model, "both", "--enable-prompt-tokens-details") as both,
    ):
        yield prefill, both


def test_only_what_the_decoder_lacks_is_pulled(build, chat_model, pair):
    prompt = random.Random(1).choices(range(200), k=300)
    with start(build, chat_model, "consumer", "--enable-prompt-tokens-details") as decode:
        pulled = []
        for length in 101, 300, 289:
            before = decode.metric("nixl_bytes_transferred_sum")
            answer = Routed(pair[1], decode).post("/v1/completions", {"prompt": prompt[:length]})
            assert answer["usage"]["prompt_tokens_details"]["cached_tokens"] == length - 1
            pulled.append(decode.metric("nixl_bytes_transferred_sum") - before)

        # Tiles have 16 tokens, and the cache has whole blocks of 32.
        assert [size * 7 / pulled[0] for size in pulled] == [7, 19 - 6, 0]
        assert tokens_from(decode, "external_kv_transfer") == 100 + 299 - 96
        wait_until_empty(pair[1], decode)


@pytest.mark.parametrize("caching", ["--enable-prefix-caching", "--no-enable-prefix-caching"])
def test_samples_share_one_transfer_and_each_prompt_has_its_own(build, chat_model, pair, caching):
    prompts = [list(range(100)), [7], list(range(100, 166))]
    body = {"prompt": prompts, "n": 3, "seed": 5, "logprobs": 2, "echo": True}
    with start(build, chat_model, "consumer", caching) as decode:
        answer = Routed(pair[1], decode).post("/v1/completions", body)
        assert answer["choices"] == pair[1].post("/v1/completions", body)["choices"]
        assert answer["kv_transfer_params"] is None
        assert tokens_from(decode, "external_kv_transfer") == 99 + 65
        assert tokens_from(decode, "local_compute") == 3 + 2 * (4 + 1 + 2)
        wait_until_empty(pair[1], decode)


def test_a_server_may_be_routed_to_itself(pair):
    body, server = {"prompt": list(range(3, 90)), "seed": 1, "logprobs": 1}, pair[1]
    assert serve(Routed(server, server), [body], at_once=1) == serve(server, [body], at_once=1)
    assert tokens_from(server, "external_kv_transfer") == 86 - 64


def chat(url, index, key="none"):
    """A seeded stream, as its tokens and their logprobs."""
    messages = [{"role": "user", "content": f"{index} is the number. " * (index + 5)}]
    with openai.OpenAI(base_url=f"{url}/v1", api_key=key, max_retries=0) as client:
        chunks = client.chat.completions.create(
            model="tiny", messages=messages, seed=index, max_tokens=20, logprobs=True, stream=True
        )
        parts = [chunk.choices[0].logprobs for chunk in chunks if chunk.choices]
        return [(entry.token, entry.logprob) for part in parts if part for entry in part.content]


def test_prefill_url_needs_no_router(build, chat_model, server, pair):
    flags = ["--served-model-name=tiny", "--api-key=key\n", "--prefill-url", pair[0].url]
    with start(build, chat_model, None, *flags, f"{pair[1].url}/") as decode:
        before = [other.metric("prompt_tokens_total") for other in pair]
        for index in range(4):
            assert chat(decode.url, index, "key") == chat(server.url, index) != []
        assert tokens_from(decode, "local_compute") == 4
        assert all(o.metric("prompt_tokens_total") > n for o, n in zip(pair, before, strict=True))
        wait_until_empty(*pair, decode)


def test_prefill_url_with_adapters(build, adapted):  # noqa: F811
    base, flags, expected = adapted
    with (
        start(build, base, "producer", *flags) as prefill,
        start(build, base, None, "--prefill-url", prefill.url, *flags) as decode,
    ):
        assert serve(decode, adapter_requests(), at_once=12) == expected
        assert tokens_from(decode, "local_compute") == len(expected)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def answers(url):
    try:
        return DIRECT.open(f"{url}/health").status == 200
    except OSError:
        return False


def test_vllm_router_drives_two_prefill_and_four_decode_servers(build, chat_model, server):
    with ExitStack() as stack:
        flags = ["--served-model-name=tiny", "--threads=1"]
        servers = [stack.enter_context(start(build, chat_model, "both", *flags)) for _ in range(6)]
        port = free_port()
        command = [Path(sys.executable).with_name("vllm-router"), "--vllm-pd-disaggregation"]
        command += ["--host=127.0.0.1", f"--port={port}", "--policy=round_robin"]
        command += ["--prometheus-host=127.0.0.1", f"--prometheus-port={free_port()}"]
        for index, worker in enumerate(servers):
            command += ["--prefill" if index < 2 else "--decode", worker.url]
        router = stack.enter_context(subprocess.Popen(command))
        stack.callback(router.kill)
        url = f"http://127.0.0.1:{port}"
        eventually(lambda: answers(url))

        for index in range(16):
            assert chat(url, index) == chat(server.url, index) != []
        assert all(worker.metric("prompt_tokens_total") > 0 for worker in servers)
        assert sum(tokens_from(worker, "local_compute") for worker in servers[2:]) == 16
        wait_until_empty(*servers)


def test_across_hosts_and_only_from_configured_peers(build, with_alibi, tmp_path):  # noqa: F811
    folder, expected = with_alibi
    requests = make_requests()[4:12]
    with two_hosts() as (near, far), ExitStack() as stack:

        def on(host, name, role, *flags, **options):
            flags = ["--uds", tmp_path / name, *flags]
            started = start(build, folder, role, *flags, launcher=host.launcher, **options)
            return stack.enter_context(started)

        env = {"VLLM_NIXL_SIDE_CHANNEL_HOST": far.address}
        prefill = on(far, "prefill", "producer", "-tp", 2, env=env, lease=600)
        decode = on(near, "decode", "consumer", "-tp", 3, "--kv-transfer-peers=192.0.2.0/30")
        check_pair(prefill, decode, requests, expected)

        body = lend(prefill, requests[0])
        assert body["kv_transfer_params"]["remote_host"] == far.address
        assert body["kv_transfer_params"]["remote_port"] == 5600
        wary = on(near, "wary", "consumer", "--kv-transfer-peers", "192.0.2.0/31", "192.0.2.3")
        assert serve(wary, [body], at_once=1) == expected[:1]
        assert "not an address among --kv-transfer-peers" in wary.log
        assert prefill.metric("kv_leases", "samewise") == 1
