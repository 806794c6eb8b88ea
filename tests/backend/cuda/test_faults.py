"""What is wrong with a GPU is said with the flag that helps, and never reaches an answer."""

import json
import os
import re
import subprocess

import pytest

import encoders
import multimodal
import tiny
from backend.cuda.servers import start
from cluster.processes import MPIRUN, NO_LEAK_CHECK, eventually, is_alive, ranks_of
from media_samples import chat_body, picture, user
from serving import Server

pytestmark = pytest.mark.emulated

BODY = {"prompt": [5, 6, 7], "max_tokens": 9, "temperature": 0, "logprobs": 1, "ignore_eos": True}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tiny.save(tmp_path_factory.mktemp("model"), "llama", num_hidden_layers=2)


def emulating(settings):
    return {"SAMEWISE_EMULATOR": settings}


def refusal(build, folder, env, *flags):
    command = [build / "samewise", "serve", folder, "--skip-tokenizer-init", "--port=0", *flags]
    done = subprocess.run(command, env=os.environ | env, capture_output=True, text=True, timeout=60)
    assert done.returncode == 1, done.stderr
    return done.stderr


@pytest.fixture
def spoiled(tmp_path):
    """An environment in which a library cannot be loaded, even on a machine that has it."""

    def spoil(library):
        (tmp_path / library).touch()
        return {"LD_LIBRARY_PATH": f"{tmp_path}:{os.environ['LD_LIBRARY_PATH']}"}

    return spoil


@pytest.mark.parametrize(
    ("settings", "cause", "warns"),
    [
        (None, "driver is not installed", False),
        ("devices=0", "finds no GPU", False),
        ("devices=-1", "driver does not start", True),
        ("driver=11080", "driver is for CUDA 11.8", True),
        ("capability=75", "compute capability 7.5", True),
    ],
)
def test_without_a_usable_gpu_cuda_is_refused_and_auto_takes_the_cpu(
    build, folder, spoiled, settings, cause, warns
):
    env = emulating(settings) if settings else spoiled("libcuda.so.1")
    message = refusal(build, folder, env, "--device=cuda")
    assert cause in message and "--device cpu" in message
    with start(build, folder, device="auto", env=env) as server:
        server.post("/v1/completions", BODY)
    assert "CPU, 2 threads" in server.log and (cause in server.log) == warns


def test_auto_takes_a_gpu_and_cpu_leaves_it(build, folder):
    for device, description in ("auto", "CUDA, Emulated GPU, Hopper"), ("cpu", "CPU, 2 threads"):
        with start(build, folder, device=device) as server:
            assert description in server.log


def test_what_has_no_kernel_is_refused_by_name_and_auto_takes_the_cpu(build, tmp_path):
    tiny.save(
        tmp_path,
        "llama",
        num_hidden_layers=1,
        hidden_size=40002,
        vocab_size=8,
        head_dim=2,
        intermediate_size=2,
        pad_token_id=0,
    )
    assert "input_layernorm" in refusal(build, tmp_path, {}, "--device=cuda")
    with start(build, tmp_path, device="auto") as server:
        assert "runs on the CPU" in server.log


@pytest.mark.parametrize(
    ("memory", "flags", "advice"),
    [
        (1, [], "--gpu-memory-utilization"),
        (64, ["--max-num-batched-tokens=100000"], "--max-num-batched-tokens"),
        (64, ["--kv-cache-memory-bytes=100M"], "--kv-cache-memory-bytes"),
        (64, ["--gpu-memory-utilization=0.01"], "--gpu-memory-utilization"),
    ],
)
def test_too_little_memory(build, folder, memory, flags, advice):
    message = refusal(build, folder, emulating(f"memory={memory}"), *flags)
    assert "MiB" in message and advice in message


@pytest.mark.parametrize("share", [0.3, 0.8])
def test_the_cache_fills_the_share_of_memory(build, folder, share):
    flags = ["--skip-tokenizer-init", f"--gpu-memory-utilization={share}"]
    with Server(build, folder, *flags, env=emulating("memory=500")) as server:
        server.post("/v1/completions", BODY)
    sizes = re.search(r"weights (\d+) MiB, buffers (\d+) MiB and KV cache (\d+) MiB", server.log)
    assert 500 * share - 4 <= sum(map(int, sizes.groups())) <= 500 * share


