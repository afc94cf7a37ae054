//! The provider `slurm`: each node is a Slurm job.
//!
//! A job is found by its name and not by its id, so no job is lost if the manager crashes before `sbatch`
//! answers.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use anyhow::Result;
use tokio::process::Command;

use super::Provider;
use super::error_text::unexpected_output;

/// A node leaves this long before its job's time limit, because Slurm checks time limits only twice a minute.
const TIME_LIMIT_MARGIN_SECONDS: u64 = 60;
/// The states of a job that has ended. In any other state, a job holds a machine or may yet get one.
const ENDED_STATES: [&str; 10] = [
    "BOOT_FAIL",
    "CANCELLED",
    "COMPLETED",
    "DEADLINE",
    "FAILED",
    "NODE_FAIL",
    "OUT_OF_MEMORY",
    "PREEMPTED",
    "REVOKED",
    "TIMEOUT",
];

/// Writes the job's script, which `sbatch` reads from stdin.
///
/// The shell stays alive beside the node, to pass on Slurm's warning (`SIGUSR1`) and to remove the node's
/// home. It need not pass on `SIGTERM`, which Slurm sends to every process.
fn batch_script(provider: &Provider, name: &str, token: &str) -> Result<String> {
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
    Ok(format!(
        r#"#!/bin/sh
home=$(mktemp -d "${{TMPDIR:-/tmp}}/troc.XXXXXX") || exit
trap 'rm -rf "$home"' EXIT
trap : TERM
memory=${{SLURM_MEM_PER_NODE:-$((${{SLURM_MEM_PER_CPU:-0}} * ${{SLURM_CPUS_ON_NODE:-0}}))}}
[ "$memory" -gt 0 ] || memory=
{troc} node --home "$home" ${{memory:+--set=node.memory=${{memory}}MiB}} {arguments} <<'END' &
{token}
END
node=$!
trap 'kill -USR1 $node; (sleep {drain_seconds} && kill -TERM $node) &' USR1
while kill -0 $node 2>/dev/null; do wait $node; done
"#
    ))
}

/// Makes a command for `squeue` or `scancel` that covers all of this user's jobs. Variables such as
/// `SQUEUE_PARTITION` would narrow what it lists or cancels, so they are removed.
fn unfiltered_command(provider: &Provider, program: &str) -> Command {
    let mut command = provider.command(program);
    let variable_prefix = format!("{}_", program.to_uppercase());
    for (name, _) in std::env::vars_os() {
        if name.to_string_lossy().starts_with(&variable_prefix) {
            command.env_remove(name);
        }
    }
    command.arg(format!("--user={}", uzers::get_effective_uid()));
    command
}

pub(super) async fn start(provider: &Provider, name: &str, token: &str) -> Result<()> {
    let config = &provider.config;
    let mut command = provider.command("sbatch");
    // If an option is repeated, the last one counts. So the administrator's options can replace these.
    command.args(["--nodes=1", "--ntasks=1", "--output=/dev/null", "--chdir=/"]);
    command.arg(format!("--cpus-per-task={}", config.terms.slots));
    command.args(&config.sbatch);
    // The options from here on cannot be replaced. A requeued job would be a second node with the same token.
    command.args(["--parsable", "--no-requeue"]).arg(format!("--job-name={name}"));
    command.arg(format!("--signal=B:USR1@{}", config.drain_time.0.as_secs() + TIME_LIMIT_MARGIN_SECONDS));
    let printed = provider.run("sbatch", &mut command, &batch_script(provider, name, token)?).await?;
    // The job's id is on the last line, because a cluster's own wrapper of `sbatch` may print a notice first.
    let id = printed.lines().next_back().and_then(|line| line.split(';').next()).unwrap_or_default();
    if id.trim().parse::<u64>().is_err() {
        return Err(unexpected_output(&printed, "a job's id"));
    }
    Ok(())
}

/// Returns the names of this user's jobs that have not ended.
pub(super) async fn list(provider: &Provider) -> Result<Vec<String>> {
    let mut command = unfiltered_command(provider, "squeue");
    command.args(["--noheader", "--all", "--states=all", "--format=%T %j"]);
    let is_state = |word: &str| word.chars().all(|c| c.is_ascii_uppercase() || c == '_');
    let mut names = Vec::new();
    for line in provider.run("squeue", &mut command, "").await?.lines() {
        let Some((state, name)) = line.split_once(' ').filter(|(state, _)| is_state(state)) else {
            return Err(unexpected_output(line, "a job's state and name"));
        };
        if !ENDED_STATES.contains(&state) {
            names.push(name.to_string());
        }
    }
    Ok(names)
}

pub(super) async fn stop(provider: &Provider, name: &str) -> Result<()> {
    let mut command = unfiltered_command(provider, "scancel");
    command.arg("--quiet").arg(format!("--name={name}"));
    provider.run("scancel", &mut command, "").await?;
    Ok(())
}
