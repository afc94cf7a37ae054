"""Writing the job file that describes a job of `troc.run` or `troc.submit`."""

import contextlib
import json
import re
import tempfile
from collections.abc import Iterator, Mapping
from typing import Any

from . import _options
from ._errors import RefusedError


@contextlib.contextmanager
def words_for(description: Mapping[str, Any]) -> Iterator[list[str]]:
    """Gives the words with which `troc run` or `troc submit` reads the job."""
    options = dict(description)
    if (path := options.pop("file", None)) is not None:
        if given := [name for name in ("command", "values", "sweep", "steps") if options.pop(name, None)]:
            raise RefusedError(f"a job with `file` takes no `{given[0]}`; put that in the file")
        yield [f"--file={_options.text_of(path)}", *_options.as_words(options)]
        return
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", prefix="troc-", suffix=".toml") as file:
        try:
            file.write("".join(f"{line}\n" for line in _lines_of(options, "")))
        except UnicodeEncodeError as error:
            text = error.object[max(error.start - 20, 0) : error.end + 20]
            raise RefusedError(f"a path or a value is not UTF-8: {text!r}") from None
        file.flush()
        try:
            yield [f"--file={file.name}"]
        except RefusedError as error:
            # The user has not written this file, so its name and lines would only confuse.
            raise RefusedError(
                re.sub(re.escape(file.name) + r"[^ ]*( line \d+:)? ", "", str(error))
            ) from None


def _lines_of(description: Mapping[str, Any], table_prefix: str) -> Iterator[str]:
    options = dict(description)
    steps = options.pop("steps", None) or []
    groups = [values for values in [options.pop("values", None)] if values is not None]
    if isinstance(options.get("sweep"), Mapping):
        raise RefusedError("`sweep` is a list of lists, and not a dict; their values are {1}, {2} and so on")
    groups += options.pop("sweep", None) or []
    command = options.pop("command", None)
    if isinstance(command, str):
        options.setdefault("bash", not options.get("shell"))
    if command is not None:
        yield f"command = {_toml(command if isinstance(command, str) else _options.texts_of(command))}"
    for name, values in _options.as_option_values(options).items():
        if values:
            yield f"{_toml(name)} = {_toml(values[0] if isinstance(values, list) and len(values) == 1 else values)}"
    for group in groups:
        if isinstance(group, str | bytes):
            raise RefusedError(f"give a list of values, and not the text {group!r}")
        yield f"[[{table_prefix}sweep]]"
        yield f"values = {_toml(_options.texts_of(group))}"
    for step in steps:
        yield "[[steps]]"
        yield from _lines_of(step, "steps.")


def _toml(value: object) -> str:
    """TOML reads these values as JSON writes them, except that it wants one more character escaped."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
