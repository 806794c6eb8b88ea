"""Whatever goes wrong between two servers, requests are answered and blocks come back."""

import json
import os
import random
import re
import shutil
import signal
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import pytest

import adapters
import tiny
from cluster.hosts import two_hosts
from cluster.processes import eventually
from engine.test_same_bits import serve
from transfer.pairs import failures_of, leases_of, lend, start, tokens_from, wait_until_empty

PATH = "/v1/completions"
PROMPT = random.Random(1).choices(range(tiny.VOCAB), k=900)
BODY = {"prompt": PROMPT, "seed": 1, "logprobs": 2, "max_tokens": 10}
ENDLESS = {"prompt": [1], "max_tokens": 1000, "ignore_eos": True, "n": 128}
NEVER = 3600  # a lease that only its own release can end


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """PROMPT has 2.8 MB of keys and values."""
    return tiny.save(tmp_path_factory.mktemp("model"), "llama", head_dim=128)


@pytest.fixture(scope="module")
def prefill(build, folder):
    with start(build, folder, "producer", lease=NEVER) as server:
        yield server


@pytest.fixture(scope="module")
def decode(build, folder):
    flags = ["--no-enable-prefix-caching", "--kv-transfer-timeout=2"]
    with start(build, folder, "consumer", *flags) as server:
        yield server


@pytest.fixture(scope="module")
def expected(prefill):
    return answer_of(prefill, BODY)


def answer_of(server, body):
    return serve(server, [body], at_once=1)


def check_fallback(decode, body, expected, cause):
    failures, logged = failures_of(decode), len(decode.log)
    assert answer_of(decode, body) == expected
    assert failures_of(decode) == failures + 1
    eventually(lambda: "computed here" in decode.log[logged:])
    assert cause in decode.log[logged:]


@contextmanager
def pending(server, body):
    """A request whose client leaves at the end."""
    with closing(server.connect()) as client:
        client.request("POST", PATH, json.dumps(body), {"Content-Type": "application/json"})
        yield


@contextmanager
def frozen(server):
    server.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        server.process.send_signal(signal.SIGCONT)


def received_by(host):
    lines = Path(f"/proc/{host.pid}/net/dev").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if "cable:" in line)


@pytest.fixture
def slow_pair(build, folder, tmp_path):
    """Two hosts, between which PROMPT takes three seconds. The last item waits for its start."""
    with two_hosts() as (near, far), ExitStack() as stack:
        far.run("tc qdisc add dev cable root tbf rate 8mbit burst 100k latency 10s")
        flags = ["--uds", tmp_path / "prefill"]
        env = {"VLLM_NIXL_SIDE_CHANNEL_HOST": far.address}
        prefill = start(build, folder, "producer", *flags, env=env, launcher=far.launcher)
        flags = ["--uds", tmp_path / "decode", "--kv-transfer-peers", far.address]
        decode = start(build, folder, "consumer", *flags, launcher=near.launcher)
        yield (
            stack.enter_context(prefill),
            stack.enter_context(decode),
            lambda: eventually(lambda: received_by(near) > 400_000),
        )


@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
def test_a_prefill_server_lost_in_mid_transfer_costs_no_request(slow_pair, expected, blow):
    prefill, decode, wait_for_transfer = slow_pair
    with ThreadPoolExecutor(1) as client:
        answer = client.submit(answer_of, decode, lend(prefill, BODY))
        wait_for_transfer()
        prefill.process.send_signal(blow)
        decode.post(PATH, {"prompt": [5, 6]})
        assert blow == signal.SIGKILL or not answer.done()
        assert answer.result(timeout=120) == expected
    assert failures_of(decode) == 1 and tokens_from(decode, "local_compute") == len(PROMPT) + 2
    assert "the transfer broke off" in decode.log
    wait_until_empty(decode)

    if blow == signal.SIGKILL:
        prefill.expected_status = -blow
        return
    prefill.process.send_signal(signal.SIGCONT)
    assert answer_of(decode, BODY) == expected
    decode.post(PATH, lend(prefill, {"prompt": list(range(20))}))
    assert tokens_from(decode, "external_kv_transfer") == 19
    wait_until_empty(prefill, decode)


