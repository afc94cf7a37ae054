"""Times empty calls on one kind of pool. Prints the calls a second, and the milliseconds of a round trip.

Usage: python_calls.py troc|processes|parsl|dask WORKERS CALLS
"""

import concurrent.futures
import contextlib
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

WARMING_CALLS = 200
ROUND_TRIPS = 200

# A function that submits one call, and a function that waits for several and gives their values.
Pool = tuple[Callable[[int], Any], Callable[[list[Any]], list[int]]]


def identity(number: int) -> int:
    return number


def values_of(futures: list[Any]) -> list[int]:
    return [future.result() for future in futures]


@contextlib.contextmanager
def with_troc(workers: int) -> Iterator[Pool]:
    import troc

    with troc.Executor() as pool:
        yield lambda number: pool.submit(identity, number), values_of


@contextlib.contextmanager
def with_processes(workers: int) -> Iterator[Pool]:
    with concurrent.futures.ProcessPoolExecutor(workers) as pool:
        yield lambda number: pool.submit(identity, number), values_of


@contextlib.contextmanager
def with_parsl(workers: int) -> Iterator[Pool]:
    import parsl

    executor = parsl.HighThroughputExecutor(
        address="127.0.0.1", max_workers_per_node=workers, prefetch_capacity=2 * workers, encrypted=False
    )
    with parsl.load(parsl.Config(executors=[executor], usage_tracking=0, initialize_logging=False)):
        yield parsl.python_app(identity), values_of


@contextlib.contextmanager
def with_dask(workers: int) -> Iterator[Pool]:
    import distributed

    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with distributed.Client(n_workers=workers, **options) as client:
        yield lambda number: client.submit(identity, number, pure=False), client.gather


def main(kind: str, workers: int, calls: int) -> None:
    pools = {"troc": with_troc, "processes": with_processes, "parsl": with_parsl, "dask": with_dask}
    with pools[kind](workers) as (submit, gather):

        def seconds_for(count: int) -> float:
            started = time.perf_counter()
            values = gather([submit(number) for number in range(count)])
            seconds = time.perf_counter() - started
            if values != list(range(count)):
                sys.exit("the calls have given wrong values")
            return seconds

        seconds_for(WARMING_CALLS)
        round_trip = statistics.median(seconds_for(1) for _ in range(ROUND_TRIPS))
        print(calls / seconds_for(calls), 1000 * round_trip)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
