"""The routes for vectors and scores: their fields, their answers and their refusals."""

import base64
import json
import subprocess
import time

import numpy as np
import openai
import pytest
import torch

import encoders
import tiny
from encoders import CONTEXT, TEXTS, WIDTH, assert_close, embed, refusal, run, score, text_of
from serving import Server

EMBED = "/v1/embeddings"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    normalize = encoders.modules.Normalize()
    return encoders.save_embedder(tmp_path_factory.mktemp("embedder"), "bert", normalize)


@pytest.fixture(scope="module")
def embedder(build, folder):
    with Server(build, folder, "--served-model-name=tiny", "--max-inputs=3000") as server:
        yield server


@pytest.fixture(scope="module")
def reranker(build, tmp_path_factory):
    folder = tmp_path_factory.mktemp("reranker")
    model = encoders.save(folder, "bert", "sequences", num_labels=1)
    with Server(build, folder) as server:
        server.model, server.folder = model, folder
        yield server


def test_openais_client(embedder, folder):
    client = openai.OpenAI(base_url=f"{embedder.url}/v1", api_key="none")
    answer = client.embeddings.create(model="tiny", input=TEXTS[:3])
    assert (answer.object, answer.model, answer.id[:5]) == ("list", "tiny", "embd-")
    assert [(item.index, item.object) for item in answer.data] == [
        (i, "embedding") for i in range(3)
    ]
    assert answer.usage.prompt_tokens == answer.usage.total_tokens == 1 + 2 + 11 + 3 * 2
    theirs = encoders.load_embedder(folder).encode(TEXTS[:3])
    assert_close([item.embedding for item in answer.data], theirs)

    plain = client.embeddings.create(model="tiny", input=TEXTS[:3], encoding_format="float")
    assert plain.data == answer.data


def test_token_ids_stand_for_their_text(embedder):
    ids = [embedder.post("/tokenize", {"prompt": text})["tokens"] for text in TEXTS]
    assert (embed(embedder, ids) == embed(embedder, TEXTS)).all()
    assert (embed(embedder, ids[4]) == embed(embedder, TEXTS[4])).all()


def test_dimensions_cut_before_the_length_is_set(embedder, folder):
    model = encoders.load_embedder(folder)
    theirs = model.encode(TEXTS, truncate_dim=10, normalize_embeddings=True)
    assert_close(embed(embedder, TEXTS, dimensions=10), theirs)
    raw = embed(embedder, TEXTS, use_activation=False)
    assert (embed(embedder, TEXTS, dimensions=10, use_activation=False) == raw[:, :10]).all()
    assert np.linalg.norm(raw, axis=1).min() > 2


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("endianness", ["little", "big"])
def test_binary_forms(embedder, dtype, endianness):
    form = {"encoding_format": "base64", "embed_dtype": dtype, "endianness": endianness}
    (item,) = embedder.post(EMBED, {"input": "abc", **form})["data"]
    wanted = torch.tensor(embed(embedder, "abc")[0]).to(getattr(torch, dtype))
    each = wanted.view(torch.uint8).reshape(WIDTH, -1)
    each = each.flip(1) if endianness == "big" else each
    assert base64.b64decode(item["embedding"]) == each.numpy().tobytes()


def test_what_is_too_long_is_refused_with_both_lengths_or_cut(embedder, folder):
    texts = ["a", text_of(CONTEXT - 2), text_of(CONTEXT - 1)]
    message = refusal(embedder, EMBED, {"input": texts})
    assert message.startswith("At index 2") and "is 200 tokens" in message
    assert "has 201 tokens" in message

    model = encoders.load_embedder(folder)
    for limit in -1, CONTEXT + 1:
        assert_close(embed(embedder, texts, truncate_prompt_tokens=limit), model.encode(texts))
    model.max_seq_length = 9
    assert_close(embed(embedder, texts, truncate_prompt_tokens=9), model.encode(texts))
    model.tokenizer.truncation_side = "left"
    left = {"truncate_prompt_tokens": 9, "truncation_side": "left"}
    assert_close(embed(embedder, texts, **left), model.encode(texts))
    assert (embed(embedder, list(range(30)), **left) == embed(embedder, list(range(21, 30)))).all()


