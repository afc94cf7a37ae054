//! What the data manager needs of a grid.

use std::io;
use std::net::IpAddr;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::mpsc;
use troc_model::{Digest, GridId, NodeId, SiteId};

/// Who this node is.
#[derive(Clone, Copy, Debug)]
pub struct Identity {
    /// Its id.
    pub node: NodeId,
    /// Its site.
    pub site: SiteId,
    /// Known to its site alone, so that no other can work out the site's provider keys.
    pub site_secret: Digest,
}

/// A member at the other end of a stream.
#[derive(Clone, Copy, Debug)]
pub struct Peer {
    /// Its id.
    pub node: NodeId,
    /// Its site.
    pub site: SiteId,
    /// Where its data ports are, unless a NAT or a firewall is known to hide them.
    pub ip: Option<IpAddr>,
}

/// A stream of bytes in both directions.
pub trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

/// Authenticated, encrypted streams to the members of a grid, and a place to announce blobs.
#[async_trait::async_trait]
pub trait Network: Send + Sync {
    /// Who this node is now.
    fn identity(&self) -> Identity;

    /// The grids that both this node and a member are in, always in the same order. For this node's
    /// own id, all its grids.
    fn shared_grids(&self, node: NodeId) -> Vec<GridId>;

    /// Counts bytes that are to move to or from a member, or says why they may not.
    fn spend(&self, node: NodeId, bytes: u64) -> io::Result<()>;

    /// Takes back bytes that were [spent](Self::spend), and did not move.
    #[doc(hidden)]
    fn refund(&self, _node: NodeId, _bytes: u64) {}

    /// Opens a stream, which the other end hands to [`DataManager::serve`](crate::DataManager::serve).
    async fn open(&self, node: NodeId) -> io::Result<(Peer, Box<dyn Duplex>)>;

    /// Whether a member to which a stream has been opened understands swarms and compressed blocks. If not,
    /// it is spoken to as the first release was.
    #[doc(hidden)]
    fn knows_swarms(&self, _node: NodeId) -> bool {
        false
    }

    /// Announces this node under a key.
    async fn provide(&self, key: Digest);

    /// Waits until what [`provide`](Self::provide) has announced under a key can be found by other nodes.
    #[doc(hidden)]
    async fn until_findable(&self, _key: Digest) {}

    /// Stops doing so.
    async fn withdraw(&self, key: Digest);

    /// The nodes that announced themselves under a key, as they are found.
    async fn providers(&self, key: Digest) -> mpsc::Receiver<NodeId>;
}
