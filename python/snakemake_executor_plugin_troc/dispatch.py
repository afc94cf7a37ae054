"""Submits the jobs that Snakemake hands over, and reports back how each has ended."""

import contextlib
import functools
import shutil
import sys
import tempfile
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import TextIO

import troc
from snakemake.jobs import AbstractJob
from snakemake_interface_common.exceptions import WorkflowError
from snakemake_interface_executor_plugins.executors.base import SubmittedJobInfo
from snakemake_interface_executor_plugins.executors.real import RealExecutor
from troc import _batches

from . import limits
from .grid_job import GridJob, Result
from .paths import remove
from .settings import ExecutorSettings
from .software import SoftwareStore
from .tasks import Task, TaskBuilder
from .thread_limit import ThreadLimit

_PACKING_THREADS = 4
_SECONDS_BETWEEN_EXPLANATIONS = 10


class Dispatcher:
    """Each Snakemake job or group becomes one task of an open troc job.

    Snakemake's scheduler thread describes a task. A packing thread then stores its inputs and adds it, and
    the finishing thread puts its products in place.
    """

    def __init__(self, executor: RealExecutor) -> None:
        self._executor = executor
        self._workflow = executor.workflow
        self._logger = executor.logger
        if self._workflow.remote_execution_settings.immediate_submit:
            raise WorkflowError(
                "--immediate-submit cannot work with troc: Snakemake must stay to collect outputs."
            )
        self._settings: ExecutorSettings = self._executor.executor_settings or ExecutorSettings()
        self._software = SoftwareStore(self._workflow, self._settings.software or [])
        self._software.set_up_local_jobs()
        self._software.warn_of_changed_environments(self._logger)
        self._thread_limit = ThreadLimit(self._workflow, self._logger)
        self._packing = ThreadPoolExecutor(_PACKING_THREADS)
        self._finishing = ThreadPoolExecutor(1)
        self._tasks: dict[AbstractJob, Task] = {}
        self._is_ending = threading.Event()
        self._cleanup = contextlib.ExitStack()

    # These three are made only when the first job starts, so that a workflow with nothing to do starts no node.

    @functools.cached_property
    def _run_folder(self) -> Path:
        parent = Path(".snakemake/troc").absolute()
        parent.mkdir(parents=True, exist_ok=True)
        folder = Path(tempfile.mkdtemp(dir=parent))
        self._cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
        return folder

    @functools.cached_property
    def _builder(self) -> TaskBuilder:
        return TaskBuilder(self._workflow, self._software, self._run_folder)

    @functools.cached_property
    def _grid_job(self) -> GridJob:
        settings = self._settings
        options = {name: getattr(settings, name) for name in ("name", "grid", "site_only", "priority")}
        try:
            given = {name: value for name, value in options.items() if value}
            job = GridJob(given, self._run_folder / "results", self._stop_workflow)
        except troc.Error as error:
            raise WorkflowError(f"Cannot open a troc job: {error}") from None
        self._cleanup.callback(job.end)
        self._logger.info(f"The jobs run as tasks of the troc job {job.id}.")
        threading.Thread(target=self._explain_waiting, args=[job], daemon=True).start()
        return job

    def start(self, job: AbstractJob) -> None:
        # Open the troc job first. That starts the node, which the thread limit asks for the sizes of the nodes.
        grid_job = self._grid_job
        builder = self._builder
        info = SubmittedJobInfo(job)
        with self._thread_limit.applied_to(job) as most_threads:
            self._executor.printjob(job)
            try:
                task = builder.build(job, most_threads)
            except WorkflowError as error:
                # Snakemake removes the outputs of a job that fails, so end the workflow before that happens.
                raise WorkflowError(f"Cannot run {job.name} with troc. {error}") from None
        task.products.clear()
        self._tasks[job] = task
        self._executor.report_job_submission(info)
        self._packing.submit(self._submit, grid_job, info, task)

    def _submit(self, grid_job: GridJob, info: SubmittedJobInfo, task: Task) -> None:
        try:
            batch = self._software.add_to(_batches.pack(task.command, task.options), task.software)
            number, result = grid_job.add(batch)
        except Exception as error:
            self._report_failure(info, f"troc cannot take the job: {error}")
            return
        info.external_jobid = f"{grid_job.id} {number}"
        self._logger.info(f"Job {info.job.jobid} is task {number} of the troc job {grid_job.id}.")
        result.add_done_callback(functools.partial(self._finish_later, info, task))

    def _finish_later(self, info: SubmittedJobInfo, task: Task, future: Future[Result]) -> None:
        # The finishing thread refuses work once the workflow is ending.
        with contextlib.suppress(RuntimeError):
            self._finishing.submit(self._finish, info, task, future.result())

    def _finish(self, info: SubmittedJobInfo, task: Task, result: Result) -> None:
        try:
            _print_file(result.stdout, sys.stdout)
            _print_file(result.stderr, sys.stderr)
            if result.error is None:
                task.products.put_in_place(result.outputs, task.visible)
            else:
                task.products.put_kept_in_place(result.left_by_failure)
        except Exception as error:
            self._report_failure(info, f"Cannot accept what node {result.node} has returned: {error}")
        else:
            if result.error is None:
                self._executor.report_job_success(info)
            else:
                self._report_failure(info, _describe_failure(info, result))
        for leftover in (result.stdout, result.stderr, result.outputs, result.left_by_failure):
            remove(leftover)

    def _report_failure(self, info: SubmittedJobInfo, message: str) -> None:
        if not self._is_ending.is_set():
            if info.job.is_group():
                # Snakemake leaves the message out of a group's error.
                self._logger.error(message)
            self._executor.report_job_error(info, msg=message)

    def _stop_workflow(self, error: Exception) -> None:
        self._workflow.scheduler.executor_error_callback(WorkflowError(str(error)))

    def _explain_waiting(self, grid_job: GridJob) -> None:
        said: set[str] = set()
        while not self._is_ending.wait(_SECONDS_BETWEEN_EXPLANATIONS):
            for code, reason in grid_job.reasons_for_waiting().items():
                if code not in said:
                    said.add(code)
                    self._logger.warning(f"A job is waiting for a node: {reason}")

    def forget(self, job: AbstractJob) -> Task:
        """Forget a job that Snakemake is done with, and return its task."""
        return self._tasks.pop(job)

    def end(self) -> None:
        self._is_ending.set()
        self._packing.shutdown(cancel_futures=True)
        self._finishing.shutdown(cancel_futures=True)
        for task in self._tasks.values():
            task.products.drop_backups()
        try:
            self._cleanup.close()
        except troc.Error as error:
            self._logger.warning(f"Cannot end the troc job: {error}")


def _describe_failure(info: SubmittedJobInfo, result: Result) -> str:
    place = f" on node {result.node}" if result.node else ""
    error = str(result.error)
    for option, resource in limits.RESOURCES_BY_OPTION.items():
        error = error.replace(option, f"the rule's {resource}")
    return f"The task failed{place}: {error}. `troc debug {info.external_jobid}` opens its sandbox here."


def _print_file(file: Path, stream: TextIO) -> None:
    if file.exists():
        with file.open(errors="replace", newline="") as text:
            shutil.copyfileobj(text, stream)
        stream.flush()
