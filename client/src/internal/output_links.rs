//! Finding the links among a job's outputs whose targets did not come back.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use troc_model::internal::JobPlan;

use super::{LinkFault, LooseLink};

/// The links that a job's tasks have returned, with all else that they have returned.
#[derive(Default)]
pub(super) struct ReturnedLinks {
    pub(super) links: Vec<PathBuf>,
    pub(super) returned: Vec<PathBuf>,
}

impl ReturnedLinks {
    /// Lists the links that lead nowhere on this machine, and the relative links that lead to a local file which
    /// is neither an input nor something that a task returned.
    pub(super) fn find_loose(&self, plan: &JobPlan) -> Vec<LooseLink> {
        if self.links.is_empty() {
            return Vec::new();
        }
        let returned: BTreeSet<PathBuf> =
            self.returned.iter().filter_map(|path| real_location(path)).collect();
        let mut inputs = BTreeSet::new();
        for input in plan.batches().iter().flat_map(|batch| batch.sharing().unwrap_or_default().into_keys()) {
            inputs.extend(real_location(input.as_path()));
            inputs.extend(input.as_path().canonicalize());
        }
        let is_same_as_in_task = |target: PathBuf| {
            let next_returned = returned.range(target.clone()..).next();
            next_returned.is_some_and(|path| path.starts_with(&target))
                || target.ancestors().any(|outer| inputs.contains(outer))
        };
        let check = |link: &PathBuf| {
            let target = link.read_link().ok()?;
            if !link.exists() {
                return LooseLink::at(link, LinkFault::Broken);
            }
            if target.is_absolute()
                || real_location(&link.with_file_name(target)).is_some_and(is_same_as_in_task)
            {
                return None;
            }
            LooseLink::at(link, LinkFault::TargetStaysBehind)
        };
        self.links.iter().filter_map(check).collect()
    }
}

/// An absolute path with no link on the way. If the last name is that of a link, that link is not followed.
fn real_location(path: &Path) -> Option<PathBuf> {
    match path.parent().zip(path.file_name()) {
        Some((folder, name)) => Some(Path::new(".").join(folder).canonicalize().ok()?.join(name)),
        None => path.canonicalize().ok(),
    }
}
