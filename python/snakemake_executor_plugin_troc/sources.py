"""Finds the workflow's own files, which travel with its jobs."""

import os
import pickle
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from snakemake import script, wrapper
from snakemake.jobs import Job
from snakemake.sourcecache import LocalSourceFile, SourceFile
from snakemake.workflow import Workflow
from snakemake_interface_common.exceptions import WorkflowError

from . import downloads, invocation
from .instructions import Survey
from .paths import is_inside, normalized

# A larger file travels only if the workflow declares it, or reads it while the Snakefile is read.
_MAX_UNDECLARED_BYTES = 10_000_000
_CODE_SUFFIXES = {".py", ".r", ".rmd", ".jl", ".rs", ".sh", ".pl", ".awk", ".xsh", ".hy"}
# Every node has these folders, with files of its own.
_SYSTEM_FOLDERS = {
    Path(folder) for folder in ("/dev", "/etc", "/proc", "/run", "/sys", "/usr/lib", "/usr/share")
}


class Sources:
    def __init__(self, workflow: Workflow, run_folder: Path) -> None:
        self._workflow = workflow
        self._downloads_folder = run_folder / "downloads"
        self.survey_file = run_folder / "survey.pickle"
        survey = self._run_survey(run_folder / "invocation.pickle")
        self._downloads = survey.downloads
        self._code_by_folder: dict[Path, set[Path]] = {}

        start_folder = Path(workflow.workdir_init)
        local_sources = [source for source in workflow.included if isinstance(source, LocalSourceFile)]
        snakefiles = {start_folder / downloads.address(source) for source in local_sources}
        snakefile_folders = {normalized(snakefile.parent) for snakefile in snakefiles}
        self._project_folders = snakefile_folders | {Path.cwd()}

        self._common = snakefiles | {Path(file).absolute() for file in workflow.configfiles}
        self._common.update(filter(self._may_travel_undeclared, survey.read_files))
        found = set(_tracked_by_git())
        for folder in self._project_folders:
            found.update(self._code_in(folder), _files_below(folder / "scripts"))
        # What a job makes is no source. It may be stale, or be replaced while it is read.
        products = {normalized(product) for job in workflow.dag.jobs for product in job.products()}
        found = {file for file in found if not is_inside(file, products)}
        self._common.update(file for file in found if _is_small(file) and self._may_travel_undeclared(file))

    def of_jobs(self, jobs: list[Job]) -> tuple[set[Path], dict[str, Path]]:
        """Return the files that the jobs need, and for each URL among their sources its local copy."""
        files = set(self._common)
        copies = dict(self._downloads)
        for source in filter(None, map(self._script_of, jobs)):
            if isinstance(source, LocalSourceFile):
                path = Path(downloads.address(source)).absolute()
                files.update([path], self._code_in(normalized(path.parent)))
            else:
                cached = Path(self._workflow.sourcecache.get_path(source))
                copies[downloads.address(source)] = downloads.save(source, cached, self._downloads_folder)
        return {file for file in files if file.is_file()} | set(copies.values()), copies

    def _run_survey(self, invocation_file: Path) -> Survey:
        invocation_file.write_bytes(pickle.dumps(invocation.describe(self._workflow)))
        ran = subprocess.run(
            [sys.executable, "-P", "-m", f"{__package__}.survey", invocation_file, self.survey_file],
            env={**os.environ, **self._workflow.spawned_job_args_factory.envvars()},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
        )
        if ran.returncode != 0:
            raise WorkflowError(
                f"Each node must read the Snakefile again, but reading it again failed here:\n{ran.stderr}"
            )
        survey: Survey = pickle.loads(self.survey_file.read_bytes())
        return survey

    def _script_of(self, job: Job) -> SourceFile | None:
        rule, cache = job.rule, self._workflow.sourcecache
        if rule.wrapper:
            source = wrapper.get_script(rule.wrapper, cache, self._workflow.workflow_settings.wrapper_prefix)
            if not isinstance(source, SourceFile):
                raise WorkflowError(f"Cannot fetch the wrapper {rule.wrapper}: {source}")
            return source
        if path := rule.script or rule.notebook:
            path = str(path) if isinstance(path, Path) else path
            return script.get_source(path, cache, rule.basedir, job.wildcards, job.params)[0]
        return None

    def _code_in(self, folder: Path) -> set[Path]:
        """Return the code that a Snakefile or a script in this folder could import."""
        if folder not in self._code_by_folder:
            entries = [entry for entry in folder.iterdir() if not entry.name.startswith(".")]
            code = {entry for entry in entries if entry.suffix.lower() in _CODE_SUFFIXES}
            for entry in entries:
                if os.access(entry / "__init__.py", os.R_OK):
                    code.update(_files_below(entry))
            self._code_by_folder[folder] = set(filter(_is_small, code))
        return self._code_by_folder[folder]

    def _may_travel_undeclared(self, file: Path) -> bool:
        """False for the system's files, and for hidden ones such as `.env`, which may hold secrets."""
        file = normalized(file)
        for folder in file.parents:
            if folder in self._project_folders:
                return not any(name.startswith(".") for name in file.relative_to(folder).parts)
        return not is_inside(file, _SYSTEM_FOLDERS) and not any(name.startswith(".") for name in file.parts)


def _is_small(file: Path) -> bool:
    return os.access(file, os.R_OK) and file.is_file() and file.stat().st_size <= _MAX_UNDECLARED_BYTES


def _files_below(top: Path) -> Iterator[Path]:
    for folder, subfolders, names in os.walk(top):
        subfolders[:] = [name for name in subfolders if not name.startswith(".") and name != "__pycache__"]
        yield from (Path(folder, name) for name in names if not name.startswith("."))


def _tracked_by_git() -> list[Path]:
    """List what git tracks below the working folder, as Snakemake does for other executors."""
    try:
        listing = subprocess.run(
            ["git", "ls-files", "-z", "--recurse-submodules"], capture_output=True
        ).stdout
    except FileNotFoundError:
        return []
    return [Path(os.fsdecode(name)).absolute() for name in listing.split(b"\0") if name]
