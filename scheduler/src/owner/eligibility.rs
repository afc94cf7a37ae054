//! Whether a supplier may get the tasks of a job, and if not, why.

use std::collections::BTreeSet;
use std::sync::Arc;

use troc_model::GridId;
use troc_model::internal::{Capability, Version};

use super::backlog::Backlog;
use super::known_supplier::KnownSupplier;
use super::suppliers::Suppliers;
use crate::context::Context;
use crate::internal::{Assessment, Peer, SupplierStatus};

/// Why a supplier gets no task of a job. Most variants are explained at [`SupplierStatus`].
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reason<'a> {
    OtherSite,
    OtherGrid,
    Stranger,
    TooOld(Version, Capability),
    Refuses,
    FewSlots(u32),
    DiskFull,
    LittleMemory(u64),
    LittleDisk(u64),
    FewResources {
        name: &'a str,
        has: u32,
        needed: u32,
    },
    Declines(&'a Arc<str>),
    /// A hard rule of the job's own excludes the supplier.
    BarredByJob(&'a Arc<str>),
    Drained,
    /// Rules keep the job's tasks from the supplier for now.
    BarredByRules(&'a Arc<str>),
    Assessing,
    NotNeeded,
}

impl Reason<'_> {
    /// Whether the reason stays, however long the job waits, until someone changes the supplier or the
    /// job. The owner does not count on such a supplier for a quorum, or for a task that failed elsewhere.
    pub(super) fn is_permanent(self) -> bool {
        !matches!(self, Self::Drained | Self::BarredByRules(_) | Self::Assessing | Self::NotNeeded)
    }
}

impl From<Reason<'_>> for SupplierStatus {
    fn from(reason: Reason<'_>) -> Self {
        match reason {
            Reason::OtherSite => Self::OtherSite,
            Reason::OtherGrid => Self::OtherGrid,
            Reason::Stranger => Self::Stranger,
            Reason::TooOld(version, lacking) => Self::TooOld(version, lacking),
            Reason::Refuses => Self::Refuses,
            Reason::FewSlots(slots) => Self::FewSlots(slots),
            Reason::DiskFull => Self::DiskFull,
            Reason::LittleMemory(bytes) => Self::LittleMemory(bytes),
            Reason::LittleDisk(bytes) => Self::LittleDisk(bytes),
            Reason::FewResources { name, has, needed } => {
                Self::FewResources { name: name.into(), has, needed }
            }
            Reason::Declines(text) => Self::Declines(text.clone()),
            Reason::BarredByJob(text) | Reason::BarredByRules(text) => Self::BarredByRules(text.clone()),
            Reason::Drained => Self::Drained,
            Reason::Assessing => Self::Assessing,
            Reason::NotNeeded => Self::NotNeeded,
        }
    }
}

/// Why a node is outside the site or the grid that a job is kept to, if it is. `grids` are those that
/// the node shares with the owner, if they are known.
pub(super) fn why_out_of_scope(
    backlog: &Backlog,
    peer: Peer,
    grids: Option<&[GridId]>,
    cx: &Context,
) -> Option<Reason<'static>> {
    if peer.site == cx.own.site {
        return None;
    }
    if backlog.terms().site_only {
        return Some(Reason::OtherSite);
    }
    let allowed = &backlog.terms().grids;
    if allowed.is_empty() {
        return peer.is_stranger.then_some(Reason::Stranger);
    }
    let is_allowed = grids.unwrap_or_default().iter().any(|grid| allowed.contains(grid));
    (!is_allowed).then_some(Reason::OtherGrid)
}

