//! The CSV file of an experiment: one row per job.
//!
//! Every number is whole, so no spreadsheet's decimal mark can change its meaning unnoticed.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;
use troc_model::{MAX_SWEEP_FILE_BYTES, Text, parse_table};

use super::trial::Job;
use super::{Curve, Setup};
use crate::lab::rate::Rate;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Row {
    pub(crate) setup: Setup,
    pub(crate) curve: Curve,
    /// Which run, from 1. Each run is a new lab or a new simulation.
    pub(crate) run: u64,
    /// Which job of that run, from 1.
    pub(crate) job: u64,
    pub(crate) measured: Job,
    /// Whether the run was in the simulator, and not in a lab.
    pub(crate) is_simulated: bool,
    /// The name of the `--topology`, or nothing for equal links.
    pub(crate) topology: String,
    /// The user's `--set`s.
    pub(crate) settings: String,
    pub(crate) command: String,
    pub(crate) hardware: String,
}

/// A column's name, and its cell in a row.
type Column = (&'static str, fn(&Row) -> String);

const SETTINGS: &str = "settings";
const TOPOLOGY: &str = "topology";
const SIMULATED: &str = "simulated";
/// A file has these columns only if some row has something in them.
const OPTIONAL_COLUMNS: [&str; 3] = [SETTINGS, TOPOLOGY, SIMULATED];
const COLUMNS: [Column; 23] = [
    ("curve", |row| row.curve.key().into()),
    ("files", |row| row.setup.files.to_string()),
    ("file_bytes", |row| row.setup.file_bytes.to_string()),
    ("cache_files", |row| row.setup.cache_files.to_string()),
    ("run", |row| row.run.to_string()),
    ("job", |row| row.job.to_string()),
    ("time_ms", |row| row.measured.time.as_millis().to_string()),
    ("limit_ms", |row| row.measured.limit.as_millis().to_string()),
    ("origin_bytes", |row| row.measured.origin_bytes.to_string()),
    ("ftp_bytes", |row| row.measured.received_bytes[0].to_string()),
    ("bittorrent_bytes", |row| row.measured.received_bytes[1].to_string()),
    ("stream_bytes", |row| row.measured.received_bytes[2].to_string()),
    ("tasks", |row| row.setup.tasks.to_string()),
    ("jobs", |row| row.setup.jobs.to_string()),
    ("sites", |row| row.setup.sites.to_string()),
    ("site_nodes", |row| row.setup.site_nodes.to_string()),
    ("bits_per_second", |row| row.setup.rate.0.to_string()),
    ("scale", |row| row.setup.scale.to_string()),
    (SETTINGS, |row| row.settings.clone()),
    ("command", |row| row.command.clone()),
    ("hardware", |row| row.hardware.clone()),
    (TOPOLOGY, |row| row.topology.clone()),
    (SIMULATED, |row| if row.is_simulated { "yes".into() } else { String::new() }),
];

pub(super) fn to_csv(rows: &[Row]) -> Result<Vec<u8>> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    let is_needed = |(name, cell): &Column| {
        !OPTIONAL_COLUMNS.contains(name) || rows.iter().any(|row| !cell(row).is_empty())
    };
    let columns: Vec<Column> = COLUMNS.into_iter().filter(is_needed).collect();
    writer.write_record(columns.iter().map(|(name, _)| name))?;
    rows.iter().try_for_each(|row| writer.write_record(columns.iter().map(|(_, cell)| cell(row))))?;
    Ok(writer.into_inner()?)
}

pub(crate) fn read(path: &Path) -> Result<Vec<Row>> {
    let load = || {
        let mut bytes = Vec::new();
        File::open(path)?.take(MAX_SWEEP_FILE_BYTES).read_to_end(&mut bytes)?;
        ensure!((bytes.len() as u64) < MAX_SWEEP_FILE_BYTES, "it is too large to be an experiment's");
        from_csv(&bytes)
    };
    load().with_context(|| format!("cannot read {}", path.display()))
}

fn is_named(heading: &[u8], name: &str) -> bool {
    heading.eq_ignore_ascii_case(name.as_bytes())
}

fn from_csv(bytes: &[u8]) -> Result<Vec<Row>> {
    let table = parse_table(bytes, |heading| COLUMNS.iter().any(|(name, _)| is_named(heading, name)))?;
    for (name, _) in COLUMNS.into_iter().filter(|(name, _)| !OPTIONAL_COLUMNS.contains(name)) {
        let is_there = table.columns.iter().any(|heading| is_named(heading, name));
        ensure!(is_there, "it has no column `{name}`; give a CSV file that `troc-testnet experiment` wrote");
    }
    let rows = table.rows.iter().zip(1..).map(|(cells, number)| {
        parse_row(&table.columns, cells).with_context(|| format!("row {number} under the header"))
    });
    rows.collect()
}

