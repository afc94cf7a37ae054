"""What calls get, give and print, and how they fail."""

import concurrent.futures
import ctypes
import importlib.util
import os
import random
import re
import shutil
import subprocess
import sys
import threading
import time
from pathlib import Path

import dask.array
import joblib
import numpy
import pytest
import troc
from nodes import run_script, wait_until

pytestmark = pytest.mark.usefixtures("grid")


@pytest.fixture(scope="module")
def pool(grid):
    with troc.Executor() as pool:
        yield pool


def process_id():
    """Each sandbox numbers its processes from 1, so this is something that only one process has."""
    return sys.__dict__.setdefault("troc_test_id", os.urandom(8))


def square_or_crash(number):
    if number == 700:
        ctypes.string_at(0)
    return number * number


def mapped_file_of(array):
    address = array.__array_interface__["data"][0]
    for line in Path("/proc/self/maps").read_text().splitlines():
        span, *_, inode = line.split()[:5]
        start, end = (int(bound, 16) for bound in span.split("-"))
        if start <= address < end:
            return int(inode)


def test_lambdas_closures_and_keywords_run_on_another_node(pool):
    offset = 10
    assert list(pool.map(lambda a, b: a + b + offset, [1, 2], [3, 4])) == [14, 16]
    assert pool.submit(dict, fn=1, self=2).result() == {"fn": 1, "self": 2}
    assert pool.submit(os.getenv, "TROC_NODE").result() == "worker"


def test_many_quick_calls_share_tasks_and_keep_their_own_results(grid):
    with troc.Executor() as pool:
        assert list(pool.map(abs, range(0, -5000, -1))) == list(range(5000))
    status = grid.submitter.json("status", pool.job_id)
    assert status["state"] == "succeeded" and status["total"] < 2500


def test_an_exception_comes_back_with_its_traceback_and_node(pool):
    def fail():
        raise KeyError("gone")

    error = pool.submit(fail).exception()
    assert type(error) is KeyError and error.args == ("gone",)
    assert error.__cause__.node == "worker"
    assert "in fail" in str(error.__cause__) and "_worker.py" not in str(error.__cause__)
    assert type(pool.submit(sys.exit, 3).exception()) is SystemExit


def test_what_cannot_be_pickled_fails_only_its_own_call(pool):
    def fail():
        raise KeyError("one", threading.Lock())

    assert "pickle" in str(pool.submit(id, threading.Lock()).exception())
    assert "pickle" in str(pool.submit(lambda: threading.Lock()).exception())
    error = pool.submit(fail).exception()
    assert type(error) is troc.CallFailedError and "KeyError: ('one'" in str(error)
    assert pool.submit(abs, -1).result() == 1


def test_an_exception_keeps_its_class_and_message_whatever_its_init_takes(pool):
    class BadValueError(Exception):
        def __init__(self, name, value):
            super().__init__(f"bad {name}")
            self.value = value

    def fail():
        raise BadValueError("seed", 3)

    error = pool.submit(fail).exception()
    assert (type(error), str(error), error.value) == (BadValueError, "bad seed", 3)


def test_calls_draw_different_numbers_from_the_shared_generators(pool):
    for draw in (random.random, random.getrandbits, numpy.random.normal):
        arguments = [64] if draw is random.getrandbits else []
        assert len({pool.submit(draw, *arguments).result() for _ in range(10)}) == 10


def test_a_scripts_classes_stay_as_they_are_and_its_cached_functions_travel(tmp_path):
    source = """
        import functools

        class Model:
            def fit(self):
                self.rate = RATE
                return self

        @functools.cache
        def fibonacci(n):
            return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

        with troc.Executor() as pool:
            for RATE in (1, 2, 3):
                print(pool.submit(Model().fit).result().rate, Model().fit().rate)
            print(pool.submit(fibonacci, 80).result())
    """
    assert run_script(tmp_path, source) == "1 1\n2 2\n3 3\n23416728348467685\n"


def test_a_process_stays_warm_for_its_own_job_only():
    with troc.Executor(1) as one, troc.Executor(1) as other:
        ids = [[pool.submit(process_id).result() for pool in (one, other)] for _ in range(5)]
    assert all(pair == ids[0] for pair in ids) and ids[0][0] != ids[0][1]


