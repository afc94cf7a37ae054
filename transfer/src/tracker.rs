//! Directing a blob's receivers: the streams to them, joined to its [`Crowd`].

use std::collections::HashMap;
use std::io;
use std::num::NonZeroUsize;
use std::sync::Arc;

use lru::LruCache;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use troc_cache::Store;
use troc_model::internal::Instant;
use troc_model::{BlobRef, GridId, NodeId, Scope};

use crate::access::{Claim, Right};
use crate::crowd::{Crowd, Direction, SeatId, SwarmWish, Terms, Wishes};
use crate::manager::Inner;
use crate::network::Peer;
use crate::progress::History;
use crate::reports::HEARTBEAT;
use crate::swarm::Description;
use crate::wire::{Update, Wire};
use crate::{Progress, clock};

const MAX_HINTS: usize = 64;

/// A receiver that lets this many directions wait is out of the crowd.
const MAX_UNSENT_DIRECTIONS: usize = 1024;

/// What a receiver says of itself when it joins a crowd.
pub(crate) struct Joining {
    pub(crate) wishes: Wishes,
    pub(crate) swarm_wish: Option<SwarmWish>,
    pub(crate) received: u64,
    /// Other nodes that it knows to hold the blob.
    pub(crate) holders: Vec<NodeId>,
}

struct Tracked {
    crowd: Crowd,
    directions: HashMap<SeatId, mpsc::Sender<Direction>>,
    /// This is `None` until the crowd has wanted a swarm.
    description: Option<Arc<Description>>,
}

#[derive(Clone)]
struct Tracker {
    tracked: Arc<Mutex<Tracked>>,
    blob: BlobRef,
    store: Store,
    runtime: Handle,
}

impl Tracker {
    /// Changes the crowd, and passes the directions that this leads to on to the receivers' streams.
    fn tell<T>(&self, event: impl FnOnce(&mut Tracked, Instant) -> T) -> T {
        let mut tracked = self.tracked.lock();
        let result = event(&mut tracked, clock::now());
        for (seat, direction) in tracked.crowd.take_news() {
            if tracked.directions.get(&seat).is_some_and(|sender| sender.try_send(direction).is_err()) {
                tracked.directions.remove(&seat);
            }
        }
        if tracked.crowd.take_wish_for_hashes() {
            self.runtime.spawn(self.clone().describe_swarm());
        }
        result
    }

    async fn describe_swarm(self) {
        let described = Description::of(&self.store, self.blob).await;
        let described = described.inspect_err(|error| tracing::debug!(%error, "cannot hash a blob's pieces"));
        self.tell(|tracked, now| {
            tracked.description = described.ok().map(Arc::new);
            tracked.crowd.pieces_hashed(tracked.description.is_some(), now);
        });
    }
}

/// Receivers are sent to each other, so those of different grids form different crowds.
type CrowdKey = (BlobRef, Scope, Option<GridId>);

/// A crowd is kept after its receivers have finished, as it knows who holds the blob.
pub(crate) struct Trackers(Mutex<LruCache<CrowdKey, Tracker>>);

impl Default for Trackers {
    fn default() -> Self {
        Self(Mutex::new(LruCache::sparse(NonZeroUsize::new(4096).expect("not zero"))))
    }
}

impl Trackers {
    pub(crate) fn progress(&self) -> Vec<Progress> {
        let mut transfers = Vec::new();
        for ((blob, ..), tracker) in self.0.lock().iter() {
            transfers.extend(tracker.tracked.lock().crowd.transfers(blob.digest, clock::now()));
        }
        transfers
    }
}

/// Takes a receiver out of its crowd, however its stream ends.
struct Seated<'a> {
    tracker: Tracker,
    seat: SeatId,
    /// Where the transfer is listed as broken if the receiver is still in the crowd when its stream ends, and so lacks
    /// the blob.
    broken_transfers: &'a History,
}

impl Drop for Seated<'_> {
    fn drop(&mut self) {
        self.tracker.tell(|tracked, now| {
            if let Some(transfer) = tracked.crowd.transfer(self.seat, self.tracker.blob.digest, now) {
                self.broken_transfers.add(transfer);
            }
            tracked.directions.remove(&self.seat);
            tracked.crowd.leave(self.seat, now);
        });
    }
}

