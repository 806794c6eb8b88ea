"""When the system has no more memory, threads or descriptors to give, the request that needs them
is refused, and the server goes on."""

import json
import resource
import socket
import subprocess
from contextlib import closing
from itertools import takewhile

import pytest

import media_samples as samples
from media.test_fetch import Handler, serving
from reliability import gauges, omni
from reliability.faults import THREAD
from reliability.namespaces import with_mount
from reliability.parts import image_on_its_side
from reliability.traffic import CHAT, COMPLETIONS, LOAD
from reliability.trials import ABOUT_MEMORY, Refusal, Trial, blaming
from server.lora import UPDATING
from server.wire import eventually, head, read_response
from serving import Server

MIB = 1 << 20
LARGE = 3000, 2000
SMALL = COMPLETIONS, {"prompt": "the", "max_tokens": 4, "seed": 1}
FLAGS = ["--enable-lora", "--allowed-media-domains=127.0.0.1", "--max-model-len=2048"]
ENV = {**UPDATING, "no_proxy": "*"}


def show(*parts):
    options = {"max_pixels": 10_000}
    body = {"messages": [samples.user(*parts)], "mm_processor_kwargs": options}
    return CHAT, {**body, "max_tokens": 2, "seed": 1}


def load(folder):
    return LOAD, {"lora_name": "a", "lora_path": str(folder), "load_inplace": True}


def set_metadata(path, metadata):
    file = path.read_bytes()
    end = 8 + int.from_bytes(file[:8], "little")
    table = json.dumps(json.loads(file[8:end]) | {"__metadata__": metadata}).encode()
    path.write_bytes(len(table).to_bytes(8, "little") + table + file[end:])


@pytest.fixture
def large_requests(omni_model, tmp_path, monkeypatch):
    """Each takes some tens of MiB in a way of its own."""
    padded = samples.picture(60, 60).data + bytes(24 * MIB)
    monkeypatch.setattr(Handler, "serve_file", lambda to, _: to.answer(200, padded), raising=False)
    adapter = omni.save_adapter(omni_model, tmp_path / "adapter", 0)
    (adapter / "tokenizer_config.json").write_text(json.dumps({"unused": ["x"] * 500_000}))
    objects = {"unused": [{}] * 300_000}
    dense = omni.save_adapter(omni_model, tmp_path / "dense", 1)
    (dense / "tokenizer_config.json").write_text(json.dumps(objects, separators=",:"))
    tabled = omni.save_adapter(omni_model, tmp_path / "tabled", 2)
    set_metadata(tabled / "adapter_model.safetensors", objects)
    path, small = SMALL
    with serving() as mock:
        yield {
            "a long string": (path, {**small, "unused": "x" * 16 * MIB}),
            "many values": (path, {**small, "unused": ["x"] * 500_000}),
            "a long text": (path, {**small, "prompt": "a" * MIB, "truncate_prompt_tokens": 9}),
            "a PNG": show(image_on_its_side("PNG", LARGE, compress_level=1)),
            "a progressive JPEG": show(image_on_its_side("JPEG", LARGE, progressive=True)),
            "a download": show(samples.url_part("image", f"{mock.url}/file")),
            "an adapter": load(adapter),
            "an adapter with dense JSON": load(dense),
            "an adapter with a large table": load(tabled),
        }


@pytest.mark.unsanitized
def test_a_request_that_passes_the_limit_of_address_space(build, omni_model, large_requests):
    for name, request in large_requests.items():
        with Trial(build, omni_model, *FLAGS, env={**ENV, "MALLOC_ARENA_MAX": 1}) as server:
            small = server.ask(*SMALL)
            server.ask(*show(samples.picture(60, 60).part()))
            for room in (12 << i for i in range(7)):
                limit = 1024 * gauges.status(server, "VmSize") + room * MIB
                resource.prlimit(server.process.pid, resource.RLIMIT_AS, (limit, -1))
                answer = server.ask(*request)
                assert answer is not None, (name, room, server.log)
                assert server.ask(*SMALL) == small
                if not isinstance(answer, Refusal):
                    break
                assert answer.status == 429 and "memory" in answer.message, name
            assert room > 12 and not isinstance(answer, Refusal), name


