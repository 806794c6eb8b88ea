"""Which adapters are in memory, and what happens to the requests that wait for one."""

import json
import os
import random
import select
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

from server.lora import (
    UPDATING,
    WEIGHTS,
    ask,
    await_waiting,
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
from server.wire import assert_refused, await_load, eventually


@pytest.fixture
def serve_pool(serve, adapters, answers):
    def start(size, *flags):
        own = ["--served-model-name=tiny", f"--max-cpu-loras={size}", f"--lora-dir={adapters}"]
        return serve(*own, *flags, env=UPDATING)

    return start


def test_the_least_recently_used_is_evicted_and_comes_back_with_the_same_bits(serve_pool, answers):
    with serve_pool(2) as server:
        for name, resident in zip("abacbd", ["a", "ab", "ab", "ac", "bc", "bd"], strict=True):
            assert ask(server, name) == answers[name]
            assert sorted(listed(server)) == list(resident)
        counts = [pool(server, name) for name in ("loads_total", "evictions_total", "resident")]
        assert counts == [5, 3, 2]


def test_only_memory_bounds_the_pool_by_default(serve, adapters):
    with serve("--max-loras=1", *modules(adapters, "abcd")) as server:
        assert pool(server, "resident") == 4


def test_the_pool_keeps_within_its_bytes(serve_pool, answers):
    with serve_pool(9) as server:
        ask(server, "a")
        small = int(pool(server, "resident_bytes"))
        ask(server, "large")
        large = int(pool(server, "resident_bytes")) - small
    assert large > 3 * small

    with serve_pool(9, f"--lora-memory-bytes={large + small}") as server:
        for name in "a", "b", "c", "large":
            assert ask(server, name) == answers[name]
        assert listed(server) == ["c", "large"]
        assert pool(server, "resident_bytes") == large + small

    with serve_pool(9, f"--lora-memory-bytes={large - 1}") as server:
        ask(server, "a")
        response = server.fetch("/v1/completions", question("large"))
        assert_refused(response, 400, "--lora-memory-bytes")
        assert listed(server) == ["a"]


def test_idle_adapters_answer_while_a_load_waits_for_room(serve_pool, answers):
    with serve_pool(9) as server:
        ask(server, "large")
        large = int(pool(server, "resident_bytes"))
    with serve_pool(9, f"--lora-memory-bytes={large}") as server:
        ask(server, "b")
        with pinned(server, "a"):
            waiter = send_to_wait(server, "large")
            late = send_behind_waiter(server, "a")
            assert ask(server, "b") == answers["b"]
        assert (receive(waiter), receive(late)) == (answers["large"], answers["a"])


def test_a_tokenizer_counts_as_room_to_gain(serve, long_model, adapters, answers, tmp_path):
    copy(adapters, tmp_path)
    for name, padding in ("b", " "), ("c", "\n"):
        text = (long_model / "tokenizer.json").read_text()
        (tmp_path / name / "tokenizer.json").write_text(text + padding * 1_000_000)
    with serve("--lora-memory-bytes=3000000", "--lora-dir", tmp_path) as server:
        ask(server, "b")
        with pinned(server, "a"):
            assert ask(server, "c") == answers["c"]
            assert listed(server) == ["a", "c"]


def test_an_adapter_in_use_is_passed_over(serve_pool, answers):
    with serve_pool(2) as server, pinned(server, "a"):
        for name in "bcd":
            assert ask(server, name) == answers[name]
            assert listed(server) == ["a", name]


def test_waiters_hold_no_worker_and_share_one_load(serve_pool, answers):
    with serve_pool(1) as server:
        with pinned(server, "a"):
            waiters = [send(server, question("b")) for _ in range(20)]
            await_waiting(server, 20)
            assert ask(server, "tiny") == answers["tiny"]
            assert listed(server) == ["a"]
        assert [receive(waiter) for waiter in waiters] == [answers["b"]] * 20
        assert pool(server, "loads_total") == 2


def send_behind_waiter(server, model):
    """The victim still answers until the loader has found that there is no room."""
    waiting = server.metric("num_requests_waiting")
    for _ in range(100):
        connection = send(server, question(model))
        while not select.select([connection.sock], [], [], 0.01)[0]:
            queued = requests_info(server)[0]["waiting_lora_adapters"].split(",")
            if queued[-1] == model and server.metric("num_requests_waiting") > waiting:
                return connection
        receive(connection)
    raise AssertionError("new requests keep overtaking the waiter")


def test_a_waiter_is_not_starved_by_new_requests_for_its_victim(serve_pool, answers):
    with serve_pool(1) as server:
        with pinned(server, "a"):
            first = send_to_wait(server, "b")
            second = send_to_wait(server, "c")
            late = send_behind_waiter(server, "a")
        assert [receive(c) for c in (first, second, late)] == [answers[name] for name in "bca"]
        assert (listed(server), pool(server, "loads_total")) == (["a"], 4)


def test_a_waiter_that_leaves_costs_nothing(serve_pool, answers):
    with serve_pool(1) as server, pinned(server, "a"):
        leaver = send_to_wait(server, "b")
        late = send_behind_waiter(server, "a")
        leaver.close()
        assert receive(late) == answers["a"]
        await_load(server, 1, 0)
        assert (pool(server, "loads_total"), pool(server, "evictions_total")) == (1, 0)
        eventually(lambda: server.request("/load")[1] == {"server_load": 1})


def test_a_waiting_body_counts_as_buffered(serve_pool, answers):
    body = question("b", padding="x" * 600_000)
    with serve_pool(1, "--max-body-size=1M", "--max-buffered-size=1M") as server:
        with pinned(server, "a"):
            leaver = send(server, body)
            await_waiting(server, 1)
            assert_refused(server.fetch("/v1/completions", body), 429, "--max-buffered-size")
            leaver.close()
            await_waiting(server, 0)
            waiter = send(server, body)
            await_waiting(server, 1)
        assert receive(waiter) == answers["b"]
        server.post("/v1/completions", body)


def test_a_call_that_has_waited_keeps_its_id_and_fails_with_a_status(serve_pool):
    with serve_pool(1) as server:
        response = server.fetch("/v1/completions", question("a", stream=True, prompt=[999]))
        assert_refused(response, 400, "out of vocabulary")
        body, headers = question("b", stream=True), {"X-Request-Id": "mine"}
        first = server.fetch("/v1/completions", body, headers=headers).data.splitlines()[0]
        chunk = json.loads(first.removeprefix(b"data: "))
        assert (chunk["id"], chunk["model"]) == ("cmpl-mine", "b")


def end_with_nan(path):
    path.write_bytes(path.read_bytes()[:-4] + b"\xff" * 4)


@pytest.mark.parametrize("spoil", [lambda path: os.truncate(path, 2000), end_with_nan])
def test_a_failed_load_evicts_nothing(serve, adapters, answers, tmp_path, spoil):
    copy(adapters, tmp_path)
    spoil(tmp_path / "b" / WEIGHTS)
    with serve("--max-cpu-loras=1", "--lora-dir", tmp_path) as server:
        ask(server, "a")
        assert_refused(server.fetch("/v1/completions", question("b")), 400, WEIGHTS)
        assert (listed(server), pool(server, "evictions_total")) == (["a"], 0)
        assert ask(server, "c") == answers["c"]


def test_sigterm_ends_waiters_with_503(serve_pool, adapters):
    with serve_pool(1) as server, pinned(server, "a"):
        body = {"lora_name": "new", "lora_path": str(adapters / "c")}
        waiters = [send(server, body, "/v1/load_lora_adapter"), send_to_wait(server, "b")]
        eventually(lambda: server.request("/load")[1] == {"server_load": 3})
        server.process.send_signal(signal.SIGTERM)
        for waiter in waiters:
            with closing(waiter):
                assert waiter.getresponse().status == 503
        server.process.wait(timeout=60)


def test_waiters_are_answered_while_the_server_drains(serve_pool, answers):
    with serve_pool(1, "--shutdown-timeout=600") as server:
        with pinned(server, "a"):
            waiter = send_to_wait(server, "b")
            server.process.send_signal(signal.SIGTERM)
            eventually(lambda: "shutting down" in server.log)
        assert receive(waiter) == answers["b"]
        server.process.wait(timeout=60)


def test_a_thousand_names_keep_no_files_open(serve, adapters, answers):
    names = [f"n{i}={adapters / 'abcd'[i % 4]}" for i in range(1000)]
    with serve("--max-cpu-loras=300", "--lora-modules", *names) as server:
        assert len(listed(server)) == 1000 and pool(server, "resident") == 300
        assert len(os.listdir(f"/proc/{server.process.pid}/fd")) < 30
        for i in 0, 501, 999:
            assert ask(server, f"n{i}") == answers["abcd"[i % 4]]


def test_requests_race_with_loads_and_unloads(serve_pool, adapters, answers):
    def request(server, chance):
        name = chance.choice([*"abcd", "tiny", "x", "x", "y", "y"])
        if chance.random() < 0.2:
            return send(server, question(name, n=2, temperature=1, stream=True)).close()
        status, answer = server.request("/v1/completions", question(name))
        if (status, name) != (404, "y"):
            assert status == 200, answer
            allowed = {"x": "ab", "y": "cd"}.get(name, [name])
            assert answer["choices"][0]["logprobs"] in [answers[one] for one in allowed]

    def update(server, chance):
        assert load(server, "x", adapters / chance.choice("ab"), load_inplace=True).status == 200
        body = {"lora_name": "y", "lora_path": str(adapters / chance.choice("cd"))}
        send(server, body, "/v1/load_lora_adapter").close()
        assert server.fetch("/v1/load_lora_adapter", body).status in (200, 400)
        server.fetch("/metrics")
        listed(server)
        assert unload(server, "y").status in (200, 404)

    def client(server, seed):
        chance = random.Random(seed)
        for _ in range(40):
            (update if seed < 2 else request)(server, chance)
            assert pool(server, "resident") <= 2

    with ExitStack() as stack:
        server = stack.enter_context(serve_pool(2, "--lora-modules", f"x={adapters / 'a'}"))
        with ThreadPoolExecutor(8) as threads:
            list(threads.map(client, [server] * 8, range(8)))

        await_load(server, 0, 0)
        idle = {"max_lora": "2", "running_lora_adapters": "", "waiting_lora_adapters": ""}
        eventually(lambda: requests_info(server)[0] == idle)

        # No pin is left behind.
        stack.enter_context(pinned(server, "a"))
        stack.enter_context(pinned(server, "b"))
