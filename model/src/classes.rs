//! A job's tasks, sorted into classes of equal size without listing them.

use crate::TaskNumber;

/// Tasks are of one class if they have the same values in some chosen groups of the sweep.
#[derive(Clone, Debug)]
pub struct Classes {
    /// The length of each axis of the sweep and whether it is chosen, the fastest varying first.
    axes: Vec<(u64, bool)>,
}

impl Classes {
    pub(crate) fn new(axes: Vec<(u64, bool)>) -> Self {
        Self { axes }
    }

    /// So many tasks, all of one class.
    pub fn one(tasks: u64) -> Self {
        Self::new(vec![(tasks, false)])
    }

    /// How many classes there are.
    pub fn count(&self) -> u64 {
        self.axes.iter().filter(|(_, chosen)| *chosen).map(|(length, _)| length).product()
    }

    /// How many tasks each has.
    pub fn size(&self) -> u64 {
        self.axes.iter().filter(|(_, chosen)| !chosen).map(|(length, _)| length).product()
    }

    /// A task by its class and its place in that, both from 0.
    pub fn task(&self, mut class: u64, mut place: u64) -> TaskNumber {
        let (mut index, mut stride) = (0, 1);
        for &(length, chosen) in &self.axes {
            let rest = if chosen { &mut class } else { &mut place };
            index += *rest % length * stride;
            *rest /= length;
            stride *= length;
        }
        index + 1
    }

    /// A task's class, and its place in that.
    pub fn locate(&self, task: TaskNumber) -> (u64, u64) {
        let (mut rest, mut class, mut place) = (task - 1, (0, 1), (0, 1));
        for &(length, chosen) in &self.axes {
            let (number, stride) = if chosen { &mut class } else { &mut place };
            *number += rest % length * *stride;
            *stride *= length;
            rest /= length;
        }
        (class.0, place.0)
    }

    /// The first task of each class.
    pub fn firsts(self) -> impl Iterator<Item = TaskNumber> {
        (0..self.count()).map(move |class| self.task(class, 0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_task_has_one_place() {
        let classes = Classes::new(vec![(2, false), (3, true), (4, false), (5, true)]);
        assert_eq!((classes.count(), classes.size()), (15, 8));
        for task in 1..=120 {
            let (class, place) = classes.locate(task);
            assert!(class < 15 && place < 8 && classes.task(class, place) == task);
        }
        assert_eq!(classes.firsts().take(4).collect::<Vec<_>>(), [1, 3, 5, 25]);
    }
}
