//! Submitting a job: checking its inputs, getting them to the node, and creating the job.

use std::collections::BTreeMap;
use std::path::PathBuf;

use troc_cache::internal::Links;
use troc_model::internal::{Description, spec_for_first_release};
use troc_model::{Input, Plan, RemoteUrl, Text};

use super::api::{JobStatus, Submission};
use super::{Client, Error, FoundSoftware, Result, printable};

/// What a node of the first release says of a job that has options.
const OPTIONS_ARE_UNKNOWN: &str = "unknown field `options`";

/// A job that has passed every check that needs no node.
pub struct PreparedJob {
    plan: Plan,
    inputs: BTreeMap<Text, u64>,
    links: Links,
    software: FoundSoftware,
    memo_folder: Option<PathBuf>,
}

impl PreparedJob {
    /// Checks that each local input exists. Relative paths start at the current folder.
    pub fn new(mut plan: Plan) -> Result<Self> {
        let inputs = plan.sharing().map_err(Error::refused)?;
        for path in inputs.keys().filter(|input| !RemoteUrl::is_url(input)) {
            if let Err(error) = path.as_path().metadata() {
                let link =
                    path.as_path().read_link().map(|target| format!(", a link to {}", target.display()));
                let input = printable(format_args!("{path}{}", link.unwrap_or_default()));
                return Err(Error::Refused(format!("cannot read the input {input}: {error}")));
            }
        }
        if inputs.keys().any(|input| RemoteUrl::is_url(input)) {
            let mut description = Description::of(&plan);
            description.strip_logins(inputs.keys());
            plan = description.into_plan().map_err(Error::refused)?;
        }
        Ok(Self { plan, inputs, links: Links::Keep, software: FoundSoftware::default(), memo_folder: None })
    }

    /// Chooses what becomes of the links in the job's input folders. They are kept by default.
    pub fn with_links(self, links: Links) -> Self {
        Self { links, ..self }
    }

    /// Sets the software that travels with the job.
    pub fn with_software(self, software: FoundSoftware) -> Self {
        Self { software, ..self }
    }

    /// Sets the folder in which to remember what is read of the job's files, so that a later job need not
    /// read them again.
    pub fn with_memo_folder(self, memo_folder: Option<PathBuf>) -> Self {
        Self { memo_folder, ..self }
    }

    /// The software that travels with the job.
    pub fn software(&self) -> &FoundSoftware {
        &self.software
    }

    /// What becomes of the links in the job's input folders.
    pub fn links(&self) -> Links {
        self.links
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

/// How far a submission has got. Local files are uploaded first, then the software, then URLs are fetched, and last the
/// inputs go to the job's owner.
#[derive(Debug)]
pub enum SubmitEvent {
    /// This many more bytes of local files have been read for upload.
    Uploaded(u64),
    /// The image of this name starts to be fetched and read.
    Reading(String),
    /// The software of this name starts to be compressed and uploaded.
    Packing(String),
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
        let mut submission = self.store_inputs(job, on_event.clone())?;
        if let Some(owner) = &owner {
            on_event(SubmitEvent::SendingToOwner(owner.name.clone()));
            self.send_uploads_to(owner.id)?;
        }
        let create = |submission: &Submission| match &owner {
            Some(owner) => self.create_job_at(owner.id, submission),
            None => self.create_job(submission),
        };
        match create(&submission) {
            Err(Error::Refused(reason)) if reason.contains(OPTIONS_ARE_UNKNOWN) => {
                let plan = submission.spec.into_plan().map_err(Error::refused)?;
                submission.spec = spec_for_first_release(&plan).map_err(too_old)?.into();
                create(&submission)
            }
            answer => answer,
        }
    }

    fn store_inputs(
        &self,
        job: &PreparedJob,
        on_event: impl Fn(SubmitEvent) + Clone + Send + 'static,
    ) -> Result<Submission> {
        let (urls, paths): (Vec<_>, Vec<_>) = job.inputs.keys().partition(|input| RemoteUrl::is_url(input));
        let on_upload = on_event.clone();
        let mut uploader =
            self.uploader(job.memo_folder.as_deref(), move |bytes| on_upload(SubmitEvent::Uploaded(bytes)));
        let uploaded =
            uploader.upload(&Vec::from_iter(paths.iter().map(|path| path.as_path())), job.links)?;
        let mut inputs: Vec<(Text, Input)> = paths.into_iter().cloned().zip(uploaded).collect();
        let mut spec = Description::of(&job.plan);
        spec.options.software = uploader.upload_software(&job.software, &mut inputs, &on_event)?;
        if !urls.is_empty() {
            on_event(SubmitEvent::FetchingUrls);
        }
        for url in urls {
            inputs.push((RemoteUrl::without_login(url), self.fetch_url(url.clone())?));
        }
        Ok(Submission { spec, inputs })
    }
}

fn too_old(lacking: &str) -> Error {
    Error::Refused(format!(
        "the job would go to a node of version 0.1.0, which does not understand {lacking}; stop that node \
         with `troc node stop`, and start it again with this version"
    ))
}
