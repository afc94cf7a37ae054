//! Directing a blob's receivers: the streams to them, joined to its [`Crowd`].

use std::collections::HashMap;
use std::io;
use std::num::NonZeroUsize;
use std::sync::Arc;

use lru::LruCache;
use parking_lot::Mutex;
use tokio::sync::watch;
use troc_model::internal::Instant;
use troc_model::{BlobRef, GridId, NodeId, Scope};

use crate::access::{Claim, Right};
use crate::crowd::{Crowd, Route, SeatId, Terms, Wishes};
use crate::manager::Inner;
use crate::network::Peer;
use crate::reports::HEARTBEAT;
use crate::wire::{Direction, Update, Wire};
use crate::{Progress, clock};

const MAX_HINTS: usize = 64;

struct Tracked {
    crowd: Crowd,
    routes: HashMap<SeatId, watch::Sender<Option<Route>>>,
}

#[derive(Clone)]
struct Tracker(Arc<Mutex<Tracked>>);

impl Tracker {
    /// Changes the crowd, and passes the routes that this changes on to the receivers' streams.
    fn tell<T>(&self, event: impl FnOnce(&mut Tracked, Instant) -> T) -> T {
        let mut tracked = self.0.lock();
        let result = event(&mut tracked, clock::now());
        for (seat, route) in tracked.crowd.take_news() {
            if route.is_none() {
                tracked.routes.remove(&seat);
            } else if let Some(sender) = tracked.routes.get(&seat) {
                sender.send_replace(route);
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
            transfers.extend(tracker.0.lock().crowd.transfers(blob.digest, clock::now()));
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
            let tracker = Tracker(Arc::new(Mutex::new(Tracked { crowd, routes: HashMap::new() })));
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
        wishes: Wishes,
        received: u64,
        holders: Vec<NodeId>,
    ) -> io::Result<()> {
        let terms = Terms::new(&self.policy.read(), blob.size, right.sharing);
        let key = terms.copies_are_announced().then(|| self.provider_key(blob.digest, right.scope));
        wire.answer(async { Ok(key) }).await?;
        let tracker = self.tracker(blob, claim, right, terms, peer.node);
        let (sender, mut routes) = watch::channel(None);
        let seat = tracker.tell(|tracked, now| {
            for holder in holders.into_iter().take(MAX_HINTS) {
                tracked.crowd.add_holder(holder, None);
            }
            let seat = tracked.crowd.join(terms.receiver(peer.node, peer.site, wishes, received), now);
            tracked.routes.insert(seat, sender);
            seat
        });
        let _seated = Seated(tracker.clone(), seat);
        let mut spoke = clock::now();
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
            if clock::now() >= spoke + HEARTBEAT / 2 {
                wire.send(&Direction::Continue).await?;
                spoke = clock::now();
            }
        }
        Ok(())
    }
}