@pytest.mark.parametrize(
    ("path", "body", "cause"),
    [
        (EMBED, {}, "`input` is missing"),
        (EMBED, {"input": ""}, "`input` must not be empty"),
        (EMBED, {"input": []}, "`input` must not be empty"),
        (EMBED, {"input": ["a", ""]}, "At index 1: `input` must not be empty"),
        (EMBED, {"input": [[5], []]}, "At index 1: `input` is empty"),
        (EMBED, {"input": " ", "add_special_tokens": False}, "has no tokens"),
        (EMBED, {"input": 5}, "must be a string"),
        (EMBED, {"input": ["a", None]}, "At index 1"),
        (EMBED, {"input": [tiny.VOCAB]}, "out of vocabulary"),
        (EMBED, {"input": ["a"] * 3001}, "--max-inputs"),
        (EMBED, {"input": "a", "dimensions": 0}, "at least 1"),
        (EMBED, {"input": "a", "dimensions": WIDTH + 1}, "at most the model's 72"),
        (EMBED, {"input": "a", "encoding_format": "bytes"}, "float or base64"),
        (EMBED, {"input": "a", "embed_dtype": "fp8_e4m3"}, "`embed_dtype`"),
        (EMBED, {"input": "a", "padding": "max_length"}, "`padding` is not supported"),
        (EMBED, {"input": "a", "truncate_prompt_tokens": 1}, "2 special tokens"),
        (EMBED, {"input": "a", "instruction": "b"}, "`instruction` is not supported"),
        (EMBED, {"messages": [1, 2]}, "`messages` must hold objects"),
        (EMBED, {"input": "a", "messages": []}, "`messages`"),
        ("/pooling", {"input": "a", "task": "token_embed"}, "--pooler-config.task"),
        ("/classify", {"input": "a"}, "Its task is embed"),
        ("/v1/completions", {"prompt": "a"}, "Its task is embed"),
        ("/v1/chat/completions", {"messages": []}, "Its task is embed"),
        ("/score", {"queries": ["a", "b"], "documents": ["c"]}, "1 item or as many"),
        ("/score", {"queries": "a", "text_1": "a", "items": "c"}, "another name"),
        ("/score", {"queries": "a"}, "`documents` is missing"),
        ("/rerank", {"query": "a", "documents": []}, "`documents` must not be empty"),
        ("/rerank", {"query": "", "documents": ["a"]}, "`query` must not be empty"),
        ("/rerank", {"query": "a", "documents": ["a", {"content": []}]}, "At index 1"),
    ],
)
def test_refusals_name_their_cause(embedder, path, body, cause):
    assert cause in refusal(embedder, path, body)
    assert embed(embedder, "a").shape == (1, WIDTH)


def test_other_models_refuse_other_routes(build, server, reranker, tmp_path):
    assert "--runner pooling" in refusal(server, EMBED, {"input": "a"})
    assert "Its task is classify" in refusal(reranker, EMBED, {"input": "a"})
    encoders.save(tmp_path, "bert", "sequences", num_labels=2)
    with Server(build, tmp_path, "--max-vector-values=5") as classifier:
        assert "single label" in refusal(classifier, "/rerank", {"query": "a", "documents": ["b"]})
        assert "--max-vector-values" in refusal(classifier, "/classify", {"input": ["a"] * 3})


def test_an_embedder_scores_by_the_cosine(embedder):
    vectors = embed(embedder, TEXTS)
    assert_close(score(embedder, TEXTS[0], TEXTS), vectors @ vectors[0])
    assert_close(score(embedder, TEXTS, TEXTS[::-1]), (vectors * vectors[::-1]).sum(1))
    for fields in {"dimensions": 4}, {"add_special_tokens": False}:
        vectors = embed(embedder, TEXTS, **fields)
        assert_close(score(embedder, TEXTS[0], TEXTS, **fields), vectors @ vectors[0])


@pytest.mark.parametrize("names", ["text_1 text_2", "data_1 data_2", "queries items"])
def test_the_other_names_of_a_pair(reranker, names):
    answer = reranker.post("/v1/score", dict(zip(names.split(), ["a", "b"], strict=True)))
    assert answer["data"] == [{"index": 0, "object": "score", "score": score(reranker, "a", "b")}]


@pytest.mark.parametrize("path", ["/rerank", "/v1/rerank", "/v2/rerank"])
def test_a_ranking_has_the_best_first(reranker, path):
    texts = [*TEXTS, 'quote " and \0']
    scores = score(reranker, "a b", texts)
    wanted = [
        {"index": i, "document": {"text": texts[i], "multi_modal": None}, "relevance_score": s}
        for s, i in sorted(((s, i) for i, s in enumerate(scores)), reverse=True)
    ]
    assert reranker.post(path, {"query": "a b", "documents": texts})["results"] == wanted
    body = {"query": "a b", "documents": [{"text": text} for text in texts], "top_n": 3}
    assert reranker.post(path, body)["results"] == wanted[:3]


