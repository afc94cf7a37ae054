//! Writing a results folder, and reading one that an earlier command left. Its *sheet* is `tasks.csv`.
//!
//! A task's row is added to `tasks.csv` only once the task's files are written. So if a command is cut off,
//! a later command can tell which tasks are finished.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

use tempfile::NamedTempFile;
use troc_model::internal::JobPlan;
use troc_model::{EntryKind, RangeSet, Stamp, SweepFileError, TaskNumber, Text, parse_table};

use super::api::{State, TaskResult};
use super::existing_outputs::REMEDY;
use super::output_writer::OutputWriter;
use super::{BlobSource, Error, IfExists, Result, printable, sheet};

/// The tasks of a job whose results are on the caller's disk already.
#[derive(Debug, Default)]
pub struct FinishedTasks {
    tasks: RangeSet,
    /// The tasks' rows from the results folder's sheet, which the new sheet keeps.
    rows: Vec<(TaskNumber, Vec<Text>)>,
}

impl FinishedTasks {
    /// The numbers of the tasks.
    pub fn tasks(&self) -> &RangeSet {
        &self.tasks
    }

    pub(super) fn without_rows(tasks: RangeSet) -> Self {
        Self { tasks, rows: Vec::new() }
    }

    /// Finds the tasks that the folder's sheet lists as succeeded, and whose files are still there.
    pub(super) fn in_results_folder(folder: &Path, plan: &JobPlan) -> Result<Self> {
        let path = folder.join(sheet::FILE_NAME);
        let mut finished = Self::default();
        for mut row in read_rows(&path, plan)? {
            let task = row[0].to_string().parse().ok().filter(|task| (1..=plan.tasks()).contains(task));
            let Some(task) = task else {
                return Err(unusable_sheet(&path, format!("this job has no task {}", printable(&row[0]))));
            };
            // Reading the sheet has trimmed its cells.
            let task_cells = sheet::task_cells(plan, task);
            if !task_cells.iter().zip(&row).all(|(now, then)| now.to_string().trim() == then.to_string()) {
                return Err(unusable_sheet(&path, format!("task {task} had other values then")));
            }
            let state = &row[task_cells.len()];
            let has_succeeded = state.eq_ignore_ascii_case(State::Succeeded.to_string().as_bytes());
            if has_succeeded && has_files(folder, plan, task) {
                row.splice(..task_cells.len(), task_cells);
                finished.tasks.insert(task);
                finished.rows.push((task, row));
            }
        }
        Ok(finished)
    }
}

/// Reads a sheet, which a spreadsheet may have saved since. Each row has its cells in the order of the job's
/// header. A sheet that does not exist has no rows.
fn read_rows(path: &Path, plan: &JobPlan) -> Result<Vec<Vec<Text>>> {
    if !path.exists() {
        return Ok(Vec::new());
    }
    let header = sheet::header(plan);
    let bytes = fs::read(path).map_err(|error| unusable_sheet(path, error))?;
    let table = match parse_table(&bytes, |name| header.iter().any(|own| own.eq_ignore_ascii_case(name))) {
        Ok(table) => table,
        Err(SweepFileError::NoRows) => return Ok(Vec::new()),
        Err(error) => return Err(unusable_sheet(path, error)),
    };
    let position = |name: &Text| table.columns.iter().position(|column| column.eq_ignore_ascii_case(name));
    let positions: Vec<Option<usize>> = header.iter().map(position).collect();
    if positions[..header.len() - sheet::USAGE_COLUMNS.len()].contains(&None) {
        return Err(unusable_sheet(path, "its columns are those of another job"));
    }
    let reorder = |row: Vec<Text>| {
        positions
            .iter()
            .map(|position| position.map(|index| row[index].clone()).unwrap_or_default())
            .collect()
    };
    Ok(table.rows.into_iter().map(reorder).collect())
}

fn unusable_sheet(path: &Path, why: impl Display) -> Error {
    Error::Refused(format!("{}: {why}; choose another folder, or give --overwrite", path.display()))
}

fn has_files(folder: &Path, plan: &JobPlan, task: TaskNumber) -> bool {
    let outputs = sheet::output_places(plan, task, folder);
    folder.join(sheet::stdout_file(task)).exists()
        && outputs.iter().all(|output| output.base().symlink_metadata().is_ok())
}

/// Makes the folder, and checks that it can be written to. If existing outputs are refused, the folder must
/// hold no results.
pub(super) fn prepare(folder: &Path, if_exists: IfExists) -> Result<()> {
    let unwritable =
        |error: io::Error| Error::Refused(format!("cannot write to {}: {error}", folder.display()));
    fs::create_dir_all(folder).map_err(unwritable)?;
    tempfile::tempfile_in(folder).map_err(unwritable)?;
    let entries = folder.read_dir().map_err(unwritable)?;
    if if_exists != IfExists::Refuse {
        return Ok(());
    }
    // The sheet's name sorts after the tasks' numbers, so the message names the sheet if there is one.
    match entries.flatten().map(|entry| entry.path()).filter(|path| is_named_like_a_result(path)).max() {
        Some(path) => Err(Error::Refused(format!("{} exists already; {REMEDY}", path.display()))),
        None => Ok(()),
    }
}

