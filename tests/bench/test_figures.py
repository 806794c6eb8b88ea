"""The benchmark's arithmetic and what it writes, on rates that are made up."""

from xml.etree import ElementTree

import pytest

from bench import charts, contest, generation, report, results, workloads
from bench.limits import Limits
from bench.results import LIMIT, ONE_STREAM, OURS, Row

PROBED = {"memory_gb_per_second": 50, "float32_gflops": 220, "bfloat16_gflops": 435}
RATES = {
    OURS: [30, 60, 44],
    LIMIT: [60, 80, 50],
    ONE_STREAM: [10, 20, 11],
    "a: bf16": [20, 30, 40],
    "a: f16": [35],
    "b & c: bf16": [9],
}
RESULTS = {"4-streams/16": Row("A CPU", RATES)}


def limits_by_workload(limits):
    return {
        workload: rate
        for trial in generation.TRIALS
        for workload, rate in zip(trial.workloads, trial.limit(limits), strict=True)
    }


def test_limits_follow_from_bandwidth_or_peak():
    wanted = {
        "decode": 50.58,
        "long-decode": 48.14,
        "4-streams": 201.9,
        "16-streams": 440.3,
        "prefill": 589.4,
        "long-prefill": 487.7,
        "serving": 118.6,
    }
    assert limits_by_workload(Limits.of(PROBED, 16, 988e6)) == pytest.approx(wanted, rel=1e-3)


def test_only_quantized_weights_have_the_int8_peak():
    probed = {**PROBED, "int8_gops": 870}
    assert [Limits.of(probed, bits, 1).gigaflops for bits in (16, 8, 4)] == [435, 870, 870]


def test_a_wrong_count_of_tokens_ends_the_run():
    with pytest.raises(SystemExit, match=r"\(4, 1\).*\(4, 2\)"):
        workloads.check_usage(workloads.request(4, 2), {"prompt_tokens": 4, "completion_tokens": 1})


def test_hopeless_peers_and_variants_run_once():
    speeds = {OURS: 1, LIMIT: 1000, "a: x": 100, "a: y": 84, "b: x": 61, "c: x": 59, "d: x": 1}
    runs = {
        name: lambda name=name: {"one": speeds[name], "other": 9 if name == "d: x" else 1}
        for name in speeds
    }
    rates = contest.hold("", runs, 3)["one"]
    assert {name for name in rates if len(rates[name]) == 1} == {"a: y", "c: x"}
    assert {len(rounds) for rounds in rates.values()} == {1, 3}


def test_a_slow_trial_takes_the_winners_of_its_heats():
    (trial,) = (trial for trial in generation.TRIALS if "serving" in trial.workloads)
    names = [OURS, "a: x", "a: y", "a: z", "b: x"]
    earlier = {"prefill": dict(zip(names, ([1], [9], [7], [8], [1]), strict=True))}
    assert generation.qualified(names, trial, earlier) == names
    earlier["16-streams"] = dict(zip(names, ([1], [7], [9], [8], [1]), strict=True))
    assert generation.qualified(names, trial, earlier) == [OURS, "a: x", "a: y", "b: x"]


def test_a_row_has_medians_of_ratios_within_rounds():
    assert report.markdown(RESULTS).splitlines()[-3:] == [
        "| Tokens/s | samewise | Of the limit | a | b & c | Ratio to the best |",
        "|---|---|---|---|---|---|",
        "| 4 streams | 44.0 (3.00× one) | 75% | 30.0 | 9.0† | **1.50×** |",
    ]


def test_launch_is_shown_in_seconds_a_gigabyte():
    launch = {"launch/16": Row("A CPU", {OURS: [4], "llama.cpp: bf16": [0.8]})}
    assert "| 0.25 s; llama.cpp 1.25 s (**5.00×**) |" in report.markdown(launch)


def test_saved_results_replace_only_the_marked_block(tmp_path):
    page, saved = tmp_path / "page.md", tmp_path / "results.json"
    page.write_text(f"Before\n{report.BEGIN}\nstale\n{report.END}\nAfter\n")
    results.save(RESULTS, saved)
    for _ in range(2):
        report.write(results.load(saved), page)

    block = report.markdown(RESULTS, with_charts=True)
    assert page.read_text() == f"Before\n{report.BEGIN}\n\n{block}\n\n{report.END}\nAfter\n"

    chart = ElementTree.parse(tmp_path / "speed-16-bits.svg")
    lengths = [int(box.get("width")) for box in chart.iterfind("{*}rect")][-3:]
    assert lengths == [round(charts.SPAN * rate / 60) for rate in (44, 30, 9)]


def test_a_page_without_markers_is_left_alone(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("Prose\n")
    with pytest.raises(SystemExit, match="lacks"):
        report.write(RESULTS, page)
    assert page.read_text() == "Prose\n"


def test_the_real_page_has_the_markers(request):
    page = (request.config.rootpath / "docs/performance.md").read_text()
    assert page.index(report.BEGIN) < page.index(report.END)