def test_each_side_of_a_pair_has_its_own_limit(reranker):
    limits = {"max_tokens_per_query": 2, "max_tokens_per_doc": 3}
    assert score(reranker, "a b c", "d e f g", **limits) == score(reranker, "a b", "d e f")
    pair = {"queries": text_of(100), "documents": text_of(98)}
    assert "has 201 tokens" in refusal(reranker, "/score", pair)


@pytest.mark.parametrize(
    "key, is_off", [("normalize", False), ("activation", True), ("softmax", True)]
)
def test_a_classifier_heeds_only_its_own_older_names_of_use_activation(
    build, reranker, key, is_off
):
    expected = score(reranker, "a", "b", use_activation=not is_off)
    with Server(build, reranker.folder, "--pooler-config", json.dumps({key: False})) as server:
        assert score(server, "a", "b") == expected
    if is_off:
        assert score(reranker, "a", "b", **{key: False}) == expected


def test_what_each_conversation_repeats_is_limited(build, reranker):
    flags = ["--chat-template", "{{ messages[0].content }}", "--max-repeated-size=1000"]
    shared = {"chat_template_kwargs": {"note": "a" * 400}}
    chat = [{"role": "user", "content": "c"}]
    with Server(build, reranker.folder, *flags) as server:
        assert len(server.post("/classify", {"input": [chat] * 3} | shared)["data"]) == 3
        assert "--max-repeated-size" in refusal(server, "/classify", {"input": [chat] * 4} | shared)


def test_a_given_template_joins_a_pair_and_renders_messages(build, reranker):
    template = "{% for m in messages %}{{ m.role }} {{ m.content }} {% endfor %}"
    tokenizer = encoders.make_tokenizer("bert")
    with Server(build, reranker.folder, "--chat-template", template) as server:
        ours = score(server, "a", "b", use_activation=False)
        assert_close(ours, run(reranker.model, tokenizer, "query a document b"))

        messages = [{"role": "user", "content": "c"}]
        wanted = server.post("/classify", {"input": "user c", "add_special_tokens": False})["data"]
        for body in {"messages": messages}, {"input": messages}, {"messages": [messages]}:
            assert server.post("/classify", body)["data"] == wanted


def test_a_client_that_leaves_stops_its_work(embedder):
    before = embedder.metric("prompt_tokens_total")
    client = embedder.connect()
    body = json.dumps({"input": [[5] * CONTEXT] * 3000})
    client.request("POST", EMBED, body, {"Content-Type": "application/json"})
    while embedder.metric("prompt_tokens_total") == before:
        time.sleep(0.001)
    client.close()
    embed(embedder, "a")
    assert embedder.metric("prompt_tokens_total") - before < 3000 * CONTEXT
    assert embedder.metric("num_requests_waiting") == 0


def test_numbers_that_are_not_finite_fail_their_own_request(build, tmp_path):
    encoders.save(tmp_path, "bert")
    with tiny.edit_weights(tmp_path) as weights:
        weights["embeddings.word_embeddings.weight"][9] = float("nan")
    with Server(build, tmp_path) as server:
        before = embed(server, [5, 6])
        status, answer = server.request(EMBED, {"input": [[9] * 40] * 50})
        assert status == 500 and "not finite" in answer["error"]["message"]
        assert (embed(server, [5, 6]) == before).all()


def test_a_batch_file_gets_the_servers_answers(build, folder, embedder):
    calls = {
        EMBED: {"input": TEXTS},
        "/score": {"text_1": "a", "text_2": TEXTS},
        "/v2/rerank": {"query": "a", "documents": TEXTS},
        "/classify": {"input": "a"},
    }
    lines = [json.dumps({"custom_id": url, "url": url, "body": calls[url]}) for url in calls]
    command = [build / "samewise", "run-batch", folder, "-i", "-", "-o", "-"]
    done = subprocess.run(command, input="\n".join(lines), capture_output=True, text=True)
    results = {r["custom_id"]: r["response"] for r in map(json.loads, done.stdout.splitlines())}
    assert results.pop("/classify")["status_code"] == 400
    assert len(results) == 3
    for url, response in results.items():
        key = "results" if "rerank" in url else "data"
        assert response["body"][key] == embedder.post(url, calls[url])[key]
