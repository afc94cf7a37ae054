//! The receiver's end of the stream to its tracker.

use std::time::Duration;

use serde::de::DeserializeOwned;
use tokio::sync::watch;
use tokio::time::Instant;

use crate::clock;
use crate::crowd::Direction;
use crate::reports::{LastReport, REPORT_EVERY};
use crate::wire::{Update, Wire};

pub(crate) struct Guide<'a> {
    /// None once the tracker has gone or given up.
    wire: Option<&'a mut Wire>,
    received: watch::Receiver<u64>,
    last_report: LastReport,
    next_report_check: Instant,
    heard: Instant,
    patience: Duration,
}

impl<'a> Guide<'a> {
    pub(crate) fn new(wire: &'a mut Wire, received: watch::Receiver<u64>, patience: Duration) -> Self {
        let (last_report, now) = (LastReport::new(clock::now()), Instant::now());
        Self {
            wire: Some(wire),
            received,
            last_report,
            next_report_check: now + REPORT_EVERY,
            heard: now,
            patience,
        }
    }

    pub(crate) fn is_there(&self) -> bool {
        self.wire.is_some()
    }

    /// Reports this count of bytes from now on.
    pub(crate) fn watch(&mut self, received: watch::Receiver<u64>) {
        self.received = received;
    }

    pub(crate) async fn tell(&mut self, update: Update) {
        if let Some(wire) = &mut self.wire
            && wire.send(&update).await.is_err()
        {
            self.wire = None;
        }
    }

    async fn report_if_due(&mut self) {
        self.next_report_check = Instant::now() + REPORT_EVERY;
        let received = *self.received.borrow();
        if self.last_report.renew_if_due(received, clock::now()) {
            self.tell(Update::Received(received)).await;
        }
    }

    /// Reports progress until the tracker says something. Gives `None` once the tracker has gone.
    pub(crate) async fn receive<T: DeserializeOwned>(&mut self) -> Option<T> {
        loop {
            match tokio::time::timeout_at(self.next_report_check, self.wire.as_mut()?.receive()).await {
                Ok(Ok(said)) => {
                    self.heard = Instant::now();
                    return Some(said);
                }
                Err(_) if self.heard.elapsed() < self.patience => self.report_if_due().await,
                _ => self.wire = None,
            }
        }
    }

    /// Reports progress until the tracker has a new direction.
    pub(crate) async fn next_direction(&mut self) -> Option<Direction> {
        loop {
            match self.receive().await? {
                Direction::Continue => {}
                Direction::NoSource => {
                    self.wire = None;
                    return Some(Direction::NoSource);
                }
                direction => return Some(direction),
            }
        }
    }

    /// Reports progress during work in which no direction is expected.
    pub(crate) async fn keep_alive_during<T>(&mut self, work: impl Future<Output = T>) -> T {
        let mut work = std::pin::pin!(work);
        loop {
            tokio::select! {
                done = &mut work => return done,
                _ = self.next_direction(), if self.is_there() => {}
            }
        }
    }
}
