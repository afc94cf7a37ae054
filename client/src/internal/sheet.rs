//! The layout of a results folder, and the rows of its sheet.
//!
//! Task N has its outputs under `N/`, its stdout in `N.out`, and its stderr in `N.err`. With `--keep-failed`, its
//! folder is `N.failed/` if it fails. The sheet, `tasks.csv`, has a row for each task, and is safe to open in a
//! spreadsheet.

use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use troc_model::internal::{JobPlan, shell_line};
use troc_model::{Content, Outcome, Output, Plan, RangeSet, Report, TaskNumber, Text};

use super::api::{State, TaskResult};

/// The name of the sheet.
pub const FILE_NAME: &str = "tasks.csv";
/// The columns about a task's result. They follow the columns that identify the task.
const RESULT_COLUMNS: [&str; 8] =
    ["state", "exit_code", "error", "node", "attempt", "started", "ended", "seconds"];
/// The last columns. A sheet of version 0.1.0 lacks them.
pub(super) const USAGE_COLUMNS: [&str; 3] = ["peak_memory_bytes", "cpu_ms", "staging_ms"];
/// The columns that identify a task of a pipeline or an open job, whose batches may have different sweeps.
const BATCH_COLUMNS: [&str; 4] = ["task", "step", "command", "values"];
/// Most rows fit in this, and the CSV writer's default buffer is far larger.
const ROW_BUFFER_BYTES: usize = 256;

/// Where a task's outputs go in a results folder.
pub fn output_places(plan: &JobPlan, task: TaskNumber, folder: &Path) -> Vec<Output> {
    let task_folder = folder.join(task.to_string());
    plan.outputs(task).iter().map(|output| output.under(&task_folder)).collect()
}

/// The tree of the files that a task has brought back, with where its parts go in a results folder.
pub fn returned_files<'a>(
    plan: &JobPlan,
    result: &'a TaskResult,
    folder: &Path,
) -> Option<(&'a Content, Vec<Output>)> {
    match &result.failed_folder {
        Some(tree) => Some((tree, vec![Output::Path(failed_folder(folder, result.task).as_path().into())])),
        None => Some((result.report.outputs.as_ref()?, output_places(plan, result.task, folder))),
    }
}

pub(super) fn failed_folder(folder: &Path, task: TaskNumber) -> PathBuf {
    folder.join(format!("{task}.failed"))
}

pub(super) fn stdout_file(task: TaskNumber) -> PathBuf {
    format!("{task}.out").into()
}

/// The names of a task's two log files, each with its content. An empty stderr has no content,
/// and gets no file.
pub fn log_files(task: TaskNumber, report: &Report) -> [(PathBuf, Option<&Content>); 2] {
    let stderr = Some(&report.stderr).filter(|log| log.size() > 0);
    [(stdout_file(task), Some(&report.stdout)), (format!("{task}.err").into(), stderr)]
}

/// Puts a quote mark before a cell that starts like a formula, because a spreadsheet would run the formula.
pub fn escape_formula(cell: &[u8]) -> Text {
    let is_number = str::from_utf8(cell).is_ok_and(|text| text.parse::<f64>().is_ok_and(f64::is_finite));
    let starts_formula = cell.trim_ascii_start().first().is_some_and(|first| b"=+-@".contains(first));
    if starts_formula && !is_number { Text([b"'", cell].concat()) } else { cell.into() }
}

/// Encodes a row that this module has made as one line of CSV.
pub fn encode_row(cells: &[Text]) -> io::Result<Vec<u8>> {
    // A spreadsheet may also split cells at a semicolon or a tab, unless they are quoted.
    let may_be_split = cells.iter().any(|cell| cell.iter().any(|byte| b";\t".contains(byte)));
    let quotes = if may_be_split { csv::QuoteStyle::Always } else { csv::QuoteStyle::Necessary };
    let mut writer = csv::WriterBuilder::new()
        .quote_style(quotes)
        .buffer_capacity(ROW_BUFFER_BYTES)
        .from_writer(Vec::new());
    writer.write_record(cells.iter().map(|cell| &cell.0))?;
    writer.into_inner().map_err(csv::IntoInnerError::into_error)
}

/// Whether the job lists its tasks one by one, so that each has a command of its own.
fn has_command_column(plan: &Plan) -> bool {
    !plan.spec().tasks.is_empty()
}

