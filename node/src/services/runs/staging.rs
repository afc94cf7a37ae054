//! Bringing what a task needs onto this node: fetching its blobs, and unpacking its software and large folders.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use anyhow::{Context, Result};
use troc_cache::internal::{Packed, Packing, Unpacked, has_intact, is_lost_blob, reserve_on_disk};
use troc_cache::{Hold, Pins, Refusal, Restorer};
use troc_model::internal::{HeldInput, Task, is_worth_unpacking};
use troc_model::{BlobRef, Content, Digest, Input, JobId, NodeId, Scope, Text};
use troc_runner::internal::{mountable_folders, owner_of_shared_files};
use troc_scheduler::internal::{Peer, RunId};
use troc_transfer::FetchError;
use troc_transfer::internal::{Supply, SupplyError, stage_and_pin};

use super::causes::lacked_source;
use super::{RunContext, folder};
use crate::blocking::blocking;
use crate::services::disk_shortage::DiskShortage;
use crate::services::share_ids;

/// Staging starts over if an unpacked tree is evicted or found damaged on the way, up to this many rounds in
/// all.
const MAX_ROUNDS: usize = 3;

/// What a tree is for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    Image,
    Software,
    /// The task's input with this index.
    Input(usize),
}

/// The unpacked trees that a run uses. Only the run's pins keep them in the cache.
#[derive(Clone, Default)]
pub(super) struct Trees(Arc<Vec<(Purpose, Unpacked)>>);

impl Trees {
    /// The roots of the trees with a purpose, in the task's order.
    pub(super) fn roots(&self, purpose: Purpose) -> impl Iterator<Item = Text> {
        self.0
            .iter()
            .filter(move |(other, _)| *other == purpose)
            .map(|(_, tree)| tree.root().as_path().into())
    }

    pub(super) fn all_roots(&self) -> Vec<Text> {
        self.0.iter().map(|(_, tree)| tree.root().as_path().into()).collect()
    }

    pub(super) fn are_known_intact(&self, job: JobId) -> bool {
        self.0.iter().all(|(_, tree)| tree.is_known_intact(job))
    }

    /// Fails if a tree is damaged. This blocks.
    pub(super) fn check(&self, job: JobId) -> std::io::Result<()> {
        self.0.iter().try_for_each(|(_, tree)| tree.check(job))
    }
}

/// What keeps a run's inputs in the cache.
pub(super) struct Claims {
    _pins: Pins,
    /// The temporaries that were on this node already.
    _holds: Vec<Hold>,
}

/// Says that the temporaries with this key could not be had.
#[derive(Debug)]
pub(super) struct LostTemporaries(pub(super) Digest);

impl fmt::Display for LostTemporaries {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a temporary that it reads is lost")
    }
}

/// One run's staging.
pub(super) struct Staging {
    pub(super) context: Arc<RunContext>,
    pub(super) task: Arc<Task>,
    pub(super) owner: Peer,
    pub(super) id: RunId,
}

impl Staging {
    /// Gives the task's trees, and what keeps those and its blobs in the cache.
    pub(super) async fn run(self) -> Result<(Claims, Trees)> {
        let holds = self.hold_own_temporaries().await?;
        let software = self.software()?;
        let folders = self.large_folders().await?;
        let (pins, trees) = match self.stage(&[&software[..], &folders].concat()).await {
            // A folder need not be unpacked, and its blobs alone may fit.
            Err(error) if !folders.is_empty() && lacks_room(&error) => self.stage(&software).await,
            staged => staged,
        }?;
        Ok((Claims { _pins: pins, _holds: holds }, trees))
    }

