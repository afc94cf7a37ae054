//! What an owner tells the pools of its site.

use std::time::Duration;

use super::Owner;
use super::backlog::{Backlog, State};
use crate::context::Context;
use crate::pool::{Load, Work};

impl Backlog {
    /// A job that limits itself is not delayed for want of nodes.
    pub(super) fn count_finished(&self, ran: Duration, cx: &mut Context) {
        if self.spec().max_running.is_none() {
            cx.served.finished += 1;
            cx.served.delay_seconds += (cx.now - self.arrived).saturating_sub(ran).as_secs_f64();
        }
    }
}

impl Owner {
    pub(crate) fn load(&self, cx: &Context) -> Load {
        let mut load = Load { served: cx.served, ..Load::default() };
        for backlog in self.jobs.values() {
            let (age, mean, mut queued) = (cx.now - backlog.arrived, backlog.times.mean(), 0);
            for (_, run) in backlog.runs.iter().filter(|(id, run)| !id.is_prefetch() && !run.is_storing()) {
                let done = run.progress(cx.now);
                // A task that has no usual time, or is past it, is taken to be halfway.
                let left = mean.and_then(|mean| mean.checked_sub(done)).unwrap_or(done);
                load.suppliers.entry(run.supplier.node).or_default().add(Work::of(done, left));
                queued += u64::from(matches!(run.state, State::Ready(_)));
            }
            let unassigned = backlog.pending.len() + backlog.particular.len() as u64;
            let room =
                backlog.spec().max_running.map_or(u64::MAX, |most| most.saturating_sub(backlog.active));
            let (tasks, waiting) =
                (unassigned.min(room) + queued, load.waiting.entry(backlog.needs().cpus).or_default());
            waiting.tasks += tasks;
            waiting.waited_seconds += tasks as f64 * age.as_secs_f64();
            // Until a task has finished, each is taken to last as long as the job has so far.
            waiting.work_seconds += tasks as f64 * mean.unwrap_or(age).as_secs_f64();
        }
        load
    }
}
