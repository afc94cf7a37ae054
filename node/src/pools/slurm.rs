//! Nodes as Slurm jobs. A job is known by its name, so a crash before `sbatch` answers loses nothing.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use anyhow::Result;
use tokio::process::Command;

use super::{Provider, nonsense};

/// Slurm looks at time limits only twice a minute. A node leaves at least so long before its own.
const LEAVING_SECONDS: u64 = 60;
/// In any other state, a job holds a machine or may yet get one.
const ENDED: [&str; 10] = [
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

/// `sbatch` reads this from stdin. The shell stays, to pass on Slurm's warning and to tidy up. It need not
/// pass on SIGTERM, which Slurm sends to every process.
fn script(provider: &Provider, name: &str, token: &str) -> Result<String> {
    let ip: IpAddr = match provider.listen {
        ip if ip.is_loopback() => ip,
        IpAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
        IpAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
    };
    let own = provider.troc.to_string_lossy();
    let troc =
        shlex::try_quote(if provider.config.program.is_empty() { &own } else { &provider.config.program })?;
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

/// Without the variables that would narrow what it lists or cancels.
fn unfiltered(provider: &Provider, program: &str) -> Command {
    let (mut command, prefix) = (provider.command(program), format!("{}_", program.to_uppercase()));
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with(&prefix)) {
        command.env_remove(name);
    }
    command.arg(format!("--user={}", uzers::get_effective_uid()));
    command
}

pub(super) async fn start(provider: &Provider, name: &str, token: &str) -> Result<()> {
    let (config, mut command) = (&provider.config, provider.command("sbatch"));
    command.args(["--nodes=1", "--ntasks=1", "--output=/dev/null", "--chdir=/"]);
    command.arg(format!("--cpus-per-task={}", config.terms.slots)).args(&config.sbatch);
    // The last of an option counts. A job that was queued again would be a second node with one invitation.
    command.args(["--parsable", "--no-requeue"]).arg(format!("--job-name={name}"));
    command.arg(format!("--signal=B:USR1@{}", config.drain_time.0.as_secs() + LEAVING_SECONDS));
    let printed = provider.run("sbatch", &mut command, &script(provider, name, token)?).await?;
    // A site's own wrapper may print a notice first.
    let id = printed.lines().next_back().and_then(|line| line.split(';').next()).unwrap_or_default();
    id.trim().parse::<u64>().map(drop).or_else(|_| nonsense(&printed, "a job's id"))
}

pub(super) async fn list(provider: &Provider) -> Result<Vec<String>> {
    let mut command = unfiltered(provider, "squeue");
    command.args(["--noheader", "--all", "--states=all", "--format=%T %j"]);
    let mut names = Vec::new();
    for line in provider.run("squeue", &mut command, "").await?.lines() {
        let is_state = |word: &str| word.chars().all(|c| c.is_ascii_uppercase() || c == '_');
        match line.split_once(' ').filter(|(state, _)| is_state(state)) {
            Some((state, name)) => names.extend((!ENDED.contains(&state)).then(|| name.to_string())),
            None => return nonsense(line, "a job's state and name"),
        }
    }
    Ok(names)
}

pub(super) async fn stop(provider: &Provider, name: &str) -> Result<()> {
    let mut command = unfiltered(provider, "scancel");
    provider.run("scancel", command.arg("--quiet").arg(format!("--name={name}")), "").await.map(drop)
}
