//! A supplier's downloads of inputs. Each makes attempts as the data manager does: it joins the
//! blob's crowd at the origin, follows the directions that it gets, and says when a route fails.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use troc_model::BlobRef;
use troc_model::internal::Instant;
use troc_transfer::internal::{Attempts, Direction, MAX_DOWNLOADS, PieceSet, REPORT_EVERY, Way};

use super::links::{Cargo, Flow, SLICE};
use super::network::Reach;
use super::node::index_of;
use super::runs::RunKey;
use super::sources::Transfer;
use super::swarming::InSwarm;
use super::trackers::Stream;
use super::world::{Step, World};

/// A swarm's pieces arrive by themselves, so its downloads only have their trackers to talk to.
const SWARM_STEERING: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct DownloadKey {
    pub(super) receiver: usize,
    pub(super) blob: BlobRef,
}

pub(super) struct Download {
    /// The run that has asked for the blob. Other runs that need it wait for their turn.
    run: RunKey,
    /// The owner of that run, which has the blob and is its tracker.
    pub(super) origin: usize,
    /// How many tasks read the blob.
    pub(super) sharing: u64,
    pub(super) attempts: Attempts,
    pub(super) received: u64,
    /// When this attempt began, until the tracker has answered.
    joining_since: Option<Instant>,
    pub(super) stream: Option<Stream>,
    pub(super) transfer: Option<Transfer>,
    pub(super) swarm: Option<InSwarm>,
    /// The pieces that it had when it last left a swarm.
    pub(super) scattered: Option<PieceSet>,
    /// In a swarm, a download is steered less often than every slice.
    next_steering: Instant,
}

impl Download {
    /// True if this attempt has no route or swarm to fetch from, and no tracker that could give one.
    fn has_failed(&self) -> bool {
        self.joining_since.is_none()
            && self.stream.is_none()
            && self.transfer.is_none()
            && self.swarm.is_none()
    }
}

