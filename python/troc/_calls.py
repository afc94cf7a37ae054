"""One call, from its pickle to its future's outcome."""

import contextlib
import functools
import signal
import threading
from collections.abc import Callable, Hashable
from concurrent.futures import Future, InvalidStateError
from dataclasses import dataclass
from typing import Any, TypeVar

from ._api import Json
from ._errors import SHOWN_STDERR_CHARS, CallFailedError, RemoteTracebackError
from ._pickling import Pickled
from ._reductions import load_reply
from ._worker import WRONG_PYTHON, Reply

_Value = TypeVar("_Value")


class CallFuture(Future[_Value]):
    """Unlike the futures of the standard pools, this can be canceled while its call runs."""

    def __init__(self) -> None:
        super().__init__()
        self._is_at_node = False
        self._first_cancel = threading.Lock()

    def running(self) -> bool:
        return self._is_at_node and not self.done()

    def cancel(self) -> bool:
        is_canceled = super().cancel()
        if is_canceled and self._first_cancel.acquire(blocking=False):
            # This wakes `wait` and `as_completed`.
            self.set_running_or_notify_cancel()
        return is_canceled


@dataclass(eq=False, slots=True)
class Call:
    future: CallFuture[Any]
    kind: Hashable
    pickled: Pickled
    retries_left: int
    runs_alone: bool = False

    def is_wanted(self) -> bool:
        return not self.future.done()

    def fail(self, error: BaseException) -> None:
        with contextlib.suppress(InvalidStateError):
            self.future.set_exception(error)

    def settle(self, reply: Reply, node: str) -> None:
        """Gives the future what the call has returned or raised."""
        if reply.traceback is not None:
            return self.fail(_exception_in(reply.pickled, RemoteTracebackError(node, reply.traceback)))
        try:
            value = load_reply(reply.pickled)
        except Exception as cause:
            error = CallFailedError(f"cannot unpickle what the call has returned on node {node}: {cause!r}")
            error.__cause__ = cause
            return self.fail(error)
        with contextlib.suppress(InvalidStateError):
            self.future.set_result(value)


def kind_of(function: Callable[..., Any]) -> Hashable:
    """The same for all calls of one function, and does not keep that function alive."""
    while isinstance(function, functools.partial):
        function = function.func
    return getattr(function, "__code__", None) or getattr(
        function, "__qualname__", type(function).__qualname__
    )


def _exception_in(pickled: bytes, remote: RemoteTracebackError) -> BaseException:
    try:
        error: BaseException = load_reply(pickled)
        error.__cause__ = remote
    except Exception:
        last_line = remote.traceback.strip().splitlines()[-1]
        error = CallFailedError(f"the call has raised an exception that cannot be pickled: {last_line}")
        error.__cause__ = remote
    return error


def failure_of(result: Json, stderr: str) -> CallFailedError:
    """The error for a call whose task has failed."""
    ((kind, detail),) = result["report"]["outcome"].items()
    printed = stderr.strip()[-SHOWN_STDERR_CHARS:]
    if (kind, detail) == ("exited", WRONG_PYTHON) and printed.startswith("the caller runs"):
        return CallFailedError(f"{printed}; use the same version of Python on both sides")
    if kind == "exited":
        detail = f"its process exited with status {detail}"
    elif kind == "signaled":
        detail = f"its process was killed by signal {detail} ({signal.strsignal(detail)})"
    return CallFailedError(
        f"the call failed on node {result['node']}: {detail}" + (printed and f"\n{printed}")
    )
