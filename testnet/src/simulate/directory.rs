//! What Kademlia would answer: the latest nodes to have announced themselves as a site's master, dead or alive,
//! and the few members that a node happens to know.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;
use troc_scheduler::internal::{Event, Search};

use super::world::{MOMENT, World};

const MAX_RECORDS: usize = 64;
/// How many records of its own site a node tries.
const OWN_SITE_RECORDS: usize = 16;
/// How many records of each other site a node tries.
const OTHER_SITE_RECORDS: usize = 3;
/// How many members a node knows without any record.
const ACQUAINTANCES: usize = 20;

impl World<'_> {
    /// A lookup takes two round trips.
    pub(super) fn lookup_time(&self) -> Duration {
        4 * self.scenario.latency.0 + MOMENT
    }

    pub(super) fn announce_master(&mut self, index: usize) {
        let records = &mut self.masters[self.nodes[index].site];
        records.retain(|&other| other != index);
        records.push_front(index);
        records.truncate(MAX_RECORDS);
    }

    pub(super) fn answer_search(&mut self, index: usize, search: Search) -> Result<()> {
        let site = self.nodes[index].site;
        let mut hints = match search {
            Search::Site => self.rng.choose_multiple(self.masters[site].iter().copied(), OWN_SITE_RECORDS),
            Search::OtherSites => self
                .masters
                .iter()
                .flat_map(|records| records.iter().take(OTHER_SITE_RECORDS))
                .copied()
                .collect(),
        };
        // A node's acquaintances are the same at each search.
        let mut own_rng = fastrand::Rng::with_seed(index as u64);
        let count = self.nodes.len();
        hints.extend(
            (0..count.min(ACQUAINTANCES))
                .map(|place| if count > ACQUAINTANCES { own_rng.usize(..count) } else { place }),
        );
        let mut seen = BTreeSet::from([index]);
        for other in hints {
            let is_meant = (self.nodes[other].site == site) == (search == Search::Site) && seen.insert(other);
            if is_meant && self.connects(index, other) && !self.fault_occurs(self.scenario.faults.lost) {
                self.report_member(index, other)?;
            }
        }
        self.handle_event(index, Event::SearchEnded(search))
    }
}
