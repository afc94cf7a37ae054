//! One run on this node: stage its inputs, run it, and keep what it left for its owner.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;
use troc_cache::{Hold, HoldingSink, Loan, PathError, Restorer, Sink, TreeBuilder};
use troc_model::internal::{FailureKind, Outcome, Report, Task};
use troc_model::{Content, Input, Output, Text, Tree};
use troc_runner::{Ended, Launch, Produced, Terms, Workspace};
use troc_scheduler::internal::{Ending, Event, Peer, RunControl, RunId};
use troc_transfer::FetchError;

use super::RunContext;
use super::steering::Offers;
use crate::blocking::blocking;
use crate::services::live_logs::LogFiles;
use crate::services::share_ids;

/// How the scheduler's actions reach a run.
pub(super) struct Signals {
    pub(super) started: oneshot::Receiver<()>,
    pub(super) cues: mpsc::UnboundedReceiver<RunControl>,
    pub(super) discarded: CancellationToken,
}

enum End {
    Own(Box<Left>),
    /// It was asked to end, and has left this state.
    Vacated(Option<Input>),
}

/// What a run leaves.
struct Left {
    ending: Ending,
    hold: Hold,
    /// Still to be removed, which the next task need not wait for.
    folder: Option<Workspace>,
}

fn stopped() -> anyhow::Error {
    anyhow!("it was stopped")
}

impl RunContext {
    /// Stages a run at once, and runs it when `started` says that it has its slot.
    pub(super) async fn execute(
        self: Arc<Self>,
        owner: Peer,
        run: RunId,
        task: Task,
        terms: Terms,
        Signals { started, cues, discarded }: Signals,
    ) {
        let offers = Offers::new(owner.node, run);
        let ran = async {
            let staged = discarded.run_until_cancelled(self.stage(owner, run, &task, &terms));
            let _pins = staged.await.ok_or_else(stopped)??;
            started.await.map_err(|_| stopped())?;
            self.run(&offers, task, terms, cues, &discarded).await
        };
        let left = match ran.await {
            Ok(End::Own(left)) => Ok(*left),
            Ok(End::Vacated(state)) => {
                tracing::info!(job = %run.job, task = run.task, saved = state.is_some(), "handing a task back");
                self.scheduler.tell(Event::RunTerminated(owner.node, run, state)).await;
                return discarded.cancelled().await;
            }
            Err(error) => Err(error),
        };
        let Left { ending, hold, folder } = left.unwrap_or_else(|error| {
            let report = Report::bare(Outcome::Unable(format!("{error:#}")));
            let lacked_source = matches!(error.downcast_ref(), Some(FetchError::Unavailable(..)));
            Left {
                ending: Ending { fingerprint: report.fingerprint(None), report, lacked_source },
                hold: self.store.hold([]),
                folder: None,
            }
        });
        let outcome = &ending.report.outcome;
        tracing::debug!(job = %run.job, task = run.task, %outcome, "a run ended");
        if !discarded.is_cancelled() {
            self.run_counts.count(outcome.is_success());
        }
        if !outcome.is_success() && !discarded.is_cancelled() {
            if outcome.blames_node() {
                tracing::warn!(job = %run.job, task = run.task, %outcome, "cannot run a task");
            }
            // The disk may be to blame.
            self.capacity.report().await;
        }
        let blobs = hold.blobs().iter().map(|&blob| (blob, 1)).collect();
        let share = self.transfers.share(share_ids::of_result(owner.node, run), blobs);
        share.set_reader(owner.node, true);
        self.scheduler.tell(Event::RunEnded(owner.node, run, ending)).await;
        _ = tokio::task::spawn_blocking(|| drop(folder)).await;
        discarded.cancelled().await;
    }

    async fn run(
        self: &Arc<Self>,
        offers: &Offers,
        task: Task,
        terms: Terms,
        cues: mpsc::UnboundedReceiver<RunControl>,
        discarded: &CancellationToken,
    ) -> Result<End> {
        let Offers { owner, run, .. } = *offers;
        let own = [
            ("TROC_JOB", run.job.to_string()),
            ("TROC_TASK", run.task.to_string()),
            ("TROC_ATTEMPT", run.attempt.to_string()),
            ("TROC_NODE", self.settings.current().node.name.clone()),
            ("TROC_CPUS", task.needs.cpus.to_string()),
        ];
        let own = own.map(|(name, value)| (name.into(), value.into()));
        let checkpoint = task.checkpoint.iter().map(|terms| ("TROC_CHECKPOINT".into(), terms.path.clone()));
        let env = task.env.iter().cloned().chain(own).chain(checkpoint).collect();
        let (launch, outputs) = (Launch { argv: task.argv.clone(), env }, task.outputs.len());

        let context = self.clone();
        let (workspace, loans) = blocking(move || context.lay_out(&task, terms)).await?;
        let watched = self.live_logs.expose(
            owner,
            run,
            LogFiles { stdout: workspace.stdout_path(), stderr: workspace.stderr_path() },
        );
        // A task's checkpoint comes after its outputs.
        let steered = discarded.run_until_cancelled(self.steer(&workspace, outputs, offers, cues));
        let ended = workspace.run(launch, async { _ = steered.await }).await;
        drop(watched);
        let (mut hold, is_wanted) = (self.store.hold([]), !discarded.is_cancelled());
        let (context, offers) = (self.clone(), offers.clone());
        blocking(move || {
            if ended.was_terminated && is_wanted {
                return Ok(End::Vacated(context.offer(workspace.save(outputs), &offers)));
            }
            let ending =
                is_wanted.then(|| gather(&workspace, ended, outputs, &mut hold)).ok_or_else(stopped)?;
            drop(loans);
            let ending = ending.context("cannot store what it left")?;
            // A task that filled the disk itself must not make the node seem to blame.
            let folder = Some(workspace).filter(|_| ending.report.outcome.is_success());
            Ok(End::Own(Left { ending, hold, folder }.into()))
        })
        .await
    }

