//! How a job's results are laid out in a folder: `N/PATH`, `N.out`, `N.err`, and `tasks.csv`, which is safe
//! to open in a spreadsheet.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::Result;
use troc_model::{Content, Outcome, Output, Plan, Report, TaskNumber, Text};

use crate::api::{State, TaskResult};

pub(crate) const NAME: &str = "tasks.csv";
/// The columns after `task` and the values.
const COLUMNS: [&str; 8] = ["state", "exit_code", "error", "node", "attempt", "started", "ended", "seconds"];

pub(crate) fn outputs(plan: &Plan, task: TaskNumber, folder: &Path) -> Vec<Output> {
    plan.outputs(task).iter().map(|output| output.under(&folder.join(task.to_string()))).collect()
}

/// The names of a task's logs, each with its content if it is to exist.
pub(crate) fn logs(task: TaskNumber, report: &Report) -> [(PathBuf, Option<&Content>); 2] {
    let errors = Some(&report.stderr).filter(|log| log.size() > 0);
    [(format!("{task}.out").into(), Some(&report.stdout)), (format!("{task}.err").into(), errors)]
}

/// A spreadsheet runs a cell that starts like a formula, unless a quote mark comes first.
fn inert(cell: &[u8]) -> Text {
    let is_number = str::from_utf8(cell).is_ok_and(|text| text.parse::<f64>().is_ok_and(f64::is_finite));
    let starts_formula = cell.trim_ascii_start().first().is_some_and(|first| b"=+-@".contains(first));
    if starts_formula && !is_number { Text([b"'", cell].concat()) } else { cell.into() }
}

/// One line of the file. The cells are inert already.
pub(crate) fn line(cells: &[Text]) -> Result<Vec<u8>> {
    // A spreadsheet may take a semicolon or a tab for the separator too.
    let may_split = cells.iter().any(|cell| cell.iter().any(|byte| b";\t".contains(byte)));
    let quotes = if may_split { csv::QuoteStyle::Always } else { csv::QuoteStyle::Necessary };
    let mut writer =
        csv::WriterBuilder::new().quote_style(quotes).buffer_capacity(256).from_writer(Vec::new());
    writer.write_record(cells.iter().map(|cell| &cell.0))?;
    Ok(writer.into_inner()?)
}

pub(crate) fn header(plan: &Plan) -> Vec<Text> {
    let (mut names, columns) = (vec![Text::from("task")], plan.columns());
    names.extend((!plan.spec().tasks.is_empty()).then(|| "command".into()));
    for (column, number) in columns.iter().zip(1..) {
        let is_free =
            |name: &Text| !names.contains(name) && !COLUMNS.iter().any(|own| own.as_bytes() == name.0);
        let named = column.map(|name| inert(name)).filter(is_free);
        names.push(named.unwrap_or_else(|| format!("value{number}").into()));
    }
    names.extend(COLUMNS.map(Text::from));
    names
}

/// The cells that say which task a row is about.
pub(crate) fn subject(plan: &Plan, task: TaskNumber) -> Vec<Text> {
    let command = (!plan.spec().tasks.is_empty()).then(|| Text::from(plan.typed_command(task)));
    let cells = [task.to_string().into()].into_iter().chain(command).chain(plan.values(task));
    cells.map(|cell| inert(&cell)).collect()
}

/// `mishap` is what went wrong with a task's files after it had ended.
pub(crate) fn ended(plan: &Plan, result: &TaskResult, mishap: Option<String>) -> Vec<Text> {
    let TaskResult { task, attempt, node, ended_ms, report, .. } = result;
    let date =
        |ms| humantime::format_rfc3339_millis(SystemTime::UNIX_EPOCH + Duration::from_millis(ms)).to_string();
    let error = mishap.or_else(|| (!report.outcome.is_success()).then(|| report.outcome.to_string()));
    let cells = [
        if error.is_some() { State::Failed } else { State::Succeeded }.to_string(),
        if let Outcome::Exited(code) = report.outcome { code.to_string() } else { String::new() },
        error.unwrap_or_default(),
        node.clone(),
        attempt.to_string(),
        date(ended_ms.saturating_sub(report.elapsed_ms)),
        date(*ended_ms),
        format!("{:.3}", report.elapsed_ms as f64 / 1000.0),
    ];
    subject(plan, *task).into_iter().chain(cells.map(|cell| inert(cell.as_bytes()))).collect()
}

/// The row of a task that has no result, though its job has ended.
pub(crate) fn without_result(plan: &Plan, task: TaskNumber) -> Vec<Text> {
    let state = if plan.skipped().contains(task) { State::Skipped } else { State::Canceled };
    let mut cells = subject(plan, task);
    cells.push(state.to_string().into());
    cells.extend(COLUMNS[1..].iter().map(|_| Text::default()));
    cells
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
            assert_eq!(line(&[inert(cell.as_bytes())]).unwrap(), format!("{written}\n").as_bytes());
        }
    }
}