fn is_named_like_a_result(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let stem = name.trim_end_matches(".out").trim_end_matches(".err").trim_end_matches(".failed");
    name == sheet::FILE_NAME || stem.parse::<TaskNumber>().is_ok()
}

/// A results folder that is being written. Rows are appended to its sheet as tasks end,
/// and sorted at the end.
pub(super) struct ResultsFolder<'a> {
    path: &'a Path,
    sheet: File,
    sheet_bytes: u64,
    /// Which bytes of the sheet hold each task's row.
    rows: BTreeMap<TaskNumber, Range<u64>>,
}

impl<'a> ResultsFolder<'a> {
    /// Replaces the folder's sheet with one that has the header and the rows of the finished tasks.
    pub(super) fn open(path: &'a Path, plan: &JobPlan, finished: &FinishedTasks) -> Result<Self> {
        let mut content = sheet::encode_row(&sheet::header(plan))?;
        let mut rows = BTreeMap::new();
        for (task, row) in &finished.rows {
            let start = content.len() as u64;
            content.extend(sheet::encode_row(row)?);
            rows.insert(*task, start..content.len() as u64);
        }
        let sheet = start_sheet(path, &content)
            .map_err(|cause| Error::cannot_write(&path.join(sheet::FILE_NAME), cause))?;
        Ok(Self { path, sheet, sheet_bytes: content.len() as u64, rows })
    }

    pub(super) fn path(&self) -> &Path {
        self.path
    }

    /// Writes a task's logs, with the same permissions as `tasks.csv`, and removes a log that only an
    /// earlier run had.
    pub(super) fn write_logs(
        &self,
        writer: &mut OutputWriter<BlobSource>,
        result: &TaskResult,
    ) -> Result<()> {
        let stamp =
            Stamp { mode: self.sheet.metadata()?.mode(), modified_ns: result.ended_ms as i64 * 1_000_000 };
        for (name, content) in sheet::log_files(result.task, &result.report) {
            let path = self.path.join(name);
            match content {
                Some(content) => writer.write_atomically(&path, &EntryKind::File(stamp, content.clone()))?,
                None => {
                    // An earlier run of the task may have left a log.
                    let _ = fs::remove_file(path);
                }
            }
        }
        Ok(())
    }

    pub(super) fn add_row(
        &mut self,
        plan: &JobPlan,
        result: &TaskResult,
        write_error: Option<String>,
    ) -> Result<()> {
        let line = sheet::encode_row(&sheet::result_row(plan, result, write_error))?;
        self.sheet.write_all(&line).map_err(cannot_write_sheet)?;
        let start = self.sheet_bytes;
        self.sheet_bytes += line.len() as u64;
        self.rows.insert(result.task, start..self.sheet_bytes);
        Ok(())
    }

    /// Sorts the rows by task, and adds rows for the tasks that did not run. The job must have ended.
    pub(super) fn finish(self, plan: &JobPlan, canceled: &RangeSet) -> Result<()> {
        self.write_sorted_sheet(plan, canceled).map_err(cannot_write_sheet)
    }

    fn write_sorted_sheet(&self, plan: &JobPlan, canceled: &RangeSet) -> io::Result<()> {
        let mut sorted = BufWriter::new(temporary_sheet(self.path, &self.sheet)?);
        sorted.write_all(&sheet::encode_row(&sheet::header(plan))?)?;
        for task in 1..=plan.tasks() {
            let line = match self.rows.get(&task) {
                Some(bytes) => self.read_row(bytes)?,
                None => sheet::encode_row(&sheet::row_without_result(plan, task, canceled))?,
            };
            sorted.write_all(&line)?;
        }
        let sorted = sorted.into_inner().map_err(io::IntoInnerError::into_error)?;
        sorted.persist(self.path.join(sheet::FILE_NAME))?;
        Ok(())
    }

    fn read_row(&self, bytes: &Range<u64>) -> io::Result<Vec<u8>> {
        let mut line = vec![0; (bytes.end - bytes.start) as usize];
        self.sheet.read_exact_at(&mut line, bytes.start)?;
        Ok(line)
    }
}

fn cannot_write_sheet(cause: io::Error) -> Error {
    Error::cannot_write(Path::new(sheet::FILE_NAME), cause)
}

/// Replaces the folder's sheet durably and all at once, and opens the new sheet for appending.
fn start_sheet(folder: &Path, content: &[u8]) -> io::Result<File> {
    let path = folder.join(sheet::FILE_NAME);
    let open = || File::options().read(true).append(true).create(true).open(&path);
    // Opening creates a missing sheet with the mode that the user's new files get.
    let mut new_sheet = temporary_sheet(folder, &open()?)?;
    new_sheet.write_all(content)?;
    new_sheet.as_file().sync_all()?;
    new_sheet.persist(&path)?;
    File::open(folder)?.sync_all()?;
    open()
}

/// An empty file that has the sheet's mode, and can take the sheet's place.
fn temporary_sheet(folder: &Path, sheet: &File) -> io::Result<NamedTempFile> {
    let file = NamedTempFile::new_in(folder)?;
    file.as_file().set_permissions(sheet.metadata()?.permissions())?;
    Ok(file)
}