impl Inner {
    fn tracker(
        self: &Arc<Self>,
        blob: BlobRef,
        claim: Claim,
        right: Right,
        terms: Terms,
        receiver: NodeId,
    ) -> Tracker {
        let grid = match right.scope {
            Scope::Site => None,
            Scope::Grid(grid) => Some(grid),
            Scope::Jobs(_) => self.network.shared_grids(receiver).first().copied(),
        };
        let create = || {
            let own = self.network.identity();
            let crowd = terms.new_crowd(own.node, own.site);
            let tracked =
                Arc::new(Mutex::new(Tracked { crowd, directions: HashMap::new(), description: None }));
            let tracker = Tracker { tracked, blob, store: self.store.clone(), runtime: self.runtime.clone() };
            if terms.copies_are_announced() {
                // Other owners of this site may have sent the same bytes before.
                let (inner, tracker) = (self.clone(), tracker.clone());
                tokio::spawn(async move {
                    for holder in inner.search(blob.digest, &[(claim, right.scope)], false).await {
                        if grid.is_some_and(|grid| inner.network.shared_grids(holder.node).contains(&grid)) {
                            tracker
                                .tell(|tracked, _| tracked.crowd.add_holder(holder.node, Some(holder.site)));
                        }
                    }
                });
            }
            tracker
        };
        self.trackers.0.lock().get_or_insert((blob, right.scope, grid), create).clone()
    }

    /// Directs one receiver until it has the blob or is gone.
    pub(crate) async fn track(
        self: &Arc<Self>,
        wire: &mut Wire,
        (blob, claim, right): (BlobRef, Claim, Right),
        peer: Peer,
        Joining { wishes, swarm_wish, received, holders }: Joining,
    ) -> io::Result<()> {
        let terms = Terms::new(&self.policy.read(), blob.size, right.sharing);
        let key = terms.copies_are_announced().then(|| self.provider_key(blob.digest, right.scope));
        wire.answer(async { Ok(key) }).await?;
        let tracker = self.tracker(blob, claim, right, terms, peer.node);
        let (sender, mut directions) = mpsc::channel(MAX_UNSENT_DIRECTIONS);
        let seat = tracker.tell(|tracked, now| {
            // A holder learns the id of the swarm, which admits it to a job's input. So only the owner names those.
            let most_hints = if right.sharing.is_some() { 0 } else { MAX_HINTS };
            for holder in holders.into_iter().take(most_hints) {
                tracked.crowd.add_holder(holder, None);
            }
            let seat =
                tracked.crowd.join(terms.receiver(peer.node, peer.site, wishes, swarm_wish, received), now);
            tracked.directions.insert(seat, sender);
            seat
        });
        let _seated = Seated { tracker: tracker.clone(), seat, broken_transfers: &self.broken_transfers };
        let mut spoke = clock::now();
        // A receiver closes the stream as soon as it has finished, perhaps before its last updates have been read here.
        // So a failure to send is ignored, and only a failure to receive means that the receiver has gone.
        loop {
            tokio::select! {
                direction = directions.recv() => {
                    let direction = direction.unwrap_or(Direction::NoSource);
                    _ = wire.send(&direction).await;
                    match direction {
                        Direction::NoSource => break,
                        Direction::EnterSwarm => {
                            let description = tracker.tracked.lock().description.clone();
                            _ = wire.send(&description.expect("a swarm starts once it is described")).await;
                        }
                        _ => {}
                    }
                }
                update = wire.receive() => match update? {
                    Update::Received(received) => tracker.tell(|tracked, now| tracked.crowd.progress(seat, received, now)),
                    Update::Failed(serial) => tracker.tell(|tracked, now| tracked.crowd.failed(seat, serial, now)),
                    Update::EnteredSwarm => tracker.tell(|tracked, now| tracked.crowd.entered_swarm(seat, now)),
                    Update::Neighbour(node, distance) => tracker.tell(|tracked, now| tracked.crowd.neighbour_reported(seat, node, distance, now)),
                    Update::Corrupt => break tracker.tell(|tracked, now| tracked.crowd.corrupt(seat, now)),
                    Update::Done => break tracker.tell(|Tracked { crowd, .. }, now| {
                        crowd.whole_transfer(seat, blob.digest, now).into_iter().for_each(|whole| self.history.add(whole));
                        crowd.done(seat, now);
                    }),
                },
            }
            if clock::now() >= spoke + HEARTBEAT / 2 {
                _ = wire.send(&Direction::Continue).await;
                spoke = clock::now();
            }
        }
        Ok(())
    }
}
