//! The node's place in the tree of its site.

use std::sync::Arc;
use std::time::Duration;

use troc_discovery::Member;
use troc_scheduler::{Event, Role, Search};

use super::Node;
use super::engine::peer;

const PLACING_TIME: Duration = Duration::from_secs(2);

impl Node {
    pub(super) async fn search(self: Arc<Self>, search: Search) {
        let (discovery, found) =
            (self.grid.discovery(), |member: Member| self.handle(Event::Found(peer(&member), member.grids)));
        match search {
            Search::Site => discovery.find_mates(found).await,
            Search::OtherSites => discovery.find_masters(found).await,
        }
        self.handle(Event::Searched(search));
    }

    /// A job that is submitted once a node has started, or has joined, should find it.
    pub(super) async fn until_placed(&self) {
        let placed = async {
            while !self.engine.lock().scheduler.is_placed() {
                tokio::time::sleep(Duration::from_millis(2)).await;
            }
        };
        _ = tokio::time::timeout(PLACING_TIME, placed).await;
    }

    pub(crate) fn roles(&self) -> Vec<Role> {
        self.engine.lock().scheduler.roles()
    }
}
