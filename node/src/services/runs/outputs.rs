//! Stores in the cache what a task has printed and produced.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{Cursor, ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::Result;
use troc_cache::internal::MovingSink;
use troc_cache::{Hold, PathError, Sink, TreeBuilder};
use troc_model::internal::{Outcome, Report, Task};
use troc_model::{Content, INLINE_BYTES, Tree};
use troc_runner::internal::{Ended, output_failure, unstorable_output_failure};
use troc_runner::{Produced, Workspace};
use troc_scheduler::internal::Ending;

use super::notes;

/// Gives the result of a task that has succeeded with no outputs and short logs, which takes no work on the disk.
/// Handing such a result to another thread would take a good part of a short task's time.
pub(super) fn collect_from_memory(ended: &mut Ended, task: &Task) -> Option<Ending> {
    if !ended.outcome.is_success() || !task.outputs.is_empty() {
        return None;
    }
    let [stdout, stderr] = ended.short_logs.take()?.map(Content::Inline);
    let elapsed_ms = ended.elapsed.as_millis() as u64;
    let report = Report { outcome: ended.outcome.clone(), elapsed_ms, stdout, stderr, outputs: None };
    Some(Ending { fingerprint: report.fingerprint(None), report, lacked_source: false })
}

/// Stores a task's logs and outputs, and adds their blobs to `blobs`. A task that failed returns its logs
/// but no outputs, as those may be half written. An error is the node's fault, not the task's. This blocks.
pub(super) fn collect(
    workspace: &Workspace,
    ended: Ended,
    task: &Task,
    notes: Vec<String>,
    blobs: &mut Hold,
) -> Result<Ending> {
    let mut sink = MovingSink::new(blobs);
    let output_count = task.outputs.len();
    let notes = notes::for_stderr(task, &ended.outcome, workspace, notes)?;
    if !notes.is_empty() {
        File::options().append(true).open(workspace.stderr_path())?.write_all(notes.as_bytes())?;
    }
    let mut report = Report {
        outcome: ended.outcome,
        elapsed_ms: ended.elapsed.as_millis() as u64,
        stdout: store_log(&workspace.stdout_path(), &mut sink)?,
        stderr: store_log(&workspace.stderr_path(), &mut sink)?,
        outputs: None,
    };
    let mut tree = None;
    if report.outcome.is_success() && output_count > 0 {
        match (0..output_count).map(|index| workspace.output(index)).collect::<Result<Vec<_>, _>>() {
            Err(error) => report.outcome = Outcome::Failed(output_failure(&error)),
            Ok(produced) => match store_outputs(&produced, workspace, &mut sink) {
                Ok((stored, encoded)) => {
                    tree = Some(stored);
                    report.outputs = Some(encoded);
                }
                Err(error) if error.cause.kind() == ErrorKind::StorageFull => return Err(error.cause.into()),
                Err(error) => {
                    report.outcome = Outcome::Failed(unstorable_output_failure(&error.path, &error.cause))
                }
            },
        }
    }
    sink.finish()?;
    Ok(Ending { fingerprint: report.fingerprint(tree.as_ref()), report, lacked_source: false })
}

fn store_log(path: &Path, sink: &mut MovingSink) -> Result<Content> {
    let log = File::open(path)?;
    let is_short = log.metadata()?.len() <= INLINE_BYTES;
    Ok(if is_short { sink.put_content(log)? } else { Content::Blob(sink.put_file(log, path)?) })
}

/// Makes the tree that [`troc_model::Output`] describes, and gives it with its stored encoding.
fn store_outputs(
    produced: &[Produced],
    workspace: &Workspace,
    sink: &mut MovingSink,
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
                let folders: BTreeSet<&Path> =
                    names.iter().flat_map(|name| name.ancestors().skip(1)).collect();
                for folder in folders {
                    let name: PathBuf = top.components().chain(folder.components()).collect();
                    tree.add_empty(&name, &base.join(folder))?;
                }
                for name in names {
                    tree.add(&top.join(name), &base.join(name))?;
                }
            }
        }
    }
    let in_outputs = PathError::at(Path::new("its outputs"));
    let (tree, encoded) = tree.finish().map_err(&in_outputs)?;
    Ok((tree, sink.put_content(Cursor::new(encoded)).map_err(in_outputs)?))
}
