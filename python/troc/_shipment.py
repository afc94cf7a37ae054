"""What travels with an executor's calls, and the batches that carry the calls."""

import json
import os
import pickle
import shutil
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cloudpickle

from . import _batches, _environment, _options, _worker
from ._api import Connection, Json
from ._batches import Batch
from ._errors import RefusedError
from ._pickling import Pickled

# The node passes a task's inputs under this folder to the warm process, as open files.
_PASSED = ".passed/"
# Up to this size, a task's calls travel inside the messages that describe the task.
_INLINE_BYTES = 16 << 10
_STAMP = {"mode": 0o644, "modified_ns": 0}


class Shipment:
    """The software is read again after the program has loaded other code."""

    def __init__(self, python: str | None, options: dict[str, Any]) -> None:
        self._folder = str(Path.cwd())
        self._has_image = options["image"] is not None
        self._python = python
        software = _options.texts_of(options["software"])
        if python and not self._has_image and not shutil.which(python):
            raise RefusedError(f"python={python!r}: there is no such program")
        if not self._has_image:
            software = [*([python] if python else _environment.own_software()), *software]
        self._options = options | {"software": software, "no_placeholders": True}
        self._modules = _environment.LocalModules()
        self._is_outdated = False
        self._batch = self._pack(self._options)
        # Until a job has the inputs, the node keeps them only for a while.
        self._unused_since: float | None = time.monotonic()

    def check_modules(self) -> None:
        """Call this whenever a call has been pickled."""
        if self._modules.have_changed():
            self._modules = _environment.LocalModules()
            self._is_outdated = True

    def batch_of(self, tasks: Sequence[Sequence[Pickled]], connection: Connection) -> Batch:
        """Makes a batch of tasks, each of which has some calls."""
        self._renew()
        spec = self._batch["spec"]
        listed, contents = [], dict[str, Json]()
        for index, calls in enumerate(tasks):
            pickled = pickle.dumps([(call.data, call.buffer_digests) for call in calls])
            is_short = len(pickled) <= _INLINE_BYTES
            own = {
                f"{_PASSED}{_worker.CALLS_PREFIX}{index}": (
                    {"inline": list(pickled)} if is_short else {"blob": connection.upload(pickled)}
                )
            }
            own |= {_PASSED + blob.digest: {"blob": blob._asdict()} for call in calls for blob in call.blobs}
            listed.append({"command": spec["command"], "inputs": list(own)})
            contents |= own
        files = [
            [path, {"file": {"content": content, "stamp": _STAMP}}] for path, content in contents.items()
        ]
        options = spec["options"] | {"warm": True}
        return {
            "spec": spec | {"command": [], "tasks": listed, "outputs": ["answer"], "options": options},
            "inputs": self._batch["inputs"] + files,
        }

    def on_added(self) -> None:
        self._unused_since = None

    def _renew(self) -> None:
        has_expired = self._unused_since is not None and (
            time.monotonic() > self._unused_since + _batches.SAFE_AGE_SECONDS
        )
        if not (has_expired or self._is_outdated):
            return
        self._is_outdated = False
        try:
            renewed = self._pack(self._options if has_expired else self._options | {"inputs": None})
        except BaseException:
            self._is_outdated = True
            raise
        batch = renewed if has_expired else _batches.with_software(self._batch, renewed)
        self._batch = batch | {"spec": batch["spec"] | {"command": renewed["spec"]["command"]}}

    def _pack(self, options: dict[str, Any]) -> Batch:
        sources = [Path(_worker.__file__), *self._modules.sources]
        if self._has_image or self._python:
            program = self._python or "python3"
            packages = [Path(cloudpickle.__file__).parent, Path(__file__).parent]
            sources += packages
            first_folders, last_folders = (
                _environment.local_search_path(),
                [str(path.parent) for path in packages],
            )
        else:
            program = sys.executable
            first_folders, last_folders = _environment.search_path(), []
        # These go before and after the folders that the interpreter itself puts in `sys.path`.
        search_path = [first_folders, last_folders]
        command = [program, os.fspath(sources[0]), _worker.python_version(), json.dumps(search_path)]
        return _batches.pack(command, options | {"python_sources": sources}, self._folder)
