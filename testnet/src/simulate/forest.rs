//! A simulated grid without jobs, which its caller steps, disturbs and looks at.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, ensure};
use troc_scheduler::internal::{Role, Scheduler, TICK, unstable_nodes};

use super::scenario::Scenario;
use super::world::World;

const MAX_ROUNDS: u32 = 300;
/// A tree that has been stable for this many rounds will not change again.
const PROOF_ROUNDS: u32 = 6;

impl World<'_> {
    fn roles(&self, site: &[usize]) -> Vec<Role> {
        site.iter()
            .filter_map(|&index| self.nodes[index].scheduler.as_ref())
            .flat_map(Scheduler::roles)
            .collect()
    }

    /// How many nodes, in all sites, are not in a stable tree.
    pub(super) fn unstable(&self) -> usize {
        self.sites.iter().map(|site| unstable_nodes(&self.roles(site)).len()).sum()
    }
}

/// The trees of a simulated grid. Its nodes are all down at first.
pub(crate) struct Forest<'a>(World<'a>);

/// The state of the trees at one moment.
#[derive(Clone, Copy)]
pub(crate) struct Census {
    pub(crate) seconds: f64,
    pub(crate) nodes: usize,
    pub(crate) unstable: usize,
}

impl<'a> Forest<'a> {
    pub(crate) fn scenario(sites: u32, nodes: u32, fanout: u32) -> Result<Scenario> {
        Scenario::parse(&format!(
            "duration = '1d'\ncheck_invariants = false\ntree.fanout = {fanout}\nnodes = [{{ site = 'a', sites = {sites}, count = {nodes}, slots = 1 }}]"
        ))
    }

    pub(crate) fn new(scenario: &'a Scenario, seed: u64) -> Self {
        Self(World::new(scenario, seed, None))
    }

    /// Starts `count` nodes that have never run. Each starts alone.
    pub(crate) fn add(&mut self, count: usize) -> Result<()> {
        let new = (0..self.0.nodes.len())
            .filter(|&index| self.0.nodes[index].scheduler.is_none() && !self.0.nodes[index].is_gone);
        for index in Vec::from_iter(new.take(count)) {
            self.0.start_node(index)?;
        }
        Ok(())
    }

    /// Kills `count` random nodes for good.
    pub(crate) fn kill(&mut self, count: usize) -> Result<()> {
        let live = (0..self.0.nodes.len()).filter(|&index| self.0.nodes[index].scheduler.is_some());
        for index in self.0.rng.choose_multiple(live, count) {
            self.0.nodes[index].is_gone = true;
            self.0.kill_node(index)?;
        }
        Ok(())
    }

    pub(crate) fn census(&self) -> Census {
        let nodes = self.0.nodes.iter().filter(|node| node.scheduler.is_some()).count();
        Census { seconds: self.0.now.reading().as_secs_f64(), nodes, unstable: self.0.unstable() }
    }

    /// Runs until the trees are stable for good, and gives how long that took. `see` gets `looks` censuses a round.
    pub(crate) fn settle(&mut self, looks: u32, mut see: impl FnMut(Census)) -> Result<Duration> {
        let start = self.0.now;
        let mut stable_since = None;
        while stable_since.is_none_or(|stable_since| self.0.now < stable_since + PROOF_ROUNDS * TICK) {
            ensure!(self.0.now < start + MAX_ROUNDS * TICK, "no stable tree after {MAX_ROUNDS} rounds");
            let census = self.census();
            stable_since = (census.unstable == 0).then(|| stable_since.unwrap_or(self.0.now));
            see(census);
            self.0.run_until(self.0.now + TICK / looks)?;
        }
        Ok(stable_since.unwrap_or(start) - start)
    }

    /// The most messages a second that any node sends and receives during this time.
    pub(crate) fn busiest(&mut self, time: Duration) -> Result<f64> {
        for node in &mut self.0.nodes {
            node.messages = 0;
        }
        self.0.run_until(self.0.now + time)?;
        Ok(self.0.nodes.iter().map(|node| node.messages).max().unwrap_or(0) as f64 / time.as_secs_f64())
    }

    /// The most edges from a worker to its master, in stable trees.
    pub(crate) fn depth(&self) -> usize {
        let roles = self.0.sites.iter().flat_map(|site| self.0.roles(site));
        let parents: BTreeMap<_, _> = roles.filter_map(|role| Some((role.id, role.parent?))).collect();
        let depth = |role| {
            std::iter::successors(parents.get(role), |parent| parents.get(parent)).take(parents.len()).count()
        };
        parents.keys().map(depth).max().unwrap_or(0)
    }
}