def test_an_abort_in_mid_transfer_spoils_nobody(slow_pair, expected):
    prefill, decode, wait_for_transfer = slow_pair
    other = {**BODY, "prompt": PROMPT[::-1], "max_tokens": 100}
    with pending(decode, lend(prefill, BODY)):
        wait_for_transfer()
    eventually(lambda: decode.metric("num_requests_running") == 0)
    answers = [answer_of(decode, other)]
    wait_until_empty(prefill, decode)
    assert [answer_of(decode, other), answer_of(prefill, other)] == answers * 2
    assert answer_of(decode, BODY) == expected


@pytest.mark.parametrize(("side", "blow"), [(0, "SIGTERM"), (1, "SIGTERM"), (1, "SIGKILL")])
def test_either_side_may_end_in_mid_transfer(slow_pair, side, blow):
    prefill, decode, wait_for_transfer = slow_pair
    ending, staying = slow_pair[side], slow_pair[1 - side]
    with pending(decode, lend(prefill, BODY)):
        wait_for_transfer()
        ending.expected_status = -signal.SIGKILL if blow == "SIGKILL" else 0
        ending.process.send_signal(signal.Signals[blow])
        ending.process.wait(timeout=60)
        wait_until_empty(staying)
    assert staying.metric("nixl_num_kv_expired_reqs_total") == 0


def test_a_draining_prefill_server_waits_for_its_leases(build, folder, decode, expected):
    with start(build, folder, "producer", "--shutdown-timeout=600", lease=NEVER) as prefill:
        body, failures = lend(prefill, BODY), failures_of(decode)
        prefill.process.terminate()
        eventually(lambda: prefill.request("/health")[0] == 503)
        time.sleep(0.2)
        assert answer_of(decode, body) == expected and failures_of(decode) == failures
        prefill.process.wait(timeout=60)


def test_a_frozen_server_is_given_up_in_the_handshake(prefill, decode, expected):
    body = lend(prefill, BODY)
    with frozen(prefill):
        check_fallback(decode, body, expected, "silent for too long")
    assert answer_of(decode, body) == expected
    wait_until_empty(prefill, decode)


def test_a_lease_serves_once_and_only_its_own_prompt(prefill, decode, expected):
    body = lend(prefill, BODY)
    params = body["kv_transfer_params"]
    guessed = {**params, "remote_request_id": "samewise-" + "0" * 32}
    check_fallback(decode, {**BODY, "kv_transfer_params": guessed}, expected, "no such lease")
    assert leases_of(prefill) == 1
    assert answer_of(decode, body) == expected
    wait_until_empty(prefill)
    check_fallback(decode, body, expected, "no such lease")

    other = lend(prefill, {**BODY, "prompt": [0, *PROMPT[1:]]})
    check_fallback(decode, {**other, **BODY}, expected, "for other tokens, or another adapter")
    wait_until_empty(prefill, decode)


def test_another_adapter_of_the_same_name_is_refused(build, folder, tmp_path):
    with ExitStack() as stack:
        servers = []
        for seed in range(2):
            adapters.save(tmp_path / str(seed), folder, seed=seed)
            flags = ["--lora-modules", f"tuned={tmp_path / str(seed)}"]
            servers.append(stack.enter_context(start(build, folder, "both", *flags)))
        body = {**BODY, "model": "tuned"}
        expected = answer_of(servers[1], body)
        check_fallback(servers[1], lend(servers[0], body), expected, "another adapter")


@pytest.mark.parametrize(
    ("flags", "difference"),
    [
        (["--dtype=bfloat16"], "another type of KV cache: float16, where ours is bfloat16"),
        (["--dtype=half"], "another --dtype: auto, where ours is float16"),
        (["--hf-overrides.rms_norm_eps=0.1"], "another architecture, shape or setting"),
        ([], "another set of weights"),
    ],
)
def test_another_model_is_refused_with_the_difference(
    build, folder, prefill, tmp_path, flags, difference
):
    if not flags:
        folder = shutil.copytree(folder, tmp_path / "other")
        with tiny.edit_weights(folder) as weights:
            weights["model.embed_tokens.weight"][50, 7] *= 1.01
    with start(build, folder, "consumer", *flags, kv_load_failure_policy="fail") as strict:
        body = lend(prefill, {**BODY, "n": 2})
        status, answer = strict.request(PATH, body)
        assert status == 500 and difference in answer["error"]["message"]
        assert difference.encode() in strict.fetch(PATH, {**body, "stream": True}).data
        assert strict.metric("generation_tokens_total") == 0
        wait_until_empty(prefill, strict)


