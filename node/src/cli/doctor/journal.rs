//! What `troc doctor` finds wrong with the journal.

use super::Finding;
use crate::home::Home;
use crate::journal::damage;
use crate::services::data::{storage, unclaimed};

const CHECK: &str = "journal";

/// A journal that is whole, or that does not exist yet, gives no finding.
pub(super) fn check(home: &Home) -> Option<Finding> {
    if let Some(loss) = storage::loss_of_journal(home) {
        return Some(Finding::problem(CHECK, loss, damage::REMEDY));
    }
    if home.journal().exists()
        && let Err(error) = damage::inspect(&home.journal())
    {
        return Some(Finding::problem(CHECK, format!("{error:#}"), damage::REMEDY));
    }
    Some(Finding::warning(CHECK, unclaimed::report(home)?, unclaimed::REMEDY))
}
