"""Opens many streams at once, then floods the server, and shows how it holds up."""

import argparse
import asyncio
import json
import random
import resource
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from statistics import median
from typing import TypeVar
from urllib.parse import urlsplit

from bench import model, workloads
from bench.cache import MODEL
from bench.servers import Server, launch

PROMPT_TOKENS = 2
OVERLOAD = 10
RETRY_SECONDS = 0.25  # on average; a quarter of what Retry-After asks for
PROBE_SECONDS = 0.05

Result = TypeVar("Result")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench.load", description=__doc__)
    parser.add_argument("--samewise", default="build/samewise", help="the program to measure")
    parser.add_argument("--streams", type=int, default=1000)
    parser.add_argument("--tokens", type=int, default=5, help="in each answer")
    parser.add_argument("--capacity", type=int, default=64, help="--max-num-queued-reqs in a flood")
    parser.add_argument("--seconds", type=float, default=40, help="of the flood")
    return parser.parse_args()


@dataclass
class Client:
    """One connection. The standard library's client would need a thread for each."""

    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter

    @staticmethod
    async def connect(server: Server) -> "Client":
        address = urlsplit(server.url)
        return Client(*await asyncio.open_connection(address.hostname, address.port))

    def close(self) -> None:
        self.writer.close()

    async def complete(self, body: dict[str, object]) -> tuple[int, bytes]:
        data = json.dumps(body)
        self.writer.write(
            "POST /v1/completions HTTP/1.1\r\nContent-Type: application/json\r\n"
            f"Content-Length: {len(data)}\r\n\r\n{data}".encode()
        )
        first, *lines = (await self.reader.readuntil(b"\r\n\r\n")).decode().strip().splitlines()
        status = int(first.split()[1])
        headers = dict(line.split(": ", 1) for line in lines)
        if "Content-Length" in headers:
            return status, await self.reader.readexactly(int(headers["Content-Length"]))

        chunks = []
        while size := int(await self.reader.readline(), 16):
            chunks.append((await self.reader.readexactly(size + 2))[:size])
        await self.reader.readline()
        return status, b"".join(chunks)


def run_streams(server: Server, count: int, tokens: int) -> int:
    """Returns how many came to their end with all their tokens."""

    async def follow(client: Client) -> bool:
        options = {"stream": True, "stream_options": {"include_usage": True}}
        with closing(client):
            _, events = await client.complete(
                {**workloads.request(PROMPT_TOKENS, tokens), **options}
            )
        *_, usage, done, _ = events.replace(b"data: ", b"").split(b"\n\n")
        return done == b"[DONE]" and json.loads(usage)["usage"]["completion_tokens"] == tokens

    async def run() -> int:
        clients = [await Client.connect(server) for _ in range(count)]
        ends = await asyncio.gather(*map(follow, clients), return_exceptions=True)
        return sum(end is True for end in ends)

    return asyncio.run(run())


def run_flood(server: Server, clients: int, tokens: int, seconds: float) -> Counter[int]:
    """Each client asks again and again. Returns the count of each status."""
    statuses: Counter[int] = Counter()
    end = time.monotonic() + seconds

    async def insist() -> None:
        with closing(await Client.connect(server)) as client:
            while time.monotonic() < end:
                status, _ = await client.complete(workloads.request(PROMPT_TOKENS, tokens))
                statuses[status] += 1
                if status != 200:
                    await asyncio.sleep(random.uniform(0, 2 * RETRY_SECONDS))

    async def run() -> None:
        await asyncio.gather(*(insist() for _ in range(clients)))

    asyncio.run(run())
    return statuses


@dataclass
class Vitals:
    """Each list has an entry for every probe."""

    health_seconds: list[float] = field(default_factory=list)
    resident_bytes: list[int] = field(default_factory=list)
    open_requests: list[int] = field(default_factory=list)

    def probe(self, server: Server) -> None:
        start = time.perf_counter()
        server.open("/health").close()
        self.health_seconds.append(time.perf_counter() - start)
        self.resident_bytes.append(server.resident_bytes())
        with server.open("/load") as response:
            self.open_requests.append(json.load(response)["server_load"])

    def report(self) -> None:
        health, count = self.health_seconds, len(self.resident_bytes)
        quarters = (self.resident_bytes[i * count // 4 : (i + 1) * count // 4] for i in range(4))
        peaks = ", ".join(f"{max(quarter) / 1e6:.1f}" for quarter in quarters if quarter)
        print(f"  Open at once: {max(self.open_requests)}")
        print(f"  Peak resident memory in each quarter of the time: {peaks} MB")
        print(f"  /health on a new connection, {count} times:", end=" ")
        print(f"median {1e3 * median(health):.1f} ms, worst {1e3 * max(health):.1f} ms", flush=True)


def watch(server: Server, load: Callable[[], Result]) -> tuple[Result, Vitals]:
    """The load comes from another process, so that its backlog is not timed as the server's."""
    vitals = Vitals()
    with ProcessPoolExecutor(1) as process:
        running = process.submit(load)
        while not running.done():
            vitals.probe(server)
            time.sleep(PROBE_SECONDS)
        return running.result(), vitals


def show_streams(command: list[str], count: int, tokens: int) -> bool:
    with launch(command) as server:
        completed, vitals = watch(server, partial(run_streams, server, count, tokens))
    print(f"Streams: {completed} of {count} completed")
    vitals.report()
    return completed == count


def show_flood(command: list[str], capacity: int, tokens: int, seconds: float) -> bool:
    with launch([*command, f"--max-num-queued-reqs={capacity}"]) as server:
        for clients, duration in (capacity, seconds / 2), (OVERLOAD * capacity, seconds):
            statuses, vitals = watch(server, partial(run_flood, server, clients, tokens, duration))
            counts = ", ".join(f"{statuses[status]} got {status}" for status in sorted(statuses))
            print(f"{clients} clients for {duration:g} s, with room for {capacity}: {counts}")
            vitals.report()
    return set(statuses) == {200, 429}


def main() -> None:
    arguments = parse_arguments()
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    model.prepare(MODEL)

    # The prefix cache is meant to grow until it is full, and would hide any other growth.
    command = [
        arguments.samewise,
        "serve",
        str(MODEL),
        "--port={port}",
        "--no-enable-prefix-caching",
    ]
    if not show_streams(command, arguments.streams, arguments.tokens):
        raise SystemExit("Some streams did not complete.")
    if not show_flood(command, arguments.capacity, arguments.tokens, arguments.seconds):
        raise SystemExit("The flood should get both 200 and 429, and nothing else.")


if __name__ == "__main__":
    main()
