//! Context, rules and draining, as the command line shows them.

use anyhow::Result;
use troc_scheduler::{Assessment, Decision, Scored, Unscored};

use super::print::{count, out, plain};
use super::{Context, Succeeded};
use crate::api::{ContextValue, Drained, NodeAssessment, NodeStatus};

/// How many nodes' scores are printed. The JSON has all.
const NODES_SHOWN: usize = 20;

fn describe(Scored { author, rule, weight, score, missing, bars }: &Scored) -> String {
    let kind = match weight {
        Some(weight) => format!("weight {weight}"),
        None => if *bars { "hard, BARS" } else { "hard, allows" }.into(),
    };
    let missing =
        if missing.is_empty() { String::new() } else { format!("; missing: {}", missing.join(", ")) };
    format!("{score:.2}  {rule}  ({author}, {kind}{missing})")
}

/// The lines that `troc node status` has on these.
pub(super) fn status_fields(status: &NodeStatus) -> Vec<(&'static str, String)> {
    let properties: Vec<String> =
        status.properties.iter().map(|(key, value)| format!("{key} = {value}")).collect();
    let context =
        status.context.iter().map(|ContextValue { name, value, quality, problem }| match (value, problem) {
            (Some(value), _) if *quality < 1.0 => format!("{name} = {value}, of quality {quality:.2}"),
            (Some(value), _) => format!("{name} = {value}"),
            (None, Some(problem)) => format!("{name} is missing: {problem}"),
            (None, None) => format!("{name} is missing"),
        });
    let mut fields = vec![("properties", properties.join(", "))];
    fields.extend(context.map(|line| ("context", line)));
    fields.extend(status.rules.iter().map(|rule| ("rule", describe(rule))));
    fields.extend(status.rules_per_job.iter().map(|Unscored { author, rule, weight }| {
        let kind = weight.map_or("hard".into(), |weight| format!("weight {weight}"));
        ("rule", format!("   -  {rule}  ({author}, {kind}; depends on the job)"))
    }));
    fields
}

pub(super) fn print_assessments(assessments: &[NodeAssessment]) -> Result<()> {
    for NodeAssessment { node, assessment, .. } in assessments.iter().take(NODES_SHOWN) {
        let Assessment { decision, score, threshold, priority, rules, .. } = assessment;
        let verdict = match decision {
            Decision::Barred => "barred by a hard rule".into(),
            _ if rules.iter().all(|rule| rule.weight.is_none()) => decision.to_string(),
            _ => format!(
                "{decision}, with a score of {score:.2} against {threshold}, at priority {priority:.2}"
            ),
        };
        out!("rules on {}: {verdict}", plain(node))?;
        rules.iter().try_for_each(|rule| out!("  {}", plain(describe(rule))))?;
    }
    if assessments.len() > NODES_SHOWN {
        out!("and on {} more nodes, which --json shows", assessments.len() - NODES_SHOWN)?;
    }
    Ok(())
}

pub(super) fn drain(context: &Context) -> Result<Succeeded> {
    let drained: Drained = context.running_node()?.post("/node/drain", &())?;
    let mut done = match drained.drained {
        true => "the node takes no tasks until `troc node resume`".to_string(),
        false => "the node was resumed meanwhile".into(),
    };
    if drained.drained && drained.paused > 0 {
        let tasks = count(drained.paused.into(), "task");
        done += &format!("; paused, and handed back after scheduler.pause_for: {tasks} with no --checkpoint");
    }
    if drained.handing_over {
        done += "; checkpoints or results are still on their way, so do not switch it off yet";
    }
    context.confirm(&drained, done).map(|()| !drained.handing_over)
}

pub(super) fn resume(context: &Context) -> Result<Succeeded> {
    let drained: Drained = context.running_node()?.post("/node/resume", &())?;
    let done = if drained.drained {
        "the node is stopping"
    } else {
        "the node takes tasks, as far as its rules allow"
    };
    context.confirm(&drained, done).map(|()| !drained.drained)
}
