//! The search for the thresholds that lose the least time at the measured points.

use std::collections::BTreeSet;

use crate::experiment::Thresholds;

/// The times of the two offers at one measured point: by FTP alone, and by BitTorrent too.
#[derive(Clone, Copy, Debug)]
pub(super) struct Duel {
    pub(super) size: u64,
    pub(super) sharing: u64,
    pub(super) ftp_seconds: f64,
    pub(super) bittorrent_seconds: f64,
}

/// How much longer than the faster protocol the chosen one takes, as a geometric mean: 0.1 is 10%.
pub(super) fn mean_loss(duels: &[Duel], thresholds: Thresholds) -> f64 {
    let log_loss = |&Duel { size, sharing, ftp_seconds, bittorrent_seconds }: &Duel| {
        let chosen =
            if thresholds.offer_bittorrent(size, sharing) { bittorrent_seconds } else { ftp_seconds };
        (chosen / ftp_seconds.min(bittorrent_seconds)).ln()
    };
    (duels.iter().map(log_loss).sum::<f64>() / duels.len() as f64).exp_m1()
}

/// Of all that fit equally well, gives the nearest to `start`: a threshold moves only on evidence.
pub(super) fn fit(duels: &[Duel], start: Thresholds) -> Thresholds {
    let mut sizes = cuts(duels.iter().map(|duel| duel.size).collect());
    sizes.extend([start.small, start.large]);
    let mut sharings = cuts(duels.iter().map(|duel| duel.sharing).collect());
    sharings.insert(start.min_sharing);

    let score = |thresholds: Thresholds| {
        let Thresholds { small, large, min_sharing } = thresholds;
        let moves = [(small, start.small), (large, start.large), (min_sharing, start.min_sharing)];
        let distance: f64 = moves.iter().map(|&(to, from)| (to as f64 / from as f64).ln().abs()).sum();
        (mean_loss(duels, thresholds), distance)
    };
    let mut best = (score(start), start);
    for &small in &sizes {
        for &large in sizes.range(small..) {
            for &min_sharing in &sharings {
                let thresholds = Thresholds { small, large, min_sharing };
                if score(thresholds) < best.0 {
                    best = (score(thresholds), thresholds);
                }
            }
        }
    }
    best.1
}

/// A value below all those measured, one between each two, and one above all.
fn cuts(measured: BTreeSet<u64>) -> BTreeSet<u64> {
    let between = measured.iter().zip(measured.iter().skip(1)).map(|(&low, &high)| {
        let middle = (low as f64 * high as f64).sqrt().round() as u64;
        // Four bits say more than the measurements do, and read better than the rest.
        let dropped = middle.ilog2().saturating_sub(3);
        [middle >> dropped << dropped, middle].into_iter().find(|&cut| cut > low).unwrap_or(high)
    });
    let ends = [measured.first().map(|low| low.div_ceil(2)), measured.last().map(|high| high * 2)];
    between.chain(ends.into_iter().flatten()).collect()
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    /// Points at which the rule always picks the faster protocol.
    fn obeying(rule: Thresholds, points: Vec<(u64, u64)>) -> Vec<Duel> {
        let duel = |(kib, sharing): (u64, u64)| {
            let bittorrent_seconds = if rule.offer_bittorrent(kib << 10, sharing) { 1.0 } else { 3.0 };
            Duel { size: kib << 10, sharing, ftp_seconds: 2.0, bittorrent_seconds }
        };
        points.into_iter().map(duel).collect()
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn measurements_that_follow_some_thresholds_are_fitted_without_loss(
            points in vec((1..2000u64, 1..30u64), 1..10),
            (small, gap, min_sharing) in (1..1_000_000u64, 0..1_000_000u64, 1..30u64),
        ) {
            let duels = obeying(Thresholds { small, large: small + gap, min_sharing }, points);
            let best = fit(&duels, Thresholds::reference(64));
            prop_assert_eq!(mean_loss(&duels, best), 0.0);
            prop_assert!(best.small <= best.large && best.min_sharing >= 1);
        }

        #[test]
        fn thresholds_that_fit_already_stay(points in vec((1..2000u64, 1..30u64), 1..10)) {
            let start = Thresholds::reference(64);
            prop_assert_eq!(fit(&obeying(start, points), start), start);
        }
    }
}
