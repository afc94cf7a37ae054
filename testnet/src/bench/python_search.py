"""Times a grid search of scikit-learn on one kind of workers.

Usage: python_search.py troc|dask|dask-scatter WORKERS BYTES ADDRESS

It prints `starting`, then `warm` once every worker has imported scikit-learn, and then the search's seconds. After
each line, it waits for a line on stdin.
"""

import contextlib
import functools
import os
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import joblib
import numpy
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV

COLUMNS = 100
FOLDS = 2


def report(line: object) -> None:
    print(line, flush=True)
    input()


def name_of_worker() -> str:
    GridSearchCV(Ridge(), {})
    time.sleep(0.2)
    return os.environ["TROC_NODE"]


@contextlib.contextmanager
def with_troc(workers: int, address: str, data: list[Any]) -> Iterator[Callable[[], Any]]:
    import troc  # noqa: F401

    configure = functools.partial(joblib.parallel_config, backend="troc")
    names: set[str] = set()
    with configure():
        while len(names) < workers:
            calls = (joblib.delayed(name_of_worker)() for _ in range(2 * workers))
            names.update(joblib.Parallel(n_jobs=-1, batch_size=1)(calls))
    yield configure


@contextlib.contextmanager
def with_dask(workers: int, address: str, data: list[Any]) -> Iterator[Callable[[], Any]]:
    """`data` is scattered to all workers at the search's start, as joblib's manual recommends."""
    import distributed

    with distributed.Client(address) as client:
        # The memory manager deletes the workers' copies of the array, and then a broadcast never ends.
        client.amm.stop()
        client.wait_for_workers(workers)
        client.run(lambda: repr(GridSearchCV(Ridge(), {})))
        yield functools.partial(joblib.parallel_config, backend="dask", scatter=data or None)


def main(kind: str, workers: int, size: int, address: str) -> None:
    chance = numpy.random.default_rng(1)
    samples = chance.random((size // (8 * COLUMNS), COLUMNS))
    targets = samples @ chance.random(COLUMNS) + chance.random(len(samples))
    search = GridSearchCV(Ridge(), {"alpha": numpy.logspace(0, 4, workers)}, cv=FOLDS, refit=False)
    expected = search.fit(samples, targets).cv_results_["mean_test_score"]
    report("starting")
    start = with_troc if kind == "troc" else with_dask
    with start(workers, address, [samples, targets] if kind == "dask-scatter" else []) as configure:
        report("warm")
        started = time.perf_counter()
        with configure():
            scores = search.set_params(n_jobs=-1).fit(samples, targets).cv_results_["mean_test_score"]
        seconds = time.perf_counter() - started
        numpy.testing.assert_allclose(scores, expected)
        report(seconds)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), sys.argv[4])
