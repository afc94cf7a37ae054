//! A pool, as the API shows it.

use std::time::Duration;

use troc_client::internal::api::{PoolDecision, PoolProblem, PoolStatus, RentedNode};
use troc_scheduler::pool::Number;
use troc_scheduler::pool::internal::queue_reason;

use super::ManagedPool;
use crate::dates;
use crate::services::conversions;
use crate::services::swarm::Swarm;

const NO_GRID: &str =
    "this node is in no grid for rented nodes to join; make one with `troc grid create NAME`";

fn format_date(since_1970: Duration) -> String {
    dates::rfc3339(since_1970.as_millis() as i64)
}

pub(super) fn describe(name: &str, managed: &ManagedPool, swarm: &Swarm, date: Duration) -> PoolStatus {
    let ManagedPool { pool, config, .. } = managed;
    let prefix = crate::pools::prefix(name, swarm.own_id());
    let node_name = |number: &Number| format!("{prefix}{number}");
    let mut problems = Vec::new();
    for (text, pause) in pool.problems() {
        problems.push(PoolProblem { text: text.into(), retry_in_ms: pause.as_millis() as u64 });
    }
    if !swarm.credentials().is_in_a_grid() {
        problems.push(PoolProblem { text: NO_GRID.into(), retry_in_ms: 0 });
    }
    let nodes = pool.rentals().map(|(number, rental)| RentedNode {
        name: node_name(&number),
        id: rental.node,
        state: conversions::rental_stage(rental.stage),
        queue_reason: queue_reason(rental).map(String::from),
        running: rental.report.running,
        requested: format_date(rental.requested),
        cost: rental.cost(date),
    });
    let decisions = pool.decisions().rev().map(|decision| PoolDecision {
        time: format_date(decision.time),
        action: conversions::pool_step(decision.step),
        nodes: decision.nodes.iter().map(node_name).collect(),
        reason: decision.reason.clone(),
    });
    PoolStatus {
        name: name.into(),
        provider: conversions::provider_kind(config.provider),
        min: config.terms.min,
        max: config.terms.max,
        release: config.terms.release.to_string(),
        cost: pool.cost(),
        budget: Some(config.terms.budget).filter(|&budget| budget > 0.0),
        delay_ms: pool.finding().map(|(delay, _)| delay.as_millis() as u64),
        verdict: pool.finding().map(|(_, verdict)| verdict.into()),
        problems,
        nodes: nodes.collect(),
        decisions: decisions.collect(),
    }
}
