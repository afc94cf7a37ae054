//! What a process and all its descendants take of the machine.

use std::fs;
use std::time::Duration;

use anyhow::{Result, ensure};

use crate::family;

pub(crate) struct Usage {
    pub(crate) processes: usize,
    /// The memory that the processes have resident. A page that several of them share counts for each.
    pub(crate) resident_bytes: u64,
    /// Their processor time, with that of the descendants which have ended.
    pub(crate) processor: Duration,
}

impl Usage {
    pub(crate) fn of_family(head: u32) -> Result<Self> {
        let members = family::of(head)?;
        ensure!(!members.is_empty(), "process {head} has ended");
        Ok(Self {
            processes: members.len(),
            resident_bytes: members.iter().filter_map(|member| resident_bytes(member.id)).sum(),
            processor: members.iter().map(|member| member.processor).sum(),
        })
    }
}

/// The memory that one process has resident, or `None` if the process has ended.
pub(crate) fn resident_bytes(id: u32) -> Option<u64> {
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
    fn a_family_includes_grandchildren() {
        let script = "( (echo ready; read _); true); true";
        let mut shell = Process::start("the shell", Command::new("bash").args(["-c", script])).unwrap();
        shell.wait_for_line(PATIENCE).unwrap();
        let usage = Usage::of_family(shell.id()).unwrap();
        assert_eq!(usage.processes, 3);
        assert!(usage.resident_bytes > resident_bytes(shell.id()).unwrap());
    }
}
