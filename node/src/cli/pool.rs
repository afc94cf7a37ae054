//! `troc pool`.

use anyhow::Result;
use troc_client::internal::api::{PoolDecision, PoolProblem, PoolStatus, RentedNode};
use troc_model::units::Span;

use super::print::{self, out};
use super::{Context, Succeeded};

const MAX_DECISIONS_SHOWN: usize = 10;
/// A decision about more nodes than this shows their number in place of their names.
const MAX_NODES_NAMED: usize = 3;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Show each pool's nodes, its cost so far, and its last decisions with their reasons
    Status,
}

pub(super) fn run(context: &Context, Command::Status: Command) -> Result<Succeeded> {
    let pools = context.connect_or_restart()?.pools()?;
    if pools.is_empty() {
        context
            .confirm(&pools, "this node manages no pool; a [pools.NAME] table in its settings makes one")?;
        return Ok(true);
    }
    context.report(&pools, || {
        for (index, pool) in pools.iter().enumerate() {
            if index > 0 {
                out!("")?;
            }
            print_pool(pool)?;
        }
        Ok(())
    })?;
    Ok(true)
}

/// Rounds to six decimals. A price by the second needs that many, and a sum of prices has stray ones beyond.
fn format_money(amount: f64) -> String {
    let rounded = (amount * 1e6).round() / 1e6;
    // An empty sum is -0, which would be printed with its sign.
    if rounded == 0.0 { "0".into() } else { rounded.to_string() }
}

fn print_pool(pool: &PoolStatus) -> Result<()> {
    let PoolStatus { name, provider, min, max, release, nodes, decisions, .. } = pool;
    let mut cost = format!("{} so far", format_money(pool.cost));
    if let Some(budget) = pool.budget {
        cost += &format!(", of a budget of {}", format_money(budget));
    }
    let mut fields = vec![
        ("pool", format!("{name}, from the provider {provider}")),
        ("nodes", format!("{}; from {min} to {max}, released by {release}", nodes.len())),
        ("cost", cost),
    ];
    if let (Some(delay_ms), Some(verdict)) = (pool.delay_ms, &pool.verdict) {
        fields.push(("delay", format!("{:.1}s; {verdict}", delay_ms as f64 / 1000.0)));
    }
    for problem in &pool.problems {
        fields.push(("problem", describe_problem(problem)));
    }
    print::fields(fields)?;
    if !nodes.is_empty() {
        out!("")?;
        print::table_with_header(
            ["NODE", "STATE", "RUNNING", "REQUESTED", "COST"],
            nodes.iter().map(node_row),
        )?;
    }
    if !decisions.is_empty() {
        out!("")?;
        let rows = decisions.iter().take(MAX_DECISIONS_SHOWN).map(decision_row);
        print::table_with_header(["TIME", "DECISION", "NODES", "REASON"], rows)?;
    }
    Ok(())
}

fn describe_problem(problem: &PoolProblem) -> String {
    match problem.retry_in_ms {
        0 => problem.text.clone(),
        ms => format!("{} (next try in {})", problem.text, Span::secs(ms.div_ceil(1000))),
    }
}

fn node_row(node: &RentedNode) -> [String; 5] {
    let state = match &node.queue_reason {
        Some(reason) => format!("{} (queued: {reason})", node.state),
        None => node.state.to_string(),
    };
    [node.name.clone(), state, node.running.to_string(), node.requested.clone(), format_money(node.cost)]
}

fn decision_row(decision: &PoolDecision) -> [String; 4] {
    let nodes = if decision.nodes.len() <= MAX_NODES_NAMED {
        decision.nodes.join(", ")
    } else {
        print::count(decision.nodes.len() as u64, "node")
    };
    [decision.time.clone(), decision.action.to_string(), nodes, decision.reason.clone()]
}
