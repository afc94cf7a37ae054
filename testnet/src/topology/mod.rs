//! The shape of a network, for labs and for the simulator: each node's link, and the sites behind shared links.

mod file;
#[cfg(test)]
mod tests;

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::lab::rate::Rate;

/// The share of a link's rate that is left for a file's bytes, beside the headers.
const PAYLOAD_SHARE: f64 = 0.96;

/// Joins a node to its switch, or a site's switch to the main one. A direction with no rate is not shaped.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Link {
    /// Towards the main switch.
    pub(crate) up: Option<Rate>,
    pub(crate) down: Option<Rate>,
    /// In each direction.
    pub(crate) delay: Duration,
}

impl Link {
    /// The same rate both ways, and no delay.
    pub(crate) fn at(rate: Option<Rate>) -> Self {
        Self { up: rate, down: rate, delay: Duration::ZERO }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Machine {
    pub(crate) link: Link,
    /// The index of its site. Without one, it is on the main switch.
    pub(crate) site: Option<usize>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Topology {
    /// The built-in name, or the file's path as it was given.
    pub(crate) name: String,
    /// The first is the origin, and there is always one.
    pub(crate) nodes: Vec<Machine>,
    pub(crate) sites: Vec<Link>,
}

impl Topology {
    /// One switch, and a node on each of these links.
    pub(crate) fn flat(rates: impl IntoIterator<Item = Option<Rate>>) -> Self {
        let nodes = rates.into_iter().map(|rate| Machine { link: Link::at(rate), site: None }).collect();
        Self { name: "one switch".into(), nodes, sites: Vec::new() }
    }

    pub(crate) fn receivers(&self) -> &[Machine] {
        &self.nodes[1..]
    }

    /// The same origin and sites with another number of nodes in all. Each kind of receiver keeps its share.
    pub(crate) fn resized(&self, count: usize) -> Self {
        let kinds = if self.receivers().is_empty() { &self.nodes } else { self.receivers() };
        let receivers = (1..count).map(|index| kinds[(index - 1) * kinds.len() / (count - 1)]);
        Self { nodes: std::iter::once(self.nodes[0]).chain(receivers).collect(), ..self.clone() }
    }

    /// The links of the sites that lie between two nodes: that of the first, and that of the second.
    pub(crate) fn sites_between(&self, from: usize, to: usize) -> [Option<usize>; 2] {
        let sites = [from, to].map(|node| self.nodes[node].site);
        if sites[0] == sites[1] { [None; 2] } else { sites }
    }

    /// How long a packet takes from one node to another, if no queue holds it up.
    pub(crate) fn delay(&self, from: usize, to: usize) -> Duration {
        if from == to {
            return Duration::ZERO;
        }
        let of_sites = self.sites_between(from, to).into_iter().flatten().map(|site| self.sites[site].delay);
        self.nodes[from].link.delay + self.nodes[to].link.delay + of_sites.sum::<Duration>()
    }

    /// The slowest link from one node to another, unless none is shaped.
    pub(crate) fn path_rate(&self, from: usize, to: usize) -> Option<Rate> {
        let [leaving, entering] = self.sites_between(from, to).map(|site| site.map(|site| self.sites[site]));
        let of_sites = [leaving.and_then(|link| link.up), entering.and_then(|link| link.down)];
        [self.nodes[from].link.up, self.nodes[to].link.down].into_iter().chain(of_sites).flatten().min()
    }

    /// The least time in which any system could bring so many bytes from the origin to every receiver. Each
    /// byte must leave the origin, enter each site and receiver, and be sent by some node once per receiver.
    /// Gives `None` if no link bounds that.
    pub(crate) fn limit(&self, bytes: u64) -> Option<Duration> {
        let uplinks: Option<u64> = self.nodes.iter().map(|node| Some(node.link.up?.0)).sum();
        let shared_uplinks = uplinks.and_then(|sum| sum.checked_div(self.receivers().len() as u64)).map(Rate);
        let paths = (1..self.nodes.len()).filter_map(|receiver| self.path_rate(0, receiver));
        Some(paths.chain(shared_uplinks).min()?.time_for(bytes).div_f64(PAYLOAD_SHARE))
    }
}

impl fmt::Display for Topology {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}`", self.name)
    }
}
