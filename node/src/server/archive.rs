//! A job's results as one tar file, laid out as `--results` does.

use std::io::{self, BufWriter, Read, Seek, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use axum::Extension;
use axum::extract::State;
use tar::{Builder, EntryType, Header};
use tokio::runtime::Handle;
use troc_cache::Restorer;
use troc_client::internal::sheet;
use troc_model::{EntryKind, JobId, Output, Plan, Stamp, Text};

use super::jobs::Named;
use super::octets::Octets;
use super::{ApiError, Connection, Shared};
use crate::api::{Order, ResultsQuery, TaskResult};
use crate::daemon::Node;
use crate::journal::now_ms;

pub(super) async fn download(
    State(node): Shared,
    kept: Connection,
    Extension(id): Named,
) -> Result<Octets, ApiError> {
    let plan = kept.plan(&node, id).await?;
    Ok(Octets::written_by(move |out| write(&node, id, &plan, BufWriter::with_capacity(256 << 10, out))))
}

fn header(kind: EntryType, stamp: Stamp, size: u64) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_size(size);
    header.set_mode(stamp.mode & 0o777);
    header.set_mtime(stamp.modified_ns.max(0) as u64 / 1_000_000_000);
    header
}

fn plain(time_ms: u64) -> Stamp {
    Stamp { mode: 0o644, modified_ns: time_ms as i64 * 1_000_000 }
}

fn write(node: &Node, id: JobId, plan: &Plan, out: impl Write) -> Result<()> {
    let mut archive = Archive { node, plan, tar: Builder::new(out), links: Vec::new() };
    // A tar entry starts with its size, so the sheet waits in a file until it is whole.
    let mut rows = BufWriter::new(tempfile::tempfile_in(node.home.root())?);
    rows.write_all(&sheet::encode_row(&sheet::header(plan))?)?;
    let mut query = ResultsQuery { order: Order::Task, ..Default::default() };
    loop {
        let page = Handle::current().block_on(node.results(id, query))?;
        let end = (!page.more).then_some((plan.tasks() + 1, None));
        for (task, result) in page.results.iter().map(|result| (result.task, Some(result))).chain(end) {
            for missing in (query.after + 1..task).take_while(|_| page.job.state.has_ended()) {
                rows.write_all(&sheet::encode_row(&sheet::row_without_result(plan, missing))?)?;
            }
            if let Some(result) = result {
                archive.add(result)?;
                rows.write_all(&sheet::encode_row(&sheet::result_row(plan, result, None))?)?;
            }
            query.after = task;
        }
        if !page.more {
            break;
        }
    }
    let mut rows = rows.into_inner()?;
    let size = rows.stream_position()?;
    rows.rewind()?;
    archive.file(Path::new(sheet::FILE_NAME), plain(now_ms() as u64), size, rows)?;
    archive.finish()
}

struct Archive<'a, W: Write> {
    node: &'a Node,
    plan: &'a Plan,
    tar: Builder<W>,
    /// They come last, so that nothing is unpacked through one.
    links: Vec<(PathBuf, Text)>,
}

impl<W: Write> Archive<'_, W> {
    fn file(&mut self, path: &Path, stamp: Stamp, size: u64, bytes: impl Read) -> io::Result<()> {
        self.tar.append_data(&mut header(EntryType::Regular, stamp, size), path, bytes)
    }

    fn add(&mut self, TaskResult { task, report, ended_ms, .. }: &TaskResult) -> Result<()> {
        let store = &self.node.store;
        for (path, log) in
            sheet::log_files(*task, report).into_iter().filter_map(|(path, log)| Some((path, log?)))
        {
            self.file(&path, plain(*ended_ms), log.size(), store.read(log, 0)?)?;
        }
        let Some(tree) = &report.outputs else { return Ok(()) };
        let outputs = sheet::output_places(self.plan, *task, Path::new(""));
        for entry in Restorer::new(store).tree(tree)?.entries().iter().skip(1) {
            let (index, inside) =
                Output::locate(&outputs, entry.path.as_path()).context("an output is not the job's")?;
            let path = outputs[index].join(inside);
            match &entry.kind {
                EntryKind::File(stamp, content) => {
                    self.file(&path, *stamp, content.size(), store.read(content, 0)?)?
                }
                EntryKind::Folder(stamp) => {
                    self.tar.append_data(&mut header(EntryType::Directory, *stamp, 0), path, io::empty())?;
                }
                EntryKind::Link(target) => self.links.push((path, target.clone())),
            }
        }
        Ok(())
    }

    fn finish(mut self) -> Result<()> {
        self.links.sort();
        // Two of a task's outputs may overlap, and then one link could lead through another.
        self.links.dedup_by(|(later, _), (earlier, _)| later.starts_with(earlier));
        for (path, target) in &self.links {
            let mut header = header(EntryType::Symlink, Stamp { mode: 0o777, ..plain(now_ms() as u64) }, 0);
            self.tar.append_link(&mut header, path, target.as_path())?;
        }
        Ok(self.tar.into_inner()?.flush()?)
    }
}
