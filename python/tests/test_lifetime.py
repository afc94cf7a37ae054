"""How an executor's job and its processes end, and what happens when nodes come and go."""

import os
import signal
import subprocess
import time
import venv
from pathlib import Path

import pytest
import troc
from nodes import Node, run_script, start_script, wait_until

SLEEPERS = """
import time
with troc.Executor() as pool:
    print(pool.job_id)
    list(pool.map(time.sleep, [600] * 50))
"""


@pytest.fixture(scope="module")
def bare_python(tmp_path_factory):
    """A Python without packages, which a new node fetches much sooner than the tests' own."""
    folder = tmp_path_factory.mktemp("bare-python")
    venv.create(folder, symlinks=True)
    return folder / "bin" / "python"


def count_running(node, job):
    return node.json("status", job)["tasks"]["running"]


def warm_processes_of(job):
    """The processes that have this job's id in their variables."""

    def has_job(process):
        try:
            return f"TROC_JOB={job}".encode() in (process / "environ").read_bytes().split(b"\0")
        except OSError:
            return False

    return [process for process in Path("/proc").glob("[0-9]*") if has_job(process)]


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_the_job_ends_with_its_client(grid, tmp_path, stop):
    with start_script(
        tmp_path, SLEEPERS, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    ) as script:
        job = script.stdout.readline().strip()
        wait_until("calls run", lambda: count_running(grid.submitter, job) and warm_processes_of(job))
        script.send_signal(stop)
        assert script.wait(timeout=60) == -stop
    wait_until("the job is canceled", lambda: grid.submitter.json("status", job)["state"] == "canceled")
    wait_until("its processes are gone", lambda: not warm_processes_of(job))


def test_warm_processes_end_with_their_job_and_are_replaced_if_they_die(grid):
    with troc.Executor(1) as pool:
        pool.submit(abs, 1).result()
        (process,) = warm_processes_of(pool.job_id)
        os.kill(int(process.name), signal.SIGKILL)
        wait_until("it is gone", lambda: not process.exists())
        assert pool.submit(abs, -2).result() == 2
    wait_until("its processes are gone", lambda: not warm_processes_of(pool.job_id))


def test_calls_end_before_the_interpreter_does(grid, tmp_path):
    source = """
        import atexit, time

        def submit_late():
            try:
                pool.submit(id, None)
            except RuntimeError:
                print("refused")

        pool = troc.Executor()
        pool.submit(lambda: (time.sleep(1), print("apple")))
        troc.Executor().submit(lambda: (time.sleep(1), print("apple")))
        pool.shutdown(wait=False)
        atexit.register(submit_late)
    """
    assert sorted(run_script(tmp_path, source).split()) == ["apple", "apple", "refused"]


def test_a_command_can_cancel_one_call_or_the_job(grid):
    pool = troc.Executor()
    first = pool.submit(time.sleep, 600)
    wait_until("it runs", lambda: count_running(grid.submitter, pool.job_id))
    second = pool.submit(time.sleep, 600)
    grid.submitter.troc("cancel", pool.job_id, "1")
    wait_until("its future is canceled", first.cancelled)
    grid.submitter.troc("cancel", pool.job_id)
    assert "was canceled" in str(second.exception())
    with pytest.raises(troc.BrokenExecutorError):
        pool.submit(abs, 1)


def test_calls_outlast_a_lost_node_and_a_restart_of_their_own(own_grid, bare_python):
    def name_node_unless_first():
        time.sleep(600 if os.environ["TROC_NODE"] == "first" else 0)
        return os.environ["TROC_NODE"]

    first = own_grid.add("first", "--slots", "1")
    with troc.Executor(python=bare_python) as pool:
        future = pool.submit(name_node_unless_first)
        wait_until("it runs", lambda: warm_processes_of(pool.job_id))
        first.kill()
        own_grid.add("second", "--slots", "1")
        assert future.result() == "second"
        own_grid.submitter.kill()
        later = pool.submit(abs, -1)
        own_grid.submitter.start("--slots", "0")
        assert later.result() == 1


def test_calls_leave_the_site_only_for_trusted_grids_and_are_guests_there(own_grid, bare_python, capsys):
    submitter, partner = own_grid.submitter, own_grid.add("partner", "--slots", "1", is_other_site=True)
    submitter.troc("grid", "create", "club")
    with (
        troc.Executor(python=bare_python) as staying,
        troc.Executor(python=bare_python, trusted_grids="club") as trusting_others,
        troc.Executor(python=bare_python, trusted_grids=["club", "lab"]) as trusting,
    ):
        kept = [pool.submit(os.getenv, "TROC_NODE") for pool in (staying, trusting_others)]
        assert trusting.submit(lambda: time.sleep(1) or os.getenv("TROC_NODE")).result() == "partner"
        assert "partner" in submitter.troc("ledger")

        preempted = trusting.submit(lambda: time.sleep(5) or "ended")
        wait_until("it runs", lambda: count_running(submitter, trusting.job_id))
        assert partner.troc("run", "--site-only", "echo", "own") == "own"
        assert preempted.result() == "ended"

        wait_until("it warns", lambda: "trusted_grids" in capsys.readouterr().err)
        assert all(future.cancel() for future in kept)


def test_the_package_starts_a_node_if_none_runs(tmp_path, monkeypatch):
    node = Node(tmp_path, "home")
    monkeypatch.setenv("TROC_HOME", str(node.home))
    try:
        assert [result.stdout for result in troc.run(["echo", "hello"])] == ["hello\n"]
    finally:
        subprocess.run(node.command("node", "stop"), check=True)
