"""Registering adapters at the start and while serving, and their versions."""

import json
import os
import shutil
import subprocess
import threading
import time
from contextlib import closing

import pytest

from checkpoint.hub.test_download import COMMIT, Hub
from server.lora import (
    UPDATING,
    WEIGHTS,
    ask,
    copy,
    listed,
    load,
    modules,
    pinned,
    pool,
    question,
    receive,
    requests_info,
    send,
    send_to_wait,
    unload,
)
from server.wire import assert_refused, eventually, failed_start


@pytest.fixture
def updatable(serve, answers):
    def start(*flags, **env):
        return serve("--enable-lora", "--served-model-name=tiny", *flags, env=UPDATING | env)

    return start


def test_modules_come_as_pairs_json_and_yaml(serve, adapters, answers, tmp_path):
    odd = copy(adapters / "a", tmp_path / "lr=1,2")
    entry = {"name": "b", "path": str(adapters / "b"), "base_model_name": "alias"}
    (tmp_path / "serve.yaml").write_text(f"lora-modules:\n- a={odd}\n- {entry}\n")
    for flags in (
        ["--lora-modules", f"a={odd}", "", json.dumps(entry)],
        ["--config", tmp_path / "serve.yaml"],
    ):
        with serve("--served-model-name", "tiny", "alias", *flags) as server:
            entries = server.request("/v1/models")[1]["data"][2:]
            assert [(entry["id"], entry["root"], entry["parent"]) for entry in entries] == [
                ("a", str(odd), "tiny"),
                ("b", str(adapters / "b"), "alias"),
            ]
            assert [ask(server, name) for name in "ab"] == [answers["a"], answers["b"]]
            assert_refused(server.fetch("/v1/completions", question("c")), 404, "does not exist")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--lora-modules a={a} a={a}", "already been loaded"),
        ("--served-model-name a --lora-modules a={a}", "conflicts with a served base model"),
        ("--lora-modules a={a}/none", "No adapter found for"),
        ("--lora-modules a={a}/..", "adapter_config.json"),
        ("--lora-modules a={a} --max-lora-rank 2", "--max-lora-rank"),
        ("--lora-dir {a}/none", "--lora-dir"),
    ],
)
def test_a_bad_module_stops_the_start(build, chat_model, adapters, flags, cause):
    assert cause in failed_start(build, chat_model, *flags.format(a=adapters / "a").split())


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--lora-modules folder", "takes NAME=PATH"),
        ("--lora-modules a=", "takes NAME=PATH"),
        ('--lora-modules {"name":"a"}', "path"),
        ('--lora-modules {"name":"a","path":"folder","rank":1}', "rank"),
        ("--enable-lora --max-loras 3 --max-cpu-loras 2", "must be at least --max-loras"),
        ("--enable-lora --lora-target-modules q_proj", "is not supported"),
    ],
)
def test_bad_flags_are_a_bad_command_line(build, chat_model, flags, cause):
    command = [build / "samewise", "serve", chat_model, "--port=0", *flags.split()]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.returncode == 2 and cause in done.stderr


def test_the_routes_need_their_switch_and_adapters_enabled(serve, adapters):
    with serve("--enable-lora", env={"VLLM_ALLOW_RUNTIME_LORA_UPDATING": "0"}) as server:
        for response in load(server, "a", adapters / "a"), unload(server, "a"):
            assert_refused(response, 404, "VLLM_ALLOW_RUNTIME_LORA_UPDATING")
    with serve("--api-key=sesame", env={"VLLM_ALLOW_RUNTIME_LORA_UPDATING": " True"}) as server:
        assert unload(server, "a").status == 401
        key = {"Authorization": "Bearer sesame"}
        assert_refused(
            server.fetch("/v1/unload_lora_adapter", {}, headers=key), 400, "--enable-lora"
        )
        assert b"lora" not in server.fetch("/metrics").data


