//! Finds the best isolation that this machine allows, and says why it is not the full sandbox.

use std::fs;
use std::os::unix::fs::MetadataExt;

use rustix::thread::CapabilitySet;

use crate::isolation::{Confinement, Isolation, NOBODY, Namespaces, mapped_ids};
use crate::{Mode, cgroup, supervisor};

/// The namespaces to try outside the full sandbox, best first. A container that masks parts of `/proc`
/// allows a mount namespace, but not the new `/proc` that a PID namespace needs.
const FALLBACK_NAMESPACES: [Option<Namespaces>; 4] = [
    Some(Namespaces { user: false, pid: true }),
    Some(Namespaces { user: true, pid: true }),
    Some(Namespaces { user: true, pid: false }),
    None,
];

/// The best isolation that a machine allows.
pub(crate) struct ProbeResult {
    pub(crate) isolation: Isolation,
    /// Why this isolation is too weak for guests, with a remedy.
    pub(crate) weakness: Option<String>,
}

/// Tries each degree of isolation, best first. `trial_run` must run a whole task, because some systems let
/// a namespace be made and then deny its use.
pub(crate) fn probe(
    mode: Mode,
    may_use_namespaces: bool,
    trial_run: impl Fn(&Isolation) -> Result<(), String>,
) -> ProbeResult {
    let try_confinement = |confinement: Confinement| -> Result<(), String> {
        if confinement.namespaces().is_some() && !may_use_namespaces {
            return Err("namespaces are turned off".to_owned());
        }
        trial_run(&isolation_without_cgroup(confinement))
    };
    let best_fallback = |kind: fn(Option<Namespaces>) -> Confinement| {
        FALLBACK_NAMESPACES.map(kind).into_iter().find(|&confinement| try_confinement(confinement).is_ok())
    };
    let unconfined = || best_fallback(Confinement::Unconfined).unwrap_or(Confinement::Unconfined(None));
    let (confinement, weakness) = match mode {
        Mode::None => (unconfined(), Some("sandbox.mode is \"none\"; set it to \"full\"".into())),
        Mode::Full => match try_confinement(Confinement::Full) {
            Ok(()) => (Confinement::Full, full_sandbox_weakness().map(String::from)),
            Err(error) => {
                let reason = format!("the sandbox cannot be made ({error}); {}", namespaces_remedy());
                (best_fallback(Confinement::Partial).unwrap_or_else(unconfined), Some(reason))
            }
        },
    };
    if let Some(parent) = cgroup::delegated() {
        let isolation = Isolation { cgroup: Some(parent.into()), ..isolation_without_cgroup(confinement) };
        if trial_run(&isolation).is_ok() {
            return ProbeResult { isolation, weakness };
        }
    }
    ProbeResult { isolation: isolation_without_cgroup(confinement), weakness }
}

fn isolation_without_cgroup(confinement: Confinement) -> Isolation {
    Isolation { confinement, as_nobody: confinement.is_confined() && can_become_nobody(), cgroup: None }
}

/// Says why even the full sandbox would not protect this machine from a guest, if that is so.
fn full_sandbox_weakness() -> Option<&'static str> {
    if is_host_root() && !can_become_nobody() {
        Some(
            "the node is the host's root, and may not give its tasks to the user 65534; \
             run it as another user, or where it may change users",
        )
    } else if supervisor::landlock_abi().is_none() && !can_become_nobody() && can_change_own_program() {
        Some(
            "the kernel lacks Landlock, and without it a task could change the node's program; \
             give that file to root, or use Linux 5.19 with Landlock turned on",
        )
    } else {
        None
    }
}

fn can_become_nobody() -> bool {
    let is_mapped = |map_file| mapped_ids(map_file).iter().any(|range| range.contains(&NOBODY.into()));
    let needed = CapabilitySet::SETUID
        | CapabilitySet::SETGID
        | CapabilitySet::SETPCAP
        | CapabilitySet::CHOWN
        | CapabilitySet::FOWNER
        | CapabilitySet::KILL
        | CapabilitySet::DAC_OVERRIDE;
    rustix::process::geteuid().is_root()
        && rustix::thread::capabilities(None).is_ok_and(|held| held.effective.contains(needed))
        && is_mapped("uid_map")
        && is_mapped("gid_map")
}

/// True if the node runs as the host's root, who owns `/proc` and may have any id in this user namespace.
fn is_host_root() -> bool {
    let user = rustix::process::geteuid().as_raw();
    // The kernel shows an owner who has no id in this user namespace as `NOBODY`.
    user != NOBODY && fs::metadata("/proc").is_ok_and(|metadata| metadata.uid() == user)
}

/// True if the node's user can write to the node's program. A task that names `/proc/self/exe` as its
/// program reaches that file without passing through any read-only mount.
fn can_change_own_program() -> bool {
    const PROGRAM: &str = "/proc/self/exe";
    let is_own = |metadata: fs::Metadata| metadata.uid() == rustix::process::geteuid().as_raw();
    fs::metadata(PROGRAM).is_ok_and(is_own)
        || rustix::fs::access(PROGRAM, rustix::fs::Access::WRITE_OK).is_ok()
}

/// Tells the administrator how to allow the namespaces of the full sandbox.
fn namespaces_remedy() -> &'static str {
    if sysctl_is("user/max_user_namespaces", "0") {
        "allow user namespaces with `sysctl user.max_user_namespaces=15000`"
    } else if sysctl_is("kernel/unprivileged_userns_clone", "0") {
        "allow user namespaces with `sysctl kernel.unprivileged_userns_clone=1`"
    } else if sysctl_is("kernel/apparmor_restrict_unprivileged_userns", "1") {
        "AppArmor restricts user namespaces: give troc a profile with the rule `userns,`, or run \
         `sysctl kernel.apparmor_restrict_unprivileged_userns=0`"
    } else {
        "it needs Linux 5.14 and user namespaces; a container must allow those, mounts and an unmasked /proc"
    }
}

fn sysctl_is(name: &str, expected: &str) -> bool {
    fs::read_to_string(format!("/proc/sys/{name}")).is_ok_and(|value| value.trim() == expected)
}
