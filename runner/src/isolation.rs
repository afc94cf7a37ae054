//! The degrees of isolation, and which of them a machine allows.

use std::fs;
use std::os::unix::fs::MetadataExt;

use rustix::thread::CapabilitySet;
use serde::{Deserialize, Serialize};
use troc_model::Text;

use crate::{Mode, cgroup, keeper};

/// The user and group of the tasks of a node that runs as root.
pub(crate) const NOBODY: u32 = 65534;

/// The namespaces that a task gets, besides one for mounts.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Namespaces {
    /// Gives a node without privileges the right to make the others.
    pub(crate) user: bool,
    pub(crate) pid: bool,
}

/// Best first. A container that masks parts of `/proc` allows mounts, but no new `/proc`.
const PARTIAL: [Namespaces; 3] = [
    Namespaces { user: false, pid: true },
    Namespaces { user: true, pid: true },
    Namespaces { user: true, pid: false },
];

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Walls {
    /// Every namespace, a root of its own, seccomp and Landlock.
    Full,
    /// The host's root, seccomp and Landlock.
    Partial(Option<Namespaces>),
    /// Only what serves the task itself: its paths, and the end of its processes.
    Open(Option<Namespaces>),
}

impl Walls {
    pub(crate) fn namespaces(self) -> Option<Namespaces> {
        match self {
            Self::Full => Some(Namespaces { user: true, pid: true }),
            Self::Partial(namespaces) | Self::Open(namespaces) => namespaces,
        }
    }

    pub(crate) fn confine(self) -> bool {
        !matches!(self, Self::Open(_))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Isolation {
    pub(crate) walls: Walls,
    /// Whether tasks run as [`NOBODY`], and not as the node's user.
    pub(crate) as_nobody: bool,
    /// Where tasks' cgroups are made.
    pub(crate) cgroup: Option<Text>,
}

/// The best that a machine allows.
pub(crate) struct Finding {
    pub(crate) isolation: Isolation,
    pub(crate) weakness: Option<String>,
}

/// Some systems let a namespace be made and then deny its use, so `rehearse` must run a whole task.
pub(crate) fn find(
    mode: Mode,
    may_unshare: bool,
    rehearse: impl Fn(&Isolation) -> Result<(), String>,
) -> Finding {
    let isolation =
        |walls: Walls| Isolation { walls, as_nobody: walls.confine() && can_become_nobody(), cgroup: None };
    let attempt = |walls: Walls| match walls.namespaces() {
        Some(_) if !may_unshare => Err("namespaces are turned off".to_owned()),
        _ => rehearse(&isolation(walls)).map(|()| walls),
    };
    let best = |walls: fn(Option<Namespaces>) -> Walls| {
        PARTIAL.map(Some).into_iter().chain([None]).find_map(|namespaces| attempt(walls(namespaces)).ok())
    };
    let open = || best(Walls::Open).unwrap_or(Walls::Open(None));
    let (walls, weakness) = match mode {
        Mode::None => (open(), Some("sandbox.mode is \"none\"; set it to \"full\"".into())),
        Mode::Full => match attempt(Walls::Full) {
            Ok(walls) if is_hosts_root() && !can_become_nobody() => {
                let reason = "the node is the host's root, and may not give its tasks to the user 65534; \
                              run it as another user, or where it may change users";
                (walls, Some(reason.into()))
            }
            Ok(walls) if keeper::landlock_abi().is_none() && !can_become_nobody() && can_change_program() => {
                let reason = "the kernel lacks Landlock, and without it a task could change the node's program; \
                              give that file to root, or use Linux 5.19 with Landlock turned on";
                (walls, Some(reason.into()))
            }
            Ok(walls) => (walls, None),
            Err(error) => {
                let reason = format!("the sandbox cannot be made ({error}); {}", remedy());
                (best(Walls::Partial).unwrap_or_else(open), Some(reason))
            }
        },
    };
    let with_cgroup =
        cgroup::delegated().map(|base| Isolation { cgroup: Some(base.into()), ..isolation(walls) });
    let isolation = with_cgroup.filter(|with| rehearse(with).is_ok()).unwrap_or_else(|| isolation(walls));
    Finding { isolation, weakness }
}

fn can_become_nobody() -> bool {
    let is_mapped = |kind| id_ranges(kind).iter().any(|range| range.contains(&NOBODY.into()));
    let needed = CapabilitySet::SETUID
        | CapabilitySet::SETGID
        | CapabilitySet::SETPCAP
        | CapabilitySet::CHOWN
        | CapabilitySet::FOWNER
        | CapabilitySet::KILL
        | CapabilitySet::DAC_OVERRIDE;
    rustix::process::geteuid().is_root()
        && rustix::thread::capabilities(None).is_ok_and(|held| held.effective.contains(needed))
        && is_mapped("uid")
        && is_mapped("gid")
}

/// `/proc` belongs to the host's root, whatever number that has in this user namespace.
fn is_hosts_root() -> bool {
    let user = rustix::process::geteuid().as_raw();
    // An owner that has no number here is shown as `NOBODY`.
    user != NOBODY && fs::metadata("/proc").is_ok_and(|found| found.uid() == user)
}

/// A task that names `/proc/self/exe` as its program gets hold of that file, outside any read-only mount.
fn can_change_program() -> bool {
    const PROGRAM: &str = "/proc/self/exe";
    let is_own = |found: fs::Metadata| found.uid() == rustix::process::geteuid().as_raw();
    fs::metadata(PROGRAM).is_ok_and(is_own)
        || rustix::fs::access(PROGRAM, rustix::fs::Access::WRITE_OK).is_ok()
}

/// The ids, of the `kind` "uid" or "gid", that exist in this user namespace.
pub(crate) fn id_ranges(kind: &str) -> Vec<std::ops::Range<u64>> {
    // A kernel without user namespaces has no such file.
    let map = fs::read_to_string(format!("/proc/self/{kind}_map")).unwrap_or("0 0 4294967295".into());
    let numbers: Vec<u64> = map.split_whitespace().filter_map(|word| word.parse().ok()).collect();
    numbers.chunks_exact(3).map(|line| line[0]..line[0] + line[2]).collect()
}

fn remedy() -> &'static str {
    let is =
        |name, value| fs::read_to_string(format!("/proc/sys/{name}")).is_ok_and(|set| set.trim() == value);
    if is("user/max_user_namespaces", "0") {
        "allow user namespaces with `sysctl user.max_user_namespaces=15000`"
    } else if is("kernel/unprivileged_userns_clone", "0") {
        "allow user namespaces with `sysctl kernel.unprivileged_userns_clone=1`"
    } else if is("kernel/apparmor_restrict_unprivileged_userns", "1") {
        "AppArmor restricts user namespaces: give troc a profile with the rule `userns,`, or run \
         `sysctl kernel.apparmor_restrict_unprivileged_userns=0`"
    } else {
        "it needs Linux 5.14 and user namespaces; a container must allow those, mounts and an unmasked /proc"
    }
}
