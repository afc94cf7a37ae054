//! A process and its descendants, as `/proc` shows them.

use std::fs;
use std::time::Duration;

use anyhow::Result;
use rustix::process::{Pid, Signal, kill_process};

/// The unit of times in `/proc`.
const TICK: Duration = Duration::from_millis(10);

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Member {
    pub(crate) id: u32,
    pub(crate) parent: u32,
    pub(crate) name: String,
    /// It has ended, and its parent has not yet waited for it.
    pub(crate) is_zombie: bool,
    /// Its processor time, with that of the children for which it has waited.
    pub(crate) processor: Duration,
}

impl Member {
    /// The process's command line, which is empty if the process has ended.
    pub(crate) fn command_line(&self) -> String {
        let words = fs::read(format!("/proc/{}/cmdline", self.id)).unwrap_or_default();
        String::from_utf8_lossy(&words).replace('\0', " ")
    }
}

/// The process `head` and its descendants, each after its parent. It is empty if `head` is gone.
pub(crate) fn of(head: u32) -> Result<Vec<Member>> {
    let read = |entry: fs::DirEntry| {
        entry.file_name().to_str()?.parse::<u32>().ok()?;
        parse_stat(&fs::read_to_string(entry.path().join("stat")).ok()?)
    };
    let all: Vec<Member> = fs::read_dir("/proc")?.flatten().filter_map(read).collect();
    let mut waiting: Vec<&Member> = all.iter().filter(|process| process.id == head).collect();
    let mut family = Vec::new();
    while let Some(member) = waiting.pop() {
        waiting.extend(all.iter().filter(|child| child.parent == member.id));
        family.push(member.clone());
    }
    Ok(family)
}

pub(crate) fn pid(id: u32) -> Pid {
    Pid::from_raw(id.cast_signed()).expect("no process has the id 0")
}

/// A process that has ended meanwhile is no error.
pub(crate) fn signal(id: u32, signal: Signal) {
    _ = kill_process(pid(id), signal);
}

fn parse_stat(line: &str) -> Option<Member> {
    // The name may hold spaces and brackets.
    let (id, rest) = line.split_once(" (")?;
    let (name, fields) = rest.rsplit_once(") ")?;
    let field = |number: usize| fields.split(' ').nth(number - 3)?.parse::<u32>().ok();
    Some(Member {
        id: id.parse().ok()?,
        parent: field(4)?,
        name: name.into(),
        is_zombie: fields.starts_with('Z'),
        processor: TICK * (14..=17).map(field).sum::<Option<u32>>()?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_is_charged_for_itself_and_its_ended_children() {
        let line = "7 (a) b) S 3 7 7 0 -1 4194304 90 0 0 0 1 20 300 4000 20 0 1 0 55 8192 2";
        let member =
            Member { id: 7, parent: 3, name: "a) b".into(), is_zombie: false, processor: TICK * 4321 };
        assert_eq!(parse_stat(line), Some(member));
    }
}
