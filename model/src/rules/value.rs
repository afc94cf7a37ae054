//! The values of context and properties.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::units::{Size, Span};

const MAX_TEXT_BYTES: usize = 200;

/// What an amount counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Unit {
    /// Nothing in particular.
    Plain,
    /// A size.
    Bytes,
    /// A duration.
    Seconds,
    /// Seconds since midnight.
    Clock,
}

/// An observation's or a property's value.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Value {
    /// A number.
    Amount(f64, Unit),
    /// True or false.
    Flag(bool),
    /// Anything else.
    Text(String),
}

/// What values must have in common to be compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Kind {
    Amount(Unit),
    Flag,
    Text,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Amount(Unit::Plain) => "a plain number",
            Self::Amount(Unit::Bytes) => "a size (like 512MiB)",
            Self::Amount(Unit::Seconds) => "a duration (like 10min)",
            Self::Amount(Unit::Clock) => "a time of day (like 22:30)",
            Self::Flag => "true or false",
            Self::Text => "text",
        })
    }
}

impl Value {
    /// A plain number.
    pub fn number(number: impl Into<f64>) -> Self {
        Self::Amount(number.into(), Unit::Plain)
    }

    /// A size.
    pub fn bytes(bytes: u64) -> Self {
        Self::Amount(bytes as f64, Unit::Bytes)
    }

    /// A duration.
    pub fn time(time: Duration) -> Self {
        Self::Amount(time.as_secs_f64(), Unit::Seconds)
    }

    /// Its kind.
    pub fn kind(&self) -> Kind {
        match self {
            Self::Amount(_, unit) => Kind::Amount(*unit),
            Self::Flag(_) => Kind::Flag,
            Self::Text(_) => Kind::Text,
        }
    }

    /// The number, if it is one.
    pub fn amount(&self) -> Option<f64> {
        if let Self::Amount(amount, _) = self { Some(*amount) } else { None }
    }

    pub(super) fn read_flag(word: &str) -> Option<Self> {
        let is = |words: [&str; 2]| words.iter().any(|known| word.eq_ignore_ascii_case(known));
        (is(["true", "yes"]) || is(["false", "no"])).then(|| Self::Flag(is(["true", "yes"])))
    }

    pub(super) fn read_amount(text: &str) -> Option<Self> {
        if let Ok(number) = text.strip_suffix('%').unwrap_or(text).trim_end().parse::<f64>() {
            return number.is_finite().then(|| Self::number(number));
        }
        if let Some((hours, minutes)) = text.split_once(':').filter(|(_, minutes)| minutes.len() == 2) {
            let (hours, minutes) = (hours.parse::<u8>().ok()?, minutes.parse::<u8>().ok()?);
            let seconds = 3600.0 * f64::from(hours) + 60.0 * f64::from(minutes);
            return (minutes < 60 && seconds <= 86_400.0).then_some(Self::Amount(seconds, Unit::Clock));
        }
        let size = || text.parse().ok().map(|Size(bytes)| Self::bytes(bytes));
        let time = || text.to_lowercase().parse().ok().map(|Span(time)| Self::time(time));
        match text.starts_with(|first: char| first.is_ascii_digit()) {
            // `5m` is minutes, and `5M` megabytes.
            true if text.ends_with('M') => size().or_else(time),
            true => time().or_else(size),
            false => None,
        }
    }
}

/// A number with or without a unit, a time of day, true or false, or else one line of text.
impl FromStr for Value {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        if text.is_empty() || text.len() > MAX_TEXT_BYTES || text.contains(char::is_control) {
            return Err(format!("a value is one line of 1 to {MAX_TEXT_BYTES} bytes"));
        }
        Ok(Self::read_amount(text)
            .or_else(|| Self::read_flag(text))
            .unwrap_or_else(|| Self::Text(text.into())))
    }
}

/// Rounded, for people.
impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Amount(number, Unit::Plain) => write!(f, "{}", (number * 100.0).round() / 100.0 + 0.0),
            Self::Amount(bytes, Unit::Bytes) => Size(bytes as u64).fmt(f),
            Self::Amount(seconds, Unit::Seconds) => Span::secs(seconds as u64).fmt(f),
            Self::Amount(seconds, Unit::Clock) => {
                write!(f, "{:02}:{:02}", seconds as u64 / 3600, seconds as u64 / 60 % 60)
            }
            Self::Flag(flag) => flag.fmt(f),
            Self::Text(ref text) => f.write_str(text),
        }
    }
}
