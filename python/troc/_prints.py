"""Showing what calls print, both while they run and when they have ended."""

import contextlib
import sys
import threading
from collections.abc import Callable

from ._api import Connection, Json

_LOGS = ("stdout", "stderr")
_MAX_FOLLOWED_TASKS = 64
# A longer line is shown before it is whole.
_MAX_LINE_BYTES = 64 << 10


class Prints:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        # For each running task: the attempt that is followed, and how many bytes of each log have been shown.
        self._shown: dict[int, tuple[int, dict[str, int]]] = {}

    def show_so_far(self, connection: Connection, job: str, is_awaited: Callable[[int], bool]) -> None:
        """Shows the whole lines that running tasks have printed since the last time."""
        running = connection.get(f"/jobs/{job}/tasks?running=true")
        for status in running[:_MAX_FOLLOWED_TASKS]:
            if not status["running"]:
                continue
            task, attempt = status["task"], status["running"]["attempt"]
            for log in _LOGS:
                offset = self._offsets(task, attempt).get(log, 0)
                new = connection.download(f"/jobs/{job}/tasks/{task}/{log}?attempt={attempt}&offset={offset}")
                if len(new) < _MAX_LINE_BYTES:
                    new = new[: max(new.rfind(b"\n"), new.rfind(b"\r")) + 1]
                with self._lock:
                    # Once a task's result has come, `show_rest` shows all that is left.
                    if new and is_awaited(task):
                        self._shown[task] = (attempt, self._offsets(task, attempt) | {log: offset + len(new)})
                        _write(log, new)

    def show_rest(self, result: Json, logs: dict[str, bytes]) -> None:
        """Shows what has not been shown of an ended task's logs. The task must no longer count as awaited."""
        with self._lock:
            offsets = self._offsets(result["task"], result["attempt"])
            self._shown.pop(result["task"], None)
            for log, printed in logs.items():
                _write(log, printed[offsets.get(log, 0) :])

    def _offsets(self, task: int, attempt: int) -> dict[str, int]:
        followed, offsets = self._shown.get(task, (attempt, {}))
        return offsets if followed == attempt else {}


def _write(log: str, printed: bytes) -> None:
    # A closed or missing stream must not keep results from their futures.
    with contextlib.suppress(OSError, ValueError, AttributeError):
        if printed:
            stream = getattr(sys, log)
            stream.write(printed.decode(errors="replace"))
            stream.flush()
