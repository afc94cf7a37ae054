//! Finding the pairs of braces in a word.

use std::collections::BTreeSet;
use std::fmt;

use troc_model::Text;

/// The endings with which a placeholder gives a part of a path. Longer ones come first.
const PATH_PARTS: [&str; 4] = ["/.", "//", "/", "."];
/// No placeholder is longer.
const MAX_INSIDE_BYTES: usize = 256;

/// A pair of braces that has no others inside it. It is displayed as it was typed.
pub(super) struct Braces<'a> {
    pub(super) before: &'a str,
    pub(super) inside: &'a str,
    pub(super) after: &'a str,
}

impl Braces<'_> {
    /// Whether the braces come straight after one of these characters.
    pub(super) fn follows(&self, characters: &str) -> bool {
        self.before.ends_with(|last| characters.contains(last))
    }
}

impl fmt::Display for Braces<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{{{}}}", self.inside)
    }
}

pub(super) fn find(word: &str) -> impl Iterator<Item = Braces<'_>> {
    word.match_indices('{').filter_map(move |(open, _)| {
        let rest = &word[open + 1..];
        let (inside, from_close) = rest.split_at(rest.find(['{', '}'])?);
        let after = from_close.strip_prefix('}')?;
        (inside.len() < MAX_INSIDE_BYTES).then_some(Braces { before: &word[..open], inside, after })
    })
}

/// Splits what is inside braces into a name and the ending that asks for a part of a path, if any.
pub(super) fn split_path_part(inside: &str) -> (&str, &str) {
    PATH_PARTS.into_iter().find_map(|part| Some((inside.strip_suffix(part)?, part))).unwrap_or((inside, ""))
}

/// What the braces may name. A column's name may itself end like a part of a path, as `No.` does.
pub(super) fn possible_names(inside: &str) -> impl Iterator<Item = &str> {
    [inside].into_iter().chain(PATH_PARTS.into_iter().filter_map(move |part| inside.strip_suffix(part)))
}

/// The names that a job's words have in braces.
pub(crate) struct UsedNames(BTreeSet<String>);

impl UsedNames {
    pub(crate) fn of(words: &[&Text]) -> Self {
        let mut names = BTreeSet::new();
        for word in words {
            let word = word.to_string();
            for braces in find(&word).filter(|braces| !braces.follows("$")) {
                names.extend(possible_names(braces.inside).map(str::to_ascii_lowercase));
            }
        }
        Self(names)
    }

    pub(crate) fn contains(&self, column: &[u8]) -> bool {
        self.0.contains(&String::from_utf8_lossy(column).to_ascii_lowercase())
    }
}
