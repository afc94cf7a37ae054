//! One node's owner and supplier, behind one door.

use std::time::Duration;

use troc_model::JobId;

use crate::message::Body;
use crate::outbox::Outbox;
use crate::owner::Owner;
use crate::supplier::Supplier;
use crate::{Action, Event, Message, Peer, Progress, Settings};

/// How often a scheduler needs an [`Event::Tick`].
pub const TICK: Duration = Duration::from_secs(1);

/// All of one node's decisions about work.
///
/// Give it each event with [`handle`](Self::handle), then carry out what [`poll`](Self::poll)
/// gives, in order. The time is any clock that never goes back and that counts suspension.
pub struct Scheduler {
    own: Peer,
    settings: Settings,
    owner: Owner,
    supplier: Supplier,
    outbox: Outbox,
    last_tick: Option<Duration>,
}

impl Scheduler {
    /// `incarnation` must be greater at each start of the node.
    pub fn new(own: Peer, incarnation: u64, slots: u32, settings: Settings) -> Self {
        Self {
            own,
            settings,
            owner: Owner::new(own, slots),
            supplier: Supplier::new(own.site, slots),
            outbox: Outbox::new(own.node, incarnation),
            last_tick: None,
        }
    }

    /// Changes the settings.
    pub fn configure(&mut self, settings: Settings) {
        self.settings = settings;
    }

    /// Takes one event.
    pub fn handle(&mut self, now: Duration, event: Event) {
        let Self { owner, supplier, outbox: out, .. } = self;
        match event {
            Event::Tick => {
                // A node that was suspended cannot blame others for the silence.
                if self.last_tick.replace(now).is_some_and(|last| now > last + 3 * TICK) {
                    owner.excuse_silence();
                    supplier.excuse_silence(now);
                }
                owner.on_tick(now, self.settings.lost_after.0, out);
                supplier.on_tick(now, self.settings.abandon_after.0, out);
            }
            Event::Received(from, message) => self.deliver(now, from, message),
            Event::Opened(id, job, tasks) => owner.on_opened(now, id, job, &tasks, out),
            Event::Canceled(id) => owner.on_canceled(now, id, out),
            Event::Found(peer, slots) => owner.on_found(now, peer, slots, out),
            Event::Surveyed => owner.on_surveyed(out),
            Event::Stored(run) => owner.on_stored(run, out),
            Event::NotStored(run, reason) => owner.on_not_stored(now, run, &reason, out),
            Event::Ended(node, run, report) => supplier.on_ended(now, node, run, report, out),
            Event::Moved(site) => {
                self.own.site = site;
                owner.on_moved(now, site, out);
                supplier.on_moved(now, self.own, out);
            }
            Event::Stopping => {
                owner.on_stopping(now, out);
                supplier.on_stopping(out);
            }
        }
        while let Some(message) = self.outbox.to_self.pop_front() {
            self.deliver(now, self.own, message);
        }
    }

    fn deliver(&mut self, now: Duration, from: Peer, Message { serial, body }: Message) {
        match body {
            Body::ToOwner(message) => self.owner.on_message(now, from, serial, message, &mut self.outbox),
            Body::ToSupplier(message) => {
                self.supplier.on_message(now, from, serial, message, &mut self.outbox);
            }
        }
    }

    /// The next thing to do.
    pub fn poll(&mut self) -> Option<Action> {
        self.outbox.actions.pop_front()
    }

    /// Where a job stands, if it is open.
    pub fn progress(&self, job: JobId) -> Option<Progress> {
        self.owner.progress(job)
    }

    /// How many of this node's slots are in use.
    pub fn slots_in_use(&self) -> u32 {
        self.supplier.slots_in_use()
    }

    /// Whether the node has no open job, and nothing of another's.
    pub fn is_idle(&self) -> bool {
        self.owner.is_idle() && self.supplier.is_idle()
    }
}
