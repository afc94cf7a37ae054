//! Where a swarm delivers what members send.

use tokio::sync::mpsc;
use troc_model::internal::Build;

use crate::{Member, Stream};

/// A message that arrived on a channel.
#[derive(Debug)]
pub struct Incoming {
    /// The member that sent the message.
    pub sender: Member,
    /// The build that the sender stated in the greeting of the channel that carried the message.
    pub build: Build,
    /// The message.
    pub bytes: Vec<u8>,
}

/// Where the messages and streams of members are delivered. An inbox may outlive several swarms.
#[derive(Clone)]
pub struct Inbox {
    /// Messages from channels, in order for each sender.
    pub messages: mpsc::Sender<Incoming>,
    /// Streams from [`crate::Discovery::open`].
    pub streams: mpsc::Sender<(Member, Stream)>,
    /// Streams from [`crate::Discovery::open_in_site`]. They are accepted only from nodes of this site.
    pub site_streams: mpsc::Sender<(Member, Stream)>,
    /// Streams from [`crate::Discovery::open_for_logs`].
    pub log_streams: mpsc::Sender<(Member, Stream)>,
    /// Streams from [`crate::internal::Discovery::open_for_roster`].
    pub roster_streams: mpsc::Sender<(Member, Stream)>,
}

impl Inbox {
    /// An inbox that takes only messages. The streams that members open are dropped.
    pub fn for_messages(messages: mpsc::Sender<Incoming>) -> Self {
        let (closed, _) = mpsc::channel(1);
        Self {
            messages,
            streams: closed.clone(),
            site_streams: closed.clone(),
            log_streams: closed.clone(),
            roster_streams: closed,
        }
    }
}
