//! Following a job until it ends.

use std::fmt::Display;

use troc_model::JobId;

use super::api::{JobStatus, Order, ResultsPage, ResultsQuery};
use super::{Client, Error, Result};

impl Client {
    /// Waits until a job has ended, and gives its last status. Until then, `on_status` is given the job's
    /// status about four times a second, and can end the wait with an error.
    pub fn wait_for_end<E: From<Error>>(
        &self,
        job: impl Display,
        mut on_status: impl FnMut(&JobStatus) -> Result<(), E>,
    ) -> Result<JobStatus, E> {
        let mut status = self.job(job)?;
        while !status.state.has_ended() {
            on_status(&status)?;
            status = self.job_after_waiting(status.id)?;
        }
        Ok(status)
    }

    /// Reads a job's results page by page, starting with the page that `query` asks for.
    pub fn result_pages(&self, job: JobId, query: ResultsQuery) -> ResultPages<'_> {
        ResultPages { client: self, job, query }
    }
}

/// A position in a job's results.
pub struct ResultPages<'a> {
    client: &'a Client,
    job: JobId,
    query: ResultsQuery,
}

impl ResultPages<'_> {
    /// Gets the results that follow those of the previous page. There are no more to come once a page's job
    /// has ended and its `more` is false.
    pub fn next_page(&mut self) -> Result<ResultsPage> {
        let page = self.client.results(self.job, self.query)?;
        if let Some(last) = page.results.last() {
            self.query.after = match self.query.order {
                Order::Ended => last.seq,
                Order::Task => last.task,
            };
        }
        Ok(page)
    }
}
