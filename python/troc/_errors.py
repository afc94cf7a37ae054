"""The errors that this package raises."""

from concurrent.futures import BrokenExecutor

# An error's message has this much of the end of a failed task's stderr.
SHOWN_STDERR_CHARS = 2000


class Error(Exception):
    """The base of troc's errors."""


class RefusedError(Error, ValueError):
    """An option or an input is wrong, and nothing was submitted."""


class UnreachableError(Error):
    """The node cannot be reached or started."""


class CallFailedError(Error):
    """A call gave neither a value nor an exception, as when it crashed its process or went over a limit."""


class BrokenExecutorError(Error, BrokenExecutor):
    """An executor's job has ended early, or its node has gone."""


class RemoteTracebackError(Error):
    """The `__cause__` of an exception that a call has raised: the traceback there, and the name of the `node`."""

    def __init__(self, node: str, traceback: str) -> None:
        super().__init__(node, traceback)
        self.node = node
        self.traceback = traceback

    def __str__(self) -> str:
        return f"on node {self.node}:\n{self.traceback.rstrip()}"
