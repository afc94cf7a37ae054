//! `troc usage`.

use std::io::Write;

use anyhow::Result;
use chrono::Local;
use troc_client::internal::api::{SiteReport, UsageBy, UsageQuery, UsageRow};
use troc_client::internal::sheet::{encode_row, escape_formula};
use troc_model::Text;

use super::print::{self, note};
use super::{Context, Succeeded};
use crate::dates::{parse_moment, rfc3339};

const SECONDS_PER_HOUR: f64 = 3600.0;
/// The cell for what is not known, such as the user of another site's tasks.
const UNKNOWN: &str = "-";

#[derive(clap::Args)]
pub(super) struct PeriodArgs {
    /// The start: a duration before now, a date such as 2026-12-01, a month such as 2026-12, this-month or last-month
    /// [default: 30 days before the end]
    #[arg(long, value_name = "TIME")]
    since: Option<String>,
    /// The end, which is not included [default: now]
    #[arg(long, value_name = "TIME")]
    until: Option<String>,
}

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    period: PeriodArgs,
    /// What to sum by
    #[arg(long, value_enum, default_value_t = By::User, ignore_case = true)]
    by: By,
    /// Print CSV, with times in seconds
    #[arg(long, conflicts_with = "json")]
    csv: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum By {
    User,
    Site,
    Node,
    Job,
}

/// A column that says which runs a row is about: its heading in CSV, and its cell.
type Label = (&'static str, fn(&UsageRow) -> Option<String>);

const USER: Label = ("user", |row| row.user.clone());
const SITE: Label = ("site", |row| row.site.clone());
const RAN_AT: Label = ("ran_at", |row| row.ran_at.clone());
const NODE: Label = ("node", |row| row.node.clone());
const JOB: Label = ("job", |row| row.job.map(|id| id.to_string()));
const JOB_NAME: Label = ("name", |row| row.job_name.clone());

impl PeriodArgs {
    /// The query for this period. Its dates are resolved here, and not by the node, so that they are in the user's time
    /// zone.
    pub(super) fn query(&self, by: Option<UsageBy>) -> Result<UsageQuery> {
        let now = Local::now();
        let absolute = |text: &str| parse_moment(text, now).map(rfc3339);
        Ok(UsageQuery {
            since: self.since.as_deref().map(absolute).transpose()?,
            until: self.until.as_deref().map(absolute).transpose()?,
            by,
        })
    }
}

/// Says which period a report covers, and whose records it lacks.
pub(super) fn note_coverage<Row>(report: &SiteReport<Row>) {
    let nothing = if report.rows.is_empty() { "nothing is recorded " } else { "" };
    note!("{nothing}from {} until {}", report.since, report.until);
    if !report.missing.is_empty() {
        note!(
            "this lacks the records of machines that are off or too old: {}",
            print::names(&report.missing)
        );
    }
}

pub(super) fn show(context: &Context, args: Args) -> Result<Succeeded> {
    let (by, labels): (_, &[Label]) = match args.by {
        By::User => (UsageBy::User, &[USER, SITE]),
        By::Site => (UsageBy::Site, &[SITE, RAN_AT]),
        By::Node => (UsageBy::Node, &[NODE, RAN_AT]),
        By::Job => (UsageBy::Job, &[JOB, JOB_NAME, USER, SITE]),
    };
    let query = args.period.query(Some(by))?;
    let report = context.connect_or_restart()?.usage(&query)?;
    context.report(&report, || {
        note_coverage(&report);
        if args.csv { print_csv(labels, &report.rows) } else { print_table(labels, &report.rows) }
    })?;
    Ok(true)
}

fn print_csv(labels: &[Label], rows: &[UsageRow]) -> Result<()> {
    let mut out = std::io::stdout().lock();
    let headings = labels.iter().map(|(heading, _)| *heading).chain([
        "runs",
        "slot_seconds",
        "cpu_seconds",
        "gpu_seconds",
    ]);
    out.write_all(&encode_row(&Vec::from_iter(headings.map(Text::from)))?)?;
    for row in rows {
        let times =
            [row.slot_seconds, row.cpu_seconds, row.gpu_seconds].map(|seconds| format!("{seconds:.0}"));
        let cells = labels
            .iter()
            .map(|(_, cell)| cell(row).unwrap_or_default())
            .chain([row.runs.to_string()])
            .chain(times);
        out.write_all(&encode_row(&Vec::from_iter(cells.map(|cell| escape_formula(cell.as_bytes()))))?)?;
    }
    Ok(())
}

fn print_table(labels: &[Label], rows: &[UsageRow]) -> Result<()> {
    if rows.is_empty() {
        return Ok(());
    }
    let all_slot_seconds: f64 = rows.iter().map(|row| row.slot_seconds).sum();
    let headings = labels.iter().map(|(heading, _)| heading.replace('_', " ").to_uppercase());
    let header =
        headings.chain(["RUNS", "SLOT TIME", "SHARE", "CPU TIME", "GPU TIME"].map(String::from)).collect();
    let line = |row: &UsageRow| {
        let share = format!("{:.0}%", 100.0 * row.slot_seconds / all_slot_seconds.max(f64::MIN_POSITIVE));
        let figures = [
            row.runs.to_string(),
            time(row.slot_seconds),
            share,
            time(row.cpu_seconds),
            time(row.gpu_seconds),
        ];
        labels.iter().map(|(_, cell)| cell(row).unwrap_or(UNKNOWN.into())).chain(figures).collect()
    };
    print::table::<Vec<String>>(std::iter::once(header).chain(rows.iter().map(line)))
}

fn time(seconds: f64) -> String {
    if seconds < SECONDS_PER_HOUR {
        format!("{seconds:.0}s")
    } else {
        format!("{:.1}h", seconds / SECONDS_PER_HOUR)
    }
}
