"""Carries a job's `input`, `params`, `resources` and variables from the submitter to the node.

Snakemake on the node would work them out again. Their functions may look at files that are not there, such
as a checkpoint's output, and would then fail or give other values.
"""

import pickle
import re
import tempfile
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePath
from types import CodeType, FunctionType
from typing import Any

from snakemake.dag import DAG
from snakemake.exceptions import MissingRuleException
from snakemake.io import AnnotatedString, IOFile
from snakemake.iocontainers import InputFiles, Params, ResourceList
from snakemake.jobs import Job
from snakemake.rules import Rule
from snakemake.workflow import Workflow
from snakemake_interface_common.exceptions import WorkflowError

from .instructions import Member, NamedValues

# How Snakemake prints a value that it cannot know yet.
UNKNOWN = "<TBD>"


def capture(job: Job, group: list[Job], conda_environment: Path | None) -> Member:
    """Describe a job on the submitter. `group` lists the jobs of the same task, including this one."""
    dependencies = job.dag.dependencies[job]
    producers = {str(file): other.rule.name for other in group for file in dependencies.get(other, ())}
    # A storage plugin's local copies have other paths on a node.
    uses_storage = any(file.is_storage for file in [*job.input, *job.output])
    # Params and resources may depend on an input that another member has yet to make. The node works those out.
    is_known = not uses_storage and not producers
    inputs = [(str(file), _simple_flags(file.flags)) for file in job.input]
    return Member(
        rule=job.rule.name,
        wildcards={name: str(value) for name, value in job.wildcards_dict.items()},
        outputs=[str(file) for file in job.output if not file.is_storage],
        inputs=None if uses_storage else NamedValues(inputs, list(job.input._get_names())),
        producers=producers,
        params=_capture_params(job) if is_known else None,
        resources=_capture_resources(job) if is_known else None,
        variables=_capture_variables(job.rule.run_func),
        conda_environment=conda_environment,
    )


def _simple_flags(flags: Mapping[str, object]) -> dict[str, bool]:
    return {name: value for name, value in flags.items() if isinstance(value, bool)}


def _capture_params(job: Job) -> bytes | None:
    values = list(job.params)
    text = repr(values)
    if UNKNOWN in text or str(job.dag.workflow.sourcecache.cache_path) in text:
        return None
    try:
        return pickle.dumps(NamedValues(values, list(job.params._get_names())))
    except Exception:
        # An object that cannot be pickled may raise any error.
        return None


def _capture_resources(job: Job) -> dict[str, Any] | None:
    resources = {name: value for name, value in job.resources.items() if name != "tmpdir"}
    return None if UNKNOWN in map(str, resources.values()) else resources


def _capture_variables(rule_function: FunctionType | None) -> dict[str, Any]:
    """Return the variables with plain data that a rule's code uses, directly or through the Snakefile's functions."""
    if rule_function is None:
        return {}
    namespace = rule_function.__globals__
    names: set[str] = set()
    unread_code = [rule_function.__code__]
    while unread_code:
        for name in set(_names_in(unread_code.pop())) - names:
            names.add(name)
            value = namespace.get(name)
            if isinstance(value, FunctionType) and value.__globals__ is namespace:
                unread_code.append(value.__code__)
    return {name: namespace[name] for name in names & namespace.keys() if _is_plain_data(namespace[name])}


def _names_in(code: CodeType) -> Iterator[str]:
    yield from (name for name in code.co_names if not name.startswith("__"))
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)
        elif isinstance(constant, str):
            # `shell` fills in `{NAME}` from the Snakefile's variables.
            yield from re.findall(r"\{(\w+)", constant)


def _is_plain_data(value: Any) -> bool:
    if type(value) in (dict, OrderedDict):
        return all(map(_is_plain_data, value.items()))
    if type(value) in (list, tuple, set, frozenset):
        return all(map(_is_plain_data, value))
    return value is None or type(value) in (str, bytes, int, float, bool) or isinstance(value, PurePath)