impl World<'_> {
    /// Starts to download a blob for a run, unless the node is downloading that blob or too many others.
    pub(super) fn start_download(&mut self, receiver: usize, blob: BlobRef, run: RunKey, sharing: u64) {
        let key = DownloadKey { receiver, blob };
        let memory = &mut self.nodes[receiver].memory;
        if memory.downloads == MAX_DOWNLOADS || self.downloads.contains_key(&key) {
            return;
        }
        memory.downloads += 1;
        let download = Download {
            run,
            origin: index_of(run.owner),
            sharing,
            attempts: Attempts::new(1),
            received: memory.interrupted.remove(&blob).unwrap_or(0),
            joining_since: Some(self.now),
            stream: None,
            transfer: None,
            swarm: None,
            scattered: None,
            next_steering: self.now,
        };
        self.downloads.insert(key, download);
        if !self.is_slice_planned {
            self.is_slice_planned = true;
            self.plan(SLICE, Step::MoveBytes);
        }
    }

    /// Ends a run's download of a blob, if it has one. The next run that needs the blob goes on from there.
    pub(super) fn stop_download(&mut self, receiver: usize, blob: BlobRef, run: RunKey) -> Result<()> {
        let key = DownloadKey { receiver, blob };
        if self.downloads.get(&key).is_some_and(|download| download.run == run)
            && let Some(mut download) = self.remove_download(key)
        {
            self.leave_swarm(receiver, &mut download)?;
            self.nodes[receiver].memory.interrupted.insert(blob, download.received);
            self.close_stream(receiver, &mut download);
        }
        Ok(())
    }

    fn remove_download(&mut self, key: DownloadKey) -> Option<Download> {
        let download = self.downloads.remove(&key)?;
        self.nodes[key.receiver].memory.downloads -= 1;
        Some(download)
    }

    /// Whether the origin of a download lets a node read the inputs of the download's job.
    pub(super) fn may_read(&self, receiver: usize, download: &Download) -> bool {
        let readers = self.nodes[download.origin].memory.readers.get(&download.run.id.job);
        readers.is_some_and(|readers| readers.contains(&self.nodes[receiver].peer.node))
    }

    /// Takes every download through one slice of time.
    pub(super) fn move_bytes(&mut self) -> Result<()> {
        let is_due = |(key, download): &(&DownloadKey, &Download)| {
            self.now >= download.next_steering || download.received == key.blob.size
        };
        let keys: Vec<DownloadKey> = self.downloads.iter().filter(is_due).map(|(&key, _)| key).collect();
        for &key in &keys {
            self.steer_download(key)?;
        }
        let mut flows = self.flows();
        flows.extend(self.piece_flows());
        self.share_links(&mut flows);
        flows.retain(|flow| flow.moved > 0);
        for flow in &flows {
            match flow.cargo {
                Cargo::InOrder(blob) => self.count_bytes(flow, blob),
                Cargo::Pieces => self.count_piece_bytes(flow),
            }
        }
        for key in keys {
            self.finish_download_if_whole(key)?;
        }
        self.is_slice_planned = !self.downloads.is_empty();
        if self.is_slice_planned {
            let is_at_standstill = flows.is_empty() && self.connections.is_empty();
            self.plan(if is_at_standstill { REPORT_EVERY } else { SLICE }, Step::MoveBytes);
        }
        Ok(())
    }

    /// Does all that a download does between two slices, apart from receiving bytes.
    fn steer_download(&mut self, key: DownloadKey) -> Result<()> {
        let Some(mut download) = self.downloads.remove(&key) else { return Ok(()) };
        let is_awake = self.nodes[key.receiver].is_awake(self.now);
        if is_awake {
            self.try_to_join(key, &mut download);
        }
        for direction in self.talk_to_tracker(key, &mut download) {
            self.follow_direction(key, &mut download, direction)?;
        }
        if is_awake {
            self.follow_route(key, &mut download)?;
        }
        if is_awake && self.is_stuck_in_swarm(key.receiver, &download) {
            self.summary.failed_routes += 1;
            self.close_stream(key.receiver, &mut download);
            self.leave_swarm(key.receiver, &mut download)?;
        }
        if download.swarm.is_some() {
            download.next_steering = self.now + SWARM_STEERING;
        }
        if is_awake && download.has_failed() {
            self.note(key.receiver, format_args!("has no source for {}", key.blob.digest))?;
            download.attempts.count_failure(download.received);
            download.joining_since = Some(self.now);
        }
        let run = download.run;
        let gives_up = download.attempts.are_used_up();
        self.downloads.insert(key, download);
        if gives_up {
            self.on_download_failed(key.receiver, run)?;
        }
        Ok(())
    }

    fn follow_direction(
        &mut self,
        key: DownloadKey,
        download: &mut Download,
        direction: Direction,
    ) -> Result<()> {
        let DownloadKey { receiver, blob } = key;
        match (direction, download.swarm.as_ref().map(|swarm| swarm.torrent)) {
            (Direction::Take(route), None) => {
                let sources: Vec<usize> = route.sources.iter().copied().map(index_of).collect();
                self.note(
                    receiver,
                    format_args!("fetches {} from {sources:?} by {:?}", blob.digest, route.way),
                )?;
                ensure!(
                    !sources.contains(&receiver),
                    "n{receiver} is told to fetch {} from itself",
                    blob.digest
                );
                download.transfer = Some(Transfer::new(route, self.now));
            }
            (Direction::EnterSwarm, None) => self.enter_swarm(key, download)?,
            (Direction::Meet(other), Some(torrent)) => self.plan_meeting(receiver, index_of(other), torrent),
            (Direction::Part(other), Some(torrent)) => self.part_from(receiver, index_of(other), torrent)?,
            (Direction::NoSource, _) => {
                download.stream = None;
                self.leave_swarm(receiver, download)?;
            }
            (direction, _) => bail!("n{receiver} cannot follow {direction:?} for {}", blob.digest),
        }
        Ok(())
    }

    fn try_to_join(&mut self, key: DownloadKey, download: &mut Download) {
        let Some(since) = download.joining_since else { return };
        match self.reach(key.receiver, download.origin) {
            Reach::Open => download.stream = self.join_crowd(key, download),
            Reach::Silent if self.now <= since + self.policy.stall_timeout.0 => return,
            Reach::Silent | Reach::Refused => {}
        }
        download.joining_since = None;
    }

    fn follow_route(&mut self, key: DownloadKey, download: &mut Download) -> Result<()> {
        let Some(mut transfer) = download.transfer.take() else { return Ok(()) };
        if self.check_sources(key, download, &mut transfer) {
            download.transfer = Some(transfer);
            return Ok(());
        }
        self.summary.failed_routes += 1;
        if let Some(stream) = &mut download.stream {
            stream.failed_route = Some(transfer.route.serial);
        }
        self.note(key.receiver, format_args!("cannot use its route for {}", key.blob.digest))
    }

    fn count_bytes(&mut self, flow: &Flow, blob: BlobRef) {
        let Some(download) = self.downloads.get_mut(&DownloadKey { receiver: flow.receiver, blob }) else {
            return;
        };
        let Some(transfer) = &mut download.transfer else { return };
        download.received += flow.moved;
        transfer.last_moved = self.now;
        self.summary.count_fetched(
            flow.moved,
            flow.source == download.origin,
            transfer.route.way == Way::Torrent,
        );
    }

    fn finish_download_if_whole(&mut self, key: DownloadKey) -> Result<()> {
        if self.downloads.get(&key).is_some_and(|download| download.received == key.blob.size)
            && let Some(mut download) = self.remove_download(key)
        {
            let now = self.now;
            if let Some(stream) = &download.stream {
                self.tell_tracker(key.receiver, download.origin, stream.place, |crowd, seat| {
                    crowd.done(seat, now)
                });
            }
            self.close_stream(key.receiver, &mut download);
            self.summary.on_downloaded(now);
            self.on_downloaded(key.receiver, key.blob, download.run)?;
        }
        Ok(())
    }
}
