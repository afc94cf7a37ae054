//! Who is next for a slot.
//!
//! Shares are of time. Each party is charged for the slots that it held while a rival waited, the
//! charge fades, and the party with the least charge for its weight goes next.

use std::collections::BTreeMap;
use std::time::Duration;

use troc_model::{NodeId, SiteId};

use crate::context::Context;
use crate::internal::Sharing;
use crate::ledger::Ledger;

/// What the sites that are owed nothing get between them.
const STRANGERS_SHARE: f64 = 0.1;
/// Charges fade over about so many task times.
const MEMORY_TASKS: f64 = 200.0;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Party {
    /// An owner of this site.
    Owner(NodeId),
    Site(SiteId),
    /// All guests that are owed something, or all that are not.
    Class {
        are_owed: bool,
    },
}

/// An owner in a deal.
pub(super) struct Claim {
    pub(super) node: NodeId,
    pub(super) site: SiteId,
    pub(super) has: u32,
    pub(super) usable: u32,
    pub(super) grain: u32,
    pub(super) priority: i32,
    pub(super) jobs: u32,
    pub(super) hoards: bool,
    pub(super) turn: Duration,
}

pub(super) struct Shares {
    /// In slot-seconds.
    charges: BTreeMap<Party, f64>,
    /// How long a task here takes, in seconds, and so what a slot given now is likely to cost.
    task_time: f64,
}

impl Shares {
    pub(super) fn new() -> Self {
        Self { charges: BTreeMap::new(), task_time: 1.0 }
    }

    pub(super) fn on_tick(&mut self) {
        let kept = (1.0 - 1.0 / (MEMORY_TASKS * self.task_time)).max(0.5);
        self.charges.retain(|_, charge| {
            *charge *= kept;
            *charge > self.task_time / 100.0
        });
    }

    /// An owner has held so many slots for so long, while owners of these sites waited.
    pub(super) fn charge(
        &mut self,
        (node, site): (NodeId, SiteId),
        (slots, time): (u32, Duration),
        rivals: &[SiteId],
        ledger: &Ledger,
        cx: &Context,
    ) {
        self.task_time += (time.as_secs_f64().max(0.001) - self.task_time) / 8.0;
        let are_owed = ledger.owed(site) > 0;
        let mut guests = rivals.iter().copied().filter(|&rival| rival != cx.own.site && rival != site);
        let is_guest = site != cx.own.site;
        let parties = [
            (Party::Owner(node), !is_guest && rivals.contains(&site)),
            (Party::Site(site), is_guest && guests.clone().next().is_some()),
            (Party::Class { are_owed }, is_guest && guests.any(|rival| (ledger.owed(rival) > 0) != are_owed)),
        ];
        for (party, _) in parties.into_iter().filter(|(_, is_contended)| *is_contended) {
            *self.charges.entry(party).or_default() += time.as_secs_f64() * f64::from(slots);
        }
    }

    /// The place of the claim that gets the next slot, among those that are `open`. Owners that use
    /// their leases come before those that do not, and this site before guests.
    pub(super) fn next(
        &self,
        claims: &[Claim],
        open: impl Fn(usize) -> bool,
        ledger: &Ledger,
        cx: &Context,
    ) -> Option<usize> {
        let tier = |claim: &Claim| (claim.hoards, claim.site != cx.own.site);
        let open =
            || claims.iter().enumerate().filter(|&(place, claim)| claim.has < claim.usable && open(place));
        let first = open().map(|(_, claim)| tier(claim)).min()?;
        let by_favours = cx.settings.sharing == Sharing::Favours;
        let mut held: BTreeMap<Party, u32> = BTreeMap::new();
        for claim in claims.iter().filter(|claim| claim.has > 0 && claim.site != cx.own.site) {
            for party in [Party::Site(claim.site), Party::Class { are_owed: ledger.owed(claim.site) > 0 }] {
                *held.entry(party).or_default() += claim.has;
            }
        }
        let held = |party| held.get(&party).copied().unwrap_or(0);
        let cost = |party, slots: u32| {
            self.charges.get(&party).unwrap_or(&0.0) + f64::from(slots + 1) * self.task_time
        };
        let class_cost =
            |are_owed, share| cost(Party::Class { are_owed }, held(Party::Class { are_owed })) / share;
        let (creditors, strangers) =
            (class_cost(true, 1.0 - STRANGERS_SHARE), class_cost(false, STRANGERS_SHARE));
        let rank = |claim: &Claim| {
            let (site, owed) = (Party::Site(claim.site), ledger.owed(claim.site));
            let (class, within) = if claim.site == cx.own.site {
                (
                    -f64::from(claim.priority),
                    cost(Party::Owner(claim.node), claim.has) / f64::from(claim.jobs),
                )
            } else if !by_favours {
                (0.0, cost(site, held(site)))
            } else if owed > 0 {
                (creditors, cost(site, held(site)) / owed as f64)
            } else {
                // Strangers take turns. By charges, a new identity would jump the queue.
                (strangers.next_up(), f64::from(held(site)))
            };
            (class, within, claim.has, claim.turn)
        };
        let ranked =
            open().filter(|(_, claim)| tier(claim) == first).map(|(place, claim)| (rank(claim), place));
        ranked.reduce(|best, other| if other < best { other } else { best }).map(|(_, place)| place)
    }
}
