"""Ranks start, fail and end as a whole, on one machine or on several."""

import json
import os
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

import adapters
import tiny
from cluster.hosts import two_hosts
from cluster.processes import MPIRUN, NO_LEAK_CHECK, eventually, is_alive, ranks_of, status_of
from engine.test_same_bits import make_requests, serve
from serving import Server

ENDLESS = {"prompt": [1], "max_tokens": 1000, "ignore_eos": True, "n": 100}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tiny.save(tmp_path_factory.mktemp("model"), "llama")


def start(build, folder, *flags, launcher=()):
    flags = ["--skip-tokenizer-init", *flags]
    return Server(build, folder, *flags, env=NO_LEAK_CHECK, launcher=launcher)


def processes_of(server):
    """The ranks, and the mpirun that started them."""
    ranks = ranks_of(server)
    return [*ranks, int(status_of(ranks[0])[1])]


@pytest.mark.parametrize(
    ("flags", "victim", "blow", "cause"),
    [
        (["-tp", 2], 1, signal.SIGKILL, "rank 1 has died"),
        (["-pp", 3], 0, signal.SIGKILL, "rank 0 has died"),
        (["-tp", 2, "-pp", 2], 1, signal.SIGSTOP, "rank 1 has been silent"),
    ],
)
def test_a_lost_rank_fails_requests_and_ends_the_server(build, folder, flags, victim, blow, cause):
    with start(build, folder, *flags) as server, ThreadPoolExecutor(2) as clients:
        server.expected_status, processes = 1, processes_of(server)
        plain = clients.submit(server.request, "/v1/completions", ENDLESS)
        streamed = clients.submit(server.fetch, "/v1/completions", {**ENDLESS, "stream": True})
        eventually(lambda: server.metric("num_requests_waiting") > 0)
        os.kill(processes[victim], blow)

        status, answer = plain.result(timeout=60)
        assert status == 503 and cause in answer["error"]["message"]
        assert server.request("/health")[0] == 503
        assert server.request("/v1/completions", ENDLESS)[0] == 503
        assert cause.encode() in streamed.result(timeout=60).data
        server.process.wait(timeout=60)
    eventually(lambda: not any(map(is_alive, processes)))
    assert cause in server.log


def test_an_idle_server_notices_too(build, folder):
    with start(build, folder, "-tp", 2, "--distributed-timeout-seconds=2") as server:
        server.expected_status, processes = 1, processes_of(server)
        for rank in ranks_of(server):
            os.kill(rank, signal.SIGSTOP)
        eventually(lambda: server.request("/health")[0] == 503)
        server.process.wait(timeout=60)
    eventually(lambda: not any(map(is_alive, processes)))


@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGTERM])
def test_ranks_end_with_their_server_even_in_a_step(build, folder, blow):
    with start(build, folder, "-tp", 2, "-pp", 2) as server, ThreadPoolExecutor(1) as client:
        processes = processes_of(server)
        server.expected_status = -blow if blow == signal.SIGKILL else 0
        client.submit(server.fetch, "/v1/completions", ENDLESS)
        eventually(lambda: server.metric("num_requests_running") > 0)
        server.process.send_signal(blow)
        server.process.wait(timeout=60)
    eventually(lambda: not any(map(is_alive, processes)))
    assert blow == signal.SIGKILL or "mpirun" not in server.log


def test_a_step_that_does_not_end_does_not_keep_the_server(build, folder):
    with start(build, folder, "-tp", 2, "--distributed-timeout-seconds=600") as server:
        processes = processes_of(server)
        with ThreadPoolExecutor(1) as client:
            client.submit(server.fetch, "/v1/completions", ENDLESS)
            eventually(lambda: server.metric("num_requests_running") > 0)
            os.kill(processes[1], signal.SIGSTOP)
            server.process.terminate()
            server.process.wait(timeout=60)
    eventually(lambda: not any(map(is_alive, processes)))


@pytest.mark.slow
def test_an_adapter_is_not_freed_under_the_slower_rank(build, tmp_path):
    """A step in the middle of a prompt ends with a large product and no gather after it."""
    heads = {"num_attention_heads": 12, "num_key_value_heads": 12, "num_hidden_layers": 1}
    base = tiny.save(tmp_path / "base", "llama", hidden_size=1536, **heads)
    adapters.save(tmp_path / "tuned", base)
    named = {"lora_name": "tuned", "lora_path": str(tmp_path / "tuned")}
    flags = ["--skip-tokenizer-init", "-tp", 2, "--enable-lora", "--no-enable-prefix-caching"]
    body = json.dumps({"model": "tuned", "prompt": [[1] * 1000] * 100})
    env = {**NO_LEAK_CHECK, "VLLM_ALLOW_RUNTIME_LORA_UPDATING": "1"}
    with Server(build, base, *flags, env=env) as server:
        for _ in range(40):
            assert server.fetch("/v1/load_lora_adapter", named).status == 200
            with closing(server.connect()) as client:
                client.request(
                    "POST", "/v1/completions", body, {"Content-Type": "application/json"}
                )
                eventually(lambda: server.metric("num_requests_running") > 0)
                server.fetch("/v1/unload_lora_adapter", named)
            eventually(lambda: server.metric("kv_cache_usage_perc") == 0)


