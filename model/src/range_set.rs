//! Sets of task numbers whose size follows their gaps, not their members.

use std::collections::BTreeMap;
use std::ops::Range;

/// A set of numbers, kept as disjoint ranges.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RangeSet {
    /// Start to end, exclusive. No two ranges touch.
    ranges: BTreeMap<u64, u64>,
    len: u64,
}

impl RangeSet {
    /// How many numbers it holds.
    pub fn len(&self) -> u64 {
        self.len
    }

    /// Whether it holds none.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Whether it holds this number.
    pub fn contains(&self, number: u64) -> bool {
        self.ranges.range(..=number).next_back().is_some_and(|(_, &end)| number < end)
    }

    /// Adds one number.
    pub fn insert(&mut self, number: u64) {
        self.insert_range(number..number + 1);
    }

    /// Adds a range.
    pub fn insert_range(&mut self, Range { mut start, mut end }: Range<u64>) {
        if start >= end {
            return;
        }
        while let Some((&other_start, &other_end)) = self.ranges.range(..=end).next_back() {
            if other_end < start {
                break;
            }
            self.ranges.remove(&other_start);
            self.len -= other_end - other_start;
            (start, end) = (start.min(other_start), end.max(other_end));
        }
        self.ranges.insert(start, end);
        self.len += end - start;
    }

    /// Removes a number, and says whether it was there.
    pub fn remove(&mut self, number: u64) -> bool {
        let Some((&start, &end)) = self.ranges.range(..=number).next_back() else { return false };
        if number >= end {
            return false;
        }
        self.ranges.remove(&start);
        for (start, end) in [(start, number), (number + 1, end)] {
            if start < end {
                self.ranges.insert(start, end);
            }
        }
        self.len -= 1;
        true
    }

    /// Removes a range.
    pub fn remove_range(&mut self, Range { start, end }: Range<u64>) {
        while let Some((&other_start, &other_end)) = self.ranges.range(..end).next_back() {
            if other_end <= start || start >= end {
                break;
            }
            self.ranges.remove(&other_start);
            self.len -= other_end - other_start;
            for (from, to) in [(other_start, start), (end, other_end)] {
                if from < to {
                    self.ranges.insert(from, to);
                    self.len += to - from;
                }
            }
        }
    }

    /// Adds all numbers of another set.
    pub fn insert_all(&mut self, other: &Self) {
        other.ranges().for_each(|range| self.insert_range(range));
    }

    /// Removes all numbers of another set.
    pub fn remove_all(&mut self, other: &Self) {
        other.ranges().for_each(|range| self.remove_range(range));
    }

    /// The numbers that another set has too.
    pub fn intersection(&self, other: &Self) -> Self {
        let (few, many) = if self.ranges.len() < other.ranges.len() { (self, other) } else { (other, self) };
        Self::of_ranges(few.ranges().flat_map(|range| many.within(range)))
    }

    /// The set of the numbers in some ranges.
    pub fn of_ranges(ranges: impl IntoIterator<Item = Range<u64>>) -> Self {
        let mut set = Self::default();
        ranges.into_iter().for_each(|range| set.insert_range(range));
        set
    }

    /// The numbers, in order.
    pub fn iter(&self) -> impl Iterator<Item = u64> + '_ {
        self.ranges().flatten()
    }

    /// The smallest number.
    pub fn first(&self) -> Option<u64> {
        self.ranges.keys().next().copied()
    }

    /// The parts of its ranges that lie within another, in order.
    pub fn within(&self, Range { start, end }: Range<u64>) -> impl Iterator<Item = Range<u64>> + '_ {
        let first = self.ranges.range(..=start).next_back().map_or(start, |(&first, _)| first);
        let parts =
            self.ranges.range(first..end.max(first)).map(move |(&from, &to)| from.max(start)..to.min(end));
        parts.filter(|part| !part.is_empty())
    }

    /// The numbers of a range that it does not hold.
    pub fn gaps(&self, Range { mut start, end }: Range<u64>) -> Self {
        let mut gaps = Self::default();
        for range in self.within(start..end) {
            gaps.insert_range(start..range.start);
            start = range.end;
        }
        gaps.insert_range(start..end);
        gaps
    }

    /// The ranges, in order.
    pub fn ranges(&self) -> impl Iterator<Item = Range<u64>> + '_ {
        self.ranges.iter().map(|(&start, &end)| start..end)
    }
}

impl From<Range<u64>> for RangeSet {
    fn from(range: Range<u64>) -> Self {
        let mut set = Self::default();
        set.insert_range(range);
        set
    }
}

impl FromIterator<u64> for RangeSet {
    fn from_iter<I: IntoIterator<Item = u64>>(numbers: I) -> Self {
        let mut set = Self::default();
        numbers.into_iter().for_each(|number| set.insert(number));
        set
    }
}
