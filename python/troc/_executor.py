"""`troc.Executor`."""

import atexit
import concurrent.futures
import os
import sys
import weakref
from collections.abc import Callable, Iterable, Mapping
from types import TracebackType
from typing import Any, ParamSpec, TypeVar

from . import _grouping, _options, _pickling
from ._blobs import Blobs
from ._calls import Call, CallFuture, kind_of
from ._options import AnyPath, Duration, Paths, Size
from ._session import Session
from ._shipment import Shipment

_Parameters = ParamSpec("_Parameters")
_Value = TypeVar("_Value")

# A session's threads keep it here until its job has ended.
_sessions: weakref.WeakSet[Session] = weakref.WeakSet()


class Executor(concurrent.futures.Executor):
    """Runs calls on the grid, in Python processes that stay warm in their sandboxes.

    The running Python's environment and the program's own modules travel with the calls. With `image` or `python`,
    that image's or that program's Python runs them instead. Calls stay in the caller's site, unless `trusted_grids`
    names grids whose sites may run them: a result is a pickle, and loading one runs code.

    `max_workers` is the most calls that run at once. `retries` is how often a call runs again after it has raised an
    exception or has failed. The other options are those of `troc run`, and the limits are for each call.
    """

    def __init__(
        self,
        max_workers: int | None = None,
        *,
        inputs: Paths = (),
        software: Paths = (),
        image: AnyPath | None = None,
        python: AnyPath | None = None,
        cpus: int = 1,
        memory: Size | None = None,
        disk: Size | None = None,
        time: Duration | None = None,
        gpus: int | None = None,
        resources: Mapping[str, int] | None = None,
        retries: int = 0,
        env: Mapping[str, object] | Iterable[str] = (),
        uses: Paths = (),
        network: bool = False,
        follow_links: bool = False,
        require: str | Iterable[str] = (),
        avoid: str | Iterable[str] = (),
        labels: Mapping[str, object] | None = None,
        priority: int = 0,
        name: str | None = None,
        trusted_grids: str | Iterable[str] = (),
    ) -> None:
        if max_workers is not None and max_workers <= 0:
            raise ValueError("max_workers must be greater than 0")
        if not isinstance(cpus, int):
            raise TypeError("cpus must be a whole number")
        if retries < 0:
            raise ValueError("retries must be at least 0")
        # The software may be packed again, so iterators must not be left to be read twice.
        lists = {
            "inputs": inputs,
            "software": software,
            "env": env,
            "uses": uses,
            "require": require,
            "avoid": avoid,
        }
        task_options: dict[str, Any] = {option: _options.texts_of(values) for option, values in lists.items()}
        task_options |= {"cpus": cpus, "memory": memory, "disk": disk, "time": time, "gpus": gpus}
        task_options |= {"image": image, "resources": resources, "labels": labels}
        task_options |= {"network": network, "follow_links": follow_links}
        grids = _options.texts_of(trusted_grids)
        job_options: dict[str, Any] = {"name": name, "priority": priority, "max_running": max_workers}
        job_options |= {"grid": grids, "site_only": not grids}
        shipment = Shipment(None if python is None else os.fspath(python), task_options)
        self._retries = retries
        self._session = Session(shipment, job_options, cpus)
        self._blobs = Blobs(self._session.job.connection)
        _sessions.add(self._session)
        weakref.finalize(self, self._session.close).atexit = False

    @property
    def job_id(self) -> str:
        """The id by which commands such as `troc status` know this executor's job."""
        return self._session.job.id

    @property
    def _max_workers(self) -> int:
        """Dask reads this, as the number of calls to keep going."""
        return _grouping.most_tasks(self._session.slots)

    def submit(
        self, fn: Callable[_Parameters, _Value], /, *args: _Parameters.args, **kwargs: _Parameters.kwargs
    ) -> concurrent.futures.Future[_Value]:
        """Runs `fn(*args, **kwargs)` on the grid, with the arguments as they are now."""
        self._session.check_open()
        future = CallFuture[_Value]()
        try:
            pickled = _pickling.pickle_call(self._blobs, (fn, args, kwargs))
        except Exception as error:
            future.set_exception(error)
        else:
            self._session.add(Call(future, kind_of(fn), pickled, self._retries))
        return future

    def put(self, value: _Value) -> _Value:
        """Stores an object, and gives a `Ref` to pass to calls in its place. Each node fetches the object once.

        Calls share the object, so they must not change it. To type checkers, the reference is the object.
        """
        self._session.check_open()
        return _pickling.put(self._blobs, value)  # type: ignore[return-value]

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Ends the job after its last call. `cancel_futures` cancels the calls that the node has not been given."""
        self._session.close(cancel_futures)
        self._blobs.forget_copies()
        if wait:
            self._session.wait()

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if isinstance(error, KeyboardInterrupt):
            self._session.abort()
        self.shutdown()


@atexit.register
def _end_sessions() -> None:
    """As the standard pools do, this lets the calls end before Python does, unless Ctrl-C has ended the program."""
    was_interrupted = isinstance(getattr(sys, "last_value", None), KeyboardInterrupt)
    for session in list(_sessions):
        if session.process_id == os.getpid() and session.end_reason is None:
            if was_interrupted:
                session.abort()
            session.close()
            session.wait()
