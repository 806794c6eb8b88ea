"""Turns the library's answers, which src/api/offline.h describes, into outputs."""

import array
import base64
import json
import math
from dataclasses import replace
from typing import Any

from samewise._outputs import (
    ClassificationOutput,
    ClassificationRequestOutput,
    CompletionOutput,
    EmbeddingOutput,
    EmbeddingRequestOutput,
    Logprob,
    PoolingOutput,
    PoolingRequestOutput,
    RequestOutput,
    ScoringOutput,
    ScoringRequestOutput,
)
from samewise._params import LoRARequest, SamplingParams


class Generation:
    """Gathers the parts of one request's samples."""

    def __init__(
        self, request_id: str, prompt: str | None, params: SamplingParams, lora: LoRARequest | None
    ) -> None:
        self.kind = params.output_kind
        self._has_text = params.detokenize
        self._sample_count = params.n
        self._request = RequestOutput(request_id, prompt, [], None, [], False, lora)
        self._samples: dict[int, CompletionOutput] = {}
        self._given: dict[int, tuple[int, int]] = {}  # by deltas so far: characters and tokens

    def add(self, lines: bytes) -> None:
        for line in lines.splitlines():
            part = json.loads(line)
            if "prompt" in part:
                self._add_prompt(part)
            self._add_sample(part)

    def fail(self, message: str) -> None:
        self._request.error = message
        for index in range(self._sample_count):
            sample = self._sample(index)
            sample.finish_reason = sample.finish_reason or "error"

    def whole(self, *, finished: bool) -> RequestOutput:
        samples = [_part_of(self._samples[index], 0, 0) for index in sorted(self._samples)]
        return replace(self._request, outputs=samples, finished=finished)

    def delta(self, *, finished: bool) -> RequestOutput:
        """What has come since the last one."""
        news = []
        for index, sample in sorted(self._samples.items()):
            text, tokens = self._given.get(index, (0, 0))
            if tokens < len(sample.token_ids) or sample.finish_reason == "error":
                news.append(_part_of(sample, text, tokens))
            self._given[index] = len(sample.text), len(sample.token_ids)
        output = replace(self._request, outputs=news, finished=finished)
        self._request.prompt_logprobs = None
        return output

    def _ranking(self, entries: dict[str, Any]) -> dict[int, Logprob]:
        return {
            int(token): Logprob(
                entry.get("logprob", -math.inf),
                entry["rank"],
                entry["decoded_token"] if self._has_text else None,
            )
            for token, entry in entries.items()
        }

    def _add_prompt(self, part: dict[str, Any]) -> None:
        request = self._request
        request.prompt = part["prompt"] or request.prompt
        request.prompt_token_ids = part["prompt_token_ids"]
        request.num_cached_tokens = part["cached_tokens"]
        if part["prompt_logprobs"]:
            request.prompt_logprobs = [None, *map(self._ranking, part["prompt_logprobs"][1:])]

    def _sample(self, index: int) -> CompletionOutput:
        return self._samples.setdefault(index, CompletionOutput(index, "", [], None, None))

    def _add_sample(self, part: dict[str, Any]) -> None:
        sample = self._sample(part["index"])
        sample.text += part["text"] if self._has_text else ""
        sample.token_ids += part["token_ids"]
        sample.finish_reason, sample.stop_reason = part["finish_reason"], part.get("stop_reason")
        if not part["logprobs"]:
            return

        sample.logprobs = sample.logprobs or []
        for token, entries in zip(part["token_ids"], part["logprobs"]["content"], strict=True):
            ranking = self._ranking(entries)
            sample.logprobs.append(ranking)
            sample.cumulative_logprob = (sample.cumulative_logprob or 0.0) + ranking[token].logprob


def _part_of(sample: CompletionOutput, text: int, tokens: int) -> CompletionOutput:
    return replace(
        sample,
        text=sample.text[text:],
        token_ids=sample.token_ids[tokens:],
        logprobs=sample.logprobs and sample.logprobs[tokens:],
    )


def _read_one(answer: bytes, key: str) -> tuple[Any, list[int]]:
    """To score with an embedder takes two inputs, whose ids are joined."""
    parsed = json.loads(answer)
    return parsed["data"][0][key], sum(parsed["token_ids"], [])


def read_embedding(request_id: str, answer: bytes) -> EmbeddingRequestOutput:
    encoded, ids = _read_one(answer, "embedding")
    vector = array.array("f", base64.b64decode(encoded)).tolist()
    return EmbeddingRequestOutput(request_id, EmbeddingOutput(vector), ids)


def read_classification(request_id: str, answer: bytes) -> ClassificationRequestOutput:
    probs, ids = _read_one(answer, "probs")
    return ClassificationRequestOutput(request_id, ClassificationOutput(probs), ids)


def read_score(request_id: str, answer: bytes) -> ScoringRequestOutput:
    score, ids = _read_one(answer, "score")
    return ScoringRequestOutput(request_id, ScoringOutput(score), ids)


def read_pooling(request_id: str, answer: bytes, task: str) -> PoolingRequestOutput[PoolingOutput]:
    import numpy as np

    encoded, ids = _read_one(answer, "data")
    data = np.frombuffer(bytearray(base64.b64decode(encoded)), np.float32)
    shape = (len(ids), -1) if task.startswith("token_") else (-1,)
    return PoolingRequestOutput(request_id, PoolingOutput(data.reshape(shape)), ids)
