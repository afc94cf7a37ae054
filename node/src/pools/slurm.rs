//! The provider `slurm`: each node is a Slurm job.
//!
//! A job is found by its name and not by its id, so no job is lost if the manager crashes before `sbatch`
//! answers.

use anyhow::Result;
use tokio::process::Command;
use troc_scheduler::pool::internal::Listed;

use super::Provider;
use super::batch_script::batch_script;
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
/// The states of a job whose script has started, and runs or is ending.
const RUNNING_STATES: [&str; 5] = ["RUNNING", "COMPLETING", "RESIZING", "SIGNALING", "STAGE_OUT"];
/// The variables that are removed for `sbatch`. With the first four, a node would not be one plain job that
/// `squeue` lists. The last two are set if the manager itself runs in a job, and would be mistaken for the memory
/// of the new job.
const VARIABLES_KEPT_FROM_SBATCH: [&str; 6] = [
    "SBATCH_ARRAY_INX",
    "SBATCH_CLUSTERS",
    "SBATCH_CLUSTER_CONSTRAINT",
    "SBATCH_WAIT",
    "SLURM_MEM_PER_CPU",
    "SLURM_MEM_PER_NODE",
];

/// Makes a command for one of Slurm's programs, all of which must address the same cluster. They all heed
/// `SLURM_CLUSTERS`, but `sbatch` picks any of the clusters if that names several.
fn slurm_command(provider: &Provider, program: &str) -> Command {
    const CLUSTERS: &str = "SLURM_CLUSTERS";
    let mut command = provider.command(program);
    if std::env::var(CLUSTERS).is_ok_and(|names| names.contains(',') || names.eq_ignore_ascii_case("all")) {
        command.env_remove(CLUSTERS);
    }
    command
}

/// Makes a command for `squeue` or `scancel` that covers all of this user's jobs. Variables such as
/// `SQUEUE_PARTITION` would narrow what it lists or cancels, so they are removed.
fn unfiltered_command(provider: &Provider, program: &str) -> Command {
    let mut command = slurm_command(provider, program);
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
    let mut command = slurm_command(provider, "sbatch");
    for name in VARIABLES_KEPT_FROM_SBATCH {
        command.env_remove(name);
    }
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

/// Returns this user's jobs that have not ended, by name. `--all` includes those in hidden partitions.
pub(super) async fn list(provider: &Provider) -> Result<Vec<(String, Listed)>> {
    let mut command = unfiltered_command(provider, "squeue");
    command.args(["--noheader", "--all", "--states=all", "--format=%T|%j|%r"]);
    let printed = provider.run("squeue", &mut command, "").await?;
    let is_state = |word: &str| word.chars().all(|c| c.is_ascii_uppercase() || c == '_');
    let mut jobs = Vec::new();
    // With `SLURM_CLUSTERS`, a line that names the cluster may come first.
    for line in printed.lines().filter(|line| !line.starts_with("CLUSTER: ")) {
        let fields: Vec<&str> = line.splitn(3, '|').collect();
        match fields[..] {
            [state, ..] if ENDED_STATES.contains(&state) => {}
            [state, name, reason] if is_state(state) => jobs.push((name.into(), listed(state, reason))),
            _ => return Err(unexpected_output(line, "a job's state, name and reason")),
        }
    }
    Ok(jobs)
}

fn listed(state: &str, reason: &str) -> Listed {
    if RUNNING_STATES.contains(&state) {
        return Listed::Running;
    }
    // A job has no reason while its machine boots, for example.
    let reason = if reason == "None" { state } else { reason };
    Listed::Queued { reason: reason.into() }
}

pub(super) async fn stop(provider: &Provider, name: &str) -> Result<()> {
    let mut command = unfiltered_command(provider, "scancel");
    command.arg("--quiet").arg(format!("--name={name}"));
    provider.run("scancel", &mut command, "").await?;
    Ok(())
}
