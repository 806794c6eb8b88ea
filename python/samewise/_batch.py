"""Runs a list of requests to its end, with a progress bar."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from samewise._native import Event, Model, RequestError
from samewise._outputs import RequestOutput

Output = TypeVar("Output")
ProgressBar = bool | Callable[..., Any]


@dataclass
class Request(Generic[Output]):
    route: str
    body: dict[str, Any]
    read: Callable[[bytes], Output]


class _Run:
    def __init__(self, count: int) -> None:
        self.outputs: list[Any] = [None] * count
        self.open: dict[int, tuple[int, Callable[[bytes], Any]]] = {}
        self.bar: Any = None
        self._prompt_tokens = self._output_tokens = 0

    def blame(self, index: int, cause: ValueError) -> RequestError:
        place = f"At index {index}: " if len(self.outputs) > 1 else ""
        error = RequestError(f"{place}{cause}", getattr(cause, "status", 400))
        error.index, error.outputs = index, self.outputs
        return error

    def record(self, event: Event) -> None:
        index, read = self.open.pop(event.id)
        if event.error:
            raise self.blame(index, event.error)
        output = self.outputs[index] = read(event.text)
        if self.bar is None:
            return

        if isinstance(output, RequestOutput):
            self._prompt_tokens += len(output.prompt_token_ids)
            self._output_tokens += sum(len(sample.token_ids) for sample in output.outputs)
            seconds = self.bar.format_dict["elapsed"] or 1
            self.bar.postfix = (
                f"tokens/s: {self._prompt_tokens / seconds:.0f} in, "
                f"{self._output_tokens / seconds:.0f} out"
            )
        self.bar.update()


def run(
    model: Model,
    order: Sequence[int],
    make: Callable[[int], Request[Output]],
    use_tqdm: ProgressBar,
) -> list[Output]:
    """Submits the requests with the indices of `order`. The engine starts at once, but all are
    checked before any is awaited, so a bad one shows early. Any exception cancels the rest."""
    state = _Run(len(order))
    with ExitStack() as stack:
        queue = stack.enter_context(closing(model.queue()))
        if use_tqdm:
            from tqdm.auto import tqdm

            draw = use_tqdm if callable(use_tqdm) else tqdm
            state.bar = stack.enter_context(draw(total=len(order), desc="Processed prompts"))

        for index in order:
            try:
                request = make(index)
                state.open[queue.submit(request.route, request.body)] = index, request.read
            except ValueError as cause:
                raise state.blame(index, cause) from None
            while event := queue.take(waits=False):
                state.record(event)
        while state.open:
            if event := queue.take():
                state.record(event)
    return state.outputs
