//! The descriptions of jobs' tasks. A plain job has one, and is read here as a job of one batch.

use anyhow::{Context, Result, ensure};
use rusqlite::{Connection, Row, params};
use troc_model::internal::Description;
use troc_model::{Input, JobId, RangeSet, TaskNumber, Text};

use super::damage::checksum;
use super::jobs::JobRecord;
use super::{execute, json, number, rows, signed};

/// A page of batches ends with the batch that takes it past this size.
const PAGE_BYTES: usize = 4 << 20;

/// A description and its snapshots, as JSON. That is made and parsed away from the journal's thread.
pub(crate) struct EncodedBatch {
    spec: String,
    inputs: String,
}

impl EncodedBatch {
    pub(crate) fn new<'a>(
        description: &Description,
        inputs: impl IntoIterator<Item = (&'a Text, &'a Input)>,
    ) -> Result<Self> {
        Ok(Self {
            spec: serde_json::to_string(description)?,
            inputs: serde_json::to_string(&Vec::from_iter(inputs))?,
        })
    }

    pub(crate) fn checksum(&self) -> i64 {
        checksum([self.spec.as_bytes(), self.inputs.as_bytes()])
    }

    fn read(row: &Row) -> Result<Self> {
        let text = |column| {
            Ok::<_, anyhow::Error>(String::from_utf8_lossy(row.get_ref(column)?.as_bytes()?).into_owned())
        };
        let batch = Self { spec: text("spec")?, inputs: text("inputs")? };
        ensure!(
            row.get::<_, Option<i64>>("checksum")?.is_none_or(|expected| expected == batch.checksum()),
            "its description was damaged in the journal; restore the journal from a backup, or submit the job again"
        );
        Ok(batch)
    }

    /// The description, whose long lists have yet to be loaded.
    pub(crate) fn description(&self) -> Result<Description> {
        Ok(serde_json::from_str(&self.spec)?)
    }

    pub(crate) fn inputs(&self) -> Result<Vec<(Text, Input)>> {
        Ok(serde_json::from_str(&self.inputs)?)
    }
}

/// A batch of a job that has steps or is open.
pub(crate) struct NewBatch {
    pub(crate) encoded: EncodedBatch,
    pub(crate) tasks: u64,
    pub(crate) key: Option<String>,
    pub(crate) step: Option<StepLinks>,
}

/// A step's name, and the names of the steps that it waits for.
pub(crate) struct StepLinks {
    pub(crate) name: String,
    pub(crate) waits_for: Vec<String>,
}

/// Where a batch is in its job.
pub(crate) struct BatchPlace {
    pub(crate) first: TaskNumber,
    pub(crate) tasks: u64,
}

fn read_place(row: &Row) -> Result<BatchPlace> {
    Ok(BatchPlace { first: number(row, "first")?, tasks: number(row, "tasks")? })
}

pub(super) fn insert_description(db: &Connection, job: JobId, description: &EncodedBatch) -> Result<()> {
    let EncodedBatch { spec, inputs } = description;
    execute(
        db,
        "INSERT INTO descriptions VALUES (?, ?, ?, ?)",
        params![job.to_string(), spec, inputs, description.checksum()],
    )?;
    Ok(())
}

pub(super) fn insert(db: &Connection, job: JobId, first: TaskNumber, batch: &NewBatch) -> Result<()> {
    let NewBatch { encoded, tasks, key, step } = batch;
    let name = step.as_ref().map(|step| &step.name);
    let waits_for = step.as_ref().map(|step| serde_json::to_string(&step.waits_for)).transpose()?;
    let row = params![
        job.to_string(),
        signed(first),
        signed(*tasks),
        name,
        waits_for,
        key,
        encoded.checksum(),
        encoded.spec,
        encoded.inputs
    ];
    execute(db, "INSERT INTO batches VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", row)?;
    Ok(())
}

