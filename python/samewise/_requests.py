"""Turns vLLM's forms of prompts into members of a request's body."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any, TypedDict


class _Extras(TypedDict, total=False):
    multi_modal_data: Mapping[str, Any]
    mm_processor_kwargs: Mapping[str, Any]
    cache_salt: str


class TextPrompt(_Extras):
    prompt: str


class TokensPrompt(_Extras):
    prompt_token_ids: Sequence[int]


PromptType = str | Sequence[int] | Mapping[str, Any]
Message = Mapping[str, Any]

# Items are known by their contents, so their uuids change nothing.
PROMPT_KEYS = {*TextPrompt.__annotations__, "prompt_token_ids", "multi_modal_uuids"}


def list_prompts(prompts: PromptType | Sequence[PromptType]) -> list[PromptType]:
    if isinstance(prompts, str | Mapping):
        return [prompts]
    if isinstance(prompts, bytes):
        raise ValueError("a prompt must be a str, not bytes")
    listed: list[Any] = list(prompts)
    return [listed] if listed and isinstance(listed[0], Integral) else listed


def list_texts(prompts: PromptType | Sequence[PromptType]) -> list[Any]:
    """For scores. The library refuses what is then neither a text nor {"text": ...}."""
    return [
        prompt["prompt"] if isinstance(prompt, Mapping) and prompt.keys() == {"prompt"} else prompt
        for prompt in list_prompts(prompts)
    ]


def text_of(prompt: PromptType) -> str | None:
    text = prompt.get("prompt") if isinstance(prompt, Mapping) else prompt
    return text if isinstance(text, str) else None


def prompt_fields(
    prompt: PromptType, sample_rate: int, options: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """`options` are the mm_processor_kwargs, as far as the prompt has none."""
    if not isinstance(prompt, Mapping):
        return {"prompt": prompt}
    if unknown := prompt.keys() - PROMPT_KEYS:
        raise ValueError(f"a prompt with {min(unknown)!r} is not supported")
    ids = prompt.get("prompt_token_ids")
    fields = {
        "prompt": prompt.get("prompt") if ids is None else ids,
        "cache_salt": prompt.get("cache_salt"),
    }
    if not prompt.get("multi_modal_data"):
        return fields

    from samewise import _media

    options = {**(options or {}), **(prompt.get("mm_processor_kwargs") or {})}
    return fields | _media.fields_of(prompt["multi_modal_data"], options, sample_rate)


def input_fields(prompt: PromptType) -> dict[str, Any]:
    """The same for a model that pools."""
    if isinstance(prompt, Mapping) and prompt.get("multi_modal_data"):
        raise ValueError("a model that pools takes no multi_modal_data")
    fields = prompt_fields(prompt, sample_rate=0)
    return {"input": [fields.pop("prompt")], "encoding_format": "base64", **fields}


def tokenization_fields(given: Mapping[str, Any] | None) -> dict[str, Any]:
    fields = dict(given or {})
    truncation = fields.pop("truncation", None)
    if truncation in (True, "longest_first"):
        if "truncate_prompt_tokens" in fields:
            raise ValueError("give truncation or truncate_prompt_tokens, not both")
        fields["truncate_prompt_tokens"] = fields.pop("max_length", None) or -1
    elif truncation not in (None, False, "do_not_truncate"):
        raise ValueError(f"truncation={truncation!r} is not supported; only longest_first is")
    known = {"add_special_tokens", "truncate_prompt_tokens", "truncation_side", "prompt_name"}
    if unknown := fields.keys() - known:
        raise ValueError(f"tokenization_kwargs with {min(unknown)!r} is not supported")
    return fields


def _with_url(part: Any) -> Any:
    if not isinstance(part, Mapping) or part.get("image_pil") is None:
        return part
    from samewise import _media

    return {"type": "image_url", "image_url": _media.url_of("image", part["image_pil"])}


def message_fields(messages: Sequence[Message]) -> dict[str, Any]:
    def convert(message: Message) -> Message:
        content = message.get("content") if isinstance(message, Mapping) else None
        if not isinstance(content, list | tuple):
            return message
        return {**message, "content": [_with_url(part) for part in content]}

    return {"messages": [convert(message) for message in messages]}
