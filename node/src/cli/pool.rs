//! `troc pool`.

use anyhow::Result;
use troc_model::units::Span;

use super::print::{self, out};
use super::{Context, Succeeded};
use crate::api::{PoolProblem, PoolStatus};

const SHOWN_DECISIONS: usize = 10;
const SHOWN_NAMES: usize = 3;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Show each pool's nodes, its cost so far, and its last decisions with their reasons
    Status,
}

pub(super) fn run(context: &Context, Command::Status: Command) -> Result<Succeeded> {
    let pools: Vec<PoolStatus> = context.node()?.get("/pools")?;
    if pools.is_empty() {
        context
            .confirm(&pools, "this node manages no pool; a [pools.NAME] table in its settings makes one")?;
        return Ok(true);
    }
    context.report(&pools, || {
        pools.iter().enumerate().try_for_each(|(place, pool)| {
            (place > 0).then(|| out!("")).transpose()?;
            show(pool)
        })
    })?;
    Ok(true)
}

/// Prices by the second have many decimals, and sums of them have stray ones.
fn amount(money: f64) -> String {
    ((money * 1e6).round() / 1e6 + 0.0).to_string()
}

fn word(value: impl std::fmt::Debug) -> String {
    format!("{value:?}").to_lowercase()
}

fn show(pool: &PoolStatus) -> Result<()> {
    let PoolStatus { name, provider, min, max, release, nodes, decisions, .. } = pool;
    let budget = pool.budget.map(|budget| format!(", of a budget of {}", amount(budget))).unwrap_or_default();
    let mut fields = vec![
        ("pool", format!("{name}, from the provider {provider}")),
        ("nodes", format!("{}; from {min} to {max}, released by {release}", nodes.len())),
        ("cost", format!("{} so far{budget}", amount(pool.cost))),
    ];
    let finding = pool.delay_ms.zip(pool.verdict.as_ref());
    fields.extend(finding.map(|(ms, verdict)| ("delay", format!("{:.1}s; {verdict}", ms as f64 / 1000.0))));
    fields.extend(pool.problems.iter().map(|PoolProblem { text, retry_in_ms }| match retry_in_ms {
        0 => ("problem", text.clone()),
        ms => ("problem", format!("{text} (next try in {})", Span::secs(ms.div_ceil(1000)))),
    }));
    print::fields(fields)?;
    if !nodes.is_empty() {
        out!("")?;
        let rows = nodes.iter().map(|node| {
            [
                node.name.clone(),
                word(node.state),
                node.running.to_string(),
                node.requested.clone(),
                amount(node.cost),
            ]
        });
        print::headed_table(["NODE", "STATE", "RUNNING", "REQUESTED", "COST"], rows)?;
    }
    if !decisions.is_empty() {
        out!("")?;
        let rows = decisions.iter().take(SHOWN_DECISIONS).map(|decision| {
            let names = match decision.nodes.len() {
                ..=SHOWN_NAMES => decision.nodes.join(", "),
                count => print::count(count as u64, "node"),
            };
            [decision.time.clone(), word(decision.action), names, decision.reason.clone()]
        });
        print::headed_table(["TIME", "DECISION", "NODES", "REASON"], rows)?;
    }
    Ok(())
}
