"""An agent's loop on a real model, through the `openai` package."""

from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import openai
import pydantic
import pytest

from engine import drafting
from serving import Server

pytestmark = pytest.mark.slow


class GetWeather(pydantic.BaseModel):
    """The weather in a city."""

    city: str = pydantic.Field(max_length=20)
    unit: Literal["celsius", "fahrenheit"]


class Report(pydantic.BaseModel):
    degrees: int = pydantic.Field(ge=-50, le=50)


TOOLS = [openai.pydantic_function_tool(GetWeather)]


@contextmanager
def client_of(build, model, *flags):
    template = Path(__file__).parents[2] / "examples/hermes_tools.jinja"
    with Server(build, model, "--chat-template", template, *flags) as server:
        yield openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0)


def loop(ask):
    """Two turns of calls and their results, and then an answer as an object."""
    messages, transcript = [], []
    for city in "Paris", "Tokyo":
        messages.append({"role": "user", "content": f"What is the weather in {city}?"})
        choice = ask(messages=messages, tool_choice="required", parallel_tool_calls=False)
        assert choice.finish_reason == "tool_calls"
        [call] = choice.message.tool_calls
        assert isinstance(call.function.parsed_arguments, GetWeather)
        assert call.function.parsed_arguments.city == city
        messages.append(choice.message)
        messages.append({"role": "tool", "tool_call_id": call.id, "content": "Sunny, 21 degrees"})
        transcript.append((call.id, call.function.arguments))

    messages.append({"role": "user", "content": "How many degrees is it there?"})
    report = ask(messages=messages, response_format=Report, tool_choice="none").message.parsed
    assert report == Report(degrees=21)
    either = ask(messages=messages, response_format=Report, parallel_tool_calls=False).message
    assert either.parsed or either.tool_calls[0].function.parsed_arguments
    return transcript


def test_a_tool_loop_runs_alike_streamed_and_not_and_with_drafts(build, smollm2):
    options = {"model": "", "tools": TOOLS, "temperature": 0, "seed": 0, "max_tokens": 100}

    def whole(**fields):
        return client.chat.completions.parse(**options, **fields).choices[0]

    def streamed(**fields):
        with client.chat.completions.stream(**options, **fields) as events:
            return events.get_final_completion().choices[0]

    with client_of(build, smollm2) as client:
        expected = loop(whole)
        assert loop(streamed) == expected
    with client_of(build, smollm2, *drafting.config(method="ngram")) as client:
        assert loop(streamed) == expected