fn parse_row(headings: &[Text], cells: &[Text]) -> Result<Row> {
    let text = |name: &str| {
        let cell = headings.iter().zip(cells).find(|(heading, _)| is_named(heading, name));
        cell.map(|(_, cell)| cell.to_string()).unwrap_or_default()
    };
    let number = |name: &str| {
        let cell = text(name);
        cell.parse::<u64>().ok().with_context(|| {
            format!("{name} is `{cell}`; write a whole number in digits alone, with no separator or exponent")
        })
    };
    let curve = Curve::from_str(&text("curve"), true).ok();
    let curve = curve.with_context(|| {
        format!("curve is `{}`, not one of {}", text("curve"), Curve::ALL.map(Curve::key).join(", "))
    })?;
    let is_simulated = match text(SIMULATED).to_lowercase().as_str() {
        "yes" => true,
        "" | "no" => false,
        other => bail!("{SIMULATED} is `{other}`; write yes, or leave it empty"),
    };
    let setup = Setup {
        files: number("files")?,
        file_bytes: number("file_bytes")?,
        cache_files: number("cache_files")?,
        tasks: number("tasks")?,
        jobs: number("jobs")?,
        sites: number("sites")?,
        site_nodes: number("site_nodes")?,
        rate: Rate(number("bits_per_second")?),
        scale: number("scale")?,
    };
    setup.check()?;
    let measured = Job {
        time: Duration::from_millis(number("time_ms")?),
        limit: Duration::from_millis(number("limit_ms")?),
        origin_bytes: number("origin_bytes")?,
        received_bytes: [number("ftp_bytes")?, number("bittorrent_bytes")?, number("stream_bytes")?],
    };
    ensure!(!measured.time.is_zero(), "time_ms is 0, and no job takes no time");
    let (settings, command, hardware) = (text(SETTINGS), text("command"), text("hardware"));
    Ok(Row {
        setup,
        curve,
        run: number("run")?,
        job: number("job")?,
        measured,
        is_simulated,
        topology: text(TOPOLOGY),
        settings,
        command,
        hardware,
    })
}

/// Splits rows into the runs to report, and the simulator's predictions of them. If any row is from a lab, these are
/// the lab rows and the simulated rows. Otherwise all rows are runs to report, and there are no predictions.
pub(crate) fn runs_and_predictions(rows: &[Row]) -> (Vec<Row>, Vec<Row>) {
    let has_labs = rows.iter().any(|row| !row.is_simulated);
    rows.iter().cloned().partition(|row| !(has_labs && row.is_simulated))
}

impl Row {
    /// A line for each column in which this row from a file differs from the row that is wanted now.
    pub(super) fn differences(&self, wanted: &Self) -> Vec<String> {
        let cells = COLUMNS.iter().map(|(name, cell)| (name, cell(self), cell(wanted)));
        cells
            .filter(|(_, there, now)| there != now)
            .map(|(name, there, now)| format!("{name} is `{there}` there, and `{now}` now"))
            .collect()
    }

    /// The links that it was measured on, in words.
    pub(crate) fn links(&self) -> String {
        match self.topology.as_str() {
            "" => format!("{} links", self.setup.rate),
            name => format!("the links of `{name}`"),
        }
    }
}

#[cfg(test)]
impl Row {
    pub(crate) fn example(setup: Setup, curve: Curve, millis: u64) -> Self {
        let (time, limit) = (Duration::from_millis(millis), Duration::from_millis(500));
        let measured =
            Job { time, limit, origin_bytes: 2 * setup.distinct_bytes(), received_bytes: [3, 1, 0] };
        let (command, hardware) = ("troc-testnet experiment sdr --sdr 1,25".into(), "2 cores".into());
        Self {
            setup,
            curve,
            run: 1,
            job: 1,
            measured,
            is_simulated: false,
            topology: String::new(),
            settings: String::new(),
            command,
            hardware,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    fn saved() -> (Vec<Row>, String) {
        let row =
            Row { command: "troc-testnet".into(), ..Row::example(Setup::example(), Curve::Ftp, 12_345) };
        let text = String::from_utf8(to_csv(std::slice::from_ref(&row)).unwrap()).unwrap();
        (vec![row], text)
    }

    #[test]
    fn a_file_that_a_spreadsheet_saved_again_reads_the_same() {
        let (rows, text) = saved();
        let semicolons = format!("\u{feff}Results\r\n\r\n{}", text.replace(',', ";").replace('\n', "\r\n"));
        for text in [semicolons, text.replace(',', "\t"), text.replace("ftp", "FTP")] {
            assert_eq!(from_csv(text.as_bytes()).unwrap(), rows, "{text}");
        }
    }

    #[test]
    fn a_file_has_no_empty_column_but_one_that_has_is_still_read() {
        let (rows, text) = saved();
        assert!(!text.contains(",,") && !text.contains(",\n"), "{text}");
        let (header, row) = text.trim_end().split_once('\n').unwrap();
        assert_eq!(from_csv(format!("{header},settings,topology\n{row},,\n").as_bytes()).unwrap(), rows);
    }

    #[test]
    fn a_changed_cell_or_column_is_refused_by_name() {
        for (old, new, message) in [
            ("12345", "12.345", "row 1 under the header: time_ms is `12.345`"),
            ("12345", "1.23E+04", "no separator or exponent"),
            ("12345", "0", "time_ms is 0"),
            ("ftp,25", "ftp,0", "at least 1 file"),
            ("ftp,25", "http,25", "curve is `http`"),
            ("time_ms", "time", "no column `time_ms`"),
        ] {
            let error = format!("{:#}", from_csv(saved().1.replace(old, new).as_bytes()).unwrap_err());
            assert!(error.contains(message), "{error}");
        }
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn rows_read_back_as_written(numbers: [u32; 8], text in "a[a-z,;|\t\"' =é]{0,30}z") {
            let [a, b, c, d, e, f, g, h] = numbers.map(u64::from);
            let mut row = Row::example(Setup { cache_files: a, ..Setup::example() }, Curve::ALL[a as usize % Curve::ALL.len()], b + 1);
            (row.run, row.job, row.measured.origin_bytes, row.measured.received_bytes) = (c, d, e, [f, g, h]);
            (row.settings, row.command, row.is_simulated) = (text.clone(), text, c % 2 == 0);
            let rows = vec![row; 2];
            prop_assert_eq!(from_csv(&to_csv(&rows).unwrap()).unwrap(), rows);
        }
    }
}
