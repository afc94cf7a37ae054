//! The slots, memory, disk and time that a task gets, and how those change while its job runs.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{FailureKind, Needs};
use crate::units::{Size, Span};
use crate::{MAX_SLOTS, TaskNumber};

/// A limit that doubles for a task that runs out, as in `1GiB..8GiB`. A fixed limit has two equal ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Growing<T> {
    /// The limit of the next run.
    pub first: T,
    /// The limit grows no further than this.
    pub most: T,
}

impl<T: Copy + Ord> Growing<T> {
    /// A limit that starts at `first`, and grows only if there is a higher `most`.
    pub fn new(first: T, most: Option<T>) -> Self {
        Self { first, most: most.unwrap_or(first).max(first) }
    }

    /// The upper end, unless the limit is fixed.
    pub fn ceiling(self) -> Option<T> {
        (self.most > self.first).then_some(self.most)
    }

    fn grown_to(self, doubled: T) -> Option<Self> {
        self.ceiling().map(|most| Self { first: doubled.min(most), most })
    }
}

impl<T: Copy + Ord + FromStr<Err = String>> FromStr for Growing<T> {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (first, most) = text.split_once("..").unwrap_or((text, text));
        let limit = Self { first: first.parse()?, most: most.parse()? };
        if limit.most < limit.first {
            return Err(format!("`{text}` shrinks; write the smaller limit first"));
        }
        Ok(limit)
    }
}

impl<T: Copy + Ord + fmt::Display> fmt::Display for Growing<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.first.fmt(f)?;
        self.ceiling().map_or(Ok(()), |most| write!(f, "..{most}"))
    }
}

/// What a task gets. In a change to a job, a field that is left out stays as it was.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// How many slots a task takes.
    pub cpus: Option<u32>,
    /// How much memory a task needs.
    pub memory: Option<Growing<Size>>,
    /// How much disk a task needs.
    pub disk: Option<Growing<Size>>,
    /// How long a task may run.
    pub time: Option<Growing<Span>>,
}

impl Limits {
    /// Whether no limit is given.
    pub fn is_empty(self) -> bool {
        self == Self::default()
    }

    /// These limits, apart from those that `change` gives.
    pub fn changed_by(self, change: Self) -> Self {
        Self {
            cpus: change.cpus.or(self.cpus),
            memory: change.memory.or(self.memory),
            disk: change.disk.or(self.disk),
            time: change.time.or(self.time),
        }
    }

    /// What a run with these limits takes of its node.
    pub fn needs(self) -> Needs {
        let bytes = |limit: Option<Growing<Size>>| limit.map_or(0, |limit| limit.first.0);
        Needs { cpus: self.cpus.unwrap_or(1), memory: bytes(self.memory), disk: bytes(self.disk) }
    }

    /// Whether any limit can still double.
    pub fn can_grow(self) -> bool {
        [FailureKind::OutOfMemory, FailureKind::OutOfDisk, FailureKind::OutOfTime]
            .into_iter()
            .any(|failure| self.growth_after(failure).is_some())
    }

    /// The change that doubles the limit of which a task has run out, unless that limit is at its most.
    pub fn growth_after(self, failure: FailureKind) -> Option<Self> {
        let double = |limit: Growing<Size>| limit.grown_to(Size(limit.first.0.saturating_mul(2)));
        let mut change = Self::default();
        match failure {
            FailureKind::OutOfMemory => change.memory = self.memory.and_then(double),
            FailureKind::OutOfDisk => change.disk = self.disk.and_then(double),
            FailureKind::OutOfTime => {
                change.time =
                    self.time.and_then(|limit| limit.grown_to(Span(limit.first.0.saturating_mul(2))));
            }
            _ => {}
        }
        Some(change).filter(|change| !change.is_empty())
    }

    /// Whether these limits give more than `earlier` did of what a task has run out of.
    pub fn exceeds(self, earlier: Self, failure: FailureKind) -> bool {
        match failure {
            FailureKind::OutOfMemory => self.needs().memory > earlier.needs().memory,
            FailureKind::OutOfDisk => self.needs().disk > earlier.needs().disk,
            FailureKind::OutOfTime => self.time.map(|time| time.first) > earlier.time.map(|time| time.first),
            _ => false,
        }
    }

    /// Says what is wrong with the limits, if anything is.
    pub fn check(self) -> Result<(), String> {
        if self.cpus.is_some_and(|cpus| !(1..=MAX_SLOTS).contains(&cpus)) {
            return Err(format!("--cpus must be from 1 to {MAX_SLOTS}"));
        }
        for (flag, limit) in [("--memory", self.memory), ("--disk", self.disk)] {
            if limit.is_some_and(|limit| limit.first < Size::mib(1)) {
                return Err(format!("{flag} must be at least 1MiB; give it with a unit, like 512MiB"));
            }
        }
        if self.time.is_some_and(|limit| limit.first.0.is_zero()) {
            return Err("--time must be more than 0s".into());
        }
        Ok(())
    }
}

/// Prints the options that would give these limits.
impl fmt::Display for Limits {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let options = [
            self.cpus.map(|cpus| format!("--cpus {cpus}")),
            self.memory.map(|memory| format!("--memory {memory}")),
            self.disk.map(|disk| format!("--disk {disk}")),
            self.time.map(|time| format!("--time {time}")),
        ];
        f.write_str(&Vec::from_iter(options.into_iter().flatten()).join(" "))
    }
}

/// The changes to the limits of a job's tasks since they were submitted.
#[derive(Clone, Debug, Default)]
pub struct Amendments {
    /// Each change holds from its task up to the next change's. Tasks before the first have none.
    from_task: BTreeMap<TaskNumber, Limits>,
}

impl Amendments {
    /// All that has been changed for one task.
    pub fn of(&self, task: TaskNumber) -> Limits {
        self.from_task.range(..=task).next_back().map_or_else(Limits::default, |(_, &change)| change)
    }

    /// Changes the limits of some tasks, on top of earlier changes.
    pub fn add(&mut self, tasks: Range<TaskNumber>, change: Limits) {
        for boundary in [tasks.end, tasks.start] {
            self.from_task.insert(boundary, self.of(boundary));
        }
        for (_, earlier) in self.from_task.range_mut(tasks) {
            *earlier = earlier.changed_by(change);
        }
    }

    /// Splits some tasks into ranges within which all have the same changes.
    pub fn split(&self, tasks: Range<TaskNumber>) -> Vec<(Range<TaskNumber>, Limits)> {
        let mut parts = vec![(tasks.clone(), self.of(tasks.start))];
        for (&start, &change) in self.from_task.range(tasks.clone()) {
            if let Some((last, _)) = parts.last_mut().filter(|(_, earlier)| *earlier != change) {
                last.end = start;
                parts.push((start..tasks.end, change));
            }
        }
        parts
    }
}
