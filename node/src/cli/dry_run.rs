//! `--dry-run`: what a job would run, and how its files would move.

use std::collections::BTreeMap;
use std::io::{self, BufWriter, Write};

use anyhow::Result;
use serde::{Serialize, Serializer};
use troc_cache::internal::Links;
use troc_client::internal::{FoundSoftware, PreparedJob, printable};
use troc_model::internal::{Graph, GraphStep, JobPlan, shell_line};
use troc_model::units::Size;
use troc_model::{INLINE_BYTES, RemoteUrl, TaskNumber, Text};
use troc_transfer::{Offer, Policy};

use super::print::count;
use super::software_listing::SoftwareListing;
use super::{Context, Succeeded, config};
use crate::failure::refused;

/// How one file would reach the nodes that run the job.
#[derive(Serialize)]
struct FilePlan {
    path: Text,
    /// The size of a URL's file is unknown.
    size: Option<u64>,
    /// How many tasks read the file.
    sharing: u64,
    /// There is no offer if the file needs no transfer, or if its size is unknown.
    offer: Option<Offer>,
    reason: String,
}

impl FilePlan {
    fn without_offer(path: Text, size: Option<u64>, sharing: u64, reason: &str) -> Self {
        Self { path, size, sharing, offer: None, reason: reason.into() }
    }

    fn offered(policy: &Policy, path: Text, size: u64, sharing: u64) -> Self {
        let (offer, reason) = policy.offer(size, sharing);
        Self { path, size: Some(size), sharing, offer: Some(offer), reason }
    }
}

#[derive(Serialize)]
struct DryRun<'a> {
    #[serde(serialize_with = "serialize_commands")]
    tasks: &'a JobPlan,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    steps: &'a [StepListing],
    files: &'a [FilePlan],
    #[serde(flatten)]
    software: &'a SoftwareListing,
}

/// One step of a pipeline.
#[derive(Serialize)]
struct StepListing {
    name: String,
    first_task: TaskNumber,
    total: u64,
    waits_for: Vec<String>,
    #[serde(flatten)]
    software: SoftwareListing,
}

/// Each task that would run, with its command.
fn commands(plan: &JobPlan) -> impl Iterator<Item = (TaskNumber, Vec<Text>)> {
    (1..=plan.tasks()).filter_map(|task| {
        let (batch, place) = plan.locate(task);
        (!batch.skipped().contains(place)).then(|| (task, batch.argv(place)))
    })
}

fn serialize_commands<S: Serializer>(plan: &JobPlan, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(
        commands(plan).map(|(task, command)| serde_json::json!({ "task": task, "command": command })),
    )
}

/// `batches` are a job's steps, or its one batch. An open job may have none.
pub(super) fn show(context: &Context, batches: &[PreparedJob]) -> Result<Succeeded> {
    let config = config::current(context)?;
    let mut inputs = BTreeMap::<&Text, u64>::new();
    for (input, sharing) in batches.iter().flat_map(PreparedJob::inputs) {
        *inputs.entry(input).or_default() += sharing;
    }
    let mut files = Vec::new();
    for (input, sharing) in inputs {
        files.append(&mut plan_input(&config.transfer, input, batches[0].links(), sharing)?);
    }
    let plan: JobPlan = batches.iter().map(|batch| batch.plan().clone()).collect();
    let steps = if plan.is_pipeline() { list_steps(&Graph::new(&plan)?, batches) } else { Vec::new() };
    let no_software = FoundSoftware::default();
    let software = &SoftwareListing::of(
        batches.first().filter(|_| steps.is_empty()).map_or(&no_software, PreparedJob::software),
    );
    let dry_run = DryRun { tasks: &plan, steps: &steps, files: &files, software };
    context.report(&dry_run, || print_as_script(&dry_run))?;
    Ok(true)
}

fn list_steps(graph: &Graph, batches: &[PreparedJob]) -> Vec<StepListing> {
    let list = |(step, batch): (&GraphStep, &PreparedJob)| StepListing {
        name: step.name.clone(),
        first_task: step.tasks.start,
        total: step.tasks.end - step.tasks.start,
        waits_for: graph.awaited_names(step),
        software: SoftwareListing::of(batch.software()),
    };
    graph.steps().iter().zip(batches).map(list).collect()
}

/// Prints each command as a shell would take it, and then a comment on each step, on each file and on the software.
fn print_as_script(&DryRun { tasks, steps, files, software }: &DryRun) -> Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    for (_, command) in commands(tasks) {
        out.write_all(&shell_line(&command))?;
        writeln!(out)?;
    }
    for StepListing { name, total, waits_for, software, .. } in steps {
        let earlier = if waits_for.is_empty() {
            String::new()
        } else {
            format!(", waits for {}", waits_for.join(" and "))
        };
        writeln!(out, "# step {}", printable(format_args!("{name}: {}{earlier}", count(*total, "task"))))?;
        software.print(&mut out)?;
    }
    for FilePlan { path, size, sharing, offer, reason } in files {
        let size = size.map_or_else(|| "size unknown".into(), |size| Size(size).to_string());
        let how = offer.map_or_else(|| reason.clone(), |offer| format!("offered by {offer}: {reason}"));
        writeln!(out, "# {}: {size}, used by {}, {how}", printable(path), count(*sharing, "task"))?;
    }
    software.print(&mut out)?;
    Ok(out.flush()?)
}

fn plan_input(policy: &Policy, input: &Text, links: Links, sharing: u64) -> Result<Vec<FilePlan>> {
    if RemoteUrl::is_url(input) {
        let url_without_login = RemoteUrl::parse(input).map_err(refused)?.to_string().into();
        let reason = "fetched once by this node, then offered by its size";
        return Ok(vec![FilePlan::without_offer(url_without_login, None, sharing, reason)]);
    }
    let metadata = input.as_path().metadata().map_err(refused)?;
    if metadata.is_dir() {
        return plan_folder(policy, input, links, sharing);
    }
    let size = metadata.len();
    let file = if size <= INLINE_BYTES {
        FilePlan::without_offer(input.clone(), Some(size), sharing, "sent inside the task's message")
    } else {
        FilePlan::offered(policy, input.clone(), size, sharing)
    };
    Ok(vec![file])
}

/// Gives one plan for each large file in a folder, and one for all of its small files.
fn plan_folder(policy: &Policy, folder: &Text, links: Links, sharing: u64) -> Result<Vec<FilePlan>> {
    let mut files = Vec::new();
    let mut small_total = 0;
    let mut largest_small = 0;
    for entry in
        walkdir::WalkDir::new(folder.as_path()).follow_links(links == Links::Follow).sort_by_file_name()
    {
        let entry = entry.map_err(refused)?;
        let size = if entry.file_type().is_file() { entry.metadata().map_err(refused)?.len() } else { 0 };
        if size > 0 && size >= policy.small.0 {
            files.push(FilePlan::offered(policy, entry.path().into(), size, sharing));
        } else {
            small_total += size;
            largest_small = largest_small.max(size);
        }
    }
    let path_with_slash = folder.as_path().join("");
    let (offer, reason) = policy.offer(largest_small, sharing);
    files.push(FilePlan {
        path: path_with_slash.as_path().into(),
        size: Some(small_total),
        sharing,
        offer: Some(offer),
        reason: format!("for its smaller files, {reason}"),
    });
    Ok(files)
}
