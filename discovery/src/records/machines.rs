//! Who invited whom, and which machines are no longer members.
//!
//! A *path* lists ids, each of which invited the next. It starts with a site's first node, and may end with another
//! site. The keys are `invited/INVITER/ID`, `removed/NODE/REMOVER` and `rentals/MANAGER/POOL`.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use troc_model::{Digest, NodeId};

use super::stand_ins::stand_ins_prefix;
use super::{Entries, RecordsFull, SiteRecords};
use crate::Rental;

/// A machine or a site that was invited.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Invitee {
    /// The id of the machine or the site.
    pub id: Digest,
    /// Whether it is a site.
    pub is_site: bool,
    /// Its name, which is empty for a machine that is known only from the certificates of others.
    pub name: String,
}

/// What the node that removes a machine knows apart from the records.
#[derive(Default)]
pub struct RemoversKnowledge {
    /// The machines and sites that a ban covers.
    pub banned: BTreeSet<Digest>,
    /// Former members of which nothing but the key is known. The removed machine may have invited them, so they are
    /// kept.
    pub unidentified: BTreeSet<Digest>,
}

#[derive(Serialize, Deserialize)]
struct Removal {
    /// The machines and sites that the removed machine had invited. Its certificates count for no others.
    kept: BTreeSet<Digest>,
}

/// Which nodes of one pool are still rented, by their numbers. A rented node's ticket has a hash of the pool's name in
/// its upper 32 bits, and the node's number in the lower 32.
#[derive(PartialEq, Serialize, Deserialize)]
struct Rentals {
    /// The highest number that the pool has given a node.
    last: u32,
    rented: BTreeSet<u32>,
}

/// Why a machine or a site is no member.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Exclusion {
    /// It has been removed.
    #[error("it has been removed from the site")]
    Removed,
    /// Its certificate is from a removed machine, and is not among those that the removal kept.
    #[error("it was invited by a machine that has been removed, and was not kept")]
    NotKept,
    /// Its invitation was revoked by a node that did not know of its admission.
    #[error("it joined with a token that has been revoked, or was invited by a machine that did")]
    Revoked,
    /// Its pool has given it back.
    #[error("its pool has given it back")]
    GivenBack,
    /// A ban covers it.
    #[error("the site has banned it, or one that invited it")]
    Banned,
}

fn invitee_key(inviter: Digest, id: Digest) -> String {
    format!("invited/{inviter}/{id}")
}

fn removals_prefix(node: Digest) -> String {
    format!("removed/{node}/")
}

fn rentals_key(manager: NodeId, pool: u32) -> String {
    format!("rentals/{manager}/{pool}")
}

/// What a rented node's certificate says of the node: its pool in the upper half, and its number in the lower.
pub fn rental_ticket(pool: u32, number: u32) -> u64 {
    u64::from(pool) << 32 | u64::from(number)
}

fn pool_of(rental: Rental) -> u32 {
    (rental.ticket >> 32) as u32
}

impl SiteRecords {
    /// Whether [`Self::note_invitee`] would add anything.
    pub(crate) fn lacks_invitee(&self, inviter: Digest, invitee: &Invitee) -> bool {
        let known = self.0.get::<Invitee>(&invitee_key(inviter, invitee.id));
        known.is_none_or(|known| known.name.is_empty() && !invitee.name.is_empty())
    }

    /// Records that `inviter` has invited a machine or a site, as seen in a certificate. The site's own id stands as
    /// the inviter of its first node.
    pub fn note_invitee(&mut self, inviter: Digest, invitee: &Invitee) -> Result<(), RecordsFull> {
        self.0.add_fact(invitee_key(inviter, invitee.id), invitee)
    }

    /// Records the name that a machine gives itself. It replaces any name that other nodes have noted for the machine.
    pub(crate) fn name_invitee(
        &mut self,
        inviter: Digest,
        invitee: &Invitee,
        date_ms: u64,
    ) -> Result<(), RecordsFull> {
        let key = invitee_key(inviter, invitee.id);
        if self.0.get(&key).as_ref() == Some(invitee) {
            Ok(())
        } else {
            self.0.overwrite(key, invitee, date_ms)
        }
    }

