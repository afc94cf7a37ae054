"""Runs a plain `shell:` rule in its container without Snakemake.

Snakemake's Python needs a recent glibc, which many images lack, such as those made from Alpine or BusyBox.
"""

import shlex
from pathlib import Path

from snakemake.io import is_flagged
from snakemake.jobs import Job
from snakemake.shell import shell

from .evaluated_values import UNKNOWN
from .paths import kept_name


def can_run(job: Job) -> bool:
    """True if the job needs nothing of Snakemake while it runs."""
    uses_storage = any(file.is_storage for file in [*job.input, *job.products()])
    return bool(job.rule.shellcmd) and not (job.benchmark or job.is_shadow or uses_storage)


def for_job(job: Job, kept_on_failure: list[Path], folder: Path) -> str:
    """Return a script for `sh` that does what `worker` would do. The rule's command goes into `folder`."""
    chosen_shell = job.resources.get("shell_exec")
    program = chosen_shell or Path(shell.get_executable() or "sh").name
    # The submitter cannot know `resources.tmpdir`, so Snakemake has put `UNKNOWN` in its place.
    command = job.shellcmd.replace(UNKNOWN, "/tmp")
    command_file = folder / "command"
    command_file.write_text(f"{shell._get_process_prefix(program)} {command} {shell._process_suffix}\n")

    lines = ["task_folder=$PWD", f"program={shlex.quote(program)}"]
    if not chosen_shell:
        lines.append('command -v "$program" >/dev/null || program=sh')
    lines.append(f"mkdir -p {_quote(Path.cwd())} && cd {_quote(Path.cwd())} || exit")
    for product in job.products():
        lines.append(f"mkdir -p {_quote(Path(product).parent)} || exit")
    lines += [f'"$program" {_quote(command_file)}', "status=$?", 'if [ "$status" != 0 ]; then']
    for number, path in enumerate(kept_on_failure):
        lines.append(f'[ -f {_quote(path)} ] && cp {_quote(path)} "$task_folder/{kept_name(number)}"')
    lines += ['exit "$status"', "fi"]
    for product in [*job.log, *(output for output in job.output if is_flagged(output, "touch"))]:
        lines.append(f"[ -e {_quote(product)} ] || : >{_quote(product)}")
    return "\n".join(lines) + "\n"


def _quote(path: str | Path) -> str:
    return shlex.quote(str(Path(path).absolute()))
