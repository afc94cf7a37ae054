//! A scenario's values that have limits. They are checked as they are read, so an error has its line.

use serde::Deserialize;

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "i64")]
pub(in crate::simulate) struct Count<const LEAST: u32, const MOST: u32>(pub(in crate::simulate) u32);

impl<const LEAST: u32, const MOST: u32> TryFrom<i64> for Count<LEAST, MOST> {
    type Error = String;

    fn try_from(number: i64) -> Result<Self, String> {
        let count = u32::try_from(number).ok().filter(|count| (LEAST..=MOST).contains(count));
        count.map(Self).ok_or_else(|| format!("it must be from {LEAST} to {MOST}"))
    }
}

impl<const LEAST: u32, const MOST: u32> Default for Count<LEAST, MOST> {
    fn default() -> Self {
        Self(LEAST)
    }
}

/// A probability, or a part of a whole.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(try_from = "f64")]
pub(in crate::simulate) struct Share(pub(in crate::simulate) f64);

impl TryFrom<f64> for Share {
    type Error = &'static str;

    fn try_from(number: f64) -> Result<Self, Self::Error> {
        (0.0..=1.0).contains(&number).then_some(Self(number)).ok_or("it is a share, from 0 to 1")
    }
}

/// What a node divides a task's time by.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "f64")]
pub(in crate::simulate) struct Speed(pub(in crate::simulate) f64);

impl TryFrom<f64> for Speed {
    type Error = &'static str;

    fn try_from(number: f64) -> Result<Self, Self::Error> {
        (0.01..=100.0).contains(&number).then_some(Self(number)).ok_or("it must be from 0.01 to 100")
    }
}
