//! One method of the client for each route of the API.

mod data;
mod jobs;
mod node;

use super::Result;
use super::api::Limit;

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
