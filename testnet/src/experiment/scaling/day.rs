//! The reference day's requests.

pub(super) const REQUESTS: usize = 287_625;
pub(super) const MINUTES: usize = 24 * 60;
/// Requests a minute.
const LEAST: usize = 24;
const MOST: usize = 396;
/// The same on each hour, from midnight to midnight.
const CURVE: [f64; 25] = [
    36.0, 30.0, 26.0, 26.0, 32.0, 60.0, 110.0, 170.0, 230.0, 280.0, 320.0, 340.0, 340.0, 330.0, 330.0, 340.0,
    330.0, 310.0, 290.0, 260.0, 230.0, 190.0, 140.0, 90.0, 50.0,
];
const CALM_MINUTES: usize = 4 * 60;
/// In these, the rate jumps every 5 to 30 minutes, by up to a quarter of the curve.
const IRREGULAR_MINUTES: std::ops::Range<usize> = 12 * 60..18 * 60;
/// Requests take 1, 2 or 3 times so many seconds, so that at the peak ten nodes are 70% busy.
const SMALLEST: f64 = 10.0 * 0.7 * 60.0 / MOST as f64 / 2.0;

/// In seconds.
#[derive(Clone, Copy)]
pub(super) struct Request {
    pub(super) arrival: f64,
    pub(super) time: f64,
}

fn per_minute(rng: &mut fastrand::Rng) -> Vec<usize> {
    let (mut counts, mut jump, mut jump_ends) = (Vec::new(), 1.0, 0);
    for minute in 0..MINUTES {
        if !IRREGULAR_MINUTES.contains(&minute) {
            jump = 1.0;
        } else if minute >= jump_ends {
            (jump, jump_ends) = (0.75 + 0.5 * rng.f64(), minute + rng.usize(5..=30));
        }
        let (hour, part) = (minute / 60, (minute % 60) as f64 / 60.0);
        let rate = jump * (CURVE[hour] + part * (CURVE[hour + 1] - CURVE[hour]));
        // The noise has the variance of independent arrivals.
        let noise = (3.0 * rate).sqrt() * (2.0 * rng.f64() - 1.0);
        counts.push(((rate + noise).round() as usize).clamp(LEAST, MOST));
    }
    let mut total: usize = counts.iter().sum();
    while total != REQUESTS {
        let count = &mut counts[rng.usize(CALM_MINUTES..MINUTES)];
        if (LEAST + 1..MOST).contains(count) {
            (*count, total) =
                if total < REQUESTS { (*count + 1, total + 1) } else { (*count - 1, total - 1) };
        }
    }
    counts
}

/// In the order of their arrival.
pub(super) fn requests(seed: u64) -> Vec<Request> {
    let (mut rng, mut requests) = (fastrand::Rng::with_seed(seed), Vec::with_capacity(REQUESTS));
    for (minute, count) in per_minute(&mut rng).into_iter().enumerate() {
        let mut arrivals: Vec<f64> = (0..count).map(|_| 60.0 * (minute as f64 + rng.f64())).collect();
        arrivals.sort_by(f64::total_cmp);
        let request = |arrival| Request { arrival, time: SMALLEST * f64::from(rng.u8(1..=3)) };
        requests.extend(arrivals.into_iter().map(request));
    }
    requests
}

/// For each step of so many seconds, the nodes that its requests would keep busy.
pub(super) fn offered(requests: &[Request], step: f64) -> Vec<f64> {
    let steps = requests.chunk_by(|a, b| (a.arrival / step).floor() == (b.arrival / step).floor());
    steps.map(|requests| requests.iter().map(|request| request.time).sum::<f64>() / step).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_day_has_the_references_total_extremes_and_calm_night() {
        for seed in 1..=10 {
            let counts = per_minute(&mut fastrand::Rng::with_seed(seed));
            assert_eq!(counts.iter().sum::<usize>(), REQUESTS);
            assert_eq!((counts.iter().min(), counts.iter().max()), (Some(&LEAST), Some(&MOST)));
            assert!(counts[..CALM_MINUTES].iter().all(|&count| count < 50));
        }
    }
}
