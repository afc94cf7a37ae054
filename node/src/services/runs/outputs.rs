//! Stores in the cache what a task has printed and produced.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Cursor, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use troc_cache::internal::MovingSink;
use troc_cache::{Hold, PathError, Sink, Store, TreeBuilder};
use troc_model::internal::{Outcome, Report, Task, Temporaries, Usage};
use troc_model::{Content, EntryKind, INLINE_BYTES, Input, Text, Tree};
use troc_runner::internal::{Ended, output_failure, unstorable_output_failure};
use troc_runner::{Produced, Workspace};
use troc_scheduler::internal::Ending;

use super::failed_folder::FailedFolder;
use super::{notes, temporaries};

/// The time of everything in a temporary folder, so that a folder with the same bytes is the same blob: 2000-01-01.
const TIME_IN_TEMPORARY_FOLDERS_NS: i64 = 946_684_800 * 1_000_000_000;

/// What a run has left in the cache.
pub(super) struct Collected {
    pub(super) ending: Ending,
    /// The blobs that the owner may fetch.
    pub(super) for_owner: Hold,
    pub(super) temporaries: Hold,
}

fn report_of(ended: &Ended, staging_time: Duration) -> Report {
    let usage = Usage {
        peak_memory_bytes: ended.peak_memory_bytes,
        cpu_ms: ended.cpu_time.as_millis() as u64,
        staging_ms: staging_time.as_millis() as u64,
    };
    Report {
        elapsed_ms: ended.elapsed.as_millis() as u64,
        usage: Some(usage),
        ..Report::bare(ended.outcome.clone())
    }
}

/// Gives the result of a task that has succeeded with no outputs and short logs, which takes no work on the disk.
/// Handing such a result to another thread would take a good part of a short task's time.
pub(super) fn collect_from_memory(
    store: &Store,
    ended: &mut Ended,
    staging_time: Duration,
    task: &Task,
) -> Option<Collected> {
    if !ended.outcome.is_success() || !task.outputs.is_empty() || !task.temporaries.is_empty() {
        return None;
    }
    let [stdout, stderr] = ended.short_logs.take()?.map(Content::Inline);
    let ending = Ending::new(Report { stdout, stderr, ..report_of(ended, staging_time) }, None);
    Some(Collected { ending, for_owner: store.hold([]), temporaries: store.hold([]) })
}

/// Stores a task's logs and outputs. A task that failed returns its logs but no outputs, as those may be half
/// written. An error is the node's fault, not the task's. This blocks.
pub(super) fn collect(
    store: &Store,
    workspace: &Workspace,
    ended: &Ended,
    staging_time: Duration,
    task: &Task,
    mut notes: Vec<String>,
) -> Result<Collected> {
    let (mut for_owner, mut temporaries) = (store.hold([]), store.hold([]));
    let (mut sink, mut temporaries_sink) =
        (MovingSink::new(&mut for_owner), MovingSink::new(&mut temporaries));
    let mut report = report_of(ended, staging_time);
    let mut tree = None;
    if report.outcome.is_success() {
        let all_outputs =
            (0..task.outputs.len() + task.temporaries.len()).map(|index| workspace.output(index));
        match all_outputs.collect::<Result<Vec<_>, _>>() {
            Err(error) => report.outcome = Outcome::Failed(output_failure(&error)),
            Ok(produced) => {
                let (returned, kept) = produced.split_at(task.outputs.len());
                let outputs =
                    (!returned.is_empty()).then(|| store_outputs(returned, workspace, &mut sink)).transpose();
                match outputs
                    .and_then(|outputs| Ok((outputs, store_temporaries(kept, task, &mut temporaries_sink)?)))
                {
                    Ok((outputs, files)) => {
                        (tree, report.outputs) = outputs.unzip();
                        if !files.is_empty() {
                            report.temporaries =
                                Some(Box::new(Temporaries { key: temporaries::new_key()?, files }));
                        }
                    }
                    Err(error) if error.cause.kind() == ErrorKind::StorageFull => {
                        return Err(error.cause.into());
                    }
                    Err(error) => {
                        report.outcome = Outcome::Failed(unstorable_output_failure(&error.path, &error.cause))
                    }
                }
            }
        }
    }
    if task.keeps_failed_folder
        && !report.outcome.is_success()
        && let Some(folder) = FailedFolder::choose(workspace, task)
    {
        match folder.store(&mut sink) {
            Ok(encoded) => report.failed_folder = Some(encoded),
            Err(error) => notes.push(format!("--keep-failed cannot bring back its folder: {error:#}")),
        }
        notes.extend(folder.note);
    }

    let notes = notes::for_stderr(task, &ended.outcome, workspace, notes)?;
    if !notes.is_empty() {
        File::options().append(true).open(workspace.stderr_path())?.write_all(notes.as_bytes())?;
    }
    report.stdout = store_log(&workspace.stdout_path(), &mut sink)?;
    report.stderr = store_log(&workspace.stderr_path(), &mut sink)?;
    // A file may be both in an output and in a temporary, and can be moved only once.
    temporaries_sink.finish_before(&sink)?;
    sink.finish()?;
    let result_bytes = for_owner.blobs().iter().map(|blob| blob.size).sum();
    Ok(Collected {
        ending: Ending { result_bytes, ..Ending::new(report, tree.as_ref()) },
        for_owner,
        temporaries,
    })
}

/// Takes a snapshot of each file or folder that a task has left for its temporaries.
fn store_temporaries(
    produced: &[Produced],
    task: &Task,
    sink: &mut MovingSink,
) -> Result<Vec<(Text, Input)>, PathError> {
    let mut files = Vec::new();
    for (produced, output) in produced.iter().zip(&task.temporaries) {
        match produced {
            Produced::Path(path) => files.push((output.base().into(), store_temporary(path, sink)?)),
            Produced::Matches { base, names } => {
                for name in names {
                    files
                        .push((output.join(name).as_path().into(), store_temporary(&base.join(name), sink)?));
                }
            }
        }
    }
    Ok(files)
}

fn store_temporary(path: &Path, sink: &mut MovingSink) -> Result<Input, PathError> {
    let at_path = PathError::at(path);
    let kind = path.symlink_metadata().map_err(&at_path)?.file_type();
    if kind.is_symlink() {
        return Err(at_path(io::Error::other("a temporary cannot be a symbolic link")));
    }
    if !kind.is_dir() {
        return troc_cache::snapshot(path, sink);
    }
    let mut builder = TreeBuilder::new(sink);
    builder.add(Path::new(""), path)?;
    let mut entries = builder.finish().map_err(&at_path)?.0.entries().to_vec();
    for entry in &mut entries {
        if let EntryKind::Folder(stamp) | EntryKind::File(stamp, _) = &mut entry.kind {
            stamp.modified_ns = TIME_IN_TEMPORARY_FOLDERS_NS;
        }
    }
    let tree = Tree::new(entries).map_err(|error| at_path(io::Error::other(error)))?;
    let listing = sink.put(Cursor::new(tree.encode())).map_err(&at_path)?;
    Ok(Input::Folder { tree: Content::Blob(listing), bytes: tree.bytes() })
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
