//! The inputs that a warm process gets as open files.

use anyhow::{Context, Result, bail};
use troc_cache::{Loan, Restorer};
use troc_model::internal::Task;
use troc_model::{Content, Input};
use troc_runner::Workspace;
use troc_runner::internal::PassedFiles;
use troc_scheduler::internal::RunId;

use super::RunContext;

/// Readies a workspace to give its warm process a task. Gives the loans of the files that are not copied. This blocks.
pub(super) fn pass(
    context: &RunContext,
    workspace: &Workspace,
    task: &Task,
    run: RunId,
) -> Result<Vec<Loan>> {
    let mut files = PassedFiles::new(workspace);
    let mut restorer = Restorer::new(&context.store);
    let mut make_room = context.capacity.room_for_copies();
    let mut loans = Vec::new();
    for (path, input) in &task.inputs {
        let Some(name) = task.passed_name(path) else { continue };
        let Input::File { content, stamp } = input else { bail!("cannot pass {path}, which is a folder") };
        let mut pass = || -> Result<()> {
            if let Content::Blob(blob) = content
                && let Some(loan) = context.store.lend(*blob, *stamp)?
                && files.lend(name, loan.path())?
            {
                loans.push(loan);
                return Ok(());
            }
            make_room(content.size())?;
            Ok(restorer.write(content, &mut files.create(name)?)?)
        };
        pass().with_context(|| format!("cannot pass {path}"))?;
    }
    files.finish(run.task, run.attempt)?;
    Ok(loans)
}
