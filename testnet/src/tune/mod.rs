//! `troc-testnet tune`: from measured curves to the thresholds of `transfer.share = "heuristic"`.

mod fit;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use troc_model::units::Size;

use self::fit::Duel;
use crate::experiment::{self, Curve, Row, Setup, Thresholds};
use crate::markdown;
use crate::statistics::Spread;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// CSV files that `troc-testnet experiment` wrote, all on the same links
    #[arg(required = true, value_name = "CSV")]
    files: Vec<PathBuf>,
    /// Use only the runs that were measured with this --topology
    #[arg(long, value_name = "NAME|FILE")]
    topology: Option<String>,
}

pub(crate) fn run(args: Args) -> Result<ExitCode> {
    let files: Vec<Vec<Row>> = args.files.iter().map(|path| experiment::read(path)).collect::<Result<_>>()?;
    let mut rows = files.concat();
    if let Some(name) = &args.topology {
        rows.retain(|row| row.topology.eq_ignore_ascii_case(name));
        ensure!(
            !rows.is_empty(),
            "no run is on `{name}`; measure some with `troc-testnet experiment --topology`"
        );
    }
    print!("{}", suggest(&rows)?);
    Ok(ExitCode::SUCCESS)
}

/// A `[transfer]` table, with the evidence in comments.
fn suggest(rows: &[Row]) -> Result<String> {
    let first = &rows[0].setup;
    if let Some(other) = rows.iter().find(|row| row.topology != rows[0].topology) {
        bail!(
            "the runs are on {} and on {}; thresholds depend on the links, so choose with --topology",
            rows[0].links(),
            other.links()
        );
    }
    if let Some(Row { setup: other, .. }) = rows.iter().find(|row| row.setup.rate != first.rate) {
        bail!(
            "the runs are at {} and at {}; thresholds depend on the rate, so tune for one",
            first.rate,
            other.rate
        );
    }
    let duels = duels(rows);
    ensure!(!duels.is_empty(), "no point has both the ftp and the bittorrent curve; measure both");
    let least_scale = rows.iter().map(|row| row.setup.scale).fold(first.scale, u64::min);
    let reference = Thresholds::reference(least_scale);
    let best = fit::fit(&duels, reference);

    let header = ["file size", "tasks a file", "classic FTP (s)", "BitTorrent (s)", "offer"];
    let line = |duel: &Duel| {
        let offer = if best.offer_bittorrent(duel.size, duel.sharing) { "both" } else { "FTP" };
        let [ftp, bittorrent] = [duel.ftp_seconds, duel.bittorrent_seconds].map(|time| format!("{time:.2}"));
        vec![Size(duel.size).to_string(), duel.sharing.to_string(), ftp, bittorrent, offer.into()]
    };
    let mut notes =
        format!("Measured on {}:\n{}\n", rows[0].links(), markdown::table(&header, duels.iter().map(line)));
    let [loss, reference_loss] =
        [best, reference].map(|thresholds| 100.0 * fit::mean_loss(&duels, thresholds));
    writeln!(
        notes,
        "Against the faster protocol at each point, these thresholds lose {loss:.1}% on average."
    )?;
    let Thresholds { small, large, min_sharing } = reference;
    let [small, large] = [small, large].map(|size| Size(size).exact());
    writeln!(notes, "The starting ones ({small}, {large}, {min_sharing}) lose {reference_loss:.1}%.")?;
    let sizes: BTreeSet<u64> = duels.iter().map(|duel| duel.size).collect();
    let sharings: BTreeSet<u64> = duels.iter().map(|duel| duel.sharing).collect();
    for (count, what, name) in
        [(sizes.len(), "file size", "size"), (sharings.len(), "degree of sharing", "sdr")]
    {
        if count == 1 {
            writeln!(notes, "Only one {what} is measured; add the `{name}` experiment.")?;
        }
    }

    let comments: String = notes.lines().map(|line| format!("# {line}\n")).collect();
    let [small, large] = [best.small, best.large].map(|size| Size(size).exact());
    Ok(format!(
        "{comments}[transfer]\nsmall = \"{small}\"\nlarge = \"{large}\"\nmin_sharing = {}\n",
        best.min_sharing
    ))
}

/// The points at which both protocols were measured under the same conditions.
fn duels(rows: &[Row]) -> Vec<Duel> {
    let mut points: BTreeMap<(Setup, &str), Vec<&Row>> = BTreeMap::new();
    // Later jobs of a lab measure its caches, not the protocol.
    for row in rows.iter().filter(|row| row.job == 1) {
        points.entry((row.setup, &row.settings)).or_default().push(row);
    }
    let duel = |((setup, _), rows): ((Setup, _), Vec<&Row>)| {
        let seconds = |curve| {
            let runs = rows.iter().filter(|row| row.curve == curve);
            Some(Spread::of(runs.map(|row| row.measured.time.as_secs_f64()))?.median)
        };
        let (ftp_seconds, bittorrent_seconds) = (seconds(Curve::Ftp)?, seconds(Curve::Bittorrent)?);
        Some(Duel { size: setup.file_bytes, sharing: setup.sharing(), ftp_seconds, bittorrent_seconds })
    };
    let mut duels: Vec<Duel> = points.into_iter().filter_map(duel).collect();
    duels.sort_by_key(|duel| (duel.size, duel.sharing));
    duels
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lab::rate::Rate;

    fn both(kib: u64, files: u64, ftp_millis: u64, bittorrent_millis: u64) -> [Row; 2] {
        let setup = Setup { file_bytes: kib << 10, files, ..Setup::example() };
        [
            Row::example(setup, Curve::Ftp, ftp_millis),
            Row::example(setup, Curve::Bittorrent, bittorrent_millis),
        ]
    }

    #[test]
    fn thresholds_move_to_between_the_points_where_the_winner_changes() {
        let mut rows = [both(1024, 25, 100, 200), both(4096, 25, 400, 200), both(1024, 1, 400, 100)].concat();
        rows.extend(both(1024, 25, 9000, 1).map(|row| Row { job: 2, ..row }));
        let text = suggest(&rows).unwrap();
        assert!(
            text.ends_with("[transfer]\nsmall = \"320KiB\"\nlarge = \"2MiB\"\nmin_sharing = 10\n"),
            "{text}"
        );
        assert!(text.contains("thresholds lose 0.0%") && text.contains("10) lose 26.0%"), "{text}");
    }

    #[test]
    fn runs_that_cannot_be_compared_are_refused() {
        let [ftp, bittorrent] = both(1024, 25, 100, 200);
        let faster = Row { setup: Setup { rate: Rate::mbit(100), ..ftp.setup }, ..bittorrent.clone() };
        assert!(
            suggest(&[ftp.clone(), faster]).unwrap_err().to_string().contains("8 Mbit/s and at 100 Mbit/s")
        );
        let other = Row { settings: "transfer.relay=false".into(), ..bittorrent };
        assert!(suggest(&[ftp, other]).unwrap_err().to_string().contains("no point has both"));
    }
}
