"""The `samewise` command: becomes the program that lies in this package."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    # Python ignores these, which the program would inherit.
    for number in signal.SIGPIPE, signal.SIGXFSZ:
        signal.signal(number, signal.SIG_DFL)
    os.execv(Path(__file__).parent / "bin/samewise", ["samewise", *sys.argv[1:]])


if __name__ == "__main__":
    main()
