//! What a site keeps about itself: who invited whom, its invitations, its removed machines and its settings.
//!
//! Every node of the site has a copy, and pairs of nodes [compare](Comparison) their copies. Copies can merge in any
//! order and any number of times. Every answer, such as who is a member, depends only on a copy's entries, so nodes
//! with the same entries agree. No entry is signed: a node takes entries only from a member of its site that is not
//! rented.
//!
//! Nothing here reads a clock or does IO, so the simulator runs this code unchanged. A key is made of parts between
//! slashes, and a value is JSON. Both are sent and stored, so a key must keep its meaning, and a value may gain only
//! optional fields.

mod invitations;
mod machines;
mod settings;
mod stand_ins;
mod table;
#[cfg(test)]
mod tests;

use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use self::invitations::{Admitted, InvitationId, IssuedInvitation, Unusable};
pub use self::machines::{Exclusion, Invitee, RemoversKnowledge, rental_ticket};
pub use self::settings::ENCRYPTION_SETTING;
use self::table::Table;
pub use self::table::{Comparison, RecordsFull};
pub(crate) use self::table::{Entries, MAX_COMPARISON_BYTES};

/// How often a node compares its records with those of one other node of its site.
pub const COMPARISON_INTERVAL: Duration = Duration::from_secs(10);

/// One node's copy of its site's records.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct SiteRecords(Table);

impl SiteRecords {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// A checksum of all entries. Two copies with the same entries have the same checksum.
    pub fn checksum(&self) -> u64 {
        self.0.checksum()
    }

    /// The message that begins a comparison.
    pub fn begin_comparison(&self) -> Comparison {
        Comparison::Checksum(self.checksum())
    }

    /// Handles a message of a comparison, and gives the answer, or `None` if the comparison is over. Entries from a
    /// rented node are ignored.
    pub fn compare(&mut self, message: Comparison, is_from_rented_node: bool) -> Option<Comparison> {
        self.0.compare(message, !is_from_rented_node)
    }

    pub(crate) fn merge(&mut self, entries: Entries) {
        self.0.merge(entries);
    }
}
