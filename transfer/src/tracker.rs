//! Directing a blob's receivers: the streams to them, joined to its [`Crowd`].

use std::collections::HashMap;
use std::io;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use lru::LruCache;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::Instant;
use troc_model::{BlobRef, GridId, NodeId, Scope};

use crate::Progress;
use crate::access::{Claim, Right};
use crate::crowd::{Crowd, Receiver, Route, SeatId, Wishes};
use crate::manager::Inner;
use crate::network::Peer;
use crate::wire::{Direction, HEARTBEAT, Update, Wire};

/// Smaller inputs of jobs are fetched again sooner than they are looked up.
const WORTH_ANNOUNCING_BYTES: u64 = 1 << 20;
const MAX_HINTS: usize = 64;

struct Tracked {
    crowd: Crowd,
    routes: HashMap<SeatId, watch::Sender<Option<Route>>>,
}

#[derive(Clone)]
struct Tracker {
    state: Arc<Mutex<Tracked>>,
    started: Instant,
}

impl Tracker {
    fn tell<T>(&self, event: impl FnOnce(&mut Tracked, Duration) -> T) -> T {
        let mut tracked = self.state.lock();
        let result = event(&mut tracked, self.started.elapsed());
        for (seat, route) in tracked.crowd.take_news() {
            match route {
                Some(route) => _ = tracked.routes.get(&seat).map(|sender| sender.send(Some(route))),
                None => _ = tracked.routes.remove(&seat),
            }
        }
        result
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
            transfers.extend(tracker.state.lock().crowd.transfers(blob.digest, tracker.started.elapsed()));
        }
        transfers
    }
}

/// Takes a receiver out of its crowd, however its stream ends.
struct Seated(Tracker, SeatId);

impl Drop for Seated {
    fn drop(&mut self) {
        self.0.tell(|tracked, now| {
            tracked.routes.remove(&self.1);
            tracked.crowd.leave(self.1, now);
        });
    }
}

impl Inner {
    fn tracker(self: &Arc<Self>, blob: BlobRef, claim: Claim, right: Right, receiver: NodeId) -> Tracker {
        let grid = match right.scope {
            Scope::Site => None,
            Scope::Grid(grid) => Some(grid),
            Scope::Jobs(_) => self.network.shared_grids(receiver).first().copied(),
        };
        let create = || {
            let own = self.network.identity();
            let crowd = Crowd::new(blob.size, own.node, own.site, right.sharing.is_some());
            let tracker = Tracker {
                state: Arc::new(Mutex::new(Tracked { crowd, routes: HashMap::new() })),
                started: Instant::now(),
            };
            if right.sharing.is_some() && blob.size >= WORTH_ANNOUNCING_BYTES {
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
        mut wishes: Wishes,
        received: u64,
        holders: Vec<NodeId>,
    ) -> io::Result<()> {
        let is_announced = right.sharing.is_some() && blob.size >= WORTH_ANNOUNCING_BYTES;
        wire.answer(async { Ok(is_announced.then(|| self.provider_key(blob.digest, right.scope))) }).await?;
        let offer = {
            let policy = self.policy.read();
            wishes.relay &= policy.relay;
            // What was put on the data network is there to be shared widely.
            policy.offer(blob.size, right.sharing.unwrap_or(u64::MAX)).0
        };
        let tracker = self.tracker(blob, claim, right, peer.node);
        let (sender, mut routes) = watch::channel(None);
        let seat = tracker.tell(|tracked, now| {
            holders.into_iter().take(MAX_HINTS).for_each(|holder| tracked.crowd.add_holder(holder, None));
            let seat = tracked
                .crowd
                .join(Receiver { node: peer.node, site: peer.site, wishes, offer, received }, now);
            tracked.routes.insert(seat, sender);
            seat
        });
        let _seated = Seated(tracker.clone(), seat);
        let mut spoke = Instant::now();
        loop {
            tokio::select! {
                changed = routes.changed() => {
                    let route = changed.ok().and_then(|()| routes.borrow_and_update().clone());
                    let Some(route) = route else { return wire.send(&Direction::NoSource).await };
                    wire.send(&Direction::Take(route)).await?;
                }
                update = wire.receive() => match update? {
                    Update::Received(received) => tracker.tell(|tracked, now| tracked.crowd.progress(seat, received, now)),
                    Update::Failed(serial) => tracker.tell(|tracked, now| tracked.crowd.failed(seat, serial, now)),
                    Update::Corrupt => break tracker.tell(|tracked, now| tracked.crowd.corrupt(seat, now)),
                    Update::Done => break tracker.tell(|Tracked { crowd, .. }, now| {
                        crowd.whole_transfer(seat, blob.digest, now).into_iter().for_each(|whole| self.history.add(whole));
                        crowd.done(seat, now);
                    }),
                },
            }
            if spoke.elapsed() >= HEARTBEAT / 2 {
                wire.send(&Direction::Continue).await?;
                spoke = Instant::now();
            }
        }
        Ok(())
    }
}
