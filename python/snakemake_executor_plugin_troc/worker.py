"""The program that a task runs on its node. It has Snakemake run one job, or one group of jobs.

Usage: python -m snakemake_executor_plugin_troc.worker INSTRUCTIONS_FILE [MEMBER]

With MEMBER, it runs only the member of a group that has this index. Snakemake wants a process of its own for
a member with `run:` or `shadow:`.
"""

import pickle
import shlex
import shutil
import sys
from pathlib import Path

import snakemake.api  # noqa: F401 (Snakemake's other modules can be imported only after this one.)
from snakemake.dag import DAG
from snakemake.executors import local
from snakemake.jobs import Job
from snakemake.workflow import Workflow
from snakemake_interface_executor_plugins.utils import TargetSpec

from . import activation, downloads, evaluated_values, invocation
from .file_questions import Interception
from .instructions import Instructions, Member
from .paths import kept_name, remove


def run_task(instructions_file: Path) -> bool:
    instructions: Instructions = pickle.loads(instructions_file.read_bytes())
    task_folder = Path.cwd()

    def command_for_member(_executor: object, job: Job) -> str:
        member = evaluated_values.find_member(instructions.members, job.rule, job.wildcards_dict)
        index = next(index for index, other in enumerate(instructions.members) if other is member)
        program = f"{__package__}.worker"
        return shlex.join([sys.executable, "-P", "-m", program, str(instructions_file), str(index)])

    local.Executor.format_job_exec = command_for_member
    if not _run_snakemake(instructions, instructions.members):
        for number, path in enumerate(instructions.kept_on_failure):
            if path.is_file():
                shutil.copyfile(path, task_folder / kept_name(number))
        return False
    for path in instructions.unwanted_outputs:
        remove(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    return True


def run_member(instructions_file: Path, index: int) -> bool:
    instructions: Instructions = pickle.loads(instructions_file.read_bytes())
    instructions.invocation.arguments += ["--mode", "subprocess", "--force-use-threads"]
    return _run_snakemake(instructions, [instructions.members[index]])


def _run_snakemake(instructions: Instructions, members: list[Member]) -> bool:
    interception = Interception(pickle.loads(instructions.survey_file.read_bytes()))

    def after_reading(workflow: Workflow) -> None:
        interception.end()
        evaluated_values.restore(workflow, members)

    instructions.invocation.parsed_arguments.update(
        target_jobs=[TargetSpec(member.rule, member.wildcards) for member in members],
        allowed_rules={member.rule for member in members},
    )
    # The submitter write-protects the outputs, once it has moved them.
    DAG.handle_protected = lambda _dag, _job: None
    activation.install(instructions)
    downloads.replay(instructions.downloads)
    interception.replay()
    return invocation.run(instructions.invocation, after_reading)


if __name__ == "__main__":
    file = Path(sys.argv[1])
    succeeded = run_member(file, int(sys.argv[2])) if len(sys.argv) > 2 else run_task(file)
    sys.exit(0 if succeeded else 1)
