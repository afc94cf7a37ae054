//! Before a run can start: on what terms this node takes it, if at all, and fetching its inputs.

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use troc_cache::Pins;
use troc_model::internal::Task;
use troc_model::{Content, Input};
use troc_runner::{Mode, Terms, Trust};
use troc_scheduler::internal::{Event, Peer, RunId};

use super::RunContext;
use crate::blocking::blocking;
use crate::services::share_ids;

pub(super) fn terms(task: &Task, trust: Trust) -> Terms {
    let [memory, disk] = [task.needs.memory, task.needs.disk].map(|bytes| (bytes > 0).then_some(bytes));
    Terms { trust, network: task.network, uses: task.uses.clone(), memory, disk, time: task.time }
}

impl RunContext {
    /// An owner holds its job's inputs anyway, and tiny files come with the task.
    fn must_fetch(&self, owner: Peer, task: &Task) -> bool {
        let is_inline = |input: &Input| matches!(input, Input::File { content: Content::Inline(_), .. });
        owner.node != self.own_id && !task.shipped().all(is_inline)
    }

    fn objection(&self, terms: &Terms) -> Option<&'static str> {
        let sandbox = &self.settings.current().sandbox;
        if terms.trust == Trust::Guest && self.runner.weakness().is_some() {
            Some("it takes no guests, as it has no full sandbox; `troc doctor` there says why")
        } else if terms.network && !sandbox.network && sandbox.mode == Mode::Full {
            Some("it does not allow --network; `troc config set sandbox.network true` there does")
        } else {
            None
        }
    }

    /// Whether [`stage`](Self::stage) has nothing to do.
    pub(super) fn is_staged_at_once(&self, owner: Peer, task: &Task, terms: &Terms) -> bool {
        !self.must_fetch(owner, task) && terms.uses.is_empty() && self.objection(terms).is_none()
    }

    pub(super) async fn stage(
        self: &Arc<Self>,
        owner: Peer,
        run: RunId,
        task: &Task,
        terms: &Terms,
    ) -> Result<Option<Pins>> {
        let mut objection = self.objection(terms).map(String::from);
        if objection.is_none() && !terms.uses.is_empty() {
            let (context, Terms { uses, trust, .. }) = (self.clone(), terms.clone());
            let lacking = blocking(move || {
                Ok(uses.into_iter().find(|path| !context.runner.offers(path.as_path(), trust)))
            });
            objection = lacking
                .await?
                .map(|path| format!("it lacks {path}, or does not list that in sandbox.expose"));
        }
        if let Some(reason) = objection {
            self.scheduler.tell(Event::RunDeclined(owner.node, run, reason)).await;
            bail!("it was declined");
        }
        let mut pins = None;
        if self.must_fetch(owner, task) {
            let (context, &Terms { trust, network, .. }) = (self.clone(), terms);
            tokio::task::spawn_blocking(move || context.runner.warm(trust, network));
            let inputs = task.shipped().cloned().collect();
            let from = task.checkpoint.as_ref().and_then(|terms| terms.from.as_ref());
            let share = from.map_or_else(
                || share_ids::of_inputs(run.job),
                |from| share_ids::of_resumption(run.job, run.task, from),
            );
            let staged = self.transfers.stage(inputs, owner.node, owner.site, share).await;
            pins = Some(staged.context("cannot stage its inputs")?);
        }
        self.scheduler.tell(Event::RunStaged(owner.node, run)).await;
        Ok(pins)
    }
}
