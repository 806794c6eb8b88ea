"""What the machine could do at best, and so the most tokens a second of each workload."""

import json
import subprocess
from dataclasses import dataclass
from typing import Any

from bench import model

DECODE_GFLOP = 0.988  # for one token of an answer, which needs the head


def probe(samewise: str) -> Any:
    return json.loads(subprocess.check_output([samewise, "bench", "limits", "--json"]))


def machine_of(probed: Any) -> str:
    return f"{probed['cpu']}, {probed['threads']} threads, {probed['kernels']} kernels"


@dataclass
class Limits:
    gigabytes_per_second: float
    gigaflops: float
    weight_bytes: float

    @staticmethod
    def of(probed: Any, bits: int, weight_bytes: float) -> "Limits":
        """The peak is that of the fastest instruction that such weights may use."""
        peaks = ["float32_gflops", "bfloat16_gflops", *(["int8_gops"] if bits < 16 else [])]
        peak = max(probed[name] for name in peaks)
        return Limits(probed["memory_gb_per_second"], peak, weight_bytes)

    def decode_rate(self, streams: int, context: int) -> float:
        step_bytes = self.weight_bytes + streams * context * model.KV_BYTES_PER_TOKEN
        by_memory = streams * self.gigabytes_per_second * 1e9 / step_bytes
        return min(by_memory, self.gigaflops / DECODE_GFLOP)
