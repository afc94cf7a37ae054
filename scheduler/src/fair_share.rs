//! Which of a site's users gets the next slot. An owner applies this to its jobs, and a supplier to its owners.
//!
//! The next slot goes to the user with the least *load*: the slots that the user holds now, plus those that the user
//! has held on average lately. Users who wait therefore hold equal shares. One who has used much gets less for a while,
//! but still gets a part.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::internal::{Settings, TICK};

/// A lease or a demand names at most so many users.
pub(crate) const MAX_USERS: usize = 1024;
const MAX_NAME_BYTES: usize = 256;
/// A lower mean, in slots, is forgotten.
const NEGLIGIBLE_MEAN: f64 = 1e-6;

/// Each user who has a task waiting. The users of an owner that names none count as one user, whose name is empty.
pub(crate) type WaitingUsers = BTreeMap<String, WaitingWork>;

/// What one user has waiting at an owner.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct WaitingWork {
    /// The highest priority of the waiting tasks.
    pub(crate) priority: i32,
    /// How many of the user's jobs could use a slot.
    pub(crate) jobs: u32,
}

/// What one user has of some slots.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct UserLoad {
    /// The slots that the user holds.
    pub slots: u64,
    /// The GPUs that the user holds.
    pub gpus: u64,
    /// The mean of the slots that the user has held. Older use counts less.
    pub mean_slots: f64,
    /// The highest priority of the user's waiting tasks, if any waits.
    pub priority: Option<i32>,
}

/// The loads of some users, by their names.
pub(crate) type UserLoads = BTreeMap<String, UserLoad>;

/// Checks the users that another node has named.
pub(crate) fn check_users<T>(users: &BTreeMap<String, T>) -> Result<(), String> {
    if users.len() > MAX_USERS {
        return Err("it names too many users".into());
    }
    users.keys().try_for_each(|user| check_user(user))
}

pub(crate) fn check_user(user: &str) -> Result<(), String> {
    if user.len() > MAX_NAME_BYTES { Err("a user's name is too long".into()) } else { Ok(()) }
}

impl UserLoad {
    /// Both loads together.
    pub(crate) fn plus(self, other: Self) -> Self {
        Self {
            slots: self.slots.saturating_add(other.slots),
            gpus: self.gpus.saturating_add(other.gpus),
            mean_slots: self.mean_slots + other.mean_slots,
            priority: self.priority.max(other.priority),
        }
    }

    /// The figure by which users are ranked.
    pub(crate) fn total(self) -> f64 {
        self.slots as f64 + self.mean_slots
    }

    /// Adds a tick to the mean, during which the user has held `slots`.
    pub(crate) fn add_tick(&mut self, slots: u64, settings: &Settings) {
        let kept = 0.5_f64.powf(TICK.div_duration_f64(settings.usage_half_life.0));
        self.mean_slots = self.mean_slots * kept + slots as f64 * (1.0 - kept);
    }

    pub(crate) fn is_negligible(self) -> bool {
        self.slots == 0 && self.priority.is_none() && self.mean_slots < NEGLIGIBLE_MEAN
    }
}

/// A user's place among those who wait for a slot. The least goes first, and the fields are compared in their order.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
pub(crate) struct UserRank {
    /// The negated priority, unless its effect between users is limited.
    class: i64,
    weighted_load: f64,
}

impl UserRank {
    /// `highest_priority` is that of any user who waits, and `priority_factor` limits what it gains.
    pub(crate) fn new(load: f64, priority: i32, highest_priority: i32, priority_factor: Option<f64>) -> Self {
        let (class, weight) = class_and_weight(priority, highest_priority, priority_factor);
        Self { class, weighted_load: load / weight }
    }

    /// This rank, or the joint rank of those `users` who are in its class, whichever comes later. Each is given as a
    /// load and a priority.
    pub(crate) fn no_better_than_together(
        self,
        users: impl Iterator<Item = (f64, i32)>,
        highest_priority: i32,
        priority_factor: Option<f64>,
    ) -> Self {
        let (mut loads, mut weights) = (0.0, 0.0);
        for (load, priority) in users {
            let (class, weight) = class_and_weight(priority, highest_priority, priority_factor);
            if class == self.class {
                loads += load;
                weights += weight;
            }
        }
        Self { weighted_load: self.weighted_load.max(loads / weights), ..self }
    }
}

fn class_and_weight(priority: i32, highest_priority: i32, priority_factor: Option<f64>) -> (i64, f64) {
    match priority_factor {
        None => (-i64::from(priority), 1.0),
        Some(factor) if priority == highest_priority => (0, factor),
        Some(_) => (0, 1.0),
    }
}
