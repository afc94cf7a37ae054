"""Builds the command line that makes Snakemake read the workflow again, and runs Snakemake with it."""

import logging
import os
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Any

from snakemake import cli
from snakemake.common import is_local_file
from snakemake.logging import logger
from snakemake.spawn_jobs import SpawnedJobArgsFactory
from snakemake.workflow import Workflow
from snakemake_interface_logger_plugins.common import LogEvent

from .instructions import Invocation
from .settings import common_settings

# The settings that are left off the command line. Nodes have neither conda nor Apptainer, nor the
# submitter's cache and scratch folders. The others go into `Invocation.parsed_arguments`.
_LEFT_OUT = {
    "config_settings.config_args",
    "deployment_settings.apptainer_prefix",
    "deployment_settings.conda_prefix",
    "deployment_settings.deployment_method",
    "execution_settings.shadow_prefix",
    "overwrite_workdir",
    "scheduling_settings.scheduler",
    "workflow_settings.cache",
}
_FAILURE_EVENTS = (LogEvent.JOB_ERROR, LogEvent.GROUP_ERROR)
_CLOSING_PHRASES = ("Exiting because a job execution failed", "At least one job did not complete")


class _GeneralArguments(SpawnedJobArgsFactory):  # type: ignore[misc]
    def workflow_property_to_arg(self, property: str, *args: object, **kwargs: object) -> str:
        if property in _LEFT_OUT:
            return ""
        return str(super().workflow_property_to_arg(property, *args, **kwargs))

    def get_configfiles_arg(self) -> str:
        return ""


def describe(workflow: Workflow) -> Invocation:
    """Describe how this process has read its workflow."""
    start_folder = Path(workflow.workdir_init)
    snakefile = workflow.main_snakefile
    if is_local_file(snakefile):
        snakefile = str(start_folder / snakefile)
    arguments = shlex.split(_GeneralArguments(workflow).general_args(common_settings))
    arguments += ["--snakefile", snakefile, "--scheduler", "greedy"]
    # A Snakefile may read `workflow.cores`, which is an error unless it is set.
    arguments += ["--cores", str(workflow.resource_settings.cores or 1)]
    config = workflow.config_settings
    parsed_arguments = {
        "config": list(config.config_args or []),
        "configfile": list(config.configfiles),
        "replace_workflow_config": config.replace_workflow_config,
        "directory": Path.cwd() if workflow.overwrite_workdir else None,
    }
    return Invocation(start_folder, arguments, parsed_arguments)


def _is_news(record: logging.LogRecord) -> bool:
    """True for warnings and the causes of errors. The submitter reports the progress, and which jobs fail."""
    if record.levelno < logging.WARNING or getattr(record, "event", None) in _FAILURE_EVENTS:
        return False
    return not any(phrase in str(record.msg) for phrase in _CLOSING_PHRASES)


def run(invocation: Invocation, after_reading: Callable[[Any], None]) -> bool:
    """Run Snakemake in this process, and return whether it succeeded.

    `after_reading` gets the workflow once the Snakefiles have been read, before any job is planned.
    """
    check = Workflow.check

    def check_and_report(workflow: Workflow) -> None:
        check(workflow)
        after_reading(workflow)

    Workflow.check = check_and_report
    logger.addFilter(_is_news)
    invocation.start_folder.mkdir(parents=True, exist_ok=True)
    os.chdir(invocation.start_folder)
    parser, parsed = cli.parse_args(["--mode", "remote", *invocation.arguments])
    vars(parsed).update(invocation.parsed_arguments)
    return bool(cli.args_to_api(parsed, parser))
