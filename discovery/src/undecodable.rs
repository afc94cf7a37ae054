//! Counting the messages that do not decode, and warning of them.

use std::io;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use troc_model::NodeId;

use crate::streams::{self, ReceiveError, Stream};

/// Anyone who can connect can send such messages, so a warning for each would fill the log.
const TIME_BETWEEN_WARNINGS: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(crate) struct UndecodableMessages(Mutex<Tally>);

#[derive(Default)]
struct Tally {
    count: u64,
    last_warning: Option<Instant>,
}

impl Tally {
    /// Counts a message, and says whether to warn of it.
    fn add(&mut self, now: Instant) -> bool {
        self.count += 1;
        let is_warning_due = self.last_warning.is_none_or(|last| now >= last + TIME_BETWEEN_WARNINGS);
        if is_warning_due {
            self.last_warning = Some(now);
        }
        is_warning_due
    }
}

impl UndecodableMessages {
    pub(crate) fn count(&self) -> u64 {
        self.0.lock().count
    }

    /// Counts a failure to receive, unless the stream merely broke. Gives the error to pass on.
    pub(crate) fn note(&self, sender: NodeId, error: ReceiveError) -> io::Error {
        if let ReceiveError::Undecodable(cause) = &error {
            let is_warning_due = self.0.lock().add(Instant::now());
            if is_warning_due {
                tracing::warn!(
                    node = ?sender,
                    total = self.count(),
                    "cannot decode a node's greeting, request or answer: {}; \
                     if that node runs a later version of troc, upgrade this one",
                    cause.escape_debug()
                );
            }
        }
        error.into()
    }

    /// Receives one request or answer, and counts it if it does not decode.
    pub(crate) async fn receive<T: DeserializeOwned>(
        &self,
        sender: NodeId,
        stream: &mut Stream,
    ) -> io::Result<T> {
        streams::receive(stream).await.map_err(|error| self.note(sender, error))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_message_is_counted_and_one_a_minute_is_warned_of() {
        let start = Instant::now();
        let mut tally = Tally::default();
        let warned = [0, 1, 59, 60, 61, 500].map(|seconds| tally.add(start + Duration::from_secs(seconds)));
        assert_eq!(warned, [true, false, false, true, false, true]);
        assert_eq!(tally.count, 6);
    }

    #[test]
    fn a_broken_stream_is_not_counted() {
        let undecodable = UndecodableMessages::default();
        undecodable.note(NodeId([1; 32]), ReceiveError::Io(io::ErrorKind::UnexpectedEof.into()));
        assert_eq!(undecodable.count(), 0);
    }
}
