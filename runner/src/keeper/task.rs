//! One task, from its order to its verdict.

use std::collections::BTreeMap;
use std::fs::File;

use rustix::process::Signal;
use troc_model::Text;

use super::course::Course;
use super::logs::Logs;
use super::meter::Meter;
use super::program::Program;
use super::scratch::Scratch;
use super::{Keeper, OrCannot, mounts, privileges, rules, sys, watch};
use crate::cgroup::Cgroup;
use crate::isolation::Walls;
use crate::layout::{HOME, TMP};
use crate::orders::{End, Excess, Order, Verdict};

/// Fails if the task cannot be started.
pub(super) fn run(keeper: &Keeper, order: &Order, scratch: &mut Scratch) -> Result<Verdict, String> {
    let (Keeper { profile, top, .. }, limits) = (keeper, &order.limits);
    let seen_at = |place: &Text| mounts::seen_at(top, order, place);
    let private = [("HOME", HOME), ("TMPDIR", TMP)];
    let private = private.map(|(name, place)| (name.into(), seen_at(&place.into()).as_path().into()));
    let env: BTreeMap<Text, Text> = private.into_iter().chain(order.env.iter().cloned()).collect();
    let program = Program::new(&order.argv, &env).map_err(|error| error.to_string())?;

    let is_full = profile.isolation.walls == Walls::Full;
    if is_full {
        scratch.provide(limits.memory, &mounts::named_paths(order)).or_cannot("mount /tmp and /dev/shm")?;
    }
    let cgroup = keeper.cgroup.as_ref().zip(limits.memory);
    let cgroup = cgroup.map(|((base, name), memory)| Cgroup::new(base, name, memory));
    let cgroup = cgroup.transpose().or_cannot("make a cgroup")?;
    let mut logs =
        Logs::new(&keeper.cell, limits.output, profile.isolation.as_nobody).or_cannot("make pipes")?;
    let mut meter = Meter::new(limits, top, is_full.then_some(scratch), cgroup.as_ref());

    let become_task = || -> Result<(), String> {
        mounts::make(top, order)?;
        rustix::process::chdir(seen_at(&order.work)).or_cannot("enter the working folder")?;
        let null = File::open("/dev/null").or_cannot("open /dev/null")?;
        rustix::stdio::dup2_stdin(null)
            .and_then(|()| rustix::stdio::dup2_stdout(&logs.pipes[0].1))
            .and_then(|()| rustix::stdio::dup2_stderr(&logs.pipes[1].1))
            .or_cannot("connect its output")?;
        cgroup.as_ref().map_or(Ok(()), Cgroup::enter).or_cannot("enter its cgroup")?;
        privileges::limit(profile, limits, meter.shipped_bytes).or_cannot("set its limits")?;
        if profile.isolation.walls.confine() {
            rules::enforce(keeper, order.root.is_some())?;
            privileges::drop_all(profile).or_cannot("drop its privileges")?;
        }
        rustix::process::setpgid(None, None).or_cannot("make a process group")?;
        rustix::process::set_parent_process_death_signal(Some(Signal::KILL)).or_cannot("tie it to its keeper")
    };
    let (mut course, mut failure) = (Course::begin(), None);
    let first = keeper.stack.spawn(&mut || {
        failure = Some(become_task().map_or_else(End::NotStarted, |()| {
            if is_full {
                // They would close only after the program is found, and its path may start `/proc/self/fd`.
                sys::close_inherited();
            }
            sys::release_signals();
            End::NotExecuted(program.execute().raw_os_error())
        }));
    });
    let first = first.or_cannot("start a process")?;

    let end = failure
        .unwrap_or_else(|| watch::until_end(keeper, first, limits.time, &mut course, &mut logs, &mut meter));
    let elapsed = course.elapsed();
    let mut orphans = Ok(());
    if watch::has_children() {
        orphans = meter.look_at_orphans(first);
        watch::kill_all(first);
    }
    let drained = logs.drain();
    // Going over a limit explains whatever the task did next.
    let excess = || orphans.and_then(|()| meter.look_at_remains()).map_err(End::Over).and(drained).err();
    let end = match end {
        End::Signaled(libc::SIGXFSZ) if limits.disk.is_some() => End::Over(Excess::Disk),
        End::Exited(_) | End::Signaled(_) => excess().unwrap_or(end),
        _ => end,
    };
    Ok(Verdict { end, elapsed, was_terminated: course.is_terminated })
}
