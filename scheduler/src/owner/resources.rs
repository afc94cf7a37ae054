//! How many tasks that need GPUs or other counted resources a supplier can take.

use troc_model::internal::Resources;

use super::Owner;
use super::backlog::Backlog;
use super::known_supplier::KnownSupplier;
use crate::context::Context;

impl KnownSupplier {
    /// A resource of which a task needs more than the supplier could ever give, with how many it could give.
    /// This gives `None` before the supplier's first lease, which says what it has.
    pub(super) fn scarce_resource<'a>(&self, needed: &'a Resources) -> Option<(&'a str, u32)> {
        let allowances = self.allowances.as_ref()?;
        needed.iter().find_map(|(name, &units)| {
            let most = allowances.get(name).map_or(0, |allowance| allowance.most);
            (most < units).then_some((name.as_str(), most))
        })
    }
}

impl Owner {
    /// Whether a job's waiting tasks will need a slot at a supplier as soon as its runs there free their resources.
    /// A queued task of another job would take that slot, and leave the resources idle.
    pub(super) fn awaits_resources_at(&self, supplier: &KnownSupplier) -> bool {
        let has_resources = supplier.allowances.as_ref().is_some_and(|allowances| !allowances.is_empty());
        has_resources
            && self.backlogs_with_resources > 0
            && self
                .ranking
                .iter()
                .map(|rank| &self.backlogs[&rank.backlog])
                .any(|backlog| !backlog.resources().is_empty() && supplier.run_count(backlog.id()) > 0)
    }

    /// How many more tasks of a backlog fit both in its user's quota and in the supplier's counted resources.
    pub(super) fn tasks_within_limits(
        &self,
        backlog: &Backlog,
        supplier: &KnownSupplier,
        cx: &Context,
    ) -> u32 {
        self.tasks_within_allowances(backlog, supplier).min(self.tasks_within_quota(backlog, cx))
    }

    /// How many more tasks of a job the supplier has the resources for. There is no limit if the job needs none.
    pub(super) fn tasks_within_allowances(&self, backlog: &Backlog, supplier: &KnownSupplier) -> u32 {
        let tasks_for = |(name, &units): (&String, &u32)| {
            let allowance = supplier.allowances.as_ref().and_then(|allowances| allowances.get(name));
            let runs = supplier.runs().keys().filter(|run| !run.is_prefetch());
            let held: u32 = runs.filter_map(|run| self.backlogs.get(&run.job)?.resources().get(name)).sum();
            allowance.map_or(0, |allowance| allowance.now.saturating_sub(held) / units)
        };
        backlog.resources().iter().map(tasks_for).min().unwrap_or(u32::MAX)
    }
}
