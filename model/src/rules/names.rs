//! What rules can refer to.

use std::fmt;

use super::{Kind, Unit};

/// How many labels a node or a job may have.
pub const MAX_LABELS: usize = 64;
const MAX_NAME_BYTES: usize = 64;

const NUMBER: Kind = Kind::Amount(Unit::Plain);
const SIZE: Kind = Kind::Amount(Unit::Bytes);
const TIME: Kind = Kind::Amount(Unit::Seconds);

/// What every node tries to observe.
pub const BUILT_IN_CONTEXT: [(&str, Kind); 11] = [
    ("free_cores", NUMBER),
    ("free_memory", SIZE),
    ("free_disk", SIZE),
    ("load", NUMBER),
    ("temperature", NUMBER),
    ("battery", NUMBER),
    ("mains", Kind::Flag),
    ("user_idle", TIME),
    ("guests", NUMBER),
    ("time_of_day", Kind::Amount(Unit::Clock)),
    ("weekday", NUMBER),
];

/// What every node has.
pub const BUILT_IN_PROPERTIES: [(&str, Kind); 6] = [
    ("name", Kind::Text),
    ("site", Kind::Text),
    ("arch", Kind::Text),
    ("cores", NUMBER),
    ("slots", NUMBER),
    ("memory", SIZE),
];

pub(crate) const JOB_PROPERTIES: [(&str, Kind); 9] = [
    ("name", Kind::Text),
    ("site_id", Kind::Text),
    ("guest", Kind::Flag),
    ("cpus", NUMBER),
    ("memory", SIZE),
    ("disk", SIZE),
    ("time", TIME),
    ("network", Kind::Flag),
    ("checkpoints", Kind::Flag),
];

/// Whose a name is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Realm {
    /// `context.`
    Context,
    /// `node.`
    Node,
    /// `job.`
    Job,
    /// It has no prefix and is not built in, so it is the node's label, or else context.
    Either,
}

/// Context or a property, such as `context.battery`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Name {
    /// Its prefix.
    pub realm: Realm,
    /// The rest, in lower case.
    pub key: String,
}

impl Name {
    pub(super) fn read(word: &str) -> Result<Self, String> {
        let word = word.to_lowercase();
        let (realm, key) = match word.split_once('.') {
            Some(("context", key)) => (Realm::Context, key),
            Some(("node", key)) => (Realm::Node, key),
            Some(("job", key)) => (Realm::Job, key),
            Some(_) => return Err("a name starts with `context.`, `node.` or `job.`".into()),
            None if kind_in(&BUILT_IN_CONTEXT, &word).is_some() => (Realm::Context, &*word),
            None if kind_in(&BUILT_IN_PROPERTIES, &word).is_some() => (Realm::Node, &*word),
            None => (Realm::Either, &*word),
        };
        check_name(key).map(|()| Self { realm, key: key.into() })
    }

    pub(super) fn built_in_kind(&self) -> Option<Kind> {
        match self.realm {
            Realm::Context => kind_in(&BUILT_IN_CONTEXT, &self.key),
            Realm::Node => kind_in(&BUILT_IN_PROPERTIES, &self.key),
            Realm::Job => kind_in(&JOB_PROPERTIES, &self.key),
            Realm::Either => None,
        }
    }

    /// Whether a sensor of this name would give its value.
    pub fn may_be_context(&self) -> bool {
        matches!(self.realm, Realm::Context | Realm::Either)
    }
}

fn kind_in(names: &[(&str, Kind)], key: &str) -> Option<Kind> {
    names.iter().find(|(name, _)| *name == key).map(|(_, kind)| *kind)
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", ["context.", "node.", "job.", ""][self.realm as usize], self.key)
    }
}

/// Checks the name of a sensor or a label, in which dots stand for nesting.
pub fn check_name(key: &str) -> Result<(), String> {
    let is_word = |word: &str| {
        word.starts_with(|first: char| first.is_ascii_lowercase())
            && word.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'_')
    };
    match key.len() <= MAX_NAME_BYTES && key.split('.').all(is_word) {
        true => Ok(()),
        false => {
            Err(format!("a name is up to {MAX_NAME_BYTES} letters, digits and `_`, and starts with a letter"))
        }
    }
}
