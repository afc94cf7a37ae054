//! Bytes on links. While any download is under way, time passes in slices. In each slice, the
//! flows that use a link share it equally.

use std::time::Duration;

use troc_model::BlobRef;
use troc_model::units::Size;

use super::world::World;
use crate::lab::rate::Rate;

pub(super) const SLICE: Duration = Duration::from_millis(10);
/// The rate of a link that has none of its own.
pub(super) const DEFAULT_RATE: Rate = Rate::mbit(1000);
/// What TCP carries in a full Ethernet frame.
const PAYLOAD_SHARE: f64 = 1448.0 / 1514.0;
/// How often the room that some flows leave on a link is offered to the other flows.
const SHARING_ROUNDS: usize = 4;

#[derive(Clone, Copy)]
pub(super) enum Cargo {
    /// The next bytes of this blob, on a route.
    InOrder(BlobRef),
    /// The pieces that the source has queued for the receiver.
    Pieces,
}

/// The bytes that one node sends to another on one connection during one slice.
pub(super) struct Flow {
    pub(super) source: usize,
    pub(super) receiver: usize,
    pub(super) cargo: Cargo,
    /// The bytes that the source would send over links without a limit.
    pub(super) wanted: u64,
    pub(super) moved: u64,
}

fn bytes_per_slice(rate: Option<Rate>, Size(limit): Size) -> u64 {
    let link = rate.unwrap_or(DEFAULT_RATE).0 as f64 / 8.0 * PAYLOAD_SHARE;
    let bytes_per_second = if limit == 0 { link } else { link.min(limit as f64) };
    (bytes_per_second * SLICE.as_secs_f64()) as u64
}

impl World<'_> {
    /// How long a message takes from one node to another.
    pub(super) fn delay(&self, from: usize, to: usize) -> Duration {
        self.scenario.latency.0 + self.topology.delay(from, to)
    }

    /// The directions of links that a flow uses. Each link has two numbers, up and then down, and the links
    /// of sites come after those of nodes.
    fn lanes(&self, flow: &Flow) -> [Option<usize>; 4] {
        let [leaving, entering] = self.topology.sites_between(flow.source, flow.receiver);
        let site_lane = |site: usize| 2 * (self.nodes.len() + site);
        [
            Some(2 * flow.source),
            Some(2 * flow.receiver + 1),
            leaving.map(site_lane),
            entering.map(|site| site_lane(site) + 1),
        ]
    }

    /// Works out how many bytes each flow moves in this slice.
    pub(super) fn share_links(&mut self, flows: &mut [Flow]) {
        let of_nodes = self.topology.nodes.iter().flat_map(|node| {
            [(node.link.up, self.policy.max_upload_rate), (node.link.down, self.policy.max_download_rate)]
        });
        let of_sites = self.topology.sites.iter().flat_map(|link| [(link.up, Size(0)), (link.down, Size(0))]);
        let mut room: Vec<u64> =
            of_nodes.chain(of_sites).map(|(rate, limit)| bytes_per_slice(rate, limit)).collect();
        let mut growing: Vec<(&mut Flow, [Option<usize>; 4])> = Vec::new();
        for flow in flows.iter_mut() {
            let lanes = self.lanes(flow);
            growing.push((flow, lanes));
        }
        for _ in 0..SHARING_ROUNDS {
            growing.retain(|(flow, lanes)| {
                flow.moved < flow.wanted && lanes.iter().flatten().all(|&lane| room[lane] > 0)
            });
            let mut users = vec![0; room.len()];
            growing.iter().flat_map(|(_, lanes)| lanes).flatten().for_each(|&lane| users[lane] += 1);
            let room_before = room.clone();
            for (flow, lanes) in &mut growing {
                let shares = lanes
                    .iter()
                    .flatten()
                    .map(|&lane| room_before[lane].div_ceil(users[lane]).min(room[lane]));
                let more = shares.fold(flow.wanted - flow.moved, u64::min);
                flow.moved += more;
                lanes.iter().flatten().for_each(|&lane| room[lane] -= more);
            }
        }
        for flow in flows {
            if let [_, Some(entered)] = self.topology.sites_between(flow.source, flow.receiver) {
                self.summary.site_bytes[entered] += flow.moved;
            }
        }
    }
}
