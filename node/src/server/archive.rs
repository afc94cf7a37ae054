//! A job's results as one tar file, laid out as the folder of `--results` is.

use std::io::{self, BufWriter, Read, Seek, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use axum::Extension;
use axum::extract::State;
use tar::{Builder, EntryType, Header};
use tokio::runtime::Handle;
use troc_cache::{Restorer, Store};
use troc_client::internal::api::{Order, ResultsQuery, TaskResult};
use troc_client::internal::sheet;
use troc_model::internal::JobPlan;
use troc_model::{EntryKind, JobId, Output, RangeSet, Stamp, TaskNumber, Text};

use super::byte_stream::ByteStream;
use super::jobs::ResolvedJob;
use super::{ApiError, Connection, Services, Shared};
use crate::journal::now_ms;

const BUFFER_BYTES: usize = 256 << 10;
const FILE_MODE: u32 = 0o644;
const PERMISSION_BITS: u32 = 0o777;

pub(super) async fn download(
    State(services): Shared,
    connection: Connection,
    Extension(id): ResolvedJob,
) -> Result<ByteStream, ApiError> {
    let plan = connection.plan(&services.job_queries, id).await?;
    // Once the answer has begun, an error can only break the connection.
    services.job_queries.check_results(id).await?;
    Ok(ByteStream::written_by(move |out| {
        write_archive(&services, id, &plan, BufWriter::with_capacity(BUFFER_BYTES, out))
    }))
}

/// Writes the tar file of the results that the job has so far. This blocks.
fn write_archive(services: &Services, id: JobId, plan: &JobPlan, out: impl Write) -> Result<()> {
    let mut archive =
        Archive { store: services.cache.store(), plan, tar: Builder::new(out), links: Vec::new() };
    // A tar entry starts with its size, so `tasks.csv` is written to a temporary file until it is whole.
    let mut rows = BufWriter::new(tempfile::tempfile_in(services.home.root())?);
    rows.write_all(&sheet::encode_row(&sheet::header(plan))?)?;
    let canceled = Handle::current().block_on(services.job_queries.canceled_tasks(id))?;
    let mut query = ResultsQuery { order: Order::Task, ..ResultsQuery::default() };
    loop {
        let page = Handle::current().block_on(services.job_queries.results(id, query))?;
        // While the job runs, a task without a result may still get one, and so has no row.
        let has_ended = page.job.state.has_ended();
        // An open job may have grown since its plan was read.
        for result in page.results.iter().take_while(|result| result.task <= plan.tasks()) {
            if has_ended {
                write_rows_without_result(&mut rows, plan, &canceled, query.after + 1..result.task)?;
            }
            archive.add_result(result)?;
            rows.write_all(&sheet::encode_row(&sheet::result_row(plan, result, None))?)?;
            query.after = result.task;
        }
        if !page.more || page.results.last().is_some_and(|last| last.task > plan.tasks()) {
            if has_ended {
                write_rows_without_result(&mut rows, plan, &canceled, query.after + 1..plan.tasks() + 1)?;
            }
            break;
        }
    }
    let mut rows = rows.into_inner()?;
    let size = rows.stream_position()?;
    rows.rewind()?;
    archive.add_file(Path::new(sheet::FILE_NAME), stamp_at(now_ms() as u64, FILE_MODE), size, rows)?;
    archive.finish()
}

fn write_rows_without_result(
    rows: &mut impl Write,
    plan: &JobPlan,
    canceled: &RangeSet,
    tasks: Range<TaskNumber>,
) -> io::Result<()> {
    for task in tasks {
        rows.write_all(&sheet::encode_row(&sheet::row_without_result(plan, task, canceled))?)?;
    }
    Ok(())
}

fn tar_header(kind: EntryType, stamp: Stamp, size: u64) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_size(size);
    header.set_mode(stamp.mode & PERMISSION_BITS);
    header.set_mtime(stamp.modified_ns.max(0) as u64 / 1_000_000_000);
    header
}

fn stamp_at(ms_since_1970: u64, mode: u32) -> Stamp {
    Stamp { mode, modified_ns: ms_since_1970 as i64 * 1_000_000 }
}

struct Archive<'a, W: Write> {
    store: &'a Store,
    plan: &'a JobPlan,
    tar: Builder<W>,
    /// Each link's path and target. Links are written last, so that nothing is unpacked through a link.
    links: Vec<(PathBuf, Text)>,
}

impl<W: Write> Archive<'_, W> {
    fn add_file(&mut self, path: &Path, stamp: Stamp, size: u64, bytes: impl Read) -> io::Result<()> {
        self.tar.append_data(&mut tar_header(EntryType::Regular, stamp, size), path, bytes)
    }

    fn add_result(&mut self, result: &TaskResult) -> Result<()> {
        let store = self.store;
        for (path, log) in sheet::log_files(result.task, &result.report) {
            if let Some(log) = log {
                self.add_file(&path, stamp_at(result.ended_ms, FILE_MODE), log.size(), store.read(log, 0)?)?;
            }
        }
        let Some((tree, outputs)) = sheet::returned_files(self.plan, result, Path::new("")) else {
            return Ok(());
        };
        // The first entry is the tree's root, which is no output.
        for entry in Restorer::new(store).tree(tree)?.entries().iter().skip(1) {
            let (index, inside) =
                Output::locate(&outputs, entry.path.as_path()).context("an output is not the job's")?;
            let path = outputs[index].join(inside);
            match &entry.kind {
                EntryKind::File(stamp, content) => {
                    self.add_file(&path, *stamp, content.size(), store.read(content, 0)?)?;
                }
                EntryKind::Folder(stamp) => {
                    self.tar.append_data(
                        &mut tar_header(EntryType::Directory, *stamp, 0),
                        path,
                        io::empty(),
                    )?;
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
        let stamp = stamp_at(now_ms() as u64, PERMISSION_BITS);
        for (path, target) in &self.links {
            self.tar.append_link(&mut tar_header(EntryType::Symlink, stamp, 0), path, target.as_path())?;
        }
        Ok(self.tar.into_inner()?.flush()?)
    }
}
