//! What a job does while the owner's own copy of an input or a checkpoint is damaged.

use std::collections::BTreeSet;

use troc_model::{JobId, TaskNumber, Text};

use super::Owner;
use super::backlog::History;
use super::job::InputHealth;
use crate::context::Context;

impl Owner {
    pub(crate) fn on_mending_began(&mut self, job: JobId) {
        self.set_input_health(job, InputHealth::BeingMended);
    }

    pub(crate) fn on_mending_ended(&mut self, job: JobId, lost: BTreeSet<Text>, cx: &mut Context) {
        self.set_input_health(job, InputHealth::Settled { lost });
        self.offer_work(cx);
    }

    fn set_input_health(&mut self, id: JobId, health: InputHealth) {
        self.jobs.entry(id).and_modify(|job| job.input_health = health);
        self.update_bounds(id);
    }

    pub(crate) fn on_checkpoint_lost(&mut self, id: JobId, task: TaskNumber, cx: &mut Context) {
        self.jobs.entry(id).and_modify(|job| job.forget_checkpoint(task));
        for backlog in self.backlogs_of(id) {
            self.change_backlog(backlog, cx, |change| {
                if change.backlog.tasks().checkpoint(task).is_some() {
                    change.backlog.tasks_mut().change_history(task, History::forget_checkpoint);
                }
            });
        }
    }
}
