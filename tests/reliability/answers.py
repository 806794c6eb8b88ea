"""Checks that an answer is whole and well formed, and reduces it to what must not depend on how it
was served."""

import json
from dataclasses import dataclass, field


@dataclass
class Choice:
    text: str = ""
    token_ids: list = field(default_factory=list)
    logprobs: list = field(default_factory=list)
    calls: list = field(default_factory=list)  # of [name, arguments]
    finish: str | None = None

    def add(self, part):
        """`part` is a choice of a body or of a chunk."""
        assert self.finish is None, "a chunk came after the last"
        message = part.get("message") or part.get("delta") or {}
        self.text += part.get("text") or message.get("content") or ""
        self.token_ids += part.get("token_ids") or []
        self.finish = part["finish_reason"]

        logprobs = part["logprobs"] or {}
        self.logprobs += logprobs.get("content") or []
        if "token_logprobs" in logprobs:
            self.logprobs += zip(logprobs["token_logprobs"], logprobs["top_logprobs"], strict=True)
        for call in message.get("tool_calls") or []:
            if call.get("id"):
                self.calls.append([call["function"]["name"], ""])
            self.calls[-1][1] += call["function"].get("arguments") or ""


def complete(body):
    """The request, with the fields that `choices_of` relies on."""
    usage = {"stream_options": {"include_usage": True}} if body.get("stream") else {}
    return {**body, **usage, "return_token_ids": True}


def chunks_of(data):
    *events, done, rest = data.decode().split("\n\n")
    assert (done, rest) == ("data: [DONE]", "")
    return [json.loads(event.removeprefix("data: ")) for event in events]


def choices_of(body, data):
    """`data` answered the request `body` with status 200."""
    chunks = chunks_of(data) if body.get("stream") else [json.loads(data)]
    choices = [Choice() for _ in range(body.get("n", 1))]
    for chunk in chunks:
        assert "error" not in chunk, chunk
        for part in chunk["choices"]:
            choices[part["index"]].add(part)

    for choice in choices:
        count = len(choice.token_ids)
        assert choice.finish in ("stop", "length", "tool_calls")
        assert count == body["max_tokens"] or (choice.finish != "length" and count > 0)
        assert len(choice.logprobs) == (count if body.get("logprobs") else 0)
    assert chunks[-1]["usage"]["completion_tokens"] == sum(len(c.token_ids) for c in choices)
    return choices


def error_of(response):
    """The message of a refusal."""
    error = json.loads(response.data)["error"]
    assert error["code"] == response.status >= 400 and error["message"]
    return error["message"]
