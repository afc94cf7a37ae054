//! The twins that this node knows itself to have.

use std::net::SocketAddr;
use std::time::Duration;

use tokio::time::Instant;

use crate::certificates::is_label;
use crate::wire::Sighting;

const MAX_TWINS: usize = 64;
/// Twins that can dial each other meet every few seconds, so one that is silent for this long has gone.
const GONE_AFTER_MEETING: Duration = Duration::from_secs(10);
/// An idle node greets members only every five minutes, and a member's news may be as old again.
const GONE_AFTER_SIGHTING: Duration = Duration::from_secs(11 * 60);

/// Another node that runs with this node's key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Twin {
    /// The twin's label.
    pub name: String,
    /// Where the twin listens, if that is known.
    pub address: Option<SocketAddr>,
    /// How long ago the twin was last known to run.
    pub age: Duration,
}

struct Record {
    incarnation: u64,
    name: String,
    address: Option<SocketAddr>,
    last_seen: Instant,
    /// Whether this node has met the twin, and not only heard of it from a member.
    was_met: bool,
}

#[derive(Default)]
pub(super) struct KnownTwins(Vec<Record>);

impl KnownTwins {
    pub(super) fn note_meeting(
        &mut self,
        incarnation: u64,
        name: String,
        address: Option<SocketAddr>,
        now: Instant,
    ) {
        self.note(Record { incarnation, name, address, last_seen: now, was_met: true });
    }

    pub(super) fn note_sighting(&mut self, sighting: &Sighting, now: Instant) {
        let Some(last_seen) = now.checked_sub(sighting.age) else { return };
        self.note(Record {
            incarnation: sighting.incarnation,
            name: sighting.name.clone(),
            address: sighting.sockets.first().copied(),
            last_seen,
            was_met: false,
        });
    }

    fn note(&mut self, news: Record) {
        if !is_label(&news.name) {
            return;
        }
        if let Some(known) = self.0.iter_mut().find(|known| known.incarnation == news.incarnation) {
            if news.was_met || (!known.was_met && news.last_seen > known.last_seen) {
                *known = news;
            }
            return;
        }
        tracing::warn!(
            twin = news.name,
            address = news.address.map(|address| address.to_string()),
            "another node runs with this node's identity, because one's home folder is a copy of the \
             other's, and only one of them gets work; on the copy, run `troc node stop`, \
             `troc node new-identity` and `troc node --detach`"
        );
        if self.0.len() == MAX_TWINS {
            self.0.remove(0);
        }
        self.0.push(news);
    }

    /// The twins that still seem to run.
    pub(super) fn current(&self, now: Instant) -> Vec<Twin> {
        let mut twins = Vec::new();
        for record in &self.0 {
            let age = now - record.last_seen;
            let gone_after = if record.was_met { GONE_AFTER_MEETING } else { GONE_AFTER_SIGHTING };
            if age < gone_after {
                twins.push(Twin { name: record.name.clone(), address: record.address, age });
            }
        }
        twins
    }
}
