"""`samewise bench throughput` and `samewise bench latency`."""

import json
import re
import subprocess

import numpy
import pytest


@pytest.fixture
def bench(build, chat_model, tmp_path):
    def run(name, flags, status=0):
        """Returns what was printed, and the JSON if the run succeeds."""
        path = tmp_path / "result.json"
        command = [build / "samewise", "bench", name, "--model", chat_model, "--threads=1"]
        command += ["--output-json", path, *flags.split()]
        result = subprocess.run(command, capture_output=True, text=True, timeout=120)
        assert result.returncode == status, result.stderr
        return result.stdout + result.stderr, None if status else json.loads(path.read_text())

    return run


def test_throughput_counts_every_token_but_the_warm_ups(bench, chat_model):
    flags = "--num-prompts 600 --num-warmups 5 --input-len 7 --output-len 3 --prefix-len 2"
    printed, result = bench("throughput", flags)
    assert result == {
        "model_id": str(chat_model),
        "elapsed_time": result["elapsed_time"],
        "num_requests": 600,
        "total_num_tokens": 600 * 12,
        "requests_per_second": pytest.approx(600 / result["elapsed_time"]),
        "tokens_per_second": pytest.approx(600 * 12 / result["elapsed_time"]),
    }
    assert "Total num prompt tokens:  5400\nTotal num output tokens:  1800\n" in printed


def test_the_seed_decides_the_lengths(bench):
    flags = "--num-prompts 20 --random-input-len 40 --random-output-len 4 --random-range-ratio 0.5"
    flags += " --disable-detokenize --seed "
    totals = [bench("throughput", flags + seed)[1]["total_num_tokens"] for seed in "112"]
    assert totals[0] == totals[1] != totals[2]


def test_latency_has_numpys_statistics(bench):
    flags = "--batch-size 3 --input-len 8 --output-len 4 --num-iters-warmup 2 --num-iters 7"
    printed, result = bench("latency", flags)
    latencies = result["latencies"]
    assert len(latencies) == 7 and min(latencies) > 0
    assert result["avg_latency"] == pytest.approx(numpy.mean(latencies))
    expected = {str(p): numpy.percentile(latencies, p) for p in (10, 25, 50, 75, 90, 99)}
    assert result["percentiles"] == pytest.approx(expected)
    average = float(re.search(r"Avg latency: (\S+) seconds", printed)[1])
    assert average == pytest.approx(result["avg_latency"], abs=1e-6)


@pytest.mark.parametrize(
    ("name", "flags", "status", "cause"),
    [
        ("throughput", "--dataset-name sharegpt", 2, "must be one of random, not 'sharegpt'"),
        ("throughput", "--dataset-path x.json", 2, "--dataset-path is not supported"),
        ("latency", "--use-beam-search", 2, "--use-beam-search is not supported"),
        ("latency", "--max-model-len 64", 1, "160 tokens, but the context is 64"),
        ("latency", "--num-iters 1 --output-len 1 --output-json /dev/full", 1, "No space left"),
    ],
)
def test_refusals_name_their_cause(bench, name, flags, status, cause):
    assert cause in bench(name, flags, status)[0]
