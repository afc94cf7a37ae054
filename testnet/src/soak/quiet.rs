//! A quiet point: no fault is in force and every job is removed, so the nodes should hold nothing but copies.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::{WaitOptions, waitpid};
use serde::Deserialize;

use super::growth::Sample;
use super::machine::{KEEPER, Machine};
use super::record::{Problem, Record};
use crate::family::{self, Member};
use crate::interrupt::poll;
use crate::usage;

/// A row of `troc jobs --json`.
#[derive(Deserialize)]
struct ListedJob {
    id: String,
}

/// The part of `troc node status --json` that says whether copies take too much room.
#[derive(Deserialize)]
struct DiskStatus {
    disk_full: bool,
    cache: CacheStatus,
}

#[derive(Deserialize)]
struct CacheStatus {
    copied_bytes: u64,
    max_bytes: u64,
}

/// Waits for quiet points, and reports what is still there when it should have gone.
pub(super) struct Inspector<'a> {
    machines: &'a [Machine],
    record: &'a Record,
    /// The processes that hold the lab's hosts.
    lab_processes: Vec<u32>,
    reported_leftovers: BTreeSet<String>,
}

impl<'a> Inspector<'a> {
    /// Call this before any fault, so that the soak's only children are nodes and the lab's own.
    pub(super) fn new(machines: &'a [Machine], record: &'a Record) -> Result<Self> {
        let lab_processes = children_except_nodes(machines)?.iter().map(|child| child.id).collect();
        Ok(Self { machines, record, lab_processes, reported_leftovers: BTreeSet::new() })
    }

    /// Call this only while the soak runs no command, which would count as a leftover.
    pub(super) fn wait_for_quiet(&mut self, patience: Duration) -> Result<()> {
        self.machines.iter().try_for_each(remove_jobs)?;
        let mut leftovers = BTreeSet::new();
        poll(Duration::from_millis(500), patience, || {
            leftovers = &self.leftovers()? - &self.reported_leftovers;
            Ok(leftovers.is_empty().then_some(()))
        })?;
        if !leftovers.is_empty() {
            let list = Vec::from_iter(leftovers.iter().map(String::as_str)).join("\n  ");
            self.record
                .violation(Problem::Leftover, format!("with every job removed, there is still\n  {list}"));
            self.reported_leftovers.append(&mut leftovers);
        }
        Ok(())
    }

    fn leftovers(&self) -> Result<BTreeSet<String>> {
        let mut leftovers = BTreeSet::new();
        // The soak is the first process of its lab, so it inherits the processes of a node that was killed.
        for child in children_except_nodes(self.machines)? {
            if child.is_zombie {
                waitpid(Some(family::pid(child.id)), WaitOptions::NOHANG)?;
            } else if !self.lab_processes.contains(&child.id) {
                leftovers.insert(format!("process {} ({}), whose parent has gone", child.id, child.name));
            }
        }
        for machine in self.machines {
            let name = &machine.name;
            for process in machine.processes()?.iter().skip(1) {
                if process.name != KEEPER || process.is_zombie {
                    leftovers.insert(format!("process {} ({}) on {name}", process.id, process.name));
                }
            }
            let DiskStatus { disk_full, cache } = machine.ask_json(&["node", "status", "--json"])?;
            if disk_full {
                leftovers.insert(format!("so much on the disk of {name} that it takes no tasks"));
            }
            if cache.copied_bytes > cache.max_bytes {
                leftovers.insert(format!("more in the cache of {name} than `cache.max_bytes`"));
            }
            for blob in machine.blobs()? {
                if blob.owned || blob.level == "working" {
                    let state = if blob.owned { "owned" } else { "pinned" };
                    leftovers.insert(format!("{state} blob {} on {name}", blob.digest));
                }
            }
        }
        Ok(leftovers)
    }
}

fn children_except_nodes(machines: &[Machine]) -> Result<Vec<Member>> {
    let (soak, nodes) = (std::process::id(), Vec::from_iter(machines.iter().map(Machine::process_id)));
    let mut children = family::of(soak)?;
    children.retain(|process| process.parent == soak && !nodes.contains(&process.id));
    Ok(children)
}

/// Removes the jobs that are stuck, and those that a fault kept their user from removing.
fn remove_jobs(machine: &Machine) -> Result<()> {
    for job in machine.ask_json::<Vec<ListedJob>>(&["jobs", "--json"])? {
        machine.ask(&["cancel", &job.id])?;
        machine.ask(&["jobs", "rm", &job.id])?;
    }
    Ok(())
}

pub(super) fn measure(machine: &Machine) -> Result<Sample> {
    // Interrupted downloads and copies are kept on purpose, within limits of their own.
    machine.ask(&["cache", "prune"])?;
    let copies = machine.blobs()?.into_iter().filter(|blob| !blob.owned);
    let copied_bytes: u64 = copies
        .filter_map(|blob| machine.blob_path(&blob).metadata().ok())
        .map(|file| file.blocks() * 512)
        .sum();
    let node = machine.process_id();
    let count = |folder| fs::read_dir(format!("/proc/{node}/{folder}")).map(|entries| entries.count() as u64);
    Ok(Sample {
        memory_bytes: usage::resident_bytes(node)
            .with_context(|| format!("node {} has ended", machine.name))?,
        descriptors: count("fd")?,
        threads: count("task")?,
        processes: machine.processes()?.len() as u64,
        disk_bytes: machine.disk.used_bytes()?.saturating_sub(copied_bytes),
    })
}
