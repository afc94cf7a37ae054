//! What a job waits to hear from suppliers after it has been opened.

use std::collections::BTreeSet;

use troc_model::NodeId;
use troc_model::internal::Instant;

use super::node_records::NodeRecords;

/// What a newly opened job waits for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Wait {
    /// The job was open before this node restarted. It runs nothing until suppliers have listed their runs.
    ExistingRuns,
    /// The job moves no input until suppliers have said which inputs they have cached.
    CachedInputs,
    /// The job runs nothing until suppliers have said how good they are, and what the rules make of it.
    Assessments,
}

/// How much of the grid the search for suppliers has covered since a job was opened.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Searched {
    Nothing,
    /// There may be more nodes to try.
    Part,
    Everything,
}

pub(crate) struct Startup {
    wait: Option<Wait>,
    /// The wait ends at this time, whatever has been heard.
    wait_ends_at: Instant,
    searched: Searched,
    /// Whether the owner knew any node but itself when the job was opened.
    knew_suppliers: bool,
    /// The nodes that were asked which inputs they have cached, and have not answered.
    probed: BTreeSet<NodeId>,
}

impl Startup {
    pub(super) fn new(knew_suppliers: bool) -> Self {
        Self {
            wait: None,
            wait_ends_at: Instant::ORIGIN,
            searched: Searched::Nothing,
            knew_suppliers,
            probed: BTreeSet::new(),
        }
    }

    pub(crate) fn wait(&self) -> Option<Wait> {
        self.wait
    }

    pub(crate) fn begin_wait(&mut self, wait: Wait, ends_at: Instant) {
        self.wait = Some(wait);
        self.wait_ends_at = ends_at;
    }

    pub(super) fn forbids_runs(&self) -> bool {
        matches!(self.wait, Some(Wait::ExistingRuns | Wait::Assessments))
    }

    /// Ends the wait if the job has heard enough or its time is up. Says whether this call has ended it.
    pub(super) fn end_wait_if_over(
        &mut self,
        have_all_listed_runs: bool,
        nodes: &NodeRecords,
        now: Instant,
    ) -> bool {
        let Some(wait) = self.wait else { return false };
        let has_searched = self.searched > Searched::Nothing;
        let has_heard_enough = match wait {
            Wait::ExistingRuns => self.searched == Searched::Everything && have_all_listed_runs,
            Wait::CachedInputs => (has_searched || self.knew_suppliers) && self.probed.is_empty(),
            Wait::Assessments => {
                has_searched && have_all_listed_runs && self.probed.is_empty() && nodes.have_all_assessed()
            }
        };
        if has_heard_enough || now >= self.wait_ends_at {
            self.wait = None;
        }
        self.wait.is_none()
    }

    pub(crate) fn searched(&self) -> Searched {
        self.searched
    }

    pub(crate) fn on_searched(&mut self, searched: Searched) {
        self.searched = self.searched.max(searched);
    }

    pub(crate) fn begin_probe(&mut self, node: NodeId) {
        self.probed.insert(node);
    }

    /// Stops waiting to hear which inputs a node has cached. Says whether an answer was awaited.
    pub(crate) fn end_probe(&mut self, node: NodeId) -> bool {
        self.probed.remove(&node)
    }

    pub(super) fn probed_nodes(&self) -> impl Iterator<Item = NodeId> {
        self.probed.iter().copied()
    }
}
