"""The open troc job that holds a workflow's tasks, and the collecting of their results."""

import json
import subprocess
import threading
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import troc
from troc import _batches, _program
from troc._open_job import OpenJob

# A task that waits for one of these reasons starts in its turn.
_BUSY_CODES = {"busy", "busy_with_others"}


@dataclass
class Result:
    # Why the task did not succeed, or `None` if it did.
    error: str | None
    node: str | None
    stdout: Path
    stderr: Path
    # Each output is below this folder at its absolute path.
    outputs: Path
    # The folder of what the task has left behind, if it has failed.
    left_by_failure: Path


class GridJob:
    def __init__(self, options: dict[str, Any], folder: Path, on_lost: Callable[[Exception], None]) -> None:
        """Open the job. `on_lost` is called from another thread if its results can no longer be collected."""
        self._job = OpenJob(options)
        self.id = self._job.id
        self._folder = folder
        self._on_lost = on_lost
        self._is_ending = False
        self._lock = threading.Lock()
        # A result may arrive before `add` has learned its task's number. Whichever is first makes the entry.
        self._results: dict[int, Future[Result]] = {}
        self._collector = subprocess.Popen(
            _program.command("results", self.id, "--results", str(folder), "--json"),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            # Ctrl-C is for Snakemake, which then cancels the job.
            start_new_session=True,
        )
        self._reader = threading.Thread(target=self._read_results, daemon=True)
        self._reader.start()

    def add(self, batch: _batches.Batch) -> tuple[int, Future[Result]]:
        """Add a batch of one task. Return the task's number and its result."""
        task = self._job.add(batch)
        return task, self._result_of(task)

    def reasons_for_waiting(self) -> dict[str, str]:
        """Say why the oldest queued task is not running, by reason code. Give only reasons that the user can fix."""
        with self._lock:
            unfinished = sorted(task for task, result in self._results.items() if not result.done())
        if not unfinished:
            return {}
        running = {task["task"] for task in report("tasks", self.id, "--running")}
        waiting = next((task for task in unfinished if task not in running), None)
        if waiting is None:
            return {}
        reasons = [
            reason for answer in report("explain", self.id, str(waiting)) for reason in answer["reasons"]
        ]
        fixable = [reason for reason in reasons if reason.get("remedy") and reason["code"] not in _BUSY_CODES]
        return {reason["code"]: f"{reason['text']} ({reason['remedy']})" for reason in fixable}

    def end(self) -> None:
        """Close the job, or cancel it if tasks are still running."""
        self._is_ending = True
        with self._lock:
            is_done = all(result.done() for result in self._results.values())
        try:
            if is_done:
                self._job.close()
            else:
                self._job.cancel()
        finally:
            self._collector.kill()
            self._reader.join()
            self._job.disconnect()

    def _result_of(self, task: int) -> Future[Result]:
        with self._lock:
            return self._results.setdefault(task, Future())

    def _read_results(self) -> None:
        assert self._collector.stdout is not None
        last_message = ""
        with self._collector.stdout as lines:
            for line in lines:
                if line.startswith("{") and not self._is_ending:
                    self._deliver(json.loads(line))
                else:
                    last_message = line.strip().removeprefix("troc: ")
        self._collector.wait()
        if not self._is_ending:
            self._on_lost(troc.Error(f"The troc job {self.id} gives no more results: {last_message}"))

    def _deliver(self, line: dict[str, Any]) -> None:
        task = line["task"]
        result = Result(
            error=line.get("write_error") if line["state"] == "succeeded" else line["error"] or line["state"],
            node=line["node"],
            stdout=self._folder / f"{task}.out",
            stderr=self._folder / f"{task}.err",
            outputs=self._folder / str(task),
            left_by_failure=self._folder / f"{task}.failed",
        )
        future = self._result_of(task)
        # `troc retry` gives a task a second result, but Snakemake has acted on the first.
        if not future.done():
            future.set_result(result)


def report(*words: str) -> list[Any]:
    """Run a troc command that reports, and return its lines of JSON. There are none if it fails."""
    ran = subprocess.run(_program.command(*words, "--json"), stdin=subprocess.DEVNULL, capture_output=True)
    return [json.loads(line) for line in ran.stdout.splitlines()] if ran.returncode == 0 else []