def find_member(members: list[Member], rule: Rule, wildcards: Mapping[str, object]) -> Member | None:
    values = {name: str(value) for name, value in wildcards.items()}
    return next(
        (member for member in members if member.rule == rule.name and member.wildcards == values), None
    )


def restore(workflow: Workflow, members: list[Member]) -> None:
    """On the node, make Snakemake use the submitter's values. Call this once the Snakefile has been read."""
    for member in members:
        rule = workflow.get_rule(member.rule)
        _check_outputs(rule, member)
        if member.variables:
            rule.run_func.__globals__.update(member.variables)
    _plan_only(members)
    _restore_inputs(members)
    _restore_params(members)
    _restore_resources(members)


def _check_outputs(rule: Rule, member: Member) -> None:
    outputs = [str(file) for file in rule.expand_output(member.wildcards)[0] if not file.is_storage]
    if outputs != member.outputs:
        raise WorkflowError(
            f"Rule {rule.name} has the outputs {member.outputs} on the submitter, but {outputs} on the node. "
            "Their names must not depend on the time, on the machine, or on a variable that `envvars:` lacks."
        )


def _plan_only(members: list[Member]) -> None:
    """Let Snakemake plan only the members. It would add a job if a member's rule could make a shipped input."""
    find_makers = DAG.file2jobs

    async def file2jobs(dag: DAG, file: str, **options: object) -> list[Job]:
        jobs = await find_makers(dag, file, **options)
        if makers := [job for job in jobs if find_member(members, job.rule, job.wildcards_dict)]:
            return makers
        raise MissingRuleException(file)

    DAG.file2jobs = file2jobs


def _restore_inputs(members: list[Member]) -> None:
    evaluate = Rule.expand_input

    def expand_input(rule: Rule, wildcards: Mapping[str, object], **options: object) -> object:
        member = find_member(members, rule, wildcards)
        if member is None:
            # Snakemake considers this job as the maker of a shipped input. It is not going to run.
            return InputFiles(), {}, {}, False
        if member.inputs is None:
            return evaluate(rule, wildcards, **options)
        files = InputFiles()
        for path, flags in member.inputs.values:
            flagged = AnnotatedString(path)
            flagged.flags.update(flags)
            files.append(IOFile(flagged, rule=rule))
        files._take_names(member.inputs.names)
        producers = {path: rule.workflow.get_rule(name) for path, name in member.producers.items()}
        return files, {file: file for file in files}, producers, False

    Rule.expand_input = expand_input


def _restore_params(members: list[Member]) -> None:
    evaluate = Rule.expand_params

    def expand_params(
        rule: Rule, wildcards: Mapping[str, object], *args: object, **options: object
    ) -> object:
        member = find_member(members, rule, wildcards)
        if member is None:
            return Params(), Params()
        if member.params is None:
            return evaluate(rule, wildcards, *args, **options)
        captured = pickle.loads(member.params)
        params = Params(toclone=captured.values)
        params._take_names(captured.names)
        return params, params

    Rule.expand_params = expand_params


def _restore_resources(members: list[Member]) -> None:
    evaluate = Rule.expand_resources

    def expand_resources(
        rule: Rule, wildcards: Mapping[str, object], *args: object, **options: object
    ) -> object:
        member = find_member(members, rule, wildcards)
        if member is not None and member.resources is None:
            return evaluate(rule, wildcards, *args, **options)
        # Only `tmpdir` is left to evaluate, because its default depends on the machine.
        declared = rule.resources
        rule.resources = type(declared)({name: declared[name] for name in ("tmpdir",) if name in declared})
        rule.resources["_cores"] = 1
        try:
            tmpdir = evaluate(rule, wildcards, *args, **options).get("tmpdir", tempfile.gettempdir())
        finally:
            rule.resources = declared
        captured = member.resources if member and member.resources else {"_cores": 1}
        return ResourceList(fromdict={**captured, "tmpdir": tmpdir})

    Rule.expand_resources = expand_resources