/// Finds the batch that has this key, and gives its checksum too.
pub(super) fn find_by_key(db: &Connection, job: JobId, key: &str) -> Result<Option<(BatchPlace, i64)>> {
    let sql = "SELECT first, tasks, checksum FROM batches WHERE job = ? AND key = ?";
    let mut found: Vec<_> =
        rows(db, sql, params![job.to_string(), key], |row| Ok((read_place(row)?, row.get("checksum")?)))?;
    Ok(found.pop())
}

/// The whole description of a plain job, or what holds for all batches of any other.
pub(crate) fn description(db: &Connection, job: JobId) -> Result<EncodedBatch> {
    let mut found: Vec<_> =
        rows(db, "SELECT * FROM descriptions WHERE job = ?", [job.to_string()], EncodedBatch::read)?;
    found.pop().with_context(|| format!("job {job} has no description"))
}

/// The batch that has a task, with the number of that batch's first task.
pub(crate) fn of_task(
    db: &Connection,
    job: &JobRecord,
    task: TaskNumber,
) -> Result<(TaskNumber, EncodedBatch)> {
    let mut found = with_any_of(db, job, &(task..task + 1).into())?;
    found.pop().with_context(|| format!("job {} has no batch for task {task}", job.id))
}

/// The batches that have any of these tasks, in order, each with the number of its first task.
pub(crate) fn with_any_of(
    db: &Connection,
    job: &JobRecord,
    tasks: &RangeSet,
) -> Result<Vec<(TaskNumber, EncodedBatch)>> {
    if !job.has_batches {
        return Ok(vec![(1, description(db, job.id)?)]);
    }
    let sql = "SELECT * FROM batches WHERE job = ? AND first <= ? ORDER BY first DESC LIMIT 1";
    let mut batches = Vec::new();
    let mut next = 0;
    while let Some(range) = tasks.within(next..job.tasks + 1).next() {
        let mut found: Vec<_> = rows(db, sql, params![job.id.to_string(), signed(range.start)], |row| {
            Ok((read_place(row)?, EncodedBatch::read(row)?))
        })?;
        let (place, batch) = found
            .pop()
            .filter(|(place, _)| range.start < place.first + place.tasks)
            .with_context(|| format!("task {} has no batch in the journal", range.start))?;
        next = place.first + place.tasks;
        batches.push((place.first, batch));
    }
    Ok(batches)
}

/// The next few batches after the task `after`, each with the number of its first task.
pub(crate) fn page(
    db: &Connection,
    job: &JobRecord,
    after: TaskNumber,
) -> Result<Vec<(TaskNumber, EncodedBatch)>> {
    if !job.has_batches {
        return if after == 0 { Ok(vec![(1, description(db, job.id)?)]) } else { Ok(Vec::new()) };
    }
    let mut statement =
        db.prepare_cached("SELECT * FROM batches WHERE job = ? AND first > ? ORDER BY first")?;
    let mut found = statement.query(params![job.id.to_string(), signed(after)])?;
    let (mut batches, mut bytes) = (Vec::new(), 0);
    while bytes < PAGE_BYTES
        && let Some(row) = found.next()?
    {
        let batch = EncodedBatch::read(row)?;
        bytes += batch.spec.len() + batch.inputs.len();
        batches.push((number(row, "first")?, batch));
    }
    Ok(batches)
}

/// The steps of a pipeline, in order. Any other job has none.
pub(crate) fn steps(db: &Connection, job: JobId) -> Result<Vec<(BatchPlace, StepLinks)>> {
    let sql = "SELECT first, tasks, step, waits_for FROM batches WHERE job = ?1 \
               AND (SELECT step FROM batches WHERE job = ?1 AND first = 1) IS NOT NULL ORDER BY first";
    rows(db, sql, [job.to_string()], |row| {
        Ok((read_place(row)?, StepLinks { name: row.get("step")?, waits_for: json(row, "waits_for")? }))
    })
}
