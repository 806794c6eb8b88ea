"""libsamewise through ctypes. No wait in it is long, so that Ctrl-C is always heard."""

import ctypes
import json
import os
import threading
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from ctypes import POINTER, c_bool, c_char, c_char_p, c_int, c_size_t, c_uint64, c_void_p
from pathlib import Path
from typing import Any, NamedTuple

WAIT_MILLISECONDS = 50


class RequestError(ValueError):
    """A request was refused, or has failed.

    `status` is what the server would have answered. If the request was one of a list, `index` is
    its place there, and `outputs` holds what had finished by then, with None for the rest.
    """

    def __init__(self, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.status = status
        self.index: int | None = None
        self.outputs: list[Any] = []


class _Error(ctypes.Structure):
    _fields_ = [("status", c_int), ("message", c_char * 1020)]

    def for_request(self) -> RequestError:
        return RequestError(self.message.decode(), self.status)

    def for_model(self) -> Exception:
        return (ValueError if self.status < 500 else RuntimeError)(self.message.decode())


class _Event(ctypes.Structure):
    _fields_ = [
        ("id", c_uint64),
        ("text", c_char_p),
        ("size", c_size_t),
        ("is_last", c_bool),
        ("error", _Error),
    ]


def _load() -> ctypes.CDLL:
    library = ctypes.CDLL(str(Path(__file__).parent / "lib/libsamewise.so"))
    error = POINTER(_Error)
    prototypes: dict[str, tuple[Any, ...]] = {
        "samewise_version": (c_char_p,),
        "samewise_open": (c_void_p, POINTER(c_char_p), error),
        "samewise_wait": (c_bool, c_void_p, c_int, error),
        "samewise_close": (None, c_void_p),
        "samewise_ask": (c_void_p, c_void_p, c_char_p, c_char_p, error),
        "samewise_queue_create": (c_void_p, c_void_p, error),
        "samewise_queue_free": (None, c_void_p),
        "samewise_submit": (c_uint64, c_void_p, c_char_p, c_char_p, error),
        "samewise_cancel": (None, c_void_p, c_uint64),
        "samewise_take": (POINTER(_Event), c_void_p, c_int),
    }
    for name, (result, *arguments) in prototypes.items():
        function = getattr(library, name)
        function.restype, function.argtypes = result, arguments
    return library


_library = _load()
_free = ctypes.CDLL(None).free
_free.restype, _free.argtypes = None, [c_void_p]


def version() -> str:
    return str(_library.samewise_version().decode())


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):  # NumPy's and PyTorch's numbers and arrays
        return value.tolist()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Sequence | set | frozenset) and not isinstance(value, bytes):
        return list(value)
    raise ValueError(f"a value of the type {type(value).__name__} cannot be used here")


_encoder = json.JSONEncoder(default=_plain, allow_nan=False)


def to_json(members: Mapping[str, Any]) -> str:
    """An error names the member at fault."""
    try:
        return _encoder.encode(members)
    except ValueError:
        for name, value in members.items():
            try:
                _encoder.encode(value)
            except ValueError as cause:
                raise ValueError(f"`{name}`: {cause}") from None
        raise


class _Thread(threading.local):
    handles_in_use = 0


_thread = _Thread()


class _Handle:
    """A pointer that one thread may release while another wants it, and that a fork leaves."""

    def __init__(self, pointer: int) -> None:
        self._pointer: int | None = pointer
        self._lock = threading.RLock()
        self._process = os.getpid()
        self._is_wanted = True

    @contextmanager
    def use(self) -> Iterator[int]:
        if os.getpid() != self._process:
            raise RuntimeError("a model does not survive a fork; load it in the child process")
        before = _thread.handles_in_use
        try:
            _thread.handles_in_use = before + 1
            if self._is_wanted:  # Otherwise the lock is left to whoever waits to release it.
                with self._lock:
                    if self._pointer:
                        yield self._pointer
                        return
        finally:
            _thread.handles_in_use = before
        raise RuntimeError("the model has been shut down")

    def release(self, free: Any) -> None:
        if os.getpid() != self._process:
            return
        self._is_wanted = False
        with self._lock:
            pointer, self._pointer = self._pointer, None
            free(pointer)


class Event(NamedTuple):
    id: int
    text: bytes
    is_last: bool
    error: RequestError | None


class Queue:
    """Requests that are under way. Closing it cancels them."""

    def __init__(self, pointer: int, open_queues: set["Queue"]) -> None:
        self._handle = _Handle(pointer)
        self._open_queues = open_queues
        open_queues.add(self)

    def submit(self, route: str, body: Mapping[str, Any]) -> int:
        text, error = to_json(body).encode(), _Error()
        with self._handle.use() as queue:
            request: int = _library.samewise_submit(queue, route.encode(), text, error)
        if not request:
            raise error.for_request()
        return request

    def cancel(self, request: int) -> None:
        with self._handle.use() as queue:
            _library.samewise_cancel(queue, request)

    def take(self, *, waits: bool = True) -> Event | None:
        """The next event, unless there is none within a moment."""
        with self._handle.use() as queue:
            found = _library.samewise_take(queue, WAIT_MILLISECONDS if waits else 0)
            if not found:
                return None
            event = found.contents
            error = event.error.for_request() if event.error.status else None
            return Event(event.id, event.text, event.is_last, error)

    def close(self) -> None:
        self._handle.release(_library.samewise_queue_free)
        self._open_queues.discard(self)


def _close(model: _Handle, queues: set[Queue]) -> None:
    def free(pointer: int | None) -> None:
        for queue in queues.copy():
            queue.close()
        _library.samewise_close(pointer)

    if _thread.handles_in_use:  # A signal's handler, within a call that still needs its pointer.
        threading.Thread(target=model.release, args=[free], daemon=False).start()
    else:
        model.release(free)


class Model:
    """A loaded model. It is closed when nothing refers to it, and at exit."""

    def __init__(self, arguments: Sequence[str]) -> None:
        if any("\0" in argument for argument in arguments):
            raise ValueError("a model's settings must not hold a NUL")
        words = (c_char_p * (len(arguments) + 1))(*map(os.fsencode, arguments))
        error = _Error()
        pointer = _library.samewise_open(words, error)
        if not pointer:
            raise error.for_model()

        try:
            while not _library.samewise_wait(pointer, WAIT_MILLISECONDS, error):
                if error.status:
                    raise error.for_model()
        except BaseException:
            # A download or a read may have stalled, and nobody should wait for that.
            closer = threading.Thread(target=_library.samewise_close, args=[pointer], daemon=False)
            closer.start()
            closer.join(0.2)
            raise
        self._handle = _Handle(pointer)
        self._queues: set[Queue] = set()
        self.close = weakref.finalize(self, _close, self._handle, self._queues)

    def queue(self) -> Queue:
        error = _Error()
        with self._handle.use() as model:
            pointer = _library.samewise_queue_create(model, error)
            if not pointer:
                raise error.for_model()
            return Queue(pointer, self._queues)

    def report(self, route: str) -> str:
        """The answer of a route that takes no body."""
        with self._handle.use() as model:
            answer = _library.samewise_ask(model, route.encode(), None, _Error())
        text = ctypes.string_at(answer).decode()
        _free(answer)
        return text

    def ask(self, route: str, body: Mapping[str, Any]) -> bytes:
        with closing(self.queue()) as queue:
            queue.submit(route, body)
            while not (event := queue.take()):
                pass
        if event.error:
            raise event.error
        return event.text