def test_a_call_that_crashes_its_process_fails_alone(pool):
    futures = [pool.submit(square_or_crash, number) for number in range(1000)]
    error = futures.pop(700).exception()
    assert type(error) is troc.CallFailedError and "signal 11" in str(error) and "worker" in str(error)
    assert [future.result() for future in futures] == [n * n for n in range(1000) if n != 700]
    assert "without an answer" in str(pool.submit(os._exit, 0).exception())


def test_limits_hold_for_each_call_of_a_warm_process():
    with troc.Executor(1, memory="200MiB", time=4, disk="10MiB") as pool:
        ids = {pool.submit(lambda: time.sleep(1.5) or process_id()).result() for _ in range(3)}
        assert len(ids) == 1
        assert "longer than its 4s" in str(pool.submit(time.sleep, 60).exception())
        assert "of memory" in str(pool.submit(lambda: time.sleep(len(b"x" * (400 << 20)))).exception())
        assert "of disk" in str(pool.submit(bytes, 20 << 20).exception())
        assert pool.submit(abs, -1).result() == 1


def test_a_process_stands_still_between_calls():
    def start_counting():
        def count():
            while True:
                sys.ticks += 1
                time.sleep(0.001)

        sys.ticks = 0
        threading.Thread(target=count, daemon=True).start()

    with troc.Executor(1) as pool:
        pool.submit(start_counting).result()
        time.sleep(2.5)
        assert pool.submit(lambda: sys.ticks).result() < 500


def test_retries_run_a_call_again_after_an_exception():
    def count_tries(needed):
        sys.tries = getattr(sys, "tries", 0) + 1
        assert sys.tries >= needed
        return sys.__dict__.pop("tries")

    with troc.Executor(1, retries=2) as pool:
        assert pool.submit(count_tries, 3).result() == 3
        assert type(pool.submit(count_tries, 4).exception()) is AssertionError


def test_prints_are_shown_once_and_while_the_call_runs(pool, capsys):
    pool.submit(lambda: (print("to stdout é"), print("to stderr", file=sys.stderr))).result()
    assert capsys.readouterr() == ("to stdout é\n", "to stderr\n")
    future = pool.submit(lambda: (print("early"), time.sleep(3), print("late")))
    assert wait_until("it prints", lambda: capsys.readouterr().out) == "early\n"
    future.result()
    assert capsys.readouterr().out == "late\n"


def test_cancel_stops_a_running_call_and_frees_its_slot(grid):
    with troc.Executor(1) as pool:
        sleeper = pool.submit(time.sleep, 600)
        wait_until("it runs", lambda: grid.submitter.json("status", pool.job_id)["tasks"]["running"])
        assert sleeper.running() and sleeper.cancel()
        assert concurrent.futures.wait([sleeper]).done == {sleeper}
        assert pool.submit(abs, -1).result() == 1


def test_large_arrays_are_mapped_and_each_call_has_its_own_view(pool):
    def change(array):
        array[0] += 1
        return mapped_file_of(array), array[0], array[-1]

    array = numpy.zeros(1 << 18)
    files, firsts, _ = zip(*pool.map(change, [array] * 12), strict=True)
    assert set(firsts) == {1} and len(set(files)) == 1 and files[0] != 0
    array[len(array) // 2] = 7
    assert pool.submit(numpy.sum, array).result() == 7
    assert pool.submit(numpy.sum, numpy.ones((1024, 1024))[:, ::2]).result() == 1 << 19


def test_a_large_repeated_argument_is_sent_once(grid, pool):
    def bytes_received():
        return sum(
            counts["received"]
            for counts in worker.json("node", "status")["transfer"].values()
            if isinstance(counts, dict)
        )

    worker, words = grid.nodes[1], [os.urandom(16).hex() for _ in range(50_000)]
    pool.submit(abs, 1).result()
    before = bytes_received()
    assert list(pool.map(lambda words, index: words[index], [words] * 20, range(20))) == words[:20]
    assert 800_000 < bytes_received() - before < 2 * 1_750_000


def test_put_gives_calls_the_object_with_read_only_arrays(pool):
    table = pool.put({"weights": numpy.arange(1 << 18), "name": "t"})
    assert pool.submit(lambda tables: tables[0]["weights"][5], [table]).result() == 5
    assert "read-only" in str(pool.submit(lambda table: table["weights"].fill(0), table).exception())
    assert pool.submit(lambda outer: outer[0]["name"], pool.put([table])).result() == "t"
    with troc.Executor() as other:
        assert "same executor" in str(other.submit(len, table).exception())


def test_a_large_result_comes_back_whole(pool):
    assert pool.submit(numpy.arange, 3_000_000).result().sum() == 4_499_998_500_000


def test_inputs_and_variables_reach_calls(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a {}.txt").write_text("text")
    Path("other.txt").write_text("not shipped")
    with troc.Executor(inputs=Path("a {}.txt"), env={"SEED": 3}, cpus=2) as pool:
        assert pool.submit(Path("a {}.txt").read_text).result() == "text"
        assert not pool.submit((tmp_path / "other.txt").exists).result()
        assert list(pool.map(os.getenv, ["SEED", "OMP_NUM_THREADS"])) == ["3", "2"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"inputs": "missing.txt"}, "missing.txt"),
        ({"memory": "lots"}, "memory"),
        ({"memory": 4}, "1MiB"),
        ({"trusted_grids": "elsewhere"}, "elsewhere"),
    ],
)
def test_a_wrong_option_is_refused_at_once(options, message):
    with pytest.raises(troc.RefusedError, match=message):
        troc.Executor(**options)


