//! What the runner is given for a task: its terms, its folder with the inputs in it, and its command.

use std::sync::Arc;

use anyhow::{Context, Result};
use troc_cache::{Loan, Restorer, Store};
use troc_model::internal::{FailureKind, Outcome, Task};
use troc_model::units::Size;
use troc_model::{Content, EntryKind, Input, JobId, Output, TaskNumber, Text};
use troc_runner::internal::{Provisions, SoftwareTrees, has_warm_process, mount_folder, prepare_task};
use troc_runner::{Launch, Terms, Workspace};
use troc_scheduler::internal::RunId;
use troc_scheduler::internal::run::Trust;

use super::staging::{Purpose, Trees};
use super::warm::ProcessKey;
use super::{RunContext, notes, passed_files};

/// The sandbox and the limits of a task. A task that names no amount of memory or disk has no limit on it, except
/// that such a guest may take no more than `lent_memory`.
pub(crate) fn terms(task: &Task, trust: Trust, lent_memory: Size) -> Terms {
    let limit = |bytes: u64| (bytes > 0).then_some(bytes);
    Terms {
        trust: match trust {
            Trust::OwnUser => troc_runner::Trust::OwnUser,
            Trust::Site => troc_runner::Trust::Site,
            Trust::Guest => troc_runner::Trust::Guest,
        },
        network: task.network,
        uses: task.uses.clone(),
        memory: limit(task.needs.memory).or((trust == Trust::Guest).then_some(lent_memory.0)),
        disk: limit(task.needs.disk),
        time: task.time.filter(|_| !task.saves_at_time_limit),
    }
}

/// Blames this node if a task ran out of the memory that the node lends, and not out of an amount that its job
/// named. Another node may then try the task. Any other outcome stays as it is.
pub(super) fn outcome_under(terms: &Terms, task: &Task, outcome: Outcome) -> Outcome {
    match terms.memory.filter(|_| task.needs.memory == 0) {
        Some(lent) if outcome.failure_kind() == Some(FailureKind::OutOfMemory) => Outcome::Unable(format!(
            "it used more than the {} of memory that this node lends, counting its files in /tmp; give --memory \
             so that it goes to a node with enough",
            Size(lent)
        )),
        _ => outcome,
    }
}

/// The task's command, with its own variables and those that troc sets.
pub(super) fn launch(context: &RunContext, task: &Task, run: RunId) -> Launch {
    let mut env = variables(
        task,
        task.job.unwrap_or(run.job),
        run.task,
        run.attempt,
        &context.settings.current().node.name,
    );
    if !task.gpu_units.is_empty() {
        env.push(("CUDA_VISIBLE_DEVICES".into(), context.gpus.visible_devices(&task.gpu_units).into()));
    }
    Launch { argv: task.argv.clone(), env }
}

/// A task's own variables, and those that tell it which run it is.
pub(crate) fn variables(
    task: &Task,
    job: JobId,
    number: TaskNumber,
    attempt: u32,
    node: &str,
) -> Vec<(Text, Text)> {
    let of_troc = [
        ("TROC_JOB", job.to_string()),
        ("TROC_TASK", number.to_string()),
        ("TROC_ATTEMPT", attempt.to_string()),
        ("TROC_NODE", node.into()),
        ("TROC_CPUS", task.needs.cpus.to_string()),
    ];
    let mut env = task.env.clone();
    env.extend(of_troc.map(|(name, value)| (name.into(), value.into())));
    if let Some(checkpoint) = &task.checkpoint {
        env.push(("TROC_CHECKPOINT".into(), checkpoint.path.clone()));
    }
    env
}

/// What a task is given on any node, with the notes on what this node lacks of its inheritance. This blocks.
pub(crate) fn provisions(task: &Task, software: SoftwareTrees) -> (Provisions, Vec<String>) {
    let mut inherited = task.inherited.clone();
    let notes = notes::adapt_to_node(&mut inherited);
    let provisions = Provisions {
        writable_inputs: task.writable_inputs.clone(),
        inherited,
        names_user: true,
        software,
        program_folders: task.software.program_folders.clone(),
        links: task.software.links.clone(),
        hides_exposed_paths: task.is_sealed,
        ..Provisions::default()
    };
    (provisions, notes)
}

pub(crate) fn input_paths(task: &Task) -> Vec<Text> {
    task.inputs.iter().map(|(path, _)| path.clone()).collect()
}

/// The runner treats a task's checkpoint as one more output, after the task's own and its temporaries. The answer of a
/// warm process is not in its folder.
pub(crate) fn outputs(task: &Task) -> Vec<Output> {
    if task.is_warm {
        return Vec::new();
    }
    let checkpoint = task.checkpoint.iter().map(|terms| Output::Path(terms.path.clone()));
    task.outputs.iter().chain(&task.temporaries).cloned().chain(checkpoint).collect()
}

/// The index of a task's checkpoint among its [`outputs`].
pub(crate) fn checkpoint_index(task: &Task) -> usize {
    task.outputs.len() + task.temporaries.len()
}

/// A task's folder. Dropping it removes the folder, and blocks.
pub(super) struct Folder {
    pub(super) workspace: Workspace,
    /// The cached files and trees that the task has mounted. They must stay as they are until the outputs are
    /// read.
    pub(super) loans: Loans,
    /// What this node lacks of the task's inheritance, as notes for its stderr.
    pub(super) notes: Vec<String>,
}

#[derive(Clone, Default)]
pub(super) struct Loans {
    files: Arc<Vec<Loan>>,
    /// The files that were passed to a warm process for its present task.
    passed_files: Arc<Vec<Loan>>,
    /// The unpacked trees, with the job that they are checked for.
    trees: Option<(Trees, JobId)>,
}

