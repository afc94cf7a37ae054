"""Prints, as JSON, where the Python that runs this finds what it imports. It runs on Python 3.7 and later."""

from __future__ import annotations

import importlib.util
import json
import os
import re
import site
import sys
from collections.abc import Iterator


def read(path: str) -> str:
    try:
        with open(path, encoding="utf-8") as file:
            return file.read()
    except (OSError, ValueError):
        return ""


def editable_names(folder: str) -> Iterator[str]:
    """The top-level names of the distributions in a folder that were installed with `pip install -e`."""
    for entry in os.listdir(folder):
        info = os.path.join(folder, entry)
        if entry.endswith(".dist-info") and re.search(r'"editable":\s*true', read(f"{info}/direct_url.json")):
            yield from read(f"{info}/top_level.txt").split() or [entry.split("-")[0].lower()]


def locations_of(name: str) -> list[str]:
    try:
        spec = importlib.util.find_spec(name)
    except (ImportError, ValueError):
        return []
    if spec is None:
        return []
    return list(spec.submodule_search_locations or [spec.origin or ""])


def editable_locations(search_path: list[str]) -> Iterator[str]:
    """The packages and modules of the editable installs. Some of them are on no folder of `sys.path`."""
    for module_name, module in list(sys.modules.items()):
        # setuptools installs a finder with such a name. It maps a module to its path without the suffix.
        if module_name.startswith("__editable__"):
            for name, path in getattr(module, "MAPPING", {}).items():
                yield from (
                    [path] if os.path.isdir(path) else [path + ".py", *locations_of(name.split(".")[0])]
                )
    for folder in filter(os.path.isdir, search_path):
        for name in editable_names(folder):
            if name.isidentifier():
                yield from locations_of(name)


def main() -> None:
    search_path = [path for path in sys.path if os.path.isabs(path) and os.path.exists(path)]
    user_site = site.getusersitepackages()
    editable = {
        path for path in editable_locations(search_path) if os.path.isabs(path) and os.path.exists(path)
    }
    answer = {
        "base_prefixes": [sys.base_prefix, sys.base_exec_prefix],
        "standard_library": os.path.dirname(os.__file__),
        "search_path": search_path,
        "editable": sorted(editable),
        "user_site": [site.getuserbase(), user_site] if user_site in search_path else None,
    }
    # A `.pth` file may have printed something before.
    print("\n" + json.dumps(answer))


main()