    /// The machines and sites that a machine has invited itself.
    pub fn invitees_of(&self, inviter: Digest) -> impl Iterator<Item = Invitee> {
        self.0.values_under(format!("invited/{inviter}/")).map(|(_, invitee)| invitee)
    }

    /// Removes a machine. Those that it is known to have invited are kept, unless they are banned together with all
    /// that they have invited. Removing the machine again keeps no more.
    pub fn remove(
        &mut self,
        node: Digest,
        remover: NodeId,
        known: &RemoversKnowledge,
    ) -> Result<(), RecordsFull> {
        if self.is_removed(node) {
            return Ok(());
        }
        let invitees = self.invitees_of(node).map(|invitee| invitee.id);
        let not_banned = invitees.filter(|&id| !self.is_whole_branch_in(&known.banned, id));
        let kept = not_banned.chain(known.unidentified.iter().copied()).collect();
        self.0.add_fact(format!("{}{remover}", removals_prefix(node)), &Removal { kept })
    }

    /// Whether `ids` has a machine, and all that this machine has invited, directly or through others.
    fn is_whole_branch_in(&self, ids: &BTreeSet<Digest>, first: Digest) -> bool {
        let mut seen = BTreeSet::from([first]);
        let mut waiting = vec![first];
        while let Some(id) = waiting.pop() {
            if !ids.contains(&id) {
                return false;
            }
            waiting.extend(self.invitees_of(id).map(|invitee| invitee.id).filter(|&id| seen.insert(id)));
        }
        true
    }

    /// Whether a machine has been removed.
    pub fn is_removed(&self, node: Digest) -> bool {
        self.0.entries_under(removals_prefix(node)).next().is_some()
    }

    /// Whether any removal of the machine `removed` lists `invitee` among those that stay members.
    fn is_kept(&self, removed: Digest, invitee: Digest) -> bool {
        let mut removals = self.0.values_under::<Removal>(removals_prefix(removed));
        removals.any(|(_, removal)| removal.kept.contains(&invitee))
    }

    /// Why the machine or site at the end of a path is no member, if the records have a reason.
    pub fn exclusion(&self, path: &[Digest]) -> Option<Exclusion> {
        if path.last().is_some_and(|&last| self.is_removed(last)) {
            Some(Exclusion::Removed)
        } else if path.windows(2).any(|pair| self.is_removed(pair[0]) && !self.is_kept(pair[0], pair[1])) {
            Some(Exclusion::NotKept)
        } else {
            path.iter().any(|&id| self.has_only_void_admissions(id)).then_some(Exclusion::Revoked)
        }
    }

    /// The entries that a node needs in order to see why the last machine of `path` is shut out. `rental` is given if
    /// that machine is rented.
    pub(crate) fn entries_about(&self, path: &[Digest], rental: Option<Rental>) -> Entries {
        let prefixes = path
            .iter()
            .flat_map(|&id| self.admission_prefixes(id).chain([removals_prefix(id), stand_ins_prefix(id)]));
        let rentals = rental.map(|rental| rentals_key(rental.manager, pool_of(rental)));
        let entries = prefixes.chain(rentals).flat_map(|prefix| self.0.entries_under(prefix));
        entries.map(|(key, entry)| (key.clone(), entry.clone())).collect()
    }

    /// Records which of a pool's nodes, up to the number `last`, are still rented.
    pub fn set_rentals(
        &mut self,
        manager: NodeId,
        pool: u32,
        last: u32,
        rented: BTreeSet<u32>,
        date_ms: u64,
    ) -> Result<(), RecordsFull> {
        let key = rentals_key(manager, pool);
        let rentals = Rentals { last, rented };
        if self.0.get(&key).as_ref() == Some(&rentals) {
            Ok(())
        } else {
            self.0.overwrite(key, &rentals, date_ms)
        }
    }

    /// Whether a rented node's pool has given it back.
    pub(crate) fn is_given_back(&self, rental: Rental) -> bool {
        let number = rental.ticket as u32;
        let rentals = self.0.get::<Rentals>(&rentals_key(rental.manager, pool_of(rental)));
        rentals.is_some_and(|rentals| number <= rentals.last && !rentals.rented.contains(&number))
    }
}
