//! Asking another node how it is, for people to see.

use std::collections::BTreeMap;
use std::time::Duration;

use troc_model::NodeId;

use crate::context::Context;
use crate::indices::{ASSUMED_TIME, Indices};
use crate::internal::Action;
use crate::message::{Body, NodeStatus};

const PATIENCE: Duration = Duration::from_secs(5);
const MAX_REASON_CHARS: usize = 1000;

/// How another node is.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Portrait {
    /// Its slots in use.
    pub running: u32,
    /// Why it takes no work, if so.
    pub unavailable: Option<String>,
    /// Higher for a better machine, once it has measured that.
    pub performance: Option<f64>,
    /// How often it would leave during a task of an hour.
    pub mobility: f64,
    /// At least 1, and higher for a worse link.
    pub link: f64,
}

/// When each node was asked that has yet to answer.
#[derive(Default)]
pub(crate) struct Enquiries(BTreeMap<NodeId, Duration>);

impl Enquiries {
    pub(crate) fn ask(&mut self, node: NodeId, cx: &mut Context) {
        self.0.entry(node).or_insert(cx.now);
        cx.send(node, Body::StatusRequest);
    }

    pub(crate) fn on_tick(&mut self, now: Duration) {
        self.0.retain(|_, asked| now < *asked + PATIENCE);
    }

    /// `known` is what the owner has measured of the node.
    pub(crate) fn on_card(&mut self, node: NodeId, card: NodeStatus, known: Indices, cx: &mut Context) {
        let Some(asked) = self.0.remove(&node) else { return };
        let mut indices = Indices { vitals: card.vitals.believable(), ..known };
        indices.on_round_trip(cx.now - asked);
        let portrait = Portrait {
            running: card.running,
            unavailable: card.unavailable.map(|reason| reason.chars().take(MAX_REASON_CHARS).collect()),
            performance: indices.vitals.performance.map(f64::from),
            mobility: indices.mobility(ASSUMED_TIME),
            link: indices.link_cost(),
        };
        cx.act(Action::ReportStatus(node, portrait));
    }
}
