//! The parts of a running swarm.

use crate::channel_table::ChannelTable;
use crate::inbox::Inbox;
use crate::local_node::LocalNode;
use crate::peers::SharedPeerTable;
use crate::swarm::SwarmHandle;
use crate::tasks::Tasks;
use crate::twins::Twins;
use crate::undecodable::UndecodableMessages;

/// What the tasks of one swarm work with. Each part guards its own state, and this type has no logic.
///
/// The peer table's lock may be held while the local node's credentials are read, but never the reverse.
pub(crate) struct Context {
    pub(crate) local: LocalNode,
    pub(crate) peers: SharedPeerTable,
    pub(crate) channels: ChannelTable,
    pub(crate) swarm: SwarmHandle,
    pub(crate) inbox: Inbox,
    pub(crate) tasks: Tasks,
    pub(crate) twins: Twins,
    pub(crate) undecodable: UndecodableMessages,
}
