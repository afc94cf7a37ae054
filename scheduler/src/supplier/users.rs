//! What the users of this site hold and have held on this node.

use std::collections::BTreeMap;

use troc_model::NodeId;

use super::Supplier;
use super::owner_record::OwnerRecord;
use super::shares::Waiter;
use crate::context::Context;
use crate::fair_share::{MAX_USERS, UserLoads, WaitingWork};
use crate::internal::UserLoad;

/// What each user had through each owner at the last tick.
#[derive(Default)]
pub(super) struct SiteUsers(BTreeMap<(String, NodeId), UserLoad>);

impl SiteUsers {
    pub(super) fn on_tick<'a>(&mut self, owners: impl Iterator<Item = &'a OwnerRecord>, cx: &Context) {
        for load in self.0.values_mut() {
            *load = UserLoad { mean_slots: load.mean_slots, ..UserLoad::default() };
        }
        for owner in owners.filter(|owner| !owner.is_guest(cx)) {
            let mut add = |user: &str, more: UserLoad| {
                let load = self.0.entry((user.into(), owner.peer.node)).or_default();
                *load = load.plus(more);
            };
            for run in owner.runs.values().filter(|run| run.has_slots()) {
                add(
                    &run.user,
                    UserLoad { slots: run.needs.cpus.into(), gpus: run.gpus.into(), ..UserLoad::default() },
                );
            }
            for (user, work) in owner.users.iter().filter(|_| !owner.is_quiet(cx.now())) {
                add(user, UserLoad { priority: Some(work.priority), ..UserLoad::default() });
            }
        }
        self.0.retain(|_, load| {
            load.add_tick(load.slots, &cx.settings);
            !load.is_negligible()
        });
    }

    /// What users have here through all owners but one. An owner of another site is told nothing.
    pub(super) fn apart_from(&self, owner: &OwnerRecord, cx: &Context) -> UserLoads {
        let mut loads = UserLoads::new();
        let of_others =
            self.0.iter().filter(|((_, node), _)| *node != owner.peer.node && !owner.is_guest(cx));
        for ((user, _), load) in of_others.take(MAX_USERS) {
            let sum = loads.entry(user.clone()).or_default();
            *sum = sum.plus(*load);
        }
        loads
    }
}

/// The loads of users on this node.
#[derive(Default)]
pub(super) struct Loads<'a> {
    in_all: BTreeMap<&'a str, f64>,
    through_owners: BTreeMap<(&'a str, NodeId), f64>,
}

impl<'a> Loads<'a> {
    fn add(&mut self, user: &'a str, owner: NodeId, load: f64) {
        *self.in_all.entry(user).or_default() += load;
        *self.through_owners.entry((user, owner)).or_default() += load;
    }
}

impl Supplier {
    /// There are no loads unless several owners of this site compete.
    pub(super) fn loads_of_users(&self, cx: &Context) -> Loads<'_> {
        let of_site = self.owners.values().filter(|owner| !owner.is_guest(cx));
        let mut loads = Loads::default();
        if of_site.clone().nth(1).is_none() {
            return loads;
        }
        for ((user, owner), load) in &self.site_users.0 {
            loads.add(user, *owner, load.mean_slots);
        }
        for owner in of_site {
            for run in owner.runs.values().filter(|run| run.has_slots()) {
                loads.add(&run.user, owner.peer.node, run.needs.cpus.into());
            }
        }
        loads
    }
}

/// The users for whom an owner of this site asks.
pub(super) fn waiters_of<'a>(owner: &'a OwnerRecord, loads: &Loads) -> Vec<Waiter<'a>> {
    let waiter = |user: &'a str, WaitingWork { priority, jobs }| Waiter {
        user,
        priority,
        jobs: jobs.max(1),
        load: loads.in_all.get(user).copied().unwrap_or(0.0),
        load_through_owner: loads.through_owners.get(&(user, owner.peer.node)).copied().unwrap_or(0.0),
    };
    if owner.users.is_empty() {
        return vec![waiter("", WaitingWork { priority: owner.want.priority, jobs: owner.waiting_jobs })];
    }
    owner.users.iter().map(|(user, &work)| waiter(user, work)).collect()
}
