//! The script of a Slurm job, which runs one node.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use anyhow::Result;

use super::Provider;
use crate::cgroup_limits::{MAX_MEMORY_KEPT, MEMORY_PARTS};

/// Writes the script, which `sbatch` reads from stdin.
///
/// The shell stays alive beside the node, to pass on signals and to remove the node's home. Slurm sends its
/// warning (`SIGUSR1`) to the shell alone. It sends `SIGTERM` either to the shell alone or to every process,
/// depending on its `ProctrackType`. So the node may get that signal twice.
///
/// The job's memory comes from Slurm's variables, because not every cluster enforces it with a cgroup.
pub(super) fn batch_script(provider: &Provider, name: &str, token: &str) -> Result<String> {
    let ip: IpAddr = match provider.listen {
        ip if ip.is_loopback() => ip,
        IpAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
        IpAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
    };
    let manager_program = provider.troc.to_string_lossy();
    let program =
        if provider.config.program.is_empty() { &*manager_program } else { &provider.config.program };
    let troc = shlex::try_quote(program)?;
    let arguments = shlex::try_join(provider.node_arguments(name, ip).iter().map(String::as_str))?;
    let drain_seconds = provider.config.drain_time.0.as_secs();
    let max_kept_mib = MAX_MEMORY_KEPT.0 >> 20;
    Ok(format!(
        r#"#!/bin/sh
node= home= is_stopping=
stop_node() {{
    trap : TERM HUP INT USR1
    is_stopping=yes
    [ -z "$node" ] || kill -TERM "$node"
}}
clean_up() {{
    trap '' TERM HUP INT USR1
    [ -z "$home" ] || {{ chmod -R u+rwX "$home"; rm -rf "$home"; }}
}}
trap stop_node TERM HUP INT USR1
trap clean_up EXIT
home=$(mktemp -d "${{TMPDIR:-/tmp}}/troc.XXXXXX") || exit

memory=${{SLURM_MEM_PER_NODE:-$((${{SLURM_MEM_PER_CPU:-0}} * ${{SLURM_CPUS_ON_NODE:-0}}))}}
kept=$((memory / {MEMORY_PARTS}))
memory=$((memory - (kept < {max_kept_mib} ? kept : {max_kept_mib})))
[ "$memory" -gt 0 ] || memory=

{troc} node --home "$home" ${{memory:+--set=node.memory=${{memory}}MiB}} {arguments} <<'END' &
{token}
END
node=$!
trap 'kill -USR1 "$node"; (sleep {drain_seconds} && kill -TERM "$node") &' USR1
[ -z "$is_stopping" ] || stop_node
# A signal ends the wait, though the node still runs.
while kill -0 "$node" 2>/dev/null; do wait "$node"; done
"#
    ))
}
