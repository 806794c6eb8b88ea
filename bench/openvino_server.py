"""Puts OpenVINO GenAI behind as much of OpenAI's interface as the benchmark uses.

OpenVINO's own Python runs this file, so it imports nothing of ours.
"""

import argparse
import base64
import importlib
import itertools
import json
import os
import threading
import traceback
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from queue import SimpleQueue
from typing import Any

import numpy as np

openvino, genai = map(importlib.import_module, ["openvino", "openvino_genai"])

STEP_TOKENS = 1024
TEXTS_AT_ONCE = 4

Json = dict[str, Any]
Tokens = SimpleQueue[int | None]  # None ends an answer


class Generator:
    """One thread steps the pipeline. A client's thread wakes only for what it has to send."""

    def __init__(self, folder: str, properties: Json) -> None:
        scheduler = genai.SchedulerConfig()
        scheduler.cache_size = 1  # GB
        scheduler.max_num_batched_tokens = STEP_TOKENS
        self.pipeline = genai.ContinuousBatchingPipeline(folder, scheduler, "CPU", properties)
        self.arrivals: SimpleQueue[tuple[Json, Tokens]] = SimpleQueue()
        self.numbers = itertools.count()
        threading.Thread(target=self.run, daemon=True).start()

    def admit(self, body: Json) -> Any:
        config = genai.GenerationConfig(max_new_tokens=body["max_tokens"], ignore_eos=True)
        prompt = openvino.Tensor(np.array([body["prompt"]], np.int64))
        return self.pipeline.add_request(next(self.numbers), prompt, config)

    def run(self) -> None:
        running: dict[Tokens, tuple[Any, bool]] = {}
        while True:
            while not running or not self.arrivals.empty():
                body, tokens = self.arrivals.get()
                running[tokens] = self.admit(body), body.get("stream", False)
            self.pipeline.step()

            for tokens, (handle, is_streamed) in list(running.items()):
                has_ended = handle.get_status() != genai.GenerationStatus.RUNNING
                while (is_streamed or has_ended) and handle.can_read():
                    for output in handle.read().values():
                        for token in output.generated_ids:
                            tokens.put(token)
                if has_ended:
                    tokens.put(None)
                    del running[tokens]

    def answer(self, body: Json) -> Iterator[Json]:
        tokens: Tokens = SimpleQueue()
        self.arrivals.put((body, tokens))
        count = 0
        for token in iter(tokens.get, None):
            count += 1
            if body.get("stream"):
                yield {"choices": [{"text": f"w{token}"}]}
        usage = {"prompt_tokens": len(body["prompt"]), "completion_tokens": count}
        yield {"choices": [], "usage": usage}


class Embedder:
    """The pipeline pads a batch to its longest text, so it gets texts of like length."""

    def __init__(self, folder: str, properties: Json) -> None:
        mean = genai.TextEmbeddingPipeline.PoolingType.MEAN
        config = genai.TextEmbeddingPipeline.Config(pooling_type=mean, normalize=True)
        self.pipeline = genai.TextEmbeddingPipeline(folder, "CPU", config, **properties)
        self.lock = threading.Lock()

    def answer(self, body: Json) -> Iterator[Json]:
        texts = sorted(body["input"], key=len)
        encoded = {}
        with self.lock:
            for start in range(0, len(texts), TEXTS_AT_ONCE):
                batch = texts[start : start + TEXTS_AT_ONCE]
                for text, row in zip(batch, self.pipeline.embed_documents(batch), strict=True):
                    encoded[text] = base64.b64encode(np.array(row, np.float32).tobytes()).decode()
        yield {"data": [{"embedding": encoded[text]} for text in body["input"]]}


class Server(ThreadingHTTPServer):
    request_queue_size = 128
    engine: Generator | Embedder


class Handler(BaseHTTPRequestHandler):
    server: Server
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        self.send_response(200)
        self.end_headers()

    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.send_response(200)
        self.end_headers()
        for part in self.server.engine.answer(body):
            text = json.dumps(part)
            self.wfile.write((f"data: {text}\n\n" if body.get("stream") else text).encode())


def give_up(failure: threading.ExceptHookArgs) -> None:
    """Clients would otherwise wait for a thread that is gone."""
    traceback.print_exception(failure.exc_value)
    os._exit(1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--precision", help="of the arithmetic, if not the default")
    parser.add_argument("--embed", action="store_true")
    arguments = parser.parse_args()
    threading.excepthook = give_up

    properties = {"INFERENCE_PRECISION_HINT": arguments.precision} if arguments.precision else {}
    engine = (Embedder if arguments.embed else Generator)(arguments.folder, properties)
    with Server(("127.0.0.1", arguments.port), Handler) as server:
        server.engine = engine
        server.serve_forever()


if __name__ == "__main__":
    main()
