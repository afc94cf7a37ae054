//! Summing up repeated runs.

/// The median, least and greatest of some measurements.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Spread {
    pub(crate) median: f64,
    pub(crate) least: f64,
    pub(crate) greatest: f64,
}

impl Spread {
    pub(crate) fn of(values: impl IntoIterator<Item = f64>) -> Option<Self> {
        let mut values: Vec<f64> = values.into_iter().collect();
        values.sort_by(f64::total_cmp);
        let (least, greatest) = (*values.first()?, *values.last()?);
        let median = f64::midpoint(values[(values.len() - 1) / 2], values[values.len() / 2]);
        Some(Self { median, least, greatest })
    }
}

/// `1.20 (1.10 to 1.42)`, or the median alone if the runs agree. It takes a precision.
impl std::fmt::Display for Spread {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let digits = f.precision().unwrap_or(2);
        let [median, least, greatest] =
            [self.median, self.least, self.greatest].map(|x| format!("{x:.digits$}"));
        if least == greatest { f.write_str(&median) } else { write!(f, "{median} ({least} to {greatest})") }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_are_shown_as_their_median_and_range() {
        let shown = |values: &[f64]| Spread::of(values.iter().copied()).map(|spread| format!("{spread:.1}"));
        assert_eq!(shown(&[]), None);
        assert_eq!(shown(&[2.0]).unwrap(), "2.0");
        assert_eq!(shown(&[9.0, 1.0, 2.0]).unwrap(), "2.0 (1.0 to 9.0)");
        assert_eq!(shown(&[4.0, 1.0]).unwrap(), "2.5 (1.0 to 4.0)");
    }
}
