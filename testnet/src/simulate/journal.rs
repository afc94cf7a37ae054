//! A node's writes. Each takes time, and a crash may come before it is durable or just after.

use anyhow::{Result, ensure};
use troc_model::{Checkpoint, JobId};
use troc_scheduler::{Account, Event, Favours, RunId, Verdict};

use super::jobs::Order;
use super::node::index_of;
use super::world::{Local, MOMENT, World};

pub(super) enum Write {
    Job(Order),
    Cancellation(JobId),
    Result(Box<Verdict>),
    Checkpoint(RunId, Checkpoint),
    Accounts(Vec<Account>),
}

impl World<'_> {
    pub(super) fn write(&mut self, index: usize, write: Write) {
        self.nodes[index].memory.writes.push_back(write);
        self.after(MOMENT, index, Local::Commit);
    }

    pub(super) fn commit(&mut self, index: usize) -> Result<()> {
        if !self.may_crash_at_write(index)?
            && let Some(write) = self.nodes[index].memory.writes.pop_front()
        {
            self.make_durable(index, write)?;
            self.may_crash_at_write(index)?;
        }
        Ok(())
    }

    /// A node that stops in order finishes its writes.
    pub(super) fn flush_journal(&mut self, index: usize) -> Result<()> {
        let writes = std::mem::take(&mut self.nodes[index].memory.writes);
        writes.into_iter().try_for_each(|write| self.make_durable(index, write))
    }

    pub(super) fn read_journal(&mut self, index: usize) -> Result<()> {
        let accounts = self.nodes[index].accounts.iter();
        let accounts = accounts.map(|(&(node, site), &favours)| Account { node, site, favours }).collect();
        self.tell(index, Event::Recorded(accounts))?;
        self.nodes[index].unfinished.clone().into_iter().try_for_each(|job| self.open(index, job, true))
    }

    fn make_durable(&mut self, index: usize, write: Write) -> Result<()> {
        match write {
            Write::Job(order) => {
                let job = self.add_job(order)?;
                self.after(MOMENT, index, Local::Open(job));
            }
            Write::Cancellation(job) => {
                self.end_job(job);
                self.after(MOMENT, index, Local::Tell(Event::Canceled(job)));
            }
            Write::Result(verdict) => self.add_result(index, &verdict)?,
            Write::Checkpoint(run, checkpoint) => {
                self.summary.checkpoints += 1;
                self.jobs
                    .entry(run.job)
                    .and_modify(|job| _ = job.checkpoints.insert(run.task, checkpoint.clone()));
                self.after(MOMENT, index, Local::Tell(Event::Kept(run, Some(checkpoint))));
            }
            Write::Accounts(accounts) => {
                for Account { node, site, favours } in accounts {
                    let old = self.nodes[index].accounts.entry((node, site)).or_default();
                    *old = Favours {
                        received: old.received.max(favours.received),
                        repaid: old.repaid.max(favours.repaid),
                        supplied: old.supplied.max(favours.supplied),
                    };
                }
            }
        }
        Ok(())
    }

    pub(super) fn store(&mut self, index: usize, verdict: Box<Verdict>) -> Result<()> {
        let (job, task, node) = (verdict.run.job, verdict.run.task, &mut self.nodes[index]);
        let is_first = !self.jobs[&job].done.contains(task) && node.memory.storing.insert((job, task));
        ensure!(is_first, "task {task} of job {job} has two accepted results");
        let bytes: u64 = verdict.report.blobs().map(|blob| blob.size).sum();
        if bytes == 0 || verdict.supplier == node.peer.node {
            self.write(index, Write::Result(verdict));
        } else {
            let rate = node.rate().min(self.nodes[index_of(verdict.supplier)].rate());
            self.after(rate.time_for(bytes), index, Local::Fetch(verdict));
        }
        Ok(())
    }

    /// A result's files arrive only if their supplier has kept them until now.
    pub(super) fn fetch_result(&mut self, index: usize, verdict: Box<Verdict>) -> Result<()> {
        let (run, supplier) = (verdict.run, index_of(verdict.supplier));
        let is_kept = self.nodes[supplier].memory.runs.contains_key(&(self.nodes[index].peer.node, run));
        if is_kept && self.connects(index, supplier) {
            self.write(index, Write::Result(verdict));
            return Ok(());
        }
        self.nodes[index].memory.storing.remove(&(run.job, run.task));
        self.tell(index, Event::NotStored(run, "its result could not be fetched".into()))
    }

    /// The result and its favours are one transaction.
    fn add_result(&mut self, index: usize, verdict: &Verdict) -> Result<()> {
        let (run, node) = (verdict.run, &mut self.nodes[index]);
        let job = self.jobs.get_mut(&run.job).expect("a result is of a submitted job");
        self.audit.on_result(node.peer, verdict, job.kind.verify.0)?;
        node.memory.storing.remove(&(run.job, run.task));
        job.done.insert(run.task);
        job.failed += u64::from(!verdict.report.outcome.is_success());
        self.summary.on_result(verdict);
        let credit = |&(site, worth): &(_, u64)| {
            let favours = node.accounts.entry((node.peer.node, site)).or_default();
            favours.received += worth;
            Account { node: node.peer.node, site, favours: *favours }
        };
        let accounts: Vec<Account> = verdict.favours.iter().map(credit).collect();
        if job.done.len() == u64::from(job.kind.tasks.0) {
            self.end_job(run.job);
        }
        if !accounts.is_empty() {
            self.after(MOMENT, index, Local::Tell(Event::Recorded(accounts)));
        }
        self.after(MOMENT, index, Local::Tell(Event::Stored(run)));
        Ok(())
    }
}