def test_nothing_is_sent_to_a_port_that_is_something_else(prefill, decode, expected):
    body = lend(prefill, BODY)
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(1) as other:

        def greet():
            with listener.accept()[0] as connection:
                connection.sendall(b"220 mail is welcome\r\n")
                return connection.recv(100)

        heard = other.submit(greet)
        params = {**body["kv_transfer_params"], "remote_port": listener.getsockname()[1]}
        misled = {**BODY, "kv_transfer_params": params}
        check_fallback(decode, misled, expected, "does not speak samewise's protocol")
        assert heard.result() == b""
    check_fallback(decode, misled, expected, "Connection refused")
    params["remote_host"] = "localhost"
    check_fallback(decode, misled, expected, "not an address among --kv-transfer-peers")

    # Nor does the side channel mind a stranger.
    address = "127.0.0.1", body["kv_transfer_params"]["remote_port"]
    for rubbish in b"GET / HTTP/1.1\r\n\r\n", bytes(8), bytes([3, *bytes(10)]):
        with socket.create_connection(address) as stranger:
            stranger.sendall(rubbish)
    assert answer_of(decode, body) == expected
    wait_until_empty(prefill, decode)


@pytest.mark.parametrize("change", [{"max_tokens": 10**6}, {"top_p": "x"}, {"model": "none"}])
def test_a_request_that_the_decoder_refuses_gives_its_leases_back(prefill, decode, change):
    body = lend(prefill, {"prompt": [PROMPT, PROMPT[5:]]})
    assert leases_of(prefill) == 2
    assert decode.request(PATH, {**body, **change})[0] in (400, 404)
    wait_until_empty(prefill)


def test_a_client_that_leaves_the_prefill_server_takes_its_lease_along(prefill):
    with pending(prefill, {**ENDLESS, "kv_transfer_params": {"do_remote_decode": True}}):
        eventually(lambda: leases_of(prefill) == 1)
    wait_until_empty(prefill)


def test_a_lease_runs_out_unless_a_decoder_waits_for_it(build, folder, expected):
    with (
        start(build, folder, "producer", lease=1.5) as prefill,
        start(build, folder, "consumer", "--max-num-seqs=1", "--max-choices=9999") as decode,
        ThreadPoolExecutor(1) as client,
    ):
        with pending(decode, {**ENDLESS, "n": 2000}):
            eventually(lambda: decode.metric("num_requests_running") == 1)
            answer = client.submit(answer_of, decode, lend(prefill, BODY))
            for expired in 1, 2:
                late = lend(prefill, BODY)
                eventually(lambda n=expired: prefill.metric("nixl_num_kv_expired_reqs_total") == n)
            assert leases_of(prefill) == 1 and not answer.done()
        assert answer.result() == expected and failures_of(decode) == 0
        check_fallback(decode, late, expected, "no such lease")
        wait_until_empty(prefill, decode)


def test_a_server_whose_cache_is_full_of_its_own_leases_goes_on(build, folder, expected):
    """The second prompt waits for the lease's blocks, and the lease for a place behind it."""
    flags = ["--kv-cache-memory-bytes=3200K"]
    with start(build, folder, "both", *flags, lease=2) as server:
        body = lend(server, BODY)
        with pending(server, {"prompt": PROMPT[::-1]}):
            eventually(lambda: server.metric("num_requests_waiting") == 1)
            assert answer_of(server, body) == expected
        assert server.metric("nixl_num_kv_expired_reqs_total") == 1


