"""A program that reads the workflow on the submitter, and notes which files it needs.

Usage: python -m snakemake_executor_plugin_troc.survey INVOCATION_FILE SURVEY_FILE

It is a process of its own because Snakemake has read the workflow before it starts an executor.
"""

import os
import pickle
import sys
from pathlib import Path
from typing import Any

from . import downloads, invocation
from .file_questions import Interception, is_library
from .instructions import Survey
from .paths import normalized


def main(invocation_file: Path, survey_file: Path) -> None:
    survey = Survey()
    opened: set[Path] = set()
    earlier_modules = set(sys.modules)
    interception = Interception(survey)

    def note_opened_file(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open":
            path, _mode, flags = arguments
            if not isinstance(path, int) and flags & os.O_ACCMODE != os.O_WRONLY:
                opened.add(Path(os.fsdecode(path)).absolute())

    def save_and_exit(workflow: Any) -> None:
        interception.end()
        # Python opens a module's compiled form, but a node needs its source.
        modules = [module for name, module in sys.modules.items() if name not in earlier_modules]
        opened.update(Path(vars(module)["__file__"]) for module in modules if _has_file(module))
        for path in list(opened):
            is_temporary = normalized(path).is_relative_to(workflow.snakemake_tmp_dir)
            if path.is_file() and path.suffix != ".pyc" and not is_temporary and not is_library(str(path)):
                survey.read_files.add(path)
        survey_file.write_bytes(pickle.dumps(survey))
        sys.exit(0)

    how_to_start = pickle.loads(invocation_file.read_bytes())
    downloads.record(survey.downloads, survey_file.parent / "downloads")
    interception.record()
    sys.addaudithook(note_opened_file)
    invocation.run(how_to_start, save_and_exit)
    sys.exit(1)


def _has_file(module: object) -> bool:
    return isinstance(getattr(module, "__dict__", {}).get("__file__"), str)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
