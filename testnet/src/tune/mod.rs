//! `troc-testnet tune`: from measured curves to the thresholds of `transfer.share = "heuristic"`.

mod fit;
mod points;

use std::collections::BTreeSet;
use std::fmt::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use troc_model::units::Size;

use self::points::{LEAST_DIFFERENCE, Point, points};
use crate::experiment::{self, Row, Thresholds};
use crate::markdown;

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
    let (runs, predictions) = experiment::runs_and_predictions(&rows);
    if !predictions.is_empty() {
        eprintln!("note: the simulated runs are left out, as there are runs in labs");
    }
    print!("{}", suggest(&runs)?);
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
    let scale = first.scale;
    if let Some(Row { setup: other, .. }) = rows.iter().find(|row| row.setup.scale != scale) {
        bail!("the runs have --scale {scale} and --scale {}; tune for one", other.scale);
    }
    let points = points(rows);
    ensure!(!points.is_empty(), "no point has both the ftp and the bittorrent curve; measure both");
    let defaults = Thresholds::reference(1);
    let duels = Vec::from_iter(points.iter().map(|point| point.duel(defaults)));
    let best = fit::fit(&duels, defaults);

    let header = [
        "file size",
        "tasks a file",
        "settings",
        "classic FTP (s)",
        "BitTorrent (s)",
        "defaults (s)",
        "offer",
    ];
    let line = |point: &Point| {
        let offer = if best.offer_bittorrent(point.size, point.sharing) { "both" } else { "FTP" };
        let times = [Some(point.ftp), Some(point.bittorrent), point.defaults];
        let [ftp, bittorrent, defaults] = times.map(|time| time.map_or("-".into(), |time| time.to_string()));
        let settings = if point.settings.is_empty() { "-".into() } else { point.settings.clone() };
        vec![
            Size(point.size).to_string(),
            point.sharing.to_string(),
            settings,
            ftp,
            bittorrent,
            defaults,
            offer.into(),
        ]
    };
    let source = if rows[0].is_simulated { "Simulated" } else { "Measured" };
    let mut notes =
        format!("{source} on {}:\n{}\n", rows[0].links(), markdown::table(&header, points.iter().map(line)));
    if scale > 1 {
        writeln!(
            notes,
            "The runs had files and thresholds {scale} times smaller. All sizes here are those for a real node."
        )?;
        writeln!(notes, "To measure at those sizes, give the experiments --scale 1.")?;
    }
    let [loss, default_loss] = [best, defaults].map(|thresholds| 100.0 * fit::mean_loss(&duels, thresholds));
    let Thresholds { small, large, min_sharing } = defaults;
    let [small, large] = [small, large].map(|size| Size(size).exact());
    writeln!(
        notes,
        "A difference within the runs' spread, or under {:.0}%, counts as none.",
        100.0 * LEAST_DIFFERENCE
    )?;
    writeln!(notes, "Against the faster offer at each point, these thresholds lose {loss:.1}% on average.")?;
    writeln!(notes, "The defaults ({small}, {large}, {min_sharing}) lose {default_loss:.1}%.")?;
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::experiment::{Curve, Setup};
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
            text.ends_with("[transfer]\nsmall = \"20MiB\"\nlarge = \"128MiB\"\nmin_sharing = 10\n"),
            "{text}"
        );
        assert!(text.contains("thresholds lose 0.0%") && text.contains("10) lose 26.0%"), "{text}");
    }

    const DEFAULTS: &str = "[transfer]\nsmall = \"20MiB\"\nlarge = \"50MiB\"\nmin_sharing = 10\n";

    #[test]
    fn a_difference_within_the_noise_moves_nothing() {
        let slight = both(1024, 25, 100, 105).to_vec();
        let scattered =
            [both(1024, 25, 100, 110), both(1024, 25, 120, 150), both(1024, 25, 160, 155)].concat();
        for rows in [slight, scattered] {
            assert!(suggest(&rows).unwrap().ends_with(DEFAULTS));
        }
    }

    #[test]
    fn a_threshold_stays_if_the_defaults_beat_the_protocol_that_it_would_choose() {
        let mut rows = both(16, 25, 400, 200).to_vec();
        assert!(!suggest(&rows).unwrap().ends_with(DEFAULTS));
        rows.push(Row::example(rows[0].setup, Curve::Defaults, 150));
        let text = suggest(&rows).unwrap();
        assert!(text.ends_with(DEFAULTS) && text.contains("64 times smaller"), "{text}");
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
