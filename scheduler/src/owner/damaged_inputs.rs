//! What a job does while the owner's own copy of an input or a checkpoint is damaged.

use std::collections::BTreeSet;

use troc_model::{JobId, TaskNumber, Text};

use super::Owner;
use super::backlog::{History, InputHealth};
use crate::context::Context;

impl Owner {
    pub(crate) fn on_mending_began(&mut self, job: JobId, cx: &mut Context) {
        self.change_job(job, cx, |change| change.backlog.set_input_health(InputHealth::BeingMended));
    }

    pub(crate) fn on_mending_ended(&mut self, job: JobId, lost: BTreeSet<Text>, cx: &mut Context) {
        self.change_job(job, cx, |change| change.backlog.set_input_health(InputHealth::Settled { lost }));
        self.offer_work(cx);
    }

    pub(crate) fn on_checkpoint_lost(&mut self, job: JobId, task: TaskNumber, cx: &mut Context) {
        self.change_job(job, cx, |change| {
            if change.backlog.tasks().checkpoint(task).is_some() {
                change.backlog.tasks_mut().change_history(task, History::forget_checkpoint);
            }
        });
    }
}
