#!/usr/bin/env python3
"""Checks the CUDA back end on this machine's GPU. It needs no network, but NVIDIA's driver,
compute-sanitizer, and Python with PyTorch, transformers, PEFT, pytest and pytest-xdist."""

import argparse
import importlib.util
import os
import shlex
import signal
import subprocess
import sys
import tarfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

HERE = Path(__file__).resolve().parent
TESTS = "tests/backend/cuda"
PUBLISHED = f"{TESTS}/test_published.py"
PARTS = ["kernels", "nccl", "models", "sanitizer", "bench"]
OPTIONAL_PARTS = {
    "ampere": "the kernels of older GPUs, which the driver first has to compile",
    "published": "two small models from the hub, or from its cache",
    "unpack": "only unpacks the programs",
}

TEST_ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",  # PyTorch's would crowd out the other tests
    "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    "LD_LIBRARY_PATH": f"{HERE}/build/tests/nccl",  # the real one refuses two ranks on one GPU
    "PATH": f"{HERE}/build/openmpi",
    "OMPI_MCA_mca_base_component_path": f"{HERE}/build/openmpi",
}


@dataclass
class Job:
    name: str
    command: list[str]
    seconds: int  # that it may take
    environment: dict[str, str] = field(default_factory=TEST_ENVIRONMENT.copy)
    is_alone: bool = False


def kernel_tests() -> list[Path]:
    return sorted(HERE.glob("build/tests/test_*"))


def real_nccl() -> dict[str, str]:
    """PyTorch's wheel brings one. Otherwise it must be the system's."""
    wheels = importlib.util.find_spec("nvidia")
    folders = (wheels and wheels.submodule_search_locations) or []
    paths = [f"{folder}/nccl/lib" for folder in folders]
    return {"NCCL_DEBUG": "VERSION"} | ({"LD_LIBRARY_PATH": ":".join(paths)} if paths else {})


def sanitizer_jobs() -> list[Job]:
    """The tools are so slow that most tests run only their brief cases."""
    flags = ["--device=cuda", "--kv-cache-memory-bytes=16M", "--max-num-batched-tokens=256"]
    plain = ["build/samewise", "bench", "latency", "--model=checkpoints/plain", *flags]
    plain += ["--input-len=150", "--output-len=3", "--batch-size=2"]
    plain += ["--num-iters-warmup=0", "--num-iters=1"]
    mixture = ["build/samewise", "run-batch", "--model=checkpoints/mixture/base", *flags]
    mixture += ["--skip-tokenizer-init", "--served-model-name=base"]
    mixture += ["--lora-modules", "tuned=checkpoints/mixture/tuned"]
    mixture += ["-i", "checkpoints/mixture/requests.jsonl", "-o", "/dev/stdout"]
    programs = {"plain": plain, "mixture": mixture}
    for name in "test_gpu_attention", "test_gpu_sampler", "test_products":
        programs[name] = [f"build/tests/{name}", "*briefly"]
    whole = {name: programs[name][:1] for name in ("test_gpu_sampler", "test_products")}

    # Kernels are sought in one module after another, and each miss would count as an error.
    sanitizer = ["compute-sanitizer", "--error-exitcode=1", "--report-api-errors=no"]
    return [
        Job(f"{tool}-{name}", [*sanitizer, f"--tool={tool}", *command], 240)
        for tool, commands in (("memcheck", programs | whole), ("racecheck", programs))
        for name, command in commands.items()
    ]


def jobs_of(options: argparse.Namespace) -> list[Job]:
    workers = min(8, len(os.sched_getaffinity(0)))
    pytest = [sys.executable, "-m", "pytest", "--gpu", "-q", "--tb=short", "--durations=8"]
    pytest += [
        "-p",
        "xdist.plugin",
        f"-n{workers}",
        "--dist=loadgroup",
        *shlex.split(options.pytest),
    ]
    bench = [sys.executable, "-m", "bench.gpu", *shlex.split(options.bench)]
    from_ptx = TEST_ENVIRONMENT | {"CUDA_FORCE_PTX_JIT": "1"}
    parts = {
        "kernels": [Job(test.name, [str(test)], 240) for test in kernel_tests()],
        "ampere": [Job(f"ampere-{t.name}", [str(t)], 240, from_ptx) for t in kernel_tests()],
        "nccl": [Job("real-nccl", ["build/tests/test_collective"], 60, real_nccl())],
        "models": [Job("models", [*pytest, TESTS, f"--ignore={PUBLISHED}"], 240)],
        "published": [Job("published", [*pytest, PUBLISHED], 600)],
        "sanitizer": sanitizer_jobs(),
        "bench": [Job("bench", bench, 200, environment={}, is_alone=True)],
    }
    return [job for part in options.parts or PARTS for job in parts[part]]


def run(job: Job, options: argparse.Namespace) -> tuple[bool, str]:
    """Returns whether the job passed, and its line of the summary."""
    environment = dict(os.environ, PYTHONUNBUFFERED="1")
    for name, value in job.environment.items():
        inherited = environment.get(name) if name.endswith("PATH") else None
        environment[name] = f"{value}:{inherited}" if inherited else value

    log = options.logs / f"{job.name}.log"
    start = time.monotonic()
    with log.open("w") as file:
        try:
            process = subprocess.Popen(
                job.command, cwd=HERE, env=environment, stdout=file, stderr=file, process_group=0
            )
            outcome = "FAILED" if process.wait(options.seconds or job.seconds) else "passed"
        except FileNotFoundError as error:
            print(error, file=file)
            outcome = "MISSING"
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            outcome = "TOO SLOW"

    lines = log.read_text(errors="replace").splitlines() or [""]
    if outcome != "passed" or job.is_alone:
        print("\n".join([f"--- {log}", *(line[:200] for line in lines[-30:])]), flush=True)
    seconds = time.monotonic() - start
    return outcome == "passed", f"{outcome:9}{job.name:34}{seconds:4.0f} s  {lines[-1][:70]}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"by default {PARTS}; also {OPTIONAL_PARTS}")
    parser.add_argument("--logs", type=Path, default=HERE / "logs", help="a folder for all output")
    parser.add_argument("--seconds", type=int, help="the limit of each job")
    parser.add_argument("--pytest", default="", help="more flags, as in --pytest=--thorough")
    parser.add_argument("--bench", default="", help="flags for bench.gpu")
    options = parser.parse_args()
    if unknown := set(options.parts) - {*PARTS, *OPTIONAL_PARTS}:
        parser.error(f"there is no part {unknown.pop()}")

    with tarfile.open(HERE / "programs.tar.xz") as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(HERE)
    if "unpack" in options.parts:
        return

    options.logs.mkdir(parents=True, exist_ok=True)
    jobs = jobs_of(options)
    with ThreadPoolExecutor(max(len(jobs), 1)) as pool:
        shared = [pool.submit(run, job, options) for job in jobs if not job.is_alone]
    results = [future.result() for future in shared]
    results += [run(job, options) for job in jobs if job.is_alone]
    print("\n".join(["--- summary", *(line for _, line in results)]))
    sys.exit(not all(passed for passed, _ in results))


if __name__ == "__main__":
    main()
