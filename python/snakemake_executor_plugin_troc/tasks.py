"""Turns a Snakemake job into a troc task."""

import dataclasses
import glob
import itertools
import os
import pickle
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from snakemake.jobs import AbstractJob, Job
from snakemake.workflow import Workflow
from snakemake_interface_common.exceptions import WorkflowError

from . import evaluated_values, invocation, limits, shell_script
from .instructions import Instructions, Invocation
from .paths import is_device, is_inside, normalized
from .products import Products, as_troc_output
from .settings import ExecutorSettings
from .software import Software, SoftwareStore
from .sources import Sources


@dataclass
class Task:
    command: list[str]
    # The options of `troc add`, without the software.
    options: dict[str, Any]
    software: Software
    products: Products
    # What the task can read of this machine's files.
    visible: set[Path]


def members_of(job: AbstractJob) -> list[Job]:
    """List a group's jobs, each after those that it depends on. Any other job is its own only member."""
    return list(job) if job.is_group() else [job]


class TaskBuilder:
    def __init__(self, workflow: Workflow, software: SoftwareStore, run_folder: Path) -> None:
        self._workflow = workflow
        self._settings: ExecutorSettings = workflow.executor_settings or ExecutorSettings()
        self._software = software
        self._run_folder = run_folder
        self._sources = Sources(workflow, run_folder)
        self._exposed = set(map(normalized, self._settings.use or []))
        self._numbers = itertools.count(1)

    def build(self, job: AbstractJob, most_threads: int | None) -> Task:
        """Describe the job's task. It gets at most `most_threads`, even if a group's members claim more together."""
        members = members_of(job)
        self._refuse_cached_rules(members)
        cpus = max(min(job.threads, most_threads or job.threads), 1)
        products = Products(job, members)
        image = self._software.image_of(members)
        environments = {member: self._software.conda_environment_of(member) for member in members}
        shipped = [
            path for member, path in environments.items() if path and not self._software.is_in_image(member)
        ]
        is_plain = len(members) == 1 and not environments[members[0]] and shell_script.can_run(members[0])
        software = Software(image, tuple(sorted(set(shipped))), has_snakemake=not (image and is_plain))

        sources, copies = self._sources.of_jobs(members)
        outputs = list(products.paths)
        folder = self._run_folder / f"job-{next(self._numbers)}"
        folder.mkdir()
        if software.has_snakemake:
            # Snakemake writes to this folder. Making it an output keeps it writable, even on a node where the task
            # sees the submitter's own folder.
            scripts_folder = Path(".snakemake/scripts").absolute()
            outputs.append(scripts_folder)
            sources.add(self._sources.survey_file)
            instructions = Instructions(
                invocation=self._invocation(job, cpus, products),
                survey_file=self._sources.survey_file,
                downloads=copies,
                members=[
                    evaluated_values.capture(member, members, environments[member]) for member in members
                ],
                has_image=image is not None,
                unwanted_outputs=[*products.unwanted_paths, scripts_folder],
                kept_on_failure=products.kept_on_failure,
            )
            script = _worker_script(instructions, folder)
        else:
            script = shell_script.for_job(members[0], products.kept_on_failure, folder)
        if precommand := self._workflow.remote_execution_settings.precommand:
            script = f"{{ {precommand}\n}} || exit\n{script}"
        # `troc tasks` shows the command, so the script is named after the rule.
        script_file = folder / f"{members[-1].name}.sh"
        script_file.write_bytes(os.fsencode(script))

        read_only, writable = self._inputs(members, products)
        made_here = set(products.paths)
        sources = {source for source in sources if not is_inside(normalized(source), made_here)}
        read_only |= sources - writable
        extra_inputs = [str(Path(pattern).absolute()) for pattern in self._settings.inputs or []]
        variables = dict(self._workflow.spawned_job_args_factory.envvars())
        if software.has_snakemake and self._software.python_path:
            variables.setdefault("PYTHONPATH", ":".join(self._software.python_path))
        options = {
            "inputs": [*sorted(map(str, read_only)), str(folder), *extra_inputs],
            "writable_inputs": sorted(map(str, writable)),
            "outputs": list(map(as_troc_output, outputs)),
            "use": sorted(map(str, self._exposed)),
            "env": variables,
            "cpus": cpus,
            "network": self._settings.network,
            "follow_links": True,
            "keep_failed": True,
            "no_placeholders": True,
            **limits.options(job, members),
        }
        visible = {*map(normalized, read_only | writable), *map(Path, extra_inputs), *self._exposed, *shipped}
        for pattern in extra_inputs:
            visible.update(map(Path, glob.iglob(pattern, recursive=True)))  # noqa: PTH207
        return Task(["sh", str(script_file)], options, software, products, visible)

    def _refuse_cached_rules(self, members: list[Job]) -> None:
        for member in members:
            if (
                self._workflow.workflow_settings.cache is not None
                and member.rule.cache
                and member.rule.cache.output
            ):
                raise WorkflowError(
                    f"Other nodes cannot reach the folder of --cache. Make {member.rule.name} a local rule, "
                    "or leave out --cache."
                )

    def _inputs(self, members: list[Job], products: Products) -> tuple[set[Path], set[Path]]:
        """Return the declared inputs that travel read-only, and those that the task may change."""
        made_here = {file for member in members for file in member.products()}
        files = [file for member in members for file in member.input]
        paths = {Path(file).absolute() for file in files if not file.is_storage and file not in made_here}
        paths = {path for path in paths if not is_device(path)}
        updated = set(filter(Path.exists, products.updated_paths))
        if limits.is_set(members, "troc_writable_inputs"):
            return set(), paths | updated
        return {path for path in paths - updated if not is_inside(normalized(path), self._exposed)}, updated

    def _invocation(self, job: AbstractJob, cpus: int, products: Products) -> Invocation:
        # Members that are joined by a pipe run at once, even if they must share cores for that.
        has_pipe = any(member.pipe_or_service_output for member in members_of(job))
        cores = max(job.threads, cpus) if has_pipe else cpus
        general = invocation.describe(self._workflow)
        arguments = [*general.arguments, "--attempt", str(job.attempt), "--cores", str(cores)]
        if job.is_group():
            arguments += ["--local-groupid", str(job.jobid)]
            # The members must not take more memory at once than the group has asked for.
            if isinstance(memory_mb := job.resources.get("mem_mb"), int) and memory_mb > 0:
                arguments += ["--resources", f"mem_mb={memory_mb}"]
        else:
            arguments.append("--force-use-threads")
        parsed = {**general.parsed_arguments, "unneeded_temp_files": frozenset(products.unneeded_temporaries)}
        return dataclasses.replace(general, arguments=arguments, parsed_arguments=parsed)


def _worker_script(instructions: Instructions, folder: Path) -> str:
    file = folder / "instructions"
    file.write_bytes(pickle.dumps(instructions))
    return shlex.join(["exec", sys.executable, "-P", "-m", f"{__package__}.worker", str(file)]) + "\n"
