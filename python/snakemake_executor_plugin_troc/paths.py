"""Paths as a task sees them. A task finds every file at the absolute path that it has on the submitter."""

import os
import shutil
from collections.abc import Iterable
from pathlib import Path


def normalized(path: str | Path) -> Path:
    """Make a path absolute and remove each `..`, without following links."""
    return Path(os.path.normpath(Path(path).absolute()))


def is_inside(path: Path, folders: set[Path]) -> bool:
    """True if the path is one of the folders, or lies below one."""
    return path in folders or not folders.isdisjoint(path.parents)


def is_device(path: str | Path) -> bool:
    """True for `/dev/null` and the like, which every node has itself."""
    return normalized(path).parent == Path("/dev")


def kept_name(number: int) -> str:
    """The name in a failed task's folder of the file with this number, among those that come back on failure."""
    return f"kept-{number}"


def outermost(paths: Iterable[Path]) -> list[Path]:
    """Drop the paths that repeat another one, or lie below another one."""
    distinct = set(paths)
    return sorted(path for path in distinct if distinct.isdisjoint(path.parents))


def remove(path: Path) -> None:
    """Remove whatever is at a path, if anything. Of a link, only the link goes."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
