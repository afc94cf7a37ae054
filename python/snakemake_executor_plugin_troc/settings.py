"""What the executor tells Snakemake about itself, and the `--troc-*` options that it adds."""

from dataclasses import dataclass, field
from typing import Any, Optional

from snakemake_interface_executor_plugins.settings import CommonSettings, ExecutorSettingsBase

common_settings = CommonSettings(
    non_local_exec=True,
    implies_no_shared_fs=True,
    can_transfer_local_files=True,
    job_deploy_sources=False,
    auto_deploy_default_storage_provider=False,
    pass_envvar_declarations_to_cmd=False,
)


def _list_option(metavar: str, help_text: str) -> dict[str, Any]:
    return {"help": help_text, "metavar": metavar, "nargs": "+", "parse_func": list, "unparse_func": list}


# Snakemake makes the options from these annotations, and understands `Optional[X]` but not `X | None`.
@dataclass
class ExecutorSettings(ExecutorSettingsBase):  # type: ignore[misc]
    name: Optional[str] = field(  # noqa: UP045
        default=None, metadata={"help": "A name for the troc job, for commands such as `troc status`."}
    )
    grid: Optional[str] = field(  # noqa: UP045
        default=None, metadata={"help": "Run jobs only in this grid. Default: every private grid."}
    )
    site_only: bool = field(default=False, metadata={"help": "Run jobs only on the nodes of your own site."})
    priority: int = field(
        default=0, metadata={"help": "Among your site's troc jobs, a higher priority is served first."}
    )
    network: bool = field(
        default=False, metadata={"help": "Give every job the network. Only nodes that allow that are used."}
    )
    software: Optional[list[str]] = field(  # noqa: UP045
        default=None,
        metadata=_list_option("X", "Programs or environments that travel with every job, as for `troc run`."),
    )
    inputs: Optional[list[str]] = field(  # noqa: UP045
        default=None, metadata=_list_option("PATH", "Files, folders or globs that travel with every job.")
    )
    use: Optional[list[str]] = field(  # noqa: UP045
        default=None,
        metadata=_list_option("PATH", "Folders that the nodes expose. Inputs in them are not copied."),
    )
