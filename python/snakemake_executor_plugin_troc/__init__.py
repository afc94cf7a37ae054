"""Runs a Snakemake workflow's jobs on a troc grid: `snakemake --executor troc --jobs 100`.

Snakemake finds this package by its name, and looks for the three names that it exports.
"""

from .executor import Executor
from .settings import ExecutorSettings, common_settings

__all__ = ["Executor", "ExecutorSettings", "common_settings"]