@pytest.mark.parametrize(
    "body",
    [{"prompt": [PROMPT[i:] for i in range(3)]}, {"prompt": [*PROMPT, *PROMPT[:120]], "n": 3}],
    ids=["prompts", "samples"],
)
def test_a_request_never_waits_for_its_own_leases(build, folder, decode, body):
    body = {**BODY, "max_tokens": 2, **body}
    flags = ["--kv-cache-memory-bytes=3072K"]
    with start(build, folder, "producer", *flags, lease=NEVER) as small:
        assert answer_of(decode, lend(small, body)) == answer_of(decode, body)
        assert "needs the blocks of its own leases" in small.log
        wait_until_empty(small)


def test_a_full_prefill_server_keeps_the_leases_that_decoders_wait_for(build, folder, expected):
    with (
        start(build, folder, "both", "--kv-cache-memory-bytes=3200K", lease=1.5) as prefill,
        start(build, folder, "consumer", "--max-num-seqs=1", "--max-choices=9999") as decode,
        ThreadPoolExecutor(1) as client,
    ):
        with pending(decode, {**ENDLESS, "n": 2000}):
            eventually(lambda: decode.metric("num_requests_running") == 1)
            answer = client.submit(answer_of, decode, lend(prefill, BODY))
            with pending(prefill, {"prompt": PROMPT[::-1]}):
                time.sleep(3)
                assert prefill.metric("num_requests_waiting") == 1
        assert answer.result() == expected and failures_of(decode) == 0


def test_prefill_url_passes_over_servers_that_are_down(build, folder, prefill, expected):
    with start(build, folder, "producer") as other:
        flags = ["--no-enable-prefix-caching", "--kv-transfer-timeout=2"]
        with start(build, folder, None, *flags, "--prefill-url", prefill.url, other.url) as decode:
            with frozen(other):
                assert [answer_of(decode, BODY) for _ in range(3)] == [expected] * 3
                assert f"{other.url} is down" in decode.log and failures_of(decode) == 0
            eventually(lambda: f"{other.url} is back" in decode.log)

            other.expected_status = -signal.SIGKILL
            other.process.kill()
            assert [answer_of(decode, BODY) for _ in range(3)] == [expected] * 3
            assert tokens_from(decode, "local_compute") == 6
            with frozen(prefill):
                check_fallback(decode, BODY, expected, prefill.url)


def test_prefill_url_of_a_server_that_does_not_lend(build, folder, decode, expected):
    with start(build, folder, None, "--prefill-url", decode.url) as asking:
        check_fallback(asking, BODY, expected, f"{decode.url}: status 400, with `kv_transfer")


@pytest.mark.parametrize("way", ["router", "prefill-url"])
def test_after_1000_requests_with_random_aborts_both_caches_are_empty(build, folder, way):
    """A few leases can only run out: those whose client leaves before the decoder hears of them."""
    small = ["--kv-cache-memory-bytes=4M", "--max-num-seqs=4"]
    with start(build, folder, "producer", *small, lease=10) as prefill:
        asks = ["--prefill-url", prefill.url] if way == "prefill-url" else []
        with start(build, folder, "consumer", *small, *asks) as decode:

            def body_of(index):
                prompt = PROMPT[index % 20 :][: 20 + index % 20 * 9]
                return {**BODY, "prompt": prompt, "n": 1 + index % 2}

            wanted = [answer_of(prefill, body_of(index)) for index in range(20)]

            def ask(index):
                dice = random.Random(index)
                body = body_of(index) if asks else lend(prefill, body_of(index))
                if dice.random() < 0.5:
                    assert answer_of(decode, body) == wanted[index % 20]
                    return
                with pending(decode, {**body, "max_tokens": 500, "stream": index % 3 == 0}):
                    time.sleep(dice.choice([0.001, 0.003, 0.01, 0.05]))

            with ThreadPoolExecutor(8) as clients:
                list(clients.map(ask, range(1000)))
            wait_until_empty(prefill, decode)
            assert decode.metric("request_success_total", label='"abort"') > 100
            assert tokens_from(decode, "external_kv_transfer") > 0
            assert prefill.metric("nixl_num_kv_expired_reqs_total") < 100