    fn lay_out(&self, task: &Task, terms: Terms) -> Result<(Workspace, Vec<Loan>)> {
        let paths: Vec<Text> = task.inputs.iter().map(|(path, _)| path.clone()).collect();
        let checkpoint = task.checkpoint.iter().map(|terms| Output::Path(terms.path.clone()));
        let written: Vec<Output> = task.outputs.iter().cloned().chain(checkpoint).collect();
        let workspace = self.runner.prepare(&paths, &written, terms)?;
        let (mut restorer, mut loans) = (Restorer::new(&self.store), Vec::new());
        for (index, (typed, input)) in task.inputs.iter().enumerate() {
            let Some(path) = workspace.input_path(index) else { continue };
            let can_mount = workspace.can_mount(index, matches!(input, Input::Folder { .. }));
            let placed = restorer.input_unless(&path, input, |path, blob, stamp| {
                let loan = if can_mount { self.store.lend(blob, stamp)? } else { None };
                let Some(loan) = loan else { return Ok(false) };
                let is_mounted = workspace.mount(index, path, loan.path())?;
                loans.extend(is_mounted.then_some(loan));
                Ok(is_mounted)
            });
            placed.map_err(|error| anyhow!("cannot place {typed}: {}", error.cause))?;
        }
        if let Some(state) = task.saved_state() {
            let placed = restorer.input(&workspace.restore_path(task.outputs.len()), state);
            placed.map_err(|error| anyhow!("cannot place its checkpoint: {}", error.cause))?;
        }
        Ok((workspace, loans))
    }
}

/// A task that failed returns its logs but no outputs, as those may be half written.
fn gather(workspace: &Workspace, ended: Ended, outputs: usize, hold: &mut Hold) -> Result<Ending> {
    let mut sink = HoldingSink(hold);
    let mut report = Report {
        outcome: ended.outcome.into(),
        elapsed_ms: ended.elapsed.as_millis() as u64,
        stdout: sink.put_content(File::open(workspace.stdout_path())?)?,
        stderr: sink.put_content(File::open(workspace.stderr_path())?)?,
        outputs: None,
    };
    let mut tree = None;
    if report.outcome.is_success() && outputs > 0 {
        let produced: Result<Vec<_>, _> = (0..outputs).map(|index| workspace.output(index)).collect();
        match produced.map(|produced| pack(&produced, workspace, &mut sink)) {
            Ok(Ok((packed, encoded))) => (tree, report.outputs) = (Some(packed), Some(encoded)),
            Ok(Err(error)) if error.cause.kind() == std::io::ErrorKind::StorageFull => {
                return Err(error.cause.into());
            }
            Ok(Err(PathError { path, cause })) => {
                let name = path.file_name().unwrap_or_default().display();
                report.outcome = Outcome::failed(
                    FailureKind::UnusableOutput,
                    format!("cannot bring back {name}: {cause}"),
                );
            }
            Err(error) => report.outcome = Outcome::failed(FailureKind::Other, error.to_string()),
        }
    }
    Ok(Ending { fingerprint: report.fingerprint(tree.as_ref()), report, lacked_source: false })
}

/// Makes the tree that [`troc_model::Output`] describes.
fn pack(
    produced: &[Produced],
    workspace: &Workspace,
    sink: &mut HoldingSink,
) -> Result<(Tree, Content), PathError> {
    let stdout = workspace.stdout_path();
    let root = stdout.parent().unwrap_or(&stdout);
    let mut tree = TreeBuilder::new(sink);
    tree.add_empty(Path::new(""), root)?;
    for (index, produced) in produced.iter().enumerate() {
        let top = PathBuf::from(index.to_string());
        match produced {
            Produced::Path(path) => tree.add(&top, path)?,
            Produced::Matches { base, names } => {
                let parents = names.iter().flat_map(|name| name.ancestors().skip(1));
                for folder in parents.collect::<std::collections::BTreeSet<_>>() {
                    let name: PathBuf = top.components().chain(folder.components()).collect();
                    tree.add_empty(&name, &base.join(folder))?;
                }
                names.iter().try_for_each(|name| tree.add(&top.join(name), &base.join(name)))?;
            }
        }
    }
    let at = PathError::at(Path::new("its outputs"));
    let (tree, encoded) = tree.finish().map_err(&at)?;
    Ok((tree, sink.put_content(std::io::Cursor::new(encoded)).map_err(at)?))
}
