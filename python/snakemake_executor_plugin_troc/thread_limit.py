"""Scales a job's threads down to the largest node, as Snakemake scales them down to a machine's cores."""

import contextlib
import time
from collections.abc import Iterator

from snakemake.jobs import AbstractJob
from snakemake.workflow import Workflow
from snakemake_interface_executor_plugins.logging import LoggerExecutorInterface

from .grid_job import report
from .tasks import members_of

_SECONDS_BETWEEN_LOOKS = 5


class ThreadLimit:
    def __init__(self, workflow: Workflow, logger: LoggerExecutorInterface) -> None:
        self._workflow = workflow
        self._logger = logger
        self._most_slots = 0
        self._next_look = 0.0
        self._announced: set[int] = set()

    @contextlib.contextmanager
    def applied_to(self, job: AbstractJob) -> Iterator[int | None]:
        """Lower the threads of the job's rules to the largest node's slots within this context, and yield that number.

        Yields `None` if the job fits, if no node is known yet, or if the user has set a limit.
        """
        settings = self._workflow.resource_settings
        is_up_to_user = settings.max_threads is not None or settings.cores is not None
        if is_up_to_user or job.threads <= 1 or not 0 < (slots := self._largest_node()) < job.threads:
            yield None
            return
        if slots not in self._announced:
            self._announced.add(slots)
            self._logger.info(
                f"The largest node has {slots} slots, so rules that claim more threads are scaled down. "
                "To wait for larger nodes instead, give --max-threads."
            )
        settings.max_threads = slots
        try:
            # Setting the attempt makes Snakemake work out the resources again. Params may depend on those.
            job.attempt = job.attempt
            for member in members_of(job):
                member._params = None
            yield slots
        finally:
            settings.max_threads = None

    def _largest_node(self) -> int:
        if time.monotonic() >= self._next_look:
            nodes = [*report("node", "status"), *(peer for peers in report("peers") for peer in peers)]
            self._most_slots = max((node.get("slots") or 0 for node in nodes), default=0)
            self._next_look = time.monotonic() + _SECONDS_BETWEEN_LOOKS
        return self._most_slots
