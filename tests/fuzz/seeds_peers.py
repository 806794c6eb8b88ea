"""Seeds for what comes over the network: clients' requests, and other servers' messages."""

import io
import struct

import soundfile
from PIL import Image

import encoders
import media_samples
import multimodal
import tiny
from fuzz.parts import joined
from text.reply.replies import TOOLS

TEMPLATE = (
    '{# <tool_call> "arguments": <think> #}{% for tool in tools or [] %}{{ tool.function.name }}'
    "{% endfor %}{% for message in messages %}{{ message.role }}: {{ message.content }}"
    "{{ (message.tool_calls or []) | map(attribute='function.arguments') | list | tojson }}"
    "{% endfor %}{{ '<think>' if thinking }}"
)
USER = {"role": "user", "content": "the fox"}
CALL = {"id": "a", "type": "function", "function": {"name": "now", "arguments": '{"a": 1}'}}
TURNS = [
    {"role": "developer", "content": [{"type": "text", "text": "talk"}], "name": "n"},
    {"role": "assistant", "content": None, "tool_calls": [CALL], "reasoning_content": "so"},
    {"role": "tool", "content": "7", "tool_call_id": "a"},
]
FUNCTIONS = [{"type": "function", "function": tool | {"strict": True}} for tool in TOOLS.values()]
SCHEMA = {"type": "object", "properties": {"a": {"enum": [1, "é"]}}, "required": ["a"]}
STREAM = {"stream": True, "stream_options": {"include_usage": True, "continuous_usage_stats": True}}
LEASE = {"remote_request_id": "samewise-" + "0" * 32, "remote_host": "::1", "remote_port": 1}

# For both endpoints that generate.
SAMPLING = [
    {"model": "chat", "request_id": "r", "priority": 1, "cache_salt": "s", "temperature": 0},
    {"n": 2, "seed": 1, "top_k": 5, "top_p": 0.9, "min_p": 0.1, "temperature": 0.7, **STREAM},
    {"repetition_penalty": 1.2, "presence_penalty": 0.5, "frequency_penalty": -0.5},
    {"logit_bias": {"5": 100}, "allowed_token_ids": [5, 6, 200], "bad_words": ["the dog", "a"]},
    {"stop": ["e", "ab"], "stop_token_ids": [7], "min_tokens": 2, "ignore_eos": True, **STREAM},
    {"stop": "#", "include_stop_str_in_output": True, "skip_special_tokens": False, "echo": True},
    {"prompt_logprobs": 2, "return_token_ids": True, "return_tokens_as_token_ids": True},
    {"truncate_prompt_tokens": 2, "truncation_side": "left", "add_special_tokens": False},
    {"response_format": {"type": "json_object"}, "use_beam_search": False},
    {"response_format": {"type": "json_schema", "json_schema": {"name": "n", "schema": SCHEMA}}},
    {"structured_outputs": {"regex": "[a-c]{2}é"}, **STREAM},
    {"structured_outputs": {"choice": ["a", "bc"]}},
    {"structured_outputs": {"grammar": 'root ::= "a" root | "b"'}},
    {"guided_json": '{"type": "integer"}'},
    {"kv_transfer_params": {"do_remote_prefill": False, **LEASE}},
]
COMPLETIONS = [
    {"prompt": ["the", "é"], "logprobs": 2, "echo": True, **STREAM},
    {"prompt": [[5, 200], [6]], "logprobs": 0, "echo": True, "max_tokens": 0},
    {"prompt": [5, 6], "best_of": 1, "logprobs": True},
]
CHATS = [
    {"logprobs": True, "top_logprobs": 2, "max_completion_tokens": 3, **STREAM},
    {"messages": TURNS, "tools": FUNCTIONS, "tool_choice": "auto", "parallel_tool_calls": False},
    {"tools": FUNCTIONS[1:], "tool_choice": "required", "max_tokens": 32, **STREAM},
    {"tools": FUNCTIONS[1:], "tool_choice": CALL, "max_tokens": 32},
    {"chat_template_kwargs": {"thinking": True}, "include_reasoning": False, "logprobs": True},
    {"continue_final_message": True, "add_generation_prompt": False, "reasoning_effort": "low"},
    {"documents": [{"title": "a", "text": "b"}]},
]
HEADERS = [
    "X-Request-Id: mine\r\nContent-Length: 32\r\n",
    "X-Vllm-Priority: -1\r\nTransfer-Encoding: chunked\r\n",
]
PAIR = {"query": "a", "documents": ["b", {"text": "c d"}], "top_n": 1, "max_tokens_per_doc": 1}
OTHERS = [
    ("chat/tokenize", {"prompt": "the é", "return_token_strs": True}),
    ("chat/tokenize", {"messages": TURNS, "tools": FUNCTIONS[1:]}),
    ("chat/detokenize", {"tokens": [1, 5, 200]}),
    ("chat/v1/load_lora_adapter", {"lora_name": "a", "lora_path": "b", "load_inplace": True}),
    ("chat/v1/unload_lora_adapter", {"lora_name": "a"}),
    ("embedder/v1/embeddings", {"input": ["a b", "c"], "dimensions": 8, "prompt_name": "query"}),
    ("embedder/v1/embeddings", {"input": [[5]], "encoding_format": "base64", "endianness": "big"}),
    ("embedder/pooling", {"input": "ab", "encoding_format": "base64", "embed_dtype": "float16"}),
    ("embedder/pooling", {"input": [5, 6], "task": "embed", "use_activation": False}),
    ("embedder/pooling", {"messages": [USER], "truncate_prompt_tokens": 4}),
    ("embedder/score", {"text_1": "a", "text_2": ["b", "c"], "max_tokens_per_query": 1}),
    ("reranker/score", {"queries": ["a", "b"], "items": ["c", "d"], "truncate_prompt_tokens": 5}),
    ("reranker/classify", {"input": ["a"], "add_special_tokens": False}),
    ("reranker/v1/rerank", PAIR),
    ("embedder/v2/rerank", PAIR),
]


