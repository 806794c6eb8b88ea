"""Rounds of mixed traffic on one server, whose books must balance after each.

A seed and a round's number decide its requests and where its clients leave. How they interleave is
up to the machine.
"""

import itertools
import json
import random
import re
import shutil
import statistics
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

import media_samples as samples
from media.test_fetch import Handler, serving
from reliability import gauges, omni, traffic
from reliability.clients import STAGES, Books, Client
from server.lora import UPDATING, modules
from serving import Server

CLIENTS = 10
FEWEST_ROUNDS = 8
ROUND_SECONDS = 1.25  # from start to start, if the machine is quick enough

# Anonymous resident memory may rise while the cache of 512 grammars fills, and then only by noise.
WARMING_ROUNDS, WARMING_MIB, NOISE_MIB = 200, 16, 3

# A run without one of these has not tested what it claims to.
SEEN_BY_CLIENTS = [
    *("requests", "tokens", "probes", "valid objects", "valid calls"),
    *(f"left {stage}" for stage in STAGES),
]
SEEN_BY_THE_SERVER = [
    *("abort", "num_preemptions_total", "prefix_cache_hits_total", "tower_items_total"),
    *("lora_loads_total", "lora_evictions_total"),
]
LOGGED = re.compile(r"request (visit\S+): .* (\d+) in")

# Every store is small, so that it is soon full and turns over.
FLAGS = [
    *("--threads=1", "--served-model-name", traffic.MODEL, "--enable-log-requests"),
    *("--max-model-len=768", "--kv-cache-memory-bytes=400K", "--max-num-seqs=12"),
    *("--max-num-batched-tokens=128", "--scheduling-policy=priority", "--max-body-size=1M"),
    *("--max-loras=3", "--max-cpu-loras=4", "--mm-processor-cache-gb=0.0002"),
    *("--allowed-media-domains=127.0.0.1", "--speculative-config.method=ngram"),
    *("--mm-processor-kwargs", json.dumps({"min_pixels": 3136, "max_pixels": 8000})),
]


@pytest.fixture
def site(omni_model, tmp_path, monkeypatch):
    for seed, name in enumerate(traffic.ADAPTERS):
        omni.save_adapter(omni_model, tmp_path / name, seed, tokenizer=name == "worded")
    broken = shutil.copytree(tmp_path / "a", tmp_path / "folder/broken")
    (broken / omni.WEIGHTS).write_bytes(b"half")

    def serve_picture(handler, seed):
        handler.answer(200, samples.picture(60, 60, int(seed)).data)

    monkeypatch.setattr(Handler, "serve_picture", serve_picture, raising=False)
    clip = samples.clip(56, 56, 4, sound=samples.sound(0.8))
    with serving() as mock:
        yield traffic.Site(tmp_path, broken.parent, f"{mock.url}/picture", clip)


@pytest.fixture
def server(build, omni_model, site):
    flags = ["--chat-template", omni.template_with_tools(omni_model), "--lora-dir", site.lora_dir]
    flags += modules(site.adapters, traffic.ADAPTERS)
    with Server(build, omni_model, *FLAGS, *flags, env={**UPDATING, "no_proxy": "*"}) as running:
        yield running


def settles(look, wanted):
    deadline = time.monotonic() + 60
    while (found := look()) != wanted and time.monotonic() < deadline:
        time.sleep(0.02)
    assert found == wanted


