"""Packs BUILD/gpu-check, a folder that checks the CUDA back end on a machine with a GPU."""

import argparse
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parent.parent.parent
MOST_BYTES = 50_000_000

# The other machine's own must be used, since its loader and its driver depend on them.
SYSTEM_LIBRARY = re.compile(r"/(ld-linux.*|lib(c|m|dl|rt|pthread|resolv|gcc_s|stdc\+\+))\.so")
LOADED_LATE = ["libmpi.so.40", "libucp.so.0"]
NEEDLESS_MODULE = re.compile("ucx|ofi|psm|openib|slurm|flux|romio|_op_|_osc_|treematch")


def libraries_of(program: Path) -> set[Path]:
    listing = subprocess.check_output(["ldd", program], text=True)
    paths = re.findall(r"=> (/\S+)", listing)
    return {Path(path) for path in paths if not SYSTEM_LIBRARY.search(path)}


def copy_program(program: Path, folder: Path, path: str = "$ORIGIN/lib:$ORIGIN/../lib") -> None:
    """It finds its libraries by RPATH, since LD_LIBRARY_PATH would reach PyTorch too."""
    folder.mkdir(parents=True, exist_ok=True)
    copy = folder / program.name
    subprocess.run(["strip", "--strip-debug", program, "-o", copy], check=True)
    subprocess.run(["patchelf", "--force-rpath", "--set-rpath", path, copy], check=True)


def list_open_mpi() -> list[Path]:
    """mpirun, and the modules for one machine."""
    path = subprocess.check_output(["ompi_info", "--path", "pkglibdir", "--parsable"], text=True)
    modules = Path(path.strip().split(":")[-1]).glob("mca_*.so")
    mpirun = Path(shutil.which("mpirun.openmpi") or "mpirun.openmpi")
    return [mpirun, *(module for module in modules if not NEEDLESS_MODULE.search(module.name))]


def find_library(name: str) -> Path:
    return Path(subprocess.check_output(["cc", f"-print-file-name={name}"], text=True).strip())


def pack_python(build: Path, to: Path) -> None:
    package = to / "python/samewise"
    shutil.copytree(ROOT / "python/samewise", package)
    copy_program(build / "libsamewise.so", package / "lib", "$ORIGIN/../../../lib")


def gather_programs(build: Path, to: Path) -> None:
    tests = ROOT / "tests/backend/cuda"
    sources = [*tests.glob("test_*.c"), *tests.glob("probe_*.c")]
    programs = [build / "samewise", build / "tests/nccl/libnccl.so.2"]
    programs += [build / "tests" / source.stem for source in sources]
    for program in programs:
        copy_program(program, to / program.parent.relative_to(build))
    pack_python(build, to)
    open_mpi = list_open_mpi()
    for program in open_mpi:
        copy_program(program, to / "openmpi")

    loaded = [find_library(name) for name in LOADED_LATE]
    (to / "lib").mkdir()
    for library in set(loaded).union(*map(libraries_of, programs + open_mpi + loaded)):
        copy_program(library, to / "lib")


def pack_programs(build: Path, archive: Path) -> None:
    """Each program holds all the kernels, which a large dictionary stores only once."""
    with tempfile.TemporaryDirectory() as folder:
        gather_programs(build, Path(folder) / "build")
        xz = "xz --lzma2=preset=0,dict=32MiB"
        subprocess.run(["tar", "-I", xz, "-cf", archive, "-C", folder, "build"], check=True)


def pack_sources(to: Path) -> None:
    for source in [ROOT / "pyproject.toml", *ROOT.glob("tests/**/*.py"), *ROOT.glob("bench/*.py")]:
        copy = to / source.relative_to(ROOT)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, copy)
    shutil.copy(Path(__file__).with_name("run.py"), to / "run")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    build = parser.parse_args().build.resolve()
    folder = build / "gpu-check"
    if any(image.stat().st_size == 0 for image in build.glob("cuda/*.fatbin")):
        sys.exit("this build has no kernels for a real GPU; see SAMEWISE_CUDA_ARCHITECTURES")

    shutil.rmtree(folder, ignore_errors=True)
    pack_sources(folder)
    command = [sys.executable, "-m", "backend.cuda.samples", str(folder / "checkpoints")]
    with subprocess.Popen(command, cwd=ROOT / "tests") as saving:
        pack_programs(build, folder / "programs.tar.xz")
    if saving.returncode != 0:
        sys.exit("the checkpoints could not be made")

    size = sum(path.stat().st_size for path in folder.rglob("*"))
    print(f"{folder} takes {size / 1e6:.0f} MB. Copy it to a machine with a GPU, and start ./run")
    if size > MOST_BYTES:
        sys.exit(f"that is over {MOST_BYTES / 1e6:.0f} MB")


if __name__ == "__main__":
    main()