def test_load_and_unload_answer_as_vllm_does(updatable, adapters, answers):
    with updatable() as server:
        done = load(server, "mine", adapters / "a")
        assert (done.status, done.data) == (
            200,
            b"Success: LoRA adapter 'mine' added successfully.",
        )
        assert done.getheader("Content-Type").startswith("text/plain")

        for name, path, status, cause in [
            ("mine", adapters / "b", 400, "has already been loaded"),
            ("tiny", adapters / "b", 400, "conflicts with a served base model"),
            ("", adapters / "b", 400, "must be provided"),
            ("other", "", 400, "must be provided"),
            (7, adapters / "b", 400, "must be a string"),
            ("x" * 1025, adapters / "b", 400, "at most 1024 bytes"),
            ("other\0", adapters / "b", 400, "NUL"),
            ("other", f"{adapters}/b\0", 400, "NUL"),
            ("other", adapters / "none", 404, "Loading lora other failed: No adapter found for"),
            ("other", adapters, 404, "No adapter found for"),
        ]:
            assert_refused(load(server, name, path), status, cause)
        assert listed(server) == ["mine"] and ask(server, "mine") == answers["a"]

        assert unload(server, "mine").data == b"Success: LoRA adapter 'mine' removed successfully."
        assert_refused(unload(server, "mine"), 404, "cannot be found")
        assert_refused(unload(server, ""), 400, "needs to be provided")
        assert_refused(server.fetch("/v1/completions", question("mine")), 404, "does not exist")
        eventually(lambda: pool(server, "resident_bytes") == 0)
        assert pool(server, "evictions_total") == 0


def test_the_prefix_cache_does_not_cross_versions(updatable, adapters, answers, tmp_path):
    def cached(server):
        usage = server.post("/v1/completions", question("mine"))["usage"]
        return usage["prompt_tokens_details"]["cached_tokens"]

    with updatable("--enable-prompt-tokens-details") as server:
        for name in "ab":
            copy(adapters / name, tmp_path)
            assert load(server, "mine", tmp_path, load_inplace=True).status == 200
            assert [cached(server), cached(server)] == [0, 64]
            assert ask(server, "mine") == answers[name]

        os.truncate(tmp_path / WEIGHTS, 2000)
        assert_refused(load(server, "mine", tmp_path, load_inplace=True), 400, WEIGHTS)
        assert ask(server, "mine") == answers["b"]


def test_requests_keep_the_version_that_they_asked_for(updatable, adapters, answers):
    with updatable("--max-num-seqs=1", *modules(adapters, "ab")) as server:
        with pinned(server, "tiny"):
            replaced, unloaded = send_to_wait(server, "a"), send_to_wait(server, "b")
            assert load(server, "a", adapters / "c", load_inplace=True).status == 200
            assert unload(server, "b").status == 200
            assert pool(server, "resident") == 3
        assert [receive(replaced), receive(unloaded)] == [answers["a"], answers["b"]]
        assert ask(server, "a") == answers["c"]
        eventually(lambda: pool(server, "resident") == 1)


def test_a_request_that_waits_for_a_load_outlives_an_unload(updatable, adapters, answers):
    with updatable("--max-cpu-loras=1", *modules(adapters, "ab")) as server:
        with pinned(server, "b"):
            waiter = send_to_wait(server, "a")
            assert unload(server, "a").status == 200
        assert receive(waiter) == answers["a"]


@pytest.mark.parametrize("change", ["weights", "template", "deletion"])
def test_files_that_change_under_a_name_are_refused(updatable, adapters, answers, tmp_path, change):
    copy(adapters, tmp_path)
    with updatable("--max-cpu-loras=1", *modules(tmp_path, "ab")) as server:
        if change == "weights":
            copy(adapters / "c", tmp_path / "a")
        elif change == "template":
            (tmp_path / "a/chat_template.jinja").write_text("{{ messages }}")
        else:
            shutil.rmtree(tmp_path / "a")
        assert_refused(server.fetch("/v1/completions", question("a")), 400, "load_inplace")

        shutil.rmtree(tmp_path / "a", ignore_errors=True)
        copy(adapters / "a", tmp_path / "a")
        assert ask(server, "a") == answers["a"]


