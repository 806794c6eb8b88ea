"""Loading, Ctrl-C, shutting down, and forks."""

import os
import signal
import socket
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
import torch

from cluster.processes import eventually
from samewise import LLM, SamplingParams

ENDLESS = SamplingParams(n=1000, max_tokens=None, ignore_eos=True)
SEEDED = SamplingParams(seed=1, logprobs=1)


@pytest.fixture
def script(build, chat_model):
    @contextmanager
    def start(source, **env):
        source = f"from samewise import *\nMODEL = {str(chat_model)!r}\n{textwrap.dedent(source)}"
        with subprocess.Popen(
            [sys.executable, "-u", "-c", source],
            env={**os.environ, "PYTHONPATH": str(build / "python"), **env},
            stdout=subprocess.PIPE,
            text=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        ) as process:
            try:
                yield process
                assert process.wait(timeout=60) == 0
            finally:
                process.kill()

    return start


def is_running(llm):
    return any(one.name.endswith("requests_running") and one.value for one in llm.get_metrics())


def test_ctrl_c_cancels_a_call_and_leaves_the_model_usable(script):
    with script("""
        import threading, time
        llm = LLM(MODEL)
        def tell():
            while not llm.get_metrics()[0].value:
                time.sleep(0.01)
            print("running")
        threading.Thread(target=tell).start()
        try:
            llm.generate(["a"] * 100, SamplingParams(n=1000, max_tokens=None, ignore_eos=True))
        except KeyboardInterrupt:
            print(len(llm.generate("a", SamplingParams(ignore_eos=True))[0].outputs[0].token_ids))
    """) as process:
        assert process.stdout.readline() == "running\n"
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=60)[0] == "16\n"


def test_ctrl_c_ends_a_download(script, tmp_path):
    source = """
        try:
            LLM("some/model")
        except KeyboardInterrupt:
            print("interrupted")
    """
    with socket.create_server(("127.0.0.1", 0)) as silent_hub:
        env = {"HF_ENDPOINT": f"http://127.0.0.1:{silent_hub.getsockname()[1]}", "no_proxy": "*"}
        silent_hub.settimeout(60)
        with script(source, HF_HUB_CACHE=str(tmp_path), **env) as process, silent_hub.accept()[0]:
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=20)[0] == "interrupted\n"


@pytest.mark.parametrize("ranks", [1, 2])
def test_ctrl_c_ends_the_reading_of_weights(script, ranks, capfd):
    source = f"""
        import signal
        from samewise._native import _library
        def load(**overrides):
            LLM(MODEL, load_format="dummy", hf_overrides=overrides, threads=1,
                tensor_parallel_size={ranks})
        load()
        _library.samewise_wait = lambda *_: signal.raise_signal(signal.SIGINT)
        try:
            load(intermediate_size=1 << 19)
        except KeyboardInterrupt:
            print("interrupted")
    """
    with script(source) as process:
        assert process.stdout.read() == "interrupted\n"
    assert capfd.readouterr().err.count("KV cache") == ranks  # The first load's sizes.


def test_a_fork_neither_hangs_nor_harms_its_parent(script):
    with script("""
        import os, sys
        llm = LLM(MODEL)
        if os.fork() == 0:
            try:
                llm.generate("a")
            except RuntimeError as error:
                print(error)
            print(len(LLM(MODEL).generate("a")))
            sys.exit()
        assert os.wait()[1] == 0
        print(len(llm.generate("a")))
    """) as process:
        lines = process.communicate(timeout=60)[0].splitlines()
        assert "does not survive a fork" in lines[0] and lines[1:] == ["1", "1"]


def test_neither_pytorch_nor_numpy_is_imported_for_text(script):
    with script("""
        import sys
        LLM(MODEL).chat([{"role": "user", "content": "a"}])
        print(*{"torch", "transformers", "numpy", "PIL"} & sys.modules.keys())
    """) as process:
        assert process.stdout.read() == "\n"


@pytest.mark.parametrize("end", ["llm.shutdown()", "del llm"])
def test_a_model_leaves_no_thread_or_file_behind(script, end):
    with script(f"""
        import os, time
        def count():
            return [len(os.listdir(f"/proc/self/{{kind}}")) for kind in ("task", "fd")]
        before = count()
        for _ in range(3):
            llm = LLM(MODEL, threads=3)
            llm.generate("a", use_tqdm=False)
            assert count() > before
            {end}
        deadline = time.monotonic() + 30  # A joined thread is listed a moment longer.
        while count() != before and time.monotonic() < deadline:
            time.sleep(0.01)
        print(count() == before)
    """) as process:
        assert process.stdout.read() == "True\n"


def test_shutdown_ends_another_threads_call(chat_model):
    llm = LLM(chat_model)
    with ThreadPoolExecutor() as threads:
        call = threads.submit(llm.generate, ["a"] * 20, ENDLESS)
        eventually(lambda: is_running(llm))
        llm.shutdown()
        with pytest.raises(RuntimeError, match="has been shut down"):
            call.result()
    llm.shutdown()
    with pytest.raises(RuntimeError, match="has been shut down"):
        llm.generate("a")


def test_a_signals_handler_may_shut_down_a_call_that_holds_an_event(script):
    source = """
        import signal
        from samewise._native import _library
        llm, take = LLM(MODEL), _library.samewise_take
        def take_then_signal(*arguments):
            if found := take(*arguments):
                signal.raise_signal(signal.SIGTERM)
            return found
        _library.samewise_take = take_then_signal
        signal.signal(signal.SIGTERM, lambda *_: llm.shutdown())
        try:
            llm.generate(["a", "b"], [SamplingParams(), SamplingParams(n=1000, max_tokens=None)])
        except RuntimeError as error:
            print(error)
    """
    with script(source, MALLOC_PERTURB_="1") as process:
        assert process.stdout.read() == "the model has been shut down\n"


def test_ranks_give_the_same_bits(llm, chat_model):
    with LLM(chat_model, tensor_parallel_size=2, threads=1, dtype=torch.float32) as split:
        assert split.generate("a", SEEDED)[0].outputs == llm.generate("a", SEEDED)[0].outputs


@pytest.mark.parametrize(
    "settings, cause",
    [
        ({"max_model_length": 5}, "--max-model-length"),
        ({"dtype": "int3"}, "--dtype"),
        ({"cpu_offload_gb": 4}, "--cpu-offload-gb is not supported"),
        ({"api_key": "a"}, "--api-key is not supported: only `serve` listens"),
        ({"hf_overrides": print}, "hf_overrides must be a value"),
        ({"revision": "a\0b"}, "NUL"),
        ({"hf_overrides": {"architectures": ["Nothing"]}}, "Nothing"),
    ],
)
def test_a_bad_setting_is_named(chat_model, settings, cause):
    with pytest.raises(ValueError, match=cause):
        LLM(chat_model, **settings)
