//! On what terms a supplier takes a run, if at all.

use troc_model::internal::{Glibc, Task, is_worth_unpacking};
use troc_model::{Content, Input};

use crate::event::Peer;

/// How far a supplier trusts a task, which decides what the task's sandbox lets it see.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trust {
    /// The node's own user submitted the task on this node.
    OwnUser,
    /// The task comes from the node's site.
    Site,
    /// The task comes from another site.
    Guest,
}

/// What a supplier knows of itself as it takes a run.
#[derive(Clone, Copy, Debug)]
pub struct Host {
    /// The supplier.
    pub own: Peer,
    /// Whether the machine allows the full sandbox, without which the node takes no guests.
    pub has_full_sandbox: bool,
    /// The architecture of the node's processor.
    pub arch: &'static str,
    /// The version of the node's C library, if that is GNU's.
    pub glibc: Option<Glibc>,
    /// Whether tasks may use the network.
    pub allows_network: bool,
    /// Whether the run's job was submitted on this node, rather than on another or handed over to it.
    pub is_job_from_here: bool,
}

impl Host {
    pub(super) fn trust_in(&self, owner: Peer, task: &Task) -> Trust {
        if owner.site != self.own.site {
            Trust::Guest
        } else if owner.node == self.own.node && self.is_job_from_here && !task.is_sealed {
            Trust::OwnUser
        } else {
            Trust::Site
        }
    }

    /// Why the node would run no task of this job. The paths that the task uses are checked separately.
    pub(super) fn why_not(&self, task: &Task, trust: Trust) -> Option<String> {
        // The user's own environments and programs are on this machine already.
        let needs_root_of_its_own =
            task.software.image.is_some() || !task.software.is_empty() && trust != Trust::OwnUser;
        let reason = if trust == Trust::Guest && !self.has_full_sandbox {
            "it takes no guests, as it has no full sandbox; `troc doctor` there says why"
        } else if task.is_sealed && !self.has_full_sandbox {
            "--reuse needs the full sandbox, which it lacks; `troc doctor` there says why"
        } else if needs_root_of_its_own && !self.has_full_sandbox {
            "--software and --image need the full sandbox, which it lacks; `troc doctor` there says why"
        } else if task.network && !self.allows_network {
            "it does not allow --network; `troc config set sandbox.network true` there does"
        } else {
            return task.software.platform.why_not_on(self.arch, self.glibc);
        };
        Some(reason.into())
    }

    /// Whether anything must be fetched or unpacked. An owner holds its own job's inputs already, and tiny files
    /// come inside the task.
    pub(super) fn must_fetch(&self, owner: Peer, task: &Task) -> bool {
        let is_inline = |input: &Input| matches!(input, Input::File { content: Content::Inline(_), .. });
        let must_unpack =
            !task.software.is_empty() || task.inputs.iter().any(|(_, input)| is_worth_unpacking(input));
        must_unpack
            || !task.held_inputs.is_empty()
            || owner.node != self.own.node && !task.shipped().all(is_inline)
    }
}