def test_the_cache_leaves_room_for_a_large_tower_on_any_host(build, tmp_path):
    multimodal.save_llava(tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    tower = {"hidden_size": 256, "intermediate_size": 256, "num_attention_heads": 4}
    config["vision_config"] |= {**tower, "num_hidden_layers": 200}
    tiny.edit_json(tmp_path / "config.json", **config)
    flags = ["--load-format=dummy", "--threads=112"]
    with Server(build, tmp_path, *flags, env=emulating("memory=450")) as server:
        assert int(re.search(r"vision tower: weights (\d+) MiB", server.log)[1]) > 450 / 4


@pytest.mark.parametrize("fault", ["refuse=loading", "fault=loading"])
def test_a_failure_while_loading(build, folder, fault):
    assert "the GPU failed" in refusal(build, folder, emulating(fault))


def assert_fails(server, path, body, cause):
    server.expected_status = 1
    status, answer = server.request(path, body)
    assert status == 503 and cause in answer["error"]["message"], answer
    assert server.request("/health")[0] == 503
    assert server.request(path, body)[0] == 503


@pytest.mark.parametrize(
    ("fault", "advice"),
    [
        ("refuse=product", "--device cpu"),
        ("refuse=lookup,after=1", "--enforce-eager"),
        ("fault=sampler_draw,after=4", "illegal memory access"),
    ],
)
def test_a_failure_in_a_step_fails_requests_and_ends_the_server(build, folder, fault, advice):
    with start(build, folder, env=emulating(fault)) as server:
        assert_fails(server, "/v1/completions", BODY, advice)
        server.process.wait(timeout=60)


def test_a_failure_in_an_encoder(build, tmp_path):
    encoders.save(tmp_path, "bert")
    with start(build, tmp_path, env=emulating("fault=norm,after=2")) as server:
        assert_fails(server, "/v1/embeddings", {"input": "a text"}, "the GPU failed")


def test_a_failure_in_a_tower(build, tmp_path):
    """The language model has a queue of its own, which goes on working."""
    multimodal.save_llava(tmp_path)
    body = chat_body([user(picture(70, 98))], max_tokens=1)
    with start(build, tmp_path, env=emulating("refuse=product,after=2")) as server:
        assert_fails(server, "/v1/chat/completions", body, "the GPU failed")


@pytest.mark.parametrize(("flag", "fault"), [("-tp", "sampler_draw"), ("-pp", "lookup")])
def test_a_failure_on_a_rank_ends_all(build, folder, flag, fault):
    """Only the first stage looks tokens up, so the second is left waiting."""
    env = emulating(f"fault={fault},after=3,devices=2") | NO_LEAK_CHECK
    with start(build, folder, flag, 2, env=env) as server:
        assert_fails(server, "/v1/completions", BODY, "has given up (the GPU failed")
    eventually(lambda: not any(map(is_alive, ranks_of(server))))


@pytest.mark.parametrize("flag", ["-tp", "-pp"])
def test_an_exchange_that_breaks_down_ends_all(build, folder, flag):
    env = {"SAMEWISE_NCCL_BREAKS_AFTER": "3"} | NO_LEAK_CHECK
    with start(build, folder, flag, 2, env=env) as server:
        assert_fails(server, "/v1/completions", BODY, "NCCL failed in an exchange: the network")
    eventually(lambda: not any(map(is_alive, ranks_of(server))))


def test_an_exchange_that_breaks_down_in_an_encoder(build, tmp_path):
    encoders.save(tmp_path, "bert")
    env = {"SAMEWISE_NCCL_BREAKS_AFTER": "0"} | NO_LEAK_CHECK
    with start(build, tmp_path, "-tp", 2, env=env) as server:
        assert_fails(server, "/v1/embeddings", {"input": "a text"}, "NCCL failed in an exchange")


def test_a_rank_inside_the_server_says_why_it_fails_and_frees_the_gpu(build, folder):
    """Only the first rank's NCCL breaks down, so it alone can know the cause."""
    second = start(build, folder, "-tp", 2).command
    launcher = [*MPIRUN, "-n", 1, "env", "SAMEWISE_NCCL_BREAKS_AFTER=20"]
    flags = ["-tp", 2, "--port=0", ":", "-n", 1, *second]
    with start(build, folder, *flags, env=NO_LEAK_CHECK, launcher=launcher) as server:
        server.expected_status = 1
        status, answer = server.request("/v1/completions", BODY)
        assert status == 503 and "rank 0 has given up (NCCL failed" in answer["error"]["message"]
        server.process.wait(timeout=60)
    assert "member 0 aborts its broken group" in server.log


def test_ranks_have_their_gpus_to_themselves_and_leave_room_for_nccl(build, folder, tmp_path):
    (tmp_path / "lock").touch()
    env = emulating(f"devices=2,memory=2100,exclusive={tmp_path}/lock") | NO_LEAK_CHECK
    with Server(build, folder, "--skip-tokenizer-init", "-tp", 2, env=env) as server:
        server.post("/v1/completions", BODY)
    sizes = re.findall(r"weights (\d+) MiB, buffers (\d+) MiB and KV cache (\d+) MiB", server.log)
    assert len(sizes) == 2 and "as needed" not in server.log
    for of_rank in sizes:
        assert 1024 <= 2100 - sum(map(int, of_rank)) <= 1300


def test_ranks_without_nccl(build, folder, spoiled):
    message = refusal(build, folder, spoiled("libnccl.so.2") | NO_LEAK_CHECK, "-tp", "2")
    assert "need NCCL" in message and "--device cpu" in message
