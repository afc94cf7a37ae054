//! What the runner is given for a task: its terms, its folder with the inputs in it, and its command.

use anyhow::Result;
use troc_cache::{Loan, Restorer, Store};
use troc_model::internal::Task;
use troc_model::{Input, Output, Text};
use troc_runner::internal::{Provisions, prepare_task};
use troc_runner::{Launch, Runner, Terms, Workspace};
use troc_scheduler::internal::RunId;
use troc_scheduler::internal::run::Trust;

use crate::locales;

pub(super) fn terms(task: &Task, trust: Trust) -> Terms {
    // A task that names no amount has no limit of its own.
    let limit = |bytes: u64| (bytes > 0).then_some(bytes);
    Terms {
        trust: match trust {
            Trust::OwnUser => troc_runner::Trust::OwnUser,
            Trust::Site => troc_runner::Trust::Site,
            Trust::Guest => troc_runner::Trust::Guest,
        },
        network: task.network,
        uses: task.uses.clone(),
        memory: limit(task.needs.memory),
        disk: limit(task.needs.disk),
        time: task.time,
    }
}

/// The task's command, with its own variables and those that troc sets.
pub(super) fn launch(task: &Task, run: RunId, node_name: &str) -> Launch {
    let of_troc = [
        ("TROC_JOB", run.job.to_string()),
        ("TROC_TASK", run.task.to_string()),
        ("TROC_ATTEMPT", run.attempt.to_string()),
        ("TROC_NODE", node_name.to_owned()),
        ("TROC_CPUS", task.needs.cpus.to_string()),
    ];
    let mut env = task.env.clone();
    env.extend(of_troc.map(|(name, value)| (name.into(), value.into())));
    if let Some(checkpoint) = &task.checkpoint {
        env.push(("TROC_CHECKPOINT".into(), checkpoint.path.clone()));
    }
    Launch { argv: task.argv.clone(), env }
}

/// The runner treats a task's checkpoint as one more output, after the task's own.
pub(super) fn checkpoint_index(task: &Task) -> usize {
    task.outputs.len()
}

/// A task's folder. Dropping it removes the folder, and blocks.
pub(super) struct Folder {
    pub(super) workspace: Workspace,
    /// The cached files that are mounted in the folder. They must stay as they are until the outputs are
    /// read.
    loans: Vec<Loan>,
}

impl Folder {
    /// Makes a task's folder, with its inputs and its saved state. This blocks.
    pub(super) fn prepare(runner: &Runner, store: &Store, task: &Task, terms: Terms) -> Result<Self> {
        let input_paths: Vec<Text> = task.inputs.iter().map(|(path, _)| path.clone()).collect();
        let checkpoint = task.checkpoint.iter().map(|terms| Output::Path(terms.path.clone()));
        let outputs: Vec<Output> = task.outputs.iter().cloned().chain(checkpoint).collect();
        let mut inherited = task.inherited.clone();
        locales::replace_missing(&mut inherited);
        let provisions = Provisions { writable_inputs: task.writable_inputs.clone(), inherited };
        let workspace = prepare_task(runner, &input_paths, &outputs, terms, provisions)?;
        let mut restorer = Restorer::new(store);
        let mut loans = Vec::new();
        for (index, (name, input)) in task.inputs.iter().enumerate() {
            let Some(path) = workspace.input_path(index) else { continue };
            let can_mount = workspace.can_mount(index, matches!(input, Input::Folder { .. }));
            // A file that can be mounted from the cache is not copied.
            let placed = restorer.input_unless(&path, input, |path, blob, stamp| {
                let loan = if can_mount { store.lend(blob, stamp)? } else { None };
                let Some(loan) = loan else { return Ok(false) };
                let is_mounted = workspace.mount(index, path, loan.path())?;
                if is_mounted {
                    loans.push(loan);
                }
                Ok(is_mounted)
            });
            placed
                .map_err(|error| anyhow::Error::new(error.cause).context(format!("cannot place {name}")))?;
        }
        if let Some(state) = task.saved_state() {
            let placed = restorer.input(&workspace.restore_path(checkpoint_index(task)), state);
            placed.map_err(|error| anyhow::Error::new(error.cause).context("cannot place its checkpoint"))?;
        }
        Ok(Self { workspace, loans })
    }

    /// Takes the loans, for whoever reads the outputs to drop afterwards.
    pub(super) fn take_loans(&mut self) -> Vec<Loan> {
        std::mem::take(&mut self.loans)
    }
}