    async fn hold_own_temporaries(&self) -> Result<Vec<Hold>> {
        let RunContext { own_id, temporaries, store, .. } = &*self.context;
        let here = self.task.held_inputs.iter().filter(|held| held.holding.node == *own_id);
        let mut holds = Vec::new();
        for key in BTreeSet::from_iter(here.map(|held| held.holding.key)) {
            let hold = temporaries.hold(key).context(LostTemporaries(key))?;
            for &blob in hold.blobs() {
                has_intact(store, blob).await?.then_some(()).context(LostTemporaries(key))?;
            }
            holds.push(hold);
        }
        // A key grants only the blobs that it was made for.
        let granted: BTreeSet<BlobRef> = holds.iter().flat_map(Hold::blobs).copied().collect();
        for held in self.task.held_inputs.iter().filter(|held| held.holding.node == *own_id) {
            let (_, input) =
                self.task.inputs.get(held.index).context("it names a temporary that is no input")?;
            let is_granted = |blob: &BlobRef| granted.contains(blob);
            let is_whole = input.content().blob().is_some_and(|root| is_granted(&root))
                && Restorer::new(store).blobs(input)?.iter().all(is_granted);
            is_whole.then_some(()).context(LostTemporaries(held.holding.key))?;
        }
        Ok(holds)
    }

    /// The image and the bundles to unpack. There are none without the full sandbox: such a node takes
    /// software only from its own user, whose task uses the original files.
    fn software(&self) -> Result<Vec<(Purpose, Packed)>> {
        let software = &self.task.software;
        if software.is_empty() || self.context.runner.weakness().is_some() {
            return Ok(Vec::new());
        }
        let image = software.image.iter().map(|input| (Purpose::Image, input));
        let all = image.chain(software.bundles.iter().map(|input| (Purpose::Software, input)));
        all.map(|(purpose, input)| {
            Ok((purpose, Packed::new(input, Packing::Bundle).context("its software is no bundle")?))
        })
        .collect()
    }

    /// The input folders that are worth unpacking, and that the task can mount.
    async fn large_folders(&self) -> Result<Vec<(Purpose, Packed)>> {
        if !self.task.inputs.iter().any(|(_, input)| is_worth_unpacking(input)) {
            return Ok(Vec::new());
        }
        let (context, task) = (self.context.clone(), self.task.clone());
        blocking(move || {
            let (paths, outputs) = (folder::input_paths(&task), folder::outputs(&task));
            let mountable = mountable_folders(
                &context.runner,
                &paths,
                &task.writable_inputs,
                &outputs,
                &context.cache_folder,
            );
            // An unpacked tree would outlast a temporary.
            let held: BTreeSet<usize> = task.held_inputs.iter().map(|held| held.index).collect();
            let inputs = task.inputs.iter().enumerate().filter(|(index, (_, input))| {
                mountable[*index] && !held.contains(index) && is_worth_unpacking(input)
            });
            Ok(inputs
                .filter_map(|(index, (_, input))| {
                    Some((Purpose::Input(index), Packed::new(input, Packing::Folder)?))
                })
                .collect())
        })
        .await
    }

    async fn stage(&self, wanted: &[(Purpose, Packed)]) -> Result<(Pins, Trees)> {
        let mut rounds = 1;
        loop {
            let lacking: Vec<bool> = wanted
                .iter()
                .map(|(_, packed)| packed.find(&self.context.store, self.scope()).is_none())
                .collect();
            let pins = self.pin_and_fetch(wanted, &lacking).await.context("cannot stage its inputs")?;
            match self.unpack(wanted, &lacking).await {
                Ok(trees) => return Ok((pins, trees)),
                Err(error) if rounds < MAX_ROUNDS && error.chain().any(is_lost_blob) => rounds += 1,
                Err(error) => return Err(error),
            }
        }
    }

    /// A tree serves only the site that sent its blobs, like the blobs themselves.
    fn scope(&self) -> Scope {
        Scope::Jobs(self.owner.site)
    }

