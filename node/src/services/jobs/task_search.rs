//! Finding a job's tasks by their values and their state.

use std::sync::Arc;

use anyhow::Result;
use troc_client::internal::api::{FoundTasks, Limit, TaskFilter, TaskSearch};
use troc_model::internal::JobPlan;
use troc_model::{JobId, TaskNumber};

use super::queries::JobQueries;
use super::task_queries::TASKS_PER_PAGE;
use crate::blocking::blocking;
use crate::journal::results;

/// How many tasks one request looks at.
const MAX_TASKS_SEARCHED: usize = 1_000_000;

impl JobQueries {
    pub(crate) async fn search_tasks(
        &self,
        id: JobId,
        plan: Arc<JobPlan>,
        query: TaskSearch,
    ) -> Result<FoundTasks> {
        let limit = Limit::or(query.limit, TASKS_PER_PAGE as u32).clamp(1, TASKS_PER_PAGE);
        let text = query.search.to_lowercase();
        // One task beyond the page shows that another page follows.
        let most = if text.is_empty() { limit + 1 } else { MAX_TASKS_SEARCHED };
        let mut candidates = self.tasks_in_state(id, &plan, query.state, query.after, most).await?;
        let unsearched_after = candidates.last().copied().filter(|_| candidates.len() == most);
        // An open job may have gained tasks since its plan was read.
        candidates.retain(|&task| task <= plan.tasks());

        let searched = plan.clone();
        let searching = blocking(move || {
            let matching = candidates.into_iter().filter(|&task| mentions(&searched, task, &text));
            Ok(matching.take(limit + 1).collect::<Vec<TaskNumber>>())
        });
        let mut found = searching.await?;
        let next = if found.len() > limit { Some(found[limit - 1]) } else { unsearched_after };
        found.truncate(limit);
        Ok(FoundTasks { tasks: self.statuses(id, &plan, found).await?, next })
    }

    /// The first tasks after `after` that are in a state, or in any.
    async fn tasks_in_state(
        &self,
        id: JobId,
        plan: &JobPlan,
        state: Option<TaskFilter>,
        after: TaskNumber,
        most: usize,
    ) -> Result<Vec<TaskNumber>> {
        match state {
            None => Ok((after.saturating_add(1)..=plan.tasks()).take(most).collect()),
            Some(TaskFilter::Running) => {
                let runs = self.scheduler.ask(move |scheduler| scheduler.running(id)).await;
                let mut tasks: Vec<TaskNumber> = runs.iter().map(|(run, ..)| run.task).collect();
                tasks.retain(|&task| task > after);
                tasks.sort_unstable();
                tasks.dedup();
                tasks.truncate(most);
                Ok(tasks)
            }
            Some(ended) => {
                let succeeded = ended == TaskFilter::Succeeded;
                self.journal.call(move |db| results::tasks_with_outcome(db, id, succeeded, after, most)).await
            }
        }
    }
}

/// Whether `text`, which must be in lower case, occurs in a task's values or its step's name. For a task without
/// values, its command is searched instead of them.
fn mentions(plan: &JobPlan, task: TaskNumber, text: &str) -> bool {
    let holds_text = |words: &str| words.to_lowercase().contains(text);
    let (batch, place) = plan.locate(task);
    let values = batch.values(place);
    plan.step_of(task).is_some_and(holds_text)
        || values.iter().any(|value| holds_text(&String::from_utf8_lossy(value)))
        || values.is_empty() && holds_text(&batch.typed_command(place))
}
