//! `troc run` and `troc submit`.

use anyhow::Result;
use troc_client::internal::api::JobStatus;
use troc_client::internal::{Client, CollectOptions, FoundSoftware, PreparedJob, loose_input_links};
use troc_model::Plan;

use super::job_args::{JobArgs, SubmitArgs};
use super::print::{count, note, out};
use super::{Context, Succeeded, collect, connect, dry_run, input_globs, link_warnings, progress, warnings};
use crate::failure::refused;

pub(super) fn submit(context: &Context, args: JobArgs) -> Result<Succeeded> {
    let submit = args.submit.clone();
    let job = prepare(context, args.into_plan(context)?, &submit)?;
    if submit.dry_run {
        return dry_run::show(context, &job);
    }
    let (_, _, status) = send(context, job, &submit)?;
    context.report(&status, || Ok(out!("{}", status.id)?))?;
    Ok(true)
}

pub(super) fn run(context: &Context, args: JobArgs, options: &CollectOptions) -> Result<Succeeded> {
    let submit = args.submit.clone();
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
    let job = prepare(context, plan, &submit)?;
    if submit.dry_run {
        return dry_run::show(context, &job);
    }
    options.check_destination(job.plan())?;
    let (client, job, JobStatus { id, .. }) = send(context, job, &submit)?;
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

fn prepare(context: &Context, plan: Plan, submit: &SubmitArgs) -> Result<PreparedJob> {
    warnings::warn_of_typos(&plan);
    input_globs::refuse_unmatched(&plan)?;
    let job = PreparedJob::new(plan)?.with_links(link_warnings::links_option(submit.follow_links));
    link_warnings::check_shipped(&loose_input_links(&job), job.links())?;
    let software =
        FoundSoftware::find(&submit.software, submit.image.as_deref(), context.memo_folder().as_deref())?;
    warnings::warn_of_software(job.plan(), &software);
    warnings::warn_of_unshipped_files(job.plan(), &software);
    Ok(job.with_software(software))
}

fn send(
    context: &Context,
    job: PreparedJob,
    submit: &SubmitArgs,
) -> Result<(Client, PreparedJob, JobStatus)> {
    let client = context.connect_or_start()?;
    // The home folder, which holds the memos, may only just have been made.
    let job = job.with_memo_folder(context.memo_folder());
    let status = client.submit(&job, submit.owner.as_deref(), progress::submission_display(context))?;
    Ok((client, job, status))
}
