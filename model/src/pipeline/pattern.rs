//! Paths and globs, compared name by name and without looking at any disk.

use bstr::ByteSlice;
use glob::{MatchOptions, Pattern};

use crate::internal::InputPattern;
use crate::{Output, Text};

const WILDCARDS: &[u8] = b"*?[";

/// The part of a glob between two slashes.
pub struct NamePattern {
    /// What comes before the first wildcard.
    pub start: Text,
    /// What comes after the last wildcard.
    end: Text,
    /// The compiled pattern, or `None` if the part has no wildcard.
    pattern: Option<Pattern>,
}

impl NamePattern {
    /// Reads a part as a shell would. A `\` makes the next character stand for itself.
    pub fn parse(part: &[u8]) -> Self {
        let mut literal = Vec::new();
        let mut start_length = None;
        let mut end_offset = 0;
        // The `glob` crate escapes with brackets, negates with `!` alone, and refuses `**` within a name.
        let mut translated = Vec::new();
        let mut bytes = part.iter().copied();
        while let Some(byte) = bytes.next() {
            if byte == b'\\' {
                let escaped = bytes.next().unwrap_or(byte);
                literal.push(escaped);
                let needs_brackets = b"*?[]".contains(&escaped);
                translated.extend(if needs_brackets { vec![b'[', escaped, b']'] } else { vec![escaped] });
                continue;
            }
            if WILDCARDS.contains(&byte) {
                start_length.get_or_insert(literal.len());
            }
            literal.push(byte);
            if b"*?]".contains(&byte) {
                end_offset = literal.len();
            }
            match (translated.last(), byte) {
                (Some(b'*'), b'*') => {}
                (Some(b'['), b'^') => translated.push(b'!'),
                _ => translated.push(byte),
            }
        }
        // A shell takes a bracket that is not closed as it is.
        match (start_length, Pattern::new(&String::from_utf8_lossy(&translated))) {
            (Some(length), Ok(pattern)) => Self {
                start: literal[..length].into(),
                end: literal[end_offset..].into(),
                pattern: Some(pattern),
            },
            _ => Self::literal(&literal),
        }
    }

    fn literal(name: &[u8]) -> Self {
        Self { start: name.into(), end: Text::default(), pattern: None }
    }

    /// Whether the part has a wildcard.
    pub fn has_wildcard(&self) -> bool {
        self.pattern.is_some()
    }

    /// Whether a shell would find a file of this name. Its wildcards do not match a leading dot.
    pub fn matches(&self, name: &[u8]) -> bool {
        self.matches_with(name, MatchOptions { require_literal_leading_dot: true, ..MatchOptions::new() })
    }

    fn matches_with(&self, name: &[u8], options: MatchOptions) -> bool {
        match &self.pattern {
            Some(pattern) => name.ends_with(&self.end) && pattern.matches_with(&name.to_str_lossy(), options),
            None => self.start[..] == *name,
        }
    }

    /// Whether some name could match both this part of an input and a part of an output. Two wildcards are taken
    /// to overlap unless their starts or their ends rule that out.
    fn overlaps(&self, output: &Self) -> bool {
        match (self.has_wildcard(), output.has_wildcard()) {
            (_, false) => self.matches(&output.start),
            (false, true) => output.matches_with(&self.start, MatchOptions::new()),
            (true, true) => {
                (self.start.starts_with(&output.start) || output.start.starts_with(&self.start))
                    && (self.end.ends_with(&output.end) || output.end.ends_with(&self.end))
            }
        }
    }
}

enum Part {
    Name(NamePattern),
    /// `**`, which stands for any number of folders.
    AnyDepth,
}

/// Whether an input is an output, lies in it or contains it. A later variant is a surer match.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Meeting {
    /// The input lies in the output, if that is a folder.
    InputInside,
    /// The output lies in the input, which is then a folder.
    OutputInside,
    Same,
}

/// A path or a glob, as a list of its parts.
pub(super) struct PathPattern(Vec<Part>);

impl PathPattern {
    pub(super) fn of_path(path: &[u8]) -> Self {
        Self(names(path).map(|name| Part::Name(NamePattern::literal(name))).collect())
    }

    pub(super) fn of_glob(glob: &[u8]) -> Self {
        let part = |name| if name == b"**" { Part::AnyDepth } else { Part::Name(NamePattern::parse(name)) };
        let mut parts: Vec<Part> = names(glob).map(part).collect();
        parts.dedup_by(|one, other| matches!((one, other), (Part::AnyDepth, Part::AnyDepth)));
        Self(parts)
    }

    pub(super) fn of_input(input: &InputPattern) -> Self {
        input.glob.as_ref().map_or_else(|| Self::of_path(&input.path), |glob| Self::of_glob(glob))
    }

    pub(super) fn of_output(output: &Output) -> Self {
        glob_text(output)
            .map_or_else(|| Self::of_path(&Text::from(output.base())), |glob| Self::of_glob(&glob))
    }

    pub(super) fn has_wildcard(&self) -> bool {
        self.0.iter().any(|part| !matches!(part, Part::Name(name) if !name.has_wildcard()))
    }

    /// The text with which every matching [plain path](plain_path) starts.
    pub(super) fn start(&self) -> Vec<u8> {
        let mut starts = Vec::new();
        for part in &self.0 {
            let Part::Name(name) = part else {
                starts.push(&b""[..]);
                break;
            };
            starts.push(&name.start[..]);
            if name.has_wildcard() {
                break;
            }
        }
        starts.join(&b'/')
    }

    /// Compares this input with an output. Gives `None` if the two can have no file in common.
    pub(super) fn meet(&self, output: &Self) -> Option<Meeting> {
        // For each count of the output's parts, whether those can match the input's parts so far.
        let mut can_match = vec![false; output.0.len() + 1];
        can_match[0] = true;
        let mut meeting = None;
        for index in 0..=self.0.len() {
            let part = self.0.get(index);
            let mut next = vec![false; can_match.len()];
            for count in 0..can_match.len() {
                if !can_match[count] {
                    continue;
                }
                match (part, output.0.get(count)) {
                    (None, None) => return Some(Meeting::Same),
                    (Some(Part::Name(name)), Some(Part::Name(other))) => {
                        next[count + 1] |= name.overlaps(other)
                    }
                    (Some(Part::AnyDepth), Some(_)) | (Some(_), Some(Part::AnyDepth)) => {
                        can_match[count + 1] = true;
                        next[count] = true;
                    }
                    (None, Some(_)) => meeting = meeting.max(Some(Meeting::OutputInside)),
                    (Some(_), None) => meeting = meeting.max(Some(Meeting::InputInside)),
                }
            }
            can_match = next;
        }
        meeting
    }
}

/// The whole text of an output that is a glob.
pub(super) fn glob_text(output: &Output) -> Option<Vec<u8>> {
    let Output::Glob { base, pattern } = output else { return None };
    Some([&Output::escape(base.clone())[..], pattern].concat())
}

/// The names in a path. That of an absolute path's root is empty.
fn names(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    let root = path.starts_with(b"/").then_some(&b""[..]);
    root.into_iter().chain(path.split(|&byte| byte == b'/').filter(|name| !matches!(*name, b"" | b".")))
}

/// A path without `.`, doubled slashes or a final slash, so that two spellings of it are equal.
pub fn plain_path(path: &[u8]) -> Text {
    Text(Vec::from_iter(names(path)).join(&b'/'))
}
