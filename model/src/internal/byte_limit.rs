//! The words in which a node refuses bytes that pass its limit for a stranger.
//!
//! A refusal reaches other nodes only as text, so its kind is read back from its words. The marks never change.

use crate::units::Size;

/// Marks the refusal of bytes that the limit will allow later. Version 0.1.0 words every refusal so.
const FOR_NOW: &str = "allows a stranger in an hour";
/// Marks the refusal of more bytes than the whole limit.
const FOR_GOOD: &str = "transfers for a stranger in a whole hour";

/// For how long a refusal holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// The stranger has used up its allowance, which refills within an hour.
    ForNow,
    /// The bytes are more than the whole allowance.
    ForGood,
}

/// Says why a node, which is called `node` here, does not move so many bytes for a stranger.
pub fn refusal(bytes: u64, limit: Size, node: &str) -> String {
    let bytes = Size(bytes);
    if bytes > limit {
        format!(
            "{bytes} is more than {node} {FOR_GOOD} ({limit}); make it smaller, or raise public.max_bytes at {node}"
        )
    } else {
        format!(
            "{bytes} more is past what {node} {FOR_NOW} ({limit}); wait, or raise public.max_bytes at {node}"
        )
    }
}

impl Refusal {
    /// The kind of the refusal that an error's text has, if it has one.
    pub fn found_in(text: &str) -> Option<Self> {
        let marks = [(FOR_GOOD, Self::ForGood), (FOR_NOW, Self::ForNow)];
        marks.into_iter().find(|(mark, _)| text.contains(mark)).map(|(_, kind)| kind)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_is_recognised_in_the_words_of_any_version() {
        let kind_of =
            |bytes| Refusal::found_in(&format!("cannot fetch: {}", refusal(bytes, Size(10), "ada")));
        assert_eq!([10, 11].map(kind_of), [Some(Refusal::ForNow), Some(Refusal::ForGood)]);
        let released =
            "2 MiB more is past what ada allows a stranger in an hour (1 MiB); raise public.max_bytes there";
        assert_eq!(Refusal::found_in(released), Some(Refusal::ForNow));
        assert_eq!(Refusal::found_in("it does not answer"), None);
    }
}
