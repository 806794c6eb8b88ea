"""LLM: a model that answers lists of prompts."""

import itertools
import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

from samewise import _answers, _batch, _requests
from samewise._batch import ProgressBar, Request
from samewise._engine_args import EngineArgs
from samewise._loaded import Loaded, id_of
from samewise._outputs import (
    ClassificationRequestOutput,
    EmbeddingRequestOutput,
    PoolingOutput,
    PoolingRequestOutput,
    RequestOutput,
    ScoringRequestOutput,
)
from samewise._params import LoRARequest, PoolingParams, SamplingParams, fields_of, pooling_fields
from samewise._requests import Message, PromptType

Item = TypeVar("Item")
Prompts = PromptType | Sequence[PromptType]

# Each of these is one for all prompts, or one for each.
Sampling = SamplingParams | Sequence[SamplingParams] | None
Pooling = PoolingParams | Sequence[PoolingParams] | None
Adapters = LoRARequest | Sequence[LoRARequest | None] | None


def _for_each(given: Any, count: int, name: str) -> Sequence[Any]:
    given = given.tolist() if hasattr(given, "tolist") else given
    if isinstance(given, str) or not isinstance(given, Sequence):
        return [given] * count
    if len(given) != count:
        raise ValueError(f"there are {count} prompts, but {name} has {len(given)} items")
    return list(given)