    /// Pins the trees and the blobs all at once, so that two runs cannot each hold half of their room and
    /// wait for the other's. The blobs of a tree that is here are not needed.
    async fn pin_and_fetch(&self, wanted: &[(Purpose, Packed)], lacking: &[bool]) -> Result<Pins> {
        let Self { context, task, owner, id } = self;
        let is_unpacked = |index: usize| wanted.iter().any(|(purpose, _)| *purpose == Purpose::Input(index));
        let held: BTreeSet<usize> = task.held_inputs.iter().map(|held| held.index).collect();
        let placed = task
            .placed()
            .enumerate()
            .filter(|(index, _)| !is_unpacked(*index) && !held.contains(index))
            .map(|(_, input)| input);
        let to_unpack = wanted
            .iter()
            .zip(lacking)
            .filter(|(_, is_lacking)| **is_lacking)
            .map(|((_, packed), _)| packed.input());
        let is_inline = |input: &&Input| matches!(input, Input::File { content: Content::Inline(_), .. });
        let to_fetch: Vec<Input> =
            placed.chain(to_unpack).filter(|input| !is_inline(input)).cloned().collect();
        let trees: BTreeSet<_> = wanted.iter().map(|(_, packed)| packed.entry()).collect();
        let share = match task.checkpoint.as_ref().and_then(|terms| terms.from.as_ref()) {
            Some(checkpoint) => share_ids::of_resumption(id.job, id.task, checkpoint),
            None => share_ids::of_inputs(id.job),
        };

        let mut by_holding = BTreeMap::<(NodeId, Digest), Vec<Input>>::new();
        for HeldInput { index, holding } in
            task.held_inputs.iter().filter(|held| held.holding.node != context.own_id)
        {
            by_holding
                .entry((holding.node, holding.key))
                .or_default()
                .extend(task.inputs.get(*index).map(|(_, input)| input.clone()));
        }
        let keys: Vec<Digest> = by_holding.keys().map(|&(_, key)| key).collect();
        let of_holder =
            |((node, key), inputs)| Supply { inputs, node, share: share_ids::of_temporaries(key) };
        let mut supplies: Vec<Supply> = by_holding.into_iter().map(of_holder).collect();
        // An owner holds its own job's blobs already.
        if !to_fetch.is_empty() && owner.node != context.own_id {
            supplies.push(Supply { inputs: to_fetch, node: owner.node, share });
        }
        if supplies.is_empty() {
            let reserved = reserve_on_disk(&context.store, trees).await.map_err(FetchError::from)?;
            return Ok(reserved.map_err(|lack| FetchError::Disk(lack.into()))?);
        }
        stage_and_pin(&context.transfers, supplies, trees, owner.site).await.map_err(
            |SupplyError { supply, cause }| {
                let error = anyhow::Error::from(cause);
                match supply.and_then(|index| keys.get(index)) {
                    Some(&key) if lacked_source(&error) => error.context(LostTemporaries(key)),
                    _ => error,
                }
            },
        )
    }

    async fn unpack(&self, wanted: &[(Purpose, Packed)], lacking: &[bool]) -> Result<Trees> {
        let (store, job) = (&self.context.store, self.id.job);
        let mut trees = Vec::new();
        for ((purpose, packed), &is_lacking) in wanted.iter().zip(lacking) {
            let tree = if is_lacking {
                packed.unpack(store, job, self.scope(), owner_of_shared_files()).await
            } else {
                packed.require(store, self.scope())
            };
            let what = if matches!(purpose, Purpose::Input(_)) { "an input" } else { "its software" };
            trees.push((*purpose, tree.with_context(|| format!("cannot unpack {what}"))?));
        }
        let trees = Trees(Arc::new(trees));
        if !trees.are_known_intact(job) {
            let to_check = trees.clone();
            blocking(move || Ok(to_check.check(job)?)).await?;
        }
        Ok(trees)
    }
}

/// Whether an error says that the cache or the disk could never hold all that was asked for.
fn lacks_room(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(FetchError::NoRoom(Refusal::TooLarge { .. })))
        || matches!(DiskShortage::behind(error), Some(DiskShortage::Foreseen(_)))
}
