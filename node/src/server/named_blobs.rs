//! The blobs that a request names, and whether its user may name them.

use std::collections::BTreeSet;

use anyhow::Result;
use troc_cache::Restorer;
use troc_client::internal::api::{Batch, Submission};
use troc_model::internal::Description;
use troc_model::{BlobRef, Input, Text};

use super::{ConnectionState, Services};
use crate::blocking::blocking;
use crate::services::data::not_uploaded;
use crate::services::jobs::RepeatedInputs;

#[derive(Default)]
pub(super) struct NamedBlobs {
    /// The blobs of files and long lists, and the listings of folders.
    named_directly: BTreeSet<BlobRef>,
    folders: Vec<Input>,
}

impl NamedBlobs {
    pub(super) fn of_input(input: &Input) -> Self {
        let mut named = Self::default();
        named.add_input(input);
        named
    }

    pub(super) fn of_submission(submission: &Submission) -> Self {
        let mut named = Self::of_batches(&submission.later_steps);
        named.add_batch(&submission.spec, &submission.inputs);
        named
    }

    pub(super) fn of_batches(batches: &[Batch]) -> Self {
        Self::of_addition(batches, &RepeatedInputs::default())
    }

    /// The blobs of batches for an open job, apart from those of the inputs that the job has already.
    pub(super) fn of_addition(batches: &[Batch], repeated: &RepeatedInputs) -> Self {
        let mut named = Self::default();
        for batch in batches {
            named.add_batch(&batch.spec, batch.inputs.iter().filter(|(_, input)| !repeated.contains(input)));
        }
        named
    }

    fn add_batch<'a>(
        &mut self,
        description: &Description,
        inputs: impl IntoIterator<Item = &'a (Text, Input)>,
    ) {
        self.named_directly.extend(description.options.lists.iter().map(|list| list.blob));
        inputs.into_iter().for_each(|(_, input)| self.add_input(input));
    }

    fn add_input(&mut self, input: &Input) {
        self.named_directly.extend(input.content().blob());
        self.folders.extend(matches!(input, Input::Folder { .. }).then(|| input.clone()));
    }

    /// All the blobs, with those in folders. A folder whose listing cannot be read adds none.
    pub(super) async fn list(self, services: &Services) -> Result<BTreeSet<BlobRef>> {
        let Self { mut named_directly, folders } = self;
        if folders.is_empty() {
            return Ok(named_directly);
        }
        let store = services.cache.store().clone();
        blocking(move || {
            named_directly
                .extend(folders.iter().flat_map(|folder| Restorer::new(&store).blobs(folder)).flatten());
            Ok(named_directly)
        })
        .await
    }

    /// Lists the blobs, and refuses any that `user` has neither uploaded nor in a job. The cache holds the data of
    /// others too, so knowing a digest must not be enough. A user who `is_trusted` may read the whole cache anyway.
    pub(super) async fn list_checked(
        self,
        services: &Services,
        connection: &ConnectionState,
        user: &str,
        is_trusted: bool,
    ) -> Result<BTreeSet<BlobRef>> {
        if is_trusted {
            return self.list(services).await;
        }
        // A folder's listing is checked before it is read.
        check(&self.named_directly, services, connection, user).await?;
        let all = self.list(services).await?;
        check(&all, services, connection, user).await?;
        Ok(all)
    }
}

pub(super) fn is_uploaded(
    blob: BlobRef,
    services: &Services,
    connection: &ConnectionState,
    user: &str,
) -> bool {
    connection.has_uploaded(blob) || services.uploads.contains(user, blob)
}

async fn check(
    blobs: &BTreeSet<BlobRef>,
    services: &Services,
    connection: &ConnectionState,
    user: &str,
) -> Result<()> {
    let others =
        Vec::from_iter(blobs.iter().copied().filter(|&blob| !is_uploaded(blob, services, connection, user)));
    if others.is_empty() {
        return Ok(());
    }
    services
        .job_queries
        .find_foreign_blob(user.into(), others)
        .await?
        .map_or(Ok(()), |blob| Err(not_uploaded(blob)))
}
