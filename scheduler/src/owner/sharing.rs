//! Holding users to their quotas, and sharing slots between them.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use troc_model::units::Size;

use super::Owner;
use super::backlog::Backlog;
use super::known_supplier::KnownSupplier;

use crate::context::Context;
use crate::fair_share::{MAX_USERS, WaitingUsers, WaitingWork};
use crate::internal::{QuotaLimit, UserLoad, UserObstacle};
use crate::supplier::MAX_QUEUE;

impl Owner {
    pub(crate) fn on_users_over_storage_quota(&mut self, users: BTreeSet<String>, cx: &mut Context) {
        self.users.over_storage_quota = users;
        self.offer_work(cx);
    }

    /// The backlogs that could use a slot, in the order in which they get slots in the site as a whole.
    pub(super) fn ranked_backlogs<'a>(&'a self, cx: &Context) -> impl Iterator<Item = &'a Backlog> + use<'a> {
        let ranks = self.ranking.in_order(&|user| self.users.load_of(user).total(), &cx.settings);
        ranks.map(|rank| &self.backlogs[&rank.backlog])
    }

    /// Gives the load by which each user is ranked for the slots of one supplier.
    pub(super) fn user_loads_at<'a>(&'a self, supplier: &KnownSupplier) -> impl Fn(&str) -> f64 + use<'a> {
        let report = self.users.at_contended(supplier.peer.node).filter(|_| self.ranking.user_count() > 1);
        let mut own_slots: BTreeMap<&str, f64> = BTreeMap::new();
        if report.is_some() {
            for (run, needs) in supplier.runs() {
                if let Some(backlog) = self.backlogs.get(&run.job) {
                    *own_slots.entry(&backlog.terms().user).or_default() += f64::from(needs.cpus);
                }
            }
        }
        move |user| match report {
            Some(report) => report.load_of(user) + own_slots.get(user).unwrap_or(&0.0),
            None => self.users.load_of(user).total(),
        }
    }

    /// For each limit of the user's quota that applies to a backlog, gives that limit and how many more of the
    /// backlog's tasks it allows. `load` is what the user is taken to hold already.
    fn room_under_quota(
        &self,
        backlog: &Backlog,
        load: UserLoad,
        cx: &Context,
    ) -> [Option<(QuotaLimit, u64)>; 3] {
        let user = &backlog.terms().user;
        let quota = cx.settings.quotas.of_user(user);
        let room = |most: u32, held: u64, per_task: u32| {
            u64::from(most).saturating_sub(held).checked_div(per_task.into())
        };
        [
            quota
                .stored
                .filter(|_| self.users.over_storage_quota.contains(user))
                .map(|Size(most)| (QuotaLimit::Stored(most), 0)),
            quota.slots.and_then(|most| {
                Some((QuotaLimit::Slots(most), room(most, load.slots, backlog.needs().cpus)?))
            }),
            quota
                .gpus
                .and_then(|most| Some((QuotaLimit::Gpus(most), room(most, load.gpus, backlog.gpus())?))),
        ]
    }

    /// How many more tasks of a backlog its user's quota allows.
    pub(super) fn tasks_within_quota(&self, backlog: &Backlog, cx: &Context) -> u32 {
        let limits = self.room_under_quota(backlog, self.users.load_of(&backlog.terms().user), cx);
        limits.into_iter().flatten().map(|(_, room)| room as u32).min().unwrap_or(u32::MAX)
    }

    /// The limit of its user's quota that allows no further task of a backlog, if one does.
    pub(super) fn quota_obstacle(&self, backlog: &Backlog, cx: &Context) -> Option<UserObstacle> {
        let reached_with = |load| {
            let mut limits = self.room_under_quota(backlog, load, cx).into_iter().flatten();
            limits.find(|&(_, room)| room == 0).map(|(limit, _)| limit)
        };
        match reached_with(UserLoad::default()) {
            Some(limit @ QuotaLimit::Stored(_)) => return Some(UserObstacle::Quota(limit)),
            Some(limit) => return Some(UserObstacle::TaskBeyondQuota(limit)),
            None => {}
        }
        let user = &backlog.terms().user;
        let limit = reached_with(self.users.load_of(user))?;
        let runs_nothing_here = self.users.own_slots_of(user) == 0;
        Some(if runs_nothing_here {
            UserObstacle::QuotaUsedElsewhere(limit)
        } else {
            UserObstacle::Quota(limit)
        })
    }

    /// The users who have a task for a supplier.
    pub(super) fn users_waiting_at(&self, supplier: &KnownSupplier, cx: &Context) -> WaitingUsers {
        let waiting = self.ranking.users().filter_map(|user| {
            let mut backlogs = self.ranking.of_user(user).map(|rank| &self.backlogs[&rank.backlog]);
            let first = backlogs.find(|backlog| self.has_task_for(backlog, supplier, cx))?;
            Some(self.waiting_work(first))
        });
        waiting.take(MAX_USERS).collect()
    }

    /// The user of the backlog `first`, and what that user has waiting. `first` must be the user's next backlog to get
    /// a slot.
    pub(super) fn waiting_work(&self, first: &Backlog) -> (String, WaitingWork) {
        let user = &first.terms().user;
        (
            user.clone(),
            WaitingWork { priority: first.priority(), jobs: self.ranking.job_count_of(user) as u32 },
        )
    }

    /// The most tasks of a backlog that may be queued behind each slot of a supplier, as far as its user matters.
    ///
    /// A queued run would take the next free slot out of its user's turn, and would use up a quota of slots while it
    /// waits. It would also still run after results have taken its user over a quota of stored bytes. Under such a
    /// quota, one task is queued nevertheless, so that its inputs arrive while the slot is busy.
    pub(super) fn longest_queue_of_user(
        &self,
        backlog: &Backlog,
        supplier: &KnownSupplier,
        cx: &Context,
    ) -> u32 {
        let own = &backlog.terms().user;
        let is_rival = |(user, WaitingWork { priority, .. })| {
            user != *own && (priority >= backlog.priority() || cx.settings.priority_factor().is_some())
        };
        let has_rival =
            || self.ranking.user_count() > 1 && self.users_waiting_at(supplier, cx).into_iter().any(is_rival);
        let quota = cx.settings.quotas.of_user(own);
        if quota.slots.is_some() || has_rival() {
            0
        } else if quota.stored.is_some() {
            1
        } else {
            MAX_QUEUE
        }
    }

    /// For a backlog whose tasks wait for slots, says how other users hold it back, if any of them holds slots.
    pub(super) fn obstacle_from_other_users(&self, backlog: &Backlog, cx: &Context) -> Option<UserObstacle> {
        let own = backlog.terms().user.as_str();
        let mut others = Vec::new();
        for user in self.users.names().into_iter().filter(|&user| user != own) {
            let load = self.users.load_of(user);
            if load.slots > 0 {
                let priority =
                    load.priority.max(self.ranking.first_job_of(user).map(|first| first.priority.0));
                others.push((user.to_string(), UserLoad { priority, ..load }));
            }
        }
        others.sort_by_key(|(_, load)| Reverse(load.slots));
        let (user, highest) = others.iter().max_by_key(|(_, load)| load.priority)?;
        let higher_priority = highest.priority.filter(|&priority| priority > backlog.priority());
        let priority_factor = cx.settings.priority_factor();
        Some(match higher_priority {
            Some(priority) if priority_factor.is_none() => {
                UserObstacle::Priority { user: user.clone(), priority }
            }
            _ => UserObstacle::Shares {
                own: self.users.load_of(own),
                priority_factor: higher_priority.and(priority_factor),
                others,
            },
        })
    }
}
