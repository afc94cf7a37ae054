//! What a process and all its descendants take of the machine.

use std::fs;
use std::time::Duration;

use anyhow::{Result, ensure};

/// The unit of times in `/proc`.
const TICK: Duration = Duration::from_millis(10);

pub(super) struct Usage {
    pub(super) processes: usize,
    /// A page that several of them share counts for each.
    pub(super) resident_bytes: u64,
    /// That of descendants which have ended included.
    pub(super) processor: Duration,
}

#[derive(Debug, PartialEq)]
struct Stat {
    id: u32,
    parent: u32,
    ticks: u32,
}

impl Usage {
    pub(super) fn of_family(head: u32) -> Result<Self> {
        let read = |entry: fs::DirEntry| {
            entry.file_name().to_str()?.parse::<u32>().ok()?;
            parse_stat(&fs::read_to_string(entry.path().join("stat")).ok()?)
        };
        let all: Vec<Stat> = fs::read_dir("/proc")?.flatten().filter_map(read).collect();
        let mut waiting: Vec<&Stat> = all.iter().filter(|stat| stat.id == head).collect();
        ensure!(!waiting.is_empty(), "process {head} has ended");
        let mut usage = Self { processes: 0, resident_bytes: 0, processor: Duration::ZERO };
        while let Some(stat) = waiting.pop() {
            usage.processes += 1;
            usage.resident_bytes += resident_bytes(stat.id).unwrap_or(0);
            usage.processor += TICK * stat.ticks;
            waiting.extend(all.iter().filter(|child| child.parent == stat.id));
        }
        Ok(usage)
    }
}

fn parse_stat(line: &str) -> Option<Stat> {
    // The name may hold spaces and brackets.
    let (id, fields) = (line.split_once(' ')?.0, line.rsplit_once(") ")?.1);
    let field = |number: usize| fields.split(' ').nth(number - 3)?.parse::<u32>().ok();
    Some(Stat { id: id.parse().ok()?, parent: field(4)?, ticks: (14..=17).map(field).sum::<Option<_>>()? })
}

/// A process that has ended has none.
fn resident_bytes(id: u32) -> Option<u64> {
    let status = fs::read_to_string(format!("/proc/{id}/status")).ok()?;
    let kib = status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.strip_suffix("kB"))?;
    Some(kib.trim().parse::<u64>().ok()? << 10)
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;
    use crate::process::{PATIENCE, Process};

    #[test]
    fn a_process_is_charged_for_itself_and_its_ended_children() {
        let line = "7 (a) b) S 3 7 7 0 -1 4194304 90 0 0 0 1 20 300 4000 20 0 1 0 55 8192 2";
        assert_eq!(parse_stat(line), Some(Stat { id: 7, parent: 3, ticks: 4321 }));
    }

    #[test]
    fn a_family_includes_grandchildren() {
        let script = "( (echo ready; read _); true); true";
        let mut shell = Process::start("the shell", Command::new("bash").args(["-c", script])).unwrap();
        shell.wait_for_line(PATIENCE).unwrap();
        let usage = Usage::of_family(shell.id()).unwrap();
        assert_eq!(usage.processes, 3);
        assert!(usage.resident_bytes > resident_bytes(shell.id()).unwrap());
    }
}
