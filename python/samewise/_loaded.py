"""What LLM and LLMEngine share: a loaded model, and the adapters that it has been given."""

import json
import os
import threading
from collections.abc import Iterator, Mapping
from dataclasses import asdict, replace
from typing import Any, TypeVar

from samewise import _metrics
from samewise._native import Model, to_json
from samewise._params import LoRARequest, PoolerConfig
from samewise._tokenizer import Tokenizer

Self = TypeVar("Self")


def _text_of(value: Any) -> str:
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, Mapping):
        return to_json(value)
    if isinstance(value, PoolerConfig):
        return to_json(asdict(value))
    return str(value).removeprefix("torch.") if type(value).__name__ == "dtype" else str(value)


def _flags_of(settings: Mapping[str, Any]) -> Iterator[str]:
    for keyword, value in settings.items():
        name = keyword.replace("_", "-")
        value = value.tolist() if hasattr(value, "tolist") else value
        if callable(value):
            raise ValueError(f"{keyword} must be a value, not a function")
        if isinstance(value, bool):
            yield f"--{name}" if value else f"--no-{name}"
        elif isinstance(value, list | tuple):
            yield f"--{name}"
            yield from map(_text_of, value or [""])
        elif value is not None:
            yield f"--{name}={_text_of(value)}"


def id_of(lora: LoRARequest) -> int:
    if not isinstance(lora, LoRARequest):
        raise ValueError(f"expected LoRARequest, not {type(lora).__name__}")
    return lora.lora_int_id


def _name_of(lora: LoRARequest) -> str:
    return f"{lora.lora_name} #{lora.lora_int_id}"


class Loaded:
    def __init__(self, settings: Mapping[str, Any]) -> None:
        self._model = Model(list(_flags_of(settings)))
        self._about = json.loads(self._model.report("/offline/model"))
        self._sample_rate = self._about["sample_rate"] or 16000  # A deaf model refuses any.
        self._tokenizer: Tokenizer | None = None
        self._adapters: dict[int, LoRARequest] = {}
        self._adapters_lock = threading.Lock()

    def shutdown(self) -> None:
        """Cancels all requests, stops the threads and frees the memory. It may be called again."""
        self._model.close()

    def __enter__(self: Self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.shutdown()

    def get_tokenizer(self) -> Tokenizer:
        if self._tokenizer is None:
            self._tokenizer = Tokenizer(self._model)
        return self._tokenizer

    def get_metrics(self) -> list[_metrics.Metric]:
        return _metrics.read(self._model.report("/metrics"))

    def reset_prefix_cache(self) -> bool:
        return bool(json.loads(self._model.report("/reset_prefix_cache"))["success"])

    def _load_adapter(self, lora: LoRARequest) -> str:
        """Returns the `model` of its requests."""
        with self._adapters_lock:
            known = self._adapters.get(id_of(lora))
            if known and not lora.load_inplace:
                if os.path.realpath(known.lora_path) != os.path.realpath(lora.lora_path):
                    raise ValueError(
                        f"lora_int_id {lora.lora_int_id} stands for {known.lora_path} already; "
                        f"give {lora.lora_path} another, or set load_inplace"
                    )
                return _name_of(known)

            lora = replace(lora, lora_name=(known or lora).lora_name)
            body = {"lora_name": _name_of(lora), "lora_path": lora.lora_path, "load_inplace": True}
            self._model.ask("/v1/load_lora_adapter", body)
            self._adapters[lora.lora_int_id] = lora
            return _name_of(lora)

    def _unload_adapter(self, lora_int_id: int) -> bool:
        with self._adapters_lock:
            known = self._adapters.pop(lora_int_id, None)
            if known:
                self._model.ask("/v1/unload_lora_adapter", {"lora_name": _name_of(known)})
            return known is not None