def save_models(fixtures):
    small = {"num_hidden_layers": 1, "hidden_size": 24}
    chat = tiny.save_chat_model(fixtures / "chat", **small, intermediate_size=16)
    (chat / "chat_template.jinja").write_text(TEMPLATE)
    multimodal.save_omni(fixtures / "omni")
    embedder = encoders.save_embedder(fixtures / "embedder", prompts={"query": "q "})
    tiny.edit_json(embedder / "config.json", is_matryoshka=True)
    (embedder / "chat_template.jinja").write_text(tiny.CHAT_TEMPLATE)
    encoders.save(fixtures / "reranker", "roberta", "sequences", num_labels=1, **small)


def picture(image_format, mode="RGB"):
    orientation, file = Image.Exif(), io.BytesIO()
    orientation[0x0112] = 6
    image = Image.fromarray(media_samples.picture(6, 4).pixels).convert(mode)
    image.save(file, image_format, exif=orientation)
    return file.getvalue()


def sound(container, coding=None):
    file = io.BytesIO()
    soundfile.write(file, [[0.1, 0]] * 720, 8000, coding, format=container)
    return file.getvalue()


def request(address, body, file=None, headers=""):
    model, path = address.split("/", 1)
    return joined(f"POST /{path} HTTP/1.1\r\nHost: {model}\r\n{headers}\r\n", body, file)


def media_requests():
    def chat(part, file, **fields):
        body = {"messages": [{"role": "user", "content": [part]}], "max_tokens": 1, **fields}
        return request("omni/v1/chat/completions", body, file)

    image = media_samples.url_part("image", "data:image/png;base64,@FILE@")
    sizes = {"min_pixels": 784, "max_pixels": 3136}
    for kind in ("PNG", "RGBA"), ("PNG", "P"), ("JPEG", "RGB"), ("JPEG", "CMYK"), ("WEBP", "RGB"):
        yield chat(image, picture(*kind), mm_processor_kwargs=sizes)
    audio = {"type": "input_audio", "input_audio": {"data": "@FILE@", "format": "wav"}}
    for kind in ("WAV", "PCM_U8"), ("FLAC", None), ("OGG", "OPUS"):
        yield chat(audio, sound(*kind))
    video = media_samples.url_part("video", "data:video/jpeg;base64,@FILE@")
    options = {"mm_processor_kwargs": {"videos_kwargs": sizes}}
    yield chat(video, picture("JPEG"), media_io_kwargs={"video": {"fps": 2}}, **options)
    yield chat(media_samples.url_part("audio", "data:audio/wav,RIFF%24%00"), None)


def requests(fixtures):
    if not (fixtures / "reranker").exists():
        save_models(fixtures)
    for fields in [*SAMPLING, *COMPLETIONS]:
        yield request("chat/v1/completions", {"prompt": "the fox", "max_tokens": 4} | fields)
    for fields in [*SAMPLING, *CHATS]:
        yield request("chat/v1/chat/completions", {"messages": [USER], "max_tokens": 4} | fields)
    for address, body in OTHERS:
        yield request(address, body)
    for headers in HEADERS:
        yield request("chat/v1/completions", {"prompt": "a", "max_tokens": 1}, headers=headers)
    yield from media_requests()


def framed(*messages):
    return b"".join(struct.pack("Q", len(message)) + message for message in messages)


def handshake(fixtures):
    """The structs of transfer/protocol.h and piece.h, with the values of fuzz_handshake.c."""
    ticket = struct.pack("16si", b"0123456789abcdef", 0)
    for declines in 0, 1:
        yield joined(framed(ticket + struct.pack("32sii", b"", 0, declines), b"", b""))

    cards = struct.pack("II4s2i", 4, 2, b"here", 0, 1) + struct.pack("IIi", 0, 1, 2)
    greeting = struct.pack("16s32s32s192s", b"samewise lends", b"version", b"layout", b"")
    for refusal in b"", b"no":
        grant = struct.pack("128sdQ", refusal, 30, len(cards)) + cards + b"scores"
        yield joined(None, framed(greeting, grant))

    def piece(source, head, tiles):
        names = b"".join(struct.pack("ii", head, tile) for tile in tiles)
        return struct.pack("QII20s4x", 0, source, len(tiles), ticket) + names

    answers = piece(0, 0, range(5)) + bytes(20), piece(1, 2, [3, 4]) + bytes(8)
    yield joined(None, None, cards, piece(0, 0, [1, 4]), *answers)
