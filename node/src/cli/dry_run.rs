//! `--dry-run`: what a job would run, and how its files would move.

use std::io::{self, BufWriter, Write};

use anyhow::Result;
use serde::{Serialize, Serializer};
use troc_model::units::Size;
use troc_model::{INLINE_BYTES, Plan, RemoteUrl, Text};
use troc_transfer::{Offer, Policy};

use super::print::{count, plain};
use super::submit::Draft;
use super::{Context, Succeeded, config};
use crate::failure::refused;

#[derive(Serialize)]
struct FilePlan {
    path: Text,
    /// Unknown for an address.
    size: Option<u64>,
    /// How many tasks read it.
    sharing: u64,
    /// None if it needs no transfer, or if its size is unknown.
    offer: Option<Offer>,
    reason: String,
}

#[derive(Serialize)]
struct Report<'a> {
    #[serde(serialize_with = "commands")]
    tasks: &'a Plan,
    files: &'a [FilePlan],
}

fn tasks(plan: &Plan) -> impl Iterator<Item = u64> {
    (1..=plan.tasks()).filter(|&task| !plan.skipped().contains(task))
}

fn commands<S: Serializer>(plan: &Plan, serializer: S) -> Result<S::Ok, S::Error> {
    serializer
        .collect_seq(tasks(plan).map(|task| serde_json::json!({ "task": task, "command": plan.argv(task) })))
}

pub(super) fn show(context: &Context, Draft { plan, inputs, .. }: &Draft) -> Result<Succeeded> {
    let config = config::current(context)?;
    let mut files = Vec::new();
    for (input, &sharing) in inputs {
        files.append(&mut plan_input(&config.transfer, input, sharing)?);
    }
    context.report(&Report { tasks: plan, files: &files }, || {
        let mut out = BufWriter::new(io::stdout().lock());
        for task in tasks(plan) {
            let words: Vec<Vec<u8>> = plan.argv(task).iter().map(|word| word.shell_word().0).collect();
            out.write_all(&words.join(&b' '))?;
            writeln!(out)?;
        }
        for FilePlan { path, size, sharing, offer, reason } in &files {
            let size = size.map_or_else(|| "size unknown".into(), |size| Size(size).to_string());
            let way = offer.map_or_else(|| reason.clone(), |offer| format!("offered by {offer}: {reason}"));
            writeln!(out, "# {}: {size}, used by {}, {way}", plain(path), count(*sharing, "task"))?;
        }
        Ok(out.flush()?)
    })?;
    Ok(true)
}

/// A folder gets a line for each large file in it, and one for the rest.
fn plan_input(policy: &Policy, input: &Text, sharing: u64) -> Result<Vec<FilePlan>> {
    let unoffered =
        |path, size, reason: &str| FilePlan { path, size, sharing, offer: None, reason: reason.into() };
    let offered = |path, size, largest| {
        let (offer, reason) = policy.offer(largest, sharing);
        FilePlan { path, size: Some(size), sharing, offer: Some(offer), reason }
    };
    if RemoteUrl::is_url(input) {
        let shown = RemoteUrl::parse(input).map_err(refused)?.to_string().into();
        return Ok(vec![unoffered(shown, None, "fetched once by this node, then offered by its size")]);
    }
    let found = input.as_path().metadata().map_err(refused)?;
    if !found.is_dir() {
        return Ok(vec![match found.len() {
            size @ ..=INLINE_BYTES => unoffered(input.clone(), Some(size), "sent inside the task's message"),
            size => offered(input.clone(), size, size),
        }]);
    }
    let (mut files, mut rest, mut largest) = (Vec::new(), 0, 0);
    for entry in walkdir::WalkDir::new(input.as_path()).sort_by_file_name() {
        let entry = entry.map_err(refused)?;
        let size = if entry.file_type().is_file() { entry.metadata().map_err(refused)?.len() } else { 0 };
        if size >= policy.small.0.max(1) {
            files.push(offered(entry.path().into(), size, size));
        } else {
            (rest, largest) = (rest + size, largest.max(size));
        }
    }
    let mut rest = offered(input.as_path().join("").as_path().into(), rest, largest);
    rest.reason = format!("for its smaller files, {}", rest.reason);
    files.push(rest);
    Ok(files)
}
