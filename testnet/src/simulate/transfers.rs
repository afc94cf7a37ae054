//! Bytes on links. While any transfer is under way, time passes in slices, and in each the
//! transfers of a link share it equally.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::Result;
use troc_model::BlobRef;
use troc_model::units::Size;
use troc_transfer::{Offer, Policy};

use super::world::{Step, World};

const SLICE: Duration = Duration::from_millis(10);
/// The slice after one in which nothing moved.
const IDLE_SLICE: Duration = Duration::from_millis(200);
/// What TCP carries in a full Ethernet frame.
const PAYLOAD_SHARE: f64 = 1448.0 / 1514.0;
/// How often what some transfers leave of their shares is offered to the others.
const SHARING_ROUNDS: usize = 4;

pub(super) struct Transfers {
    pub(super) policy: Policy,
    /// By blob and receiver.
    pub(super) flows: BTreeMap<(BlobRef, usize), Flow>,
    /// The nodes that have each blob in their caches.
    pub(super) holders: BTreeMap<BlobRef, BTreeSet<usize>>,
    is_moving: bool,
}

pub(super) struct Flow {
    pub(super) origin: usize,
    pub(super) offer: Offer,
    /// None until it has a route.
    pub(super) sources: Vec<usize>,
    pub(super) received: u64,
    last_moved: Duration,
}

/// One source's part in a flow, during one slice.
struct Strand {
    key: (BlobRef, usize),
    source: usize,
    /// What the source has, and the receiver still lacks.
    wanted: u64,
    moved: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Lane {
    Up(usize),
    Down(usize),
}

impl Strand {
    fn lanes(&self) -> [Lane; 2] {
        [Lane::Up(self.source), Lane::Down(self.key.1)]
    }
}

impl Transfers {
    pub(super) fn new(policy: Policy) -> Self {
        Self { policy, flows: BTreeMap::new(), holders: BTreeMap::new(), is_moving: false }
    }
}

impl World<'_> {
    /// Has a node fetch a blob, unless it is doing so.
    pub(super) fn fetch(&mut self, index: usize, blob: BlobRef, origin: usize, sharing: u64) {
        let Transfers { policy, flows, is_moving, .. } = &mut self.transfers;
        flows.entry((blob, index)).or_insert_with(|| {
            let (offer, _) = policy.offer(blob.size, sharing);
            Flow { origin, offer, sources: Vec::new(), received: 0, last_moved: self.now }
        });
        if !std::mem::replace(is_moving, true) {
            self.plan(SLICE, Step::MoveBytes);
        }
    }

    /// How much of a blob a node can pass on, if it has it or is getting it.
    pub(super) fn bytes_at(&self, node: usize, blob: BlobRef, origin: usize) -> Option<u64> {
        match node == origin || self.nodes[node].cache.contains(blob) {
            true => Some(blob.size),
            false => self.transfers.flows.get(&(blob, node)).map(|flow| flow.received),
        }
    }

    pub(super) fn move_bytes(&mut self) -> Result<()> {
        let keys: Vec<(BlobRef, usize)> = self.transfers.flows.keys().copied().collect();
        keys.iter().try_for_each(|&(blob, index)| self.route(index, blob))?;
        let mut strands = self.strands();
        self.share_links(&mut strands);
        strands.retain(|strand| strand.moved > 0);
        for Strand { key, source, moved, .. } in &strands {
            let Some(flow) = self.transfers.flows.get_mut(key) else { continue };
            (flow.received, flow.last_moved) = (flow.received + moved, self.now);
            self.summary.fetched_bytes += moved;
            self.summary.origin_bytes += if *source == flow.origin { *moved } else { 0 };
        }
        for key @ (blob, index) in keys {
            let Some(&Flow { origin, received, last_moved, .. }) = self.transfers.flows.get(&key) else {
                continue;
            };
            if received >= blob.size {
                self.transfers.flows.remove(&key);
                self.on_fetched(index, blob, origin)?;
            } else if self.now > last_moved + self.transfers.policy.stall_timeout.0 {
                self.on_stalled(index, blob)?;
            }
        }
        self.transfers.is_moving = !self.transfers.flows.is_empty();
        if self.transfers.is_moving {
            self.plan(if strands.is_empty() { IDLE_SLICE } else { SLICE }, Step::MoveBytes);
        }
        Ok(())
    }

    fn strands(&mut self) -> Vec<Strand> {
        let mut strands = Vec::new();
        for (&key @ (blob, _), flow) in &self.transfers.flows {
            for &source in &flow.sources {
                let ahead =
                    self.bytes_at(source, blob, flow.origin).unwrap_or(0).saturating_sub(flow.received);
                strands.push(Strand {
                    key,
                    source,
                    wanted: ahead.div_ceil(flow.sources.len() as u64),
                    moved: 0,
                });
            }
        }
        strands
    }

    fn bytes_per_slice(&self, lane: Lane) -> u64 {
        let (node, Size(limit)) = match lane {
            Lane::Up(node) => (node, self.transfers.policy.max_upload_rate),
            Lane::Down(node) => (node, self.transfers.policy.max_download_rate),
        };
        let link = self.nodes[node].rate().0 as f64 / 8.0 * PAYLOAD_SHARE;
        (if limit == 0 { link } else { link.min(limit as f64) } * SLICE.as_secs_f64()) as u64
    }

    fn share_links(&self, strands: &mut [Strand]) {
        let lanes = strands.iter().flat_map(Strand::lanes);
        let mut room: BTreeMap<Lane, u64> = lanes.map(|lane| (lane, self.bytes_per_slice(lane))).collect();
        for _ in 0..SHARING_ROUNDS {
            let can_grow = |strand: &&mut Strand| {
                strand.moved < strand.wanted && !strand.lanes().map(|l| room[&l]).contains(&0)
            };
            let growing: Vec<&mut Strand> = strands.iter_mut().filter(can_grow).collect();
            let mut users: BTreeMap<Lane, u64> = BTreeMap::new();
            growing
                .iter()
                .flat_map(|strand| strand.lanes())
                .for_each(|lane| *users.entry(lane).or_default() += 1);
            let before = room.clone();
            for strand in growing {
                let shares = strand.lanes().map(|lane| before[&lane].div_ceil(users[&lane]).min(room[&lane]));
                let more = shares.into_iter().fold(strand.wanted - strand.moved, u64::min);
                strand.moved += more;
                for lane in strand.lanes() {
                    room.entry(lane).and_modify(|room| *room -= more);
                }
            }
        }
    }
}
