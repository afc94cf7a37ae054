"""Running the `troc` program that comes with this package."""

import functools
import importlib.metadata
import os
import signal
import subprocess
import sys

from ._errors import Error, RefusedError, UnreachableError

_ERRORS_BY_EXIT_STATUS = {2: RefusedError, 3: UnreachableError}


@functools.cache
def _installed_program() -> str:
    for file in importlib.metadata.files("troc") or []:
        if file.parts[-2:] == ("bin", "troc"):
            return os.path.normpath(file.locate())
    raise Error("this package was installed without its program; name the program in TROC_BINARY")


def command(*words: str) -> list[str]:
    """The arguments that run `troc` with these words."""
    return [os.environ.get("TROC_BINARY") or _installed_program(), *words]


def run(*words: str, folder: str | None = None) -> subprocess.CompletedProcess[str]:
    """Runs `troc` to its end. After Ctrl-C, the program gets that signal exactly once, and may clean up."""
    with subprocess.Popen(
        command(*words),
        cwd=folder,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        encoding="utf-8",
        errors="replace",
        start_new_session=True,
    ) as process:
        try:
            stdout, stderr = process.communicate()
        except BaseException:
            process.send_signal(signal.SIGINT)
            process.communicate()
            raise
    return subprocess.CompletedProcess(words, process.returncode, stdout, stderr)


def error_of(ended: subprocess.CompletedProcess[str]) -> Error:
    """The error that stands for a failure of the program."""
    # The program's own help would not describe this package.
    stderr = ended.stderr.partition("\nFor more information, try")[0]
    message = "\n".join(line.removeprefix("troc: ") for line in stderr.strip().splitlines())
    kind = _ERRORS_BY_EXIT_STATUS.get(ended.returncode, Error)
    return kind(message or f"troc ended with status {ended.returncode}")


def output_of(*words: str, folder: str | None = None) -> str:
    """Runs `troc`, passes its warnings on, and gives what it has printed."""
    ended = run(*words, folder=folder)
    if ended.returncode != 0:
        raise error_of(ended)
    sys.stderr.write(ended.stderr)
    return ended.stdout