impl Loans {
    /// Fails if a mounted input has been damaged, as the task may then have read wrong bytes. This blocks.
    pub(super) fn check(&self) -> Result<()> {
        let files =
            self.files.iter().chain(&*self.passed_files).try_for_each(troc_cache::internal::check_loan);
        let trees = || self.trees.iter().try_for_each(|(trees, job)| trees.check(*job));
        files.and_then(|()| trees()).context("an input changed while it ran")
    }

    fn need_check(&self) -> bool {
        !self.files.is_empty()
            || self.trees.as_ref().is_some_and(|(trees, job)| !trees.are_known_intact(*job))
    }
}

impl Folder {
    /// Makes a task's folder, or takes the folder of a waiting warm process that can run the task. This blocks.
    pub(super) fn prepare(
        context: &RunContext,
        task: &Task,
        run: RunId,
        process_key: Option<&ProcessKey>,
        terms: Terms,
        trees: Trees,
    ) -> Result<Self> {
        let Some(process_key) = process_key else {
            context.warm_processes.make_room_for(task);
            return Self::create(context, task, run.job, terms, trees);
        };
        let mut folder = match context.warm_processes.take(process_key) {
            Some(folder) => folder,
            None => {
                context.warm_processes.make_room_for(task);
                Self::create(context, &process_key.task, run.job, terms, trees)?
            }
        };
        folder.loans.passed_files = Arc::new(passed_files::pass(context, &folder.workspace, task, run)?);
        Ok(folder)
    }

    /// Drops the passed files and the notes of the task that a warm process has answered, so that it can wait.
    pub(super) fn into_waiting(self) -> Self {
        Self { loans: Loans { passed_files: Arc::default(), ..self.loans }, notes: Vec::new(), ..self }
    }

    /// Makes a task's folder, with its inputs and its saved state.
    fn create(context: &RunContext, task: &Task, job: JobId, terms: Terms, trees: Trees) -> Result<Self> {
        let RunContext { runner, store, capacity, gpus, .. } = context;
        let software = SoftwareTrees {
            image: trees.roots(Purpose::Image).next(),
            bundles: trees.roots(Purpose::Software).collect(),
        };
        let (provisions, notes) = provisions(task, software);
        let provisions = Provisions {
            free_disk_floor_bytes: capacity.free_disk_floor_bytes(),
            gpus: gpus.access_to(&task.gpu_units),
            ..provisions
        };
        let workspace = prepare_task(runner, &input_paths(task), &outputs(task), terms, provisions)?;

        let mut to_place = Vec::new();
        for (index, (name, input)) in task.inputs.iter().enumerate() {
            let mount = |root: Text| mount_folder(&workspace, index, root.as_path());
            let mounted = trees.roots(Purpose::Input(index)).next().map(mount).transpose();
            if mounted.with_context(|| format!("cannot place {name}"))? != Some(true) {
                to_place.push((index, name, input));
            }
        }
        let mut restorer = Restorer::new(store);
        let mut make_room_for_small_files = capacity.room_for_copies();
        let copied = to_place.iter().map(|(_, _, input)| *input).chain(task.saved_state());
        make_room_for_small_files(bytes_of_small_files(&mut restorer, copied)?)?;
        let mut make_room = capacity.room_for_copies();
        let mut loans = Vec::new();
        for (index, name, input) in to_place {
            let Some(path) = workspace.input_path(index) else { continue };
            let can_mount = workspace.can_mount(index, matches!(input, Input::Folder { .. }));
            // A file that can be mounted from the cache is not copied.
            let placed = restorer.input_unless(&path, input, |path, blob, stamp| {
                let loan = if can_mount { store.lend(blob, stamp)? } else { None };
                if let Some(loan) = loan
                    && workspace.mount(index, path, loan.path())?
                {
                    loans.push(loan);
                    return Ok(true);
                }
                make_room(blob.size).map(|()| false)
            });
            placed
                .map_err(|error| anyhow::Error::new(error.cause).context(format!("cannot place {name}")))?;
        }
        if let Some(state) = task.saved_state() {
            let placed = restorer.input_unless(
                &workspace.restore_path(checkpoint_index(task)),
                state,
                |_, blob, _| make_room(blob.size).map(|()| false),
            );
            placed.map_err(|error| anyhow::Error::new(error.cause).context("cannot place its checkpoint"))?;
        }
        Ok(Self {
            workspace,
            loans: Loans { files: Arc::new(loans), passed_files: Arc::default(), trees: Some((trees, job)) },
            notes,
        })
    }

    /// Whether a result can be given with no loan to check, and no note to add to its stderr.
    pub(super) fn is_plain(&self) -> bool {
        !self.loans.need_check() && self.notes.is_empty()
    }

    /// Gives the loans to whoever reads the outputs, to drop afterwards. A warm process goes on using its own.
    pub(super) fn take_loans(&mut self) -> Loans {
        if has_warm_process(&self.workspace) { self.loans.clone() } else { std::mem::take(&mut self.loans) }
    }
}

/// The size of the files in input folders that are not whole blobs, and so are always copied.
fn bytes_of_small_files<'a>(
    restorer: &mut Restorer<Store>,
    inputs: impl Iterator<Item = &'a Input>,
) -> Result<u64> {
    let mut bytes: u64 = 0;
    for input in inputs {
        let Input::Folder { tree, .. } = input else { continue };
        for entry in restorer.tree(tree)?.entries() {
            if let EntryKind::File(_, content @ (Content::Inline(_) | Content::Packed { .. })) = &entry.kind {
                bytes = bytes.saturating_add(content.size());
            }
        }
    }
    Ok(bytes)
}
