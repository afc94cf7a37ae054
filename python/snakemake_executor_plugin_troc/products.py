"""A job's products are its outputs, logs and benchmark. This decides which come back, and puts those in place."""

import os
import re
import shutil
import stat
from collections.abc import Iterator
from pathlib import Path

from snakemake.io import _IOFile, is_flagged
from snakemake.jobs import AbstractJob, Job
from snakemake_interface_common.exceptions import WorkflowError

from .paths import is_device, is_inside, kept_name, normalized, outermost, remove

# These outputs exist only while their group runs.
_TRANSIENT_FLAGS = ("pipe", "service", "nodelocal")


class Products:
    def __init__(self, job: AbstractJob, members: list[Job]) -> None:
        self._members = members
        self._workflow = job.dag.workflow
        files = [file for member in members for file in member.products() if _is_ordinary(file)]
        self.unneeded_temporaries = self._unneeded_temporaries(job)
        self._unwanted = self.unneeded_temporaries + [
            file for file in files if any(is_flagged(file, flag) for flag in _TRANSIENT_FLAGS)
        ]
        # Maps each product's path on the node to its path here. They differ if a `..` follows a link.
        self._destinations = {normalized(file): Path(file).absolute() for file in files}
        self.paths = outermost(self._destinations)
        self.unwanted_paths = sorted(set(self.paths) & set(map(normalized, self._unwanted)))
        self.updated_paths = [Path(file).absolute() for file in files if is_flagged(file, "update")]
        self._backed_up: list[Path] = []

        kept = [file for member in members for file in member.log]
        if self._workflow.execution_settings.keep_incomplete:
            kept += [file for member in members for file in member.output]
        self.kept_on_failure = [normalized(file) for file in kept if _is_ordinary(file)]

    def _unneeded_temporaries(self, job: AbstractJob) -> list[str]:
        # A checkpoint that is still to run may add a job that needs any of them.
        if not job.is_group() or self._workflow.storage_settings.notemp or job.dag.checkpoint_jobs:
            return []
        return [str(file) for file in job.dag.get_unneeded_temp_files(job)]

    def clear(self) -> None:
        """Remove what an earlier run has left, as Snakemake does before it runs a job itself."""
        for member in self._members:
            self._workflow.async_run(member.check_protected_output())
        for path in filter(Path.exists, self.updated_paths):
            self._workflow.persistence.cleanup_backup(path)
            self._workflow.persistence.backup_output(path)
            self._backed_up.append(path)
        for member in self._members:
            self._workflow.async_run(member.remove_existing_output())

    def restore_backups(self) -> None:
        """Bring back the outputs flagged `update`, which Snakemake removes when their job fails."""
        while self._backed_up:
            self._workflow.persistence.restore_output(self._backed_up.pop())

    def drop_backups(self) -> None:
        while self._backed_up:
            self._workflow.persistence.cleanup_backup(self._backed_up.pop())

    def put_in_place(self, returned: Path, visible: set[Path]) -> None:
        """Move the products from the folder of a task's outputs. `visible` is what the task could read."""
        wanted = [path for path in self.paths if path not in self.unwanted_paths]
        moved = []
        try:
            for path in wanted:
                _move(returned / path.relative_to("/"), self._destinations[path])
                moved.append(self._destinations[path])
        finally:
            self._refuse_stray_links(moved, visible)
        dag = self._workflow.dag
        # A node's clock may differ. This gives the outputs this machine's time, in the order of their jobs.
        for member in self._members:
            self._workflow.async_run(
                dag.check_and_touch_output(
                    member, wait=0, ignore_missing_output=self._not_here(member), check_output_mtime=False
                )
            )
        for member in self._members:
            if not any(file.is_storage for file in member.protected_output):
                dag.handle_protected(member)

    def _not_here(self, member: Job) -> list[str]:
        return self._unwanted + [file for file in member.products() if file.is_storage]

    def put_kept_in_place(self, left: Path) -> None:
        """Move the files of `kept_on_failure` out of `left`, the folder that a failed task has returned."""
        for number, path in enumerate(self.kept_on_failure):
            for file in (left / kept_name(number), left / path.relative_to("/")):
                # The node chose what is in this folder, so no link in it is followed.
                if file.is_file() and file.resolve() == left.resolve() / file.relative_to(left):
                    _move(file, self._destinations[path])

    def _refuse_stray_links(self, products: list[Path], visible: set[Path]) -> None:
        """Remove the products and raise an error if a link leads outside the job's inputs and outputs.

        A node could return a link to a private file, which the next job would send away.
        """
        links = [link for product in products for link in _links_in(product)]
        if not links:
            return
        allowed = {Path(os.path.realpath(path)) for path in visible}
        allowed.update(Path(os.path.realpath(path.parent), path.name) for path in products)
        for link in links:
            target = Path(os.path.realpath(link))
            if is_inside(target, allowed) or self._leads_to_link_in_input(link, visible):
                continue
            for product in products:
                remove(product)
            raise WorkflowError(
                f"The job made {link} a link to {target}, which is neither an input nor an output of the job. "
                "Declare the link's target as an input, or make the rule a local one."
            )

    @staticmethod
    def _leads_to_link_in_input(link: Path, visible: set[Path]) -> bool:
        """True if the link names an entry of an input folder. That entry may be a link to anywhere."""
        target = link.parent / link.readlink()
        same_file = os.path.realpath(target) == os.path.realpath(normalized(target))
        return same_file and is_inside(normalized(target), visible)


def as_troc_output(path: Path) -> str:
    """Escape the wildcards in a path with `\\`, because troc would treat such an output as a glob."""
    return re.sub(r"[][*?\\]", r"\\\g<0>", str(path)) if re.search(r"[*?[]", str(path)) else str(path)


def _is_ordinary(file: _IOFile) -> bool:
    """False for what a storage plugin stores, and for `/dev/null` and the like."""
    return not file.is_storage and not is_device(file)


def _move(source: Path, destination: Path) -> None:
    # A folder that is write-protected cannot be moved.
    if source.is_dir() and not source.is_symlink():
        source.chmod(source.stat().st_mode | stat.S_IWUSR)
    destination.parent.mkdir(parents=True, exist_ok=True)
    remove(destination)
    shutil.move(source, destination)


def _links_in(product: Path) -> Iterator[Path]:
    if product.is_symlink():
        yield product
        return
    for folder, subfolders, files in os.walk(product):
        yield from filter(Path.is_symlink, (Path(folder, name) for name in subfolders + files))
