//! The values that a job runs over. Any one task's values are computed without listing the others.

use std::borrow::Cow;
use std::str::FromStr;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::list::List;
use crate::{Classes, Text};

/// The most tasks in one job.
pub const MAX_TASKS: u64 = 1_000_000_000;

/// Why some groups are not a sweep.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum SweepError {
    /// A group is empty, so there would be no task.
    #[error("group {0} of the sweep has no values, so there is nothing to run")]
    Empty(usize),
    /// A paired group does not match the one before.
    #[error("`:::+` pairs {right} values with a group of {left}; they must be equally many")]
    Unequal {
        /// The length of the group before.
        left: u64,
        /// The length of the paired group.
        right: u64,
    },
    /// The first group is paired.
    #[error("`:::+` needs a group before it to pair with")]
    NothingToPair,
    /// A table's rows differ in length.
    #[error("the table's rows must each have one cell per column")]
    Ragged,
    /// The cross product is too large.
    #[error("the sweep has more than {MAX_TASKS} tasks, which is the limit for one job")]
    TooMany,
}

/// Evenly spaced whole numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Range {
    first: i64,
    last: i64,
    step: std::num::NonZeroU64,
    /// Numbers are padded with zeros to this width, as in `001-100`.
    width: u8,
}

impl Range {
    fn len(&self) -> u64 {
        if self.last < self.first {
            0
        } else {
            (self.last.abs_diff(self.first) / self.step).saturating_add(1)
        }
    }

    fn value(&self, index: u64) -> String {
        let number = self.first.wrapping_add_unsigned(index * self.step.get());
        format!("{number:0width$}", width = self.width.into())
    }
}

impl FromStr for Range {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parse = || {
            let (span, step) = text.split_once(':').unwrap_or((text, "1"));
            // The first character may be a minus sign.
            let dash = span.get(1..)?.find('-')? + 1;
            let (first, last) = (span[..dash].trim(), span[dash + 1..].trim());
            let width = if first.starts_with('0') { first.len().try_into().ok()? } else { 0 };
            Some(Self {
                first: first.parse().ok()?,
                last: last.parse().ok()?,
                step: step.trim().parse().ok()?,
                width,
            })
        };
        match parse() {
            None => {
                Err("expected FIRST-LAST or FIRST-LAST:STEP in whole numbers, with a step above 0".into())
            }
            Some(range) if range.last < range.first => Err("the first number is larger than the last".into()),
            Some(range) => Ok(range),
        }
    }
}

/// Rows of values under named columns.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Table {
    /// The names in the header.
    pub columns: Vec<Text>,
    /// One cell per column in each.
    pub rows: Vec<Vec<Text>>,
}

/// One source of values.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Group {
    /// `:::` and `::::`.
    Values(Vec<Text>),
    /// `:::+`: moves in step with the group before.
    Paired(Vec<Text>),
    /// `--range`.
    Range(Range),
    /// `--table`: gives a task one value per column.
    Table(Table),
}

impl Group {
    fn len(&self) -> u64 {
        match self {
            Self::Values(values) | Self::Paired(values) => values.len() as u64,
            Self::Range(range) => range.len(),
            Self::Table(table) => table.rows.len() as u64,
        }
    }

    fn width(&self) -> usize {
        match self {
            Self::Table(table) => table.columns.len(),
            _ => 1,
        }
    }
}

/// One of a task's values: a group, and a column if that is a table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Field {
    pub(crate) group: usize,
    column: usize,
}

/// The cross product of some groups, the last varying fastest.
#[derive(Clone, Debug)]
pub struct Sweep {
    groups: Vec<Group>,
    /// For each group, its values if they are too many for the group itself.
    lists: Vec<Option<Arc<List>>>,
    /// For each group, how many tasks pass before its value changes.
    strides: Vec<u64>,
    tasks: u64,
}

impl Sweep {
    /// Checks the groups. None at all make one task.
    pub fn new(groups: Vec<Group>) -> Result<Self, SweepError> {
        let lists = vec![None; groups.len()];
        Self::with_lists(groups, lists)
    }

