"""The engine's own tokenizer, with the calls of transformers that scripts use most."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from samewise._native import Model
from samewise._requests import Message, message_fields


class Encoding(dict[str, Any]):
    @property
    def input_ids(self) -> Any:
        return self["input_ids"]

    @property
    def attention_mask(self) -> Any:
        return self["attention_mask"]


class Tokenizer:
    def __init__(self, model: Model) -> None:
        vocabulary = json.loads(model.report("/offline/vocabulary"))
        if not vocabulary:
            raise ValueError("skip_tokenizer_init has left the tokenizer out")
        self._model = model
        self._tokens: list[str] = vocabulary["tokens"]
        self._ids = {token: index for index, token in enumerate(self._tokens) if token}
        self._models_template: str | None = vocabulary["chat_template"] or None
        self._assigned_template: str | None = None

        self.vocab_size: int = vocabulary["base_size"]
        self.all_special_ids: list[int] = vocabulary["special_ids"]
        self.all_special_tokens: list[str] = self.convert_ids_to_tokens(self.all_special_ids)
        self.bos_token: str | None = vocabulary["bos_token"] or None
        self.eos_token: str | None = vocabulary["eos_token"] or None
        self.pad_token: str | None = vocabulary["pad_token"] or None
        self.unk_token: str | None = vocabulary["unk_token"] or None
        self.bos_token_id = self._ids.get(self.bos_token or "")
        self.eos_token_id = self._ids.get(self.eos_token or "")
        self.pad_token_id = self._ids.get(self.pad_token or "")
        self.unk_token_id = self._ids.get(self.unk_token or "")

    @property
    def chat_template(self) -> str | None:
        """One that is assigned is also used by `LLM.chat`."""
        return self._assigned_template or self._models_template

    @chat_template.setter
    def chat_template(self, source: str | None) -> None:
        self._assigned_template = source

    def __len__(self) -> int:
        return len(self._tokens)

    def get_vocab(self) -> dict[str, int]:
        return dict(self._ids)

    def convert_tokens_to_ids(self, tokens: str | Iterable[str]) -> Any:
        if isinstance(tokens, str):
            return self._ids.get(tokens, self.unk_token_id)
        return [self.convert_tokens_to_ids(token) for token in tokens]

    def convert_ids_to_tokens(self, ids: int | Iterable[int]) -> Any:
        return [self._tokens[i] for i in ids] if isinstance(ids, Iterable) else self._tokens[ids]

    def encode(self, text: str, add_special_tokens: bool = True) -> list[int]:
        body = {"prompt": text, "add_special_tokens": add_special_tokens}
        return list(json.loads(self._model.ask("/tokenize", body))["tokens"])

    def tokenize(self, text: str, add_special_tokens: bool = False) -> list[str]:
        return [self._tokens[i] for i in self.encode(text, add_special_tokens)]

    def __call__(self, text: str | Iterable[str], add_special_tokens: bool = True) -> Encoding:
        if isinstance(text, str):
            ids = self.encode(text, add_special_tokens)
            return Encoding(input_ids=ids, attention_mask=[1] * len(ids))
        rows = [self.encode(one, add_special_tokens) for one in text]
        return Encoding(input_ids=rows, attention_mask=[[1] * len(row) for row in rows])

    def batch_decode(
        self, sequences: Iterable[Iterable[int]], skip_special_tokens: bool = False
    ) -> list[str]:
        return [self.decode(ids, skip_special_tokens) for ids in sequences]

    def decode(self, token_ids: int | Iterable[int], skip_special_tokens: bool = False) -> str:
        skipped = set(self.all_special_ids if skip_special_tokens else ())
        ids = token_ids if isinstance(token_ids, Iterable) else [token_ids]
        body = {"tokens": [token for token in map(int, ids) if token not in skipped]}
        return str(json.loads(self._model.ask("/detokenize", body))["prompt"])

    def apply_chat_template(
        self,
        conversation: Sequence[Message] | Sequence[Sequence[Message]],
        tools: Sequence[Mapping[str, Any]] | None = None,
        *,
        chat_template: str | None = None,
        add_generation_prompt: bool = False,
        continue_final_message: bool = False,
        tokenize: bool = True,
        **variables: Any,
    ) -> Any:
        """Ids or a text, or a list of those for a list of conversations."""
        forms = [variables.pop(name, None) for name in ("return_dict", "return_tensors")]
        if tokenize and any(forms):
            raise ValueError("apply_chat_template gives only lists of ids, and texts")
        for name in "padding", "truncation", "max_length", "tokenizer_kwargs":
            if variables.pop(name, None):
                raise ValueError(f"apply_chat_template with {name} is not supported")
        body = {
            "tools": tools,
            "chat_template": chat_template or self._assigned_template,
            "add_generation_prompt": add_generation_prompt,
            "continue_final_message": continue_final_message,
            "chat_template_kwargs": variables,
        }

        def render(messages: Any) -> Any:
            answer = self._model.ask("/offline/tokenize", body | message_fields(messages))
            return json.loads(answer)["tokens" if tokenize else "prompt"]

        if conversation and not isinstance(conversation[0], Mapping):
            return [render(messages) for messages in conversation]
        return render(conversation)
