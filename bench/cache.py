"""Where the benchmarks keep what is slow to make."""

import os
import shutil
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "samewise"
MODEL = CACHE / "benchmark-model"


def made(target: Path, write: Callable[[Path], object]) -> Path:
    """Has the file or folder written, unless it is there. A half-written one is never left."""
    if not target.exists():
        print(f"Writing {target}", file=sys.stderr)
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
            write(Path(scratch, target.name))
            shutil.move(Path(scratch, target.name), target)
    return target