    pub(crate) fn with_lists(groups: Vec<Group>, lists: Vec<Option<Arc<List>>>) -> Result<Self, SweepError> {
        let mut sweep = Self { strides: vec![0; groups.len()], groups, lists, tasks: 1 };
        for (index, group) in sweep.groups.iter().enumerate().rev() {
            sweep.strides[index] = sweep.tasks;
            let length = sweep.len_of(index);
            match group {
                _ if length == 0 => return Err(SweepError::Empty(index + 1)),
                Group::Table(table)
                    if table.columns.is_empty()
                        || table.rows.iter().any(|row| row.len() != group.width()) =>
                {
                    return Err(SweepError::Ragged);
                }
                Group::Paired(_) => {
                    let left = sweep.len_of(index.checked_sub(1).ok_or(SweepError::NothingToPair)?);
                    if left != length {
                        return Err(SweepError::Unequal { left, right: length });
                    }
                }
                _ => {
                    let product = sweep.tasks.checked_mul(length).filter(|&product| product <= MAX_TASKS);
                    sweep.tasks = product.ok_or(SweepError::TooMany)?;
                }
            }
        }
        Ok(sweep)
    }

    fn len_of(&self, group: usize) -> u64 {
        self.lists[group].as_ref().map_or(self.groups[group].len(), |list| list.len())
    }

    /// How many tasks it has.
    pub fn tasks(&self) -> u64 {
        self.tasks
    }

    /// The values of the task with this index, from 0, in the order of their groups.
    pub fn values(&self, index: u64) -> Vec<Text> {
        self.fields().map(|field| Text(self.value(index, field).into_owned())).collect()
    }

    /// The groups. One that has a long list is empty here.
    pub(crate) fn groups(&self) -> &[Group] {
        &self.groups
    }

    /// The groups, with the values of the long lists in them.
    pub(crate) fn whole_groups(&self) -> Vec<Group> {
        let mut groups = self.groups.clone();
        for (group, list) in groups.iter_mut().zip(&self.lists) {
            if let (Group::Values(values) | Group::Paired(values), Some(list)) = (group, list) {
                *values = list.iter().map(Text::from).collect();
            }
        }
        groups
    }

    pub(crate) fn fields(&self) -> impl Iterator<Item = Field> + '_ {
        let columns =
            |(group, of): (usize, &Group)| (0..of.width()).map(move |column| Field { group, column });
        self.groups.iter().enumerate().flat_map(columns)
    }

    /// Finds a table's column, by its exact name or else in any letter case.
    pub(crate) fn column(&self, name: &[u8]) -> Option<Field> {
        let find = |same: fn(&[u8], &[u8]) -> bool| {
            self.fields().find(|field| match &self.groups[field.group] {
                Group::Table(table) => !name.is_empty() && same(&table.columns[field.column], name),
                _ => false,
            })
        };
        find(|a, b| a == b).or_else(|| find(<[u8]>::eq_ignore_ascii_case))
    }

    pub(crate) fn name(&self, field: Field) -> Option<&Text> {
        let Group::Table(table) = &self.groups[field.group] else { return None };
        Some(&table.columns[field.column]).filter(|name| !name.is_empty())
    }

    pub(crate) fn value(&self, index: u64, field: Field) -> Cow<'_, [u8]> {
        let group = &self.groups[field.group];
        let row = index / self.strides[field.group] % self.len_of(field.group);
        if let Some(list) = &self.lists[field.group] {
            return Cow::Borrowed(list.get(row));
        }
        match group {
            Group::Values(values) | Group::Paired(values) => Cow::Borrowed(&values[row as usize]),
            Group::Range(range) => Cow::Owned(range.value(row).into()),
            Group::Table(table) => Cow::Borrowed(&table.rows[row as usize][field.column]),
        }
    }

    /// Every value that was typed or read, as opposed to counted.
    pub(crate) fn texts(&self) -> impl Iterator<Item = &[u8]> {
        let in_groups = self.groups.iter().flat_map(|group| {
            let (values, rows): (&[Text], &[Vec<Text>]) = match group {
                Group::Values(values) | Group::Paired(values) => (values, &[]),
                Group::Range(_) => (&[], &[]),
                Group::Table(table) => (&[], &table.rows),
            };
            values.iter().chain(rows.iter().flatten())
        });
        in_groups.map(|text| &text[..]).chain(self.lists.iter().flatten().flat_map(|list| list.iter()))
    }

    /// Sorts the tasks by their values in the chosen groups.
    pub(crate) fn classes(&self, is_chosen: impl Fn(usize) -> bool) -> Classes {
        let mut axes: Vec<(u64, bool)> = Vec::new();
        for (index, group) in self.groups.iter().enumerate() {
            match (group, axes.last_mut()) {
                (Group::Paired(_), Some((_, chosen))) => *chosen |= is_chosen(index),
                _ => axes.push((self.len_of(index), is_chosen(index))),
            }
        }
        axes.reverse();
        Classes::new(axes)
    }
}
