"""Turns a job's resources into troc's options."""

from typing import Any

from snakemake.jobs import AbstractJob, Job
from snakemake.resources import Resources
from snakemake_interface_common.exceptions import WorkflowError

from .evaluated_values import UNKNOWN

# A rule's figures are for its own command. Snakemake runs in the same task, and needs this much besides.
_EXTRA_MEMORY_MB = 300
_EXTRA_DISK_MB = 100
_EXTRA_SECONDS = 30

RESOURCES_BY_OPTION = {"--memory": "mem_mb", "--disk": "disk_mb", "--time": "runtime"}
_GPU_RESOURCES = ("gpu", "gpus", "nvidia_gpu")


def options(job: AbstractJob, members: list[Job]) -> dict[str, Any]:
    result: dict[str, Any] = {}
    if memory_mb := _declared_limit(job, members, "mem_mb"):
        result["memory"] = f"{memory_mb + _EXTRA_MEMORY_MB}MB"
    if disk_mb := _declared_limit(job, members, "disk_mb"):
        result["disk"] = f"{disk_mb + _EXTRA_DISK_MB}MB"
    # On a small node, the members of a group may have to run one after another.
    if all(minutes := [_number(member, "runtime") for member in members]):
        result["time"] = f"{sum(minutes) * 60 + _EXTRA_SECONDS * len(members)}s"
    if gpus := max(_number(job, name) for name in _GPU_RESOURCES):
        result["gpus"] = gpus
    if is_set(members, "troc_network"):
        result["network"] = True
    if requirements := _texts(members, "troc_require"):
        result["require"] = requirements
    if counted := [item for text in _texts(members, "troc_resources") for item in text.split(",")]:
        result["resources"] = dict(map(_parse_count, counted))
    return result


def is_set(members: list[Job], name: str) -> bool:
    """True if any member switches this resource on."""
    return any(_number(member, name) for member in members)


def _declared_limit(job: AbstractJob, members: list[Job], name: str) -> int:
    """Return the job's limit, or 0 if any member has not declared one. A group's sum would then be too low."""
    if all(_number(member, name) and not _is_snakemakes_guess(member, name) for member in members):
        return _number(job, name)
    return 0


def _is_snakemakes_guess(job: Job, name: str) -> bool:
    """True for the memory and disk that Snakemake guesses from the inputs' sizes. Those are not limits."""
    workflow = job.dag.workflow
    guesses, defaults = Resources.default("full"), workflow.resource_settings._parsed_default_resources
    if name not in guesses or name not in defaults or job.rule.resources[name] != defaults[name]:
        return False
    # Snakemake adds its guesses to `--default-resources`, where nothing but their values tells them apart.
    arguments = {"input": job.input, "attempt": job.attempt, "threads": job.threads, "rulename": job.name}
    guess, _ = job.rule.apply_input_function(
        guesses[name].evaluate, job.wildcards_dict, async_run=workflow.async_run, **arguments
    )
    return bool(guess.value == job.resources.get(name))


def _number(job: AbstractJob, name: str) -> int:
    value = job.resources.get(name)
    if value is None or str(value) == UNKNOWN:
        return 0
    if isinstance(value, bool) or str(value).isdecimal():
        return int(value)
    raise WorkflowError(f"The resource {name} must be a whole number that is not negative, but is {value!r}.")


def _texts(members: list[Job], name: str) -> list[str]:
    return sorted({str(member.resources.get(name)) for member in members if member.resources.get(name)})


def _parse_count(item: str) -> tuple[str, int]:
    name, _, count = item.strip().partition("=")
    if not count.isdecimal():
        raise WorkflowError(
            f"The resource troc_resources must look like 'matlab=1,dongle=2', but has {item!r}."
        )
    return name, int(count)
