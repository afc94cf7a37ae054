"""On the node, makes each rule use the programs of its conda environment or its image.

troc has mounted those already. Snakemake would call conda and Apptainer, which a node does not have.
"""

import inspect
import os
import shlex
import sys
from pathlib import Path

from snakemake.common import get_snakemake_searchpaths
from snakemake.deployment import conda, singularity
from snakemake.executors import local

from .evaluated_values import find_member
from .instructions import Instructions


class _MountedEnvironments:
    """Takes the place of Snakemake's class `Conda`."""

    def __init__(self, **_options: object) -> None:
        pass

    def shellcmd(self, environment: str, command: str) -> str:
        scripts = sorted(Path(environment, "etc/conda/activate.d").glob("*.sh"))
        lines = [f'export CONDA_PREFIX={shlex.quote(environment)}; export PATH="$CONDA_PREFIX/bin:$PATH"']
        lines += [f". {shlex.quote(str(script))}" for script in scripts]
        return "; ".join([*lines, command])


def install(instructions: Instructions) -> None:
    # troc has put every environment of a group into PATH, but each rule must find only its own.
    environments = [member.conda_environment for member in instructions.members if member.conda_environment]
    if instructions.has_image and sys.prefix != "/usr":
        environments.append(Path(sys.prefix))
    hidden = {str(environment / "bin") for environment in environments}
    os.environ["PATH"] = ":".join(folder for folder in os.get_exec_path() if folder not in hidden)

    conda.Conda = _MountedEnvironments
    singularity.shellcmd = lambda _image, command, *_args, **_options: command
    singularity.get_snakemake_searchpath_mountpoints = get_snakemake_searchpaths
    run_rule = local.run_wrapper

    def run_rule_in_its_software(*args: object) -> None:
        arguments = inspect.signature(run_rule).bind(*args).arguments
        member = find_member(instructions.members, arguments["job_rule"], arguments["wildcards"])
        if member and member.conda_environment:
            arguments["conda_env"] = str(member.conda_environment)
            arguments["conda_base_path"] = str(member.conda_environment)
        if instructions.has_image:
            arguments["container_img"] = "/"
        run_rule(**arguments)

    local.run_wrapper = run_rule_in_its_software
