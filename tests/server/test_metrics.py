"""/metrics, read by Prometheus' own parser, and the log's line about throughput."""

import re
import time

import pytest
from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.utils import floatToGoString

from serving import Server

NAME = 'a "model"\\ {é}'
SECONDS = "0.3,0.5,0.8,1,1.5,2,2.5,5,10,15,20,30,40,50,60,120,240,480,960,1920,7680"
GAPS = "0.01,0.025,0.05,0.075,0.1,0.15,0.2,0.3,0.4,0.5,0.75,1,2.5,5,7.5,10,20,40,80"
TOKENS = "1,2,5,10,20,50,100,200,500,1000"

# Each has vLLM's buckets, and what the requests below must leave as its count.
HISTOGRAMS = {
    "time_to_first_token_seconds": (
        "0.001,0.005,0.01,0.02,0.04,0.06,0.08,0.1,0.25,0.5,0.75,1,2.5,5,7.5,10,20,40,80,160,640,2560",
        4,
    ),
    "inter_token_latency_seconds": (GAPS, 27),
    "request_time_per_output_token_seconds": (GAPS, 4),
    "e2e_request_latency_seconds": (SECONDS, 4),
    "request_queue_time_seconds": (SECONDS, 4),
    "request_inference_time_seconds": (SECONDS, 4),
    "request_prefill_time_seconds": (SECONDS, 4),
    "request_decode_time_seconds": (SECONDS, 4),
    "request_prompt_tokens": (TOKENS, 4),
    "request_generation_tokens": (TOKENS, 4),
    "request_max_num_generation_tokens": (TOKENS, 2),
    "request_params_max_tokens": (TOKENS, 4),
    "request_params_n": ("1,2,5,10,20", 2),
    "iteration_tokens_total": ("1,8,16,32,64,128,256,512,1024,2048,4096,8192,16384", 11),
}


@pytest.fixture(scope="module")
def server(build, chat_model):
    with Server(build, chat_model, "--served-model-name", NAME) as running:
        prompt = list(range(5, 45))
        running.post("/v1/completions", {"prompt": prompt, "allowed_token_ids": [2]})
        running.post(
            "/v1/completions", {"prompt": prompt, "n": 3, "max_tokens": 10, "ignore_eos": True}
        )
        yield running


@pytest.fixture(scope="module")
def families(server):
    parsed = text_string_to_metric_families(server.fetch("/metrics").data.decode())
    return {family.name.removeprefix("vllm:"): family for family in parsed}


@pytest.mark.parametrize("name", HISTOGRAMS)
def test_histograms(families, name):
    bounds, expected_count = HISTOGRAMS[name]
    *buckets, count, total = families[name].samples
    assert families[name].type == "histogram"
    assert [b.labels["le"] for b in buckets] == [*map(floatToGoString, bounds.split(",")), "+Inf"]
    assert [b.value for b in buckets] == sorted(b.value for b in buckets)
    assert buckets[-1].value == count.value == expected_count
    assert total.value > 0
    assert total.labels == {"engine": "0", "model_name": NAME}


def test_the_phases_add_up(families):
    def total(name):
        return families[name].samples[-1].value

    queue, inference, prefill, decode = (
        total(f"request_{phase}_time_seconds")
        for phase in ("queue", "inference", "prefill", "decode")
    )
    assert prefill + decode == pytest.approx(inference)
    assert queue + inference < total("e2e_request_latency_seconds")
    assert [b.value for b in families["request_generation_tokens"].samples[:4]] == [1, 1, 1, 4]


@pytest.mark.parametrize(
    ("name", "kind", "value"),
    [
        ("num_requests_running", "gauge", 0),
        ("num_requests_waiting", "gauge", 0),
        ("kv_cache_usage_perc", "gauge", 0),
        ("gpu_cache_usage_perc", "gauge", 0),
        ("gpu_prefix_cache_hit_rate", "gauge", 0.6),
        ("cache_config_info", "gauge", 1),
        ("prompt_tokens", "counter", 160),
        ("generation_tokens", "counter", 31),
        ("num_preemptions", "counter", 0),
        ("prefix_cache_queries", "counter", 160),
        ("prefix_cache_hits", "counter", 96),
    ],
)
def test_numbers(families, name, kind, value):
    assert (families[name].type, families[name].samples[0].value) == (kind, value)


def test_labels_that_routers_and_dashboards_read(families):
    labels = families["cache_config_info"].samples[0].labels
    assert labels["block_size"] == "32"
    assert int(labels["num_gpu_blocks"]) > 0
    finished = {s.labels["finished_reason"]: s.value for s in families["request_success"].samples}
    assert finished == {"stop": 1, "length": 3, "abort": 0, "error": 0, "repetition": 0}


@pytest.mark.slow
def test_a_busy_interval_is_logged(server):
    for _ in range(600):
        if line := re.search(r"generation throughput: (\S+) tokens/s, Running: 0 reqs", server.log):
            break
        time.sleep(0.1)
    assert 0 < float(line[1]) <= 3.1
