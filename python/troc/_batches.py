"""Batches of tasks, as the API takes them. The `troc` program stores their inputs and software at the node."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from . import _options, _program
from ._api import Json

Batch = Json

# The node keeps what was stored for 15 minutes, unless a job takes it.
SAFE_AGE_SECONDS = 600


def pack(command: Sequence[str], options: Mapping[str, Any], folder: str | None = None) -> Batch:
    """Describes one task. Relative paths start at `folder`, by default the current one."""
    words = ["for-python", "pack", *_options.as_words(options), "--", *command]
    batch: Batch = json.loads(_program.output_of(*words, folder=folder))
    return batch


def with_software(batch: Batch, source: Batch) -> Batch:
    """The batch, with the software and image of `source` in place of its own."""
    old, new = _software_names(batch), _software_names(source)
    inputs = [entry for entry in batch["inputs"] if entry[0] not in old]
    inputs += [entry for entry in source["inputs"] if entry[0] in new]
    options = batch["spec"].get("options", {}) | {"software": _software_of(source)}
    return {"spec": batch["spec"] | {"options": options}, "inputs": inputs}


def _software_of(batch: Batch) -> Json:
    software: Json = batch["spec"].get("options", {}).get("software", {})
    return software


def _software_names(batch: Batch) -> list[Any]:
    software = _software_of(batch)
    return [*software.get("bundles", []), software.get("image")]
