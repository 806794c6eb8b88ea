"""EngineArgs: a model and its settings, as a value or from a command line."""

import argparse
import json
import os
from dataclasses import KW_ONLY, dataclass, fields
from typing import Any

from samewise._params import PoolerConfig

Object = dict[str, Any]
SHORT_NAMES = {
    "tensor_parallel_size": ["-tp"],
    "pipeline_parallel_size": ["-pp"],
    "quantization": ["-q"],
}


def _count(text: str) -> int | str:
    """The library reads such as "4k" and "auto"."""
    return int(text) if text.removeprefix("-").isdecimal() else text


@dataclass
class EngineArgs:
    """Each is the flag of its name, and None leaves it at its default.

    Any other flag can go into the YAML file `config`.
    """

    model: str | os.PathLike[str]
    _: KW_ONLY
    config: str | None = None
    served_model_name: str | list[str] | None = None
    revision: str | None = None
    download_dir: str | None = None
    hf_token: str | None = None
    hf_overrides: Object | None = None
    load_format: str | None = None
    tokenizer: str | None = None
    tokenizer_revision: str | None = None
    skip_tokenizer_init: bool | None = None
    runner: str | None = None
    convert: str | None = None
    pooler_config: PoolerConfig | Object | None = None

    device: str | None = None
    threads: int | None = None
    dtype: str | None = None
    quantization: str | None = None
    kv_cache_dtype: str | None = None
    gpu_memory_utilization: float | None = None
    kv_cache_memory_bytes: int | None = None
    enforce_eager: bool | None = None
    tensor_parallel_size: int | None = None
    pipeline_parallel_size: int | None = None

    max_model_len: int | None = None
    max_num_seqs: int | None = None
    max_num_batched_tokens: int | None = None
    block_size: int | None = None
    enable_prefix_caching: bool | None = None
    scheduling_policy: str | None = None
    speculative_config: Object | None = None

    seed: int | None = None
    generation_config: str | None = None
    override_generation_config: Object | None = None
    max_logprobs: int | None = None
    logprobs_mode: str | None = None
    structured_outputs_config: Object | None = None

    enable_lora: bool | None = None
    max_loras: int | None = None
    max_cpu_loras: int | None = None
    max_lora_rank: int | None = None
    lora_dtype: str | None = None

    limit_mm_per_prompt: Object | None = None
    language_model_only: bool | None = None
    mm_processor_kwargs: Object | None = None
    media_io_kwargs: Object | None = None
    mm_processor_cache_gb: float | None = None
    allowed_local_media_path: str | None = None
    allowed_media_domains: list[str] | None = None

    # Scripts for vLLM set these, which have no effect.
    trust_remote_code: bool | None = None
    tokenizer_mode: str | None = None
    enable_chunked_prefill: bool | None = None
    async_scheduling: bool | None = None
    disable_log_stats: bool | None = None
    distributed_executor_backend: str | None = None
    compilation_config: Object | None = None
    swap_space: float | None = None
    disable_custom_all_reduce: bool | None = None
    cpu_offload_gb: float | None = None  # only 0
    data_parallel_size: int | None = None  # only 1

    @staticmethod
    def add_cli_args(parser: argparse.ArgumentParser) -> argparse.ArgumentParser:
        forms: dict[Any, dict[str, Any]] = {
            bool | None: {"action": argparse.BooleanOptionalAction},
            Object | None: {"type": json.loads, "metavar": "JSON"},
            PoolerConfig | Object | None: {"type": json.loads, "metavar": "JSON"},
            list[str] | None: {"nargs": "+"},
            str | list[str] | None: {"nargs": "+"},
            int | None: {"type": _count, "metavar": "N"},
            float | None: {"type": float, "metavar": "X"},
        }
        group = parser.add_argument_group("engine", "See `samewise serve --help`.")
        for field in fields(EngineArgs):
            spellings = dict.fromkeys([f"--{field.name.replace('_', '-')}", f"--{field.name}"])
            short = SHORT_NAMES.get(field.name, [])
            group.add_argument(*spellings, *short, **forms.get(field.type, {}))
        return parser

    @classmethod
    def from_cli_args(cls, args: argparse.Namespace) -> "EngineArgs":
        given: Object = {field.name: getattr(args, field.name, None) for field in fields(cls)}
        return cls(**given)
