"""What of the running Python must travel: its environment, and the program's own modules."""

import os
import site
import sys
import sysconfig
import tempfile
import time
from pathlib import Path

# The kernel's clock for file times lags by up to this much.
_FILE_TIME_LAG_NS = 20_000_000
# Nobody edits a module and runs a cell within this time.
_FILE_CHECK_SECONDS = 0.05


def own_software() -> list[str]:
    """The values of `--software` that ship the running interpreter, with its packages."""
    is_environment = sys.prefix != sys.base_prefix or Path(sys.prefix, "conda-meta").is_dir()
    return [sys.prefix if is_environment else sys.executable]


def search_path() -> list[str]:
    """`sys.path`, with every entry absolute."""
    return list(dict.fromkeys(os.path.abspath(entry) for entry in sys.path))  # noqa: PTH100


def _installed_folders() -> set[Path]:
    folders = [sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages()]
    return {Path(folder) for folder in folders} | {Path(sys.base_prefix, "lib"), Path(sys.prefix, "lib")}


def local_search_path() -> list[str]:
    """The entries of `sys.path` that exist, and are not part of the environment."""
    installed = _installed_folders()
    entries = map(Path, search_path())
    return [
        str(entry) for entry in entries if entry.exists() and installed.isdisjoint([entry, *entry.parents])
    ]


def _file_of(module: object) -> str | None:
    # Asking a lazy module for an attribute would load it.
    try:
        file = object.__getattribute__(module, "__dict__").get("__file__")
    except AttributeError:
        return None
    return file if isinstance(file, str) else None


class LocalModules:
    """The program's own modules, as they are at one moment."""

    def __init__(self) -> None:
        self._taken_ns = time.time_ns() - _FILE_TIME_LAG_NS
        self._sys_path = list(sys.path)
        self._folders = [Path(entry) for entry in local_search_path()]
        self._seen_names: set[str] = set()
        self._module_count = 0
        self._files_checked_at = 0.0
        # A module gets a new spec when it is reloaded.
        self._specs: dict[str, object] = {}
        # The folders and files that must travel.
        self.sources = [folder for folder in self._folders if not _holds_unrelated_files(folder)]
        self.sources += dict.fromkeys(filter(None, map(self._uncovered_source, self._new_files())))

    def have_changed(self) -> bool:
        """Whether the program has since loaded code that the `sources` or the environment did not have."""
        if sys.path != self._sys_path:
            return True
        for name, spec in self._specs.items():
            if getattr(sys.modules.get(name), "__spec__", None) is not spec:
                return True
        if "IPython.extensions.autoreload" in sys.modules and self._has_newer_file():
            return True
        if len(sys.modules) == self._module_count:
            return False
        return any(self._uncovered_source(file) or self._is_newer(file) for file in self._new_files())

    def _has_newer_file(self) -> bool:
        """IPython's autoreload changes a module's functions in place, so only the module's file shows that."""
        if time.monotonic() < self._files_checked_at + _FILE_CHECK_SECONDS:
            return False
        self._files_checked_at = time.monotonic()
        files = filter(None, (_file_of(sys.modules.get(name)) for name in self._specs))
        return any(self._is_newer(Path(file)) for file in files)

    def _new_files(self) -> list[Path]:
        """The files of the modules that have been imported since the last look."""
        modules = sys.modules.copy()
        installed = tuple(f"{folder}/" for folder in _installed_folders())
        is_first_look = not self._seen_names
        files = []
        for name in modules.keys() - self._seen_names - {"__main__", "__mp_main__"}:
            file = _file_of(modules[name])
            if file and not file.startswith(installed):
                self._specs[name] = getattr(modules[name], "__spec__", None)
            if file and not (is_first_look and file.startswith(installed)):
                files.append(Path(file))
        self._seen_names, self._module_count = set(modules), len(modules)
        return sorted(files)

    def _uncovered_source(self, file: Path) -> Path | None:
        """The top-level module or package of a file, if that is in a local folder which does not travel whole."""
        folders = [folder for folder in self._folders if folder in file.parents]
        if not folders or any(source in (file, *file.parents) for source in self.sources):
            return None
        if not _installed_folders().isdisjoint(file.parents) or not file.exists():
            return None
        folder = max(folders, key=lambda folder: len(folder.parts))
        return folder / file.relative_to(folder).parts[0]

    def _is_newer(self, file: Path) -> bool:
        return file.exists() and file.stat().st_ctime_ns > self._taken_ns


def _holds_unrelated_files(folder: Path) -> bool:
    """From such a folder, only the modules that have been imported travel."""
    return folder in (Path.home(), *Path.home().parents, Path(tempfile.gettempdir()))
