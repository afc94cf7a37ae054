"""Jobs of commands: `troc.run`, `troc.submit` and `troc.Job`."""

import contextlib
import dataclasses
import json
import re
import sys
import time
import urllib.parse
from collections.abc import Iterable, Iterator
from typing import Any

from . import _api, _job_file, _options, _program
from ._api import Connection, Json
from ._errors import SHOWN_STDERR_CHARS, Error
from ._options import AnyPath

Command = str | Iterable[object]


@dataclasses.dataclass(frozen=True)
class Result:
    """How one task ended. The fields are those of `troc results --json`, but `stdout` and `stderr` are whole."""

    job: str
    task: int
    step: str | None
    values: list[str]
    state: str
    exit_code: int | None
    error: str | None
    node: str
    attempt: int
    elapsed_ms: int
    peak_memory_bytes: int | None
    cpu_ms: int | None
    reused_from: str | None
    stdout: str
    stderr: str


class JobFailedError(Error):
    """Not every task of a job has succeeded. `results` has those of the tasks that have ended."""

    def __init__(self, message: str, results: list[Result]) -> None:
        super().__init__(message, results)
        self.results = results

    def __str__(self) -> str:
        return str(self.args[0])


class Job:
    """A job of commands, found by its id, its name or `last`. It goes on when this program ends."""

    def __init__(self, job: str) -> None:
        with _connect() as node:
            self.id: str = node.get(f"/jobs/{urllib.parse.quote(job, safe='')}")["id"]

    def __repr__(self) -> str:
        return f"troc.Job({self.id!r})"

    def __str__(self) -> str:
        return self.id

    def status(self) -> dict[str, Any]:
        """The job's `state`, its `tasks` by state, and the rest of what the API says of it."""
        with _connect() as node:
            return dict(node.get(f"/jobs/{self.id}"))

    def steps(self) -> list[dict[str, Any]]:
        """Each step's `name`, its `tasks` by state, and their `usage`."""
        with _connect() as node:
            return list(node.get(f"/jobs/{self.id}/steps"))

    def wait(self, timeout: float | None = None) -> str:
        """Waits until the job has ended, and gives its state. Raises `TimeoutError` after so many seconds."""
        started = time.monotonic()
        with _connect() as node:
            while not _api.has_ended(state := node.get(f"/jobs/{self.id}?wait=true")["state"]):
                if timeout is not None and time.monotonic() - started >= timeout:
                    raise TimeoutError(f"job {self.id} has not ended within {timeout} s")
        return str(state)

    def results(
        self,
        *,
        check: bool = True,
        overwrite: bool = False,
        skip_existing: bool = False,
        results: AnyPath | None = None,
    ) -> list[Result]:
        """Waits for the job, writes its outputs as `troc results` does, and gives the results in task order."""
        words = _options.as_words(
            {"overwrite": overwrite, "skip_existing": skip_existing, "results": results}
        )
        return _collect(["results", self.id, *words], check)

    def cancel(self) -> None:
        """Stops the job, and keeps the results so far."""
        with _connect() as node:
            node.post(f"/jobs/{self.id}/cancel")

    def retry(self) -> None:
        """Runs again the tasks that have failed or were canceled."""
        with _connect() as node:
            node.post(f"/jobs/{self.id}/retry")


def submit(command: Command | None = None, **options: Any) -> Job:
    """Submits a job, as `troc submit` does. A command is a list of words, or one string that is a script for bash.

    The keywords are the options of `troc run`, and also `values`, `sweep` and `steps`.
    """
    with _job_file.words_for(options | {"command": command}) as words:
        return Job(json.loads(_program.output_of("submit", "--json", *words))["id"])


def run(command: Command | None = None, *, check: bool = True, **options: Any) -> list[Result]:
    """Submits a job, writes its outputs, and gives its results in task order. Ctrl-C cancels the job.

    With `check`, this raises `JobFailedError` unless every task has succeeded.
    """
    with _job_file.words_for(options | {"command": command}) as words:
        return _collect(["run", *words], check)


@contextlib.contextmanager
def _connect() -> Iterator[Connection]:
    """No connection is kept, so that a node which a command has started can leave when it is idle."""
    with contextlib.closing(Connection(_api.find_socket())) as connection:
        yield connection


def _collect(words: list[str], check: bool) -> list[Result]:
    ended = _program.run("--json", *words)
    lines = [json.loads(line) for line in ended.stdout.split("\n") if line]
    results = sorted(map(_result_of, lines), key=lambda result: result.task)
    if ended.returncode == 0:
        sys.stderr.write(ended.stderr)
        return results
    error = _program.error_of(ended)
    # The program's last line says why it has failed. Only the state of the job is no failure of the program's own.
    if ended.returncode != 1 or not _job_has_failed(str(error).splitlines()[-1]):
        raise error
    if not check:
        return results
    message = str(error)
    if failed := next((result for result in results if result.state == "failed"), None):
        message += f"\ntask {failed.task} failed on {failed.node}: {failed.error}\n"
        message += failed.stderr[-SHOWN_STDERR_CHARS:]
    raise JobFailedError(message.rstrip(), results)


def _job_has_failed(last_line: str) -> bool:
    return re.match(r"job \w+(:| was skipped)", last_line) is not None


def _result_of(line: Json) -> Result:
    fields: Json = {field.name: line.get(field.name) for field in dataclasses.fields(Result)}
    fields["values"] = [_api.bytes_of(value).decode(errors="surrogateescape") for value in line["values"]]
    for log in ("stdout", "stderr"):
        printed = _api.bytes_of(line[log])
        if len(printed) < line[f"{log}_bytes"]:
            with _connect() as node:
                printed = node.download(f"/jobs/{line['job']}/tasks/{line['task']}/{log}")
        fields[log] = printed.decode(errors="surrogateescape")
    return Result(**fields)