def test_a_scripts_functions_and_modules_travel_also_after_they_change(tmp_path):
    (tmp_path / "helper.py").write_text("def value(): return 1\n")
    (tmp_path / "tools").mkdir()
    (tmp_path / "tools" / "lazy.py").write_text("VALUE = 2\n")
    printed = run_script(
        tmp_path,
        """
        import dataclasses, importlib, pathlib, helper

        @dataclasses.dataclass
        class Point:
            x: int

        def lazily():
            from tools import lazy
            return Point(lazy.VALUE)

        with troc.Executor() as pool:
            print(pool.submit(helper.value).result(), pool.submit(lazily).result() == Point(2))
            pathlib.Path("helper.py").write_text("def value(): return 333\\n")
            importlib.reload(helper)
            print(pool.submit(helper.value).result())
            pathlib.Path("newer.py").write_text("def value(): return 4\\n")
            importlib.invalidate_caches()
            import newer
            print(pool.submit(newer.value).result())
        """,
    )
    assert printed == "1 True\n333\n4\n"


def test_an_images_python_runs_the_calls_without_the_callers_packages(tmp_path):
    def look_around():
        return Path("/marker").read_text(), importlib.util.find_spec("numpy")

    interpreter = Path(sys.executable).resolve()
    standard_library = Path(os.__file__).parent
    linked = subprocess.run(["ldd", interpreter], capture_output=True, text=True, check=True).stdout
    for file in [interpreter, *re.findall(r"/\S+", linked)]:
        copy = Path(f"{tmp_path}/{file}")
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, copy)
    shutil.copytree(
        standard_library,
        f"{tmp_path}/{standard_library}",
        ignore=shutil.ignore_patterns("test", "*-packages", "config-*"),
    )
    Path(f"{tmp_path}/{interpreter}").with_name("python3").symlink_to(interpreter.name)
    (tmp_path / "marker").write_text("of the image")
    with troc.Executor(image=tmp_path) as pool:
        assert pool.submit(look_around).result() == ("of the image", None)


def test_another_version_of_python_is_an_error(monkeypatch):
    monkeypatch.setattr("troc._worker.python_version", lambda: "cpython 3.99")
    with troc.Executor() as pool, pytest.raises(troc.CallFailedError, match=r"caller runs cpython 3\.99"):
        pool.submit(lambda: 1).result()


def test_joblib_runs_on_the_grid_with_the_executors_options():
    with joblib.parallel_config(backend="troc", env={"SEED": "5"}):
        found = joblib.Parallel(n_jobs=-1)(joblib.delayed(os.getenv)(name) for name in ["TROC_NODE", "SEED"])
    assert found == ["worker", "5"]


def test_dask_computes_on_the_executor(pool):
    numbers = dask.array.arange(1_000_000, chunks=100_000)
    assert (numbers * 2).sum().compute(scheduler=pool) == 999_999_000_000
    assert dask.delayed(os.getenv)("TROC_NODE").compute(scheduler=pool) == "worker"
