//! The process that stands between the node and a cell's tasks, and outlives every process of theirs.
//!
//! A keeper is the node's program, executed again, with a socket to the node as its standard input. It has
//! one thread and none of the node's secrets. It makes the costly parts of the sandbox once (`namespaces`,
//! `root`, `filter`), and then runs one `task` after another, each with `mounts`, Landlock `rules` and
//! `privileges` of its own. It ends the task when the node hangs up, as a dead node does too.
//!
//! In a PID namespace the keeper is the first process, whose exit kills all others. Without one, it adopts
//! the task's orphans and kills them itself.

mod course;
mod filter;
mod logs;
mod merge;
mod meter;
mod mounts;
mod namespaces;
mod privileges;
mod program;
mod root;
mod rules;
mod scratch;
mod sys;
mod task;
mod watch;

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::process::DumpableBehavior;

pub(crate) use sys::{has_no_writer, landlock_abi};

use self::scratch::Scratch;
use crate::Trust;
use crate::cell::TASK;
use crate::isolation::Walls;
use crate::layout::MOUNTED;
use crate::orders::{self, End, Profile, Setup, Verdict};

/// What a keeper is called, and knows itself by.
pub(crate) const NAME: &str = "task-keeper";

/// Never returns in a process that a [`Runner`](crate::Runner) started. A program that makes a runner must
/// call this first of all, before it has any thread.
pub fn keep_if_asked() {
    if std::env::args_os().next().is_some_and(|name| name == NAME) {
        std::process::exit(i32::from(keep().is_err()));
    }
}

/// What lasts from task to task.
struct Keeper {
    profile: Profile,
    node: UnixStream,
    /// The cell's folder, which may lie outside the keeper's root.
    cell: File,
    /// The task's folder, as the keeper sees it.
    top: PathBuf,
    /// Where cgroups are made, and the name of this cell's.
    cgroup: Option<(File, String)>,
    child_exits: OwnedFd,
    stack: sys::Stack,
}

fn keep() -> io::Result<()> {
    sys::close_inherited();
    let node = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let tell = |answer: Result<(), String>| (&node).write_all(&orders::frame(&answer)?);
    let keeper = match Keeper::new(orders::receive(&node)?, node.try_clone()?) {
        Ok(keeper) => keeper,
        Err(reason) => return tell(Err(reason)),
    };
    let mut renewal = namespaces::Renewal::new(&keeper.profile);
    let mut scratch = Scratch::default();
    tell(Ok(()))?;
    loop {
        let (renewed, order) = (renewal.renew(), orders::receive(&node)?);
        let verdict = renewed.and_then(|()| task::run(&keeper, &order, &mut scratch));
        let verdict = verdict.unwrap_or_else(|reason| Verdict::bare(End::NotStarted(reason), Duration::ZERO));
        (&node).write_all(&orders::frame(&verdict)?)?;
        match keeper.profile.sight.trust {
            // Where file times are coarse, a quick task could hide a change.
            Trust::Guest => scratch = Scratch::default(),
            Trust::OwnUser | Trust::Site => scratch.discard_used(),
        }
    }
}

impl Keeper {
    fn new(Setup { profile, cell }: Setup, node: UnixStream) -> Result<Self, String> {
        let (walls, cell) = (profile.isolation.walls, cell.as_path());
        sys::hold_signals();
        rustix::process::setsid().or_cannot("leave the node's session")?;
        let _ = fs::write("/proc/self/comm", NAME);
        if walls.confine() {
            // When the machine runs out of memory, the kernel is to kill tasks first.
            let _ = fs::write("/proc/self/oom_score_adj", "1000");
        }
        let cgroup = profile.isolation.cgroup.as_ref().map(|base| File::open(base.as_path()));
        let cgroup = cgroup.transpose().or_cannot("open the node's cgroup")?;
        let cgroup = cgroup.map(|base| (base, format!("task-{}", std::process::id())));
        let (folder, mut top) = (File::open(cell).or_cannot("open the task's folder")?, cell.join(TASK));

        namespaces::enter(&profile)?;
        rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable).or_cannot("forbid tracing")?;
        // Lent files are named from the working folder, as that is carried into a new mount namespace.
        if walls == Walls::Full {
            root::enter(&profile, &top)?;
            top = Path::new("/").join(MOUNTED);
        } else {
            std::env::set_current_dir(profile.home.as_path()).or_cannot("enter the node's home")?;
        }
        if walls.confine() {
            filter::install(walls == Walls::Full || profile.network)?;
        }
        let child_exits = sys::child_exits().or_cannot("watch for exits")?;
        let stack = sys::Stack::new().or_cannot("make a stack")?;
        Ok(Self { profile, node, cell: folder, top, cgroup, child_exits, stack })
    }
}

/// Says which step failed.
trait OrCannot<T> {
    fn or_cannot(self, what: impl Display) -> Result<T, String>;
}

impl<T, E: Display> OrCannot<T> for Result<T, E> {
    fn or_cannot(self, what: impl Display) -> Result<T, String> {
        self.map_err(|error| format!("cannot {what}: {error}"))
    }
}