class LLM(Loaded):
    """Loads a folder or a Hugging Face id. The keywords are the flags of `samewise serve`.

    Any thread may call, and the requests of all threads share the engine's batches.
    """

    def __init__(self, model: str | os.PathLike[str], **settings: Any) -> None:
        super().__init__({"model": model, **settings})
        self._request_ids = map(str, itertools.count())

    @classmethod
    def from_engine_args(cls, engine_args: EngineArgs) -> "LLM":
        return cls(**vars(engine_args))

    def get_default_sampling_params(self) -> SamplingParams:
        """The model's own, which count only for a call that gives none."""
        return SamplingParams(**self._about["defaults"])

    def generate(
        self,
        prompts: Prompts,
        sampling_params: Sampling = None,
        *,
        use_tqdm: ProgressBar = True,
        lora_request: Adapters = None,
        priority: Sequence[int] | None = None,
        tokenization_kwargs: Mapping[str, Any] | None = None,
        mm_processor_kwargs: Mapping[str, Any] | None = None,
    ) -> list[RequestOutput]:
        """An output for each prompt, in their order."""
        listed = _requests.list_prompts(prompts)
        shared = _requests.tokenization_fields(tokenization_kwargs)
        return self._generate(
            [_requests.text_of(prompt) for prompt in listed],
            lambda index: shared
            | _requests.prompt_fields(listed[index], self._sample_rate, mm_processor_kwargs),
            sampling_params,
            lora_request,
            priority,
            use_tqdm,
        )

    def chat(
        self,
        messages: Sequence[Message] | Sequence[Sequence[Message]],
        sampling_params: Sampling = None,
        use_tqdm: ProgressBar = True,
        lora_request: Adapters = None,
        *,
        priority: Sequence[int] | None = None,
        chat_template: str | None = None,
        chat_template_content_format: str | None = None,
        add_generation_prompt: bool | None = None,
        continue_final_message: bool = False,
        tools: Sequence[Mapping[str, Any]] | None = None,
        chat_template_kwargs: Mapping[str, Any] | None = None,
        tokenization_kwargs: Mapping[str, Any] | None = None,
        mm_processor_kwargs: Mapping[str, Any] | None = None,
    ) -> list[RequestOutput]:
        """An output for each conversation. Calls of tools and reasoning stay in its text."""
        if isinstance(messages, str | Mapping):
            raise ValueError("a conversation must be a list of messages")
        is_one = len(messages) > 0 and isinstance(messages[0], Mapping)
        listed: Sequence[Any] = [messages] if is_one else messages
        assigned = self._tokenizer._assigned_template if self._tokenizer else None
        shared = {
            "chat_template": chat_template or assigned,
            "chat_template_content_format": chat_template_content_format,
            "add_generation_prompt": add_generation_prompt,
            "continue_final_message": continue_final_message,
            "tools": tools,
            "chat_template_kwargs": chat_template_kwargs,
            "mm_processor_kwargs": mm_processor_kwargs,
            **_requests.tokenization_fields(tokenization_kwargs),
        }
        return self._generate(
            [None] * len(listed),
            lambda index: shared | _requests.message_fields(listed[index]),
            sampling_params,
            lora_request,
            priority,
            use_tqdm,
        )

    def embed(
        self,
        prompts: Prompts,
        *,
        use_tqdm: ProgressBar = True,
        pooling_params: Pooling = None,
        lora_request: Adapters = None,
        tokenization_kwargs: Mapping[str, Any] | None = None,
    ) -> list[EmbeddingRequestOutput]:
        bodies = self._inputs(prompts, pooling_params, "embed", tokenization_kwargs)
        return self._pool("/v1/embeddings", bodies, _answers.read_embedding, lora_request, use_tqdm)

    def classify(
        self,
        prompts: Prompts,
        *,
        use_tqdm: ProgressBar = True,
        pooling_params: Pooling = None,
        lora_request: Adapters = None,
        tokenization_kwargs: Mapping[str, Any] | None = None,
    ) -> list[ClassificationRequestOutput]:
        bodies = self._inputs(prompts, pooling_params, "classify", tokenization_kwargs)
        return self._pool("/classify", bodies, _answers.read_classification, lora_request, use_tqdm)

    def encode(
        self,
        prompts: Prompts,
        pooling_params: Pooling = None,
        *,
        use_tqdm: ProgressBar = True,
        lora_request: Adapters = None,
        pooling_task: str | None = None,
        tokenization_kwargs: Mapping[str, Any] | None = None,
    ) -> list[PoolingRequestOutput[PoolingOutput]]:
        """The results of the model's task, as NumPy arrays."""
        bodies = self._inputs(prompts, pooling_params, pooling_task, tokenization_kwargs)
        read = partial(_answers.read_pooling, task=self._about["task"])
        return self._pool("/pooling", bodies, read, lora_request, use_tqdm)

    def score(
        self,
        data_1: Prompts,
        data_2: Prompts,
        /,
        *,
        use_tqdm: ProgressBar = True,
        pooling_params: Pooling = None,
        lora_request: Adapters = None,
        tokenization_kwargs: Mapping[str, Any] | None = None,
    ) -> list[ScoringRequestOutput]:
        """Scores one query with many documents, or as many of each in pairs."""
        queries, documents = _requests.list_texts(data_1), _requests.list_texts(data_2)
        if len(queries) not in (1, len(documents)):
            raise ValueError(
                f"{len(documents)} documents need one query or as many, not {len(queries)}"
            )
        each_params = _for_each(pooling_params, len(documents), "pooling_params")
        shared = _requests.tokenization_fields(tokenization_kwargs)
        task = self._about["task"]
        bodies = [
            shared | pooling_fields(params, task) | {"queries": [query], "documents": [document]}
            for query, document, params in zip(itertools.cycle(queries), documents, each_params)
        ]
        return self._pool("/score", bodies, _answers.read_score, lora_request, use_tqdm)

    def _adapter_fields(self, given: Adapters, count: int) -> Callable[[int], dict[str, Any]]:
        """Even with load_inplace, an adapter is loaded again only after another had its id."""
        adapters = _for_each(given, count, "lora_request")
        holders: dict[int, tuple[LoRARequest, str]] = {}

        def fields(index: int) -> dict[str, Any]:
            if (lora := adapters[index]) is None:
                return {}
            holder, name = holders.get(id_of(lora), (None, ""))
            if holder != lora:
                name = self._load_adapter(lora)
                holders[lora.lora_int_id] = lora, name
            return {"model": name}

        return fields

    def _generate(
        self,
        texts: Sequence[str | None],
        prompt_fields: Callable[[int], dict[str, Any]],
        sampling_params: Sampling,
        lora_request: Adapters,
        priority: Sequence[int] | None,
        use_tqdm: ProgressBar,
    ) -> list[RequestOutput]:
        count, usual = len(texts), self.get_default_sampling_params()
        each_params = _for_each(sampling_params, count, "sampling_params")
        priorities = _for_each(priority, count, "priority")
        adapters = _for_each(lora_request, count, "lora_request")
        adapter_fields = self._adapter_fields(adapters, count)

        def make(index: int) -> Request[RequestOutput]:
            params = usual if each_params[index] is None else each_params[index]
            request_id = next(self._request_ids)

            def read(answer: bytes) -> RequestOutput:
                generation = _answers.Generation(request_id, texts[index], params, adapters[index])
                generation.add(answer)
                return generation.whole(finished=True)

            body = fields_of(params, SamplingParams) | prompt_fields(index) | adapter_fields(index)
            return Request("/offline/generate", body | {"priority": priorities[index]}, read)

        order = sorted(range(count), key=lambda index: priorities[index] or 0)
        return _batch.run(self._model, order, make, use_tqdm)

    @staticmethod
    def _inputs(
        prompts: Prompts, params: Pooling, task: str | None, tokenization: Mapping[str, Any] | None
    ) -> list[dict[str, Any]]:
        listed = _requests.list_prompts(prompts)
        each_params = _for_each(params, len(listed), "pooling_params")
        shared = _requests.tokenization_fields(tokenization)
        return [
            shared | _requests.input_fields(prompt) | pooling_fields(own, task)
            for prompt, own in zip(listed, each_params, strict=True)
        ]

    def _pool(
        self,
        route: str,
        bodies: Sequence[dict[str, Any]],
        read: Callable[[str, bytes], Item],
        lora_request: Adapters,
        use_tqdm: ProgressBar,
    ) -> list[Item]:
        adapter_fields = self._adapter_fields(lora_request, len(bodies))

        def make(index: int) -> Request[Item]:
            body = bodies[index] | adapter_fields(index)
            return Request(f"/offline{route}", body, partial(read, next(self._request_ids)))

        return _batch.run(self._model, range(len(bodies)), make, use_tqdm)
