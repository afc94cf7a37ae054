//! `--results DIR`. A task's row is added to `tasks.csv` once its files are there, so a later command
//! can go on where one was cut off.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use troc_model::{EntryKind, Plan, RangeSet, Stamp, TaskNumber, Text, parse_table};

use super::client::Client;
use super::landing::Landing;
use super::precheck::REMEDY;
use super::print::plain;
use crate::api::{State, TaskResult};
use crate::failure::{refuse, refused};
use crate::{home, sheet};

/// What `--skip-existing` finds.
#[derive(Default)]
pub(super) struct Earlier {
    pub(super) done: RangeSet,
    /// The rows of those tasks.
    rows: Vec<(TaskNumber, Vec<Text>)>,
}

impl From<RangeSet> for Earlier {
    fn from(done: RangeSet) -> Self {
        Self { done, rows: Vec::new() }
    }
}

impl Earlier {
    /// The tasks that have succeeded, and whose files are still there.
    pub(super) fn in_folder(folder: &Path, plan: &Plan) -> Result<Self> {
        let (path, header, mut earlier) = (folder.join(sheet::NAME), sheet::header(plan), Self::default());
        if !path.exists() {
            return Ok(earlier);
        }
        let unusable = |why: &dyn std::fmt::Display| {
            refused(format!("{}: {why}; choose another folder, or give --overwrite", path.display()))
        };
        let bytes = fs::read(&path).map_err(|error| unusable(&error))?;
        let table = match parse_table(&bytes, |name| header.iter().any(|own| own.eq_ignore_ascii_case(name)))
        {
            Err(troc_model::SweepFileError::NoRows) => return Ok(earlier),
            parsed => parsed.map_err(|error| unusable(&error))?,
        };
        let place = |name: &Text| table.columns.iter().position(|column| column.eq_ignore_ascii_case(name));
        let places: Option<Vec<usize>> = header.iter().map(place).collect();
        let places = places.ok_or_else(|| unusable(&"its columns are those of another job"))?;
        for row in &table.rows {
            let mut row: Vec<Text> = places.iter().map(|&place| row[place].clone()).collect();
            let task = row[0].to_string().parse().ok().filter(|task| (1..=plan.tasks()).contains(task));
            let task = task.ok_or_else(|| unusable(&format!("this job has no task {}", plain(&row[0]))))?;
            let subject = sheet::subject(plan, task);
            if !subject.iter().zip(&row).all(|(now, then)| now.to_string().trim() == then.to_string()) {
                return Err(unusable(&format!("task {task} had other values then")));
            }
            let has_files = folder.join(format!("{task}.out")).exists()
                && sheet::outputs(plan, task, folder)
                    .iter()
                    .all(|output| output.base().symlink_metadata().is_ok());
            if has_files && row[subject.len()].eq_ignore_ascii_case(State::Succeeded.to_string().as_bytes()) {
                row.splice(..subject.len(), subject);
                earlier.done.insert(task);
                earlier.rows.push((task, row));
            }
        }
        Ok(earlier)
    }
}

/// Makes the folder. Unless it `may_hold` results, it must have none.
pub(super) fn check(folder: &Path, may_hold: bool) -> Result<()> {
    let usable = fs::create_dir_all(folder)
        .and_then(|()| tempfile::tempfile_in(folder))
        .and_then(|_| folder.read_dir());
    let entries =
        usable.map_err(|error| refused(format!("cannot write to {}: {error}", folder.display())))?;
    let is_result = |path: &PathBuf| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        name == sheet::NAME || name.trim_end_matches(".out").trim_end_matches(".err").parse::<u64>().is_ok()
    };
    match entries.flatten().map(|entry| entry.path()).filter(|_| !may_hold).filter(is_result).max() {
        Some(path) => refuse!("{} exists already; {REMEDY}", path.display()),
        None => Ok(()),
    }
}

pub(super) struct ResultsFolder<'a> {
    pub(super) path: &'a Path,
    plan: &'a Plan,
    sheet: File,
    length: u64,
    /// Where each task's row is. The header counts as that of task 0.
    rows: BTreeMap<TaskNumber, Range<u64>>,
}

impl<'a> ResultsFolder<'a> {
    pub(super) fn begin(path: &'a Path, plan: &'a Plan, earlier: &Earlier) -> Result<Self> {
        let (name, mut start, mut rows) = (path.join(sheet::NAME), Vec::new(), BTreeMap::new());
        for (task, cells) in [(0, sheet::header(plan))].iter().chain(&earlier.rows) {
            let from = start.len() as u64;
            start.extend(sheet::line(cells)?);
            rows.insert(*task, from..start.len() as u64);
        }
        let open = || File::options().read(true).append(true).create(true).open(&name);
        // It is made first, so that it gets the mode that the user's files get.
        let sheet = open().and_then(|_| home::replace(&name, &start)).and_then(|()| open());
        let sheet = sheet.with_context(|| format!("cannot write {}", name.display()))?;
        Ok(Self { path, plan, sheet, length: start.len() as u64, rows })
    }

    pub(super) fn write_logs(&self, landing: &mut Landing<Client>, result: &TaskResult) -> Result<()> {
        let mode = std::os::unix::fs::MetadataExt::mode(&self.sheet.metadata()?);
        let stamp = Stamp { mode, modified_ns: result.ended_ms as i64 * 1_000_000 };
        for (name, log) in sheet::logs(result.task, &result.report) {
            match log {
                Some(log) => landing.create(&self.path.join(name), &EntryKind::File(stamp, log.clone()))?,
                None => _ = fs::remove_file(self.path.join(name)),
            }
        }
        Ok(())
    }

    pub(super) fn add_row(&mut self, result: &TaskResult, mishap: Option<String>) -> Result<()> {
        let line = sheet::line(&sheet::ended(self.plan, result, mishap))?;
        self.sheet.write_all(&line).with_context(|| format!("cannot write {}", sheet::NAME))?;
        self.rows.insert(result.task, self.length..self.length + line.len() as u64);
        self.length += line.len() as u64;
        Ok(())
    }

    /// Once the job has ended, puts the rows in order, and adds those of tasks that did not run.
    pub(super) fn finish(self) -> Result<()> {
        let mut sorted = BufWriter::new(tempfile::NamedTempFile::new_in(self.path)?);
        for task in 0..=self.plan.tasks() {
            let Some(place) = self.rows.get(&task) else {
                sorted.write_all(&sheet::line(&sheet::without_result(self.plan, task))?)?;
                continue;
            };
            let mut line = vec![0; (place.end - place.start) as usize];
            self.sheet.read_exact_at(&mut line, place.start)?;
            sorted.write_all(&line)?;
        }
        let sorted = sorted.into_inner().map_err(|error| error.into_error())?;
        sorted.as_file().set_permissions(self.sheet.metadata()?.permissions())?;
        sorted.persist(self.path.join(sheet::NAME))?;
        Ok(())
    }
}
