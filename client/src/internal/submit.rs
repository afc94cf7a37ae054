//! Submitting a job: checking its inputs, getting them to the node, and creating the job.

use std::collections::BTreeMap;
use std::io::Cursor;
use std::path::PathBuf;

use troc_cache::Sink;
use troc_cache::internal::Links;
use troc_model::internal::{Description, ListBytes, spec_for_first_release};
use troc_model::{Input, JobId, Plan, RemoteUrl, Text};

use super::api::{AddedBatch, Addition, Batch, JobStatus, Owner, Submission};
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
    /// Gets a job's inputs to the node, and submits the job. It has one batch, or several `steps`. `owner` is the name
    /// or id of a node of the site that is to own the job in place of the client's node.
    pub fn submit(
        &self,
        steps: &[PreparedJob],
        owner: Option<&str>,
        on_event: impl Fn(SubmitEvent) + Clone + Send + 'static,
    ) -> Result<JobStatus> {
        let owner = self.owner_named(owner)?;
        let mut stored = BTreeMap::new();
        let mut batches = steps.iter().map(|step| self.store_inputs(step, &mut stored, on_event.clone()));
        let Batch { spec, inputs } =
            batches.next().ok_or_else(|| Error::refused("the job has no steps"))??;
        let mut submission = Submission { spec, inputs, later_steps: batches.collect::<Result<_>>()? };
        if let Some(owner) = &owner {
            on_event(SubmitEvent::SendingToOwner(owner.name.clone()));
            self.send_uploads_to(owner.id)?;
        }
        let create = |submission: &Submission| self.create_job_with(owner.as_ref(), submission);
        match create(&submission) {
            Err(Error::Refused(reason)) if reason.contains(OPTIONS_ARE_UNKNOWN) => {
                let plan = submission.spec.into_plan().map_err(Error::refused)?;
                submission.spec = spec_for_first_release(&plan).map_err(too_old)?.into();
                create(&submission)
            }
            answer => answer,
        }
    }

    /// Submits an open job that has no tasks yet.
    pub fn open_job(&self, spec: Description, owner: Option<&str>) -> Result<JobStatus> {
        let submission = Submission { spec, inputs: Vec::new(), later_steps: Vec::new() };
        match self.create_job_with(self.owner_named(owner)?.as_ref(), &submission) {
            Err(Error::Refused(reason)) if reason.contains(OPTIONS_ARE_UNKNOWN) => Err(too_old("--open")),
            answer => answer,
        }
    }

    /// Gets a batch's inputs to the node, and adds the batch to an open job.
    pub fn add(
        &self,
        job: JobId,
        batch: &PreparedJob,
        on_event: impl Fn(SubmitEvent) + Clone + Send + 'static,
    ) -> Result<AddedBatch> {
        let batches = vec![self.store_batch(batch, on_event)?];
        self.add_batches(job, &Addition { batches })?
            .pop()
            .ok_or_else(|| Error::Node("the node has added no batch".into()))
    }

    /// Gets a batch's inputs to the node, and gives the batch as the API takes it.
    pub fn store_batch(
        &self,
        batch: &PreparedJob,
        on_event: impl Fn(SubmitEvent) + Clone + Send + 'static,
    ) -> Result<Batch> {
        self.store_inputs(batch, &mut BTreeMap::new(), on_event)
    }

    fn owner_named(&self, name: Option<&str>) -> Result<Option<Owner>> {
        name.map_or(Ok(None), |name| self.find_owner(name))
    }

    fn create_job_with(&self, owner: Option<&Owner>, submission: &Submission) -> Result<JobStatus> {
        match owner {
            Some(owner) => self.create_job_at(owner.id, submission),
            None => self.create_job(submission),
        }
    }

    /// `stored` has the inputs that earlier steps have stored, so that all steps get the same snapshot of each.
    fn store_inputs(
        &self,
        job: &PreparedJob,
        stored: &mut BTreeMap<Text, Input>,
        on_event: impl Fn(SubmitEvent) + Clone + Send + 'static,
    ) -> Result<Batch> {
        let is_new = |input: &&Text| !stored.contains_key(*input);
        let (urls, paths): (Vec<_>, Vec<_>) =
            job.inputs.keys().filter(is_new).partition(|input| RemoteUrl::is_url(input));
        let on_upload = on_event.clone();
        let mut uploader =
            self.uploader(job.memo_folder.as_deref(), move |bytes| on_upload(SubmitEvent::Uploaded(bytes)));
        let uploaded =
            uploader.upload(&Vec::from_iter(paths.iter().map(|path| path.as_path())), job.links)?;
        stored.extend(paths.into_iter().cloned().zip(uploaded));
        let mut spec = Description::of(&job.plan);
        for values in spec.options.lists.iter().filter_map(|list| list.values.clone()) {
            uploader.put(Cursor::new(ListBytes(values)))?;
        }
        let mut inputs = Vec::new();
        spec.options.software = uploader.upload_software(&job.software, &mut inputs, &on_event)?;
        if !urls.is_empty() {
            on_event(SubmitEvent::FetchingUrls);
        }
        for url in urls {
            stored.insert(url.clone(), self.fetch_url(url.clone())?);
        }
        inputs
            .extend(job.inputs.keys().map(|input| (RemoteUrl::without_login(input), stored[input].clone())));
        Ok(Batch { spec, inputs })
    }
}

fn too_old(lacking: &str) -> Error {
    Error::Refused(format!(
        "the job would go to a node of version 0.1.0, which does not understand {lacking}; stop that node \
         with `troc node stop`, and start it again with this version"
    ))
}
