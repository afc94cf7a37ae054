"""What the submitter tells the programs `survey` and `worker`. It travels as a pickle."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass
class Invocation:
    """How to start Snakemake, so that it reads the workflow as it did on the submitter."""

    start_folder: Path
    arguments: list[str]
    # Values that replace those parsed from the arguments. Snakemake's command line would mangle them.
    parsed_arguments: dict[str, Any]


@dataclass
class Survey:
    """The files, answers and downloads that the Snakefiles need while they are read, as found on the submitter."""

    read_files: set[Path] = field(default_factory=set)
    # The answers to questions such as `os.listdir("data")`, by question, in the order of asking.
    answers: dict[str, list[Any]] = field(default_factory=dict)
    existing_folders: set[Path] = field(default_factory=set)
    # The local copy of each source that is given by a URL, such as a module on GitHub.
    downloads: dict[str, Path] = field(default_factory=dict)


@dataclass
class NamedValues:
    """A job's `input` or `params`."""

    values: list[Any]
    # Each name with the index of its value, or with the start and end of its values.
    names: list[tuple[str, tuple[int, int | None]]]


@dataclass
class Member:
    """One job of one rule. A group has several members, and any other job has one.

    A field is `None` if only the node can work it out.
    """

    rule: str
    wildcards: dict[str, str]
    outputs: list[str]
    # Each value is a path and its flags.
    inputs: NamedValues | None
    # For each input that another member makes, the name of that member's rule.
    producers: dict[str, str]
    # Pickled `NamedValues`. They may hold classes that exist only once the Snakefile has been read.
    params: bytes | None
    resources: dict[str, Any] | None
    # The Snakefile's variables that the rule's code uses.
    variables: dict[str, Any]
    conda_environment: Path | None


@dataclass
class Instructions:
    """All that `worker` needs to run a job or a group."""

    invocation: Invocation
    survey_file: Path
    downloads: dict[str, Path]
    members: list[Member]
    has_image: bool
    # Outputs of the task that the submitter does not want. The worker leaves an empty file at each.
    unwanted_outputs: list[Path]
    # The files to return if the job fails. The worker copies each into the task's own folder, as `kept_name`.
    kept_on_failure: list[Path]
