"""Sources that are given by a URL, such as wrappers and modules on GitHub.

The submitter fetches them, and they travel with the job, so that nodes need no network.
"""

import hashlib
import shutil
from pathlib import Path

from snakemake.sourcecache import LocalSourceFile, SourceCache, SourceFile


def address(source: SourceFile) -> str:
    """Return the URL of a source, or the path of a local one."""
    return str(source.get_path_or_uri(secret_free=True))


def save(source: SourceFile, cached: Path, folder: Path) -> Path:
    """Copy a source from Snakemake's cache into a subfolder of `folder`, and return the copy."""
    copy = folder / hashlib.sha256(address(source).encode()).hexdigest()[:16] / str(source.get_filename())
    if not copy.exists():
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(cached, copy)
    return copy


def record(copies: dict[str, Path], folder: Path) -> None:
    """From now on, save each source that this process fetches, and enter it in `copies`."""
    fetch = SourceCache._cache

    def fetch_and_save(cache: SourceCache, source: SourceFile) -> Path:
        cached: Path = fetch(cache, source)
        if not isinstance(source, LocalSourceFile):
            copies[address(source)] = save(source, cached, folder)
        return cached

    SourceCache._cache = fetch_and_save


def replay(copies: dict[str, Path]) -> None:
    """From now on, use the copies in place of their addresses."""
    fetch = SourceCache._cache
    SourceCache._cache = lambda cache, source: copies.get(address(source)) or fetch(cache, source)
