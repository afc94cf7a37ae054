//! `troc run`, `troc submit` and `troc add`.

use anyhow::Result;
use troc_client::internal::api::JobStatus;
use troc_client::internal::{
    Client, CollectOptions, FinishedTasks, FoundSoftware, IfExists, PreparedJob, loose_input_links,
};
use troc_model::internal::{JobPlan, Makers, options_of};
use troc_model::{JobId, Text};

use super::job_args::{JobArgs, SubmitArgs};
use super::jobs::JobName;
use super::print::{count, note, out};
use super::{Context, Succeeded, collect, connect, dry_run, input_globs, link_warnings, progress, warnings};
use crate::failure::{refuse, refused};

pub(super) fn submit(context: &Context, args: JobArgs) -> Result<Succeeded> {
    let submit = args.submit.clone();
    let status = if args.is_empty_open_job() {
        let description = args.into_empty_open_job(context)?;
        if submit.dry_run {
            return dry_run::show(context, &[]);
        }
        context.connect_or_start()?.open_job(description, submit.owner.as_deref())?
    } else {
        let (plan, submits) = args.into_plan(context)?;
        let steps = prepare(context, &plan, &submits)?;
        if submit.dry_run {
            return dry_run::show(context, &steps);
        }
        send(context, steps, &submit)?.1
    };
    context.report(&status, || Ok(out!("{}", status.id)?))?;
    Ok(true)
}

pub(super) fn add(context: &Context, job: &JobName, args: JobArgs) -> Result<Succeeded> {
    if args.open || args.submit.owner.is_some() || !args.steps.is_empty() {
        refuse!("--open, --owner and steps are for a whole job, and cannot be added to one");
    }
    let (plan, submits) = args.into_plan(context)?;
    let mut batches = prepare(context, &plan, &submits)?;
    if submits[0].dry_run {
        return dry_run::show(context, &batches);
    }
    let client = context.connect_or_restart()?;
    let batch = batches.remove(0).with_memo_folder(context.memo_folder());
    let added = client.add(client.job(job)?.id, &batch, progress::submission_display(context))?;
    let (first, last) = (added.first_task, added.first_task + added.tasks - 1);
    context.report(&added, || Ok(if first == last { out!("{first}") } else { out!("{first}-{last}") }?))?;
    Ok(true)
}

pub(super) fn run(context: &Context, args: JobArgs, options: &CollectOptions) -> Result<Succeeded> {
    let submit = args.submit.clone();
    if args.is_empty_open_job() || args.open && options.if_exists == IfExists::Skip {
        refuse!("start this open job with `troc submit --open`, and collect it with `troc results`");
    }
    let (mut plan, submits) = args.into_plan(context)?;
    let options = &options.for_plan(&plan);
    let finished = options.finished_tasks(&plan)?;
    let finished_count = finished.tasks().len();
    if finished_count == plan.tasks() {
        note!("every task has its results already, so nothing is submitted");
        return Ok(true);
    }
    if finished_count > 0 {
        note!("skipping {finished_count} of {}, whose results exist", count(plan.tasks(), "task"));
        let skipping = plan.into_batches().into_iter().map(|only| only.skipping(finished.tasks().clone()));
        plan = skipping.collect::<Result<_, _>>().map_err(refused)?;
    }
    let steps = prepare(context, &plan, &submits)?;
    if submit.dry_run {
        return dry_run::show(context, &steps);
    }
    plan = steps.iter().map(|step| step.plan().clone()).collect();
    options.check_destination(&plan)?;
    let (client, JobStatus { id, open, .. }) = send(context, steps, &submit)?;
    if open {
        note!("job {id} is open; `troc add {id}` adds tasks, and `troc close {id}` lets it end");
    }
    collect_or_cancel(context, &client, id, plan, options, &finished)
}

fn collect_or_cancel(
    context: &Context,
    client: &Client,
    id: JobId,
    plan: JobPlan,
    options: &CollectOptions,
    finished: &FinishedTasks,
) -> Result<Succeeded> {
    let collected = collect::collect(context, client, id, plan, options, finished);
    if connect::was_interrupted() {
        // The interrupted request has left the first connection unusable.
        context.connect()?.cancel_uninterrupted(id)?;
        note!("canceled job {id}; `troc retry {id}` takes it up again");
    } else if collected.is_err() {
        note!("job {id} is not canceled; `troc results {id}` collects it");
    }
    collected
}

/// Checks each batch's inputs and finds its software. `submits` has the options of each batch.
pub(super) fn prepare(context: &Context, plan: &JobPlan, submits: &[SubmitArgs]) -> Result<Vec<PreparedJob>> {
    let makers = plan.is_pipeline().then(|| Makers::new(plan)).transpose().map_err(refused)?;
    let mut prepared = Vec::new();
    for (index, (batch, submit)) in plan.batches().iter().zip(submits).enumerate() {
        warnings::warn_of_typos(batch);
        input_globs::refuse_unmatched(batch)?;
        let job =
            PreparedJob::new(batch.clone())?.with_links(link_warnings::links_option(submit.follow_links));
        link_warnings::check_shipped(&loose_input_links(&job), job.links())?;
        let software = FoundSoftware::find(
            &submit.software,
            &submit.python_sources,
            submit.image.as_deref(),
            context.memo_folder().as_deref(),
        )?;
        warnings::warn_of_software(job.plan(), &software);
        let maker_of =
            |path: &Text| makers.as_ref()?.possible_maker(plan.tasks_of_batch(index).start, path).ok()?;
        let temporaries = options_of(batch).step.as_ref().map_or(&[][..], |step| &step.temporaries);
        warnings::warn_of_unshipped_files(job.plan(), &software, |path| {
            maker_of(path).is_some() || temporaries.contains(path)
        });
        prepared.push(job.with_software(software));
    }
    Ok(prepared)
}

fn send(context: &Context, steps: Vec<PreparedJob>, submit: &SubmitArgs) -> Result<(Client, JobStatus)> {
    let client = context.connect_or_start()?;
    // The home folder, which holds the memos, may only just have been made.
    let steps = Vec::from_iter(steps.into_iter().map(|step| step.with_memo_folder(context.memo_folder())));
    let status = client.submit(&steps, submit.owner.as_deref(), progress::submission_display(context))?;
    Ok((client, status))
}
