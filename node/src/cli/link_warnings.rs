//! Telling the user of links that lead nowhere once they have travelled.

use anyhow::Result;
use troc_cache::internal::Links;
use troc_client::internal::{LinkFault, LooseLink, printable};

use super::print::{count, note};
use crate::failure::refuse;

const MAX_LINKS_NAMED: usize = 3;

/// What the option `--follow-links` means.
pub(super) fn links_option(follow_links: bool) -> Links {
    if follow_links { Links::Follow } else { Links::Keep }
}

/// Warns of the links in a folder to be shipped that would be of no use elsewhere. With `--follow-links`, a
/// link that cannot be followed is an error.
pub(super) fn check_shipped(links: &[LooseLink], option: Links) -> Result<()> {
    let problem = |link: &LooseLink| match link.fault {
        LinkFault::TargetStaysBehind => "which is not shipped with it; --follow-links ships targets",
        LinkFault::Broken => "which does not exist, or is a loop of links",
        LinkFault::HoldsItself => "a folder that holds the link itself",
    };
    if let (Links::Follow, Some(link)) = (option, links.first()) {
        refuse!("--follow-links: {}, {}", describe(link), problem(link));
    }
    warn(links, problem);
    Ok(())
}

/// Warns of links among a job's outputs whose targets did not come back.
pub(super) fn warn_of_returned(links: &[LooseLink]) {
    warn(links, |link| match link.target.is_absolute() {
        true => "which is not on this machine; have the task make a relative link, or a copy",
        false => "which was not brought back; name that with -o too, or have the task make a copy",
    });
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
