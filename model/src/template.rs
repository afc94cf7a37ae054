//! Placeholders, with the meaning that GNU parallel gives them.

use bstr::ByteSlice;

use crate::sweep::Field;
use crate::{Sweep, Text};

/// Which part of a value, read as a path, a placeholder stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cut {
    Whole,
    NoExtension,
    Name,
    Folder,
    Stem,
}

/// Longer spellings first, so that `/.` is not read as `.`.
const CUTS: [(&str, Cut); 4] =
    [("/.", Cut::Stem), ("//", Cut::Folder), ("/", Cut::Name), (".", Cut::NoExtension)];

impl Cut {
    fn apply(self, value: &[u8]) -> &[u8] {
        let name_start = value.rfind_byte(b'/').map_or(0, |slash| slash + 1);
        let stem_end = value[name_start..].rfind_byte(b'.').map_or(value.len(), |dot| name_start + dot);
        match self {
            Self::Whole => value,
            Self::NoExtension => &value[..stem_end],
            Self::Name => &value[name_start..],
            Self::Stem => &value[name_start..stem_end],
            Self::Folder => dirname(value),
        }
    }
}

fn dirname(path: &[u8]) -> &[u8] {
    fn without_slashes(path: &[u8]) -> &[u8] {
        &path[..path.iter().rposition(|&byte| byte != b'/').map_or(0, |last| last + 1)]
    }
    let trimmed = without_slashes(path);
    match without_slashes(&trimmed[..trimmed.rfind_byte(b'/').unwrap_or(0)]) {
        b"" if path.starts_with(b"/") => b"/",
        b"" => b".",
        folder => folder,
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Placeholder {
    /// `{#}`.
    Number,
    /// `{}`: all of the task's values.
    All(Cut),
    /// `{2}` or `{column}`.
    One(Field, Cut),
}

impl Placeholder {
    fn parse(inside: &[u8], sweep: &Sweep) -> Option<Self> {
        if inside == b"#" {
            return Some(Self::Number);
        }
        let cuts =
            CUTS.iter().filter_map(|(suffix, cut)| Some((inside.strip_suffix(suffix.as_bytes())?, *cut)));
        [(inside, Cut::Whole)].into_iter().chain(cuts).find_map(|(name, cut)| {
            if name.is_empty() {
                // With no sweep there is no value, and `find -exec {} +` stays as typed.
                return sweep.fields().next().map(|_| Self::All(cut));
            }
            let position = name.to_str().ok().filter(|name| name.bytes().all(|byte| byte.is_ascii_digit()));
            let by_position = || sweep.fields().nth(position?.parse::<usize>().ok()?.checked_sub(1)?);
            sweep.column(name).or_else(by_position).map(|field| Self::One(field, cut))
        })
    }

    /// How a user would type it, with a field given by its position.
    pub(crate) fn spell(&self, sweep: &Sweep) -> Text {
        let suffix = |cut: Cut| CUTS.iter().find(|(_, other)| *other == cut).map_or("", |(suffix, _)| suffix);
        match *self {
            Self::Number => "{#}".into(),
            Self::All(cut) => format!("{{{}}}", suffix(cut)).into(),
            Self::One(field, cut) => {
                let position = sweep.fields().take_while(|&earlier| earlier != field).count() + 1;
                format!("{{{position}{}}}", suffix(cut)).into()
            }
        }
    }

    /// How many values it stands for, in a sweep with so many fields.
    pub(crate) fn width(&self, fields: usize) -> usize {
        if matches!(self, Self::All(_)) { fields } else { 1 }
    }

    /// Its values for the task with this index: one, or for `{}` one per field.
    pub(crate) fn values(&self, sweep: &Sweep, index: u64) -> Vec<Text> {
        let value = |field, cut: Cut| Text::from(cut.apply(&sweep.value(index, field)));
        match *self {
            Self::Number => vec![(index + 1).to_string().into()],
            Self::All(cut) => sweep.fields().map(|field| value(field, cut)).collect(),
            Self::One(field, cut) => vec![value(field, cut)],
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Part {
    Literal(Vec<u8>),
    Value(Placeholder),
}

/// Replaces `{cpus}` with the number of slots that a task takes. A shell's `${cpus}` stays.
pub(crate) fn fill_in_cpus(text: &[u8], cpus: Option<u32>) -> Vec<u8> {
    const CPUS: &str = "{cpus}";
    let mut pieces = text.split_str(CPUS);
    let mut filled = pieces.next().unwrap_or_default().to_vec();
    for piece in pieces {
        if filled.ends_with(b"$") {
            filled.extend(CPUS.bytes());
        } else {
            filled.extend(cpus.unwrap_or(1).to_string().bytes());
        }
        filled.extend(piece);
    }
    filled
}

/// An argument or path, split at its placeholders.
#[derive(Clone, Debug)]
pub(crate) struct Template(pub(crate) Vec<Part>);

impl Template {
    /// Longer than any column's name, and short enough to keep parsing linear.
    const LONGEST_PLACEHOLDER: usize = 256;

    pub(crate) fn literal(text: &[u8]) -> Self {
        Self(vec![Part::Literal(text.into())])
    }

    pub(crate) fn parse(text: &[u8], sweep: &Sweep) -> Self {
        let mut parts = Vec::new();
        let mut literal_start = 0;
        for open in text.find_iter("{") {
            if open < literal_start || text[..open].ends_with(b"$") {
                continue;
            }
            let rest = &text[open + 1..];
            let Some(length) = rest.iter().take(Self::LONGEST_PLACEHOLDER).position(|&byte| byte == b'}')
            else {
                continue;
            };
            if let Some(placeholder) = Placeholder::parse(&rest[..length], sweep) {
                parts.push(Part::Literal(text[literal_start..open].into()));
                parts.push(Part::Value(placeholder));
                literal_start = open + length + 2;
            }
        }
        parts.push(Part::Literal(text[literal_start..].into()));
        parts.retain(|part| !matches!(part, Part::Literal(literal) if literal.is_empty()));
        Self(parts)
    }

    /// Fills in `{cpus}`. A column of that name has been parsed as a placeholder already, and so wins.
    pub(crate) fn with_cpus(mut self, cpus: Option<u32>) -> Self {
        for part in &mut self.0 {
            if let Part::Literal(literal) = part {
                *literal = fill_in_cpus(literal, cpus);
            }
        }
        self
    }

    pub(crate) fn placeholders(&self) -> impl Iterator<Item = &Placeholder> {
        self.0.iter().filter_map(|part| match part {
            Part::Value(placeholder) => Some(placeholder),
            Part::Literal(_) => None,
        })
    }

    pub(crate) fn literals(&self) -> impl Iterator<Item = &[u8]> {
        self.0.iter().filter_map(|part| match part {
            Part::Literal(literal) => Some(&literal[..]),
            Part::Value(_) => None,
        })
    }

    pub(crate) fn depends_on(&self, group: usize) -> bool {
        self.placeholders().any(|placeholder| match placeholder {
            Placeholder::One(field, _) => field.group == group,
            Placeholder::Number | Placeholder::All(_) => true,
        })
    }

    /// The words for one task. There is one, unless `{}` stands for several values: each of those
    /// stays a word of its own, the first joined to what precedes and the last to what follows.
    pub(crate) fn expand(&self, sweep: &Sweep, index: u64, escape: impl Fn(Text) -> Text) -> Vec<Text> {
        let mut words = Vec::new();
        let mut word = Vec::new();
        for part in &self.0 {
            match part {
                Part::Literal(literal) => word.extend(literal),
                Part::Value(placeholder) => {
                    for (position, value) in placeholder.values(sweep, index).into_iter().enumerate() {
                        if position > 0 {
                            words.push(Text(std::mem::take(&mut word)));
                        }
                        word.extend(escape(value).0);
                    }
                }
            }
        }
        words.push(Text(word));
        words
    }
}
