//! Putting one question to each other node of this site. The roster answers for the nodes where it can, and only the
//! rest are asked.

use serde::de::DeserializeOwned;
use troc_model::NodeId;
use troc_scheduler::internal::WorkerStatus;

use super::{Roster, Rosters};
use crate::caller::Caller;
use crate::services::site_link::ask_nodes;

pub(crate) struct Question<T> {
    /// The path in the site's API at which a node gives its answer.
    pub(crate) path: &'static str,
    /// Gives a node's answer, if that follows from what the node has told its agent.
    pub(crate) answer_from_status: fn(&WorkerStatus) -> Option<T>,
    pub(crate) includes_rented_nodes: bool,
}

impl<T> Question<T> {
    /// Gives the answers that a roster holds, and the nodes that must still be asked.
    pub(super) fn look_up(&self, roster: &Roster, own_id: NodeId) -> (Vec<(NodeId, T)>, Vec<NodeId>) {
        let mut answers = Vec::new();
        let mut to_ask = Vec::new();
        let others = roster.nodes.iter().filter(|node| node.id != own_id);
        for node in others.filter(|node| self.includes_rented_nodes || node.rental.is_none()) {
            match node.status.as_ref().and_then(self.answer_from_status) {
                Some(answer) => answers.push((node.id, answer)),
                None => to_ask.push(node.id),
            }
        }
        (answers, to_ask)
    }
}

impl Rosters {
    /// The answers of the site's other nodes. A node that gives none is left out.
    pub(crate) async fn answers_to<T: DeserializeOwned>(
        &self,
        question: Question<T>,
        caller: &Caller,
    ) -> Vec<(NodeId, T)> {
        let (mut answers, to_ask) = match self.of_own_site().await {
            Some(roster) => question.look_up(&roster, self.swarm.own_id()),
            None => {
                let mut members = self.swarm.site_members().await;
                members.retain(|member| question.includes_rented_nodes || member.rental.is_none());
                (Vec::new(), members.iter().map(|member| member.id).collect())
            }
        };
        let replies = ask_nodes(&self.swarm, caller, question.path, to_ask.clone()).await;
        answers.extend(to_ask.into_iter().zip(replies).filter_map(|(node, reply)| Some((node, reply.ok()?))));
        answers
    }
}