LENT = {"do_remote_prefill": True, "remote_request_id": "samewise-" + "a" * 32}
LENT |= {"remote_host": "127.0.0.1", "remote_port": 1}


@pytest.mark.parametrize(
    ("side", "params", "cause"),
    [
        ("decode", {"do_remote_decode": True}, "kv_producer or kv_both"),
        ("prefill", LENT, "kv_consumer or kv_both"),
        ("decode", {**LENT, "do_remote_decode": True}, "not both"),
        ("decode", {**LENT, "remote_request_id": "cmpl-1"}, "both servers must be samewise"),
        ("decode", {**LENT, "remote_host": None}, "remote_host"),
        ("decode", {**LENT, "remote_port": 70000}, "remote_port"),
        ("decode", {"do_remote_prefill": "yes"}, "true or false"),
        ("decode", [], "an object"),
    ],
)
def test_params_that_cannot_be_used(request, side, params, cause):
    server = request.getfixturevalue(side)
    status, answer = server.request(PATH, {**BODY, "kv_transfer_params": params})
    assert status == 400 and cause in answer["error"]["message"]
    assert answer["error"]["param"] == "kv_transfer_params"


def test_a_stream_cannot_lend(prefill):
    body = {**BODY, "stream": True, "kv_transfer_params": {"do_remote_decode": True}}
    assert prefill.request(PATH, body)[1]["error"]["param"] == "stream"


BOTH = "--kv-transfer-config.kv_role=kv_both"


@pytest.mark.parametrize(
    ("flags", "env", "cause"),
    [
        (["--kv-transfer-config={}"], {}, "needs a kv_role"),
        (["--kv-transfer-config.kv_role=both"], {}, "kv_role must be kv_producer|"),
        ([BOTH, "--kv-transfer-config.kv_connector=LMCacheConnectorV1"], {}, "NixlConnector"),
        ([BOTH, "--kv-transfer-config.kv_connector_module_path=x"], {}, "not a supported key"),
        ([BOTH, "--kv-transfer-peers=10.0.0.0/33"], {}, "number of bits"),
        ([BOTH, "--runner=pooling"], {}, "for models that generate"),
        ([BOTH], {"VLLM_NIXL_SIDE_CHANNEL_PORT": "x"}, "takes a port"),
        ([BOTH], {"UCX_TLS": "none"}, "UCX cannot start"),
        (["--prefill-url=localhost:8000"], {}, "takes a server's root"),
        (["--prefill-url=http://localhost:8000/v1"], {}, "takes a server's root"),
        (["--prefill-url=http://me:secret@localhost"], {}, "takes no password"),
    ],
)
def test_what_cannot_start_says_why(build, folder, flags, env, cause):
    command = start(build, folder, None, *flags, "--port=0").command
    done = subprocess.run(command, capture_output=True, text=True, timeout=60, env=os.environ | env)
    assert done.returncode in (1, 2) and cause in done.stderr and "Sanitizer" not in done.stderr


def test_on_one_machine_nothing_listens_outside_it(build, folder, tmp_path):
    with two_hosts() as (near, _):
        flags = ["--uds", tmp_path / "socket"]
        with start(build, folder, "both", *flags, launcher=near.launcher):
            listing = subprocess.check_output([*near.launcher, "ss", "-Hltn"], text=True)
    hosts = [line.split()[3].rpartition(":")[0] for line in listing.splitlines()]
    assert len(hosts) >= 2 and set(hosts) == {"127.0.0.1"}


def test_ucx_neither_patches_libc_nor_catches_a_crash(build, chat_model):
    with start(build, chat_model, "producer") as server:
        maps = Path(f"/proc/{server.process.pid}/smaps").read_text()
        status = Path(f"/proc/{server.process.pid}/status").read_text()
    assert "libucp" in maps
    written = re.findall(r"r.xp .*/libc\.so.*\n(?:.*\n)*?Anonymous: +(\d+)", maps)
    assert set(written) == {"0"}
    caught = int(re.search(r"SigCgt:\s+(\w+)", status)[1], 16)
    assert not caught >> signal.SIGILL - 1 & 1
