//! `troc node drain` and `troc node resume`. Each acts on the named node, or else on the command's own.

use std::time::Duration;

use anyhow::Result;
use troc_client::internal::api::Drained;
use troc_model::Text;

use crate::cli::print::{count, note};
use crate::cli::{Context, Succeeded};

const POLL_INTERVAL: Duration = Duration::from_millis(500);

fn subject(node: Option<&str>) -> &str {
    node.unwrap_or("the node")
}

fn describe(node: Option<&str>, state: &Drained) -> String {
    if !state.drained {
        return format!("{} was resumed meanwhile", subject(node));
    }
    let option = node.map(|name| format!(" --node {}", Text::from(name).shell_word())).unwrap_or_default();
    format!("{} takes no tasks until `troc node resume{option}`", subject(node))
}

pub(super) fn hand_back(context: &Context, node: Option<&str>) -> Result<Succeeded> {
    let state = context.connect()?.drain_node(node)?;
    let mut message = describe(node, &state);
    if state.drained && state.paused > 0 {
        let tasks = count(state.paused.into(), "task");
        message += &format!(
            "; paused, and handed back after scheduler.pause_for: {tasks} with no --checkpoint; `drain --finish` \
             before then lets such tasks end"
        );
    }
    if state.handing_over {
        message += "; checkpoints or results are still on their way, so do not switch it off yet";
    }
    context.confirm(&state, message)?;
    Ok(!state.handing_over)
}

/// Returns once the node's tasks have ended, and their results have reached their owners.
pub(super) fn finish(context: &Context, node: Option<&str>) -> Result<Succeeded> {
    let client = context.connect()?;
    let mut state = client.finish_node(node)?;
    if state.running > 0 {
        let slots = count(state.running.into(), "slot");
        note!("waiting for the tasks in {slots} to end; the drain goes on if you interrupt this");
    }
    while state.drained && (state.running > 0 || state.paused > 0 || state.handing_over) {
        std::thread::sleep(POLL_INTERVAL);
        state = client.drain_state(node)?;
    }
    let ended = if state.drained { "its tasks have ended, and " } else { "" };
    context.confirm(&state, format!("{ended}{}", describe(node, &state)))?;
    Ok(state.drained)
}

pub(super) fn resume(context: &Context, node: Option<&str>) -> Result<Succeeded> {
    let state = context.connect()?.resume_node(node)?;
    let outcome = if state.drained {
        "is stopping, or its pool is giving it back"
    } else {
        "takes tasks, as far as its rules allow"
    };
    context.confirm(&state, format!("{} {outcome}", subject(node)))?;
    Ok(!state.drained)
}
