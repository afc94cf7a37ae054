//! Finding members for the scheduler, and letting other members find this node as its site's master.

use tokio::sync::mpsc;
use troc_discovery::Member;
use troc_model::NodeId;
use troc_scheduler::internal::{Event, Peer, Search};

use super::scheduler_handle::SchedulerHandle;
use super::swarm::Swarm;
use super::watchdog::Watchdog;

#[derive(Clone)]
pub(crate) struct MemberSearch {
    swarm: Swarm,
    scheduler: SchedulerHandle,
    watchdog: Watchdog,
}

impl MemberSearch {
    pub(crate) fn new(swarm: Swarm, scheduler: SchedulerHandle, watchdog: Watchdog) -> Self {
        Self { swarm, scheduler, watchdog }
    }

    pub(super) fn start(&self, search: Search) {
        self.watchdog.spawn("a search for members", self.clone().run(search));
    }

    async fn run(self, search: Search) {
        // Discovery's callback cannot wait for room in the scheduler's queue. This queue needs no bound of
        // its own, as it holds only the members that one search finds.
        let (sender, mut found) = mpsc::unbounded_channel();
        let discovery = self.swarm.discovery();
        let searching = async move {
            let pass_on = move |member: Member| _ = sender.send(member);
            match search {
                Search::Site => discovery.find_mates(pass_on).await,
                Search::OtherSites => discovery.find_masters(pass_on).await,
            }
        };
        let telling = async {
            while let Some(member) = found.recv().await {
                self.scheduler.tell(self.found_event(member)).await;
            }
        };
        tokio::join!(searching, telling);
        self.scheduler.tell(Event::SearchEnded(search)).await;
    }

    /// The event that tells the scheduler of a member which discovery knows already.
    pub(super) fn identify(&self, node: NodeId) -> Option<Event> {
        self.swarm.discovery().member(node).map(|member| self.found_event(member))
    }

    pub(super) fn announce_master(&self, is_master: bool) {
        let discovery = self.swarm.discovery();
        self.watchdog
            .spawn("announcing the site's master", async move { discovery.announce(is_master).await });
    }

    fn found_event(&self, member: Member) -> Event {
        let build = self.swarm.build_of(member.id);
        let peer = Peer { node: member.id, site: member.site, is_stranger: member.is_stranger, build };
        Event::MemberFound(peer, member.grids)
    }
}
