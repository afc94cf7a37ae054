//! The measured points, and what each says about the two offers that the thresholds choose between.

use std::collections::BTreeMap;

use super::fit::Duel;
use crate::experiment::{Curve, Row, Setup, Thresholds};
use crate::statistics::Spread;

/// Two times that differ by a smaller share are taken to be equal, however well their runs agree.
pub(super) const LEAST_DIFFERENCE: f64 = 0.1;

/// The seconds that each curve took under the same conditions.
pub(super) struct Point {
    /// The size of a real file that the measured one stands for.
    pub(super) size: u64,
    pub(super) sharing: u64,
    /// The settings that the experiment gave its nodes.
    pub(super) settings: String,
    pub(super) ftp: Spread,
    pub(super) bittorrent: Spread,
    pub(super) defaults: Option<Spread>,
}

/// The points at which both protocols were measured.
pub(super) fn points(rows: &[Row]) -> Vec<Point> {
    let mut by_conditions: BTreeMap<(Setup, &str), Vec<&Row>> = BTreeMap::new();
    // Later jobs of a lab measure its caches, not the protocol.
    for row in rows.iter().filter(|row| row.job == 1) {
        by_conditions.entry((row.setup, &row.settings)).or_default().push(row);
    }
    let point = |((setup, settings), rows): ((Setup, &str), Vec<&Row>)| {
        let seconds = |curve| {
            let runs = rows.iter().filter(|row| row.curve == curve);
            Spread::of(runs.map(|row| row.measured.time.as_secs_f64()))
        };
        // With other thresholds or another offer, that curve does not show what the defaults do.
        let changes_offer = ["small", "large", "min_sharing", "share"]
            .iter()
            .any(|key| settings.contains(&format!("transfer.{key}")));
        Some(Point {
            size: setup.file_bytes.saturating_mul(setup.scale),
            sharing: setup.sharing(),
            settings: settings.into(),
            ftp: seconds(Curve::Ftp)?,
            bittorrent: seconds(Curve::Bittorrent)?,
            defaults: seconds(Curve::Defaults).filter(|_| !changes_offer),
        })
    };
    let mut points: Vec<Point> = by_conditions.into_iter().filter_map(point).collect();
    points.sort_by_key(|point| (point.size, point.sharing));
    points
}

fn is_within_noise(one: Spread, other: Spread) -> bool {
    let do_runs_overlap = one.least <= other.greatest && other.least <= one.greatest;
    do_runs_overlap || (one.median - other.median).abs() < LEAST_DIFFERENCE * one.median.max(other.median)
}

impl Point {
    /// Gives the times of the two offers at this point. Each is that of its protocol's curve, except that the offer
    /// which the `defaults` choose has the time of the defaults' own curve, if that was measured. If the two times
    /// differ only by noise, both offers get the time of the one that the `defaults` choose.
    pub(super) fn duel(&self, defaults: Thresholds) -> Duel {
        let offers_bittorrent = defaults.offer_bittorrent(self.size, self.sharing);
        let (same, other) =
            if offers_bittorrent { (self.bittorrent, self.ftp) } else { (self.ftp, self.bittorrent) };
        let today = self.defaults.unwrap_or(same);
        let other = if is_within_noise(today, other) { today } else { other };
        let (bittorrent, ftp) = if offers_bittorrent { (today, other) } else { (other, today) };
        Duel {
            size: self.size,
            sharing: self.sharing,
            ftp_seconds: ftp.median,
            bittorrent_seconds: bittorrent.median,
        }
    }
}
