"""The joblib backend `troc`. The keywords of `joblib.parallel_config` are those of `troc.Executor`."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import joblib
from joblib.parallel import AutoBatchingMixin, FallbackToBackend, ParallelBackendBase, SequentialBackend

from ._executor import Executor

# joblib runs calls in the caller's own process if it is told of only one worker.
_LEAST_JOBS = 2


class _LastExecutor:
    """Lets one `Parallel` after another use the same warm processes."""

    def __init__(self) -> None:
        self._forget()
        # A fork has none of the executor's threads.
        os.register_at_fork(after_in_child=self._forget)

    def _forget(self) -> None:
        self._lock = threading.Lock()
        self._key: object = None
        self._executor: Executor | None = None

    def get(self, backend: object, max_workers: int | None, options: dict[str, Any]) -> Executor:
        # Another `parallel_config` reads the inputs again.
        key = (max_workers, options, Path.cwd(), backend if options.get("inputs") else None)
        with self._lock:
            if self._executor is None or key != self._key or self._executor._session.end_reason:
                self._key, self._executor = key, Executor(max_workers, **options)
            return self._executor

    def count_slots(self, backend: object, options: dict[str, Any]) -> int:
        return self.get(backend, None, options)._session.slots


_last_executor = _LastExecutor()


def _is_in_task() -> bool:
    """A task cannot reach the grid, so a loop inside one runs where it is."""
    return "TROC_TASK" in os.environ


def _run_batch(make_batch: Callable[..., Any], *parts: object) -> Any:
    """Loading this function imports troc at the node, so that nested loops can name the backend."""
    return make_batch(*parts)()


class Backend(AutoBatchingMixin, ParallelBackendBase):  # type: ignore[misc]
    supports_retrieve_callback = True

    def __init__(self, nesting_level: int | None = None, **options: Any) -> None:
        super().__init__(nesting_level=nesting_level)
        self._options = options
        self._executor: Executor | None = None
        self._max_workers: int | None = None
        self._unfinished: set[Future[Any]] = set()

    def __reduce__(self) -> tuple[Any, ...]:
        return Backend, (self.nesting_level,), {"_options": self._options}

    def effective_n_jobs(self, n_jobs: int | None) -> int:
        if n_jobs == 0:
            raise ValueError("n_jobs == 0 in Parallel has no meaning")
        if n_jobs is None or _is_in_task():
            return 1
        if n_jobs > 0:
            return n_jobs
        return max(_last_executor.count_slots(self, self._options) + 1 + n_jobs, _LEAST_JOBS)

    def configure(self, n_jobs: int | None = 1, parallel: Any = None, **_: Any) -> int:
        if _is_in_task():
            raise FallbackToBackend(SequentialBackend(nesting_level=self.nesting_level))
        self.parallel = parallel

        self._max_workers = n_jobs if n_jobs and n_jobs > 0 else None
        self._executor = None
        return self.effective_n_jobs(n_jobs)

    def submit(self, func: Any, callback: Callable[[Future[Any]], None] | None = None) -> Future[Any]:
        executor = self._executor or _last_executor.get(self, self._max_workers, self._options)
        self._executor = executor
        # A batch is sent in its parts, so that the executor can find the large arguments among them.
        make_batch, parts = func.__reduce__()
        future = executor.submit(_run_batch, make_batch, *parts)
        self._unfinished.add(future)
        future.add_done_callback(self._unfinished.discard)
        if callback:
            future.add_done_callback(callback)
        return future

    def retrieve_result_callback(self, future: Future[Any]) -> Any:
        return future.result()

    def abort_everything(self, ensure_ready: bool = True) -> None:
        for future in self._unfinished.copy():
            future.cancel()

    def terminate(self) -> None:
        self._executor = None
        self.reset_batch_stats()


def register() -> None:
    joblib.register_parallel_backend("troc", Backend)
