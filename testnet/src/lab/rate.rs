//! The speed of a link, as people write it: `25mbit`, `1 Gbit/s`.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// Bits a second.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Rate(pub(crate) u64);

const SHAPEABLE: RangeInclusive<f64> = 1e5..=1e10;

impl Rate {
    pub(crate) const fn mbit(count: u64) -> Self {
        Self(count * 1_000_000)
    }

    /// How long so many bytes take, without headers.
    pub(crate) fn time_for(self, bytes: u64) -> Duration {
        Duration::from_secs_f64(bytes as f64 * 8.0 / self.0 as f64)
    }
}

impl FromStr for Rate {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim().to_lowercase();
        // `mbps` is left out, as it means bytes to tc and bits to nearly everyone else.
        let bits = [("kbit", 1e3), ("mbit", 1e6), ("gbit", 1e9)].into_iter().find_map(|(unit, factor)| {
            Some(text.trim_end_matches("/s").strip_suffix(unit)?.trim().parse::<f64>().ok()? * factor)
        });
        match bits {
            Some(bits) if SHAPEABLE.contains(&bits) => Ok(Self(bits.round() as u64)),
            Some(_) => Err("a link's rate lies between 100kbit and 10gbit"),
            None => Err("write a rate in kbit, mbit or gbit, like 25mbit or 2.5gbit"),
        }
    }
}

/// A rate in a file that people write.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct WrittenRate(pub(crate) Rate);

impl TryFrom<String> for WrittenRate {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse().map(Self)
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} Mbit/s", self.0 as f64 / 1e6)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    #[test]
    fn rates_are_read_as_people_type_them() {
        for text in ["25mbit", "25 Mbit/s", "25000kbit", " 0.025Gbit"] {
            assert_eq!(text.parse(), Ok(Rate::mbit(25)), "{text}");
        }
        for text in ["25", "25MB/s", "25mbps", "2,5mbit", "0mbit", "-1mbit", "nanmbit", "infgbit"] {
            assert!(text.parse::<Rate>().is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn a_rate_reads_back_as_it_is_shown(bits in 100_000..=10_000_000_000u64) {
            prop_assert_eq!(Rate(bits).to_string().parse(), Ok(Rate(bits)));
        }
    }
}
