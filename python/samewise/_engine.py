"""LLMEngine: a model that is given requests one by one, and asked for their progress."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from samewise import _answers, _requests
from samewise._engine_args import EngineArgs
from samewise._loaded import Loaded
from samewise._native import Event, RequestError
from samewise._outputs import PoolingOutput, PoolingRequestOutput, RequestOutput
from samewise._params import (
    LoRARequest,
    PoolingParams,
    RequestOutputKind,
    SamplingParams,
    fields_of,
)


@dataclass
class _Open:
    name: str
    generation: _answers.Generation | None  # None for a request that pools
    last: Event | None = None


class LLMEngine(Loaded):
    """The engine runs on its own thread, and does not wait for `step`. One thread may call."""

    def __init__(self, engine_args: EngineArgs) -> None:
        super().__init__(vars(engine_args))
        self._queue = self._model.queue()
        self._open: dict[int, _Open] = {}
        self._numbers: dict[str, int] = {}
        self._with_news: dict[int, _Open] = {}

    @classmethod
    def from_engine_args(cls, engine_args: EngineArgs) -> "LLMEngine":
        return cls(engine_args)

    def add_request(
        self,
        request_id: str,
        prompt: _requests.PromptType,
        params: SamplingParams | PoolingParams,
        arrival_time: float | None = None,
        lora_request: LoRARequest | None = None,
        tokenization_kwargs: Mapping[str, Any] | None = None,
        *,
        priority: int = 0,
    ) -> str:
        """Checks a request and starts it. `arrival_time` has no effect."""
        if not isinstance(request_id, str):
            raise TypeError(f"request_id must be a str, not {type(request_id).__name__}")
        if request_id in self._numbers:
            raise ValueError(f"the request {request_id!r} has not finished yet")
        kind = PoolingParams if isinstance(params, PoolingParams) else SamplingParams
        body = fields_of(params, kind) | _requests.tokenization_fields(tokenization_kwargs)
        body |= {"priority": priority, "model": lora_request and self._load_adapter(lora_request)}

        generation = None
        if isinstance(params, SamplingParams):
            text = _requests.text_of(prompt)
            generation = _answers.Generation(request_id, text, params, lora_request)
            body |= _requests.prompt_fields(prompt, self._sample_rate)
            body["stream"] = params.output_kind != RequestOutputKind.FINAL_ONLY
        else:
            body |= _requests.input_fields(prompt)
        number = self._queue.submit("/offline/generate" if generation else "/offline/pooling", body)
        self._open[number] = _Open(request_id, generation)
        self._numbers[request_id] = number
        return request_id

    def step(self) -> list[Any]:
        """Waits for any request to get on, and gives an output for each that has.

        That is a RequestOutput, or for PoolingParams a PoolingRequestOutput. A request that has
        failed is finished, and has an `error`. Ctrl-C makes all open ones fail.
        """
        try:
            self._gather_news()
        except BaseException:
            self._fail_all()  # An event may have been lost, and nothing tells whose.
            raise

        requests, self._with_news = self._with_news, {}
        for number, request in requests.items():
            if request.last:
                del self._open[number], self._numbers[request.name]
        return [self._output_of(request) for request in requests.values()]

    def abort_request(self, request_ids: str | Iterable[str]) -> None:
        """They give no more outputs. Ids that are not open are passed over."""
        for name in [request_ids] if isinstance(request_ids, str) else request_ids:
            if number := self._numbers.pop(name, None):
                self._queue.cancel(number)
                self._with_news.pop(number, None)
                del self._open[number]

    def has_unfinished_requests(self) -> bool:
        return bool(self._open)

    def get_num_unfinished_requests(self) -> int:
        return len(self._open)

    def add_lora(self, lora_request: LoRARequest) -> bool:
        return bool(self._load_adapter(lora_request))

    def remove_lora(self, lora_id: int) -> bool:
        return self._unload_adapter(lora_id)

    def list_loras(self) -> set[int]:
        return set(self._adapters)

    def _gather_news(self) -> None:
        while self._open and not self._with_news:
            self._note(self._queue.take())
        for _ in self._open:  # An engine that is quicker than this loop must not keep us in it.
            if not self._note(self._queue.take(waits=False)):
                break

    def _fail_all(self) -> None:
        for number, request in self._open.items():
            with suppress(RuntimeError):  # The model has been shut down.
                self._queue.cancel(number)
            failure = Event(number, b"", True, RequestError("a step was interrupted", 500))
            request.last = request.last or failure
            self._with_news[number] = request

    def _note(self, event: Event | None) -> bool:
        if not event:
            return False
        request = self._with_news[event.id] = self._open[event.id]
        if request.generation:
            request.generation.add(event.text)
        if event.is_last:
            request.last = event
        return True

    def _output_of(self, request: _Open) -> RequestOutput | PoolingRequestOutput[PoolingOutput]:
        generation, last = request.generation, request.last
        if generation:
            if last and last.error:
                generation.fail(str(last.error))
            is_delta = generation.kind == RequestOutputKind.DELTA
            return (generation.delta if is_delta else generation.whole)(finished=last is not None)

        assert last
        if not last.error:
            return _answers.read_pooling(request.name, last.text, self._about["task"])
        import numpy as np

        nothing = PoolingOutput(np.empty(0, np.float32))
        return PoolingRequestOutput(request.name, nothing, [], error=str(last.error))
