//! A world for tests of the tree, and what they observe of it. The tree in question is that of site 0.

use std::collections::BTreeMap;

use troc_model::NodeId;
use troc_scheduler::internal::{Role, RoleId, TICK, unstable_nodes};

use super::network::Kademlia;
use super::{NodeSpec, World, ms};

/// A tree that has not changed for this many ticks is taken to be stable for good.
const QUIET_TICKS: u32 = 12;

impl World {
    /// A site of nodes that have not had their first tick, and that find each other only as real nodes do.
    pub(crate) fn of_one_site(seed: u64, nodes: usize, fanout: u32) -> Self {
        let mut world = Self::empty(seed);
        world.kademlia = Kademlia::FindsMasters;
        world.latency = ms(5);
        world.max_planned = 100_000;
        for _ in 0..nodes {
            world.join_site(fanout);
        }
        world
    }

    /// Starts a new node that has one slot, and a random id and phase of its ticks.
    pub(crate) fn join_site(&mut self, fanout: u32) {
        let id = NodeId(std::array::from_fn(|_| self.rng.u8(..)));
        let mut spec = NodeSpec::new(0, 1);
        spec.settings.tree.fanout = fanout;
        let index = self.add(id, spec);
        let phase = ms(self.rng.u64(..1000));
        self.start_with_first_tick(index, phase);
    }

    /// The nodes of the site that are up.
    pub(crate) fn site_nodes(&self) -> Vec<usize> {
        let is_in_site =
            |&index: &usize| self.nodes[index].spec.site == 0 && self.nodes[index].scheduler.is_some();
        (0..self.nodes.len()).filter(is_in_site).collect()
    }

    pub(crate) fn shuffled_site_nodes(&mut self) -> Vec<usize> {
        let mut nodes = self.site_nodes();
        self.rng.shuffle(&mut nodes);
        nodes
    }

    pub(crate) fn roles(&self) -> Vec<Role> {
        self.site_nodes().into_iter().flat_map(|index| self.scheduler(index).roles()).collect()
    }

    /// The parent of each role.
    pub(crate) fn parents(&self) -> BTreeMap<RoleId, Option<RoleId>> {
        self.roles().into_iter().map(|role| (role.id, role.parent)).collect()
    }

    pub(crate) fn host_of(&self, role: RoleId) -> usize {
        self.indices[&role.node]
    }

    /// Whether every node is in a stable tree. If the site is split, each side has its own.
    fn is_tree_stable(&self) -> bool {
        let (apart, others): (Vec<_>, Vec<_>) =
            self.roles().into_iter().partition(|role| self.apart.contains(&self.host_of(role.id)));
        let workers = apart.iter().chain(&others).filter(|role| role.id.is_worker()).count();
        workers == self.site_nodes().len()
            && unstable_nodes(&apart).is_empty()
            && unstable_nodes(&others).is_empty()
    }

    /// Runs until the tree is stable for good, which it must be after `most_ticks`.
    #[track_caller]
    pub(crate) fn settle_tree(&mut self, most_ticks: u32, when: &str) {
        let mut parents = self.parents();
        let mut last_unstable = 0;
        for tick in 1.. {
            self.run_for(TICK);
            let before = std::mem::replace(&mut parents, self.parents());
            if before != parents || !self.is_tree_stable() {
                assert!(tick <= most_ticks, "{when}: the tree is not stable after {most_ticks} ticks");
                last_unstable = tick;
            } else if tick > last_unstable + QUIET_TICKS {
                break;
            }
        }
    }
}
