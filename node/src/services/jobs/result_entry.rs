//! All that one result adds to the journal, in one transaction.

use std::sync::Arc;

use anyhow::Result;
use rusqlite::Connection;
use troc_model::internal::options_of;
use troc_model::{BlobRef, NodeId, SiteId};
use troc_scheduler::internal::{Account, Verdict};

use super::job_context::JobContext;
use super::withdrawals::WrittenRetractions;
use crate::journal::made::{self, Made};
use crate::journal::results::{self, AcceptedRun};
use crate::journal::reuse::{self, Assurance};
use crate::journal::task_sets::LeftOut;
use crate::journal::{accounts, checkpoints, usage};

pub(super) struct ResultEntry {
    pub(super) verdict: Arc<Verdict>,
    pub(super) job: Arc<JobContext>,
    /// How many withdrawals the job had when the scheduler accepted the result.
    pub(super) withdrawals_before: usize,
    pub(super) run: AcceptedRun,
    pub(super) blobs: Vec<BlobRef>,
    pub(super) made: Option<Made>,
    /// Whether the scheduler knows that the outputs differ from those of the task's last result.
    pub(super) may_change_outputs: bool,
    pub(super) own_site: SiteId,
    pub(super) own_id: NodeId,
    /// The names of sites that the journal lacks.
    pub(super) site_names: Vec<(SiteId, String)>,
}

pub(super) enum Written {
    Recorded {
        held: Vec<BlobRef>,
        accounts: Vec<Account>,
        /// The blobs of the task's checkpoint, which the result makes needless.
        released: Vec<BlobRef>,
    },
    /// The task has a result already, or its job has ended.
    Needless,
    /// The task has been canceled or is to run again.
    Withdrawn,
    /// Nothing is written, as what was computed from the task's earlier outputs must first be taken back.
    OutputsDiffer(Box<ResultEntry>),
}

impl ResultEntry {
    pub(super) fn write(self, db: &Connection) -> Result<(WrittenRetractions, Written)> {
        accounts::name_sites(db, &self.site_names)?;
        Ok((self.job.withdrawals.write_retractions(db, self.verdict.job)?, self.write_result(db)?))
    }

    fn write_result(self, db: &Connection) -> Result<Written> {
        let (id, task) = (self.verdict.job, self.run.task);
        if self.job.closed.is_cancelled() || self.job.withdrawals.has_since(self.withdrawals_before, task) {
            return Ok(Written::Withdrawn);
        }
        if let Some(made) = self.made.as_ref().filter(|_| !self.may_change_outputs)
            && made::differs(db, id, task, made)?
        {
            return Ok(Written::OutputsDiffer(Box::new(self)));
        }
        let Self { verdict, run, blobs, made, own_site, own_id, .. } = self;
        if !results::insert(db, id, run, &blobs)? {
            let is_canceled = LeftOut::Canceled.until(db, id, task)?.is_some();
            return Ok(if is_canceled { Written::Withdrawn } else { Written::Needless });
        }
        if let Some(made) = made {
            made::replace(db, id, task, &made)?;
        }
        let Verdict { batch, report, favours, .. } = &*verdict;
        let spec = batch.plan().spec();
        if let Some(origin) = &verdict.origin {
            reuse::mark_copy(db, id, task, origin.job, origin.result)?;
        } else if let Some(used) = report.usage {
            let first = if options_of(batch.plan()).step.is_some() { batch.first } else { 1 };
            usage::add(db, id, first, used, report.elapsed_ms, verdict.limits)?;
        }
        if let Some(key) = verdict.reuse_key {
            reuse::offer(db, id, task, key, &Assurance::of_result(spec, verdict.is_from_own_site))?;
        }
        let released =
            if spec.checkpoint.is_some() { checkpoints::remove(db, id, task)? } else { Vec::new() };
        let accounts = accounts::add_received(db, own_site, own_id, favours)?;
        Ok(Written::Recorded { held: blobs, accounts, released })
    }
}
