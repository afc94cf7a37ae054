//! Telling the user of links that lead nowhere once they have travelled.

use anyhow::Result;
use troc_cache::internal::Links;
use troc_client::internal::{LinkFault, LooseLink, PreparedJob, loose_input_links, printable};

use super::print::{count, note};
use crate::failure::refuse;

const MAX_LINKS_NAMED: usize = 3;

/// Warns of the links in a job's input folders that would be of no use to its tasks. With `--follow-links`, a
/// link that cannot be followed is an error.
pub(super) fn check_inputs(job: &PreparedJob) -> Result<()> {
    let links = loose_input_links(job);
    let problem = |link: &LooseLink| match link.fault {
        LinkFault::TargetStaysBehind => {
            "which is not shipped, so tasks cannot read it; --follow-links ships targets"
        }
        LinkFault::Broken => "which does not exist, or is a loop of links",
        LinkFault::HoldsItself => "a folder that holds the link itself",
    };
    if let (Links::Follow, Some(link)) = (job.links(), links.first()) {
        refuse!("--follow-links: {}, {}", describe(link), problem(link));
    }
    warn(&links, problem);
    Ok(())
}

/// Warns of links among a job's outputs whose targets did not come back.
pub(super) fn warn_of_returned(links: &[LooseLink]) {
    warn(links, |_| "which was not brought back; name that with -o too, or have the task make a copy");
}

fn warn(links: &[LooseLink], problem: impl Fn(&LooseLink) -> &'static str) {
    for link in links.iter().take(MAX_LINKS_NAMED) {
        note!("warning: {}, {}", describe(link), problem(link));
    }
    if links.len() > MAX_LINKS_NAMED {
        note!(
            "warning: the target is missing for {} too",
            count((links.len() - MAX_LINKS_NAMED) as u64, "more link")
        );
    }
}

fn describe(link: &LooseLink) -> String {
    printable(format_args!("the link {} leads to {}", link.path.display(), link.target.display()))
}
