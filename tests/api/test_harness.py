"""lm-eval gets through the server what its own transformers back end gets."""

import json

import pytest

from serving import Server

CAPITALS = {
    "France": "Paris", "Japan": "Tokyo", "Italy": "Rome", "Spain": "Madrid", "Egypt": "Cairo",
    "Peru": "Lima", "Iceland": "Reykjavík", "Canada": "Ottawa", "Bhutan": "Thimphu",
    "Burkina Faso": "Ouagadougou", "Palau": "Ngerulmud", "Turkey": "Ankara",
}  # fmt: skip

TASKS = {
    "choose": {
        "output_type": "multiple_choice",
        "doc_to_choice": "options",
        "doc_to_target": 0,
        "metric_list": [{"metric": "acc"}],
    },
    "answer": {
        "output_type": "generate_until",
        "doc_to_target": "capital",
        "num_fewshot": 3,
        "generation_kwargs": {"until": ["\n", "Q:"], "max_gen_toks": 12, "do_sample": False},
        "filter_list": [
            {
                "name": "trim",
                "filter": [{"function": "remove_whitespace"}, {"function": "take_first"}],
            }
        ],
        "metric_list": [{"metric": "exact_match"}],
    },
}


def write_tasks(folder):
    cities = list(CAPITALS.values())
    rows = [
        {"country": country, "capital": city, "options": [city, cities[i - 1], cities[i - 2]]}
        for i, (country, city) in enumerate(CAPITALS.items())
    ]
    (folder / "capitals.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    common = {
        "dataset_path": "json",
        "dataset_kwargs": {
            "data_files": {"test": str(folder / "capitals.jsonl")},
            "cache_dir": str(folder / "cache"),
        },
        "test_split": "test",
        "fewshot_split": "test",
        "doc_to_text": "Q: What is the capital of {{country}}?\nA:",
    }
    for name, task in TASKS.items():
        (folder / f"{name}.yaml").write_text(json.dumps({"task": name, **common, **task}))


def evaluate(folder, backend, **arguments):
    import lm_eval.tasks

    manager = lm_eval.tasks.TaskManager(include_path=str(folder), include_defaults=False)
    return lm_eval.simple_evaluate(
        backend,
        arguments,
        tasks=list(TASKS),
        task_manager=manager,
        batch_size=4,
        device="cpu",
        bootstrap_iters=0,
    )


@pytest.fixture(scope="module")
def results(build, smollm2, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tasks")
    write_tasks(folder)
    flags = ["--dtype=float32", "--served-model-name=smol"]
    with Server(build, smollm2, *flags) as server, pytest.MonkeyPatch.context() as patch:
        patch.setenv("no_proxy", "127.0.0.1")
        patch.setattr("datasets.config.HF_UPDATE_DOWNLOAD_COUNTS", False)
        url = server.url + "/v1/completions"
        ours = evaluate(
            folder,
            "local-completions",
            model="smol",
            base_url=url,
            tokenizer=str(smollm2),
            tokenizer_backend="huggingface",
        )
        return ours, evaluate(folder, "hf", pretrained=str(smollm2), dtype="float32")


def responses(results, task):
    return [response[0] for sample in results["samples"][task] for response in sample["resps"]]


@pytest.mark.slow
def test_log_likelihoods(results):
    ours, theirs = (responses(result, "choose") for result in results)
    assert len(ours) == 3 * len(CAPITALS)
    error = max(abs(a - b) for (a, _), (b, _) in zip(ours, theirs, strict=True))
    print(f"largest error of a continuation's log-likelihood: {error:.1e}")
    assert error < 1e-3
    assert [greedy for _, greedy in ours] == [greedy for _, greedy in theirs]


@pytest.mark.slow
def test_few_shot_generation(results):
    ours, theirs = (result["results"]["answer"]["exact_match,trim"] for result in results)
    print(f"exact match: {ours:.3f}, and {theirs:.3f} with transformers")
    assert 0 < ours == theirs < 1
    assert responses(results[0], "answer") == responses(results[1], "answer")
