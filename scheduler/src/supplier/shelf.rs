//! The temporaries and warm processes that runs have left on this node, and how long they are kept.

use std::collections::{BTreeMap, BTreeSet};

use troc_model::internal::Instant;
use troc_model::{Digest, JobId, NodeId};

use crate::context::Context;
use crate::internal::Action;
use crate::message::Keeping;

/// What the runs of one job have left.
#[derive(Default)]
struct Kept {
    /// The keys of the temporaries.
    keys: BTreeSet<Digest>,
    has_warm_processes: bool,
    /// When the job's owner last showed that it wants them.
    wanted_at: Instant,
}

/// The temporaries and warm processes that must be kept, by owner and job.
#[derive(Default)]
pub(super) struct Shelf(BTreeMap<(NodeId, JobId), Kept>);

impl Shelf {
    pub(super) fn has_temporaries(&self) -> bool {
        self.0.values().any(|kept| !kept.keys.is_empty())
    }

    pub(super) fn has_temporaries_of(&self, owner: NodeId) -> bool {
        self.0.iter().any(|(&(node, _), kept)| node == owner && !kept.keys.is_empty())
    }

    pub(super) fn add(&mut self, owner: NodeId, job: JobId, key: Digest, now: Instant) {
        let kept = self.0.entry((owner, job)).or_default();
        kept.keys.insert(key);
        kept.wanted_at = now;
    }

    pub(super) fn add_warm_process(&mut self, owner: NodeId, job: JobId, now: Instant) {
        let kept = self.0.entry((owner, job)).or_default();
        kept.has_warm_processes = true;
        kept.wanted_at = now;
    }

    pub(super) fn free(&mut self, owner: NodeId, key: Digest, cx: &mut Context) {
        self.0.retain(|&(node, _), kept| !(node == owner && kept.keys.remove(&key) && kept.keys.is_empty()));
        cx.act(Action::FreeTemporaries(owner, key));
    }

    /// Follows an owner's demand. Its list of jobs counts only if `is_complete`.
    pub(super) fn on_demand(
        &mut self,
        owner: NodeId,
        keeping: &Keeping,
        is_complete: bool,
        cx: &mut Context,
    ) {
        for &key in &keeping.freed {
            self.free(owner, key, cx);
        }
        for (_, kept) in self.0.iter_mut().filter(|((node, _), _)| *node == owner) {
            kept.wanted_at = cx.now();
        }
        self.loosen(cx, |node, job, _| is_complete && node == owner && !keeping.jobs.contains(&job));
    }

    /// Lets go of what silent owners have here, and of everything if the disk is full.
    pub(super) fn on_tick(&mut self, is_disk_full: bool, cx: &mut Context) {
        let (now, patience) = (cx.now(), cx.settings.abandon_after.0);
        self.loosen(cx, |_, _, kept| is_disk_full || now > kept.wanted_at + patience);
    }

    pub(super) fn loosen_all_of(&mut self, owner: NodeId, cx: &mut Context) {
        self.loosen(cx, |node, _, _| node == owner);
    }

    fn loosen(&mut self, cx: &mut Context, is_due: impl Fn(NodeId, JobId, &Kept) -> bool) {
        self.0.retain(|&(owner, job), kept| {
            let is_due = is_due(owner, job, kept);
            if is_due {
                kept.keys.iter().for_each(|&key| cx.act(Action::LoosenTemporaries(key)));
                if kept.has_warm_processes {
                    cx.act(Action::EndWarmProcesses(owner, job));
                }
            }
            !is_due
        });
    }
}
