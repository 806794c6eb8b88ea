"""Gives orders to faults.c, which makes a program's calls fail, and chooses which calls."""

import ctypes
import mmap
import os
import random

ALLOCATION, READ, WRITE, THREAD = range(1, 5)
ERROR, SHORT, END, KILL = range(1, 5)
NEVER = 2**31 - 1


class Orders(ctypes.Structure):
    _fields_ = [
        *((name, ctypes.c_int) for name in ["kind", "manner", "first", "last"]),
        *((name, ctypes.c_int) for name in ["surveys", "calls", "struck"]),
        ("folder", ctypes.c_char * 4096),
        ("victim", ctypes.c_char * 4096),
        ("places", ctypes.c_uint64 * (1 << 18)),
    ]


class Faults:
    """A program that has `env` obeys. Calls are numbered from 0, anew with each order."""

    def __init__(self, build, folder):
        path = folder / "orders"
        path.write_bytes(bytes(ctypes.sizeof(Orders)))
        with path.open("r+b") as file:
            self.orders = Orders.from_buffer(mmap.mmap(file.fileno(), 0))
        self.env = {
            "LD_PRELOAD": str(build / "tests/libfaults.so"),
            "FAULTS_FILE": str(path),
            "ASAN_OPTIONS": os.environ.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0",
        }

    def strike(self, kind, number, manner=ERROR, *, folder="", lasting=False):
        """Reads and writes count only within `folder`. A `lasting` fault hits all later calls."""
        orders = self.orders
        self.rest()
        orders.first, orders.last = number, NEVER if lasting else number
        orders.manner, orders.folder, orders.victim = manner, bytes(str(folder), "utf8"), b""
        orders.surveys, orders.calls, orders.struck = number == NEVER, 0, 0
        orders.kind = kind

    def rest(self):
        self.orders.kind = 0

    def survey(self, kind, run, *, folder=""):
        """Calls `run` with nothing failing, and returns the number of calls that it made."""
        self.strike(kind, NEVER, folder=folder)
        run()
        self.rest()
        assert self.orders.calls > 0
        return self.orders.calls

    def choose(self, count, request):
        """Calls of the last survey, each from another place in the code; with --thorough, all."""
        places = list(enumerate(self.orders.places[: self.orders.calls]))
        if request.config.getoption("--thorough"):
            return range(len(places))
        firsts = sorted({place: number for number, place in reversed(places)}.values())
        return sorted(random.Random(0).sample(firsts, min(count, len(firsts))))

    @property
    def victim(self):
        """The path of the call that was struck, or else its stack. Empty if none was."""
        return self.orders.victim.decode()