def test_metrics_name_the_adapters_that_have_requests(updatable, adapters):
    odd = 'say "\\"\n'
    flags = ["--max-num-seqs=1", "--max-loras=1", "--max-cpu-loras=2", *modules(adapters, "cb")]
    with updatable(*flags, f"{odd}={adapters / 'a'}") as server, pinned(server, odd):
        waiters = [send_to_wait(server, name) for name in "bbc"]
        labels, value = requests_info(server)
        assert labels == {
            "max_lora": "1",
            "running_lora_adapters": r"say \"\\\"?",
            "waiting_lora_adapters": "b,c",
        }
        assert abs(value - time.time()) < 600
        for waiter in waiters:
            waiter.close()


@pytest.fixture
def hub(build, adapters, tmp_path):
    hub = Hub(build, tmp_path)
    hub.files = {path.name: path.read_bytes() for path in (adapters / "a").iterdir()}
    with hub.origin() as hub.url, hub.origin() as hub.storage:
        hub.env = {"HF_ENDPOINT": hub.url, "HF_HUB_OFFLINE": "0", "no_proxy": "*"}
        yield hub


def test_a_hub_id_is_resolved_once(updatable, hub, adapters, answers, tmp_path):
    flags = ["--download-dir", tmp_path, "--hf-token=hf_test", "--max-cpu-loras=1"]
    with updatable(*flags, "--lora-modules", "first=owner/one", **hub.env) as server:
        assert load(server, "second", "owner/two").status == 200
        assert hub.requests[0][2]["Authorization"] == "Bearer hf_test"
        assert (tmp_path / "models--owner--two/snapshots" / COMMIT / WEIGHTS).exists()
        assert server.request("/v1/models")[1]["data"][-1]["root"] == "owner/two"

        shutil.rmtree(tmp_path / "models--owner--one/refs")
        hub.requests.clear()
        assert ask(server, "first") == ask(server, "second") == answers["a"]
        assert hub.requests == []


def test_load_inplace_follows_the_hub(updatable, hub, adapters, answers, tmp_path):
    flags = ["--download-dir", tmp_path, "--lora-modules", "x=owner/one"]
    with updatable(*flags, **hub.env) as server:
        hub.files = {path.name: path.read_bytes() for path in (adapters / "b").iterdir()}
        hub.revisions = {"main": "b" * 40, "b" * 40: "b" * 40}
        assert load(server, "x", "owner/one", load_inplace=True).status == 200
        assert ask(server, "x") == answers["b"]


def test_a_download_holds_up_nothing(updatable, hub, adapters, answers, tmp_path):
    over = threading.Event()
    hub.stall = lambda handler: over.wait(120)
    body = {"lora_name": "slow", "lora_path": "owner/slow"}
    try:
        with updatable("--download-dir", tmp_path, **hub.env) as server:
            slow = [send(server, body, "/v1/load_lora_adapter") for _ in range(16)]
            eventually(lambda: len(hub.requests) >= 16)
            assert_refused(load(server, "more", "owner/more"), 429, "already downloading")
            assert load(server, "b", adapters / "b").status == 200
            assert ask(server, "b") == answers["b"]
        for connection in slow:
            with closing(connection):
                assert connection.getresponse().status == 503
    finally:
        over.set()


def test_a_batch_gets_the_servers_answers(build, long_model, adapters, answers):
    def line(custom_id, body, url="/v1/completions"):
        return json.dumps({"custom_id": custom_id, "url": url, "body": body}) + "\n"

    names = [*"abcd", "tiny"] * 150
    lines = [line(str(i), question(name)) for i, name in enumerate(names)]
    lines.insert(0, line("stream", question("c", stream=True)))
    lines.append(line("unknown", question("e")))
    lines.append(line("unload", {"lora_name": "a"}, "/v1/unload_lora_adapter"))
    command = [build / "samewise", "run-batch", long_model, "-i", "-", "-o", "-", "--threads=1"]
    command += ["--served-model-name=tiny", "--max-cpu-loras=1", "--lora-dir", adapters]
    done = subprocess.run(
        [*command, *modules(adapters, "a")],
        input="".join(lines).encode(),
        capture_output=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr

    results = {r["custom_id"]: r["response"] for r in map(json.loads, done.stdout.splitlines())}
    statuses = [results[key]["status_code"] for key in ("stream", "unknown", "unload")]
    assert statuses == [400, 404, 400]
    for i, name in enumerate(names):
        body = results[str(i)]["body"]
        assert (body["model"], body["choices"][0]["logprobs"]) == (name, answers[name])