@pytest.mark.unsanitized
def test_too_little_address_space_to_start(build, omni_model):
    flags, env = ["--max-model-len=64", "--kv-cache-memory-bytes=1M"], {"MALLOC_ARENA_MAX": 1}
    with Trial(build, omni_model, *flags, env=env) as server:
        right, needed = server.ask(*SMALL), 1024 * gauges.status(server, "VmPeak")

    def can_be_loaded(limit):
        command = ["prlimit", "--core=0", f"--as={limit}", build / "samewise", "--version"]
        return subprocess.run(command, capture_output=True).returncode == 0

    for limit in takewhile(can_be_loaded, range(needed, 0, -8 * MIB)):
        with Trial(build, omni_model, *flags, env=env, limits=[f"--as={limit}"]) as server:
            answer = server.url and server.ask(*SMALL)
        assert answer == right or server.ran_out_of_memory or ABOUT_MEMORY.search(server.complaint)
    assert not server.url


def test_a_request_that_would_take_more_than_is_free(build, omni_model, tmp_path):
    """Here malloc would agree, and the kernel would kill the server later."""
    meminfo = tmp_path / "meminfo"
    meminfo.write_text("MemAvailable: 4000000 kB\n")
    launcher = with_mount("--bind", meminfo, "/proc/meminfo")
    with Server(build, omni_model, "--threads=1", launcher=launcher) as server:
        meminfo.write_text("MemAvailable: 10000 kB\n")
        request = show(image_on_its_side("JPEG", LARGE))
        assert server.request(*request)[0] == 429
        server.post(*SMALL)

        with closing(server.socket()) as client:
            client.sendall(head(COMPLETIONS, "Transfer-Encoding: chunked"))
            client.sendall((b"100000\r\n" + b" " * MIB + b"\r\n") * 8)
            assert read_response(client).status == 429
            client.shutdown(socket.SHUT_WR)

        meminfo.write_text("MemAvailable: 4000000 kB\n")
        server.post(*request)


def test_whichever_thread_cannot_start(build, omni_model, faults):
    requests = [show(samples.picture(60, 60).part()), load("/no/such/folder")]

    def run():
        flags = [*FLAGS, "--threads=2"]
        with Trial(build, omni_model, *flags, env={**ENV, **faults.env}) as server:
            answers = [server.ask(*request) for request in requests * 2] if server.url else []
        return server, [repr(answer) for answer in answers]

    _, right = run()
    for number in range(faults.survey(THREAD, run)):
        faults.strike(THREAD, number)
        with blaming(faults):
            server, answers = run()
            if not server.url:
                assert "cannot start" in server.complaint and "thread" in server.complaint
                continue
            others = [answer for answer in answers if answer not in right]
            assert len(others) <= 1 and all("cannot start a thread" in one for one in others)


def test_too_few_descriptors_to_start(build, model):
    with Trial(build, model) as server:
        right = server.ask(*SMALL)
    for limit in range(5, 100):
        with Trial(build, model, limits=[f"--nofile={limit}"]) as server:
            if server.url:
                assert limit > 5 and server.ask(*SMALL) == right
                return
            assert "Too many open files" in server.lines[-1], limit
    raise AssertionError("it never started")


def test_too_few_descriptors_for_a_request(build, omni_model, tmp_path, monkeypatch):
    picture = samples.picture(60, 60).data
    monkeypatch.setattr(Handler, "serve_file", lambda to, _: to.answer(200, picture), raising=False)
    adapter = omni.save_adapter(omni_model, tmp_path / "adapter", 0, tokenizer=True)
    flags = [*FLAGS, "--allowed-local-media-path", tmp_path]
    (tmp_path / "picture").write_bytes(picture)
    with serving() as mock, Trial(build, omni_model, *flags, env=ENV) as server:
        at_rest = gauges.descriptors(server)
        _, most = resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE)

        def ask(request, spare):
            eventually(lambda: gauges.descriptors(server) == at_rest)
            resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, (at_rest + spare, most))
            return server.ask(*request)

        for request in [
            load(adapter),
            show(samples.url_part("image", f"{mock.url}/file")),
            show(samples.url_part("image", f"file://{tmp_path}/picture")),
            show(samples.clip(56, 56, 2).part()),
        ]:
            right, spare = ask(request, 100), 1  # which the connection takes
            while isinstance(answer := ask(request, spare), Refusal):
                assert answer.status in (429, 500) and "Too many open files" in answer.message
                spare += 1
            assert spare > 1 and answer == right
