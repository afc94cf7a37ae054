//! What Kademlia would answer: the latest nodes to have announced themselves as a site's master, dead or alive,
//! and the few members that a node happens to know.

use anyhow::Result;
use troc_scheduler::{Event, Search};

use super::world::World;

const MAX_RECORDS: usize = 64;
/// How many records of its own site a node tries, and how many of each other.
const MATES: usize = 16;
const MASTERS: usize = 3;
const ACQUAINTANCES: usize = 20;

impl World<'_> {
    pub(super) fn announce(&mut self, index: usize) {
        let records = &mut self.records[self.nodes[index].site];
        records.retain(|&other| other != index);
        records.push_front(index);
        records.truncate(MAX_RECORDS);
    }

    pub(super) fn search(&mut self, index: usize, search: Search) -> Result<()> {
        let site = self.nodes[index].site;
        let mut hints = match search {
            Search::Site => self.rng.choose_multiple(self.records[site].iter().copied(), MATES),
            Search::OtherSites => {
                self.records.iter().flat_map(|records| records.iter().take(MASTERS)).copied().collect()
            }
        };
        let (mut own, count) = (fastrand::Rng::with_seed(index as u64), self.nodes.len());
        hints.extend(
            (0..count.min(ACQUAINTANCES))
                .map(|place| if count > ACQUAINTANCES { own.usize(..count) } else { place }),
        );
        let mut seen = std::collections::BTreeSet::from([index]);
        for other in hints {
            let is_meant = (self.nodes[other].site == site) == (search == Search::Site) && seen.insert(other);
            if is_meant && self.connects(index, other) && !self.befalls(self.scenario.faults.lost) {
                self.tell(index, Event::Found(self.nodes[other].peer, Vec::new()))?;
            }
        }
        self.tell(index, Event::Searched(search))
    }
}
