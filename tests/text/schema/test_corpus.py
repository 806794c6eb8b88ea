"""Real schemas, with instances that are marked valid or invalid, from the folder of --schemas."""

import json
from collections import defaultdict

from text.schema.reference import check_walks, spell


def pytest_generate_tests(metafunc):
    folder = metafunc.config.getoption("--schemas")
    paths = sorted(folder.glob("*.jsonl")) if folder else []
    assert paths or not folder, f"no schemas in {folder}"
    metafunc.parametrize("corpus", paths, ids=lambda path: path.stem)


def read_cases(corpus):
    return [json.loads(line) for line in corpus.read_bytes().splitlines()]


def test_no_invalid_instance_is_accepted_and_nearly_all_valid_ones_are(
    compiler, corpus, record_property
):
    cases = read_cases(corpus)
    shortfalls = defaultdict(list)
    for case in cases:
        instances = [(test, indent) for test in case["tests"] for indent in (None, 2)]
        texts = [spell(test["data"], indent=indent) for test, indent in instances]
        reply = compiler.ask(case["schema"], texts=texts)
        if "error" in reply:
            shortfalls["refused"].append(case["name"])
            continue

        verdicts = [test["valid"] for test, _ in instances]
        for text, is_valid, is_accepted in zip(texts, verdicts, reply["accepted"], strict=True):
            assert is_valid or not is_accepted, (case["name"], text)
        if reply["accepted"] != verdicts:
            shortfalls["too narrow"].append(case["name"])

    passed = len(cases) - sum(map(len, shortfalls.values()))
    record_property("schemas", f"{passed} of {len(cases)} schemas pass; {dict(shortfalls)}")
    assert passed >= 0.9 * len(cases)


def test_random_walks_give_valid_instances(compiler, corpus):
    cases = read_cases(corpus)
    walked = 0
    for seed, case in enumerate(cases):
        reply = compiler.ask(case["schema"], walks=6, seed=seed)
        if "error" not in reply:
            check_walks(case["schema"], reply)
            walked += bool(reply["walks"])
    assert walked >= 0.9 * len(cases)
