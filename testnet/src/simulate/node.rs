//! One simulated node: what is on its disk, and what a crash takes away.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use troc_cache::{Levels, Limits};
use troc_model::{BlobRef, JobId, Needs, NodeId, SiteId, TaskNumber};
use troc_scheduler::{Favours, Peer, Scheduler};

use super::journal::Write;
use super::runs::{Run, RunKey};
use super::scenario::Nodes;
use crate::lab::rate::Rate;

pub(super) struct Node<'a> {
    pub(super) kind: &'a Nodes,
    /// The place of its site among all.
    pub(super) site: usize,
    pub(super) peer: Peer,
    /// Grows at each stop, so that what was planned before comes to nothing.
    pub(super) life: u64,
    pub(super) asleep_until: Duration,
    /// Until then it works on, but no message passes.
    pub(super) offline_until: Duration,
    /// Until then its user is at it.
    pub(super) visited_until: Duration,
    /// It has left for good.
    pub(super) is_gone: bool,
    /// Its mean time between departures before the scenario, if it has had any.
    pub(super) past: Option<Duration>,
    pub(super) cache: Levels,
    /// The size of the copies on disk, counted apart from the cache's own books.
    pub(super) cached_bytes: u64,
    pub(super) unfinished: BTreeSet<JobId>,
    pub(super) accounts: BTreeMap<(NodeId, SiteId), Favours>,
    /// There is none while the node is down.
    pub(super) scheduler: Option<Scheduler>,
    pub(super) memory: Memory,
    /// Those that it has sent and received.
    pub(super) messages: u64,
}

/// What a node loses when it stops, beside its scheduler.
#[derive(Default)]
pub(super) struct Memory {
    pub(super) runs: BTreeMap<RunKey, Run>,
    pub(super) in_use: Needs,
    pub(super) pins: BTreeMap<BlobRef, u32>,
    /// The open jobs, each with the nodes that may read its inputs.
    pub(super) readers: BTreeMap<JobId, BTreeSet<NodeId>>,
    /// The tasks whose results are being fetched or written.
    pub(super) storing: BTreeSet<(JobId, TaskNumber)>,
    pub(super) writes: VecDeque<Write>,
}

impl<'a> Node<'a> {
    pub(super) fn new(kind: &'a Nodes, index: usize, site: usize, salt: u64) -> Self {
        let limits = Limits {
            max_bytes: kind.cache_bytes.map_or(20 << 30, |size| size.0),
            max_files: kind.cache_files.map_or(100_000, |count| count.0 as usize),
        };
        Self {
            kind,
            site,
            peer: identity(index, site, salt),
            life: 1,
            asleep_until: Duration::ZERO,
            offline_until: Duration::ZERO,
            visited_until: Duration::ZERO,
            is_gone: false,
            past: None,
            cache: Levels::new(limits),
            cached_bytes: 0,
            unfinished: BTreeSet::new(),
            accounts: BTreeMap::new(),
            scheduler: None,
            memory: Memory::default(),
            messages: 0,
        }
    }

    pub(super) fn is_awake(&self, now: Duration) -> bool {
        self.scheduler.is_some() && now >= self.asleep_until
    }

    pub(super) fn rate(&self) -> Rate {
        self.kind.rate.map_or(Rate::mbit(1000), |link| link.0)
    }
}

/// Ids sort at random, as real ones do, and end with the place that they stand for.
pub(super) fn identity(index: usize, site: usize, salt: u64) -> Peer {
    let id = |place: usize, salt: u64| {
        let mut bytes = [0; 32];
        fastrand::Rng::with_seed(salt ^ place as u64).fill(&mut bytes[..30]);
        bytes[30..].copy_from_slice(&(place as u16).to_be_bytes());
        bytes
    };
    Peer { node: NodeId(id(index, salt)), site: SiteId(id(site, !salt)), is_stranger: false }
}

pub(super) fn index_of(NodeId([.., high, low]): NodeId) -> usize {
    u16::from_be_bytes([high, low]).into()
}
