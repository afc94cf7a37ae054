//! Amounts of slots, memory and disk.

/// The most slots that a node may have.
pub const MAX_SLOTS: u32 = 4096;

/// What tasks need, or what a node has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Needs {
    /// The number of slots.
    pub cpus: u32,
    /// Bytes of memory.
    pub memory: u64,
    /// Bytes of disk.
    pub disk: u64,
}

impl Needs {
    /// Whether `room` has at least this many slots, and this much memory and disk.
    pub fn fits(self, room: Self) -> bool {
        self.cpus <= room.cpus && self.memory <= room.memory && self.disk <= room.disk
    }

    /// The larger of the two amounts of slots, of memory and of disk.
    pub fn max_each(self, other: Self) -> Self {
        Self {
            cpus: self.cpus.max(other.cpus),
            memory: self.memory.max(other.memory),
            disk: self.disk.max(other.disk),
        }
    }
}

/// The sum saturates, as a peer may name any amounts.
impl std::ops::Add for Needs {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            cpus: self.cpus.saturating_add(other.cpus),
            memory: self.memory.saturating_add(other.memory),
            disk: self.disk.saturating_add(other.disk),
        }
    }
}

/// The difference stops at zero.
impl std::ops::Sub for Needs {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self {
            cpus: self.cpus.saturating_sub(other.cpus),
            memory: self.memory.saturating_sub(other.memory),
            disk: self.disk.saturating_sub(other.disk),
        }
    }
}

impl std::iter::Sum for Needs {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), |sum, needs| sum + needs)
    }
}