@pytest.mark.slow
def test_steps_and_results_that_outgrow_a_socket_do_not_block_each_other(build, tmp_path):
    vocab = 50000
    tiny.save(tmp_path, "llama", vocab_size=vocab)
    body = {"prompt": [[i] * 4 for i in range(200)], "max_tokens": 1, "logprobs": vocab}
    body = json.dumps({**body, "allowed_token_ids": list(range(vocab))})
    with (
        start(build, tmp_path, "-pp", 2, "--max-logprobs=-1", "--max-num-seqs=256") as server,
        closing(server.connect()) as client,
    ):
        client.request("POST", "/v1/completions", body, {"Content-Type": "application/json"})
        eventually(lambda: server.metric("generation_tokens_total") > 0)


def test_ranks_divide_the_cores_that_the_server_may_use(build, folder):
    allowed = sorted(os.sched_getaffinity(0))
    with start(build, folder, "-tp", 2) as server:
        first, second = (os.sched_getaffinity(rank) for rank in ranks_of(server))
    assert first.isdisjoint(second) or first == second == set(allowed) and "1 thread" in server.log

    with start(build, folder, "-tp", 2, launcher=["taskset", "-c", allowed[-1]]) as server:
        assert [os.sched_getaffinity(rank) for rank in ranks_of(server)] == [{allowed[-1]}] * 2


WIDE = ["--load-format=dummy", "--hf-overrides", '{"intermediate_size": 4096}']


@pytest.mark.parametrize(
    ("flags", "launcher", "cause"),
    [
        (["-tp", 7], [], "--tensor-parallel-size is 7, but the model has only 6 attention heads"),
        (["-pp", 4], [], "--pipeline-parallel-size is 4, but the model has only 3 layers"),
        (["-tp", 2, "--kv-cache-memory-bytes=1"], [], "rank 0: a sequence of 1024 tokens needs"),
        (["-tp", 2], ["env", "PATH=/nowhere"], "install openmpi-bin"),
        (["-tp", 2], ["env", "OMPI_MCA_pml=none"], "the ranks could not start"),
        (["-tp", 2, *WIDE, "--max-num-batched-tokens", 2**17], [], "at most 131071 can pass"),
        (["-tp", 2], [*MPIRUN, "-n", 3], "mpirun started 3 processes, but"),
    ],
)
def test_what_cannot_start_says_why(build, folder, flags, launcher, cause):
    command = start(build, folder, *flags, "--port=0", launcher=launcher).command
    env = {**os.environ, **NO_LEAK_CHECK}
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, env=env)
    assert done.returncode != 0 and cause in done.stderr


def test_a_rank_with_another_copy_of_the_model_is_refused(build, folder, tmp_path):
    with tiny.edit_weights(shutil.copytree(folder, tmp_path / "other")) as weights:
        weights["model.layers.1.self_attn.q_proj.weight"][11, 7] *= 1.01
    first, second = (
        start(build, f, "-tp", 2, "--port=0").command for f in (folder, tmp_path / "other")
    )
    command = [*MPIRUN, "-n", "1", *first, ":", "-n", "1", *second]
    env = {**os.environ, **NO_LEAK_CHECK}
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, env=env)
    assert done.returncode != 0
    assert "rank 1: its copy of the model" in done.stderr and "has other weights" in done.stderr


@pytest.fixture
def across_hosts(build, folder, tmp_path):
    """A server of four ranks under mpirun, which reaches the far host as it would by ssh."""
    with two_hosts() as (near, far):
        agent = tmp_path / "agent"
        agent.write_text(f'#!/bin/sh\nshift\nexec nsenter -t {far.pid} -n -u -m sh -c "$*"\n')
        agent.chmod(0o755)
        launcher = [*near.launcher, *MPIRUN, "--mca", "plm_rsh_agent", agent]
        launcher += ["-x", "ASAN_OPTIONS", "--host", f"{near.address}:1,{far.address}:3"]
        flags = ["-tp", 2, "-pp", 2, "--master-addr", near.address, "--uds", tmp_path / "socket"]
        with start(build, folder, *flags, launcher=launcher) as server:
            yield server


def test_across_hosts(build, folder, across_hosts):
    server = across_hosts
    with start(build, folder) as alone:
        expected = serve(alone, make_requests()[:8], at_once=1)
    assert serve(server, make_requests()[:8], at_once=8) == expected
    assert server.log.count(" on near;") == 1 and server.log.count(" on far;") == 3

    os.kill(ranks_of(server)[0], signal.SIGTERM)
    server.process.wait(timeout=60)


def test_a_rank_that_dies_on_another_host(across_hosts):
    server = across_hosts
    with ThreadPoolExecutor(1) as client:
        answer = client.submit(server.request, "/v1/completions", ENDLESS)
        eventually(lambda: server.metric("num_requests_running") > 0)
        os.kill(ranks_of(server)[3], signal.SIGKILL)
        assert answer.result(timeout=60)[0] == 503
    server.expected_status = server.process.wait(timeout=60)
    assert server.expected_status != 0
    eventually(lambda: not any(map(is_alive, ranks_of(server))))
