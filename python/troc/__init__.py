"""Runs Python calls and commands on a troc grid.

with troc.Executor() as pool:
    scores = list(pool.map(train, grid))
"""

import importlib.util

from ._errors import (
    BrokenExecutorError,
    CallFailedError,
    Error,
    RefusedError,
    RemoteTracebackError,
    UnreachableError,
)
from ._executor import Executor
from ._jobs import Job, JobFailedError, Result, run, submit
from ._pickling import Ref

__all__ = [
    "BrokenExecutorError",
    "CallFailedError",
    "Error",
    "Executor",
    "Job",
    "JobFailedError",
    "Ref",
    "RefusedError",
    "RemoteTracebackError",
    "Result",
    "UnreachableError",
    "run",
    "submit",
]

# Tracebacks and pickles then name each class as users do.
for _name in __all__:
    globals()[_name].__module__ = __name__

if importlib.util.find_spec("joblib"):
    from . import _joblib

    _joblib.register()
