"""The command that serves the benchmark model at its fastest, for samewise and for each peer."""

import ctypes.util
import os
import shlex
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from bench import conversions
from bench.cache import MODEL
from bench.servers import Server, is_url

CORES = sorted(os.sched_getaffinity(0))
METHODS = {16: "none", 8: "int8", 4: "int4"}
MEAN_POOLING = '--pooler-config={"pooling_type": "MEAN", "use_activation": true}'

# "{port}" stands for the port to serve on. A URL alone is a server that already runs.
Command = list[str]


def samewise_command(program: str, model: Path | str, method: str, *flags: str) -> Command:
    return [program, "serve", str(model), "--port={port}", "-q", method, *flags]


@dataclass
class Peer:
    name: str

    def generators(self, bits: int, streams: int) -> dict[str, Command]:
        """A command for each variant that may be the fastest; none if it lacks such weights."""
        raise NotImplementedError

    def embedder(self, model: str) -> Command | None:
        """Serves /v1/embeddings in float32, pooling by the mean."""
        return None


@dataclass
class LlamaCpp(Peer):
    tools: Path

    # Even at temperature 0, the default chain runs every sampler.
    FLAGS = "--samplers top_k --top-k 1"
    FILE_PREFIX = ""

    def flash_attention(self, bits: int) -> str:
        return "-fa on"

    def file(self, kind: str) -> Path:
        if kind in conversions.GGUF_KINDS.values():
            source = MODEL / "f16.gguf"
            return conversions.quantized_gguf(self.tools, source, kind, self.FILE_PREFIX)
        return MODEL / f"{kind}.gguf"

    def generators(self, bits: int, streams: int) -> dict[str, Command]:
        # A slot for each stream and no more, so that no idle slot holds a stale prompt.
        slots = f"-np {streams} -c {8192 if streams == 1 else 1024 * streams} --cache-ram 0"

        def serve(kind: str, attention: str) -> Command:
            flags = f"--port {{port}} -t {len(CORES)} {slots} {self.FLAGS} {attention}"
            return [str(self.tools / "llama-server"), "-m", str(self.file(kind)), *flags.split()]

        kinds = ["bf16", "f16"] if bits == 16 else [conversions.GGUF_KINDS[bits]]
        if streams > 1:
            return {kind: serve(kind, self.flash_attention(bits)) for kind in kinds}

        # bf16 and flash attention are the better at prefill; f16 and plain attention at decode.
        return {
            kinds[0]: serve(kinds[0], self.flash_attention(bits)),
            f"{kinds[-1]}, no FA": serve(kinds[-1], "-fa off"),
        }


class IkLlamaCpp(LlamaCpp):
    FLAGS = "--run-time-repack --ctx-checkpoints 0 --log-disable"
    FILE_PREFIX = "ik-"

    def flash_attention(self, bits: int) -> str:
        return "-fa on" if bits == 16 else "-fa on -ctk q8_0 -ctv q8_0"


@dataclass
class OpenVino(Peer):
    python: Path

    def serve(self, folder: Path, *flags: str) -> Command:
        adapter = Path(__file__).with_name("openvino_server.py")
        words = ["env", "CI=true", self.python, "-I", adapter, folder, "--port={port}", *flags]
        return list(map(str, words))

    def generators(self, bits: int, streams: int) -> dict[str, Command]:
        """By default it computes in bfloat16 where it can. In float32, it may use int8 instead."""
        weights = "fp16" if bits == 16 else METHODS[bits]
        folder = conversions.for_openvino(self.python, MODEL, "text-generation-with-past", weights)
        variants = {weights: self.serve(folder)}
        if bits < 16:
            variants[f"{weights}, f32"] = self.serve(folder, "--precision=f32")
        return variants

    def embedder(self, model: str) -> Command:
        folder = conversions.for_openvino(self.python, model, "feature-extraction", "fp32")
        return self.serve(folder, "--embed", "--precision=f32")


@dataclass
class Vllm(Peer):
    program: Path

    def preloaded(self) -> str:
        """The allocator and the OpenMP that its manual asks for, where they are installed."""
        found = []
        for name in "tcmalloc_minimal", "iomp5":
            its_own = next(self.program.parent.parent.glob(f"lib/lib{name}.so*"), None)
            if library := its_own or ctypes.util.find_library(name):
                found.append(str(library))
        return ":".join(found)

    def serve(self, model: Path | str, *flags: str) -> Command:
        environment = [
            f"LD_PRELOAD={self.preloaded()}",
            f"VLLM_CPU_OMP_THREADS_BIND={','.join(map(str, CORES))}",
            "VLLM_CPU_KVCACHE_SPACE=1",
            "VLLM_HOST_IP=127.0.0.1",
            "VLLM_NO_USAGE_STATS=1",
        ]
        server = [str(self.program), "serve", str(model), "--host=127.0.0.1", "--port={port}"]
        return ["env", *environment, *server, "--disable-log-stats", *flags]

    def generators(self, bits: int, streams: int) -> dict[str, Command]:
        flags = "--dtype=bfloat16", "--max-model-len=8192"
        if bits == 16:
            return {"bf16": self.serve(MODEL, *flags)}
        return {"W8A8": self.serve(conversions.w8a8(MODEL), *flags)} if bits == 8 else {}

    def embedder(self, model: str) -> Command:
        return self.serve(model, "--runner=pooling", "--dtype=float32", MEAN_POOLING)


@dataclass
class Other(Peer):
    """Any other server. It has 16-bit weights, unless its command has {bits}."""

    target: str

    def generators(self, bits: int, streams: int) -> dict[str, Command]:
        if bits != 16 and "{bits}" not in self.target:
            return {}
        words = shlex.split(self.target.replace("{bits}", str(bits)))
        return {f"{bits} bits": [word.replace("{model}", str(MODEL)) for word in words]}


def leave_out(name: str, reason: str) -> None:
    print(f"{name} is left out: {reason}", file=sys.stderr)


def program_of(name: str, given: str | None, usual: str | None = None) -> Path | None:
    """The program that was named, or else the usual one on PATH."""
    wanted = given or usual
    if wanted and (found := shutil.which(wanted)):
        return Path(found).absolute()
    leave_out(name, f"{wanted} is absent" if wanted else "no option says where it is")
    return None


def others(named: list[list[str]]) -> list[Other]:
    """Those of the [name, command or URL] pairs that are there."""
    found = []
    for name, target in named:
        if is_url(target) and not Server(target).is_ready():
            leave_out(name, f"{target} does not answer")
        elif is_url(target) or program_of(name, shlex.split(target)[0]):
            found.append(Other(name, target))
    return found


def installed(
    llama_cpp: str | None, ik_llama_cpp: str | None, openvino: str | None, vllm: str | None
) -> list[Peer]:
    def server_in(source: str | None) -> str | None:
        return source and f"{source}/build/bin/llama-server"

    found: list[Peer] = []
    if program := program_of("llama.cpp", server_in(llama_cpp), "llama-server"):
        found.append(LlamaCpp("llama.cpp", program.parent))
    if program := program_of("ik_llama.cpp", server_in(ik_llama_cpp)):
        found.append(IkLlamaCpp("ik_llama.cpp", program.parent))

    exporter = shutil.which("optimum-cli")
    if program := program_of("OpenVINO", openvino, exporter and f"{Path(exporter).parent}/python"):
        found.append(OpenVino("OpenVINO", program))
    if program := program_of("vLLM", vllm, "vllm"):
        found.append(Vllm("vLLM", program))
    return found
