//! What a task's first process gives up before the program starts.

use rustix::io::Result;
use rustix::process::{Gid, Resource, Rlimit, Uid, getrlimit, setrlimit};
use rustix::thread::{self, CapabilitiesSecureBits, CapabilitySet, CapabilitySets};

use crate::Trust;
use crate::isolation::{NOBODY, Walls};
use crate::orders::{Limits, Profile};

/// The kernel's limits are a little above the task's, so that the keeper sees it go over and can say so.
pub(super) fn limit(profile: &Profile, limits: &Limits, shipped_bytes: u64) -> Result<()> {
    if let Some(disk) = limits.disk {
        // This limit holds for files in memory too.
        let parts = [disk, shipped_bytes, limits.memory.unwrap_or(0), 1 << 20];
        lower(Resource::Fsize, parts.into_iter().fold(0, u64::saturating_add).min(i64::MAX as u64))?;
    }
    if profile.isolation.walls == Walls::Full {
        // They are counted by user namespace, where the keeper may be of the same user.
        lower(Resource::Nproc, u64::from(limits.processes) + 1 + u64::from(!profile.isolation.as_nobody))?;
    }
    if profile.isolation.walls.confine() {
        // One byte, unlike none, also keeps a crash from the host's handler of core dumps.
        lower(Resource::Core, 1)?;
    }
    Ok(())
}

fn lower(resource: Resource, to: u64) -> Result<()> {
    let to = Some(getrlimit(resource).maximum.map_or(to, |maximum| maximum.min(to)));
    setrlimit(resource, Rlimit { current: to, maximum: to })
}

/// The keeper has set `no_new_privs`, so no program brings back what is dropped here.
pub(super) fn drop_all(profile: &Profile) -> Result<()> {
    let kept = if profile.isolation.as_nobody { become_nobody(profile)? } else { CapabilitySet::empty() };
    thread::set_capabilities(None, CapabilitySets { effective: kept, permitted: kept, inheritable: kept })?;
    if kept.is_empty() { Ok(()) } else { thread::configure_capability_in_ambient_set(kept, true) }
}

/// Returns the capability to keep. Root's own tasks may read what root may. Outside the full sandbox any
/// task needs that right, as the way to its folder leads through the node's home.
fn become_nobody(profile: &Profile) -> Result<CapabilitySet> {
    let kept = if profile.isolation.walls == Walls::Full && profile.sight.trust != Trust::OwnUser {
        CapabilitySet::empty()
    } else if thread::capabilities(None)?.permitted.contains(CapabilitySet::DAC_READ_SEARCH) {
        CapabilitySet::DAC_READ_SEARCH
    } else {
        // Containers commonly have only this one.
        CapabilitySet::DAC_OVERRIDE
    };
    if !kept.is_empty() {
        // This also makes `access` count the capability.
        thread::set_capabilities_secure_bits(CapabilitiesSecureBits::NO_SETUID_FIXUP)?;
    }
    let (user, group) = (Uid::from_raw(NOBODY), Gid::from_raw(NOBODY));
    thread::set_thread_groups(&[])?;
    thread::set_thread_res_gid(group, group, group)?;
    thread::set_thread_res_uid(user, user, user)?;
    Ok(kept)
}
