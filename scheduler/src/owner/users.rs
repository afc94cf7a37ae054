//! The slots and GPUs that each user holds and has held, through this owner and through the site's other owners.

use std::collections::{BTreeMap, BTreeSet};

use troc_model::NodeId;

use super::job::Tally;
use crate::fair_share::{UserLoads, UsersAtSupplier, add_load};
use crate::internal::{Settings, UserLoad};

#[derive(Default)]
pub(super) struct Users {
    /// What users have through this owner. Runs that wait at a supplier count too.
    own: UserLoads,
    /// What each supplier of this site last said of the users.
    reported: BTreeMap<NodeId, UsersAtSupplier>,
    /// What users have through other owners, summed over `reported`. The sum is made anew at each tick. In between, a
    /// lease adds only the users that its supplier had not named before, so that a lease costs no pass over all
    /// suppliers.
    elsewhere: UserLoads,
    pub(super) over_storage_quota: BTreeSet<String>,
}

impl Users {
    /// What a user has in all.
    pub(super) fn load_of(&self, user: &str) -> UserLoad {
        let load_in = |loads: &UserLoads| loads.get(user).copied().unwrap_or_default();
        load_in(&self.own).plus(load_in(&self.elsewhere))
    }

    /// The users that have anything, or have had lately.
    pub(super) fn names(&self) -> BTreeSet<&str> {
        self.own.keys().chain(self.elsewhere.keys()).map(String::as_str).collect()
    }

    /// The slots of a user's runs at this owner.
    pub(super) fn own_slots_of(&self, user: &str) -> u64 {
        self.own.get(user).map_or(0, |load| load.slots)
    }

    /// Notes that the tally of one of a user's backlogs has changed.
    pub(super) fn on_runs_changed(&mut self, user: &str, before: Tally, after: Tally) {
        if (before.slots, before.gpus) == (after.slots, after.gpus) {
            return;
        }
        add_load(
            &mut self.own,
            user,
            UserLoad { slots: after.slots, gpus: after.gpus, ..UserLoad::default() },
        );
        if let Some(load) = self.own.get_mut(user) {
            load.slots -= before.slots;
            load.gpus -= before.gpus;
        }
    }

    /// What a supplier has said of the users, if other owners compete for it.
    pub(super) fn at_contended(&self, supplier: NodeId) -> Option<&UsersAtSupplier> {
        self.reported.get(&supplier).filter(|report| report.is_contended())
    }

    pub(super) fn on_lease(&mut self, supplier: NodeId, report: UsersAtSupplier) {
        let earlier = self.reported.remove(&supplier).unwrap_or_default().through_others;
        for (user, load) in report.through_others.iter().filter(|(user, _)| !earlier.contains_key(*user)) {
            add_load(&mut self.elsewhere, user, *load);
        }
        if !report.is_empty() {
            self.reported.insert(supplier, report);
        }
    }

    /// Updates each user's mean of slots, and sums the suppliers' reports anew. At most `total_slots` count for a user,
    /// however many runs are queued.
    pub(super) fn on_tick(
        &mut self,
        total_slots: u64,
        is_supplier: impl Fn(NodeId) -> bool,
        settings: &Settings,
    ) {
        self.own.retain(|_, load| {
            load.add_tick(load.slots.min(total_slots), settings);
            !load.is_negligible()
        });
        self.reported.retain(|&node, _| is_supplier(node));
        self.elsewhere.clear();
        for (user, load) in self.reported.values().flat_map(|report| &report.through_others) {
            add_load(&mut self.elsewhere, user, *load);
        }
    }

    /// Forgets the suppliers' reports. An owner without jobs gets no new ones, so they would go stale.
    pub(super) fn forget_reports(&mut self) {
        self.reported.clear();
        self.elsewhere.clear();
    }
}
