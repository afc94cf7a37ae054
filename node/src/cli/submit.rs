//! `troc run` and `troc submit`.

use std::collections::BTreeMap;

use anyhow::Result;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use troc_model::{Input, Plan, RemoteUrl, Text};

use super::client::{self, Client};
use super::collect::{self, CollectArgs};
use super::job_args::JobArgs;
use super::job_file::JobFile;
use super::print::{self, note, out};
use super::progress::{self, Uploader};
use super::{Context, Succeeded, dry_run, precheck};
use crate::api::{Fetch, JobStatus, Owner, Submission};
use crate::failure::{refuse, refused};

/// A job that has passed every check that needs no node.
pub(super) struct Draft {
    /// It holds no login.
    pub(super) plan: Plan,
    /// Each input as typed, with its login, and how many tasks read it.
    pub(super) inputs: BTreeMap<Text, u64>,
    owner: Option<String>,
}

fn plan(context: &Context, args: JobArgs) -> Result<Plan> {
    let blame = args.described.as_ref().map(JobFile::blame);
    Plan::new(args.into_spec(context)?).map_err(|error| match blame {
        Some(blame) => refused(blame(error.to_string())),
        None => refused(error),
    })
}

impl Draft {
    fn new(mut plan: Plan, owner: Option<String>) -> Result<Self> {
        let inputs = plan.sharing().map_err(refused)?;
        for path in inputs.keys().filter(|path| !RemoteUrl::is_url(path)) {
            if let Err(error) = path.as_path().metadata() {
                refuse!("cannot read the input {}: {error}", print::plain(path));
            }
        }
        if inputs.keys().any(|path| RemoteUrl::is_url(path)) {
            let mut spec = plan.to_spec();
            spec.strip_logins(inputs.keys());
            plan = Plan::new(spec).map_err(refused)?;
        }
        precheck::warn_of_unshipped_files(&plan);
        Ok(Self { plan, inputs, owner })
    }

    fn submit(&self, context: &Context, client: &Client) -> Result<JobStatus> {
        let owner: Option<Owner> = match &self.owner {
            Some(name) => client.get(&format!("/owners/{}", utf8_percent_encode(name, NON_ALPHANUMERIC)))?,
            None => None,
        };
        let (urls, paths): (Vec<_>, Vec<_>) = self.inputs.keys().partition(|path| RemoteUrl::is_url(path));
        let (mut inputs, mut uploader) = (Vec::new(), Uploader::new(client));
        for path in paths {
            inputs.push((path.clone(), uploader.snapshot(path.as_path())?));
        }
        drop(uploader);
        for url in urls {
            let input: Input =
                progress::while_moving(context, || client.post("/fetches", &Fetch { url: url.clone() }))?;
            inputs.push((RemoteUrl::without_login(url), input));
        }
        let mut at = String::new();
        if let Some(Owner { id, name }) = owner {
            at = format!("/owners/{id}");
            let _spinner = progress::spinner(format!("sending the inputs to {name}"));
            client.post::<()>(&format!("{at}/blobs"), &())?;
        }
        client.post_to_the_end(&format!("{at}/jobs"), &Submission { spec: self.plan.to_spec(), inputs })
    }
}

pub(super) fn submit(context: &Context, args: JobArgs) -> Result<Succeeded> {
    let (is_dry, owner) = (args.dry_run, args.owner.clone());
    let draft = Draft::new(plan(context, args)?, owner)?;
    if is_dry {
        return dry_run::show(context, &draft);
    }
    let job = draft.submit(context, &context.any_node()?)?;
    context.report(&job, || Ok(out!("{}", job.id)?))?;
    Ok(true)
}

pub(super) fn run(context: &Context, args: JobArgs, options: &CollectArgs) -> Result<Succeeded> {
    let (is_dry, owner) = (args.dry_run, args.owner.clone());
    let mut plan = plan(context, args)?;
    let earlier = options.earlier(&plan)?;
    if earlier.done.len() == plan.tasks() {
        note!("every task has its results already, so nothing is submitted");
        return Ok(true);
    } else if !earlier.done.is_empty() {
        note!(
            "skipping {} of {}, whose results exist",
            earlier.done.len(),
            print::count(plan.tasks(), "task")
        );
        plan = plan.skipping(earlier.done.clone()).map_err(refused)?;
    }
    let draft = Draft::new(plan, owner)?;
    if is_dry {
        return dry_run::show(context, &draft);
    }
    options.check(&draft.plan)?;
    let client = context.any_node()?;
    let id = draft.submit(context, &client)?.id;
    let collected = collect::collect(context, &client, id, &draft.plan, options, earlier);
    if client::was_interrupted() {
        context.running_node()?.post_to_the_end::<JobStatus>(&format!("/jobs/{id}/cancel"), &())?;
        note!("canceled job {id}; `troc retry {id}` takes it up again");
    } else if collected.is_err() {
        note!("job {id} is not canceled; `troc results {id}` collects it");
    }
    collected
}
