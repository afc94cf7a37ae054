//! Sizes and durations as people write them: `20MiB`, `90s`.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use bytesize::ByteSize;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// A number of bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Size(pub u64);

impl Size {
    /// So many mebibytes.
    pub const fn mib(count: u64) -> Self {
        Self(count << 20)
    }

    /// A spelling that parses back to the same number.
    pub fn exact(self) -> String {
        let units = [("TiB", 40), ("GiB", 30), ("MiB", 20), ("KiB", 10)];
        match units.into_iter().find(|(_, bits)| self.0 != 0 && self.0.trailing_zeros() >= *bits) {
            Some((unit, bits)) => format!("{}{unit}", self.0 >> bits),
            None => format!("{}B", self.0),
        }
    }
}

/// Rounded, for people.
impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        ByteSize(self.0).display().iec().fmt(f)
    }
}

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let size: Result<ByteSize, _> = text.trim().parse();
        size.map(|size| Self(size.0))
            .map_err(|_| format!("`{text}` is not a size; write it like 20MiB or 1.5GB"))
    }
}

impl Serialize for Size {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.exact())
    }
}

impl<'de> Deserialize<'de> for Size {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged, expecting = "expected a size, such as \"20MiB\"")]
        enum Written {
            Bytes(u64),
            WithUnit(String),
        }
        match Written::deserialize(deserializer)? {
            Written::Bytes(bytes) => Ok(Self(bytes)),
            Written::WithUnit(text) => text.parse().map_err(de::Error::custom),
        }
    }
}

/// A length of time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span(pub Duration);

impl Span {
    /// So many seconds.
    pub const fn secs(count: u64) -> Self {
        Self(Duration::from_secs(count))
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_duration(self.0).fmt(f)
    }
}

impl FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // Far above any use, and far below where adding it to a clock overflows.
        const LONGEST: Duration = Duration::from_secs(100 * 366 * 86_400);
        match humantime::parse_duration(text.trim()) {
            Ok(duration) if duration <= LONGEST => Ok(Self(duration)),
            Ok(_) => Err(format!("`{text}` is longer than the limit of 100 years")),
            Err(_) => Err(format!("`{text}` is not a duration; write it like 90s, 15m or 2h")),
        }
    }
}

impl Serialize for Span {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Span {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged, expecting = "expected a duration with a unit, such as \"90s\"")]
        enum Written {
            WithUnit(String),
        }
        let Written::WithUnit(text) = Written::deserialize(deserializer)?;
        text.parse().map_err(de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_as_people_type_them_and_written_exactly() {
        for text in ["20MiB", "20 MiB", "20mib", " 20480KiB", "20971520"] {
            assert_eq!(text.parse(), Ok(Size::mib(20)), "{text}");
        }
        for size in [Size(0), Size(1025), Size::mib(20), Size::mib(3072)] {
            assert_eq!(size.exact().parse(), Ok(size));
        }
        assert!("1,5GB".parse::<Size>().unwrap_err().contains("1.5GB"));
        assert!("-1MiB".parse::<Size>().is_err());
    }
}
