"""Spelling a job's options, which are keywords in Python, as the command line and job files have them."""

import os
from collections.abc import Iterable, Mapping
from datetime import timedelta
from typing import Any

from ._errors import RefusedError

AnyPath = str | os.PathLike[str]
Paths = AnyPath | Iterable[AnyPath]
Size = str | int
Duration = str | float | timedelta

# The keywords that are plurals in Python, with the options that they stand for.
_SINGULARS = {
    "inputs": "input",
    "labels": "label",
    "outputs": "output",
    "python_sources": "python_source",
    "resources": "resource",
    "temporaries": "temporary",
    "uses": "use",
    "writable_inputs": "writable_input",
}
_SIZES = {"memory", "disk"}
_DURATIONS = {"time", "deadline", "checkpoint_every"}


def text_of(value: object) -> str:
    """A value as a task gets it."""
    return os.fsdecode(value) if isinstance(value, bytes | os.PathLike) else str(value)


def texts_of(value: object) -> list[str]:
    """The texts of one value, or of several. A mapping gives `NAME=VALUE` for each entry."""
    if isinstance(value, Mapping):
        if empty := [name for name, inner in value.items() if inner is None]:
            raise RefusedError(f"the value of {empty[0]} is None; give it one, or leave it out")
        return [f"{name}={text_of(inner)}" for name, inner in value.items()]
    if isinstance(value, Iterable) and not isinstance(value, str | bytes):
        return [text_of(inner) for inner in value]
    return [text_of(value)]


def as_option_values(options: Mapping[str, Any]) -> dict[str, bool | list[str]]:
    """Each option's name with its values, or with `True` if it is a switch. `None` and `False` give nothing."""
    result: dict[str, bool | list[str]] = {}
    for keyword, value in options.items():
        if keyword in _DURATIONS and isinstance(value, int | float | timedelta):
            seconds = value.total_seconds() if isinstance(value, timedelta) else value
            value = f"{round(seconds * 1000)}ms"
        elif keyword in _SIZES and isinstance(value, int | float):
            value = f"{round(value)}B"
        if value is not None and value is not False:
            result[_SINGULARS.get(keyword, keyword)] = value is True or texts_of(value)
    return result


def as_words(options: Mapping[str, Any]) -> list[str]:
    """The options as words of a command line."""
    words = []
    for name, values in as_option_values(options).items():
        option = "--" + name.replace("_", "-")
        words += [option] if isinstance(values, bool) else [f"{option}={value}" for value in values]
    return words
