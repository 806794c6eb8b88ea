"""What a request may choose, under vLLM's names. The library checks the values."""

import copy
import enum
import math
import os
from collections.abc import Iterable
from dataclasses import dataclass, fields
from typing import Any


def _listed(given: Any) -> list[Any]:
    if given is None:
        return []
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]


class RequestOutputKind(enum.Enum):
    """What each of LLMEngine's steps gives."""

    CUMULATIVE = 0
    DELTA = 1
    FINAL_ONLY = 2


@dataclass(slots=True)
class StructuredOutputsParams:
    """The form of an answer: one of the first five."""

    json: str | dict[str, Any] | None = None
    regex: str | None = None
    choice: list[str] | None = None
    grammar: str | None = None
    json_object: bool | None = None
    disable_any_whitespace: bool | None = None


@dataclass(slots=True)
class SamplingParams:
    """The fields of /v1/completions. With `max_tokens=None`, an answer may fill the context."""

    n: int = 1
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    repetition_penalty: float = 1.0
    temperature: float = 1.0
    top_p: float = 1.0
    top_k: int = 0
    min_p: float = 0.0
    seed: int | None = None
    stop: str | list[str] | None = None
    stop_token_ids: list[int] | None = None
    ignore_eos: bool = False
    max_tokens: int | None = 16
    min_tokens: int = 0
    logprobs: int | None = None
    prompt_logprobs: int | None = None
    detokenize: bool = True
    skip_special_tokens: bool = True
    spaces_between_special_tokens: bool = True
    include_stop_str_in_output: bool = False
    output_kind: RequestOutputKind = RequestOutputKind.CUMULATIVE
    structured_outputs: StructuredOutputsParams | None = None
    logit_bias: dict[int, float] | None = None
    allowed_token_ids: list[int] | None = None
    bad_words: list[str] | None = None

    def __post_init__(self) -> None:
        self.stop = _listed(self.stop)
        self.stop_token_ids = _listed(self.stop_token_ids)
        self.bad_words = _listed(self.bad_words)

    def clone(self) -> "SamplingParams":
        return copy.deepcopy(self)


@dataclass(slots=True)
class PoolingParams:
    """The fields of /v1/embeddings and its like."""

    use_activation: bool | None = None
    dimensions: int | None = None
    task: str | None = None


@dataclass(slots=True, kw_only=True)
class PoolerConfig:
    """The keys of --pooler-config."""

    task: str | None = None
    pooling_type: str | None = None
    seq_pooling_type: str | None = None
    tok_pooling_type: str | None = None
    use_activation: bool | None = None
    normalize: bool | None = None
    dimensions: int | None = None
    logit_mean: float | None = None
    logit_sigma: float | None = None


@dataclass(frozen=True)
class LoRARequest:
    """An adapter's folder or Hugging Face id. It is loaded on first use, and known by its id."""

    lora_name: str
    lora_int_id: int
    lora_path: str | os.PathLike[str]
    base_model_name: str | None = None
    load_inplace: bool = False

    def __post_init__(self) -> None:
        if self.lora_int_id < 1:
            raise ValueError(f"lora_int_id must be above 0, not {self.lora_int_id}")


def fields_of(params: Any, kind: type[Any]) -> dict[str, Any]:
    """The members of a request's body."""
    if not isinstance(params, kind):
        raise ValueError(f"expected {kind.__name__}, not {type(params).__name__}")
    given = {field.name: getattr(params, field.name) for field in fields(params)}
    if isinstance(params, SamplingParams):
        if params.stop and not params.detokenize:
            raise ValueError("stop strings need detokenize=True")
        del given["output_kind"]
        if (form := params.structured_outputs) is not None:
            given["structured_outputs"] = fields_of(form, StructuredOutputsParams)
        if params.logit_bias:  # JSON has no infinity, and the library keeps a bias within 100.
            given["logit_bias"] = {
                int(token): math.copysign(100, bias) if bias in (math.inf, -math.inf) else bias
                for token, bias in params.logit_bias.items()
            }
    return {name: value for name, value in given.items() if value is not None}


def pooling_fields(params: PoolingParams | None, task: str | None) -> dict[str, Any]:
    """`task` is the one that the call stands for, if any."""
    given = {} if params is None else fields_of(params, PoolingParams)
    if task and given.setdefault("task", task) != task:
        raise ValueError(f"PoolingParams has the task {given['task']}, but the call is for {task}")
    return given
