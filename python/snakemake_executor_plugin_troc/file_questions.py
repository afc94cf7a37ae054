"""Records what a Snakefile asks about files, and gives it the same answers on a node.

A node reads the Snakefile again, but has only one job's inputs. Without the submitter's answers,
`glob_wildcards` would find fewer samples there, and a check that a reference exists would fail.
"""

import contextlib
import copy
import functools
import glob
import os
import site
import sys
import sysconfig
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import snakemake

from .instructions import Survey

_EXISTENCE_QUESTIONS = [(os.path, "exists"), (os.path, "isdir"), (Path, "exists"), (Path, "is_dir")]
_OTHER_QUESTIONS = [
    *((os.path, name) for name in ("isfile", "getsize", "getmtime")),
    (Path, "is_file"),
    (os, "listdir"),
    (glob, "glob"),
]
# These answer with an iterator.
_LISTINGS = [(os, "walk"), (glob, "iglob"), (Path, "glob"), (Path, "rglob"), (Path, "iterdir")]

# A function that answers a question. It takes the question as text, the original function with its arguments bound,
# and the first argument.
_Answerer = Callable[[str, Callable[[], Any], Any], Any]


@functools.cache
def _library_folders() -> tuple[str, ...]:
    folders = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    folders += [*snakemake.__path__, str(Path(__file__).parent)]
    return tuple(f"{folder}/" for folder in folders)


def is_library(filename: str) -> bool:
    """True for a file of Python or of an installed package, and false for one of the workflow."""
    return filename.startswith(("<frozen", *_library_folders()))


class Interception:
    """Routes the workflow's questions to `record` or `replay`, until `end` is called."""

    def __init__(self, survey: Survey) -> None:
        self._survey = survey
        self._is_active = True

    def record(self) -> None:
        self._intercept(_EXISTENCE_QUESTIONS, self._record_existence)
        self._intercept(_OTHER_QUESTIONS, self._record_answer)
        self._intercept(_LISTINGS, self._record_listing)

    def replay(self) -> None:
        # The Snakefile will be told that these folders exist, so it will not create them itself.
        for folder in self._survey.existing_folders:
            with contextlib.suppress(OSError):
                folder.mkdir(parents=True, exist_ok=True)
        self._intercept([*_EXISTENCE_QUESTIONS, *_OTHER_QUESTIONS], self._replay_answer)
        self._intercept(_LISTINGS, lambda *question: iter(self._replay_answer(*question)))

    def end(self) -> None:
        # The replacements stay in place, because `from glob import glob` may have copied them.
        self._is_active = False

    def _intercept(self, functions: list[tuple[Any, str]], answer: _Answerer) -> None:
        for owner, name in functions:
            setattr(owner, name, self._replacement(getattr(owner, name), answer))

    def _replacement(self, original: Callable[..., Any], answer: _Answerer) -> Callable[..., Any]:
        @functools.wraps(original)
        def replacement(*args: object, **kwargs: object) -> object:
            caller = sys._getframe(1).f_code
            if not self._is_active or (is_library(caller.co_filename) and caller.co_name != "glob_wildcards"):
                return original(*args, **kwargs)
            question = repr((str(Path.cwd()), original.__qualname__, args, kwargs))
            return answer(question, functools.partial(original, *args, **kwargs), args[0] if args else None)

        return replacement

    def _record_answer(self, question: str, ask: Callable[[], Any], _path: object) -> object:
        answer = ask()
        self._survey.answers.setdefault(question, []).append(copy.copy(answer))
        return answer

    def _record_existence(self, question: str, ask: Callable[[], Any], path: object) -> object:
        if isinstance(path, str | Path) and Path(path).is_dir():
            self._survey.existing_folders.add(Path(str(path)).absolute())
        return self._record_answer(question, ask, path)

    def _record_listing(self, question: str, ask: Callable[[], Any], _path: object) -> Iterator[Any]:
        entries: list[Any] = []
        self._survey.answers.setdefault(question, []).append(entries)
        # One entry at a time, because the caller of `os.walk` may prune the folders that are still to come.
        for entry in ask():
            entries.append(copy.deepcopy(entry))
            yield entry

    def _replay_answer(self, question: str, ask: Callable[[], Any], _path: object) -> Any:
        answers = self._survey.answers.get(question)
        return answers.pop(0) if answers else ask()