/// The sheet's first row. A value's column keeps its name from the job's table, unless that name is taken.
pub fn header(plan: &JobPlan) -> Vec<Text> {
    let mut names = plan.as_plain().map_or_else(|| BATCH_COLUMNS.map(Text::from).into(), task_columns);
    names.extend(RESULT_COLUMNS.map(Text::from));
    for name in USAGE_COLUMNS {
        // A table's column of this name keeps it, as it did before the sheet had these columns.
        names.push(if names.contains(&name.into()) { format!("troc_{name}").into() } else { name.into() });
    }
    names
}

fn task_columns(plan: &Plan) -> Vec<Text> {
    let mut names = vec![Text::from("task")];
    if has_command_column(plan) {
        names.push("command".into());
    }
    for (column, number) in plan.columns().into_iter().zip(1..) {
        let is_free =
            |name: &Text| !names.contains(name) && !RESULT_COLUMNS.iter().any(|own| own.as_bytes() == name.0);
        let own_name = column.map(|name| escape_formula(name)).filter(is_free);
        names.push(own_name.unwrap_or_else(|| format!("value{number}").into()));
    }
    names
}

/// The first cells of a row, which identify the task: its number, perhaps its command, and its values.
pub(super) fn task_cells(plan: &JobPlan, task: TaskNumber) -> Vec<Text> {
    let mut cells = vec![Text::from(task.to_string())];
    if let Some(plain) = plan.as_plain() {
        cells.extend(has_command_column(plain).then(|| plain.typed_command(task).into()));
        cells.extend(plain.values(task));
    } else {
        let (batch, place) = plan.locate(task);
        let values = shell_line(&batch.values(place)).0;
        cells.extend([
            plan.step_of(task).unwrap_or_default().into(),
            batch.typed_command(place).into(),
            Text(values),
        ]);
    }
    cells.iter().map(|cell| escape_formula(cell)).collect()
}

/// The row of a task that has a result. The task counts as failed if `write_error` says why its files were
/// not written.
pub fn result_row(plan: &JobPlan, result: &TaskResult, write_error: Option<String>) -> Vec<Text> {
    let TaskResult { task, attempt, node, ended_ms, report, usage, .. } = result;
    let date =
        |ms| humantime::format_rfc3339_millis(SystemTime::UNIX_EPOCH + Duration::from_millis(ms)).to_string();
    let error = write_error.or_else(|| (!report.outcome.is_success()).then(|| report.outcome.to_string()));
    let state = if error.is_some() { State::Failed } else { State::Succeeded };
    let exit_code = if let Outcome::Exited(code) = report.outcome { code.to_string() } else { String::new() };
    let result_cells = [
        state.to_string(),
        exit_code,
        error.unwrap_or_default(),
        node.clone(),
        attempt.to_string(),
        date(ended_ms.saturating_sub(report.elapsed_ms)),
        date(*ended_ms),
        format!("{:.3}", report.elapsed_ms as f64 / 1000.0),
    ];
    let mut row = task_cells(plan, *task);
    row.extend(result_cells.map(|cell| escape_formula(cell.as_bytes())));
    let amounts = [usage.peak_memory_bytes, usage.cpu_ms, usage.staging_ms];
    row.extend(amounts.map(|amount| amount.map(|amount| amount.to_string().into()).unwrap_or_default()));
    row
}

/// The row of a task that has no result, though its job has ended.
pub fn row_without_result(plan: &JobPlan, task: TaskNumber, canceled: &RangeSet) -> Vec<Text> {
    let state = if canceled.contains(task) { State::Canceled } else { State::Skipped };
    let mut row = task_cells(plan, task);
    let width = row.len() + RESULT_COLUMNS.len() + USAGE_COLUMNS.len();
    row.push(state.to_string().into());
    row.resize(width, Text::default());
    row
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_cell_is_a_formula_whatever_the_separator() {
        for (cell, written) in [
            ("=1+1", "'=1+1"),
            (" @SUM(A1)", "' @SUM(A1)"),
            ("-x", "'-x"),
            ("-inf", "'-inf"),
            ("-1.5e3", "-1.5e3"),
            ("a;=1", "\"a;=1\""),
            ("a,\"b", "\"a,\"\"b\""),
        ] {
            assert_eq!(
                encode_row(&[escape_formula(cell.as_bytes())]).unwrap(),
                format!("{written}\n").as_bytes()
            );
        }
    }
}
