//! `troc transfers`.

use anyhow::Result;
use troc_client::internal::api::{Protocol, TransferRow};
use troc_model::units::Size;

use super::usage::{PeriodArgs, note_coverage};
use super::{Context, Succeeded, print};

pub(super) fn show(context: &Context, period: PeriodArgs) -> Result<Succeeded> {
    let query = period.query(None)?;
    let report = context.connect_or_restart()?.transfer_totals(&query)?;
    context.report(&report, || {
        note_coverage(&report);
        if report.rows.is_empty() {
            return Ok(());
        }
        let header = ["KIND", "FILE SIZE", "CAME BY", "FILES", "OF THAT SIZE", "BYTES", "MEAN RATE"];
        print::table_with_header(header, report.rows.iter().map(|row| line(row, &report.rows)))
    })?;
    Ok(true)
}

fn line(row: &TransferRow, all: &[TransferRow]) -> [String; 7] {
    let of_same_size =
        all.iter().filter(|other| (other.is_result, other.least_bytes) == (row.is_result, row.least_bytes));
    let files_of_size: u64 = of_same_size.map(|other| other.files).sum();
    let way = match row.protocol {
        Some(Protocol::Ftp) => "FTP",
        Some(Protocol::Bittorrent) => "BitTorrent",
        Some(Protocol::Stream) => "stream",
        None => "cache hit",
    };
    [
        if row.is_result { "results" } else { "inputs" }.into(),
        format!("{} to {}", Size(row.least_bytes).exact(), Size(row.below_bytes).exact()),
        way.into(),
        row.files.to_string(),
        format!("{:.0}%", 100.0 * row.files as f64 / files_of_size as f64),
        Size(row.bytes).to_string(),
        if row.seconds > 0.0 {
            format!("{}/s", Size((row.bytes as f64 / row.seconds) as u64))
        } else {
            "-".into()
        },
    ]
}
