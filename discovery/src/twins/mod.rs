//! Noticing *twins*: nodes that run at the same time with one key, because a home folder was copied.
//! Members take twins for one node, so all but one of them get no work.
//!
//! Each start of a node is an *incarnation*, with a random number. A node learns of a twin in two ways:
//!
//! - It calls the addresses of the key's other incarnations, and one of them answers (`meeting`). It has
//!   those addresses from its home folder, and from the greetings of members.
//! - A member has seen two incarnations greet in turn, and says so in its greetings (`witness`). This works
//!   for twins that cannot dial each other.
//!
//! Both ways prove that two incarnations ran at once, so a restart or a new address never looks like a twin.

mod known;
mod meeting;
mod witness;

use std::collections::HashSet;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;
use troc_model::NodeId;

use self::known::KnownTwins;
pub use self::known::Twin;
pub(crate) use self::meeting::answer;
pub(crate) use self::witness::Incarnations;
use crate::context::Context;
use crate::wire::Sighting;
use crate::{address, channel};

/// How many addresses a node calls in its lifetime.
const MAX_CALLS: usize = 256;
/// A greeting reaches one of the twins at random, so it takes several to reach them all.
const GREETINGS_PER_ALERT: usize = 12;
const PAUSE_BETWEEN_ALERT_GREETINGS: Duration = Duration::from_millis(250);

/// What a node knows of its own twins, and the work that it has yet to start.
#[derive(Default)]
pub(crate) struct Twins {
    known: Mutex<KnownTwins>,
    /// Each address that has been called, with the incarnation that a member saw there.
    called: Mutex<HashSet<(Option<u64>, SocketAddr)>>,
    pending: Mutex<Vec<Work>>,
    has_pending: Notify,
}

enum Work {
    /// Look for a twin of this node at an address.
    Call(SocketAddr),
    /// Greet this member repeatedly, so that each of the twins with its key learns of the others.
    Alert(NodeId),
}

impl Twins {
    pub(crate) fn current(&self) -> Vec<Twin> {
        self.known.lock().current(Instant::now())
    }

    pub(crate) fn alert(&self, node: NodeId) {
        self.add_work(Work::Alert(node));
    }

    fn add_work(&self, work: Work) {
        self.pending.lock().push(work);
        self.has_pending.notify_one();
    }
}

/// Looks for a twin at each of some addresses, once. `incarnation` is the one that was seen there, if known.
pub(crate) fn look_at(context: &Context, incarnation: Option<u64>, sockets: &[SocketAddr]) {
    let own_sockets = context.peers.lock().own_sockets.clone();
    let mut called = context.twins.called.lock();
    for &socket in sockets {
        let is_worth_calling =
            address::may_dial(context.local.listen.ip(), socket) && !own_sockets.contains(&socket);
        if is_worth_calling && called.len() < MAX_CALLS && called.insert((incarnation, socket)) {
            context.twins.add_work(Work::Call(socket));
        }
    }
}

/// Acts on what a member has seen of this node's key.
pub(crate) fn learn_from(context: &Context, sightings: &[Sighting]) {
    let local = &context.local;
    let sightings = &sightings[..sightings.len().min(witness::MAX_INCARNATIONS)];
    let has_twin = sightings.iter().any(|seen| seen.incarnation == local.incarnation && seen.has_twin);
    for other in sightings.iter().filter(|seen| seen.incarnation != local.incarnation) {
        look_at(context, Some(other.incarnation), &other.sockets);
        let ran_beside_this_node = has_twin && other.has_twin && other.age < local.started.elapsed();
        if ran_beside_this_node {
            context.twins.known.lock().note_sighting(other, Instant::now());
        }
    }
}

/// Starts the work that [`look_at`] and [`Twins::alert`] ask for.
pub(crate) async fn keep_starting_work(context: Arc<Context>) {
    loop {
        context.twins.has_pending.notified().await;
        let pending = std::mem::take(&mut *context.twins.pending.lock());
        for work in pending {
            match work {
                Work::Call(socket) => context.tasks.spawn(meeting::keep_calling(context.clone(), socket)),
                Work::Alert(node) => context.tasks.spawn(greet_all_twins(context.clone(), node)),
            }
        }
    }
}

async fn greet_all_twins(context: Arc<Context>, node: NodeId) {
    for _ in 0..GREETINGS_PER_ALERT {
        // A twin that misses these greetings learns the same from its own next one.
        _ = channel::connect_and_greet(&context, node).await;
        tokio::time::sleep(PAUSE_BETWEEN_ALERT_GREETINGS).await;
    }
}