impl KnownSupplier {
    /// Why this supplier gets no task of a job, if there is a reason. A permanent reason comes before any
    /// other, and [`Reason::NotNeeded`] comes last.
    pub(super) fn why_not<'a>(&self, backlog: &'a Backlog, cx: &Context) -> Option<Reason<'a>> {
        let node = self.peer.node;
        if let Some(reason) = why_out_of_scope(backlog, self.peer, self.grids.as_deref(), cx) {
            return Some(reason);
        }
        if let Some(lacking) = self.lacking_capability(backlog, cx) {
            return Some(Reason::TooOld(self.peer.build.version, lacking));
        }
        if self.grant.refused {
            return Some(Reason::Refuses);
        }
        let needs = backlog.needs();
        if needs.cpus > self.capacity.cpus {
            return Some(Reason::FewSlots(self.capacity.cpus));
        }
        if self.is_disk_full() {
            return Some(Reason::DiskFull);
        }
        if needs.memory > self.capacity.memory {
            return Some(Reason::LittleMemory(self.capacity.memory));
        }
        if needs.disk > self.capacity.disk {
            return Some(Reason::LittleDisk(self.capacity.disk));
        }
        if let Some((name, has)) = self.scarce_resource(backlog.resources()) {
            return Some(Reason::FewResources { name, has, needed: backlog.resources()[name] });
        }
        if let Some(text) = backlog.nodes().decline_reason(node, cx.now()) {
            return Some(Reason::Declines(text));
        }
        match self.reason_from_rules(backlog) {
            Some(reason) if reason.is_permanent() => Some(reason),
            _ if self.grant.is_drained => Some(Reason::Drained),
            Some(reason) => Some(reason),
            None => backlog.nodes().is_not_needed(node).then_some(Reason::NotNeeded),
        }
    }

    /// Whether the supplier has no [permanent](Reason::is_permanent) reason against a job.
    pub(super) fn can_ever_run(&self, backlog: &Backlog, cx: &Context) -> bool {
        !self.why_not(backlog, cx).is_some_and(Reason::is_permanent)
    }

    /// A capability that the supplier's build lacks, and that the job or the hard rules of the
    /// supplier's site require.
    pub(super) fn lacking_capability(&self, backlog: &Backlog, cx: &Context) -> Option<Capability> {
        let for_job = self.peer.build.lacks(backlog.terms().required);
        let for_site = self.peer.build.lacks(cx.required_at(self.peer.site));
        if for_job.is_empty() && for_site.is_empty() {
            return None;
        }
        // A later version may require a capability for its site's rules that has no name in this one.
        Some(for_job.iter().chain(for_site.iter()).next().unwrap_or(Capability::UnreadableSiteRules))
    }

    /// Whether the job or the supplier has rules, so that the supplier must assess the job.
    pub(super) fn must_assess(&self, backlog: &Backlog) -> bool {
        self.grant.has_rules || backlog.terms().has_rules()
    }

    /// What the rules make of a job on this supplier, if rules apply and the supplier has said.
    pub(super) fn assessment<'a>(&self, backlog: &'a Backlog) -> Option<&'a Assessment> {
        if !self.must_assess(backlog) {
            return None;
        }
        backlog.nodes().consultation(self.peer.node)?.assessment.as_ref()
    }

    fn reason_from_rules<'a>(&self, backlog: &'a Backlog) -> Option<Reason<'a>> {
        if !self.must_assess(backlog) {
            return None;
        }
        let Some(answer) = backlog.nodes().consultation(self.peer.node) else {
            return Some(Reason::Assessing);
        };
        let Some(assessment) = &answer.assessment else { return Some(Reason::Assessing) };
        let text = answer.objection.as_ref()?;
        Some(if assessment.is_barred_by_job() {
            Reason::BarredByJob(text)
        } else {
            Reason::BarredByRules(text)
        })
    }
}

impl Suppliers {
    /// The suppliers that have no permanent reason against a job.
    pub(super) fn able_to_run(&self, backlog: &Backlog, cx: &Context) -> impl Iterator<Item = Peer> {
        self.iter().filter(|supplier| supplier.can_ever_run(backlog, cx)).map(|supplier| supplier.peer)
    }

    /// Whether as many sites can run a job as must agree on its results.
    pub(super) fn have_quorum(&self, backlog: &Backlog, cx: &Context) -> bool {
        let mut sites = BTreeSet::new();
        for peer in self.able_to_run(backlog, cx) {
            sites.insert(peer.site);
            if sites.len() >= backlog.terms().quorum as usize {
                return true;
            }
        }
        false
    }

    /// Whether a job may have one more run now, and on this supplier.
    pub(super) fn may_assign(&self, backlog: &Backlog, supplier: &KnownSupplier, cx: &Context) -> bool {
        backlog.headroom() > 0
            && supplier.why_not(backlog, cx).is_none()
            && (!backlog.terms().is_verified() || self.have_quorum(backlog, cx))
    }

    /// Whether a supplier may get tasks that any node may run, and not only restricted ones.
    ///
    /// A supplier that could not stage or launch a task gets none during its backoff, unless all suppliers
    /// have had a fault. Then the cause may lie in some tasks, and the other tasks must get their turn.
    pub(super) fn may_assign_ordinary(
        &self,
        backlog: &Backlog,
        supplier: &KnownSupplier,
        cx: &Context,
    ) -> bool {
        let has_room = backlog.tasks().has_room_for_restricted();
        let Some(backoff_ends_at) = backlog.nodes().backoff_ends_at(supplier.peer.node) else {
            return has_room || !backlog.terms().is_verified();
        };
        let all_have_faults =
            || self.able_to_run(backlog, cx).all(|peer| backlog.nodes().has_fault(peer.node));
        has_room
            && (cx.now() >= backoff_ends_at
                || !backlog.nodes().are_backoffs_strict(cx.now()) && all_have_faults())
    }
}