class Soak:
    def __init__(self, server, site, seed):
        self.server, self.site, self.seed = server, site, seed
        self.at_rest = gauges.descriptors(server), gauges.status(server, "Threads")
        self.lines_read = len(server.lines)
        self.counts, self.memory = Counter(), []

        with closing(Client(server, "first", random.Random(0))) as client:
            for name in traffic.MODEL, *traffic.ADAPTERS:
                body = {**traffic.PROBE, "model": name}
                site.probes[name] = client.generate(traffic.COMPLETIONS, body)
        assert len(set(map(str, site.probes.values()))) == len(site.probes)
        self.metrics = self.await_rest()

    def run_round(self, number):
        """In every third, no client leaves, so that the counters must agree exactly."""
        visits = list(Counter(traffic.VISITS).elements())
        random.Random(f"{self.seed} {number}").shuffle(visits)

        def run(place, visit):
            name = f"visit-{self.seed}-{number}-{place}-{visit.__name__}"
            client = Client(self.server, name, random.Random(name), may_leave=number % 3 > 0)
            try:
                with closing(client):
                    visit(client, self.site)
            except Exception as failure:
                failure.add_note(f"in {name}")
                raise
            return client.books

        books = Books()
        with ThreadPoolExecutor(CLIENTS) as clients:
            for own in clients.map(run, itertools.count(), visits):
                books.add(own)
        self.check_counters(books.counts, self.await_rest())
        self.check_log(books.statuses)
        self.counts += books.counts + Counter(requests=len(books.statuses))
        self.memory.append(gauges.status(self.server, "RssAnon") / 1024)

    def await_rest(self):
        """No request, block, descriptor or thread is left over. Returns the metrics."""

        def look():
            held = gauges.descriptors(self.server), gauges.status(self.server, "Threads")
            metrics = gauges.metrics(self.server)
            names = "num_requests_running", "num_requests_waiting", "kv_cache_usage_perc"
            return *held, *(metrics[name] for name in names)

        settles(look, (*self.at_rest, 0, 0, 0))
        return gauges.metrics(self.server)

    def check_counters(self, counts, metrics):
        added = {name: value - self.metrics[name] for name, value in metrics.items()}
        self.metrics = metrics
        unseen = [added[reason] - counts[reason] for reason in ("stop", "length", "abort")]
        assert min(unseen) >= 0 and sum(unseen) <= counts["abandoned choices"]
        assert added["error"] == counts["error"]
        if not counts["abandoned choices"]:
            assert added["request_generation_tokens_sum"] == counts["tokens"]

    def check_log(self, statuses):
        """Each answer is logged once, with the status that its client saw, and nothing warns."""
        answered = sorted((name, status) for name, status in statuses.items() if status)

        def look():
            found = LOGGED.findall("".join(self.server.lines[self.lines_read :]))
            return sorted((name, int(status)) for name, status in found if statuses[name])

        settles(look, answered)
        lines = self.server.lines[self.lines_read :]
        self.lines_read += len(lines)
        assert [line for line in lines if not line.startswith("INFO")] == []

    def check_memory(self):
        """Returns the median of the memory at rest, in each quarter of the run."""
        size = len(self.memory) // 4
        quarters = [statistics.median(self.memory[i * size : (i + 1) * size]) for i in range(4)]
        warming_rounds = min(4 * size, WARMING_ROUNDS) - min(size, WARMING_ROUNDS)
        allowed = NOISE_MIB + warming_rounds * WARMING_MIB / WARMING_ROUNDS
        assert quarters[3] - quarters[1] <= allowed, quarters
        return quarters


def test_the_server_holds_up_under_mixed_traffic(server, site, request, record_property):
    seed, minutes = map(request.config.getoption, ["--soak-seed", "--soak-minutes"])
    soak = Soak(server, site, seed)
    start, number = time.monotonic(), 0
    while number < FEWEST_ROUNDS or time.monotonic() < start + 60 * minutes:
        soak.run_round(number)
        number += 1
        time.sleep(max(0, start + number * ROUND_SECONDS - time.monotonic()))

    with closing(Client(server, "last", random.Random(0))) as client:
        for name in site.probes:
            traffic.probe(client, site, name)

    figures = {name: soak.counts[name] for name in SEEN_BY_CLIENTS}
    figures |= {name: int(soak.metrics[name]) for name in SEEN_BY_THE_SERVER}
    assert all(figures.values()), figures
    figures["descriptors and threads"] = soak.at_rest
    if not gauges.is_sanitized(server):  # which holds freed memory back, and finds leaks itself
        figures["MiB by quarter"] = [round(size, 1) for size in soak.check_memory()]
    record_property("soak", f"soak of seed {seed}, {number} rounds: {figures}")
