//! Bytes on links. While any download is under way, time passes in slices. In each slice, the
//! downloads that use a link share it equally.

use std::collections::BTreeMap;
use std::time::Duration;

use troc_model::units::Size;

use super::downloads::DownloadKey;
use super::world::World;

pub(super) const SLICE: Duration = Duration::from_millis(10);
/// What TCP carries in a full Ethernet frame.
const PAYLOAD_SHARE: f64 = 1448.0 / 1514.0;
/// How often the room that some flows leave on a link is offered to the other flows.
const SHARING_ROUNDS: usize = 4;

/// The bytes that one source sends to one download during one slice.
pub(super) struct Flow {
    pub(super) download: DownloadKey,
    pub(super) source: usize,
    /// The bytes that the source would send over links without a limit.
    pub(super) wanted: u64,
    pub(super) moved: u64,
}

/// One direction of a node's link.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Lane {
    Up(usize),
    Down(usize),
}

impl Flow {
    fn lanes(&self) -> [Lane; 2] {
        [Lane::Up(self.source), Lane::Down(self.download.receiver)]
    }
}

impl World<'_> {
    /// Works out how many bytes each flow moves in this slice.
    pub(super) fn share_links(&self, flows: &mut [Flow]) {
        let lanes = flows.iter().flat_map(Flow::lanes);
        let mut room: BTreeMap<Lane, u64> = lanes.map(|lane| (lane, self.bytes_per_slice(lane))).collect();
        for _ in 0..SHARING_ROUNDS {
            let can_grow =
                |flow: &&mut Flow| flow.moved < flow.wanted && flow.lanes().iter().all(|lane| room[lane] > 0);
            let growing: Vec<&mut Flow> = flows.iter_mut().filter(can_grow).collect();
            let mut users: BTreeMap<Lane, u64> = BTreeMap::new();
            for lane in growing.iter().flat_map(|flow| flow.lanes()) {
                *users.entry(lane).or_default() += 1;
            }
            let room_before = room.clone();
            for flow in growing {
                let shares =
                    flow.lanes().map(|lane| room_before[&lane].div_ceil(users[&lane]).min(room[&lane]));
                let more = shares.into_iter().fold(flow.wanted - flow.moved, u64::min);
                flow.moved += more;
                for lane in flow.lanes() {
                    *room.entry(lane).or_default() -= more;
                }
            }
        }
    }

    fn bytes_per_slice(&self, lane: Lane) -> u64 {
        let (node, Size(limit)) = match lane {
            Lane::Up(node) => (node, self.policy.max_upload_rate),
            Lane::Down(node) => (node, self.policy.max_download_rate),
        };
        let link = self.nodes[node].rate().0 as f64 / 8.0 * PAYLOAD_SHARE;
        let bytes_per_second = if limit == 0 { link } else { link.min(limit as f64) };
        (bytes_per_second * SLICE.as_secs_f64()) as u64
    }
}
