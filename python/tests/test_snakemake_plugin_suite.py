"""Snakemake's own tests for executor plugins, with no shared file system and no storage plugin."""

import pytest
from snakemake.common import tests
from snakemake_executor_plugin_troc import ExecutorSettings


@pytest.mark.usefixtures("grid")
class TestWorkflows(tests.TestWorkflowsLocalStorageBase):  # type: ignore[misc]
    __test__ = True

    def get_executor(self) -> str:
        return "troc"

    def get_executor_settings(self) -> ExecutorSettings:
        return ExecutorSettings()

    def get_assume_shared_fs(self) -> bool:
        return False
