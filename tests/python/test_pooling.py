"""LLM.embed, classify, score and encode, against sentence-transformers and transformers."""

import numpy as np
import pytest
import sentence_transformers
import torch

import encoders
from encoders import TEXTS, assert_close
from samewise import LLM, EngineArgs, LLMEngine, PoolerConfig, PoolingParams, RequestError
from serving import Server


@pytest.fixture(scope="module")
def embedder(tmp_path_factory):
    return encoders.save_embedder(tmp_path_factory.mktemp("embedder"))


def test_embeddings(embedder, build):
    reference = encoders.load_embedder(embedder)
    with LLM(embedder) as llm, Server(build, embedder) as server:
        outputs = llm.embed(TEXTS)
        vectors = np.array([output.outputs.embedding for output in outputs])
        assert_close(vectors, reference.encode(TEXTS))
        assert np.array_equal(vectors, encoders.embed(server, TEXTS))
        ids = [output.prompt_token_ids for output in outputs]
        assert ids == reference.tokenizer(TEXTS)["input_ids"]

        assert np.array_equal([output.outputs.data for output in llm.encode(ids)], vectors)
        (short,) = llm.embed(TEXTS[3], pooling_params=PoolingParams(dimensions=4))
        assert short.outputs.embedding == outputs[3].outputs.embedding[:4]
        cosines = sentence_transformers.util.cos_sim(vectors[:1], vectors)[0].numpy()
        assert_close([[output.outputs.score for output in llm.score(TEXTS[0], TEXTS)]], [cosines])


def test_what_an_embedder_refuses(embedder):
    with LLM(embedder) as llm:
        for call in llm.generate, llm.classify:
            with pytest.raises(RequestError, match="Its task is embed"):
                call("a")
        with pytest.raises(RequestError, match="`task` must be embed"):
            llm.encode("a", pooling_task="token_embed")
        with pytest.raises(RequestError, match="At index 1: .*maximum context length"):
            llm.embed(["a", "a " * 5000])
        assert llm.embed("a " * 5000, tokenization_kwargs={"truncate_prompt_tokens": -1})
        with pytest.raises(ValueError, match="3 documents need one query or as many, not 2"):
            llm.score(TEXTS[:2], TEXTS[:3])
        with pytest.raises(RequestError, match="must be a string"):
            llm.score({"prompt_token_ids": [5]}, "a")
        with pytest.raises(ValueError, match="the task token_embed, but the call is for embed"):
            llm.embed("a", pooling_params=PoolingParams(task="token_embed"))
        with pytest.raises(ValueError, match="the task embed, but the call is for token_embed"):
            llm.encode("a", PoolingParams(task="embed"), pooling_task="token_embed")


def test_a_pooler_config(embedder, tmp_path):
    reference = encoders.load_embedder(encoders.save_embedder(tmp_path, mode="cls"))
    with LLM(embedder, pooler_config=PoolerConfig(pooling_type="CLS")) as llm:
        vectors = [output.outputs.embedding for output in llm.embed(TEXTS)]
    assert_close(np.array(vectors), reference.encode(TEXTS))


def test_classes(tmp_path):
    model = encoders.save(tmp_path, "bert", "sequences", num_labels=3)
    logits = [encoders.run(model, encoders.make_tokenizer("bert"), text) for text in TEXTS]
    with LLM(tmp_path) as llm:
        probs = [output.outputs.probs for output in llm.classify(TEXTS)]
    assert_close(np.array(probs), torch.tensor(np.array(logits)).softmax(-1).numpy())


def test_a_cross_encoders_scores(tmp_path):
    encoders.save(tmp_path, "bert", "sequences", num_labels=1)
    queries, documents = TEXTS[:4], TEXTS[4:8]
    reference = sentence_transformers.CrossEncoder(str(tmp_path), device="cpu")
    with LLM(tmp_path) as llm:
        scores = [output.outputs.score for output in llm.score(queries, documents)]
        (wrapped,) = llm.score({"prompt": queries[1]}, [{"text": documents[1]}])
    assert wrapped.outputs.score == scores[1]
    assert_close(
        [np.array(scores)], [reference.predict(list(zip(queries, documents, strict=True)))]
    )


def test_a_row_for_each_token_step_by_step(tmp_path):
    model = encoders.save(tmp_path, "bert", "tokens", num_labels=3)
    with LLMEngine(EngineArgs(tmp_path)) as engine:
        engine.add_request("a", TEXTS[4], PoolingParams(use_activation=False))
        (output,) = engine.step()
    assert output.finished and output.request_id == "a"
    assert_close(
        output.outputs.data, encoders.run(model, encoders.make_tokenizer("bert"), TEXTS[4])
    )
