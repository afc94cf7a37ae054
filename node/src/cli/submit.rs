//! `troc run` and `troc submit`.

use anyhow::Result;
use troc_client::internal::{CollectOptions, PreparedJob, loose_input_links};
use troc_model::Plan;

use super::job_args::{JobArgs, SubmitArgs};
use super::print::{count, note, out};
use super::{Context, Succeeded, collect, connect, dry_run, input_globs, link_warnings, progress, warnings};
use crate::failure::refused;

pub(super) fn submit(context: &Context, args: JobArgs) -> Result<Succeeded> {
    let SubmitArgs { dry_run, owner, follow_links } = args.submit.clone();
    let job = prepare(args.into_plan(context)?, follow_links)?;
    if dry_run {
        return dry_run::show(context, &job);
    }
    let client = context.connect_or_start()?;
    let status = client.submit(&job, owner.as_deref(), progress::submission_display(context))?;
    context.report(&status, || Ok(out!("{}", status.id)?))?;
    Ok(true)
}

pub(super) fn run(context: &Context, args: JobArgs, options: &CollectOptions) -> Result<Succeeded> {
    let SubmitArgs { dry_run, owner, follow_links } = args.submit.clone();
    let mut plan = args.into_plan(context)?;
    let finished = options.finished_tasks(&plan)?;
    let finished_count = finished.tasks().len();
    if finished_count == plan.tasks() {
        note!("every task has its results already, so nothing is submitted");
        return Ok(true);
    }
    if finished_count > 0 {
        note!("skipping {finished_count} of {}, whose results exist", count(plan.tasks(), "task"));
        plan = plan.skipping(finished.tasks().clone()).map_err(refused)?;
    }
    let job = prepare(plan, follow_links)?;
    if dry_run {
        return dry_run::show(context, &job);
    }
    options.check_destination(job.plan())?;
    let client = context.connect_or_start()?;
    let id = client.submit(&job, owner.as_deref(), progress::submission_display(context))?.id;
    let collected = collect::collect(context, &client, id, job.plan(), options, &finished);
    if connect::was_interrupted() {
        // The interrupted request has left the first connection unusable.
        context.connect()?.cancel_uninterrupted(id)?;
        note!("canceled job {id}; `troc retry {id}` takes it up again");
    } else if collected.is_err() {
        note!("job {id} is not canceled; `troc results {id}` collects it");
    }
    collected
}

fn prepare(plan: Plan, follow_links: bool) -> Result<PreparedJob> {
    warnings::warn_of_typos(&plan);
    input_globs::refuse_unmatched(&plan)?;
    let job = PreparedJob::new(plan)?.with_links(link_warnings::links_option(follow_links));
    link_warnings::check_shipped(&loose_input_links(&job), job.links())?;
    warnings::warn_of_unshipped_files(job.plan());
    Ok(job)
}
