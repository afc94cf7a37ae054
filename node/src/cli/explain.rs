//! `troc explain`.

use anyhow::Result;
use troc_client::internal::api::{Assessment, Decision, Explained, NodeAssessment, Scored};
use troc_client::internal::printable;
use troc_model::TaskNumber;

use super::jobs::JobName;
use super::print::out;
use super::{Context, Succeeded};

/// The text has the scores of at most this many nodes. The JSON has them all.
const MAX_NODES_SHOWN: usize = 20;

pub(super) fn run(context: &Context, job: &JobName, task: Option<TaskNumber>) -> Result<Succeeded> {
    let explained = context.connect_or_restart()?.explain(job, task)?;
    context.report(&explained, || print_explanation(&explained))?;
    Ok(true)
}

fn print_explanation(explained: &Explained) -> Result<()> {
    let Explained { job, task, state, reasons, assessments } = explained;
    match task {
        Some(task) => out!("task {task} of job {job}: {state}")?,
        None => out!("job {job}: {state}")?,
    }
    for reason in reasons {
        out!("- {}", printable(&reason.text))?;
        if let Some(remedy) = &reason.remedy {
            out!("  {remedy}")?;
        }
    }
    for NodeAssessment { node, assessment, .. } in assessments.iter().take(MAX_NODES_SHOWN) {
        out!("rules on {}: {}", printable(node), describe_decision(assessment))?;
        for rule in &assessment.rules {
            out!("  {}", printable(describe_rule(rule)))?;
        }
    }
    if assessments.len() > MAX_NODES_SHOWN {
        out!("and on {} more nodes, which --json shows", assessments.len() - MAX_NODES_SHOWN)?;
    }
    Ok(())
}

fn describe_decision(assessment: &Assessment) -> String {
    let Assessment { decision, score, threshold, priority, rules, .. } = assessment;
    let has_soft_rules = rules.iter().any(|rule| rule.weight.is_some());
    if *decision == Decision::Barred {
        "barred by a hard rule".into()
    } else if has_soft_rules {
        format!("{decision}, with a score of {score:.2} against {threshold}, at priority {priority:.2}")
    } else {
        decision.to_string()
    }
}

/// Describes a rule and its score in one line.
pub(super) fn describe_rule(scored: &Scored) -> String {
    let Scored { author, rule, weight, score, missing, bars } = scored;
    let kind = match weight {
        Some(weight) => format!("weight {weight}"),
        None if *bars => "hard, BARS".into(),
        None => "hard, allows".into(),
    };
    let missing =
        if missing.is_empty() { String::new() } else { format!("; missing: {}", missing.join(", ")) };
    format!("{score:.2}  {rule}  ({author}, {kind}{missing})")
}
