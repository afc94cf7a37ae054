//! Which jobs and files take the node's disk, and which file each stored blob is.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use troc_cache::Store;
use troc_client::internal::api::{FileName, JobDiskUse, StoredFile, UserDiskUse};
use troc_model::internal::options_of;
use troc_model::{Digest, JobId, RangeSet};

use super::batches::CheckedBatches;
use crate::blocking::blocking;
use crate::journal::disk_use::{self, HeldAs, Holder, JobBytes};
use crate::journal::{Journal, batches, jobs, results};
use crate::services::blob_names::{BlobNames, Files};
use crate::services::settings::Settings;

/// Answers questions about the stored files. A method that is given a `user` or a `job` counts only that user's or that
/// job's files.
#[derive(Clone)]
pub(crate) struct StoredFiles {
    pub(crate) journal: Journal,
    pub(crate) store: Store,
    pub(crate) blob_names: BlobNames,
    pub(crate) settings: Settings,
}

impl StoredFiles {
    pub(crate) async fn largest_jobs(
        &self,
        user: Option<String>,
        job: Option<JobId>,
        limit: usize,
    ) -> Result<Vec<JobDiskUse>> {
        let reading = self.journal.call(move |db| {
            let describe = |JobBytes { id, inputs, results, exclusive }| {
                let record = jobs::find(db, id)?;
                let has_ended = record.has_ended();
                let (name, user) = (record.name, record.submitter.user);
                Ok(JobDiskUse {
                    id,
                    name,
                    user,
                    has_ended,
                    input_bytes: inputs,
                    result_bytes: results,
                    exclusive_bytes: exclusive,
                })
            };
            disk_use::largest_jobs(db, user.as_deref(), job, limit)?.into_iter().map(describe).collect()
        });
        reading.await
    }

    pub(crate) async fn largest_files(
        &self,
        user: Option<String>,
        job: Option<JobId>,
        limit: usize,
    ) -> Result<Vec<StoredFile>> {
        let of_user = user.clone();
        let blobs =
            self.journal.call(move |db| disk_use::largest_blobs(db, of_user.as_deref(), job, limit)).await?;
        let mut names = self.names(blobs.iter().map(|blob| blob.digest).collect(), user, job).await?;
        let files = blobs.into_iter().map(|blob| StoredFile {
            digest: blob.digest,
            size: blob.size,
            name: names.remove(&blob.digest).unwrap_or_default(),
        });
        Ok(files.collect())
    }

    pub(crate) async fn by_user(&self, user: Option<String>) -> Result<Vec<UserDiskUse>> {
        let stored = self.journal.call(move |db| disk_use::by_user(db, user.as_deref())).await?;
        let config = self.settings.current();
        let describe = |(user, bytes): (String, u64)| {
            let quota_bytes = config.quotas.of_user(&user).stored.map(|most| most.0);
            UserDiskUse { user, bytes, quota_bytes }
        };
        let mut users = Vec::from_iter(stored.into_iter().map(describe));
        users.sort_by_key(|user| std::cmp::Reverse(user.bytes));
        Ok(users)
    }

    /// Names the blobs that jobs or published data hold, and the copies that tasks have lately read here.
    pub(crate) async fn names(
        &self,
        digests: BTreeSet<Digest>,
        user: Option<String>,
        job: Option<JobId>,
    ) -> Result<BTreeMap<Digest, FileName>> {
        let of_user = user.clone();
        let finding = self.journal.call(move |db| {
            let with_holder =
                |digest| Ok((digest, disk_use::holder_of(db, digest, of_user.as_deref(), job)?));
            digests.into_iter().map(with_holder).collect::<Result<Vec<_>>>()
        });
        let mut names = BTreeMap::new();
        let mut by_job: BTreeMap<JobId, BTreeMap<Digest, HeldAs>> = BTreeMap::new();
        let mut copies = BTreeSet::new();
        for (digest, holder) in finding.await? {
            match holder {
                Some(Holder::Job(job, held_as)) => _ = by_job.entry(job).or_default().insert(digest, held_as),
                Some(Holder::Published(root)) => {
                    names.insert(
                        digest,
                        FileName { file: Some(format!("published data {root}")), ..FileName::default() },
                    );
                }
                None => _ = copies.insert(digest),
            }
        }
        for (job, held) in by_job {
            // A job that has just been removed, or whose description is damaged, still has its blobs listed.
            let unnamed = || {
                held.keys()
                    .map(|&digest| (digest, FileName { job: Some(job), ..FileName::default() }))
                    .collect()
            };
            names.extend(self.names_in_job(job, held.clone()).await.unwrap_or_else(|_| unnamed()));
        }
        let blob_names = self.blob_names.clone();
        for found in blocking(move || Ok(blob_names.find(copies, user.as_deref()))).await? {
            names.insert(
                found.digest,
                FileName {
                    job: Some(found.job.job),
                    job_name: None,
                    task: found.task,
                    file: Some(found.file),
                },
            );
        }
        Ok(names)
    }

    async fn names_in_job(
        &self,
        id: JobId,
        held: BTreeMap<Digest, HeldAs>,
    ) -> Result<Vec<(Digest, FileName)>> {
        let task_of_result =
            |held_as: &HeldAs| if let HeldAs::ResultOf(task) = *held_as { Some(task) } else { None };
        let tasks: RangeSet = held.values().filter_map(task_of_result).collect();
        let has_inputs = held.values().any(|&held_as| held_as == HeldAs::Input);
        let reading = self.journal.call(move |db| {
            let record = jobs::find(db, id)?;
            let batches = batches::with_any_of(
                db,
                &record,
                &if has_inputs { record.all_tasks() } else { tasks.clone() },
            )?;
            let results = tasks.iter().filter_map(|task| results::find(db, id, task).ok().flatten());
            Ok((record.name, batches, Vec::from_iter(results)))
        });
        let (job_name, batches, results) = reading.await?;
        let Self { store, blob_names, .. } = self.clone();
        blocking(move || {
            let jobs = CheckedBatches::decode(&store, batches.iter().map(|(_, batch)| batch), false)?.jobs;
            let mut all_files = Vec::new();
            for job in jobs.iter().filter(|_| has_inputs) {
                let software = &options_of(job.plan()).software;
                for (path, input) in job.inputs() {
                    let is_software =
                        software.bundles.contains(path) || software.image.as_ref() == Some(path);
                    all_files.extend(if is_software {
                        Some(Files::Software(input.clone()))
                    } else {
                        Files::of_input(path, input)
                    });
                }
            }
            all_files.dedup();
            for result in results {
                let index = batches.partition_point(|(first, _)| *first <= result.run.task).saturating_sub(1);
                let outputs = jobs[index].plan().outputs(result.run.task - batches[index].0 + 1);
                all_files.extend(Files::of_result(&result.run.report, &outputs));
            }
            let paths = all_files.iter().flat_map(|files| blob_names.names_in(files));
            let mut paths = BTreeMap::from_iter(
                paths.map(|(blob, path)| (blob.digest, path)).filter(|(digest, _)| held.contains_key(digest)),
            );
            let name = |(digest, held_as)| {
                let (task, file) = match held_as {
                    HeldAs::Input => (None, paths.remove(&digest)),
                    HeldAs::ResultOf(task) => (Some(task), paths.remove(&digest)),
                    HeldAs::CheckpointOf(task) => (Some(task), Some("its checkpoint".into())),
                };
                (digest, FileName { job: Some(id), job_name: job_name.clone(), task, file })
            };
            Ok(held.into_iter().map(name).collect())
        })
        .await
    }
}
