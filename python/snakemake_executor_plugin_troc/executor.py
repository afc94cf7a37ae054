"""The class that Snakemake calls.

Snakemake imports every plugin while its own modules are half imported, whichever executor it is to use. So
this file imports only Snakemake's plugin interface, and leaves the work to `dispatch`.
"""

import sys

from snakemake_interface_common import at_least_snakemake_version
from snakemake_interface_common.exceptions import WorkflowError
from snakemake_interface_executor_plugins.executors.real import RealExecutor
from snakemake_interface_executor_plugins.jobs import JobExecutorInterface
from snakemake_interface_executor_plugins.settings import ExecMode

# The executor uses parts of Snakemake that its plugin interface does not cover.
_OLDEST_SNAKEMAKE = "9.27.0"


class Executor(RealExecutor):  # type: ignore[misc]
    def __post_init__(self) -> None:
        if not at_least_snakemake_version(_OLDEST_SNAKEMAKE):
            raise WorkflowError(f"The troc executor needs Snakemake {_OLDEST_SNAKEMAKE} or later.")
        from .dispatch import Dispatcher

        self._dispatcher = Dispatcher(self)

    def run_job_pre(self, job: JobExecutorInterface) -> None:
        """Do not print the job yet. The dispatcher does, once it has settled the job's threads."""

    def run_job(self, job: JobExecutorInterface) -> None:
        self._dispatcher.start(job)

    def handle_job_success(self, job: JobExecutorInterface) -> None:
        self._dispatcher.forget(job).products.drop_backups()

    def handle_job_error(self, job: JobExecutorInterface) -> None:
        self._dispatcher.forget(job).products.restore_backups()

    def shutdown(self) -> None:
        self._dispatcher.end()

    def cancel(self) -> None:
        self._dispatcher.end()

    # Snakemake's interface requires these three to build a job's command line. `invocation` builds its own instead.

    @property
    def cores(self) -> str:
        return "all"

    def get_python_executable(self) -> str:
        return sys.executable

    def get_exec_mode(self) -> ExecMode:
        return ExecMode.REMOTE
