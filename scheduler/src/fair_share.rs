//! Which of a site's users gets the next slot. An owner applies this to its jobs, and a supplier to its owners.
//!
//! The next slot goes to the user with the least *load*: the slots that the user holds now, plus those that the user
//! has held on average lately. Users who wait therefore hold equal shares. One who has used much gets less for a while,
//! but still gets a part.
//!
//! If one owner has a supplier to itself, it ranks users by their loads in the whole site. If several owners compete
//! for a supplier, two choices are made: the supplier leases a slot to the owner of the user who is next, and that
//! owner then picks the user whose task gets the slot. Both must pick the same user, so both rank users by their loads
//! on that supplier.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::internal::{Settings, TICK};

/// The most users that a lease or a demand names.
pub(crate) const MAX_USERS: usize = 1024;
const MAX_NAME_BYTES: usize = 256;
/// An idle user is forgotten once the user's mean of slots falls below this.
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

/// The slots and GPUs that one user holds and has held, at one owner, at one supplier or in a whole site.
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

/// Adds `load` to what `loads` has for a user.
pub(crate) fn add_load(loads: &mut UserLoads, user: &str, load: UserLoad) {
    match loads.get_mut(user) {
        Some(sum) => *sum = sum.plus(load),
        None => _ = loads.insert(user.into(), load),
    }
}

/// What a supplier tells an owner of its own site about the users' loads there. It is empty unless the supplier has
/// served another owner of that site.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct UsersAtSupplier {
    /// What users have there through the site's other owners.
    pub(crate) through_others: UserLoads,
    /// The mean of the slots that each user has held there through this owner.
    pub(crate) own_mean_slots: BTreeMap<String, f64>,
}

impl UsersAtSupplier {
    pub(crate) fn is_empty(&self) -> bool {
        self.through_others.is_empty()
    }

    /// Checks a report from another node.
    pub(crate) fn check(&self) -> Result<(), String> {
        let means =
            self.through_others.values().map(|load| &load.mean_slots).chain(self.own_mean_slots.values());
        if !means.into_iter().all(|mean| (0.0..=f64::from(u32::MAX)).contains(mean)) {
            return Err("a user's mean of slots is out of range".into());
        }
        check_users(&self.through_others).and(check_users(&self.own_mean_slots))
    }

    /// Whether another owner holds slots there, or waits for some.
    pub(crate) fn is_contended(&self) -> bool {
        self.through_others.values().any(|load| load.slots > 0 || load.priority.is_some())
    }

    /// A user's load there, apart from the slots that the user holds through this owner.
    pub(crate) fn load_of(&self, user: &str) -> f64 {
        let through_others = self.through_others.get(user).map_or(0.0, |load| load.total());
        through_others + self.own_mean_slots.get(user).unwrap_or(&0.0)
    }
}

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
    /// The negated priority, or 0 if `max_priority_factor` limits what a priority gains.
    class: i64,
    weighted_load: f64,
}

impl UserRank {
    /// `highest_priority` is the highest among all waiting users. With a `priority_factor`, the load of a user who has
    /// that priority is divided by the factor. Without one, a higher priority always goes first.
    pub(crate) fn new(load: f64, priority: i32, highest_priority: i32, priority_factor: Option<f64>) -> Self {
        match priority_factor {
            None => Self { class: -i64::from(priority), weighted_load: load },
            Some(factor) if priority == highest_priority => Self { class: 0, weighted_load: load / factor },
            Some(_) => Self { class: 0, weighted_load: load },
        }
    }
}
