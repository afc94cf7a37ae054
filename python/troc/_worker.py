"""The warm process that runs an executor's calls on a node. It is started as a script, and needs only cloudpickle.

Its stdin is a socket, whose messages the manual describes under "Warm processes". A task's file `calls-N` is a
pickled list of calls, and its other files are blobs, named by their digests. The answer is a pickled list with a
`Reply` for each call that has run.
"""

from __future__ import annotations

import contextlib
import io
import json
import mmap
import os
import pickle
import socket
import sys
import time
import traceback
import types
from typing import Any, NamedTuple

CALLS_PREFIX = "calls-"
# The most files that the node passes with a task.
MAX_FILES = 250
# The exit status of a process whose Python is not the caller's.
WRONG_PYTHON = 78

# Once a task has taken this long, its remaining calls go back to the caller, for other slots to take.
_LONGEST_TASK_SECONDS = 0.25
_KEPT_OBJECTS = 8
_MESSAGE_BYTES = 64 << 10


class Reply(NamedTuple):
    """The outcome of one call. It travels as a plain tuple, as this module has another name at the caller."""

    # The pickle of the call's value, or of its exception.
    pickled: bytes
    # There is none if the call has returned.
    traceback: str | None
    seconds: float


def python_version() -> str:
    """Pickled functions hold bytecode, which crashes a Python for which this differs."""
    return f"{sys.implementation.name} {sys.version_info[0]}.{sys.version_info[1]}"


# The descriptors of the present task's files, by their names.
_files: dict[str, int] = {}
# The objects from `put` that have been loaded. The one that was used last comes last.
_kept: dict[tuple[Any, ...], Any] = {}


def load_stored(pickle_digest: str, buffer_digests: list[str], is_kept: bool) -> Any:
    """Loads a large object. One that `is_kept` is loaded once for many calls, and has read-only arrays."""
    if not is_kept:
        return _load(_read(pickle_digest), buffer_digests, mmap.ACCESS_COPY)
    # If the node has replaced a damaged blob, the new file has another inode.
    key = (pickle_digest, *((digest, os.fstat(_files[digest]).st_ino) for digest in buffer_digests))
    _kept[key] = (
        _kept.pop(key) if key in _kept else _load(_read(pickle_digest), buffer_digests, mmap.ACCESS_READ)
    )
    if len(_kept) > _KEPT_OBJECTS:
        del _kept[next(iter(_kept))]
    return _kept[key]


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        return (
            load_stored
            if (module, name) == ("troc._worker", "load_stored")
            else super().find_class(module, name)
        )

    def persistent_load(self, loaded: Any) -> Any:
        # A large argument's id is a reference to it, which `load_stored` has turned into the argument by now.
        return loaded


def _read(name: str) -> bytes:
    with open(_files[name], "rb", closefd=False) as file:
        file.seek(0)
        return file.read()


def _load(pickled: bytes, buffer_digests: list[str], access: int) -> Any:
    buffers = [mmap.mmap(_files[digest], 0, access=access) for digest in buffer_digests]
    return _Unpickler(io.BytesIO(pickled), buffers=buffers).load()


def _has_own_init(kind: type[BaseException]) -> bool:
    """Unpickling calls `__init__` with the exception's `args`, which such a class may not take, or may format again."""
    return kind.__reduce__ is BaseException.__reduce__ and isinstance(kind.__init__, types.FunctionType)


class _WithoutInit:
    """Is unpickled as an exception with the same `args` and attributes, whose `__init__` has not run."""

    def __init__(self, error: BaseException) -> None:
        self._error = error

    def __reduce__(self) -> tuple[Any, ...]:
        kind, args = type(self._error), self._error.args
        return (lambda: kind.__new__(kind, *args)), (), vars(self._error)


def _run_call(pickled: bytes, buffer_digests: list[str]) -> Reply:
    import cloudpickle

    started = time.monotonic()
    try:
        function, args, kwargs = _load(pickled, buffer_digests, mmap.ACCESS_COPY)
        return Reply(cloudpickle.dumps(function(*args, **kwargs)), None, time.monotonic() - started)
    except BaseException as error:
        frames = error.__traceback__.tb_next if error.__traceback__ else None
        text = "".join(traceback.format_exception(type(error), error, frames))
        pickled = b""
        # The caller makes do with the traceback if the exception cannot travel.
        with contextlib.suppress(Exception):
            pickled = cloudpickle.dumps(_WithoutInit(error) if _has_own_init(type(error)) else error)
        return Reply(pickled, text, time.monotonic() - started)


def _run_task() -> bytes:
    calls = pickle.loads(_read(next(name for name in _files if name.startswith(CALLS_PREFIX))))
    deadline = time.monotonic() + _LONGEST_TASK_SECONDS
    replies = []
    for call in calls:
        replies.append(tuple(_run_call(*call)))
        if time.monotonic() > deadline:
            break
    return pickle.dumps(replies)


def _flush_prints() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()
    # Compiled code prints through the C library's buffers.
    with contextlib.suppress(ImportError):
        import ctypes

        ctypes.pythonapi.fflush(None)


def _serve(node: socket.socket) -> None:
    while True:
        message, descriptors, _, _ = socket.recv_fds(node, _MESSAGE_BYTES, MAX_FILES)
        if not message:
            return
        os.environ["TROC_TASK"], os.environ["TROC_ATTEMPT"], *names = message.decode().split("\0")[:-1]
        _files.update(zip(names, descriptors, strict=True))
        for descriptor in descriptors:
            os.set_inheritable(descriptor, False)
        answer = _run_task()
        while _files:
            os.close(_files.popitem()[1])
        _flush_prints()
        node.sendall(len(answer).to_bytes(8, "little"))
        node.sendall(answer)
        del answer


def _main(callers_version: str, search_path: str) -> None:
    if python_version() != callers_version:
        print(
            f"the caller runs {callers_version}, and the calls would run in {python_version()}",
            file=sys.stderr,
        )
        sys.exit(WRONG_PYTHON)
    first, last = json.loads(search_path)
    sys.path[:] = dict.fromkeys([*first, *sys.path[1:], *last])
    del sys.argv[1:]
    node = socket.socket(fileno=os.dup(0))
    with open(os.devnull) as nothing:  # noqa: PTH123
        os.dup2(nothing.fileno(), 0)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True, encoding="utf-8", errors="backslashreplace")
    _serve(node)


if __name__ == "__main__":
    _main(*sys.argv[1:])
