//! One method of the client for each route of the API.

mod batches;
mod data;
mod jobs;
mod node;
mod site;
mod steering;

use super::api::Limit;
use super::{Error, Result};

/// Joins the pages of a list. `page_after` is given the last item so far, and asks for the largest page.
fn all_pages<T>(page_after: impl Fn(Option<&T>) -> Result<Vec<T>>) -> Result<Vec<T>> {
    let mut all = Vec::new();
    loop {
        let page = page_after(all.last())?;
        let is_last_page = page.len() < Limit::MOST as usize;
        all.extend(page);
        if is_last_page {
            return Ok(all);
        }
    }
}

/// Explains that a route was not found, which was added after the first release.
fn of_newer_node<T>(answer: Result<T>) -> Result<T> {
    answer.map_err(|error| match error {
        Error::NotFound(reason) => Error::NotFound(format!(
            "{reason}; if the job's node runs an older troc, restart it with this one"
        )),
        other => other,
    })
}
