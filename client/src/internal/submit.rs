//! Submitting a job: checking its inputs, getting them to the node, and creating the job.

use std::collections::BTreeMap;

use troc_model::{Input, Plan, RemoteUrl, Text};

use super::api::{JobStatus, Submission};
use super::{Client, Error, Result, printable};

/// A job that has passed every check that needs no node.
pub struct PreparedJob {
    plan: Plan,
    inputs: BTreeMap<Text, u64>,
}

impl PreparedJob {
    /// Checks that each local input exists. Relative paths start at the current folder.
    pub fn new(mut plan: Plan) -> Result<Self> {
        let inputs = plan.sharing().map_err(Error::refused)?;
        for path in inputs.keys().filter(|input| !RemoteUrl::is_url(input)) {
            if let Err(error) = path.as_path().metadata() {
                return Err(Error::Refused(format!("cannot read the input {}: {error}", printable(path))));
            }
        }
        if inputs.keys().any(|input| RemoteUrl::is_url(input)) {
            let mut spec = plan.to_spec();
            spec.strip_logins(inputs.keys());
            plan = Plan::new(spec).map_err(Error::refused)?;
        }
        Ok(Self { plan, inputs })
    }

    /// The job's description. The logins have been removed from its URLs.
    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// Each input as it was typed, including any login, with the number of tasks that read it.
    pub fn inputs(&self) -> &BTreeMap<Text, u64> {
        &self.inputs
    }
}

/// How far a submission has got. Local files are uploaded first, then URLs are fetched, and last the
/// inputs go to the job's owner.
#[derive(Debug)]
pub enum SubmitEvent {
    /// This many more bytes of local files have been read for upload.
    Uploaded(u64),
    /// The node starts to download the inputs that are URLs.
    FetchingUrls,
    /// The node starts to send the inputs to the node of this name, which will own the job.
    SendingToOwner(String),
}

impl Client {
    /// Gets a job's inputs to the node, and submits the job. `owner` is the name or id of a node of the site
    /// that is to own the job in place of the client's node.
    pub fn submit(
        &self,
        job: &PreparedJob,
        owner: Option<&str>,
        on_event: impl Fn(SubmitEvent) + Clone + Send + 'static,
    ) -> Result<JobStatus> {
        let owner = match owner {
            Some(name) => self.find_owner(name)?,
            None => None,
        };
        let inputs = self.store_inputs(job, on_event.clone())?;
        let submission = Submission { spec: job.plan.to_spec(), inputs };
        let Some(owner) = owner else { return self.create_job(&submission) };
        on_event(SubmitEvent::SendingToOwner(owner.name));
        self.send_uploads_to(owner.id)?;
        self.create_job_at(owner.id, &submission)
    }

    fn store_inputs(
        &self,
        job: &PreparedJob,
        on_event: impl Fn(SubmitEvent) + Clone + Send + 'static,
    ) -> Result<Vec<(Text, Input)>> {
        let (urls, paths): (Vec<_>, Vec<_>) = job.inputs.keys().partition(|input| RemoteUrl::is_url(input));
        let mut inputs = Vec::new();
        for path in paths {
            let on_event = on_event.clone();
            let input =
                self.upload_path(path.as_path(), move |bytes| on_event(SubmitEvent::Uploaded(bytes)))?;
            inputs.push((path.clone(), input));
        }
        if !urls.is_empty() {
            on_event(SubmitEvent::FetchingUrls);
        }
        for url in urls {
            inputs.push((RemoteUrl::without_login(url), self.fetch_url(url.clone())?));
        }
        Ok(inputs)
    }
}
