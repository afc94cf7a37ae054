//! Lowers the resource limits and privileges of a task's first process, before it executes the program.

use rustix::io::Result;
use rustix::process::{Gid, Resource, Rlimit, Uid, getrlimit, setrlimit};
use rustix::thread::{self, CapabilitiesSecureBits, CapabilitySet, CapabilitySets};

use crate::Trust;
use crate::isolation::{Confinement, NOBODY};
use crate::protocol::{Limits, SandboxSpec};

const FILE_SIZE_SLACK_BYTES: u64 = 1 << 20;
/// With a limit of one byte, unlike a limit of zero, the kernel does not even pipe a core dump
/// to the host's handler.
const NO_CORE_DUMPS: u64 = 1;

/// Sets the kernel's limits a little above the task's, so that the supervisor sees the task go over its
/// limit and can report that.
pub(super) fn set_resource_limits(
    spec: &SandboxSpec,
    limits: &Limits,
    initial_disk_bytes: u64,
) -> Result<()> {
    if let Some(disk_bytes) = limits.disk_bytes {
        // The limit on a file's size applies to files in memory too, so it includes the task's memory.
        let parts = [disk_bytes, initial_disk_bytes, limits.memory_bytes.unwrap_or(0), FILE_SIZE_SLACK_BYTES];
        lower_limit(Resource::Fsize, parts.into_iter().fold(0, u64::saturating_add).min(i64::MAX as u64))?;
    }
    if spec.isolation.confinement == Confinement::Full {
        // The kernel counts each user's processes in a user namespace. The supervisor is one of them, unless
        // the task runs as another user.
        let supervisors = if spec.isolation.as_nobody { 0 } else { 1 };
        lower_limit(Resource::Nproc, u64::from(limits.processes) + 1 + supervisors)?;
    }
    if spec.visible_paths.trust == Trust::Guest {
        // A guest must not take back the priority that it was started without.
        lower_limit(Resource::Nice, 0)?;
        lower_limit(Resource::Rtprio, 0)?;
    }
    if spec.isolation.confinement.is_confined() {
        lower_limit(Resource::Core, NO_CORE_DUMPS)?;
    }
    Ok(())
}

/// Sets both the soft and the hard limit of a resource, but never above the present hard limit.
fn lower_limit(resource: Resource, wanted: u64) -> Result<()> {
    let limit = Some(getrlimit(resource).maximum.map_or(wanted, |maximum| maximum.min(wanted)));
    setrlimit(resource, Rlimit { current: limit, maximum: limit })
}

/// Gives up root and capabilities. The supervisor has set `no_new_privs`, so no program can bring them back.
pub(super) fn drop_all(spec: &SandboxSpec) -> Result<()> {
    let mut kept = CapabilitySet::empty();
    if spec.isolation.as_nobody {
        kept = capability_to_keep(spec)?;
        become_nobody(kept)?;
    }
    thread::set_capabilities(None, CapabilitySets { effective: kept, permitted: kept, inheritable: kept })?;
    if !kept.is_empty() {
        thread::configure_capability_in_ambient_set(kept, true)?;
    }
    Ok(())
}

/// Returns the capability, if any, with which a task of a node that runs as root can read any file.
///
/// Root's own tasks may read what root may. Outside the full sandbox every task needs that right, because the
/// path of its folder leads through the node's home.
fn capability_to_keep(spec: &SandboxSpec) -> Result<CapabilitySet> {
    if spec.isolation.confinement == Confinement::Full && spec.visible_paths.trust != Trust::OwnUser {
        Ok(CapabilitySet::empty())
    } else if thread::capabilities(None)?.permitted.contains(CapabilitySet::DAC_READ_SEARCH) {
        Ok(CapabilitySet::DAC_READ_SEARCH)
    } else {
        // Containers commonly have only this broader capability.
        Ok(CapabilitySet::DAC_OVERRIDE)
    }
}

fn become_nobody(kept: CapabilitySet) -> Result<()> {
    if !kept.is_empty() {
        // This bit keeps capabilities across the change of user, and makes the call `access` count them.
        thread::set_capabilities_secure_bits(CapabilitiesSecureBits::NO_SETUID_FIXUP)?;
    }
    let user = Uid::from_raw(NOBODY);
    let group = Gid::from_raw(NOBODY);
    thread::set_thread_groups(&[])?;
    thread::set_thread_res_gid(group, group, group)?;
    thread::set_thread_res_uid(user, user, user)
}
