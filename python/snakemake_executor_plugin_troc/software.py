"""Builds each rule's conda environment on the submitter, and packs it or the rule's image for the nodes."""

import os
import threading
from dataclasses import dataclass
from pathlib import Path

from snakemake.deployment import containerize
from snakemake.deployment.conda import Conda
from snakemake.jobs import Job
from snakemake.settings.types import DeploymentMethod
from snakemake.sourcecache import LocalSourceFile
from snakemake.workflow import Workflow
from snakemake_interface_common.exceptions import WorkflowError
from snakemake_interface_executor_plugins.logging import LoggerExecutorInterface
from troc import _batches
from troc._environment import own_software

from .paths import normalized


@dataclass(frozen=True)
class Software:
    """What travels with a task, besides its files."""

    image: str | None
    conda_environments: tuple[Path, ...]
    has_snakemake: bool


class SoftwareStore:
    def __init__(self, workflow: Workflow, for_every_job: list[str]) -> None:
        self._workflow = workflow
        self._for_every_job = for_every_job
        self._methods = workflow.deployment_settings.deployment_method
        # Snakemake, this package or the workflow's modules may be importable only because of these folders.
        entries = [entry for entry in os.environ.get("PYTHONPATH", "").split(":") if entry]
        folders = [normalized(Path(workflow.workdir_init, entry)) for entry in entries]
        self.python_path = [str(folder) for folder in folders if folder.exists()]
        self._environments: dict[tuple[object, bool], Path] = {}
        self._packed: dict[Software, _batches.Batch] = {}
        self._packing = threading.Lock()

    def set_up_local_jobs(self) -> None:
        """Without a shared file system, Snakemake leaves even the software of local jobs to the executor."""
        dag = self._workflow.dag

        def pull_images_of_local_jobs() -> None:
            for job in dag.needrun_jobs():
                if job.is_local and not job.is_norun and job.container_img:
                    job.container_img.pull()

        # After a checkpoint, Snakemake would pull every job's image, for which it needs Apptainer.
        dag.pull_container_imgs = pull_images_of_local_jobs
        pull_images_of_local_jobs()
        if DeploymentMethod.CONDA in self._methods:
            dag.create_conda_envs()

    def warn_of_changed_environments(self, logger: LoggerExecutorInterface) -> None:
        """Without a shared file system, Snakemake does not rerun a job whose environment has changed."""
        if DeploymentMethod.CONDA not in self._methods:
            return
        dag = self._workflow.dag
        rules = {job.rule.name for job in dag.jobs if not dag.needrun(job) and _has_newer_environment(job)}
        for rule in sorted(rules):
            logger.warning(
                f"The conda environment of rule {rule} is newer than the rule's outputs. "
                f"To make them again, give --forcerun {rule}."
            )

    def image_of(self, members: list[Job]) -> str | None:
        if DeploymentMethod.ENV_MODULES in self._methods and any(member.env_modules for member in members):
            raise WorkflowError("Environment modules cannot travel to other nodes. Use conda: or container:.")
        if DeploymentMethod.APPTAINER not in self._methods:
            return None
        images = {member.container_img_url or None for member in members}
        if len(images) > 1:
            raise WorkflowError(
                "The rules of a group run in one troc task, so they need the same container. These have "
                + ", ".join(sorted(str(image or "none") for image in images))
                + "."
            )
        image = images.pop()
        return image and str(image).removeprefix("file://")

    def conda_environment_of(self, job: Job) -> Path | None:
        """Return the environment's folder. Build the environment if it does not exist yet."""
        if DeploymentMethod.CONDA not in self._methods or not job.conda_env_spec:
            return None
        key = (job.conda_env_spec, self.is_in_image(job))
        if key not in self._environments:
            self._environments[key] = self._find_or_build(job)
        return self._environments[key]

    def is_in_image(self, job: Job) -> bool:
        """True if the job's image holds its conda environment, as `containerized:` says."""
        return DeploymentMethod.APPTAINER in self._methods and bool(job.is_containerized)

    def _find_or_build(self, job: Job) -> Path:
        cleanup = self._workflow.deployment_settings.conda_cleanup_pkgs
        environment = job.conda_env_spec.get_conda_env(self._workflow, cleanup=cleanup)
        if self.is_in_image(job):
            return Path(containerize.CONDA_ENV_PATH, environment.content_hash)
        if environment.name:
            return _named_environment(environment.name)
        return normalized(environment.dir or environment.create())

    def add_to(self, batch: _batches.Batch, software: Software) -> _batches.Batch:
        """Return the batch with the software. Each combination is packed once, because that takes a while."""
        with self._packing:
            if software not in self._packed:
                self._packed[software] = self._pack(software)
        return _batches.with_software(batch, self._packed[software])

    def _pack(self, software: Software) -> _batches.Batch:
        names = [*map(str, software.conda_environments), *self._for_every_job]
        options: dict[str, object] = {"image": software.image}
        if software.has_snakemake:
            names += own_software()
            options["python_sources"] = self.python_path
        return _batches.pack(["true"], {**options, "software": list(dict.fromkeys(names))})


def _named_environment(name: str) -> Path:
    info = Conda().info
    candidates = (
        [Path(info["root_prefix"])] if name == "base" else [Path(top, name) for top in info["envs_dirs"]]
    )
    for folder in candidates:
        if (folder / "conda-meta").is_dir():
            return folder
    raise WorkflowError(
        f"There is no conda environment named {name}. `conda env list` shows those that exist."
    )


def _has_newer_environment(job: Job) -> bool:
    specification = job.conda_env_spec
    if job.is_local or not specification or not specification.is_file:
        return False
    if not isinstance(specification.file, LocalSourceFile):
        return False
    file = Path(specification.file.get_path_or_uri(secret_free=True))
    outputs = [Path(output) for output in job.output if Path(output).exists()]
    return file.exists() and any(output.lstat().st_mtime < file.stat().st_mtime for output in outputs)
